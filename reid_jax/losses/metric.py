"""Losses on distances between features."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int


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
