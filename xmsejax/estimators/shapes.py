"""A kernel's tuned values, split into an overall scale and a shape."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp

from xmsejax.estimators.chart import Chart
from xmsejax.estimators.rays import LINEAR_BELOW
from xmsejax.estimators.scale_search import multiplier, scale_names
from xmsejax.kernels import Kernel
from xmsejax.kernels.ranges import SCALE, Axis

_LOG_RATIO, _MAX_LOG_RATIO = Axis(-math.inf, math.inf, width=4.0), 25.0


def has_overall_scale(kernel: Kernel, order: int) -> bool:
    """Whether the search may multiply the whole kernel, and so scan that factor spectrally."""
    scales = [free for free in kernel.ranges(order) if free.is_scale]
    return set(scale_names(kernel)) <= kernel.tuned.keys() and (len(scales) == 1 or set(scales) == {SCALE})


def shapes_and_weights(kernel: Kernel, R: jax.Array, fractions: jax.Array) -> tuple[jax.Array, jax.Array]:
    """A node's values, and for each scale the value that gives its part a ``Tr(R P Rᵀ)`` of 1."""
    chart = Chart(kernel.ranges(len(R)))
    values = jnp.where(chart.is_scale, 1.0, chart.values(chart.node(fractions)))

    def signal(scales: jax.Array) -> jax.Array:
        return (kernel.at(len(R), jnp.where(chart.is_scale, scales, values)) * (R.T @ R)).sum()

    strengths = jax.grad(signal)(values)
    return values, 1 / jnp.where(strengths > 0, strengths, 1.0)


class Shape(NamedTuple):
    """A kernel up to its overall scale, at a point of the unit cube.

    The point's coordinates on the scales after the first are ratios to the first.
    """

    kernel: Kernel
    order: int
    fractions: jax.Array
    vector: jax.Array
    """The tuned values, at an overall scale of 1."""
    weights: jax.Array

    @classmethod
    def at(cls, kernel: Kernel, R: jax.Array, fractions: jax.Array) -> Shape:
        chart, fractions = Chart(kernel.ranges(len(R))), jnp.concatenate([jnp.array([0.5]), fractions])
        values, weights = shapes_and_weights(kernel, R, fractions)
        if chart.is_scale.sum() > 1:
            log_ratios = _LOG_RATIO.spread(-_MAX_LOG_RATIO, _MAX_LOG_RATIO, fractions)
            shares = jax.nn.softmax(log_ratios, where=chart.is_scale) * weights / weights[0]
            values = jnp.where(chart.is_scale, shares, values)
        return cls(kernel, len(R), fractions, values, weights)

    @property
    def chart(self) -> Chart:
        return Chart(self.kernel.ranges(self.order))

    @property
    def matrix(self) -> jax.Array:
        return self.kernel.at(self.order, self.vector)

    @property
    def unit(self) -> jax.Array:
        """That of a ``SpectralRay`` along ``matrix``, without its decomposition."""
        return LINEAR_BELOW * self.weights[0]

    def scaled(self, unit: jax.Array, noise_var: jax.Array, position: jax.Array) -> jax.Array:
        """The tuned values at a position on this shape's ray."""
        bounds = self.chart.ranges[0]
        scale = multiplier(unit, noise_var, bounds, position.reshape(1, 1))[0, 0] * noise_var
        return jnp.clip(jnp.where(self.chart.is_scale, scale, 1.0) * self.vector, *self.chart.ends)

    def start(
        self, unit: jax.Array, noise_var: jax.Array, position: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """The same point as coordinates for Newton's method, and the units of their chart."""
        chart, units = self.chart, unit * noise_var * self.weights / self.weights[0]
        x = jnp.log1p((self.scaled(unit, noise_var, position) - chart.ends[0]) / units)
        return jnp.where(chart.is_scale, x, chart.node(self.fractions)), units
