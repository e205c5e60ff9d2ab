"""Argument checks: concrete bad input raises, and traced bad input becomes a flag for the status."""

import operator
from collections.abc import Callable
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

MAX_ORDER = 2000
MAX_SAMPLES = 10**8

# A NumPy array when concrete, so that checks need no compilation and still raise inside a caller's jit.
Numbers = Any
_RANKS = ("a single number", "one-dimensional", "two-dimensional")


def is_traced(value: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(value))


def namespace(array: Numbers) -> ModuleType:
    return jnp if is_traced(array) else np


def require_float64() -> None:
    if not jax.config.read("jax_enable_x64"):
        raise RuntimeError('xmsejax needs float64: call jax.config.update("jax_enable_x64", True)')


def as_floats(name: str, value: Any, *ranks: int) -> Numbers:
    """``value`` as a float64 array with one of the given numbers of dimensions."""
    require_float64()
    try:
        if np.ma.is_masked(value):
            raise ValueError("it has masked entries")
        array = value if isinstance(value, np.ndarray) else _as_array(value)
        if value is None or array.dtype.kind in "cSUMm":
            raise TypeError(f"got {value!r:.60}")
        array = array.astype("float64", copy=False)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold real numbers: {error}") from None
    if array.ndim not in ranks:
        raise ValueError(f"{name} must be {' or '.join(_RANKS[r] for r in ranks)}, got shape {array.shape}")
    if array.size == 0:
        raise ValueError(f"{name} is empty")
    return namespace(array).asarray(array)


def _as_array(value: Any) -> Numbers:
    return jnp.asarray(value) if is_traced(value) else np.asarray(value)


def as_count(name: str, value: Any, low: int, high: int) -> int:
    """``value`` as a Python integer from ``low`` to ``high``. A whole float, such as 1e6, counts."""
    try:
        count = int(value) if isinstance(value, float) and value.is_integer() else operator.index(value)
    except TypeError:
        raise ValueError(f"{name} must be a whole number (static under jit), got {value!r}") from None
    if not low <= count <= high:
        raise ValueError(f"{name} must be from {low:,} to {high:,}, got {count:,}")
    return count


def require(holds: Numbers, message: Callable[[], str]) -> Numbers:
    """Raise unless ``holds`` is true or traced, and return it."""
    if is_traced(holds):
        return holds
    if not holds:
        raise ValueError(message())
    return np.True_


def finite(name: str, array: Numbers) -> Numbers:
    good = namespace(array).isfinite(array)

    def message() -> str:
        index = np.argwhere(~good)[0].tolist()
        return f"{name} must be finite, but {name}{index or ''} is {array[tuple(index)]}"

    return require(good.all(), message)


def positive(name: str, number: Numbers) -> Numbers:
    holds = (number > 0) & (number < np.inf)
    return require(holds, lambda: f"{name} must be positive and finite, got {number}")


def covariance(name: str, matrix: Numbers, *, definite: bool) -> Numbers:
    """Check that a matrix is symmetric and positive definite, or semi-definite."""
    if matrix.shape[0] != matrix.shape[1]:
        raise ValueError(f"{name} must be square, got shape {matrix.shape}")
    valid, xp = finite(name, matrix), namespace(matrix)
    if xp is jnp:
        matrix = jax.lax.stop_gradient(jnp.where(valid, matrix, 0.0))
    size = xp.sqrt(abs(xp.diagonal(matrix)))
    size = xp.where(size > 0, size, 1.0)
    scaled = matrix / size[None, :] / size[:, None]
    # Loose enough for the one-entry perturbations of a finite-difference check.
    valid &= require(abs(scaled - scaled.T).max() < 1e-4, lambda: f"{name} must be symmetric")
    lowest = xp.linalg.eigvalsh((scaled + scaled.T) / 2)[0]
    if definite:
        return valid & require(lowest > 1e-14, lambda: f"{name} must be positive definite (full rank)")
    return valid & require(lowest > -1e-10, lambda: f"{name} must be positive semi-definite")
