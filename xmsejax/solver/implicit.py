"""Derivatives of a minimiser, to any order, by the implicit function theorem."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp

from xmsejax._internal.arrays import Array, Eta, Matrix, Scalar, constant, namespace
from xmsejax.solver.newton import equilibrate

# Directions in which the scaled cost curves less than this share of the most are flat.
_FLAT = 1e-12


def sensitivity(hessian: Matrix, mixed: Array, pinned: Array) -> Array:
    """``−A⁻¹ B`` over the variables that are not ``pinned`` to a bound, and zero for those that are.

    The pseudo-inverse leaves alone any direction in which the cost does not change.
    """
    scales, _, inverse = _scaled_inverse(hessian, pinned)
    return -(scales[:, None] * inverse * scales[None, :]) @ mixed


def sensitivity_error(hessian: Matrix, pinned: Array) -> Scalar:
    """The relative error of ``sensitivity``. Autodiff's rounding shows in the Hessian's lack of symmetry."""
    _, scaled, inverse = _scaled_inverse(constant(hessian), pinned)
    xp = namespace(scaled)
    return xp.abs(scaled - scaled.T).max() * xp.abs(inverse).max()


def _scaled_inverse(hessian: Matrix, pinned: Array) -> tuple[Eta, Matrix, Matrix]:
    xp = namespace(hessian, pinned)
    scales, scaled = equilibrate(hessian, ~pinned & (xp.diagonal(hessian) != 0))
    if len(scaled) == 1:
        return scales, scaled, 1 / scaled
    is_finite = xp.isfinite(scaled).all()
    inverse = xp.linalg.pinv(xp.where(is_finite, scaled, 0.0), rtol=_FLAT, hermitian=True)
    return scales, scaled, xp.where(is_finite, inverse, xp.nan)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def argmin[T](cost: Callable[[Eta, T], Scalar], solution: Eta, pinned: Array, arguments: T) -> Eta:
    """``solution``, a known minimiser of ``cost(x, arguments)``, as a function of ``arguments``."""
    return solution


@argmin.defjvp
def _argmin_jvp(cost: Callable[..., Scalar], primals: tuple, tangents: tuple) -> tuple[Eta, Eta]:
    _, pinned, arguments = primals
    *_, change = tangents
    # Calling argmin again makes this rule differentiable in its turn.
    x = argmin(cost, *primals)
    if x.size == 0:
        return x, jnp.zeros_like(x)
    gradient = jax.grad(cost)
    _, mixed = jax.jvp(lambda arguments: gradient(x, arguments), (arguments,), (change,))
    return x, sensitivity(jax.jacfwd(gradient)(x, arguments), mixed, pinned)
