"""From a model and a test set to embeddings that can be scored."""

from pathlib import Path

import numpy as np

from reid_jax.data.records import Records, TestSet
from reid_jax.errors import ReidError
from reid_jax.evaluation.embeddings import Embeddings, checked_vectors
from reid_jax.evaluation.labels import Matcher
from reid_jax.evaluation.protocols import Protocol
from reid_jax.inference.embedding_cache import cached_embeddings
from reid_jax.inference.model import Model


def require_a_match(test_set: TestSet, protocol: Protocol) -> None:
    """Refuses a test set on which scores would mean nothing: no query has a match, or all items match."""
    try:
        Matcher(*test_set.labels(), protocol).require_a_match()
    except ReidError as error:
        raise ReidError(f"{test_set.name}: {error}") from error
    is_from_files = Path(test_set.dataset.origin).is_absolute()  # A builder's layout cannot have been misread.
    if not is_from_files:
        return
    identities = np.unique(test_set.gallery.identity)
    if len(identities) < 2:
        raise ReidError(
            f"The {test_set.split} split of {test_set.name} has the one identity {identities[0]}, so every match would "
            "be right. Add identities, or say where they are with `reid data manifest`."
        )


def embed_test_set(
    model: Model, test_set: TestSet, *, flip: bool = False, cache: bool = True, tell_cameras: bool = True
) -> Embeddings:
    """Embeds the queries and the gallery, after checking that the model has not trained on their identities."""
    model.trained_on.refuse_leak(test_set)

    def embed(records: Records) -> np.ndarray:
        records = records if tell_cameras else records.without_cameras()
        vectors = cached_embeddings(model, records, flip) if cache else model.embed_records(records, flip=flip)
        return checked_vectors(vectors, "The embeddings")

    gallery = embed(test_set.gallery)
    query = gallery if test_set.query is test_set.gallery else embed(test_set.query)
    origin = {
        "model": model.name,
        "step": model.step,
        "dataset": test_set.name,
        "split": test_set.split,
        "fingerprint": test_set.fingerprint(),
        "junk": test_set.junk_count,
        "flip": flip,
        "precision": str(model.dtype),
        "unfair": bool(model.trained_on.among(test_set.dataset.shares_scene_with)),
        "leaks_checked": model.trained_on.is_complete,
        **model.modality_kinds(),
    }
    return Embeddings(query, gallery, *test_set.labels(), test_set.protocol, origin)
