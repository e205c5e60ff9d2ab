"""The Gaussian MLE, least squares and the optimal estimator, on data."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtri
from jax.typing import ArrayLike
lazy import pandas as pd

from xmsejax._internal import checks
from xmsejax._internal.arrays import is_traced
from xmsejax._internal.autodiff import differentiable_if, nan_unless
from xmsejax._internal.display import Tabular
from xmsejax._internal.module import Module, static
from xmsejax.semiparametric._shapes import Moments, PerSample, Theta
from xmsejax.semiparametric._tables import parameter_names
from xmsejax.semiparametric.costs import Likelihood, Squares, TwoMoments, residual_moments
from xmsejax.semiparametric.minimum import minimum
from xmsejax.semiparametric.model import (
    Model,
    Moment,
    check_model,
    check_moments,
    check_point,
    identifiable_at,
    require_identifiable,
)
from xmsejax.status import HasStatus, Status, flag

METHODS = ("gaussian_mle", "unweighted_ls", "weighted_ls", "optimal")
_REMEDIES = {
    Status.NOT_CONVERGED: " The search stopped short of a minimum; try another start.",
    Status.RANK_DEFICIENT: " A dash marks what is unidentifiable by this method, from this start.",
}


class Fit(HasStatus, Tabular, Module):
    """An estimate. Parameters that the method cannot identify are NaN, with status ``RANK_DEFICIENT``."""

    theta: jax.Array
    covariance: jax.Array
    """The sandwich estimate (HC0) of the covariance of ``theta`` itself, not scaled by N."""
    std_error: jax.Array
    status: jax.Array
    skewness: jax.Array | None
    """With ``kurtosis``, the moments that the optimal estimator used: as given, or as estimated."""
    kurtosis: jax.Array | None
    method: str = static()

    def interval(self, level: float = 0.95) -> tuple[jax.Array, jax.Array]:
        """The low and high ends of each parameter's normal confidence interval."""
        share = checks.as_floats("level", level, 0)
        checks.require((share > 0) & (share < 1), lambda: f"level must be between 0 and 1, got {level}")
        margin = ndtri((1 + share) / 2) * self.std_error
        return self.theta - margin, self.theta + margin

    @property
    def table(self) -> pd.DataFrame:
        """One row for each parameter, with its 95% interval."""
        self._require_single()
        values = np.column_stack([self.theta, self.std_error, *self.interval()])
        return pd.DataFrame(values, parameter_names(len(values)), ["estimate", "std_error", "2.5%", "97.5%"])

    def _caption(self) -> str:
        status = Status(int(self.status))
        return f"Method {self.method}, status {status.name}.{_REMEDIES.get(status, '')}"


def fit(
    mean: Moment,
    variance: Moment,
    start: ArrayLike,
    x: ArrayLike,
    y: ArrayLike,
    method: str = "optimal",
    *,
    skewness: ArrayLike | None = None,
    kurtosis: ArrayLike | None = None,
    weights_at: ArrayLike | None = None,
) -> Fit:
    """Estimate theta from the samples ``x`` and ``y``, by a local search from ``start``.

    ``method`` is one of:

    - ``"gaussian_mle"``, which minimises (2).
    - ``"unweighted_ls"``.
    - ``"weighted_ls"``, with the variances at the Gaussian MLE, or at ``weights_at``: the true theta there
      gives the oracle weights of (4).
    - ``"optimal"``, a second pass after the Gaussian MLE. Give both ``skewness`` and ``kurtosis``, or
      neither to estimate one pair from the first pass's standardised residuals.

    >>> result = fit(lambda a, x: a * x, lambda a, x: a**2 * x, 1.0, [1, 2, 3], [3, 3, 6], "unweighted_ls")
    >>> print(f"{result.theta:.3f} ± {result.std_error:.3f}")
    1.929 ± 0.152
    """
    _check_options(method, skewness, kurtosis, weights_at)
    model, theta, valid = check_model(mean, variance, "start", start, x)
    outputs = checks.as_floats("y", y, 1)
    samples = len(outputs)
    if samples != len(model.x):
        raise ValueError(f"x and y must have the same number of samples, got {len(model.x)} and {samples}")
    if samples <= len(theta):
        raise ValueError(f"fit needs more samples than parameters, got {samples} and {len(theta)}")
    valid &= checks.finite("y", outputs)
    moments = None
    if skewness is not None and kurtosis is not None:
        _, possible = check_moments(skewness, kurtosis, samples)
        valid &= possible
        moments = checks.as_floats("skewness", skewness, 0, 1), checks.as_floats("kurtosis", kurtosis, 0, 1)
    point = None
    if weights_at is not None:
        point = checks.as_floats("weights_at", weights_at, 0, 1).ravel()
        if point.shape != theta.shape:
            raise ValueError(f"weights_at must have {len(theta)} entries like start, got {len(point)}")
        valid &= check_point(model, "weights_at", point)
    result, reached = _fit(model, outputs, theta, point, moments, valid, method)
    if not is_traced(result) and np.isnan(result.theta).any():
        # A start may be degenerate, or a search may end on a plateau. Only both together blame the model.
        require_identifiable(identifiable_at(model, theta) | identifiable_at(model, reached))
    return result


def _check_options(method: str, skewness: object, kurtosis: object, weights_at: object) -> None:
    if method not in METHODS:
        raise ValueError(f"method must be one of {', '.join(METHODS)}, got {method!r:.60}")
    if (skewness is None) != (kurtosis is None):
        raise ValueError("give both skewness and kurtosis, or neither to estimate them")
    if skewness is not None and method != "optimal":
        raise ValueError(f'skewness and kurtosis apply only to method "optimal", not "{method}"')
    if weights_at is not None and method != "weighted_ls":
        raise ValueError(f'weights_at applies only to method "weighted_ls", not "{method}"')


@partial(jax.jit, static_argnames="method")
def _fit(
    model: Model,
    y: PerSample,
    start: Theta,
    weights_at: Theta | None,
    moments: Moments | None,
    valid: jax.Array,
    method: str,
) -> tuple[Fit, jax.Array]:
    """The result, and where its first search ended."""
    status = flag(~valid, Status.INVALID_INPUT)
    if method == "unweighted_ls":
        first = found = minimum(Squares(model, y, jnp.ones_like(y)), start, status)
    elif weights_at is not None:
        first = found = minimum(Squares.at(*differentiable_if(valid, (model, y, weights_at))), start, status)
    else:
        first = found = minimum(Likelihood(model, y), start, status)
        model, y = differentiable_if(first.status == Status.OK.value, (model, y))
        if method == "weighted_ls":
            found = minimum(Squares.at(model, y, first.reached), first.reached, first.status)
        if method == "optimal":
            moments = moments or residual_moments(model, y, first.reached)
            found = minimum(TwoMoments.at(model, y, first.reached, moments), first.reached, first.status)
    theta = found.theta.reshape(model.shape)
    covariance = found.covariance.reshape(2 * model.shape)
    skewness, kurtosis = nan_unless(valid, moments) or (None, None)
    std_error = found.std_error.reshape(model.shape)
    return Fit(theta, covariance, std_error, found.status, skewness, kurtosis, method), first.reached
