"""The paper's scores, and how well a system agrees with a kernel."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import cho_solve

from xmsejax import _checks as checks
from xmsejax._pytree import record
from xmsejax._tables import Scalars
from xmsejax.design import check_limit
from xmsejax.estimators.problems import DOUBTFUL_CONDITION
from xmsejax.kernels import Kernel
from xmsejax.status import HasStatus, Status, blank_if_failed, flag, worst


def fit_percent(estimate: Any, truth: Any) -> jax.Array:
    """FIT: ``100 (1 − ‖estimate − truth‖ / ‖truth − mean truth‖)``, for one estimate or one in each row."""
    estimate, truth = checks.as_floats("estimate", estimate, 1, 2), checks.as_floats("truth", truth, 1)
    if estimate.shape[-1] != len(truth):
        raise ValueError(f"estimate has {estimate.shape[-1]} entries, but truth has {len(truth)}")
    return fit_of_distance(
        jnp.linalg.norm(estimate - jnp.broadcast_to(truth, estimate.shape), axis=-1), truth
    )


def fit_of_distance(distance: jax.Array, truth: jax.Array) -> jax.Array:
    return 100 * (1 - distance / jnp.linalg.norm(truth - truth.mean()))


def acc(prediction: Any, reference: Any) -> jax.Array:
    """``100 (1 − |prediction − reference| / |reference|)``, entry by entry. 100 is exact."""
    prediction, reference = jnp.broadcast_arrays(jnp.asarray(prediction), jnp.asarray(reference))
    return 100 * (1 - abs(prediction - reference) / abs(reference))


@record
class Alignment(HasStatus, Scalars):
    """Section VI's three measures, each over its mean for systems drawn from the kernel.

    Larger is worse: a system typical of the kernel scores about 1. No scale of θ0, P or Σ changes them.
    """

    _shown = ("eb", "sure", "bias", "eb_bias_ratio", "sure_bias_ratio")

    eb: jax.Array
    """``θ0ᵀ P⁻¹ θ0``, from (32a), with ``P`` scaled to the energy of θ0."""
    sure: jax.Array
    """``θ0ᵀ P⁻¹ Σ⁻¹ P⁻¹ θ0``, from (33a), with the same scale."""
    bias: jax.Array
    """``θ0ᵀ P⁻¹ Σ⁻² P⁻¹ θ0``, from (14c), with the same scale."""
    status: jax.Array

    @property
    def eb_bias_ratio(self) -> jax.Array:
        """Twice the squared bias over the variance saved, in EB's limit. Above 2, EB loses."""
        return self.bias / self.eb

    @property
    def sure_bias_ratio(self) -> jax.Array:
        """The same for SURE and GCV, leaving aside the cost of tuning."""
        return self.bias / self.sure


def unit_scale_matrix(kernel: Kernel, order: int) -> jax.Array:
    """``P`` with each free scale at 1. Every other hyper-parameter must be fixed."""
    if not isinstance(kernel, Kernel):
        raise ValueError(f"kernel must be a kernel such as xmsejax.kernels.TC(decay=0.9), got {kernel!r:.60}")
    if shapes := [name for name, free in kernel.tuned.items() if not free.is_scale]:
        raise ValueError(f"{kernel} leaves {shapes} free: give each a number")
    return kernel.matrix(order, **dict.fromkeys(kernel.tuned, 1.0))


def alignment(kernel: Kernel, theta0: Any, Sigma: Any = None) -> Alignment:
    """How far ``theta0`` is from what a kernel with a fixed shape expects. ``Sigma`` defaults to I."""
    theta0 = checks.as_floats("theta0", theta0, 1)
    P = unit_scale_matrix(kernel, len(theta0))
    theta0, Sigma, valid = check_limit(theta0, np.eye(len(P)) if Sigma is None else Sigma)
    valid &= checks.require(theta0.any(), lambda: "theta0 is zero, so it has no direction")
    return _alignment(P, theta0, Sigma, valid & kernel.validate())


@jax.jit
def _alignment(P: jax.Array, theta0: jax.Array, Sigma: jax.Array, valid: jax.Array) -> Alignment:
    P *= theta0 @ theta0 / jnp.trace(P)
    precision, V = cho_solve((jnp.linalg.cholesky(P), True), jnp.eye(len(P))), jnp.linalg.inv(Sigma)
    pull = precision @ theta0
    eb, sure, bias = (pull @ M @ pull / jnp.sum(M * precision) for M in (P, V, V @ V))
    reliable = jnp.diagonal(P) @ jnp.diagonal(precision) < DOUBTFUL_CONDITION
    status = worst(flag(~reliable, Status.ILL_CONDITIONED), flag(~valid, Status.INVALID_INPUT))
    return blank_if_failed(Alignment(eb, sure, bias, status))
