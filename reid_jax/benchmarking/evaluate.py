"""Scoring models on datasets."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from reid_jax.data.datasets import open_dataset
from reid_jax.data.leaks import TrainedOn
from reid_jax.data.records import OPTIONAL_LABELS, Records, TestSet
from reid_jax.errors import ReidError
from reid_jax.evaluation.labels import Labels, Matcher
from reid_jax.evaluation.scoring import score
from reid_jax.retrieval.model import Model, load


def evaluate(
    models: Sequence[str | Path], datasets: Sequence[str | Path], *, split: str = "test"
) -> list[Mapping[str, Any]]:
    test_sets = [open_dataset(name).test_set(split) for name in datasets]
    return [evaluate_model(model, test_set) for model in map(load, models) for test_set in test_sets]


def evaluate_model(model: Model, test_set: TestSet) -> Mapping[str, Any]:
    check_test_set(test_set, model.trained_on)
    gallery = model.embed_records(test_set.gallery)
    query = gallery if test_set.query is test_set.gallery else model.embed_records(test_set.query)
    scores = score(query, gallery, labels_of(test_set.query), labels_of(test_set.gallery), test_set.protocol)
    return {
        "model": model.name,
        "step": model.step,
        "dataset": test_set.name,
        "protocol": test_set.protocol.name,
    } | scores


def check_test_set(test_set: TestSet, trained_on: TrainedOn) -> None:
    trained_on.refuse_leak(test_set)
    try:
        Matcher(labels_of(test_set.query), labels_of(test_set.gallery), test_set.protocol).require_a_match()
    except ReidError as error:
        raise ReidError(f"{test_set.name}: {error}") from error


def labels_of(records: Records) -> Labels:
    known = {label: column for label in OPTIONAL_LABELS if np.any((column := getattr(records, label)) != "")}
    return Labels(records.identity, key=records.name, **known)
