"""The one record schema of all datasets."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow_datasets as tfds

UNKNOWN = -1
ROLES = ("identity", "distractor", "junk")


@dataclasses.dataclass(frozen=True)
class Example:
    """One image and its labels, as a builder lists it.

    Attributes:
        read: Returns the encoded image, so that listing a dataset holds no pixels.
        name: The image's path within the dataset.
        identity: As the dataset writes it. Equal text means the same person or object in every split.
        time: Seconds since 1970.
        role: A distractor is a wrong answer to every query. Junk is ignored.
    """

    read: Callable[[], bytes]
    name: str
    identity: str
    camera: int = UNKNOWN
    tracklet: int = UNKNOWN
    clothes: int = UNKNOWN
    time: int = UNKNOWN
    view: str = ""
    role: str = "identity"

    def labels(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "read"}


Listing = dict[str, list[Example]]
"""Each split's examples."""


def features(**extra: Any) -> tfds.features.FeaturesDict:
    return tfds.features.FeaturesDict(
        {
            "image": tfds.features.Image(),
            "name": tfds.features.Text(),
            "identity": tfds.features.Text(),
            "camera": np.int64,
            "tracklet": np.int64,
            "clothes": np.int64,
            "time": np.int64,
            "view": tfds.features.Text(),
            "role": tfds.features.ClassLabel(names=ROLES),
            **extra,
        }
    )
