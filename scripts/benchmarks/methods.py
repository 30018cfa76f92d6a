"""reid_jax's bare step for a recipe, with its augmentation, losses and optimiser."""

import jax
import numpy as np
from ml_collections import ConfigDict

from benchmarks.backbones import random_variables
from benchmarks.data import CAMERAS, TRAINING_IDENTITIES
from benchmarks.ours import labels_of, set_up, step_for, stepping
from benchmarks.timing import Laps
from reid_jax.runtime import memory, parallel
from reid_jax.training.step import Batch
from reid_jax.training.task import step_settings


def training(laps: Laps, config: ConfigDict, steps: int) -> None:
    """On a constant batch."""
    set_up()
    count, size = config.batch_size, (config.data.height, config.data.width)
    step = step_for(config, labels_of(np.arange(TRAINING_IDENTITIES)), size)
    devices = parallel.Devices.for_batch(count, 1)
    state = devices.replicate(parallel.to_host(jax.jit(step.new_state)(random_variables(step.network), 0)))
    pixels = np.random.default_rng(0).integers(0, 256, (count, *size, 3), np.uint8)
    inputs = {"pixels": pixels, "camera": np.arange(count, dtype=np.int32) % CAMERAS}
    batch = devices.split(Batch(inputs, labels_of(np.arange(count) // 4).as_table()))
    mapped = devices.map_step(step, step.network.compiler_options)
    with memory.recycling():  # As in the training loop.
        work = stepping(lambda now: mapped(now, batch, step_settings(0, 0, 1e-4)), state, steps)
        laps.run(work, steps * count, str(step.network.compute.dtype))
