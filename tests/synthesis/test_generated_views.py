import csv
import json
import os
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import (
    assert_trees_close,
    final_variables,
    reid,
    reid_json,
    start_reid,
    tiny_config,
    write_image,
    write_people,
)
from PIL import Image, ImageFilter

from reid_jax import ReidError
from reid_jax.data.datasets import open_dataset
from reid_jax.data.geometry import UNIT_SQUARE, warped
from reid_jax.data.images import Resize
from reid_jax.studies import Modification
from reid_jax.synthesis.cyclegan_run import CycleGanTask, DomainSampler
from reid_jax.synthesis.domains import Domains, open_domains
from reid_jax.synthesis.fidelity import COLLAPSED_BELOW, change, distances_to_truth
from reid_jax.synthesis.generating import write_generated
from reid_jax.synthesis.imported import Imported
from reid_jax.synthesis.scenarios import Embedded, match_within_settings
from reid_jax.synthesis.translators import Copy, Warp, load_generator
from reid_jax.training.components import data_of

DATA, VIEWS, RESIZE = "demo_blocks/40-24", Domains("view", "C", "RL"), Resize(16, 32)
SMALL = {"data.height": 16, "data.width": 32, "epochs": 2, "batch_size": 2}
SMALL_GAN = {"width": 4, "blocks": 1}
GAN = SMALL | {f"generator.{k}": v for k, v in SMALL_GAN.items()} | {"discriminator.width": 4, "discriminator.pool": 5}


def settings(values):
    return [f"--config.{key}={value}" for key, value in values.items()]


def train_gan(workdir, *data, **changes):
    sources = [argument for name in data or [DATA] for argument in ("--data", name)]
    return reid(
        "train", "cyclegan-demo", "--workdir", workdir, "--devices", 1, *sources, *settings(GAN | changes), "--json"
    )


@pytest.fixture(scope="module")
def gan(tmp_path_factory):
    status, out, err = train_gan(workdir := tmp_path_factory.mktemp("gan"))
    assert status == 0, err
    assert [row["images"] for row in json.loads(out)] == ["generator", "copy"]
    return workdir


def rows_of(manifest):
    return list(csv.DictReader(manifest.read_text().splitlines()))


def test_resume_restores_the_pool_and_the_discriminators(gan, tmp_path, monkeypatch):
    step = CycleGanTask.step

    def dying(self, state, batch, number):
        if number == self.steps_per_epoch + 3:
            raise ReidError("killed")
        return step(self, state, batch, number)

    with monkeypatch.context() as patch:
        patch.setattr(CycleGanTask, "step", dying)
        assert train_gan(tmp_path)[0] == 1
    assert "resuming from step" in train_gan(tmp_path)[2]
    assert_trees_close(final_variables(tmp_path), final_variables(gan))
    assert [path.name for path in sorted(tmp_path.glob("samples/*"))] == ["epoch-0001.png", "epoch-0002.png"]


def test_translate_keeps_identity_view_and_source(gan, tmp_path):
    summary = reid_json("translate", gan, DATA, "--out", tmp_path / "made", "--devices", 1)
    sources = VIEWS.sides(open_dataset(DATA).splits["train"])[0]
    rows = rows_of(tmp_path / "made/manifest.csv")
    assert summary["images"] == len(rows) + summary["collapsed"] == len(sources)
    assert all(row["view"] == "RL" and row["source"].startswith(f"{row['identity']}_C_") for row in rows)
    expected = load_generator(gan, devices=1).translate(sources[sources.name == rows[-1]["source"]].decode(RESIZE))
    np.testing.assert_array_equal(Image.open(tmp_path / "made" / rows[-1]["path"]), expected[0])
    assert "is not empty" in reid("translate", gan, DATA, "--out", tmp_path / "made")[2]

    reid_json("translate", gan, DATA, "--out", tmp_path / "back", "--reverse", "--split", "test", "--devices", 1)
    assert {(row["view"], row["split"]) for row in rows_of(tmp_path / "back/manifest.csv")} == {("C", "test")}


