"""Where to start local searches in several variables, and which of them are worth running."""

import itertools
from collections.abc import Callable
from functools import reduce
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from xmsejax._internal.parallel import fill_rows, for_any_problem

T = TypeVar("T")

MAX_STARTS = 8
_NODES_PER_AXIS = {1: 56, 2: 29, 3: 19}
_SCATTERED_NODES, _LINE_NODES = 256, 58


class Candidates(NamedTuple):
    """The most promising nodes, best first."""

    node: jax.Array
    floor: jax.Array
    """A search from this node is not expected to end below this value."""


def unit_nodes(dimensions: int, *, tensor: bool) -> np.ndarray:
    """Points of the unit cube, along the last axis: a grid with its faces, or else an even scatter."""
    if dimensions == 0:
        return np.zeros((1, 0))
    if tensor:
        axis = np.linspace(0, 1, _NODES_PER_AXIS[dimensions])
        return np.stack(np.meshgrid(*[axis] * dimensions, indexing="ij"), axis=-1)
    scatter = np.random.default_rng(0).uniform(size=(_SCATTERED_NODES, dimensions))
    # The first node is the centre, and later ones stray further from it.
    return 0.5 + (scatter - 0.5) * np.linspace(0, 1, _SCATTERED_NODES)[:, None] ** 0.5


def floor_among(value: jax.Array, neighbours: list[jax.Array]) -> jax.Array:
    """How low a search from a node might get, or infinity if it is not a local minimum."""
    highest = reduce(jnp.maximum, [jnp.where(each < jnp.inf, each, value) for each in neighbours])
    # Between nodes, a smooth function falls by less than it rises to the neighbours.
    is_lowest = (value <= reduce(jnp.minimum, neighbours)) & (value < jnp.inf)
    return jnp.where(is_lowest, value - (highest - value), jnp.inf)


def floors(values: jax.Array, axes: int) -> jax.Array:
    """``floor_among`` for each node of the grid on the leading ``axes``."""
    padded = jnp.pad(values, [(1, 1)] * axes + [(0, 0)] * (values.ndim - axes), constant_values=jnp.inf)
    windows = ([slice(by, by + size) for by in range(3)] for size in values.shape[:axes])
    return floor_among(values, [padded[window] for window in itertools.product(*windows)])


def scan_coarse_then_fine(visit: Callable[[jax.Array], tuple], margin: float) -> tuple:
    """``visit(point)``, whose first result is a value, on a line of nodes.

    Every third node comes first. Those between are visited only beside a node that might come within
    ``margin`` of the lowest. The others get an interpolated value, which is no local minimum.
    """
    index, points = np.arange(_LINE_NODES), jnp.linspace(0, 1, _LINE_NODES)[:, None]
    left, right, share = index // 3, -(-index // 3), index % 3 / 3

    def sweep(_: int, state: tuple) -> tuple:
        rows, wanted, seen = state
        values, *others = fill_rows(rows, wanted, lambda node: visit(points[node]), 1)
        coarse, seen = values[::3], seen | wanted
        near = for_any_problem(jnp.minimum(coarse, floors(coarse, 1)) <= coarse.min() + margin)
        values = jnp.where(seen, values, (1 - share) * coarse[left] + share * coarse[right])
        return (values, *others), (near[left] | near[right]) & ~seen, seen

    blank = jax.tree.map(lambda row: jnp.zeros((len(index), *row.shape)), jax.eval_shape(visit, points[0]))
    return jax.lax.fori_loop(0, 2, sweep, (blank, index % 3 == 0, np.zeros(len(index), bool)))[0]


def shortlist(values: jax.Array, *, tensor: bool) -> Candidates:
    """The lowest local minima of a grid of ``values``, or the lowest of scattered ones."""
    floor = floors(values, values.ndim) if tensor else jnp.full_like(values, -jnp.inf)
    values = jnp.where(floor < jnp.inf, values, jnp.inf)
    negated, index = jax.lax.top_k(-values.ravel(), min(MAX_STARTS, values.size))
    return Candidates(index, jnp.where(jnp.isfinite(negated), floor.ravel()[index], jnp.inf))


def best_of[T](search: Callable[[jax.Array], tuple[jax.Array, T]], floors: jax.Array, fallback: T) -> T:
    """The result of the ``search(rank)`` with the lowest value, skipping those that cannot win."""

    def open_ranks(state: tuple) -> jax.Array:
        following, lowest, _ = state
        return (jnp.arange(len(floors)) >= following) & (floors < lowest)

    def attempt(state: tuple) -> tuple:
        _, lowest, best = state
        rank = open_ranks(state).argmax()
        value, result = search(rank)
        # A tie within rounding goes to the earlier start, so that the choice is repeatable.
        wins = value + 1e-13 * abs(value) < lowest
        best = jax.tree.map(lambda new, old: jnp.where(wins, new, old), result, best)
        return rank + 1, jnp.where(wins, value, lowest), best

    return jax.lax.while_loop(lambda state: open_ranks(state).any(), attempt, (0, jnp.inf, fallback))[2]
