"""From a re-identification config to the components that it describes."""

import dataclasses
from collections.abc import Callable

import numpy as np
from ml_collections import ConfigDict

from reid_jax.data.augment import Augmentation
from reid_jax.data.datasets import open_dataset
from reid_jax.data.labels import Labels
from reid_jax.data.mixture import Mixture
from reid_jax.data.modality_sources import open_sources
from reid_jax.data.records import Dataset
from reid_jax.data.samplers import BalancedSampler, Sampler, sampler_for
from reid_jax.errors import ReidError
from reid_jax.models.backbones import IMAGENET_MEAN, find_backbone
from reid_jax.models.layers import Compute
from reid_jax.models.network import Architecture, Network, Preprocessing, option_pairs
from reid_jax.models.variants import VARIANTS
from reid_jax.runtime import parallel
from reid_jax.training.method import Method
from reid_jax.training.optimizers import Optimizer
from reid_jax.training.run_data import RunData, open_run_data
from reid_jax.training.step import TrainStep
from reid_jax.utils import user_code


def data_of(config: ConfigDict, opener: Callable[[str], Dataset] = open_dataset) -> RunData:
    data = open_run_data(
        config.data.train,
        config.data.test,
        validate=config.validation.every_epochs > 0,
        held_out_fraction=config.validation.held_out,
        pool_splits=config.data.pool_splits,
        multi_camera_only=config.data.multi_camera_only,
        opener=opener,
    )
    size = config.data.height, config.data.width
    sources = open_sources(config.model.modalities, *size, config.data.edges, config.data.keypoints)
    data = dataclasses.replace(data, sources=sources)
    data.check_sources()
    return data


def build_sampler(config: ConfigDict, labels: Labels) -> Sampler:
    per_identity = config.sampler.images_per_identity
    cameras = labels.camera if config.sampler.across_cameras else None
    if config.sampler.balance_sources:
        return BalancedSampler(labels.identity, labels.source, config.batch_size, per_identity, cameras)
    return sampler_for(labels.identity, config.batch_size, per_identity, cameras)


def build_architecture(config: ConfigDict, mixture: Mixture | None = None) -> Architecture:
    """A backbone that takes the camera gets to know those of `mixture`."""
    settings = {key: value for key, value in config.model.items() if key != "weights"}
    settings["options"] = option_pairs(config.model.options)
    if user_code.is_reference(config.model.backbone):
        user_code.load(config.model.backbone)  # First from the user's own file, which errors should point to.
        settings["backbone"] = user_code.trust(config.model.backbone)
    architecture = Architecture(**settings)
    if mixture and "camera" in architecture.side_inputs:
        cameras = tuple(filter(None, np.unique(mixture.camera_keys()).tolist()))
        if not cameras:
            cure = " Set model.options.camera_weight=0." if architecture.variant == "transreid" else ""
            raise ReidError(f"{config.model.backbone} takes the camera, and no training image has one.{cure}")
        return dataclasses.replace(architecture, cameras=cameras)
    return architecture


def own_code(config: ConfigDict) -> dict[str, str]:
    """The digest of the user's file behind each of the backbone, the loss and the method."""
    named = (config.model.backbone, config.loss.custom.function, config.method.function)
    return {reference: user_code.code_digest(reference) for reference in named if user_code.is_reference(reference)}


def build_step(
    config: ConfigDict, method: Method, architecture: Architecture, preprocessing: Preprocessing
) -> TrainStep:
    compute = Compute(architecture.dtype(config.precision, train=True), parallel.AXIS, config.run.rematerialise)
    network = Network(architecture, preprocessing, compute, tuple(method.heads.items()))
    augmentation = build_augmentation(config, preprocessing)
    return TrainStep(network, augmentation, method.terms, build_optimizer(config, method.undecayed))


def build_augmentation(config: ConfigDict, preprocessing: Preprocessing) -> Augmentation:
    """The part that runs on the device."""
    settings = config.augment.to_dict()
    del settings["auto_augment"]
    fill = settings.pop("erase_with")
    mean, std = np.array(preprocessing.mean), np.array(preprocessing.std)
    # The strong baseline erases with ImageNet's mean, but writes it after normalisation.
    colour = 255 * (mean + std * IMAGENET_MEAN if fill == "default" else mean)
    noise = tuple((255 * std).tolist()) if fill == "noise" else None
    return Augmentation(**settings, erase_colour=tuple(colour.tolist()), erase_noise=noise)


def build_optimizer(config: ConfigDict, undecayed: tuple[str, ...] = ()) -> Optimizer:
    settings = config.optimizer
    backbone = VARIANTS[config.model.variant](find_backbone(config.model.backbone), config.model.options)
    is_pretrained = config.model.weights != "none"
    return Optimizer(
        settings.name,
        settings.weight_decay,
        settings.momentum,
        backbone_scale=settings.rate_scale.backbone,
        head_scale=settings.rate_scale.head,
        bias_scale=settings.rate_scale.bias,
        layer_decay=settings.layer_decay if backbone.has_layer_decay else 1.0,
        frozen_layers=settings.frozen_layers if backbone.has_layer_decay and is_pretrained else 0,
        frozen_names=settings.frozen_names,
        new_tensor=backbone.camera_tensor,
        undecayed=undecayed,
    )
