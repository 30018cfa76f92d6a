"""MSMT17."""

from pathlib import Path
from typing import Any

from tfds_builders import parsing
from tfds_builders.builder import ReidBuilder
from tfds_builders.counts import Count
from tfds_builders.schema import Listing
from tfds_builders.sources import Release

LISTS = {
    "train": "list_train.txt",
    "train_extra": "list_val.txt",
    "query": "list_query.txt",
    "gallery": "list_gallery.txt",
}
FOLDERS = {"V1": ("train", "test"), "V2": ("mask_train_v2", "mask_test_v2")}
NAME = r"\d+_\d+_(?P<camera>\d\d)_\w+"


class Msmt17(ReidBuilder):
    """4,101 pedestrians seen by 15 cameras. V2 has blurred faces.

    Its "val" list holds training identities, so it is the split `train_extra` and never validates.
    """

    HOMEPAGE = "https://www.pkuvmc.com/publications/msmt17.html"
    CITATION = "Wei et al., Person Transfer GAN to Bridge Domain Gap for Person Re-Identification, CVPR 2018"
    TERMS = "By agreement with its authors."
    release = Release(
        ("MSMT17_V1.tar.gz", "MSMT17_V1", "MSMT17_V2.zip", "MSMT17_V2"),
        tuple((*folders, *LISTS.values()) for folders in FOLDERS.values()),
        access="Its homepage is gone: write to the paper's authors for their agreement.",
    )
    official_counts = {
        "train": Count(1_041, 30_248),
        "train_extra": Count(1_041, 2_373),
        "query": Count(3_060, 11_659),
        "gallery": Count(3_060, 82_161),
    }

    def describe_copy(self, root: Path) -> dict[str, Any]:
        return {"variant": next(version for version, folders in FOLDERS.items() if (root / folders[0]).exists())}

    def list_examples(self, root: Path) -> Listing:
        train, test = FOLDERS[self.describe_copy(root)["variant"]]
        listing = {}
        for split, name in LISTS.items():
            folder, prefix = train if split.startswith("train") else test, parsing.part_prefix(split)
            listing[split] = [
                parsing.example(root, f"{folder}/{line[1]}", NAME, prefix, identity=f"{int(line[2]):04d}")
                for line in parsing.listed(root, name, r"(\S+)\s+(\d+)")
            ]
        return listing
