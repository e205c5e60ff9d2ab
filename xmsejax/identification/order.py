"""Choose the number of taps."""

import numpy as np

from xmsejax.identification.excitation import assess
from xmsejax.identification.regression import Regression, tail_energies, thinned, unit_columns

# Each order compiles once, so there are few. The kernel, not the order, does the fine work.
ORDERS = (1, 3, 6, 12, 25, 50, 100, 200, 400)
_SHORTEST, _USUAL = 25, 50
_ROWS_PER_TAP, _MARGIN = 1.4, 2
_EXTRAPOLATION = 10


def choose_order(regression: Regression, negative: int) -> int:
    """The first of ``ORDERS`` that is twice as long as the response that least squares can see.

    That length minimises the Bayesian information criterion. Leaving out a tap costs more than keeping one,
    which the kernel shrinks. ``negative`` is the number of lags before 0.
    """
    inputs = regression.inputs
    shortest, *longer = [order for order in ORDERS if order > negative] or [2 * negative]
    orders = [shortest]
    for order in longer:
        degrees = regression.degrees(regression.rows(order))
        if order * inputs > ORDERS[-1] or degrees < _ROWS_PER_TAP * order * inputs + 2:
            break
        if order > _USUAL and _loses_information(regression, orders[-1], order):
            break
        orders.append(order)
    if len(orders) == 1:
        return shortest
    longest = orders[-1]
    lagged = regression.compress(thinned(regression.rows(longest)), longest, 0)
    by_lag = np.append(np.arange(longest * inputs).reshape(inputs, longest).T, -1)
    taps = np.arange(longest + 1) * inputs
    # Residuals are counted per spare row, or else the last few taps of a short record would seem to fit.
    unexplained = tail_energies(unit_columns(lagged.triangle[:, by_lag]))[taps] / (lagged.rows - taps) + 1e-24
    seen = int(np.argmin(lagged.rows * np.log(unexplained) + taps * (np.log(lagged.rows) - 1)))
    # Under a poor input a few taps can mimic any response.
    blind = assess(lagged.triangle[:, :-1], longest * inputs, lagged.rows, inputs).defeats_least_squares
    wanted = max(negative + _MARGIN * (seen - negative), _USUAL if blind else _SHORTEST)
    return next((order for order in orders if order >= wanted), longest)


def _loses_information(regression: Regression, order: int, longer: int) -> bool:
    """Whether the rows that a longer order costs are unlike all the others, as at the start of a sweep."""
    kept = regression.rows(longer)
    lost = np.setdiff1d(regression.rows(order), kept, assume_unique=True)
    if not len(lost):
        return False
    Phi = regression.compress(thinned(kept), order, 0).triangle[:-1, :-1]
    sample = np.vstack(list(regression.blocks(lost[:: len(lost) // 1000 + 1], order, 0)))[:, 1:-1]
    both = unit_columns(np.vstack([Phi, sample]))
    Phi, sample = both[: len(Phi)], both[len(Phi) :]
    leverages = np.sum(sample.T * np.linalg.solve(Phi.T @ Phi + 1e-10 * np.eye(len(Phi)), sample.T), axis=0)
    return bool(leverages.mean() > _EXTRAPOLATION)
