"""Choose alpha for a known system, by gradient."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from xmsejax._internal import checks
from xmsejax._internal.autodiff import refuse_derivatives
from xmsejax._internal.display import Scalars
from xmsejax._pytree import record
from xmsejax._traces import stored_jit
from xmsejax.delta import delta_mse
from xmsejax.design import Design
from xmsejax.estimators import Regularized
from xmsejax.status import HasStatus, Status, blank_if_failed, flag, is_converged, worst
from xmsejax.trial import Trial
from xmsejax.xmse import xmse_finite, xmse_limit

# The step in log alpha below which each objective has no more to tell.
TOLERANCES = {"delta_mse": 1e-2, "xmse_finite": 1e-6, "xmse_limit": 1e-6}
_GRID_POINTS = 28


@record
class TunedAlpha(HasStatus, Scalars):
    """The best alpha and the objective there. ``AT_BOUND`` means that it is an end of the range."""

    _shown = ("alpha", "value", "least_squares_is_best")

    alpha: jax.Array
    value: jax.Array
    status: jax.Array
    least_squares_is_best: jax.Array
    """True where no positive alpha is best: the objective is lowest as alpha falls towards 0."""
    path: jax.Array
    """The best alpha so far, from the best of ``grid`` through each step. It stays put once converged."""
    path_values: jax.Array
    grid: jax.Array
    """The alphas that bracketed the optimum."""
    grid_values: jax.Array


def tune_alpha(
    estimator: Regularized,
    theta0: Any,
    design: Design,
    *,
    objective: str = "delta_mse",
    key: Any = 0,
    optimizer: Any = None,
    steps: int = 40,
    bounds: tuple[float, float] = (1e-6, 1e3),
    draws: int | None = None,
    estimate_noise: bool = False,
    weight: Any = None,
) -> TunedAlpha:
    """The alpha that minimises ``"delta_mse"``, ``"xmse_finite"`` or ``"xmse_limit"`` (with Σ = ΦᵀΦ/N).

    A grid over ``bounds`` brackets the global optimum. Then ``optimizer``, any optax optimiser, takes up to
    ``steps`` steps in log alpha, on the objective scaled to unit curvature; the default is ``sgd(1.0)``.
    A step counts only if it lowers the value. The estimator's own alpha is ignored, and the other options
    are those of ``delta_mse``.
    """
    if not isinstance(estimator, Regularized):
        raise ValueError(f"only a Regularized estimator has an alpha, got {estimator!r:.60}")
    names = {name.removeprefix("xmse_"): name for name in TOLERANCES} | {name: name for name in TOLERANCES}
    if objective not in names:
        raise ValueError(f"unknown objective {objective!r}: use one of {list(TOLERANCES)}")
    ends = checks.as_floats("bounds", bounds, 1)
    if len(ends) != 2 or not 0 < ends[0] < ends[1] < np.inf:
        raise ValueError(f"bounds must be two numbers with 0 < low < high, got {bounds}")
    if optimizer is not None and not (hasattr(optimizer, "init") and hasattr(optimizer, "update")):
        raise ValueError(
            f"optimizer must be an optax optimiser such as optax.adam(0.1), got {optimizer!r:.60}"
        )
    trial = Trial.checked(estimator.with_alpha(1.0), theta0, design, weight, key, estimate_noise)
    grid, steps = (
        np.log(np.geomspace(ends[0], ends[1], _GRID_POINTS)),
        checks.as_count("steps", steps, 1, 10_000),
    )
    return _tune(trial, grid, _Settings(names[objective], optimizer, steps, draws))


def _objective(
    trial: Trial, name: str, draws: int | None, log_alpha: jax.Array
) -> tuple[jax.Array, jax.Array]:
    assert isinstance(trial.estimator, Regularized)
    design, weight = trial.design, trial.weight
    problem = trial.estimator.with_alpha(jnp.exp(log_alpha)), trial.theta0
    if name == "delta_mse":
        sampled = delta_mse(
            *problem, design, key=trial.key, draws=draws, estimate_noise=trial.estimate_noise, weight=weight
        )
        return sampled.value, sampled.status
    if name == "xmse_finite":
        result = xmse_finite(*problem, design, weight=weight)
    else:
        result = xmse_limit(*problem, design.Sigma, design.noise_var, weight=weight)
    return result.total, result.status


@jax.tree_util.register_static
@dataclass(frozen=True)
class _Settings:
    objective: str
    optimizer: Any
    steps: int
    draws: int | None


@stored_jit
def _tune(trial: Trial, grid: jax.Array, settings: _Settings) -> TunedAlpha:
    trial = refuse_derivatives("tune_alpha has no derivative: differentiate its objective", trial)
    objective = partial(_objective, trial, settings.objective, settings.draws)
    values = jax.lax.map(lambda x: objective(x)[0], grid)
    usable = jnp.where(jnp.isfinite(values), values, jnp.inf)
    best = usable.argmin()
    middle = jnp.clip(best, 1, len(grid) - 2)
    curvature = abs(usable[middle - 1] - 2 * usable[middle] + usable[middle + 1]) / (grid[1] - grid[0]) ** 2
    unit = jnp.where((curvature > 0) & (curvature < jnp.inf), curvature, 1.0)

    def scaled(x: jax.Array) -> tuple[jax.Array, jax.Array]:
        value, status = objective(x)
        return value / unit, status

    bracket = grid[jnp.maximum(best - 1, 0)], grid[jnp.minimum(best + 1, len(grid) - 1)]
    end = _descend(
        scaled, grid[best], *bracket, settings.optimizer, settings.steps, TOLERANCES[settings.objective]
    )
    # Once alpha is large enough to shrink everything to zero, the objective is flat up to the bound.
    at_floor, at_ceiling = end.x <= grid[0], end.value * unit >= usable[-1] - 1e-12 * abs(usable[-1])
    status = worst(
        jnp.where(is_converged(end.status), Status.OK.value, end.status),
        flag(at_floor | at_ceiling, Status.AT_BOUND),
        flag(~end.done, Status.NOT_CONVERGED),
    )
    never_wins = at_floor & (end.value >= 0)
    path, path_values = jnp.exp(end.path[0]), end.path[1] * unit
    result = TunedAlpha(
        path[-1], path_values[-1], status, never_wins, path, path_values, jnp.exp(grid), values
    )
    return replace(blank_if_failed(result), least_squares_is_best=never_wins)


class _Descent(NamedTuple):
    x: jax.Array
    value: jax.Array
    slope: jax.Array
    status: jax.Array
    trial: jax.Array
    low: jax.Array
    high: jax.Array
    memory: Any
    path: jax.Array
    taken: jax.Array
    done: jax.Array


def _descend(
    objective: Callable[[jax.Array], tuple[jax.Array, jax.Array]],
    start: jax.Array,
    low: jax.Array,
    high: jax.Array,
    optimizer: Any,
    steps: int,
    tolerance: float,
) -> _Descent:
    """The optimiser's steps from the best point so far, inside a bracket that every value narrows."""
    import optax

    optimizer = optax.with_extra_args_support(optimizer or optax.sgd(1.0))

    def step(old: _Descent) -> _Descent:
        (value, status), slope = jax.value_and_grad(objective, has_aux=True)(old.trial)
        better = (value < old.value) | (old.taken == 0)
        x, value, slope, status, loser = jax.tree.map(
            partial(jnp.where, better),
            (old.trial, value, slope, status, old.x),
            (old.x, old.value, old.slope, old.status, old.trial),
        )
        low, high = jnp.where(loser < x, loser, old.low), jnp.where(loser > x, loser, old.high)
        update, memory = optimizer.update(
            slope, old.memory, x, value=value, grad=slope, value_fn=lambda x: objective(x)[0]
        )
        wall = jnp.where(slope > 0, low, high)
        # A step that is uphill, outside the bracket or too timid to finish gives way to bisection.
        useful = (update * slope < 0) & (abs(update) < 0.9 * abs(wall - x)) & (abs(update) > abs(slope) / 4)
        trial = jnp.where(useful, x + update, (x + wall) / 2)
        done = ~(jnp.minimum(abs(slope), abs(wall - x)) > tolerance)
        path = jnp.where(jnp.arange(steps + 1)[None] >= old.taken, jnp.stack([x, value])[:, None], old.path)
        return _Descent(x, value, slope, status, trial, low, high, memory, path, old.taken + 1, done)

    zero, count, path = jnp.zeros(()), jnp.asarray(0), jnp.zeros((2, steps + 1))
    first = _Descent(
        start, zero, zero, jnp.int32(0), start, low, high, optimizer.init(start), path, count, count > 0
    )
    return jax.lax.while_loop(lambda state: ~state.done & (state.taken <= steps), step, first)
