"""`reid evaluate`, `reid score` and their reports."""

import csv
import json
import re
import shutil

import numpy as np
import pytest
from brute_force import METRICS, random_arrays
from helpers import reid, reid_json, write_market, write_people

import reid_jax
from reid_jax.data.datasets import open_dataset
from reid_jax.inference import embedding_cache
from reid_jax.inference.model import Model
from reid_jax.reports.curves import read_log
from reid_jax.reports.html import html_report

DEMO = "demo/street-40"


@pytest.fixture
def embedded(monkeypatch, own_cache):
    """How many images each call has embedded."""
    counts, embed = [], Model.embed_records
    monkeypatch.setattr(
        Model,
        "embed_records",
        lambda self, records, **options: counts.append(len(records)) or embed(self, records, **options),
    )
    return counts


def test_every_step_on_every_dataset_despite_a_bad_checkpoint(tiny_run, tmp_path):
    damaged = shutil.copytree(tiny_run, tmp_path / "damaged")
    shutil.rmtree(damaged / "checkpoints/20/model")
    arguments = ("evaluate", tmp_path / "absent", damaged, "--all-steps", "--on", DEMO, "--on", "demo/fog-10")
    status, out, err = reid(*arguments, "--json", "--output", tmp_path / "page.html")
    results = json.loads(out)
    assert status == 1 and "4 of 6 results failed" in err and "is not a model" in err and "20 is damaged" in err
    assert [(r["step"], r["dataset"]) for r in results if "map" in r] == [(40, DEMO), (40, "demo/fog-10")]
    assert "20 is damaged" in (tmp_path / "page.html").read_text()


def test_a_result_states_how_it_was_scored(tiny_run):
    options = (
        "--protocol",
        "cross-tracklet",
        "--distance",
        "euclidean",
        "--ap",
        "trapezoid",
        "--flip",
        "--rerank-k1",
        9,
    )
    [result] = reid_json("evaluate", tiny_run, "--on", DEMO, *options)
    stated = {"protocol": "cross-tracklet", "distance": "euclidean", "ap": "trapezoid", "flip": True}
    assert result.items() >= stated.items() and result["rerank"] == {"k1": 9, "k2": 6, "weight": 0.3}
    assert result["interval"]["map"][0] < result["map"] < result["interval"]["map"][1]
    text = reid("evaluate", tiny_run, "--on", DEMO, *options)[1]
    assert all(
        part in text for part in (result["fingerprint"], "cross-tracklet", "trapezoid", "flip averaging", "k1 9")
    )


def test_equal_names_with_other_pixels_have_another_fingerprint(tiny_run, tmp_path):
    for name in "ab":
        write_people(tmp_path / name / "test", "xy")
    shutil.copytree(tmp_path / "a", tmp_path / "copy")
    first, second, copy = reid_jax.evaluate(tiny_run, [tmp_path / name for name in ("a", "b", "copy")])
    assert first["fingerprint"] == copy["fingerprint"] != second["fingerprint"]


@pytest.mark.parametrize("options", [(), ("--protocol", "all", "--single-shot", "--trial-identities", 5, "--flip")])
def test_saved_embeddings_score_the_same(tiny_run, tmp_path, options):
    [result] = reid_json("evaluate", tiny_run, "--on", DEMO, "--save-embeddings", tmp_path, *options)
    [path] = tmp_path.glob("*.npz")
    assert reid_json("score", path) == result


def test_flip_averages_the_mirror_image(tiny_run):
    model, pixels = reid_jax.load(tiny_run), np.random.default_rng(0).integers(0, 256, (3, 32, 16, 3), np.uint8)
    expected = (model.embed(pixels) + model.embed(pixels[:, :, ::-1])) / 2
    np.testing.assert_allclose(model.embed(pixels, flip=True), expected, atol=1e-5)


def test_device_count_changes_nothing(tiny_run, own_cache):
    maps = []
    for devices in (1, 3, 4):
        shutil.rmtree(own_cache / "embeddings", ignore_errors=True)
        maps.append(reid_jax.evaluate(tiny_run, DEMO, devices=devices)[0]["map"])
    assert np.ptp(maps) < 1e-3


