"""The loss ``(θ − θ0)ᵀ W (θ − θ0)``. A weight of None stands for the identity, which gives the MSE."""

import jax
import numpy as np
lazy from numpy.typing import ArrayLike

from xmsejax._internal import checks
from xmsejax._internal.arrays import Array, Mask, Matrix, namespace


def check_weight(weight: ArrayLike | None, order: int) -> tuple[Matrix | None, Mask]:
    """``weight`` as a float matrix or None, and whether it is valid."""
    if weight is None:
        return None, np.True_
    matrix = checks.as_floats("weight", weight, 2)
    if matrix.shape != (order, order):
        raise ValueError(f"weight has shape {matrix.shape}, but there are {order} parameters")
    return (matrix + matrix.T) / 2, checks.covariance("weight", matrix, definite=False)


def weighted(weight: Matrix | None, array: Array) -> Array:
    return array if weight is None else weight @ array


def band_weight(order: int, low: float, high: float) -> jax.Array:
    """The weight for the squared error of the frequency response from ``low`` to ``high``, in rad/sample.

    Bands add up, and the whole band from 0 to π gives the MSE.

    >>> band_weight(2, 0, np.pi / 2).round(3).tolist()
    [[0.5, 0.318], [0.318, 0.5]]
    """
    lags = np.arange(checks.as_count("order", order, 1, checks.MAX_ORDER))
    start, stop = (checks.as_floats(name, end, 0) / np.pi for name, end in (("low", low), ("high", high)))
    checks.require((start >= 0) & (start < stop) & (stop <= 1), lambda: "a band needs 0 <= low < high <= π")
    gaps = np.subtract.outer(lags, lags)
    xp = namespace(start, stop)
    return jax.device_put(stop * xp.sinc(stop * gaps) - start * xp.sinc(start * gaps))
