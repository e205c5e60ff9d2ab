"""Where the Gaussian MLE or weighted least squares wins, over the shape of the noise."""

import numpy as np
from jax.typing import ArrayLike
lazy from matplotlib.axes import Axes
lazy from matplotlib.colors import ListedColormap
lazy from matplotlib.patches import Patch

from xmsejax._internal import checks
from xmsejax.plots._axes import or_new
from xmsejax.semiparametric import Winner, winners
from xmsejax.semiparametric.model import Moment

_REGIONS = {
    Winner.TIE: ("#b8e0c8", "they tie"),
    Winner.GAUSSIAN_MLE: ("#9ecae9", "Gaussian MLE wins"),
    Winner.WEIGHTED_LS: ("#ffbf79", "weighted least squares wins"),
    Winner.NEITHER: ("#d9cce8", "neither dominates"),
    Winner.UNDEFINED: ("#f0f0f0", "impossible moments"),
}
_CELLS = 320


def plot_winners(
    mean: Moment,
    variance: Moment,
    theta0: ArrayLike,
    x: ArrayLike,
    axes: Axes | None = None,
    *,
    skewness: tuple[float, float] = (-4.0, 4.0),
    kurtosis: tuple[float, float] = (1.0, 20.0),
) -> Axes:
    """Which estimator has the smaller covariance, over the given ranges of skewness and kurtosis."""
    across = _cell_centres("skewness", skewness)
    up = _cell_centres("kurtosis", kurtosis)
    grid = np.asarray(winners(mean, variance, theta0, x, across, up))
    axes = or_new(axes)
    colours = ListedColormap([_REGIONS[winner][0] for winner in Winner])
    axes.pcolormesh(across, up, grid, cmap=colours, vmin=-0.5, vmax=len(Winner) - 0.5, rasterized=True)
    right = np.linspace(0, max(skewness[1], 0), 100)
    families = [
        *axes.plot(0, 3, "ko", label="Gaussian"),
        *axes.plot(right, 3 + 1.5 * right**2, "k--", linewidth=1, label="Gamma"),
        *axes.plot([0, 0], [3, max(kurtosis[1], 3)], "k:", linewidth=1, label="Student-t"),
    ]
    regions = [
        Patch(facecolor=colour, edgecolor="gray", label=label)
        for winner, (colour, label) in _REGIONS.items()
        if (grid == winner).any()
    ]
    axes.set(xlim=skewness, ylim=kurtosis, xlabel="skewness", ylabel="kurtosis")
    axes.legend(
        handles=regions + families, fontsize="small", loc="upper center", bbox_to_anchor=(0.5, -0.15), ncols=2
    )
    return axes


def _cell_centres(name: str, limits: tuple[float, float]) -> np.ndarray:
    ends = checks.as_floats(name, limits, 1)
    if len(ends) != 2 or not -np.inf < ends[0] < ends[1] < np.inf:
        raise ValueError(f"{name} must be a finite range (low, high), got {limits!r:.60}")
    return np.linspace(ends[0], ends[1], 2 * _CELLS + 1)[1::2]
