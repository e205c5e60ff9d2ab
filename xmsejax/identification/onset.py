"""Where a response starts."""

from statistics import NormalDist

import numpy as np

from xmsejax.identification.mixture import Spread

# A tap marks the start of a response if it is this share of the largest, as well as significant.
_ONSET_SHARE = 0.1
_LEVEL = 0.01
# Without noise, rounding alone would be significant.
_ROUNDING = 1e-6


def dead_time(lags: np.ndarray, taps: Spread) -> float:
    """The first lag from 0 with a response, or NaN."""
    size = abs(taps.estimate) * (lags >= 0)
    onset = _significant(taps, lags >= 0) & (size >= _ONSET_SHARE * size.max())
    return float(lags[onset.argmax()]) if onset.any() else np.nan


def starts_early(lags: np.ndarray, taps: Spread) -> bool:
    """Whether there is a response before lag 0."""
    return bool(_significant(taps, lags < 0).any())


def _significant(taps: Spread, among: np.ndarray) -> np.ndarray:
    """The taps, among those marked, that differ from zero jointly at 99%."""
    # The structures may disagree on a tap's size, or put it a lag later, while most agree that it is there.
    errors = taps.errors()
    reach = NormalDist().inv_cdf(1 - _LEVEL / 2 / max(among.sum(), 1))
    floor = _ROUNDING * abs(taps.estimate).max()
    return among & (
        taps.beliefs @ (abs(taps.responses) > np.maximum(reach * errors.deviations, floor)) >= 0.5
    )
