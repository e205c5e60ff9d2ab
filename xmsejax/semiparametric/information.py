"""Inverses of information matrices that may say nothing about some parameters."""

import jax
import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular

from xmsejax._internal.autodiff import zero_non_finite
from xmsejax._internal.module import Module
from xmsejax.semiparametric._shapes import Slopes, Square, Theta
from xmsejax.solver.newton import equilibrate


def sample_mean(array: jax.Array) -> jax.Array:
    """The mean along the last axis. On a CPU, a product takes a third of the time of a reduction."""
    return array @ jnp.full(array.shape[-1], 1 / array.shape[-1])


def mean_outer(left: Slopes, right: Slopes) -> Square:
    """The mean over the samples, along the last axis, of ``left_t right_tᵀ``."""
    return left @ right.T / left.shape[1]


class Information(Module):
    """An information matrix, with what is needed to invert it where it has rank."""

    matrix: Square
    scales: Theta
    """They give ``matrix`` a unit diagonal, so that the parameters' units do not affect its rank."""
    null: Square
    """The projector on the null space of the scaled matrix. It carries no derivative."""

    @classmethod
    def of(cls, *slopes: Slopes) -> Information:
        """The sum of the mean outer products of ``slopes``."""
        return cls.from_matrix(jnp.stack([mean_outer(each, each) for each in slopes]).sum(axis=0))

    @classmethod
    def from_matrix(cls, matrix: Square) -> Information:
        scales, scaled = equilibrate(matrix, jnp.ones(len(matrix), bool))
        values, vectors = jnp.linalg.eigh(zero_non_finite(jax.lax.stop_gradient(scaled)))
        return cls(matrix, scales, jnp.where(values[None] < 1e-13 * len(values), vectors, 0.0) @ vectors.T)

    @property
    def identifiable(self) -> jax.Array:
        return jnp.diagonal(self.null) < 1e-12

    def whitener(self, curvature: Square | None = None) -> Square:
        """``W`` such that ``WᵀW`` inverts ``matrix``, or a ``curvature`` with the same null space.

        That is a generalised inverse: right, with its derivatives, for the identifiable parameters.
        It is NaN if the curvature is negative in some direction.
        """
        matrix = self.matrix if curvature is None else curvature
        factor = jnp.linalg.cholesky(matrix * jnp.outer(self.scales, self.scales) + self.null)
        return solve_triangular(factor, jnp.diag(self.scales), lower=True)

    def inverse(self, curvature: Square | None = None) -> Square:
        whitener = self.whitener(curvature)
        return whitener.T @ whitener

    def blank(self, covariance: Square) -> Square:
        """``covariance`` with NaN in the rows and columns of the unidentifiable parameters."""
        return jnp.where(jnp.outer(self.identifiable, self.identifiable), covariance, jnp.nan)
