"""Losses, as plain functions of a whole batch's arrays. They compute in float32 whatever they are given."""

from reid_jax.losses.classification import smoothed_cross_entropy
from reid_jax.losses.metric import batch_hard_triplet, centre_loss

__all__ = ["batch_hard_triplet", "centre_loss", "smoothed_cross_entropy"]
