"""Decompositions of a kernel on a lattice of shapes, placed where the datasets of one design can land.

A few pilot datasets are scanned over every shape and scale. That tells which of them can compete for the
global minimum, and a small region gets a finer lattice.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_batching import sequential_vmap

from xmsejax._internal.parallel import fill_rows
from xmsejax.estimators.kinds import Regularized
from xmsejax.estimators.problems import DOUBTFUL_CONDITION, Statistics
from xmsejax.estimators.rays import SpectralRay, Spectrum
from xmsejax.estimators.scale_search import multiplier, scan_scale
from xmsejax.estimators.search import MAX_GUARANTEED
from xmsejax.estimators.shapes import Shape, has_overall_scale
from xmsejax.kernels import Kernel
from xmsejax.solver import grid, line
from xmsejax.solver.stencil import WIDTH

SEGMENT = 11
_PILOTS, _DEVIATIONS = 48, 4.0
# Below this order the exact search is quick and compiles sooner. The entries bound the lattice's memory.
_MIN_ORDER, _MAX_ENTRIES = 8, 2**24
_ZOOMED_NODES, _MAX_PASSES = {1: 18, 2: 16}, 4


class Window(NamedTuple):
    """A box in the unit cube of shapes, with nodes from 0 to ``last`` on each axis."""

    low: jax.Array
    high: jax.Array
    last: jax.Array

    @property
    def spacing(self) -> jax.Array:
        return (self.high - self.low) / self.last

    def fractions(self, x: jax.Array) -> jax.Array:
        return jnp.where(x >= self.last, self.high, self.low + self.spacing * x)


class Scales(NamedTuple):
    """The positions to scan on each node's ray: ``segments`` runs of ``SEGMENT`` steps from ``first``."""

    first: jax.Array
    step: jax.Array
    segments: jax.Array
    """Zero at a node that no dataset needs."""
    low: jax.Array
    high: jax.Array
    """Only a minimum strictly between ``low`` and ``high`` can be trusted."""


class Lattice(NamedTuple):
    """The window's nodes fill the leading corner of a grid of ``shape_of`` nodes, which is flattened."""

    window: Window
    spectra: Spectrum
    scales: Scales


class _Survey(NamedTuple):
    spectra: Spectrum
    minima: line.LineMinimum
    reach: jax.Array
    """The last position on each ray that is well conditioned."""

    @classmethod
    def blank(cls, nodes: int, order: int) -> _Survey:
        spectra = Spectrum(
            jnp.zeros((nodes, order)), jnp.zeros((nodes, order, order)), jnp.zeros((nodes, order))
        )
        minima = line.LineMinimum(jnp.zeros((nodes, _PILOTS)), jnp.full((nodes, _PILOTS), jnp.inf, float))
        return cls(spectra, minima, jnp.zeros(nodes))


def suits_lattice(kernel: Kernel, order: int) -> bool:
    """Whether the kernel has an overall scale and one or two shapes, and an order that repays a lattice."""
    size = len(kernel.ranges(order))
    if not (2 <= size <= MAX_GUARANTEED and has_overall_scale(kernel, order)):
        return False
    return (
        order >= _MIN_ORDER and grid.unit_nodes(size - 1, tensor=True)[..., 0].size * order**2 <= _MAX_ENTRIES
    )


def shape_of(estimator: Regularized, order: int) -> tuple[int, ...]:
    """The number of nodes on each axis of the widest lattice."""
    return grid.unit_nodes(len(estimator.kernel.ranges(order)) - 1, tensor=True).shape[:-1]


def coordinates(node: jax.Array, shape: Any) -> jax.Array:
    return jnp.stack(jnp.unravel_index(node, tuple(shape)))


@sequential_vmap
def tabulate(estimator: Regularized, centre: Statistics) -> Lattice:
    """The lattice for datasets that scatter about ``centre`` with its noise variance."""
    shape, pilots = shape_of(estimator, len(centre.R)), _pilots(centre)

    def zoom(state: tuple) -> tuple:
        passes, _, window, _, _ = state
        survey = _survey(estimator, pilots, window)
        likely = _likely(survey.minima.value, shape)
        return passes + 1, window, _enclose(likely, window), survey, likely

    def gains(state: tuple) -> jax.Array:
        passes, window, closer, _, _ = state
        return (passes == 0) | ((passes < _MAX_PASSES) & (closer.spacing < 0.75 * window.spacing).any())

    whole = Window(jnp.zeros(len(shape)), jnp.ones(len(shape)), jnp.array(shape) - 1)
    start = (0, whole, whole, _Survey.blank(math.prod(shape), len(centre.R)), jnp.zeros(shape, bool))
    _, window, _, survey, likely = jax.lax.while_loop(gains, zoom, start)
    needed = jax.lax.reduce_window(
        likely, False, jax.lax.bitwise_or, (WIDTH,) * len(shape), (1,) * len(shape), "SAME"
    )
    return Lattice(window, survey.spectra, _scales(survey, needed.ravel()))


