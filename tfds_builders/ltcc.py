"""LTCC."""

from pathlib import Path

from tfds_builders import parsing
from tfds_builders.builder import ReidBuilder
from tfds_builders.counts import Count
from tfds_builders.schema import Listing
from tfds_builders.sources import Release

FOLDERS = {"train": "train", "query": "query", "gallery": "test"}


class Ltcc(ReidBuilder):
    """152 people with labelled outfits, seen by 12 cameras. Its other setting is the protocol clothes-change."""

    HOMEPAGE = "https://naiq.github.io/LTCC_Perosn_ReID.html"
    CITATION = "Qian et al., Long-Term Cloth-Changing Person Re-identification, ACCV 2020"
    TERMS = "Those of the signed agreement."
    release = Release(
        ("LTCC_ReID.zip", "LTCC_ReID"), (tuple(FOLDERS.values()),), access=f"Sign the agreement at {HOMEPAGE}."
    )
    official_counts = {"train": Count(77, 9_576), "query": Count(75, 493), "gallery": Count(75, 7_050)}

    def list_examples(self, root: Path) -> Listing:
        return parsing.split_folders(root, FOLDERS, r"(?P<identity>\d+)_(?P<clothes>\d+)_c(?P<camera>\d+)_\d+")
