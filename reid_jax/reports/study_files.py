"""The files of a study's report: its page, its tables in each format, and its figures."""

import functools
import re
import urllib.parse
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from reid_jax.errors import ReidError, some_of
from reid_jax.reports import tables
from reid_jax.reports.curves import Log, read_log, training_curves
from reid_jax.reports.pages import data_uri, render
from reid_jax.reports.study import Entry, as_text, legend, lines, spreadsheet_rows, status
from reid_jax.utils import files

MARKER = ".study"  # It marks a study's folder, and lists the CSV and LaTeX files that the study wrote.
REPORT_FILES = re.compile(r"results\.json|report\.html|tables\.md|figure-.*\.(svg|png)")
TABLE_FILES = re.compile(r"tables\.tex|table-\d+\.(csv|tex)")
PREAMBLE = r"""\documentclass{article}
\usepackage[T1]{fontenc}
\usepackage[margin=2cm]{geometry}
\usepackage{booktabs,graphicx}
\raggedright
\begin{document}"""
# A table that is wider than the page is shrunk to fit.
FITTED = r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"


def refuse_others_files(folder: Path) -> None:
    """Refuses a folder in which the report would replace a file that no study wrote."""
    names = sorted(path.name for path in folder.glob("*"))
    taken = [name for name in names if TABLE_FILES.fullmatch(name) and name not in _own_tables(folder)]
    if not (folder / MARKER).exists():
        if taken := taken + list(filter(REPORT_FILES.fullmatch, names)):
            raise ReidError(
                f"{folder} is not a study's folder, and its {some_of(taken)} would be overwritten. Choose another."
            )
    elif taken:
        raise ReidError(f"No study wrote the {some_of(taken)} in {folder}, which would be overwritten. Rename them.")


def write_study(folder: Path, results: Entry, figures: Mapping[str, bytes]) -> None:
    table_files = _table_files(results)
    for name in _own_tables(folder) - table_files.keys():  # They would pass for tables of this study.
        (folder / name).unlink(missing_ok=True)
    files.write_text(folder / MARKER, "\n".join(table_files))
    for name, content in figures.items():
        with files.replacing(folder / name) as file:
            file.write(content)
    files.write_json(folder / "results.json", results)
    texts = {"report.html": _page(folder, results, figures), "tables.md": as_text(results, markdown=True) + "\n"}
    for name, text in (texts | table_files).items():
        files.write_text(folder / name, text)


def _own_tables(folder: Path) -> set[str]:
    marker = folder / MARKER
    return set(filter(TABLE_FILES.fullmatch, marker.read_text().split())) if marker.exists() else set()


def _table_files(results: Entry) -> dict[str, str]:
    """Each table as CSV and as a `tabular`, numbered by its section as figures are, and one document of them all."""
    texts = {}
    document = [PREAMBLE, rf"\section*{{{tables.latex_text(results['title'])}}}"]
    for number, section in enumerate(results["sections"], 1):
        if rows := lines(section):
            texts[f"table-{number}.csv"] = tables.spreadsheet(spreadsheet_rows(section))
            texts[f"table-{number}.tex"] = tables.latex_table(rows, [section["title"], *legend(section)])
            document.append(rf"\subsection*{{{tables.latex_text(section['title'])}}}")
            document.append(f"{FITTED}\n{tables.latex_table(rows).rstrip()}}}\\medskip")
            document += map(tables.latex_text, legend(section))
    document += [r"\subsection*{Status}", *map(tables.latex_text, status(results)), "\\end{document}\n"]
    return texts | {"tables.tex": "\n\n".join(document)}


def _page(folder: Path, results: Entry, figures: Mapping[str, bytes]) -> str:
    log_of = functools.cache(read_log)  # Sections share runs.
    sections = [
        section
        | {"lines": lines(section), "legend": legend(section), "image": _image(section.get("figure"), figures)}
        | _training(folder, section.get("runs", []), log_of)
        for section in results["sections"]
    ]
    return render("study.html.jinja", title=results["title"], sections=sections, status=status(results))


def _training(folder: Path, runs: Sequence[Entry], log_of: Callable[[Path], Log]) -> dict[str, Any]:
    """A section's overlaid curves, and the links to its runs' reports by row and seed."""
    logs: dict[str, list[Log]] = {}
    links: dict[str, list[tuple[int, str]]] = {}
    for run in runs:
        path = Path(run["folder"])
        logs.setdefault(run["name"], []).append(log_of(path))
        address = urllib.parse.quote((path / "report.html").relative_to(folder).as_posix())  # The folder may move.
        links.setdefault(run["name"], []).append((run["seed"], address))
    return {"training": training_curves(logs, terms=False), "links": links}


def _image(name: str | None, figures: Mapping[str, bytes]) -> str | None:
    return name and data_uri("image/png" if name.endswith(".png") else "image/svg+xml", figures[name])
