"""``Regularized`` as a shrinker: at one alpha, or averaged over several by their estimated risks."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular

from xmsejax._internal.autodiff import borrow_derivative, differentiable_if
from xmsejax.estimators import batch
from xmsejax.estimators.kinds import Estimator, Regularized
from xmsejax.estimators.problems import Limit, Moments, Problem, Statistics
from xmsejax.estimators.rays import Spectrum, column_sum
from xmsejax.estimators.scale_search import Tuned, cost_of, direction, is_on_one_ray
from xmsejax.estimators.search import tune, tune_datasets
from xmsejax.estimators.shrinker import Shrinker
from xmsejax.kernels.base import Hyper

LOG_ALPHAS = np.arange(-3.0, 2.0)
# In units of least squares' MSE. Stein's estimate is noisy, so leaving alpha = 1 has a price.
_PENALTIES, _TEMPERATURE = 0.18 * LOG_ALPHAS**2, 0.3
_NEGLIGIBLE_WEIGHT = 1e-3


def as_shrinker(estimator: Estimator) -> Shrinker:
    if isinstance(estimator, Shrinker):
        return estimator
    assert isinstance(estimator, Regularized)
    return as_regularizer(estimator)


def as_regularizer(estimator: Regularized) -> Regularizer:
    return AlphaAverage(estimator) if estimator.auto else Regularizer(estimator)


class Regularizer(Shrinker):
    """η is the kernel's tuned values."""

    estimator: Regularized

    def __init__(self, estimator: Regularized) -> None:
        self._set(estimator=estimator)

    @property
    def minimises(self) -> bool:
        return True

    def cost(self, problem: Problem | Moments, vector: jax.Array) -> jax.Array:
        terms, _ = problem.terms(self.estimator.kernel.at(len(problem[0]), vector))
        return cost_of(self.estimator, terms)

    def tune(self, problem: Problem) -> Tuned:
        return tune(self.estimator, problem)

    def tune_each(self, datasets: Statistics) -> Tuned:
        return tune_datasets(self.estimator, datasets)

    def named(self, order: int, vector: jax.Array) -> Hyper:
        return self.estimator.kernel.unpack(order, vector)

    def average(self, function: Callable[[jax.Array], jax.Array], order: int, vector: jax.Array) -> jax.Array:
        """``function(P)`` for the prior covariance, or covariances, that η stands for."""
        return function(self.estimator.kernel.at(order, vector))

    def expansion(self, problem: Problem, vector: jax.Array) -> jax.Array:
        return self.average(problem.shift, len(problem.R), vector)

    def shifter(self, centre: Statistics) -> batch.Shifter:
        return batch.shifter(self.estimator, centre)

    def shift_each(self, datasets: Statistics, centre: Statistics, vector: jax.Array) -> jax.Array:
        return self.expansion(centre._replace(z=jnp.eye(len(centre.R))), vector) @ datasets.z

    def chunk_size(self, order: int) -> int:
        return batch.chunk_size(self.estimator, order)

    def is_cheap(self, order: int) -> bool:
        return is_on_one_ray(self.estimator.kernel, order)


