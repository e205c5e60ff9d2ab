"""Gradients of the MSE difference that count the jumps where two local minima trade places."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp

from xmsejax.delta.integral import Budget, integrate
from xmsejax.delta.points import Replicate, replicate
from xmsejax.design import ml_error_root
from xmsejax.estimators.kinds import Regularized
from xmsejax.estimators.problems import Statistics
from xmsejax.estimators.regularizers import as_shrinker
from xmsejax.estimators.scale_search import Tuned
from xmsejax.trial import Trial

# In the logarithm. Wider has more bias, of second order in the step and first in the stretch, and
# narrower catches too few jumps.
_STEP, _STRETCH = 0.1, 0.015


def alpha_slope(trial: Trial, replicates: jax.Array, size: int) -> jax.Array:
    """The derivative in alpha, by a central difference on common draws."""
    estimator, budget = trial.estimator, Budget(replicates, replicates, jnp.asarray(jnp.inf))
    assert isinstance(estimator, Regularized)

    def value(alpha: jax.Array) -> jax.Array:
        return integrate(replace(trial, estimator=estimator.with_alpha(alpha)), budget, size).mean

    lower, higher = jax.lax.map(value, estimator.alpha * jnp.exp(jnp.array([-_STEP, _STEP])))
    return (higher - lower) / (2 * _STEP * estimator.alpha)


def setting_of(trial: Trial) -> tuple:
    """What ``setting_slopes`` differentiates."""
    return trial.estimator, trial.design.R, trial.design.noise_var, trial.weight


def setting_slopes(trial: Trial, replicates: jax.Array, size: int) -> tuple:
    """The gradient in the estimator's numbers, the design and the weight: autodiff, plus the jumps.

    A draw is near a jump if stretching its data by ``±_STRETCH`` changes its loss by more than autodiff
    predicts. Any other argument then moves that jump at a rate given by the two minima's costs.
    """
    if isinstance(trial.estimator, Regularized) and trial.estimator.auto:
        raise TypeError('with alpha="auto", delta_mse has a derivative in theta0 only')

    def of_replicate(points: Replicate) -> tuple:
        shrinker, data = as_shrinker(trial.estimator), points.datasets(trial)
        steps = jnp.array([0, -_STRETCH, _STRETCH] if shrinker.minimises else [0.0])
        tuned = jax.lax.map(lambda step: shrinker.tune_each(_stretched(data, step)), steps)
        tuned = jax.tree.map(lambda leaf: leaf.swapaxes(0, 1), tuned)

        def total(setting: tuple) -> jax.Array:
            estimator, R, noise_var, weight = setting
            design = replace(trial.design, R=R, noise_var=noise_var)
            moved = replace(trial, estimator=estimator, design=design, weight=weight)
            errors = (ml_error_root(design) @ points.normal).T
            # Recomputing keeps one draw's matrices in memory, not every draw's.
            draw = jax.checkpoint(lambda *row: _surrogate(moved, *row))
            return shrinker.over(points.datasets(moved), draw, errors, tuned) @ points.mass

        return jax.grad(total)(setting_of(trial))

    def add(index: jax.Array, total: tuple) -> tuple:
        return jax.tree.map(
            lambda a, b: a + b / replicates, total, of_replicate(replicate(trial, index, size))
        )

    return jax.lax.fori_loop(1, replicates + 1, add, jax.tree.map(jnp.zeros_like, setting_of(trial)))


def _stretched(statistics: Statistics, step: Any) -> Statistics:
    return statistics._replace(z=statistics.z * jnp.exp(step))


def _surrogate(trial: Trial, statistics: Statistics, error: jax.Array, tuned: Tuned) -> jax.Array:
    """A number whose gradient is one draw's share. ``tuned`` has a row for each stretch: 0, down and up."""
    here = Tuned(*(field[0] for field in tuned))

    def loss(trial: Trial, statistics: Statistics, error: jax.Array, vector: jax.Array) -> jax.Array:
        return trial.excess(as_shrinker(trial.estimator).shift(statistics, vector)[0], error)

    shrinker = as_shrinker(trial.estimator)
    smooth = loss(trial, statistics, error, shrinker.follow(statistics, here))
    if not shrinker.minimises or not here.vector.size:
        return smooth

    def gap(trial: Trial, statistics: Statistics) -> jax.Array:
        down, up = jax.lax.map(lambda v: as_shrinker(trial.estimator).cost(statistics, v), tuned.vector[1:])
        return up - down

    fixed = jax.lax.stop_gradient((trial, statistics, error))

    def stretch(step: jax.Array) -> tuple[jax.Array, jax.Array]:
        stretched = _stretched(fixed[1], step)
        return loss(*fixed, as_shrinker(fixed[0].estimator).follow(stretched, here)), gap(fixed[0], stretched)

    predicted, gap_rate = jax.jvp(stretch, (0.0,), (1.0,))[1]
    down, up = jax.lax.map(lambda vector: loss(*fixed, vector), tuned.vector[1:])
    missed = (up - down) / (2 * _STRETCH) - predicted
    return smooth + jnp.where(gap_rate != 0, missed / gap_rate, 0.0) * gap(trial, statistics)
