"""Plots and sheets of pictures."""

import contextlib
import io
import itertools
import math
import textwrap
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import matplotlib as mpl
import numpy as np
from jaxtyping import Float, UInt8
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator
from PIL import Image

from reid_jax.utils.console import printable

Curves = Mapping[str, tuple[Sequence[float] | np.ndarray, Sequence[float] | np.ndarray]]
type Points = Float[np.ndarray, "N 2"]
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
NO_METADATA = dict.fromkeys(("Date", "Creator"))
MAX_POINTS = 300
CELL_SIDE, GAP = 160, 4


def line_plot(curves: Curves, x_label: str, y_label: str) -> bytes:
    """An SVG of named curves, with a legend."""
    with _figure(4.0, 2.6) as figure:
        axes = figure.subplots()
        lines = [_line(axes, np.column_stack(curve), number) for number, curve in enumerate(curves.values())]
        axes.set(xlabel=x_label, ylabel=y_label)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, nbins=6))
        axes.legend(lines, map(_shortened, curves), loc="upper left", bbox_to_anchor=(0, -0.18))
        return _svg(figure)


def training_plot(groups: Sequence[Sequence[Points]], title: str, last_step: float) -> bytes:
    """An SVG of curves from step 0. A group's curves look alike, as `line_style` of the group's number says."""
    with _figure(3.0, 2.1) as figure:
        axes = figure.add_axes((0.24, 0.2, 0.72, 0.68))  # Fitting the margins would draw it twice.
        for number, curves in enumerate(groups):
            for points in curves:
                _line(axes, points, number).set_linewidth(1)
        axes.set(xlabel="step", xlim=(0, 1.02 * last_step))
        axes.set_title(_shortened(title), fontsize=10, y=1)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, nbins=4))
        axes.yaxis.set_major_locator(MaxNLocator(nbins=4))
        axes.yaxis.set_major_formatter("{x:.4g}")
        return _saved(figure, "svg", metadata=NO_METADATA)


def line_style(number: int) -> tuple[str, str]:
    """A curve's colour and kind of line, in words that both Matplotlib and CSS know."""
    return mpl.colors.to_hex(mpl.colormaps["tab10"](number % 10)), ("solid", "dashed", "dotted")[number // 10 % 3]


def thinned(points: Points) -> Points:
    """A long curve, averaged down to `MAX_POINTS`."""
    starts = np.linspace(0, len(points), min(len(points), MAX_POINTS), endpoint=False).astype(int)
    return np.add.reduceat(points, starts) / np.diff(starts, append=len(points))[:, None]


def _line(axes: Axes, points: Points, number: int) -> Line2D:
    colour, kind = line_style(number)
    marker = "o" if len(points) < 20 else None
    return axes.plot(*thinned(points).T, color=colour, linestyle=kind, marker=marker, markersize=3)[0]


def progress_plot(stages: Sequence[str], panels: Mapping[str, tuple[Series, Series]]) -> bytes:
    """An SVG of scores from stage to stage. Each panel has measured series, solid, and published ones, dashed."""
    with _figure(4.8 * len(panels), 3.2) as figure:
        row = figure.subplots(1, len(panels), squeeze=False)[0]
        for axes, (title, (measured, published)) in zip(row, panels.items(), strict=True):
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


def cmc_panels(panels: Mapping[str, Mapping[tuple[str, str], Float[np.ndarray, "ranks"]]]) -> bytes:
    """An SVG of CMC curves. Each is named by a subject, which has a colour, and a method, which has a kind of line."""
    names = list(itertools.chain(*panels.values()))
    subjects = list(dict.fromkeys(subject for subject, _ in names))
    methods = list(dict.fromkeys(method for _, method in names))
    styles = dict(zip(methods, ("o-", "x--", "+:"), strict=False))
    with _figure(3.2 * len(panels), 3) as figure:
        row = figure.subplots(1, len(panels), sharey=True, squeeze=False)[0]
        for axes, (title, curves) in zip(row, panels.items(), strict=True):
            for (subject, method), curve in curves.items():
                ranks = range(1, len(curve) + 1)
                axes.plot(ranks, curve, styles[method], color=f"C{subjects.index(subject)}", markersize=4)
            axes.set(title=title, xlabel="rank", xticks=ranks, ylim=(0, 103))
        row[0].set_ylabel("queries matched (%)")
        marks = [axes.plot([], color=f"C{number}")[0] for number in range(len(subjects))]
        marks += [axes.plot([], style, color="grey")[0] for style in styles.values()]
        axes.legend(marks, map(_shortened, [*subjects, *methods]), loc="upper left", bbox_to_anchor=(1, 1))
        return _svg(figure)


def threshold_plot(matches: Float[np.ndarray, "M"], non_matches: Float[np.ndarray, "N"], threshold: float) -> bytes:
    """A PNG of the top similarities of the two kinds of searches, and of the two kinds of error at every threshold."""
    low, high = min(matches.min(), non_matches.min()), max(matches.max(), non_matches.max())
    kinds = {"strangers": non_matches, "enrolled": matches}
    counts = {kind: np.histogram(values, 400, (low - 1e-3, high + 1e-3)) for kind, values in kinds.items()}
    with _figure(9, 3.2) as figure:
        figure.set_layout_engine("constrained")
        spread, errors = figure.subplots(1, 2)
        for kind, (heights, edges) in counts.items():
            spread.stairs(
                100 * heights.reshape(-1, 8).sum(1) / heights.sum(), edges[::8], fill=True, alpha=0.6, label=kind
            )
        below = [100 * heights.cumsum() / heights.sum() for heights, _ in counts.values()]
        errors.plot(edges[1:], np.where(below[0] < 100, 100 - below[0], np.nan), label="false matches")
        errors.plot(edges[1:], np.where(below[1] > 0, below[1], np.nan), label="enrolled below it")
        errors.set_yscale("log")
        errors.yaxis.set_major_formatter("{x:g}")
        errors.minorticks_off()
        for axes, label in ((spread, "top cosine similarity"), (errors, "threshold")):
            axes.axvline(threshold, color="black", linestyle="--", linewidth=1, label=f"threshold {threshold:.3f}")
            axes.set(xlabel=label, ylabel="share of searches (%)")
            axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3)
        return _saved(figure, "png", dpi=120)


