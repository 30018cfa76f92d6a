"""k-reciprocal re-ranking (Zhong et al., 2017), with sparse matrices in place of the N×N ones."""

import dataclasses
import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
from scipy.sparse import csr_array, diags_array

from reid_jax.errors import ReidError
from reid_jax.evaluation.distances import Distances, Tile, Vectors, as_seen
from reid_jax.evaluation.embeddings import Embeddings
from reid_jax.evaluation.neighbours import nearest, row_digests
from reid_jax.utils.prefetch import prefetched

MAX_NEIGHBOURS = 200
ONE = 2**30  # An overlap of 1, in fixed point.


@dataclasses.dataclass(frozen=True)
class Rerank:
    """`k1` neighbours are tested for reciprocity, `k2` are averaged, and `weight` (λ) goes to the plain distance."""

    k1: int = 20
    k2: int = 6
    weight: float = 0.3

    def __post_init__(self) -> None:
        if not (1 <= min(self.k1, self.k2) <= max(self.k1, self.k2) <= MAX_NEIGHBOURS and 0 <= self.weight <= 1):
            raise ReidError(f"Re-ranking needs k1 and k2 from 1 to {MAX_NEIGHBOURS} and a weight from 0 to 1: {self}.")


class RerankedDistances(Distances):
    """Tiles of the final distance, less the constant 1 - λ."""

    def __init__(
        self,
        embeddings: Embeddings,
        distance: str,
        order: Int[np.ndarray, "G"],
        settings: Rerank,
        block_size: int | None,
    ) -> None:
        # Neighbours are sought among queries and gallery together. `queries` are the queries' rows in that pool.
        queries = embeddings.rows_in_gallery()
        if queries is None:
            queries = np.arange(len(embeddings.query))
            sides = [embeddings.query, embeddings.gallery]
        else:  # A leave-one-out set, whose images must not be pooled twice.
            sides = [embeddings.gallery]
        pool = as_seen(np.concatenate(sides), distance)
        encodings, farthest = _encodings(pool, settings, block_size)
        gallery = slice(len(pool) - len(embeddings.gallery), None)
        super().__init__(pool[queries], pool[gallery], "euclidean", order, block_size)
        self._weight = settings.weight
        self._farthest = farthest[queries] * self.space.scale**2
        self._query_encodings = encodings[queries]
        # For each chunk, an inverted index: from a neighbour to the gallery items that have it.
        self._indexes = [encodings[gallery.start + self.chunk_rows(n)].T.tocsr() for n in range(self.chunk_count)]

    def tiles(self, queries: Int[np.ndarray, "B"]) -> Tile:
        plain = super().tiles(queries)
        own = self._query_encodings[queries]
        padding = (0, self.block_size - len(queries))
        farthest = np.pad(self._farthest[queries], padding, "edge").astype(np.float32)

        def tile(number: int) -> Float[Array, "block chunk"]:
            squared = plain(number)
            # The Jaccard overlap of two encodings is the sum of their minima, over the neighbours that they share.
            shared = self._indexes[number][own.indices]
            minima = np.minimum(shared.data, np.repeat(own.data, np.diff(shared.indptr)))
            rows = np.repeat(np.arange(len(queries), dtype=np.int32), np.diff(shared.indptr[own.indptr]))
            overlap = _summed(rows, shared.indices, minima, squared.shape)
            return _blend(squared, farthest, overlap, self._weight)

        return tile

    def as_distances(self, values: Float[np.ndarray, "*shape"]) -> Float[np.ndarray, "*shape"]:
        return values.astype(np.float64) + (1 - self._weight)


def _summed(
    rows: Int[np.ndarray, "P"], columns: Int[np.ndarray, "P"], values: Float[np.ndarray, "P"], shape: tuple[int, ...]
) -> Int[Array, "block chunk"]:
    """Each cell's sum, in units of 1 / `ONE`. Only the sparse entries travel to the device.

    Integers add up alike in any order, so duplicates keep their tie under a GPU's atomic additions.
    """
    sums = jnp.zeros(shape, jnp.int32)
    piece = math.prod(shape) // 16
    entries = np.zeros((3, math.ceil(len(rows) / piece) * piece), np.int32)
    for line, column in zip(entries, (rows, columns, np.rint(values * ONE)), strict=True):
        line[: len(rows)] = column
    for start in range(0, len(rows), piece):  # Pieces of one size compile once.
        sums = _add_entries(sums, *entries[:, start : start + piece])
    return sums


