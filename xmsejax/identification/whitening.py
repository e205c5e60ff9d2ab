"""How far to trust the whitened estimate.

Whitening is best if the residual is noise. If it is drift, or response that the taps miss, whitening plays
down the very frequencies that carry the output, and the estimate that assumes white noise predicts better.
"""

import numpy as np

from xmsejax.identification.regression import Lagged, Regression, tail_energies, thinned
from xmsejax.identification.solution import Solution

_FOLDS = 5
_TAIL_SHARE = 0.01
_NEGLIGIBLE_FIT = 0.0075
# The share of the output's energy by which the mix may differ from the whitened estimate on weak evidence.
_FREE_CHANGE = 0.005


def is_cut_off(taps: np.ndarray, strengths: np.ndarray) -> bool:
    """Whether the last quarter of the lags holds over 1% of the energy. Each input has its strength."""
    energy = strengths @ taps.reshape(len(strengths), -1) ** 2
    return len(energy) >= 4 and bool(energy[-(len(energy) // 4) :].sum() > _TAIL_SHARE * energy.sum())


def costs_fit(lagged: Lagged, whitened: Solution) -> bool:
    """Whether plain least squares follows the fitted rows better by enough for a mix to matter."""
    rows = lagged.shifted(0)
    best = np.sqrt(tail_energies(rows)[-1])
    loss = np.linalg.norm(rows @ np.r_[-whitened.theta, 1.0]) - best
    # With next to no noise, a loss that is small beside the output can still dwarf the residual.
    return bool(loss > min(_NEGLIGIBLE_FIT * np.linalg.norm(rows[:, -1]), best))


def whitening_weight(
    regression: Regression,
    rows: np.ndarray,
    lagged: Lagged,
    polynomial: np.ndarray,
    plain: Solution,
    whitened: Solution,
) -> float:
    """The weight, from 0 to 1, of the whitened estimate in the mix that best predicts held-out stretches."""
    energies = np.sum(lagged.shifted(0) ** 2, axis=0)
    # Taps that promise more output under a white input than was seen have run wild outside the input's band.
    tame = energies[:-1] @ plain.theta**2 < energies[-1]
    cut_off = [is_cut_off(taps, lagged.energies) for taps in (plain.theta, whitened.clear(whitened.theta))]
    # Slow noise can give the plain taps a false tail, but it does not ring, nor give the whitened taps one.
    rings = abs(np.fft.rfft(polynomial, 1024)).argmin() > 0
    if tame and cut_off[0] and (rings or cut_off[1]):
        return 0.0

    plain_grams, white_grams = np.zeros((2, _FOLDS, len(energies) + 1, len(energies) + 1))
    unit = np.eye(1 + len(lagged.triangle))
    mixes = [np.c_[unit[:, 0], lagged.filtered(weights, unit[:, 1:])] for weights in (np.ones(1), polynomial)]
    for fold, some in enumerate(np.array_split(thinned(rows), _FOLDS)):
        for block in regression.blocks(some, lagged.order, lagged.depth):
            products = block.T @ block
            for grams, mix in zip((plain_grams, white_grams), mixes, strict=True):
                grams[fold] += mix.T @ products @ mix

    along, apart = np.zeros((2, _FOLDS))
    for fold, held_out in enumerate(plain_grams):
        plain_rest, white_rest = (grams.sum(axis=0) - grams[fold] for grams in (plain_grams, white_grams))
        means = plain_rest[0, 1:] / max(plain_rest[0, 0], 1)
        # Each vector turns a row into its prediction error.
        first, second = (
            np.r_[-means @ weights, weights]
            for weights in (_error_weights(plain, plain_rest), _error_weights(whitened, white_rest))
        )
        along[fold] = first @ held_out @ (first - second)
        apart[fold] = (first - second) @ held_out @ (first - second)
    return _guarded(along, apart, plain_grams[:, -1, -1].sum())


def _guarded(along: np.ndarray, apart: np.ndarray, energy: float) -> float:
    """The best weight. In strong noise it is erratic, so a large change needs the folds to agree."""
    if not apart.sum() > 0:
        return 1.0
    weight = along.sum() / apart.sum()
    std_error = np.sqrt(_FOLDS * np.var(along - weight * apart, ddof=1)) / apart.sum()
    clearly_worse = weight + 2 * std_error < 0.5
    lowest = 0.0 if clearly_worse else max(1 - np.sqrt(_FREE_CHANGE * energy / apart.sum()), 0.0)
    return float(np.clip(weight, lowest, 1))


def _error_weights(solution: Solution, gram: np.ndarray) -> np.ndarray:
    """``(−θ, 1)``, for the estimate from these inner products under the solution's prior."""
    centred = gram[1:, 1:] - np.outer(gram[0, 1:], gram[0, 1:]) / max(gram[0, 0], 1)
    return np.r_[-solution.refit(centred), 1.0]
