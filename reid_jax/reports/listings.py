"""CSV files that have many rows for each result: one for each query, or for each camera pair."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from reid_jax.evaluation.hits import NO_ITEM, Rankings
from reid_jax.evaluation.results import Result
from reid_jax.reports import tables
from reid_jax.utils import spreadsheets

type Columns = dict[str, list[Any]]


def rankings_csv(results: Sequence[Result]) -> str:
    """A row for each query of each result, trial and direction. A result that failed has none."""
    parts = [_ranking_columns(result, rankings) for result in results for rankings in result.rankings]
    header = list(dict.fromkeys(key for columns in sorted(parts, key=len, reverse=True) for key in columns))

    def rows(columns: Columns) -> Iterator[tuple[Any, ...]]:
        empty = [None] * len(columns["query"])
        return zip(*(columns.get(key, empty) for key in header), strict=True)

    return spreadsheets.as_csv(header, (row for columns in parts for row in rows(columns)))


def camera_pairs_csv(results: Sequence[Result]) -> str:
    rows = [tables.subject(result) | pair for result in results for pair in result.get("camera_pairs", ())]
    return tables.spreadsheet(rows)


def _ranking_columns(result: Result, rankings: Rankings) -> Columns:
    queries, hits = rankings.queries, rankings.hits
    is_scored = rankings.first_rank > 0
    shared = tables.subject(result)
    if result["trials"]:
        shared |= {"trial": rankings.trial, "exchanged": int(rankings.exchanged)}
    columns = {key: [value] * len(queries) for key, value in shared.items()}
    columns |= {"query": queries.names().tolist(), "identity": queries.identity.tolist()}
    if queries.camera is not None:
        columns["camera"] = queries.camera.tolist()
    columns |= {"matches": hits.match_count.tolist(), "ap": _where(is_scored, rankings.ap.round(10))}
    if result["trials"]:  # Each trial and direction counts equally in the mAP, however many queries it has.
        columns["weight"] = _where(is_scored, np.full(len(queries), 1 / is_scored.sum()))
    columns["first_match_rank"] = _where(is_scored, rankings.first_rank)
    columns |= _item_columns("first_match", rankings, hits.first_match, hits.first_match_distance)
    for rank, (item, distance, is_match) in enumerate(
        zip(hits.item.T, hits.distance.T, hits.is_match.T, strict=True), 1
    ):
        columns |= _item_columns(f"hit{rank}", rankings, item, distance)
        columns[f"hit{rank}_identity"] = _where(item != NO_ITEM, rankings.gallery.identity[item])
        columns[f"hit{rank}_is_match"] = _where(item != NO_ITEM, is_match.astype(int))
    return columns


def _item_columns(heading: str, rankings: Rankings, item: np.ndarray, distance: np.ndarray) -> Columns:
    exists = item != NO_ITEM
    # Distances are computed in float32, so more digits would be noise.
    digits = np.strings.mod("%.7g", distance).astype(float)
    return {heading: _where(exists, rankings.gallery.names()[item]), f"{heading}_distance": _where(exists, digits)}


def _where(exists: np.ndarray, values: np.ndarray) -> list[Any]:
    """The values, with empty cells for those that do not exist."""
    return [value if kept else None for kept, value in zip(exists.tolist(), values.tolist(), strict=True)]
