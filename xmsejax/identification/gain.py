"""What regularization gained over least squares on one record, judged from that record alone."""

from dataclasses import dataclass

import numpy as np
lazy from scipy import linalg

NEGLIGIBLE_SHARE = 0.01


@dataclass(frozen=True)
class Gain:
    """Stein's estimate of ``MSE_ML − MSE``, summed over the taps. Positive favours regularizing."""

    value: float
    std_error: float
    """The standard deviation of ``value`` over records redrawn from the fit, at the same tuning."""
    mse_ml: float
    """The MSE of least squares."""
    squared_bias: float
    variance: float
    hpe_variance: float
    """With the two above, the components of ``−value``, as in ``XMSE``."""

    @property
    def spread(self) -> tuple[float, float]:
        """A 95% interval for the gain."""
        return self.value - 1.96 * self.std_error, self.value + 1.96 * self.std_error

    @property
    def negligible(self) -> bool:
        """Whether the whole spread is within 1% of the MSE of least squares."""
        return max(map(abs, self.spread)) < NEGLIGIBLE_SHARE * self.mse_ml

    @property
    def verdict(self) -> str:
        """``"helps"`` or ``"hurts"``, or ``"undecided"`` where the spread covers zero or is negligible."""
        low, high = self.spread
        if self.negligible or not (low > 0 or high < 0):
            return "undecided"
        return "helps" if low > 0 else "hurts"


def estimate_gain(
    triangle: np.ndarray,
    variance: float,
    spare_rows: int,
    taps: np.ndarray,
    root: np.ndarray,
    scatter: np.ndarray,
    strengths: np.ndarray,
) -> Gain | None:
    """The gain of ``taps`` over least squares on this triangle, or None if rounding swamps it.

    Stein's formula needs the estimate's derivative in that of least squares, times the latter's covariance V.
    For a posterior mean this product is the posterior covariance (Tweedie). That is ``root rootᵀ`` at a fixed
    tuning and structure, plus the ``scatter`` of the estimate between them. Each tap's error counts times
    its entry of ``strengths``.
    """
    scales = np.sqrt(strengths)
    R = triangle[:-1, :-1] / scales / np.sqrt(variance)
    taps = taps * scales
    root = root * scales[:, None]
    inverse = linalg.solve_triangular(R, np.eye(len(R)))
    shift = taps - inverse @ triangle[:-1, -1] / np.sqrt(variance)
    mse_ml = np.sum(inverse**2)
    components = np.array([shift @ shift, 2 * (np.sum(root**2) - mse_ml), 2 * scatter @ strengths])

    # The shift is this matrix times the whitened data, so its square is a quadratic form in normal variables.
    shrinkage = inverse - root @ (R @ root).T
    expected = shrinkage @ (R @ taps)
    noise = 2 * np.sum((shrinkage.T @ shrinkage) ** 2) + 4 * np.sum((expected @ shrinkage) ** 2)
    # The estimated noise variance is the other thing that varies.
    std_error = np.sqrt(noise + 2 * components[1] ** 2 / spare_rows)
    if not np.isfinite([*components, std_error]).all():
        return None
    return Gain(-float(components.sum()), float(std_error), float(mse_ml), *components.tolist())
