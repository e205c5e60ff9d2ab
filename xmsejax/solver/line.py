"""The global minimum of a smooth function of one variable, for many problems at once.

The problems lie along the last axis, where the CPU's vector units want them, and the line along the one
before.
"""

from collections.abc import Callable, Sequence
from types import ModuleType

import jax
import jax.numpy as jnp
import numpy as np

from xmsejax._internal.arrays import (
    TINY,
    Array,
    Index,
    Mask,
    Scalar,
    is_traced,
    namespace,
    select,
    while_loop,
)
from xmsejax._internal.module import Module

POINTS = 108
LAST = POINTS - 1.0
# Two points beyond each end complete the five-point stencils.
GRID = np.arange(-2.0, POINTS + 2)[:, None]
# A quartic is trusted this far from its middle point, and three Newton steps find its minimum.
_QUARTIC_REACH = 0.7
_QUARTIC_STEPS = 3
# Newton's method squares its error, so a last step of this length leaves one of 1e-8.
_TOLERANCE = 1e-4
_MAX_STEPS = 24
# A slope below this share of the value is rounding.
_FLAT = 1e-10
# The spacing of the host's differences, which balances their rounding against their bias.
_SPACING = 0.02
_HUGE = 1e308


class LineMinimum(Module):
    position: Scalar
    """From 0 to ``LAST``."""
    value: Scalar


def locate(values: Array) -> LineMinimum:
    """The lowest point of the quartics through ``values`` at ``GRID``, or at its leading rows.

    Infinity marks a point to avoid. Raw grid values would misjudge which of two nearly equal minima is lower.
    """
    points = values.shape[-2] - 4
    rows = np.arange(points)[:, None]
    left, centre, right = (values[..., by : by + points, :] for by in (1, 2, 3))
    is_minimum = ((centre < left) | (rows == 0)) & ((centre <= right) | (rows == points - 1))
    return _refine_two(values, is_minimum) if is_traced(values) else _refine_all(values, is_minimum)


