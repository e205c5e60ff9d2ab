"""Where a response starts.

Taps and their standard errors have shape (order, outputs, inputs), and lags (order, inputs).
"""

import numpy as np

from xmsejax.identification.responses import deviations

# A tap marks the start of a response if it is this share of the largest, as well as significant.
_ONSET_SHARE = 0.1


def dead_times(lags: np.ndarray, taps: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """The first lag from 0 with a response, or NaN."""
    size = abs(taps) * (lags >= 0)[:, None]
    onset = _significant(taps, errors, lags >= 0) & (size >= _ONSET_SHARE * size.max(axis=0))
    return np.where(onset.any(axis=0), onset.argmax(axis=0) + lags[0], np.nan)


def starts_early(lags: np.ndarray, taps: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """Whether there is a response before lag 0."""
    return np.any(_significant(taps, errors, lags < 0), axis=0)


def _significant(taps: np.ndarray, errors: np.ndarray, among: np.ndarray) -> np.ndarray:
    """The taps, among those marked for each input, that differ from zero jointly at 99%."""
    reach = np.array([deviations(1 - 0.01 / max(count, 1)) for count in among.sum(axis=0)])
    # Without noise, rounding alone would be significant.
    floor = 1e-6 * abs(taps).max(axis=0)
    return among[:, None] & (abs(taps) > np.maximum(reach * errors, floor))
