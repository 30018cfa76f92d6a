"""Where a model fails: scores by camera and time gap, its worst and typical rankings, and those that another wins."""

import dataclasses

import numpy as np
from jaxtyping import Float, Int

from reid_jax.evaluation.breakdowns import Rows, by_query_camera
from reid_jax.evaluation.hits import Rankings, Strip
from reid_jax.evaluation.labels import Labels, joint_codes

WORST_COUNT = 8
TYPICAL_QUANTILES = (0.25, 0.5, 0.75, 1.0)
WINS_SHOWN = 4


@dataclasses.dataclass(frozen=True)
class Diagnosis:
    """What an HTML report shows. With trials, `by_camera_pair` is over them all, and the rest describes the first."""

    by_camera: Rows
    by_camera_pair: Rows
    by_time_gap: Rows
    worst: list[Strip]
    typical: list[Strip]
    without_match: Labels
    rankings: Rankings


@dataclasses.dataclass(frozen=True)
class Wins:
    """The queries that one model matches at rank 1 and another does not.

    Attributes:
        examples: The winner's ranking and the loser's, for the queries whose match the loser ranks lowest.
    """

    count: int
    examples: list[tuple[Strip, Strip]]


def diagnose(
    rankings: Rankings, percentages: Float[np.ndarray, "scored metrics"], by_camera_pair: Rows, by_time_gap: Rows
) -> Diagnosis:
    scored = np.flatnonzero(rankings.first_rank)
    aps = rankings.ap[scored]
    worst_first = scored[np.lexsort([aps, -rankings.first_rank[scored]])]
    worst = [query for query in rankings.first_of_each_identity(worst_first)[:WORST_COUNT] if rankings.ap[query] < 100]
    quantile_places = (np.array(TYPICAL_QUANTILES) * (len(aps) - 1)).astype(int)
    typical = scored[np.argsort(aps, kind="stable")[np.unique(quantile_places)]]
    return Diagnosis(
        by_camera=by_query_camera(rankings.queries[scored], percentages),
        by_camera_pair=by_camera_pair,
        by_time_gap=by_time_gap,
        worst=[rankings.strip(query) for query in worst],
        typical=[rankings.strip(query) for query in typical],
        without_match=rankings.queries[rankings.first_rank == 0],
        rankings=rankings,
    )


def wins_over(winner: Rankings, loser: Rankings) -> Wins | None:
    """None if the two have different queries."""
    counterpart = _same_queries(winner.queries, loser.queries)
    if counterpart is None:
        return None
    losing_rank = loser.first_rank[counterpart]
    won = np.flatnonzero((winner.first_rank == 1) & (losing_rank > 1))
    clearest_first = won[np.argsort(-losing_rank[won], kind="stable")]
    shown = winner.first_of_each_identity(clearest_first)[:WINS_SHOWN]
    return Wins(len(won), [(winner.strip(query), loser.strip(counterpart[query])) for query in shown])


def _same_queries(ours: Labels, theirs: Labels) -> Int[np.ndarray, "Q"] | None:
    """The row in `theirs` of each of our queries, which may be in another order if they have keys."""
    if len(ours) != len(theirs):
        return None
    our_names, their_names = joint_codes(ours.names(), theirs.names())
    rows = np.empty(len(ours), int)
    rows[np.argsort(our_names, kind="stable")] = np.argsort(their_names, kind="stable")
    are_named_alike = np.array_equal(our_names, their_names[rows])
    return rows if are_named_alike and np.array_equal(*joint_codes(ours.identity, theirs.identity[rows])) else None
