"""Market-1501."""

import dataclasses
from pathlib import Path
from typing import Any

from tfds_builders import parsing
from tfds_builders.builder import ReidBuilder, configs
from tfds_builders.counts import Count
from tfds_builders.schema import Listing
from tfds_builders.sources import Download, Release

NAME = r"(?P<identity>-1|\d+)_c(?P<camera>\d)s\d+_\d+_\d+"
ROLES = {"-1": "junk", "0000": "distractor"}
DRIVE = "https://drive.google.com/uc?export=download&id="
ARCHIVE = Download(
    "Market-1501-v15.09.15.zip", f"{DRIVE}0B8-rUzbwVRk0c054eEozWG9COHM", "65005ab7d12ec1c44de4eeafe813e68a"
)
DISTRACTORS = Download("distractors_500k.zip", f"{DRIVE}0B8-rUzbwVRk0cGtxWmFFVDZkNUE")


class Market1501(ReidBuilder):
    """1,501 pedestrians seen by six cameras at Tsinghua University. `500k` adds 500,000 distractors."""

    HOMEPAGE = "https://zheng-lab-anu.github.io/Project/project_reid.html"
    CITATION = "Zheng et al., Scalable Person Re-identification: A Benchmark, ICCV 2015"
    TERMS = "Research only; no redistribution."
    BUILDER_CONFIGS = configs("standard", "500k")
    release = Release(("Market-1501-v15.09.15",), (tuple(parsing.MARKET_FOLDERS.values()),), (ARCHIVE,))
    official_counts = {"train": Count(751, 12_936), "query": Count(750, 3_368), "gallery": Count(750, 15_913)}

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if self.builder_config.name == "500k":
            names, layout = (*self.release.names, "distractors_500k"), (*self.release.layouts[0], "images")
            self.release = Release(names, (layout,), (*self.release.downloads, DISTRACTORS))
            self.official_counts = self.official_counts | {"gallery": Count(750, 515_913)}

    def list_examples(self, root: Path) -> Listing:
        listing = parsing.split_folders(root, parsing.MARKET_FOLDERS, NAME)
        if self.builder_config.name == "500k":
            listing["gallery"] += parsing.folder_examples(root, "images", NAME)
        return {
            split: [dataclasses.replace(e, role=ROLES.get(e.identity, "identity")) for e in examples]
            for split, examples in listing.items()
        }
