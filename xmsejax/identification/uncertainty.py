"""The error to expect in the taps, allowing for the error in what was tuned.

The hyper-parameters are drawn from their posterior, on a unit cube. Their prior is even in the output
amplitude that each scale stands for, and for each shape it is a broad bell about the centre of its axis.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from xmsejax._traces import stored_jit
from xmsejax.criteria import eb
from xmsejax.estimators import Regularized
from xmsejax.estimators.chart import Chart
from xmsejax.estimators.problems import Statistics
from xmsejax.estimators.shapes import shapes_and_weights
from xmsejax.identification.noise import polynomial_errors
from xmsejax.identification.regression import Lagged
from xmsejax.identification.responses import deviations
from xmsejax.identification.solution import FEW_SPARE_ROWS, Solution, graded, log_likelihood, tune_and_solve
from xmsejax.kernels import Free, Kernel

# A draw costs the cube of the number of taps, but many taps pin the hyper-parameters down.
_MOST_SWEEPS, _FEWEST_SWEEPS, _TAPS_AT_MOST_SWEEPS, _BURN_IN = 160, 16, 50, 4
_MAX_SHRINKS = 25
_NOISE_SPAN = np.log(1e8)


class Errors(NamedTuple):
    """The posterior of ``θ − taps``: a mixture of normal distributions, one for each draw."""

    covariance: np.ndarray
    """The mean of ``(θ − taps)(θ − taps)ᵀ``."""
    shifts: np.ndarray
    variances: np.ndarray

    def reach(self, level: float) -> np.ndarray:
        """The half-width that holds ``level`` of each tap's error, and no less than a normal band's."""
        from scipy.special import ndtr

        low = deviations(level) * np.sqrt(np.maximum(self.covariance.diagonal(), 0))
        sizes = np.sqrt(np.maximum(self.variances, np.finfo(float).tiny))
        high = np.maximum(low, (abs(self.shifts) + deviations(level) * sizes).max(axis=0))
        for _ in range(30):
            middle = (low + high) / 2
            held = np.mean(
                ndtr((middle - self.shifts) / sizes) - ndtr((-middle - self.shifts) / sizes), axis=0
            )
            low, high = np.where(held < level, middle, low), np.where(held < level, high, middle)
        return high


def posterior_errors(solution: Solution, taps: np.ndarray, lagged: Lagged, polynomial: np.ndarray) -> Errors:
    """The errors of ``taps``, where ``solution`` comes from ``lagged`` filtered by ``polynomial``."""
    errors = _given_noise_model(solution, taps)
    if not lagged.depth:
        return errors

    def refit(weights: np.ndarray) -> np.ndarray:
        filtered = lagged.filtered(weights)
        return solution.refit(filtered.T @ filtered)

    moves = np.array([refit(polynomial + e) - refit(polynomial - e) for e in polynomial_errors(lagged)]) / 2
    # The filter's error counts twice: it moves the taps, and it makes their covariance too small on average.
    extra = 2 * moves.T @ moves
    return Errors(errors.covariance + extra, errors.shifts, errors.variances + extra.diagonal())


def _given_noise_model(solution: Solution, taps: np.ndarray) -> Errors:
    """The same record always gives the same draws."""
    shift, covariance = solution.theta - taps, solution.covariance
    plug_in = Errors(covariance + np.outer(shift, shift), shift[None], covariance.diagonal()[None])
    if not isinstance(solution.estimator, Regularized) or solution.prior is None:
        return plug_in
    kernel = solution.estimator.kernel
    if solution.estimator.criterion.cost is not eb:
        # The walk must start in the posterior's bulk. SURE's choice can lie in a valley that it never leaves.
        return _given_noise_model(
            tune_and_solve(Regularized(kernel), solution.statistics, solution.rank), taps
        )
    statistics = graded(solution.statistics, solution.prior)
    values = [value for name in kernel.tuned for value in np.ravel(solution.estimate.hyper[name])]
    start = [_start(*pair) for pair in zip(kernel.ranges(len(taps)), values, strict=True)]
    # Where the noise variance was tuned, it is drawn too.
    start += [0.5] * (solution.spare_rows < FEW_SPARE_ROWS)
    if not start:
        return plug_in

    energy = statistics.z @ statistics.z + statistics.rss
    top_signal = max(9 * energy, 25 * np.sum(solution.prior * (statistics.R.T @ statistics.R)))
    sweeps = int(
        np.clip(_MOST_SWEEPS * (_TAPS_AT_MOST_SWEEPS / len(taps)) ** 2, _FEWEST_SWEEPS, _MOST_SWEEPS)
    )
    uniforms = np.random.default_rng(0).uniform(size=(_BURN_IN + sweeps, len(start), 1 + _MAX_SHRINKS))
    total, (kept, shifts, variances) = jax.device_get(
        _draw(kernel, statistics, top_signal, taps, np.array(start), uniforms)
    )
    return Errors(total / kept.sum(), shifts[kept], variances[kept]) if kept.any() else plug_in


def _stretched(free: Free, value: float) -> float:
    """A shape's distance from the centre of its axis, in the steps that the search takes."""
    return free.axis.stretch(free.axis.coordinate(value))


