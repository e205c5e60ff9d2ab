"""The coordinates in which hyper-parameters are searched."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from xmsejax.estimators.scale_search import GRID_SPAN
from xmsejax.kernels.ranges import SCALE, Axis, Free


class Chart(NamedTuple):
    """Coordinates for the tuned values. A scale is ``low + unit · expm1(x)``, which reaches 0 exactly."""

    ranges: Sequence[Free]
    units: Any = 1.0

    @property
    def is_scale(self) -> np.ndarray:
        return np.array([free.is_scale for free in self.ranges])

    @property
    def ends(self) -> np.ndarray:
        return np.array([(free.low, free.high) for free in self.ranges]).T

    def box(self, span: float) -> tuple[jax.Array, jax.Array]:
        low, high = self.ends
        shape_box = np.array(
            [
                (0, 0) if r.is_scale else (r.axis.coordinate(r.low), r.axis.coordinate(r.high))
                for r in self.ranges
            ]
        ).T
        scale_end = jnp.minimum(jnp.log1p((high - low) / self.units), span)
        return jnp.asarray(shape_box[0], float), jnp.where(self.is_scale, scale_end, shape_box[1])

    def values(self, x: jax.Array) -> jax.Array:
        scales = self.ends[0] + self.units * jnp.expm1(x)
        return self._each(lambda axis, at: scales[at] if axis == SCALE.axis else axis.value(x[at]))

    def node(self, fractions: jax.Array) -> jax.Array:
        """The coordinates of a point of the unit cube."""
        low, high = self.box(GRID_SPAN)
        return self._each(lambda axis, at: axis.spread(low[at], high[at], fractions[at]))

    def _each(self, function: Callable[[Axis, slice], jax.Array]) -> jax.Array:
        """Join ``function(axis, entries)`` over the runs of entries that share an axis."""
        parts, start = [], 0
        for axis, run in itertools.groupby(free.axis for free in self.ranges):
            stop = start + len(list(run))
            parts.append(function(axis, slice(start, stop)))
            start = stop
        return jnp.concatenate(parts)
