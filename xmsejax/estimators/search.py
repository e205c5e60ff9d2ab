"""Tune every free hyper-parameter of a kernel: scan a grid of shapes, then polish the promising nodes."""

import math
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from xmsejax._internal.parallel import each_row
from xmsejax.criteria import eb
from xmsejax.estimators.chart import Chart
from xmsejax.estimators.kinds import Regularized
from xmsejax.estimators.problems import Problem, Statistics
from xmsejax.estimators.rays import faint_signal, ray_along
from xmsejax.estimators.scale_search import (
    Tuned,
    cost_of,
    direction,
    if_usable,
    is_on_one_ray,
    scan_scale,
    search_status,
    tune_scale,
)
from xmsejax.estimators.shapes import Shape, has_overall_scale, shapes_and_weights
from xmsejax.solver import grid, newton
from xmsejax.status import Status

# The dense form is accurate at any scale, so Newton's method may follow a valley past the grid's end.
_NEWTON_SPAN = math.log(1e60)
_VALLEY_CONDITION, _CLOSE_EVIDENCE = 1e6, 2.0
MAX_GUARANTEED = 3


class Starts(NamedTuple):
    """Where to start Newton's method, in the chart of each start, and how low each might get."""

    x: jax.Array
    units: jax.Array
    floors: jax.Array


def tune(estimator: Regularized, problem: Problem) -> Tuned:
    """The global minimiser of the criterion, as a constant."""
    estimator, problem = jax.lax.stop_gradient((estimator, problem))
    order = len(problem.R)
    if is_on_one_ray(estimator.kernel, order):
        ray = ray_along(problem, direction(estimator.kernel, order))
        return Tuned(*(field[0] for field in tune_scale(estimator, ray)))
    return polish(estimator, problem, _find_starts(estimator, problem))


def tune_datasets(estimator: Regularized, datasets: Statistics) -> Tuned:
    """``tune`` for each column of ``datasets.z``. They share every decomposition of the scan."""
    order = len(datasets.R)
    if is_on_one_ray(estimator.kernel, order):
        return tune_scale(estimator, ray_along(datasets, direction(estimator.kernel, order)))

    def scan(index: jax.Array) -> Starts:
        return _find_starts(estimator, datasets.pick(index))

    def finish(index: jax.Array, starts: Starts) -> Tuned:
        return polish(estimator, datasets.pick(index), starts)

    indices = jnp.arange(datasets.z.shape[1])
    if has_overall_scale(estimator.kernel, order):
        return each_row(finish, indices, jax.vmap(scan)(indices))
    return each_row(lambda index: finish(index, scan(index)), indices)


def _find_starts(estimator: Regularized, problem: Problem) -> Starts:
    kernel, order = estimator.kernel, len(problem.R)
    size = len(kernel.ranges(order))
    spectral, tensor = has_overall_scale(kernel, order), size <= MAX_GUARANTEED
    visit = partial(_scan_ray if spectral else _scan_point, estimator, problem)
    if kernel.has_wide_minima and estimator.criterion.cost is eb and spectral and size == 2:
        values, x, units = grid.scan_coarse_then_fine(visit, _CLOSE_EVIDENCE)
    else:
        nodes = grid.unit_nodes(size - spectral, tensor=tensor)
        values, x, units = jax.lax.map(visit, nodes.reshape(-1, nodes.shape[-1]))
        values = values.reshape(nodes.shape[:-1])
    candidates = grid.shortlist(values, tensor=tensor)
    return Starts(x[candidates.node], units[candidates.node], candidates.floor)


def _scan_point(estimator: Regularized, problem: Problem, fractions: jax.Array) -> tuple[jax.Array, ...]:
    _, weights = shapes_and_weights(estimator.kernel, problem.R, fractions)
    chart = Chart(estimator.kernel.ranges(len(problem.R)), weights * faint_signal(problem))
    x = chart.node(fractions)
    terms, condition = problem.terms(estimator.kernel.at(len(problem.R), chart.values(x)))
    return if_usable(cost_of(estimator, terms), condition), x, chart.units


def _scan_ray(estimator: Regularized, problem: Problem, fractions: jax.Array) -> tuple[jax.Array, ...]:
    """The best overall scale at a node."""
    shape = Shape.at(estimator.kernel, problem.R, fractions)
    ray = ray_along(problem, shape.matrix)
    best = scan_scale(estimator, ray, estimator.kernel.ranges(len(problem.R))[0])
    return best.value[0], *shape.start(ray.unit, problem.noise_var, best.position)


def polish(estimator: Regularized, problem: Problem, starts: Starts) -> Tuned:
    kernel, order = estimator.kernel, len(problem.R)

    def search(rank: jax.Array) -> tuple[jax.Array, Tuned]:
        chart = Chart(kernel.ranges(order), starts.units[rank])

        def evaluate(x: jax.Array) -> newton.Evaluation:
            terms, condition = problem.terms(kernel.at(order, chart.values(x)))
            cost, slopes = jax.value_and_grad(lambda terms: cost_of(estimator, terms))(terms)
            magnitude = sum(abs(slope * term) for slope, term in zip(slopes[:4], terms[:4], strict=True))
            rounding = np.finfo(float).eps * (condition + 16) * magnitude
            return newton.Evaluation(if_usable(cost, condition), rounding, condition)

        low, high = chart.box(_NEWTON_SPAN)
        start = jnp.clip(starts.x[rank], low, high)
        x, end, converged, settled = newton.minimize(evaluate, start, low, high, 0.0)
        pinned = (x <= low) | (x >= high)
        # A valley that runs on until rounding hides it ends on a bound too: that of its most extreme shape.
        lost = ~settled & ~pinned.any() & (end.aux > _VALLEY_CONDITION)
        pinned |= lost & (jnp.arange(len(x)) == jnp.where(chart.is_scale, -1, abs(x)).argmax())
        vector = jnp.clip(chart.values(x), *chart.ends)
        return end.value, Tuned(vector, pinned, search_status(pinned.any(), converged, end.value, end.aux))

    size = starts.x.shape[1]
    failure = Tuned(jnp.full(size, jnp.nan), jnp.ones(size, bool), jnp.int32(Status.ILL_CONDITIONED.value))
    return grid.best_of(search, starts.floors, failure)
