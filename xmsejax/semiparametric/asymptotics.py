"""The estimators' covariances for large N, and which of the note's two is the smaller."""

import enum

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
lazy import pandas as pd

from xmsejax._internal import checks
from xmsejax._internal.arrays import is_traced
from xmsejax._internal.autodiff import differentiable_if, nan_unless, zero_non_finite
from xmsejax._internal.display import Tabular
from xmsejax._internal.module import Module
from xmsejax.semiparametric._shapes import PerSample, Slopes, Square, Theta
from xmsejax.semiparametric._tables import diagonal, parameter_names
from xmsejax.semiparametric.bound import LogDensity, Support, cramer_rao
from xmsejax.semiparametric.information import Information, mean_outer
from xmsejax.semiparametric.model import (
    Model,
    Moment,
    check_model,
    check_moments,
    identifiable_at,
    jacobian,
    require_identifiable,
)
from xmsejax.status import HasStatus, Status, flag, worst

_TIE = 1e-8


class Winner(enum.IntEnum):
    """Which of the Gaussian MLE and weighted least squares has the smaller covariance."""

    TIE = 0
    GAUSSIAN_MLE = 1
    WEIGHTED_LS = 2
    NEITHER = 3
    """Each is the better for some combination of the parameters."""
    UNDEFINED = 4
    """The input is invalid."""

    @property
    def message(self) -> str:
        return _VERDICTS[self]


_VERDICTS = {
    Winner.TIE: "the two tie",
    Winner.GAUSSIAN_MLE: "the Gaussian MLE dominates",
    Winner.WEIGHTED_LS: "weighted least squares dominates",
    Winner.NEITHER: "neither dominates",
    Winner.UNDEFINED: "undefined",
}


class Covariances(HasStatus, Tabular, Module):
    """Covariances of ``√N (estimate − θ0)``: matrices, or numbers if ``theta0`` is a number."""

    gaussian_mle: jax.Array
    """P1, by (11)."""
    weighted_ls: jax.Array
    """P2, by (10). NaN in the rows and columns of parameters that the mean does not determine."""
    unweighted_ls: jax.Array
    optimal: jax.Array
    """Of the best estimating function built from ``e`` and ``e² − λ``. It is never above the others."""
    gaussian_bound: jax.Array
    """The Cramér-Rao bound (8), which holds if the data are Gaussian."""
    bound: jax.Array | None
    """The Cramér-Rao bound for ``log_density``, if that was given."""
    kurtosis_threshold: jax.Array | None
    """For one parameter, the right side of (14): P1 ≤ P2 exactly if a common kurtosis is at most this."""
    variance_ratios: jax.Array
    """The least and the greatest ``cᵀP1c / cᵀP2c`` over all ``c``. They carry no derivative."""
    winner: jax.Array
    """A ``Winner``."""
    status: jax.Array
    least_squares_status: jax.Array
    """``RANK_DEFICIENT`` if the mean alone does not determine all of theta, else ``status``."""

    @property
    def verdict(self) -> str:
        """``winner`` in words, such as "neither dominates"."""
        self._require_single()
        return Winner(int(self.winner)).message

    @property
    def table(self) -> pd.DataFrame:
        """The diagonals: one row for each estimator or bound, one column for each parameter."""
        self._require_single()
        names = "gaussian_mle", "weighted_ls", "unweighted_ls", "optimal", "gaussian_bound", "bound"
        rows = {name: diagonal(value) for name in names if (value := getattr(self, name)) is not None}
        return pd.DataFrame(rows, parameter_names(len(rows["optimal"]))).T

    def _caption(self) -> str:
        if not self.converged:
            return f"Status {Status(int(self.status)).name}."
        caption = f"N × variance. Gaussian MLE against weighted least squares: {self.verdict}."
        if self.least_squares_status == Status.RANK_DEFICIENT.value:
            caption += " A dash marks what is unidentifiable by least squares."
        return caption


