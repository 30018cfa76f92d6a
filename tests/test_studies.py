import json
import shutil

import dataset_trees as trees
import filelock
import numpy as np
import pytest
from helpers import reid, reid_json, tiny_config, write_market, write_people

import reid_jax
from reid_jax import ReidError
from reid_jax.config.recipes import bundled
from reid_jax.reports.study import as_text
from reid_jax.studies import Best, Counts, DomainMap, Row, Study, Table, load_study, running
from reid_jax.studies.planning import Plan

A, B, TARGET = "demo/park-20", "demo/mall-20", "demo/fog-20"


def source(*names, **options):
    return Row("+".join(names), {"data.train": names}, **options)


def small_study(*sections, **options):
    return Study("Small", tiny_config(epochs=1, data__pool_splits=True), sections, **options)


@pytest.fixture
def trained(monkeypatch):
    """The folders that have been trained."""
    folders = []
    monkeypatch.setattr(
        running,
        "train",
        lambda config, folder, **options: folders.append(folder) or reid_jax.train(config, folder, devices=1),
    )
    return folders


def test_study_shares_runs_repeats_seeds_resumes_and_lists_what_is_missing(tmp_path, trained):
    rows = [source(A, published={TARGET: (12.3, 45.6)}), source(B), source(A, "ltcc")]
    study = small_study(
        Counts("Counts", [A, "ltcc"], {A: (1, 2, 3)}),
        Table("First", [TARGET, "cuhk01"], [*rows, Best("best", rows[:2]), Best("unknown", rows)], plot=True),
        Table("Second", [TARGET, "demo/dusk-20"], [source(A)], average=True),
        DomainMap("Map", [A, B, TARGET], source(A), images_each=20),
        seeds=(0, 1),
    )
    assert not reid_jax.study(study, tmp_path, part=(1, 2))["sections"] and not (tmp_path / "report.html").exists()
    assert len(trained) == 2 and all("seed1" in folder.name for folder in trained)
    assert reid_jax.study(study, tmp_path, report_only=True)["sections"][1]["rows"][0]["measured"][TARGET] is None
    results = reid_jax.study(study, tmp_path)
    assert len(trained) == 4 and [run["state"] for run in results["runs"]] == ["done"] * 4 + ["lacks data"] * 2
    assert results["missing"].keys() == {"ltcc", "cuhk01"}

    counts, first, second, _ = results["sections"]
    assert [row["measured"] for row in counts["rows"]] == [{"images": 240, "identities": 20, "cameras": 6}, None]
    a, b, lacking, best, unknown = (row["measured"][TARGET] for row in first["rows"])
    for figure, ap in (("map", "step"), ("map_trapezoid", "trapezoid")):
        maps = [result["map"] for result in reid_jax.evaluate(a["runs"], TARGET, ap=ap)]
        assert (a[figure], a["spread"][figure]) == pytest.approx((np.mean(maps), np.std(maps, ddof=1)))
    assert best["map"] == max(a["map"], b["map"]) and lacking is None and unknown is None
    cells = second["rows"][0]["measured"]
    assert cells["average"]["map"] == pytest.approx((a["map"] + cells["demo/dusk-20"]["map"]) / 2)

    text, page = as_text(results), (tmp_path / "report.html").read_text()
    assert "12.3 / 45.6" in text and f"{a['rank1']:.1f}±" in text and "Missing ltcc. Sign the agreement" in text
    assert page.count("data:image/svg") == len(list(tmp_path.glob("figure-*.svg"))) == 2
    moved = shutil.copytree(tmp_path, tmp_path.with_name("moved-study"))
    assert as_text(reid_jax.study(study, moved)) == text and len(trained) == 4


def test_training_on_a_targets_identities_is_refused_before_any_run(tmp_path, trained):
    with pytest.raises(ReidError, match=r"The row 'demo/fog-20'.*trains on"):
        reid_jax.study(small_study(Table("", [TARGET], [source(A), source(TARGET)])), tmp_path)
    assert not trained


def test_order_of_sources_is_no_difference_but_changed_data_is(tmp_path):
    people = write_people(tmp_path / "people/train", "abcd").parent
    study = small_study(Table("", [TARGET], [source(A, str(people)), source(str(people), A)]))
    [before] = Plan(study, tmp_path, {}).runs
    write_people(people / "train", "e")
    assert Plan(study, tmp_path, {}).runs[0].folder != before.folder


