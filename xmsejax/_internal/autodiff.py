"""Control over where derivatives flow."""

from functools import partial

import jax
import jax.numpy as jnp

from xmsejax._internal.arrays import Array, Mask, is_traced, namespace


def differentiable_if[T](condition: Mask, tree: T) -> T:
    """``tree`` unchanged, but constant where ``condition`` is false.

    Selecting, unlike multiplying by zero, keeps a failed problem's NaN out of the gradient of an
    argument that the batch shares.
    """
    if not is_traced(tree):
        return tree
    return jax.tree.map(lambda leaf: jnp.where(condition, leaf, jax.lax.stop_gradient(leaf)), tree)


def nan_unless[T](condition: Mask, tree: T) -> T:
    """``tree`` where ``condition`` holds, else NaN."""
    xp = namespace(condition, tree)
    return jax.tree.map(lambda leaf: xp.where(condition, leaf, xp.nan), tree)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def refuse_derivatives[T](reason: str, tree: T) -> T:
    """``tree``, but differentiating it raises a ``TypeError`` in place of giving a wrong answer."""
    return tree


@refuse_derivatives.defjvp
def _refuse_derivatives_jvp(reason: str, primals: tuple, tangents: tuple) -> tuple:
    raise TypeError(reason)


def zero_non_finite(array: Array) -> Array:
    xp = namespace(array)
    return xp.where(xp.isfinite(array), array, 0.0)


@jax.custom_jvp
def borrow_derivative[T](value: T, twin: T) -> T:
    """``value``, with every derivative of ``twin``: the same quantity by a smoother, less accurate route.

    Under ``jit``, ``twin`` is computed only if a derivative is taken.
    """
    return value


@borrow_derivative.defjvp
def _borrow_derivative_jvp(primals: tuple, tangents: tuple) -> tuple:
    return borrow_derivative(*primals), tangents[1]
