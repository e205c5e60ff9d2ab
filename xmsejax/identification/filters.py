"""Linear filters from rest, along the last axis. A polynomial holds the weights of lags 0, 1, 2, ..."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
lazy from scipy.linalg import lapack


def lags(signals: np.ndarray, count: int) -> np.ndarray:
    """A view of the signals at lags 0 to ``count − 1``, along a new axis before the last."""
    samples = signals.shape[-1]
    padded = np.zeros((*signals.shape[:-1], count + samples))
    padded[..., count:] = signals
    return sliding_window_view(padded, samples, axis=-1)[..., :0:-1, :]


def delayed(signals: np.ndarray, lag: int, fill: float = 0.0) -> np.ndarray:
    """The signals ``lag`` samples later, or earlier if it is negative."""
    samples = signals.shape[-1]
    kept = max(samples - abs(lag), 0)
    moved = np.full(signals.shape, fill)
    if lag >= 0:
        moved[..., samples - kept :] = signals[..., :kept]
    else:
        moved[..., :kept] = signals[..., samples - kept :]
    return moved


def convolve(polynomial: np.ndarray, signals: np.ndarray) -> np.ndarray:
    """Filter by the polynomial."""
    rows = signals.reshape(-1, signals.shape[-1])
    filtered = np.empty(rows.shape)
    for target, row in zip(filtered, rows, strict=True):
        target[:] = np.convolve(row, polynomial)[: len(row)]
    return filtered.reshape(signals.shape)


def deconvolve(polynomial: np.ndarray, signals: np.ndarray) -> np.ndarray:
    """Filter by the inverse of a polynomial that starts with 1. This spares importing ``scipy.signal``."""
    if len(polynomial) == 1 or not signals.size:
        return signals
    samples = signals.shape[-1]
    band = np.repeat(polynomial[None], samples, axis=0).T
    solved, _ = lapack.dtbtrs(band, signals.reshape(-1, samples).T, uplo="L", diag="U")
    return solved.T.reshape(signals.shape)


class TimeDomain:
    """Filters for signals that are sampled in time."""

    lags = staticmethod(lags)
    delayed = staticmethod(delayed)
    convolve = staticmethod(convolve)
    deconvolve = staticmethod(deconvolve)


class FrequencyDomain:
    """The same filters for spectra at given angles, in radians a sample."""

    def __init__(self, angles: np.ndarray) -> None:
        self.angles = angles

    def lags(self, spectra: np.ndarray, count: int) -> np.ndarray:
        return spectra[..., None, :] * np.exp(-1j * np.outer(np.arange(count), self.angles))

    def delayed(self, spectra: np.ndarray, lag: int) -> np.ndarray:
        return spectra * np.exp(-1j * lag * self.angles)

    def convolve(self, polynomial: np.ndarray, spectra: np.ndarray) -> np.ndarray:
        return spectra * np.polyval(polynomial[::-1], np.exp(-1j * self.angles))

    def deconvolve(self, polynomial: np.ndarray, spectra: np.ndarray) -> np.ndarray:
        return spectra / np.polyval(polynomial[::-1], np.exp(-1j * self.angles))


type Domain = TimeDomain | FrequencyDomain
TIME = TimeDomain()