def _pilots(centre: Statistics) -> Statistics:
    """The same datasets in every call. A third estimate their noise variance, two of them far off."""
    rng, spare_rows = np.random.default_rng(0), centre.n_samples - len(centre.z)
    z = centre.z[:, None] + jnp.sqrt(centre.noise_var) * rng.normal(size=(len(centre.z), _PILOTS))
    # The cube root of a chi-square is nearly normal.
    variance, scores = 2 / (9 * jnp.maximum(spare_rows, 1)), np.r_[-3.5, 3.5, rng.normal(size=_PILOTS - 2)]
    ratios = jnp.maximum(1 - variance + jnp.sqrt(variance) * scores, 0.01) ** 3
    estimates = (np.arange(_PILOTS) < _PILOTS // 3) & (spare_rows > 0)
    noise_var = centre.noise_var * jnp.where(estimates, ratios, 1.0)
    return centre._replace(z=z, rss=centre.rss * ratios, noise_var=noise_var)


def _survey(estimator: Regularized, pilots: Statistics, window: Window) -> _Survey:
    R = pilots.R
    shape, bounds = shape_of(estimator, len(R)), estimator.kernel.ranges(len(R))[0]

    def visit(node: jax.Array) -> _Survey:
        x = coordinates(node, shape)
        spectrum = Spectrum.of(R, Shape.at(estimator.kernel, R, window.fractions(x)).matrix)
        ray = SpectralRay.of(spectrum, pilots)
        _, condition = ray.terms(multiplier(ray.unit, ray.noise_var, bounds, jnp.asarray(line.GRID[2:-2])))
        reach = (condition.max(axis=1) < DOUBTFUL_CONDITION / 10).sum() - 1.0
        return _Survey(spectrum, scan_scale(estimator, ray, bounds), reach)

    inside = (jnp.indices(shape).reshape(len(shape), -1) <= window.last[:, None]).all(axis=0)
    # A GPU decomposes matrices side by side only up to this order.
    width = min(len(inside), 256) if len(R) <= 32 else _ZOOMED_NODES[len(shape)]
    return fill_rows(_Survey.blank(len(inside), len(R)), inside, visit, width)


def _likely(values: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    """The nodes that a pilot would search from, or that could hold the minimum of another dataset."""
    values = values.reshape(*shape, _PILOTS)
    lowest = values.min(axis=tuple(range(len(shape))), keepdims=True)
    # Like the root of a likelihood ratio, this is roughly normal.
    distances = jnp.sqrt(values - lowest)
    searched = (grid.floors(values, len(shape)) <= lowest).any(axis=-1)
    return searched | (distances.mean(axis=-1) <= _DEVIATIONS * distances.std(axis=-1))


def _enclose(likely: jax.Array, window: Window) -> Window:
    """A window one node wider than the ``likely`` ones, with a spacing no coarser than before."""
    x = jnp.indices(likely.shape).reshape(likely.ndim, -1)
    likely = likely.ravel()[None] | ~likely.any()
    first = jnp.maximum(x.min(axis=1, where=likely, initial=x.size) - 1, 0)
    last = jnp.minimum(x.max(axis=1, where=likely, initial=0) + 1, window.last)
    return Window(
        window.fractions(first), window.fractions(last), jnp.maximum(last - first, _ZOOMED_NODES[len(x)] - 1)
    )


def _scales(survey: _Survey, needed: jax.Array) -> Scales:
    """Cover the pilots' best scales with a margin, in steps finer than those of ``line.GRID``."""
    positions, values = survey.minima
    margin = 0.5 + 1.5 * positions.std(axis=1)
    low = jnp.maximum(positions.min(axis=1) - margin, 0)
    high = jnp.minimum(positions.max(axis=1) + margin, line.LAST)
    segments = jnp.ceil((high - low) / SEGMENT / 0.9)
    used = jnp.where(needed & jnp.isfinite(values).any(axis=1), segments, 0).astype(int)
    step = (high - low) / segments / SEGMENT
    return Scales(
        low, step, used, jnp.where(low > 0, low + step / 2, -1), jnp.minimum(high - step / 2, survey.reach)
    )