def test_own_sweep_goes_on_past_a_failed_run_and_one_in_progress(tmp_path):
    (path := tmp_path / "sweep.py").write_text(f"""
from reid_jax.studies import Row, Study, Table

def get_study():
    rows = [Row(f"<rate> {{rate}}", {{"optimizer.learning_rate": rate}}) for rate in (1e30, 1e-3, 2e-3)]
    return Study("Sweep", "demo", [Table("Rates", ["{A}"], rows, split="val")])
""")
    settings = {"data.train": A, "epochs": 1, "batch_size": 16, "data.height": 32, "data.width": 16}
    arguments = (
        "study",
        path,
        "--workdir",
        tmp_path,
        "--devices",
        1,
        *(f"--config.{k}={v}" for k, v in settings.items()),
    )
    busy = tmp_path / reid_json(*arguments, "--report-only")["runs"][2]["folder"]
    busy.mkdir()
    with filelock.FileLock(busy / ".lock"):
        status, out, err = reid(*arguments, "--json")
    assert status == 1 and "1 of 3 runs failed" in err
    assert [run["state"] for run in json.loads(out)["runs"]] == ["failed", "done", "to do"]
    page = (tmp_path / "report.html").read_text()
    assert "&lt;rate&gt;" in page and "not finite" in page and "epochs=1" in page and "On the val split" in page


@pytest.mark.parametrize(("name", "run_count"), [("cross-domain", 14), ("generalisation", 7)])
def test_bundled_studies_without_data_list_it_and_download_nothing(name, run_count, tmp_path, own_data_dir):
    results = reid_json("study", name, "--workdir", tmp_path / "study")
    assert [run["state"] for run in results["runs"]] == ["lacks data"] * run_count
    assert "reid data prepare viper" in results["missing"]["viper"] and not own_data_dir.exists()


def test_recommended_splits_keep_cuhk02_away_from_cuhk03():
    assert set(bundled("study")) == {
        "cross-domain",
        "cross-domain-demo",
        "deepchange",
        "deepchange-demo",
        "generalisation",
        "warehouse",
        "warehouse-demo",
    }
    tables = [section for section in load_study("cross-domain").sections if isinstance(section, Table)]
    unfair = [
        t.title
        for t in tables
        for row, target in t.cells()
        if target == "cuhk03" and "cuhk02" in row.changes["data.train"]
    ]
    assert [title[:7] for title in unfair] == ["Table 2", "Table 3"]  # The single-source row, and the best of those.


def test_the_demo_has_the_real_studys_shape_and_none_of_its_figures():
    real, demo = load_study("cross-domain"), load_study("cross-domain-demo")
    for theirs, ours in zip(real.sections, demo.sections, strict=True):
        if isinstance(ours, Table):
            assert len(list(ours.cells())) == len(list(theirs.cells()))
            assert all(not row.published and target.startswith("demo/") for row, target in ours.cells())


def test_the_real_study_runs_what_the_datasets_at_hand_allow(tmp_path, own_data_dir):
    for name, write in (("cuhk02", trees.cuhk02), ("cuhk03", trees.cuhk03_folders), ("market1501", write_market)):
        write(tmp_path / name)
        reid_json("data", "prepare", name, "--source", tmp_path / name)
    shrunk = {"model.backbone": "resnet10_narrow", "model.weights": "none", "data.height": 32, "data.width": 16}
    results = reid_jax.study(
        "cross-domain", tmp_path / "study", overrides=shrunk | {"epochs": 1, "batch_size": 8}, devices=1
    )
    assert sum(run["state"] == "done" for run in results["runs"]) == 3
    cuhk02 = results["sections"][1]["rows"][-1]
    assert cuhk02["measured"]["cuhk03"]["unfair"] and not cuhk02["measured"]["market1501"]["unfair"]
    assert cuhk02["measured"]["viper"] is None and cuhk02["published"]["viper"] == {"rank1": 29.5, "map": 34.1}
    assert "cuhk03 (sample)" in as_text(results) and "* is unfair" in as_text(results)


def test_a_study_overwrites_nobodys_files(tmp_path):
    (tmp_path / "runs").mkdir(), (tmp_path / "tables.md").write_text("mine")
    assert "tables.md would be overwritten" in reid("study", "generalisation", "--workdir", tmp_path)[2]


def test_other_starting_weights_under_the_same_name_make_a_new_run(tiny_run, tmp_path):
    start = shutil.copytree(tiny_run, tmp_path / "start")
    study, changes = small_study(Table("", [TARGET], [source(A)])), {"model.weights": str(start)}
    [before] = Plan(study, tmp_path, changes).runs
    shutil.rmtree(start / "checkpoints/40")
    assert Plan(study, tmp_path, changes).runs[0].folder != before.folder
