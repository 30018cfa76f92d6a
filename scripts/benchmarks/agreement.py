"""Whether the device computes what the CPU does. Each check runs once on each, in processes of their own."""

import pkgutil
from collections.abc import Iterator
from typing import Any
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from ml_collections import ConfigDict

import reid_jax
from benchmarks import scoring
from benchmarks.backbones import random_variables
from benchmarks.ours import labels_of, set_up, step_for
from benchmarks.timing import isolated
from reid_jax.inference.model import Model
from reid_jax.ops.attention import attention, padded_for_attention
from reid_jax.runtime import hardware, parallel
from reid_jax.training.step import Batch, TrainStep
from reid_jax.training.task import step_settings

Figures = dict[str, np.ndarray]
SIZE, IMAGES = (128, 64), 16
LABELS = labels_of(np.arange(IMAGES) // 4)
# The largest relative error against the CPU's float32, in float32 and in bfloat16. Rounding flips ReLUs and hard
# triplets, so a gradient from random weights is far less exact than a loss. An error of 0.045 is a cosine of 0.999.
TOLERANCES = {
    "loss": (1e-4, 0.02),
    "update": (0.02, 0.6),
    "embeddings": (1e-4, 0.045),
    "scores": (1e-4, None),
    "re-ranked scores": (1e-3, None),
    "attention": (1e-4, 0.02),
    "attention's gradient": (1e-4, 0.03),
}


def compared(check: str, *arguments: Any) -> Iterator[dict[str, Any]]:
    expected = isolated("agreement:on_cpu", check, *arguments)
    for column, precision in enumerate(("float32", "bfloat16")):
        if not all(TOLERANCES[name][column] for name in expected):
            continue
        for name, actual in isolated(f"agreement:{check}", precision, *arguments).items():
            error = float(np.linalg.norm(actual - expected[name]) / np.linalg.norm(expected[name]))
            limit: Any = TOLERANCES[name][column]
            yield {
                "figure": name,
                "precision": precision,
                "error": f"{error:.1e}",
                "limit": limit,
                "ok": error <= limit,
            }


def on_cpu(check: str, *arguments: Any) -> Figures:
    """The reference: float32, with every layer in its plain form."""
    jax.config.update("jax_platforms", "cpu")
    with hardware.plain_implementations():
        return pkgutil.resolve_name(f"benchmarks.agreement:{check}")("float32", *arguments)


def step(precision: str, backbone: str) -> Figures:
    """One step of the strong baseline's augmentation and losses. With SGD, the update is the gradient."""
    return _stepped(_train_step(precision, backbone))


def method_step(precision: str, method: str) -> Figures:
    """One step of a method's Market-1501 recipe, on a small backbone of its kind."""
    config = reid_jax.recipe(f"market1501-{method}")
    config.model.update(non_local=False)
    config.model.options = {key: value for key, value in config.model.options.items() if key != "projection"}
    is_vit = "patch" in config.model.backbone
    return _stepped(_train_step(precision, "vit_tiny_patch16" if is_vit else "resnet18", config))


def _stepped(train_step: TrainStep) -> Figures:
    devices, before = parallel.Devices.for_batch(IMAGES, 1), random_variables(train_step.network)
    state = train_step.new_state(before, 0)
    # An empty memory would give no gradient.
    memories = {name: term for name, term in state.terms.items() if term.state is not None}
    for name, term in memories.items():
        filled = np.random.default_rng(0).standard_normal(term.state.shape, np.float32)
        state.terms[name] = term._replace(state=filled / np.linalg.norm(filled, axis=1, keepdims=True))
    batch = devices.split(Batch({"pixels": _pixels(IMAGES)}, LABELS.as_table()))
    mapped = devices.map_step(train_step, train_step.network.compiler_options)
    state, metrics = mapped(devices.replicate(parallel.to_host(state)), batch, step_settings(0, 0, 1.0))
    update = jax.tree.map(np.subtract, parallel.to_host(state.model["params"]), before["params"])
    return {"loss": np.array(metrics["loss"]), "update": np.concatenate(jax.tree.leaves(update), axis=None)}


def embedding(precision: str, backbone: str) -> Figures:
    """Through both of a model's programs."""
    network, pixels = _train_step(precision, backbone).network, _pixels(IMAGES)
    model = Model(network.architecture, network.preprocessing, random_variables(network), precision=precision)
    return {"embeddings": np.concatenate([model.embed(pixels[:1]), model.embed(pixels[1:])])}


def score(_precision: str) -> Figures:
    set_up()
    arrays = scoring.generate(scoring.Case(1000, 5000, 200, width=256))
    # A rehearsal on the CPU must rank as an accelerator does.
    with mock.patch("reid_jax.evaluation.ranking.on_cpu", lambda: hardware.implementation() == "plain"):
        results = {
            "scores": reid_jax.score(arrays, block_size=2048),
            "re-ranked scores": reid_jax.score(arrays, block_size=2048, rerank=True),
        }
    return {name: np.array([result["rank1"], result["map"], result["minp"]]) for name, result in results.items()}


def fused_attention(precision: str, token_count: int) -> Figures:
    """In bfloat16 on an A100 or later this is cuDNN's kernel, for which an odd count is padded."""
    set_up()
    heads, width, dtype = 6, 64, jnp.dtype(precision)
    *inputs, outer = np.random.default_rng(0).standard_normal((4, 4, token_count, heads * width), np.float32)

    def attend(*tokens: jax.Array) -> jax.Array:
        padded = [padded_for_attention(part.astype(dtype), dtype, width) for part in tokens]
        query, key, value = (part.reshape(*part.shape[:2], heads, width) for part in padded)
        return attention(query, key, value, token_count)[:, :token_count].reshape(outer.shape).astype(jnp.float32)

    def with_gradient(*tokens: jax.Array) -> tuple[jax.Array, jax.Array]:
        output, pull_back = jax.vjp(attend, *tokens)
        return output, ravel_pytree(pull_back(outer))[0]

    with jax.default_matmul_precision("highest" if precision == "float32" else None):
        output, gradient = jax.device_get(jax.jit(with_gradient)(*inputs))
    return {"attention": output, "attention's gradient": gradient}


def _train_step(precision: str, backbone: str, config: ConfigDict | None = None) -> TrainStep:
    set_up()
    config = config or reid_jax.recipe()
    config.precision, config.model.backbone = precision, backbone
    config.optimizer.update(name="sgd", weight_decay=0.0)
    return step_for(config, LABELS, SIZE)


def _pixels(count: int) -> np.ndarray:
    """Blocks of colour, so that images still differ after a network has averaged them."""
    blocks = np.random.default_rng(0).integers(0, 256, (count, 4, 2, 3), np.uint8)
    return blocks.repeat(SIZE[0] // 4, 1).repeat(SIZE[1] // 2, 2)
