"""A fitted model in words, for a notebook and for the command line."""

from typing import TYPE_CHECKING, Any

import numpy as np

from xmsejax.estimators import Regularized
from xmsejax.identification.gain import NEGLIGIBLE_SHARE
from xmsejax.identification.output_fit import OutputFit
from xmsejax.identification.validation import check_residuals

if TYPE_CHECKING:
    from xmsejax.identification.model import Model

TAP_COLUMNS = ("output", "input", "lag", "tap", "low", "high")
RESPONSE_COLUMNS = ("output", "input", "dead time", "peak lag", "peak tap", "sum of taps (95%)")


def headline(model: Model) -> str:
    lengths = [len(record) for record in model._inputs.records]
    records = f" in {len(lengths)} records" if len(lengths) > 1 else ""
    names = f"{', '.join(model.input_names)} to {', '.join(model.output_names)}"
    return f"{names}: {sum(lengths):,} samples{records}, order {model.order}"


def tap_rows(model: Model) -> list[tuple[Any, ...]]:
    """A row of ``TAP_COLUMNS`` for each tap."""
    columns = [values.reshape(model._taps.shape) for values in (model.taps, *model.interval())]
    return [
        (output, source, *row)
        for o, output in enumerate(model.output_names)
        for i, source in enumerate(model.input_names)
        for row in zip(model._lags[:, i].tolist(), *(each[:, o, i].tolist() for each in columns), strict=True)
    ]


def response_rows(model: Model) -> list[list[str]]:
    """A row of ``RESPONSE_COLUMNS`` for each pair of an output and an input."""
    taps, step = model._taps, model.step_response()
    dead_times = np.reshape(model.dead_time, taps.shape[1:])
    total, high = (values[-1].reshape(dead_times.shape) for values in (step.response, step.high))
    rows = []
    for o, i in np.ndindex(dead_times.shape):
        peak = abs(taps[:, o, i]).argmax()
        rows.append(
            [
                model.output_names[o],
                model.input_names[i],
                "no response" if np.isnan(dead_times[o, i]) else f"{dead_times[o, i]:.0f}",
                str(model.delays[i] + peak),
                f"{taps[peak, o, i]:.4g}",
                f"{total[o, i]:.4g} ± {high[o, i] - total[o, i]:.2g}",
            ]
        )
    return rows


def facts(model: Model, output: int) -> list[str]:
    """What was estimated for one output, beside its taps."""
    fit = model._fits[output]
    estimator, depth = fit.solution.estimator, fit.lagged.depth
    values = (
        f"{name} {' '.join(f'{x:.4g}' for x in np.ravel(value))}"
        for name, value in fit.solution.hyper.items()
    )
    prior = (
        f"kernel {estimator.kernel}: {', '.join(values)}"
        if isinstance(estimator, Regularized)
        else "no kernel"
    )
    colour = (
        f"autoregressive of order {depth}, whitened with weight {fit.whitening:.2f}" if depth else "white"
    )
    lines = [
        f"Offset {fit.offset:.6g}; {prior}",
        f"Noise: {colour}, innovation variance {fit.solution.estimate.noise_var:.4g}",
        f"Residuals: {check_residuals(model, output, model._inputs, model._outputs, same_records=True)}",
    ]
    if scores := model.validation:
        own, rival, rows = (np.ravel(a)[output] for a in (scores.fit, scores.fit_least_squares, scores.rows))
        against = f", against {rival:.1f} for least squares" if np.isfinite(rival) else ""
        lines.append(f"Hold-out FIT on {rows:,} samples: {own:.1f}{against}")
    return lines


def warnings(model: Model, output: int) -> list[str]:
    """What a user should know before trusting one output's taps."""
    fit, lines = model._fits[output], []
    if fit.dropped_rows:
        lines.append(f"Missing samples dropped {fit.dropped_rows:,} rows; {fit.rows:,} remain.")
    if unused := int(np.isnan(fit.means[:, 0]).sum()):
        lines.append(f"{unused} record(s) have no usable row at this order.")
    if problem := fit.excitation.problem:
        lines.append(
            f"Poor excitation: {problem}. The taps can be far off, beyond their bands, at frequencies that "
            "the input did not reach, above all if the order is too low."
        )
    if fit.is_cut_off:
        hint = "" if model.at_rest else " A record that starts at rest allows a higher one: say so."
        lines.append(f"The response has not died out by the last lag: raise the order.{hint}")
    if model.feedback is not None:
        fed = np.reshape(model.feedback, (len(model._fits), -1))[output]
        lines += [
            f"Taps at negative lags are significant: the output seems to feed back to {name}."
            for name, found in zip(model.input_names, fed, strict=True)
            if found
        ]
    if not fit.solution.estimate.converged:
        lines.append(f"{fit.status.name}: {fit.status.message}")
    return lines


def verdict(fit: OutputFit) -> str:
    if not (gain := fit.gain):
        reason = fit.why_no_gain or "the noise is too slight to compute it in float64"
        return f"Verdict: unavailable, as {reason}."
    if gain.negligible:
        return f"Verdict: undecided, as regularization changes the MSE by less than {NEGLIGIBLE_SHARE:.0%}."
    value, high, low = (f"{max(-x / gain.mse_ml, -1):+z.0%}" for x in (gain.value, *gain.spread))
    outcome = "undecided" if gain.verdict == "undecided" else f"regularization {gain.verdict}"
    if gain.value >= gain.mse_ml:
        # Stein's estimate has overshot an MSE of zero, so only its spread means anything.
        return f"Verdict: {outcome}. MSE between {low} and {high} against least squares."
    return f"Verdict: {outcome}. MSE {value} against least squares (spread {low} to {high})."


def summarise(model: Model) -> str:
    import pandas as pd

    table = pd.DataFrame(response_rows(model), columns=list(RESPONSE_COLUMNS))
    lines = [headline(model), "", table.to_string(index=False)]
    for output, (name, fit) in enumerate(zip(model.output_names, model._fits, strict=True)):
        lines += ["", f"{name}:"] if len(model._fits) > 1 else [""]
        lines += [*facts(model, output), *warnings(model, output), verdict(fit)]
    return "\n".join(lines)
