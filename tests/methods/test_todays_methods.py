"""TransReID, PCL-CLIP and camera proxies: each beside its definition, and in a run."""

import dataclasses

import jax
import numpy as np
import pytest
from helpers import assert_trees_close, final_variables, labels_of, run_steps, step_of, tiny_config

import reid_jax
from reid_jax import ReidError
from reid_jax.config.checks import check
from reid_jax.config.overrides import override
from reid_jax.data.auto_augment import POLICY, auto_augmented
from reid_jax.data.datasets import open_dataset
from reid_jax.data.samplers import IdentitySampler
from reid_jax.methods import EpochStart, TermVariables
from reid_jax.methods.camera_proxies import camera_proxies, contrastive_loss
from reid_jax.methods.pcl_clip import centroid_memory
from reid_jax.models.network import Outputs
from reid_jax.storage.starting_point import starting_point
from reid_jax.training.schedule import Schedule

TRANSREID = {"model__backbone": "vit_narrow_patch8", "model__variant": "transreid", "model__neck": "none"}


def unit(x):
    return x / np.linalg.norm(x, axis=-1, keepdims=True)


def first_of(positive, negatives):
    return -np.log(np.exp(positive) / (np.exp(positive) + np.exp(negatives).sum()))


@pytest.mark.parametrize("seed", range(3))
def test_the_centroid_memory_is_rebuilt_from_means_and_follows_the_hardest_image(seed):
    rng, everything = np.random.default_rng(seed), labels_of(np.arange(20) % 5)
    method, embeddings = centroid_memory(everything, 1.0, 0.05, 0.2), rng.standard_normal((20, 8), np.float32)
    memory = np.array(method.before_epoch(EpochStart(0, everything, {}, lambda: embeddings, rng)).states["memory"])
    np.testing.assert_allclose(memory, [unit(unit(embeddings[k::5]).mean(0)) for k in range(5)], atol=1e-6)

    identities, batch = rng.integers(4, size=9), rng.standard_normal((9, 8), np.float32)
    loss = method.terms["memory"](TermVariables(state=memory), Outputs(batch, batch), labels_of(identities))
    logits = unit(batch) @ memory.T / 0.05
    assert loss.value == pytest.approx(
        np.mean([first_of(row[k], np.delete(row, k)) for row, k in zip(logits, identities, strict=True)]), 1e-4
    )
    expected = memory.copy()
    for k in set(identities):
        expected[k] = unit(0.2 * memory[k] + 0.8 * min(unit(batch)[identities == k], key=lambda x, k=k: x @ memory[k]))
    np.testing.assert_allclose(loss.state, expected, atol=1e-6)


