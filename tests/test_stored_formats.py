"""What earlier releases wrote must still open. Never regenerate `stored/`: add to it for a new format version.

The run's kernels are short repeating patterns, so that it compresses.
"""

import shutil
from pathlib import Path

import numpy as np
import pytest
import tensorflow_datasets as tfds

import reid_jax
from reid_jax.data.datasets import open_dataset
from reid_jax.data.samplers import IdentitySampler
from reid_jax.training.run_folder import RunFolder

STORED = Path(__file__).parent / "stored"


@pytest.fixture
def stored(tmp_path, monkeypatch):
    shutil.unpack_archive(STORED / "version1.tar.xz", tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_run_embeds_as_it_did_and_resumes(stored):
    embeddings = reid_jax.load("run").embed(sorted(stored.glob("people/test/*/*")))
    np.testing.assert_allclose(embeddings, np.load("expected.npy"), atol=1e-4)
    config = RunFolder(stored / "run").config()
    config.epochs += 1
    assert reid_jax.train(config, "run", devices=1)[0]["step"] == 2


def test_prepared_dataset_and_embeddings_open(stored, monkeypatch):
    monkeypatch.setattr(tfds.core.constants, "DATA_DIR", str(stored / "tfds"))
    result = reid_jax.score("embeddings.npz")
    assert open_dataset("ltcc").test_set().fingerprint() == result["fingerprint"]
    assert reid_jax.evaluate("run", "ltcc")[0]["map"] == result["map"]


def test_sampler_draws_the_batches_that_it_did():
    batch = next(IdentitySampler(np.arange(40) % 5, 4, 2).batches(seed=3, start=17, stop=18))
    assert batch.tolist() == [10, 5, 18, 8]
