"""The strong baseline's two losses (Luo et al., 2019): identity classification, and the batch-hard triplet."""

import dataclasses
from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int

from reid_jax import losses
from reid_jax.data.labels import Labels
from reid_jax.models.backbones import Parts
from reid_jax.models.heads import Head
from reid_jax.models.network import Outputs
from reid_jax.training.method import Method
from reid_jax.training.terms import FunctionTerm, Loss, LossTerm, Scalar, TermVariables, accuracy

type Margin = Callable[[Array, Array], Array]
"""From a classifier's scores and the identities to logits."""


@dataclasses.dataclass(frozen=True, eq=False)
class IdentityLoss(LossTerm):
    smoothing: float
    margin: Margin | None = None
    parts: Parts | None = None

    def __call__(self, variables: TermVariables, outputs: Outputs, labels: Labels) -> Loss:
        scores = outputs.logits
        assert scores is not None

        def loss_of(scores: Array) -> Scalar:
            logits = self.margin(scores, labels.identity) if self.margin else scores
            return losses.smoothed_cross_entropy(logits, labels.identity, self.smoothing)

        if self.parts:
            shares = jnp.array([share for share, _ in self.parts.identity(outputs.embedding)])
            value = (shares * jax.vmap(loss_of, in_axes=1)(scores)).sum()
        else:
            value = loss_of(scores)
        return Loss(value, metrics={"accuracy": accuracy(scores, labels.identity)})


def identity_loss(labels: Labels, classifier: Callable[..., Head], term: IdentityLoss) -> Method:
    """`classifier` takes the number of classes."""
    return Method(
        terms={"identity": term},
        heads={"classifier": partial(classifier, labels.class_count)},
        class_limit=labels.class_count,
    )


def triplet_loss(weight: float, margin: float, soft: bool, after_neck: bool, parts: Parts | None = None) -> Method:
    def loss(outputs: Outputs, identities: Int[Array, "B"]) -> Scalar:
        features = outputs.embedding if after_neck else outputs.pooled
        weighted = parts.triplet(features) if parts else [(1.0, features)]
        values = [share * losses.batch_hard_triplet(part, identities, margin, soft) for share, part in weighted]
        return jnp.stack(values).sum()

    return Method({"triplet": FunctionTerm(loss, weight=weight)})
