"""DeepChange's methods: every family, head and fusion learns, and each loss equals its definition."""

import dataclasses
import hashlib
import json
import re
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import REPOSITORY, assert_trees_close, labels_of, reid, run_steps, step_of, tiny_arguments, tiny_config

import reid_jax
from reid_jax import losses
from reid_jax.config.checks import check
from reid_jax.data.datasets import open_dataset
from reid_jax.data.images import Resize
from reid_jax.methods.reidcaps import Capsules
from reid_jax.models.backbones import BACKBONES, googlenet, inception, mobilenet
from reid_jax.models.conversion import part_of
from reid_jax.models.layers import Features
from reid_jax.models.network import Architecture, Network
from reid_jax.runtime import parallel
from reid_jax.storage import checkpoints
from reid_jax.storage.run_folder import RunFolder
from reid_jax.storage.starting_point import starting_point
from reid_jax.studies import Table, load_study
from reid_jax.training.components import build_architecture

RNG = np.random.default_rng(0)
LABELS = np.repeat(np.arange(4), 2)
TINY_STAGES = tuple(stage[:1] for stage in mobilenet.V3_SMALL[:3])
SHRUNK = {
    "resnext50_32x4d": {"depths": (1, 1, 1, 1), "width": 8, "groups": 4},
    "densenet121": {"depths": (1, 2), "growth": 8},
    "mobilenet_v2": {"stages": tuple(stage[:2] for stage in mobilenet.V2[:2])},
    "mobilenet_v3_small": {"stages": TINY_STAGES},
    "googlenet": {"stages": tuple(stage[:1] for stage in googlenet.STAGES[:2])},
    "inception_v3": {"blocks": (inception.BLOCKS[0], inception.BLOCKS[3])},
    "shufflenet_v2_x0_5": {"depths": (2,)},
    "squeezenet1_1": {"stages": ((16,), (16,))},
    "scnet50_v1d": {"depths": (1, 1), "width": 16},
    "osnet_ain_x0_25": {"widths": (16, 128), "streams": 2},
    "dinov2_small_patch14": {"width": 64, "heads": 2, "depth": 1},
    "clip_base_patch16": {"width": 64, "heads": 2, "depth": 1},
    "convnext_tiny": {"depths": (1,), "width": 16},
    "swin_tiny": {"depths": (2,), "width": 32},
}
NO_NECK = {"model__neck": "none", "loss__triplet__weight": 0.0}
METHODS = {
    "circle": {"model__head": "circle", "model__pooling": "max+average"},
    "arcface, dense neck": {"model__head": "arcface", "model__neck": "dense"},
    "pcb": NO_NECK | {"model__head": "pcb", "model__pooling": "stripes", "model__parts": 2},
    "reidcaps": NO_NECK | {"model__head": "reidcaps", "loss__capsule__weight": 1.0},
    "capsules alone": NO_NECK | {"loss__identity__weight": 0.0, "loss__capsule__weight": 1.0},
    "late fusion": {"model__modalities": "grey,edges,keypoints"},
    "early fusion": {
        "model__backbone": "vit_narrow_patch8",
        "model__modalities": "rgb,grey",
        "model__modality_weights": "1,0.3",
    },
    "centres, GeM": {"loss__centre__weight": 5e-4, "model__pooling": "gem"},
    "transreid": {
        **{"model__backbone": "vit_narrow_patch8", "model__variant": "transreid", "model__neck": "none"},
        **{"model__options__camera_weight": 0, "loss__triplet__soft": True},
    },
    "cal": {"loss__clothes__weight": 1.0, "loss__clothes__after_epochs": 0},
}


def fit(config, steps, devices=1, size=(48, 48)):
    check(config)
    config.augment.update(flip=0.0, pad=0, brightness=0.0)
    records = open_dataset("demo/street-10").splits["train"][np.repeat(np.arange(4), 2) * 12 + np.tile([0, 2], 4)]
    inputs = {"pixels": records.decode(Resize(*size)), "keypoints": np.random.default_rng(0).random((8, 18, 3), "f")}
    labels = labels_of(LABELS)
    return run_steps(step_of(config, labels, size), inputs, labels, steps, devices, rate=2e-3)


