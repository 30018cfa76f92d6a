"""The report of each of a study's runs, and the list by which the study's page links to them."""

from collections.abc import Iterable, Sequence
from typing import Any

from reid_jax.data.records import TestSet
from reid_jax.evaluation.results import Result
from reid_jax.inference.model import Model
from reid_jax.reports.html import html_report
from reid_jax.reports.outputs import pictured_in_runs
from reid_jax.studies.engine import Run
from reid_jax.utils import files

FILE_NAME = "report.html"


def has_report(run: Run) -> bool:
    return run.folder is not None and (run.folder / FILE_NAME).exists()


def write_run_report(
    run: Run, results: Sequence[Result] = (), test_sets: Sequence[TestSet] = (), model: Model | None = None
) -> None:
    """The run's training curves and any `results`, under its row's name. With the `model`, pictures have maps."""
    assert run.folder
    named = [result.adding(model=run.name) for result in results]
    models = [lambda: model] * len(results) if model else []
    title = f"{run.name}, seed {run.config.seed}"
    page = html_report(named, pictured_in_runs(test_sets), models, runs={run.name: run.folder}, title=title)
    files.write_text(run.folder / FILE_NAME, page)


def linked_runs(runs: Iterable[tuple[str, Run]]) -> list[dict[str, Any]]:
    """A section's entry for each of its finished runs. Rows can share a run, so each comes with its row's name."""
    return [
        {"name": name, "seed": run.config.seed, "folder": str(run.folder)}
        for name, run in dict.fromkeys(runs)
        if run.is_trained()
    ]
