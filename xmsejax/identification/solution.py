"""Apply an estimator to the triangle of one regression."""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular

from xmsejax._traces import stored_jit
from xmsejax.criteria import CRITERIA, eb
from xmsejax.design import ml_covariance, require_full_rank, reveal_rank
from xmsejax.estimators import Estimate, Estimator, Regularized
from xmsejax.estimators.estimate import estimated_noise_var, solve
from xmsejax.estimators.problems import Statistics, prior_root
from xmsejax.estimators.regularizers import as_regularizer
from xmsejax.estimators.scale_search import Tuned
from xmsejax.identification.regression import unit_columns
from xmsejax.kernels import BlockDiagonal, Fixed
from xmsejax.status import Status

# With fewer spare rows than this, the residuals of least squares say too little about the noise.
FEW_SPARE_ROWS = 10
_NOISE_DECADES = 8
# Tuning by blocks stops once a round moves no tap by this share of its standard deviation.
_SETTLED, _MAX_ROUNDS = 0.01, 50


class Solution(NamedTuple):
    """An estimate and what it rests on, as NumPy arrays."""

    estimator: Estimator
    estimate: Estimate
    tuned: Tuned
    statistics: Statistics
    rank: int
    prior: np.ndarray | None
    """The tuned prior covariance. Least squares has none."""
    prior_root: np.ndarray | None
    covariance: np.ndarray
    """The posterior covariance, given that prior, or over the priors that ``alpha="auto"`` averages."""
    log_likelihood: float
    """The log marginal likelihood. Least squares has NaN."""

    @property
    def theta(self) -> np.ndarray:
        return np.asarray(self.estimate.theta)

    @property
    def hyper(self) -> dict[str, Any]:
        return {name: value.tolist() for name, value in self.estimate.hyper.items()}

    @property
    def spare_rows(self) -> int:
        return int(self.statistics.n_samples) - self.rank

    @property
    def is_exact(self) -> bool:
        """Whether the residuals are too small to be noise, so that the noise variance rests on its floor."""
        return bool(2 * self.statistics.rss < self.spare_rows * self.statistics.noise_var)

    def clear(self, taps: np.ndarray) -> np.ndarray:
        """The taps, with zero for each that the noise could feign."""
        return np.where(taps**2 > 4 * self.covariance.diagonal(), taps, 0.0)

    def refit(self, gram: np.ndarray) -> np.ndarray:
        """The estimate under the same prior and noise variance, from other inner products of ``[Φ y]``."""
        L, penalty = np.eye(len(gram) - 1), 0.0
        if self.prior_root is not None:
            L, penalty = self.prior_root, float(self.statistics.noise_var)
        system = L.T @ gram[:-1, :-1] @ L + penalty * np.eye(len(L))
        lengths = np.sqrt(np.where(system.diagonal() > 0, system.diagonal(), 1.0))
        # With a poor input and next to no noise, the inner products' rounding swamps the penalty.
        scaled = system / lengths / lengths[:, None] + 1e-12 * np.eye(len(L))
        return L @ (np.linalg.solve(scaled, gram[:-1, -1] @ L / lengths) / lengths)


def solve_triangle(
    estimator: Estimator, triangle: np.ndarray, rows: int, noise_var: float | None = None
) -> Solution:
    """Solve the regression whose ``[Φ y]`` has this square triangle and this many rows.

    Unless it is given, the noise variance comes from the residuals of least squares (Remark 3), or from the
    marginal likelihood where those leave few spare rows.
    """

    def at(noise_var: float) -> Solution:
        return tune_and_solve(estimator, statistics._replace(noise_var=np.float64(noise_var)), rank)

    statistics, rank = jax.device_get(_statistics(triangle, float(rows)))
    solution, energy = at(noise_var or statistics.noise_var), np.sum(triangle[:, -1] ** 2)
    if not isinstance(estimator, Regularized):
        require_full_rank(solution.rank, len(triangle) - 1, "least squares")
    elif noise_var is None and solution.spare_rows < FEW_SPARE_ROWS and energy > 0:
        from scipy.optimize import minimize_scalar

        def cost(decades: float) -> float:
            return -np.nan_to_num(at(energy / rows * 10**decades).log_likelihood, nan=-1e100)

        start = min(range(-_NOISE_DECADES, 1), key=cost)
        best = minimize_scalar(cost, bounds=(start - 1, start + 1), options={"xatol": 1e-3})
        solution = at(energy / rows * 10**best.x)
    if not np.isfinite(solution.theta).all():
        message = Status(int(solution.estimate.status)).message
        raise ValueError(f"{estimator} gives no estimate for these data: {message}")
    return solution


def tune_and_solve(estimator: Estimator, statistics: Statistics, rank: Any) -> Solution:
    return (_apply_by_blocks if _is_separable(estimator) else _apply)(estimator, statistics, rank)


def graded(statistics: Statistics, P: np.ndarray) -> Statistics:
    """The same data, rotated so that ``R`` is a triangle with the taps in order of their prior signal.

    Only then does a strong tap leave the digits of ``M`` that belong to the weak ones, in a record with
    little noise. The result serves whatever does not solve with ``R``.
    """
    R, z = np.asarray(statistics.R), np.asarray(statistics.z)
    ranking = np.argsort(-P.diagonal() * np.sum(R**2, axis=0), kind="stable")
    rotated: Any = np.linalg.qr(np.c_[R[:, ranking], z], mode="r")
    return statistics._replace(R=rotated[:, np.argsort(ranking)], z=rotated[:, -1])


