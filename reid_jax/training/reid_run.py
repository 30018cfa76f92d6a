"""A run that trains a re-identification model."""

import dataclasses
import itertools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from reid_jax.arrays import Tree
from reid_jax.data.labels import Labels
from reid_jax.data.leaks import TrainedOn
from reid_jax.data.records import OPTIONAL_LABELS, TestSet
from reid_jax.errors import ReidError
from reid_jax.evaluation.metrics import METRICS
from reid_jax.evaluation.results import Result
from reid_jax.evaluation.scoring import Scoring, score_embeddings
from reid_jax.inference.model import Model, load
from reid_jax.inference.test_sets import embed_test_set, require_a_match
from reid_jax.models.backbones import HALVES
from reid_jax.models.network import Preprocessing
from reid_jax.reports.outputs import pictured_in_runs, write_outputs
from reid_jax.runtime.parallel import Devices
from reid_jax.storage.run_folder import Description, RunFolder
from reid_jax.storage.starting_point import starting_point
from reid_jax.storage.stored_sources import Sources, store_sources
from reid_jax.training.components import build_architecture, data_of, own_code
from reid_jax.training.method import Method
from reid_jax.training.reid_task import ReidTask, sampler_of
from reid_jax.training.run_data import RunData
from reid_jax.training.stages import Run
from reid_jax.utils.console import log


class ReidRun(Run):
    def __init__(
        self, config: ConfigDict, folder: RunFolder, devices: Devices, build_method: Callable[[Labels], Method]
    ) -> None:
        self._build_method = build_method
        super().__init__(config, folder, devices)

    def prepare(self) -> None:
        config = self.config
        self.data = data_of(config)
        labels = self.data.mixture.labels
        self.subject = f"{config.model.backbone} on {len(labels.row):,} images of {labels.class_count:,} identities"
        self.method = self._build_method(labels)
        self.sampler = sampler_of(config, self.method, labels)
        self.steps_per_epoch = self.sampler.steps_per_epoch
        self.architecture = build_architecture(config, self.data.mixture)
        code = [{"name": reference, "fingerprint": digest[:16]} for reference, digest in own_code(config).items()]
        self.data_description = self.data.description() | ({"code": code} if code else {})
        own = self.data.trained_on()
        check_scoring(self.data, own)

        self.preprocessing: Preprocessing
        if self.progress.step:
            self.preprocessing, self.trained_on = self.folder.preprocessing(), self.folder.trained_on()
        else:
            start = starting_point(config.model.weights, self.architecture, config.data.height, config.data.width)
            check_scoring(self.data, start.trained_on)
            self.given_variables, self.preprocessing = start.variables, start.preprocessing
            if config.data.interpolation != "default":
                self.preprocessing = dataclasses.replace(self.preprocessing, interpolation=config.data.interpolation)
            if config.data.normalisation == "half":
                self.preprocessing = dataclasses.replace(self.preprocessing, mean=HALVES, std=HALVES)
            self.trained_on = start.trained_on.merged([own])

    def equivalent_descriptions(self) -> Iterator[Description]:
        # A run may have begun before the labels that names and columns reveal were read.
        for count in range(1, len(OPTIONAL_LABELS) + 1):
            for labels in itertools.combinations(OPTIONAL_LABELS, count):
                yield self.data_description | self.data.description(without=labels)

    def build_task(self) -> ReidTask:
        return ReidTask(
            self.config, self.data, self.method, self.sampler, self.architecture, self.preprocessing, self.devices
        )

    def dtype(self) -> np.dtype:
        return self.architecture.dtype(self.config.precision, train=True)

    def plan_options(self) -> dict[str, Any]:
        validate = self._validate if self.data.validation else None
        return {"validate_every_epochs": self.config.validation.every_epochs, "validate": validate}

    def evaluate(self) -> list[Result]:
        model = load_run(self.folder.path, self.config, len(self.devices.local))
        if self.progress.validation:
            log.info("step %d is the best by validation mAP, and is the run's model", model.step)
        results = [score_embeddings(embed_test_set(model, s), Scoring(diagnose=True)) for s in self.data.test]
        for row, scores in enumerate(self.folder.record()["before_training"]):
            results[row] = results[row].adding(before_training=scores)
        for test_set in self.data.spare:
            try:
                results.append(score_embeddings(embed_test_set(model, test_set), Scoring(diagnose=True)))
            except ReidError as error:  # A val split often holds training identities.
                log.warning("val cannot be scored: %s", error)
        if results:
            paths = [self.folder.path / "results.json", self.folder.path / "report.html"]
            write_outputs(paths, results, pictured_in_runs(self.data.test), models=[lambda: model] * len(results))
        return results

    def scores_before_training(self, variables: Tree) -> list[dict[str, float]]:
        before = self._score(variables, self.data.test if self.config.run.score_before_training else [])
        for test_set, scores in zip(self.data.test, before, strict=False):
            log.info("before training, on %s: rank-1 %.1f, mAP %.1f", test_set.name, scores["rank1"], scores["map"])
        return before

    def describe_model(self) -> None:
        source_paths = store_sources(self.folder.path, self.data.sources, self.data.digests())
        self.folder.describe(self.architecture, self.preprocessing, self.data.labels(), self.trained_on, source_paths)

    def _score(self, variables: Tree, test_sets: list[TestSet]) -> list[dict[str, float]]:
        model = Model(
            self.architecture,
            self.preprocessing,
            variables,
            sources=Sources(self.data.sources),
            precision=self.config.precision,
            device_count=len(self.devices.local),
        )
        results = [score_embeddings(embed_test_set(model, s, cache=False), Scoring()) for s in test_sets]
        return [{metric: result[metric] for metric in METRICS} for result in results]

    def _validate(self, variables: Tree) -> dict[str, float]:
        scores = self._score(variables, self.data.validation)
        return {metric: float(np.mean([row[metric] for row in scores])) for metric in METRICS}


def load_run(folder: Path, config: ConfigDict, devices: int | None) -> Model:
    """The model, with its config's precision and precomputed inputs."""
    return load(
        folder, precision=config.precision, devices=devices, edges=config.data.edges, keypoints=config.data.keypoints
    )


def check_scoring(data: RunData, trained_on: TrainedOn) -> None:
    """Refuses leaks, and test sets in which no query can match."""
    for test_set in (*data.validation, *data.test):
        trained_on.refuse_leak(test_set)
        require_a_match(test_set, test_set.protocol)
    for validation in data.validation:
        selected_on = TrainedOn().adding(
            [(validation.dataset.origin, part) for part in (validation.query, validation.gallery)]
        )
        for test_set in data.test:
            if leaked := selected_on.leaked_identities(test_set):
                raise ReidError(
                    f"{len(leaked):,} identities, such as {leaked[0]}, are in both the validation and the test split "
                    f"of {test_set.name}, so the checkpoint would be chosen on test data. Keep each in one split."
                )
