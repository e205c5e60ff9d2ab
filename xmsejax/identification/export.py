"""Taps, of shape (order, outputs, inputs), as other libraries' systems."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from xmsejax._extras import require


def to_scipy(taps: np.ndarray, delays: Sequence[int], sample_time: float) -> Any:
    from scipy import signal

    numerators = _numerators(taps, delays)
    outputs, inputs, length = numerators.shape
    # The state is the inputs' past. SciPy's transfer functions would drop small leading taps.
    states = inputs * max(length - 1, 1)
    C = np.zeros((outputs, states))
    C[:, : inputs * (length - 1)] = numerators[:, :, 1:].transpose(0, 2, 1).reshape(outputs, -1)
    A, B = np.eye(states, k=-inputs), np.eye(states, inputs)
    return signal.dlti(A, B, C, numerators[:, :, 0], dt=sample_time)


def to_control(
    taps: np.ndarray, delays: Sequence[int], sample_time: float, inputs: Sequence[str], outputs: Sequence[str]
) -> Any:
    control, numerators = require("control", "control"), _numerators(taps, delays)
    denominators = np.broadcast_to(np.eye(1, numerators.shape[-1]), numerators.shape)
    # python-control reserves the dot for the signals of subsystems.
    inputs, outputs = ([name.replace(".", "_") for name in names] for names in (inputs, outputs))
    return control.tf(numerators.tolist(), denominators.tolist(), sample_time, inputs=inputs, outputs=outputs)


def _numerators(taps: np.ndarray, delays: Sequence[int]) -> np.ndarray:
    """The taps from lag 0, as (outputs, inputs, lags)."""
    if min(delays) < 0:
        raise ValueError("a model with negative lags is not causal: to export it, fit again from delay 0")
    numerators = np.zeros((*taps.shape[1:], max(delays) + len(taps)))
    for channel, delay in enumerate(delays):
        numerators[:, channel, delay : delay + len(taps)] = taps[:, :, channel].T
    return numerators
