"""How many wrong items outrank each true match, which is all that CMC, AP and INP depend on."""

import dataclasses
import functools
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from reid_jax.data.prefetch import WORKERS
from reid_jax.evaluation.distances import Distances
from reid_jax.evaluation.labels import Matcher
from reid_jax.runtime import on_cpu

KEPT_BYTES = 2**28


@dataclasses.dataclass(frozen=True)
class Matches:
    """Every true match. Those of one query are adjacent, nearest first."""

    query: Int[np.ndarray, "P"]
    gallery: Int[np.ndarray, "P"]
    wrong_ahead: Int[np.ndarray, "P"]  # A wrong item at the same distance counts as ahead.

    def __getitem__(self, rows: np.ndarray) -> Self:
        return type(self)(self.query[rows], self.gallery[rows], self.wrong_ahead[rows])


def rank_matches(distances: Distances, matcher: Matcher) -> Matches:
    blocks = matcher.blocks(min(distances.block_size, matcher.largest_block))
    parts = [_rank_block(distances, matcher, queries) for queries in blocks]
    return Matches(*(np.concatenate(column).astype(np.int32) for column in zip(*parts, strict=True)))


def _rank_block(distances: Distances, matcher: Matcher, queries: Int[np.ndarray, "B"]) -> tuple[np.ndarray, ...]:
    pairs, tile = matcher.pairs(queries), distances.tiles(queries)
    counter = HostCounter() if on_cpu() else DeviceCounter(distances.block_size, matcher.most_pairs)

    # Matches take their distances from the very tiles that are counted, so that duplicates tie exactly.
    chunk, column = np.divmod(pairs.position, distances.chunk_size)
    own = np.full(chunk.shape, np.inf, np.float32)
    tiles: dict[int, Array] = {}
    for number in np.flatnonzero(np.bincount(chunk[pairs.exists])).tolist():
        values = tile(number)
        np.copyto(own, counter.take(values, column), where=pairs.exists & (chunk == number))
        if len(tiles) * values.nbytes < KEPT_BYTES:  # Any others are computed again, to the same bits.
            tiles[number] = values

    # Counting needs no labels: count everything that is as near as a match, then subtract the query's own identity.
    order = np.arange(len(own))[:, None], np.argsort(own, axis=1)
    limits, is_match, position = own[order], pairs.is_match[order], pairs.position[order]
    all_tiles = (tiles.pop(n) if n in tiles else tile(n) for n in range(distances.chunk_count))
    wrong_ahead = counter.count_within(all_tiles, limits) - _places_counting_ties(limits)
    return np.repeat(queries, is_match.sum(1)), distances.order[position[is_match]], wrong_ahead[is_match]


def _places_counting_ties(ascending: Float[np.ndarray, "B M"]) -> Int[np.ndarray, "B M"]:
    return np.stack([row.searchsorted(row, "right") for row in ascending])


class HostCounter:
    """For the CPU, where NumPy sorts a tile's values ten times faster than XLA can search or compare them."""

    def take(self, tile: Float[Array, "block chunk"], columns: Int[np.ndarray, "B M"]) -> Float[np.ndarray, "B M"]:
        return np.take_along_axis(np.asarray(tile)[: len(columns)], columns, 1)

    def count_within(self, tiles: Iterator[Array], limits: Float[np.ndarray, "B M"]) -> Int[np.ndarray, "B M"]:
        """For each row's ascending `limits`, how many of its values in all the tiles are no larger."""
        counts = np.zeros(limits.shape, np.int64)

        def count_rows(values: np.ndarray, start: int) -> None:
            for row, ascending in enumerate(np.sort(values[start : min(start + 32, len(limits))]), start):
                counts[row] += ascending.searchsorted(limits[row], "right")

        with ThreadPoolExecutor(WORKERS) as pool:
            for tile in tiles:
                list(pool.map(functools.partial(count_rows, np.asarray(tile)), range(0, len(limits), 32)))
        return counts


class DeviceCounter:
    """The same in device memory, by binary search. Every block is padded to one shape, which compiles once."""

    def __init__(self, block_size: int, most_pairs: int) -> None:
        self._shape = (block_size, most_pairs)

    def take(self, tile: Float[Array, "block chunk"], columns: Int[np.ndarray, "B M"]) -> Float[np.ndarray, "B M"]:
        taken = _take(tile, self._padded(columns.astype(np.int32), 0))
        return np.asarray(taken)[: len(columns), : columns.shape[1]]

    def count_within(self, tiles: Iterator[Array], limits: Float[np.ndarray, "B M"]) -> Int[np.ndarray, "B M"]:
        padded, counts = (
            jnp.asarray(self._padded(limits, np.inf)),
            jnp.asarray(np.zeros(self._shape, np.int32)),
        )
        for tile in tiles:
            # Waiting for the tile before bounds the memory of those in flight, and still leaves one queued.
            counts = _add_histogram(counts.block_until_ready(), tile, padded)
        return np.asarray(counts)[: len(limits), : limits.shape[1]].cumsum(1)

    def _padded(self, array: np.ndarray, value: float) -> np.ndarray:
        padding = [(0, full - size) for full, size in zip(self._shape, array.shape, strict=True)]
        return np.pad(array, padding, constant_values=value)


_take = jax.jit(jax.vmap(lambda row, columns: row[columns]))


@jax.jit
@jax.vmap
def _add_histogram(counts: Int[Array, "M"], values: Float[Array, "chunk"], limits: Float[Array, "M"]) -> Array:
    bins = jnp.searchsorted(limits, values, method="scan_unrolled")
    # Most values lie beyond the last true limit. Dropping them spares contended atomic additions.
    return counts.at[jnp.where(bins < jnp.isfinite(limits).sum(), bins, len(limits))].add(1, mode="drop")
