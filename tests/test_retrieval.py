import contextlib
import dataclasses
import json
import shutil
import sqlite3
import subprocess
import sys

import jax
import numpy as np
import pytest
from helpers import reid, reid_json, write_image, write_people
from PIL import Image

import reid_jax
from reid_jax import ReidError
from reid_jax.evaluation.embeddings import Embeddings
from reid_jax.evaluation.thresholds import Comparisons
from reid_jax.retrieval.index_file import IndexFile, Items, Maker


@pytest.fixture(scope="module")
def model(tiny_run):
    return reid_jax.load(tiny_run, devices=1)


def noise(count, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (count, 32, 16, 3), np.uint8)


def filled(path, model, vectors, cameras):
    names, blank = np.arange(len(vectors)).astype(str), np.full(len(vectors), "")
    IndexFile(path).add(Items(names, names, cameras, blank, vectors), Maker(model.identifier, "", 0, model.width))
    return reid_jax.Index(path, model)


def test_two_programs_serve_any_number_of_images(model):
    model.embed(noise(1)), model.embed(noise(5))
    compiled = []
    jax.monitoring.register_event_duration_secs_listener(listener := lambda event, *_, **__: compiled.append(event))
    assert [model.embed(noise(n)).shape for n in (0, 2, 33, 70)] == [(n, model.width) for n in (0, 2, 33, 70)]
    jax.monitoring.unregister_event_duration_listener(listener)
    assert not [event for event in compiled if "compile" in event]


def test_images_as_they_come_give_the_clean_files_embedding(model, tiny_run, tmp_path):
    grey = Image.fromarray(noise(1)[0, ..., 0])
    turned = Image.Exif()
    turned[0x0112] = 6
    forms = {
        "clean.png": (grey.convert("RGB"), {}),
        "grey é.BMP": (grey, {}),
        "deep.TIFF": (Image.fromarray(np.asarray(grey).astype(np.uint16) * 257), {}),
        "zero is white.tif": (Image.fromarray(~np.asarray(grey) * np.uint16(257)), {"tiffinfo": {262: 0}}),
        "deep.png": (Image.fromarray(np.asarray(grey).astype(np.uint16) * 257), {}),
        "palette.png": (grey.convert("P"), {}),
        "alpha.webp": (grey.convert("RGBA"), {"lossless": True}),
        "print.tif": (grey.convert("CMYK"), {}),
        "turned.png": (grey.rotate(90, expand=True), {"exif": turned}),
    }
    for name, (image, options) in forms.items():
        image.save(tmp_path / name, **options)
    for clutter in ("Thumbs.db", ".DS_Store", "._clean.png", "__MACOSX/clean.png"):
        (tmp_path / clutter).parent.mkdir(exist_ok=True)
        (tmp_path / clutter).write_bytes(b"junk")
    reid_json("embed", tiny_run, tmp_path, "--out", tmp_path / "out.npz", "--devices", 1)
    stored = np.load(tmp_path / "out.npz")
    assert stored["names"].tolist() == sorted(str(tmp_path / name) for name in forms)
    with contextlib.ExitStack() as stack:
        opened = model.embed([stack.enter_context(Image.open(tmp_path / name)) for name in forms])
    for embeddings in (stored["embeddings"], opened):
        np.testing.assert_allclose(embeddings, model.embed([grey] * len(forms)), atol=1e-5)


@pytest.mark.parametrize("seed", range(3))
def test_search_is_brute_force(model, tmp_path, seed):
    rng = np.random.default_rng(seed)
    count, top, query_count = [(3, 10, 1), (700, 1, 5), (9000, 40, 300)][seed]
    gallery, queries = (rng.normal(2 * seed, 1, (n, model.width)).astype(np.float32) for n in (count, query_count))
    cameras = np.resize(["a", "b", "c"], count)
    index = filled(tmp_path / "index", model, gallery, cameras)
    cosines = queries @ gallery.T.astype(float) / np.outer(*(np.linalg.norm(v, axis=1) for v in (queries, gallery)))
    for wanted in (None, ["a", "c"], "b", None):
        allowed = np.isin(cameras, wanted) if wanted else np.ones(count, bool)
        for row, result in zip(cosines, index.search_embeddings(queries, top, wanted), strict=True):
            found, best = [int(hit["name"]) for hit in result["hits"]], np.sort(row[allowed])[::-1][:top]
            assert allowed[found].all() and len(set(found)) == len(best)
            np.testing.assert_allclose(
                [row[found], [hit["similarity"] for hit in result["hits"]]], [best] * 2, atol=2e-6
            )


