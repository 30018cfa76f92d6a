"""PRID2011, single shot."""

from pathlib import Path

from reid_jax.evaluation.protocols import PROTOCOLS, Trials
from tfds_builders import parsing
from tfds_builders.builder import ReidBuilder
from tfds_builders.counts import Count
from tfds_builders.schema import Listing
from tfds_builders.sources import Download, Release

SEEN_BY_BOTH = 200
NAME = r"person_(?P<identity>\d+)"


class Prid2011(ReidBuilder):
    """200 pedestrians seen by two cameras, and 549 more in the gallery."""

    HOMEPAGE = "https://www.tugraz.at/institute/icg/research/team-bischof/lrs/downloads/PRID11/"
    CITATION = "Hirzer et al., Person Re-Identification by Descriptive and Discriminative Classification, SCIA 2011"
    PROTOCOL = PROTOCOLS["cross-camera"].over(Trials(identities=0.5))
    release = Release(
        ("prid_2011",),
        (("single_shot",),),
        (Download("prid_2011.zip", "https://lrs.icg.tugraz.at/datasets/prid/prid_2011.zip"),),
    )
    official_counts = {"query": Count(200, 200), "gallery": Count(749, 749)}

    def list_examples(self, root: Path) -> Listing:
        first = parsing.folder_examples(root, "single_shot/cam_a", NAME, camera=1)
        return {
            # Higher numbers are other people than the second camera's, and the protocol does not use them.
            "query": [example for example in first if int(example.identity) <= SEEN_BY_BOTH],
            "gallery": parsing.folder_examples(root, "single_shot/cam_b", NAME, camera=2),
        }
