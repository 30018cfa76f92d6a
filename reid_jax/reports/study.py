"""A study's results as tables of text. Measured and published figures never share a line."""

import collections
from collections.abc import Mapping, Sequence
from typing import Any

from reid_jax.reports import plots, tables

Entry = Mapping[str, Any]
NOT_MEASURED, NO_FIGURE, SUBSTITUTE = "…", "–", "†"
NAME_WIDTH = 36
HEADINGS = tables.SCORE_HEADINGS | {"map_trapezoid": "trapezoid mAP", "map_unstated": "mAP, rule unstated"}
MAP_UNDER = {"step": "map", "trapezoid": "map_trapezoid", "unstated": "map_unstated"}


def as_text(results: Entry, markdown: bool = False) -> str:
    escaped = tables.markdown_text if markdown else str
    blocks = [f"# {escaped(results['title'])}"]
    for section in results["sections"]:
        blocks.append(f"## {escaped(section['title'])}")
        if rows := lines(section):
            blocks.append(tables.markdown_table(rows) if markdown else tables.plain_table(rows, name_width=NAME_WIDTH))
        blocks += map(escaped, legend(section))
        if figure := section.get("figure"):
            blocks.append(f"![]({figure})" if markdown else f"Figure: {figure}")
    return "\n\n".join([*blocks, "## Status", "\n".join(f"- {escaped(line)}" for line in status(results))])


def lines(section: Entry) -> list[dict[str, str]]:
    if section["kind"] == "plain":
        return tables.rounded(section["rows"])
    rows = []
    for row in section.get("rows", []):
        if section["kind"] == "scores" and not _targets(section).keys() & {*row["measured"], *row["published"]}:
            continue  # It is only for targets that are not at hand.
        kinds = ["measured", "published"] if row["published"] else ["measured"]
        for kind in kinds:
            if section["kind"] == "counts":
                cells = {key: _count(row[kind], key) for key in ("identities", "images", "cameras")}
            else:
                cells = _score_cells(section, row["measured"] if kind == "measured" else _published(section, row))
            name = " ".join([row["name"], *(f"{SUBSTITUTE} {text}" for text in row.get("substitutes", ()))])
            labels = {"": name if kind == "measured" else ""}
            if _has_published(section):
                labels["figures"] = kind
            rows.append(labels | cells)
    return rows


def spreadsheet_rows(section: Entry) -> list[Entry]:
    """The section's figures as numbers, unrounded. Scores have a row for each target, measured or published."""
    if section["kind"] == "plain":
        return section["rows"]
    rows: list[Entry] = []
    for row in section.get("rows", []):
        if section["kind"] == "counts":
            kinds = ["measured", "published"] if row["published"] else ["measured"]
            rows += [{"row": row["name"], "figures": kind, **(row[kind] or {})} for kind in kinds]
            continue
        for kind, cells in (("measured", row["measured"]), ("published", _published(section, row))):
            for target, heading in _targets(section).items():
                if target in cells:
                    labels = {"row": row["name"], "figures": kind, "target": heading, "split": section["split"]}
                    rows.append(labels | _numbers(section, cells[target] or {}, row["substitutes"]))
    return rows


def _numbers(section: Entry, cell: Entry, substitutes: Sequence[str]) -> dict[str, Any]:
    is_measured = "by_seed" in cell
    numbers: dict[str, Any] = {"seeds": len(cell["by_seed"]["map"]) if is_measured else None}
    for figure in _figures(section):
        numbers[figure] = cell.get(figure)
        numbers[figure + tables.DEVIATION] = (cell.get("spread") or {}).get(figure)
    if section["baseline"]:
        gain = cell.get("gain", {})
        numbers |= {"map_gain": gain.get("map"), "map_gain_interval": gain.get("interval") or [None, None]}
    return numbers | {"unfair": cell.get("unfair"), "substitutes": "; ".join(substitutes) if is_measured else None}


def _has_published(section: Entry) -> bool:
    return any(row["published"] for row in section["rows"])


def _published(section: Entry, row: Entry) -> dict[str, Entry]:
    """A row's published figures. Their mAP is named by its AP rule, so that it never stands beneath another rule's."""
    renamed = {"map": MAP_UNDER[section["published_ap"]]}
    return {
        target: {renamed.get(key, key): value for key, value in cell.items()}
        for target, cell in row["published"].items()
    }


def _figures(section: Entry) -> list[str]:
    figures = list(section["figures"])
    if section["published_ap"] == "unstated" and _has_published(section):
        figures.append("map_unstated")
    return figures


def _targets(section: Entry) -> dict[str, str]:
    """The heading of each target that is shown."""
    absent = section["absent_targets"]
    shown = {target: heading for target, heading in section["targets"].items() if target not in absent}
    if absent and "average" in shown:
        shown["average"] = f"average {SUBSTITUTE}"
    return shown


def _score_cells(section: Entry, by_target: Entry) -> dict[str, str]:
    targets, figures = _targets(section), _figures(section)
    if len(targets) == 1:
        cells = {HEADINGS[figure]: _scores(by_target, next(iter(targets)), [figure]) for figure in figures}
    else:
        cells = {heading: _scores(by_target, target, figures) for target, heading in targets.items()}
    if section["baseline"]:
        for target, heading in targets.items():
            column = f"mAP gain on {heading}" if len(targets) > 1 else "mAP gain"
            cells[column] = _gain(by_target.get(target))
    return cells


