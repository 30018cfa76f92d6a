"""Calibrating a model on held-out identities."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from reid_jax.data.datasets import open_dataset
from reid_jax.data.records import Records, TestSet
from reid_jax.errors import ReidError
from reid_jax.evaluation import thresholds
from reid_jax.evaluation.embeddings import Embeddings
from reid_jax.inference.model import Model, load
from reid_jax.inference.test_sets import embed_test_set
from reid_jax.reports.plots import threshold_plot
from reid_jax.retrieval.calibration_file import store_calibration
from reid_jax.retrieval.index import Index
from reid_jax.retrieval.strangers import Strangers
from reid_jax.utils import files


def calibrate(
    model: Model | str | Path,
    dataset: str | Path,
    false_match_rate: float,
    *,
    split: str | None = None,
    indexes: Sequence[str | Path] = (),
    **loading: Any,
) -> dict[str, Any]:
    """Keeps held-out people in the model's folder, as the strangers by whom each index sets its threshold.

    Returns the threshold and the error rates for the dataset's own gallery. Rates are fractions.

    Args:
        false_match_rate: The share of searches for strangers that may get a match.
        split: "val" or "test". By default "val", if the dataset has it.
        indexes: Those that give up their own operating point for this one.
    """
    if not 0 < false_match_rate <= 0.5:
        raise ReidError(
            f"The false-match rate is {false_match_rate:g}. Give a fraction above 0 and up to 0.5, like 0.05."
        )
    loaded = model if isinstance(model, Model) else load(model, **loading)
    index_paths = [indexes] if isinstance(indexes, str | Path) else indexes
    opened_indexes = [Index(path, loaded) for path in index_paths]
    for index in opened_indexes:
        index.check()
    opened = open_dataset(dataset)
    test_set = opened.test_set(split or ("val" if opened.has_test_set("val") else "test"))
    loaded.trained_on.refuse_leak(test_set)
    thresholds.require_support(false_match_rate, len(test_set.records.identities()))
    loaded.keep_weights()

    embeddings = embed_test_set(loaded, test_set, tell_cameras=False)  # As an index embeds.
    # Distractors share one name, and are no sample of identities.
    enrolled = np.flatnonzero(~test_set.gallery.is_distractor)
    people, to_others, to_own = thresholds.searches_within(embeddings.subset(np.arange(len(test_set.query)), enrolled))
    calibration = thresholds.error_rates(false_match_rate, people, to_others, to_own)
    calibration |= {
        "gallery_images": len(enrolled),
        "identities": len(test_set.gallery.identities()),
        "step": loaded.step,
        "dataset": test_set.name,
        "split": test_set.split,
        "fingerprint": test_set.fingerprint(),
    }
    if not loaded.folder:
        return calibration
    calibration["strangers"] = _strangers(test_set, embeddings, false_match_rate).save(loaded.folder)
    store_calibration(loaded, calibration)
    for index in opened_indexes:
        index.adopt_calibration()
    plot = loaded.folder / "calibration.png"
    with files.replacing(plot) as file:
        file.write(threshold_plot(to_own[~np.isnan(to_own)], to_others, calibration["threshold"]))
    return calibration | {"plot": str(plot)}


def _strangers(test_set: TestSet, embeddings: Embeddings, rate: float) -> Strangers:
    """The test set's people as strangers: each image once, in an order that renaming does not change."""
    records = Records.concatenated([test_set.gallery, test_set.query])
    rows = np.unique(records.digest, return_index=True)[1]
    rows = rows[~records.is_distractor[rows]]
    return Strangers.of(records[rows], np.concatenate([embeddings.gallery, embeddings.query])[rows], rate)
