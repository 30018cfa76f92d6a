"""Each query's ranking under the protocol: its top hits, and its first true match."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float, Int

from reid_jax.evaluation.distances import Distances
from reid_jax.evaluation.labels import Labels
from reid_jax.evaluation.ranking import RankedBlock

TOP_HITS = 10
MAX_TOP_HITS = 1_000
NO_ITEM = -1


class Hits(NamedTuple):
    """The start of N queries' rankings, without the items that the protocol ignores. Items are rows of the gallery."""

    query: Int[np.ndarray, "N"]
    item: Int[np.ndarray, "N K"]  # `NO_ITEM` beyond the end of a short ranking.
    distance: Float[np.ndarray, "N K"]
    is_match: Bool[np.ndarray, "N K"]
    match_count: Int[np.ndarray, "N"]
    first_match: Int[np.ndarray, "N"]  # `NO_ITEM` for a query without a match.
    first_match_distance: Float[np.ndarray, "N"]

    @classmethod
    def of(cls, block: RankedBlock, distances: Distances) -> Self:
        """Merges the block's nearest wrong items with its nearest matches."""
        count = len(block.queries)
        wrong, wrong_position = np.asarray(block.nearest_wrong.distance), np.asarray(block.nearest_wrong.position)
        depth = wrong.shape[1]
        to_matches = np.where(block.pairs.is_match, np.asarray(block.own), np.inf)
        nearest_matches = np.argsort(to_matches, axis=1, kind="stable")[:, :depth]
        matches, match_position = (
            np.take_along_axis(a, nearest_matches, 1) for a in (to_matches, block.pairs.position)
        )

        distance = np.hstack([wrong, matches])[:count]
        item = distances.order[np.hstack([wrong_position, match_position])[:count].clip(max=len(distances.order) - 1)]
        item[np.isinf(distance)] = NO_ITEM
        # The wrong items come first and the sort is stable, so they win ties.
        top = np.argsort(distance, axis=1, kind="stable")[:, :depth]
        top_item = np.take_along_axis(item, top, 1)
        return cls(
            query=block.queries,
            item=top_item,
            distance=distances.as_distances(np.take_along_axis(distance, top, 1)),
            is_match=(top >= depth) & (top_item != NO_ITEM),
            match_count=block.pairs.is_match[:count].sum(1),
            first_match=item[:, depth],
            first_match_distance=distances.as_distances(distance[:, depth]),
        )

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """Concatenates the parts, and puts the queries back in the order of the input."""
        columns = [np.concatenate(column) for column in zip(*parts, strict=True)]
        order = np.argsort(columns[0])
        return cls(*(column[order] for column in columns))


@dataclasses.dataclass(frozen=True)
class Strip:
    """One query and the start of its ranking, as a report pictures them."""

    query: Labels
    ranked: Labels
    nearest_match: Labels
    is_match: Bool[np.ndarray, "K"]
    first_rank: int
    ap: float


@dataclasses.dataclass(frozen=True)
class Rankings:
    """The rankings of all the queries of one trial and direction.

    Attributes:
        exchanged: The test set's gallery is querying its queries.
        ap: In percent. NaN for a query without a match.
        first_rank: From 1. It is 0 for a query without a match.
    """

    trial: int
    exchanged: bool
    queries: Labels
    gallery: Labels
    hits: Hits
    ap: Float[np.ndarray, "Q"]
    first_rank: Int[np.ndarray, "Q"]

    def strip(self, query: int) -> Strip:
        """The first `TOP_HITS` of a query that has a match."""
        shown = np.flatnonzero(self.hits.item[query, :TOP_HITS] != NO_ITEM)
        return Strip(
            query=self.queries[np.array([query])],
            ranked=self.gallery[self.hits.item[query, shown]],
            nearest_match=self.gallery[self.hits.first_match[[query]]],
            is_match=self.hits.is_match[query, shown],
            first_rank=int(self.first_rank[query]),
            ap=float(self.ap[query]),
        )

    def first_of_each_identity(self, queries: Int[np.ndarray, "n"]) -> Int[np.ndarray, "m"]:
        """Thins out `queries` and keeps their order, so that one hard identity does not fill a page."""
        _, first = np.unique(self.queries.identity[queries], return_index=True)
        return queries[np.sort(first)]
