"""Batches of positive definite matrices. Cholesky's method stays accurate however steeply a kernel decays."""

from functools import cached_property

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy import linalg as jax_linalg
lazy from scipy.linalg import lapack

from xmsejax._internal.arrays import Array, Matrix, Scalar, Vector, is_traced, namespace


def cholesky(matrix: Matrix) -> Matrix:
    """The lower factor, or NaN for a matrix that is not positive definite."""
    if is_traced(matrix):
        return jax.lax.linalg.cholesky(jnp.asarray(matrix), symmetrize_input=False)
    factor = np.array(matrix, order="C")
    # NumPy would raise for the whole batch. LAPACK sees each matrix transposed, and overwrites it.
    for each in _rows(factor, 2):
        if lapack.dpotrf(each.T, overwrite_a=True)[1]:
            each[:] = np.nan
    return factor


def solve_upper(triangle: Matrix, right: Array, *, transposed: bool = False) -> Array:
    """``triangle⁻¹ right`` for one upper triangle, which is not finite if that is singular."""
    if is_traced((triangle, right)):
        return jax_linalg.solve_triangular(triangle, right, trans=int(transposed))
    solution, singular = lapack.dtrtrs(triangle, right, trans=transposed)
    return solution * np.nan if singular else solution


def diagonal(matrix: Matrix) -> Vector:
    return matrix.diagonal(axis1=-2, axis2=-1)


class Factorised:
    """A matrix ``M`` with its factor. Derivatives are products with ``M⁻¹``, which compile and run fast."""

    def __init__(self, matrix: Matrix) -> None:
        self.matrix = matrix
        self.is_traced = is_traced(matrix)
        self.factor = cholesky(jax.lax.stop_gradient(matrix) if self.is_traced else matrix)

    @property
    def logdet(self) -> Scalar:
        return _logdet(self.matrix, self.factor) if self.is_traced else _logdet.fun(self.matrix, self.factor)

    @cached_property
    def inverse(self) -> Matrix:
        if self.is_traced:
            return _inverse(self.matrix, self.factor)
        return self._inverse_factor.mT @ self._inverse_factor

    @cached_property
    def _inverse_factor(self) -> Matrix:
        inverse = np.array(self.factor)
        for each in _rows(inverse, 2):
            lapack.dtrtri(each.T, overwrite_c=True)
        return inverse

    @cached_property
    def inverse_diagonal(self) -> Vector:
        if self.is_traced:
            return diagonal(self.inverse)
        return np.einsum("...ij,...ij->...j", self._inverse_factor, self._inverse_factor)

    def condition(self, rounding_scales: Vector) -> Scalar:
        """``Σ s² (M⁻¹)ᵢᵢ``. If no one has asked for the inverse, the pivots give a lower bound."""
        known = "inverse_diagonal" in vars(self)
        return (rounding_scales * (self.inverse_diagonal if known else diagonal(self.factor) ** -2)).sum(
            axis=-1
        )

    def solve(self, right: Vector) -> Vector:
        xp = namespace(self.matrix, right)
        shape = np.broadcast_shapes(self.matrix.shape[:-1], right.shape)
        matrix, factor = (xp.broadcast_to(each, shape + shape[-1:]) for each in (self.matrix, self.factor))
        if xp is jnp:
            return _solve(matrix, factor, jnp.broadcast_to(right, shape))
        solution = np.array(np.broadcast_to(right, shape), order="C")
        for triangle, vector in zip(_rows(factor, 2), _rows(solution, 1), strict=True):
            lapack.dpotrs(triangle.T, vector, overwrite_b=True)
        return solution


def _rows(array: Array, rank: int) -> Array:
    return array.reshape(-1, *array.shape[-rank:])


@jax.custom_jvp
def _logdet(matrix: Matrix, factor: Matrix) -> Scalar:
    return 2 * namespace(factor).log(diagonal(factor)).sum(axis=-1)


@jax.custom_jvp
def _inverse(matrix: Matrix, factor: Matrix) -> Matrix:
    half = jax_linalg.solve_triangular(
        factor, jnp.broadcast_to(jnp.eye(factor.shape[-1]), factor.shape), lower=True
    )
    return half.mT @ half


@jax.custom_jvp
def _solve(matrix: Matrix, factor: Matrix, right: Vector) -> Vector:
    return jax_linalg.cho_solve((factor, True), right[..., None])[..., 0]


@_logdet.defjvp
def _logdet_jvp(primals: tuple, tangents: tuple) -> tuple:
    return _logdet(*primals), (_inverse(*primals) * tangents[0]).sum(axis=(-2, -1))


@_inverse.defjvp
def _inverse_jvp(primals: tuple, tangents: tuple) -> tuple:
    inverse = _inverse(*primals)
    return inverse, -inverse @ tangents[0] @ inverse


@_solve.defjvp
def _solve_jvp(primals: tuple, tangents: tuple) -> tuple:
    solution = _solve(*primals)
    return solution, jnp.matvec(_inverse(*primals[:2]), tangents[2] - jnp.matvec(tangents[0], solution))
