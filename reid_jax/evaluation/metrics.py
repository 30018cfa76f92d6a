"""CMC, AP and INP, from the ranks of true matches."""

import dataclasses
from typing import Self

import numpy as np
from jaxtyping import Float, Int

from reid_jax.evaluation.ranking import Matches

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
    def of(cls, matches: Matches) -> Self:
        starts = np.flatnonzero(np.diff(matches.query, prepend=-1))
        counts = np.diff(starts, append=len(matches.query))
        found = np.arange(1, len(matches.query) + 1) - np.repeat(starts, counts)
        rank = found + matches.wrong_ahead
        precision = found / rank
        precision_before = np.where(rank > 1, (found - 1) / np.maximum(rank - 1, 1), 1.0)
        step_ap = np.add.reduceat(precision, starts) / counts
        trapezoid_ap = (step_ap + np.add.reduceat(precision_before, starts) / counts) / 2
        columns = (matches.query[starts], rank[starts], step_ap, trapezoid_ap, precision[starts + counts - 1])
        in_input_order = np.argsort(columns[0])
        return cls(*(column[in_input_order] for column in columns))

    def __len__(self) -> int:
        return len(self.query)

    def percentages(self, ap: str) -> Float[np.ndarray, "N metrics"]:
        """Each query's value of each of `METRICS`."""
        hits = [self.first_rank <= rank for rank in RANKS]
        return 100 * np.stack([*hits, self.step_ap if ap == "step" else self.trapezoid_ap, self.inp], axis=1)