def assert_learns(config):
    first, last, history = fit(config, steps=40)

    def has_learnt(before, after):  # Decay alone moves every weight, but only towards zero.
        return (abs(after) > abs(before)).any() if before.ndim > 1 else (before != after).any()

    learnt = jax.tree.map(has_learnt, first, last)
    assert [path for path, has_moved in jax.tree.leaves_with_path(learnt) if not has_moved] == []
    assert history[-1]["accuracy"] == 1
    falls = {name: history[-1][name] / start for name, start in history[0].items() if name.endswith("loss") and start}
    assert max(falls.values()) < 0.9, falls


@pytest.mark.parametrize("name", SHRUNK)
def test_every_family_moves_all_its_parameters_and_overfits(name, monkeypatch):
    def shrunk(build, name=None, **options):
        return build(**options).clone(**SHRUNK[config.model.backbone]).copy(name=name)

    monkeypatch.setitem(
        BACKBONES, name, dataclasses.replace(BACKBONES[name], build=partial(shrunk, BACKBONES[name].build))
    )
    config = tiny_config(model__backbone=name, optimizer__weight_decay=0.0)
    assert_learns(config)


def test_no_family_is_left_out():
    def family(name):
        return getattr(BACKBONES[name].build, "func", BACKBONES[name].build)

    assert set(map(family, SHRUNK)) == set(map(family, BACKBONES))


@pytest.mark.parametrize("method", METHODS)
def test_every_method_moves_all_its_parameters_and_overfits(method):
    assert_learns(tiny_config(**METHODS[method]))


def test_capsules_learn_among_hundreds_of_classes_under_the_default_decay():
    """On a fixed map for each class. Decay on the capsules would leave the loss at a uniform guess's."""
    config = tiny_config(**METHODS["reidcaps"])
    assert config.optimizer.weight_decay == reid_jax.recipe().optimizer.weight_decay > 0
    optimizer = step_of(config, labels_of(np.arange(280))).optimizer
    capsules, maps = Capsules(280), jnp.asarray(np.random.default_rng(0).standard_normal((280, 2, 2, 16), np.float32))

    def loss(params, labels):
        return losses.capsule_margin(
            capsules.apply({"params": params["capsules"]}, Features(maps[labels]), None, True)["capsule_lengths"],
            labels,
        )

    @partial(jax.jit, compiler_options={"xla_backend_optimization_level": 2})
    def step(params, state, labels):
        return optimizer.update(params, jax.grad(loss)(params, labels), state, 0.03)

    params = {"capsules": capsules.init(jax.random.key(0), Features(maps[:1]), None, True)["params"]}
    state = optimizer.init(params)
    for labels in np.random.default_rng(0).integers(280, size=(150, 16)):
        params, state = step(params, state, labels)
    fall = losses.capsule_margin(np.zeros((1, 280)), np.zeros(1, int)) - jax.jit(loss)(params, np.arange(280))
    assert fall > 0.003  # Of the 0.012 that lengths of 0 and 1 could gain.


def test_dropout_and_the_adversary_do_not_depend_on_the_devices():
    changes = METHODS["pcb"] | METHODS["cal"] | {"optimizer__name": "sgd", "precision": "float32"}
    (_, expected, metrics), (_, actual, shared_metrics) = (
        fit(tiny_config(**changes), 1, devices) for devices in (1, 4)
    )
    assert_trees_close(shared_metrics, metrics, 1e-5)
    assert_trees_close(actual, expected, 2e-3)


def test_all_64_recipes_build():
    expected = {1: 512, 15: 1024, 23: 2208, 29: 512, 39: 512, 48: 1024, 55: 2048 + 256, 58: 3 * 2048, 64: 768}
    built, traced = {}, set()
    for number in range(1, 65):
        config = reid_jax.recipe(f"deepchange/{number}")
        check(config)
        architecture, size = build_architecture(config), (config.data.height, config.data.width)
        kind = architecture.modalities, config.model.head  # Each backbone is traced by a test of its own.
        if number in expected or kind not in traced:
            network = step_of(config, labels_of(np.arange(450)), size).network
            outputs, _ = jax.eval_shape(network.init_with_output, jax.random.key(0), network.blank_inputs())
            built[number] = outputs.embedding.shape[1]
            traced.add(kind)
    assert {number: built[number] for number in expected} == expected
    assert "1, 2, 3" in reid("train", "deepchange/65", "--workdir", "unused")[2]


def stated_rows():
    study, rows = load_study("deepchange"), []
    for row in (row for section in study.sections if isinstance(section, Table) for row in section.rows):
        config = study.config_of(row)
        letters = [modality[0].upper() for modality in config.model.modalities]
        size = [config.data.height, config.data.width]
        rows.append([config.model.neck == "bnneck", letters, size, config.batch_size, [*row.published["deepchange"]]])
    return rows