def covariances(
    mean: Moment,
    variance: Moment,
    theta0: ArrayLike,
    x: ArrayLike,
    skewness: ArrayLike = 0.0,
    kurtosis: ArrayLike = 3.0,
    *,
    log_density: LogDensity | None = None,
    support: Support = (-np.inf, np.inf),
) -> Covariances:
    """The asymptotic covariances of the estimators, averaged over the samples ``x``.

    ``mean(theta, x_t)`` and ``variance(theta, x_t)`` are JAX functions of one entry or row of ``x``.
    ``skewness`` and ``kurtosis`` (3 for a Gaussian) are numbers, or one for each sample.
    ``log_density(y, theta, x_t)`` adds its Cramér-Rao bound; its ``support`` is ``(low, high)``, or
    ``"counts"`` for 0, 1, 2, ...

    >>> result = covariances(lambda a, u: a * u**2, lambda a, u: 2 * a**2 * u**4, 1.0, [1.0], 8**0.5, 15)
    >>> print(f"{result.gaussian_mle:.2f} {result.weighted_ls:.2f} {result.verdict}")
    2.96 2.00 weighted least squares dominates
    """
    model, theta, valid = check_model(mean, variance, "theta0", theta0, x)
    moments, possible = check_moments(skewness, kurtosis, len(model.x))
    valid &= possible
    identifiable = identifiable_at(model, theta)
    require_identifiable(identifiable)
    if is_traced(usable := valid & identifiable.all()):
        model, theta, moments = differentiable_if(usable, (model, theta, moments))
    bound = None
    if log_density is not None:
        bound, trusted = cramer_rao(log_density, support, model, theta)
        valid &= trusted
    return _covariances(model, theta, *moments, bound, valid)


def winners(
    mean: Moment, variance: Moment, theta0: ArrayLike, x: ArrayLike, skewness: ArrayLike, kurtosis: ArrayLike
) -> jax.Array:
    """The ``Winner`` for each ``kurtosis`` (rows) and ``skewness`` (columns), common to all the samples.

    Impossible pairs are ``UNDEFINED``. The samples are visited once, whatever the size of the grid.
    """
    model, theta, valid = check_model(mean, variance, "theta0", theta0, x)
    require_identifiable(identifiable_at(model, theta))
    columns = checks.as_floats("skewness", skewness, 1)
    rows = checks.as_floats("kurtosis", kurtosis, 1)
    return _winners(model, theta, columns, rows, valid)


class _Whitened(Module):
    """The slopes in coordinates where the Gaussian information is near the identity, which saves digits."""

    mean: Slopes
    variance: Slopes
    whitener: Square
    identifiable: jax.Array

    @classmethod
    def at(cls, model: Model, theta: Theta) -> _Whitened:
        mean, variance = model.slopes(theta)
        information = Information.of(mean, variance / 2**0.5)
        whitener = information.whitener()
        return cls(whitener @ mean, whitener @ variance, whitener, information.identifiable.all())

    def gaussian_bound(self) -> jax.Array:
        return jnp.linalg.inv(mean_outer(self.mean, self.mean) + mean_outer(self.variance, self.variance) / 2)

    def gaussian_mle(self, skewness: PerSample, kurtosis: PerSample) -> Square:
        """(11), with the term in the third moment of (6) made symmetric."""
        cross = mean_outer(self.mean * skewness[None], self.variance)
        tails = mean_outer(self.variance * (kurtosis[None] - 1), self.variance)
        scores = mean_outer(self.mean, self.mean) + (cross + cross.T) / 2 + tails / 4
        return self.gaussian_bound() @ scores @ self.gaussian_bound()

    def optimal(self, skewness: PerSample, kurtosis: PerSample) -> Square:
        """``DᵀC⁻¹D`` is the information in ``e`` plus that in the part of ``e²`` uncorrelated with ``e``."""
        extra = (self.variance - skewness[None] * self.mean) / jnp.sqrt(kurtosis - 1 - skewness**2)[None]
        return jnp.linalg.inv(mean_outer(self.mean, self.mean) + mean_outer(extra, extra))

    def variance_ratios(self, gaussian_mle: jax.Array) -> jax.Array:
        """The extreme eigenvalues of ``P1 P2⁻¹``, which exist even if P2 does not."""
        factor = jnp.linalg.cholesky(gaussian_mle)
        relative = jax.lax.stop_gradient(factor.T @ mean_outer(self.mean, self.mean) @ factor)
        values = jnp.linalg.eigvalsh(zero_non_finite(relative))
        return jnp.maximum(jnp.stack([values[0], values[-1]]), 0.0)

    def kurtosis_threshold(self, skewness: jax.Array) -> jax.Array:
        """(14) in the note's A, B and E, each averaged, so that the model need not be stationary."""
        A = jnp.mean(self.mean**2)
        B = jnp.mean(self.variance**2) / 2
        E = jnp.mean(skewness * self.mean[0] * self.variance[0])
        both = (A > 0) & (B > 0)
        A = jnp.where(both, A, 1.0)
        B = jnp.where(both, B, 1.0)
        return jnp.where(both, 2 * B / A - 2 * E / B + 5, jnp.inf)

    def restore(self, covariance: jax.Array) -> jax.Array:
        return self.whitener.T @ covariance @ self.whitener


