"""A study's figures, section by section, as JSON-like values."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from reid_jax.data.mixture import training_source
from reid_jax.data.modality_sources import PRECOMPUTED
from reid_jax.data.records import Dataset
from reid_jax.errors import some_of
from reid_jax.evaluation.intervals import seed_margin
from reid_jax.studies.description import AVERAGE, Best, Counts, Quoted, Row, Table
from reid_jax.studies.measuring import stored_scores
from reid_jax.studies.planning import Plan

Cell = dict[str, Any]
# Each figure of a cell: the AP rule of the result that it comes from, and its key there.
FIGURES = {key: ("step", key) for key in ("rank1", "rank5", "rank10", "rank20", "map")}
FIGURES["map_trapezoid"] = ("trapezoid", "map")


def tabulate_scores(plan: Plan, table: Table) -> dict[str, Any]:
    """The table's entry in the results. A row's `measured` has a cell for each of its targets, None until scored."""
    shown = [*(f"rank{rank}" for rank in table.ranks), "map", "map_trapezoid"]
    datasets = {target: plan.dataset(target) for target in table.targets}
    # With no target at hand, the table is all published figures.
    targets = [target for target in table.targets if datasets[target]] or list(table.targets)
    rows = []
    for entry in table.rows:
        measured, substitutes = _measured(plan, table, entry)
        published = {target: dict(zip(shown, figures, strict=False)) for target, figures in entry.published.items()}
        if table.average and all(target in measured for target in targets):
            measured[AVERAGE] = _average([measured[target] for target in targets])
        if len(targets) < len(table.targets):
            published = _averaged_over(targets, published)
        rows.append({"name": entry.name, "measured": measured, "published": published, "substitutes": substitutes})
    _add_gains(rows, table.baseline)
    headings = {target: dataset.name if dataset else target for target, dataset in datasets.items()}
    return {
        "kind": "scores",
        "title": table.title,
        "note": table.note,
        "split": table.split,
        "targets": headings | ({AVERAGE: AVERAGE} if table.average else {}),
        "absent_targets": [target for target in table.targets if target not in targets],
        "figures": shown,
        "published_ap": table.published_ap,
        "baseline": table.baseline,
        "rows": rows,
    }


def tabulate_counts(plan: Plan, counts: Counts) -> dict[str, Any]:
    rows = []
    for name in counts.datasets:
        dataset = plan.dataset(name)
        measured = published = None
        if dataset:
            measured = _all_counts(dataset) if counts.whole else _training_counts(plan, dataset)
        if name in counts.published:
            published = dict(zip(("identities", "images", "cameras"), counts.published[name], strict=True))
        rows.append({"name": dataset.name if dataset else name, "measured": measured, "published": published})
    return {"kind": "counts", "title": counts.title, "note": counts.note, "rows": rows}


def tabulate_quoted(quoted: Quoted) -> dict[str, Any]:
    rows = [dict(zip(quoted.headings, row, strict=True)) for row in quoted.rows]
    return {"kind": "plain", "title": quoted.title, "note": f"All published. {quoted.note}".strip(), "rows": rows}


def _all_counts(dataset: Dataset) -> dict[str, int]:
    return dataset.all_records().counts()


def _training_counts(plan: Plan, dataset: Dataset) -> dict[str, int] | None:
    data = plan.config_of(Row("")).data
    if not (data.pool_splits or "train" in dataset.splits):
        return None
    return training_source(dataset, 0, data.pool_splits, data.multi_camera_only)[0].records.counts()


def _measured(plan: Plan, table: Table, entry: Row | Best) -> tuple[dict[str, Cell | None], list[str]]:
    """The entry's cell for each of its targets, and whatever stands in for what the paper used."""
    measured: dict[str, Cell | None] = {}
    substitutes = []
    rows = entry.rows if isinstance(entry, Best) else [entry]
    for target in table.targets:
        members = [row for row in rows if row.is_scored_on(target)]
        if not members:
            continue
        possible = [row for row in members if plan.runs_of(row)[0].folder]
        cells = [_cell(plan, table, row, target) for row in possible]
        cell = _best(cells, table) if isinstance(entry, Best) else next(iter(cells), None)
        measured[target] = cell
        if cell:
            own = _substitutes(plan, table, possible[cells.index(cell)], cell)
            if len(possible) < len(members):
                own.append(f"best of {some_of(row.name for row in possible)}")
            substitutes += [f"for {target}, {text}" for text in own] if isinstance(entry, Best) else own
    return measured, list(dict.fromkeys(substitutes))


def _substitutes(plan: Plan, table: Table, row: Row, cell: Cell) -> list[str]:
    kinds = dict(cell["results"][0])
    data = plan.config_of(row).data
    found = []
    if kinds.get("keypoints") == PRECOMPUTED and Path(data.keypoints).expanduser().is_dir():
        kinds["keypoints"] = "OpenPose"  # A folder holds its files.
    for modality, original in table.originals.items():
        if kinds.get(modality, original) != original:
            found.append(f"{kinds[modality]} {modality}")
    used, absent = data.train, plan.absent_sources(row)
    if absent:
        found.append(f"without {', '.join(absent)}" if len(absent) < len(used) else f"only {', '.join(used)}")
    return found


def _cell(plan: Plan, table: Table, row: Row, target: str) -> Cell | None:
    """The row's scores on a target. None until every seed is scored, so that no mean hides a run that failed."""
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


def _add_gains(rows: Sequence[Mapping[str, Any]], baseline_name: str) -> None:
    baseline: dict[str, Any] = next((row["measured"] for row in rows if row["name"] == baseline_name), {})
    for row in rows:
        if row["name"] == baseline_name:
            continue
        measured = row["measured"]
        for target, cell in measured.items():
            if cell and baseline.get(target):
                measured[target] = cell | _gain(cell, baseline[target])


def _gain(cell: Cell, baseline: Cell) -> Cell:
    """The gain in mAP, with Student's 95% interval over the seeds."""
    gains = np.subtract(cell["by_seed"]["map"], baseline["by_seed"]["map"])
    margin = seed_margin(gains)
    interval = None if margin is None else [float(gains.mean() - margin), float(gains.mean() + margin)]
    return {"gain": {"map": float(gains.mean()), "interval": interval}}


def _best(cells: Sequence[Cell | None], table: Table) -> Cell | None:
    fair = [cell for cell in cells if cell and not cell["unfair"]]
    figure = "map_trapezoid" if table.published_ap == "trapezoid" else "map"
    return max(fair, key=lambda cell: cell[figure]) if fair and all(cells) else None


def _average(cells: Sequence[Cell | None]) -> Cell | None:
    found = [cell for cell in cells if cell]
    if len(found) < len(cells):
        return None
    by_seed = {figure: np.mean([cell["by_seed"][figure] for cell in found], 0).tolist() for figure in FIGURES}
    return _summary(by_seed, any(cell["unfair"] for cell in found))


def _averaged_over(targets: Sequence[str], published: dict[str, Cell]) -> dict[str, Cell]:
    """`published` with its average taken anew over `targets`, since the paper's also covers absent ones."""
    average = published.pop(AVERAGE, None)
    if average and all(target in published for target in targets):
        published[AVERAGE] = {key: float(np.mean([published[target][key] for target in targets])) for key in average}
    return published
