"""The tables and pictures of a study of generated views."""

import dataclasses
import functools
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from reid_jax.data.datasets import open_dataset
from reid_jax.data.records import Dataset, Records
from reid_jax.errors import some_of
from reid_jax.evaluation.intervals import bootstrap_interval, seed_margin
from reid_jax.evaluation.results import QueryTable, Result
from reid_jax.evaluation.scoring import Scoring, score_embeddings
from reid_jax.inference.model import Model
from reid_jax.inference.test_sets import embed_test_set
from reid_jax.reports import plots
from reid_jax.reports.tables import DEVIATION
from reid_jax.studies.engine import Run
from reid_jax.studies.run_reports import has_report, linked_runs, write_run_report
from reid_jax.studies.views import COPY, REAL, WARP, ViewPlan
from reid_jax.synthesis.fidelity import COLLAPSED_BELOW, change, distances_to_truth
from reid_jax.synthesis.generating import MEASURE
from reid_jax.synthesis.modification import Modification
from reid_jax.synthesis.perspective import Classifier
from reid_jax.synthesis.scenarios import Embedded, embedded, match_within_settings
from reid_jax.training.reid_run import load_run

Section = dict[str, Any]
RANKS = 5
SHOWN = 6
DROPPED = "As in the paper, a generator's collapsed outputs are left out, and so is one that has no others."
TITLES = {
    "fidelity": "Distance to the true view",
    "perspective": "The perspective classifier",
    "scenarios": "Re-identifying generated images",
    "benefit": "Does training with generated views help?",
}


