"""The posterior mean under any weighting function, minus least squares, with its integration error.

The error is a root-mean-square distance, in units of the posterior's own standard deviation.
"""

from collections.abc import Callable
from functools import lru_cache

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import cho_solve, solve_triangular
lazy from scipy import special
lazy from scipy.stats import qmc

from xmsejax._internal.autodiff import borrow_derivative
from xmsejax._internal.module import Module

# The scatter between independent groups of points measures the error.
GROUPS = 8
# With fewer effective points than this, the groups cannot tell how far off they are.
_MIN_EFFECTIVE_POINTS = 30
# The proposal is at most about three times as wide as the likelihood.
_MIN_PRECISION = 0.1
# The variational fit ends once a full step would gain less than this, or its steps have shrunk to nothing.
_LEAST_GAIN = 0.02
_LEAST_RATE = 1e-9
_MAX_STEPS = 200


class _Points(Module):
    gaussian: np.ndarray
    """With exactly zero mean and unit covariance."""
    student: np.ndarray
    """Independently scrambled groups of antithetic Sobol points from a multivariate t."""
    log_density: np.ndarray


@lru_cache(maxsize=8)
def _points(order: int, count: int, seed: int) -> _Points:
    rng = np.random.default_rng(seed)
    freedom = max(order, 5)
    gaussian = np.linalg.qr(rng.normal(size=(max(128, 4 * order), order)))[0]
    power = (count // GROUPS // 2 - 1).bit_length()
    cube = np.stack([qmc.Sobol(order + 1, rng=rng).random_base2(power) + 2.0**-31 for _ in range(GROUPS)])
    student = special.ndtri(cube[..., 1:]) * np.sqrt(freedom / special.chdtri(freedom, cube[..., :1]))
    student = np.concatenate([student, -student], axis=1)
    log_density = -(freedom + order) / 2 * np.log1p((student**2).sum(-1) / freedom)
    return _Points(np.r_[gaussian, -gaussian] * np.sqrt(len(gaussian)), student, log_density)


def sampled_shift(
    log_prior: Callable[[jax.Array], jax.Array], theta: jax.Array, root: jax.Array, count: int, seed: int
) -> tuple[jax.Array, jax.Array]:
    """By importance sampling around a variational fit, for the likelihood ``N(theta, root rootᵀ)``."""
    points = _points(len(theta), count, seed)
    fixed_theta, fixed_root = jax.lax.stop_gradient((theta, root))
    fit = jax.lax.stop_gradient(
        _fit_gaussian(lambda x: log_prior(fixed_theta + fixed_root @ x), points.gaussian)
    )
    spread = fit.spread
    # The points move as the fit would, so that derivatives are exact for a Gaussian prior, however stiff.
    slope = jax.grad(lambda x: log_prior(theta + root @ x))
    pull = jax.vmap(slope)(fit.mean[None] + points.gaussian @ spread.T).mean(axis=0)
    mean = borrow_derivative(fit.mean, spread @ (pull @ spread))
    x = mean[None, None] + points.student @ spread.T
    shifts = x @ root.T
    log_priors = jax.vmap(jax.vmap(lambda shift: log_prior(theta + shift)))(shifts)
    weights = jax.nn.softmax(log_priors - (x**2).sum(-1) / 2 - points.log_density, axis=(0, 1))
    shift = jnp.tensordot(weights, shifts, 2)

    weights, deviations = jax.lax.stop_gradient((weights, shifts - shift[None, None]))
    scatter = jnp.sum(jnp.einsum("gp,gpk->gk", weights, deviations) ** 2) * GROUPS / (GROUPS - 1)
    error = jnp.sqrt(scatter / jnp.sum(weights * (deviations**2).sum(-1)))
    return shift, jnp.where(jnp.sum(weights**2) < 1 / _MIN_EFFECTIVE_POINTS, error, jnp.maximum(error, 1))


class _Fit(Module):
    mean: jax.Array
    precision: jax.Array
    spread: jax.Array
    bound: jax.Array
    pull: jax.Array
    target: jax.Array


def _fit_gaussian(log_prior: Callable[[jax.Array], jax.Array], unit: np.ndarray) -> _Fit:
    """The Gaussian nearest to ``prior · N(0, I)``, by natural-gradient ascent of the evidence bound.

    Curvature comes from Stein's identity on gradients, which sees the kinks that a Hessian misses.
    """
    identity = jnp.eye(unit.shape[1])

    def assess(mean: jax.Array, precision: jax.Array) -> _Fit:
        factor = jnp.linalg.cholesky(precision)
        spread = solve_triangular(factor, identity, lower=True).T
        values, slopes = jax.vmap(jax.value_and_grad(log_prior))(mean[None] + unit @ spread.T)
        bound = values.mean() - (mean @ mean + jnp.sum(spread**2)) / 2 - jnp.log(jnp.diagonal(factor)).sum()
        curvatures, axes = jnp.linalg.eigh(identity - slopes.T @ unit @ factor.T / len(unit))
        target = (axes * jnp.maximum(curvatures, _MIN_PRECISION)[None]) @ axes.T
        return _Fit(mean, precision, spread, bound, slopes.mean(axis=0) - mean, target)

    def step(state: tuple) -> tuple:
        fit, rate, _, count = state
        precision = fit.precision + rate * (fit.target - fit.precision)
        trial = assess(fit.mean + rate * jnp.linalg.solve(precision, fit.pull), precision)
        gain = trial.bound - fit.bound
        fit = jax.tree.map(lambda new, old: jnp.where(gain > 0, new, old), trial, fit)
        done = (abs(gain) < _LEAST_GAIN * rate) | (rate < _LEAST_RATE)
        return fit, jnp.where(gain > 0, jnp.minimum(2 * rate, 1.0), rate / 4), done, count + 1

    def is_unfinished(state: tuple) -> jax.Array:
        *_, done, count = state
        return ~done & (count < _MAX_STEPS)

    origin = jnp.zeros(len(identity))
    unassessed = _Fit(origin, identity, identity, jnp.asarray(-jnp.inf), origin, identity)
    first = (unassessed, jnp.ones(()), jnp.asarray(False), 0)
    fit, *_ = jax.lax.while_loop(is_unfinished, step, first)
    return fit


def stein_shift(theta: jax.Array, V: jax.Array) -> tuple[jax.Array, jax.Array]:
    """By quadrature, since ``‖θ‖^(2−n)`` is the integral of ``N(0, t I)`` over ``t``.

    Sampling would miss its pole at the origin.
    """
    order = len(theta)
    width = 2 / np.sqrt(order)
    nodes = np.linspace(-1, 1, 161) * np.arcsinh(60 / width)
    typical = jax.lax.stop_gradient(theta @ theta + jnp.trace(V)) / order

    def given(t: jax.Array) -> tuple[jax.Array, jax.Array]:
        factor = jnp.linalg.cholesky(V + t * jnp.eye(order))
        pull = cho_solve((factor, True), theta)
        return jnp.log(t) - theta @ pull / 2 - jnp.log(jnp.diagonal(factor)).sum(), -V @ pull

    log_weights, shifts = jax.lax.map(given, typical * np.exp(width * np.sinh(nodes)))
    log_weights += np.log(np.cosh(nodes))
    shift, coarse = (jax.nn.softmax(log_weights[::stride]) @ shifts[::stride] for stride in (1, 2))
    return shift, jax.lax.stop_gradient(jnp.sqrt(jnp.sum((shift - coarse) ** 2) / jnp.trace(V)))
