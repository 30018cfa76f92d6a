import csv
import json
import re
import shutil
import urllib.parse

import dataset_trees as trees
import filelock
import numpy as np
import pytest
from helpers import reid, reid_json, tiny_config, write_market, write_people

import reid_jax
from reid_jax import ReidError
from reid_jax.config.recipes import bundled
from reid_jax.data import published_extractors
from reid_jax.evaluation.embeddings import Embeddings
from reid_jax.reports.study import as_text
from reid_jax.reports.tables import rounded
from reid_jax.studies import Best, Counts, DomainMap, MatchRanks, Quoted, Row, Study, Table, engine, load_study
from reid_jax.studies.match_ranks import ranks_of_matches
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
        engine,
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
    assert best["map"] == max(a["map"], b["map"]) and lacking is None
    assert unknown == best and first["rows"][-1]["substitutes"] == [f"for {TARGET}, best of {A}, {B}"]
    cells = second["rows"][0]["measured"]
    assert cells["average"]["map"] == pytest.approx((a["map"] + cells["demo/dusk-20"]["map"]) / 2)

    text, page = as_text(results), (tmp_path / "report.html").read_text()
    assert re.search(r"published +12.3 +45.6", text)
    assert f"{a['rank1']:.1f}±" in text and "Missing ltcc. Sign the agreement" in text
    assert len(re.findall('alt="(First|Map)"', page)) == len(list(tmp_path.glob("figure-*.svg"))) == 2
    assert page.count('alt="loss"') == 3  # For each section that has runs.

    measured, published, *_ = csv.DictReader((tmp_path / "table-2.csv").read_text().splitlines())
    assert (measured["row"], measured["target"], measured["seeds"], published["map"]) == (A, TARGET, "2", "45.6")
    assert (float(measured["map"]), float(measured["map_std"])) == (a["map"], a["spread"]["map"])
    table = (tmp_path / "table-2.tex").read_text()
    assert rf"{a['map']:.1f}$\pm${a['spread']['map']:.1f}" in table and r"$\dagger$" in table
    assert table.partition("\n%")[0] in (tmp_path / "tables.tex").read_text()
    moved = shutil.copytree(tmp_path, tmp_path.with_name("moved-study"))
    assert as_text(reid_jax.study(study, moved)) == text and len(trained) == 4
    links = set(re.findall(r'href="(.*?)"', (moved / "report.html").read_text()))
    assert len(links) == 4 + 2 * 3 and all((moved / urllib.parse.unquote(link)).exists() for link in links)
    run_page = (moved / "runs" / trained[0].name / "report.html").read_text()
    assert all(part in run_page for part in (f"{A}, seed 1", "demo/dusk-20", 'alt="triplet loss"', "Worst failures"))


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
        "cross-domain-market",
        "deepchange",
        "deepchange-demo",
        "deepchange-market",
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
    for theirs, ours in zip(real.sections[:-1], demo.sections, strict=True):  # The last is all published.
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
    assert sum(run["state"] == "done" for run in results["runs"]) == 4
    cuhk02 = results["sections"][1]["rows"][-1]
    assert cuhk02["measured"]["cuhk03"]["unfair"] and not cuhk02["measured"]["market1501"]["unfair"]
    assert cuhk02["measured"]["viper"] is None and cuhk02["published"]["viper"] == {"rank1": 29.5, "map": 34.1}
    assert "cuhk03 (sample)" in as_text(results) and "* is unfair" in as_text(results)

    # Without Duke, the summaries and averages are of what is at hand, and say so.
    assert cuhk02["published"]["average"]["rank1"] == pytest.approx((53.5 + 36.2) / 2)
    assert cuhk02["measured"]["average"]["map"] == pytest.approx(
        np.mean([cuhk02["measured"][target]["map"] for target in ("market1501", "cuhk03")])
    )
    best, largest = results["sections"][2]["rows"][-2:]
    assert best["measured"]["market1501"] and best["substitutes"]
    assert largest["measured"]["market1501"] and "for market1501, only cuhk02, cuhk03" in largest["substitutes"]
    assert "53.5 / – / 24.9" in as_text(results)  # Published mAP stands beneath the trapezoid's alone.
    assert len(results["sections"][-1]["rows"]) == 29


