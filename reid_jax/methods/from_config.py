"""The method that a config describes: the sum of the parts that it switches on."""

from collections.abc import Callable
from functools import partial

from ml_collections import ConfigDict

from reid_jax.data.labels import Labels
from reid_jax.errors import ReidError
from reid_jax.methods.baseline import IdentityLoss, identity_loss, triplet_loss
from reid_jax.methods.cal import cal
from reid_jax.methods.camera_proxies import camera_proxies, contrastive_loss
from reid_jax.methods.centre_loss import centre_loss
from reid_jax.methods.margin_softmax import MARGINS, CosineClassifier
from reid_jax.methods.own import own_loss, own_method
from reid_jax.methods.pcb import PartClassifiers
from reid_jax.methods.pcl_clip import centroid_memory
from reid_jax.methods.reidcaps import AuxiliaryClassifiers, capsule_loss
from reid_jax.models.backbones import Parts
from reid_jax.models.heads import ClassifierPerPart, Head, LinearClassifier
from reid_jax.training.components import build_architecture, build_optimizer
from reid_jax.training.method import Method


def method_of(config: ConfigDict, labels: Labels) -> Method:
    """`labels` are the training set's."""
    loss, method = config.loss, Method()
    parts = build_architecture(config).definition.parts
    if loss.identity.weight:
        method += _identity_loss(config, labels, parts)
    if loss.triplet.weight:
        method += triplet_loss(**loss.triplet, parts=parts)
    if loss.memory.weight:
        method += centroid_memory(labels, **loss.memory)
    if loss.proxies.weight:
        method += camera_proxies(labels, **loss.proxies)
    if loss.contrastive.weight:
        method += contrastive_loss(**loss.contrastive)
    if loss.centre.weight:
        method += centre_loss(labels, **loss.centre)
    if loss.custom.weight:
        method += own_loss(**loss.custom)
    if loss.clothes.weight:
        method += cal(labels, build_optimizer(config), config.optimizer.learning_rate, **loss.clothes)
    if config.method.function:
        method += own_method(labels, **config.method)
    if loss.capsule.weight:
        method = capsule_loss(labels, loss.capsule.weight, is_alone=not method.terms) + method
    if all(term.first_epoch > 0 for term in method.terms.values()):
        raise ReidError("No loss counts in the first epoch. Give one a weight above 0.")
    return method


def _identity_loss(config: ConfigDict, labels: Labels, parts: Parts | None) -> Method:
    head, settings = config.model.head, config.loss.identity
    classifiers: dict[str, Callable[..., Head]] = {
        "linear": LinearClassifier,
        "circle": CosineClassifier,
        "arcface": CosineClassifier,
        "pcb": partial(PartClassifiers, parts=config.model.parts),
        "reidcaps": AuxiliaryClassifiers,
    }
    margin = partial(MARGINS[head], scale=settings.scale, margin=settings.margin) if head in MARGINS else None
    classifier = classifiers[head]
    if parts:
        classifier = partial(
            ClassifierPerPart, classifier=classifier, parts=parts, with_necks=config.model.neck == "none"
        )
    return identity_loss(labels, classifier, IdentityLoss(settings.smoothing, margin, parts, weight=settings.weight))
