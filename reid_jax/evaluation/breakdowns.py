"""Scores for parts of a test set: by the query's camera, by camera pair, and by the time to the match.

For a camera pair or a time gap, a query's other matches are ignored. Every wrong item stays in its ranking.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from reid_jax.evaluation.embeddings import Embeddings
from reid_jax.evaluation.labels import Labels, Matcher
from reid_jax.evaluation.metrics import METRICS, QueryScores, by_metric
from reid_jax.evaluation.ranking import RankedBlock

type Rows = list[dict[str, Any]]
TIME_GAPS = {
    "under a minute": 60,
    "a minute to an hour": 3600,
    "an hour to a day": 86_400,
    "a day to a week": 7 * 86_400,
    "a week to 30 days": 30 * 86_400,
    "30 days or more": np.inf,
}


class GroupMeans:
    """Running means of queries' scores, for groups that are numbered."""

    def __init__(self) -> None:
        self._groups = np.zeros(0, np.int64)
        self._totals = np.zeros((0, 1 + len(METRICS)))  # The count of queries, then the sum of each metric.

    def add(self, groups: Int[np.ndarray, "N"], percentages: Float[np.ndarray, "N metrics"]) -> None:
        values = np.vstack([self._totals, np.column_stack([np.ones(len(groups)), percentages])])
        self._groups, rows = np.unique(np.concatenate([self._groups, groups]), return_inverse=True)
        self._totals = np.column_stack([np.bincount(rows, column) for column in values.T])

    def by_group(self) -> dict[int, dict[str, Any]]:
        return {
            group: {"queries": int(count), **by_metric(np.divide(sums, count))}
            for group, (count, *sums) in zip(self._groups.tolist(), self._totals, strict=True)
        }


class CameraPairs:
    """Gathers the scores of each query camera against each gallery camera, over all blocks and trials."""

    def __init__(self, embeddings: Embeddings, ap: str) -> None:
        self._cameras = cameras_of(embeddings.query_labels, embeddings.gallery_labels)
        self._ap = ap
        self._means = GroupMeans()

    def add(self, part: Embeddings, matcher: Matcher, block: RankedBlock) -> None:
        if not self._cameras:
            return
        gallery_rows = matcher.gallery_order[block.pairs.position]
        gallery_cameras = _camera_numbers(part.gallery_labels, self._cameras)
        scores, gallery_camera = QueryScores.by_group(block, gallery_cameras[gallery_rows])
        query_camera = _camera_numbers(part.query_labels, self._cameras)[scores.query]
        is_known = np.maximum(query_camera, gallery_camera) < len(self._cameras)
        pair = query_camera * len(self._cameras) + gallery_camera
        self._means.add(pair[is_known], scores.percentages(self._ap)[is_known])

    def rows(self) -> Rows:
        """A row for each pair that has a match."""
        rows = []
        for pair, means in self._means.by_group().items():
            query, gallery = divmod(pair, len(self._cameras))
            rows.append({"query_camera": self._cameras[query], "gallery_camera": self._cameras[gallery], **means})
        return rows


class TimeGaps:
    """Gathers the scores at each of `TIME_GAPS`. Without times, there are none."""

    def __init__(self, ap: str) -> None:
        self._ap = ap
        self._means = GroupMeans()

    def add(self, part: Embeddings, matcher: Matcher, block: RankedBlock) -> None:
        times, gallery_times = part.query_labels.time, part.gallery_labels.time
        if times is None or gallery_times is None:
            return
        own = times[block.queries].astype(np.int64)
        others = gallery_times[matcher.gallery_order[block.pairs.position[: len(own)]]].astype(np.int64)
        bins = np.searchsorted(list(TIME_GAPS.values()), abs(own[:, None] - others), "right")
        scores, gap = QueryScores.by_group(block, bins)
        self._means.add(gap, scores.percentages(self._ap))

    def rows(self) -> Rows:
        return [{"name": list(TIME_GAPS)[gap], **means} for gap, means in self._means.by_group().items()]


def by_query_camera(queries: Labels, percentages: Float[np.ndarray, "N metrics"]) -> Rows:
    cameras = cameras_of(queries)
    if not cameras:
        return []
    means = GroupMeans()
    means.add(_camera_numbers(queries, cameras), percentages)
    names = [*cameras, "unknown"]
    return [{"name": names[camera], **scores} for camera, scores in means.by_group().items()]


def cameras_of(*sides: Labels) -> list[str]:
    """The names of the known cameras."""
    names = {str(camera) for side in sides if side.camera is not None for camera in np.unique(side.camera).tolist()}
    return in_number_order(list(names - {""}))


def in_number_order(cameras: Sequence[str]) -> list[str]:
    """Puts c2 before c10."""
    return sorted(cameras, key=lambda camera: (len(camera), camera))


def _camera_numbers(labels: Labels, cameras: Sequence[str]) -> Int[np.ndarray, "N"]:
    """Each image's place in `cameras`. An unknown camera comes after the last."""
    assert labels.camera is not None
    places = {camera: place for place, camera in enumerate(cameras)}
    present, rows = np.unique(labels.camera, return_inverse=True)
    return np.array([places.get(str(camera), len(cameras)) for camera in present.tolist()])[rows]
