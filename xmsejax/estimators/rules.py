"""How the hyper-parameter of ``EmpiricalBayes`` follows from the data."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from xmsejax._pytree import Pytree
from xmsejax.estimators.chart import Chart
from xmsejax.estimators.functions import as_pytree, name_of, needs_more
from xmsejax.estimators.scale_search import GRID_SPAN, Tuned, search_status
from xmsejax.estimators.search import MAX_GUARANTEED
from xmsejax.kernels import Free
from xmsejax.solver import grid, newton
from xmsejax.status import Status


class Minimize(Pytree):
    """The rule ``η = argmin cost(theta_ml, eta)``, or of ``cost(theta_ml, eta, V)``.

    ``bounds`` is a ``Free(low, high)``, or a dict or list of them, and ``eta`` has the same structure.
    ``V`` is the covariance of least squares, which is zero in ``xmse_limit``.
    """

    _static = ("ranges", "structure", "uses_covariance")
    function: Callable[..., jax.Array]
    ranges: tuple[Free, ...]
    structure: Any
    uses_covariance: bool

    def __init__(self, cost: Callable[..., jax.Array], bounds: Any) -> None:
        ranges, structure = jax.tree.flatten(bounds, is_leaf=lambda node: isinstance(node, Free))
        if not ranges or not all(isinstance(free, Free) for free in ranges):
            raise ValueError(f"bounds must be a Free(low, high), or a dict or list of them, got {bounds!r}")
        self._set(
            function=as_pytree("cost", cost),
            ranges=tuple(free.standalone("eta") for free in ranges),
            structure=structure,
            uses_covariance=needs_more(cost, 2),
        )

    def unpack(self, vector: jax.Array) -> Any:
        return self.structure.unflatten(list(vector))

    def cost(self, theta: jax.Array, V: jax.Array, vector: jax.Array) -> jax.Array:
        return self.function(theta, self.unpack(vector), *[V] * self.uses_covariance)

    def search(self, theta: jax.Array, V: jax.Array) -> Tuned:
        """The global minimiser: a grid, then Newton's method from its best nodes."""
        chart, size = Chart(self.ranges), len(self.ranges)
        low, high = chart.box(GRID_SPAN)

        def evaluate(x: jax.Array) -> newton.Evaluation:
            cost = self.cost(theta, V, chart.values(x))
            return newton.Evaluation(jnp.where(jnp.isfinite(cost), cost, jnp.inf), 1e-14 * abs(cost))

        tensor = size <= MAX_GUARANTEED
        nodes = grid.unit_nodes(size, tensor=tensor)
        starts = jax.vmap(chart.node)(jnp.reshape(nodes, (-1, size)))
        costs = jax.lax.map(lambda x: evaluate(x).value, starts, batch_size=64)
        candidates = grid.shortlist(costs.reshape(nodes.shape[:-1]), tensor=tensor)

        def polish(rank: jax.Array) -> tuple[jax.Array, Tuned]:
            start = jnp.clip(starts[candidates.node[rank]], low, high)
            x, end, converged, _ = newton.minimize(evaluate, start, low, high)
            pinned = (x <= low) | (x >= high)
            return end.value, Tuned(
                chart.values(x), pinned, search_status(pinned.any(), converged, end.value, jnp.ones(()))
            )

        failure = Tuned(jnp.full(size, jnp.nan), jnp.ones(size, bool), jnp.int32(Status.NOT_CONVERGED.value))
        return grid.best_of(polish, candidates.floor, failure)

    def __repr__(self) -> str:
        return f"Minimize({name_of(self.function)}, {self.structure.unflatten(self.ranges)})"
