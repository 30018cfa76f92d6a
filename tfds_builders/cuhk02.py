"""CUHK02."""

from pathlib import Path

from tfds_builders import parsing
from tfds_builders.builder import ReidBuilder
from tfds_builders.counts import Count
from tfds_builders.cuhk01 import Cuhk01
from tfds_builders.schema import Example, Listing
from tfds_builders.sources import Release

PAIRS = range(1, 6)


class Cuhk02(ReidBuilder):
    """1,816 pedestrians seen by five pairs of cameras. The last pair is the test split."""

    HOMEPAGE, TERMS = Cuhk01.HOMEPAGE, Cuhk01.TERMS
    CITATION = "Li and Wang, Locally Aligned Feature Transforms across Views, CVPR 2013"
    SHARES_PEOPLE_WITH = ("cuhk01",)
    SHARES_SCENE_WITH = ("cuhk03",)
    release = Release(("CUHK02.zip", "CUHK02"), (tuple(f"P{pair}" for pair in PAIRS),), access=Cuhk01.release.access)
    official_counts = {"train": Count(1_577, 6_308), "query": Count(239, 478), "gallery": Count(239, 478)}

    def list_examples(self, root: Path) -> Listing:
        def camera(pair: int, view: int) -> list[Example]:
            # Each pair of cameras numbers its people afresh.
            folder, number = f"P{pair}/cam{view}", 2 * (pair - 1) + view
            return parsing.folder_examples(root, folder, r"(?P<identity>\d+)_\w+", f"P{pair}-", camera=number)

        train = [example for pair in PAIRS[:-1] for view in (1, 2) for example in camera(pair, view)]
        return {"train": train, "query": camera(5, 1), "gallery": camera(5, 2)}
