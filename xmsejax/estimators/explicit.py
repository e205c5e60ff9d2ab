"""Estimators that are a formula in the least-squares estimate."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from xmsejax._internal import checks
from xmsejax._internal.parallel import on_cpu
from xmsejax.design import ml_covariance
from xmsejax.estimators.batch import Shifter
from xmsejax.estimators.functions import as_pytree, name_of, needs_more
from xmsejax.estimators.problems import Limit, Problem, Statistics, ml_estimate
from xmsejax.estimators.shrinker import Shrinker


class _Formula(Shrinker):
    def formula(self, theta: jax.Array, V: jax.Array) -> jax.Array:
        """The shift, which must vanish with ``V`` for the XMSE to have a limit."""
        raise NotImplementedError

    def expansion(self, problem: Problem, vector: jax.Array) -> jax.Array:
        theta, V = ml_estimate(problem), ml_covariance(problem)
        if not isinstance(problem, Limit):
            return self.formula(theta, V)
        remainder, slope = jax.jvp(lambda V: self.formula(theta, V), (jnp.zeros_like(V),), (V,))
        return jnp.where(abs(remainder).max() <= 1e-12 * abs(theta).max(), slope, jnp.nan)

    def over(self, datasets: Statistics, function: Callable[..., Any], *rows: Any) -> Any:
        indices = jnp.arange(datasets.z.shape[1])
        return jax.vmap(lambda index, *row: function(datasets.pick(index), *row))(indices, *rows)

    def chunk_size(self, order: int) -> int:
        return 512 if on_cpu() else 2**16

    def is_cheap(self, order: int) -> bool:
        return True


class ML(_Formula):
    """Least squares, which is maximum likelihood under white Gaussian noise."""

    def formula(self, theta: jax.Array, V: jax.Array) -> jax.Array:
        return jnp.zeros_like(theta)

    def shifter(self, centre: Statistics) -> Shifter:
        return lambda data: (jnp.zeros_like(data.z), data.z.T[:, :0], jnp.zeros(data.z.shape[1], "int32"))

    def __repr__(self) -> str:
        return "ML()"


class Explicit(_Formula):
    """Your own estimator: ``function(theta_ml, V)``, or ``function(theta_ml)``, returns the estimate.

    ``V`` is the covariance of least squares. ``xmse_limit`` needs the first form, equal to ``theta_ml``
    at ``V = 0``.
    """

    runs_user_code = True
    _static = ("uses_covariance",)
    function: Callable[..., jax.Array]
    uses_covariance: bool

    def __init__(self, function: Callable[..., jax.Array]) -> None:
        self._set(function=as_pytree("function", function), uses_covariance=needs_more(function, 1))

    def formula(self, theta: jax.Array, V: jax.Array) -> jax.Array:
        estimate = jnp.asarray(self.function(theta, V) if self.uses_covariance else self.function(theta))
        if estimate.shape != theta.shape:
            raise ValueError(f"{self} returns shape {estimate.shape}, but theta has shape {theta.shape}")
        return estimate - theta

    def expansion(self, problem: Problem, vector: jax.Array) -> jax.Array:
        if isinstance(problem, Limit) and not self.uses_covariance:
            raise ValueError(
                f"{self} ignores the sample size, so it has no XMSE limit: take (theta_ml, V), "
                "or use xmse_finite"
            )
        return super().expansion(problem, vector)

    def __repr__(self) -> str:
        return f"Explicit({name_of(self.function)})"


class JamesStein(_Formula):
    """``θ_ML − (n − 2) V θ_ML / ‖θ_ML‖²``. It beats least squares for n > 2 if V is a multiple of I."""

    runs_user_code = True

    def formula(self, theta: jax.Array, V: jax.Array) -> jax.Array:
        return (2 - len(theta)) * V @ theta / (theta @ theta)

    def __repr__(self) -> str:
        return "JamesStein()"


class TuningFreeRidge(_Formula):
    """``θ_ML + V θ_ML [2 − n + 2 (C1 r² − C2)/(C1 r² + C2)] / r²``, with ``r = ‖θ_ML‖``.

    For any non-negative ``C1`` and ``C2``, it has the XMSE of EB-tuned ridge regression when Σ = I.
    """

    runs_user_code = True
    C1: checks.Numbers
    C2: checks.Numbers

    def __init__(self, C1: Any = 1.0, C2: Any = 0.0) -> None:
        self._set(C1=checks.as_floats("C1", C1, 0), C2=checks.as_floats("C2", C2, 0))
        self.validate()

    def validate(self) -> checks.Numbers:
        signs = checks.require((self.C1 >= 0) & (self.C2 >= 0), lambda: "C1 and C2 must not be negative")
        return signs & checks.positive("C1 + C2", self.C1 + self.C2)

    def formula(self, theta: jax.Array, V: jax.Array) -> jax.Array:
        energy = theta @ theta
        balance = (self.C1 * energy - self.C2) / (self.C1 * energy + self.C2)
        return V @ theta * (2 - len(theta) + 2 * balance) / energy

    def __repr__(self) -> str:
        return f"TuningFreeRidge(C1={self.C1}, C2={self.C2})"
