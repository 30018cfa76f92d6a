"""Losses on class scores."""

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int


def smoothed_cross_entropy(
    logits: Float[Array, "B classes"], labels: Int[Array, "B"], smoothing: float
) -> Float[Array, ""]:
    targets = optax.smooth_labels(jax.nn.one_hot(labels, logits.shape[1]), smoothing)
    return optax.softmax_cross_entropy(logits.astype(jnp.float32), targets).mean()