def test_rows_are_the_papers():
    """The checksum is of the paper's Tables 4 and 5, as the next test reads them."""
    assert hashlib.sha256(json.dumps(stated_rows()).encode()).hexdigest()[:16] == "e9eb37fec1905e32"


def test_rows_are_those_of_the_papers_text():
    paper = REPOSITORY.parent / "shared/papers/deepchange.txt"
    if not paper.exists():
        pytest.skip("the paper is not at hand")
    lines = [line.split("\t") for line in paper.read_text().splitlines() if re.match(r"#\d+ ", line)]
    for row, (name, modalities, size, batch_size, *scores) in zip(stated_rows(), lines, strict=True):
        assert row[:3] == ["BNNeck" in name, re.findall("[RGEK]", modalities), [*map(int, re.findall(r"\d+", size))]]
        assert row[3:] == [int(batch_size), [*map(float, scores)]]


def test_capsules_route_as_defined():
    x = RNG.normal(size=(2, 4, 2, 6)).astype(np.float32)
    outputs, variables = Capsules(3).init_with_output(jax.random.key(0), Features(x), None, False)
    params = jax.tree.map(np.float64, variables["params"])

    def squash(s):
        return s * (norm := np.linalg.norm(s, axis=-1, keepdims=True)) / (1 + norm**2)

    for image, actual in zip(x, outputs["capsule_lengths"], strict=True):
        maps = np.stack([np.tensordot(image[top : top + 2], params["primary"]["kernel"], 3) for top in (0, 2)])
        primary = squash(np.stack([part.T.ravel() for part in np.split(maps, 8, -1)], -1))
        for weights, length in zip(params["routes"], actual, strict=True):
            predictions, logits = np.einsum("id,ide->ie", primary, weights), np.zeros(64)
            for _ in range(4):
                capsule = squash(np.exp(logits) / np.exp(logits).sum() @ predictions)
                logits += predictions @ capsule
            assert length == pytest.approx(np.linalg.norm(capsule), rel=1e-4)


def test_capsule_margin_by_hand():
    lengths = np.log([[1.0, 3.0]])
    expected = (0.9987 - 0.75) ** 2 + 0.5 * (0.25 - 0.0013) ** 2
    assert losses.capsule_margin(lengths, np.array([1])) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(("ours", "theirs"), [("circle_logits", "CircleSoftmax"), ("arcface_logits", "ArcSoftmax")])
def test_margin_heads_match_fast_reid(ours, theirs, torch, peers):
    from fastreid.layers import any_softmax

    cosines = torch.tensor(RNG.uniform(-0.9, 0.99, (8, 4)), dtype=torch.float32, requires_grad=True)
    logits = getattr(any_softmax, theirs)(4, 64, 0.35)(cosines.clone(), torch.tensor(LABELS))
    (expected := torch.nn.functional.cross_entropy(logits, torch.tensor(LABELS))).backward()
    actual = jax.value_and_grad(
        lambda c: losses.smoothed_cross_entropy(getattr(losses, ours)(c, LABELS, 64, 0.35), LABELS, 0)
    )
    assert_trees_close(actual(cosines.detach().numpy()), (expected.detach().numpy(), cosines.grad.numpy()), 1e-4)


def test_clothes_adversarial_loss_by_its_definition():
    logits, owners, outfits = RNG.normal(size=(3, 5)) * 4, np.array([0, 0, 0, 1, 2]), np.array([1, 3, 0])
    total = 0
    for z, outfit in zip(np.exp(logits), outfits, strict=True):
        own = np.flatnonzero(owners == owners[outfit])
        total -= sum(
            (0.1 / len(own) + 0.9 * (c == outfit)) * np.log(z[c] / (z[c] + np.delete(z, own).sum())) for c in own
        )
    assert losses.clothes_adversarial(logits, outfits, owners[outfits, None] == owners) == pytest.approx(
        total / 3, rel=1e-5
    )


@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16, jnp.float16])
def test_gradients_are_finite_at_cosines_of_one(dtype):
    def total(cosines):
        logits = [margin(cosines, LABELS, 64, 0.35) for margin in (losses.circle_logits, losses.arcface_logits)]
        adversarial = losses.clothes_adversarial(16 * cosines, LABELS, LABELS[:, None] == np.arange(4))
        return (
            sum(losses.smoothed_cross_entropy(z, LABELS, 0.1) for z in logits)
            + adversarial
            + losses.capsule_margin(cosines, LABELS)
        )

    for value in (1.0, 0.0, -1.0):
        assert jnp.isfinite(jax.grad(total)(jnp.full((8, 4), value, dtype))).all()


