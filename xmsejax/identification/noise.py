"""Choose and fit an autoregressive model ``A(q) v = e`` of a regression's noise ``v``."""

import numpy as np

from xmsejax.identification.regression import Lagged, Regression, column_lengths, tail_energies, thinned

MAX_NOISE_ORDER = 10
_MAX_ITERATIONS = 30
# A residual this small, relative to the signal, is rounding and has no colour.
_NEGLIGIBLE = 1e-9


def choose_noise_order(regression: Regression, order: int) -> int:
    """The order with the lowest Bayesian information criterion, among those with ten spare rows a lag."""
    for depth in range(MAX_NOISE_ORDER, 0, -1):
        rows = regression.rows(order, depth)
        if regression.degrees(rows) - order * regression.inputs >= 10 * depth:
            return _best_order(regression.compress(thinned(rows), order, depth))
    return 0


def _best_order(lagged: Lagged) -> int:
    products, spare_rows = _noise_products(lagged, tolerance=0.03)
    orders = np.arange(len(products))
    unexplained = tail_energies(np.roll(products, -1, axis=0).T) + np.finfo(float).tiny
    return int(np.argmin(spare_rows * np.log(unexplained) + orders * np.log(spare_rows)))


def fit_polynomial(lagged: Lagged) -> np.ndarray:
    """The coefficients of ``A``, from its leading 1 to lag ``lagged.depth``."""
    return _regress(_noise_products(lagged)[0])


def polynomial_errors(lagged: Lagged) -> np.ndarray:
    """Rows whose outer products add up to the covariance of ``fit_polynomial``'s coefficients."""
    noise, spare_rows = _noise_products(lagged)
    innovation = np.linalg.norm(_regress(noise) @ noise) / np.sqrt(spare_rows)
    return np.c_[np.zeros(lagged.depth), innovation * np.linalg.pinv(np.linalg.qr(noise[1:].T, mode="r")).T]


def _regress(noise: np.ndarray) -> np.ndarray:
    return np.r_[1.0, -np.linalg.lstsq(noise[1:].T, noise[0])[0]]


def _excited_directions(Phi: np.ndarray) -> np.ndarray:
    lengths = column_lengths(Phi)
    _, strengths, directions = np.linalg.svd(Phi / lengths, full_matrices=False)
    return (directions[strengths > _NEGLIGIBLE * strengths[0]] / lengths).T


def _noise_products(lagged: Lagged, tolerance: float = 1e-3) -> tuple[np.ndarray, int]:
    """One row for each lag of the noise, with their expected inner products, and the degrees of freedom.

    This is restricted maximum likelihood, by expectation-maximisation. Residuals alone would do only for a
    long record: the taps absorb part of the noise and change its colour.
    """
    if not lagged.depth:
        return np.ones((1, 1)), 1
    shifts = np.stack([lagged.shifted(shift) for shift in range(lagged.depth + 1)])
    excited = _excited_directions(shifts[0, :, :-1])
    regressors, outputs = shifts[:, :, :-1] @ excited, shifts[:, :, -1]
    spare_rows = lagged.rows - excited.shape[1]
    polynomial = np.eye(len(shifts))[0]
    for _ in range(_MAX_ITERATIONS):
        factor = np.linalg.qr(np.c_[np.tensordot(polynomial, regressors, 1), polynomial @ outputs], mode="r")
        if abs(factor[-1, -1]) <= _NEGLIGIBLE * np.linalg.norm(outputs[0]):
            return np.diag(np.r_[_NEGLIGIBLE, np.ones(lagged.depth)]), spare_rows
        directions = regressors @ np.linalg.inv(factor[:-1, :-1])
        residuals = outputs - directions @ factor[:-1, -1]
        absorbed = factor[-1, -1] / np.sqrt(spare_rows) * directions.reshape(len(shifts), -1)
        # A square root of the small Gram matrix stands for the long rows, at a tenth of the cost of their QR.
        energies, axes = np.linalg.eigh(absorbed @ absorbed.T)
        noise = np.linalg.qr(np.c_[residuals, axes * np.sqrt(np.maximum(energies, 0))].T, mode="r").T
        previous, polynomial = polynomial, _regress(noise)
        if abs(polynomial - previous).max() < tolerance:
            break
    return noise, spare_rows
