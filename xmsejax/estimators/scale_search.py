"""Tune the overall scale of a kernel along a ray, for all of the ray's datasets at once."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from xmsejax.criteria import CRITERIA, Terms
from xmsejax.estimators.kinds import Regularized
from xmsejax.estimators.problems import DOUBTFUL_CONDITION, UNUSABLE_CONDITION
from xmsejax.estimators.rays import Ray, SpectralRay
from xmsejax.kernels import Free, Kernel
from xmsejax.kernels.ranges import SCALE
from xmsejax.solver import line
from xmsejax.status import Status, flag, worst

# The grid reaches a prior signal 1e25 times the noise, as far as a Spectrum is accurate.
GRID_SPAN = math.log(1e25 / 0.3)
_RUN = math.ceil(line.LAST / 3)
_BEYOND = line.LAST + np.array([1.0, 4, 12, 28, 56, 107])[:, None]


class Tuned(NamedTuple):
    """The kernel's tuned values, which of them sit on a bound, and the status of the search."""

    vector: jax.Array
    pinned: jax.Array
    status: jax.Array


def scale_names(kernel: Kernel) -> list[str]:
    return [name for name in kernel.parameters if name.rpartition(".")[2] == "scale"]


def is_on_one_ray(kernel: Kernel, order: int) -> bool:
    """Whether every ``P`` that the search can reach is a multiple of one matrix."""
    return not kernel.tuned or (len(kernel.ranges(order)) == 1 and list(kernel.tuned) == scale_names(kernel))


def direction(kernel: Kernel, order: int) -> jax.Array:
    """That matrix."""
    return kernel.at(order, jnp.ones(len(kernel.tuned)))


def cost_of(estimator: Regularized, terms: Terms) -> jax.Array:
    """The criterion, for terms of any shapes that broadcast."""
    return jnp.vectorize(lambda *scalars: estimator.criterion.cost(Terms(*scalars), estimator.alpha))(*terms)


def if_usable(cost: jax.Array, condition: jax.Array) -> jax.Array:
    return jnp.where((condition < UNUSABLE_CONDITION) & jnp.isfinite(cost), cost, jnp.inf)


def search_status(
    pinned: jax.Array, converged: jax.Array, value: jax.Array, condition: jax.Array
) -> jax.Array:
    reliable = (condition < DOUBTFUL_CONDITION) & jnp.isfinite(value)
    return worst(
        flag(pinned, Status.AT_BOUND),
        flag(~converged, Status.NOT_CONVERGED),
        flag(~reliable, Status.ILL_CONDITIONED),
    )


def multiplier(unit: jax.Array, noise_var: jax.Array, bounds: Free, position: jax.Array) -> jax.Array:
    """A ray's ``t`` at a position on the line: even steps near the lower bound, then geometric ones."""
    if bounds == SCALE:
        # This does not involve the noise variance, so datasets share the grid even if they estimate it.
        return unit * jnp.expm1(position * (GRID_SPAN / line.LAST))
    noise_var = jnp.reshape(noise_var, (1, -1))
    unit = jnp.maximum(unit, bounds.low / noise_var / 2)
    span = jnp.minimum(jnp.log1p((bounds.high - bounds.low) / noise_var / unit), GRID_SPAN)
    return bounds.low / noise_var + unit * jnp.expm1(position * (span / line.LAST))


def usable_costs(estimator: Regularized, ray: Ray, bounds: Free, positions: jax.Array) -> jax.Array:
    terms, condition = ray.terms(multiplier(ray.unit, ray.noise_var, bounds, positions))
    return if_usable(cost_of(estimator, terms), condition)


def scan_scale(estimator: Regularized, ray: Ray, bounds: Free) -> line.LineMinimum:
    """Each dataset's best scale, as accurately as a grid can tell."""
    return line.locate(usable_costs(estimator, ray, bounds, jnp.asarray(line.GRID)))


def scan_upwards(estimator: Regularized, ray: SpectralRay, bounds: Free) -> line.LineMinimum:
    """``scan_scale`` for many datasets, which stops once no larger scale can win for any of them.

    The built-in criteria rise with each term. Along a ray the two misfits fall and the two penalties rise,
    so the last misfits and the current penalties bound every cost that is still to come.
    """
    if estimator.criterion not in CRITERIA.values():
        return scan_scale(estimator, ray, bounds)

    def terms(position: jax.Array) -> Terms:
        return ray.terms(multiplier(ray.unit, ray.noise_var, bounds, position.reshape(1, 1)))[0]

    last = terms(jnp.asarray(line.LAST))

    def go_on(runs: jax.Array, lowest: jax.Array) -> jax.Array:
        bound = terms(runs * float(_RUN))._replace(quadratic=last.quadratic, residual=last.residual)
        return (runs * _RUN < line.LAST) & ~(cost_of(estimator, bound)[0] > lowest).all()

    return line.scan(partial(usable_costs, estimator, ray, bounds), go_on, ray.statistics.z.shape[1], _RUN)


def tune_scale(estimator: Regularized, ray: Ray, scan: Callable[..., line.LineMinimum] = scan_scale) -> Tuned:
    """Tune a kernel that ``is_on_one_ray``, given the ray along its ``direction``. Datasets come first."""
    if not estimator.kernel.tuned:
        terms, condition = ray.terms(jnp.reshape(1 / ray.noise_var, (1, -1)))
        status = search_status(jnp.asarray(False), jnp.asarray(True), terms.quadratic[0], condition[0])
        return Tuned(jnp.zeros((len(status), 0)), jnp.zeros((len(status), 0), bool), status)

    (bounds,) = estimator.kernel.tuned.values()
    start = scan(estimator, ray, bounds)
    position, converged = line.polish(
        lambda x: cost_of(estimator, ray.terms(multiplier(ray.unit, ray.noise_var, bounds, x[None]))[0])[0],
        start,
    )
    t = multiplier(ray.unit, ray.noise_var, bounds, position[None])
    pinned = (position == 0) | (position == line.LAST)
    status = search_status(pinned, converged, start.value, ray.terms(t)[1][0])
    if bounds.high == math.inf:
        # A steep kernel can hide a better minimum past the end of the grid.
        beyond = usable_costs(estimator, ray, bounds, jnp.asarray(_BEYOND)).min(axis=0)
        status = worst(status, flag(beyond < start.value - 1e-6 * abs(start.value), Status.ILL_CONDITIONED))
    scale = jnp.where(position == 0, bounds.low, jnp.minimum(t[0] * ray.noise_var, bounds.high))
    return Tuned(scale[:, None], pinned[:, None], status)
