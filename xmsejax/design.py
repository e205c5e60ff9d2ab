"""The experiment: a regression matrix and a noise variance."""

import jax
import numpy as np
lazy from numpy.typing import ArrayLike

from xmsejax._internal import checks
from xmsejax._internal.arrays import Array, Index, Mask, Matrix, Scalar, Vector, batched, is_traced, namespace
from xmsejax._internal.autodiff import differentiable_if, zero_non_finite
from xmsejax._internal.display import Scalars
from xmsejax._internal.module import Module
from xmsejax.linalg.problems import Statistics
from xmsejax.linalg.reduction import reduce_rows
from xmsejax.status import Status, flag, worst

MAX_ENTRIES = 5 * 10**8


def check_regressors(Phi: ArrayLike) -> tuple[Array, Mask]:
    """``Phi`` as a float matrix, and whether it is valid."""
    matrix = checks.as_floats("Phi", Phi, 2)
    _check_size(*matrix.shape)
    return matrix, checks.finite("Phi", matrix)


def _check_size(rows: int, order: int) -> None:
    checks.as_count("the number of parameters", order, 1, checks.MAX_ORDER)
    checks.as_count("samples times parameters", rows * order, 1, MAX_ENTRIES)


def require_full_rank(rank: Index | int, order: int, purpose: str) -> Mask:
    return checks.require(
        namespace(rank).asarray(rank) == order,
        lambda: (
            f"the design is rank-deficient (rank {rank} for {order} parameters), and {purpose} needs full "
            "rank: use a richer or longer input, or a lower order"
        ),
    )


class Design(Scalars, Module):
    """``Y = Φ θ + E`` with white Gaussian noise. Build one with ``fir`` or ``from_regressors``.

    It keeps only the triangle ``R``, with ``RᵀR = ΦᵀΦ``, so N is a value and not a shape.
    """

    _shown = ("order", "n_samples", "noise_var", "rank")

    R: Matrix
    noise_var: Scalar
    n_samples: Scalar
    rank: Index
    status: Index

    @classmethod
    def fir(cls, u: ArrayLike, order: int, noise_var: ArrayLike = 1.0) -> Design:
        """A finite impulse response: ``Φ[t, k] = u[t − k]``, zero before the start."""
        signal = checks.as_floats("u", u, 1)
        return _design(fir_regressors(signal, order), noise_var, checks.finite("u", signal))

    @classmethod
    def from_regressors(cls, Phi: ArrayLike, noise_var: ArrayLike = 1.0) -> Design:
        """Any linear regression, with one row of ``Phi`` for each sample."""
        matrix, valid = check_regressors(Phi)
        return _design(matrix, noise_var, valid)

    @property
    def order(self) -> int:
        """n, the number of parameters."""
        return self.R.shape[-1]

    @property
    def mean_rss(self) -> Scalar:
        """``(N − n) σ²``, the mean residual energy of least squares."""
        return (self.n_samples - self.order) * self.noise_var

    @property
    def Sigma(self) -> Matrix:
        """``ΦᵀΦ/N``. As the weight of a loss, it gives the mean squared error of the predicted output."""
        R, samples = map(namespace(self).asarray, (self.R, self.n_samples))
        return jax.device_put(R.T @ R / samples)

    @property
    def covariance(self) -> Matrix:
        """``V = σ² (ΦᵀΦ)⁻¹``, the covariance of least squares. Its trace is the MSE."""
        require_full_rank(self.rank, self.order, "the covariance of least squares")
        return jax.device_put(self.noise_free(np.zeros(self.order)).covariance)

    def noise_free(self, theta0: Vector) -> Statistics:
        """The statistics of the system ``theta0`` at their means."""
        design = jax.tree.map(namespace(self, theta0).asarray, self)
        z = design.R @ zero_non_finite(theta0)
        return Statistics(design.R, z, design.noise_var, design.mean_rss, design.n_samples)


def fir_regressors(u: ArrayLike, order: int) -> Array:
    """The matrix ``Φ[t, k] = u[t − k]``, zero before the start.

    >>> fir_regressors([1, 2, 3], 2).tolist()
    [[1.0, 0.0], [2.0, 1.0], [3.0, 2.0]]
    """
    signal = checks.as_floats("u", u, 1)
    order = checks.as_count("order", order, 1, checks.MAX_ORDER)
    _check_size(len(signal), order)
    xp = namespace(signal)
    return xp.pad(signal, (order - 1, 0))[xp.arange(len(signal))[:, None] + xp.arange(order)[None, ::-1]]


def check_system(theta0: ArrayLike, design: Design, purpose: str) -> tuple[Vector, Mask]:
    """``theta0`` as a float vector that suits a full-rank ``design``, and whether it is valid."""
    if not isinstance(design, Design):
        raise ValueError(f"design must come from Design.fir or Design.from_regressors, got {design!r:.60}")
    if design.R.ndim != 2:
        raise ValueError("design holds a batch of designs: map over it with jax.vmap")
    theta = checks.as_floats("theta0", theta0, 1)
    if len(theta) != design.order:
        raise ValueError(f"theta0 has {len(theta)} entries, but the design has {design.order} parameters")
    require_full_rank(design.rank, design.order, purpose)
    return theta, checks.finite("theta0", theta)


def check_limit(theta0: ArrayLike, Sigma: ArrayLike) -> tuple[Vector, Matrix, Mask]:
    """``theta0`` and the limit ``Sigma`` of ``ΦᵀΦ/N`` as floats, and whether they are valid."""
    theta = checks.as_floats("theta0", theta0, 1)
    gram = checks.as_floats("Sigma", Sigma, 2)
    order = checks.as_count("the length of theta0", len(theta), 1, checks.MAX_ORDER)
    if gram.shape != (order, order):
        raise ValueError(f"Sigma has shape {gram.shape}, but theta0 has {order} entries")
    return theta, gram, checks.finite("theta0", theta) & checks.covariance("Sigma", gram, definite=True)


def _design(Phi: Array, noise_var: ArrayLike, valid: Mask) -> Design:
    variance = checks.as_floats("noise_var", noise_var, 0)
    valid &= checks.positive("noise_var", variance)
    factorise = _compiled_factorise if is_traced(Phi) else _factorise
    return jax.device_put(factorise(Phi, variance, valid))


@batched
def _factorise(Phi: Array, noise_var: Scalar, valid: Mask) -> Design:
    data, rank = reduce_rows(zero_non_finite(Phi), np.zeros(len(Phi)))
    full_rank = rank == data.order
    status = worst(flag(~full_rank, Status.RANK_DEFICIENT), flag(~valid, Status.INVALID_INPUT))
    return Design(differentiable_if(full_rank, data.R), noise_var, data.n_samples, rank, status)


_compiled_factorise = jax.jit(_factorise)
