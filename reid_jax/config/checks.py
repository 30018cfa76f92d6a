"""Refusing settings that cannot work, before any time is spent."""

import math

from ml_collections import ConfigDict

from reid_jax.config.overrides import flatten
from reid_jax.errors import ReidError, unknown
from reid_jax.models.backbones import BACKBONES
from reid_jax.models.network import NECKS, POOLINGS
from reid_jax.runtime import PRECISIONS

CHOICES = {
    "model.backbone": BACKBONES,
    "model.pooling": POOLINGS,
    "model.neck": NECKS,
    "model.ibn": ("none", "a", "b"),
    "optimizer.name": ("adam", "adamw", "sgd"),
    "schedule.decay": ("cosine", "steps"),
    "precision": PRECISIONS,
}
# Any other number may be anything finite from 0 up.
RANGES = {
    "seed": (0, 2**31 - 1),
    "epochs": (1, 10**6),
    "batch_size": (2, 2**16),
    "data.height": (8, 4096),
    "data.width": (8, 4096),
    "model.last_stride": (1, 2),
    "augment.pad": (0, 1024),
    "augment.hue": (0, 0.5),
    "optimizer.momentum": (0, 0.9999),
    "validation.held_out": (0, 0.9),
    "run.checkpoint_every_epochs": (1, 10**6),
    **dict.fromkeys(("loss.identity.smoothing", "schedule.warmup_start", "model.mixstyle"), (0, 1)),
    **{f"augment.{name}": (0, 1) for name in ("flip", "erase", "brightness", "contrast", "saturation")},
}


def check(config: ConfigDict) -> None:
    for key, value in flatten(config).items():
        if key in CHOICES and value not in CHOICES[key]:
            raise unknown(key, value, CHOICES[key])
        low, high = RANGES.get(key, (0, math.inf))
        if isinstance(value, int | float) and not (low <= value <= high and math.isfinite(value)):
            bounds = f"from {low} to {high}" if key in RANGES else "finite and not negative"
            raise ReidError(f"{key} is {value}, but it must be {bounds}.")

    per_identity, schedule = config.sampler.images_per_identity, config.schedule
    options = BACKBONES[config.model.backbone].options
    conflicts = {
        f"{config.model.backbone} has no model.ibn.": config.model.ibn != "none" and "ibn" not in options,
        f"{config.model.backbone} has no model.mixstyle.": config.model.mixstyle and "mixstyle" not in options,
        "optimizer.average_from_epoch is beyond the last epoch.": config.optimizer.average_from_epoch > config.epochs,
        "This recipe names no data. Give it some with --data.": not config.data.train,
        "Every loss has a weight of 0.": not any(loss.weight for loss in config.loss.values()),
        "The triplet loss needs two identities in a batch and two images of each. Set sampler.images_per_identity "
        "between 2 and half of batch_size, or loss.triplet.weight to 0.": config.loss.triplet.weight
        and not 2 <= per_identity <= config.batch_size // 2,
        "schedule.milestones must be whole epochs, like 40,70.": not all(
            isinstance(epoch, int) for epoch in schedule.milestones
        ),
        "schedule.milestones has no effect unless schedule.decay is 'steps'. Change one of them.": schedule.milestones
        and schedule.decay != "steps",
        "validation.held_out has no use while validation.every_epochs is 0. Set that too.": config.validation.held_out
        and not config.validation.every_epochs,
    }
    for message, applies in conflicts.items():
        if applies:
            raise ReidError(message)
