"""Running a study: plan, train and score what is left, and report."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from reid_jax.errors import ReidError
from reid_jax.reports.study_files import MARKER, refuse_others_files, write_study
from reid_jax.runtime import process
from reid_jax.studies import engine
from reid_jax.studies.description import Study, ViewStudy
from reid_jax.studies.loading import load_study
from reid_jax.studies.planning import Plan
from reid_jax.studies.steps import TableSteps, ViewSteps
from reid_jax.studies.views import ViewPlan


def study(
    description: Study | ViewStudy | str | Path,
    workdir: str | Path,
    *,
    overrides: Mapping[str, Any] | None = None,
    seeds: Sequence[int] | None = None,
    part: tuple[int, int] | None = None,
    report_only: bool = False,
    devices: int | None = None,
    generated: Sequence[str | Path] = (),
) -> dict[str, Any]:
    """Runs or resumes a study, writes its report into `workdir`, and returns what `results.json` holds.

    Args:
        description: A study, a bundled study's name or a study file.
        overrides: Changes to every run's config, by dotted key.
        part: (I, N) does every Nth run from the Ith, counted from 0, and writes no report.
        report_only: Train and score nothing.
        generated: For a study of views, folders of images that were generated elsewhere.
    """
    described = description if isinstance(description, Study | ViewStudy) else load_study(description)
    if seeds is not None:
        described = dataclasses.replace(described, seeds=seeds)
    overrides = overrides or {}
    if not described.seeds or len(set(described.seeds)) < len(described.seeds) or "seed" in overrides:
        raise ReidError("A study needs distinct seeds. Set them with --seeds, not in the config.")
    if generated:
        if not isinstance(described, ViewStudy):
            raise ReidError("--generated is for a study of generated views, such as warehouse.")
        folders = {**described.generated, **{str(folder): folder for folder in generated}}
        described = dataclasses.replace(described, generated=folders)
    if part and not 0 <= part[0] < part[1]:
        raise ReidError(f"There is no part {part[0]} of {part[1]}. Parts count from 0.")
    folder = Path(workdir).expanduser()
    refuse_others_files(folder)
    process.set_up()
    steps: engine.Steps
    if isinstance(described, Study):
        steps = TableSteps(Plan(described, folder, overrides), devices)
    elif part:
        raise ReidError("This study's runs build on each other, so it cannot be split with --part.")
    else:
        steps = ViewSteps(ViewPlan(described, folder, overrides, devices))

    (folder / "runs").mkdir(parents=True, exist_ok=True)
    (folder / MARKER).touch()
    if not report_only:
        first, stride = part or (0, 1)
        engine.complete(steps.runs[first::stride], steps, devices)

    sections, figures = ([], {}) if part else steps.report()
    results = {
        "title": described.title,
        "seeds": list(described.seeds),
        "overrides": dict(overrides),
        "sections": sections,
        "runs": [engine.summary_of(run, steps) for run in steps.runs],
        "missing": steps.missing,
    }
    if not part:
        write_study(folder, results, figures)
    return results
