"""What regularization gained over least squares on one record, judged from that record alone."""

from dataclasses import dataclass

import numpy as np
lazy from scipy import linalg, special

NEGLIGIBLE_SHARE = 0.01
# So many redrawn records give the effect of tuning on the spread to about 2%.
_REDRAWS = 2048
# A redrawn record chooses among these multiples of the tuned scale.
_LOG_SCALES = np.linspace(-8.0, 8.0, 161)


@dataclass(frozen=True)
class Gain:
    """Stein's estimate of ``MSE_ML − MSE``, summed over the taps. Positive favours regularizing."""

    value: float
    std_error: float
    """The standard deviation of ``value`` over records redrawn from the fit."""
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
    widening: float,
) -> Gain | None:
    """The gain of ``taps`` over least squares on this triangle, or None if rounding swamps it.

    Stein's formula needs the estimate's derivative in that of least squares, times the latter's covariance V.
    For a posterior mean this product is the posterior covariance (Tweedie). That is ``root rootᵀ`` at a fixed
    tuning and structure, plus the ``scatter`` of the estimate between them. Each tap's error counts times
    its entry of ``strengths``. The spread is that at a fixed tuning, times ``widening``.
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
    std_error = widening * np.sqrt(noise + 2 * components[1] ** 2 / spare_rows)
    if not np.isfinite([*components, std_error]).all():
        return None
    return Gain(-float(components.sum()), float(std_error), float(mse_ml), *components.tolist())


def widening_by_tuning(
    triangle: np.ndarray, variance: float, spare_rows: int, prior_root: np.ndarray, strengths: np.ndarray
) -> float:
    """How many times as much the gain varies over redrawn records if each tunes the prior's scale anew.

    In the singular vectors of the whitened prior, a record costs no factorisation.
    """
    R = triangle[:-1, :-1] / np.sqrt(variance)
    left, values, _ = np.linalg.svd(R @ prior_root)
    powers = np.pad(values**2, (0, len(R) - len(values)))
    back = np.sqrt(strengths)[:, None] * linalg.solve_triangular(R, left)
    fitted = powers / (1 + powers) * (triangle[:-1, -1] @ left) / np.sqrt(variance)

    rng = np.random.default_rng(0)
    z = fitted + rng.normal(size=(_REDRAWS, len(R)))
    variances = rng.chisquare(spare_rows, _REDRAWS) / spare_rows
    # For each scale, the share of each direction that the estimate gives up.
    lost = 1 / (1 + np.outer(np.exp(_LOG_SCALES), powers))
    costs = z**2 @ lost.T / variances[:, None] - np.log(lost).sum(axis=1)
    weights = special.softmax(-costs / 2 + _LOG_SCALES / 2, axis=1)
    scale_variance = weights @ _LOG_SCALES**2 - (weights @ _LOG_SCALES) ** 2

    def squares(shares: np.ndarray) -> np.ndarray:
        return np.sum(((shares * z) @ back.T) ** 2, axis=1)

    def loss(shares: np.ndarray) -> np.ndarray:
        return squares(shares) - 2 * variances * (shares @ np.sum(back**2, axis=0))

    tuned = lost[costs.argmin(axis=1)]
    retuned = loss(tuned) + 2 * scale_variance * squares(tuned * (1 - tuned))
    fixed = loss(1 / (1 + powers))
    return float(retuned.std() / fixed.std())
