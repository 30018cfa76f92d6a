"""A study of generated views: the runs that it needs, each of which builds on the ones before."""

import functools
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, cast

import numpy as np
from ml_collections import ConfigDict

from reid_jax.config.checks import check
from reid_jax.config.overrides import flatten, override
from reid_jax.config.recipes import resolved
from reid_jax.data.cache import DECODER_VERSION
from reid_jax.data.datasets import open_dataset, why_unavailable
from reid_jax.data.images import Resize
from reid_jax.data.mixture import training_source
from reid_jax.data.records import Records, TestSet
from reid_jax.errors import ReidError, unknown
from reid_jax.storage.run_folder import identifying_settings
from reid_jax.studies.description import ViewStudy
from reid_jax.studies.engine import Run
from reid_jax.synthesis.domains import TrainingDomains, open_domains
from reid_jax.synthesis.generating import write_generated
from reid_jax.synthesis.imported import Imported
from reid_jax.synthesis.translators import Copy, Translator, Warp, load_generator
from reid_jax.utils import files
from reid_jax.utils.console import log

REAL, COPY, WARP = "real", "copy", "perspective warp"
KINDS = {"generator": "cyclegan", "classifier": "perspective", "reid": "reid"}


class ViewPlan:
    """The runs and generated images of a `ViewStudy`.

    Folders are named by config and data, so the same command resumes, and a change makes new runs.
    """

    def __init__(self, study: ViewStudy, workdir: Path, overrides: Mapping[str, Any], devices: int | None) -> None:
        self.study, self.workdir, self.devices = study, workdir, devices
        if not study.generators or {REAL, COPY, WARP} & study.generators.keys():
            raise ReidError(f"A study of views needs a generator, and none may be called {REAL}, {COPY} or {WARP}.")
        if taken := study.generated.keys() & {REAL, COPY, WARP, *study.generators}:
            raise ReidError(f"A folder of generated images cannot be called {taken.pop()}. Give its full path.")
        choices = [study.data] if isinstance(study.data, str) else study.data
        data = next((name for name in choices if not why_unavailable(name)), choices[-1])
        recipes = [("classifier", study.classifier), ("reid", study.reid)]
        recipes += [("generator", recipe) for recipe in study.generators.values()]
        classifier, reid, *generators = _configs(recipes, data, overrides)
        self._first = generators[0].data
        if len({(config.data.source, config.data.target) for config in (classifier, *generators)}) > 1:
            raise ReidError("The generators and the classifier need the same data.source and data.target.")
        if len({config.data.train for config in (classifier, reid, *generators)}) > 1 or len(self._first.train) > 1:
            raise ReidError("All the runs of this study need the same, single dataset in data.train.")
        [self.dataset_name] = self._first.train
        reason = why_unavailable(self.dataset_name)
        self.missing = {self.dataset_name: reason} if reason else {}
        self._content = "" if reason else _fingerprint(training_source(open_dataset(self.dataset_name))[0].records)

        self.generators = {n: self._run(n, c) for n, c in zip(study.generators, generators, strict=True)}
        self.classifier = self._run("perspective classifier", classifier)
        self.translators = [*self.generators, *study.generated, COPY, WARP]
        self.reid: dict[str, list[Run]] = {name: [] for name in (REAL, *self.generators, COPY, WARP)}
        for name, runs in self.reid.items():
            for seed in study.seeds:
                config = resolved(reid)
                config.update(seed=seed, data={"test": ("none",)})
                added = [] if name == REAL else [self._generated_folder(name, "train")]
                config.data.train += tuple(str(folder / "manifest.csv") for folder in added)
                label = "ReID, real images" if name == REAL else f"ReID, with {name}"
                runs.append(self._run(label, config, *(folder.name for folder in added)))

    @property
    def runs(self) -> list[Run]:
        return [*self.generators.values(), self.classifier, *(run for runs in self.reid.values() for run in runs)]

    @functools.cached_property
    def data(self) -> TrainingDomains:
        return open_domains(self._first.train, self._first.source, self._first.target)

    @functools.cached_property
    def test_set(self) -> TestSet:
        return open_dataset(self.dataset_name).test_set(self.study.split)

    @functools.cached_property
    def other_records(self) -> Records:
        """The images of the identities that are not scored."""
        everything = self.test_set.dataset.all_records()
        return everything[~np.isin(everything.identity, self.test_set.records.identity)]

    def check(self) -> None:
        """Refuses data without pairs, or a wrong folder of generated images, before the days of training."""
        domains = self.data.domains
        if not len(domains.pairs(*domains.sides(self.test_set.records))) or not len(self.data.pairs()):
            raise ReidError(
                f"This study needs training and test identities with exactly one image of {domains.label} "
                f"{domains.source} and one of {domains.target} in a setting, and {self.test_set.name} lacks them."
            )
        log.info("the study's dataset is %s", self.dataset_name)
        for name in self.study.generated:
            self.generated(name, self.study.split)
            paths = cast(Imported, self.translator(name)).paths(self.sources(self.study.split))
            log.info("%s has an image for %d of the %d sources", name, sum(map(bool, paths)), len(paths))

    def generate_for(self, run: Run) -> None:
        """Makes any generated images that it trains on."""
        for name, runs in self.reid.items():
            if run in runs and name != REAL:
                self.generated(name, "train")

    @functools.cache  # noqa: B019 (a plan lasts as long as its command)
    def translator(self, name: str) -> Translator:
        if run := self.generators.get(name):
            if not (run.folder and run.is_trained()):
                raise ReidError(f"The generator '{name}' has not finished training.")
            generator = load_generator(run.folder, precision=run.config.precision, devices=self.devices)
            generator.trained_on.refuse_leak(self.test_set)
            return generator
        resize = Resize(self._first.height, self._first.width)
        if name in self.study.generated:
            return Imported(resize, self.data.domains, Path(self.study.generated[name]).expanduser())
        return Copy(resize, self.data.domains) if name == COPY else Warp.fitted(resize, self.data)

    def sources(self, split: str) -> Records:
        return self.data.sides[0] if split == "train" else self.data.domains.sides(self.test_set.records)[0]

    def generated(self, name: str, split: str) -> Path:
        """The manifest of a translator's images, which are made first if need be. Collapsed ones stay in it."""
        if not (folder := self._generated_folder(name, split)).exists():
            log.info("generating the %s images of %s", split, name)
            write_generated(self.translator(name), self.sources(split), split, folder, collapsed_below=0)
        return folder / "manifest.csv"

    @functools.cache  # noqa: B019 (it hashes every image)
    def _generated_folder(self, name: str, split: str) -> Path:
        made_by: object = self._folder(name, self.generators[name].config).name if name in self.generators else name
        if name in self.study.generated:
            paths = cast(Imported, self.translator(name)).paths(self.sources(split))
            made_by = [path and files.digest(path.read_bytes()) for path in paths]
        settings = {key: value for key, value in self._first.items() if key != "train"}
        content = self._content if split == "train" else _fingerprint(self.test_set.records)
        unique = files.fingerprint(made_by, settings, self._content, content, DECODER_VERSION)
        return self.workdir / "generated" / f"{_readable(name)}-{split}-{unique[:10]}"

    def _run(self, name: str, config: ConfigDict, *depends_on: str) -> Run:
        return Run(name, config, None if self.missing else self._folder(name, config, *depends_on))

    def _folder(self, name: str, config: ConfigDict, *depends_on: str) -> Path:
        unique = files.fingerprint(config.task, identifying_settings(config), self._content, depends_on)
        return self.workdir / "runs" / f"{_readable(name)}-seed{config.seed}-{unique[:10]}"


def _configs(recipes: Sequence[tuple[str, Any]], data: str, overrides: Mapping[str, Any]) -> list[ConfigDict]:
    """Each recipe's config. An override goes to all that have its key or, written as KIND:KEY, to those of one kind."""
    configs = []
    known: set[str] = set()
    for kind, recipe in recipes:
        config = resolved(recipe)
        if config.task != KINDS[kind]:
            raise ReidError(f"The study's {kind} needs a {KINDS[kind]} recipe, and has a {config.task} one.")
        config.data.train = (data,)
        for prefix in ("", f"{kind}:"):
            own = {prefix + key: key for key in flatten(config)}
            override(config, {own[name]: value for name, value in overrides.items() if name in own})
            known |= own.keys()
        check(config)
        configs.append(config)
    if unknown_keys := sorted(overrides.keys() - known):
        raise unknown("config key", unknown_keys[0], sorted(known))
    return configs


def _fingerprint(records: Records) -> str:
    return files.fingerprint(records.fingerprint(), records.view.tolist())


def _readable(name: str) -> str:
    return re.sub(r"\W+", "-", name.lower())[:40]
