"""What earlier releases wrote must still open. Never regenerate `stored/`: add to it for a new format version.

Version 1's kernels are short repeating patterns, so that it compresses.
"""

import json
import shutil

import numpy as np
import pytest
import tensorflow_datasets as tfds
from helpers import REPOSITORY, reid

import reid_jax
from reid_jax.data.datasets import open_dataset
from reid_jax.data.leaks import TrainedOn
from reid_jax.data.samplers import IdentitySampler
from reid_jax.storage.metrics_log import read_metrics
from reid_jax.storage.run_folder import RunFolder
from reid_jax.synthesis.translators import load_generator

STORED = REPOSITORY / "tests/stored"


@pytest.fixture
def stored(tmp_path, monkeypatch, request):
    shutil.unpack_archive(STORED / f"version{getattr(request, 'param', 1)}.tar.xz", tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_run_embeds_as_it_did_and_resumes(stored):
    embeddings = reid_jax.load("run", precision="float32").embed(sorted(stored.glob("people/test/*/*")))
    np.testing.assert_allclose(embeddings, np.load("expected.npy"), atol=1e-4)
    config = RunFolder(stored / "run").config()
    config.epochs += 1
    config.precision = "float32"  # What its "auto" meant.
    assert reid_jax.train(config, "run", devices=1)[0]["step"] == 2


def test_prepared_dataset_and_embeddings_open(stored, monkeypatch):
    monkeypatch.setattr(tfds.core.constants, "DATA_DIR", str(stored / "tfds"))
    result = reid_jax.score("embeddings.npz")
    assert open_dataset("ltcc").test_set().fingerprint() == result["fingerprint"]
    assert reid_jax.evaluate("run", "ltcc")[0]["map"] == result["map"]


def test_sampler_draws_the_batches_that_it_did():
    batch = next(IdentitySampler(np.arange(40) % 5, 4, 2).batches(seed=3, start=17, stop=18))
    assert batch.tolist() == [10, 5, 18, 8]


@pytest.mark.parametrize("stored", [2], indirect=True)
def test_version_2_with_its_backbone_threshold_index_and_generator(stored):
    assert reid("trust", "run")[0] == 0
    model, images = reid_jax.load("run", precision="float32", devices=1), sorted(stored.glob("people/test/*/*"))
    np.testing.assert_allclose(model.embed(images), np.load("expected.npy"), atol=1e-4)
    index = reid_jax.Index("gallery.index", "run")
    [result], before = index.search(images[:1], cameras="gate"), index.items()
    assert (result["decision"], result["hits"][0]["identity"]) == (None, "u")  # Its threshold is for pairs.
    assert "threshold of 0.966 is for pairs" in reid("search", "gallery.index", images[0], "--model", "run")[1]
    reid_jax.calibrate("run", "people", 0.5)
    [result] = index.search(images[:1], cameras="gate")
    assert (result["decision"], result["identity"]) == ("match", "u")
    assert index.items().name.tolist() == before.name.tolist()

    made, people = open_dataset("made/manifest.csv"), open_dataset("people")
    assert made.was_generated_from(people) and len(TrainedOn.load(made.ancestry).digest) == 4
    generator = load_generator("gan", precision="float32", devices=1)
    again = generator.translate(people.splits["train"].decode(generator.resize))
    np.testing.assert_allclose(again, made.splits["train"].decode(generator.resize).astype(int), atol=1)
    for run in ("run", "gan"):
        config = RunFolder(stored / run).config()
        config.epochs += 1
        reid_jax.train(config, run, devices=1)
        assert len(RunFolder(stored / run).steps()) == 2


@pytest.mark.parametrize("stored", [2], indirect=True)
def test_index_of_version_2_keeps_its_operating_point(stored):
    shutil.unpack_archive(STORED / "index2.tar.xz", stored, filter="data")
    assert reid("trust", "run")[0] == 0
    index = reid_jax.Index("gallery.index", reid_jax.load("run", precision="float32", devices=1))
    assert len(index) == 12 and index.search(["people/test/u/0.png"])[0]["identity"] == "u"
    assert index.operating_point.threshold == pytest.approx(0.9729, abs=1e-4)
    index.add(["people/test/u/0.png"])  # The threshold is set anew, from the stored strangers.
    assert len(index) == 12 and index.operating_point.threshold == pytest.approx(0.9729, abs=1e-4)


@pytest.mark.parametrize("version", [2, 3])
def test_centres_and_the_clothes_classifier_resume_as_their_release_would(tmp_path, monkeypatch, version):
    shutil.unpack_archive(STORED / f"terms{version}.tar.xz", tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    config = RunFolder(tmp_path / "run").config()
    config.epochs = 2
    reid_jax.train(config, "run", devices=1)
    rows = [row for row in read_metrics(tmp_path / "run") if "loss" in row][-2:]
    for actual, expected in zip(rows, json.loads((tmp_path / "next_losses.json").read_text()), strict=True):
        assert actual == pytest.approx(expected, rel=1e-3) and {"centre_loss", "clothes_loss"} < actual.keys()


@pytest.mark.parametrize("stored", [4], indirect=True)
def test_version_4_with_its_variant_options_and_cameras(stored):
    model, expected = reid_jax.load("model", precision="float32", devices=1), np.load("expected.npz")
    np.testing.assert_allclose(model.embed(expected["pixels"]), expected["embeddings"], atol=1e-4)
    assert model.identifier == expected["identifier"]
