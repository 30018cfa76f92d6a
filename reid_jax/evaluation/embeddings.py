"""Embeddings with their labels, and the `.npz` format that holds them."""

import dataclasses
import json
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np
from jaxtyping import Int

from reid_jax.errors import ReidError, unknown
from reid_jax.evaluation.distances import Vectors, as_seen
from reid_jax.evaluation.labels import Labels
from reid_jax.evaluation.neighbours import row_digests
from reid_jax.evaluation.protocols import Protocol, Trials, default_protocol, find_protocol
from reid_jax.utils import files, identities

SIDES = ("query", "gallery")
PLURALS = {
    "identity": "identities",
    "camera": "cameras",
    "tracklet": "tracklets",
    "clothes": "clothes",
    "key": "keys",
    "time": "times",
}
ARRAYS = tuple(f"{side}_{name}" for side in SIDES for name in ("embeddings", *PLURALS.values()))
CAVEATS = ("unfair", "leaks_checked")
ROUNDING = 5e-3  # How far bfloat16 can move a vector of length 1.


@dataclasses.dataclass(frozen=True, eq=False)
class Embeddings:
    """The query and gallery embeddings of a test set, with their labels. All are finite, and none is junk.

    Attributes:
        origin: What a result should say of where they came from, such as `fingerprint` and `flip`.
    """

    query: Vectors
    gallery: Vectors
    query_labels: Labels
    gallery_labels: Labels
    protocol: Protocol
    origin: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    def rows_in_gallery(self) -> Int[np.ndarray, "Q"] | None:
        """Each query's own row in the gallery, if the two sides are one set of images in any order."""
        keys, gallery_keys = self.query_labels.key, self.gallery_labels.key
        if keys is None or gallery_keys is None or len(keys) != len(gallery_keys):
            return None
        rows = np.argsort(gallery_keys)[np.argsort(np.argsort(keys))]
        if not np.array_equal(keys, gallery_keys[rows]):
            return None
        # One side may have been cast or normalised.
        differences = as_seen(self.query, "cosine") - as_seen(self.gallery[rows], "cosine")
        return rows if np.linalg.norm(differences, axis=1).max() <= ROUNDING else None

    def subset(self, queries: np.ndarray, gallery: np.ndarray) -> Self:
        return dataclasses.replace(
            self,
            query=self.query[queries],
            gallery=self.gallery[gallery],
            query_labels=self.query_labels[queries],
            gallery_labels=self.gallery_labels[gallery],
        )

    def exchanged(self) -> Self:
        """The same test set with queries and gallery swapped."""
        return type(self)(self.gallery, self.query, self.gallery_labels, self.query_labels, self.protocol, self.origin)

    def save(self, path: Path) -> None:
        arrays: dict[str, Any] = {"protocol": self.protocol.name, "origin": json.dumps(dict(self.origin))}
        if self.protocol.trials:
            arrays["trials"] = json.dumps(vars(self.protocol.trials))
        for side in SIDES:
            arrays[f"{side}_embeddings"] = getattr(self, side)
            for label, column in getattr(self, f"{side}_labels").known().items():
                arrays[f"{side}_{PLURALS[label]}"] = column
        with files.replacing(path) as file:
            np.savez(file, **arrays)

    @classmethod
    def read(cls, path: Path) -> Self:
        if path.is_file() and not zipfile.is_zipfile(path):
            raise ReidError(f"{path} is not a complete .npz file. Write it with numpy.savez.")
        try:
            with np.load(path) as stored:
                _refuse_near_misses(stored.files)
                arrays = {name: stored[name] for name in (*ARRAYS, "protocol", "trials", "origin") if name in stored}
            return cls.from_arrays(arrays)
        except (MemoryError, OverflowError) as error:
            raise ReidError(f"{path} is damaged, or its arrays are too large for memory: {error}") from error
        except (ValueError, TypeError, RuntimeError, zipfile.BadZipFile, zlib.error, EOFError) as error:
            if "allow_pickle" in str(error):
                raise ReidError(
                    f"{path} holds pickled objects, which are unsafe. Save labels with .astype(str)."
                ) from error
            raise ReidError(f"{path} is damaged: {error}") from error
        except ReidError as error:
            raise ReidError(f"{path}: {error}") from error

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Any]) -> Self:
        """Checks arrays that are named as in an `.npz` file, and drops junk and unlabelled rows."""
        arrays = {name: value for name, value in arrays.items() if value is not None}
        _refuse_near_misses(list(arrays))
        required = [f"{side}_{name}" for side in SIDES for name in ("embeddings", "identities")]
        if missing := [name for name in required if name not in arrays]:
            raise ReidError(f"The embeddings lack {', '.join(missing)}.")
        query, gallery = (checked_vectors(arrays[f"{side}_embeddings"], f"{side}_embeddings") for side in SIDES)
        if query.shape[1] != gallery.shape[1]:
            raise ReidError(f"query_embeddings are {query.shape[1]} wide, but gallery_embeddings {gallery.shape[1]}.")
        query_columns, gallery_columns = _label_columns(arrays, len(query), len(gallery))
        query_names = query_columns.get("key", np.arange(len(query)))
        gallery_names = gallery_columns.get("key", np.arange(len(gallery)))
        if "key" not in query_columns:
            _add_keys_if_one_set(query, gallery, query_columns, gallery_columns)

        if "protocol" in arrays:
            protocol = find_protocol(_text(arrays["protocol"]))
        else:
            cameras = [*query_columns.get("camera", ()), *np.unique(gallery_columns.get("camera", ()))]
            tracklets = [*query_columns.get("tracklet", ()), *np.unique(gallery_columns.get("tracklet", ()))]
            protocol = default_protocol(cameras, tracklets)
        if "trials" in arrays:
            protocol = protocol.over(Trials(**json.loads(_text(arrays["trials"]))))
        labels = Labels(**query_columns, name=query_names), Labels(**gallery_columns, name=gallery_names)
        stated = json.loads(_text(arrays.get("origin", "{}")))
        origin = {"fingerprint": _label_fingerprint(labels), "flip": None, "junk": 0}
        known_keys = ("model", "step", "dataset", "split", "precision", *CAVEATS, "edges", "keypoints", *origin)
        origin |= {key: stated[key] for key in known_keys if key in stated}

        keep = [~identities.where(identities.is_nobody, side.identity) for side in labels]
        junk_count = sum(int((~rows).sum()) for rows in keep)
        if junk_count:
            origin["junk"] = junk_count
        embeddings = cls(query, gallery, *labels, protocol, origin)
        if not all(rows.any() for rows in keep):
            raise ReidError("Every query or every gallery item is unlabelled, or has the identity -1 of junk.")
        return embeddings.subset(*keep) if junk_count else embeddings


