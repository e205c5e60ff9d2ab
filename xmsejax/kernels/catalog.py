"""The kernels of the literature. In the formulas, k and l run from 1 to n and m = max(k, l)."""

from collections.abc import Mapping

import numpy as np
lazy from numpy.typing import ArrayLike

from xmsejax._internal import checks
from xmsejax._internal.arrays import Array, Mask, Matrix, barrier, namespace
from xmsejax._internal.functions import portable
from xmsejax.kernels.elementary import Elementary, Setting
from xmsejax.kernels.ranges import CORRELATION, DECAY, LENGTH


def _to_the_later(decay: Array, k: Array) -> Matrix:
    """decay^m, from n powers in place of n²."""
    powers = barrier(decay**k)
    return namespace(decay).minimum(powers, powers.mT)


class _ScaleOnly(Elementary):
    def __init__(self, *, scale: Setting = None) -> None:
        self._declare(scale)


class _Decaying(Elementary):
    def __init__(self, decay: Setting = None, *, scale: Setting = None) -> None:
        self._declare(scale, decay=(decay, DECAY))


class Ridge(_ScaleOnly):
    """``scale`` times the identity."""

    @portable
    def entry(self, k: Array, l: Array) -> Matrix:
        return k == l


class Diagonal(Ridge):
    """``diag(scale)``: one scale for each parameter (Corollary 2.7)."""

    _scale_ranks = (0, 1)

    def sizes(self, order: int) -> dict[str, tuple[int, ...]]:
        return {"scale": (order,)}

    def build(self, order: int, hyper: Mapping[str, Array]) -> Matrix:
        scale = namespace(hyper).atleast_1d(hyper["scale"])
        if np.ndim(hyper["scale"]) and scale.shape[-1] != order:
            raise ValueError(f"Diagonal's scale has {scale.shape[-1]} entries, but the order is {order}")
        return scale[..., None] * np.eye(order)


class CS(_ScaleOnly):
    """Cubic spline: ``scale · (k l min(k, l)/2 − min(k, l)³/6)``."""

    @portable
    def entry(self, k: Array, l: Array) -> Matrix:
        earlier = namespace(k).minimum(k, l)
        return (3 * k * l * earlier - earlier**3).astype(float) / 6


class DI(_Decaying):
    """Diagonal decay: ``scale · decay^k`` on the diagonal."""

    @portable
    def entry(self, k: Array, l: Array, decay: Array) -> Matrix:
        return (k == l) * decay**k


class TC(_Decaying):
    """Tuned-correlated: ``scale · decay^m``."""

    @portable
    def entry(self, k: Array, l: Array, decay: Array) -> Matrix:
        return _to_the_later(decay, k)


class HF(_Decaying):
    """High frequency: ``scale · (−1)^(k+l) decay^m``."""

    @portable
    def entry(self, k: Array, l: Array, decay: Array) -> Matrix:
        return (1 - (k + l) % 2 * 2) * _to_the_later(decay, k)


class SS(_Decaying):
    """Stable spline: ``scale · (decay^(k+l+m)/2 − decay^(3m)/6)``."""

    @portable
    def entry(self, k: Array, l: Array, decay: Array) -> Matrix:
        later = _to_the_later(decay, k)
        powers = decay**k
        return later * (powers / 2 * powers.mT - later * later / 6)


class DC(Elementary):
    """Diagonal-correlated: ``scale · decay^((k+l)/2) correlation^|k−l|``."""

    def __init__(self, decay: Setting = None, correlation: Setting = None, *, scale: Setting = None) -> None:
        self._declare(scale, decay=(decay, DECAY), correlation=(correlation, CORRELATION))

    @portable
    def entry(self, k: Array, l: Array, decay: Array, correlation: Array) -> Matrix:
        xp = namespace(decay, correlation)
        # A power would have no second derivative at a correlation of 0.
        powers = xp.cumprod(xp.where(l > 1, correlation, 1.0), axis=-1)[..., 0, :]
        envelope, powers = barrier(((decay**0.5) ** k, powers))
        return envelope * envelope.mT * powers[..., namespace(k).abs(k - l)]


class SE(Elementary):
    """Squared exponential: ``scale · exp(−(k−l)² / (2 length²))``."""

    def __init__(self, length: Setting = None, *, scale: Setting = None) -> None:
        self._declare(scale, length=(length, LENGTH))

    @portable
    def entry(self, k: Array, l: Array, length: Array) -> Matrix:
        return namespace(length).exp(-(((k - l).astype(float) / length) ** 2) / 2)


class Fixed(Elementary):
    """``scale · K``, for a symmetric positive semi-definite matrix ``K``."""

    K: Matrix

    def __init__(self, K: ArrayLike, *, scale: Setting = None) -> None:
        self.K = checks.as_floats("K", K, 2).copy()
        self._declare(scale)

    def validate(self) -> Mask:
        return super().validate() & checks.covariance("K", self.K, definite=False)

    @portable
    def entry(self, k: Array, l: Array) -> Matrix:
        return (self.K + self.K.T) / 2
