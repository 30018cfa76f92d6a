"""Each query's nearest gallery items."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, UInt64

from reid_jax import files
from reid_jax.evaluation.distances import Distances, Vectors

GROUP = 32


class Neighbours(NamedTuple):
    rows: Int[np.ndarray, "Q k"]  # Nearest first. Ties go to whichever comes first in `Distances.order`.
    farthest: Float[np.ndarray, "Q"]  # The squared distance to the farthest item, in the input's units.


def row_digests(vectors: Vectors) -> UInt64[np.ndarray, "N"]:
    """Sorting by these gives an order that does not depend on the input's, and so earns no points."""
    return np.array([files.digest(row.tobytes()) for row in vectors], np.uint64)


def nearest(distances: Distances, k: int) -> Neighbours:
    k = min(k, len(distances.order))
    rows, farthest = [], []
    for start in range(0, distances.query_count, distances.block_size):
        queries = np.arange(start, min(start + distances.block_size, distances.query_count))
        tile, shape = distances.tiles(queries), (distances.block_size, k)
        best = np.full(shape, np.inf, np.float32), np.zeros(shape, np.int32), np.zeros(shape[0], np.float32)
        for number in range(distances.chunk_count):
            values = tile(number)
            best = _merge(*jax.block_until_ready(best), values, number * distances.chunk_size)
        rows.append(distances.order[np.asarray(best[1])[: len(queries)]])
        farthest.append(np.asarray(best[2], np.float64)[: len(queries)] / distances.space.scale**2)
    return Neighbours(np.concatenate(rows), np.concatenate(farthest))


@jax.jit
@functools.partial(jax.vmap, in_axes=(0, 0, 0, 0, None))
def _merge(
    best: Float[Array, "k"],
    positions: Int[Array, "k"],
    farthest: Float[Array, ""],
    row: Float[Array, "chunk"],
    offset: int,
) -> tuple[Array, Array, Array]:
    # The k nearest lie in the k groups with the smallest minima, and minima are far cheaper than top-k.
    groups = row.reshape(-1, GROUP)
    chosen = jnp.sort(jax.lax.top_k(-groups.min(1), min(len(best), len(groups)))[1])
    values = jnp.concatenate([best, groups[chosen].ravel()])
    candidates = jnp.concatenate([positions, offset + (chosen[:, None] * GROUP + jnp.arange(GROUP)).ravel()])
    negated, winners = jax.lax.top_k(-values, len(best))
    return -negated, candidates[winners], jnp.maximum(farthest, jnp.where(row < jnp.inf, row, 0).max())
