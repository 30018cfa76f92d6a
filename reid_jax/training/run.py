"""Training from a config, whatever its task."""

import contextlib
import logging
import pkgutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from reid_jax import parallel, runtime
from reid_jax.config.checks import check
from reid_jax.config.recipes import resolved
from reid_jax.console import log
from reid_jax.evaluation.results import Result
from reid_jax.training.run_folder import RunFolder

RUNS = {
    "reid": "reid_jax.training.reid_run:ReidRun",
    "cyclegan": "reid_jax.synthesis.cyclegan_run:CycleGanRun",
    "perspective": "reid_jax.synthesis.perspective:PerspectiveRun",
}


@runtime.explaining_lack_of_memory("Lower batch_size or the image size, or set run.rematerialise=true.")
def train(
    config: ConfigDict | Mapping[str, Any] | str | Path, workdir: str | Path, *, devices: int | None = None
) -> list[Result]:
    """Trains, or resumes the run in `workdir`, and returns the result on each test set.

    Args:
        config: A config, a bundled recipe's name or a recipe file.
        devices: How many to train on, over all processes. By default, the most that divide the batch.
    """
    config = resolved(config)
    check(config)
    runtime.set_up()
    if not parallel.is_leader():
        log.setLevel(logging.WARNING)
    shared_by = parallel.Devices.for_batch(config.batch_size, devices)
    folder = RunFolder(Path(workdir).expanduser())
    with folder.claimed() if parallel.is_leader() else contextlib.nullcontext():
        run = pkgutil.resolve_name(RUNS[config.task])(config, folder, shared_by)
        run.train()
        results = run.evaluate() if parallel.is_leader() else []
        parallel.wait_for_all()  # The others would otherwise time out on leaving.
        return results
