"""Drawing the random trials of a protocol."""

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
    shared = np.intersect1d(*identities)
    if trials.identities and trials.identities > len(shared):
        raise ReidError(
            f"Trials of {trials.identities:,} identities need more than the {len(shared):,} that can match."
        )
    orders = _fixed_order(labels[0], embeddings.query), _fixed_order(labels[1], embeddings.gallery)

    for trial in range(trials.count):
        rng = np.random.default_rng([trials.seed, trial])
        chosen = rng.choice(shared, trials.identities, replace=False) if trials.identities else shared
        for asking, answering in ((0, 1), (1, 0))[: 1 + trials.both_directions]:
            asked = chosen if trials.identities or asking else identities[0]
            queries = np.flatnonzero(np.isin(identities[asking], asked))
            shuffled = rng.permutation(orders[answering])
            gallery = shuffled[np.isin(identities[answering][shuffled], chosen)]
            if trials.single_shot:
                gallery = gallery[np.unique(identities[answering][gallery], return_index=True)[1]]
                keys, gallery_keys = labels[asking].key, labels[answering].key
                if keys is not None and gallery_keys is not None:  # The one shot cannot also be a query.
                    queries = queries[~np.isin(*joint_codes(keys[queries], gallery_keys[gallery]))]
            # Queries that can never match are not distractors of the other direction.
            distractors = np.flatnonzero(~np.isin(identities[1], shared)) if answering else gallery[:0]
            yield Draw(trial, bool(asking), queries, np.sort(np.concatenate([gallery, distractors])))


def _fixed_order(labels: Labels, vectors: np.ndarray) -> Int[np.ndarray, "N"]:
    """An order that survives shuffling the input. With keys it is also the same for every model."""
    if labels.key is not None:
        return np.argsort(labels.key, kind="stable")
    return np.lexsort([row_digests(vectors), *labels.known().values()])
