"""From embeddings to a result.

`Matcher` applies the protocol, `Distances` computes the distances a tile at a time, `ranked_blocks` counts the wrong
items ahead of each match, `QueryScores` turns those counts into each query's scores, and `QueryTable` averages them.
"""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from reid_jax.errors import ReidError, unknown
from reid_jax.evaluation.breakdowns import CameraPairs, TimeGaps
from reid_jax.evaluation.copies import with_keys_of_copies
from reid_jax.evaluation.diagnosis import diagnose
from reid_jax.evaluation.distances import DISTANCES, Distances, within_range
from reid_jax.evaluation.embeddings import Embeddings
from reid_jax.evaluation.expansion import expanded_queries
from reid_jax.evaluation.hits import MAX_TOP_HITS, TOP_HITS, Hits, Rankings
from reid_jax.evaluation.labels import Matcher
from reid_jax.evaluation.metrics import AP_RULES, METRICS, QueryScores
from reid_jax.evaluation.protocols import Protocol, Trials, find_protocol
from reid_jax.evaluation.ranking import ranked_blocks
from reid_jax.evaluation.reranking import MAX_NEIGHBOURS, Rerank, RerankedDistances
from reid_jax.evaluation.results import QueryTable, Result
from reid_jax.evaluation.trials import draws
from reid_jax.runtime.process import explaining_lack_of_memory


@dataclasses.dataclass(frozen=True)
class Scoring:
    """How to score.

    Attributes:
        protocol: In place of the data's own. A name changes what is ignored, and keeps the data's trials.
        trials: In place of the data's own; or, as a mapping, changes to some of their attributes.
        distance: "cosine" or "euclidean".
        ap: "step" or "trapezoid".
        rerank: True, or a `Rerank` with other settings than the usual ones.
        query_expansion: How many gallery neighbours each query is averaged with first.
        block_size: At most about this many rows and columns of distances exist at a time.
        diagnose: Also find what an HTML report shows. With trials, it describes the first.
        top_hits: Keep every query's ranking to this depth, in the result's `rankings`.
        by_camera_pair: Add the scores of each query camera against each gallery camera, as "camera_pairs".
    """

    protocol: str | Protocol | None = None
    trials: Trials | Mapping[str, Any] | None = None
    distance: str = "cosine"
    ap: str = "step"
    rerank: bool | Rerank = False
    query_expansion: int = 0
    block_size: int | None = None
    diagnose: bool = False
    top_hits: int = 0
    by_camera_pair: bool = False

    def __post_init__(self) -> None:
        for kind, value, choices in (("distance", self.distance, DISTANCES), ("AP rule", self.ap, AP_RULES)):
            if value not in choices:
                raise unknown(kind, value, choices)
        if not 0 <= self.query_expansion <= MAX_NEIGHBOURS:
            raise ReidError(f"Query expansion takes 0 to {MAX_NEIGHBOURS} neighbours, not {self.query_expansion}.")
        if self.block_size is not None and self.block_size < 1:
            raise ReidError(f"The block size must be at least 1, not {self.block_size}.")
        if not 0 <= self.top_hits <= MAX_TOP_HITS:
            raise ReidError(f"A ranking can list up to {MAX_TOP_HITS:,} top hits, not {self.top_hits}.")

    @property
    def reranking(self) -> Rerank | None:
        if isinstance(self.rerank, Rerank):
            return self.rerank
        return Rerank() if self.rerank else None

    def protocol_over(self, declared: Protocol) -> Protocol:
        """The protocol to score with: the one that the data `declared`, overridden by `protocol` and `trials`."""
        protocol = find_protocol(self.protocol or declared)
        trials = protocol.trials if isinstance(self.protocol, Protocol) else declared.trials
        if not isinstance(self.trials, Mapping):
            return protocol.over(self.trials or trials)
        changes = self.trials
        if trials is None:
            is_random = changes.keys() != {"both_directions"}
            return protocol.over(Trials(**{"count": Trials.count if is_random else 1, **changes}))
        # A dataset's prescribed identities no longer apply once the count of trials or of identities changes.
        fixed = () if changes.keys() & {"count", "identities"} else trials.fixed_identities
        return protocol.over(dataclasses.replace(trials, **{"fixed_identities": fixed, **changes}))


