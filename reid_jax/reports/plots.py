"""Plots, as SVG."""

import contextlib
import io
import itertools
import math
import textwrap
import warnings
from collections.abc import Iterator, Mapping, Sequence

import matplotlib as mpl
import numpy as np
from jaxtyping import Float
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

Curves = Mapping[str, tuple[Sequence[float] | np.ndarray, Sequence[float] | np.ndarray]]
Series = Mapping[str, Sequence[float | None]]
STYLE: dict = {
    "text.parse_math": False,  # A "$" in a name is a dollar sign.
    "svg.fonttype": "none",  # The browser's fonts cover more scripts than Matplotlib's.
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.alpha": 0.25,
    "legend.frameon": False,
    "font.size": 9,
}
MAX_POINTS = 300


def line_plot(curves: Curves, x_label: str, y_label: str) -> bytes:
    """Long curves are averaged down to `MAX_POINTS`."""
    with _figure(4.0, 2.6) as figure:
        axes = figure.subplots()
        lines = []
        for number, (x, y) in enumerate(curves.values()):
            parts = np.array_split(np.column_stack([x, y]), min(len(x), MAX_POINTS))
            points = np.array([part.mean(0) for part in parts])
            style = ("-", "--", ":", "-.")[number // 10 % 4]
            lines += axes.plot(*points.T, style, marker="o" if len(points) < 20 else None, markersize=3)
        axes.set(xlabel=x_label, ylabel=y_label)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, nbins=6))
        axes.legend(lines, map(_shortened, curves), loc="upper left", bbox_to_anchor=(0, -0.18))
        return _svg(figure)


def progress_plot(stages: Sequence[str], panels: Mapping[str, tuple[Series, Series]]) -> bytes:
    """Each panel has measured series, drawn solid, and published ones of the same names, drawn dashed."""
    with _figure(4.8 * len(panels), 3.2) as figure:
        for axes, (title, (measured, published)) in zip(
            figure.subplots(1, len(panels), squeeze=False)[0], panels.items(), strict=True
        ):
            lines = {}
            for number, name in enumerate(measured):
                [lines[name]] = axes.plot(np.array(measured[name], float), "o-", color=f"C{number}", markersize=4)
                axes.plot(np.array(published[name], float), "x--", color=f"C{number}", alpha=0.5, markersize=4)
            if any(value is not None for series in published.values() for value in series):
                [lines["published"]] = axes.plot([], "x--", color="grey")
            names = [textwrap.fill(stage, 36, break_on_hyphens=False) for stage in stages]
            axes.set_xticks(range(len(stages)), names, rotation=30, horizontalalignment="right")
            axes.set_ylabel(title)
        axes.legend(lines.values(), map(_shortened, lines), loc="upper left", bbox_to_anchor=(1, 1))
        return _svg(figure)


def scatter_plot(groups: Mapping[str, Float[np.ndarray, "N 2"]]) -> bytes:
    with _figure(6, 5) as figure:
        axes = figure.subplots()
        paired = [mpl.colormaps["tab20"](number) for number in range(20)]
        colours = itertools.cycle([*paired[::2], "black", *paired[1::2]])
        marks = [axes.scatter(p[:, 0], p[:, 1], s=9, color=next(colours), alpha=0.8, lw=0) for p in groups.values()]
        axes.set(xticks=[], yticks=[], xlabel="UMAP 1", ylabel="UMAP 2")
        axes.legend(marks, map(_shortened, groups), loc="upper left", bbox_to_anchor=(1, 1), markerscale=2.5)
        return _svg(figure)


def bar_panels(panels: Mapping[tuple[str, str], Mapping[str, int]], file_format: str) -> bytes:
    """Three to a row. Each panel is named by the labels of its x and y axes."""
    columns, rows = min(len(panels), 3), math.ceil(len(panels) / 3)
    with _figure(4.2 * columns, 2.7 * rows) as figure:
        figure.set_layout_engine("constrained")
        for number, ((x_label, y_label), bars) in enumerate(panels.items(), 1):
            axes, names = figure.add_subplot(rows, columns, number), list(bars)
            axes.bar(range(len(bars)), list(bars.values()), zorder=2)
            ticks = range(0, len(names), math.ceil(len(names) / 18))
            axes.set_xticks(ticks, [_shortened(names[tick]) for tick in ticks])
            axes.tick_params("x", rotation=90 * (max(map(len, names)) > 3))
            axes.set(xlabel=x_label, ylabel=y_label)
            axes.yaxis.set_major_locator(MaxNLocator(integer=True, nbins=5))
            axes.grid(False, axis="x")
        picture = io.BytesIO()
        figure.savefig(picture, format=file_format)
        return picture.getvalue()


@contextlib.contextmanager
def _figure(width: float, height: float) -> Iterator[Figure]:
    with mpl.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")
        yield Figure(figsize=(width, height))


def _svg(figure: Figure) -> bytes:
    svg = io.BytesIO()
    figure.savefig(svg, format="svg", bbox_inches="tight", metadata=dict.fromkeys(("Date", "Creator")))
    return svg.getvalue()


def _shortened(name: str) -> str:
    return name if len(name) <= 50 else "…" + name[-49:]