def _reach(free: Free) -> tuple[float, float]:
    """Where the ends of the cube lie under the bell. A scale has none."""
    return (0.0, 0.0) if free.is_scale else (_stretched(free, free.low), _stretched(free, free.high))


def _start(free: Free, value: float) -> float:
    """A shape's place in the cube. A scale keeps its value, for ``_place_scales``."""
    return value if free.is_scale else float(np.interp(_stretched(free, value), _reach(free), (0, 1)))


def _place_scales(
    kernel: Kernel, statistics: Statistics, top_signal: jax.Array, start: jax.Array
) -> jax.Array:
    """An idle input's scale is so far below the others that a walk would be slow to get there."""
    if not (ranges := kernel.ranges(len(statistics.R))):
        return start
    chart, given = Chart(ranges), start[: len(ranges)]
    _, weights = shapes_and_weights(kernel, statistics.R, given)
    lows, highs = chart.ends
    shares = (given - lows + statistics.noise_var * weights) / jnp.minimum(top_signal * weights, highs - lows)
    return start.at[: len(ranges)].set(jnp.where(chart.is_scale, jnp.minimum(jnp.sqrt(shares), 0.9), given))


def _at(
    kernel: Kernel, statistics: Statistics, top_signal: jax.Array, point: jax.Array
) -> tuple[Statistics, jax.Array, jax.Array]:
    """The statistics, the prior covariance and the log hyper-prior at a point of the cube."""
    order = len(statistics.R)
    ranges, log_prior = kernel.ranges(order), jnp.zeros(())
    values = fractions = point[: len(ranges)]
    if ranges:
        chart, (shapes, weights) = Chart(ranges), shapes_and_weights(kernel, statistics.R, fractions)
        lows, highs = chart.ends
        scales = lows + jnp.minimum(top_signal * weights, highs - lows) * fractions**2
        values, (first, last) = jnp.where(chart.is_scale, scales, shapes), np.array([*map(_reach, ranges)]).T
        log_prior -= jnp.sum((first + fractions * (last - first)) ** 2) / 2
    P = kernel.at(order, values)
    if len(point) > len(ranges):
        growth = _NOISE_SPAN * (2 * point[-1] - 1)
        statistics = statistics._replace(noise_var=statistics.noise_var * jnp.exp(growth))
        log_prior += growth / 2
    return statistics, P, log_prior


@stored_jit
def _draw(
    kernel: Kernel,
    statistics: Statistics,
    top_signal: jax.Array,
    taps: jax.Array,
    start: jax.Array,
    uniforms: jax.Array,
) -> tuple[jax.Array, tuple]:
    """The summed second moments about the taps; and for each draw, if it counts, its shift and variance."""

    def log_density(point: jax.Array) -> jax.Array:
        moved, P, log_prior = _at(kernel, statistics, top_signal, point)
        density = log_likelihood(moved, P) + log_prior
        return jnp.where(jnp.isfinite(density), density, -jnp.inf)

    def sweep(state: tuple, index: jax.Array) -> tuple:
        walker, total = state
        walker = jax.lax.fori_loop(
            0,
            len(start),
            lambda axis, old: _slice_step(log_density, old, axis, uniforms[index, axis]),
            walker,
        )
        moved, P, _ = _at(kernel, statistics, top_signal, walker[0])
        mean, covariance = moved.posterior(P)
        shift = mean - taps
        moment = covariance + jnp.outer(shift, shift)
        kept = (index >= _BURN_IN) & jnp.isfinite(moment).all()
        return (walker, total + jnp.where(kept, moment, 0.0)), (kept, shift, covariance.diagonal())

    start = _place_scales(kernel, statistics, top_signal, start)
    first = ((start, log_density(start)), jnp.zeros((len(taps),) * 2))
    draws: tuple
    (_, total), draws = jax.lax.scan(sweep, first, jnp.arange(len(uniforms)))
    return total, draws


def _slice_step(
    log_density: Callable[[jax.Array], jax.Array],
    walker: tuple[jax.Array, jax.Array],
    axis: jax.Array,
    uniforms: jax.Array,
) -> tuple[jax.Array, jax.Array]:
    """Slice sampling along one axis. The slice starts as wide as the cube, so it needs no step size."""
    point, height = walker
    level = height + jnp.log(uniforms[0])

    def shrink(state: tuple) -> tuple:
        step, low, high, *_ = state
        x = low + uniforms[step] * (high - low)
        trial, below = point.at[axis].set(x), x < point[axis]
        return step + 1, jnp.where(below, x, low), jnp.where(below, high, x), trial, log_density(trial)

    *_, trial, reached = jax.lax.while_loop(
        lambda state: (state[0] < len(uniforms)) & (state[-1] <= level),
        shrink,
        (1, 0.0, 1.0, point, -jnp.inf),
    )
    return jnp.where(reached > level, trial, point), jnp.where(reached > level, reached, height)
