"""VeRi-776."""

from pathlib import Path

from tfds_builders import parsing
from tfds_builders.builder import ReidBuilder
from tfds_builders.counts import Count
from tfds_builders.schema import Listing
from tfds_builders.sources import Release

FOLDERS = {"train": "image_train", "query": "image_query", "gallery": "image_test"}


class Veri776(ReidBuilder):
    """776 vehicles seen by 20 cameras. Every query is also in the gallery, where its camera rules it out."""

    HOMEPAGE = "https://vehiclereid.github.io/VeRi/"
    CITATION = "Liu et al., A Deep Learning-Based Approach to Progressive Vehicle Re-identification, ECCV 2016"
    TERMS = "Non-commercial."
    release = Release(
        ("VeRi.zip", "VeRi"), (tuple(FOLDERS.values()),), access=f"Ask for it by e-mail, as {HOMEPAGE} says."
    )
    official_counts = {"train": Count(576, 37_778), "query": Count(200, 1_678), "gallery": Count(200, 11_579)}

    def list_examples(self, root: Path) -> Listing:
        return parsing.split_folders(root, FOLDERS, r"(?P<identity>\d+)_c(?P<camera>\d{3})_\d+_\d+")
