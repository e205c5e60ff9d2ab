"""The experiment: a regression matrix and a noise variance."""

from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import cho_solve, solve_triangular

from xmsejax._internal import checks
from xmsejax._internal.autodiff import borrow_derivative, differentiable_if, zero_non_finite
from xmsejax._internal.display import Scalars
from xmsejax._pytree import record
from xmsejax._traces import stored_jit
from xmsejax.status import Status, flag, worst

MAX_ENTRIES = 5 * 10**8
# Directions weaker than this, with the columns at unit length, are rounding noise in the input.
RANK_TOLERANCE = 1e-11


class Factors(NamedTuple):
    """What the triangle ``R`` of ``Φ = Q R`` says about the rank. Never differentiated."""

    R: jax.Array
    """Upper triangular with a non-negative diagonal, cleared of rounding noise if rank-deficient."""
    rank: jax.Array
    basis: jax.Array
    """The non-zero columns of ``Φ @ basis`` are an orthonormal basis of Φ's range."""


def qr(Phi: jax.Array) -> tuple[jax.Array, jax.Array]:
    """``Φ = Q R`` with a square ``R`` whose diagonal is non-negative, for any number of rows."""
    rows, order = Phi.shape
    Q, R = jnp.linalg.qr(jnp.pad(Phi, ((0, max(order - rows, 0)), (0, 0))))
    signs = jnp.where(jnp.diagonal(R) < 0, -1.0, 1.0)
    return Q[:rows] * signs[None, :], R * signs[:, None]


def reveal_rank(R: jax.Array) -> Factors:
    lengths = jnp.linalg.norm(R, axis=0, keepdims=True)
    lengths = jnp.where(lengths > 0, lengths, 1.0)
    _, strengths, directions = jnp.linalg.svd(R / lengths)
    floor = RANK_TOLERANCE * strengths[0]
    excited = strengths > floor
    basis = (directions / lengths).T * jnp.where(excited, 1 / strengths, 0.0)[None, :]
    return Factors(jnp.where(excited.all() | (abs(R) > floor * lengths), R, 0.0), excited.sum(), basis)


def check_regressors(Phi: Any) -> tuple[checks.Numbers, checks.Numbers]:
    """``Phi`` as a float matrix, and whether it is valid."""
    Phi = checks.as_floats("Phi", Phi, 2)
    _check_size(*Phi.shape)
    return Phi, checks.finite("Phi", Phi)


def _check_size(rows: int, order: int) -> None:
    checks.as_count("the number of parameters", order, 1, checks.MAX_ORDER)
    checks.as_count("samples times parameters", rows * order, 1, MAX_ENTRIES)


def require_full_rank(rank: checks.Numbers, order: int, purpose: str) -> checks.Numbers:
    return checks.require(
        (rank if checks.is_traced(rank) else np.asarray(rank)) == order,
        lambda: (
            f"the design is rank-deficient (rank {rank} for {order} parameters), and {purpose} needs full "
            "rank: use a richer or longer input, or a lower order"
        ),
    )


class Experiment(Protocol):
    """Anything that holds the triangle of a full-rank Φ and a noise variance."""

    @property
    def R(self) -> jax.Array: ...

    @property
    def noise_var(self) -> jax.Array: ...


def ml_covariance(experiment: Experiment) -> jax.Array:
    """``V``, the covariance of least squares."""
    return experiment.noise_var * cho_solve((experiment.R, False), jnp.eye(len(experiment.R)))


def ml_error_root(experiment: Experiment) -> jax.Array:
    """The matrix that turns standard normal draws into errors of least squares."""
    return jnp.sqrt(experiment.noise_var) * solve_triangular(experiment.R, jnp.eye(len(experiment.R)))