def checked_vectors(values: Any, name: str) -> Vectors:
    """`values` as a float array, refused unless it is [N, D] and finite. Errors call it `name`."""
    vectors = np.asarray(values)
    if vectors.ndim != 2 or not vectors.size or not np.can_cast(vectors.dtype, np.float64):
        raise ReidError(f"{name} must be numbers of shape [N, D], not {vectors.dtype} {list(vectors.shape)}.")
    if vectors.dtype not in (np.float16, np.float32, np.float64):
        vectors = vectors.astype(np.promote_types(vectors.dtype, np.float32).newbyteorder("="))
    with np.errstate(all="ignore"):  # A product reads them once, on every core. These weights cannot overflow it.
        sums = vectors @ np.full(vectors.shape[1], 2.0**-32, vectors.dtype)
    rows = np.flatnonzero(~np.isfinite(sums))
    if len(rows):
        raise ReidError(
            f"{name} are not finite: {len(rows):,} of {len(vectors):,} rows hold NaN or infinity, the first being "
            f"row {rows[0]}. The model has probably diverged or overflowed."
        )
    return vectors


def _label_columns(
    arrays: Mapping[str, Any], query_count: int, gallery_count: int
) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    query_columns, gallery_columns = {}, {}
    for label, plural in PLURALS.items():
        query_name, gallery_name = f"query_{plural}", f"gallery_{plural}"
        if (query_name in arrays) != (gallery_name in arrays):
            raise ReidError(f"Give both {query_name} and {gallery_name}, or neither.")
        if query_name in arrays:
            query_columns[label] = _column(arrays[query_name], query_name, query_count)
            gallery_columns[label] = _column(arrays[gallery_name], gallery_name, gallery_count)
            if (query_columns[label].dtype.kind == "U") != (gallery_columns[label].dtype.kind == "U"):
                raise ReidError(f"{query_name} and {gallery_name} must both be integers or both be strings.")
    if "time" in query_columns and query_columns["time"].dtype.kind == "U":
        raise ReidError("query_times and gallery_times must be whole seconds.")
    return query_columns, gallery_columns


