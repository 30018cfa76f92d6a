"""Scoring a study's runs. Each score is kept in its run's folder, so a study never repeats one."""

import dataclasses
from pathlib import Path
from typing import Any

from reid_jax.evaluation.metrics import AP_RULES
from reid_jax.evaluation.results import Result
from reid_jax.evaluation.scoring import score_embeddings
from reid_jax.inference.test_sets import embed_test_set
from reid_jax.studies.engine import Run
from reid_jax.studies.planning import Measurement, Plan
from reid_jax.studies.run_reports import write_run_report
from reid_jax.training.reid_run import load_run
from reid_jax.utils import files
from reid_jax.utils.console import log

# Options of `Scoring` that count in a file's name only when they are set, so that a new option renames no stored score.
NAMED_WHEN_SET = ("top_hits", "by_camera_pair")


def stored_scores(plan: Plan, run: Run, measurement: Measurement) -> dict[str, Any] | None:
    """The result under each AP rule."""
    path = _path(plan, run, measurement)
    return files.read_json(path) if path and path.exists() else None


def pending(plan: Plan, run: Run) -> dict[Path, Measurement]:
    """The run's measurements that have no score yet, by the file that will hold it."""
    paths = {_path(plan, run, measurement): measurement for measurement in plan.measurements[run]}
    return {path: measurement for path, measurement in paths.items() if path and not path.exists()}


def stored_results(plan: Plan, run: Run) -> list[Result]:
    """The run's results so far, under the step rule."""
    scores = [stored_scores(plan, run, measurement) for measurement in plan.measurements[run]]
    return [Result(by_rule["step"]) for by_rule in scores if by_rule]


def measure(plan: Plan, run: Run, devices: int | None) -> None:
    """Scores what is pending, and writes the run's report. Scores from earlier calls are only in its table."""
    wanted = pending(plan, run)
    if not (run.folder and wanted):
        return
    model = load_run(run.folder, run.config, devices)
    reported, test_sets = stored_results(plan, run), []
    for path, measurement in wanted.items():
        if test_set := plan.test_set(measurement):
            embeddings = embed_test_set(model, test_set)
            results = {
                ap: score_embeddings(embeddings, dataclasses.replace(measurement.scoring, ap=ap, diagnose=ap == "step"))
                for ap in AP_RULES
            }
            log.info("on %s: rank-1 %.1f, mAP %.1f", test_set.name, results["step"]["rank1"], results["step"]["map"])
            path.parent.mkdir(exist_ok=True)
            files.write_json(path, {ap: dict(result) for ap, result in results.items()})
            reported.append(results["step"])
            test_sets.append(test_set)
    write_run_report(run, reported, test_sets, model)


def _path(plan: Plan, run: Run, measurement: Measurement) -> Path | None:
    if not run.folder:
        return None
    test_set = plan.test_set(measurement)
    if not test_set:
        return None
    method = dataclasses.asdict(dataclasses.replace(measurement.scoring, protocol=test_set.protocol))
    method = {option: value for option, value in method.items() if value or option not in NAMED_WHEN_SET}
    data = plan.test_fingerprint(measurement.target, measurement.split)
    return run.folder / "scores" / f"{files.fingerprint(data, method)}.json"
