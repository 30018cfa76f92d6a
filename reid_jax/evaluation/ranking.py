"""How many wrong items outrank each true match, which is all that CMC, AP and INP depend on.

Counting needs no labels: count every item that is as near as a match, then subtract those of the query's own identity.

A block is some queries, a chunk is some gallery items, and a tile is the distances between the two. `own` holds a
query's distances to the gallery items of its own identity, padded with infinity.
"""

import functools
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from reid_jax.evaluation.distances import Distances
from reid_jax.evaluation.labels import Matcher, Pairs
from reid_jax.evaluation.neighbours import with_nearest_of
from reid_jax.runtime.hardware import on_cpu
from reid_jax.utils.prefetch import WORKERS

KEPT_BYTES = 2**28
ROWS_PER_TASK = 32
Tile = Float[Array, "block chunk"]


class NearestWrong:
    """For each query of a block, the `count` nearest items of other identities in the tiles that it has watched."""

    def __init__(self, pairs: Pairs, count: int) -> None:
        # The items of a query's identity are a run of the gallery's order.
        self._own_start = pairs.position[:, 0]
        self._own_stop = self._own_start + pairs.exists.sum(1, dtype=np.int32)
        self.distance: Float[ArrayLike, "B count"] = np.full((len(pairs.exists), count), np.inf, np.float32)
        self.position: Int[ArrayLike, "B count"] = np.zeros((len(pairs.exists), count), np.int32)

    def watching(self, tiles: Iterable[Tile]) -> Iterator[Tile]:
        """Passes the tiles on, so that listing hits computes no distance again."""
        for number, tile in enumerate(tiles):
            self.distance, self.position = _with_nearest_wrong(
                tile, number * tile.shape[1], self._own_start, self._own_stop, self.distance, self.position
            )
            yield tile


class RankedBlock(NamedTuple):
    """Some queries, each with the gallery items of its identity. The arrays are padded to B rows of M."""

    queries: Int[np.ndarray, "b"]
    pairs: Pairs
    order: Int[ArrayLike, "B M"]  # Of each query's pairs, nearest first.
    wrong_ahead: Int[ArrayLike, "B M"]  # In that order. A wrong item at the same distance counts as ahead.
    own: Float[ArrayLike, "B M"]  # In the order of `pairs`.
    nearest_wrong: NearestWrong


def ranked_blocks(distances: Distances, matcher: Matcher, top_hits: int = 0) -> Iterator[RankedBlock]:
    """Ranks the queries a block at a time. Blocks are padded to one shape, so that each function compiles once."""
    size = min(distances.block_size, matcher.largest_block)
    for queries in matcher.blocks(size):
        yield _ranked_block(distances, queries, matcher.pairs(queries).padded(size, matcher.most_pairs), top_hits)


