"""Posterior means under any weighting function, with or without a tuned hyper-parameter."""

import inspect
from collections.abc import Callable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from xmsejax._internal import checks
from xmsejax.design import ml_covariance, ml_error_root
from xmsejax.estimators import posterior
from xmsejax.estimators.functions import as_pytree, name_of, needs_more
from xmsejax.estimators.problems import Limit, Problem, Statistics, ml_estimate
from xmsejax.estimators.rules import Minimize
from xmsejax.estimators.scale_search import Tuned
from xmsejax.estimators.shrinker import Shrinker, flag_non_finite
from xmsejax.kernels.base import Hyper
from xmsejax.priors import Prior, Stein
from xmsejax.status import Status, flag


class Bayes(Shrinker):
    """The posterior mean (3) under ``log_prior(theta)``, a pure JAX function that may be improper.

    It is integrated on ``points`` quasi-random points made from ``seed``. The status is ``IMPRECISE`` if
    the integration error exceeds ``tolerance`` posterior standard deviations.
    """

    runs_user_code = True
    _static: ClassVar[tuple[str, ...]] = ("points", "seed", "tolerance")
    log_prior: Callable[..., jax.Array]
    points: int
    seed: int
    tolerance: float

    def __init__(
        self, log_prior: Callable[..., Any], *, points: int = 4096, seed: int = 0, tolerance: float = 0.1
    ) -> None:
        checks.positive("tolerance", checks.as_floats("tolerance", tolerance, 0))
        self._set(
            log_prior=as_pytree("log_prior", log_prior),
            points=checks.as_count("points", points, 256, 2**20),
            seed=checks.as_count("seed", seed, 0, 2**63),
            tolerance=float(tolerance),
        )

    def validate(self) -> checks.Numbers:
        return self.log_prior.validate() if isinstance(self.log_prior, Prior) else np.True_

    def _arguments(self, order: int, vector: jax.Array) -> tuple:
        return ()

    def _weighting(self, order: int, vector: jax.Array) -> Callable[[jax.Array], jax.Array]:
        def log_prior(theta: jax.Array) -> jax.Array:
            value = jnp.asarray(self.log_prior(theta, *self._arguments(order, vector)), float)
            if value.shape:
                raise ValueError(f"log_prior must return one number, got shape {value.shape}: sum it")
            return value

        return log_prior

    def expansion(self, problem: Problem, vector: jax.Array) -> jax.Array:
        theta = ml_estimate(problem)
        return ml_covariance(problem) @ jax.grad(self._weighting(len(theta), vector))(theta)

    def shift(self, statistics: Statistics, vector: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        theta = ml_estimate(statistics)
        weighting = self._weighting(len(theta), vector)
        if isinstance(self.log_prior, Stein):
            weighting(theta)
            shift, error = posterior.stein_shift(theta, ml_covariance(statistics))
        else:
            root = ml_error_root(statistics)
            shift, error = posterior.sampled_shift(weighting, theta, root, self.points, self.seed)
        return shift, error, flag(~(error <= self.tolerance), Status.IMPRECISE)

    def __repr__(self) -> str:
        return f"Bayes({name_of(self.log_prior)})"


class EmpiricalBayes(Bayes):
    """The posterior mean (5) under ``log_prior(theta, eta)``, with η from the data: Theorem 2.

    ``rule`` is a ``Minimize``, or a function ``rule(theta_ml)`` or ``rule(theta_ml, V)`` that returns η as a
    number, an array or a dict of them. The options are those of ``Bayes``.
    """

    _static = (*Bayes._static, "uses_covariance")
    rule: Any
    uses_covariance: bool

    def __init__(self, log_prior: Callable[..., Any], rule: Any, **options: Any) -> None:
        super().__init__(log_prior, **options)
        if isinstance(rule, Minimize):
            self._set(rule=rule, uses_covariance=True)
            return
        self._set(rule=as_pytree("rule", rule), uses_covariance=needs_more(rule, 1))
        if self.uses_covariance and list(inspect.signature(rule).parameters)[1] == "eta":
            raise ValueError("a rule that takes eta is a cost: pass Minimize(cost, Free(low, high))")

    @property
    def minimises(self) -> bool:
        return isinstance(self.rule, Minimize)

    def cost(self, problem: Problem, vector: jax.Array) -> jax.Array:
        return self.rule.cost(*_observed(problem), vector)

    def _formula(self, theta: jax.Array, V: jax.Array) -> Any:
        eta = self.rule(theta, *[V] * self.uses_covariance)
        return jax.tree.map(lambda leaf: jnp.asarray(leaf, float), eta)

    def tune(self, problem: Problem) -> Tuned:
        self, problem = jax.lax.stop_gradient((self, problem))
        if self.minimises:
            return jax.lax.stop_gradient(self.rule.search(*_observed(problem)))
        vector = jax.lax.stop_gradient(ravel_pytree(self._formula(*_observed(problem)))[0])
        return Tuned(vector, jnp.zeros(len(vector), bool), flag_non_finite(vector))

    def follow(self, problem: Problem, tuned: Tuned) -> jax.Array:
        if self.minimises:
            return super().follow(problem, tuned)
        return ravel_pytree(self._formula(*_observed(problem)))[0]

    def _arguments(self, order: int, vector: jax.Array) -> tuple:
        if self.minimises:
            return (self.rule.unpack(vector),)
        shapes = jax.eval_shape(self._formula, jnp.zeros(order), jnp.eye(order))
        return (ravel_pytree(jax.tree.map(jnp.zeros_like, shapes))[1](vector),)

    def named(self, order: int, vector: jax.Array) -> Hyper:
        (eta,) = self._arguments(order, vector)
        return eta if isinstance(eta, dict) else {"eta": eta}

    def __repr__(self) -> str:
        return f"EmpiricalBayes({name_of(self.log_prior)}, {name_of(self.rule)})"


def _observed(problem: Problem) -> tuple[jax.Array, jax.Array]:
    V = ml_covariance(problem)
    return ml_estimate(problem), jnp.zeros_like(V) if isinstance(problem, Limit) else V
