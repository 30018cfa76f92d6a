"""CUHK01."""

from pathlib import Path

from reid_jax.evaluation.protocols import PROTOCOLS, Trials
from tfds_builders import parsing
from tfds_builders.builder import ReidBuilder
from tfds_builders.counts import ALL_SPLITS, Count
from tfds_builders.schema import Listing
from tfds_builders.sources import Release


class Cuhk01(ReidBuilder):
    """971 pedestrians, each seen twice by each of two cameras. They are also in CUHK02."""

    HOMEPAGE = "https://www.ee.cuhk.edu.hk/~xgwang/CUHK_identification.html"
    CITATION = "Li et al., Human Reidentification with Transferred Metric Learning, ACCV 2012"
    TERMS = "Those of the request form."
    PROTOCOL = PROTOCOLS["cross-camera"].over(Trials(identities=0.5, both_directions=True))
    SHARES_PEOPLE_WITH = ("cuhk02",)
    SHARES_SCENE_WITH = ("cuhk03",)
    release = Release(("CUHK01.zip", "CUHK01"), (("campus",),), access=f"Ask for it with the form at {HOMEPAGE}.")
    official_counts = {ALL_SPLITS: Count(971, 3_884)}

    def list_examples(self, root: Path) -> Listing:
        listing: Listing = {"query": [], "gallery": []}
        for name in parsing.names_in(root, "campus"):
            camera = 1 if parsing.parse_name(name, r"\d{4}00([1-4])")[1] in "12" else 2
            example = parsing.example(root, name, r"(?P<identity>\d{4})\d{3}", camera=camera)
            listing["query" if camera == 1 else "gallery"].append(example)
        return listing
