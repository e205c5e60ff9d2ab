"""The local minimum of a cost, with its sandwich covariance, its status and its derivatives."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_batching import sequential_vmap

from xmsejax._internal.arrays import Array, on_cpu
from xmsejax._internal.autodiff import differentiable_if, nan_unless
from xmsejax._internal.module import Module
from xmsejax.semiparametric._shapes import Square, Theta
from xmsejax.semiparametric.costs import Cost, Squares
from xmsejax.semiparametric.information import Information, mean_outer, sample_mean
from xmsejax.semiparametric.model import jacobian
from xmsejax.solver import implicit, newton
from xmsejax.status import Status, flag

_ROUNDING = 4 * np.finfo(float).eps
_MAX_RESTARTS = 8


class Minimum(Module):
    """A local minimum, and how well the data determine it."""

    reached: Theta
    """Where the search ended. ``theta`` is the same, but NaN where that means nothing."""
    theta: Theta
    covariance: Square
    std_error: Theta
    status: jax.Array


class _Round(Module):
    theta: Theta
    sizes: Theta
    converged: jax.Array | bool
    again: jax.Array | bool
    restarts: jax.Array | int


def minimum(cost: Cost, start: Theta, earlier: Array) -> Minimum:
    """Descend from ``start``. ``earlier`` is the status of the input, or of the first pass."""
    # The mean alone can leave a long, flat valley, and on a CPU a batch would wait for a draw in it.
    in_turn = isinstance(cost, Squares) and on_cpu()
    search = sequential_vmap(_search) if in_turn else _search
    theta, converged = search(*jax.lax.stop_gradient((cost, start)))
    cost = differentiable_if(converged & (earlier == Status.OK.value), cost)
    return _assess(
        cost, jnp.asarray(implicit.argmin(_value, theta, jnp.zeros(len(theta), bool), cost)), earlier
    )


def _value(theta: Theta, cost: Cost) -> jax.Array:
    return sample_mean(cost.terms(theta)[0])


def _differentiator(theta: Theta) -> Callable[..., Callable[..., jax.Array]]:
    """Forward mode has no sums but ``sample_mean``'s, so it is the faster for a few parameters."""
    return jax.jacfwd if len(theta) <= 6 else jax.grad


def _step_sizes(cost: Cost, theta: Theta) -> jax.Array:
    """For each parameter, the change that moves the fit by about the noise: a large step, in any units."""
    curvature = sum(sample_mean(slopes**2) for slopes in cost.slopes(theta))
    size = jnp.fmin(cost.noise_level(theta) / jnp.sqrt(curvature), jnp.maximum(abs(theta), 1.0))
    return jax.lax.stop_gradient(jnp.maximum(size, 1e-6 * abs(theta) + 1e-150))


def _search(cost: Cost, start: Theta) -> tuple[Theta, jax.Array | bool]:
    """Newton's method, restarted while the step sizes, which set its tolerance, prove to be far off."""
    origin = jnp.zeros_like(start)
    unbounded = jnp.full_like(start, jnp.inf)

    def descend(old: _Round) -> _Round:
        def evaluate(offset: Array) -> newton.Value:
            terms, magnitudes = cost.terms(old.theta + old.sizes * offset)
            return newton.Value(sample_mean(terms), _ROUNDING * sample_mean(magnitudes), jnp.ones(()))

        def expand(offset: Array, _: None) -> newton.Expansion:
            return newton.by_autodiff(evaluate, offset, _differentiator(start))

        end = newton.minimize(jnp, expand, origin, -unbounded, unbounded, None, jnp.zeros(()))
        # The last step is taken on trust, and may overshoot a variance that is far below its start.
        theta = old.theta + old.sizes * end.x * jnp.where(jnp.isfinite(evaluate(end.x).cost), 1.0, 1 - 1e-4)
        sizes = _step_sizes(cost, theta)
        again = (abs(jnp.log(sizes / old.sizes)).max() > 3) & (old.restarts < _MAX_RESTARTS)
        return _Round(theta, sizes, end.converged, again, old.restarts + 1)

    first = _Round(start, _step_sizes(cost, start), converged=False, again=True, restarts=0)
    last = jax.lax.while_loop(lambda state: state.again, descend, first)
    return last.theta, last.converged


def _assess(cost: Cost, theta: Theta, earlier: Array) -> Minimum:
    information = Information.of(*cost.slopes(theta))
    scores = jacobian(lambda theta: cost.terms(theta)[0], theta)
    influence = information.inverse(jax.jacfwd(_differentiator(theta)(_value))(theta, cost)) @ scores
    covariance = mean_outer(influence, influence) / len(cost.y)
    remaining = abs(sample_mean(influence))
    # In an exact fit the standard errors are themselves rounding.
    rounding = 1e-12 * information.scales * abs(theta / information.scales).max()
    settled = remaining <= 1e-3 * jnp.sqrt(jnp.diagonal(covariance)) + rounding
    converged = (settled | ~information.identifiable).all() & jnp.isfinite(covariance).all()
    status = flag(~information.identifiable.all(), Status.RANK_DEFICIENT)
    status = jnp.where(converged, status, Status.NOT_CONVERGED.value)
    status = jnp.where(earlier == Status.OK.value, status, earlier)
    known = information.identifiable & (earlier <= Status.NOT_CONVERGED.value)
    std_error = jnp.sqrt(jnp.where(known, jnp.diagonal(covariance), 1.0))
    covariance = nan_unless(jnp.outer(known, known), covariance)
    return Minimum(theta, nan_unless(known, theta), covariance, nan_unless(known, std_error), status)