def test_each_branch_starts_from_the_one_backbone(tiny_run):
    fused = Architecture("resnet10_narrow", modalities=("rgb", "grey"))
    start, source = starting_point(str(tiny_run), fused, 32, 16), reid_jax.load(tiny_run).variables
    for modality in fused.modalities:
        assert_trees_close(part_of(part_of(start.variables, "backbone"), modality), part_of(source, "backbone"))
    assert "neck" not in start.variables["params"]  # It is twice as wide now.


def test_early_fusion_is_a_weighted_sum_of_patch_tokens(tmp_path):
    plain = Architecture("vit_narrow_patch8", neck="none")
    preprocessing = starting_point("none", plain, 16, 16).preprocessing
    variables = jax.jit(Network(plain, preprocessing).initialise)(0)
    checkpoints.write(tmp_path / "checkpoints", parallel.to_host(variables), checkpoints.Progress())
    RunFolder(tmp_path).describe(plain, preprocessing, [], reid_jax.data.leaks.TrainedOn())
    fused = dataclasses.replace(plain, modalities=("rgb", "grey"), modality_weights=(0.7, 0.3))
    pixels = RNG.uniform(0, 255, (2, 16, 16, 3))
    # With equal patch embeddings, which are affine, that is the embedding of a blend.
    blend = 0.7 * pixels + 0.3 * (pixels @ [0.299, 0.587, 0.114])[..., None]
    actual = Network(fused, preprocessing).embed(
        starting_point(str(tmp_path), fused, 16, 16).variables, {"pixels": pixels}
    )
    assert_trees_close(actual, Network(plain, preprocessing).embed(variables, {"pixels": blend}), 1e-4)


def test_early_stopping_survives_a_resume_and_keeps_the_best(tmp_path, monkeypatch):
    maps = iter([10, 30, 30, KeyboardInterrupt, 20, 25])

    def validate(*_):
        if (value := next(maps)) is KeyboardInterrupt:
            raise value
        return {"map": value, "rank1": 0}

    monkeypatch.setattr("reid_jax.training.reid_run.ReidRun._validate", validate)
    config = tiny_config(epochs=50, validation__every_epochs=1, validation__patience_epochs=3)
    with pytest.raises(KeyboardInterrupt):
        reid_jax.train(config, tmp_path, devices=1)
    assert not RunFolder(tmp_path).is_finished()
    for _ in range(2):
        assert reid_jax.train(config, tmp_path, devices=1)[0]["step"] == 3 * 20
        assert RunFolder(tmp_path).is_finished() and RunFolder(tmp_path).steps()[-1] == 5 * 20


def test_cal_starts_late_and_resumes_exactly(tmp_path):
    changes = {"loss__clothes__weight": 1.0, "loss__clothes__after_epochs": 1, "schedule__decay": "steps"}
    for folder, epochs in (("whole", 3), ("parts", 2), ("parts", 3)):
        reid_jax.train(tiny_config(epochs=epochs, data__test="none", **changes), tmp_path / folder, devices=1)
    assert_trees_close(*(reid_jax.load(tmp_path / folder).variables for folder in ("parts", "whole")))
    rows = reid_jax.storage.metrics_log.read_metrics(tmp_path / "whole")
    assert [row["step"] for row in rows if "adversarial_loss" in row] == list(range(21, 61))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model__modalities": "rgb,gray"}, "Did you mean 'grey'"),
        ({"model__modalities": "keypoints"}, "needs one of"),
        ({"model__modalities": "rgb,keypoints"}, "OpenPose"),
        ({"model__modalities": "rgb,grey", "model__modality_weights": "1,0.3"}, "has no model.modality_weights"),
        ({"model__backbone": "vit_narrow_patch8", "model__modality_weights": "1,0.3"}, "each of the 1"),
        ({"model__head": "pcb"}, "model.neck to 'none'"),
        ({"model__non_local": "true"}, "has no model.non_local"),
        ({"validation__patience_epochs": 3}, "every_epochs"),
        ({"loss__clothes__weight": 1}, "after_epochs"),
    ],
)
def test_impossible_methods_are_explained(tmp_path, changes, message):
    assert message in reid(*tiny_arguments(tmp_path, **changes))[2]
