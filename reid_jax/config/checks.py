"""Refusing settings that cannot work, before any time is spent."""

import math
from collections.abc import Callable, Iterator

from ml_collections import ConfigDict

from reid_jax.config.defaults import default_config
from reid_jax.config.overrides import OPEN_SECTIONS, flatten
from reid_jax.data.augment import ERASE_FILLS
from reid_jax.data.images import INTERPOLATIONS
from reid_jax.data.modalities import MODALITIES
from reid_jax.errors import ReidError, unknown
from reid_jax.models.backbones import BACKBONES, find_backbone
from reid_jax.models.network import NECKS, POOLINGS
from reid_jax.models.options import check_options
from reid_jax.models.variants import VARIANTS
from reid_jax.runtime.hardware import PRECISIONS

CHOICES = {
    "model.pooling": POOLINGS,
    "model.neck": NECKS,
    "model.head": ("linear", "circle", "arcface", "pcb", "reidcaps"),
    "data.interpolation": ("default", *INTERPOLATIONS),
    "data.normalisation": ("default", "half"),
    "augment.erase_with": ERASE_FILLS,
    "model.variant": tuple(VARIANTS),
    "model.ibn": ("none", "a", "b"),
    "optimizer.name": ("adam", "adamw", "sgd"),
    "schedule.decay": ("cosine", "steps"),
    "precision": PRECISIONS,
}
# Any other number may be anything finite from 0 up.
RANGES = {
    "seed": (0, 2**31 - 1),
    "epochs": (1, 10**6),
    "batch_size": (1, 2**16),
    "data.height": (8, 4096),
    "data.width": (8, 4096),
    "model.last_stride": (1, 2),
    "model.parts": (1, 64),
    "model.neck_width": (1, 2**16),
    **{f"loss.{name}.temperature": (1e-3, 100) for name in ("memory", "proxies", "contrastive")},
    "loss.proxies.momentum": (0, 0.9999),
    "sampler.steps_per_epoch": (0, 10**6),
    "loss.identity.margin": (0, 1.5),
    "augment.pad": (0, 1024),
    "augment.hue": (0, 0.5),
    "optimizer.momentum": (0, 0.9999),
    "optimizer.layer_decay": (0, 1),
    "validation.held_out": (0, 0.9),
    "run.checkpoint_every_epochs": (1, 10**6),
    "generator.blocks": (0, 100),
    "discriminator.pool": (0, 10_000),
    **dict.fromkeys(("generator.width", "discriminator.width", "classifier.width", "classifier.hidden"), (1, 4096)),
    **dict.fromkeys(("loss.identity.smoothing", "schedule.warmup_start", "model.mixstyle"), (0, 1)),
    **dict.fromkeys(("loss.memory.momentum", "schedule.floor", "augment.auto_augment"), (0, 1)),
    **{f"augment.{name}": (0, 1) for name in ("flip", "zoom", "erase", "brightness", "contrast", "saturation")},
}


def check(config: ConfigDict) -> None:
    for key, value in flatten(config).items():
        if key in CHOICES and value not in CHOICES[key]:
            raise unknown(key, value, CHOICES[key])
        low, high = RANGES.get(key, (0, math.inf))
        is_own = key.startswith(OPEN_SECTIONS)
        if isinstance(value, int | float) and not is_own and not (low <= value <= high and math.isfinite(value)):
            bounds = f"from {low} to {high}" if key in RANGES else "finite and not negative"
            raise ReidError(f"{key} is {value}, but it must be {bounds}.")

    conflicts = list(_CONFLICTS[config.task](config))
    if not config.data.train:
        raise ReidError("This recipe names no data. Give it some with --data.")
    if conflicts:
        raise ReidError(conflicts[0])