def test_copies_are_counted_shown_and_left_out(tmp_path):
    class Lazy(Copy):
        def run(self, batches):
            return (np.where(b.mean((1, 2, 3), keepdims=True) < 85, b, b[:, ::-1]) for b in batches)

    sources = VIEWS.sides(open_dataset(DATA).splits["train"])[0]
    summary = write_generated(Lazy(RESIZE, VIEWS), sources, "train", tmp_path / "made", COLLAPSED_BELOW)
    assert summary["collapsed"] == len(sources) / 2
    assert {row["camera"] for row in rows_of(tmp_path / "made/collapsed.csv")} == {"0"}
    assert {row["camera"] for row in rows_of(tmp_path / "made/manifest.csv")} == {"1"}
    assert (tmp_path / "made/report.html").read_text().count("<img") == 2


@pytest.mark.parametrize("gain", [1.0, 0.1])
def test_a_soft_or_noisy_copy_is_a_copy_however_dark(gain):
    images = (open_dataset("demo_blocks/10-160").splits["train"][:2].decode(Resize(160, 320)) * gain).astype(np.uint8)
    soft = np.stack([Image.fromarray(image).filter(ImageFilter.GaussianBlur(1)) for image in images])
    noisy = (images + np.random.default_rng(0).normal(0.5, 8 * gain, images.shape)).clip(0, 255).astype(np.uint8)
    assert max(*change(images, soft), *change(images, noisy)) < COLLAPSED_BELOW
    assert min(change(images, images[:, ::-1])) > 2 * COLLAPSED_BELOW


def test_generated_images_join_their_sources_identities_and_never_leak(tmp_path):
    dataset = open_dataset(DATA)
    train, everything = dataset.splits["train"], VIEWS.sides(dataset.all_records())[0]
    write_generated(Copy(RESIZE, VIEWS), everything, "train", tmp_path / "made", 0)
    manifest = str(tmp_path / "made/manifest.csv")

    data = data_of(tiny_config(data__train=(DATA, manifest), validation__held_out=0.3, validation__every_epochs=1))
    [source], held_out = data.mixture.sources, data.validation[0].query.identities()
    assert data.mixture.labels.class_count == len(train.identities()) - len(held_out)
    assert np.unique_counts(source.records.identity).counts.tolist() == [12] * data.mixture.labels.class_count
    with pytest.raises(ReidError, match="would test on"):
        data_of(tiny_config(data__train=(manifest,))).trained_on().refuse_leak(dataset.test_set())

    again = open_dataset(manifest).splits["train"]
    write_generated(Copy(RESIZE, VIEWS.reversed()), again, "train", tmp_path / "back", 0)
    mixture = data_of(tiny_config(data__train=(DATA, manifest, str(tmp_path / "back/manifest.csv")))).mixture
    assert np.bincount(mixture.labels.identity).tolist() == [14] * len(train.identities())


def test_whom_a_generator_saw_counts_as_trained_on(tmp_path):
    for folder in ("a/train", "a/test", "b"):
        write_people(tmp_path / folder, [f"{folder[-1]}{number}" for number in range(12)], 2)
    assert train_gan(tmp_path / "run", tmp_path / "a", tmp_path / "b", epochs=1)[0] == 0
    reid_json("translate", f"{tmp_path}/run@12", tmp_path / "a", "--out", tmp_path / "made", "--devices", 1)
    learnt = data_of(tiny_config(data__train=(str(tmp_path / "made/manifest.csv"),))).trained_on()
    assert {row["identity"] for row in rows_of(tmp_path / "made/manifest.csv")} == {f"n{n}" for n in range(12)}
    assert learnt.leaked_identities(open_dataset(tmp_path / "a").test_set()) == []
    with pytest.raises(ReidError, match="would test on"):
        learnt.refuse_leak(open_dataset(tmp_path / "b").test_set())


