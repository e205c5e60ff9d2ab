"""The response of taps to a given input, to a step and to sinusoids."""

from collections.abc import Sequence
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from xmsejax._internal import checks


class StepResponse(NamedTuple):
    """The response to a unit step at time 0, and its pointwise band, shaped like the taps."""

    times: np.ndarray
    response: np.ndarray
    low: np.ndarray
    high: np.ndarray


class FrequencyResponse(NamedTuple):
    """The complex response, with pointwise bands for its magnitude and its phase in radians."""

    frequencies: np.ndarray
    """In radians for each unit of the sample time."""
    response: np.ndarray
    low: np.ndarray
    high: np.ndarray
    phase: np.ndarray
    """Unwrapped along the frequencies."""
    phase_low: np.ndarray
    phase_high: np.ndarray


def deviations(level: Any) -> float:
    """How many standard deviations a central interval of this level reaches to each side."""
    level = float(checks.as_floats("level", level, 0))
    if not 0 < level < 1:
        raise ValueError(f"level must lie between 0 and 1, got {level}")
    return NormalDist().inv_cdf((1 + level) / 2)


def respond(
    taps: np.ndarray, delays: Sequence[int], u: np.ndarray, before: np.ndarray, after: np.ndarray
) -> np.ndarray:
    """One output's response to the columns of ``u``, which hold ``before`` and ``after`` off the record."""
    response = np.zeros(len(u))
    for channel, (row, delay) in enumerate(zip(taps.reshape(len(delays), -1), delays, strict=True)):
        lead, trail = min(delay, len(u)) + len(row) - 1, max(-delay, 0)
        padded = np.r_[np.full(lead, before[channel]), u[:, channel], np.full(trail, after[channel])]
        response += np.convolve(padded[: len(u) + len(row) - 1], row, "valid")
    return response


def step_band(taps: np.ndarray, covariances: np.ndarray, reach: float) -> tuple[np.ndarray, ...]:
    """The later fields of a ``StepResponse``."""
    response = taps.cumsum(axis=0)
    variance = np.einsum("oikk->koi", covariances.cumsum(axis=2).cumsum(axis=3))
    margin = reach * np.sqrt(np.maximum(variance, 0))
    return response, response - margin, response + margin


def _variances(weights: np.ndarray, covariances: np.ndarray) -> np.ndarray:
    """The variances of ``Σ_k weights[f, k, o, i] taps[k, o, i]``, given a covariance for each (o, i)."""
    weights = weights.transpose(2, 3, 0, 1)
    return np.maximum(np.sum(weights @ covariances * weights, axis=-1), 0).transpose(2, 0, 1)


def frequency_bands(
    angles: np.ndarray, lags: np.ndarray, taps: np.ndarray, covariances: np.ndarray, reach: float
) -> tuple[np.ndarray, ...]:
    """The later fields of a ``FrequencyResponse``, from the errors along and across the response."""
    waves = np.exp(-1j * angles[:, None, None, None] * lags[None, :, None, :])
    response = np.sum(waves * taps, axis=1)
    magnitude, phase = abs(response), np.unwrap(np.angle(response), axis=0)
    turned = waves * np.exp(-1j * phase)[:, None]
    along, across = (reach * np.sqrt(_variances(part, covariances)) for part in (turned.real, turned.imag))
    # Where the band reaches zero, any phase is possible.
    angle = np.where(along < magnitude, np.arctan2(across, magnitude), np.pi)
    return response, np.maximum(magnitude - along, 0), magnitude + along, phase, phase - angle, phase + angle
