"""reid_jax's side. Weights are random, since they do not change the speed."""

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

import reid_jax
from benchmarks.timing import Rate, Work, peak_gigabytes, rate_of, seconds
from reid_jax import files, memory, parallel, runtime
from reid_jax.arrays import Tree
from reid_jax.console import log
from reid_jax.data.leaks import TrainedOn
from reid_jax.models.network import Network
from reid_jax.synthesis import cyclegan_run
from reid_jax.training import checkpoints
from reid_jax.training.loop import Plan, run_loop
from reid_jax.training.metrics_log import read_metrics
from reid_jax.training.model_folder import ModelFolder
from reid_jax.training.starting_point import starting_point
from reid_jax.training.step import step_settings
from reid_jax.training.task import ReidTask, build_architecture, build_sampler, data_of


def set_up() -> None:
    """Without the compilation cache, so that compiling is timed."""
    log.setLevel(logging.WARNING)
    runtime.set_up()
    jax.config.update("jax_enable_compilation_cache", False)


def reid_task(config: ConfigDict, devices: parallel.Devices | None = None) -> tuple[ReidTask, parallel.Devices]:
    data, devices = data_of(config), devices or parallel.Devices.for_batch(config.batch_size, 1)
    start = starting_point("none", build_architecture(config, 0), config.data.height, config.data.width)
    return ReidTask(config, data, build_sampler(config, data.mixture), start.preprocessing, devices), devices


def stepping(step: Callable[[Tree], tuple[Tree, Tree]], state: Tree, steps: int = 1) -> Work:
    def work() -> None:
        nonlocal state
        for _ in range(steps):
            state, _metrics = step(state)
        jax.block_until_ready(state)

    return work


def training(config: ConfigDict, steps: int) -> tuple[Rate, Rate]:
    """The bare step on a constant batch, and the real loop: sampling, reading, transfer and logging."""
    set_up()
    task, devices = reid_task(config)
    state, batch = parallel.to_host(jax.jit(task.new_state)({})), next(task.batches(0, 1))
    chunk = max(steps // 4, 1)
    with memory.recycling():
        work = stepping(lambda now: task.step(now, batch, 0), devices.replicate(parallel.to_host(state)), chunk)
        bare = rate_of(work, chunk * config.batch_size)
    del work
    return bare, Rate(_looped(task, devices.replicate(state), steps), bare.start_up, peak_gigabytes())


def feeding(config: ConfigDict, steps: int) -> float:
    """The images a second of the real loop around a step that does nothing with the real state."""
    set_up()
    task, devices = reid_task(config)
    idle = devices.map_step(lambda state, batch, _: (state, {"loss": 1.0 * batch["inputs"]["pixels"][0, 0, 0, 0]}))
    task.step = lambda state, batch, step: idle(state, batch, step_settings(0, step, 0))  # type: ignore[method-assign]
    return _looped(task, devices.replicate(parallel.to_host(jax.jit(task.new_state)({}))), steps)


def _looped(task: ReidTask, state: Tree, steps: int) -> float:
    task.steps_per_epoch = steps + 1
    with tempfile.TemporaryDirectory() as folder:
        plan = Plan(epochs=1, checkpoint_every_epochs=1, checkpoint_every_minutes=0, keep_checkpoints=1)
        run_loop(task, state, checkpoints.Progress(), plan, ModelFolder(Path(folder)))
        return read_metrics(Path(folder))[-1]["images_per_second"]


def cyclegan(config: ConfigDict, steps: int) -> Rate:
    set_up()
    step, devices = cyclegan_run.build_step(config), parallel.Devices.for_batch(config.batch_size, 1)
    size, mapped = (config.data.height, config.data.width), devices.map_step(step)
    pixels = np.random.default_rng(0).integers(0, 256, (2, config.batch_size, *size, 3), np.uint8)
    batch, state = (
        devices.split({"source": pixels[0], "target": pixels[1]}),
        jax.jit(lambda: step.new_state(0, *size))(),
    )
    with memory.recycling():
        settings = step_settings(0, config.discriminator.pool, config.optimizer.learning_rate)
        work = stepping(lambda now: mapped(now, batch, settings), devices.replicate(parallel.to_host(state)), steps)
        return rate_of(work, steps * config.batch_size)


def test_run(dataset: Path, folder: Path) -> float:
    """The seconds of `reid evaluate`, with only its compiled programs in the cache."""
    command = _reid("evaluate", folder / "model", "--on", dataset, "--devices", 1)
    environment = os.environ | {"REID_CACHE_DIR": str(folder)}
    times = []
    for _ in range(2):
        for kind in ("embeddings", "digests"):
            shutil.rmtree(folder / "reid_jax" / kind, ignore_errors=True)
        times.append(seconds(lambda: subprocess.run(command, env=environment, check=True, stdout=sys.stderr)))
    return times[-1]


def save_random_model(config: ConfigDict, path: Path) -> None:
    set_up()
    architecture = build_architecture(config, 0)
    preprocessing = starting_point("none", architecture, config.data.height, config.data.width).preprocessing
    variables = parallel.to_host(jax.jit(Network(architecture, preprocessing).initialise)(0))
    path.mkdir()
    checkpoints.write(ModelFolder(path).checkpoints, {"model": variables}, checkpoints.Progress())
    ModelFolder(path).describe(architecture, preprocessing, [], TrainedOn())


def launches(config: ConfigDict, folder: Path) -> list[float]:
    """The seconds from `reid train` to the end of its first step: with empty caches, and then in a new run folder."""
    (recipe := folder / "recipe.py").write_text(f"def get_config():\n    return {config.to_dict()!r}\n")
    times = []
    for workdir in (folder / "first", folder / "second"):
        start, metrics = time.perf_counter(), workdir / "metrics.jsonl"
        command = _reid("train", recipe, "--workdir", workdir, "--devices", 1)
        with subprocess.Popen(command, env=os.environ | {"REID_CACHE_DIR": str(folder)}) as process:
            while not (metrics.exists() and metrics.stat().st_size):
                if process.poll() is not None:
                    raise RuntimeError("reid train stopped before its first step")
                time.sleep(0.05)
            times.append(time.perf_counter() - start)
            process.kill()
    return times


def accuracy(recipe: str, folder: Path) -> dict[str, Any]:
    """A whole run on real data. `training` leaves out start-up and testing, which `all` counts."""
    config, start = reid_jax.recipe(recipe), time.perf_counter()
    results = reid_jax.train(config, folder, devices=1)
    images = files.read_json(folder / "run.json")["steps_per_epoch"] * config.batch_size
    training = sum(images / row["images_per_second"] for row in read_metrics(folder) if "epoch" in row)
    return {"training": training, "all": time.perf_counter() - start, "results": list(map(dict, results))}


def _reid(*arguments: object) -> list[str]:
    return [sys.executable, "-m", "reid_jax", *map(str, arguments)]
