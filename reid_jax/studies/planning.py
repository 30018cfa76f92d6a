"""From a study's rows to the distinct runs that they need."""

import collections
import dataclasses
import functools
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
from ml_collections import ConfigDict

from reid_jax.config.checks import check
from reid_jax.config.overrides import override
from reid_jax.data.datasets import open_dataset, why_unavailable
from reid_jax.data.mixture import Mixture
from reid_jax.data.modality_sources import KEYPOINTS_CURE, open_sources
from reid_jax.data.records import Dataset, TestSet
from reid_jax.errors import ReidError, UnavailableError
from reid_jax.evaluation.metrics import AP_RULES
from reid_jax.evaluation.scoring import Scoring
from reid_jax.inference.model import load
from reid_jax.methods.from_config import method_of
from reid_jax.storage.run_folder import identifying_settings
from reid_jax.studies.description import AVERAGE, DomainMap, MatchRanks, Row, Study, Table
from reid_jax.studies.engine import Run
from reid_jax.training.components import data_of, own_code
from reid_jax.training.reid_run import check_scoring
from reid_jax.training.reid_task import sampler_of
from reid_jax.utils import files


@dataclasses.dataclass(frozen=True)
class Measurement:
    """One way of scoring a run."""

    target: str
    split: str
    scoring: Scoring


