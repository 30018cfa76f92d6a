import contextlib
import io
import json
import subprocess
import sys
import zlib
from pathlib import Path

import jax
import numpy as np
from PIL import Image

import reid_jax
from reid_jax import cli
from reid_jax.config.overrides import override
from reid_jax.data.labels import Labels
from reid_jax.inference.model import Model
from reid_jax.methods.from_config import method_of
from reid_jax.models.backbones import IMAGENET_MEAN, IMAGENET_STD
from reid_jax.models.network import Network
from reid_jax.runtime import parallel
from reid_jax.storage import checkpoints
from reid_jax.storage.starting_point import starting_point
from reid_jax.training.components import build_architecture, build_step
from reid_jax.training.step import Batch
from reid_jax.training.task import step_settings

REPOSITORY = Path(__file__).parents[1]
TINY = {
    "data.train": "demo/street-40",
    "data.height": "32",
    "data.width": "16",
    "batch_size": "16",
    "epochs": "2",
    "run.score_before_training": "false",
}
TINY_STEPS_PER_EPOCH = 20


def tiny_config(**changes):
    """Keys are dotted with double underscores."""
    config = reid_jax.recipe("demo")
    override(config, TINY | {key.replace("__", "."): value for key, value in changes.items()})
    return config


def tiny_arguments(workdir, **changes):
    settings = TINY | {key.replace("__", "."): value for key, value in changes.items()}
    return ["train", "demo", "--workdir", str(workdir), *(f"--config.{k}={v}" for k, v in settings.items())]


def reid(*arguments):
    """Runs the command in this process. Returns its status, output and messages."""
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        status = cli.main([str(argument) for argument in arguments])
    return status, out.getvalue(), err.getvalue()


def reid_json(*arguments):
    status, out, err = reid(*arguments, "--json")
    assert status == 0, err
    return json.loads(out)


def start_reid(*arguments, **options):
    command = [sys.executable, "-m", "reid_jax", *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options)


def write_image(path, seed=None, size=(16, 32)):
    """Noise that depends on `seed`, by default on the end of the path."""
    seed = zlib.crc32("/".join(path.parts[-4:]).encode()) if seed is None else seed
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.random.default_rng(seed).integers(0, 256, (*size[::-1], 3), np.uint8)).save(path)
    return path


def write_people(folder, identities, images=4):
    for identity in identities:
        for number in range(images):
            write_image(folder / str(identity) / f"{number}.png")
    return folder


def write_market(root):
    """A few files in Market-1501's layout, with its traps."""
    names = {
        "bounding_box_train": [f"{i:04d}_c{c}s1_00045{c}_03.jpg" for i in (2, 7, 10, 11) for c in (1, 2, 3)],
        "query": ["0001_c1s1_001051_00.jpg", "1488_c1s6_023021_00.jpg.jpg"],
        "bounding_box_test": [
            "0001_c1s1_001051_03.jpg",
            "0001_c2s1_000301_01.jpg",
            "1488_c3s3_060878_02.jpg",
            "0000_c1s1_000151_01.jpg",
            "-1_c1s1_000401_03.jpg",
            "-1_c4s6_022316_11.jpg.jpg",
        ],
        "gt_bbox": ["0001_c1s1_001051_00.jpg"],
    }
    for folder, images in names.items():
        for name in images:
            write_image(root / folder / name)
        (root / folder / "Thumbs.db").write_bytes(b"\xd0\xcf")
    return root


def final_variables(workdir):
    folder = Path(workdir) / "checkpoints"
    return checkpoints.read_variables(folder, checkpoints.saved_steps(folder)[-1])


def assert_trees_close(actual, expected, tolerance=0.0):
    """Within `tolerance` of each array's largest magnitude."""
    assert jax.tree.structure(actual) == jax.tree.structure(expected)
    for (path, left), right in zip(jax.tree.leaves_with_path(actual), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(left, right, rtol=0, atol=tolerance * np.abs(right).max(), err_msg=str(path))


def labels_of(identities):
    """Each image has an outfit of its own."""
    rows = np.arange(len(identities))
    return Labels(np.asarray(identities), rows % 2, rows, 0 * rows, 0 * rows, rows)


def step_of(config, labels, size=(32, 16)):
    architecture = build_architecture(config)
    preprocessing = starting_point("none", architecture, *size).preprocessing
    return build_step(config, method_of(config, labels), architecture, preprocessing)


def run_steps(step, inputs, labels, steps=1, devices=1, rate=1.0):
    """On one batch. Returns the first state, the last, and each step's metrics."""
    first = parallel.to_host(jax.jit(lambda: step.new_state(step.network.initialise(0), 0))())
    shared_by = parallel.Devices.for_batch(len(labels.row), devices)
    batch = shared_by.split(Batch(inputs, labels.as_table()))
    mapped = shared_by.map_step(step, step.network.compiler_options)
    state, history = shared_by.replicate(parallel.to_host(first)), []
    for number in range(steps):
        state, metrics = mapped(state, batch, step_settings(1, number, rate))
        history.append(parallel.to_host(metrics))
    return first, parallel.to_host(state), history


def random_model(architecture, size=(64, 32), precision="float32", heads=()):
    preprocessing, rng = starting_point("none", architecture, *size).preprocessing, np.random.default_rng(0)

    def draw(path, leaf):
        if path[-1].key in ("scale", "var", "power"):
            return rng.uniform(0.8, 1.2, leaf.shape).astype(np.float32)
        return rng.normal(0, np.prod(leaf.shape[:-1]) ** -0.5 if leaf.ndim > 1 else 0.1, leaf.shape).astype(np.float32)

    shapes = jax.eval_shape(Network(architecture, preprocessing, heads=heads).initialise, 0)
    return Model(architecture, preprocessing, jax.tree.map_with_path(draw, shapes), precision=precision, device_count=1)


def pixels_of(height, width, count=3):
    """Smooth, and unlike each other."""
    coarse = np.random.default_rng(0).uniform(0, 255, (count, 5, 3, 3))
    return np.asarray(jax.image.resize(coarse, (count, height, width, 3), "linear")).astype(np.uint8)


def normalised(torch, pixels, mean=IMAGENET_MEAN, std=IMAGENET_STD):
    return torch.tensor((pixels / 255 - mean) / std, dtype=torch.float32).permute(0, 3, 1, 2).contiguous()


def assert_same_features(actual, expected):
    expected = expected.detach().flatten(1).numpy()
    assert np.ptp(expected, axis=0).max() > 0.02 * np.abs(expected).max(), "the output hardly depends on the image"
    assert_trees_close(np.asarray(actual), expected, 5e-4)
