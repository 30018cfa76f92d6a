"""Several sources as one training set, with their identities kept apart."""

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np
from jaxtyping import Int, UInt8

from reid_jax.data import cache
from reid_jax.data.images import Resize
from reid_jax.data.records import Dataset, Records, TestSet, is_held_out
from reid_jax.errors import ReidError


@dataclasses.dataclass(frozen=True)
class Source:
    """The `rows` that a run learns from, among the `candidates` of a dataset. The cache holds all the candidates."""

    dataset: Dataset
    candidates: Records
    rows: Int[np.ndarray, "N"]

    @functools.cached_property
    def records(self) -> Records:
        return self.candidates[self.rows]

    @property
    def cache_label(self) -> str:
        # A relative path means different files in different folders, and a builder's origin lacks its config.
        name = self.dataset.origin if self.dataset.origin.startswith("/") else self.dataset.name
        return name if self.candidates is self.dataset.splits.get("train") else f"{name}, all splits"


def training_source(
    dataset: Dataset, held_out_fraction: float = 0.0, pool_splits: bool = False, multi_camera_only: bool = False
) -> tuple[Source, TestSet | None]:
    """What to train on, and the identities that were held out of it to validate on, if any."""
    if not pool_splits and "train" not in dataset.splits:
        raise ReidError(
            f"{dataset.name} has no training images, only the splits {', '.join(dataset.splits)}. To train on "
            "those and test on other data, set data.pool_splits."
        )
    records = Records.joined(list(dataset.splits.values())) if pool_splits else dataset.splits["train"]
    usable = ~records.is_distractor & (records.seen_by_several_cameras() if multi_camera_only else True)
    held_out = usable & is_held_out(records.identity, held_out_fraction, "validation")
    source = Source(dataset, records, np.flatnonzero(usable & ~held_out))
    if not len(source.rows):
        raise ReidError(f"data.multi_camera_only or validation.held_out leaves nothing of {dataset.name} to train on.")
    if not held_out.any():
        return source, None
    validation = records[held_out]
    return source, TestSet(dataset, "held-out", dataset.protocol.over(None), validation, validation)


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
        self.source_numbers: Int[np.ndarray, "N"] = np.repeat(np.arange(len(sources)), list(map(len, labels)))


class MixtureImages:
    """The pixels of a mixture, from each source's own cache entry."""

    def __init__(self, mixture: Mixture, resize: Resize) -> None:
        self._shape = resize.shape
        self._caches = [cache.decoded_images(s.candidates, resize, s.cache_label) for s in mixture.sources]
        self._rows = np.concatenate([source.rows for source in mixture.sources])
        self._sources = mixture.source_numbers

    def read(self, indices: Int[np.ndarray, "B"]) -> UInt8[np.ndarray, "B H W 3"]:
        batch = np.empty((len(indices), *self._shape), np.uint8)
        for image, source, row in zip(batch, self._sources[indices], self._rows[indices].tolist(), strict=True):
            self._caches[source].read_into(image, row)
        return batch
