"""Plots, as SVG."""

import io
import warnings
from collections.abc import Mapping, Sequence

import matplotlib as mpl
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

Curves = Mapping[str, tuple[Sequence[float] | np.ndarray, Sequence[float] | np.ndarray]]
STYLE: dict = {
    "text.parse_math": False,  # A "$" in a name is a dollar sign.
    "svg.fonttype": "none",  # The browser's fonts cover more scripts than Matplotlib's.
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.alpha": 0.25,
    "font.size": 9,
}
MAX_POINTS = 300


def line_plot(curves: Curves, x_label: str, y_label: str) -> bytes:
    """Long curves are averaged down to `MAX_POINTS`."""
    with mpl.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")
        figure = Figure(figsize=(4.6, 2.9))
        axes = figure.subplots()
        lines = []
        for number, (x, y) in enumerate(curves.values()):
            parts = np.array_split(np.column_stack([x, y]), min(len(x), MAX_POINTS))
            points = np.array([part.mean(0) for part in parts])
            style = ("-", "--", ":", "-.")[number // 10 % 4]
            lines += axes.plot(*points.T, style, marker="o" if len(points) < 20 else None, markersize=3)
        axes.set(xlabel=x_label, ylabel=y_label)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, nbins=6))
        names = [name if len(name) <= 50 else "…" + name[-49:] for name in curves]
        axes.legend(lines, names, loc="upper left", bbox_to_anchor=(0, -0.18), frameon=False)
        svg = io.BytesIO()
        figure.savefig(svg, format="svg", bbox_inches="tight", metadata=dict.fromkeys(("Date", "Creator")))
    return svg.getvalue()
