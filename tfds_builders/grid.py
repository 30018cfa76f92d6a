"""GRID."""

import dataclasses
from pathlib import Path
from typing import Any

import scipy.io

from reid_jax.evaluation.protocols import PROTOCOLS, Trials
from tfds_builders import parsing
from tfds_builders.builder import ReidBuilder
from tfds_builders.counts import Count
from tfds_builders.schema import Listing
from tfds_builders.sources import Download, Release

PARTITIONS = "features_and_partitions.mat"


class Grid(ReidBuilder):
    """250 pedestrians in an underground station, and 775 distractors. Trials are the ten official ones."""

    HOMEPAGE = "http://personal.ie.cuhk.edu.hk/~ccloy/downloads_qmul_underground_reid.html"
    CITATION = "Loy et al., Multi-Camera Activity Correlation Analysis, CVPR 2009"
    PROTOCOL = PROTOCOLS["cross-camera"].over(Trials(identities=0.5))
    release = Release(
        ("underground_reid",),
        (("probe", "gallery", PARTITIONS),),
        (
            Download(
                "underground_reid.zip", "http://personal.ie.cuhk.edu.hk/~ccloy/files/datasets/underground_reid.zip"
            ),
        ),
    )
    official_counts = {"query": Count(250, 250), "gallery": Count(250, 1_025)}

    def list_examples(self, root: Path) -> Listing:
        folders = {"query": "probe", "gallery": "gallery"}
        listing = parsing.split_folders(root, folders, r"(?P<identity>\d+)_(?P<camera>\d)_[\d_-]+")
        gallery = [dataclasses.replace(e, role="distractor") if e.identity == "0000" else e for e in listing["gallery"]]
        return listing | {"gallery": gallery}

    def describe_copy(self, root: Path) -> dict[str, Any]:
        identities = [example.identity for example in self.list_examples(root)["query"]]
        with parsing.reading(PARTITIONS):
            # The third field of each trial lists its training identities.
            trained = [trial[0, 0][2].ravel() for trial in scipy.io.loadmat(root / PARTITIONS)["trainIdxAll"].ravel()]
        return {"test_identities": [[name for name in identities if int(name) not in used] for used in trained]}
