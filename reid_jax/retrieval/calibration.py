"""Calibrating a model on held-out identities."""

from pathlib import Path
from typing import Any

import numpy as np

from reid_jax import files
from reid_jax.benchmarking.embedding import embed_test_set
from reid_jax.data.datasets import open_dataset
from reid_jax.data.records import TestSet
from reid_jax.errors import ReidError
from reid_jax.evaluation.thresholds import Comparisons
from reid_jax.reports.plots import threshold_plot
from reid_jax.retrieval.calibration_file import store_calibration
from reid_jax.retrieval.model import Model, load


def calibrate(
    model: Model | str | Path, dataset: str | Path, false_match_rate: float, *, split: str | None = None, **loading: Any
) -> dict[str, Any]:
    """Finds a threshold, and keeps it in the model's folder with a plot. Rates are fractions.

    Args:
        false_match_rate: The share of pairs of different identities that may be taken for a match.
        split: "val" or "test". By default "val", if the dataset has it.
    """
    if not 0 < false_match_rate <= 0.5:
        raise ReidError(
            f"The false-match rate is {false_match_rate:g}. Give a fraction above 0 and up to 0.5, like 0.01."
        )
    loaded, opened = model if isinstance(model, Model) else load(model, **loading), open_dataset(dataset)
    test_set = opened.test_set(split or ("val" if opened.has_test_set("val") else "test"))
    embeddings = embed_test_set(loaded, test_set)
    # Distractors share one name, and are no sample of identities.
    people = embeddings.subset(np.arange(len(test_set.query)), np.flatnonzero(~test_set.gallery.is_distractor))
    comparisons = Comparisons.of(people)
    calibration = comparisons.calibrated(false_match_rate) | _origin(loaded, test_set)
    store_calibration(loaded, calibration)
    if not loaded.folder:
        return calibration
    with files.replacing(plot := loaded.folder / "calibration.png") as file:
        file.write(threshold_plot(comparisons.matches, comparisons.non_matches, calibration["threshold"]))
    return calibration | {"plot": str(plot)}


def _origin(model: Model, test_set: TestSet) -> dict[str, Any]:
    return {
        "step": model.step,
        "dataset": test_set.name,
        "split": test_set.split,
        "fingerprint": test_set.fingerprint(),
    }
