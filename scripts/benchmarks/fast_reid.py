"""fast-reid's side: its own trainer, loaders and evaluator, with the settings of its Market-1501 BoT recipe.

It needs two mends to run on today's Python and PyTorch and, on a CPU, a loader without CUDA streams.
"""

import collections
import collections.abc
import dataclasses
import functools
import os
import tempfile
from pathlib import Path
from typing import Any

import torch

from benchmarks.pytorch import DEVICE, wait, worker_counts
from benchmarks.timing import Rate, rate_of

SETTINGS = {
    "MODEL.BACKBONE.PRETRAIN": False,
    "MODEL.HEADS.WITH_BNNECK": True,
    "MODEL.LOSSES.NAME": ("CrossEntropyLoss", "TripletLoss"),
    "MODEL.LOSSES.CE.EPSILON": 0.1,
    "MODEL.LOSSES.TRI.HARD_MINING": True,
    "INPUT.SIZE_TRAIN": [256, 128],
    "INPUT.SIZE_TEST": [256, 128],
    "DATASETS.NAMES": ("Market1501",),
    "DATASETS.TESTS": ("Market1501",),
    "INPUT.REA.ENABLED": True,
    "INPUT.FLIP.ENABLED": True,
    "INPUT.PADDING.ENABLED": True,
    "DATALOADER.SAMPLER_TRAIN": "NaiveIdentitySampler",
    "SOLVER.BASE_LR": 3.5e-4,
    "SOLVER.AMP.ENABLED": DEVICE != "cpu",
    "MODEL.DEVICE": DEVICE,
    "TEST.IMS_PER_BATCH": 128,
}


def _trainer_and_config(dataset: Path, output: str, **changes: Any) -> tuple[Any, Any]:
    os.environ["FASTREID_DATASETS"] = str(dataset.parent)
    collections.Mapping = collections.abc.Mapping  # type: ignore[attr-defined]
    torch.optim.Optimizer.zero_grad = functools.partialmethod(torch.optim.Optimizer.zero_grad, set_to_none=False)
    from fastreid import config, data, engine

    if DEVICE == "cpu":
        data.build.DataLoaderX = lambda local_rank, **options: torch.utils.data.DataLoader(**options)
    settings = config.get_cfg()
    settings.merge_from_list([item for pair in (SETTINGS | changes).items() for item in pair])
    settings.OUTPUT_DIR = output
    return engine.DefaultTrainer, settings


def training(dataset: Path, batch_size: int, steps: int) -> Rate:
    """With the best of its worker counts."""
    chunk, rates = max(steps // 4, 1), []
    for workers in worker_counts():
        with tempfile.TemporaryDirectory() as output:
            changes = {"DATALOADER.NUM_WORKERS": workers, "SOLVER.IMS_PER_BATCH": batch_size}
            kind, settings = _trainer_and_config(dataset, output, **changes)
            from fastreid.utils.events import EventStorage

            trainer = kind(settings)
            trainer.iter = 0
            with EventStorage(0):
                rate = rate_of(functools.partial(_steps, trainer, chunk), chunk * batch_size)
        rates.append(dataclasses.replace(rate, remark=f"workers: {workers}"))
    return max(rates, key=lambda rate: rate.images_per_second)


def _steps(trainer: Any, count: int) -> None:
    for _ in range(count):
        trainer.run_step()
    wait()


def test_run(dataset: Path) -> bool:
    """What its --eval-only does, less the reading of a checkpoint. Returns whether its Cython ranking is compiled."""
    with tempfile.TemporaryDirectory() as output:
        kind, settings = _trainer_and_config(dataset, output)
        kind.test(settings, kind.build_model(settings))
    from fastreid.evaluation import rank

    return rank.IS_CYTHON_AVAI