@record
class Design(Scalars):
    """``Y = Φ θ + E`` with white Gaussian noise. Build one with ``fir`` or ``from_regressors``.

    It keeps only the triangle ``R``, with ``RᵀR = ΦᵀΦ``, so N is a value and not a shape.
    """

    _shown = ("order", "n_samples", "noise_var", "rank")

    R: jax.Array
    noise_var: jax.Array
    n_samples: jax.Array
    rank: jax.Array
    status: jax.Array

    @classmethod
    def fir(cls, u: Any, order: int, noise_var: Any = 1.0) -> Design:
        """A finite impulse response: ``Φ[t, k] = u[t − k]``, zero before the start."""
        u = checks.as_floats("u", u, 1)
        return _design(fir_regressors(u, order), noise_var, checks.finite("u", u))

    @classmethod
    def from_regressors(cls, Phi: Any, noise_var: Any = 1.0) -> Design:
        """Any linear regression, with one row of ``Phi`` for each sample."""
        Phi, valid = check_regressors(Phi)
        return _design(Phi, noise_var, valid)

    @property
    def order(self) -> int:
        """n, the number of parameters."""
        return self.R.shape[-1]

    @property
    def mean_rss(self) -> jax.Array:
        """``(N − n) σ²``, the mean residual energy of least squares."""
        return (self.n_samples - self.order) * self.noise_var

    @property
    def Sigma(self) -> jax.Array:
        """``ΦᵀΦ/N``. As the weight of a loss, it gives the mean squared error of the predicted output."""
        return self.R.T @ self.R / self.n_samples

    @property
    def covariance(self) -> jax.Array:
        """``V = σ² (ΦᵀΦ)⁻¹``, the covariance of least squares. Its trace is the MSE."""
        require_full_rank(self.rank, self.order, "the covariance of least squares")
        return ml_covariance(self)


def fir_regressors(u: Any, order: int) -> checks.Numbers:
    """The matrix ``Φ[t, k] = u[t − k]``, zero before the start.

    >>> fir_regressors([1, 2, 3], 2).tolist()
    [[1.0, 0.0], [2.0, 1.0], [3.0, 2.0]]
    """
    u = checks.as_floats("u", u, 1)
    order = checks.as_count("order", order, 1, checks.MAX_ORDER)
    _check_size(len(u), order)
    xp = checks.namespace(u)
    return xp.pad(u, (order - 1, 0))[xp.arange(len(u))[:, None] + xp.arange(order)[None, ::-1]]


def check_system(theta0: Any, design: Design, purpose: str) -> tuple[checks.Numbers, checks.Numbers]:
    """``theta0`` as a float vector that suits a full-rank ``design``, and whether it is valid."""
    if not isinstance(design, Design):
        raise ValueError(f"design must come from Design.fir or Design.from_regressors, got {design!r:.60}")
    if design.R.ndim != 2:
        raise ValueError("design holds a batch of designs: map over it with jax.vmap")
    theta0 = checks.as_floats("theta0", theta0, 1)
    if len(theta0) != design.order:
        raise ValueError(f"theta0 has {len(theta0)} entries, but the design has {design.order} parameters")
    require_full_rank(design.rank, design.order, purpose)
    return theta0, checks.finite("theta0", theta0)


def check_limit(theta0: Any, Sigma: Any) -> tuple[checks.Numbers, checks.Numbers, checks.Numbers]:
    """``theta0`` and the limit ``Sigma`` of ``ΦᵀΦ/N`` as floats, and whether they are valid."""
    theta0, Sigma = checks.as_floats("theta0", theta0, 1), checks.as_floats("Sigma", Sigma, 2)
    order = checks.as_count("the length of theta0", len(theta0), 1, checks.MAX_ORDER)
    if Sigma.shape != (order, order):
        raise ValueError(f"Sigma has shape {Sigma.shape}, but theta0 has {order} entries")
    return theta0, Sigma, checks.finite("theta0", theta0) & checks.covariance("Sigma", Sigma, definite=True)


def _design(Phi: checks.Numbers, noise_var: Any, valid: checks.Numbers) -> Design:
    noise_var = checks.as_floats("noise_var", noise_var, 0)
    return _factorise(Phi, noise_var, valid & checks.positive("noise_var", noise_var))


@stored_jit
def _factorise(Phi: jax.Array, noise_var: jax.Array, valid: jax.Array) -> Design:
    Phi = zero_non_finite(Phi)
    R, rank, _ = reveal_rank(qr(jax.lax.stop_gradient(Phi))[1])
    full_rank = rank == Phi.shape[1]
    # The derivative of QR is NaN without full rank.
    R = borrow_derivative(R, qr(differentiable_if(full_rank, Phi))[1])
    status = worst(flag(~full_rank, Status.RANK_DEFICIENT), flag(~valid, Status.INVALID_INPUT))
    return Design(R, noise_var, jnp.asarray(len(Phi), float), rank, status)