def test_labels_stay_text_and_updates_show_at_once(model, tmp_path):
    index, people = reid_jax.Index(tmp_path / "index", model), [7, "007", "NA", 2**40, "<b>é"]
    paths = [write_image(tmp_path / f"{number}.png") for number in range(5)]
    assert index.add(paths, people) == index.add(paths) == len(index) == 5
    assert [r["hits"][0]["identity"] for r in index.search(paths)] == list(map(str, people))
    assert index.search([]) == []

    secret = model.embed(paths)[0].tobytes()
    assert secret in (tmp_path / "index").read_bytes()
    with pytest.raises(ReidError, match="has no 8, so nothing was removed"):
        index.remove(identities=np.array([7, 8]))
    assert reid_json("index", "remove", tmp_path / "index", paths[2], "--identity", "7") == {"removed": 2, "images": 3}
    assert {hit["identity"] for hit in index.search(paths[:1])[0]["hits"]} == {"007", str(2**40), "<b>é"}
    assert secret not in (tmp_path / "index").read_bytes()

    write_image(paths[1], seed=99)
    reid_json("index", "add", tmp_path / "index", write_people(tmp_path / "more", ["<i>"], 1), "--devices", 1)
    reid_json("search", tmp_path / "index", paths[0], "--output", tmp_path / "hits.html", "--devices", 1)
    page = (tmp_path / "hits.html").read_text()
    assert "&lt;b&gt;é" in page and "<i>" not in page and page.count("<img") == 4  # The changed file is not shown.


def test_another_model_is_refused_and_a_moved_one_is_not(model, tiny_run, tmp_path):
    run = shutil.copytree(tiny_run, tmp_path / "run")
    query, index = write_image(tmp_path / "a.png"), tmp_path / "index"
    reid_json("index", "add", index, query, "--model", run, "--devices", 1)
    for action in (("search",), ("index", "add")):
        assert "another model" in reid(*action, index, query, "--model", f"{run}@{model.step // 2}")[2]
    other = dataclasses.replace(model, preprocessing=dataclasses.replace(model.preprocessing, height=40))
    opened = reid_jax.Index(index, other)
    with pytest.raises(ReidError, match="another model"):
        opened.search([query])
    opened = reid_jax.Index(tmp_path / "replaced", other)
    opened.add([query])
    shutil.copy(index, tmp_path / "replaced")
    for _ in range(2):
        with pytest.raises(ReidError, match="another model"):
            opened.search([query])
    run = run.rename(tmp_path / "moved")
    assert "no longer at" in reid("search", index, query)[2]
    [result] = reid_json("search", index, query, "--model", run, "--devices", 1)
    assert result["hits"][0]["similarity"] == pytest.approx(1) and result["decision"] is None


def test_a_kill_during_an_update_loses_nothing(model, tmp_path):
    vectors = np.random.default_rng(0).normal(size=(50, model.width)).astype(np.float32)
    index = filled(tmp_path / "index", model, vectors, np.full(50, "a"))
    program = f"""
import os, pathlib, numpy as np
from reid_jax.retrieval.index_file import IndexFile, Items
class Dying(np.ndarray):
    def __iter__(self):
        yield from np.asarray(self)[:-1]
        os._exit(9)
file, names = IndexFile(pathlib.Path({str(tmp_path / "index")!r})), np.arange(30_000).astype(str)
file.add(Items(names, names, names, names, np.ones((30_000, {model.width}), "<f4").view(Dying)), file.maker())
"""
    assert subprocess.run([sys.executable, "-c", program]).returncode == 9
    assert (tmp_path / "index").stat().st_size > 10**7, "the kill came before anything was written"
    np.testing.assert_array_equal(IndexFile(tmp_path / "index").read().embedding, vectors)
    assert index.add(noise(1), names=["new"]) == 1 and len(index) == 51


def test_other_files_are_never_taken_for_an_index(tiny_run, tmp_path):
    image = write_image(tmp_path / "a.png")
    with contextlib.closing(sqlite3.connect(tmp_path / "other.db")) as database:
        database.execute("CREATE TABLE items (x)")
    for path, message in ((image, "not a database"), (tmp_path / "other.db", "another program's")):
        before = path.read_bytes()
        assert message in reid("index", "add", path, image, "--model", tiny_run)[2] and path.read_bytes() == before
    assert reid("search", tmp_path / "absent", image)[0] == 1 and not (tmp_path / "absent").exists()


