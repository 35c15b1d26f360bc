"""Plot the {row: {column: value}} tables that the studies print."""

from contextlib import contextmanager

import numpy as np
from matplotlib.figure import Figure

MARKERS = "osD^vP"


@contextmanager
def create_figure(path, panel_count, height=3.2, **subplot_options):
    """Yield a row of `panel_count` axes, and save the figure to `path` on exit."""
    figure = Figure(figsize=(4 * panel_count + 1, height), layout="constrained")
    yield figure.subplots(1, panel_count, squeeze=False, **subplot_options)[0]
    figure.savefig(path)


def plot_lines(axes, rows, columns=None, **properties):
    """Plot each column against the row names. A logarithmic axis omits zeros."""
    for name, marker in zip(columns or next(iter(rows.values())), MARKERS, strict=False):
        values = np.array([row[name] for row in rows.values()], float)
        if properties.get("yscale") == "log":
            values[values == 0] = np.nan
        axes.plot([*rows], values, marker=marker, markersize=4, label=name)
    axes.set(**properties)
    axes.minorticks_off()
    axes.grid(alpha=0.3)
    axes.legend(frameon=False, fontsize="small")


def plot_scores(axes, rows, **properties):
    """Plot each cell's mean over seeds as a bar, and its range as a line."""
    columns = next(iter(rows.values()))
    bar_width = 0.8 / len(columns)
    for index, name in enumerate(columns):
        scores = np.array([row[name] for row in rows.values()])
        positions = np.arange(len(rows)) - 0.4 + (index + 0.5) * bar_width
        axes.barh(positions, scores.mean(axis=1), bar_width, label=name)
        axes.hlines(positions, scores.min(axis=1), scores.max(axis=1), color="black", lw=1)
    axes.set(yticks=range(len(rows)), yticklabels=[*rows], ylim=(len(rows) - 0.5, -0.5))
    axes.set(axisbelow=True, **properties)
    axes.grid(axis="x", alpha=0.3)
    if not axes.figure.legends:
        axes.figure.legend(loc="outside lower center", ncols=len(columns), frameon=False)
