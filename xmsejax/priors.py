"""Log weighting functions for ``Bayes`` and ``EmpiricalBayes``, up to a constant.

Each is called as ``prior(theta)``, or as ``prior(theta, eta)`` with ``eta`` in place of its ``scale``. A
scale is in the units of θ, like a standard deviation, and is one number or one for each parameter.
"""

import jax
import jax.numpy as jnp
import numpy as np
lazy from numpy.typing import ArrayLike

from xmsejax._internal import checks
from xmsejax._internal.arrays import Array, Mask
from xmsejax._internal.module import Module


class Prior(Module):
    """Independent entries, each with the log density ``standard(θ_k / scale) − log scale``."""

    scale: Array

    def __init__(self, scale: ArrayLike = 1.0, **shape: ArrayLike) -> None:
        self.scale = checks.as_floats("scale", scale, 0, 1)
        for name, value in shape.items():
            setattr(self, name, checks.as_floats(name, value, 0))
        self.validate()

    def validate(self) -> Mask:
        """Raise for a concrete parameter out of range; return whether the traced ones are in range."""
        valid: Mask = np.True_
        for name, value in vars(self).items():
            valid &= checks.positive(name, value.min()) & checks.finite(name, value)
        return valid

    def standard(self, x: jax.Array) -> jax.Array:
        """The log density of each entry at scale 1."""
        raise NotImplementedError

    def __call__(self, theta: jax.Array, eta: Array | None = None) -> jax.Array:
        scale = jnp.asarray(self.scale if eta is None else eta)
        if scale.shape not in ((), jnp.shape(theta)):
            raise ValueError(f"the scale has shape {scale.shape}, but theta has shape {jnp.shape(theta)}")
        return jnp.sum(self.standard(jnp.asarray(theta) / scale) - jnp.log(scale))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={value}' for name, value in vars(self).items())})"


class Gaussian(Prior):
    """``−x²/2`` with ``x = θ_k / scale``. For a correlated Gaussian, ``Regularized`` is exact and faster."""

    def standard(self, x: jax.Array) -> jax.Array:
        return -(x**2) / 2


class StudentT(Prior):
    """``−(nu + 1)/2 · log(1 + x²/nu)`` with ``x = θ_k / scale``."""

    nu: Array

    def __init__(self, nu: ArrayLike = 3.0, scale: ArrayLike = 1.0) -> None:
        super().__init__(scale, nu=nu)

    def standard(self, x: jax.Array) -> jax.Array:
        return -(self.nu + 1) / 2 * jnp.log1p(x**2 / self.nu)


class Laplace(Prior):
    """``−|x|`` with ``x = θ_k / scale``. It has no XMSE where an entry of θ0 is zero."""

    def standard(self, x: jax.Array) -> jax.Array:
        return -abs(x)


class ElasticNet(Prior):
    """``−l1 |x| − l2 x²/2`` with ``x = θ_k / scale``. It has no XMSE where an entry of θ0 is zero."""

    l1: Array
    l2: Array

    def __init__(self, l1: ArrayLike = 1.0, l2: ArrayLike = 1.0, scale: ArrayLike = 1.0) -> None:
        super().__init__(scale, l1=l1, l2=l2)

    def standard(self, x: jax.Array) -> jax.Array:
        return -self.l1 * abs(x) - self.l2 * x**2 / 2


class Stein(Module):
    """Stein's improper weighting ``‖θ‖^(2−n)``, for n of 3 or more. It has no scale."""

    def __call__(self, theta: jax.Array, eta: Array | None = None) -> jax.Array:
        order = checks.as_count("for Stein's weighting, the order", len(theta), 3, checks.MAX_ORDER)
        return (2 - order) / 2 * jnp.log(jnp.sum(jnp.asarray(theta) ** 2))
