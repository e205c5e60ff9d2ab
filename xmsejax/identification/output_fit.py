"""The fit of one output, which is tuned by itself."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from xmsejax.estimators import Estimator, Regularized
from xmsejax.identification import noise
from xmsejax.identification.excitation import Excitation, assess
from xmsejax.identification.gain import Gain, estimate_gain
from xmsejax.identification.regression import SAMPLED_ROWS, Lagged, Regression
from xmsejax.identification.responses import respond
from xmsejax.identification.solution import FEW_SPARE_ROWS, Solution, solve_triangle
from xmsejax.identification.uncertainty import Errors, posterior_errors
from xmsejax.identification.whitening import costs_fit, is_cut_off, whitening_weight
from xmsejax.status import Status


@dataclass(frozen=True, eq=False)
class OutputFit:
    """Vectors of taps hold all those of the first input, then all those of the second."""

    taps: np.ndarray
    solution: Solution
    """The estimate from the whitened rows."""
    lagged: Lagged
    whitening: float
    noise_polynomial: np.ndarray
    likelihoods: dict[str, float]
    means: np.ndarray
    """For each record, the means of the columns of ``[Φ y]``."""
    strengths: np.ndarray
    """Each input's mean square about its mean."""
    excitation: Excitation
    rows: int
    dropped_rows: int

    @property
    def status(self) -> Status:
        return Status(int(self.solution.estimate.status))

    @property
    def verdict(self) -> str:
        return self.gain.verdict if self.gain else "unavailable"

    @property
    def is_cut_off(self) -> bool:
        """Whether the response outlasts the order, by more than the noise could feign."""
        return is_cut_off(self.solution.clear(self.taps), self.strengths)

    def offsets(self, taps: np.ndarray) -> np.ndarray:
        """The offset of each record that suits these taps."""
        return self.means[:, -1] - self.means[:, :-1] @ taps

    @property
    def offset(self) -> float:
        return float(np.nanmean(self.offsets(self.taps)))

    def predict(self, u: np.ndarray, delays: Sequence[int], at_rest: bool) -> np.ndarray:
        mean = np.nanmean(self.means, axis=0)[:-1].reshape(len(delays), -1).mean(axis=1)
        return respond(self.taps, delays, u, mean * (not at_rest), mean) + self.offset

    @cached_property
    def errors(self) -> Errors:
        return posterior_errors(self.solution, self.taps, self.lagged, self.noise_polynomial)

    @property
    def covariance(self) -> np.ndarray:
        return self.errors.covariance

    @property
    def least_squares(self) -> np.ndarray | None:
        statistics = self.solution.statistics
        return np.linalg.solve(statistics.R, statistics.z) if self.solution.rank == len(self.taps) else None

    @property
    def why_no_gain(self) -> str | None:
        if not isinstance(self.solution.estimator, Regularized):
            return "the estimator is least squares"
        if self.excitation.defeats_least_squares:
            return "the excitation is too poor for least squares"
        if self.solution.spare_rows < FEW_SPARE_ROWS:
            return "least squares leaves too few spare rows to measure the noise"
        if self.solution.is_exact:
            return "the record has no noise"
        return None

    @cached_property
    def gain(self) -> Gain | None:
        return None if self.why_no_gain else estimate_gain(self.solution, self.strengths)


def fit_output(
    regression: Regression,
    order: int,
    candidates: Sequence[Estimator],
    noise_order: int | None,
    steps: str | None,
) -> OutputFit:
    """Whiten, then apply the candidate with the highest marginal likelihood."""
    depth = noise.choose_noise_order(regression, order) if noise_order is None else noise_order
    rows = regression.rows(order, depth)
    lagged = regression.compress(rows, order, depth)
    polynomial, unfiltered = noise.fit_polynomial(lagged), lagged.shifted(0)
    for name, columns in (("input", unfiltered[:, :-1]), ("output", unfiltered[:, -1])):
        if not columns.any():
            raise ValueError(
                f"the {name} is constant in the usable rows, so they say nothing about a response"
            )

    triangle = np.linalg.qr(lagged.filtered(polynomial), mode="r")
    solutions = [solve_triangle(estimator, triangle, lagged.rows) for estimator in candidates]
    best = max(solutions, key=lambda solution: np.nan_to_num(solution.log_likelihood, nan=-np.inf))
    taps, weight, means = best.theta.copy(), 1.0, lagged.shifted(0, lagged.means)
    if depth and noise_order is None and isinstance(best.estimator, Regularized) and costs_fit(lagged, best):
        # Without a filter there are a few more rows, which are worth a second pass unless rows abound.
        whole = regression.compress(regression.rows(order), order, 0) if len(rows) < SAMPLED_ROWS else lagged
        plain = solve_triangle(best.estimator, np.linalg.qr(whole.shifted(0), mode="r"), whole.rows)
        weight = whitening_weight(regression, rows, lagged, polynomial, plain, best)
        taps = weight * best.theta + (1 - weight) * plain.theta
        means = whole.shifted(0, whole.means)

    return OutputFit(
        taps=taps,
        solution=best,
        lagged=lagged,
        whitening=weight,
        noise_polynomial=polynomial,
        likelihoods={str(each.estimator): each.log_likelihood for each in solutions},
        means=means,
        strengths=lagged.energies / len(rows),
        excitation=assess(unfiltered[:, :-1], best.rank, lagged.rows, regression.inputs, steps),
        rows=len(rows),
        dropped_rows=regression.complete_rows(order, depth) - len(rows),
    )
