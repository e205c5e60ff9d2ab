"""Apply an estimator to data."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp

from xmsejax._internal import checks
from xmsejax._internal.autodiff import borrow_derivative, differentiable_if, zero_non_finite
from xmsejax._internal.display import Scalars
from xmsejax._pytree import record
from xmsejax.design import check_regressors, qr, require_full_rank, reveal_rank
from xmsejax.estimators.explicit import ML
from xmsejax.estimators.kinds import Estimator, Regularized, check_estimator
from xmsejax.estimators.problems import Moments, Statistics, ml_estimate
from xmsejax.estimators.regularizers import Regularizer, as_regularizer, as_shrinker
from xmsejax.estimators.scale_search import Tuned
from xmsejax.estimators.shrinker import flag_non_finite
from xmsejax.kernels.base import Hyper
from xmsejax.status import HasStatus, Status, blank_if_failed, flag, is_converged, worst


@record
class Estimate(HasStatus, Scalars):
    """The estimate, every hyper-parameter by name, and the noise variance that was given or estimated."""

    _shown = ("theta", "hyper", "noise_var")

    theta: jax.Array
    hyper: Hyper
    noise_var: jax.Array
    status: jax.Array
    integration_error: jax.Array
    """For a posterior mean found numerically, its error in posterior standard deviations. Otherwise 0."""


def estimate(estimator: Estimator, Phi: Any, y: Any, noise_var: Any = None) -> Estimate:
    """Estimate θ in ``y = Phi θ + noise``.

    Without ``noise_var``, it is the least-squares residual energy over ``N − rank`` (Remark 3).

    >>> import xmsejax as xj
    >>> ridge = xj.Regularized(xj.kernels.Ridge())
    >>> result = xj.estimate(ridge, [[1.0]], [2.0], noise_var=1.0)
    >>> print(f"{result.theta[0]:.3f} {result.hyper['scale']:.3f}")
    1.500 3.000
    """
    Phi, valid = check_regressors(Phi)
    y = checks.as_floats("y", y, 1)
    rows, order = Phi.shape
    if len(y) != rows:
        raise ValueError(f"y has {len(y)} entries, but Phi has {rows} rows")
    valid &= checks.finite("y", y) & check_estimator(estimator)
    if noise_var is not None:
        noise_var = checks.as_floats("noise_var", noise_var, 0)
        valid &= checks.positive("noise_var", noise_var)
    elif not isinstance(estimator, ML) and rows <= order:
        raise ValueError(f"give noise_var: estimating it needs more rows ({rows}) than parameters ({order})")
    result, rank = _estimate(estimator, Phi, y, noise_var, valid)
    if not isinstance(estimator, Regularized):
        require_full_rank(rank, order, "least squares" if isinstance(estimator, ML) else str(estimator))
    return result


def estimated_noise_var(rss: Any, spare_rows: Any, mean_square: Any) -> jax.Array:
    """Remark 3, kept above a billionth of the signal's amplitude so that noise-free data stay finite."""
    return jnp.maximum(rss / spare_rows, jnp.where(mean_square > 0, 1e-18 * mean_square, 1e-100))


def solve(estimator: Estimator, statistics: Statistics, rank: jax.Array) -> tuple[Estimate, Tuned]:
    """The estimate from sufficient statistics, and the outcome of the tuning."""
    order, shrinker = len(statistics.R), as_shrinker(estimator)
    tuned = shrinker.tune(statistics)
    if isinstance(estimator, Regularized):
        # This form needs no least-squares estimate, and so no full rank.
        vector, error, status = tuned.vector, jnp.zeros(()), tuned.status
        theta = as_regularizer(estimator).average(lambda P: statistics.posterior(P)[0], order, vector)
    else:
        vector = shrinker.follow(statistics, tuned)
        shift, error, status = shrinker.shift(statistics, vector)
        theta, status = (
            ml_estimate(statistics) + shift,
            worst(status, flag(rank < order, Status.RANK_DEFICIENT)),
        )
    status = worst(status, tuned.status, flag_non_finite(theta))
    return Estimate(theta, shrinker.named(order, vector), statistics.noise_var, status, error), tuned


def _residual_energy(Phi: jax.Array, y: jax.Array, basis: jax.Array) -> jax.Array:
    """That of least squares, smooth in ``Phi`` at the rank that ``basis`` has."""
    columns = Phi @ basis
    gram = columns.T @ columns + jnp.diag(jnp.where(basis.any(axis=0), 0.0, 1.0))
    return jnp.sum((y - columns @ jnp.linalg.solve(gram, columns.T @ y)) ** 2)


@jax.jit
def _estimate(
    estimator: Estimator, Phi: jax.Array, y: jax.Array, noise_var: jax.Array | None, valid: jax.Array
) -> tuple[Estimate, jax.Array]:
    Phi, y = zero_non_finite(Phi), zero_non_finite(y)
    rows, order = Phi.shape
    Q, R = qr(jax.lax.stop_gradient(Phi))
    R, rank, basis = reveal_rank(R)
    if noise_var is None:
        rss = _residual_energy(Phi, y, basis)
        noise_var = estimated_noise_var(rss, jnp.maximum(rows - rank, 1).astype(float), y @ y / rows)

    statistics, input_status = _reduce(Q, R, y, noise_var), flag(~valid, Status.INVALID_INPUT)
    if not isinstance(estimator, Regularized):
        estimator, Phi, y, noise_var = differentiable_if(
            valid & (rank == order), (estimator, Phi, y, noise_var)
        )
        result, _ = solve(estimator, borrow_derivative(statistics, _reduce(*qr(Phi), y, noise_var)), rank)
        return blank_if_failed(replace(result, status=worst(result.status, input_status))), rank

    result, tuned = solve(*jax.lax.stop_gradient((estimator, statistics)), rank)
    status = worst(result.status, input_status)
    regularizer, *data = differentiable_if(
        is_converged(status), (as_regularizer(estimator), Phi, y, noise_var)
    )
    twin = jax.lax.cond(rank == order, _follow_whitened, _follow_moments, regularizer, tuned, *data)
    theta, vector = borrow_derivative((result.theta, tuned.vector), twin)
    hyper = regularizer.named(order, vector)
    return blank_if_failed(Estimate(theta, hyper, noise_var, status, result.integration_error)), rank


def _reduce(Q: jax.Array, R: jax.Array, y: jax.Array, noise_var: jax.Array) -> Statistics:
    z = Q.T @ y
    return Statistics(R, z, jnp.sum((y - Q @ z) ** 2), noise_var, jnp.asarray(len(y), float))


def _follow_whitened(
    regularizer: Regularizer, tuned: Tuned, Phi: jax.Array, y: jax.Array, noise_var: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """θ and η, with derivatives that hold however steep the kernel and slight the noise. Needs full rank."""
    statistics = _reduce(*qr(Phi), y, noise_var)
    vector = regularizer.follow(statistics, tuned)
    return ml_estimate(statistics) + regularizer.expansion(statistics, vector), vector


def _follow_moments(
    regularizer: Regularizer, tuned: Tuned, Phi: jax.Array, y: jax.Array, noise_var: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """θ and η with less accurate derivatives, for a rank-deficient Φ, whose QR has none."""
    moments = Moments(Phi.T @ Phi, Phi.T @ y, y @ y, noise_var, jnp.asarray(len(y), float))
    vector = regularizer.follow(moments, tuned)
    return regularizer.average(moments.estimate, Phi.shape[1], vector), vector
