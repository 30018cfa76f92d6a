"""Training curves, from runs' logs of metrics."""

import collections
import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from reid_jax.reports import plots
from reid_jax.reports.pages import data_uri
from reid_jax.storage.metrics_log import read_metrics

type Log = dict[str, plots.Points]
TERM = "_loss"
OTHER_CURVES = {
    "accuracy": "training accuracy",
    "learning_rate": "learning rate",
    "validation/map": "validation mAP (%)",
}


@dataclasses.dataclass(frozen=True)
class TrainingCurves:
    """Plots by title, and each name's colour and kind of line in them all."""

    plots: dict[str, str]
    legend: dict[str, tuple[str, str]]


def read_log(folder: Path) -> Log:
    """Each metric's steps and values, thinned for plotting. A term that begins late has none before then."""
    points = collections.defaultdict(list)
    for row in read_metrics(folder):
        for metric, value in row.items():
            points[metric].append((row["step"], value))
    return {metric: plots.thinned(np.array(own, float)) for metric, own in points.items()}


def training_curves(logs: Mapping[str, Sequence[Log]], *, terms: bool = True) -> TrainingCurves:
    """Overlays the logs of each name, such as its seeds'. With `terms`, each loss term has a plot too."""
    logs = {name: own for name, own in logs.items() if any(own)}
    every_log = [log for own in logs.values() for log in own if log]
    metrics = dict.fromkeys(metric for log in every_log for metric in log)
    titles = {"loss": "loss"}
    if terms:
        titles |= {metric: f"{metric.removesuffix(TERM)} loss" for metric in metrics if metric.endswith(TERM)}
    last_step = max((points[-1, 0] for log in every_log for points in log.values()), default=0)
    drawn = {}
    for metric, title in (titles | OTHER_CURVES).items():
        if metric in metrics:
            groups = [[log[metric] for log in own if metric in log] for own in logs.values()]
            drawn[title] = data_uri("image/svg+xml", plots.training_plot(groups, title, last_step))
    return TrainingCurves(drawn, {name: plots.line_style(number) for number, name in enumerate(logs)})
