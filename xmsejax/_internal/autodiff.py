"""Control over where derivatives flow."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp


def differentiable_if[T](condition: jax.Array, tree: T) -> T:
    """``tree`` unchanged, but constant where ``condition`` is false.

    Selecting, unlike multiplying by zero, keeps a failed problem's NaN out of the gradient of an
    argument that the batch shares.
    """
    return jax.tree.map(lambda leaf: jnp.where(condition, leaf, jax.lax.stop_gradient(leaf)), tree)


def nan_unless[T](condition: jax.Array, tree: T) -> T:
    """``tree`` where ``condition`` holds, else NaN."""
    return jax.tree.map(lambda leaf: jnp.where(condition, leaf, jnp.nan), tree)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def refuse_derivatives(reason: str, tree: Any) -> Any:
    """``tree``, but differentiating it raises a ``TypeError`` in place of giving a wrong answer."""
    return tree


@refuse_derivatives.defjvp
def _refuse_derivatives_jvp(reason: str, primals: Any, tangents: Any) -> Any:
    raise TypeError(reason)


def zero_non_finite(array: jax.Array) -> jax.Array:
    return jnp.where(jnp.isfinite(array), array, 0.0)


@jax.custom_jvp
def borrow_derivative(value: Any, twin: Any) -> Any:
    """``value``, with every derivative of ``twin``: the same quantity by a smoother, less accurate route.

    Under ``jit``, ``twin`` is computed only if a derivative is taken.
    """
    return value


@borrow_derivative.defjvp
def _borrow_derivative_jvp(primals: Any, tangents: Any) -> Any:
    return borrow_derivative(*primals), tangents[1]
