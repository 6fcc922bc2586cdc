"""How charts are drawn."""

import io
import warnings
from collections.abc import Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from hippofed_server.report.parts import Chart

MOST_WRITTEN_CELLS = 300


def as_svg(chart: Chart) -> str:
    """Text stays text, so a site's name can be neither a formula nor markup, and the reader's fonts draw it."""
    style: dict[Any, object] = {
        "svg.fonttype": "none",
        "svg.hashsalt": "hippofed",
        "text.parse_math": False,
        "font.size": 9,
        "axes.titlesize": 10,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "legend.frameon": False,
    }
    with matplotlib.rc_context(style), warnings.catch_warnings(action="ignore"):  # of glyphs that its own font lacks
        figure, text = Figure(chart.inches, layout="constrained"), io.StringIO()
        chart.draw(figure)
        figure.savefig(text, format="svg", metadata={"Date": None})
    return text.getvalue()


def heat_map(
    axes: Axes,
    values: Sequence[Sequence[float | None]],
    rows: Sequence[str],
    columns: Sequence[str],
    colours: str,
    limits: tuple[float, float],
    written: str = "{:.2f}",
) -> None:
    table = np.array(values, dtype=float)
    mesh = axes.pcolormesh(table, cmap=colours, vmin=limits[0], vmax=limits[1], edgecolors="white", linewidth=0.5)
    slanted = sum(map(len, columns)) > 60
    axes.set_xticks(np.arange(len(columns)) + 0.5, columns, rotation=30 * slanted, ha="right" if slanted else "center")
    axes.set_yticks(np.arange(len(rows)) + 0.5, rows)
    axes.invert_yaxis()
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    for row, column in np.argwhere(~np.isnan(table)) if written and table.size <= MOST_WRITTEN_CELLS else ():
        dark = sum(mesh.to_rgba(table[row, column])[:3]) < 1.5
        text = written.format(table[row, column])
        axes.text(column + 0.5, row + 0.5, text, ha="center", va="center", color="white" if dark else "black")
