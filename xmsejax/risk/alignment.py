"""How well a system agrees with a kernel."""

import numpy as np
lazy from numpy.typing import ArrayLike

from xmsejax._internal import checks
from xmsejax._internal.arrays import Index, Mask, Matrix, Scalar, Vector, namespace
from xmsejax._internal.display import Scalars
from xmsejax._internal.host import host_or_compiled, to_device
from xmsejax._internal.module import Module
from xmsejax.design import check_limit
from xmsejax.kernels.base import Kernel, check_kernel
from xmsejax.linalg.cholesky import Factorised
from xmsejax.linalg.evaluation import DOUBTFUL_CONDITION
from xmsejax.status import HasStatus, Status, blank_if_failed, flag, worst


class Alignment(HasStatus, Scalars, Module):
    """Section VI's three measures, each over its mean for systems drawn from the kernel.

    Larger is worse: a system typical of the kernel scores about 1. No scale of θ0, P or Σ changes them.
    """

    _shown = ("eb", "sure", "bias", "eb_bias_ratio", "sure_bias_ratio")

    eb: Scalar
    """``θ0ᵀ P⁻¹ θ0``, from (32a), with ``P`` scaled to the energy of θ0."""
    sure: Scalar
    """``θ0ᵀ P⁻¹ Σ⁻¹ P⁻¹ θ0``, from (33a), with the same scale."""
    bias: Scalar
    """``θ0ᵀ P⁻¹ Σ⁻² P⁻¹ θ0``, from (14c), with the same scale."""
    status: Index

    @property
    def eb_bias_ratio(self) -> Scalar:
        """Twice the squared bias over the variance saved, in EB's limit. Above 2, EB loses."""
        return self.bias / self.eb

    @property
    def sure_bias_ratio(self) -> Scalar:
        """The same for SURE and GCV, leaving aside the cost of tuning."""
        return self.bias / self.sure


def unit_scale_matrix(kernel: Kernel, order: int) -> Matrix:
    """``P`` with each free scale at 1. Every other hyper-parameter must be fixed."""
    check_kernel(kernel)
    if shapes := [name for name, free in kernel.tuned.items() if not free.is_scale]:
        raise ValueError(f"{kernel} leaves {shapes} free: give each a number")
    return kernel.matrix(order, **dict.fromkeys(kernel.tuned, 1.0))


def alignment(kernel: Kernel, theta0: ArrayLike, Sigma: ArrayLike | None = None) -> Alignment:
    """How far ``theta0`` is from what a kernel with a fixed shape expects. ``Sigma`` defaults to I."""
    P = unit_scale_matrix(kernel, len(checks.as_floats("theta0", theta0, 1)))
    theta, gram, valid = check_limit(theta0, np.eye(len(P)) if Sigma is None else Sigma)
    valid &= checks.require(theta.any(), lambda: "theta0 is zero, so it has no direction")
    return to_device(_alignment(True, P, theta, gram, valid & kernel.validate()))


@host_or_compiled
def _alignment(P: Matrix, theta0: Vector, Sigma: Matrix, valid: Mask) -> Alignment:
    xp = namespace(P)
    P = P * (theta0 @ theta0) / xp.trace(P)
    precision = Factorised(P).inverse
    V = xp.linalg.inv(Sigma)
    pull = precision @ theta0
    eb, sure, bias = (pull @ M @ pull / (M * precision).sum() for M in (P, V, V @ V))
    reliable = P.diagonal() @ precision.diagonal() < DOUBTFUL_CONDITION
    status = worst(flag(~reliable, Status.ILL_CONDITIONED), flag(~valid, Status.INVALID_INPUT))
    return blank_if_failed(Alignment(eb, sure, bias, status))
