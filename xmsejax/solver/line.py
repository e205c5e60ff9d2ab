"""The global minimum of a smooth function of one variable, for many problems at once.

Problems lie along the last axis, where the CPU's vector units want them.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

POINTS = 108
# Two points beyond each end complete the five-point stencils.
GRID = np.arange(-2.0, POINTS + 2)[:, None]
LAST = POINTS - 1.0
_TOLERANCE = 1e-4
_MAX_STEPS = 24


class LineMinimum(NamedTuple):
    position: jax.Array
    """From 0 to ``LAST``."""
    value: jax.Array


def locate(values: jax.Array) -> LineMinimum:
    """The lowest point of the quartics through ``values`` at ``GRID``, or at its leading rows.

    Infinity marks a point to avoid. Raw grid values would misjudge which of two nearly equal minima is lower.
    """
    points = len(values) - 4
    rows, (left, centre, right) = np.arange(points)[:, None], (values[by : by + points] for by in (1, 2, 3))
    lowest = _column_argmin(centre)
    # The lowest point has one rival: the other local minimum with the lowest parabola.
    below_left, below_right = centre <= left, centre <= right
    fall = (right - left) ** 2 / (8 * (right + left - 2 * centre))
    vertex = centre - jnp.where(below_left & below_right & (abs(fall) < jnp.inf), fall, 0.0)
    is_rival = (below_left | (rows == 0)) & (below_right | (rows == points - 1)) & (rows != lowest[None])
    rival = _column_argmin(jnp.where(is_rival, vertex, jnp.inf))

    index = jnp.stack([lowest, rival])
    window = partial(jax.lax.dynamic_slice_in_dim, slice_size=5, allow_negative_indices=False)
    stencil = jax.vmap(jax.vmap(window, (1, 0), 1), (None, 0), 1)(values, index)
    found = _refine(list(stencil), index.astype(float), points - 1)
    return jax.tree.map(lambda pair: jnp.where(found.value[1] < found.value[0], pair[1], pair[0]), found)


def scan(
    cost: Callable[[jax.Array], jax.Array],
    go_on: Callable[[Any, jax.Array], jax.Array],
    problems: int,
    length: int,
    first: Any = 0.0,
    step: Any = 1.0,
) -> LineMinimum:
    """``locate`` on runs of ``length`` steps from ``first``, while ``go_on(runs done, lowest values)``."""

    def advance(state: tuple) -> tuple:
        runs, best = state
        start = jnp.minimum(first + runs * length * step, LAST - length * step)
        found = locate(cost(start + step * GRID[: length + 5]))
        found = found._replace(position=start + step * found.position)
        return runs + 1, jax.tree.map(partial(jnp.where, found.value < best.value), found, best)

    nothing = LineMinimum(jnp.zeros(problems), jnp.full(problems, jnp.inf, float))
    return jax.lax.while_loop(lambda state: go_on(state[0], state[1].value), advance, (0, nothing))[1]


def _refine(stencil: list[jax.Array], index: jax.Array, last: int) -> LineMinimum:
    """Newton steps on the quartic through five values, where the middle one is a local minimum."""
    far_left, left, centre, right, far_right = stencil
    near_odd, far_odd = right - left, far_right - far_left
    near_even, far_even = right + left - 2 * centre, far_right + far_left - 2 * centre
    c1, c2 = (8 * near_odd - far_odd) * (1 / 12), (16 * near_even - far_even) * (1 / 24)
    c3, c4 = (far_odd - 2 * near_odd) * (1 / 12), (far_even - 4 * near_even) * (1 / 24)

    x, slope, curvature = jnp.zeros(()), c1, 2 * c2
    for _ in range(3):
        x = jnp.clip(
            x - slope / jnp.maximum(curvature, 1e-300),
            -jnp.minimum(index, 0.7),
            jnp.minimum(last - index, 0.7),
        )
        slope, curvature = c1 + x * (2 * c2 + x * (3 * c3 + x * 4 * c4)), 2 * c2 + x * (6 * c3 + x * 12 * c4)
    change = x * (c1 + x * (c2 + x * (c3 + x * c4)))
    usable = (change < 0) & (change > -jnp.inf)
    usable &= ((centre <= left) | (index == 0)) & ((centre <= right) | (index == last))
    return LineMinimum(index + jnp.where(usable, x, 0.0), centre + jnp.where(usable, change, 0.0))


def _column_argmin(values: jax.Array) -> jax.Array:
    """``values.argmin(axis=0)``, to within 1e-13 of the value and ten times faster on XLA's CPU backend.

    Each value carries its row in its last bits through a knockout of pairwise minima.
    """
    row_bits = 2 ** len(values).bit_length() - 1
    bits = jnp.minimum(values, 1e308).view(int)
    values = (bits & ~row_bits | jnp.arange(len(values))[:, None]).view(float)
    while len(values) > 1:
        half = (len(values) + 1) // 2
        values = jnp.minimum(values[:half], values[-half:])
    return values[0].view(int) & row_bits


def polish(cost: Callable[[jax.Array], jax.Array], start: LineMinimum) -> tuple[jax.Array, jax.Array]:
    """Newton's method on the slope of an elementwise ``cost``, bisecting when it leaves its bracket.

    Returns the positions and whether each is a minimum.
    """
    ones = jnp.ones_like(start.position)

    def slope_at(x: jax.Array) -> jax.Array:
        return jax.jvp(cost, (x,), (ones,))[1]

    def step(state: tuple) -> tuple:
        x, low, high, done, _, count = state
        slope, curvature = jax.jvp(slope_at, (x,), (ones,))
        low, high = jnp.where(slope < 0, x, low), jnp.where(slope > 0, x, high)
        newton = jnp.clip(x - slope / jnp.maximum(curvature, 1e-300), 0.0, LAST)
        inside = (newton >= low) & (newton <= high)
        settled = inside & (abs(newton - x) < _TOLERANCE)
        flat = abs(slope) <= 1e-10 * abs(start.value)
        following = jnp.where(done, x, jnp.where(inside, newton, (low + high) / 2))
        return following, low, high, done | settled | jnp.isnan(slope), settled | flat, count + 1

    x = start.position
    low, high = jnp.maximum(x - 1, 0.0), jnp.minimum(x + 1, LAST)
    hopeless = ~jnp.isfinite(start.value)
    x, *_, converged, _ = jax.lax.while_loop(
        lambda state: ~state[3].all() & (state[5] < _MAX_STEPS), step, (x, low, high, hopeless, hopeless, 0)
    )
    return x, converged