def _refine_all(values: Array, is_minimum: Mask) -> LineMinimum:
    *batch, points, problems = is_minimum.shape
    row, column = np.divmod(np.flatnonzero(is_minimum), problems)
    block, index = np.divmod(row, points)
    first = (row + 4 * block) * problems + column
    found = _refine([values.take(first + by * problems) for by in range(5)], index, points - 1)
    owner = block * problems + column
    lowest = np.full(is_minimum.size // points, np.inf)
    np.minimum.at(lowest, owner, found.value)
    # Of equal minima, the first is written last.
    winners = np.flatnonzero(found.value == lowest[owner])[::-1]
    position = np.zeros_like(lowest)
    position[owner[winners]] = found.position[winners]
    return LineMinimum(position.reshape(*batch, problems), lowest.reshape(*batch, problems))


def _refine_two(values: Array, is_minimum: Mask) -> LineMinimum:
    """A compiled program has fixed shapes, so it refines only the two lowest local minima.

    Each value carries its row in its last bits through ``min``, which XLA runs ten times faster than
    ``argmin``.
    """
    points = is_minimum.shape[-2]
    row_bits = 2 ** points.bit_length() - 1
    # A zero with a row in its last bits would be subnormal, and XLA flushes those.
    bits = jnp.where(is_minimum, jnp.minimum(values[..., 2:-2, :] + TINY, _HUGE), _HUGE).view(int)
    tagged = (bits & ~row_bits | jnp.arange(points)[:, None]).view(float)
    lowest = tagged.min(axis=-2, keepdims=True)
    rival = jnp.where(tagged == lowest, np.inf, tagged).min(axis=-2, keepdims=True)
    index = jnp.concatenate([lowest, rival], axis=-2).view(int) & row_bits
    stencils = jnp.take_along_axis(
        values, jnp.concatenate([index + by for by in range(5)], axis=-2), axis=-2, mode="promise_in_bounds"
    )
    found = _refine(jnp.split(stencils, 5, axis=-2), index, points - 1)
    wins = found.value[..., 1, :] < found.value[..., 0, :]
    return jax.tree.map(lambda pair: jnp.where(wins, pair[..., 1, :], pair[..., 0, :]), found)


def _quartic(stencil: Sequence[Array]) -> list[Array]:
    """The coefficients of x to x⁴ of the quartic through five values at −2 to 2."""
    far_left, left, centre, right, far_right = stencil
    near_odd = right - left
    far_odd = far_right - far_left
    near_even = right + left - 2 * centre
    far_even = far_right + far_left - 2 * centre
    return [
        (8 * near_odd - far_odd) * (1 / 12),
        (16 * near_even - far_even) * (1 / 24),
        (far_odd - 2 * near_odd) * (1 / 12),
        (far_even - 4 * near_even) * (1 / 24),
    ]


def _refine(stencil: Sequence[Array], index: Index, last: int) -> LineMinimum:
    """Newton steps on the quartic through five values, where the middle one is a local minimum."""
    xp = namespace(stencil)
    _, left, centre, right, _ = stencil
    c1, c2, c3, c4 = _quartic(stencil)
    low = -_QUARTIC_REACH * (index > 0).astype(float)
    high = _QUARTIC_REACH * (index < last).astype(float)
    x = xp.minimum(xp.maximum(-c1 / xp.maximum(2 * c2, TINY), low), high)
    for _ in range(_QUARTIC_STEPS - 1):
        slope = c1 + x * (2 * c2 + x * (3 * c3 + x * 4 * c4))
        curvature = 2 * c2 + x * (6 * c3 + x * 12 * c4)
        x = xp.minimum(xp.maximum(x - slope / xp.maximum(curvature, TINY), low), high)
    change = x * (c1 + x * (c2 + x * (c3 + x * c4)))
    usable = (change < 0) & (change > -np.inf)
    usable &= ((centre <= left) | (index == 0)) & ((centre <= right) | (index == last))
    return LineMinimum(index + xp.where(usable, x, 0.0), centre + xp.where(usable, change, 0.0))


def scan(
    xp: ModuleType,
    cost: Callable[[Array], Array],
    go_on: Callable[[Index, Scalar], Mask],
    shape: tuple[int, ...],
    length: int,
    first: Scalar | float = 0.0,
    step: Scalar | float = 1.0,
) -> LineMinimum:
    """``locate`` on runs of ``length`` steps from ``first``, while ``go_on(runs done, lowest values)``."""

    def advance(state: tuple[Index, LineMinimum]) -> tuple[Index, LineMinimum]:
        runs, best = state
        start = xp.minimum(first + runs * length * step, LAST - length * step)
        found = locate(cost(start + step * GRID[: length + 5]))
        found = found.replace(position=start + step * found.position)
        return runs + 1, select(found.value < best.value, found, best)

    def is_unfinished(state: tuple[Index, LineMinimum]) -> Mask:
        runs, best = state
        return go_on(runs, best.value)

    first_state: tuple[Index, LineMinimum] = (
        np.asarray(0),
        LineMinimum(xp.zeros(shape), xp.full(shape, np.inf, float)),
    )
    _, best = while_loop(xp, is_unfinished, advance, first_state)
    return best


class _Bracket(Module):
    x: Scalar
    low: Scalar
    high: Scalar
    done: Mask
    converged: Mask
    steps: Index


def polish(cost: Callable[[Array], Array], start: LineMinimum) -> tuple[Scalar, Mask]:
    """Newton's method on the slope of an elementwise ``cost``, bisecting when it leaves its bracket.

    Returns the positions and whether each is a minimum.
    """
    xp = namespace(start)

    def step(old: _Bracket) -> _Bracket:
        slope, curvature = _derivatives(cost, old.x)
        low = xp.where(slope < 0, old.x, old.low)
        high = xp.where(slope > 0, old.x, old.high)
        newton = xp.clip(old.x - slope / xp.maximum(curvature, TINY), 0.0, LAST)
        inside = (newton >= low) & (newton <= high)
        settled = inside & (abs(newton - old.x) < _TOLERANCE)
        flat = xp.abs(slope) <= _FLAT * xp.abs(start.value)
        x = xp.where(old.done, old.x, xp.where(inside, newton, (low + high) / 2))
        return _Bracket(x, low, high, old.done | settled | xp.isnan(slope), settled | flat, old.steps + 1)

    hopeless = ~xp.isfinite(start.value)
    low = xp.maximum(start.position - 1, 0.0)
    high = xp.minimum(start.position + 1, LAST)
    first = _Bracket(start.position, low, high, hopeless, hopeless, np.asarray(0))
    end = while_loop(xp, lambda state: ~state.done.all() & (state.steps < _MAX_STEPS), step, first)
    return end.x, end.converged


def _derivatives(cost: Callable[[Array], Array], x: Scalar) -> tuple[Scalar, Scalar]:
    """The slope and the curvature: by autodiff under a trace, and on the host from five values."""
    if not is_traced(x):
        values = cost(x[..., None, :] + _SPACING * GRID[:5])
        c1, c2, *_ = _quartic([values[..., row, :] for row in range(5)])
        return c1 / _SPACING, 2 * c2 / _SPACING**2

    def slope_at(x: Scalar) -> Scalar:
        _, slope = jax.jvp(lambda x: cost(x[..., None, :])[..., 0, :], (x,), (jnp.ones_like(x),))
        return slope

    return jax.jvp(slope_at, (x,), (jnp.ones_like(x),))