@functools.partial(jax.jit, donate_argnums=0)
def _add_entries(sums: Int[Array, "block chunk"], rows: Array, columns: Array, values: Array) -> Array:
    return sums.at[rows, columns].add(values, mode="promise_in_bounds")


@jax.jit
def _blend(squared: Array, farthest: Array, sums: Array, weight: float) -> Array:
    overlap = sums / ONE
    blended = weight * squared / farthest[:, None] - (1 - weight) * overlap / (2 - overlap)
    return jnp.where(squared < jnp.inf, blended, jnp.inf)


def _encodings(pool: Vectors, settings: Rerank, block_size: int | None) -> tuple[csr_array, Float[np.ndarray, "N"]]:
    """Each item's sparse row of neighbour weights, and its largest squared distance."""
    digests = row_digests(pool)
    order = np.argsort(digests, kind="stable")
    found = nearest(Distances(pool, pool, "euclidean", order, block_size), max(settings.k1 + 1, settings.k2))
    neighbours = _with_self_first(found.rows)
    farthest = np.where(found.farthest > 0, found.farthest, 1.0)

    # An item's k1-reciprocal set takes in each member's k1/2-reciprocal set, if over two thirds of that is in it.
    wide, narrow = (_reciprocal(neighbours[:, : k + 1]) for k in (settings.k1, round(settings.k1 / 2)))
    accepted = (wide @ narrow.T).multiply(wide).tocsr()
    accepted.data = (3 * accepted.data > 2 * narrow.sum(1)[accepted.indices]).astype(np.float32)
    weights = (wide + accepted @ narrow).tocoo()
    weights.data = np.exp(-_squared_distances(pool, weights.row, weights.col) / farthest[weights.row])

    # Local query expansion: each encoding becomes the mean of those of its k2 nearest.
    averaged = _rows_sum_to_one(_graph(neighbours[:, : settings.k2])) @ _rows_sum_to_one(weights.tocsr())
    # Duplicates can fall on either side of a cut-off. One encoding for all of them keeps their tie.
    _, first, group = np.unique(digests, return_index=True, return_inverse=True)
    return _in_order(averaged[first[group]], order), farthest


def _with_self_first(rows: Int[np.ndarray, "N k"]) -> Int[np.ndarray, "N k"]:
    """Puts each item first in its own list of neighbours. Rounding or duplicates may have displaced it."""
    own = np.arange(len(rows))[:, None]
    others = np.take_along_axis(rows, np.argsort(rows == own, axis=1, kind="stable"), 1)
    return np.concatenate([own, others[:, :-1]], axis=1)


def _graph(neighbours: Int[np.ndarray, "N k"]) -> csr_array:
    count, k = neighbours.shape
    return csr_array((np.ones(count * k, np.float32), neighbours.flatten(), np.arange(count + 1) * k), (count, count))


def _reciprocal(neighbours: Int[np.ndarray, "N k"]) -> csr_array:
    graph = _graph(neighbours)
    return graph.multiply(graph.T).tocsr()


def _rows_sum_to_one(matrix: csr_array) -> csr_array:
    return diags_array(1 / matrix.sum(1, dtype=np.float64)) @ matrix


def _in_order(encodings: csr_array, order: Int[np.ndarray, "N"]) -> csr_array:
    """Puts the columns in `order`, so that sums over them round alike however the input was ordered."""
    return encodings[:, order].sorted_indices().astype(np.float32)


def _squared_distances(
    pool: Vectors, left: Int[np.ndarray, "P"], right: Int[np.ndarray, "P"]
) -> Float[np.ndarray, "P"]:
    step = max(2**18 // pool.shape[1], 1)

    def some(start: int) -> np.ndarray:
        differences = np.subtract(pool[left[start : start + step]], pool[right[start : start + step]], dtype=np.float64)
        return np.vecdot(differences, differences)

    return np.concatenate(list(prefetched(some, range(0, len(left), step))))
