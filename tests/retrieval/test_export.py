import numpy as np
import onnx
import onnxruntime
import pytest
from helpers import assert_trees_close, random_model, reid, reid_json, write_image
from PIL import Image

import reid_jax
from reid_jax import ReidError
from reid_jax.models.backbones import IMAGENET_MEAN, IMAGENET_STD
from reid_jax.models.network import Architecture
from reid_jax.ops import pooling

ARCHITECTURES = {
    "resnet with ibn and gem": Architecture("resnet10_narrow", ibn="a", pooling="gem"),
    "osnet": Architecture("osnet_ain_x0_25"),
    "vit": Architecture(
        "vit_narrow_patch8",
        variant="transreid",
        options=(("patch_stride", 6),),
        cameras=("a", "b"),
        flip=True,
    ),
    "pcb": Architecture("resnet10_narrow", pooling="stripes", parts=2, neck="none"),
    "fusion": Architecture("resnet10_narrow", modalities=("grey", "edges")),
}


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_trackers_floats_give_the_models_embeddings(name, tmp_path):
    model = random_model(ARCHITECTURES[name])
    reid_jax.export(model, path := tmp_path / "model.onnx", form="nchw")
    onnx.checker.check_model(path)
    nodes = onnx.load(path).graph.node
    assert {node.domain for node in nodes} == {""}
    # A norm in pieces squares its input, which overflows in float16.
    assert name not in ("osnet", "vit") or not {"Sqrt", "Pow"} & {node.op_type for node in nodes}
    pixels = np.random.default_rng(1).integers(0, 256, (4, 64, 32, 3), np.uint8)
    fed = ((pixels / 255 - IMAGENET_MEAN) / IMAGENET_STD).transpose(0, 3, 1, 2).astype(np.float32)
    assert_trees_close(onnxruntime.InferenceSession(path).run(None, {"images": fed})[0], model.embed(pixels), 1e-4)


def test_ultralytics_feeds_pixels_from_0_to_1(tmp_path):
    model = random_model(Architecture("resnet10_narrow"))
    reid_jax.export(model, path := tmp_path / "model.onnx", form="ultralytics")
    pixels = np.random.default_rng(1).integers(0, 256, (2, 64, 32, 3), np.uint8)
    fed = (pixels / 255).transpose(0, 3, 1, 2).astype(np.float32)
    assert_trees_close(onnxruntime.InferenceSession(path).run(None, {"images": fed})[0], model.embed(pixels), 1e-4)


def test_odd_sized_jpegs_in_any_batch(tiny_run, tmp_path):
    facts = reid_json("export", tiny_run, "--out", tmp_path / "model.onnx")
    paths = [write_image(tmp_path / f"{n}.jpg", size=(11 + n, 140 - n)) for n in range(100)]
    size, resampling = (facts["width"], facts["height"]), Image.Resampling[facts["interpolation"].upper()]
    pixels, expected = (
        np.stack([Image.open(p).resize(size, resampling) for p in paths]),
        reid_jax.load(tiny_run, precision="float32").embed(paths),
    )
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    for count in (1, 2, 14, 100):
        assert_trees_close(session.run(["embeddings"], {"images": pixels[:count]})[0], expected[:count], 1e-4)
    with pytest.raises(Exception, match="Unexpected input data type"):
        session.run(None, {"images": pixels.astype(np.float32)})
    assert "ends in .onnx" in reid("export", tiny_run, "--out", paths[0])[2]


def test_a_wrong_conversion_fails_and_keeps_the_old_file(tmp_path, monkeypatch):
    slide = pooling._slide

    def shifted(x, combine, neutral, size, stride, padding):
        is_export = pooling.implementation() == "plain"
        return slide(x, combine, neutral, size, stride, ((0, 2), (0, 2)) if is_export else padding)

    monkeypatch.setattr(pooling, "_slide", shifted)
    (path := tmp_path / "model.onnx").write_text("old")
    with pytest.raises(ReidError, match="gives other embeddings"):
        reid_jax.export(random_model(Architecture("resnet10_narrow")), path)
    assert path.read_text() == "old"
