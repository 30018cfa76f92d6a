"""A study's figures, section by section, as JSON-like values."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from reid_jax.data.mixture import training_source
from reid_jax.evaluation.intervals import seed_margin
from reid_jax.studies.description import AVERAGE, Best, Counts, Row, Table
from reid_jax.studies.measuring import stored_scores
from reid_jax.studies.planning import Plan

Cell = dict[str, Any]
# Each figure of a cell: the AP rule of the result that it comes from, and its key there.
FIGURES = {key: ("step", key) for key in ("rank1", "rank5", "rank10", "rank20", "map")}
FIGURES["map_trapezoid"] = ("trapezoid", "map")


def tabulate_scores(plan: Plan, table: Table) -> dict[str, Any]:
    """A row's `measured` has each target that the row is for, with None where there is no score yet."""
    rows, shown = list[dict[str, Any]](), [*(f"rank{rank}" for rank in table.ranks), "map", "map_trapezoid"]
    for entry in table.rows:
        members = entry.rows if isinstance(entry, Best) else [entry]
        measured: dict[str, Cell | None] = {}
        for target in table.targets:
            cells = [_cell(plan, table, row, target) for row in members if row.is_scored_on(target)]
            if cells:
                measured[target] = _best(cells) if isinstance(entry, Best) else cells[0]
        if table.average and len(measured) == len(table.targets):
            measured[AVERAGE] = _average(list(measured.values()))
        published = {target: dict(zip(shown, figures, strict=False)) for target, figures in entry.published.items()}
        rows.append({"name": entry.name, "measured": measured, "published": published})
    baseline: dict[str, Any] = next((row["measured"] for row in rows if row["name"] == table.baseline), {})
    for measured in (row["measured"] for row in rows if row["name"] != table.baseline):
        measured |= {t: cell | _gain(cell, baseline[t]) for t, cell in measured.items() if cell and baseline.get(t)}
    headings = {target: dataset.name if (dataset := plan.dataset(target)) else target for target in table.targets}
    targets = headings | ({AVERAGE: AVERAGE} if table.average else {})
    return {
        "kind": "scores",
        "title": table.title,
        "note": table.note,
        "split": table.split,
        "targets": targets,
        "figures": shown,
        "baseline": table.baseline,
        "rows": rows,
    }


def tabulate_counts(plan: Plan, counts: Counts) -> dict[str, Any]:
    data, rows = plan.config_of(Row("")).data, []
    for name in counts.datasets:
        dataset, measured, published = plan.dataset(name), None, None
        if dataset and (data.pool_splits or "train" in dataset.splits):
            measured = training_source(dataset, 0, data.pool_splits, data.multi_camera_only)[0].records.counts()
        if name in counts.published:
            published = dict(zip(("identities", "images", "cameras"), counts.published[name], strict=True))
        rows.append({"name": dataset.name if dataset else name, "measured": measured, "published": published})
    return {"kind": "counts", "title": counts.title, "note": counts.note, "rows": rows}


def _cell(plan: Plan, table: Table, row: Row, target: str) -> Cell | None:
    """A cell appears only once every seed is scored, so that no mean hides a run that failed."""
    runs = plan.runs_of(row)
    scores = [found for run in runs if (found := stored_scores(plan, run, plan.measurement(table, target)))]
    if len(scores) < len(runs):
        return None
    by_seed = {figure: [result[ap][key] for result in scores] for figure, (ap, key) in FIGURES.items()}
    details = {"runs": [str(run.folder) for run in runs], "results": [result["step"] for result in scores]}
    return _summary(by_seed, scores[0]["step"]["unfair"]) | details


def _summary(by_seed: dict[str, Any], unfair: bool) -> Cell:
    means = {figure: float(np.mean(values)) for figure, values in by_seed.items()}
    spread = {figure: float(np.std(values, ddof=1)) for figure, values in by_seed.items() if len(values) > 1}
    return means | {"spread": spread or None, "by_seed": by_seed, "unfair": unfair}


def _gain(cell: Cell, baseline: Cell) -> Cell:
    """In mAP, with Student's 95% interval over the seeds."""
    gains = np.subtract(cell["by_seed"]["map"], baseline["by_seed"]["map"])
    margin = seed_margin(gains)
    interval = None if margin is None else [float(gains.mean() - margin), float(gains.mean() + margin)]
    return {"gain": {"map": float(gains.mean()), "interval": interval}}


def _best(cells: Sequence[Cell | None]) -> Cell | None:
    fair = [cell for cell in cells if cell and not cell["unfair"]]
    return max(fair, key=lambda cell: cell["map"]) if fair and all(cells) else None


def _average(cells: Sequence[Cell | None]) -> Cell | None:
    found = [cell for cell in cells if cell]
    if len(found) < len(cells):
        return None
    by_seed = {figure: np.mean([cell["by_seed"][figure] for cell in found], 0).tolist() for figure in FIGURES}
    return _summary(by_seed, any(cell["unfair"] for cell in found))
