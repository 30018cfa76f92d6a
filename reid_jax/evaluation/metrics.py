"""CMC, AP and INP, from the ranks of true matches."""

import dataclasses
from collections.abc import Iterable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from reid_jax.evaluation.ranking import RankedBlock

AP_RULES = ("step", "trapezoid")
RANKS = (1, 5, 10, 20)
METRICS = (*(f"rank{rank}" for rank in RANKS), "map", "minp")


@dataclasses.dataclass(frozen=True)
class QueryScores:
    """One row for each query that has a match. `query` is its row in the input; scores are from 0 to 1."""

    query: Int[np.ndarray, "N"]
    first_rank: Int[np.ndarray, "N"]
    step_ap: Float[np.ndarray, "N"]
    trapezoid_ap: Float[np.ndarray, "N"]
    inp: Float[np.ndarray, "N"]

    @classmethod
    def of(cls, block: RankedBlock, is_match: Bool[np.ndarray, "B M"]) -> Self:
        """Scores a block's queries on the device. Items of a query's identity that are not `is_match` are ignored."""
        with jax.enable_x64(True):  # Float32 would show in a score's sixth digit.
            columns = jax.device_get(_scores(block.wrong_ahead, block.order, is_match))
        rows = np.flatnonzero(is_match.any(1))
        return cls(block.queries[rows], *(column[rows] for column in columns))

    @classmethod
    def by_group(cls, block: RankedBlock, groups: Int[np.ndarray, "b M"]) -> tuple[Self, Int[np.ndarray, "N"]]:
        """Scores each query once for each group of its matches, such as a camera, and ignores its other matches.

        `groups` has a number for each of the block's pairs. Returns the scores, and the group of each row.
        """
        order = np.asarray(block.order)
        row, place = np.nonzero(np.take_along_axis(block.pairs.is_match, order, 1))
        group = groups[row, order[row, place]]
        # A run is one query's matches in one group, nearest first. Runs cost the same for any number of groups.
        in_runs = np.lexsort([place, group, row])
        row, place, group = row[in_runs], place[in_runs], group[in_runs]
        starts = np.flatnonzero(np.diff(row, prepend=-1) | np.diff(group, prepend=-1))
        lengths = np.diff(starts, append=len(row))
        found = np.arange(len(row)) - np.repeat(starts, lengths) + 1
        rank = found + np.asarray(block.wrong_ahead)[row, place]
        step_ap, trapezoid_ap = (np.add.reduceat(terms, starts) / lengths for terms in _ap_terms(found, rank))
        inp = lengths / rank[starts + lengths - 1]
        return cls(block.queries[row[starts]], rank[starts], step_ap, trapezoid_ap, inp), group[starts]

    @classmethod
    def joined(cls, parts: Iterable[Self]) -> Self:
        """Concatenates the parts, and puts the queries back in the order of the input."""
        columns = [np.concatenate(column) for column in zip(*(vars(part).values() for part in parts), strict=True)]
        order = np.argsort(columns[0])
        return cls(*(column[order] for column in columns))

    def __len__(self) -> int:
        return len(self.query)

    def percentages(self, ap: str) -> Float[np.ndarray, "N metrics"]:
        """Each query's value of each of `METRICS`. The column "map" holds its AP, by the rule `ap`."""
        hits = [self.first_rank <= rank for rank in RANKS]
        average_precision = self.step_ap if ap == "step" else self.trapezoid_ap
        return 100 * np.stack([*hits, average_precision, self.inp], axis=1)


def by_metric(values: Float[np.ndarray, "metrics ..."]) -> dict[str, Any]:
    # Rounding removes the dust of summation, such as 100.00000000000001.
    return dict(zip(METRICS, values.round(10).tolist(), strict=True))


@jax.jit
@jax.vmap
def _scores(wrong_ahead: Int[Array, "M"], order: Int[Array, "M"], is_match: Bool[Array, "M"]) -> tuple[Array, ...]:
    """One query's first rank, step AP, trapezoid AP and INP."""
    is_match = is_match[order]
    found = is_match.cumsum().astype(float)  # Matches so far, nearest first.
    rank = found + wrong_ahead
    step_ap, trapezoid_ap = (terms.mean(where=is_match) for terms in _ap_terms(found, rank))
    first_rank = rank.min(where=is_match, initial=jnp.inf)
    last_rank = rank.max(where=is_match, initial=1)
    return first_rank.astype(int), step_ap, trapezoid_ap, found[-1] / last_rank


def _ap_terms(found: Any, rank: Any) -> tuple[Any, Any]:
    """What the `found`th match adds to the step AP and to the trapezoid AP. Takes NumPy or JAX arrays."""
    xp = rank.__array_namespace__()
    precision = found / rank
    precision_before = xp.where(rank > 1, (found - 1) / xp.maximum(rank - 1, 1), 1)
    return precision, (precision + precision_before) / 2
