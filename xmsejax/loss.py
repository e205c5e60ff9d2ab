"""The loss ``(θ − θ0)ᵀ W (θ − θ0)``. A weight of None stands for the identity, which gives the MSE."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from xmsejax._internal import checks


def check_weight(weight: Any, order: int) -> tuple[checks.Numbers, checks.Numbers]:
    """``weight`` as a float matrix or None, and whether it is valid."""
    if weight is None:
        return None, np.True_
    weight = checks.as_floats("weight", weight, 2)
    if weight.shape != (order, order):
        raise ValueError(f"weight has shape {weight.shape}, but there are {order} parameters")
    return (weight + weight.T) / 2, checks.covariance("weight", weight, definite=False)


def weighted(weight: jax.Array | None, array: jax.Array) -> jax.Array:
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
    return stop * jnp.sinc(stop * gaps) - start * jnp.sinc(start * gaps)
