"""What regularization gained over least squares on one record, judged from that record alone."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from xmsejax._traces import stored_jit
from xmsejax.design import ml_covariance
from xmsejax.estimators import Regularized
from xmsejax.estimators.problems import Statistics
from xmsejax.estimators.regularizers import as_shrinker
from xmsejax.estimators.scale_search import Tuned
from xmsejax.identification.solution import Solution
from xmsejax.kernels import Fixed
from xmsejax.risk.loss import weighted
from xmsejax.risk.xmse import decompose

# Records are redrawn a batch at a time, until the spread is as precise as this many plain draws make it.
_WORTH, _MAX_DRAWS = 512, 128
NEGLIGIBLE_SHARE = 0.01


@dataclass(frozen=True)
class Gain:
    """Stein's estimate of ``MSE_ML − MSE``, summed over the taps. Positive favours regularizing."""

    value: float
    std_error: float
    """The standard deviation of ``value`` in a parametric bootstrap."""
    mse_ml: float
    """The MSE of least squares."""
    squared_bias: float
    variance: float
    hpe_variance: float
    """With the two above, the components of ``−value``, as in ``XMSE``."""

    @property
    def spread(self) -> tuple[float, float]:
        """A 95% interval for the gain. The bootstrap's own quantiles almost never exclude zero."""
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


def estimate_gain(solution: Solution, strengths: np.ndarray) -> Gain | None:
    """The gain of a regularized solution, or None if rounding swamps it. Each input has its strength."""
    estimator, statistics = solution.estimator, solution.statistics
    assert isinstance(estimator, Regularized)
    if len(strengths) == 1:
        components, std_error, mse_ml = _bootstrap(estimator, statistics, solution.theta, None)
    else:
        # Each tap's error counts times its input's variance, so that the inputs' units drop out.
        weight = np.diag(np.repeat(strengths, len(solution.theta) // len(strengths)))
        # Tuning every hyper-parameter for each redrawn record would take many minutes.
        kernel = Fixed(solution.prior, scale=None if estimator.kernel.tuned else 1)
        scaled = Regularized(kernel, estimator.criterion, estimator.alpha)
        _, std_error, mse_ml = _bootstrap(scaled, statistics, solution.theta, weight)
        components = np.asarray(_components(estimator, statistics, solution.tuned, weight))
    if not np.isfinite(components).all():
        return None
    return Gain(-float(components.sum()), std_error, mse_ml, *components.tolist())


def _bootstrap(
    estimator: Regularized, record: Statistics, theta: np.ndarray, weight: np.ndarray | None
) -> tuple[np.ndarray, float, float]:
    """The record's components; their sum's deviation over records redrawn from ``theta``; and ``mse_ml``.

    Tuning a redrawn record costs the cube of the order. But most of the sum's variation is that of the
    squared shift at the record's own tuning, and of the estimated noise variance, whose variances are known.
    """
    R, z, rss, noise_var, rows = map(np.asarray, record)
    rng, spare_rows, centre = np.random.default_rng(0), rows - len(R), R @ theta
    drawn_z = centre[:, None] + np.sqrt(noise_var) * rng.normal(size=(len(R), _MAX_DRAWS))
    ratios = rng.chisquare(spare_rows, _MAX_DRAWS) / spare_rows
    # With many taps, a record costs more and the controls explain more.
    totals, size = np.zeros(0), 8 if len(R) > 100 else 16
    for stop in range(size, _MAX_DRAWS + 1, size):
        some = slice(stop - size, stop)
        variances = noise_var * ratios[some]
        # The record leads the batch, so that one compiled search serves both.
        columns = np.c_[z, drawn_z[:, some]], np.r_[rss, spare_rows * variances], np.r_[noise_var, variances]
        batch = Statistics._make([R, *columns, rows])
        components, form, mse_ml = jax.device_get(_stein(estimator, record, batch, weight))
        totals = np.r_[totals, components[1:].sum(axis=1)]
        if not np.isfinite(totals).all():
            # A redrawn record that could not be tuned leaves the spread unknown, and the verdict undecided.
            return components[0], np.inf, float(mse_ml)
        controls = np.c_[
            _unit_squares(form, drawn_z[:, :stop], centre, noise_var), ratios[:stop] * np.sqrt(spare_rows / 2)
        ]
        variance, worth = _controlled_variance(totals, controls)
        if worth >= _WORTH:
            break
    return components[0], float(np.sqrt(variance)), float(mse_ml)


def _unit_squares(form: np.ndarray, z: np.ndarray, centre: np.ndarray, noise_var: np.ndarray) -> np.ndarray:
    """``zᵀ form z`` for each column, over its standard deviation for ``z ~ N(centre, noise_var I)``."""
    variance = 2 * np.sum((noise_var * form) ** 2) + 4 * noise_var * np.sum((form @ centre) ** 2)
    return np.sum(z * (form @ z), axis=0) / np.sqrt(variance + np.finfo(float).tiny)


def _controlled_variance(values: np.ndarray, controls: np.ndarray) -> tuple[float, float]:
    """The variance of ``values``, and how many plain normal draws would give it as precisely.

    The columns of ``controls`` are independent and have unit variance.
    """
    values, controls = values - values.mean(), controls - controls.mean(axis=0)
    slopes = np.linalg.lstsq(controls, values)[0]
    residual, spare = np.sum((values - controls @ slopes) ** 2), len(values) - 1 - len(slopes)
    variance = slopes @ slopes + residual / (len(values) - 1)
    if not residual:
        return variance, np.inf
    unexplained = min(residual / spare / variance, 1)
    return variance, spare / (unexplained * (2 - unexplained))


@stored_jit
def _components(estimator: Regularized, dataset: Statistics, tuned: Tuned, weight: Any) -> jax.Array:
    result = decompose(as_shrinker(estimator), dataset, tuned, weight)
    return jnp.stack([result.squared_bias, result.variance, result.hpe_variance])


@stored_jit
def _stein(
    estimator: Regularized, record: Statistics, batch: Statistics, weight: Any
) -> tuple[jax.Array, ...]:
    """Each dataset's components, the first's squared shift as a quadratic form in z, and ``mse_ml``."""
    shrinker = as_shrinker(estimator)
    tuned = shrinker.tune_each(batch)
    components = shrinker.over(batch, lambda *each: _components(estimator, *each, weight), tuned)
    shift = shrinker.expansion(record._replace(z=jnp.eye(len(record.R))), tuned.vector[0])
    return components, shift.T @ weighted(weight, shift), jnp.trace(weighted(weight, ml_covariance(record)))