def _ranked_block(distances: Distances, queries: Int[np.ndarray, "b"], pairs: Pairs, top_hits: int) -> RankedBlock:
    """Goes over the gallery twice: to collect the `own` distances, then to count the items that are as near."""
    take, rank = (_take_by_numpy, _rank_by_numpy) if on_cpu() else (_take, _rank)
    compute_tile = distances.tiles(queries)

    # Matches take their distances from the very tiles that are counted, so that duplicates tie exactly.
    chunk = np.where(pairs.exists, pairs.position // distances.chunk_size, -1)
    column = pairs.position % distances.chunk_size
    own: Any = np.full(chunk.shape, np.inf, np.float32)
    kept: dict[int, Tile] = {}
    for number in np.flatnonzero(np.bincount(chunk[pairs.exists])).tolist():
        tile = compute_tile(number)
        own = take(own, tile, np.where(chunk == number, column, -1))
        if len(kept) * tile.nbytes < KEPT_BYTES:  # Any others are computed again, to the same bits.
            kept[number] = tile

    tiles = (kept.pop(number) if number in kept else compute_tile(number) for number in range(distances.chunk_count))
    nearest_wrong = NearestWrong(pairs, top_hits)
    order, wrong_ahead = rank(own, nearest_wrong.watching(tiles) if top_hits else tiles)
    return RankedBlock(queries, pairs, order, wrong_ahead, own, nearest_wrong)


@jax.jit
def _with_nearest_wrong(
    tile: Tile,
    offset: int,
    own_start: Int[Array, "B"],
    own_stop: Int[Array, "B"],
    best: Float[Array, "B k"],
    positions: Int[Array, "B k"],
) -> tuple[Float[Array, "B k"], Int[Array, "B k"]]:
    columns = offset + jnp.arange(tile.shape[1])
    is_own = (own_start[:, None] <= columns) & (columns < own_stop[:, None])
    wrong = jnp.where(is_own, jnp.inf, tile[: len(best)])
    return jax.vmap(with_nearest_of, in_axes=(0, None, 0, 0))(wrong, offset, best, positions)


@jax.jit
def _take(own: Float[Array, "B M"], tile: Tile, columns: Int[Array, "B M"]) -> Float[Array, "B M"]:
    """`own`, with the tile's distances wherever a column is not negative."""
    return jnp.where(columns < 0, own, jnp.take_along_axis(tile[: len(own)], columns, 1))


def _rank(own: Float[Array, "B M"], tiles: Iterable[Tile]) -> tuple[Int[Array, "B M"], Int[Array, "B M"]]:
    """`order` and `wrong_ahead`, by a binary search of each value among its query's own distances."""
    limits, order, counts = _sorted_limits(own)
    for tile in tiles:
        # Waiting for the tile before bounds the memory of those in flight, and still leaves one queued.
        counts = _add_counts(counts.block_until_ready(), tile, limits)
    return order, counts


@jax.jit
@jax.vmap
def _sorted_limits(own: Float[Array, "M"]) -> tuple[Float[Array, "M"], Int[Array, "M"], Int[Array, "M"]]:
    """A query's `own` distances in ascending order, that order, and the counts to start from.

    The counts start below zero, to cancel the items of the query's own identity that the tiles will add.
    """
    order = jnp.argsort(own)
    limits = own[order]
    return limits, order, -jnp.searchsorted(limits, limits, "right", method="scan_unrolled")


@jax.jit
def _add_counts(counts: Int[Array, "B M"], tile: Tile, limits: Float[Array, "B M"]) -> Int[Array, "B M"]:
    return counts + jax.vmap(_count_within)(tile[: len(limits)], limits)


def _count_within(values: Float[Array, "chunk"], limits: Float[Array, "M"]) -> Int[Array, "M"]:
    """For each of the ascending `limits`, how many values are no larger."""
    bins = jnp.searchsorted(limits, values, method="scan_unrolled")
    # Most values lie beyond the last true limit. Dropping them spares contended atomic additions.
    bins = jnp.where(bins < jnp.isfinite(limits).sum(), bins, len(limits))
    return jnp.zeros(len(limits), jnp.int32).at[bins].add(1, mode="drop").cumsum(dtype=jnp.int32)


def _take_by_numpy(own: Float[np.ndarray, "B M"], tile: Tile, columns: Int[np.ndarray, "B M"]) -> np.ndarray:
    return np.where(columns < 0, own, np.take_along_axis(np.asarray(tile)[: len(own)], columns, 1))


def _rank_by_numpy(own: Float[np.ndarray, "B M"], tiles: Iterable[Tile]) -> tuple[np.ndarray, np.ndarray]:
    """`_rank` for a CPU, where NumPy reads XLA's memory in place, and sorts ten times faster than XLA searches."""
    order = np.argsort(own, axis=1).astype(np.int32)
    limits = [row[row < np.inf] for row in np.take_along_axis(own, order, 1)]
    counts = np.zeros(own.shape, np.int32)

    def add_counts(values: np.ndarray, start: int) -> None:
        for row, ascending in enumerate(np.sort(values[start : start + ROWS_PER_TASK]), start):
            counts[row, : len(limits[row])] += ascending.searchsorted(limits[row], "right")

    with ThreadPoolExecutor(WORKERS) as pool:
        for tile in tiles:
            values = np.asarray(tile)[: len(own)]
            list(pool.map(functools.partial(add_counts, values), range(0, len(own), ROWS_PER_TASK)))
    for row, ascending in enumerate(limits):
        counts[row, : len(ascending)] -= ascending.searchsorted(ascending, "right")
    return order, counts