class ViewResults:
    """The study's results. `sections` are JSON-like, and name their pictures, which are in `figures`."""

    def __init__(self, plan: ViewPlan, is_ready: bool) -> None:
        self._plan = plan
        self.figures: dict[str, bytes] = {}
        self.sections: list[Section] = []
        runs = {
            "fidelity": list(plan.generators.values()),
            "perspective": [plan.classifier],
            "benefit": list(itertools.chain(*plan.reid.values())),
        }
        for key, title in TITLES.items():
            table = getattr(self, f"_{key}")() if is_ready else {"rows": [], "note": "Not measured yet."}
            published = plan.study.published.get(key)
            linked = linked_runs((run.name, run) for run in runs.get(key, []))
            self.sections.append({"kind": "plain", "title": title, "published": published, "runs": linked} | table)

    def _fidelity(self) -> Section:
        plan = self._plan
        rows = []
        distances = {
            name: distances_to_truth(plan.translator(name), plan.test_set.records, self._generated(name))
            for name in plan.translators
        }
        for name, (values, at_true_brightness, identity) in distances.items():
            gaps = np.column_stack([values, values - distances[COPY].distances])
            bounds = bootstrap_interval(gaps, np.ones(len(gaps)), identity)
            rows.append(
                {
                    "images": name,
                    "distance": float(values.mean()),
                    "less the copy's": float(gaps[:, 1].mean()),
                    "95% interval": None if bounds is None else bounds[1].tolist(),
                    "at the true brightness": float(at_true_brightness.mean()),
                    "collapsed": int(self._is_collapsed(name).sum()),
                    "of": len(self._is_collapsed(name)),
                }
            )
        note = (
            f"On the {plan.study.split} split of {plan.test_set.name}, whose identities no model here has seen. The "
            "distance is the mean absolute difference from the real counterpart, in grey levels of 255; it favours "
            "blurred guesses. At the true brightness, each image is first scaled to its counterpart's mean. "
            f"{MEASURE(COLLAPSED_BELOW)}"
        )
        if plan.study.generated:
            note += (
                f" Whatever made {some_of(plan.study.generated)} may have seen these identities, and any image that it "
                "lacks counts as a collapsed copy."
            )
        section: Section = {"rows": rows, "note": note}
        if plan.test_set.dataset.may_show_pictures:
            section |= self._figure("figure-1.png", self._examples())
        return section

    def _examples(self) -> bytes:
        """A sheet of each translator's outputs for random pairs, and for the first generator's least changed image."""
        plan, domains = self._plan, self._plan.data.domains
        source, target = domains.sides(plan.test_set.records)
        pairs = domains.pairs(source, target)
        least = pairs[[self._changes(plan.translators[0])[pairs[:, 0]].argmin()]]
        shown = np.concatenate([np.random.default_rng(0).permutation(pairs)[: SHOWN - 1], least])
        resize = plan.translator(COPY).resize
        inputs = source[shown[:, 0]]
        rows = {
            f"real {domains.source}": inputs.decode(resize),
            f"real {domains.target}": target[shown[:, 1]].decode(resize),
        }
        rows |= {name: self._generated(name)[shown[:, 0]].decode(resize) for name in plan.translators if name != COPY}
        return plots.picture_rows(rows, [*inputs.identity[:-1], "least changed"])

    def _perspective(self) -> Section:
        plan, run = self._plan, self._plan.classifier
        assert run.folder
        classifier = Classifier(run.folder, run.config.precision, plan.devices)
        sets = {REAL: plan.test_set}
        for name, rows_kept in self._kept().items():
            kept = self._generated(name)[rows_kept]
            sets[name] = dataclasses.replace(self._manifest(name).test_set(plan.study.split), query=kept, gallery=kept)
        rows = [
            {
                "images": name,
                "meant as": row[plan.data.domains.label],
                "count": row["images"],
                "accuracy": row["accuracy"],
            }
            for name, test_set in sets.items()
            for row in classifier.accuracies(test_set)
        ]
        return {
            "rows": rows,
            "note": f"The percentage that it takes for what they are meant as. It saw only real images. {DROPPED}",
        }

    def _scenarios(self) -> Section:
        domains, modification = self._plan.data.domains, self._plan.study.modification
        methods = {
            "plain": None,
            "cropped": dataclasses.replace(modification, blur=0),
            "blurred": dataclasses.replace(modification, ratio=0),
            "modified": modification,
        }
        matches = {method: self._matches(preprocessing) for method, preprocessing in methods.items()}
        rows = []
        panels: dict[str, dict[tuple[str, str], np.ndarray]] = {}
        for (scenario, name), method in itertools.product(matches["plain"], methods):
            table, with_distractors = matches[method][scenario, name]
            rows.append(
                {"gallery → query": scenario, "queries": name, "method": method, "count": len(table.weight)}
                | {f"rank-{rank}": value for rank, value in enumerate(table.cmc(RANKS).tolist(), 1)}
                | {"rank-1 among all": float(with_distractors.cmc(1)[0])}
            )
            if method in ("plain", "modified"):
                panels.setdefault(scenario, {})[name, method] = table.cmc(RANKS)
        unseen, others = (len(part.identities()) for part in (self._plan.test_set.records, self._plan.other_records))
        note = (
            f"By the model of the first seed that saw only real images. A query ranks one gallery image of each of "
            f"{unseen:,} unseen identities, in its own {'lighting (camera)' if domains.label == 'view' else 'view'}. "
            f"Among all, the other {others:,} are distractors, though the model has trained on most of them. "
            f"Modified images are both cropped to {modification.ratio:g}:1 and blurred with σ at "
            f"{modification.blur:.1%} of their height; these values are ours. A copy wins {domains.source} → generated "
            f"{domains.target} by being its own match. {DROPPED}"
        )
        return {"rows": rows, "note": note} | self._figure("figure-3.svg", plots.cmc_panels(panels))

    def _matches(self, modification: Modification | None) -> dict[tuple[str, str], tuple[QueryTable, QueryTable]]:
        """Matching results by scenario and translator: one among the scored identities, and one among all."""
        plan, domains = self._plan, self._plan.data.domains
        model = self._scenario_model()
        source, target = (embedded(model, side, modification) for side in domains.sides(plan.test_set.records))
        other_sources, other_targets = (embedded(model, s, modification) for s in domains.sides(plan.other_records))
        made = {
            name: embedded(model, self._generated(name)[rows], modification, source.records[rows])
            for name, rows in self._kept().items()
        }

        def matched(gallery: Embedded, others: Embedded, query: Embedded) -> tuple[QueryTable, QueryTable]:
            among_all = match_within_settings(domains, gallery.beside(others), query)
            return match_within_settings(domains, gallery, query), among_all

        tables = {(f"{domains.source} → {domains.target}", REAL): matched(source, other_sources, target)}
        galleries = {domains.source: (source, other_sources), domains.target: (target, other_targets)}
        for value, (gallery, others) in galleries.items():
            scenario = f"{value} → generated {domains.target}"
            tables |= {(scenario, name): matched(gallery, others, query) for name, query in made.items()}
        return tables

    @functools.cache  # noqa: B019
    def _scenario_model(self) -> Model:
        model = self._model(self._plan.reid[REAL][0])
        model.trained_on.refuse_leak(self._plan.test_set)
        return model

    def _kept(self) -> dict[str, np.ndarray]:
        """For each translator that has any, which of its images are classified and matched. The controls keep all."""
        kept = {name: ~self._is_collapsed(name) | (name in (COPY, WARP)) for name in self._plan.translators}
        return {name: rows for name, rows in kept.items() if rows.any()}

    def _benefit(self) -> Section:
        plan = self._plan
        results = {name: [scored(plan, run) for run in runs] for name, runs in plan.reid.items()}
        rows = [
            {"trained on": "real images" if name == REAL else f"real + {name}"}
            | _means(own)
            | ({} if name == REAL else _gain(own, results[REAL]))
            for name, own in results.items()
        ]
        deviation = " ± their standard deviation" if len(plan.study.seeds) > 1 else ""
        note = (
            f"On the real images of the {plan.study.split} split, as means over seeds{deviation}. Each row adds one "
            f"image for each training image of {plan.data.domains.source}, which also adds steps: the copy's row shows "
            "what that alone is worth. The paired interval covers the choice of test identities"
            + (" and of seeds." if len(plan.study.seeds) > 1 else ", but not of the seed: add some with --seeds.")
        )
        return {"rows": rows, "note": note}

    def _model(self, run: Run) -> Model:
        assert run.folder
        return load_run(run.folder, run.config, self._plan.devices)

    def _manifest(self, name: str) -> Dataset:
        return open_dataset(self._plan.generated(name, self._plan.study.split))

    @functools.cache  # noqa: B019 (it lasts as long as its command)
    def _generated(self, name: str) -> Records:
        """A translator's images of the scored split, in the order of their sources."""
        records = self._manifest(name).test_set(self._plan.study.split).gallery
        return records[np.argsort(records.name)]

    @functools.cache  # noqa: B019
    def _changes(self, name: str) -> np.ndarray:
        sides = map(self._plan.translator(name).batches_of, (self._plan.sources("test"), self._generated(name)))
        return np.concatenate([change(*pair) for pair in zip(*sides, strict=True)])

    def _is_collapsed(self, name: str) -> np.ndarray:
        return self._changes(name) < COLLAPSED_BELOW

    def _figure(self, name: str, content: bytes) -> Section:
        self.figures[name] = content
        return {"figure": name}