def test_embeddings_are_cached_by_weights_images_and_preprocessing(tiny_run, tmp_path, embedded):
    people, run = write_people(tmp_path / "people/test", "xy").parent, shutil.copytree(tiny_run, tmp_path / "run")

    def embeds_anew(model, **options):
        before = len(embedded)
        reid_jax.evaluate(model, people, **options)
        return len(embedded) > before

    assert embeds_anew(tiny_run) and not embeds_anew(run, distance="euclidean")
    assert embeds_anew(f"{run}@20") and embeds_anew(run, flip=True)
    assert [embeds_anew(run, precision=precision) for precision in ("float32", "bfloat16")].count(True) == 1
    write_people(people / "test", "z")
    assert embeds_anew(run)
    (run / "model.json").write_text((run / "model.json").read_text().replace("bilinear", "bicubic"))
    assert embeds_anew(run)


def test_embedding_cache_is_bounded_and_survives_damage(tiny_run, own_cache, monkeypatch):
    model, records = reid_jax.load(tiny_run), open_dataset(DEMO).splits["query"]
    monkeypatch.setattr(embedding_cache, "MAX_BYTES", 2.5 * 4 * 128 * 4)
    for start in range(4):
        expected = embedding_cache.cached_embeddings(model, records[start : start + 4], False)
    entries = list((own_cache / "embeddings").iterdir())
    assert len(entries) == 2
    for path in entries:
        path.write_bytes(path.read_bytes()[:200])
    np.testing.assert_array_equal(embedding_cache.cached_embeddings(model, records[3:7], False), expected)


def test_baseline_gives_a_paired_difference(tiny_run, tmp_path):
    files = ("--output", tmp_path / "page.html", "--rankings", tmp_path / "ranks.csv", "--top-hits", 12)
    models = (tiny_run, "--all-steps", "--baseline", f"{tiny_run}@20")
    baseline, result = reid_json("evaluate", *models, "--on", DEMO, *files)
    rows = list(csv.DictReader((tmp_path / "ranks.csv").read_text().splitlines()))
    before, after = ([row for row in rows if row["step"] == step] for step in ("20", "40"))
    assert [row["query"] for row in after] == open_dataset(DEMO).splits["query"].name.tolist() and after[0]["hit12"]
    assert np.mean([float(row["ap"]) for row in after]) == pytest.approx(result["map"])
    won = sum(new["hit1_is_match"] > old["hit1_is_match"] for old, new in zip(before, after, strict=True))
    page = (tmp_path / "page.html").read_text()
    assert f"@40 is right at rank 1: {won} quer" in page and 'class="pair"' in page
    assert page.count('class="map"') == page.count("<figure") == page.count("image/jpeg") / 2
    difference = result["difference"]
    assert difference["baseline_step"] == 20 and difference["map"] == pytest.approx(result["map"] - baseline["map"])
    assert difference["interval"]["map"][0] < difference["map"] < difference["interval"]["map"][1]


