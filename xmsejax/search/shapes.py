"""A kernel's tuned values, split into an overall scale and a shape."""

import math

import numpy as np

from xmsejax._internal.arrays import Eta, Matrix, Scalar, each_row, namespace
from xmsejax._internal.module import Module, static
from xmsejax.kernels import Free, Kernel
from xmsejax.kernels.ranges import Axis
from xmsejax.linalg.rays import LINEAR_BELOW
from xmsejax.search.coordinates import coordinates_of
from xmsejax.search.scale import multiplier

# The logarithm of one part's signal over another's. At its ends the weaker part is idle.
_LOG_RATIO = Axis(-math.inf, math.inf, width=4.0)
_MAX_LOG_RATIO = np.asarray(25.0)
# Matrices are built and decomposed in blocks of about this many entries, which stay in the cache.
_BLOCK_ENTRIES = 2**16


def block_size(order: int) -> int:
    return -(-_BLOCK_ENTRIES // order**2)


def at_unit_scales(ranges: tuple[Free, ...], fractions: Eta) -> Eta:
    """The shapes at points of the unit cube, with every scale at 1."""
    coordinates = coordinates_of(ranges)
    units = np.ones(len(ranges))
    values = coordinates.values(coordinates.node(fractions, units), units)
    return namespace(values).where(coordinates.is_scale, 1.0, values)


def _signal(R: Matrix, P: Matrix) -> Scalar:
    """``Tr(R P Rᵀ)``."""
    return P.reshape(*P.shape[:-2], -1) @ (R.T @ R).ravel()


def _reciprocal(signal: Scalar) -> Scalar:
    return 1 / namespace(signal).where(signal > 0, signal, 1.0)


def scale_weights(kernel: Kernel, R: Matrix, eta: Eta) -> Eta:
    """For each scale, the value that gives its part a ``Tr(R P Rᵀ)`` of 1, at the shapes in ``eta``."""
    xp = namespace(kernel, R, eta)
    is_scale = coordinates_of(kernel.ranges(len(R))).is_scale
    # Without shapes, every point has the same weights.
    shapes = eta[:1] if is_scale.all() else eta
    # One scale at a time, and then none, which leaves the parts whose scales are fixed.
    switches = xp.eye(len(is_scale) + 1, len(is_scale))

    def signals(rows: Scalar) -> Scalar:
        return _signal(R, kernel.at(len(R), xp.where(is_scale, switches[rows][:, None], shapes)))

    totals = each_row(xp, signals, len(switches), -(-block_size(len(R)) // len(shapes)))
    return xp.broadcast_to(_reciprocal(totals[:-1] - totals[-1]).T, eta.shape)


class Shape(Module):
    """A kernel up to its overall scale, at points of the unit cube.

    A point has no coordinate for the first scale, and those for the others are ratios to it.
    """

    ranges: tuple[Free, ...] = static()
    fractions: Eta
    eta: Eta
    """The tuned values, at an overall scale of 1."""
    weights: Eta
    """As from ``scale_weights``."""

    @classmethod
    def at(cls, kernel: Kernel, R: Matrix, points: Eta) -> tuple[Shape, Matrix]:
        """The shapes and their matrices."""
        xp = namespace(kernel, R, points)
        ranges = kernel.ranges(len(R))
        is_scale = coordinates_of(ranges).is_scale
        fractions = xp.concatenate([xp.full((len(points), 1), 0.5), points], axis=1)
        eta = at_unit_scales(ranges, fractions)
        if is_scale.sum() == 1:
            K = kernel.at(len(R), eta)
            weights = xp.broadcast_to(_reciprocal(_signal(R, K))[:, None], eta.shape)
            return cls(ranges, fractions, eta, weights), K
        weights = scale_weights(kernel, R, eta)
        signals = is_scale * xp.exp(_LOG_RATIO.spread(-_MAX_LOG_RATIO, _MAX_LOG_RATIO, fractions))
        shares = signals / signals.sum(axis=1, keepdims=True)
        eta = xp.where(is_scale, shares * weights / weights[:, :1], eta)
        return cls(ranges, fractions, eta, weights), kernel.at(len(R), eta)

    @property
    def unit(self) -> Scalar:
        """That of a ``SpectralRay`` along this shape, without its decomposition."""
        return LINEAR_BELOW * self.weights[..., 0]

    def scale(self, unit: Scalar, noise_var: Scalar, position: Scalar) -> Scalar:
        """The overall scale at a position on this shape's ray."""
        return multiplier(unit, noise_var, self.ranges[0], position) * noise_var

    def scaled(self, scale: Scalar) -> Eta:
        """The tuned values at an overall scale."""
        coordinates = coordinates_of(self.ranges)
        return coordinates.clip(
            namespace(self, scale).where(coordinates.is_scale, scale[..., None], 1.0) * self.eta
        )

    def start(self, unit: Scalar, noise_var: Scalar, position: Scalar) -> tuple[Eta, Eta]:
        """A position on this shape's ray as a start for Newton's method, with its units."""
        xp = namespace(self, unit, noise_var, position)
        coordinates = coordinates_of(self.ranges)
        units = (unit * noise_var)[..., None] * self.weights / self.weights[..., :1]
        x = xp.log1p((self.scaled(self.scale(unit, noise_var, position)) - coordinates.low) / units)
        shapes = coordinates.node(self.fractions, np.ones(len(self.ranges)))
        return xp.where(coordinates.is_scale, x, shapes), xp.broadcast_to(units, x.shape)
