"""The result of scoring one set of embeddings, and the comparison of two."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np
from jaxtyping import Float, Int

from reid_jax.errors import ReidError
from reid_jax.evaluation.diagnosis import Diagnosis
from reid_jax.evaluation.hits import Rankings
from reid_jax.evaluation.intervals import bootstrap_interval
from reid_jax.evaluation.metrics import by_metric


@dataclasses.dataclass(frozen=True)
class QueryTable:
    """One row for each query that has a match, in each trial and direction."""

    identity: np.ndarray
    trial: Int[np.ndarray, "N"]
    weight: Float[np.ndarray, "N"]  # Every trial and direction counts equally.
    first_rank: Int[np.ndarray, "N"]
    percentages: Float[np.ndarray, "N metrics"]

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        return cls(*(np.concatenate(column) for column in zip(*(vars(part).values() for part in parts), strict=True)))

    def means(self) -> dict[str, float]:
        """Each metric's mean over the queries. This is where their APs become the mAP."""
        return by_metric(np.average(self.percentages, axis=0, weights=self.weight))

    def interval(self) -> dict[str, list[float]] | None:
        bounds = bootstrap_interval(self.percentages, self.weight, self.identity)
        return None if bounds is None else by_metric(bounds)

    def spread(self) -> dict[str, float] | None:
        """The sample standard deviation over trials."""
        trials = [self.trial == trial for trial in np.unique(self.trial)]
        means = [np.average(self.percentages[rows], axis=0, weights=self.weight[rows]) for rows in trials]
        return by_metric(np.std(means, axis=0, ddof=1)) if len(means) > 1 else None

    def cmc(self, depth: int = 50) -> Float[np.ndarray, "depth"]:
        """The percentage of queries whose first match is within each rank, from 1."""
        hits = np.bincount(np.minimum(self.first_rank - 1, depth), self.weight, minlength=depth)
        return 100 * hits[:depth].cumsum() / self.weight.sum()


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Result(Mapping[str, Any]):
    """A read-only mapping, equal to what `--json` prints. A failure has an "error" in place of scores.

    Attributes:
        rankings: With `top_hits`, those of each trial and direction.
    """

    summary: Mapping[str, Any]
    queries: QueryTable | None = None
    diagnosis: Diagnosis | None = None
    rankings: Sequence[Rankings] = ()

    def __getitem__(self, key: str) -> Any:
        return self.summary[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self.summary)

    def __len__(self) -> int:
        return len(self.summary)

    def __repr__(self) -> str:
        return f"Result({self.summary})"

    def adding(self, **entries: Any) -> Self:
        return dataclasses.replace(self, summary={**self.summary, **entries})

    @classmethod
    def mean(cls, results: Sequence[Self]) -> Self:
        """The mean of several models' results on one test set, such as those of a recipe's seeds."""
        queries = QueryTable.joined([result.queries for result in results if result.queries])
        return cls({**results[0], **queries.means(), "interval": queries.interval()}, queries)

    def compared_with(self, baseline: "Result") -> Self:
        """This result with a "difference": each score minus `baseline`'s, and its interval, paired by identity."""
        ours, theirs = self.queries, baseline.queries
        if ours is None or theirs is None:
            raise ReidError("A result that failed cannot be compared.")
        for key in ("fingerprint", "protocol", "trials", "ap"):
            if self[key] != baseline[key]:
                raise ReidError(f"Results with another {key} cannot be paired: {self[key]} and {baseline[key]}.")
        # Only each identity's total matters, so its queries may come in any order.
        our_order, their_order = (np.lexsort([table.weight, table.identity]) for table in (ours, theirs))
        if not np.array_equal(ours.identity[our_order], theirs.identity[their_order]):
            raise ReidError("The two results have different queries, and cannot be paired.")
        gaps = np.empty_like(ours.percentages)
        gaps[our_order] = ours.percentages[our_order] - theirs.percentages[their_order]
        paired = dataclasses.replace(ours, percentages=gaps)
        named = {f"baseline_{key}": baseline[key] for key in ("model", "step", "file") if key in baseline}
        return self.adding(difference={**named, **paired.means(), "interval": paired.interval()})
