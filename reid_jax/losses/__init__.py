"""Losses, as plain functions of a whole batch's arrays. They compute in float32 whatever they are given."""

from reid_jax.losses.classification import (
    arcface_logits,
    capsule_margin,
    circle_logits,
    clothes_adversarial,
    smoothed_cross_entropy,
)
from reid_jax.losses.metric import batch_hard_triplet, centre_loss, each_positive_first

__all__ = [
    "arcface_logits",
    "batch_hard_triplet",
    "capsule_margin",
    "centre_loss",
    "circle_logits",
    "clothes_adversarial",
    "each_positive_first",
    "smoothed_cross_entropy",
]