def legend(section: Entry) -> list[str]:
    notes = [section["note"]] if section["note"] else []
    if published := section.get("published"):
        notes.append(f"Published: {published}")
    if section["kind"] == "map" and not section["figure"]:
        notes.append("Not drawn: it needs two datasets, its model and umap-learn.")
    if section["kind"] == "scores":
        notes.insert(0, _score_legend(section))
    return notes


def _score_legend(section: Entry) -> str:
    targets = _targets(section)
    cells = [cell for row in section["rows"] for target, cell in row["measured"].items() if target in targets]
    if len(targets) == 1:
        key = [f"On the {section['split']} split of {', '.join(targets.values())}."]
    else:
        key = [f"On the {section['split']} split: {' / '.join(HEADINGS[figure] for figure in _figures(section))}."]
    if absent := section["absent_targets"]:
        key.append(f"Not at hand, and left out: {', '.join(absent)}.")
        if "average" in targets:
            key.append(f"{SUBSTITUTE} Both kinds of average are over the other targets.")
    if any(row["substitutes"] for row in section["rows"]):
        key.append(f"{SUBSTITUTE} after a row's name says what stands in for the paper's.")
    for modality in ("edges", "keypoints"):
        if kinds := _kinds(cells, modality):
            key.append(f"{modality.title()}: {kinds}.")
    if any(cell and cell["spread"] for cell in cells):
        key.append("± is the standard deviation over seeds.")
    if section["baseline"]:
        key.append(f"Gains are over '{section['baseline']}', with a 95% interval over seeds if there are several.")
    if any(cell and cell["unfair"] for cell in cells):
        key.append("* is unfair: a source has the target's scene.")
    if None in cells:
        key.append(f"{NOT_MEASURED} is not measured.")
    return " ".join(key)


def status(results: Entry) -> list[str]:
    states = collections.Counter(run["state"] for run in results["runs"])
    seeds = ", ".join(map(str, results["seeds"]))
    counts = ", ".join(f"{count} {state}" for state, count in states.items())
    notes = [f"{len(results['runs'])} runs (seeds: {seeds}): {counts}."]
    if results["overrides"]:
        changes = ", ".join(f"{key}={value}" for key, value in results["overrides"].items())
        notes.append(f"Every run departs from the study's recipe: {changes}.")
    notes += [f"{run['name']}, seed {run['seed']}, failed: {run['error']}" for run in results["runs"] if "error" in run]
    blocked = collections.defaultdict(list)
    for run in results["runs"]:
        if "obstacle" in run:
            blocked[run["obstacle"]].append(run["name"])
    notes += [f"Cannot run {', '.join(dict.fromkeys(names))}. {cause}" for cause, names in blocked.items()]
    return notes + [f"Missing {name}. {cure}" for name, cure in results["missing"].items()]


def progress_figure(section: Entry) -> bytes | None:
    """Each target's scores from row to row, or None while none is measured."""

    def curves(rows: Sequence[Entry], figure: str) -> dict[str, list[float | None]]:
        return {name: [(row.get(t) or {}).get(figure) for row in rows] for t, name in _targets(section).items()}

    measured = [row["measured"] for row in section["rows"]]
    published = [_published(section, row) for row in section["rows"]]
    if not any(cell for row in measured for cell in row.values()):
        return None
    figures = ("rank1", "map_trapezoid" if section["published_ap"] == "trapezoid" else "map")
    panels = {f"{HEADINGS[key]} (%)": (curves(measured, key), curves(published, key)) for key in figures}
    names = [f"{row['name']} {SUBSTITUTE}" if row["substitutes"] else row["name"] for row in section["rows"]]
    return plots.progress_plot(names, panels)


def _kinds(cells: Sequence[Entry | None], modality: str) -> str:
    results = [result for cell in cells if cell for result in cell.get("results", [])]
    return ", ".join(sorted({result[modality] for result in results if modality in result}))


def _gain(cell: Entry | None) -> str:
    gain = cell.get("gain") if cell else None
    if not gain:
        return ""
    return f"{gain['map']:+.1f}" + (" ({:+.1f} to {:+.1f})".format(*gain["interval"]) if gain["interval"] else "")


def _count(counts: Entry | None, key: str) -> str:
    if counts is None:
        return NOT_MEASURED
    if isinstance(counts[key], str):
        return counts[key]
    return f"{counts[key]:,}" if counts[key] else "none"


def _scores(cells: Entry, target: str, figures: Sequence[str]) -> str:
    if not (cell := cells.get(target)):
        return NOT_MEASURED if target in cells else ""
    spread = cell.get("spread")
    parts = []
    for key in figures:
        if key not in cell:
            parts.append(NO_FIGURE)
        elif spread:
            parts.append(f"{cell[key]:.1f}±{spread[key]:.1f}")
        else:
            parts.append(f"{cell[key]:.1f}")
    return " / ".join(parts) + ("*" if cell.get("unfair") else "")
