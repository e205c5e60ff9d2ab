"""Box plots of a table's columns."""

import numpy as np
lazy import pandas as pd
lazy from matplotlib.axes import Axes

from xmsejax.plots._axes import or_new


def plot_boxes(samples: object, axes: Axes | None = None) -> Axes:
    """A box for each column, with a diamond at its mean. Two-level columns give groups of coloured boxes.

    ``samples`` is a DataFrame, or what makes one, such as a matrix or a dict of columns.
    """
    try:
        table = pd.DataFrame(samples).astype(float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"samples must be a table of numbers: {error}") from None
    if table.empty:
        raise ValueError("samples is empty")
    axes = or_new(axes)
    groups = table.columns.unique(0)
    series = table.columns.unique(1) if table.columns.nlevels > 1 else [None]
    width = 0.7 / len(series)
    for index, name in enumerate(series):
        axes.boxplot(
            [table[group if name is None else (group, name)].dropna() for group in groups],
            positions=np.arange(len(groups)) + (index - (len(series) - 1) / 2) * width,
            widths=0.8 * width,
            patch_artist=True,
            showmeans=True,
            manage_ticks=False,
            label=name,
            boxprops={"facecolor": (f"C{index}", 0.55)},
            medianprops={"color": "black"},
            meanprops={
                "marker": "D",
                "markersize": 3.5,
                "markerfacecolor": "white",
                "markeredgecolor": "black",
            },
            flierprops={"marker": ".", "markersize": 2, "markeredgecolor": f"C{index}"},
        )
    axes.set_xticks(range(len(groups)), [str(group).replace(" ", "\n") for group in groups], parse_math=False)
    axes.set_xlim(-0.5, len(groups) - 0.5)
    axes.grid(axis="y", linewidth=0.4, alpha=0.5)
    if len(series) > 1:
        axes.legend(fontsize="small")
    return axes
