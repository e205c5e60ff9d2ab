"""The polynomial through a grid's values around one node, in one or two variables.

Problems lie along the last axis, and positions are in units of the grid's spacing.
"""

from functools import reduce
from itertools import accumulate
from operator import add, mul

import numpy as np
from numpy.polynomial.polynomial import polyder

from xmsejax._internal.arrays import TINY, Array, Index, Scalar, namespace, while_loop
from xmsejax._internal.module import Module

WIDTH = 7
_OFFSETS = np.arange(WIDTH) - WIDTH // 2
_LAGRANGE = np.linalg.inv(np.vander(_OFFSETS, increasing=True))
# From the powers of x to each node's weight in the value, slope, curvature and highest difference.
_WEIGHTS = np.stack([np.pad(polyder(_LAGRANGE, m), ((0, m), (0, 0))).T for m in (0, 1, 2, WIDTH - 1)], 1)
# The slope is off by the next higher difference over 140. This leaves a margin.
_SLOPE_ERROR = 0.02
# The polynomial is trusted this far from the node, which steps of half a spacing reach with three to spare.
_TRUST = 1.5
_STEPS = 6
# Two variables are never taken as more nearly dependent than this.
_LEAST_INDEPENDENCE = 1e-3


class Minimum(Module):
    x: Array
    doubt: Scalar
    """How far the function at ``x`` may lie above its true local minimum."""
    values: Array
    """Of each function at ``x``."""
    roughness: Array
    """The size of each function's highest differences."""


class Stencil(Module):
    """The nodes nearest to each problem's ``node``, on a grid from 0 to ``last``."""

    node: Index
    """Of shape (axes, problems)."""
    last: Index
    """Of shape (axes, 1)."""

    @property
    def centre(self) -> Index:
        return namespace(self).clip(self.node, _OFFSETS[-1], self.last - _OFFSETS[-1])

    def indices(self, shape: tuple[int, ...]) -> Index:
        """Into a flattened array with the grid in its leading corner, with an axis for each of the grid's."""
        offsets = np.ravel_multi_index(tuple(np.indices((WIDTH,) * len(shape))), shape)
        corner = namespace(self).ravel_multi_index(tuple(self.centre + _OFFSETS[0]), shape, "clip")
        return offsets[..., None] + corner

    def _derivatives(self, values: Array, x: Array) -> Array:
        """``values`` with each of the grid's axes replaced by the four derivatives of ``_WEIGHTS``."""
        xp = namespace(values, x)
        for axis, offset in enumerate(x - self.centre):
            powers = list(accumulate([offset] * (WIDTH - 1), mul, initial=xp.ones_like(offset)))
            weights = xp.tensordot(_WEIGHTS, xp.stack(powers), 1)
            others = [each for each in range(values.ndim - 1) if each != axis]
            rows = zip(xp.split(values, WIDTH, axis), weights, strict=True)
            values = reduce(add, (row * xp.expand_dims(weight, others) for row, weight in rows))
        return values

    def minimize(self, functions: list[Array], slack: Scalar | float = 0.0) -> Minimum:
        """Minimise the first of ``functions``, given at ``indices``, by Newton's method from the node.

        It leaves a face of the grid only to fall by more than ``slack``.
        """
        xp = namespace(self, functions)
        low = xp.maximum(self.node - _TRUST, 0)
        high = xp.minimum(self.node + _TRUST, self.last)
        values = xp.stack(functions, axis=-2)
        axes = np.eye(len(self.node), dtype=int)

        def step(state: tuple) -> tuple:
            steps, x, _ = state
            derivatives = self._derivatives(values, x)
            slopes, curvatures, highest = (
                xp.stack([derivatives[*m * a] for a in axes], 1) for m in (1, 2, 3)
            )
            curvature = abs(curvatures[0]) + TINY
            idle = _fall(slopes[0], curvature) <= slack
            pinned = ((x <= 0) & (idle | (slopes[0] > 0))) | ((x >= self.last) & (idle | (slopes[0] < 0)))
            slope = xp.where(pinned, 0.0, slopes[0])
            move = -slope / curvature
            if len(axes) == 2:
                cross = xp.where(pinned[0] | pinned[1], 0.0, derivatives[1, 1, 0])[None] / curvature
                independence = xp.maximum(abs(1 - cross[:1] * cross[1:]), _LEAST_INDEPENDENCE)
                move = (move - cross * move[::-1]) / independence
                curvature = curvature * independence
            move /= xp.maximum(2 * xp.maximum(abs(move[:1]), abs(move[-1:])), 1)
            doubt = reduce(add, _fall(abs(slope) + _SLOPE_ERROR * abs(highest[0]), curvature))
            found = Minimum(x, doubt, derivatives[*0 * axes[0]], reduce(add, abs(highest).swapaxes(0, 1)))
            return steps + 1, xp.clip(x + move, low, high), found

        x = self.node.astype(float)
        blank = xp.zeros(values.shape[-2:])
        *_, found = while_loop(
            xp, lambda state: state[0] < _STEPS, step, (0, x, Minimum(x, blank[0], blank, blank))
        )
        return found


def _fall(slope: Array, curvature: Array) -> Array:
    """How far a parabola falls within one spacing, at most."""
    return namespace(slope).minimum(slope**2 / curvature / 2, abs(slope))
