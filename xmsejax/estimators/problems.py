"""A dataset, or its large-N limit, as a supplier of a criterion's terms for any prior covariance ``P``."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.linalg import cho_solve, solve_triangular

from xmsejax.criteria import Terms
from xmsejax.design import ml_covariance

# A problem's condition is the factor by which it amplifies rounding errors. The search avoids points past
# the first limit, and a result past the second is ILL_CONDITIONED.
UNUSABLE_CONDITION = 1e12
DOUBTFUL_CONDITION = 1e11


@jax.custom_jvp
def _invert(matrix: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The inverse and log determinant. Cholesky stays accurate however steeply a kernel decays."""
    factor = jnp.linalg.cholesky(matrix)
    half = solve_triangular(factor, jnp.eye(len(matrix)), lower=True)
    return half.T @ half, 2 * jnp.log(jnp.diagonal(factor)).sum()


@_invert.defjvp
def _invert_jvp(primals: tuple, tangents: tuple) -> tuple:
    # Matrix products run and compile faster than the derivative of a factorisation.
    inverse, logdet = _invert(*primals)
    return (inverse, logdet), (-inverse @ tangents[0] @ inverse, (inverse * tangents[0]).sum())


def rounding_scales(R: jax.Array, P: jax.Array, signal: jax.Array) -> jax.Array:
    """``s²``, where entry (i, j) of ``signal = R P Rᵀ`` is off by about ``eps s_i s_j``."""
    return (R * R) @ jnp.diagonal(P) + jnp.diagonal(signal)


def rounding_lift(order: int) -> float:
    """A share of the diagonal that is no more than rounding, but lets a singular matrix factorise."""
    return (order + 8) * float(jnp.finfo(float).eps)


def prior_root(P: jax.Array, R: jax.Array) -> jax.Array:
    """``L`` with ``L Lᵀ = P``. Taken in order of their signal, strong taps leave the weak ones' digits."""
    # Entries near underflow have lost their digits, and count for nothing.
    sizes = jnp.sqrt(jnp.where(jnp.diagonal(P) < 1e-200 * P.max(), 0.0, jnp.diagonal(P)))
    ranking, inverse = jnp.argsort(-sizes * jnp.linalg.norm(R, axis=0)), jnp.where(sizes > 0, 1 / sizes, 0.0)
    scaled = (P * inverse[:, None] * inverse[None])[ranking][:, ranking]

    def attempt(state: tuple) -> tuple:
        return 10 * state[0], jnp.linalg.cholesky(jnp.where(jnp.eye(len(P)), 1 + state[0], scaled))

    # A singular matrix that a user saved with fewer digits needs a lift as large as its own rounding.
    first = rounding_lift(len(P)), jnp.full(P.shape, jnp.nan)
    _, factor = jax.lax.while_loop(
        lambda state: jnp.isnan(state[1]).any() & (state[0] < 1e-8), attempt, first
    )
    return sizes[:, None] * factor[jnp.argsort(ranking)]


