"""Argument checks: concrete bad input raises, and traced bad input becomes a flag for the status."""

import operator
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from xmsejax._internal.arrays import Array, Mask, is_traced, namespace

MAX_ORDER = 2000
MAX_SAMPLES = 10**8

_RANKS = ("a single number", "one-dimensional", "two-dimensional")


def require_float64() -> None:
    if not jax.config.read("jax_enable_x64"):
        raise RuntimeError('xmsejax needs float64: call jax.config.update("jax_enable_x64", True)')


def as_floats(name: str, value: Any, *ranks: int) -> Any:
    """``value`` as a float64 array with one of the given numbers of dimensions.

    It is NumPy's unless traced, so that checks need no compilation and still raise inside a caller's jit.
    """
    require_float64()
    try:
        if np.ma.is_masked(value):
            raise ValueError("it has masked entries")
        array = namespace(value).asarray(value)
        if value is None or array.dtype.kind in "cSUMm":
            raise TypeError(f"got {value!r:.60}")
        array = array.astype("float64", copy=False)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold real numbers: {error}") from None
    if array.ndim not in ranks:
        raise ValueError(f"{name} must be {' or '.join(_RANKS[r] for r in ranks)}, got shape {array.shape}")
    if array.size == 0:
        raise ValueError(f"{name} is empty")
    return array


def as_count(name: str, value: Any, low: int, high: int) -> int:
    """``value`` as a Python integer from ``low`` to ``high``. A whole float, such as 1e6, counts."""
    try:
        count = int(value) if isinstance(value, float) and value.is_integer() else operator.index(value)
    except TypeError:
        raise ValueError(f"{name} must be a whole number (static under jit), got {value!r}") from None
    if not low <= count <= high:
        raise ValueError(f"{name} must be from {low:,} to {high:,}, got {count:,}")
    return count


def require(holds: Mask | bool, message: Callable[[], str]) -> Mask:
    """Raise unless ``holds`` is true or traced, and return it."""
    if is_traced(holds):
        return namespace(holds).asarray(holds)
    if not holds:
        raise ValueError(message())
    return np.True_


def finite(name: str, array: Array) -> Mask:
    good = namespace(array).isfinite(array)

    def message() -> str:
        index = np.argwhere(~good)[0].tolist()
        return f"{name} must be finite, but {name}{index or ''} is {array[tuple(index)]}"

    return require(good.all(), message)


def positive(name: str, number: Array | float) -> Mask:
    holds = (number > 0) & (number < np.inf)
    return require(holds, lambda: f"{name} must be positive and finite, got {number}")


def covariance(name: str, matrix: Array, *, definite: bool) -> Mask:
    """Check that a matrix is symmetric and positive definite, or semi-definite."""
    if matrix.shape[0] != matrix.shape[1]:
        raise ValueError(f"{name} must be square, got shape {matrix.shape}")
    valid = finite(name, matrix)
    xp = namespace(matrix)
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
