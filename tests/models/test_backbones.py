"""Every listed backbone beside another library's."""

import dataclasses
import functools
import http.server
import re
import threading

import jax
import numpy as np
import pytest
import safetensors.numpy
from helpers import assert_same_features, assert_trees_close, labels_of, normalised, pixels_of, step_of

import reid_jax
from reid_jax import ReidError
from reid_jax.losses import smoothed_cross_entropy
from reid_jax.models.backbones import BACKBONES
from reid_jax.models.conversion import from_state_dict, to_state_dict
from reid_jax.models.layers import Compute
from reid_jax.models.network import Architecture, Network
from reid_jax.storage.starting_point import starting_point
from reid_jax.studies import load_study

UNOPTIMISED = {"xla_backend_optimization_level": 0}  # Each network runs once.
SIZES = {
    "inception": (107, 91),
    "scnet": (160, 128),
    "dinov2": (42, 42),
    "patch16": (48, 48),
    "swin": (132, 60),
    "convnext": (64, 36),
}
# These have other tensor names in torchvision than in timm.
TWICE = ("mobilenet_v2", "mobilenet_v3_small", "mobilenet_v3_large", "mnasnet1_0")
# These differ from a sibling only in their weights' names and shapes, which loading checks.
DEEPER = {
    *("vit_small_patch16", "vit_base_patch16", "deit_tiny_patch16", "deit_base_patch16", "dinov2_base_patch14"),
    *("resnet34", "convnext_base", "swin_base", "osnet_x0_25", "osnet_ain_x0_25"),
    *("resnet101", "resnet152", "resnext101_32x8d", "wide_resnet101_2", "scnet101"),
    *("densenet161", "densenet169", "densenet201", "osnet_x0_5", "osnet_x0_75", "osnet_ain_x0_5", "osnet_ain_x0_75"),
}
SCNET_NAMES = {
    r"features\.init_block\.conv\.conv": "conv1",
    r"features\.init_block\.(conv|conv3)\.bn": "bn1",
    r"features\.init_block\.conv(\d)\.(conv|bn)": lambda m: f"conv1.{3 * int(m[1]) - 3 + (m[2] == 'bn')}",
    r"features\.stage(\d)\.unit(\d+)": lambda m: f"layer{m[1]}.{int(m[2]) - 1}",
    r"body\.conv1([ab])\.(conv|bn)": r"\g<2>1_\1",
    r"body\.conv3\.(conv|bn)": r"\g<1>3",
    r"body\.conv2a\.(conv|bn)": lambda m: f"k1.{int(m[1] == 'bn')}",
    r"body\.conv2b\.down\.conv\.(conv|bn)": lambda m: f"scconv.k2.{1 + (m[1] == 'bn')}",
    r"body\.conv2b\.conv(\d)\.(conv|bn)": lambda m: f"scconv.k{int(m[1]) + 2}.{int(m[2] == 'bn')}",
    r"identity_block\.conv\.(conv|bn)\.": lambda m: f"downsample.{1 + (m[1] == 'bn')}.",
    r"identity_block\.(conv|bn)": lambda m: f"downsample.{int(m[1] == 'bn')}",
}


@pytest.mark.parametrize(
    ("name", "library"),
    [(name, None) for name, backbone in BACKBONES.items() if backbone.weights] + [(n, "torchvision") for n in TWICE],
)
def test_every_backbone_matches_another_library(name, library, torch, peers, tmp_path):
    backbone, size = BACKBONES[name], next((size for part, size in SIZES.items() if part in name), (100, 72))
    pixels = pixels_of(*size)
    images = normalised(torch, pixels, backbone.mean, backbone.std)
    model = peers.peer_of(name, size, library)
    if name not in DEEPER:
        model = peers.settle_statistics(peers.unsettle(model), images)
    tensors = {key: tensor.numpy() for key, tensor in model.state_dict().items()}
    for pattern, replacement in SCNET_NAMES.items() if name.startswith("scnet") else ():
        tensors = {re.sub(pattern, replacement, key): tensor for key, tensor in tensors.items()}
    safetensors.numpy.save_file(tensors, path := tmp_path / "weights.safetensors")
    architecture = Architecture(name, last_stride=2, neck="none")
    start = starting_point(str(path), architecture, *size)
    path.unlink()
    if name not in DEEPER:
        embed = jax.jit(Network(architecture, start.preprocessing).embed, compiler_options=UNOPTIMISED)
        with torch.no_grad():
            assert_same_features(embed(start.variables, {"pixels": pixels}), model(images))
    if "timm/" in backbone.weights:
        published = peers.timm.get_pretrained_cfg(backbone.weights.split("/")[1])
        assert (backbone.interpolation, backbone.mean, backbone.std) == (
            published.interpolation,
            published.mean,
            published.std,
        )


def test_torchvision_addresses_are_torchvisions(peers):
    study = load_study("deepchange")
    configs = [study.config_of(row).model for table in study.sections[:2] for row in table.rows]
    addresses = {(c.backbone, BACKBONES[c.backbone].weights if c.weights == "default" else c.weights) for c in configs}
    addresses = {(name, address) for name, address in addresses if "pytorch.org" in address}
    assert len(addresses) == 10
    assert addresses == {
        (name, peers.torchvision.models.get_model_weights(name).IMAGENET1K_V1.url) for name, _ in addresses
    }