@explaining_lack_of_memory("Lower --block-size.")
def score_embeddings(embeddings: Embeddings, scoring: Scoring) -> Result:
    """CMC, mAP and mINP, averaged over the queries that have a match and over any trials."""
    protocol = scoring.protocol_over(embeddings.protocol)
    embeddings = with_keys_of_copies(dataclasses.replace(embeddings, protocol=protocol))
    if scoring.distance == "euclidean":
        query, gallery = within_range(embeddings.query, embeddings.gallery)
        embeddings = dataclasses.replace(embeddings, query=query, gallery=gallery)
    tables: list[QueryTable] = []
    query_counts, rankings = [], []
    camera_pairs = CameraPairs(embeddings, scoring.ap) if scoring.by_camera_pair or scoring.diagnose else None
    time_gaps = TimeGaps(scoring.ap)
    for trial, exchanged, part in _trial_subsets(embeddings, protocol.trials):
        breakdowns: list[CameraPairs | TimeGaps] = [camera_pairs] if camera_pairs else []
        top_hits = scoring.top_hits
        if scoring.diagnose and not tables:
            breakdowns.append(time_gaps)
            top_hits = top_hits or TOP_HITS
        scores, hits = _scores_and_hits(part, scoring, top_hits, breakdowns)
        table = QueryTable(
            identity=part.query_labels.identity[scores.query],
            trial=np.full(len(scores), trial),
            weight=np.full(len(scores), 1 / len(scores)),
            first_rank=scores.first_rank,
            percentages=scores.percentages(scoring.ap),
        )
        tables.append(table)
        query_counts.append((len(scores), len(part.query) - len(scores)))
        if hits:
            aps, first_ranks = _of_every_query(scores, len(part.query), scoring.ap)
            rankings.append(Rankings(trial, exchanged, part.query_labels, part.gallery_labels, hits, aps, first_ranks))

    queries = QueryTable.joined(tables)
    mean_counts = np.mean(query_counts, axis=0).tolist()
    scored, without_match = (int(mean) if mean.is_integer() else mean for mean in mean_counts)
    summary = {
        **embeddings.origin,
        **queries.means(),
        "queries_scored": scored,
        "queries_without_match": without_match,
        "interval": queries.interval(),
        "spread": queries.spread(),
        "protocol": protocol.name,
        "trials": protocol.trials.summary() if protocol.trials else None,
        "distance": scoring.distance,
        "ap": scoring.ap,
        "rerank": dataclasses.asdict(scoring.reranking) if scoring.reranking else False,
        "query_expansion": scoring.query_expansion,
    }
    pair_rows = camera_pairs.rows() if camera_pairs else []
    if scoring.by_camera_pair:
        summary["camera_pairs"] = pair_rows
    diagnosis = diagnose(rankings[0], tables[0].percentages, pair_rows, time_gaps.rows()) if scoring.diagnose else None
    return Result(summary, queries, diagnosis, rankings if scoring.top_hits else ())


def _scores_and_hits(
    part: Embeddings, scoring: Scoring, top_hits: int, breakdowns: Sequence[CameraPairs | TimeGaps]
) -> tuple[QueryScores, Hits | None]:
    """Ranks one trial's queries, a block at a time, and adds each block to the `breakdowns`."""
    matcher = Matcher(part.query_labels, part.gallery_labels, part.protocol)
    matcher.require_a_match()
    distances = _distances(part, matcher, scoring)
    scores, hits = [], []
    for block in ranked_blocks(distances, matcher, top_hits):
        scores.append(QueryScores.of(block, block.pairs.is_match))
        if top_hits:
            hits.append(Hits.of(block, distances))
        for breakdown in breakdowns:
            breakdown.add(part, matcher, block)
    return QueryScores.joined(scores), Hits.joined(hits) if hits else None


def _of_every_query(scores: QueryScores, count: int, ap: str) -> tuple[Float[np.ndarray, "Q"], Int[np.ndarray, "Q"]]:
    """AP and first rank, with NaN and 0 for the queries that have no match."""
    aps, first_ranks = np.full(count, np.nan), np.zeros(count, int)
    aps[scores.query] = scores.percentages(ap)[:, METRICS.index("map")]
    first_ranks[scores.query] = scores.first_rank
    return aps, first_ranks


def _trial_subsets(embeddings: Embeddings, trials: Trials | None) -> Iterator[tuple[int, bool, Embeddings]]:
    """Each trial's number, whether its sides are exchanged, and its images. Without trials, all are trial 0."""
    if not trials:
        yield 0, False, embeddings
        return
    for draw in draws(embeddings, trials):
        if not len(draw.queries) or not len(draw.gallery):
            raise ReidError("No query can match in these trials: no identity has both a query and another image.")
        directed = embeddings.exchanged() if draw.exchanged else embeddings
        yield draw.trial, draw.exchanged, directed.subset(draw.queries, draw.gallery)


def _distances(embeddings: Embeddings, matcher: Matcher, scoring: Scoring) -> Distances:
    distance, order, block_size = scoring.distance, matcher.gallery_order, scoring.block_size
    if scoring.query_expansion:
        query = expanded_queries(embeddings, distance, scoring.query_expansion, block_size)
        embeddings = dataclasses.replace(embeddings, query=query)
    if scoring.reranking:
        return RerankedDistances(embeddings, distance, order, scoring.reranking, block_size)
    return Distances(embeddings.query, embeddings.gallery, distance, order, block_size)
