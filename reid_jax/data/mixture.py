"""Several sources as one training set, with their identities kept apart."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from jaxtyping import Int, UInt8

from reid_jax.data import cache
from reid_jax.data.images import Resize
from reid_jax.data.records import Dataset, Records, TestSet, is_held_out
from reid_jax.errors import ReidError


@dataclasses.dataclass(frozen=True)
class Source:
    """The `rows` of a dataset's training split that a run learns from."""

    dataset: Dataset
    rows: Int[np.ndarray, "N"]

    @property
    def records(self) -> Records:
        return self.dataset.splits["train"][self.rows]


def training_source(dataset: Dataset, held_out_fraction: float) -> tuple[Source, TestSet | None]:
    """What to train on, and the training identities that were held out to validate on, if any."""
    if "train" not in dataset.splits:
        raise ReidError(f"{dataset.name} has no training images, only the splits {', '.join(dataset.splits)}.")
    records = dataset.splits["train"]
    held_out = is_held_out(records.identity, held_out_fraction, "validation") & ~records.is_distractor
    source = Source(dataset, np.flatnonzero(~held_out & ~records.is_distractor))
    if not held_out.any():
        return source, None
    validation = records[held_out]
    return source, TestSet(dataset.name, dataset.origin, dataset.protocol, validation, validation, "held-out")


class Mixture:
    """Numbers the images and classes of several sources, one source after another."""

    def __init__(self, sources: Sequence[Source]) -> None:
        self.sources = sources
        self.class_count = 0
        labels = []
        for source in sources:
            identities, classes = np.unique(source.records.identity, return_inverse=True)
            labels.append(self.class_count + classes)
            self.class_count += len(identities)
        self.labels: Int[np.ndarray, "N"] = np.concatenate(labels).astype(np.int32)


class MixtureImages:
    """The pixels of a mixture, from each source's own cache entry."""

    def __init__(self, mixture: Mixture, resize: Resize) -> None:
        self._shape = resize.shape
        datasets = [source.dataset for source in mixture.sources]
        self._caches = [cache.decoded_images(d.splits["train"], resize, _cache_label(d)) for d in datasets]
        self._rows = np.concatenate([source.rows for source in mixture.sources])
        self._sources = np.repeat(np.arange(len(datasets)), [len(source.rows) for source in mixture.sources])

    def read(self, indices: Int[np.ndarray, "B"]) -> UInt8[np.ndarray, "B H W 3"]:
        batch = np.empty((len(indices), *self._shape), np.uint8)
        for image, source, row in zip(batch, self._sources[indices], self._rows[indices].tolist(), strict=True):
            self._caches[source].read_into(image, row)
        return batch


def _cache_label(dataset: Dataset) -> str:
    # A relative path means different files in different folders, and a builder's origin lacks its config.
    return dataset.origin if dataset.origin.startswith("/") else dataset.name