def _winner(ratios: jax.Array, valid: ArrayLike) -> jax.Array:
    # A bit for each estimator that is better in some direction.
    winner = (ratios[0] < 1 - _TIE) + 2 * (ratios[1] > 1 + _TIE)
    return jnp.where(valid, winner, Winner.UNDEFINED.value).astype("int32")


def _unweighted(model: Model, theta: Theta) -> jax.Array:
    slopes = jacobian(model.mean, theta)
    information = Information.of(slopes)
    influence = information.inverse() @ slopes * jnp.sqrt(model.variance(theta))[None]
    return information.blank(mean_outer(influence, influence))


@jax.jit
def _covariances(
    model: Model,
    theta: Theta,
    skewness: jax.Array,
    kurtosis: jax.Array,
    bound: jax.Array | None,
    valid: jax.Array,
) -> Covariances:
    slopes = _Whitened.at(model, theta)
    weighted = Information.of(model.slopes(theta)[0])
    status = worst(flag(~valid, Status.INVALID_INPUT), flag(~slopes.identifiable, Status.RANK_DEFICIENT))
    ok = status == Status.OK.value
    gaussian_mle = slopes.gaussian_mle(skewness, kurtosis)
    matrices = {
        "gaussian_mle": slopes.restore(gaussian_mle),
        "weighted_ls": weighted.blank(weighted.inverse()),
        "unweighted_ls": _unweighted(model, theta),
        "optimal": slopes.restore(slopes.optimal(skewness, kurtosis)),
        "gaussian_bound": slopes.restore(slopes.gaussian_bound()),
        "bound": bound,
    }
    numbers = jax.tree.map(lambda matrix: ((matrix + matrix.T) / 2).reshape(2 * model.shape), matrices)
    numbers["kurtosis_threshold"] = slopes.kurtosis_threshold(skewness) if len(theta) == 1 else None
    numbers["variance_ratios"] = slopes.variance_ratios(gaussian_mle)
    return Covariances(
        **nan_unless(ok, numbers),
        winner=_winner(numbers["variance_ratios"], ok),
        status=status,
        least_squares_status=worst(status, flag(~weighted.identifiable.all(), Status.RANK_DEFICIENT)),
    )


@jax.jit
def _winners(
    model: Model, theta: Theta, skewness: jax.Array, kurtosis: jax.Array, valid: jax.Array
) -> jax.Array:
    slopes = _Whitened.at(model, theta)
    # P1 is affine in the two moments.
    base = slopes.gaussian_mle(jnp.zeros(1), jnp.ones(1))
    per_skewness = slopes.gaussian_mle(jnp.ones(1), jnp.ones(1)) - base
    per_kurtosis = slopes.gaussian_mle(jnp.zeros(1), jnp.full(1, 2.0)) - base

    def at(skewness: jax.Array, kurtosis: jax.Array) -> jax.Array:
        gaussian_mle = base + skewness * per_skewness + (kurtosis - 1) * per_kurtosis
        possible = (kurtosis > 1 + skewness**2) & (kurtosis < jnp.inf)
        return _winner(slopes.variance_ratios(gaussian_mle), valid & slopes.identifiable & possible)

    return jax.lax.map(lambda kurtosis: jax.vmap(at, (0, None))(skewness, kurtosis), kurtosis)
