"""reid_jax's bare step and embedding for one backbone."""

import jax
import numpy as np

import reid_jax
from benchmarks.ours import set_up, stepping
from benchmarks.timing import Rate, rate_of
from reid_jax import memory, parallel
from reid_jax.retrieval.model import Model
from reid_jax.training.starting_point import starting_point
from reid_jax.training.step import step_settings
from reid_jax.training.task import build_architecture, build_step


def backbone(name: str, batch_size: int, size: tuple[int, int], classes: int) -> tuple[Rate, Rate]:
    """Training with Adam and cross-entropy on a constant batch, and `Model.embed` of arrays."""
    set_up()
    config, rng = reid_jax.recipe("deepchange"), np.random.default_rng(0)
    config.model.backbone, config.augment.flip = name, 0.0
    pixels, labels = (
        rng.integers(0, 256, (batch_size, *size, 3), np.uint8),
        rng.integers(0, classes, batch_size, np.int32),
    )
    architecture = build_architecture(config, classes)
    preprocessing = starting_point("none", architecture, *size).preprocessing
    step, devices = build_step(config, architecture, preprocessing), parallel.Devices.for_batch(batch_size, 1)
    variables = parallel.to_host(jax.jit(step.network.initialise)(0))
    optimizer = jax.jit(step.optimizer.init)(variables["params"])
    state = devices.replicate(parallel.to_host({"model": variables, "optimizer": optimizer, "centres": None}))
    mapped, batch = devices.map_step(step), devices.split({"inputs": {"pixels": pixels}, "labels": labels})
    with memory.recycling():  # As in the training loop.
        training = rate_of(
            stepping(lambda now: mapped(now, batch, step_settings(0, 0, 1e-4)), state), batch_size, 3, 1.0
        )
    model = Model(architecture, preprocessing, variables, device_count=1)
    return training, rate_of(lambda: model.embed(pixels), batch_size, warm_up=2)
