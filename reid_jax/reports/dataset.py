"""A picture of a dataset's statistics, after Figure 4 of the DeepChange paper."""

import calendar
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from reid_jax.data.records import Dataset, Records
from reid_jax.errors import ReidError
from reid_jax.reports.plots import bar_panels
from reid_jax.utils import files

Panels = dict[tuple[str, str], dict[str, int]]


def draw_statistics(dataset: Dataset, path: Path) -> None:
    path = files.output_file(path, ".png", ".svg", ".pdf")
    records = dataset.all_records()
    if path.resolve() in map(Path, records.name[np.strings.endswith(records.name, path.name)].tolist()):
        raise ReidError(f"{path} is one of the dataset's images. Choose another output.")
    picture = bar_panels(statistics(records), path.suffix[1:].lower())
    with files.replacing(path) as file:
        file.write(picture)


def statistics(records: Records) -> Panels:
    """Bars by name, under the labels of their axes. Images without a camera or a time are left out of those panels."""
    panels: Panels = {}
    seen = records[records.camera != ""]
    if len(seen):
        cameras = sorted(np.unique(seen.camera).tolist(), key=lambda name: (not name.isdecimal(), name.zfill(20)))
        panels |= _by_group("camera", seen, seen.camera, cameras, cameras)
        people = seen[~seen.is_distractor]
        sightings = np.unique(np.column_stack([people.identity, people.camera]), axis=0)
        panels["cameras that saw an identity", "identities"] = _histogram(np.unique_counts(sightings[:, 0]).counts)
    timed = records[records.time >= 0]
    if len(timed):
        months = timed.time.astype("datetime64[s]").astype("datetime64[M]").astype(int) % 12
        panels |= _by_group("hour", timed, timed.time // 3600 % 24, range(24), [str(hour) for hour in range(24)])
        panels |= _by_group("month", timed, months, range(12), calendar.month_abbr[1:])
    sizes = np.unique_counts(records.identity[~records.is_distractor]).counts
    return panels | {("images of an identity", "identities"): _histogram(sizes)}


def _by_group(
    label: str, records: Records, groups: np.ndarray, values: Sequence[object], names: Sequence[str]
) -> Panels:
    counts = {name: records[groups == value].counts() for name, value in zip(names, values, strict=True)}
    return {
        (label, "identities"): {name: row["identities"] for name, row in counts.items()},
        (label, "images"): {name: row["images"] for name, row in counts.items()},
    }


def _histogram(values: np.ndarray) -> dict[str, int]:
    """Counts of the values in at most 20 bins, which start from 1."""
    width = math.ceil(values.max(initial=1) / 20)
    counts = np.bincount((values - 1) // width, minlength=1).tolist()
    return {f"{n * width + 1}–{(n + 1) * width}" if width > 1 else str(n + 1): count for n, count in enumerate(counts)}