def log_likelihood(statistics: Statistics, P: jax.Array) -> jax.Array:
    """The log density of the outputs, with the taps integrated out under the prior covariance ``P``."""
    # ``Statistics.terms`` would invert M for the two terms that EB ignores, and slow the bands by a third.
    factor, unused = jnp.linalg.cholesky(statistics.whitened_covariance(P)), jnp.zeros(())
    quadratic = jnp.sum(solve_triangular(factor, statistics.z, lower=True) ** 2)
    terms = statistics.assemble(quadratic, 2 * jnp.log(factor.diagonal()).sum(), unused, unused)
    return -(eb(terms, jnp.ones(())) + statistics.n_samples * np.log(2 * np.pi)) / 2


@stored_jit
def _statistics(triangle: jax.Array, rows: jax.Array) -> tuple[Statistics, jax.Array]:
    R, rank, basis = reveal_rank(triangle[:-1, :-1])
    z, rss = triangle[:-1, -1], triangle[-1, -1] ** 2
    excited = R @ basis
    unexplained = rss + jnp.sum((z - excited @ (z @ excited)) ** 2) * (rank < len(R))
    noise_var = estimated_noise_var(unexplained, jnp.maximum(rows - rank, 1), (rss + z @ z) / rows)
    return Statistics(R, z, rss, noise_var, rows), rank


@stored_jit
def _solve(estimator: Estimator, statistics: Statistics, rank: jax.Array) -> tuple:
    result, tuned = solve(estimator, statistics, rank)
    if not isinstance(estimator, Regularized):
        return result, tuned, None, None, ml_covariance(statistics), jnp.nan
    kernel = estimator.kernel
    P = kernel.build(len(statistics.R), {name: result.hyper[name] for name in kernel.parameters})

    def scatter(prior: jax.Array) -> jax.Array:
        mean, covariance = statistics.posterior(prior)
        return covariance + jnp.outer(mean - result.theta, mean - result.theta)

    covariance = as_regularizer(estimator).average(scatter, len(P), tuned.vector)
    return result, tuned, P, prior_root(P, statistics.R), covariance, log_likelihood(statistics, P)


def _apply(estimator: Estimator, statistics: Statistics, rank: Any) -> Solution:
    result, tuned, prior, root, covariance, likelihood = jax.device_get(_solve(estimator, statistics, rank))
    return Solution(
        estimator, result, tuned, statistics, int(rank), prior, root, covariance, float(likelihood)
    )


def _is_separable(estimator: Estimator) -> bool:
    """Under EB, other blocks' taps are just more noise. That holds for no other criterion or average."""
    return (
        isinstance(estimator, Regularized)
        and isinstance(estimator.kernel, BlockDiagonal)
        and estimator.criterion == CRITERIA["eb"]
        and not estimator.auto
    )


def _apply_by_blocks(estimator: Any, statistics: Statistics, rank: Any) -> Solution:
    """Tune each block in turn, globally, given the others. A joint search takes a hundred times as long."""
    from scipy.linalg import block_diag

    R, z, rss, noise_var, rows = statistics
    kernel = estimator.kernel
    blocks = np.split(np.asarray(R), np.cumsum(kernel.part_orders(len(R)))[:-1], axis=1)
    # At first each tap of each block could explain the whole output.
    factors = [unit_columns(block) * np.sqrt((z @ z + rss) / noise_var) for block in blocks]
    theta, outcome = np.full(len(R), np.inf), Status.NOT_CONVERGED
    for _ in range(_MAX_ROUNDS):
        parts = []
        for index, (part, block) in enumerate(zip(kernel.parts, blocks, strict=True)):
            others = np.hstack([np.eye(len(R)), *factors[:index], *factors[index + 1 :]])
            whitened = np.linalg.solve(np.linalg.qr(others.T, mode="r").T, np.c_[block, z])
            own: Any = np.linalg.qr(np.pad(whitened, ((0, 1), (0, 0))), mode="r")
            alone = Statistics(own[:-1, :-1], own[:-1, -1], rss + own[-1, -1] ** 2, noise_var, rows)
            parts.append(_apply(Regularized(part, estimator.criterion, estimator.alpha), alone, rank))
            factors[index] = block @ np.asarray(parts[-1].prior_root) / np.sqrt(float(noise_var))
        previous, theta = theta, np.concatenate([each.theta for each in parts])
        errors = np.sqrt(np.concatenate([abs(each.covariance.diagonal()) for each in parts]))
        moves = abs(theta - previous) * np.linalg.norm(R, axis=0)
        if not (moves > _SETTLED * (errors * np.linalg.norm(R, axis=0) + np.sqrt(noise_var))).any():
            outcome = Status.OK
            break

    P = block_diag(*(each.prior for each in parts))
    joint = _apply(Regularized(Fixed(P, scale=1.0)), graded(statistics, P), rank)
    status: Any = np.int32(max(outcome, *(int(each.estimate.status) for each in (joint, *parts))))
    vectors, pinned, _ = zip(*(each.tuned for each in parts), strict=True)
    hyper = {f"{i}.{name}": x for i, each in enumerate(parts) for name, x in each.estimate.hyper.items()}
    return joint._replace(
        estimator=estimator,
        statistics=statistics,
        estimate=replace(joint.estimate, hyper=hyper, status=status),
        tuned=Tuned(*jax.device_put((np.concatenate(vectors), np.concatenate(pinned), status))),
    )
