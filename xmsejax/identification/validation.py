"""How well a model predicts, and what it leaves in its residuals."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from xmsejax.identification.records import Signals
from xmsejax.identification.responses import respond

if TYPE_CHECKING:
    from xmsejax.identification.model import Model

_TESTED_LAGS = 20
_LEVEL = 0.01
_ROUNDING = 1e-11


@dataclass(frozen=True)
class Validation:
    """FIT, ``100 (1 − ‖y − ŷ‖/‖y − mean y‖)``. With several outputs, each field has an entry for each."""

    fit: Any
    fit_least_squares: Any
    """The same for ``model.least_squares``, or NaN if that is not unique."""
    rows: Any
    """The number of samples scored: those for which every input that matters is on record."""


@dataclass(frozen=True)
class ResidualCheck:
    """Two tests of one output's whitened residuals. A small p-value speaks against the model."""

    autocorrelation: np.ndarray
    """At lags 1 to 20."""
    lags: np.ndarray
    cross_correlation: np.ndarray
    """With each input (a column) at ``lags``, which reach 20 past the model's on both sides."""
    whiteness: float
    """The p-value of the Ljung-Box test."""
    independence: float
    """The p-value of the largest cross-correlation, with Bonferroni's correction."""

    @property
    def passed(self) -> bool:
        """True unless a test rejects at 1%."""
        return self.whiteness >= _LEVEL and self.independence >= _LEVEL

    def __repr__(self) -> str:
        white = "white" if self.whiteness >= _LEVEL else "not white"
        related = "uncorrelated" if self.independence >= _LEVEL else "correlated"
        return (
            f"{white} (p = {self.whiteness:.2g}) and {related} with the input (p = {self.independence:.2g})"
        )


def _errors(
    model: Model, output: int, taps: np.ndarray, inputs: Signals, outputs: Signals, same_records: bool
) -> list[np.ndarray]:
    """Each record's prediction errors, with NaN where the prediction would need an unknown sample."""
    offsets = model._fits[output].offsets(taps)
    own = offsets if same_records else np.full(len(inputs.records), np.nanmean(offsets))
    before, after = np.full((2, len(inputs.names)), [[0.0 if model.at_rest else np.nan], [np.nan]])
    return [
        y[:, output] - offset - respond(taps, model.delays, u, before, after)
        for u, y, offset in zip(inputs.records, outputs.records, own, strict=True)
    ]


def validate(
    model: Model, inputs: Signals, outputs: Signals, starts: Sequence[int], *, same_records: bool
) -> Validation:
    """Score each record from its start on. The fitted records keep their own offsets."""

    def score(output: int, taps: np.ndarray | None) -> tuple[float, int]:
        if taps is None:
            return np.nan, 0
        residual = spread = rows = 0
        errors = _errors(model, output, taps, inputs, outputs, same_records)
        for error, y, start in zip(errors, outputs.records, starts, strict=True):
            if len(known := start + np.flatnonzero(~np.isnan(error[start:]))):
                residual += np.sum(error[known] ** 2)
                spread, rows = spread + len(known) * y[known, output].var(), rows + len(known)
        if not spread:
            raise ValueError(
                f"{outputs.names[output]} does not vary in the {rows} rows that can be scored: validation "
                f"needs more samples than the order, {model.order}, or a larger holdout"
            )
        return float(100 * (1 - np.sqrt(residual / spread))), rows

    scores = [
        (*score(index, fit.taps), score(index, fit.least_squares)[0]) for index, fit in enumerate(model._fits)
    ]
    fits, rows, rivals = (model._per_output(column) for column in zip(*scores, strict=True))
    return Validation(fits, rivals, rows)


def check_residuals(
    model: Model, output: int, inputs: Signals, outputs: Signals, *, same_records: bool
) -> ResidualCheck:
    """Correlate within each record. Missing samples count as zeros, which makes the tests no stricter."""
    from scipy.special import chdtrc, ndtr

    fit, shifts = model._fits[output], np.arange(1, _TESTED_LAGS + 1)
    lags = np.arange(min(model.delays) - _TESTED_LAGS, max(model.delays) + model.order + _TESTED_LAGS)
    auto, cross = np.zeros(_TESTED_LAGS + 1), np.zeros((len(lags), len(inputs.names)))
    energy, rows = np.zeros(len(inputs.names)), 0
    for error, u in zip(
        _errors(model, output, fit.taps, inputs, outputs, same_records), inputs.records, strict=True
    ):
        white = respond(fit.noise_polynomial, [0], error[:, None], *np.full((2, 1), np.nan))
        if not (known := ~np.isnan(white)).any():
            continue
        white = np.nan_to_num(white - white[known].mean())
        rows += int(known.sum())
        auto += _products(white, white, np.r_[0, shifts])
        for channel, signal in enumerate(np.nan_to_num(u - np.nanmean(u, axis=0)).T):
            cross[:, channel] += _products(white, signal, lags)
            energy[channel] += known.sum() * np.mean(signal**2)
    if rows <= 1:
        raise ValueError(f"a residual check needs more samples than the order, {model.order}")
    # Residuals at the level of rounding have a pattern, but it means nothing.
    size = auto[0] + _ROUNDING**2 * sum(np.nansum(y[:, output] ** 2) for y in outputs.records)
    tiny = np.finfo(float).tiny
    autocorrelation, cross = auto[1:] / (size + tiny), cross / np.sqrt(size * energy + tiny)
    box = rows * (rows + 2) * np.sum(autocorrelation**2 / np.maximum(rows - shifts, 1))
    degrees = max(_TESTED_LAGS - same_records * fit.lagged.depth, 1)
    independence = min(2 * cross.size * ndtr(-np.sqrt(rows) * abs(cross).max()), 1.0)
    return ResidualCheck(autocorrelation, lags, cross, float(chdtrc(degrees, box)), float(independence))


def _products(later: np.ndarray, earlier: np.ndarray, lags: np.ndarray) -> np.ndarray:
    """``Σ later[t] earlier[t − lag]`` for each lag."""
    kept = np.maximum(len(later) - abs(lags), 0)
    return np.array(
        [later[max(lag, 0) :][:n] @ earlier[max(-lag, 0) :][:n] for lag, n in zip(lags, kept, strict=True)]
    )
