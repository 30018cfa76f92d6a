"""Distances between queries and a gallery, one tile at a time. No Q×G matrix ever exists.

A tile is the distances from a block of queries to a chunk of the gallery.
"""

import copy
import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from reid_jax.errors import ReidError
from reid_jax.runtime.hardware import on_cpu

DISTANCES = ("cosine", "euclidean")
# With sides that are multiples of this, a product has no ragged edge that could round differently.
ALIGNMENT = 64
# Features count as far from the origin when their squared spread is this many times smaller.
FAR_FROM_ORIGIN = 16
WIDEST_RANGE = 1e15  # Its square, and some digits, are what float32 has room for.
BYTES_PER_DISTANCE = 56  # Two tiles in flight, and the temporaries of a binary search that is not fused.
QUERY_BLOCKS = (1, 4, 16, 64, 256, 1024)
NO_DIRECTION = -1.0  # Marks a zero vector, in place of its squared length.
Vectors = Float[np.ndarray, "N D"]
Tile = Callable[[int], Float[Array, "block chunk"]]  # Computes the tile of the chunk with this number.


def unit_length(vectors: Any) -> Any:
    """Rows scaled to length 1, without overflow; zero stays zero. Takes NumPy or JAX arrays."""
    xp = vectors.__array_namespace__()
    largest = xp.max(xp.abs(vectors), axis=1, keepdims=True)
    vectors = vectors / xp.where(largest > 0, largest, 1)
    return vectors / xp.sqrt(xp.maximum(xp.sum(vectors * vectors, axis=1, keepdims=True), 1))


def as_seen(vectors: Vectors, distance: str) -> Vectors:
    """The vectors as `distance` compares them: L2-normalised for "cosine", and unchanged for "euclidean"."""
    if distance == "euclidean":
        return vectors
    seen = np.empty(vectors.shape, np.promote_types(vectors.dtype, np.float32))
    for start in range(0, len(vectors), 256):  # In pieces that stay in the processor's cache.
        seen[start : start + 256] = unit_length(vectors[start : start + 256].astype(seen.dtype))
    return seen


def within_range(query: Vectors, gallery: Vectors) -> tuple[Vectors, Vectors]:
    """Rescales vectors whose Euclidean distances float32 cannot hold, and refuses them if no one scale will do."""
    largest = _largest(query, gallery)
    if not 2.0**-100 < largest < 2.0**100:
        largest, exponent = math.frexp(largest)
        query, gallery = (np.ldexp(vectors.astype(np.float64), -exponent) for vectors in (query, gallery))
    sample = np.concatenate([vectors[:: math.ceil(len(vectors) / 256)] for vectors in (query, gallery)], dtype=float)
    # The sizes that must survive beside the largest value: of each row, and of its difference from a typical row.
    details = np.concatenate([abs(sample).max(1), abs(sample - np.median(sample, axis=0)).max(1)])
    if (details > 0).any() and largest > WIDEST_RANGE * np.quantile(details[details > 0], 0.05):
        raise ReidError(
            f"The largest value is over {WIDEST_RANGE:.0e} times what other embeddings differ by, which is too wide a "
            "range for Euclidean distances. The model has probably overflowed. Mend those rows, or use cosine distance."
        )
    return query, gallery


def _largest(*arrays: Vectors) -> float:
    return max(abs(float(extreme)) for array in arrays for extreme in (array.min(), array.max()))


def _scale_to_one(*arrays: Vectors) -> float:
    """The power of two that keeps squares from overflowing or vanishing."""
    _, exponent = math.frexp(_largest(*arrays))
    return math.ldexp(1, -min(max(exponent, -120), 120))


