"""Datasets in memory: labels as columns, and images read on demand."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Self

import numpy as np
from jaxtyping import Bool, Int, UInt64
from PIL import Image

from reid_jax.arrays import Inputs, Strings
from reid_jax.data import images
from reid_jax.errors import ReidError, unknown
from reid_jax.evaluation.labels import Labels
from reid_jax.evaluation.protocols import Protocol
from reid_jax.utils import files
from reid_jax.utils.prefetch import prefetched

SPLITS = ("train", "train_extra", "query", "gallery", "val_query", "val_gallery")
TEST_SPLITS = {"test": ("query", "gallery"), "val": ("val_query", "val_gallery")}
OPTIONAL_LABELS = ("camera", "tracklet", "clothes")


@dataclasses.dataclass(frozen=True, eq=False)
class Records:
    """The images of one split, without junk. Indexing by a mask, slice or rows gives a subset.

    Attributes:
        read_rows: Returns the encoded images that have the given values of `row`.
        name: Tells the dataset's images apart: an image in both query and gallery has one name.
        digest: Stands for the bytes of the image.
        source_digest: For a generated image, the digest of the real one that it was made from. Otherwise 0.
        builder: The builder that it comes from. It is empty for a user's own files.
        time: Seconds since 1970, or -1.
        view: The side or angle that it was seen from, where a dataset says.
        is_distractor: It is of none of the identities, or is unlabelled, and then its `identity` is empty.
    """

    read_rows: Callable[[list[int]], list[bytes]]
    row: Int[np.ndarray, "N"]
    name: Strings
    digest: UInt64[np.ndarray, "N"]
    source_digest: UInt64[np.ndarray, "N"]
    identity: Strings
    camera: Strings
    tracklet: Strings
    clothes: Strings
    view: Strings
    builder: Strings
    time: Int[np.ndarray, "N"]
    is_distractor: Bool[np.ndarray, "N"]

    def __len__(self) -> int:
        return len(self.row)

    def __getitem__(self, rows: np.ndarray | slice) -> Self:
        columns = {name: column[rows] for name, column in vars(self).items() if name != "read_rows"}
        return dataclasses.replace(self, **columns)

    @classmethod
    def concatenated(cls, parts: Sequence[Self]) -> Self:
        starts = np.cumsum([0, *map(len, parts)])

        def read_rows(rows: list[int]) -> list[bytes]:
            owners = starts.searchsorted(rows, "right") - 1
            content: dict[int, bytes] = {}
            for owner in np.unique(owners):
                part = parts[owner]
                own = np.array(rows)[owners == owner]
                encoded = part.read_rows(part.row[own - starts[owner]].tolist())
                content.update(zip(own.tolist(), encoded, strict=True))
            return [content[row] for row in rows]

        names = [field.name for field in dataclasses.fields(cls) if field.name not in ("read_rows", "row")]
        columns = {name: np.concatenate([getattr(part, name) for part in parts]) for name in names}
        return cls(read_rows, np.arange(starts[-1]), **columns)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """All the images of several splits, each once."""
        whole = cls.concatenated(parts)
        return whole[np.unique(whole.originals())]

    def originals(self) -> Int[np.ndarray, "N"]:
        """For each image, the first row with its bytes, file name and labels. Queries are often copied so."""
        file_names = np.array([name.rpartition("/")[2] for name in self.name.tolist()])
        return _first_equal_rows(self.digest, self.identity, self.camera, file_names)

    def seen_by_several_cameras(self) -> Bool[np.ndarray, "N"]:
        """Whether each image's identity appears in more than one camera. Without any cameras, all count as such."""
        if (self.camera == "").all():
            return np.full(len(self), True)
        identities, cameras = (np.unique_inverse(column).inverse_indices for column in (self.identity, self.camera))
        sightings = np.unique(np.column_stack([identities, cameras])[self.camera != ""], axis=0)
        return np.bincount(sightings[:, 0], minlength=identities.max() + 1)[identities] > 1

    def camera_keys(self) -> Strings:
        """Names that tell cameras apart across datasets, like market1501/3. Unknown cameras have an empty one."""
        return np.where(self.camera == "", "", self.builder + "/" + self.camera)

    def without_cameras(self) -> Self:
        return dataclasses.replace(self, camera=np.full(len(self), ""))

    def identities(self) -> Strings:
        return np.unique(self.identity[~self.is_distractor])

    def counts(self) -> dict[str, int]:
        cameras = np.unique(self.camera[self.camera != ""])
        return {"images": len(self), "identities": len(self.identities()), "cameras": len(cameras)}

    def image_fingerprint(self) -> str:
        """A hash of the images' bytes, in order."""
        return files.fingerprint(self.digest.tolist())

    def fingerprint(self, without: Sequence[str] = ()) -> str:
        """A hash of the images and their labels, in order, but not of their paths or of the labels in `without`."""
        labels = [
            [""] * len(self) if label in without else getattr(self, label).tolist()
            for label in ("identity", *OPTIONAL_LABELS)
        ]
        return files.fingerprint(self.image_fingerprint(), labels)

    def pictures(self) -> Iterator[tuple[Image.Image, str]]:
        """Each image, upright and at its own size, beside its name."""
        encoded = self.read_rows(self.row.tolist())
        for content, digest, name in zip(encoded, self.digest.tolist(), self.name.tolist(), strict=True):
            if files.digest(content) != digest:
                raise ReidError(f"The image {name} has changed since its dataset was opened. Run the command again.")
            yield images.upright(content, name), name

    def decode(self, decoder: images.Decoder) -> np.ndarray:
        return np.stack([decoder(*picture) for picture in self.pictures()])

    def decode_in_batches(self, decoders: Mapping[str, images.Decoder], batch_size: int) -> Iterator[Inputs]:
        def decode(start: int) -> Inputs:
            return images.decode_all(self[start : start + batch_size].pictures(), decoders)

        return prefetched(decode, range(0, len(self), batch_size))


