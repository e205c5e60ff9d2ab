"""Posterior means under any weighting function, with or without a tuned hyper-parameter."""

import inspect
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from xmsejax._internal import checks
from xmsejax._internal.arrays import Eta, Index, Mask, Scalar, Vector
from xmsejax._internal.functions import as_pytree, name_of, needs_more
from xmsejax._internal.module import Module, static
from xmsejax.estimators import posterior
from xmsejax.estimators.base import Estimator, Tree, ranges_of
from xmsejax.kernels import Free
from xmsejax.linalg.problems import Problem, Statistics
from xmsejax.priors import Prior, Stein
from xmsejax.status import Status, flag


class Bayes(Estimator):
    """The posterior mean (3) under ``log_prior(theta)``, a pure JAX function that may be improper.

    It is integrated on ``points`` quasi-random points made from ``seed``. The status is ``IMPRECISE`` if
    the integration error exceeds ``tolerance`` posterior standard deviations.
    """

    log_prior: Callable[..., Scalar]
    points: int = static()
    seed: int = static()
    tolerance: float = static()

    def __init__(
        self, log_prior: Callable[..., Scalar], *, points: int = 4096, seed: int = 0, tolerance: float = 0.1
    ) -> None:
        checks.positive("tolerance", checks.as_floats("tolerance", tolerance, 0))
        self.log_prior = as_pytree("log_prior", log_prior)
        self.points = checks.as_count("points", points, 256, 2**20)
        self.seed = checks.as_count("seed", seed, 0, 2**63)
        self.tolerance = float(tolerance)

    def validate(self) -> Mask:
        return self.log_prior.validate() if isinstance(self.log_prior, Prior) else np.True_

    @property
    def needs_rss(self) -> bool:
        return False

    @property
    def is_formula(self) -> bool:
        return False

    def _log_prior(self, theta: Vector, eta: Tree) -> Scalar:
        return self.log_prior(theta)

    def _weighting(self, eta: Tree) -> Callable[[Vector], jax.Array]:
        def log_prior(theta: Vector) -> jax.Array:
            value = jnp.asarray(self._log_prior(theta, eta), float)
            if value.shape:
                raise ValueError(f"log_prior must return one number, got shape {value.shape}: sum it")
            return value

        return log_prior

    def _posterior_shift(self, data: Problem, eta: Tree) -> tuple[Vector, Scalar]:
        theta = jnp.asarray(data.theta_ml)
        weighting = self._weighting(eta)
        if isinstance(self.log_prior, Stein):
            weighting(theta)
            return posterior.stein_shift(theta, jnp.asarray(data.covariance))
        root = jnp.sqrt(data.noise_var) * data.R_inverse
        return posterior.sampled_shift(weighting, theta, root, self.points, self.seed)

    def shift(self, data: Problem, eta: Tree) -> Vector:
        shift, _ = self._posterior_shift(data, eta)
        return shift

    def limit_shift(self, limit: Problem, eta: Tree) -> Vector:
        return limit.covariance @ jax.grad(self._weighting(eta))(limit.theta_ml)

    def kinked_shift(self, data: Problem, eta: Eta) -> Vector:
        return self.limit_shift(data, self.unpack(data.order, eta))

    def integrate(self, data: Statistics, eta: Eta) -> tuple[Vector, Scalar, Index]:
        shift, error = self._posterior_shift(data, self.unpack(data.order, eta))
        return shift, error, flag(~(error <= self.tolerance), Status.IMPRECISE)

    def __repr__(self) -> str:
        return f"Bayes({name_of(self.log_prior)})"


class Minimize(Module):
    """The rule ``η = argmin cost(theta_ml, eta)``, or of ``cost(theta_ml, eta, V)``.

    ``bounds`` is a ``Free(low, high)``, or a dict or list of them, and ``eta`` has the same structure.
    ``V`` is the covariance of least squares, which is zero in ``xmse_limit``.
    """

    function: Callable[..., Scalar]
    ranges: tuple[Free, ...] = static()
    structure: Tree = static()
    uses_covariance: bool = static()

    def __init__(self, cost: Callable[..., Scalar], bounds: Tree) -> None:
        self.ranges = ranges_of(bounds)
        self.function = as_pytree("cost", cost)
        self.structure = jax.tree.structure(bounds)
        self.uses_covariance = needs_more(cost, 2)

    @property
    def bounds(self) -> Tree:
        return self.structure.unflatten(self.ranges)

    def __call__(self, theta: Vector, eta: Tree, V: Vector) -> Scalar:
        return self.function(theta, eta, *[V] * self.uses_covariance)

    def __repr__(self) -> str:
        return f"Minimize({name_of(self.function)}, {self.bounds})"


class EmpiricalBayes(Bayes):
    """The posterior mean (5) under ``log_prior(theta, eta)``, with η from the data: Theorem 2.

    ``rule`` is a ``Minimize``, or a function ``rule(theta_ml)`` or ``rule(theta_ml, V)`` that returns η as a
    number, an array or a dict of them. The options are those of ``Bayes``.
    """

    rule: Callable[..., Tree]
    uses_covariance: bool = static()

    def __init__(
        self,
        log_prior: Callable[..., Scalar],
        rule: Callable[..., Tree],
        *,
        points: int = 4096,
        seed: int = 0,
        tolerance: float = 0.1,
    ) -> None:
        super().__init__(log_prior, points=points, seed=seed, tolerance=tolerance)
        self.rule = as_pytree("rule", rule)
        self.uses_covariance = needs_more(rule, 1)
        if (
            not self.minimises
            and list(inspect.signature(rule).parameters)[1:2] == ["eta"]
            and self.uses_covariance
        ):
            raise ValueError("a rule that takes eta is a cost: pass Minimize(cost, Free(low, high))")

    def _log_prior(self, theta: Vector, eta: Tree) -> Scalar:
        return self.log_prior(theta, eta)

    def choose(self, data: Problem) -> Tree:
        return self.rule(data.theta_ml, *[data.covariance] * self.uses_covariance)

    @property
    def bounds(self) -> Tree:
        return self.rule.bounds if isinstance(self.rule, Minimize) else None

    def cost(self, data: Problem, eta: Tree) -> Scalar:
        return self.rule(data.theta_ml, eta, data.covariance)

    def __repr__(self) -> str:
        return f"EmpiricalBayes({name_of(self.log_prior)}, {name_of(self.rule)})"
