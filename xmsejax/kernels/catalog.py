"""The kernels of the literature. In the formulas, k and l run from 1 to n and m = max(k, l)."""

from typing import Any

import jax
import jax.numpy as jnp

from xmsejax._internal import checks
from xmsejax.kernels.base import Elementary
from xmsejax.kernels.ranges import CORRELATION, DECAY, LENGTH


def _to_the_later(decay: jax.Array, k: jax.Array, l: jax.Array) -> jax.Array:
    """decay^m, from 2n powers in place of n²."""
    return jnp.where(k > l, decay**k, decay**l)


class _ScaleOnly(Elementary):
    def __init__(self, *, scale: Any = None) -> None:
        self._declare(scale)


class _Decaying(Elementary):
    def __init__(self, decay: Any = None, *, scale: Any = None) -> None:
        self._declare(scale, decay=(decay, DECAY))


class Ridge(_ScaleOnly):
    """``scale`` times the identity."""

    def entry(self, k: jax.Array, l: jax.Array) -> jax.Array:
        return k == l


class Diagonal(Ridge):
    """``diag(scale)``: one scale for each parameter (Corollary 2.7)."""

    _scale_ranks = (0, 1)

    def sizes(self, order: int) -> dict[str, tuple[int, ...]]:
        return {"scale": (order,)}

    def build(self, order: int, hyper: Any) -> jax.Array:
        if jnp.shape(hyper["scale"]) not in ((), (order,)):
            raise ValueError(f"Diagonal's scale has {len(hyper['scale'])} entries, but the order is {order}")
        return super().build(order, hyper)


class CS(_ScaleOnly):
    """Cubic spline: ``scale · (k l min(k, l)/2 − min(k, l)³/6)``."""

    def entry(self, k: jax.Array, l: jax.Array) -> jax.Array:
        earlier = jnp.minimum(k, l)
        return (3 * k * l * earlier - earlier**3).astype(float) / 6


class DI(_Decaying):
    """Diagonal decay: ``scale · decay^k`` on the diagonal."""

    def entry(self, k: jax.Array, l: jax.Array, decay: jax.Array) -> jax.Array:
        return jnp.where(k == l, decay**k, 0.0)


class TC(_Decaying):
    """Tuned-correlated: ``scale · decay^m``."""

    @property
    def has_wide_minima(self) -> bool:
        # A subclass may have other entries.
        return type(self) is TC

    def entry(self, k: jax.Array, l: jax.Array, decay: jax.Array) -> jax.Array:
        return _to_the_later(decay, k, l)


class HF(_Decaying):
    """High frequency: ``scale · (−1)^(k+l) decay^m``."""

    def entry(self, k: jax.Array, l: jax.Array, decay: jax.Array) -> jax.Array:
        return jnp.where((k + l) % 2 == 0, 1.0, -1.0) * _to_the_later(decay, k, l)


class SS(_Decaying):
    """Stable spline: ``scale · (decay^(k+l+m)/2 − decay^(3m)/6)``."""

    def entry(self, k: jax.Array, l: jax.Array, decay: jax.Array) -> jax.Array:
        later = _to_the_later(decay, k, l)
        return decay**k * decay**l * later / 2 - later**3 / 6


class DC(Elementary):
    """Diagonal-correlated: ``scale · decay^((k+l)/2) correlation^|k−l|``."""

    def __init__(self, decay: Any = None, correlation: Any = None, *, scale: Any = None) -> None:
        self._declare(scale, decay=(decay, DECAY), correlation=(correlation, CORRELATION))

    def entry(self, k: jax.Array, l: jax.Array, decay: jax.Array, correlation: jax.Array) -> jax.Array:
        root = jnp.sqrt(decay)
        # Without the barrier, XLA recomputes the powers for each of the n² entries.
        rows, columns, powers = jax.lax.optimization_barrier(
            (root**k, root**l, correlation ** jnp.arange(k.size))
        )
        return rows * columns * powers[abs(k - l)]


class SE(Elementary):
    """Squared exponential: ``scale · exp(−(k−l)² / (2 length²))``."""

    def __init__(self, length: Any = None, *, scale: Any = None) -> None:
        self._declare(scale, length=(length, LENGTH))

    def entry(self, k: jax.Array, l: jax.Array, length: jax.Array) -> jax.Array:
        return jnp.exp(-(((k - l).astype(float) / length) ** 2) / 2)


class Fixed(Elementary):
    """``scale · K``, for a symmetric positive semi-definite matrix ``K``."""

    K: checks.Numbers

    def __init__(self, K: Any, *, scale: Any = None) -> None:
        self._set(K=checks.as_floats("K", K, 2).copy())
        self._declare(scale)

    def validate(self) -> checks.Numbers:
        return super().validate() & checks.covariance("K", self.K, definite=False)

    def entry(self, k: jax.Array, l: jax.Array) -> jax.Array:
        return (self.K + self.K.T) / 2
