"""What is known of queries and gallery items, and which of them match."""

import dataclasses
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Int

from reid_jax.errors import ReidError
from reid_jax.evaluation.protocols import Protocol

# Bounds the [queries, items of the same identity] arrays of one block.
MAX_PAIRS_IN_BLOCK = 2**23


@dataclasses.dataclass(frozen=True, eq=False)
class Labels:
    """The labels of the queries or of the gallery: [N] integers or strings for each label that is known.

    A `key` stands for an image, so that a query that is also in the gallery never matches itself. A `name` is only
    what a report calls it: its path, or its row in the user's arrays.
    """

    identity: np.ndarray
    camera: np.ndarray | None = None
    tracklet: np.ndarray | None = None
    clothes: np.ndarray | None = None
    key: np.ndarray | None = None
    time: np.ndarray | None = None
    name: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.identity)

    def __getitem__(self, rows: np.ndarray) -> Self:
        return type(self)(**{label: column[rows] for label, column in vars(self).items() if column is not None})

    def known(self) -> dict[str, np.ndarray]:
        """The columns that scores can depend on."""
        return {label: column for label, column in vars(self).items() if column is not None and label != "name"}

    def names(self) -> np.ndarray:
        return np.arange(len(self)) if self.name is None else self.name


def joint_codes(query: np.ndarray, gallery: np.ndarray) -> tuple[Int[np.ndarray, "Q"], Int[np.ndarray, "G"]]:
    """Numbers the labels of both sides together: two codes are equal exactly where the labels are."""
    if query.dtype.kind != gallery.dtype.kind:  # NumPy would compare int64 with uint64 as floats.
        query, gallery = query.astype(str), gallery.astype(str)
    codes = np.unique_inverse(np.concatenate([query, gallery])).inverse_indices.astype(np.int32)
    return codes[: len(query)], codes[len(query) :]


class Pairs(NamedTuple):
    """For each of B queries, the gallery items of its identity, padded to M."""

    position: Int[np.ndarray, "B M"]  # In `Matcher.gallery_order`.
    exists: Bool[np.ndarray, "B M"]
    is_match: Bool[np.ndarray, "B M"]  # The other pairs that exist are ignored.

    def padded(self, rows: int, columns: int) -> "Pairs":
        padding = (0, rows - self.exists.shape[0]), (0, columns - self.exists.shape[1])
        return Pairs(*(np.pad(array, padding) for array in self))


class Matcher:
    """Finds each query's true matches in the gallery, under a protocol.

    Both sides are ordered by identity, so that the matches of a block of queries lie in few chunks of the gallery.
    """

    def __init__(self, query: Labels, gallery: Labels, protocol: Protocol) -> None:
        identity, gallery_identity = joint_codes(query.identity, gallery.identity)
        # Identities that are never queried go last.
        sort_key = np.where(np.isin(gallery_identity, identity), gallery_identity, np.iinfo(np.int32).max)
        self.query_order = np.argsort(identity, kind="stable")
        self.gallery_order = np.argsort(sort_key, kind="stable")
        ordered = sort_key[self.gallery_order]
        # The items of a query's identity are a run of `gallery_order`, with this start and length.
        self._start = ordered.searchsorted(identity, "left")
        self._count = ordered.searchsorted(identity, "right") - self._start
        self.most_pairs = 16 * (int(self._count.max()) // 16 + 1)  # Rounded up, so that trials share programs.
        self.largest_block = max(MAX_PAIRS_IN_BLOCK // self.most_pairs, 1)
        self._protocol = protocol

        has_keys = query.key is not None and gallery.key is not None
        must_differ = (*protocol.ignore_same, "key") if has_keys else protocol.ignore_same
        self._rules = []
        for label in (*must_differ, *protocol.ignore_different):
            columns = [getattr(side, label) for side in (query, gallery)]
            if any(_is_incomplete(column) for column in columns):
                raise ReidError(
                    f"The protocol {protocol.name} needs every image's {label}, and the data lacks some or all. "
                    "Add them, or choose another protocol, such as 'all'."
                )
            codes, gallery_codes = joint_codes(*columns)
            self._rules.append((codes, gallery_codes[self.gallery_order], label in must_differ))
            if label == "key":
                _check_keys(np.concatenate([codes, gallery_codes]), np.concatenate([identity, gallery_identity]))

    def pairs(self, queries: Int[np.ndarray, "B"]) -> Pairs:
        slots = np.arange(max(self._count[queries].max(), 1))
        exists = slots < self._count[queries, None]
        position = np.where(exists, self._start[queries, None] + slots, 0).astype(np.int32)
        is_match = exists.copy()
        for codes, gallery_codes, must_differ in self._rules:
            differs = codes[queries, None] != gallery_codes[position]
            is_match &= differs == must_differ
        return Pairs(position, exists, is_match)

    def blocks(self, size: int) -> list[Int[np.ndarray, "B"]]:
        """The rows of all queries, ordered by identity, in blocks of at most `size`."""
        return [self.query_order[start : start + size] for start in range(0, len(self.query_order), size)]

    def require_a_match(self) -> None:
        if any(self.pairs(block).is_match.any() for block in self.blocks(min(self.largest_block, 256))):
            return
        if not self._count.any():
            raise ReidError("No query can match: none of their identities is in the gallery. Check the labels.")
        rules = [f"the same {label}" for label in self._protocol.ignore_same]
        rules += [f"other {label}" for label in self._protocol.ignore_different]
        if rules:
            exception = f" except with {' or '.join(rules)}"
            advice = "Add such images, or use the protocol 'all'."
        else:
            exception = ""
            advice = "Add such images. A copy of the query is no other."
        raise ReidError(
            f"No query can match under the protocol {self._protocol.name}: the gallery has no other image of any "
            f"query's identity{exception}. {advice}"
        )


def _is_incomplete(column: np.ndarray | None) -> bool:
    return column is None or (column.dtype.kind == "U" and bool((column == "").any()))


def _check_keys(keys: Int[np.ndarray, "N"], identities: Int[np.ndarray, "N"]) -> None:
    identity_of_key = np.empty(keys.max() + 1, identities.dtype)
    identity_of_key[keys] = identities
    if (identity_of_key[keys] != identities).any():
        raise ReidError("One key has two identities. A key names one image, across both queries and gallery.")
