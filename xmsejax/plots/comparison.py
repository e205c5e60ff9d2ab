"""Figures of estimators compared on a known system."""

import numpy as np
lazy from matplotlib.axes import Axes

from xmsejax.plots._axes import check_result, or_new
from xmsejax.risk.comparison import Comparison

_COMPONENT_LABELS = {
    "squared_bias": "squared bias",
    "variance": "variance",
    "hpe_variance": "tuning variance",
}


def plot_comparison(comparison: Comparison, axes: Axes | None = None) -> Axes:
    """Each estimator's XMSE components, their sum, and its simulated difference from least squares."""
    check_result("comparison", comparison, Comparison, "compare")
    axes = or_new(axes)
    rows = comparison.rows[1:]
    places = np.arange(len(rows))

    def column(name: str) -> np.ndarray:
        return np.array([row[name] for row in rows])

    for shift, (name, label) in enumerate(_COMPONENT_LABELS.items()):
        axes.bar(places + 0.18 * shift - 0.3, column(name), 0.17, label=label)
    axes.plot(places + 0.28, column("xmse"), "D", color="gray", fillstyle="none", label="XMSE (the sum)")
    label = "simulated ± 2 s.e."
    axes.errorbar(
        places + 0.28, column("delta_mse"), 2 * column("std_error"), fmt="k.", capsize=4, label=label
    )
    axes.axhline(0, color="black", linewidth=0.6)
    axes.set_xticks(places, [row["estimator"] for row in rows], parse_math=False)
    axes.set_ylabel("MSE minus that of least squares")
    bottom, top = axes.get_ylim()
    axes.set_ylim(top=top + 0.3 * (top - bottom))
    axes.legend(fontsize="small", loc="upper center", ncols=2, frameon=False)
    return axes
