"""NKUP, which is not NKUP+."""

from pathlib import Path

from tfds_builders import parsing
from tfds_builders.builder import ReidBuilder
from tfds_builders.counts import Count
from tfds_builders.schema import Listing
from tfds_builders.sources import Release


class Nkup(ReidBuilder):
    """107 people seen by 15 cameras, with queries from other days than their gallery. It has no clothes labels."""

    HOMEPAGE = "https://github.com/nkicsl/NKUP-dataset"
    CITATION = "Wang et al., A Benchmark for Clothes Variation in Person Re-identification, 2020"
    TERMS = "Academic use only."
    release = Release(
        ("NKUP.zip", "NKUP"),
        (tuple(parsing.MARKET_FOLDERS.values()),),
        access=f"Get its three archives from {HOMEPAGE}, and keep them together in one folder.",
    )
    official_counts = {"train": Count(40, 5_336), "query": Count(None, 332), "gallery": Count(67, 4_070)}

    def list_examples(self, root: Path) -> Listing:
        name = r"(?P<identity>\d+)_D\d+_C(?P<camera>\d+)S\d+_\d+"
        return parsing.split_folders(root, parsing.MARKET_FOLDERS, name, renumbered=True)