class Plan:
    """Finds and checks the runs. `overrides` apply to each, after its row's changes."""

    def __init__(self, study: Study, workdir: Path, overrides: Mapping[str, Any]) -> None:
        self.study, self.workdir, self._overrides = study, workdir, overrides
        self.missing: dict[str, str] = {}
        self.measurements: dict[Run, list[Measurement]] = collections.defaultdict(list)
        self._runs: dict[str, Run] = {}
        self._in_figures: set[Run] = set()
        self._checked: dict[str, tuple[Mixture, list[list[str]]]] = {}
        self._why_unavailable = functools.cache(why_unavailable)
        self._weight_digests = functools.cache(_weight_digests)
        self._why_no_source = functools.cache(_why_no_source)
        self._open = functools.cache(open_dataset)
        # Every cell of every table asks for this, and it hashes all the labels of a test set.
        self.test_fingerprint = functools.cache(lambda target, split: self._open(target).test_set(split).fingerprint())
        for section in study.sections:
            if isinstance(section, Table):
                self._add_table(section)
            elif isinstance(section, DomainMap | MatchRanks) and section.row:
                self._in_figures.add(self.runs_of(section.row)[0])
        for run in self.runs:
            try:
                self._locate(run)
            except ReidError as error:
                raise ReidError(f"The row '{run.name}': {error}") from error

    @property
    def runs(self) -> list[Run]:
        return list(self._runs.values())

    def runs_of(self, row: Row) -> list[Run]:
        """The row's run for each seed. Rows that differ only in name, targets or the order of sources share runs."""
        runs = []
        for seed in self.study.seeds:
            config = self.config_of(row, seed)
            key = files.fingerprint(identifying_settings(config), config.data.to_dict(), own_code(config))
            runs.append(self._runs.setdefault(key, Run(row.name, config)))
        return runs

    def config_of(self, row: Row, seed: int = 0) -> ConfigDict:
        config = self._stated_config(row, seed)
        absent = self._absent_from(config)
        sources = sorted(name for name in map(str, config.data.train) if name not in absent)
        config.data.update(train=tuple(sources), test=("none",))
        return config

    def absent_sources(self, row: Row) -> list[str]:
        """The unavailable sources that the row trains without. Empty if it lacks them all, since it then cannot run."""
        return self._absent_from(self._stated_config(row, 0))

    def _absent_from(self, config: ConfigDict) -> list[str]:
        if not self.study.allows_fewer_sources:
            return []
        sources = list(map(str, config.data.train))
        absent = [name for name in sources if not self.has([name])]
        return absent if len(absent) < len(sources) else []

    def _stated_config(self, row: Row, seed: int) -> ConfigDict:
        config = self.study.config_of(row)
        override(config, {"seed": row.changes.get("seed", seed), **self._overrides})
        return config

    def measurement(self, table: Table, target: str) -> Measurement:
        options: dict[str, Any] = {"trials": self.study.trials.get(target), **table.scoring}
        return Measurement(target, table.split, Scoring(**options))

    def dataset(self, name: str) -> Dataset | None:
        """None, and an entry in `missing`, if it is not at hand."""
        return self._open(name) if self.has([name]) else None

    def test_set(self, measurement: Measurement) -> TestSet | None:
        dataset = self.dataset(measurement.target)
        if not dataset:
            return None
        test_set = dataset.test_set(measurement.split)
        return dataclasses.replace(test_set, protocol=measurement.scoring.protocol_over(test_set.protocol))

    def has(self, names: Sequence[str]) -> bool:
        """Whether all these datasets are at hand. Those that are not get an entry in `missing`."""
        lacking = {name: reason for name in names if (reason := self._why_unavailable(name))}
        self.missing |= lacking
        return not lacking

    def _add_table(self, table: Table) -> None:
        published_targets = {target for row, _ in table.cells() for target in row.published}
        if unknown := published_targets - {*table.targets, AVERAGE}:
            raise ReidError(f"'{table.title}' has published figures for {unknown.pop()}, which is not a target of it.")
        if table.baseline and [row.name for row in table.rows].count(table.baseline) != 1:
            raise ReidError(f"The baseline of '{table.title}' must be the name of one of its rows.")
        if table.published_ap not in (*AP_RULES, "unstated"):
            raise ReidError(f"The published_ap of '{table.title}' must be step, trapezoid or unstated.")
        if not table.ranks or not set(table.ranks) <= {1, 5, 10, 20}:
            raise ReidError(f"The ranks of '{table.title}' must be among 1, 5, 10 and 20.")
        for row, target in table.cells():
            if any(len(figures) != len(table.ranks) + 1 for figures in row.published.values()):
                raise ReidError(f"The published figures of '{row.name}' must be the table's ranks and then mAP.")
            for run in self.runs_of(row):
                measurement = self.measurement(table, target)
                if measurement not in self.measurements[run]:
                    self.measurements[run].append(measurement)

    def _locate(self, run: Run) -> None:
        """Refuses what cannot or must not be run, before any run starts. Names the folder by config and data."""
        check(run.config)
        has_sources = self.has(run.config.data.train)
        test_sets = [test_set for m in self.measurements[run] if (test_set := self.test_set(m))]
        if "keypoints" in run.config.model.modalities and not run.config.data.keypoints:
            self.missing["keypoints"] = f"Set --config.data.keypoints to {KEYPOINTS_CURE}."
            return
        if not has_sources or not (test_sets or run in self._in_figures):
            return
        for modality in {"edges", "keypoints"}.intersection(run.config.model.modalities):
            run.obstacle = run.obstacle or self._why_no_source(modality, run.config.data[modality])
        if run.obstacle:
            return
        # Dozens of rows may share their data, and checking a large dataset takes seconds.
        settings = run.config.data.to_dict(), run.config.validation.to_dict(), run.config.model.modalities
        key = files.fingerprint(settings, list(map(repr, self.measurements[run])))
        if key not in self._checked:
            data = data_of(run.config, self._open)
            check_scoring(dataclasses.replace(data, test=test_sets), data.trained_on())
            fingerprints = [[part["fingerprint"] for part in parts] for parts in data.description().values()]
            self._checked[key] = data.mixture, fingerprints
        mixture, contents = self._checked[key]
        contents = [*contents, *([digest] for digest in own_code(run.config).values())]
        sampler_of(run.config, method_of(run.config, mixture.labels), mixture.labels)  # They may refuse the data.
        readable = re.sub(r"[^\w+-]+", "_", "+".join(Path(name).name for name in run.config.data.train))[:60]
        unique = files.fingerprint(
            identifying_settings(run.config), contents, self._weight_digests(run.config.model.weights)
        )[:10]
        run.folder = self.workdir / "runs" / f"{readable}-seed{run.config.seed}-{unique}"


def _why_no_source(modality: str, name: str) -> str:
    try:
        open_sources([modality], 1, 1, edges=name, keypoints=name)
    except UnavailableError as error:
        substitute = " With 'sobel' there, the rows run and are marked." if modality == "edges" else ""
        return f"{error} The setting is --config.data.{modality}.{substitute}"
    return ""


def _weight_digests(weights: str) -> list[int]:
    """The digests of local weights, which may be trained anew under the same name."""
    path = Path(weights).expanduser()
    if weights in ("default", "none") or not path.exists():
        return []
    if path.is_file():
        return [files.digest(path.read_bytes())]
    return [files.digest(leaf.tobytes()) for leaf in jax.tree.leaves(load(path).variables)]
