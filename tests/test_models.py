import json
from functools import partial

import jax
import numpy as np
import pytest
import safetensors.numpy
from helpers import assert_trees_close, reid, write_image
from PIL import Image

import reid_jax
from reid_jax import ReidError
from reid_jax.models import convolutions
from reid_jax.models.backbones import BACKBONES
from reid_jax.models.conversion import part_of, to_state_dict
from reid_jax.models.network import Architecture, GeneralisedMean, Network, Preprocessing
from reid_jax.training.starting_point import starting_point

NARROW = Architecture("resnet10_narrow")


def features(weights, architecture, pixels):
    start = starting_point(str(weights), architecture, *pixels.shape[1:3])
    outputs = jax.jit(Network(architecture, start.preprocessing).apply)(start.variables, pixels)
    return np.asarray(outputs.pooled), start.preprocessing


def timm_features(torch, model, pixels, mean, std):
    images = torch.tensor((pixels / 255 - mean) / std, dtype=torch.float32).permute(0, 3, 1, 2)
    with torch.no_grad():
        return model.forward_head(model.eval().forward_features(images), pre_logits=True).numpy()


def pixels_of(height, width):
    return np.random.default_rng(0).integers(0, 256, (2, height, width, 3), np.uint8)


@pytest.mark.parametrize("name", [name for name, backbone in BACKBONES.items() if backbone.weights])
def test_every_backbone_matches_timm(name, torch, timm, tmp_path):
    torch.manual_seed(0)
    timm_name = BACKBONES[name].weights.removeprefix("timm/").partition(".")[0]
    size = {"img_size": 48} if "patch" in name else {}
    model = timm.create_model(timm_name, **size)
    for tensor_name, tensor in model.state_dict().items():
        if tensor.ndim == 1:  # Fresh norms and biases are constants, which would hide a mix-up.
            is_scale = tensor_name.endswith(("weight", "running_var"))
            tensor.copy_(torch.rand_like(tensor) * 0.2 + 0.5 if is_scale else torch.randn_like(tensor) * 0.1)
    torch.save(model.state_dict(), path := tmp_path / "weights.pth")
    pixels = pixels_of(48, 48)
    actual, preprocessing = features(path, Architecture(name, last_stride=2, neck="none"), pixels)
    path.unlink()
    published = timm.get_pretrained_cfg(BACKBONES[name].weights.removeprefix("timm/"))
    assert preprocessing == Preprocessing(48, 48, published.interpolation, published.mean, published.std)
    np.testing.assert_allclose(actual, timm_features(torch, model, pixels, published.mean, published.std), atol=1e-4)


@pytest.mark.parametrize(
    ("name", "weights", "size"),
    [
        ("resnet18", "timm/resnet18.a1_in1k", (96, 48)),
        ("resnet50", "timm/resnet50.tv_in1k", (256, 128)),
        ("deit_tiny_patch16", "timm/deit_tiny_patch16_224.fb_in1k", (256, 128)),
        ("deit_tiny_patch16", "timm/deit_tiny_patch16_224.fb_in1k", (100, 50)),
    ],
)
def test_hub_weights_match_timm_at_reid_sizes(name, weights, size, torch, timm):
    pixels = pixels_of(*size)
    try:
        actual, preprocessing = features(weights, Architecture(name, last_stride=1, neck="none"), pixels)
    except ReidError as error:
        if "Cannot get" not in str(error):
            raise
        pytest.skip("the hub is out of reach")
    options = {"img_size": size} if "patch" in name else {}
    model = timm.create_model(weights.removeprefix("timm/"), pretrained=True, **options)
    for module in model.layer4[0].modules() if "resnet" in name else []:
        if isinstance(module, torch.nn.Conv2d):
            module.stride = (1, 1)
    published = model.pretrained_cfg
    assert preprocessing.interpolation == published["interpolation"]
    np.testing.assert_allclose(
        actual, timm_features(torch, model, pixels, published["mean"], published["std"]), atol=1e-4
    )


@pytest.fixture(scope="module")
def tensors():
    network = Network(NARROW, Preprocessing(32, 16, "bilinear", (0,) * 3, (1,) * 3))
    state = to_state_dict(part_of(jax.jit(network.initialise)(0), "backbone"))
    return {name: np.ascontiguousarray(tensor) for name, tensor in state.items()}


