"""reid_jax's side. Weights are random, since they do not change the speed."""

import dataclasses
import logging
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

from benchmarks.data import CAMERAS
from benchmarks.timing import Laps, Work, seconds
from reid_jax.arrays import Tree
from reid_jax.data.labels import Labels
from reid_jax.data.leaks import TrainedOn
from reid_jax.methods.from_config import method_of
from reid_jax.models.network import Network
from reid_jax.runtime import hardware, memory, parallel, process
from reid_jax.storage import checkpoints
from reid_jax.storage.model_folder import ModelFolder
from reid_jax.storage.starting_point import starting_point
from reid_jax.synthesis import cyclegan_run
from reid_jax.training.components import build_architecture, build_step, data_of
from reid_jax.training.loop import Plan, run_loop
from reid_jax.training.reid_task import ReidTask, sampler_of
from reid_jax.training.step import TrainStep
from reid_jax.training.task import step_settings
from reid_jax.utils.console import log


def set_up() -> None:
    """Without the compilation cache, so that compiling is timed."""
    log.setLevel(logging.WARNING)
    process.set_up()
    jax.config.update("jax_enable_compilation_cache", False)


def reid_task(config: ConfigDict, devices: parallel.Devices | None = None) -> tuple[ReidTask, parallel.Devices]:
    data, devices = data_of(config), devices or parallel.Devices.for_batch(config.batch_size, 1)
    architecture, method = build_architecture(config, data.mixture), method_of(config, data.mixture.labels)
    start = starting_point("none", architecture, config.data.height, config.data.width)
    sampler = sampler_of(config, method, data.mixture.labels)
    return ReidTask(config, data, method, sampler, architecture, start.preprocessing, devices), devices


def labels_of(identities: np.ndarray) -> Labels:
    """Of a constant batch."""
    zeros = np.zeros_like(identities)
    return Labels(identities, zeros, zeros, zeros, zeros, np.arange(len(identities)))


def step_for(config: ConfigDict, labels: Labels, size: tuple[int, int]) -> TrainStep:
    architecture = build_architecture(config)
    if "camera" in architecture.side_inputs:
        architecture = dataclasses.replace(architecture, cameras=tuple(map(str, range(CAMERAS))))
    preprocessing = starting_point("none", architecture, *size).preprocessing
    return build_step(config, method_of(config, labels), architecture, preprocessing)


def stepping(step: Callable[[Tree], tuple[Tree, Tree]], state: Tree, steps: int = 1) -> Work:
    def work() -> None:
        nonlocal state
        for _ in range(steps):
            state, _metrics = step(state)
        jax.block_until_ready(state)

    return work


def bare_step(laps: Laps, config: ConfigDict, steps: int) -> None:
    """On a constant batch."""
    set_up()
    task, devices = reid_task(config)
    batch = next(task.batches(0, 1))
    with memory.recycling():
        work = stepping(lambda state: task.step(state, batch, 0), _first_state(task, devices), steps)
        laps.run(work, steps * config.batch_size)


def training(laps: Laps, config: ConfigDict, steps: int) -> None:
    """The real loop: sampling, reading, transfer and logging."""
    set_up()
    task, devices = reid_task(config)
    laps.remark = str(hardware.compute_dtype(config.precision))
    _run_loop(laps, task, task.step, _first_state(task, devices), steps)


def feeding(laps: Laps, config: ConfigDict, steps: int) -> None:
    """The real loop around a step that does nothing with the real state."""
    set_up()
    task, devices = reid_task(config)
    idle = devices.map_step(lambda state, batch, _: (state, {"loss": 1.0 * batch.inputs["pixels"][0, 0, 0, 0]}))
    state = _first_state(task, devices)
    _run_loop(laps, task, lambda state, batch, number: idle(state, batch, step_settings(0, number, 0)), state, steps)


def _first_state(task: ReidTask, devices: parallel.Devices) -> Tree:
    return devices.replicate(parallel.to_host(jax.jit(task.new_state)({})))


