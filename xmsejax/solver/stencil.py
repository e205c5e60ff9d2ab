"""The polynomial through a grid's values around one node, in one or two variables.

Problems lie along the last axis, and positions are in units of the grid's spacing.
"""

from functools import reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.polynomial.polynomial import polyder

WIDTH = 7
_OFFSETS = np.arange(WIDTH) - WIDTH // 2
_LAGRANGE = np.linalg.inv(np.vander(_OFFSETS, increasing=True))
# From the powers of x to each node's weight in the value, slope, curvature and highest difference.
_WEIGHTS = np.stack([np.pad(polyder(_LAGRANGE, m), ((0, m), (0, 0))).T for m in (0, 1, 2, WIDTH - 1)], 1)
# The slope is off by the next higher difference over 140. This leaves a margin.
_SLOPE_ERROR = 0.02
_TRUST, _STEPS = 1.5, 6


class Minimum(NamedTuple):
    x: jax.Array
    doubt: jax.Array
    """How far the function at ``x`` may lie above its true local minimum."""
    values: jax.Array
    """Of each function at ``x``."""
    roughness: jax.Array
    """The size of each function's highest differences."""


class Stencil(NamedTuple):
    """The nodes nearest to each problem's ``node``, on a grid from 0 to ``last``."""

    node: jax.Array
    """Of shape (axes, problems)."""
    last: jax.Array
    """Of shape (axes, 1)."""

    @property
    def centre(self) -> jax.Array:
        return jnp.clip(self.node, _OFFSETS[-1], self.last - _OFFSETS[-1])

    def indices(self, shape: tuple[int, ...]) -> jax.Array:
        """Into a flattened array with the grid in its leading corner, with an axis for each of the grid's."""
        offsets = np.ravel_multi_index(tuple(np.indices((WIDTH,) * len(shape))), shape)
        return jnp.add.outer(offsets, jnp.ravel_multi_index(tuple(self.centre + _OFFSETS[0]), shape, "clip"))

    def _derivatives(self, values: jax.Array, x: jax.Array) -> jax.Array:
        """``values`` with each of the grid's axes replaced by the four derivatives of ``_WEIGHTS``."""
        for axis, offset in enumerate(x - self.centre):
            weights = jnp.tensordot(_WEIGHTS, jnp.stack([offset**power for power in range(WIDTH)]), 1)
            others = [each for each in range(values.ndim - 1) if each != axis]
            rows = jnp.split(values, WIDTH, axis)
            values = reduce(
                jnp.add, map(jnp.multiply, rows, (jnp.expand_dims(w, others) for w in weights), strict=False)
            )
        return values

    def minimize(self, functions: list[jax.Array], slack: Any = 0.0) -> Minimum:
        """Minimise the first of ``functions``, given at ``indices``, by Newton's method from the node.

        It leaves a face of the grid only to fall by more than ``slack``.
        """
        low, high = jnp.maximum(self.node - _TRUST, 0), jnp.minimum(self.node + _TRUST, self.last)
        values, axes = jnp.stack(functions, axis=-2), np.eye(len(self.node), dtype=int)

        def step(_: int, state: tuple) -> tuple:
            x = state[0]
            derivatives = self._derivatives(values, x)
            slope, curvature, highest = (jnp.stack([derivatives[*m * a] for a in axes], 1) for m in (1, 2, 3))
            slope, curvature = slope[0], abs(curvature[0]) + 1e-300
            idle = _fall(slope, curvature) <= slack
            pinned = ((x <= 0) & (idle | (slope > 0))) | ((x >= self.last) & (idle | (slope < 0)))
            slope = jnp.where(pinned, 0.0, slope)
            move = -slope / curvature
            if len(axes) == 2:
                cross = jnp.where(pinned[0] | pinned[1], 0.0, derivatives[1, 1, 0])[None] / curvature
                independence = jnp.maximum(abs(1 - cross[:1] * cross[1:]), 1e-3)
                move, curvature = (move - cross * move[::-1]) / independence, curvature * independence
            move /= jnp.maximum(2 * jnp.maximum(abs(move[:1]), abs(move[-1:])), 1)
            doubt = reduce(jnp.add, _fall(abs(slope) + _SLOPE_ERROR * abs(highest[0]), curvature))
            found = Minimum(x, doubt, derivatives[*0 * axes[0]], reduce(jnp.add, abs(highest).swapaxes(0, 1)))
            return jnp.clip(x + move, low, high), found

        x, blank = self.node.astype(float), jnp.zeros(values.shape[-2:])
        return jax.lax.fori_loop(0, _STEPS, step, (x, Minimum(x, blank[0], blank, blank)))[1]


def _fall(slope: jax.Array, curvature: jax.Array) -> jax.Array:
    """How far a parabola falls within one spacing, at most."""
    return jnp.minimum(slope**2 / curvature / 2, abs(slope))