def test_two_plain_folders_with_pairs(tmp_path):
    for folder in ("day", "night"):
        for name in ("=1+1", "b", "sub/c", folder):
            write_image(tmp_path / folder / f"{name}.png")
    data = open_domains([str(tmp_path / "day"), str(tmp_path / "night")], "", "")
    names = np.concatenate([side.name for side in data.sides])
    for day, night in names[DomainSampler(data, 1, paired=True).one_pass(np.random.default_rng(0))[:, 0]]:
        assert day.replace("/day/", "/night/") == night

    assert train_gan(tmp_path / "run", tmp_path / "day", tmp_path / "night")[0] == 0
    reid_json("translate", tmp_path / "run", tmp_path / "day", "--out", tmp_path / "made", "--devices", 1)
    assert "'=1+1" in [row["identity"] for row in rows_of(tmp_path / "made/manifest.csv")]
    assert "=1+1" in open_dataset(tmp_path / "made/manifest.csv").splits["train"].identity


def test_cameras_are_domains_too():
    source, target = open_domains(["demo/street-40"], "camera=1", "camera=4").sides
    assert (set(source.camera), set(target.camera)) == ({"1"}, {"4"})
    assert set(source.identity) <= set(open_dataset("demo/street-40").splits["train"].identity)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"data.target": "view=RX"}, "Its views are: C, L, R, RL, RR"),
        ({"data.target": "camera=1"}, "Name two views"),
        ({"data.width": 30}, "multiples of 4"),
        ({"model.backbone": "resnet18"}, "Unknown config key"),
        ({"task": "reid"}, "cannot change"),
    ],
)
def test_mistakes_are_explained(tmp_path, changes, message):
    assert message in train_gan(tmp_path, **changes)[2]


def test_models_of_another_task_are_explained(gan, tiny_run, tmp_path):
    assert "holds a cyclegan model" in reid("evaluate", gan, "--on", DATA)[2]
    assert "holds a reid model" in reid("translate", tiny_run, DATA, "--out", tmp_path / "out")[2]
    assert "was reid, now cyclegan" in train_gan(shutil.copytree(tiny_run, tmp_path / "run"))[2]
    people = write_people(tmp_path / "people", "abcdefgh")
    assert "Its views are: none" in train_gan(tmp_path / "other", people)[2]


def test_warp_puts_corners_where_it_is_told_and_beats_the_copy():
    image = Image.fromarray(
        np.uint8([[[255, 0, 0], [0, 255, 0]], [[9, 9, 9], [0, 0, 255]]]).repeat(50, 0).repeat(50, 1)
    )
    corners = np.array([[20, 10], [90, 30], [80, 70], [5, 95]], float)
    result = warped(image, corners, (100, 100), (1, 2, 3))
    for corner, original in zip(corners, UNIT_SQUARE, strict=True):
        inward = np.sign(corners.mean(0) - corner) * 4
        assert result.getpixel(tuple(corner + inward)) == image.getpixel(tuple(original * 99))
        assert result.getpixel(tuple(corner - inward)) == (1, 2, 3)

    held_out, warp = (
        open_dataset(DATA).test_set().records,
        Warp.fitted(RESIZE, open_domains([DATA], "view=C", "view=RL")),
    )
    copy, fitted = (distances_to_truth(way, held_out).distances.mean() for way in (Copy(RESIZE, VIEWS), warp))
    assert fitted < 0.7 * copy
    assert distances_to_truth(warp, held_out, written=VIEWS.sides(held_out)[0]).distances.mean() == copy


def test_scenarios_rank_within_a_lighting_as_brute_force_does():
    rng = np.random.default_rng(0)
    gallery, query = (
        Embedded(r, rng.normal(size=(len(r), 3))) for r in VIEWS.sides(open_dataset(DATA).splits["train"])
    )
    ranks = []
    for vector, identity, camera in zip(query.vectors, query.records.identity, query.records.camera, strict=True):
        own = gallery[gallery.records.camera == camera]
        order = np.argsort(-own.vectors @ vector / np.linalg.norm(own.vectors, axis=1))
        ranks.append(own.records.identity[order].tolist().index(identity) + 1)
    expected = [100 * np.mean(np.array(ranks) <= rank) for rank in range(1, 6)]
    assert match_within_settings(VIEWS, gallery, query).cmc(5) == pytest.approx(expected)