def _add_keys_if_one_set(query: Vectors, gallery: Vectors, *sides: dict[str, np.ndarray]) -> None:
    """Gives both sides keys if they hold the same labelled rows, in any order, and so are one set of images."""
    if len(query) != len(gallery) or not np.isin(query[:, 0], gallery[:, 0]).all():
        return
    shared_type = np.promote_types(query.dtype, gallery.dtype)
    digests = [row_digests(vectors.astype(shared_type, copy=False)) for vectors in (query, gallery)]
    columns = [[digest, *side.values()] for digest, side in zip(digests, sides, strict=True)]
    query_order, gallery_order = (np.lexsort(side) for side in columns)
    if all(np.array_equal(left[query_order], right[gallery_order]) for left, right in zip(*columns, strict=True)):
        sides[0]["key"], sides[1]["key"] = np.argsort(query_order), np.argsort(gallery_order)


def _column(values: Any, name: str, length: int) -> np.ndarray:
    """One label's values, as [length] integers or strings."""
    column = np.asarray(values)
    if isinstance(values, list | tuple) and column.dtype.kind == "f":  # NumPy rounds integers beyond int64.
        column = np.array(values, np.uint64) if all(isinstance(v, int) and v >= 0 for v in values) else column
    if column.shape not in ((length,), (length, 1), (1, length)):
        raise ReidError(f"{name} has shape {list(column.shape)}, but there are {length:,} embeddings to label.")
    column = column.reshape(length)
    if column.dtype.kind == "f":
        exact_below = 2.0 ** (np.finfo(column.dtype).nmant + 1)
        if not ((column == column.round()) & (abs(column) < exact_below)).all():
            raise ReidError(f"{name} are floats that are not exact whole numbers. Save integers or strings.")
        return column.astype(np.int64)
    if column.dtype.kind == "S":
        return np.strings.decode(column)
    if column.dtype.kind == "O":  # As pandas gives text, with None or NaN where it is missing.
        return np.array(["" if value is None or value != value else str(value) for value in column.tolist()])
    if column.dtype.kind == "u":
        largest = np.iinfo(column.dtype).max
        if (column == largest).any() and not ((column < largest) & (column > largest - 16)).any():
            return np.where(column == largest, -1, column.astype(np.int64))  # It was -1 before it was cast.
    return column if column.dtype.kind in "iu" else column.astype(str)


def _refuse_near_misses(names: list[str]) -> None:
    """Refuses misspelt names like `query_camera` or `query_camids`: ignoring them would change the protocol."""
    for name in names:
        # The same side, and the same first three letters after it.
        meant = [known for known in ARRAYS if name.startswith(known[: known.index("_") + 4])]
        if name not in ARRAYS and meant and meant[0] not in names:
            raise unknown("array", name, meant)
        for hint, plural in (("cam", "cameras"), ("track", "tracklets"), ("seq", "tracklets")):
            if hint in name.lower() and f"query_{plural}" not in names and name != f"gallery_{plural}":
                raise ReidError(f"The array '{name}' would be ignored. Use query_{plural} and gallery_{plural}.")


def _text(value: Any) -> str:
    item = np.asarray(value).item()
    return item.decode() if isinstance(item, bytes) else str(item)


def _label_fingerprint(sides: tuple[Labels, Labels]) -> str:
    """A hash of how often each label occurs. It names a test set when there are no images to go by."""

    def histogram(column: np.ndarray) -> list[list]:
        return [part.tolist() for part in np.unique_counts(np.sort(column))]

    def histograms(side: Labels) -> dict[str, list[list]]:
        return {name: histogram(column) for name, column in side.known().items() if name != "key"}

    return files.fingerprint([histograms(side) for side in sides])
