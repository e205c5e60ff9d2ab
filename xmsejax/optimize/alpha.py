"""Choose alpha for a known system, by gradient."""

from functools import cache
from typing import cast

import jax
import numpy as np
lazy import optax
lazy from numpy.typing import ArrayLike

from xmsejax._internal import checks
from xmsejax._internal.arrays import Array, Index, Mask, Scalar, each_row, namespace, select, while_loop
from xmsejax._internal.autodiff import refuse_derivatives
from xmsejax._internal.display import Scalars
from xmsejax._internal.host import host_or_compiled, is_eager, to_device
from xmsejax._internal.module import Module, static
from xmsejax._internal.progress import progress
from xmsejax.design import Design
from xmsejax.estimators import Regularized
from xmsejax.estimators.base import Tree
from xmsejax.risk.delta import delta_mse
from xmsejax.risk.delta.slopes import slope_in_log
from xmsejax.risk.sampling import Key
from xmsejax.risk.trial import Trial
from xmsejax.risk.xmse import xmse_finite, xmse_limit
from xmsejax.status import HasStatus, Status, blank_if_failed, flag, is_converged, worst

# The step in log alpha below which each objective has no more to tell.
TOLERANCES = {"delta_mse": 1e-2, "xmse_finite": 1e-6, "xmse_limit": 1e-6}
# Three to a decade over the default bounds.
_GRID_POINTS = 28
# Two values within this share of each other are level.
_LEVEL = 1e-12


class TunedAlpha(HasStatus, Scalars, Module):
    """The best alpha and the objective there. ``AT_BOUND`` means that it is an end of the range."""

    _shown = ("alpha", "value", "least_squares_is_best")

    alpha: Scalar
    value: Scalar
    status: Index
    least_squares_is_best: Mask
    """True where no positive alpha is best: the objective is lowest as alpha falls towards 0."""
    path: Array
    """The best alpha so far, from the best of ``grid`` through each step. It stays put once converged."""
    path_values: Array
    grid: Array
    """The alphas that bracketed the optimum."""
    grid_values: Array


def tune_alpha(
    estimator: Regularized,
    theta0: ArrayLike,
    design: Design,
    *,
    objective: str = "delta_mse",
    key: Key = 0,
    optimizer: optax.GradientTransformation | None = None,
    steps: int = 40,
    bounds: tuple[float, float] = (1e-6, 1e3),
    draws: int | None = None,
    estimate_noise: bool = False,
    weight: ArrayLike | None = None,
) -> TunedAlpha:
    """The alpha that minimises ``"delta_mse"``, ``"xmse_finite"`` or ``"xmse_limit"`` (with Σ = ΦᵀΦ/N).

    A grid over ``bounds`` brackets the global optimum. Then ``optimizer``, any optax optimiser, takes up to
    ``steps`` steps in log alpha, on the objective scaled to unit curvature; the default is ``sgd(1.0)``.
    A step counts only if it lowers the value. The estimator's own alpha is ignored, and the other options
    are those of ``delta_mse``.
    """
    if not hasattr(estimator, "with_alpha"):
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
    grid = np.log(np.geomspace(ends[0], ends[1], _GRID_POINTS))
    steps = checks.as_count("steps", steps, 1, 10_000)
    if not is_eager():
        trial = refuse_derivatives("tune_alpha has no derivative: differentiate its objective", trial)
    goal = _Goal(trial, np.ones(()), names[objective], draws, optimizer or _default_optimizer(), steps)
    on_host = goal.name == "delta_mse"
    with progress("tune_alpha"):
        return to_device(_tune(on_host, goal, grid))


@cache
def _default_optimizer() -> optax.GradientTransformation:
    return optax.sgd(1.0)


class _Goal(Module):
    """The objective as a function of log alpha, in units of ``unit``."""

    trial: Trial
    unit: Scalar
    name: str = static()
    draws: int | None = static()
    optimizer: Tree = static()
    steps: int = static()

    def evaluate(self, log_alpha: Scalar) -> tuple[Scalar, Index]:
        trial = self.trial
        design = trial.design
        xp = namespace(self, log_alpha)
        estimator = cast(Regularized, trial.estimator).with_alpha(xp.exp(log_alpha))
        if self.name == "delta_mse":
            options = {"key": trial.key, "draws": self.draws, "estimate_noise": trial.estimate_noise}
            sampled = delta_mse(estimator, trial.theta0, design, weight=trial.weight, **options)  # type: ignore[arg-type]
            return xp.asarray(sampled.value) / self.unit, xp.asarray(sampled.status)
        if self.name == "xmse_finite":
            result = xmse_finite(estimator, trial.theta0, design, weight=trial.weight)
        else:
            result = xmse_limit(estimator, trial.theta0, design.Sigma, design.noise_var, weight=trial.weight)
        return result.total / self.unit, result.status

    def value(self, log_alpha: Scalar) -> Scalar:
        value, _ = self.evaluate(log_alpha)
        return value

    def evaluate_with_slope(self, log_alpha: Scalar) -> tuple[tuple[Scalar, Index], Scalar]:
        if namespace(self) is np:
            return self.evaluate(log_alpha), slope_in_log(self.value, log_alpha)
        return jax.value_and_grad(self.evaluate, has_aux=True)(log_alpha)


