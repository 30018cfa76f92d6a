"""CUHK-SYSU, as crops."""

import functools
from pathlib import Path

import scipy.io
from PIL import Image

from reid_jax.evaluation.protocols import PROTOCOLS
from tfds_builders import parsing
from tfds_builders.builder import ReidBuilder
from tfds_builders.counts import Count
from tfds_builders.schema import Example, Listing
from tfds_builders.sources import Release

SCENES, PEOPLE = "Image/SSM", "annotation/Person.mat"
CROPPED = ("cropped_images", "cropped_image")


class CuhkSysu(ReidBuilder):
    """11,934 people cropped from street scenes and films. It has no cameras, and is for training only."""

    HOMEPAGE = "https://github.com/ShuangLI59/person_search"
    CITATION = "Xiao et al., Joint Detection and Identification Feature Learning for Person Search, CVPR 2017"
    TERMS = "Academic use only; no redistribution."
    PROTOCOL = PROTOCOLS["all"]
    release = Release(
        ("CUHK-SYSU.zip", "CUHK-SYSU", "cuhksysu"),
        ((SCENES, PEOPLE), *((folder,) for folder in CROPPED)),
        access=f"Ask for its dataset.zip by e-mail, as {HOMEPAGE} says. Cropped copies are read too.",
    )
    official_counts = {"train": Count(11_934, 34_574)}

    def list_examples(self, root: Path) -> Listing:
        for folder in CROPPED:
            if (root / folder).exists():
                return {"train": parsing.folder_examples(root, folder, r"p0*(?P<identity>\d+)_\w+")}
        examples = []
        with parsing.reading(PEOPLE):
            for person in scipy.io.loadmat(root / PEOPLE)["Person"].ravel():
                identity = str(int(person["idname"].item().removeprefix("p")))
                for number, appearance in enumerate(person["scene"].ravel()):
                    # Python's integers: some boxes are stored as uint8, where y + height overflows.
                    left, top, width, height = map(int, appearance["idlocate"].ravel())
                    scene = appearance["imname"].item()
                    read = functools.partial(_crop, root / SCENES / scene, left, top, left + width, top + height)
                    examples.append(Example(read, f"{SCENES}/{scene}#p{identity}-{number}", identity))
        return {"train": examples}


def _crop(scene: Path, left: int, top: int, right: int, bottom: int) -> bytes:
    with parsing.reading(f"{SCENES}/{scene.name}"), Image.open(scene) as image:
        return parsing.png(image.crop((max(left, 0), max(top, 0), min(right, image.width), min(bottom, image.height))))