def people_of(seed, count=150):
    """Some identities lie nearer the crowd than others, as look-alikes do."""
    rng = np.random.default_rng(seed)
    centres = 1 + rng.normal(size=(count, 12)) * rng.uniform(0.4, 1.2, (count, 1))
    vectors, identities = centres.repeat(4, 0) + 0.25 * rng.normal(size=(4 * count, 12)), np.arange(count).repeat(4)
    sides = {"embeddings": vectors, "identities": identities}
    return Embeddings.from_arrays({f"{side}_{k}": v for side in ("query", "gallery") for k, v in sides.items()})


def test_rates_are_brute_force_and_hold_on_fresh_identities():
    own = people_of(0, 40)
    found = Comparisons.of(own).calibrated(0.01)
    unit, identity = own.query / np.linalg.norm(own.query, axis=1, keepdims=True), own.query_labels.identity
    left, right = np.triu_indices(len(unit), 1)
    accepted, is_same = (unit[left] * unit[right]).sum(1) > found["threshold"] + 1e-7, identity[left] == identity[right]
    assert (found["match_pairs"], found["non_match_pairs"]) == (is_same.sum(), (~is_same).sum())
    assert found["false_match_rate"] == pytest.approx(accepted[~is_same].mean())
    assert found["miss_rate"] == pytest.approx(1 - accepted[is_same].mean())

    fresh = Comparisons.of(people_of(1, 900)).non_matches
    rates = np.array(
        [(fresh > Comparisons.of(people_of(s)).calibrated(0.01)["threshold"]).mean() for s in range(2, 42)]
    )
    assert (rates <= 0.01).mean() >= 0.85 and np.median(rates) > 0.005


def test_a_rate_that_the_data_cannot_support_is_refused():
    with pytest.raises(ReidError, match=r"240 non-matching pairs of 6 identities\. Ask for 0\.2 or more"):
        Comparisons.of(people_of(0, 6)).calibrated(1e-4)
    collapsed = dataclasses.replace(people := people_of(0), query=people.query * 0 + 1, gallery=people.query * 0 + 1)
    assert Comparisons.of(collapsed).calibrated(0.01)["miss_rate"] == 1


def test_a_calibrated_model_answers_unknown(tiny_run, tmp_path):
    run, index, known = shutil.copytree(tiny_run, tmp_path / "run"), tmp_path / "index", write_image(tmp_path / "k.png")
    command = ("calibrate", run, "--devices", 1, "--false-match-rate")
    found = reid_json(*command, "1%", "--on", "demo")
    assert found["split"] == "val" and 0 < found["false_match_rate"] < 0.01 and Image.open(found["plot"]).width > 500
    assert "cannot be measured" in reid(*command, "0.0001", "--on", "demo")[2]

    reid_json("index", "add", index, known, "--identity", "kim", "--model", run, "--devices", 1)
    results = reid_json("search", index, known, "demo/street-40", "--split", "query", "--devices", 1)
    assert (results[0]["decision"], results[0]["identity"]) == ("match", "kim")
    for result in results:
        assert (result["decision"] == "unknown") == (result["hits"][0]["similarity"] <= found["threshold"])
    assert any(result["decision"] == "unknown" and result["identity"] is None for result in results)

    earlier = reid_jax.Index(tmp_path / "earlier", f"{run}@20", devices=1)
    earlier.add([known])
    assert earlier.search([known])[0]["decision"] is None
    assert list(json.loads((run / "calibration.json").read_text())["by_model"]) == [reid_jax.load(run).identifier]


def test_calibrating_on_trained_identities_is_refused(tiny_run, tmp_path):
    from reid_jax.data.datasets import open_dataset

    records = open_dataset("demo/street-40").splits["train"]
    for name, identity, content in zip(
        records.name, records.identity, records.read_rows(records.row.tolist()), strict=True
    ):
        (tmp_path / "val" / identity).mkdir(parents=True, exist_ok=True)
        (tmp_path / "val" / identity / name).write_bytes(content)
    assert "that the model trains on" in reid("calibrate", tiny_run, "--on", tmp_path, "--false-match-rate", 0.05)[2]