def rank_histograms(groups: Mapping[str, np.ndarray], gallery_size: int) -> bytes:
    """For each group of ranks, the share in each range. The ranges double in width."""
    edges = 2 ** np.arange(math.ceil(math.log2(gallery_size + 1)) + 1)
    with _figure(4 * len(groups), 2.8) as figure:
        row = figure.subplots(1, len(groups), sharey=True, squeeze=False)[0]
        for axes, (name, ranks) in zip(row, groups.items(), strict=True):
            axes.stairs(100 * np.histogram(ranks, edges)[0] / len(ranks), edges, fill=True, zorder=2)
            axes.set(title=name, xlabel="rank", xscale="log")
            axes.xaxis.set_major_formatter("{x:,.0f}")
        row[0].set_ylabel("true matches (%)")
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
    """Bar charts, three to a row. Each is named by the labels of its x and y axes."""
    columns, rows = min(len(panels), 3), math.ceil(len(panels) / 3)
    with _figure(4.2 * columns, 2.7 * rows) as figure:
        figure.set_layout_engine("constrained")
        for number, ((x_label, y_label), bars) in enumerate(panels.items(), 1):
            axes = figure.add_subplot(rows, columns, number)
            names = list(bars)
            axes.bar(range(len(bars)), list(bars.values()), zorder=2)
            ticks = range(0, len(names), math.ceil(len(names) / 18))
            axes.set_xticks(ticks, [_shortened(names[tick]) for tick in ticks])
            axes.tick_params("x", rotation=90 if max(map(len, names)) > 3 else 0)
            axes.set(xlabel=x_label, ylabel=y_label)
            axes.yaxis.set_major_locator(MaxNLocator(integer=True, nbins=5))
            axes.grid(False, axis="x")
        return _saved(figure, file_format)


def picture_rows(rows: Mapping[str, UInt8[np.ndarray, "N H W 3"]], titles: Sequence[str] = ()) -> bytes:
    """A PNG with a labelled row for each batch of images of one size, and `titles` above its columns."""
    height, width = next(iter(rows.values())).shape[1:3]
    columns = max(map(len, rows.values()))
    scale = CELL_SIDE / max(height, width)
    height, width = max(round(height * scale), 1), max(round(width * scale), 1)
    sheet = Image.new("RGB", (columns * (width + GAP), len(rows) * (height + GAP)), "white")
    for row, images in enumerate(rows.values()):
        for column, pixels in enumerate(images):
            sheet.paste(Image.fromarray(pixels).resize((width, height)), (column * (width + GAP), row * (height + GAP)))
    with _figure(sheet.width / 100, sheet.height / 100) as figure:
        axes = figure.add_axes((0, 0, 1, 1), frame_on=False)
        axes.imshow(sheet, interpolation="none")
        axes.set_yticks((np.arange(len(rows)) + 0.5) * (height + GAP), list(map(_shortened, rows)))
        axes.set_xticks((np.arange(len(titles)) + 0.5) * (width + GAP), list(map(_shortened, titles)))
        axes.tick_params(length=0, labelbottom=False, labeltop=True)
        axes.grid(False)
        return _saved(figure, "png", dpi=100, bbox_inches="tight")


@contextlib.contextmanager
def _figure(width: float, height: float) -> Iterator[Figure]:
    with mpl.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")
        yield Figure(figsize=(width, height))


def _svg(figure: Figure) -> bytes:
    return _saved(figure, "svg", bbox_inches="tight", metadata=NO_METADATA)


def _saved(figure: Figure, file_format: str, **options: Any) -> bytes:
    content = io.BytesIO()
    figure.savefig(content, format=file_format, **options)
    return content.getvalue()


def _shortened(name: str) -> str:
    name = printable(name)
    return name if len(name) <= 50 else "…" + name[-49:]