def test_rows_that_lack_a_download_are_named_first_and_a_substitute_is_marked(tmp_path, monkeypatch, caplog, served):
    address, _ = served
    monkeypatch.setattr(published_extractors, "FOREST_ADDRESS", f"{address}/absent.yml.gz")
    rows = [
        Row("no forest", {"data.train": A, "model.modalities": "edges", "data.edges": "forest"}),
        Row("no weights", {"data.train": A, "model.weights": f"{address}/absent.pth"}),
        Row("stand-in", {"data.train": A, "model.modalities": "edges"}),
    ]
    rows.append(Row("a mistyped file " + "with a long name " * 3, {"data.train": A, "model.weights": "./absent.pth"}))
    table = Table("Edges", [TARGET], rows, originals={"edges": "structured forest"})
    with caplog.at_level("INFO", "reid_jax"):
        results = reid_jax.study(small_study(table, MatchRanks("Ranks", rows[2], TARGET)), tmp_path, devices=1)
    assert [run["state"] for run in results["runs"]] == ["cannot run", "cannot run", "done", "cannot run"]
    assert "\\n" not in as_text(results)
    said = "\n".join(caplog.messages)
    assert said.index("cannot run no forest") < said.index("cannot run no weights") < said.index("run 3 of 4")
    assert "stand-in † sobel edges" in as_text(results) and (tmp_path / "figure-2.svg").exists()


def test_a_study_overwrites_nobodys_files(tmp_path):
    (tmp_path / "runs").mkdir(), (tmp_path / "tables.md").write_text("mine")
    assert "tables.md would be overwritten" in reid("study", "generalisation", "--workdir", tmp_path)[2]
    quoted = Quoted(r"50% \input{x}", ["=name", "λ"], [["[a_b] & c", "$1"]])
    reid_jax.study(small_study(quoted, quoted), folder := tmp_path / "study")
    assert (folder / "table-2.csv").read_text().startswith("'=name,λ")
    document = (folder / "tables.tex").read_text()
    assert all(part in document for part in (r"50\% \textbackslash{}input\{x\}", r"$\lambda$", r"{[}a\_b] \& c"))
    reid_jax.study(small_study(quoted), folder)
    assert (folder / "table-1.csv").exists() and not (folder / "table-2.csv").exists()
    (folder / "table-2.csv").write_text("mine")
    with pytest.raises(ReidError, match=r"No study wrote the table-2\.csv"):
        reid_jax.study(small_study(quoted, quoted), folder)


def test_a_deviation_joins_its_mean_in_a_table_of_views():
    assert rounded([{"mAP": 61.25, "mAP_std": 0.42}, {"mAP": 3.0}]) == [{"mAP": "61.2±0.4"}, {"mAP": "3.0"}]


def test_other_starting_weights_under_the_same_name_make_a_new_run(tiny_run, tmp_path):
    start = shutil.copytree(tiny_run, tmp_path / "start")
    study, changes = small_study(Table("", [TARGET], [source(A)])), {"model.weights": str(start)}
    [before] = Plan(study, tmp_path, changes).runs
    shutil.rmtree(start / "checkpoints/40")
    assert Plan(study, tmp_path, changes).runs[0].folder != before.folder


def test_ranks_of_matches_by_brute_force():
    rng = np.random.default_rng(0)
    query, gallery = rng.normal(size=(6, 4)), rng.normal(size=(40, 4))
    arrays = {"query_embeddings": query, "query_identities": np.arange(6) % 3 + 1, "query_cameras": np.zeros(6, int)}
    arrays |= {"gallery_embeddings": gallery, "gallery_identities": np.arange(40) % 3 + 1, "gallery_cameras": [1] * 40}
    order = np.argsort(-query @ (gallery / np.linalg.norm(gallery, axis=1, keepdims=True)).T)
    expected = [(np.flatnonzero(order[row] % 3 == row % 3) + 1).tolist() for row in range(6)]
    assert [ranks.tolist() for ranks in ranks_of_matches(Embeddings.from_arrays(arrays))] == expected
