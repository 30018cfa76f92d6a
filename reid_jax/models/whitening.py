"""Within-class whitening: it shrinks the directions in which images of one identity still differ."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from reid_jax.models.layers import Compute

MOMENTUM = 0.98
SHRINKAGE = 3.0  # In mean variances. Without it, directions that hold only noise would be blown up.


class Whitening(nn.Module):
    """Training leaves embeddings as they are, and only keeps running statistics of them, as batch norm does."""

    compute: Compute

    @nn.compact
    def __call__(self, x: Float[Array, "B D"], train: bool, identities: Int[Array, "B"] | None) -> Float[Array, "B D"]:
        width = x.shape[1]
        covariance = self.variable("batch_stats", "covariance", jnp.zeros, (width, width))
        matrix = self.variable("batch_stats", "matrix", jnp.eye, width)
        if not train:
            return jnp.matmul(x, matrix.value, precision="highest")
        assert identities is not None
        current = _within_class_covariance(*self.compute.whole_batch((jax.lax.stop_gradient(x), identities)))
        covariance.value = MOMENTUM * covariance.value + (1 - MOMENTUM) * current
        matrix.value = whitening_matrix(covariance.value)
        return x


def _within_class_covariance(x: Float[Array, "B D"], identities: Int[Array, "B"]) -> Float[Array, "D D"]:
    same = identities[:, None] == identities
    deviations = x - jnp.matmul(same / same.sum(1, keepdims=True), x, precision="highest")
    return jnp.matmul(deviations.T, deviations, precision="highest") / len(x)


def whitening_matrix(covariance: Float[Array, "D D"]) -> Float[Array, "D D"]:
    """W such that W Wᵀ is the inverse of the covariance, once that is scaled to a mean variance of 1 and shrunk."""
    identity = jnp.eye(len(covariance))
    scaled = covariance / jnp.maximum(jnp.diagonal(covariance).mean(), 1e-12)
    lower = jnp.linalg.cholesky(scaled + SHRINKAGE * identity)
    return jax.scipy.linalg.solve_triangular(lower, identity, lower=True).T