class Statistics(NamedTuple):
    """Sufficient statistics, unscaled: ``Φ = Q R``, ``z = QᵀY`` and ``rss = ‖Y − Q z‖²``.

    With ``M = R P Rᵀ/σ² + I``, neither ``P`` nor ``ΦᵀΦ`` is inverted, so either may be singular.
    """

    R: jax.Array
    z: jax.Array
    rss: jax.Array
    noise_var: jax.Array
    n_samples: jax.Array

    def pick(self, index: jax.Array) -> Statistics:
        """One of the datasets in the columns of ``z``. They may share ``rss`` and ``noise_var``."""
        rss, noise_var = (a[index] if a.ndim else a for a in (self.rss, self.noise_var))
        return self._replace(z=self.z[:, index], rss=rss, noise_var=noise_var)

    def whitened_covariance(self, P: jax.Array) -> jax.Array:
        """``M``."""
        return self.R @ (P / self.noise_var) @ self.R.T + jnp.eye(len(P))

    def assemble(self, quadratic: jax.Array, logdet: jax.Array, residual: jax.Array, dof: jax.Array) -> Terms:
        """The terms from ``zᵀM⁻¹z``, ``log det M``, ``‖M⁻¹z‖²`` and ``n − Tr M⁻¹``."""
        rss, noise_var = (
            jnp.expand_dims(a, range(quadratic.ndim - a.ndim)) for a in (self.rss, self.noise_var)
        )
        quadratic, logdet = (rss + quadratic) * (1 / noise_var), logdet + self.n_samples * jnp.log(noise_var)
        return Terms(quadratic, logdet, rss + residual, dof, noise_var, self.n_samples)

    def terms(self, P: jax.Array) -> tuple[Terms, jax.Array]:
        """The terms and their condition."""
        M = self.whitened_covariance(P)
        inverse, logdet = _invert(M)
        misfit = inverse @ self.z
        terms = self.assemble(self.z @ misfit, logdet, misfit @ misfit, len(P) - jnp.trace(inverse))
        return terms, rounding_scales(self.R, P / self.noise_var, M) @ jnp.diagonal(inverse)

    def posterior(self, P: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The regularized estimate and its covariance, at any rank. Never differentiated.

        They come from least squares on ``[R L; σ I]``. The product ``P Rᵀ M⁻¹ z`` cancels for a steep kernel.
        """
        L, order = prior_root(P, self.R), len(P)
        rows = jnp.r_[jnp.c_[self.R @ L, self.z] / jnp.sqrt(self.noise_var), jnp.eye(order, order + 1)]
        triangle = jnp.linalg.qr(rows, mode="r")[:order]
        root = solve_triangular(triangle[:, :-1], L.T, trans="T").T
        return root @ triangle[:, -1], root @ root.T

    def shift(self, P: jax.Array) -> jax.Array:
        """The regularized estimate minus least squares, without cancellation. Needs full rank."""
        factor = jnp.linalg.cholesky(self.whitened_covariance(P))
        return -solve_triangular(self.R, cho_solve((factor, True), self.z))

    def relative_risk(self, P: jax.Array) -> jax.Array:
        """Stein's estimate of ``MSE / MSE_ML − 1`` for a fixed ``P``. Needs full rank."""
        back = solve_triangular(self.R, jnp.eye(len(P)))
        pull = back @ _invert(self.whitened_covariance(P))[0]
        return (jnp.sum((pull @ self.z) ** 2) / self.noise_var - 2 * jnp.sum(pull * back)) / jnp.sum(back**2)

    def moved(self, step: jax.Array) -> Statistics:
        """The same problem with ``step`` added to the least-squares estimate."""
        return self._replace(z=self.z + self.R @ step)


class Limit(NamedTuple):
    """The limit of a problem as N grows: ``RᵀR = Σ``, and least squares gives ``theta``."""

    R: jax.Array
    theta: jax.Array
    noise_var: jax.Array

    def terms(self, P: jax.Array) -> tuple[Terms, jax.Array]:
        """The terms and their condition, which is that of ``P`` scaled by its diagonal."""
        inverse, logdet = _invert(P)
        V, pull = ml_covariance(self), inverse @ self.theta
        residual, dof = self.noise_var * pull @ V @ pull, -(V * inverse).sum()
        terms = Terms(self.theta @ pull, logdet, residual, dof, self.noise_var, jnp.asarray(jnp.inf))
        return terms, jnp.diagonal(P) @ jnp.diagonal(inverse)

    def shift(self, P: jax.Array) -> jax.Array:
        """``V ∇log π`` for the Gaussian weighting function."""
        return -ml_covariance(self) @ cho_solve((jnp.linalg.cholesky(P), True), self.theta)

    def moved(self, step: jax.Array) -> Limit:
        return self._replace(theta=self.theta + step)


class Moments(NamedTuple):
    """``ΦᵀΦ``, ``ΦᵀY`` and ``YᵀY``: less accurate than ``Statistics``, but smooth in Φ at any rank."""

    gram: jax.Array
    cross: jax.Array
    energy: jax.Array
    noise_var: jax.Array
    n_samples: jax.Array

    def statistics(self) -> Statistics:
        """Needs full rank."""
        R = jnp.linalg.cholesky(self.gram).T
        z = solve_triangular(R.T, self.cross, lower=True)
        return Statistics(R, z, self.energy - z @ z, self.noise_var, self.n_samples)

    def _system(self, P: jax.Array) -> jax.Array:
        return (P / self.noise_var) @ self.gram + jnp.eye(len(P))

    def estimate(self, P: jax.Array) -> jax.Array:
        return jnp.linalg.solve(self._system(P), (P / self.noise_var) @ self.cross)

    def terms(self, P: jax.Array) -> tuple[Terms, None]:
        theta, system = self.estimate(P), self._system(P)
        unexplained = self.energy - self.cross @ theta
        logdet = jnp.linalg.slogdet(system)[1] + self.n_samples * jnp.log(self.noise_var)
        residual = unexplained + theta @ (self.gram @ theta - self.cross)
        dof = len(P) - jnp.trace(jnp.linalg.inv(system))
        return Terms(
            unexplained / self.noise_var, logdet, residual, dof, self.noise_var, self.n_samples
        ), None


Problem = Statistics | Limit


def ml_estimate(problem: Problem) -> jax.Array:
    """``θ_ML``. Needs full rank."""
    return problem.theta if isinstance(problem, Limit) else solve_triangular(problem.R, problem.z)
