"""Each query's nearest gallery items."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, UInt64

from reid_jax.evaluation.distances import Distances, Vectors
from reid_jax.utils import files

GROUP = 32


class Neighbours(NamedTuple):
    rows: Int[np.ndarray, "Q k"]  # Nearest first. Ties go to whichever comes first in `Distances.order`.
    squared: Float[np.ndarray, "Q k"]  # Their squared distances, in the input's units.
    farthest: Float[np.ndarray, "Q"]  # The squared distance to the farthest item.


def row_digests(vectors: Vectors) -> UInt64[np.ndarray, "N"]:
    """A hash of each row. Sorting by it breaks ties without regard to the input's order, which could earn points."""
    return np.array([files.digest(row.tobytes()) for row in vectors], np.uint64)


def nearest(distances: Distances, k: int) -> Neighbours:
    k = min(k, len(distances.order))
    parts = []
    for start in range(0, distances.query_count, distances.block_size):
        queries = np.arange(start, min(start + distances.block_size, distances.query_count))
        tile = distances.tiles(queries)
        shape = (distances.block_size, k)
        best = np.full(shape, np.inf, np.float32), np.zeros(shape, np.int32), np.zeros(shape[0], np.float32)
        for number in range(distances.chunk_count):
            values = tile(number)
            best = _merge(*jax.block_until_ready(best), values, number * distances.chunk_size)
        parts.append([np.asarray(column)[: len(queries)] for column in best])
    squared, positions, farthest = map(np.concatenate, zip(*parts, strict=True))
    unit = np.float64(distances.space.scale) ** 2
    return Neighbours(distances.order[positions], squared / unit, farthest / unit)


@jax.jit
@functools.partial(jax.vmap, in_axes=(0, 0, 0, 0, None))
def _merge(
    best: Float[Array, "k"],
    positions: Int[Array, "k"],
    farthest: Float[Array, ""],
    row: Float[Array, "chunk"],
    offset: int,
) -> tuple[Array, Array, Array]:
    """Updates one query's k nearest distances, their positions and its farthest distance with one more chunk."""
    farthest = jnp.maximum(farthest, jnp.where(row < jnp.inf, row, 0).max())
    return *with_nearest_of(row, offset, best, positions), farthest


def with_nearest_of(
    row: Float[Array, "chunk"], offset: int, best: Float[Array, "k"], positions: Int[Array, "k"]
) -> tuple[Float[Array, "k"], Int[Array, "k"]]:
    """One query's k nearest distances and their positions, after the chunk that starts at `offset`."""
    # The k nearest lie in the k groups with the smallest minima, and minima are far cheaper than top-k.
    groups = row.reshape(-1, GROUP)
    chosen = jnp.sort(jax.lax.top_k(-groups.min(1), min(len(best), len(groups)))[1])
    values = jnp.concatenate([best, groups[chosen].ravel()])
    candidates = jnp.concatenate([positions, offset + (chosen[:, None] * GROUP + jnp.arange(GROUP)).ravel()])
    negated, winners = jax.lax.top_k(-values, len(best))
    return -negated, candidates[winners]
