"""Choosing the cosine similarity above which two images count as one identity."""

import bisect
import dataclasses
import math
from typing import Any, Self

import numpy as np
from jaxtyping import Bool, Float, Int

from reid_jax.errors import ReidError
from reid_jax.evaluation.distances import as_seen
from reid_jax.evaluation.embeddings import Embeddings
from reid_jax.evaluation.intervals import bootstrap_interval
from reid_jax.evaluation.labels import Matcher, joint_codes

MAX_QUERIES, MAX_GALLERY = 4_000, 16_000
# A rate needs this many false matches to be expected among the pairs of images, and among the pairs of identities.
FALSE_IMAGE_PAIRS, FALSE_IDENTITY_PAIRS = 10, 3
ONE_SIDED_95 = 1.645


@dataclasses.dataclass(frozen=True)
class Comparisons:
    """Every query with every gallery image. A pair of images that is on both sides `counts` only once."""

    similarity: Float[np.ndarray, "Q G"]
    query_identity: Int[np.ndarray, "Q"]
    gallery_identity: Int[np.ndarray, "G"]
    is_match: Bool[np.ndarray, "Q G"]
    is_stranger: Bool[np.ndarray, "Q G"]
    counts: Bool[np.ndarray, "Q G"]

    @classmethod
    def of(cls, embeddings: Embeddings) -> Self:
        rng = np.random.default_rng(0)
        sizes = (len(embeddings.query), MAX_QUERIES), (len(embeddings.gallery), MAX_GALLERY)
        part = embeddings.subset(*(np.sort(rng.permutation(size)[:most]) for size, most in sizes))
        queries, gallery = part.query_labels, part.gallery_labels
        similarity = (as_seen(part.query, "cosine") @ as_seen(part.gallery, "cosine").T).astype(np.float32, copy=False)
        matcher, is_match = Matcher(queries, gallery, part.protocol), np.zeros(similarity.shape, bool)
        matcher.require_a_match()
        for block in matcher.blocks(matcher.largest_block):
            pairs = matcher.pairs(block)
            rows, places = np.nonzero(pairs.is_match)
            is_match[block[rows], matcher.gallery_order[pairs.position[rows, places]]] = True
        counts = np.ones(similarity.shape, bool)
        if queries.key is not None and gallery.key is not None:
            _, rows, columns = np.intersect1d(queries.key, gallery.key, return_indices=True)
            counts[np.ix_(rows, columns)] = np.tri(len(rows), k=-1, dtype=bool)
        own, other = joint_codes(queries.identity, gallery.identity)
        return cls(similarity, own, other, is_match, own[:, None] != other, counts)

    @property
    def matches(self) -> Float[np.ndarray, "matches"]:
        return self.similarity[self.is_match & self.counts]

    @property
    def non_matches(self) -> Float[np.ndarray, "non_matches"]:
        return self.similarity[self.is_stranger & self.counts]

    def calibrated(self, rate: float) -> dict[str, Any]:
        """The lowest threshold whose false-match rate on fresh identities is within `rate`, with 95% confidence."""
        is_pair = self.is_stranger & self.counts
        pair_count, pairs_of = int(is_pair.sum()), self._by_identity(is_pair.sum(1), is_pair.sum(0))
        _require_support(rate, pair_count, int(np.count_nonzero(pairs_of)))
        allowed, similarities = math.floor(rate * pair_count), self.non_matches
        highest = np.sort(np.partition(similarities, -allowed - 1)[-allowed - 1 :])[::-1]
        rows, columns = np.nonzero(is_pair & (self.similarity > highest[-1]))
        values, (height, width) = self.similarity[rows, columns], is_pair.shape

        def upper_bound(threshold: float) -> float:
            # One look-alike causes many false matches at once, so the variance is taken over identities.
            is_false = values > threshold
            false_of = self._by_identity(np.bincount(rows, is_false, height), np.bincount(columns, is_false, width))
            spread = np.linalg.norm(false_of - is_false.sum() / pair_count * pairs_of)
            return (is_false.sum() + ONE_SIDED_95 * spread) / pair_count

        threshold = float(highest[bisect.bisect_right(highest, rate, key=upper_bound) - 1])
        is_counted = self.is_match & self.counts
        missed = self.matches <= threshold
        interval = bootstrap_interval(
            missed[:, None], np.ones(len(missed)), self.query_identity[is_counted.nonzero()[0]]
        )
        return {
            "threshold": threshold,
            "target_false_match_rate": rate,
            "false_match_rate": float((values > threshold).sum() / pair_count),
            "miss_rate": float(missed.mean()),
            "miss_rate_interval": None if interval is None else interval[0].tolist(),
            "stranger_match_rate": float((self.is_stranger & (self.similarity > threshold)).any(1).mean()),
            "gallery_images": width,
            "identities": int(np.count_nonzero(pairs_of)),
            "match_pairs": len(missed),
            "non_match_pairs": pair_count,
        }

    def _by_identity(self, of_queries: np.ndarray, of_gallery: np.ndarray) -> Float[np.ndarray, "identities"]:
        identities = np.concatenate([self.query_identity, self.gallery_identity])
        return np.bincount(identities, np.concatenate([of_queries, of_gallery]))


def _require_support(rate: float, image_pairs: int, identities: int) -> None:
    lowest = max(FALSE_IMAGE_PAIRS / max(image_pairs, 1), FALSE_IDENTITY_PAIRS / max(math.comb(identities, 2), 1))
    if rate < lowest:
        digits = 1 - math.floor(math.log10(lowest))
        cure = f"Ask for {math.ceil(lowest * 10**digits) / 10**digits:g} or more, or add" if lowest < 0.5 else "Add"
        raise ReidError(
            f"A false-match rate of {rate:g} cannot be measured on {image_pairs:,} non-matching pairs of "
            f"{identities:,} identities. {cure} held-out identities."
        )
