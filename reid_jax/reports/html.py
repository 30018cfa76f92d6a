"""One self-contained page of results."""

import dataclasses
import itertools
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from reid_jax.data.records import TestSet
from reid_jax.evaluation.diagnosis import Diagnosis, Wins, wins_over
from reid_jax.evaluation.hits import Strip
from reid_jax.evaluation.labels import Labels
from reid_jax.evaluation.results import Result
from reid_jax.reports import tables
from reid_jax.reports.camera_pairs import heat_map
from reid_jax.reports.curves import read_log, training_curves
from reid_jax.reports.pages import data_uri, render
from reid_jax.reports.pictures import Pictures, pictures_of
from reid_jax.reports.plots import line_plot

if TYPE_CHECKING:
    from reid_jax.inference.model import Model

CMC_DEPTH = 20


@dataclasses.dataclass(eq=False)
class _Part:
    """One result's part of the page. `strips` gathers every ranking of its model that the page shows."""

    label: str
    result: Result
    diagnosis: Diagnosis
    load_model: Callable[[], "Model"] | None
    strips: list[Strip]
    pictures: Pictures = dataclasses.field(default_factory=Pictures)


@dataclasses.dataclass(frozen=True)
class _Comparison:
    """Two models on one test set. The wins are None if their queries cannot be paired."""

    first: _Part
    second: _Part
    first_wins: Wins | None
    second_wins: Wins | None


def html_report(
    results: Sequence[Result],
    illustrated: Sequence[TestSet] = (),
    models: Sequence[Callable[[], "Model"]] = (),
    runs: Mapping[str, Path] | None = None,
    title: str = "Re-identification results",
) -> str:
    """The page.

    Args:
        illustrated: The test sets whose rankings have pictures.
        models: For each result, a function that gives its model. With them, the pictures have maps.
        runs: The folders whose training is plotted, by name. By default, those of the results' models.
    """
    rows, notes = tables.display_rows(results)
    if runs is None:
        names = [result["model"] for result in results if result.get("model") and "error" not in result]
        runs = {name: Path(name).expanduser() for name in names}
    test_sets = {test_set.fingerprint(): test_set for test_set in illustrated}
    by_test_set: dict[tuple[str, str], list[tuple[Result, Any]]] = {}
    for result, load_model in itertools.zip_longest(results, models):
        if result.queries:
            by_test_set.setdefault((result["fingerprint"], result.get("dataset", "")), []).append((result, load_model))
    return render(
        "report.html.jinja",
        title=title,
        rows=rows,
        notes=notes,
        training=training_curves({name: [read_log(folder)] for name, folder in runs.items()}),
        datasets=[_dataset(scored, test_sets.get(fingerprint)) for (fingerprint, _), scored in by_test_set.items()],
        heat_map=heat_map,
        items=_items,
    )


def _dataset(scored: Sequence[tuple[Result, Any]], test_set: TestSet | None) -> dict[str, Any]:
    """All that the page says of one test set. Each later model is compared with the first, which is any baseline."""
    results = [result for result, _ in scored]
    labels = _distinct([tables.label(result) for result in results])
    parts = [
        _Part(label, result, result.diagnosis, load_model, [*result.diagnosis.worst, *result.diagnosis.typical])
        for label, (result, load_model) in zip(labels, scored, strict=True)
        if result.diagnosis
    ]
    comparisons = [
        _Comparison(parts[0], part, _wins(parts[0], part), _wins(part, parts[0]))
        for part in parts[1:]
        if all(part.result[key] == parts[0].result[key] for key in ("protocol", "trials"))
    ]
    if test_set:
        for part in parts:
            part.pictures = pictures_of(part.strips, test_set, part.load_model)
    ranks = np.arange(1, CMC_DEPTH + 1)
    curves = {label: (ranks, r.queries.cmc(CMC_DEPTH)) for label, r in zip(labels, results, strict=True) if r.queries}
    cmc = data_uri("image/svg+xml", line_plot(curves, "rank", "queries matched (%)"))
    return {"name": results[0].get("dataset", "Ranking"), "cmc": cmc, "parts": parts, "comparisons": comparisons}


def _distinct(labels: Sequence[str]) -> list[str]:
    """Numbers the labels that repeat, such as those of one model with and without flipping."""
    return [f"{label} ({row})" if labels.count(label) > 1 else label for row, label in enumerate(labels, 1)]


def _wins(winner: _Part, loser: _Part) -> Wins | None:
    """Also adds the examples to each part's `strips`."""
    wins = wins_over(winner.diagnosis.rankings, loser.diagnosis.rankings)
    for won, lost in wins.examples if wins else ():
        winner.strips.append(won)
        loser.strips.append(lost)
    return wins


def _items(labels: Labels) -> list[dict[str, Any]]:
    columns = {label: column.tolist() for label, column in (labels.known() | {"name": labels.names()}).items()}
    return [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]
