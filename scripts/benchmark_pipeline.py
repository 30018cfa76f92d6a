"""Training speed: the whole pipeline beside the bare step on a constant batch.

    python scripts/benchmark_pipeline.py market1501-bnneck

The recipe runs on generated images, from random weights. The pipeline is the real loop: sampling, reading the
cache, transfer, logging and the progress meter. Checkpoints and compilation are left out of both sides.
"""

import argparse
import logging
import os
import statistics
import tempfile
import time
from pathlib import Path

import jax

import reid_jax
from reid_jax import parallel, runtime
from reid_jax.arrays import Tree
from reid_jax.console import log
from reid_jax.training.checkpoints import Progress
from reid_jax.training.loop import Plan, run_loop
from reid_jax.training.metrics_log import read_metrics
from reid_jax.training.model_folder import ModelFolder
from reid_jax.training.starting_point import starting_point
from reid_jax.training.task import ReidTask, build_architecture, build_sampler, data_of


def bare_rate(task: ReidTask, state: Tree, steps: int) -> float:
    batch = next(task.batches(0, 1))
    state, _ = jax.block_until_ready(task.step(state, batch, 0))
    start = time.perf_counter()
    for step in range(1, steps):
        state, _ = task.step(state, batch, step)
    jax.block_until_ready(state)
    return (steps - 1) * task.batch_size / (time.perf_counter() - start)


def pipeline_rate(task: ReidTask, state: Tree) -> float:
    with tempfile.TemporaryDirectory() as folder:
        plan = Plan(epochs=1, checkpoint_every_epochs=1, checkpoint_every_minutes=0, keep_checkpoints=1)
        run_loop(task, state, Progress(), plan, ModelFolder(Path(folder)))
        return read_metrics(Path(folder))[-1]["images_per_second"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("recipe")
    parser.add_argument("--identities", type=int, default=1500, help="a round is one epoch: 8.4 images for each")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    log.setLevel(logging.WARNING)
    runtime.set_up()

    config = reid_jax.recipe(options.recipe)
    config.data.update(train=(f"demo/street-{options.identities}",), test=("none",))
    data = data_of(config)
    start = starting_point("none", build_architecture(config, 0), config.data.height, config.data.width)
    devices = parallel.Devices.for_batch(config.batch_size)
    task = ReidTask(config, data, build_sampler(config, data.mixture), start.preprocessing, devices)
    state = parallel.to_host(jax.jit(task.new_state)({}))

    def fresh() -> Tree:
        return devices.replicate(parallel.to_host(state))

    rounds = [
        (bare_rate(task, fresh(), task.steps_per_epoch), pipeline_rate(task, fresh())) for _ in range(options.rounds)
    ]
    bare, pipeline = (statistics.median(rates) for rates in zip(*rounds, strict=True))
    print(f"{options.recipe} on {devices.describe()}, {os.cpu_count()} CPU cores; median of {options.rounds} rounds")
    print(f"bare step       {bare:8,.1f} images/s")
    print(f"whole pipeline  {pipeline:8,.1f} images/s ({pipeline / bare:.1%})")


if __name__ == "__main__":
    main()
