"""The openly licensed Vehicle Re-ID Dataset."""

from pathlib import Path

from tfds_builders import parsing
from tfds_builders.builder import ReidBuilder
from tfds_builders.counts import Count
from tfds_builders.schema import Example, Listing
from tfds_builders.sources import Download, Release

COMMIT = "3d129a213dff61460212bb94a9037bfa98ddda4c"
NAME = r"(?P<identity>[a-z]+_\d+)_cam(?P<camera>[12])"


class Vehicles(ReidBuilder):
    """567 cars, motorcycles, trucks and buses, each seen once by two cameras. The first camera queries the second."""

    HOMEPAGE = "https://github.com/Khoa-Nguyen-Truong/Vehicle-Re-ID-Dataset"
    CITATION = "Minh Khoa Truong Nguyen, Thinh Luong Truong and Luan Nguyen Thanh, Vehicle Re-ID Dataset"
    TERMS = "Apache-2.0."
    MAY_SHOW_PICTURES = True
    release = Release(
        ("Vehicle-Re-ID-Dataset",),
        (("images", "train.txt", "val.txt", "test.txt"),),
        (Download("Vehicle-Re-ID-Dataset.zip", f"{HOMEPAGE}/archive/{COMMIT}.zip"),),
    )
    official_counts = {
        "train": Count(405, 810),
        **dict.fromkeys(("query", "gallery"), Count(60, 60)),
        **dict.fromkeys(("val_query", "val_gallery"), Count(102, 102)),
    }

    def list_examples(self, root: Path) -> Listing:
        def part(name: str, folder: str) -> list[Example]:
            names = sorted(line[0] for line in parsing.listed(root, f"{name}.txt", r"\S+"))
            return [parsing.example(root, f"images/{folder}/{name}", NAME) for name in names]

        listing = {"train": part("train", "train")}
        for prefix, examples in (("", part("test", "test")), ("val_", part("val", "train"))):
            for split, camera in (("query", 1), ("gallery", 2)):
                listing[prefix + split] = [example for example in examples if example.camera == camera]
        return listing
