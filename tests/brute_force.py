"""The definitions, in float64, with whole matrices and loops. It shares no code with the evaluator."""

import numpy as np

METRICS = ("rank1", "rank5", "rank10", "rank20", "map", "minp")


def seen(vectors, distance):
    vectors = np.asarray(vectors, np.float64)
    if distance == "cosine":
        lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
        return vectors / np.where(lengths > 0, lengths, 1)
    return vectors


def squared_distances(left, right):
    return np.stack([((right - row) ** 2).sum(1) for row in left])


def distance_matrix(arrays, distance="cosine"):
    query, gallery = (seen(arrays[f"{side}_embeddings"], distance) for side in ("query", "gallery"))
    matrix = squared_distances(query, gallery)
    if distance == "cosine":
        matrix[~query.any(1)] = matrix[:, ~gallery.any(1)] = 2
    return matrix


def is_ignored(arrays, protocol, query):
    def same(label):
        return arrays[f"gallery_{label}"] == arrays[f"query_{label}"][query]

    rule = {
        "all": lambda: False,
        "cross-camera": lambda: same("cameras"),
        "cross-tracklet": lambda: same("tracklets"),
        "clothes-change": lambda: same("cameras") | same("clothes"),
        "same-clothes": lambda: same("cameras") | ~same("clothes"),
    }[protocol]
    own_key = same("keys") if "query_keys" in arrays else False
    return (same("identities") & rule()) | own_key | (arrays["gallery_identities"] == -1)


def ranking(arrays, matrix, query, protocol="cross-camera"):
    """The query's (distance, is a match, gallery row), nearest first. A wrong item wins a tie."""
    kept = np.flatnonzero(~is_ignored(arrays, protocol, query))
    is_match = arrays["gallery_identities"][kept] == arrays["query_identities"][query]
    return sorted(zip(matrix[query][kept], is_match, kept, strict=True))


def scores(arrays, matrix, protocol="cross-camera", ap="step"):
    rows, without_match = [], 0
    for query, identity in enumerate(arrays["query_identities"]):
        if identity == -1:
            continue
        ranks = [rank for rank, (_, is_match, _) in enumerate(ranking(arrays, matrix, query, protocol), 1) if is_match]
        if not ranks:
            without_match += 1
            continue
        precisions = [found / rank for found, rank in enumerate(ranks, 1)]
        if ap == "trapezoid":
            before = [1 if rank == 1 else found / (rank - 1) for found, rank in enumerate(ranks)]
            precisions = (np.array(precisions) + before) / 2
        rows.append([*(ranks[0] <= k for k in (1, 5, 10, 20)), np.mean(precisions), len(ranks) / ranks[-1]])
    means = dict(zip(METRICS, 100 * np.mean(rows, 0), strict=True))
    return means | {"queries_scored": len(rows), "queries_without_match": without_match}


def reranked(pool, k1=20, k2=6, weight=0.3):
    d = squared_distances(pool, pool)
    d /= d.max(1, keepdims=True)
    order = np.argsort(d, axis=1, kind="stable")

    def reciprocal(i, k):
        return {j for j in order[i, : k + 1] if i in order[j, : k + 1]}

    v = np.zeros_like(d)
    for i in range(len(pool)):
        core = reciprocal(i, k1)
        candidates = [reciprocal(j, round(k1 / 2)) for j in core]
        members = list(core.union(*(c for c in candidates if 3 * len(c & core) > 2 * len(c))))
        v[i, members] = np.exp(-d[i, members]) / np.exp(-d[i, members]).sum()
    v = v[order[:, :k2]].mean(1)
    overlap = np.stack([np.minimum(row, v).sum(1) for row in v])
    return (1 - weight) * (1 - overlap / (2 - overlap)) + weight * d


def random_arrays(seed, queries=50, gallery=170, width=12, identities=14, noise=0.8):
    """Clustered features with every label. The last two identities are never in the gallery."""
    rng = np.random.default_rng(seed)
    centres, arrays = rng.normal(size=(identities + 2, width)), {}
    for side, count, choices in (("query", queries, identities + 2), ("gallery", gallery, identities)):
        identity = rng.integers(choices, size=count)
        arrays[f"{side}_identities"] = identity
        arrays[f"{side}_embeddings"] = (centres[identity] + noise * rng.normal(size=(count, width))).astype(np.float32)
        for label in ("cameras", "tracklets", "clothes"):
            arrays[f"{side}_{label}"] = rng.integers(3, size=count)
    return arrays


def rows_of(arrays, side, rows):
    return {name: array[rows] if name.startswith(side) else array for name, array in arrays.items()}
