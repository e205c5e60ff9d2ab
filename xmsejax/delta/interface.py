"""``delta_mse``: its arguments, its result, and which gradient serves which argument."""

from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero

from xmsejax._internal import checks
from xmsejax._internal.autodiff import differentiable_if, nan_unless, refuse_derivatives
from xmsejax._internal.display import Scalars
from xmsejax._pytree import record
from xmsejax._traces import stored_jit
from xmsejax.delta import slopes
from xmsejax.delta.integral import Budget, Integral, integrate, warm_up
from xmsejax.design import Design
from xmsejax.estimators.kinds import Estimator, Regularized
from xmsejax.estimators.regularizers import as_shrinker
from xmsejax.loss import weighted
from xmsejax.status import HasStatus, Status, flag, worst, worst_counted
from xmsejax.trial import Trial

MAX_DRAWS = 10**10
_REPLICATES, _MAX_SIZE = 16, 4096


@record
class DeltaMSE(HasStatus, Scalars):
    """``MSE − MSE_ML`` at the design's own sample size. A negative ``value`` favours the estimator."""

    _shown = ("value", "std_error", "mse", "mse_ml", "draws")

    value: jax.Array
    std_error: jax.Array
    mse_ml: jax.Array
    """The exact MSE of least squares."""
    status: jax.Array
    """The worst status of any draw, or ``IMPRECISE`` if ``max_draws`` did not reach ``precision``."""
    status_counts: jax.Array
    """The number of draws with each status, indexed by ``Status``."""

    @property
    def mse(self) -> jax.Array:
        """The estimator's MSE."""
        return self.mse_ml + self.value

    @property
    def draws(self) -> jax.Array:
        """The number of times that the estimator ran."""
        return self.status_counts.sum(axis=-1)


def delta_mse(
    estimator: Estimator,
    theta0: Any,
    design: Design,
    *,
    key: Any = 0,
    draws: int | None = None,
    precision: Any = None,
    max_draws: int = 10**7,
    estimate_noise: bool = False,
    weight: Any = None,
) -> DeltaMSE:
    """The MSE difference from least squares, by randomised quasi-Monte Carlo with a control variate.

    ``draws`` is rounded up to whole replicates. By default it is 16,384 if a draw is cheap, as when only
    a scale is tuned, and else 2,048, or more at a high order. Given a target standard error ``precision``,
    sampling goes on until it is met or ``max_draws`` are spent. The other options are those of ``simulate``.

    ``value`` has a first derivative in every array argument, which counts the jumps between local minima.
    """
    trial = Trial.checked(estimator, theta0, design, weight, key, estimate_noise)
    if draws is None:
        draws = max(2**14 if as_shrinker(estimator).is_cheap(design.order) else 2**11, 64 * design.order)
    draws = checks.as_count("draws", draws, 1, MAX_DRAWS)
    size = int(np.clip(2 ** (draws // _REPLICATES).bit_length() // 2, 16, _MAX_SIZE))
    if precision is not None:
        precision = checks.as_floats("precision", precision, 0)
        trial = replace(trial, valid=trial.valid & checks.positive("precision", precision))
    budget = Budget(
        np.asarray(max(-(-draws // size), _REPLICATES)),
        np.asarray(
            checks.as_count("max_draws", max_draws, 1, MAX_DRAWS) // size - warm_up(design.order, size)
        ),
        np.asarray(np.inf) if precision is None else precision,
    )
    return _delta_mse(trial, budget, _Size(size))


@jax.tree_util.register_static
class _Size(int):
    """The number of draws in a replicate, which is static."""


@stored_jit
def _delta_mse(trial: Trial, budget: Budget, size: _Size) -> DeltaMSE:
    integral = _integrate(int(size), trial, budget)
    V = differentiable_if(trial.is_sound, trial.design).covariance
    mse_ml = jnp.trace(weighted(trial.weight, V))
    std_error = jax.lax.stop_gradient(integral.std_error)
    status = worst(worst_counted(integral.counts), flag(std_error > budget.precision, Status.IMPRECISE))
    return DeltaMSE(*nan_unless(trial.is_sound, (integral.mean, std_error, mse_ml)), status, integral.counts)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _integrate(size: int, trial: Trial, budget: Budget) -> Integral:
    return integrate(trial, budget, size)


def _is_moved(tangent: Any) -> bool:
    return any(not isinstance(leaf, SymbolicZero) for leaf in jax.tree.leaves(tangent))


def _integrate_jvp(size: int, primals: tuple, tangents: tuple) -> tuple[Integral, Integral]:
    """Each gradient is computed only if it is asked for: those in theta0 and alpha are far cheaper."""
    (trial, budget), tangent = (
        refuse_derivatives("delta_mse has a first derivative only", primals),
        tangents[0],
    )
    integral = integrate(trial, budget, size)
    pairs, setting = [(integral.theta0_slope, tangent.theta0)], slopes.setting_of(tangent)
    alpha = tangent.estimator.alpha if isinstance(trial.estimator, Regularized) else None
    if _is_moved([leaf for leaf in jax.tree.leaves(setting) if leaf is not alpha]):
        gradient = slopes.setting_slopes(trial, integral.replicates, size)
        pairs += zip(jax.tree.leaves(gradient), jax.tree.leaves(setting), strict=True)
    elif _is_moved(setting):
        pairs.append((slopes.alpha_slope(trial, integral.replicates, size), alpha))
    # Zeroing keeps a failed problem's NaN out of the gradient of an argument that a batch shares.
    terms = [jnp.sum(jnp.where(trial.is_sound, slope, 0) * step) for slope, step in pairs if _is_moved(step)]
    still = jax.tree.map(lambda leaf: SymbolicZero(jax.typeof(leaf).to_tangent_aval()), integral)
    return integral, still._replace(mean=sum(terms, jnp.zeros(())))


_integrate.defjvp(_integrate_jvp, symbolic_zeros=True)
