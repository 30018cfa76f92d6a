"""Losses on distances between features."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int


def batch_hard_triplet(
    features: Float[Array, "B D"], labels: Int[Array, "B"], margin: float, soft: bool = False
) -> Float[Array, ""]:
    """Each image's farthest match must be nearer than its nearest non-match, by `margin`. `soft` smooths the hinge."""
    features = features.astype(jnp.float32)
    norms = (features**2).sum(1)
    squared = norms[:, None] + norms - 2 * jnp.matmul(features, features.T, precision="highest")
    distances = jnp.sqrt(jnp.maximum(squared, 1e-12))  # The root of zero has no gradient.
    same = labels[:, None] == labels
    farthest_match = jnp.where(same, distances, 0).max(1)
    nearest_other = jnp.where(same, jnp.inf, distances).min(1)
    excess = farthest_match - nearest_other + margin
    return (jax.nn.softplus(excess) if soft else jnp.maximum(excess, 0)).mean()


def centre_loss(
    features: Float[Array, "B D"], labels: Int[Array, "B"], centres: Float[Array, "classes D"]
) -> Float[Array, ""]:
    return ((features.astype(jnp.float32) - centres[labels]) ** 2).sum(1).mean()


def each_positive_first(
    logits: Float[Array, "B N"], is_positive: Bool[Array, "B N"], is_negative: Bool[Array, "B N"]
) -> Float[Array, ""]:
    """A cross-entropy for each positive against all negatives, so that positives do not compete with each other.

    An image that lacks either counts as 0.
    """
    negatives = jax.nn.logsumexp(jnp.where(is_negative, logits, -1e4), axis=1, keepdims=True)
    by_pair = jnp.where(is_positive, jax.nn.softplus(negatives - logits), 0)
    return (by_pair.sum(1) / jnp.maximum(is_positive.sum(1), 1)).mean()
