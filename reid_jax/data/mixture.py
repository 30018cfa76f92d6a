"""Several sources as one training set, with their identities kept apart."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence

import numpy as np
from jaxtyping import Int

from reid_jax.arrays import Inputs, Strings
from reid_jax.data import cache
from reid_jax.data.images import Decoder
from reid_jax.data.labels import Labels, numbered
from reid_jax.data.records import Dataset, Records, TestSet, is_held_out
from reid_jax.errors import ReidError
from reid_jax.utils.console import log


@dataclasses.dataclass(frozen=True)
class Source:
    """The `rows` that a run learns from, among the `candidates` of a dataset. The cache holds all the candidates."""

    dataset: Dataset
    candidates: Records
    rows: Int[np.ndarray, "N"]
    remark: str = ""  # What the candidates are, if not the training split.

    @functools.cached_property
    def records(self) -> Records:
        return self.candidates[self.rows]

    @property
    def cache_label(self) -> str:
        # A relative path means different files in different folders, and a builder's origin lacks its config.
        name = self.dataset.origin if self.dataset.origin.startswith("/") else self.dataset.name
        return name + self.remark

    def with_generated(self, generated: Dataset) -> "Source":
        """A source that also has the images generated from this one's, each with the identity of its original."""
        identity_of = dict(zip(self.records.digest.tolist(), self.records.identity.tolist(), strict=True))
        offered = generated.splits["train"]
        own = offered[np.isin(offered.source_digest, self.records.digest)]
        log.info(
            "%s adds %s of its %s images to %s", generated.name, f"{len(own):,}", f"{len(offered):,}", self.dataset.name
        )
        identities = [identity_of[digest] for digest in own.source_digest.tolist()]
        own = dataclasses.replace(own, identity=np.array(identities, str))
        rows = np.concatenate([self.rows, len(self.candidates) + np.arange(len(own))])
        return Source(
            self.dataset, Records.concatenated([self.candidates, own]), rows, f"{self.remark}, with {generated.origin}"
        )


def training_source(
    dataset: Dataset, held_out_fraction: float = 0.0, pool_splits: bool = False, multi_camera_only: bool = False
) -> tuple[Source, TestSet | None]:
    """What to train on, and the identities that were held out of it to validate on, if any."""
    if not pool_splits and "train" not in dataset.splits:
        raise ReidError(
            f"{dataset.name} has no training images, only the splits {', '.join(dataset.splits)}. To train on "
            "those and test on other data, set data.pool_splits."
        )
    records = dataset.all_records() if pool_splits else dataset.splits["train"]
    usable = ~records.is_distractor
    if multi_camera_only:
        usable &= records.seen_by_several_cameras()
    held_out = usable & is_held_out(records.identity, held_out_fraction, "validation")
    source = Source(dataset, records, np.flatnonzero(usable & ~held_out), ", all splits" if pool_splits else "")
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
        source = np.repeat(np.arange(len(sources), dtype=np.int32), [len(each.rows) for each in sources])

        def column(label: str) -> Strings:
            return np.concatenate([getattr(each.records, label) for each in sources])

        identity = numbered(column("identity"), source)
        self.labels = Labels(
            identity,
            camera=numbered(column("camera"), source),
            clothes=numbered(column("clothes"), identity),
            view=numbered(column("view"), source),
            source=source,
            row=np.arange(len(source), dtype=np.int32),
        )

    def camera_keys(self) -> Strings:
        return np.concatenate([source.records.camera_keys() for source in self.sources])

    def __len__(self) -> int:
        return len(self.labels.row)


class MixtureInputs:
    """A mixture's decoded inputs. Each source has a cache entry for each decoder."""

    def __init__(self, mixture: Mixture, decoders: Mapping[str, Decoder]) -> None:
        self._blanks = {key: decoder.blank for key, decoder in decoders.items()}
        self._caches: dict[str, list[cache.DecodedImages]] = {}
        for key, decoder in decoders.items():
            suffix = "" if key == "pixels" else f", {key}"
            self._caches[key] = [
                cache.decoded_images(source.candidates, decoder, source.cache_label + suffix)
                for source in mixture.sources
            ]
        self._rows = np.concatenate([source.rows for source in mixture.sources])
        self._sources = mixture.labels.source

    def read(self, indices: Int[np.ndarray, "B"]) -> Inputs:
        batch = {key: np.empty((len(indices), *blank.shape), blank.dtype) for key, blank in self._blanks.items()}
        for key, arrays in batch.items():
            for array, source, row in zip(arrays, self._sources[indices], self._rows[indices].tolist(), strict=True):
                self._caches[key][source].read_into(array, row)
        return batch
