"""Tune a scale and one or two shapes for many datasets, by interpolating the cost over a lattice.

Each result is checked, and a dataset that fails a check goes to Newton's method on the exact cost.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_batching import sequential_vmap
from jax.scipy.linalg import cho_solve, solve_triangular

from xmsejax._internal.parallel import fill_rows, on_cpu
from xmsejax.estimators.kinds import Regularized
from xmsejax.estimators.lattice import SEGMENT, Lattice, coordinates, shape_of
from xmsejax.estimators.problems import Statistics
from xmsejax.estimators.rays import SpectralRay
from xmsejax.estimators.scale_search import cost_of, usable_costs
from xmsejax.estimators.search import Starts, polish
from xmsejax.estimators.shapes import Shape
from xmsejax.solver import grid, line
from xmsejax.solver.stencil import Stencil
from xmsejax.status import Status, flag

# In ``_cost_unit``s: the estimated excess over the minimum, a tie, and exact minus interpolated cost.
_DOUBT, _SLACK, _MISMATCH = 1e-4, 1e-4, 2e-3
# A best scale rougher than this has jumped between two minima, which puts a kink in the cost.
_SCALE_JUMP = 0.7
_MAX_CONDITION = 100


class Solution(NamedTuple):
    """Datasets come first."""

    shift: jax.Array
    vector: jax.Array
    status: jax.Array


# Under a plain vmap, every turn of a loop would copy the whole table.
@sequential_vmap
def solve(estimator: Regularized, lattice: Lattice, data: Statistics) -> Solution:
    """Each dataset's shift from least squares, tuned values and status."""
    table = _profile(estimator, lattice, data)
    solution, trusted = _interpolate(estimator, lattice, data, table)

    def search(index: jax.Array) -> Solution:
        problem, minima = data.pick(index), jax.tree.map(lambda rows: rows[:, index], table)
        tuned = polish(estimator, problem, _starts(estimator, lattice, problem, minima))
        return Solution(
            problem.shift(estimator.kernel.at(len(data.R), tuned.vector)), tuned.vector, tuned.status
        )

    return fill_rows(solution, ~trusted, search, max(len(trusted) // 16, 1))


def _over_needed_nodes(lattice: Lattice, visit: Any, state: Any) -> Any:
    needed = lattice.scales.segments > 0
    nodes = jnp.argsort(~needed)
    return jax.lax.fori_loop(0, needed.sum(), lambda rank, state: visit(nodes[rank], state), state)


def _profile(estimator: Regularized, lattice: Lattice, data: Statistics) -> line.LineMinimum:
    """The best scale at each node, with shape (nodes, datasets). Its cost is infinite at a skipped node."""
    bounds, count = estimator.kernel.ranges(len(data.R))[0], data.z.shape[1]

    def visit(node: jax.Array, table: line.LineMinimum) -> line.LineMinimum:
        spectrum, scales = jax.tree.map(lambda rows: rows[node], (lattice.spectra, lattice.scales))
        costs = partial(usable_costs, estimator, SpectralRay.of(spectrum, data), bounds)
        best = line.scan(
            costs, lambda runs, _: runs < scales.segments, count, SEGMENT, scales.first, scales.step
        )
        return jax.tree.map(lambda rows, row: rows.at[node].set(row), table, best)

    blank = jnp.zeros((len(lattice.scales.first), count))
    return _over_needed_nodes(lattice, visit, line.LineMinimum(blank, blank + jnp.inf))


def _best_and_rival(
    lattice: Lattice, shape: tuple[int, ...], values: jax.Array, slack: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Each dataset's lowest node, and how low a search from any other local minimum might get.

    Costs flatten towards a bound, so a face of the cube wins a tie within ``slack``.
    """
    offsets = np.indices((3,) * len(shape)).reshape(len(shape), -1) - 1

    def visit(node: jax.Array, state: tuple) -> tuple:
        best, lowest, own, rival = state
        x = coordinates(node, shape)
        near = jnp.ravel_multi_index(tuple(x[:, None] + offsets), shape, mode="clip")
        floor = grid.floor_among(values[node], [values[each] for each in near])
        value = values[node] - slack * _on_face(lattice.window.fractions(x)).sum()
        wins = value < lowest
        kept = (jnp.where(wins, new, old) for new, old in [(node, best), (value, lowest), (floor, own)])
        return *kept, jnp.minimum(rival, jnp.where(wins, own, floor))

    unknown = jnp.full(len(slack), jnp.inf)
    best, *_, rival = _over_needed_nodes(lattice, visit, (jnp.zeros(len(slack), int), *[unknown] * 3))
    return best, rival


def _on_face(fractions: jax.Array) -> jax.Array:
    return (fractions <= 0) | (fractions >= 1)


def _interpolate(
    estimator: Regularized, lattice: Lattice, data: Statistics, table: line.LineMinimum
) -> tuple[Solution, jax.Array]:
    """The minimum near each dataset's lowest node, and whether it passes every check."""
    window, scales, grid_shape = lattice.window, lattice.scales, shape_of(estimator, len(data.R))
    datasets = jnp.arange(data.z.shape[1])
    unit = jax.vmap(lambda index: _cost_unit(estimator, data.pick(index)))(datasets)
    best, rival = _best_and_rival(lattice, grid_shape, table.value, _SLACK * unit)
    stencil = Stencil(coordinates(best, grid_shape), window.last[:, None])
    nodes = stencil.indices(grid_shape)
    positions, values = (rows[nodes, jnp.broadcast_to(datasets, nodes.shape)] for rows in table)
    x, doubt, (value, position), (_, jump) = stencil.minimize([values, positions], _SLACK * unit[None])
    fractions, position = jax.vmap(window.fractions)(x.T), jnp.maximum(position, 0)
    R_inverse = solve_triangular(data.R, jnp.eye(len(data.R)))

    def evaluate(row: tuple) -> tuple[jax.Array, ...]:
        index, fractions, position = row
        problem, shape = data.pick(index), Shape.at(estimator.kernel, data.R, fractions)
        vector = shape.scaled(shape.unit, problem.noise_var, position)
        return vector, *_exact(estimator, problem, R_inverse, vector)

    batch = 16 if on_cpu() else len(datasets)
    vectors, misfits, cost = jax.lax.map(evaluate, (datasets, fractions, position), batch_size=batch)

    scanned = (positions > scales.low[nodes]) & (positions < scales.high[nodes])
    on_edge = ((x <= 0) | (x >= stencil.last)).T & ~_on_face(fractions)
    trusted = scanned.reshape(-1, len(datasets)).all(axis=0) & ~on_edge.any(axis=1)
    trusted &= (doubt < _DOUBT * unit) & (value - rival < 3 * _SLACK * unit)
    trusted &= (abs(cost - value) < _MISMATCH * unit) & (jump < _SCALE_JUMP)
    status = flag(_on_face(fractions).any(axis=1) | (position <= 0), Status.AT_BOUND)
    return Solution(-misfits @ R_inverse.T, vectors, status), trusted


def _cost_unit(estimator: Regularized, problem: Statistics) -> jax.Array:
    """The cost that one noise variance of misfit adds: 1 for EB, and σ² for SURE and GCV."""
    energy, zero = len(problem.R) * problem.noise_var, jnp.zeros(())
    slopes = jax.grad(partial(cost_of, estimator))(problem.assemble(energy, zero, energy, zero))
    return abs(slopes.quadratic) + problem.noise_var * abs(slopes.residual)


def _exact(
    estimator: Regularized, problem: Statistics, R_inverse: jax.Array, vector: jax.Array
) -> tuple[jax.Array, ...]:
    """``M⁻¹z`` and the cost. A criterion that ignores ``dof`` is spared the inverse."""
    R, z, identity = problem.R, problem.z, jnp.eye(len(problem.R))
    # Fused with the transposes that follow, a kernel's entries take five times as long.
    vector = jax.lax.optimization_barrier(vector)
    P = jax.lax.optimization_barrier(estimator.kernel.at(len(R), vector) / problem.noise_var)
    # B M Bᵀ needs no matrix product if B = R⁻¹, but only a well-conditioned design can afford that.
    direct = jnp.linalg.norm(R) * jnp.linalg.norm(R_inverse) < _MAX_CONDITION * len(R)
    B, V = jnp.where(direct, R_inverse, identity), R_inverse @ R_inverse.T
    matrix = jax.lax.cond(direct, lambda: P + V, lambda: R @ P @ R.T + identity)
    factor = jax.lax.linalg.cholesky(matrix, symmetrize_input=False)
    misfit, logdet = (
        cho_solve((factor, True), B @ z) @ B,
        2 * jnp.log(abs(jnp.diagonal(factor) / jnp.diagonal(B))).sum(),
    )
    dof = len(R) - jnp.sum(solve_triangular(factor, B, lower=True) ** 2)
    return misfit, cost_of(estimator, problem.assemble(z @ misfit, logdet, misfit @ misfit, dof))


def _starts(
    estimator: Regularized, lattice: Lattice, problem: Statistics, minima: line.LineMinimum
) -> Starts:
    shape = shape_of(estimator, len(problem.R))
    candidates = grid.shortlist(minima.value.reshape(shape), tensor=True)

    def start(node: jax.Array) -> tuple[jax.Array, jax.Array]:
        at = Shape.at(estimator.kernel, problem.R, lattice.window.fractions(coordinates(node, shape)))
        return at.start(at.unit, problem.noise_var, minima.position[node])

    return Starts(*jax.vmap(start)(candidates.node), candidates.floor)
