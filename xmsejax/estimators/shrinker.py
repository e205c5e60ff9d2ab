"""The form that every estimator takes: least squares plus a shift ``g(θ_ML, η)``, with η from the data."""

from collections.abc import Callable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp

from xmsejax._internal.parallel import each_row, on_cpu
from xmsejax.estimators.batch import Shifter
from xmsejax.estimators.kinds import Estimator
from xmsejax.estimators.problems import Problem, Statistics
from xmsejax.estimators.scale_search import Tuned
from xmsejax.kernels.base import Hyper
from xmsejax.solver import implicit
from xmsejax.status import Status, flag, worst


class Shrinker(Estimator):
    """What estimation, XMSE and sampling ask of an estimator. η is a flat vector, empty by default."""

    runs_user_code: ClassVar[bool] = False
    """If so, the shift may have kinks, which the XMSE looks for."""

    @property
    def minimises(self) -> bool:
        """Whether η minimises ``cost``."""
        return False

    def cost(self, problem: Any, vector: jax.Array) -> jax.Array:
        raise NotImplementedError

    def tune(self, problem: Problem) -> Tuned:
        """η, as a constant."""
        return Tuned(jnp.zeros(0), jnp.zeros(0, bool), jnp.int32(Status.OK.value))

    def tune_each(self, datasets: Statistics) -> Tuned:
        """``tune`` for each column of ``datasets.z``."""
        return self.over(datasets, self.tune)

    def follow(self, problem: Any, tuned: Tuned) -> jax.Array:
        """η again, now with its derivatives in the problem and the estimator."""
        if not self.minimises:
            return tuned.vector
        return implicit.argmin(_cost, tuned.vector, tuned.pinned, (self, problem))

    def named(self, order: int, vector: jax.Array) -> Hyper:
        return {}

    def expansion(self, problem: Problem, vector: jax.Array) -> jax.Array:
        """The shift as the XMSE sees it."""
        raise NotImplementedError

    def shift(self, statistics: Statistics, vector: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        """The shift itself, the error of integrating it, and a status."""
        return self.expansion(statistics, vector), jnp.zeros(()), jnp.int32(Status.OK.value)

    def over(self, datasets: Statistics, function: Callable[..., Any], *rows: Any) -> Any:
        """``function(dataset, *row)`` for each dataset."""
        indices = jnp.arange(datasets.z.shape[1])
        return each_row(lambda index, *row: function(datasets.pick(index), *row), indices, *rows)

    def shifter(self, centre: Statistics) -> Shifter:
        """The function that applies the estimator to datasets scattered about ``centre``."""

        def apply(statistics: Statistics) -> tuple[jax.Array, jax.Array, jax.Array]:
            tuned = self.tune(statistics)
            shift, _, status = self.shift(statistics, tuned.vector)
            return shift, tuned.vector, worst(tuned.status, status)

        def apply_to_each(datasets: Statistics) -> tuple[jax.Array, jax.Array, jax.Array]:
            shifts, vectors, status = self.over(datasets, apply)
            return shifts.T, vectors, status

        return apply_to_each

    def shift_each(self, datasets: Statistics, centre: Statistics, vector: jax.Array) -> jax.Array:
        """The shifts, as columns, with η held at ``vector`` and the noise variance known."""
        known = datasets._replace(noise_var=centre.noise_var)
        return self.over(known, lambda statistics: self.shift(statistics, vector)[0]).T

    def chunk_size(self, order: int) -> int:
        """The number of datasets that are best kept in flight."""
        return 64 if on_cpu() else 1024

    def is_cheap(self, order: int) -> bool:
        """Whether a dataset takes about a microsecond."""
        return False


def _cost(vector: jax.Array, arguments: tuple[Shrinker, Any]) -> jax.Array:
    return arguments[0].cost(arguments[1], vector)


def flag_non_finite(array: jax.Array) -> jax.Array:
    return flag(~jnp.isfinite(array).all(), Status.ILL_CONDITIONED)
