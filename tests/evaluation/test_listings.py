"""Each query's ranking, scores by camera pair, and two models' wins."""

import csv
import re

import brute_force
import numpy as np
import pytest
from brute_force import METRICS, distance_matrix, random_arrays, rows_of
from helpers import reid, reid_json

from reid_jax import ReidError, Trials, score
from reid_jax.evaluation import ranking
from reid_jax.evaluation.diagnosis import wins_over


def read(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def expected_distances(arrays, options):
    if options.get("rerank"):
        pool = brute_force.seen(np.concatenate([arrays["query_embeddings"], arrays["gallery_embeddings"]]), "cosine")
        return brute_force.reranked(pool)[:50, 50:]
    if count := options.get("query_expansion"):
        query, gallery = (brute_force.seen(arrays[f"{side}_embeddings"], "cosine") for side in ("query", "gallery"))
        cosines = query @ gallery.T
        weights = np.where(cosines >= np.sort(cosines)[:, [-count]], cosines.clip(0) ** 3, 0)
        arrays = arrays | {"query_embeddings": query + weights @ gallery}
    if options.get("distance") == "euclidean":
        return distance_matrix(arrays, "euclidean") ** 0.5
    return distance_matrix(arrays) / 2


@pytest.mark.parametrize(
    ("options", "on_cpu"),
    [
        ({"block_size": 64}, True),
        ({"distance": "euclidean", "ap": "trapezoid", "protocol": "same-clothes"}, False),
        ({"rerank": True}, True),
        ({"query_expansion": 3}, True),
    ],
)
def test_rankings_equal_brute_force(options, on_cpu, tmp_path, monkeypatch):
    monkeypatch.setattr(ranking, "on_cpu", lambda: on_cpu)
    arrays = random_arrays(0, noise=1.2)
    if not options.keys() & {"rerank", "query_expansion"}:  # Junk and ties change which items are neighbours.
        arrays["gallery_identities"][:9] = arrays["query_identities"][0] = -1
        arrays["gallery_embeddings"][40:100] = arrays["gallery_embeddings"][100:160]
    result = score(arrays, rankings=tmp_path / "r.csv", **options)
    rows, matrix = read(tmp_path / "r.csv"), expected_distances(arrays, options)
    assert [int(row["query"]) for row in rows] == np.flatnonzero(arrays["query_identities"] >= 0).tolist()
    assert np.mean([float(row["ap"]) for row in rows if row["ap"]]) == pytest.approx(result["map"], abs=1e-9)
    assert sum(not row["ap"] for row in rows) == result["queries_without_match"] > 0
    for row in rows:
        query = int(row["query"])
        ranked = brute_force.ranking(arrays, matrix, query, result["protocol"])
        assert len({row[f"hit{rank}"] for rank in range(1, 11)}) == 10
        for rank, (distance, is_match, _) in enumerate(ranked[:10], 1):
            item = int(row[f"hit{rank}"])
            assert (distance, is_match, item) in ranked and row[f"hit{rank}_is_match"] == str(int(is_match))
            assert float(row[f"hit{rank}_distance"]) == pytest.approx(distance, abs=1e-4)
            assert int(row[f"hit{rank}_identity"]) == arrays["gallery_identities"][item]
        ranks = [rank for rank, (_, is_match, _) in enumerate(ranked, 1) if is_match]
        assert int(row["matches"]) == len(ranks) and row["first_match_rank"] == (str(ranks[0]) if ranks else "")
        if ranks:
            assert (ranked[ranks[0] - 1][0], True, int(row["first_match"])) in ranked
            alone = brute_force.scores(
                rows_of(arrays, "query", [query]), matrix[[query]], result["protocol"], result["ap"]
            )
            assert float(row["ap"]) == pytest.approx(alone["map"])


def test_a_short_ranking_ends_and_names_stay_text(tmp_path):
    arrays = rows_of(rows_of(random_arrays(0), "query", [0]), "gallery", [0, 1, 2])
    arrays |= {"query_identities": ["=a"], "gallery_identities": ["=a", "b", "=a"], "query_keys": ["@q"]}
    score(arrays, gallery_keys=["@q", "x", "+y"], protocol="all", rankings=tmp_path / "r.csv")
    [row] = read(tmp_path / "r.csv")
    assert (row["query"], row["identity"], row["first_match"]) == ("'@q", "'=a", "'+y")
    assert {row["hit1"], row["hit2"]} == {"x", "'+y"} and row["hit3"] == row["hit3_distance"] == ""


def test_rankings_of_trials_average_to_the_map(tmp_path):
    arrays, trials = random_arrays(0), Trials(2, 9, both_directions=True)
    result = score(arrays, trials=trials, rankings=tmp_path / "r.csv")
    rows = [row for row in read(tmp_path / "r.csv") if row["ap"]]
    aps, weights = ([float(row[key]) for row in rows] for key in ("ap", "weight"))
    assert np.average(aps, weights=weights) == pytest.approx(result["map"])
    assert len({(row["trial"], row["exchanged"]) for row in rows}) == 4
    for row in rows:
        asking, asked = ("gallery", "query") if row["exchanged"] == "1" else ("query", "gallery")
        own = arrays[f"{asking}_identities"][int(row["query"])]
        assert own == arrays[f"{asked}_identities"][int(row["first_match"])] == int(row["identity"])


@pytest.mark.parametrize(("protocol", "ap", "count"), [("cross-camera", "step", 6), ("all", "trapezoid", 9)])
def test_camera_pairs_equal_brute_force(protocol, ap, count, tmp_path):
    np.savez(tmp_path / "e.npz", **(arrays := random_arrays(0, noise=1.5)))
    options = ("--protocol", protocol, "--ap", ap, "--block-size", 64, "--output", tmp_path / "table.csv")
    pairs = reid_json("score", tmp_path / "e.npz", "--camera-pairs", tmp_path / "p.csv", *options)["camera_pairs"]
    assert len(pairs) == count and [float(row["map"]) for row in read(tmp_path / "p.csv")] == [p["map"] for p in pairs]
    matrix = distance_matrix(arrays)
    for pair in pairs:
        in_camera, scores = arrays["gallery_cameras"] == int(pair["gallery_camera"]), []
        for query in np.flatnonzero(arrays["query_cameras"] == int(pair["query_camera"])):
            is_own = arrays["gallery_identities"] == arrays["query_identities"][query]
            if (is_own & in_camera).any():
                kept = in_camera | ~is_own
                part = rows_of(rows_of(arrays, "gallery", kept), "query", [query])
                scores.append(brute_force.scores(part, matrix[[query]][:, kept], protocol, ap))
        assert pair["queries"] == len(scores)
        assert [pair[m] for m in METRICS] == pytest.approx([np.mean([s[m] for s in scores]) for m in METRICS])


def test_the_heat_map_of_many_cameras_keeps_the_busiest(tmp_path):
    arrays = random_arrays(0) | {"query_cameras": np.arange(50), "gallery_cameras": np.arange(170) + 50}
    result = score(arrays, camera_pairs=True, outputs=[tmp_path / "page.html"])
    page = (tmp_path / "page.html").read_text()
    left_out = int(re.search(r"(\d+) more pairs", page)[1])
    assert page.count('title="rank-1') + left_out == len(result["camera_pairs"]) and page.count("<th>") < 100


def test_wins_pair_queries_by_key_in_any_order(tmp_path):
    keys = {"query_keys": np.arange(50) + 1000, "gallery_keys": np.arange(170)}
    ours = random_arrays(0, noise=1.2) | keys
    theirs = ours | {"gallery_embeddings": ours["gallery_embeddings"] + np.random.default_rng(1).normal(size=(170, 12))}
    right = [
        {query + 1000 for query in range(50) if brute_force.ranking(arrays, distance_matrix(arrays), query)[0][1]}
        for arrays in (ours, theirs)
    ]
    theirs = rows_of(theirs, "query", np.random.default_rng(2).permutation(50))
    wins = wins_over(*(score(arrays, top_hits=10).rankings[0] for arrays in (ours, theirs)))
    assert wins.count == len(right[0] - right[1]) > len(wins.examples) == 4
    for won, lost in wins.examples:
        assert won.query.key == lost.query.key and won.query.key.item() in right[0] - right[1]
    score(ours, baseline=theirs, outputs=[tmp_path / "page.html"])
    assert f"Only baseline is right at rank 1: {len(right[1] - right[0])} quer" in (tmp_path / "page.html").read_text()
    unnamed = [score(arrays | dict.fromkeys(keys), top_hits=10).rankings[0] for arrays in (ours, theirs)]
    assert wins_over(*unnamed) is None


def test_bad_requests_are_refused_before_scoring(tmp_path, monkeypatch):
    monkeypatch.setattr("reid_jax.benchmarking.score.score_embeddings", None)
    arrays, path = random_arrays(0), tmp_path / "r.csv"
    for options, message in (
        ({"rankings": tmp_path / "r.txt"}, "ends in .csv"),
        ({"rankings": path, "outputs": [path]}, "two different tables"),
        ({"rankings": path, "top_hits": 0}, "at least 1"),
        ({"rankings": path, "top_hits": 5000}, "up to 1,000"),
        ({"camera_pairs": True, "query_cameras": None, "gallery_cameras": None}, "need cameras"),
    ):
        with pytest.raises(ReidError, match=message):
            score(arrays, **options)
    assert "Add --rankings" in reid("score", "e.npz", "--top-hits", 3)[2] and not list(tmp_path.iterdir())
