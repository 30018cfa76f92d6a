"""Drawing the random trials of a protocol."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from reid_jax.errors import ReidError
from reid_jax.evaluation.embeddings import Embeddings
from reid_jax.evaluation.labels import Labels, joint_codes
from reid_jax.evaluation.neighbours import row_digests
from reid_jax.evaluation.protocols import Trials


class Draw(NamedTuple):
    """Rows of the queries and of the gallery; of `Embeddings.exchanged()` where `exchanged` is set."""

    trial: int
    exchanged: bool
    queries: Int[np.ndarray, "q"]
    gallery: Int[np.ndarray, "g"]


def draws(embeddings: Embeddings, trials: Trials) -> Iterator[Draw]:
    labels = embeddings.query_labels, embeddings.gallery_labels
    identities = joint_codes(labels[0].identity, labels[1].identity)
    orders = _fixed_order(labels[0], embeddings.query), _fixed_order(labels[1], embeddings.gallery)
    shared = np.intersect1d(*identities)
    distractors = np.flatnonzero(~np.isin(identities[1], shared))

    for trial in range(trials.count):
        rng = np.random.default_rng([trials.seed, trial])
        if trials.fixed_identities:
            chosen = identities[0][np.isin(labels[0].identity, trials.fixed_identities[trial])]
        elif trials.identities:
            chosen = rng.choice(shared, _identity_count(trials.identities, len(shared)), replace=False)
        else:
            chosen = identities[0]

        for asking, answering in ((0, 1), (1, 0))[: 1 + trials.both_directions]:
            queries, gallery = (rng.permutation(orders[side]) for side in (asking, answering))
            queries = queries[np.isin(identities[asking][queries], chosen)]
            gallery = gallery[np.isin(identities[answering][gallery], np.intersect1d(chosen, shared))]
            if trials.single_shot:
                gallery = _first_of_each(gallery, identities[answering])
                keys, gallery_keys = labels[asking].key, labels[answering].key
                if keys is not None and gallery_keys is not None:  # The one shot cannot also be a query.
                    queries = queries[~np.isin(*joint_codes(keys[queries], gallery_keys[gallery]))]
            if trials.single_query:
                queries = _first_of_each(queries, identities[asking])
            yield Draw(
                trial, bool(asking), np.sort(queries), np.union1d(gallery, distractors if answering else gallery)
            )


def _identity_count(asked: float, available: int) -> int:
    if asked > available:
        raise ReidError(f"Trials of {asked:,} identities need more than the {available:,} that can match.")
    return math.ceil(asked * available if asked < 1 else asked)


def _first_of_each(rows: Int[np.ndarray, "n"], identities: Int[np.ndarray, "N"]) -> Int[np.ndarray, "m"]:
    return rows[np.unique(identities[rows], return_index=True)[1]]


def _fixed_order(labels: Labels, vectors: np.ndarray) -> Int[np.ndarray, "N"]:
    """An order that survives shuffling the input. With keys it is also the same for every model."""
    if labels.key is not None:
        return np.argsort(labels.key, kind="stable")
    return np.lexsort([row_digests(vectors), *labels.known().values()])
