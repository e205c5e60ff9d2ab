"""How well a system agrees with a kernel."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import cho_solve

from xmsejax._internal import checks
from xmsejax._internal.display import Scalars
from xmsejax._pytree import record
from xmsejax.design import check_limit
from xmsejax.estimators.problems import DOUBTFUL_CONDITION
from xmsejax.kernels.base import Kernel, check_kernel
from xmsejax.status import HasStatus, Status, blank_if_failed, flag, worst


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
    check_kernel(kernel)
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
