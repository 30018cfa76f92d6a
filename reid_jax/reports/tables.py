"""Tables of results. Names stay text in every format."""

import re
import textwrap
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any

import tabulate

from reid_jax.utils import spreadsheets
from reid_jax.utils.console import printable

Row = Mapping[str, Any]
SCORE_HEADINGS = {
    "rank1": "rank-1",
    "rank5": "rank-5",
    "rank10": "rank-10",
    "rank20": "rank-20",
    "map": "mAP",
    "minp": "mINP",
}
DEVIATION = "_std"  # After a column's name, the standard deviation of that column.
_NAMES = ("model", "step", "dataset")
# What tabulate leaves as it is, and pdfLaTeX would refuse or print as something else.
_MATH_NAMES = {
    **dict(
        zip(
            "±†→←↑↓≤≥≈≠∞",
            ["pm", "dagger", "rightarrow", "leftarrow", "uparrow", "downarrow", "leq", "geq", "approx", "neq", "infty"],
            strict=True,
        )
    ),
    **{letter: unicodedata.name(letter).split()[-1].lower() for letter in "αβγδεζηθικμνξπρστυφχψω"},
    **{letter: unicodedata.name(letter).split()[-1].title() for letter in "ΓΔΘΞΠΣΦΨΩ"},
    **{"λ": "lambda", "Λ": "Lambda"},  # Unicode spells them without the b.
}
_LATEX_SYMBOLS = {symbol: f"$\\{name}$" for symbol, name in _MATH_NAMES.items()} | {"|": r"\textbar{}", "−": "$-$"}


def plain_table(rows: Sequence[Row], style: str = "simple", name_width: int | None = None) -> str:
    """The rows as a table in one of tabulate's styles. The first column is wrapped at `name_width`."""

    def text(value: Any) -> str:
        return f"{value:,}" if type(value) is int else printable(str(value))

    headings = list(dict.fromkeys(key for row in rows for key in row))
    cells = [[text(row.get(key, "")) for key in headings] for row in rows]
    if name_width:
        for line in cells:
            line[0] = textwrap.fill(line[0], name_width, break_on_hyphens=False)
    alignment = [
        "right" if all(re.match(r"$|[…–]|none$|[-+]?\d", cell) for cell in column) else "left"
        for column in zip(*cells, strict=True)
    ]
    # Without padding, a row of results fits a terminal. The setting is tabulate's own, so it is put back.
    padding = tabulate.MIN_PADDING
    tabulate.MIN_PADDING = 0
    try:
        return tabulate.tabulate(
            cells, list(map(printable, headings)), style, disable_numparse=True, colalign=alignment
        )
    finally:
        tabulate.MIN_PADDING = padding


def rounded(rows: Sequence[Row]) -> list[dict[str, str]]:
    """JSON-like rows as text, each with every column. A list is an interval, and a deviation joins its mean."""

    def text(value: Any) -> str:
        if isinstance(value, list):
            return " to ".join(f"{bound:+.1f}" for bound in value)
        return "" if value is None else format(value, {float: ".1f", int: ","}.get(type(value), ""))

    def cell(row: Row, key: str) -> str:
        deviation = row.get(key + DEVIATION)
        return text(row.get(key)) + ("" if deviation is None else f"±{text(deviation)}")

    keys = dict.fromkeys(key for row in rows for key in row)
    headings = [key for key in keys if not (key.endswith(DEVIATION) and key.removesuffix(DEVIATION) in keys)]
    return [{key.replace("_", " "): cell(row, key) for key in headings} for row in rows]


def display_rows(results: Sequence[Row]) -> tuple[list[dict[str, Any]], list[str]]:
    """A row of text for each result, and notes: each distinct way of scoring, then each failure."""
    methods = list(dict.fromkeys(method_note(result) for result in results if "error" not in result))
    rows, failures = [], []
    for result in results:
        row = subject(result)
        if "error" in result:
            rows.append(row | {"rank-1": "failed"})
            failures.append(f"{label(result)} on {result['dataset']} failed: {result['error']}")
            continue
        for metric, heading in SCORE_HEADINGS.items():
            spread = f" ± {result['spread'][metric]:.1f}" if result["spread"] and metric in ("rank1", "map") else ""
            row[heading] = f"{result[metric]:.1f}{spread}"
            if metric == "map":
                row["95% interval"] = _interval(result["interval"], ".1f")
        if before := result.get("before_training"):
            row["mAP untrained"] = f"{before['map']:.1f}"
        if difference := result.get("difference"):
            row["mAP less baseline"] = f"{difference['map']:+.1f} ({_interval(difference['interval'], '+.1f')})"
        row |= {"queries": round(result["queries_scored"], 1), "no match": round(result["queries_without_match"], 1)}
        if len(methods) > 1:
            row["note"] = methods.index(method_note(result)) + 1
        rows.append(row)
    headings = list(dict.fromkeys(key for row in sorted(rows, key=len, reverse=True) for key in row))
    notes = [f"({number}) {method}" for number, method in enumerate(methods, 1)] if len(methods) > 1 else methods
    return [{key: row.get(key, "") for key in headings} for row in rows], notes + failures