@pytest.mark.parametrize(
    ("removed", "added", "message"),
    [
        ("layer2.0.bn1.running_var", {}, "missing: layer2.0.bn1.running_var"),
        (None, {"layer5.weight": np.ones(3)}, "unexpected: layer5.weight"),
        (None, {"bn1.bias": np.ones(3)}, r"bn1.bias is \(3,\), not \(16,\)"),
        (None, {"bn1.bias": np.full(16, np.nan)}, "not finite: bn1.bias"),
    ],
)
def test_loading_is_strict(tensors, tmp_path, removed, added, message):
    changed = {name: tensor for name, tensor in tensors.items() if name != removed} | added
    safetensors.numpy.save_file(changed, tmp_path / "w.safetensors")
    with pytest.raises(ReidError, match=message):
        starting_point(str(tmp_path / "w.safetensors"), NARROW, 32, 16)


def test_import_keeps_preprocessing_and_ignores_the_classifier(tensors, tmp_path):
    halves = {name: tensor.astype(jax.numpy.bfloat16) for name, tensor in tensors.items()}
    safetensors.numpy.save_file(halves | {"fc.weight": np.ones((7, 128))}, tmp_path / "model.safetensors")
    stated = {"mean": [0.1, 0.2, 0.3], "std": [1, 1, 2], "interpolation": "bicubic"}
    (tmp_path / "config.json").write_text(json.dumps({"pretrained_cfg": stated}))
    arguments = ("import", tmp_path / "model.safetensors", "--backbone", NARROW.backbone, "--out", tmp_path / "model")
    assert reid(*arguments, "--height", 32, "--width", 16)[0] == 0
    model = reid_jax.load(tmp_path / "model")
    assert model.preprocessing == Preprocessing(32, 16, "bicubic", (0.1, 0.2, 0.3), (1, 1, 2))
    pixels = pixels_of(32, 16)
    expected, _ = features(tmp_path / "model.safetensors", model.architecture, pixels)
    np.testing.assert_allclose(model.embed(pixels), expected, atol=1e-5)
    assert "not empty" in reid(*arguments)[2]


def test_pickled_code_is_never_run(torch, tmp_path):
    class Payload:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    torch.save({"conv1.weight": Payload()}, tmp_path / "w.pth")
    with pytest.raises(ReidError, match="unsafe"):
        starting_point(str(tmp_path / "w.pth"), NARROW, 32, 16)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("size", "stride", "height", "width"), [(1, 1, 4, 3), (1, 2, 5, 4), (3, 1, 4, 2), (3, 2, 7, 4)]
)
def test_convolution_as_a_product_is_the_same(size, stride, height, width):
    rng = np.random.default_rng(0)
    x, kernel = rng.normal(size=(2, height, width, 5)), rng.normal(size=(size, size, 5, 6))
    assert_same_with_gradients(
        *(partial(f, stride=stride) for f in (convolutions.as_product, convolutions.direct)), x, kernel
    )


def assert_same_with_gradients(fast, plain, *inputs):
    def outcome(function):
        output, pull_back = jax.vjp(function, *inputs)
        return output, pull_back(np.random.default_rng(1).normal(size=output.shape).astype(np.float32))

    assert_trees_close(outcome(fast), outcome(plain), 2e-5)


@pytest.mark.parametrize(("height", "width"), [(8, 4), (7, 7), (3, 5)])
def test_winograd_is_the_same(height, width):
    rng = np.random.default_rng(0)
    x, kernel = rng.normal(size=(3, height, width, 128)), rng.normal(size=(3, 3, 128, 40))
    assert_same_with_gradients(convolutions.winograd, partial(convolutions.direct, stride=1), x, kernel)


def test_accelerators_pool_as_the_cpu_does(monkeypatch):
    def on_accelerator(x):
        with monkeypatch.context() as patch:
            patch.setattr(convolutions, "on_cpu", lambda: False)
            return convolutions.max_pool(x)

    assert_same_with_gradients(
        convolutions.max_pool, on_accelerator, np.random.default_rng(0).normal(size=(2, 7, 6, 3))
    )


def test_generalised_mean():
    x = np.array([1.0, 2.0, -5.0, 3.0]).reshape(1, 2, 2, 1)
    pooled, _ = GeneralisedMean().init_with_output(jax.random.key(0), x)
    assert pooled.item() == pytest.approx((36 / 4) ** (1 / 3))


def test_embed_takes_any_form_and_count(tiny_run, tmp_path):
    model = reid_jax.load(tiny_run)
    paths = [write_image(tmp_path / f"{number}.png", size=(20 + number, 37)) for number in range(70)]
    embeddings = model.embed(paths)
    np.testing.assert_allclose(
        model.embed([Image.open(paths[69]), np.array(Image.open(paths[3]))]), embeddings[[69, 3]], atol=1e-5
    )
    np.testing.assert_allclose(reid_jax.load(tiny_run, devices=1).embed(paths), embeddings, atol=1e-5)
    assert model.embed([]).shape == (0, 128)
    with pytest.raises(ReidError, match="uint8"):
        model.embed(np.zeros((1, 32, 16, 3)))
