"""Airport."""

from pathlib import Path

from tfds_builders import parsing
from tfds_builders.builder import ReidBuilder
from tfds_builders.counts import Count
from tfds_builders.schema import Listing
from tfds_builders.sources import Release

LIST = "filepath.txt"


class Airport(ReidBuilder):
    """Travellers seen by six cameras in an airport, most by only one. It is read for training only."""

    HOMEPAGE = "https://github.com/RSL-NEU/person-reid-benchmark"
    CITATION = (
        "Karanam et al., A Systematic Evaluation and Benchmark for Person Re-Identification: Features, Metrics, and "
        "Datasets, TPAMI"
    )
    release = Release(
        ("AirportALERT_image.zip", "AirportALERT_image", "AirportALERT"),
        ((LIST,),),
        access=f"Ask Northeastern University's ALERT centre for it; {HOMEPAGE} has the link.",
    )
    official_counts = {"train": Count(None, 39_902)}

    def list_examples(self, root: Path) -> Listing:
        beside_list, pattern = (root / LIST).resolve().parent, r"cam(?P<camera>\d+)/(?P<identity>\d+)/[^/]+?"
        return {"train": [parsing.example(beside_list, line[0], pattern) for line in parsing.listed(root, LIST, ".+")]}
