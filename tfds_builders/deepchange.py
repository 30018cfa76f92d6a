"""DeepChange."""

import datetime
from pathlib import Path

from reid_jax.evaluation.protocols import PROTOCOLS
from tfds_builders import parsing
from tfds_builders.builder import ReidBuilder
from tfds_builders.counts import Count
from tfds_builders.schema import Listing
from tfds_builders.sources import Release

FOLDERS = {
    "train": "train-set",
    "query": "test-set-query",
    "gallery": "test-set-gallery",
    "val_query": "val-set-query",
    "val_gallery": "val-set-gallery",
}
NAME = r"p(?P<identity>\d+)_c(?P<camera>\d+)_(?P<clothes>\d{8})_\d{6}_\w+"


class Deepchange(ReidBuilder):
    """1,121 people seen by 17 cameras over a year. It has no clothes labels, so the date stands in for them."""

    HOMEPAGE = "https://github.com/PengBoXiangShang/deepchange"
    CITATION = "Xu and Zhu, DeepChange: A Large Long-Term Person Re-Identification Benchmark with Clothes Change"
    TERMS = "Non-commercial; no redistribution; faces must be hidden in anything published."
    PROTOCOL = PROTOCOLS["cross-tracklet"]
    release = Release(
        ("DeepChangeDataset", "DeepChange"),
        (tuple(name for folder in FOLDERS.values() for name in (folder, f"{folder}-bbox.txt")),),
        access=f"Sign the agreement at {HOMEPAGE}, and keep its archives and lists together in one folder.",
    )
    official_counts = {
        "train": Count(450, 75_083),
        "query": Count(521, 17_527),
        "gallery": Count(521, 62_956),
        "val_query": Count(150, 4_976),
        "val_gallery": Count(150, 17_865),
    }

    def list_examples(self, root: Path) -> Listing:
        listing = {}
        for split, folder in FOLDERS.items():
            lines = parsing.listed(root, f"{folder}-bbox.txt", r"(\w+?_(\d{8}_\d{6})_[\w.]+),\s*(\d+)")
            with parsing.reading(f"{folder}-bbox.txt"):
                listing[split] = [
                    parsing.example(root, f"{folder}/{line[1]}", NAME, tracklet=int(line[3]), time=_seconds(line[2]))
                    for line in lines
                ]
        return listing


def _seconds(stamp: str) -> int:
    """The cameras' clock is read as UTC, so that no machine's time zone matters."""
    return int(datetime.datetime.fromisoformat(f"{stamp}Z").timestamp())
