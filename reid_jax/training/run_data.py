"""The data of a run: what it trains, validates and is tested on."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

from reid_jax.console import log
from reid_jax.data.datasets import open_dataset
from reid_jax.data.mixture import Mixture, training_source
from reid_jax.data.records import TestSet
from reid_jax.errors import ReidError


@dataclasses.dataclass(frozen=True)
class RunData:
    mixture: Mixture
    validation: list[TestSet]
    test: list[TestSet]

    def description(self) -> dict[str, list[dict[str, Any]]]:
        def part(name: str, images: int, fingerprint: str) -> dict[str, Any]:
            return {"name": name, "images": images, "fingerprint": fingerprint}

        return {
            "train": [part(s.dataset.name, len(s.rows), s.records.fingerprint()) for s in self.mixture.sources],
            "validation": [part(s.name, s.image_count, s.fingerprint()) for s in self.validation],
            "test": [part(s.name, s.image_count, s.fingerprint()) for s in self.test],
        }

    def labels(self) -> list[dict[str, Any]]:
        return [{"source": s.dataset.name, "identities": s.records.identities().tolist()} for s in self.mixture.sources]


def open_run_data(train: Sequence[str], test: Sequence[str], validate: bool, held_out_fraction: float) -> RunData:
    open_once = functools.cache(open_dataset)
    datasets = [open_once(name) for name in train]
    sources, held_out = zip(*(training_source(dataset, held_out_fraction) for dataset in datasets), strict=True)
    seen: set[tuple[str, str]] = set()
    for source in sources:
        identities = {(source.dataset.origin, identity) for identity in source.records.identities().tolist()}
        if identities & seen:
            raise ReidError(f"{source.dataset.name} repeats the identities of an earlier source. List it once.")
        seen |= identities

    validation = [test_set for test_set in held_out if test_set]
    if validate and not held_out_fraction:
        validation = [dataset.test_set("val") for dataset in datasets if dataset.has_test_set("val")]
    if validate and not validation:
        raise ReidError(
            "validation.every_epochs is set, but there is nothing to validate on. Give the data a val split, or "
            "raise validation.held_out (say to 0.1) to set training identities aside."
        )

    test_sets = [open_once(name).test_set() for name in test] or [d.test_set() for d in datasets if d.has_test_set()]
    if not test_sets:
        log.warning("there is no test split (query and gallery, or test), so the run will not be scored")
    return RunData(Mixture(sources), validation, test_sets)
