"""Celeb-reID."""

from pathlib import Path
from typing import Any

from reid_jax.evaluation.protocols import PROTOCOLS
from tfds_builders import parsing
from tfds_builders.builder import ReidBuilder, configs
from tfds_builders.counts import Count
from tfds_builders.schema import Listing
from tfds_builders.sources import Release

FOLDERS = {"train": "train", "query": "query", "gallery": "gallery"}
COUNTS = {
    "full": {"train": Count(632, 20_208), "query": Count(420, 2_972), "gallery": Count(420, 11_006)},
    "light": {"train": Count(490, 9_021), "query": Count(100, 887), "gallery": Count(100, 934)},
}


class CelebReid(ReidBuilder):
    """Street photographs of celebrities, with no cameras, so no match is ignored.

    Its authors' code takes a digit of each image's number for a camera, and so scores slightly differently.
    """

    HOMEPAGE = "https://github.com/Huang-3/Celeb-reID"
    CITATION = (
        "Huang et al., Beyond Scalar Neuron: Adopting Vector-Neuron Capsules for Long-Term Person Re-Identification, "
        "TCSVT 2019"
    )
    TERMS = "Research only; no redistribution."
    PROTOCOL = PROTOCOLS["all"]
    BUILDER_CONFIGS = configs(*COUNTS)

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        folder = "Celeb-reID-light" if self.builder_config.name == "light" else "Celeb-reID"
        self.release = Release((f"{folder}.zip", folder), (tuple(FOLDERS.values()),))
        self.official_counts = COUNTS[self.builder_config.name]

    def list_examples(self, root: Path) -> Listing:
        return parsing.split_folders(root, FOLDERS, r"(?P<identity>\d+)_\d+\w*", renumbered=True)
