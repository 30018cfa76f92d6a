"""Scores by camera pair, as a heat map."""

import collections
import dataclasses
from typing import Any

import matplotlib as mpl

from reid_jax.evaluation.breakdowns import Rows, in_number_order

MOST_CAMERAS = 30
DARK_BELOW = 55  # The score below which a cell needs white text.


@dataclasses.dataclass(frozen=True)
class HeatMap:
    """A table that the page colours. Of too many cameras, it has those with the most queries.

    Attributes:
        cells: By query camera and gallery camera. A pair without any match has none.
        left_out: How many pairs have a camera that is not shown.
    """

    query_cameras: list[str]
    gallery_cameras: list[str]
    cells: dict[tuple[str, str], dict[str, Any]]
    left_out: int


def heat_map(pairs: Rows) -> HeatMap | None:
    """None if there is nothing to compare."""
    if len(pairs) < 2:
        return None
    query_cameras = _busiest(pairs, "query_camera")
    shown = [pair for pair in pairs if pair["query_camera"] in query_cameras]
    gallery_cameras = _busiest(shown, "gallery_camera")
    shown = [pair for pair in shown if pair["gallery_camera"] in gallery_cameras]
    colours = mpl.colormaps["viridis"]
    cells = {
        (pair["query_camera"], pair["gallery_camera"]): pair
        | {"colour": mpl.colors.to_hex(colours(pair["map"] / 100)), "is_dark": pair["map"] < DARK_BELOW}
        for pair in shown
    }
    return HeatMap(query_cameras, gallery_cameras, cells, len(pairs) - len(shown))


def _busiest(pairs: Rows, side: str) -> list[str]:
    counts: collections.Counter[str] = collections.Counter()
    for pair in pairs:
        counts[pair[side]] += pair["queries"]
    return in_number_order([camera for camera, _ in counts.most_common(MOST_CAMERAS)])