class AlphaAverage(Regularizer):
    """η is a row for each of ``LOG_ALPHAS``: the values tuned at that alpha, then its estimate's weight."""

    @property
    def minimises(self) -> bool:
        return False

    def _at_each_alpha(self, function: Callable[..., Any], *rows: Any) -> Any:
        return jax.vmap(lambda alpha, *row: function(self.estimator.with_alpha(alpha), *row))(
            jnp.exp(LOG_ALPHAS), *rows
        )

    def _weights(self, problem: Problem | Moments, vectors: jax.Array) -> jax.Array:
        if isinstance(problem, Limit):
            # The risks differ by O(1/N²) and least squares' MSE is O(1/N), so the penalties alone remain.
            return _weigh(jnp.zeros(len(vectors)))
        statistics = problem.statistics() if isinstance(problem, Moments) else problem
        kernel, order = self.estimator.kernel, len(statistics.R)
        return _weigh(jax.lax.map(lambda v: statistics.relative_risk(kernel.at(order, v)), vectors))

    def _join(self, problem: Problem, members: Tuned) -> Tuned:
        weights = self._weights(*jax.lax.stop_gradient((problem, members.vector)))
        # Without full rank there is no risk to estimate, and alpha stays at 1.
        unknown = ~jnp.isfinite(weights).all()
        weights = jax.lax.stop_gradient(jnp.where(unknown, LOG_ALPHAS == 0, weights))
        pinned = jnp.c_[members.pinned, jnp.full(len(weights), unknown)]
        return Tuned(
            jnp.c_[members.vector, weights].ravel(), pinned.ravel(), _status(members.status, weights)
        )

    def tune(self, problem: Problem) -> Tuned:
        return self._join(problem, self._at_each_alpha(lambda member: tune(member, problem)))

    def tune_each(self, datasets: Statistics) -> Tuned:
        members = self._at_each_alpha(lambda member: tune_datasets(member, datasets))
        return self.over(datasets, self._join, jax.tree.map(lambda leaf: leaf.swapaxes(0, 1), members))

    def follow(self, problem: Problem | Moments, tuned: Tuned) -> jax.Array:
        rows, pinned = _rows(tuned.vector), _rows(tuned.pinned)
        vectors = self._at_each_alpha(
            lambda member, x, held: Regularizer(member).follow(problem, Tuned(x, held, tuned.status)),
            rows[:, :-1],
            pinned[:, :-1],
        )
        known = ~pinned[0, -1]
        weights = AlphaAverage._weights(*differentiable_if(known, (self, problem, vectors)))
        return jnp.c_[vectors, borrow_derivative(rows[:, -1], jnp.where(known, weights, 0.0))].ravel()

    def named(self, order: int, vector: jax.Array) -> Hyper:
        """The values of the heaviest member, and the weighted geometric mean of alpha."""
        rows = _rows(vector)
        hyper = self.estimator.kernel.unpack(order, rows[rows[:, -1].argmax(), :-1])
        return hyper | {"alpha": jnp.exp(rows[:, -1] @ LOG_ALPHAS)}

    def average(self, function: Callable[[jax.Array], jax.Array], order: int, vector: jax.Array) -> jax.Array:
        kernel = self.estimator.kernel
        return jax.lax.map(lambda row: row[-1] * function(kernel.at(order, row[:-1])), _rows(vector)).sum(0)

    def shifter(self, centre: Statistics) -> batch.Shifter:
        members = jax.lax.map(
            lambda alpha: batch.shifter(self.estimator.with_alpha(alpha), centre), jnp.exp(LOG_ALPHAS)
        )
        risks_of = self._risk_meter(centre)

        def apply(datasets: Statistics) -> tuple[jax.Array, jax.Array, jax.Array]:
            def judged(member: batch.Shifter) -> tuple:
                shifts, vectors, status = member(datasets)
                return shifts, vectors, status, risks_of(datasets, shifts, vectors)

            shifts, vectors, status, risks = jax.lax.map(judged, members)
            weights = _weigh(risks)
            rows = jnp.concatenate([vectors, weights[..., None]], axis=-1).swapaxes(0, 1)
            return (weights[:, None] * shifts).sum(0), jax.lax.collapse(rows, 1), _status(status, weights)

        return apply

    def _risk_meter(self, centre: Statistics) -> Callable[[Statistics, jax.Array, jax.Array], jax.Array]:
        """``relative_risk`` for each dataset, from its shift and tuned values. On one ray it takes O(n)."""
        kernel, order = self.estimator.kernel, len(centre.R)
        if not is_on_one_ray(kernel, order):
            return lambda datasets, _, vectors: self.over(
                datasets, lambda dataset, vector: dataset.relative_risk(kernel.at(order, vector)), vectors
            )
        spectrum = Spectrum.of(centre.R, direction(kernel, order))
        shares = jnp.sum(solve_triangular(centre.R, spectrum.U) ** 2, axis=0)

        def risks(datasets: Statistics, shifts: jax.Array, vectors: jax.Array) -> jax.Array:
            t = vectors.prod(axis=1) / datasets.noise_var
            saved = shares @ (1 / (1 + jnp.outer(spectrum.values, t)))
            return (column_sum(shifts**2) / datasets.noise_var - 2 * saved) / shares.sum()

        return risks


def _rows(vector: jax.Array) -> jax.Array:
    return vector.reshape(len(LOG_ALPHAS), -1)


def _weigh(risks: jax.Array) -> jax.Array:
    penalties = np.expand_dims(_PENALTIES, tuple(range(1, risks.ndim)))
    return jax.nn.softmax(-(risks + penalties) / _TEMPERATURE, axis=0)


def _status(statuses: jax.Array, weights: jax.Array) -> jax.Array:
    return jnp.where(weights < _NEGLIGIBLE_WEIGHT, 0, statuses).max(axis=0)