@dataclasses.dataclass(frozen=True)
class Space:
    """A map to float32 vectors whose squared Euclidean distances order like the distance asked for.

    |q|² + |g|² - 2q·g cancels badly far from the origin, so there a typical query becomes the origin.
    """

    cosine: bool
    scale: float
    origin: Float[np.ndarray, "D"]

    @classmethod
    def fitted(cls, query: Vectors, gallery: Vectors, distance: str) -> "Space":
        cosine = distance == "cosine"
        # A power of two and a median keep whole-numbered features, and so their ties, exact.
        scale = 1.0 if cosine else _scale_to_one(query, gallery)
        sample = query[:: math.ceil(len(query) / 256)].astype(np.float64)
        sample = unit_length(sample) if cosine else sample * scale
        median = np.sort(sample, axis=0)[len(sample) // 2]
        is_far = median @ median > FAR_FROM_ORIGIN * np.median(((sample - median) ** 2).sum(1))
        return cls(cosine, scale, origin=median if is_far else np.zeros_like(median))

    def place(self, vectors: Vectors, rows: Int[np.ndarray, "n"], size: int) -> tuple[Array, Array]:
        """Some rows, padded to `size`, as [size, D] points on the device and their [size] squared lengths."""
        padded = vectors[np.pad(rows, (0, size - len(rows)))]
        # Float64 may hold detail that only survives in float32 once the origin has moved.
        mapping = _map if vectors.dtype == np.float64 else _map_on_device
        origin = self.origin.astype(np.promote_types(vectors.dtype, np.float32))
        points, lengths = mapping(padded, origin, self.scale, len(rows), self.cosine, bool(origin.any()))
        return jnp.asarray(points, jnp.float32), jnp.asarray(lengths, jnp.float32)


def _map(vectors: Any, origin: Any, scale: float, count: int, cosine: bool, moved: bool) -> tuple[Any, Any]:
    """`Space.place`, for NumPy or JAX arrays. The rows from `count` on are padding, and get an infinite length."""
    xp = vectors.__array_namespace__()
    vectors = vectors.astype(origin.dtype)
    points = unit_length(vectors) if cosine else vectors * scale
    lengths = xp.ones(len(points))
    if moved or not cosine:
        points = points - origin
        lengths = xp.sum(points * points, axis=1)
    if moved and cosine:  # A zero vector is at right angles to everything, not at the origin.
        is_zero = xp.all(vectors == 0, axis=1)
        points = xp.where(is_zero[:, None], 0, points)
        lengths = xp.where(is_zero, NO_DIRECTION, lengths)
    return points, xp.where(xp.arange(len(points)) < count, lengths, xp.inf)


_map_on_device = jax.jit(_map, static_argnums=(4, 5))


@jax.jit
def _squared_distances(query: Array, query_lengths: Array, gallery: Array, gallery_lengths: Array) -> Array:
    # Without "highest", GPUs would round the operands to TF32.
    products = jnp.einsum("qd,gd->qg", query, gallery, precision="highest")
    squared = query_lengths[:, None] + gallery_lengths - 2 * products
    no_direction = (query_lengths == NO_DIRECTION)[:, None] | (gallery_lengths == NO_DIRECTION)
    return jnp.where(no_direction & (gallery_lengths < jnp.inf), 2.0, squared)


class Distances:
    """Squared distances in `Space`, from blocks of queries to chunks of the gallery taken in `order`.

    Padding is infinitely far away. A gallery that is too large for the device is streamed to it for each block,
    unless it is to be `resident`.
    """

    def __init__(
        self,
        query: Vectors,
        gallery: Vectors,
        distance: str,
        order: Int[np.ndarray, "G"],
        block_size: int | None = None,
        resident: bool = False,
        chunk_size: int | None = None,
    ) -> None:
        self.space = Space.fitted(query, gallery, distance)
        self.order = order
        self.query_count = len(query)
        self._query, self._gallery = query, gallery
        if not (resident or on_cpu()) and 8 * (query.size + gallery.size) <= _memory_budget():
            self._query, self._gallery = _uploaded(query), _uploaded(gallery)
        resident |= 4 * gallery.size <= _memory_budget()
        largest_block = 1024 if on_cpu() and resident else 4096
        largest_chunk = 8192 if on_cpu() else _largest_chunk(largest_block)
        self.block_size = _even_part(len(query), block_size or largest_block)
        self.chunk_size = chunk_size or _even_part(len(order), block_size or largest_chunk)
        self.chunk_count = math.ceil(len(order) / self.chunk_size)
        self._chunks: dict[int, tuple[Array, Array]] | None = {} if resident else None

    def from_queries(self, query: Vectors) -> "Distances":
        """The distances from other queries to the same gallery, which stays on the device.

        Blocks come in few sizes, so that little is compiled.
        """
        other = copy.copy(self)
        other._query = query
        other.query_count = len(query)
        other.block_size = next((size for size in QUERY_BLOCKS if size >= len(query)), QUERY_BLOCKS[-1])
        return other

    def tiles(self, queries: Int[np.ndarray, "B"]) -> Tile:
        """For at most `block_size` queries, the function from a chunk's number to its tile."""
        block = self.space.place(self._query, queries, self.block_size)
        return lambda number: _squared_distances(*block, *self._chunk(number))

    def as_distances(self, values: Float[np.ndarray, "*shape"]) -> Float[np.ndarray, "*shape"]:
        """Values from tiles, as the distance that was asked for: 1 - cosine, or Euclidean."""
        squared = np.maximum(values, 0, dtype=np.float64)
        return squared / 2 if self.space.cosine else np.sqrt(squared) / self.space.scale

    def chunk_rows(self, number: int) -> Int[np.ndarray, "chunk"]:
        start = number * self.chunk_size
        return self.order[start : start + self.chunk_size]

    def _chunk(self, number: int) -> tuple[Array, Array]:
        chunks = {} if self._chunks is None else self._chunks
        if number not in chunks:
            chunks[number] = self.space.place(self._gallery, self.chunk_rows(number), self.chunk_size)
        return chunks[number]


def _uploaded(vectors: Vectors) -> Any:
    """Moves vectors to the accelerator, which reorders rows far faster. Float64 stays on the host for precision."""
    return vectors if vectors.dtype == np.float64 else jax.device_put(vectors)


def _even_part(total: int, largest: int) -> int:
    """The size that cuts `total` into equal, aligned parts of about `largest` at most. One size compiles once."""
    return math.ceil(total / math.ceil(total / largest) / ALIGNMENT) * ALIGNMENT


def _largest_chunk(block_size: int) -> int:
    """The most columns that an accelerator has room to rank."""
    return int(np.clip(_memory_budget() // (BYTES_PER_DISTANCE * block_size), ALIGNMENT, 32768))


@functools.cache
def _memory_budget() -> int:
    """A quarter of the device's bytes, for each of the gallery and the work on a tile."""
    memory = jax.local_devices()[0].memory_stats() or {}
    return memory.get("bytes_limit", 2**32) // 4