@host_or_compiled
def _tune(goal: _Goal, grid: Array) -> TunedAlpha:
    xp = namespace(goal)
    values = each_row(xp, lambda row: goal.value(grid[row[0]])[None], len(grid), 1)
    usable = xp.where(xp.isfinite(values), values, np.inf)
    best = usable.argmin()
    middle = xp.clip(best, 1, len(grid) - 2)
    curvature = abs(usable[middle - 1] - 2 * usable[middle] + usable[middle + 1]) / (grid[1] - grid[0]) ** 2
    unit = xp.where((curvature > 0) & (curvature < np.inf), curvature, 1.0)
    low = grid[xp.maximum(best - 1, 0)]
    high = grid[xp.minimum(best + 1, len(grid) - 1)]
    end = _descend(goal.replace(unit=unit), grid[best], low, high)

    at_floor = end.best.x <= grid[0]
    # Once alpha is large enough to shrink everything to zero, the objective is flat up to the bound.
    at_ceiling = end.best.value * unit >= usable[-1] - _LEVEL * abs(usable[-1])
    status = worst(
        xp.where(is_converged(end.best.status), Status.OK.value, end.best.status),
        flag(at_floor | at_ceiling, Status.AT_BOUND),
        flag(~end.done, Status.NOT_CONVERGED),
    )
    never_wins = at_floor & (end.best.value >= 0)
    path = xp.exp(end.path)
    path_values = end.path_values * unit
    result = TunedAlpha(
        path[-1], path_values[-1], status, never_wins, path, path_values, xp.exp(grid), values
    )
    return blank_if_failed(result).replace(least_squares_is_best=never_wins)


class _Point(Module):
    x: Scalar
    value: Scalar
    slope: Scalar
    status: Index


class _Descent(Module):
    best: _Point
    trial: Scalar
    low: Scalar
    high: Scalar
    memory: Tree
    path: Array
    path_values: Array
    taken: Index
    done: Mask


@jax.jit
def _propose(goal: _Goal, point: _Point, memory: Tree) -> tuple[Scalar, Tree]:
    optimizer = optax.with_extra_args_support(goal.optimizer)
    return optimizer.update(
        point.slope, memory, point.x, value=point.value, grad=point.slope, value_fn=goal.value
    )


def _descend(goal: _Goal, start: Scalar, low: Scalar, high: Scalar) -> _Descent:
    """The optimiser's steps from the best point so far, inside a bracket that every value narrows."""
    xp = namespace(goal)

    def step(old: _Descent) -> _Descent:
        (value, status), slope = goal.evaluate_with_slope(old.trial)
        tried = _Point(old.trial, value, slope, status)
        best, loser = select(
            (value < old.best.value) | (old.taken == 0), (tried, old.best.x), (old.best, tried.x)
        )
        low = xp.where(loser < best.x, loser, old.low)
        high = xp.where(loser > best.x, loser, old.high)
        update, memory = _propose(goal, best, old.memory)
        update = xp.asarray(update)
        wall = xp.where(best.slope > 0, low, high)
        room = abs(wall - best.x)
        # A step that is uphill, outside the bracket or too timid to finish gives way to bisection.
        useful = (
            (update * best.slope < 0)
            & (xp.abs(update) < 0.9 * room)
            & (xp.abs(update) > xp.abs(best.slope) / 4)
        )
        trial = xp.where(useful, best.x + update, (best.x + wall) / 2)
        done = ~(xp.minimum(abs(best.slope), room) > TOLERANCES[goal.name])
        ahead = np.arange(goal.steps + 1) >= old.taken
        path = xp.where(ahead, best.x, old.path)
        path_values = xp.where(ahead, best.value, old.path_values)
        return _Descent(best, trial, low, high, memory, path, path_values, old.taken + 1, done)

    unknown = _Point(start, np.zeros(()), np.zeros(()), flag(False, Status.OK))
    blank = np.zeros(goal.steps + 1)
    first = _Descent(
        unknown, start, low, high, goal.optimizer.init(start), blank, blank, np.asarray(0), np.False_
    )
    return while_loop(xp, lambda state: ~state.done & (state.taken <= goal.steps), step, first)