def test_modified_images_are_cropped_to_one_shape_and_blurred():
    for size in ((400, 200), (300, 300)):
        noise = np.random.default_rng(0).integers(0, 256, (*size[::-1], 3), np.uint8)
        noise[:, :20] = 255
        modified = np.asarray(Modification()(Image.fromarray(noise)))
        assert modified.shape == (384, 653, 3) and modified[:, 100:].std() < 0.25 * noise.std()
        assert (modified[:, 0].mean() > 200) == (size == (300, 300))


def test_a_generated_image_is_cropped_as_its_source_is():
    source = Image.fromarray(np.uint8(np.linspace(0, 255, 170)[None, :, None].repeat(100, 0).repeat(3, 2)))
    stretched, modify = source.resize((256, 128)), Modification()
    assert np.abs(np.asarray(modify(stretched, source), float) - modify(source)).max() <= 2
    assert np.abs(np.asarray(modify(stretched), float) - modify(source)).max() > 10


def test_a_wrong_gain_costs_nothing_at_the_true_brightness():
    class Dimming(Copy):
        def run(self, batches):
            return (batch // 2 for batch in batches)

    records = open_dataset(DATA).test_set().records
    copy, dim = (distances_to_truth(way(RESIZE, VIEWS), records) for way in (Copy, Dimming))
    assert dim.distances.mean() > 1.3 * copy.distances.mean()
    assert dim.at_true_brightness == pytest.approx(copy.at_true_brightness, abs=0.5)


def test_the_demos_unpaired_generator_beats_a_copy(tmp_path):
    optimised = os.environ | {"XLA_FLAGS": ""}  # It runs for far longer than it compiles.
    shrunk = settings({"epochs": 2, "batch_size": 4, "precision": "float32", "data.height": 16})
    arguments = ("--workdir", tmp_path, *shrunk, "--config.data.width=32", "--json")
    process = start_reid("train", "cyclegan-demo", *arguments, env=optimised)
    generator, copy = json.loads(process.communicate()[0])
    assert generator["distance_to_truth"] < copy["distance_to_truth"]


def test_warehouse_study_end_to_end(tmp_path):
    (study := tmp_path / "study.py").write_text(
        "import dataclasses\nfrom reid_jax.studies import load_study\n"
        "def get_study():\n"
        "    demo = load_study('warehouse-demo')\n"
        "    small = dataclasses.replace(demo.modification, height=32)\n"
        "    return dataclasses.replace(demo, generators={'<gan>': 'cyclegan-demo'}, seeds=(0,), modification=small)\n"
    )
    changes = {k if k in SMALL else f"generator:{k}": v for k, v in GAN.items()} | {"data.train": DATA}
    changes |= {"reid:batch_size": 16, "reid:epochs": 1, "classifier:epochs": 4, "classifier.hidden": 16}
    # Generated elsewhere: the true views, but for two that are missing.
    source, target = VIEWS.sides(open_dataset(DATA).test_set().records)
    (elsewhere := tmp_path / "elsewhere").mkdir()
    for own, other in VIEWS.pairs(source, target)[2:]:
        next(target[[other]].pictures())[0].save(elsewhere / source.name[own].replace(".jpg", ".png"))
    command = ("study", study, "--workdir", tmp_path / "study", "--devices", 1, *settings(changes))
    assert "is named like its source" in reid(*command, "--generated", write_people(tmp_path / "wrong", "ab"))[2]
    command += ("--generated", elsewhere)
    assert {run["state"] for run in reid_json(*command, "--report-only")["runs"]} == {"to do"}
    results = reid_json(*command)
    fidelity, perspective, scenarios, benefit = (section["rows"] for section in results["sections"])
    _, imported, copy, warp = fidelity
    assert (imported["collapsed"], copy["collapsed"], warp["collapsed"]) == (2, len(source), 0)
    assert imported["distance"] < 0.3 * copy["distance"]
    assert [row["count"] for row in perspective if row["images"] == str(elsewhere)] == [len(source) - 2]
    perfect = [r for r in scenarios if (r["gallery → query"], r["queries"]) == ("RL → generated RL", str(elsewhere))]
    assert perfect[0]["count"] == len(source) - 2 and perfect[0]["rank-1"] > 90
    assert all(row["rank-1 among all"] <= row["rank-1"] + 1e-9 for row in scenarios)
    assert any(row["rank-1 among all"] < row["rank-1"] for row in scenarios)
    accuracy = {(row["images"], row["meant as"]): row["accuracy"] for row in perspective}
    assert accuracy["real", "RL"] > 90 and accuracy["copy", "RL"] < 10
    copied = [row for row in scenarios if (row["gallery → query"], row["queries"]) == ("C → generated RL", "copy")]
    assert [row["method"] for row in copied] == ["plain", "cropped", "blurred", "modified"]
    assert copied[0]["rank-1"] == pytest.approx(100) and len(benefit) == 4
    for row in benefit[1:]:
        assert row["mAP gain"] == pytest.approx(row["mAP"] - benefit[0]["mAP"])
        assert row["95% interval"][0] <= row["mAP gain"] <= row["95% interval"][1]
    page = (tmp_path / "study/report.html").read_text()
    assert page.count('alt="loss"') == 3 and "image/png" in page and "<gan>" not in page
    reports = [(tmp_path / "study" / link).read_text() for link in re.findall(r'href="(runs/.*?)"', page)]
    assert len(reports) == len(results["runs"]) and 'alt="cycle loss"' in reports[0] and "CMC curves" in reports[-1]
    assert f"{benefit[0]['mAP']}" in (tmp_path / "study/table-4.csv").read_text()

    status, out, err = reid(*command, "--json")
    assert json.loads(out) == results and "training" not in err and status == 0


def test_the_real_study_says_what_it_lacks(tmp_path, own_data_dir):
    results = reid_json("study", "warehouse", "--workdir", tmp_path)
    assert "zenodo.org" in results["missing"]["pallet_block502/paper"] and not own_data_dir.exists()
    assert {run["state"] for run in results["runs"]} == {"lacks data"}
    assert "cannot be split" in reid("study", "warehouse", "--workdir", tmp_path, "--part", "0/2")[2]


@pytest.mark.parametrize("name", ["{}.png", "images/{}.png", "{}_fake_B.png", "{}.jpg.png", "translate"])
def test_generated_folders_as_generators_write_them(tmp_path, name):
    source, target = VIEWS.sides(open_dataset(DATA).test_set().records)
    pairs = VIEWS.pairs(source, target)[:3]
    source, truth = source[pairs[:, 0]], target[pairs[:, 1]].decode(RESIZE)
    if name == "translate":
        truth = Flip(RESIZE, VIEWS).translate(source.decode(RESIZE))
        write_generated(Flip(RESIZE, VIEWS), source, "test", tmp_path / "made", 0.0)
    else:
        for own, pixels in zip(source.name, truth, strict=True):
            (path := tmp_path / "made" / name.format(Path(own).stem)).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(path)
    [(_, outputs)] = Imported(RESIZE, VIEWS, tmp_path / "made").translate_records(source)
    np.testing.assert_array_equal(outputs, truth)


class Flip(Copy):
    def run(self, batches):
        return (batch[:, ::-1] for batch in batches)


def test_a_generators_inputs_and_strips_are_refused(tmp_path):
    source = VIEWS.sides(open_dataset(DATA).test_set().records)[0][:1]
    path, imported = tmp_path / Path(source.name[0]).name, Imported(RESIZE, VIEWS, tmp_path)
    path.write_bytes(next(iter(source.read_rows(source.row.tolist()))))
    with pytest.raises(ReidError, match="the sources themselves"):
        imported.paths(source)
    Image.fromarray(np.tile(np.asarray(Image.open(path)), (1, 3, 1))).save(path)
    with pytest.raises(ReidError, match="several images in a row"):
        imported.paths(source)
