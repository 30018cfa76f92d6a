"""A run from start to finish: check, start or resume, train, evaluate."""

import contextlib
import dataclasses
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

from reid_jax import parallel, runtime
from reid_jax.arrays import Tree
from reid_jax.benchmarking.embedding import embed_test_set, require_a_match
from reid_jax.config.checks import check
from reid_jax.config.recipes import resolved
from reid_jax.console import log
from reid_jax.data.leaks import TrainedOn
from reid_jax.data.records import TestSet
from reid_jax.errors import ReidError
from reid_jax.evaluation.metrics import METRICS
from reid_jax.evaluation.results import Result
from reid_jax.evaluation.scoring import Scoring, score_embeddings
from reid_jax.models.network import Preprocessing
from reid_jax.reports.outputs import write_outputs
from reid_jax.retrieval.model import Model, load
from reid_jax.training import checkpoints
from reid_jax.training.loop import Plan, run_loop
from reid_jax.training.run_data import RunData
from reid_jax.training.run_folder import RunFolder
from reid_jax.training.starting_point import starting_point
from reid_jax.training.stored_sources import Sources, store_sources
from reid_jax.training.task import ReidTask, build_architecture, build_sampler, data_of


@runtime.explaining_lack_of_memory("Lower batch_size or the image size, or set run.rematerialise=true.")
def train(
    config: ConfigDict | Mapping[str, Any] | str | Path, workdir: str | Path, *, devices: int | None = None
) -> list[Result]:
    """Trains, or resumes the run in `workdir`, and returns the result on each test set.

    Args:
        config: A config, a bundled recipe's name or a recipe file.
        devices: How many to train on, over all processes. By default, the most that divide the batch.
    """
    config = resolved(config)
    check(config)
    runtime.set_up()
    if not parallel.is_leader():
        log.setLevel(logging.WARNING)
    shared_by = parallel.Devices.for_batch(config.batch_size, devices)
    folder = RunFolder(Path(workdir).expanduser())
    with folder.claimed() if parallel.is_leader() else contextlib.nullcontext():
        run = _Run(config, folder, shared_by)
        run.train()
        results = run.evaluate() if parallel.is_leader() else []
        parallel.wait_for_all()  # The others would otherwise time out on leaving.
        return results


class _Run:
    def __init__(self, config: ConfigDict, folder: RunFolder, devices: parallel.Devices) -> None:
        """Makes every check that can refuse the run, and writes nothing to its folder."""
        self.config, self.folder, self.devices = config, folder, devices
        self.progress = checkpoints.read_progress(folder.checkpoints)
        if self.progress.step:
            folder.refuse_changed_config(config)
        self.data = data_of(config)
        self.sampler = build_sampler(config, self.data.mixture)
        self.architecture = build_architecture(config, self.data.mixture.class_count)
        self.data_description = self.data.description()
        if config.loss.clothes.weight:
            self.data.mixture.outfits()
        own_images = self.data.training_images()
        check_scoring(self.data, TrainedOn().adding(own_images))

        self.given_variables: Tree = {}
        self.preprocessing: Preprocessing
        if self.progress.step:
            folder.refuse_changed_data(self.data_description)
            self.preprocessing, self.trained_on = folder.preprocessing(), folder.trained_on()
        else:
            start = starting_point(config.model.weights, self.architecture, config.data.height, config.data.width)
            check_scoring(self.data, start.trained_on)
            self.given_variables, self.preprocessing = start.variables, start.preprocessing
            if config.data.interpolation != "default":
                self.preprocessing = dataclasses.replace(self.preprocessing, interpolation=config.data.interpolation)
            self.trained_on = start.trained_on.adding(own_images)
        parallel.wait_for_all()  # Nobody writes until everybody has read.

    def train(self) -> None:
        config, step = self.config, self.progress.step
        total = config.epochs * self.sampler.steps_per_epoch
        if step:
            log.info("resuming from step %d of %d", step, total)
        patience_steps = config.validation.patience_epochs * self.sampler.steps_per_epoch
        if step == total or self.progress.has_stalled(patience_steps):
            return
        mixture = self.data.mixture
        log.info(
            f"training {config.model.backbone} on {len(mixture.labels):,} images of {mixture.class_count:,} "
            f"identities: {total:,} steps of {config.batch_size} on {self.devices.describe()}, "
            f"in {runtime.compute_dtype(config.precision)}"
        )
        task = ReidTask(config, self.data, self.sampler, self.preprocessing, self.devices)
        if step:
            state = checkpoints.read_state(self.folder.checkpoints, step, jax.eval_shape(task.new_state, {}))
        else:
            state = parallel.to_host(jax.jit(task.new_state)(self.given_variables))
            if parallel.is_leader():
                self._begin(state["model"])
        if parallel.is_leader():
            self.folder.write_config(config)
        plan = Plan(
            epochs=config.epochs,
            checkpoint_every_epochs=config.run.checkpoint_every_epochs,
            checkpoint_every_minutes=config.run.checkpoint_every_minutes,
            keep_checkpoints=config.run.keep_checkpoints,
            validate_every_epochs=config.validation.every_epochs,
            validate=self._validate if self.data.validation else None,
            patience_steps=patience_steps,
        )
        state, self.given_variables = self.devices.replicate(state), {}
        parallel.wait_for_all()  # The first step's connections time out if the leader is late.
        run_loop(task, state, self.progress, plan, self.folder)

    def evaluate(self) -> list[Result]:
        model = load_run(self.folder.path, self.config, len(self.devices.local))
        if self.progress.validation:
            log.info("step %d is the best by validation mAP, and is the run's model", model.step)
        results = [score_embeddings(embed_test_set(model, s), Scoring(diagnose=True)) for s in self.data.test]
        for row, scores in enumerate(self.folder.record()["before_training"]):
            results[row] = results[row].adding(before_training=scores)
        if results:
            # Run folders get passed around as models, so only drawn people are pictured in them.
            drawn = [test_set for test_set in self.data.test if test_set.dataset.origin == "demo"]
            write_outputs([self.folder.path / "results.json", self.folder.path / "report.html"], results, drawn)
        return results

    def _begin(self, variables: Tree) -> None:
        before = self._score(variables, self.data.test if self.config.run.score_before_training else [])
        for test_set, scores in zip(self.data.test, before, strict=False):
            log.info("before training, on %s: rank-1 %.1f, mAP %.1f", test_set.name, scores["rank1"], scores["map"])
        self.folder.write_record(
            data=self.data_description, steps_per_epoch=self.sampler.steps_per_epoch, before_training=before
        )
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