def subject(result: Row) -> dict[str, Any]:
    """The columns that say what was scored."""
    names = _NAMES if "model" in result else ("file",)
    return {key: result[key] for key in names if result.get(key) is not None}


def label(result: Row) -> str:
    if "model" not in result:
        return result.get("file", "embeddings")
    return result["model"] if result["step"] is None else f"{result['model']}@{result['step']}"


def terminal(results: Sequence[Row]) -> str:
    rows, notes = display_rows(results)
    return "\n".join([plain_table(rows), "", *notes])


def markdown_text(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&~$])", r"\\\1", printable(" ".join(text.split())))


def markdown_table(rows: Sequence[Row]) -> str:
    def escaped(row: Row) -> Row:
        return {markdown_text(k): markdown_text(v) if isinstance(v, str) else v for k, v in row.items()}

    return plain_table([escaped(row) for row in rows], "pipe")


def markdown(results: Sequence[Row]) -> str:
    rows, notes = display_rows(results)
    return "\n\n".join([markdown_table(rows), *map(markdown_text, notes)]) + "\n"


def latex_text(text: str) -> str:
    return printable(" ".join(text.split())).translate(str.maketrans(tabulate.LATEX_ESCAPE_RULES | _LATEX_SYMBOLS))


def latex_table(rows: Sequence[Row], comments: Sequence[str] = ()) -> str:
    """A `tabular` that needs only booktabs."""
    table = plain_table(rows, "latex_booktabs").translate(str.maketrans(_LATEX_SYMBOLS))
    table = re.sub(r"(?m)^( *)([\[*(])", r"\1{\2}", table)  # They would be options of the line break before them.
    return "\n".join([table, *(f"% {printable(' '.join(comment.split()))}" for comment in comments)]) + "\n"


def latex(results: Sequence[Row]) -> str:
    return latex_table(*display_rows(results))


def spreadsheet(results: Sequence[Row]) -> str:
    """CSV with every field of the JSON, unrounded. Camera pairs have a file of their own."""
    rows = [_flat({key: value for key, value in result.items() if key != "camera_pairs"}) for result in results]
    header = list(dict.fromkeys(key for row in rows for key in row))
    return spreadsheets.as_csv(header, (map(row.get, header) for row in rows))


def _flat(value: Any, name: str = "") -> dict[str, Any]:
    if isinstance(value, list):
        value = dict(zip(("low", "high"), value, strict=True))
    if not isinstance(value, Mapping):
        return {name: value}
    flat: dict[str, Any] = {}
    for key, item in value.items():
        flat |= _flat(item, f"{name}_{key}".lstrip("_"))
    return flat


def _interval(intervals: Row | None, number_format: str) -> str:
    return " to ".join(format(bound, number_format) for bound in intervals["map"]) if intervals else ""


def _trials(trials: Row) -> str:
    kinds = [name.replace("_", " ") for name in ("single_shot", "single_query", "both_directions") if trials[name]]
    if trials["fixed_identities"]:
        kinds.insert(0, "official")
    elif size := trials["identities"]:
        kinds.insert(0, f"{size:.0%} of the identities" if size < 1 else f"{size:,} identities")
    return f"{trials['count']} trials ({', '.join([*kinds, 'seed ' + str(trials['seed'])])})"


def method_note(result: Row) -> str:
    data = f"{result['dataset']}, {result['split']} split, " if "dataset" in result else ""
    parts = [f"{result['protocol']} protocol"]
    if result["trials"]:
        parts.append(_trials(result["trials"]))
    parts += [f"{result['distance']} distance", f"{result['ap']} AP"]
    parts.append({True: "flip averaging", False: "no flip", None: "flip not stated"}[result["flip"]])
    if result["query_expansion"]:
        parts.append(f"queries expanded by {result['query_expansion']}")
    rerank = result["rerank"]
    parts.append(
        f"re-ranked (k1 {rerank['k1']}, k2 {rerank['k2']}, weight {rerank['weight']})" if rerank else "no re-ranking"
    )
    parts += [f"{result[modality]} {modality}" for modality in ("edges", "keypoints") if modality in result]
    if result["junk"]:
        parts.append(f"{result['junk']:,} junk or unlabelled images ignored")
    if result.get("leaks_checked") is False:
        parts.append("leaks could not be checked, since imported weights do not say whom they trained on")
    if result.get("unfair"):
        parts.append("unfair as a cross-domain test: the model has trained on the same scene")
    return f"{data}fingerprint {result['fingerprint']}: {', '.join(parts)}"