def scored(plan: ViewPlan, run: Run) -> Result:
    """A re-identification run's result on the real images. The first call also writes the run's report."""
    assert run.folder
    model = load_run(run.folder, run.config, plan.devices)
    result = score_embeddings(embed_test_set(model, plan.test_set), Scoring(diagnose=not has_report(run)))
    if result.diagnosis:
        write_run_report(run, [result], [plan.test_set], model)
    return result


def _means(results: Sequence[Result]) -> dict[str, float]:
    """The means over seeds and, if there are several, the standard deviations."""
    mean = Result.mean(results)
    cells = {}
    for heading, metric in (("rank-1", "rank1"), ("mAP", "map")):
        cells[heading] = mean[metric]
        if len(results) > 1:
            cells[heading + DEVIATION] = float(np.std([result[metric] for result in results], ddof=1))
    return cells


def _gain(results: Sequence[Result], baselines: Sequence[Result]) -> dict[str, Any]:
    difference = Result.mean(results).compared_with(Result.mean(baselines))["difference"]
    by_seed = np.array([ours["map"] - theirs["map"] for ours, theirs in zip(results, baselines, strict=True)])
    gain = difference["map"]
    interval = None
    if difference["interval"]:  # The test identities and the seeds are independent sources of error.
        margins = np.hypot(np.subtract(difference["interval"]["map"], gain), seed_margin(by_seed) or 0)
        interval = (gain + margins * (-1, 1)).tolist()
    return {
        "mAP gain": gain,
        "95% interval": interval,
        "gain by seed": " ".join(f"{gain:+.1f}" for gain in by_seed),
    }