def _reid_conflicts(config: ConfigDict) -> Iterator[str]:
    """A message for each way in which the settings contradict each other."""
    model, loss, schedule, validation = config.model, config.loss, config.schedule, config.validation
    weighted = [name for name, settings in loss.items() if settings.weight]
    if config.method.function:
        weighted.append("method")

    yield from _model_conflicts(model)
    if config.batch_size < 2:
        yield "batch_size is 1, but batch normalisation needs at least 2."
    if loss.clothes.weight and loss.clothes.after_epochs >= config.epochs:
        yield "loss.clothes.after_epochs leaves the loss no epoch. Lower it."
    if bool(loss.custom.weight) != bool(loss.custom.function):
        yield "loss.custom.function, like my_file.py:NAME, and loss.custom.weight go together. Set both or neither."
    if validation.patience_epochs and not validation.every_epochs:
        yield "validation.patience_epochs has no use while validation.every_epochs is 0. Set that too."
    works_on_map = model.head in ("pcb", "reidcaps") or loss.capsule.weight
    if works_on_map and (model.neck != "none" or model.pooling == "gem" or "keypoints" in model.modalities):
        yield (
            "The pcb and reidcaps heads and loss.capsule work on the backbone's map. Set model.neck to 'none', "
            "model.pooling to something other than 'gem', and leave out keypoints."
        )
    if config.optimizer.average_from_epoch > config.epochs:
        yield "optimizer.average_from_epoch is beyond the last epoch."
    if not weighted:
        yield "Every loss has a weight of 0."
    if weighted == ["clothes"]:
        yield "loss.clothes cannot be the only loss."
    if config.method.options and not config.method.function:
        yield "method.options has no use without method.function."
    for name in ("triplet", "contrastive"):
        if loss[name].weight and not 2 <= config.sampler.images_per_identity <= config.batch_size // 2:
            yield (
                f"The {name} loss needs two identities in a batch and two images of each. Set "
                f"sampler.images_per_identity between 2 and half of batch_size, or loss.{name}.weight to 0."
            )
    if not all(isinstance(epoch, int) for epoch in schedule.milestones):
        yield "schedule.milestones must be whole epochs, like 40,70."
    if schedule.milestones and schedule.decay != "steps":
        yield "schedule.milestones has no effect unless schedule.decay is 'steps'. Change one of them."
    if (schedule.steady_epochs or schedule.floor) and schedule.decay != "cosine":
        yield "schedule.steady_epochs and schedule.floor have no effect unless schedule.decay is 'cosine'."
    if config.augment.auto_augment and {"edges", "keypoints"} & set(model.modalities):
        yield "augment.auto_augment would turn the images but not their edges or keypoints. Set it to 0."
    if validation.held_out and not validation.every_epochs:
        yield "validation.held_out has no use while validation.every_epochs is 0. Set that too."


def _cyclegan_conflicts(config: ConfigDict) -> Iterator[str]:
    height, width = config.data.height, config.data.width
    if height % 4 or width % 4 or min(height, width) < 16:
        yield "A generator needs data.height and data.width to be multiples of 4, from 16."


def _model_conflicts(model: ConfigDict) -> Iterator[str]:
    for modality in model.modalities:
        if modality not in MODALITIES:
            raise unknown("modality", str(modality), MODALITIES)
    backbone = VARIANTS[model.variant](find_backbone(model.backbone), model.options)
    check_options(model.backbone, backbone, model.options)
    defaults = default_config().model
    all_options = {option for listed in BACKBONES.values() for option in listed.options}
    # Recipes set last_stride whatever their backbone, so it is let pass.
    for option in sorted(all_options - {*backbone.options, "last_stride"}):
        if model[option] != defaults[option]:
            yield f"{model.backbone} has no model.{option}."

    image_count = sum(modality != "keypoints" for modality in model.modalities)
    if backbone.parts or backbone.pooling:
        subject = model.backbone if model.variant == "none" else f"model.variant '{model.variant}'"
        is_late_fusion = len(model.modalities) > 1 and (not model.modality_weights or "keypoints" in model.modalities)
        if model.pooling != "default" or model.neck not in ("bnneck", "none") or model.head in ("pcb", "reidcaps"):
            yield f"{subject} makes its own parts. It needs the default pooling, and no dense neck, pcb or reidcaps."
        if is_late_fusion and not backbone.side_inputs.count("keypoints"):
            yield f"{subject} makes its own parts, which late fusion would mix up. Give it one modality."
    if model.variant == "transreid" and model.options.get("jigsaw", True) and model.neck != "none":
        yield "TransReID tests before its BNNecks, which come with its classifiers. Set model.neck to 'none'."
    if model.neck_width != defaults.neck_width and model.neck not in ("linear", "dense"):
        yield "model.neck_width has no effect unless model.neck is 'linear' or 'dense'."
    if not image_count:
        yield "model.modalities needs one of rgb, grey and edges."
    if "keypoints" in backbone.side_inputs and "keypoints" not in model.modalities:
        yield f"{model.backbone} takes keypoints. Add them to model.modalities."
    if len(set(model.modalities)) < len(model.modalities):
        yield "model.modalities names one twice."
    weights = model.modality_weights
    are_positive = all(isinstance(weight, int | float) and 0 < weight < math.inf for weight in weights)
    if weights and not (len(weights) == image_count and are_positive):
        yield f"model.modality_weights needs a positive number for each of the {image_count} image modalities."


_CONFLICTS: dict[str, Callable[[ConfigDict], Iterator[str]]] = {
    "reid": _reid_conflicts,
    "cyclegan": _cyclegan_conflicts,
    "perspective": lambda config: iter(()),
}
