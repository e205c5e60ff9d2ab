"""A fitted model in words, for a notebook and for the command line."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from xmsejax.identification.gain import NEGLIGIBLE_SHARE
from xmsejax.identification.output_fit import OutputFit
from xmsejax.identification.validation import ResidualCheck, Validation
from xmsejax.status import Status

TAP_COLUMNS = ("output", "input", "lag", "tap", "low", "high")
RESPONSE_COLUMNS = ("output", "input", "dead time", "peak lag", "peak tap", "static gain (95%)")
_UNKNOWN = "not determined"
# A model fails its validation if its FIT is below the first, or the second below that of least squares.
_LEAST_FIT = 10.0
_MOST_BEHIND = 10.0
_LISTED_RUNS = 8
_STARTS = {"rest": "at rest", "steady": "in a steady state", "free": "in motion"}


class BadSamples(NamedTuple):
    """A run of samples that were treated as missing."""

    signal: str
    record: int
    rows: range
    first: object
    last: object
    """The run's ends, as labels of the signal's pandas index, or else as times since the record began."""


class Pair(NamedTuple):
    """The response of one output to one input."""

    input: str
    delay: int
    taps: np.ndarray
    dead_time: float
    gain: np.ndarray
    """The static gain and the ends of its band."""
    feedback: bool


@dataclass(frozen=True)
class Output:
    name: str
    fit: OutputFit
    pairs: list[Pair]
    check: ResidualCheck
    validation: Validation | None
    bad_samples: list[BadSamples]
    dropped_rows: int

    @property
    def integrates(self) -> bool:
        members = self.fit.mixture.members
        return any(member.integrates and (member.weight or member.belief > 0.05) for member in members)

    def response_row(self, pair: Pair) -> list[str]:
        """A row of ``RESPONSE_COLUMNS``."""
        value, low, high = pair.gain
        dead_time = f"{pair.dead_time:.0f}"
        if np.isnan(pair.dead_time):
            is_silent = low <= 0 <= high and not self.fit.excitation.defeats_least_squares
            dead_time = "no response" if is_silent else _UNKNOWN
        is_unknown = (
            self.integrates or self.fit.is_cut_off or (self.fit.excitation.is_narrow and low <= 0 <= high)
        )
        gain = _UNKNOWN if is_unknown else f"{value:.4g} ± {high - value:.2g}"
        peak = abs(pair.taps).argmax()
        return [self.name, pair.input, dead_time, str(pair.delay + peak), f"{pair.taps[peak]:.4g}", gain]

    def failures(self) -> list[str]:
        scores = self.validation
        if not scores or not (
            scores.fit < _LEAST_FIT or scores.fit < scores.fit_least_squares - _MOST_BEHIND
        ):
            return []
        return [f"The model of {self.name} fails its validation. {self._holdout(scores)}."]

    @staticmethod
    def _holdout(scores: Validation) -> str:
        rival = scores.fit_least_squares
        against = f", against {rival:.1f} for least squares" if np.isfinite(rival) else ""
        return f"Hold-out FIT on {scores.rows:,} samples: {scores.fit:.1f}{against}"

    def facts(self) -> list[str]:
        """What was estimated, beside the taps."""
        fit = self.fit
        mixture = fit.mixture
        members = sorted(mixture.active, key=lambda member: -member.weight)
        model = members[0].name
        if len(members) > 1:
            model = ", ".join(f"{member.name} ({member.weight:.0%})" for member in members)
            model += ", weighted by held-out simulation" if fit.by_simulation else ", weighted by evidence"
        estimator = fit.solution.estimator
        if mixture.members[0].weight and estimator is not None:
            hyper = fit.solution.hyper.items()
            values = (f"{name} {' '.join(f'{x:.4g}' for x in np.ravel(value))}" for name, value in hyper)
            model += f"; kernel {estimator.kernel}: {', '.join(values)}"
        level = f"Offset {np.nanmean(mixture.offsets):.6g}"
        if fit.trend:
            level += f", with a trend of {mixture.trends.mean():.4g} a sample"
        if estimator is not None:
            level += f"; start {_STARTS[fit.start]}"
        degree = len(fit.noise.denominator) - 1
        colour = f"ARMA({degree}, 1)" if fit.noise.zero else f"autoregressive of order {degree}"
        lines = [
            f"Model: {model}",
            level,
            f"Noise: {colour if fit.noise.size else 'white'}, innovation variance {fit.noise.variance:.4g}",
            f"Residuals: {self.check}",
        ]
        return [*lines, self._holdout(self.validation)] if self.validation else lines

    def warnings(self) -> list[str]:
        """What a user should know before trusting the model."""
        fit = self.fit
        lines = []
        for signal in dict.fromkeys(run.signal for run in self.bad_samples):
            found = [run for run in self.bad_samples if run.signal == signal]
            times = [_when(run, len(fit.mixture.levels) > 1) for run in found[:_LISTED_RUNS]]
            more = f", and at {len(found) - len(times):,} more times" if len(found) > len(times) else ""
            count = sum(len(run.rows) for run in found)
            lines.append(
                f"{count:,} bad sample(s) of {signal} were treated as missing: at {', '.join(times)}{more}."
            )
        if self.dropped_rows:
            lines.append(f"Missing samples dropped {self.dropped_rows:,} rows; {fit.problem.count:,} remain.")
        if unused := int(np.isnan(fit.mixture.levels).sum()):
            lines.append(f"{unused} record(s) have no usable row.")
        for pair, first_lag in zip(self.pairs, fit.problem.first_lags, strict=True):
            if pair.feedback:
                handled = " Lag 0 holds the controller, and was left out." if first_lag else ""
                lines.append(f"Feedback: {self.name} acts back on {pair.input}.{handled}")
        if problem := fit.excitation.problem:
            lines.append(
                f"Poor excitation: {problem}. At other frequencies the model rests on its structure."
            )
        if self.integrates:
            lines.append(
                "The response outlasts the record, as an integrator's does, so it has no known static gain."
            )
        elif fit.is_cut_off:
            lines.append("The response has not died out by the last lag: raise the order, or allow poles.")
        if fit.solution.status > Status.AT_BOUND and fit.mixture.members[0].weight:
            lines.append(f"{fit.solution.status.name}: {fit.solution.status.message}")
        return lines

    def verdict(self) -> str:
        if not (gain := self.fit.gain):
            reason = self.fit.why_no_gain or "least squares is not unique, to the precision of float64"
            return f"Verdict: unavailable, as {reason}."
        if gain.negligible:
            return (
                f"Verdict: undecided, as regularization changes the MSE by less than {NEGLIGIBLE_SHARE:.0%}."
            )
        value, high, low = (f"{max(-x / gain.mse_ml, -1):+z.0%}" for x in (gain.value, *gain.spread))
        outcome = "undecided" if gain.verdict == "undecided" else f"regularization {gain.verdict}"
        if gain.value >= gain.mse_ml:
            # Stein's estimate has overshot an MSE of zero, so only its spread means anything.
            return f"Verdict: {outcome}. MSE between {low} and {high} against least squares."
        return f"Verdict: {outcome}. MSE {value} against least squares (spread {low} to {high})."


def _when(run: BadSamples, several: bool) -> str:
    first, last = (f"{time:.10g}" if isinstance(time, float) else str(time) for time in (run.first, run.last))
    return (first if len(run.rows) == 1 else f"{first} to {last}") + several * f" in record {run.record}"


@dataclass(frozen=True)
class Report:
    outputs: list[Output]
    lengths: list[int]
    """Those of the records."""
    order: int

    @property
    def headline(self) -> str:
        records = f" in {len(self.lengths)} records" if len(self.lengths) > 1 else ""
        inputs = ", ".join(pair.input for pair in self.outputs[0].pairs)
        outputs = ", ".join(output.name for output in self.outputs)
        return f"{inputs} to {outputs}: {sum(self.lengths):,} samples{records}, order {self.order}"

    @property
    def failures(self) -> list[str]:
        return [line for output in self.outputs for line in output.failures()]

    @property
    def response_rows(self) -> list[list[str]]:
        return [output.response_row(pair) for output in self.outputs for pair in output.pairs]

    def __str__(self) -> str:
        rows = [RESPONSE_COLUMNS, *self.response_rows]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = [*self.failures, self.headline, ""]
        lines += [
            "  ".join(cell.rjust(width) for cell, width in zip(row, widths, strict=True)) for row in rows
        ]
        for output in self.outputs:
            lines += ["", f"{output.name}:"] if len(self.outputs) > 1 else [""]
            lines += [*output.facts(), *output.warnings(), output.verdict()]
        return "\n".join(lines)