def test_weights_from_an_address_are_kept_only_if_whole(torch, peers, tmp_path, own_cache):
    model = peers.peer_of("squeezenet1_1", None)
    torch.save(model.state_dict(), tmp_path / "whole.pth")
    (tmp_path / "cut.pth").write_bytes((tmp_path / "whole.pth").read_bytes()[:1000])
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()

        def start(file):
            return starting_point(
                f"http://127.0.0.1:{server.server_port}/{file}", Architecture("squeezenet1_1"), 64, 64
            )

        for file, message in (("cut.pth", "something other than"), ("absent.pth", "Cannot get.*404")):
            with pytest.raises(ReidError, match=message):
                start(file)
        start("whole.pth")
        server.shutdown()
    assert len(list((own_cache / "weights").iterdir())) == 1
    bias = start("whole.pth").variables["params"]["backbone"]["features.0"]["bias"]
    np.testing.assert_array_equal(bias, model.features[0].bias.detach())


def test_images_too_small_for_a_backbone_are_explained():
    with pytest.raises(ReidError, match="too small"):
        starting_point("none", Architecture("inception_v3"), 64, 32)


def test_pcb_scores_and_loses_as_torchreids(torch, peers):
    pixels, labels = pixels_of(112, 48), np.array([0, 3, 5])
    theirs = peers.unsettle(peers.torchreid_model("pcb_p4", 7))
    peers.settle_statistics(theirs, normalised(torch, pixels))
    theirs.training = True  # It then returns its logits, while its dropout and norms stay at rest.
    expected = torch.stack(theirs(normalised(torch, pixels)), 1)

    names = {"conv5.layers.0": "classifier.conv", "conv5.layers.1": "classifier.norm", "classifier": "classifier"}
    tensors = {
        next((n.replace(k, v) for k, v in names.items() if n.startswith(k)), f"backbone.{n}"): tensor.numpy()
        for n, tensor in theirs.state_dict().items()
        if "num_batches" not in n
    }
    network = step_of(reid_jax.recipe("market1501-pcb"), labels_of(np.arange(7)), (112, 48)).network
    network = network.clone(compute=Compute())
    variables = from_state_dict(tensors, jax.eval_shape(network.initialise, 0), "PCB")
    logits = jax.jit(network.apply, compiler_options=UNOPTIMISED)(variables, {"pixels": pixels}).logits
    assert_trees_close(np.asarray(logits), expected.detach().numpy(), 5e-4)
    parts = [
        torch.nn.functional.cross_entropy(y, torch.tensor(labels), label_smoothing=0.1) for y in expected.unbind(1)
    ]
    assert smoothed_cross_entropy(logits, labels, 0.1) == pytest.approx(sum(parts).item() / 4, 1e-4)


@pytest.mark.filterwarnings("ignore::UserWarning")  # timm's own.
@pytest.mark.parametrize(("source", "size"), [(None, (256, 128)), ((96, 48), (256, 128))])
def test_swin_resamples_its_position_biases_as_timm(source, size, torch, timm):
    resize = pytest.importorskip("timm.layers").resize_rel_pos_bias_table
    old, name = (3, 2) if source else (7, 7), "layers.3.blocks.0.attn.relative_position_bias_table"
    table = np.random.default_rng(0).standard_normal(((2 * old[0] - 1) * (2 * old[1] - 1), 3), np.float32)
    adapted = BACKBONES["swin_tiny"].build().adapt_weights({name: table}, source, size)[name]
    np.testing.assert_allclose(adapted, resize(torch.tensor(table), (7, 4), (13 * 7, 3), old), atol=1e-4)


@pytest.mark.parametrize(("name", "depth"), [("convnext_tiny", 18), ("swin_tiny", 12)])
def test_layer_decay_gives_each_block_of_a_staged_backbone_its_own_rate(name, depth, torch, peers):
    with torch.device("meta"):
        in_order = [key for key, _ in peers.peer_of(name, (64, 64)).named_parameters()]
    config = reid_jax.recipe()
    config.model.backbone, config.optimizer.layer_decay = name, 0.5
    step = step_of(config, labels_of(np.arange(4)), (64, 64))
    shapes = jax.eval_shape(step.network.initialise, 0)["params"]["backbone"]
    ones = {"backbone": jax.tree.map(lambda _: np.ones(()), shapes)}
    sgd = dataclasses.replace(step.optimizer, name="sgd", weight_decay=0.0)
    moved = jax.jit(lambda ones: sgd.update(jax.tree.map(lambda one: 0 * one, ones), ones, sgd.init(ones), -1.0)[0])(
        ones
    )
    rates = to_state_dict({"params": moved["backbone"]})
    layers_after = [round(-np.log2(rates[key])) for key in in_order]
    assert layers_after == sorted(layers_after, reverse=True) and set(layers_after) == set(range(depth + 2))
