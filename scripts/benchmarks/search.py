"""Exact search, beside faiss's flat index."""

import tempfile
from pathlib import Path

import numpy as np

from benchmarks.timing import Rate, rate_of

TOP = 10


def _vectors(count: int, width: int) -> np.ndarray:
    return np.random.default_rng(count).standard_normal((count, width), np.float32)


def ours(items: int, query_counts: tuple[int, ...]) -> list[Rate]:
    import reid_jax
    from benchmarks import ours
    from reid_jax.retrieval.index_file import IndexFile, Items, Maker

    config = reid_jax.recipe("market1501-cpu")
    with tempfile.TemporaryDirectory() as folder:
        ours.save_random_model(config, Path(folder, "model"))
        model, names = reid_jax.load(Path(folder, "model")), np.arange(items).astype(str)
        stored = Items(names, names, names, names, _vectors(items, model.width))
        IndexFile(Path(folder, "index")).add(stored, Maker(model.identifier, "", 0, model.width))
        del stored
        index, batches = reid_jax.Index(Path(folder, "index"), model), [_vectors(n, model.width) for n in query_counts]
        return [rate_of(lambda: index.search_embeddings(queries, TOP), len(queries)) for queries in batches]  # noqa: B023


def peer(items: int, query_counts: tuple[int, ...], width: int = 512) -> list[Rate]:
    import faiss

    index, gallery = faiss.IndexFlatIP(width), _vectors(items, width)
    faiss.normalize_L2(gallery)
    index.add(gallery)
    batches = [_vectors(count, width) for count in query_counts]
    return [rate_of(lambda: index.search(queries, TOP), len(queries)) for queries in batches]  # noqa: B023
