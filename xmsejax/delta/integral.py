"""Integrate the excess loss over the noise, with the best linear estimator as a control variate."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from xmsejax._internal.checks import Numbers
from xmsejax.delta.points import replicate
from xmsejax.design import ml_error_root
from xmsejax.estimators.regularizers import as_shrinker
from xmsejax.loss import weighted
from xmsejax.sampling import noise_free
from xmsejax.status import Status, count_statuses
from xmsejax.trial import Trial


class Budget(NamedTuple):
    """Use from ``least`` to ``most`` replicates, until the standard error is within ``precision``."""

    least: Numbers
    most: Numbers
    precision: Numbers


class Integral(NamedTuple):
    replicates: jax.Array
    mean: jax.Array
    scatter: jax.Array
    """The sum of the replicates' squared distances from their mean."""
    theta0_slope: jax.Array
    """The gradient of ``mean`` by the likelihood ratio, which sees the estimator's jumps."""
    counts: jax.Array

    @property
    def std_error(self) -> jax.Array:
        return jnp.sqrt(self.scatter / self.replicates / (self.replicates - 1))


def warm_up(order: int, size: int) -> int:
    """The number of replicates that it takes to fit a control worth using."""
    return -(-4 * (order + 1) // size)


def integrate(trial: Trial, budget: Budget, size: int) -> Integral:
    """Each replicate's control is fitted to those before it, so none is biased. The first only feed it."""
    order, root = trial.design.order, ml_error_root(trial.design)
    shifter = as_shrinker(trial.estimator).shifter(noise_free(trial.theta0, trial.design))
    whitener = trial.design.R / jnp.sqrt(trial.design.noise_var)

    def add(state: tuple) -> tuple:
        index, gram, cross, old = state
        points = replicate(trial, index, size)
        shifts, _, status = shifter(points.datasets(trial))
        errors, features = root @ points.normal, jnp.r_[jnp.ones((1, size)), points.normal]
        line = jnp.linalg.solve(gram, cross).T
        offset, slope, linear = line[:, 0], line[:, 1:], line @ features
        excess = trial.excess(shifts, errors)
        surprise = (excess - trial.excess(linear, errors)) * points.mass
        pull = weighted(trial.weight, offset)
        value = surprise.sum() + offset @ pull + trial.excess(slope, root).sum()

        score = points.normal @ surprise + 2 * pull @ (slope + root)
        gradient = score @ whitener - 2 * (pull + weighted(trial.weight, (shifts - linear) @ points.mass))
        share = jnp.where(index > 0, 1 / jnp.maximum(index, 1).astype(float), 0.0)
        mean = old.mean + share * (value - old.mean)
        new = Integral(
            index,
            mean,
            old.scatter + (index > 0) * (value - old.mean) * (value - mean),
            old.theta0_slope + share * (gradient - old.theta0_slope),
            old.counts + count_statuses(trial.status(status, excess)),
        )
        return index + 1, gram + features @ features.T, cross + features @ shifts.T, new

    def is_unfinished(state: tuple) -> jax.Array:
        integral = state[-1]
        imprecise = (integral.std_error > budget.precision) & (integral.replicates < budget.most)
        return (integral.replicates < budget.least) | imprecise

    zero = jnp.zeros(())
    empty = Integral(jnp.asarray(0), zero, zero, jnp.zeros(order), jnp.zeros(len(Status), int))
    # A light ridge keeps the fit defined before there are enough draws.
    first = (
        jnp.asarray(1 - warm_up(order, size)),
        1e-6 * jnp.eye(order + 1),
        jnp.zeros((order + 1, order)),
        empty,
    )
    return jax.lax.while_loop(is_unfinished, add, first)[-1]
