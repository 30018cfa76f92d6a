"""From embeddings and labels to scores."""

from typing import Any

from reid_jax.evaluation.distances import Distances, Vectors
from reid_jax.evaluation.labels import Labels, Matcher
from reid_jax.evaluation.metrics import METRICS, QueryScores
from reid_jax.evaluation.protocols import Protocol
from reid_jax.evaluation.ranking import rank_matches


def score(
    query: Vectors, gallery: Vectors, query_labels: Labels, gallery_labels: Labels, protocol: Protocol
) -> dict[str, Any]:
    matcher = Matcher(query_labels, gallery_labels, protocol)
    matcher.require_a_match()
    scores = QueryScores.of(rank_matches(Distances(query, gallery, "cosine", matcher.gallery_order), matcher))
    return dict(zip(METRICS, scores.percentages("step").mean(0).tolist(), strict=True)) | {
        "queries_scored": len(scores),
        "queries_without_match": len(query) - len(scores),
    }
