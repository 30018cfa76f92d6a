"""The tables and pictures of a study of generated views."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from reid_jax.benchmarking.embedding import embed_test_set
from reid_jax.data.datasets import open_dataset
from reid_jax.data.records import Dataset, Records
from reid_jax.evaluation.intervals import bootstrap_interval, seed_margin
from reid_jax.evaluation.results import QueryTable, Result
from reid_jax.evaluation.scoring import Scoring, score_embeddings
from reid_jax.reports import plots
from reid_jax.retrieval.model import Model
from reid_jax.studies.views import COPY, REAL, Job, ViewPlan
from reid_jax.synthesis.fidelity import COLLAPSED_BELOW, change, distances_to_truth
from reid_jax.synthesis.generating import MEASURE
from reid_jax.synthesis.modification import Modification
from reid_jax.synthesis.perspective import Classifier
from reid_jax.synthesis.scenarios import embedded, match_within_settings
from reid_jax.training.reid_run import load_run

Section = dict[str, Any]
RANKS, SHOWN = 5, 6
TITLES = {
    "fidelity": "Distance to the true view",
    "perspective": "The perspective classifier",
    "scenarios": "Re-identifying generated images",
    "benefit": "Does training with generated views help?",
}


class ViewResults:
    """`sections` are JSON-like, and name their pictures, which are in `figures`."""

    def __init__(self, plan: ViewPlan, is_ready: bool) -> None:
        self._plan, self.figures = plan, dict[str, bytes]()
        self.sections: list[Section] = []
        for key, title in TITLES.items():
            table = getattr(self, f"_{key}")() if is_ready else {"rows": [], "note": "Not measured yet."}
            published = plan.study.published.get(key)
            self.sections.append({"kind": "plain", "title": title, "published": published} | table)

    def _fidelity(self) -> Section:
        plan, rows = self._plan, []
        distances = {
            name: distances_to_truth(plan.translator(name), plan.test_set.records, self._made(name))
            for name in plan.makers
        }
        for name, (values, identity) in distances.items():
            gaps = np.column_stack([values, values - distances[COPY].distances])
            bounds = bootstrap_interval(gaps, np.ones(len(gaps)), identity)
            rows.append(
                {
                    "images": name,
                    "distance": float(values.mean()),
                    "less the copy's": float(gaps[:, 1].mean()),
                    "95% interval": None if bounds is None else bounds[1].tolist(),
                    "collapsed": int(self._is_collapsed(name).sum()),
                    "of": len(self._is_collapsed(name)),
                }
            )
        note = (
            f"On the {plan.study.split} split of {plan.test_set.name}, whose identities no model here has seen. The "
            "distance is the mean absolute difference from the real counterpart, in grey levels of 255; it favours "
            f"blurred guesses. {MEASURE(COLLAPSED_BELOW)}"
        )
        shows = plan.test_set.dataset.may_show_pictures
        return {"rows": rows, "note": note} | (self._figure("figure-1.png", self._examples()) if shows else {})

    def _examples(self) -> bytes:
        """Of random pairs, and the first generator's least changed output."""
        plan, domains = self._plan, self._plan.data.domains
        source, target = domains.sides(plan.test_set.records)
        pairs = domains.pairs(source, target)
        least = pairs[[self._changes(plan.makers[0])[pairs[:, 0]].argmin()]]
        shown = np.concatenate([np.random.default_rng(0).permutation(pairs)[: SHOWN - 1], least])
        resize, inputs = plan.translator(COPY).resize, source[shown[:, 0]]
        rows = {
            f"real {domains.source}": inputs.decode(resize),
            f"real {domains.target}": target[shown[:, 1]].decode(resize),
        }
        rows |= {name: self._made(name)[shown[:, 0]].decode(resize) for name in plan.makers if name != COPY}
        return plots.picture_rows(rows, [*inputs.identity[:-1], f"least changed by {plan.makers[0]}"])

    def _perspective(self) -> Section:
        plan, job = self._plan, self._plan.classifier
        classifier = Classifier(job.folder, job.config.precision, plan.devices)
        sets = {REAL: plan.test_set} | {name: self._manifest(name).test_set(plan.study.split) for name in plan.makers}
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
            "note": "The percentage that it takes for what they are meant as. It saw only real images.",
        }

    def _scenarios(self) -> Section:
        domains, modification = self._plan.data.domains, self._plan.study.modification
        tables = {"plain": self._matches(None), "modified": self._matches(modification)}
        rows = [
            {"gallery → query": scenario, "queries": name, "method": method, "count": len(table.weight)}
            | {f"rank-{rank}": value for rank, value in enumerate(table.cmc(RANKS).tolist(), 1)}
            for scenario, name in tables["plain"]
            for method, table in ((method, tables[method][scenario, name]) for method in tables)
        ]
        panels: dict[str, dict[tuple[str, str], np.ndarray]] = {}
        for method, by_scenario in tables.items():
            for (scenario, name), table in by_scenario.items():
                panels.setdefault(scenario, {})[name, method] = table.cmc(RANKS)
        note = (
            f"By the model of the first seed that saw only real images. A query ranks one gallery image of each "
            f"identity, in its own {'lighting (camera)' if domains.label == 'view' else 'view'}. Modified images are "
            f"cropped to {modification.ratio:g}:1 and blurred with σ at {modification.blur:.1%} of their height; "
            f"these values are ours. A copy wins {domains.source} → generated {domains.target} by being its own match."
        )
        return {"rows": rows, "note": note} | self._figure("figure-3.svg", plots.cmc_panels(panels))

    def _matches(self, modification: Modification | None) -> dict[tuple[str, str], QueryTable]:
        """By scenario and maker."""
        plan, domains = self._plan, self._plan.data.domains
        model = self._model(plan.reid[REAL][0])
        model.trained_on.refuse_leak(plan.test_set)
        source, target = (embedded(model, side, modification) for side in domains.sides(plan.test_set.records))
        made = {}
        for name in plan.makers:
            made[name] = embedded(model, self._made(name), modification)
            if name in plan.generators and 0 < (collapsed := self._is_collapsed(name)).sum() < len(collapsed):
                made[f"{name} without collapsed"] = made[name][~collapsed]
        tables = {(f"{domains.source} → {domains.target}", REAL): match_within_settings(domains, source, target)}
        for value, gallery in ((domains.source, source), (domains.target, target)):
            scenario = f"{value} → generated {domains.target}"
            tables |= {(scenario, name): match_within_settings(domains, gallery, made[name]) for name in made}
        return tables

    def _benefit(self) -> Section:
        plan = self._plan
        results = {
            name: [score_embeddings(embed_test_set(self._model(job), plan.test_set), Scoring()) for job in jobs]
            for name, jobs in plan.reid.items()
        }
        rows = [
            {"trained on": "real images" if name == REAL else f"real + {name}"}
            | _means(own)
            | ({} if name == REAL else _gain(own, results[REAL]))
            for name, own in results.items()
        ]
        note = (
            f"On the real images of the {plan.study.split} split, as means over seeds. Each row adds one image for "
            f"each training image of {plan.data.domains.source}, which also adds steps: the copy's row shows what "
            "that alone is worth. The paired interval covers the choice of test identities"
            + (" and of seeds." if len(plan.study.seeds) > 1 else ", but not of the seed: add some with --seeds.")
        )
        return {"rows": rows, "note": note}

    def _model(self, job: Job) -> Model:
        return load_run(job.folder, job.config, self._plan.devices)

    def _manifest(self, name: str) -> Dataset:
        return open_dataset(self._plan.generated(name, self._plan.study.split))

    @functools.cache  # noqa: B019 (it lasts as long as its command)
    def _made(self, name: str) -> Records:
        """In the order of their sources."""
        records = self._manifest(name).test_set(self._plan.study.split).gallery
        return records[np.argsort(records.name)]

    @functools.cache  # noqa: B019
    def _changes(self, name: str) -> np.ndarray:
        sides = map(self._plan.translator(name).batches_of, (self._plan.sources("test"), self._made(name)))
        return np.concatenate([change(*pair) for pair in zip(*sides, strict=True)])

    def _is_collapsed(self, name: str) -> np.ndarray:
        return self._changes(name) < COLLAPSED_BELOW

    def _figure(self, name: str, content: bytes) -> Section:
        self.figures[name] = content
        return {"figure": name}


def _means(results: Sequence[Result]) -> dict[str, float]:
    mean = Result.mean(results)
    return {"rank-1": mean["rank1"], "mAP": mean["map"]}


def _gain(results: Sequence[Result], baselines: Sequence[Result]) -> dict[str, Any]:
    difference = Result.mean(results).compared_with(Result.mean(baselines))["difference"]
    by_seed = np.array([ours["map"] - theirs["map"] for ours, theirs in zip(results, baselines, strict=True)])
    gain, interval = difference["map"], None
    if difference["interval"]:  # The test identities and the seeds are independent sources of error.
        margins = np.hypot(np.subtract(difference["interval"]["map"], gain), seed_margin(by_seed) or 0)
        interval = (gain + margins * (-1, 1)).tolist()
    return {
        "mAP gain": gain,
        "95% interval": interval,
        "gain by seed": " ".join(f"{gain:+.1f}" for gain in by_seed),
    }
