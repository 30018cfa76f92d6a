"""Steering XLA to fewer passes over memory."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from reid_jax.arrays import Maps
from reid_jax.runtime import forms


def channel_sums(terms: list[Float[Array, "B ... C"]], first_axis: int = 0) -> list[Float[Array, "C"]]:
    """In float32 and in one pass. Apart, the CPU would write out each term first.

    It vectorises only a pass along one axis, so there `first_axis` is summed before the others.
    """
    axes = (first_axis,) if forms() == "cpu" else range(terms[0].ndim - 1)
    sums = jax.lax.reduce(
        [term.astype(jnp.float32) for term in terms],
        [np.float32(0)] * len(terms),
        lambda left, right: jax.tree.map(jnp.add, left, right),
        axes,
    )
    return [partial.reshape(-1, partial.shape[-1]).sum(0) for partial in sums]


def computed_once(x: Maps) -> Maps:
    """`x` itself. On a CPU, XLA repeats cheap operations for each of their users, but it never repeats a division."""
    return x / jnp.where(jnp.isnan(x), x, 1) if forms() == "cpu" else x


def shared_relu(x: Maps) -> Maps:
    """A ReLU whose result has several users. After a residual sum, each would recompute all the sums before it."""
    return _relu_once(x) if forms() == "cpu" else nn.relu(x)


_relu_once = jax.custom_vjp(lambda x: computed_once(jnp.maximum(x, 0)))
_relu_once.defvjp(lambda x: (_relu_once(x),) * 2, lambda y, outer: (computed_once(jnp.where(y > 0, outer, 0)),))


def row_major(x: Float[Array, "..."]) -> Float[Array, "..."]:
    """`x` itself. On a GPU, the layout that its maker prefers does not spread to its users."""
    return jax.lax.optimization_barrier(x.ravel()).reshape(x.shape) if forms() == "gpu" else x