def test_names_stay_text_in_every_format(tiny_run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    name = "=a_b|<i>$x$&5%"
    shutil.copytree(tiny_run, name)
    write_people(tmp_path / "people/test", ["<script>", "y"])
    outputs = [f"--output=table.{suffix}" for suffix in ("json", "csv", "md", "tex", "html")]
    results = reid_json("evaluate", name, "--on", "people", *outputs)
    assert json.loads((tmp_path / "table.json").read_text()) == results
    [row] = csv.DictReader((tmp_path / "table.csv").read_text().splitlines())
    assert (row["model"], float(row["interval_map_low"])) == (f"'{name}", results[0]["interval"]["map"][0])
    assert r"=a\_b\|\<i\>\$x\$\&5%" in (tmp_path / "table.md").read_text()
    assert r"\$x\$\&5\%" in (tmp_path / "table.tex").read_text()
    page = (tmp_path / "table.html").read_text()
    assert "&lt;script&gt;" in page and "<script" not in page and "<i>" not in page


def test_report_is_self_contained_and_complete(tiny_run):
    page = (tiny_run / "report.html").read_text()
    assert all(source.startswith("data:") for source in re.findall(r'(?:src|href)="(.*?)"', page))
    for part in ("CMC curves", 'alt="loss"', "s camera", "Time to the match", "Worst failures", "image/jpeg"):
        assert part in page
    assert "mAP by camera pair" in page and "its activation map, of 2×1 cells" in page


def test_every_loss_term_is_plotted_from_where_it_begins(tmp_path):
    rows = [{"step": step, "loss": 1.0} | ({"<mine>_loss": step} if step > 600 else {}) for step in range(1, 1001)]
    (tmp_path / "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    assert re.findall(r'alt="(.*?)"', html_report([], runs={"run": tmp_path})) == ["loss", "&lt;mine&gt; loss"]
    np.testing.assert_allclose(read_log(tmp_path)["<mine>_loss"][[0, -1]], [[601, 601], [1000, 1000]], atol=1)


def test_pictures_follow_the_datasets_terms_unless_asked(tiny_run, tmp_path, own_data_dir):
    market, page = write_market(tmp_path / "market"), tmp_path / "page.html"
    reid_json("data", "prepare", "market1501", "--source", market)
    cases = (
        ("market1501", (), False),
        ("market1501", ["--pictures"], True),
        (market, ["--no-maps"], True),
        (market, ["--no-pictures"], False),
    )
    for dataset, options, pictured in cases:
        reid_json("evaluate", tiny_run, "--on", dataset, "--output", page, *options)
        assert ("image/jpeg" in page.read_text()) == pictured and "First match at rank" in page.read_text()
        assert ('class="map"' in page.read_text()) == ("--pictures" in options)


def test_score_reads_a_file(tmp_path):
    arrays, path = random_arrays(0), tmp_path / "e.npz"
    np.savez_compressed(path, **arrays, protocol="cross-tracklet", notes=np.array([{"ignored": 1}]))
    result = reid_json("score", path, "--baseline", path, "--output", tmp_path / "page.html")
    expected = reid_jax.score(**arrays, protocol="cross-tracklet")
    assert [result[metric] for metric in METRICS] == [expected[metric] for metric in METRICS]
    assert result["difference"]["interval"]["map"] == [0, 0]
    assert f"{result['queries_without_match']} queries have no match" in (tmp_path / "page.html").read_text()


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda path, arrays: None, "No such file"),
        (lambda path, arrays: path.write_text("<html>"), "not a complete .npz"),
        (lambda path, arrays: np.savez(path, **arrays | {"query_identities": np.zeros(50, object)}), "pickled"),
        (
            lambda path, arrays: np.savez(path, **{k.replace("cameras", "camids"): v for k, v in arrays.items()}),
            "_cameras",
        ),
    ],
)
def test_bad_files_get_one_message(tmp_path, write, message):
    write(tmp_path / "e.npz", random_arrays(0))
    status, out, err = reid("score", tmp_path / "e.npz", "--json")
    assert (status, out) == (1, "") and message in err and "e.npz" in err


def test_a_query_copied_into_the_gallery_does_not_match_itself(tiny_run, tmp_path):
    write_people(tmp_path / "gallery", "ab", images=2), write_people(tmp_path / "gallery", "c", images=1)
    shutil.copytree(tmp_path / "gallery", tmp_path / "query", ignore=shutil.ignore_patterns("1.png"))
    [result] = reid_jax.evaluate(tiny_run, tmp_path)
    assert (result["queries_scored"], result["queries_without_match"]) == (2, 1)


@pytest.mark.parametrize(
    ("name", "content"), [("trained_on.npz", "PK\x03\x04"), ("model.json", '{"format_version": 1}')]
)
def test_any_damage_to_one_model_spares_the_others(tiny_run, tmp_path, name, content):
    (shutil.copytree(tiny_run, tmp_path / "bad") / name).write_text(content)
    bad, good = reid_jax.evaluate([tmp_path / "bad", tiny_run], DEMO)
    assert str(tmp_path / "bad") in bad["error"] and good["map"] > 0


def test_output_never_replaces_a_manifest(tiny_run, tmp_path):
    (path := tmp_path / "list.csv").write_text("mine")
    for option in ("--output", "--rankings", "--camera-pairs"):
        assert "overwritten" in reid("evaluate", tiny_run, "--on", path, option, path)[2] and path.read_text() == "mine"
