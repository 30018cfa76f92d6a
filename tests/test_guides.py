"""The commands and programs of the two guides, as they are written, on less data and for fewer epochs."""

import importlib
import json
import re
import shlex
import shutil

import numpy as np
import pytest
from helpers import REPOSITORY, reid

import reid_jax
from reid_jax import methods
from reid_jax.data.datasets import open_dataset

SHRUNK = ["--devices=1", "--config.epochs=1", "--config.data.height=32", "--config.data.width=16"]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(REPOSITORY / "examples", "examples")
    records = open_dataset("demo").all_records()[::4]
    for name, identity, content in zip(
        records.name, records.identity, records.read_rows(records.row.tolist()), strict=True
    ):
        (tmp_path / "my_crops" / identity).mkdir(parents=True, exist_ok=True)
        (tmp_path / "my_crops" / identity / name).write_bytes(content)
    return tmp_path


def blocks(page, language):
    return re.findall(f"```{language}\n(.*?)```", (REPOSITORY / "docs" / page).read_text(), re.DOTALL)


def run_commands(page, *extra):
    added = {"train": [*SHRUNK, *extra], "study": [*SHRUNK, *extra, "--seeds=2"]}
    outputs = []
    for line in "".join(blocks(page, "bash")).replace("\\\n", "").splitlines():
        program, *arguments = shlex.split(line)
        status, out, err = reid(*arguments, *added.get(arguments[0], []))
        assert program == "reid" and status == 0, f"{line}\n{err}"
        outputs.append(out)
    return outputs


def test_from_crops_to_a_decision(folder):
    first, *_, last = sorted(folder.glob("my_crops/*/*"))
    shutil.copy(first, "visitor.jpg")
    last.rename("newcomer.jpg")
    page = "from-crops-to-a-decision.md"
    outputs = run_commands(page, "--config.model.backbone=resnet10_narrow", "--config.model.weights=none")
    assert f"visitor.jpg: match {first.parent.name}" in outputs[5]
    assert [hit["identity"] for hit in json.loads(outputs[6])[0]["hits"]] == ["Zoë"]
    assert (folder / "hits.html").read_text().count("<img") == 6 and "Zoë" not in outputs[8]

    exec(blocks(page, "python")[0], names := {})
    assert names["result"]["identity"] == first.parent.name
    exact = reid_jax.load("runs/mine", precision="float32").embed(["visitor.jpg"])
    np.testing.assert_allclose(names["exported"], exact, atol=1e-4)
    np.testing.assert_allclose(np.load("embeddings.npz")["embeddings"][0], names["embeddings"][0], atol=1e-5)


def test_from_an_idea_to_a_method(folder):
    page = "from-an-idea-to-a-method.md"
    for table in run_commands(page, "--config.batch_size=128", "--config.data.height=16", "--config.data.width=8")[:4]:
        assert re.search(r"[-+]\d+\.\d \([-+]\d+\.\d to [-+]\d+\.\d\)", table) and "4 done" in table
    assert len(list(folder.glob("runs/ideas/runs/*"))) == 10

    (folder / "mine.py").write_text(blocks(page, "python")[0])
    listed, found = (open_dataset(name).splits["train"] for name in ("mine.py:my_images", "my_crops"))
    assert (listed.name == found.name).all() and (listed.identity == found.identity).all()


def test_the_api_page_has_every_public_name_and_each_can_be_imported():
    page = (REPOSITORY / "docs/python.md").read_text()
    assert all(f"`{name}" in page for name in (*reid_jax.__all__, *methods.__all__))
    for module, names in re.findall(r"^\| `(reid_jax\.[\w.]+)` \| (.*?) \|", page, re.MULTILINE):
        assert all(hasattr(importlib.import_module(module), name) for name in re.findall(r"\w+", names))
