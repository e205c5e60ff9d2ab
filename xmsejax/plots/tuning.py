"""How alpha changes an estimator's worth."""

import numpy as np
lazy from matplotlib.axes import Axes

from xmsejax.optimize.alpha import TunedAlpha
from xmsejax.plots._axes import check_result, or_new


def plot_tuning(tuned: TunedAlpha, axes: Axes | None = None, *, mse_ml: float | None = None) -> Axes:
    """The objective against alpha, with its minimum. Given least squares' MSE, it shows the MSE itself."""
    check_result("tuned", tuned, TunedAlpha, "tune_alpha")
    if np.ndim(tuned.alpha):
        raise ValueError("tuned must be the result of one problem, outside vmap")
    axes = or_new(axes)
    level = 0.0 if mse_ml is None else mse_ml
    grid = np.asarray(tuned.grid)
    values = np.asarray(tuned.grid_values)
    best = float(tuned.value)
    place = np.searchsorted(grid, tuned.alpha)
    axes.semilogx(np.insert(grid, place, tuned.alpha), level + np.insert(values, place, best), ".-")
    axes.axhline(level, color="gray", linestyle="--", label="least squares")
    axes.axvline(1, color="gray", linewidth=0.6, label="alpha = 1")
    axes.plot(tuned.alpha, level + best, "o", color="C3", label=f"best: alpha = {float(tuned.alpha):.3g}")
    # A large alpha shrinks everything to zero, at a loss that would flatten the rest of the curve.
    reach = max(abs(best), abs(np.interp(0, np.log(grid), values)))
    if reach > 0:
        axes.set_ylim(level + min(best, 0) - 0.15 * reach, level + 1.5 * reach)
        # Most of the grid is either level with least squares or off the top.
        telling = np.r_[1, float(tuned.alpha), grid[(abs(values) > 0.01 * reach) & (values < 1.5 * reach)]]
        axes.set_xlim(max(telling.min() / 10, grid[0] / 2), min(telling.max() * 3, grid[-1] * 2))
    axes.set(xlabel="alpha", ylabel="excess over least squares" if mse_ml is None else "MSE")
    axes.legend(fontsize="small")
    return axes