@dataclasses.dataclass(frozen=True)
class Dataset:
    """One source of images.

    Attributes:
        name: What results call it.
        origin: A builder's name or a file's full path. Within one origin, an identity's name means one thing.
        junk_counts: How many images each split ignores.
        may_show_pictures: False where its terms forbid passing its images on, as a report would.
        shares_people_with: Origins that hold the same people under other names.
        shares_scene_with: Origins that were recorded in the same place.
        ancestry: For generated images, the file that says whom their generator trained on.
    """

    name: str
    origin: str
    protocol: Protocol
    splits: Mapping[str, Records]
    junk_counts: Mapping[str, int]
    may_show_pictures: bool = True
    shares_people_with: tuple[str, ...] = ()
    shares_scene_with: tuple[str, ...] = ()
    is_split_by_hash: bool = False
    ancestry: Path | None = None

    def all_records(self) -> Records:
        """The images of all the splits, each once."""
        return Records.joined(list(self.splits.values()))

    def was_generated_from(self, other: "Dataset") -> bool:
        if "train" not in self.splits:
            return False
        made_from = self.splits["train"].source_digest
        if not made_from.all():
            return False
        return self is not other and any(np.isin(made_from, records.digest).any() for records in other.splits.values())

    def has_test_set(self, split: str = "test") -> bool:
        return all(part in self.splits for part in TEST_SPLITS[split])

    def test_set(self, split: str = "test") -> "TestSet":
        if split not in TEST_SPLITS:
            raise unknown("split", split, TEST_SPLITS)
        query, gallery = TEST_SPLITS[split]
        if not self.has_test_set(split):
            available = filter(self.has_test_set, TEST_SPLITS)
            advice = "".join(f" To score on {other}, pass --split {other}." for other in available)
            raise ReidError(
                f"{self.name} has no {split} split: that needs the splits {query} and {gallery}, or {split}, "
                f"and it has only {', '.join(self.splits)}.{advice}"
            )
        queries, items = self.splits[query], self.splits[gallery]
        junk_count = sum(self.junk_counts.get(part, 0) for part in (query, gallery))
        # An unlabelled image may or may not show the query's identity, so it is neither right nor wrong.
        is_unlabelled = items.identity == ""
        if is_unlabelled.any():
            items = items[~is_unlabelled]
            junk_count += int(is_unlabelled.sum())
            queries = items if queries is self.splits[gallery] else queries
        if queries.is_distractor.any():
            queries = queries[~queries.is_distractor]
        if not (len(queries) and len(items)):
            raise ReidError(f"The {split} split of {self.name} lacks labelled images to query with, or to find.")
        return TestSet(self, split, self.protocol, queries, items, junk_count)


@dataclasses.dataclass(frozen=True)
class TestSet:
    """Queries and their gallery. They are one object where each image queries all the others."""

    dataset: Dataset
    split: str
    protocol: Protocol
    query: Records
    gallery: Records
    junk_count: int = 0

    @property
    def name(self) -> str:
        return self.dataset.name

    @functools.cached_property
    def keys(self) -> tuple[Strings, Strings]:
        """The names of the queries and of the gallery, where copies of an identity's image all go by one name."""
        both = Records.concatenated([self.gallery, self.query])
        names = both.name[_first_equal_rows(both.digest, both.identity)]
        return names[len(self.gallery) :], names[: len(self.gallery)]

    def labels(self) -> tuple[Labels, Labels]:
        """The labels of the queries and of the gallery, as the evaluator takes them."""
        sides = self.query, self.gallery
        known = [label for label in OPTIONAL_LABELS if any((getattr(side, label) != "").any() for side in sides)]
        return _labels(self.query, self.keys[0], known), _labels(self.gallery, self.keys[1], known)

    @property
    def records(self) -> Records:
        """Each image once."""
        return Records.joined([self.gallery, self.query])

    @property
    def image_count(self) -> int:
        return len(np.union1d(self.query.name, self.gallery.name))

    def fingerprint(self, without: Sequence[str] = ()) -> str:
        return files.fingerprint(self.query.fingerprint(without), self.gallery.fingerprint(without))


def _first_equal_rows(*columns: np.ndarray) -> Int[np.ndarray, "N"]:
    """For each row, the first row that equals it in every column."""
    _, first, group = np.unique(np.rec.fromarrays(list(columns)), return_index=True, return_inverse=True)
    return first[group]


def _labels(records: Records, keys: Strings, known: Sequence[str]) -> Labels:
    columns = {label: getattr(records, label) for label in known}
    if "tracklet" in columns and (records.tracklet == "").any():  # An image outside any tracklet is one of its own.
        columns["tracklet"] = np.where(records.tracklet == "", keys, records.tracklet)
    time = records.time if (records.time >= 0).all() else None
    return Labels(records.identity, key=keys, time=time, name=records.name, **columns)


def is_held_out(identity: Strings, fraction: float, purpose: str) -> Bool[np.ndarray, "N"]:
    """Picks about `fraction` of the identities by a hash of each name, so adding identities moves none."""
    names, rows = np.unique(identity, return_inverse=True)
    draws = np.array([files.digest(f"{purpose}:{name}".encode()) / 2**64 for name in names])
    return (draws < fraction)[rows]
