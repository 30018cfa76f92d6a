"""Finding copies of images, even after resizing or saving again."""

import numpy as np
import scipy.sparse
from einops import reduce
from jaxtyping import Float, Int, UInt8, UInt64
from PIL import Image

from reid_jax.arrays import Strings
from reid_jax.evaluation.distances import Distances, unit_length
from reid_jax.evaluation.neighbours import nearest

SIDE, CANDIDATES = 32, 4
# Correlations. The coarse one only shortlists: different objects on one background can reach it.
COARSE_LIKENESS, FINE_LIKENESS = 0.95, 0.95
Sketches = UInt8[np.ndarray, "N 32 32"]


def sketch(image: Image.Image) -> UInt8[np.ndarray, "32 32"]:
    return np.asarray(image.convert("L").resize((SIDE, SIDE), Image.Resampling.BILINEAR))


def duplicate_groups(
    sketches: Sketches, digests: UInt64[np.ndarray, "N"], parts: Strings
) -> list[Int[np.ndarray, "n"]]:
    """The rows of each set of images that have the same bytes, or whose sketches have nearly the same edges."""
    _, first, kind = np.unique(digests, return_index=True, return_inverse=True)
    links = np.concatenate(
        [np.column_stack([np.arange(len(kind)), first[kind]]), first[_near_pairs(sketches[first], parts[first])]]
    )
    graph = scipy.sparse.coo_array((np.ones(len(links)), tuple(links.T)), shape=(len(kind), len(kind)))
    groups = scipy.sparse.csgraph.connected_components(graph, directed=False)[1]
    shared = np.flatnonzero(np.bincount(groups)[groups] > 1)
    shared = shared[np.argsort(groups[shared], kind="stable")]
    return np.split(shared, np.flatnonzero(np.diff(groups[shared])) + 1) if len(shared) else []


def _near_pairs(sketches: Sketches, parts: Strings) -> Int[np.ndarray, "pairs 2"]:
    coarse = reduce(sketches.astype(np.uint16), "n (h 2) (w 2) -> n (h w)", "sum").astype(np.float32)
    coarse -= coarse.mean(1, keepdims=True)
    shortlists = []
    for part in np.unique(parts):  # Each part apart, or a burst of frames would hide their copies in another.
        neighbours = nearest(Distances(coarse, coarse, "cosine", np.flatnonzero(parts == part)), CANDIDATES + 1)
        rows, places = np.nonzero(1 - neighbours.squared / 2 >= COARSE_LIKENESS)
        shortlists.append(np.column_stack([rows, neighbours.rows[rows, places]]))
    pairs = np.concatenate(shortlists)
    pairs = pairs[pairs[:, 0] != pairs[:, 1]]
    batches = np.array_split(pairs, len(pairs) // 4096 + 1)
    return np.concatenate(
        [p[(_edges(sketches[p[:, 0]]) * _edges(sketches[p[:, 1]])).sum(1) >= FINE_LIKENESS] for p in batches]
    )


def _edges(sketches: Sketches) -> Float[np.ndarray, "N D"]:
    steps = [np.diff(sketches.astype(np.float32), axis=axis).reshape(-1, SIDE * (SIDE - 1)) for axis in (1, 2)]
    return unit_length(np.hstack(steps))