@pytest.mark.parametrize("seed", range(3))
def test_proxies_and_the_contrastive_loss_are_their_definitions(seed):
    rng, everything = np.random.default_rng(seed), labels_of(np.arange(24) // 6)  # Proxy 2k+c is identity k, camera c.
    rows, batch = rng.choice(24, 10, replace=False), rng.standard_normal((10, 8), np.float32)
    labels, outputs, features = jax.tree.map(lambda label: label[rows], everything), Outputs(batch, batch), unit(batch)
    proxies, filled = unit(rng.standard_normal((8, 8), np.float32)), [0, 1, 2, 4, 5]
    proxies[[3, 6, 7]] = 0
    term = camera_proxies(everything, 1.0, 0.1, 0.2).terms["proxies"]
    loss = term(TermVariables(state=jax.numpy.asarray(proxies)), outputs, labels)

    def mean_loss(logits, positives, negatives):
        return np.mean([first_of(logits[p] / 0.1, logits[negatives] / 0.1) for p in positives] or 0)

    by_image = [
        mean_loss(proxies @ x, [p for p in filled if p // 2 == k], [p for p in filled if p // 2 != k])
        for x, k in zip(features, labels.identity, strict=True)
    ]
    assert loss.value == pytest.approx(np.mean(by_image), 1e-4)
    expected, own = proxies.copy(), 2 * labels.identity + labels.camera
    for proxy in set(own):
        expected[proxy] = unit(0.2 * proxies[proxy] + 0.8 * unit(features[own == proxy].mean(0)))
    np.testing.assert_allclose(loss.state, expected, atol=1e-6)

    by_image = [
        mean_loss(
            features @ features[i], [j for j in np.flatnonzero(labels.identity == k) if j != i], labels.identity != k
        )
        for i, k in enumerate(labels.identity)
    ]
    actual = contrastive_loss(1.0, 0.1).terms["contrastive"](TermVariables(), outputs, labels)
    assert actual.value == pytest.approx(np.mean(by_image), 1e-4)


def test_batches_mix_cameras_and_still_use_each_image_once():
    identities, cameras = np.arange(96) // 12, np.arange(96) // 3 % 4
    batches = IdentitySampler(identities, 32, 4, cameras).one_pass(np.random.default_rng(0))
    assert sorted(batches.ravel()) == list(range(96))
    assert all(len(set(identities[g])) == 1 and len(set(cameras[g])) == 4 for g in batches.reshape(-1, 4))


def test_auto_augment_changes_its_share_of_images_by_their_seeds_alone():
    pixels = np.random.default_rng(0).integers(40, 200, (400, 32, 16, 3), np.uint8)
    seeds = [(0, place) for place in range(400)]
    augmented = auto_augmented(pixels, 0.5, seeds)
    assert len(POLICY) == 25 and 0.3 < (augmented != pixels).any((1, 2, 3)).mean() < 0.5  # Some pairs do nothing.
    np.testing.assert_array_equal(auto_augmented(pixels[100:], 0.5, seeds[100:]), augmented[100:])


def test_the_sbs_schedule_is_flat_and_then_falls_to_fast_reids_floor():
    config = reid_jax.recipe("market1501-sbs")
    schedule = Schedule(config.optimizer.learning_rate, config.epochs, **config.schedule)
    assert [schedule(epoch) for epoch in (0, 10, 30, 45, 60)] == pytest.approx(
        [3.5e-5, 3.5e-4, 3.5e-4, 1.7535e-4, 7e-7]
    )


def test_the_new_parts_of_a_step_do_not_depend_on_the_devices_and_frozen_layers_stay():
    config = tiny_config(
        **{"model__backbone": "vit_narrow_patch8", "model__options__drop_path": 0.3},
        **{"loss__proxies__weight": 1.0, "loss__contrastive__weight": 1.0, "augment__erase_with": "noise"},
        **{
            "optimizer__name": "sgd",
            "optimizer__frozen_layers": 2,
            "optimizer__frozen_names": "blocks.2",
            "model__weights": "pretrained",
            "augment__erase": 0.5,
        },
    )
    labels, pixels = labels_of(np.arange(16) // 4), np.random.default_rng(0).integers(0, 256, (16, 32, 16, 3), np.uint8)
    (first, one, _), (_, four, _) = (
        run_steps(step_of(config, labels), {"pixels": pixels}, labels, 2, n, 0.01) for n in (1, 4)
    )
    assert_trees_close(four.terms, one.terms, 1e-3)
    assert_trees_close(four.model["batch_stats"], one.model["batch_stats"], 1e-3)
    before, after = first.model["params"]["backbone"], one.model["params"]["backbone"]
    moved = {name for name in before if not jax.tree.all(jax.tree.map(np.array_equal, before[name], after[name]))}
    assert moved == {"blocks.1", "norm"}


def test_transreid_with_a_memory_trains_loads_and_starts_a_model_for_other_cameras(tmp_path):
    config = tiny_config(**TRANSREID, loss__memory__weight=1.0, augment__auto_augment=0.5, sampler__steps_per_epoch=3)
    config.model.options = {"patch_stride": 4}
    [result] = reid_jax.train(config, tmp_path, devices=1)
    model = reid_jax.load(tmp_path, devices=1)
    assert (result["step"], model.width, model.architecture.options) == (6, 5 * 64, (("patch_stride", 4),))

    elsewhere = dataclasses.replace(model.architecture, cameras=("new/1", model.architecture.cameras[1]))
    rows = final_variables(tmp_path)["params"]["backbone"]["sie_embed"]
    start = starting_point(str(tmp_path), elsewhere, 32, 16)
    np.testing.assert_allclose(start.variables["params"]["backbone"]["sie_embed"], [rows.mean(0), rows[1]])
    without = dataclasses.replace(model.architecture, cameras=(), options=(("camera_weight", 0), ("patch_stride", 4)))
    assert "sie_embed" not in starting_point(str(tmp_path), without, 32, 16).variables["params"]["backbone"]

    # An index does not tell it the camera, which a file would not have.
    gallery, index = open_dataset("demo/street-40").test_set().gallery[:3], reid_jax.Index(tmp_path / "index", model)
    index.add(gallery)
    [result] = index.search(gallery.decode(model.preprocessing.resize)[:1], top=1)
    assert result["hits"][0]["similarity"] == pytest.approx(1, abs=1e-5)


def test_a_recipes_option_can_be_removed():
    config = reid_jax.recipe("market1501-pcl-clip")
    override(config, {"model.backbone": "dinov2_small_patch14", "model.options.projection": "none"})
    check(config)
    assert config.model.options.to_dict() == {}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model__variant": "transreid"}, "built on a ViT"),
        (TRANSREID | {"model__variant": "mgn"}, "built on a ResNet"),
        (TRANSREID | {"model__neck": "bnneck"}, "before its BNNecks"),
        (TRANSREID | {"model__modalities": "rgb,grey"}, "late fusion"),
        (TRANSREID | {"model__options__patch_strid": 4}, "Did you mean 'patch_stride'"),
        (TRANSREID | {"model__options__jigsaw": "no"}, "true or false"),
        (TRANSREID | {"model__options__drop_path": 1}, "from 0 to 0.9"),
        ({"model__variant": "mgn", "model__pooling": "gem"}, "makes its own parts"),
        (
            {"loss__contrastive__weight": 1, "sampler__images_per_identity": 1, "loss__triplet__weight": 0},
            "contrastive loss needs",
        ),
    ],
)
def test_settings_that_do_not_fit_are_explained(changes, message):
    with pytest.raises(ReidError, match=message):
        check(tiny_config(**changes))