def _run_loop(laps: Laps, task: ReidTask, step: Callable[..., Any], state: Tree, steps: int) -> None:
    """A lap ends after every `steps`."""
    start = time.perf_counter()

    def timed_step(state: Tree, batch: Tree, number: int) -> Any:
        nonlocal start
        state, metrics = step(state, batch, number)
        if number % steps == 0:
            jax.block_until_ready(state)
            elapsed = time.perf_counter() - start
            if number:
                laps.report(steps * task.batch_size / elapsed)
            else:
                laps.start_up = elapsed
            start = time.perf_counter()
        return state, metrics

    task.step, task.steps_per_epoch = timed_step, 1000 * steps  # type: ignore[method-assign, assignment]
    with tempfile.TemporaryDirectory() as folder:
        plan = Plan(epochs=1, checkpoint_every_epochs=1, checkpoint_every_minutes=0, keep_checkpoints=1)
        run_loop(task, state, checkpoints.Progress(), plan, ModelFolder(Path(folder)))


def cyclegan(laps: Laps, config: ConfigDict, steps: int) -> None:
    set_up()
    step, devices = cyclegan_run.build_step(config), parallel.Devices.for_batch(config.batch_size, 1)
    size, dtype = (config.data.height, config.data.width), step.generator.compute.dtype
    pixels = np.random.default_rng(0).integers(0, 256, (2, config.batch_size, *size, 3), np.uint8)
    batch = devices.split({"source": pixels[0], "target": pixels[1]})
    state = devices.replicate(parallel.to_host(jax.jit(lambda: step.new_state(0, *size))()))
    mapped = devices.map_step(step, hardware.compiler_options(dtype))
    settings = step_settings(0, config.discriminator.pool, 2e-4)
    with memory.recycling():
        laps.run(
            stepping(lambda now: mapped(now, batch, settings), state, steps), steps * config.batch_size, str(dtype)
        )


def test_run(dataset: Path, folder: Path) -> float:
    """The seconds of `reid evaluate`, with only its compiled programs in the cache."""
    command = reid_command("evaluate", folder / "model", "--on", dataset, "--devices", 1)
    environment = os.environ | {"REID_CACHE_DIR": str(folder)}
    times = []
    for _ in range(2):
        for kind in ("embeddings", "digests"):
            shutil.rmtree(folder / "reid_jax" / kind, ignore_errors=True)
        times.append(seconds(lambda: subprocess.run(command, env=environment, check=True, stdout=sys.stderr)))
    return times[-1]


def search_run(folder: Path, image: Path) -> list[float]:
    """The processor seconds of each of several `reid search` commands for one image, the first with empty caches."""
    environment = os.environ | {"REID_CACHE_DIR": str(folder)}

    def processor_seconds(*arguments: object) -> float:
        before = os.times()
        subprocess.run(reid_command(*arguments), env=environment, check=True, stdout=subprocess.DEVNULL)
        after = os.times()
        return after.children_user + after.children_system - before.children_user - before.children_system

    processor_seconds("index", "add", folder / "index", image.parent, "--model", folder / "model")
    return [processor_seconds("search", folder / "index", image) for _ in range(6)]


def save_random_model(config: ConfigDict, path: Path) -> None:
    set_up()
    architecture = build_architecture(config)
    preprocessing = starting_point("none", architecture, config.data.height, config.data.width).preprocessing
    variables = parallel.to_host(jax.jit(Network(architecture, preprocessing).initialise)(0))
    path.mkdir()
    checkpoints.write(ModelFolder(path).checkpoints, variables, checkpoints.Progress())
    ModelFolder(path).describe(architecture, preprocessing, [], TrainedOn())


def launches(config: ConfigDict, folder: Path) -> list[float]:
    """The seconds from `reid train` to the end of its first step: with empty caches, and then in a new run folder."""
    (recipe := folder / "recipe.py").write_text(f"def get_config():\n    return {config.to_dict()!r}\n")
    times = []
    for workdir in (folder / "first", folder / "second"):
        start, metrics = time.perf_counter(), workdir / "metrics.jsonl"
        command = reid_command("train", recipe, "--workdir", workdir, "--devices", 1)
        with subprocess.Popen(command, env=os.environ | {"REID_CACHE_DIR": str(folder)}) as process:
            while not (metrics.exists() and metrics.stat().st_size):
                if process.poll() is not None:
                    raise RuntimeError("reid train stopped before its first step")
                time.sleep(0.05)
            times.append(time.perf_counter() - start)
            process.kill()
    return times


def reid_command(*arguments: object) -> list[str]:
    return [sys.executable, "-m", "reid_jax", *map(str, arguments)]
