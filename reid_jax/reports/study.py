"""A study's results as text, Markdown and HTML. Measured and published figures never share a line."""

import collections
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from reid_jax import files
from reid_jax.reports import plots, tables
from reid_jax.reports.html import data_uri, render

Entry = Mapping[str, Any]
NOT_MEASURED = "…"
HEADINGS = tables.SCORE_HEADINGS | {"map_trapezoid": "trapezoid mAP"}


def write_study(folder: Path, results: Entry, figures: Mapping[str, bytes]) -> None:
    sections = [
        section | {"lines": lines(section), "legend": legend(section), "image": _image(section.get("figure"), figures)}
        for section in results["sections"]
    ]
    page = render("study.html.jinja", title=results["title"], sections=sections, status=status(results))
    texts = {"report.html": page, "tables.md": as_text(results, markdown=True) + "\n"}
    for name, content in {**figures, **{name: text.encode() for name, text in texts.items()}}.items():
        with files.replacing(folder / name) as file:
            file.write(content)
    files.write_json(folder / "results.json", results)


def as_text(results: Entry, markdown: bool = False) -> str:
    escaped = tables.markdown_text if markdown else str
    blocks = [f"# {escaped(results['title'])}"]
    for section in results["sections"]:
        blocks.append(f"## {escaped(section['title'])}")
        if rows := lines(section):
            wrapped = [
                {k: v if k else textwrap.fill(v, 36, break_on_hyphens=False) for k, v in r.items()} for r in rows
            ]
            blocks.append(tables.markdown_table(rows) if markdown else tables.plain_table(wrapped))
        blocks += map(escaped, legend(section))
        if figure := section.get("figure"):
            blocks.append(f"![]({figure})" if markdown else f"Figure: {figure}")
    return "\n\n".join([*blocks, "## Status", "\n".join(f"- {escaped(line)}" for line in status(results))])


def lines(section: Entry) -> list[dict[str, str]]:
    if section["kind"] == "plain":
        return tables.rounded(section["rows"])
    rows = []
    for row in section.get("rows", []):
        for kind in ("measured", "published")[: 1 + bool(row["published"])]:
            if section["kind"] == "counts":
                cells = {key: _count(row[kind], key) for key in ("identities", "images", "cameras")}
            elif len(section["targets"]) == 1:
                [target] = section["targets"]
                cells = {HEADINGS[figure]: _scores(row[kind], target, [figure]) for figure in section["figures"]}
            else:
                cells = {
                    heading: _scores(row[kind], target, section["figures"])
                    for target, heading in section["targets"].items()
                }
            for target, heading in section["targets"].items() if section.get("baseline") else ():
                cells["mAP gain" + f" on {heading}" * (len(section["targets"]) > 1)] = _gain(row[kind].get(target))
            labels = {"": row["name"] if kind == "measured" else ""}
            rows.append(labels | ({"figures": kind} if any(r["published"] for r in section["rows"]) else {}) | cells)
    return rows


def legend(section: Entry) -> list[str]:
    notes = [section["note"]] if section["note"] else []
    if published := section.get("published"):
        notes.append(f"Published: {published}")
    if section["kind"] == "map" and not section["figure"]:
        notes.append("Not drawn: it needs two datasets, its model and umap-learn.")
    if section["kind"] == "scores":
        cells = [cell for row in section["rows"] for cell in row["measured"].values()]
        headings = [HEADINGS[figure] for figure in section["figures"]]
        if len(section["targets"]) == 1:
            key = [f"On the {section['split']} split of {', '.join(section['targets'].values())}."]
        else:
            key = [f"Measured, on the {section['split']} split: {' / '.join(headings)}."]
            key += [f"Published: {' / '.join(headings[:-1])}."] * any(row["published"] for row in section["rows"])
        key += [f"{name.title()}: {kinds}." for name in ("edges", "keypoints") if (kinds := _kinds(cells, name))]
        key += ["± is the standard deviation over seeds."] * any(cell and cell["spread"] for cell in cells)
        gains = f"Gains are over '{section['baseline']}', with a 95% interval over seeds if there are several."
        key += [gains] * bool(section["baseline"])
        key += ["* is unfair: a source has the target's scene."] * any(cell and cell["unfair"] for cell in cells)
        key += [f"{NOT_MEASURED} is not measured."] * (None in cells)
        notes.insert(0, " ".join(key))
    return notes


def status(results: Entry) -> list[str]:
    states = collections.Counter(run["state"] for run in results["runs"])
    seeds = ", ".join(map(str, results["seeds"]))
    notes = [f"{len(results['runs'])} runs (seeds: {seeds}): " + ", ".join(f"{n} {s}" for s, n in states.items()) + "."]
    if results["overrides"]:
        changes = ", ".join(f"{key}={value}" for key, value in results["overrides"].items())
        notes.append(f"Every run departs from the study's recipe: {changes}.")
    notes += [f"{run['name']}, seed {run['seed']}, failed: {run['error']}" for run in results["runs"] if "error" in run]
    return notes + [f"Missing {name}. {cure}" for name, cure in results["missing"].items()]


def progress_figure(section: Entry) -> bytes | None:
    """Each target's scores from row to row, or None while none is measured."""

    def curves(kind: str, figure: str) -> dict[str, list[float | None]]:
        cells = {
            name: [row[kind].get(target) for row in section["rows"]] for target, name in section["targets"].items()
        }
        return {name: [cell[figure] if cell else None for cell in column] for name, column in cells.items()}

    if not any(cell for row in section["rows"] for cell in row["measured"].values()):
        return None
    panels = {
        "rank-1 (%)": (curves("measured", "rank1"), curves("published", "rank1")),
        "trapezoid mAP (%)": (curves("measured", "map_trapezoid"), curves("published", "map")),
    }
    return plots.progress_plot([row["name"] for row in section["rows"]], panels)


def _image(name: str | None, figures: Mapping[str, bytes]) -> str | None:
    return name and data_uri("image/png" if name.endswith(".png") else "image/svg+xml", figures[name])


def _kinds(cells: Sequence[Entry | None], modality: str) -> str:
    results = [result for cell in cells if cell for result in cell.get("results", [])]
    return ", ".join(sorted({result[modality] for result in results if modality in result}))


def _gain(cell: Entry | None) -> str:
    if not (gain := (cell or {}).get("gain")):
        return ""
    return f"{gain['map']:+.1f}" + (" ({:+.1f} to {:+.1f})".format(*gain["interval"]) if gain["interval"] else "")


def _count(counts: Entry | None, key: str) -> str:
    return NOT_MEASURED if counts is None else f"{counts[key]:,}" if counts[key] else "none"


def _scores(cells: Entry, target: str, figures: Sequence[str]) -> str:
    if not (cell := cells.get(target)):
        return NOT_MEASURED if target in cells else ""
    spread = cell.get("spread")
    parts = [f"{cell[key]:.1f}" + (f"±{spread[key]:.1f}" if spread else "") for key in figures if key in cell]
    return " / ".join(parts) + ("*" if cell.get("unfair") else "")
