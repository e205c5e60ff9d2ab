"""``xmsejax fit``: an impulse response from measured records, and what regularizing it gained."""

import dataclasses
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from typer import Argument, Option

from xmsejax import ML, Gain, Model, Regularized, identification
from xmsejax.cli import options, output, saving
from xmsejax.identification import report
from xmsejax.identification.fitting import AUTO_KERNELS
from xmsejax.plots import plot_model
from xmsejax.readers.records import Choice, read_records
from xmsejax.risk.comparison import LEAST_SQUARES

_COLUMNS = "A name, or a number from 1; repeatable, or as a list such as 2,3 or 2-4."


def fit(
    files: Annotated[
        list[Path], Argument(help="A text table, xlsx or .mat file for each record, or for each signal.")
    ],
    input_columns: Annotated[list[str] | None, Option("--input", metavar="COL", help=_COLUMNS)] = None,
    output_columns: Annotated[list[str] | None, Option("--output", metavar="COL", help=_COLUMNS)] = None,
    order: Annotated[int | None, Option(help="The number of taps. By default from the data.")] = None,
    delay: Annotated[
        list[int] | None,
        Option(metavar="LAG", help="The first lag, or repeated for each input. Negative reveals feedback."),
    ] = None,
    poles: Annotated[
        bool | None,
        Option(help="Let models with poles compete with the taps. By default unless an estimator is given."),
    ] = None,
    keep_bad_samples: Annotated[
        bool, Option("--keep-bad-samples", help="Fit spikes, sentinels and frozen stretches as logged.")
    ] = False,
    at_rest: Annotated[bool, Option("--at-rest", help="The inputs were zero before each record.")] = False,
    offset: Annotated[bool, Option(help="Estimate a constant in each output.")] = True,
    noise_order: Annotated[
        int | None, Option(help="The order of the autoregressive noise model. By default from the data.")
    ] = None,
    holdout: Annotated[
        float, Option(help="The last share of each record, kept back to score the fit.")
    ] = 0.0,
    kernel: Annotated[
        list[str] | None,
        Option(
            metavar="NAME",
            help=f"{options.KERNEL_NAMES} or none; TC by default. Repeat it, or say auto, to choose.",
        ),
    ] = None,
    decay: options.Decay = None,
    correlation: options.Correlation = None,
    length: options.Length = None,
    scale: options.Scale = None,
    criterion: options.Criterion = "eb",
    alpha: options.Alpha = "1",
    time: Annotated[
        str | None, Option(metavar="COL", help="The time column, or none. By default it is looked for.")
    ] = None,
    sample_time: Annotated[
        float | None, Option(help="The time between samples, in any unit. By default what the files say.")
    ] = None,
    sheet: Annotated[
        str | None, Option(metavar="NAME", help="The sheet of a workbook that has several.")
    ] = None,
    decimal: options.Decimal = None,
    as_json: options.Json = False,
    taps: Annotated[Path | None, Option(metavar="FILE", help="Save the taps and their bands as CSV.")] = None,
    plot: options.Plot = None,
) -> None:
    """Estimate an impulse response from measured records, and judge it against least squares."""
    saving.check_figure_path(plot, *files)
    if taps:
        saving.check_csv_path("--taps", taps, report.TAP_COLUMNS, *files)
        if plot and taps.resolve() == plot.resolve():
            raise ValueError("--taps and --plot are the same file")
    fixed = {"decay": decay, "correlation": correlation, "length": length, "scale": scale}
    criterion = options.read_criterion(criterion)
    weight = options.read_alpha(alpha)
    delays = delay or [0]
    is_given = kernel or criterion != "eb" or weight != 1 or any(each is not None for each in fixed.values())
    estimators = _estimators(kernel or ["TC"], fixed, criterion, weight) if is_given else None
    choice = Choice(input_columns or [], output_columns or [], time, decimal, sheet)
    u, y, found_step, time_notes = read_records(files, choice)
    sample_time = found_step if sample_time is None else sample_time
    model = identification.fit(
        u,
        y,
        order,
        delays if len(delays) > 1 else delays[0],
        estimators,
        poles=poles,
        keep_bad_samples=keep_bad_samples,
        noise_order=noise_order,
        at_rest=at_rest,
        offset=offset,
        holdout=holdout,
        sample_time=sample_time,
    )
    if taps:
        saving.write_csv("--taps", taps, report.TAP_COLUMNS, model._tap_rows())
    if plot:
        saving.save_figure(plot, plot_model, model, model._report.headline, (len(y.names), len(u.names)))
    if as_json:
        settings = {"criterion": criterion, "alpha": weight, "sample_time": sample_time}
        output.print_json(settings | _as_dict(model, time_notes))
    else:
        _print_model(model, criterion.upper() if is_given else "model", sample_time, time_notes)


def _estimators(
    names: list[str], fixed: dict[str, float | None], criterion: str, alpha: float | str
) -> list[ML | Regularized]:
    names = [name.lower() for name in names]
    if names == ["none"]:
        return [ML()]
    names = [kind.__name__ for kind in AUTO_KERNELS] if names == ["auto"] else names
    return [Regularized(options.build_kernel(name, **fixed), criterion, alpha) for name in names]


def _as_dict(model: Model, time_notes: list[str]) -> dict[str, Any]:
    """With several outputs, what belongs to an output is a list."""
    low, high = model.interval(0.95)
    arrays = {"lags": model.lags, "taps": model.taps, "low": low, "high": high}
    arrays |= {"dead_time": model.dead_time, "feedback": np.asarray(model.feedback)}
    gains = {name: values.tolist() for name, values in model.static_gain()._asdict().items()}
    outputs = [
        {
            "output": each.name,
            "kernel": str(getattr(each.fit.solution.estimator, "kernel", "none")),
            "status": each.fit.solution.status.name,
            "noise_polynomial": each.fit.noise.denominator.tolist(),
            "noise_numerator": each.fit.noise.numerator.tolist(),
            "residuals": {"whiteness": each.check.whiteness, "independence": each.check.independence},
            "gain": each.fit.gain and dataclasses.asdict(each.fit.gain) | {"spread": each.fit.gain.spread},
            "bad_samples": [
                run._asdict()
                | {"rows": [run.rows[0], run.rows[-1]], "first": str(run.first), "last": str(run.last)}
                for run in each.bad_samples
            ],
        }
        for each in model._report.outputs
    ]
    plain = ["order", "offset", "trend", "structures", "hyper", "log_likelihoods", "rank", "poor_excitation"]
    plain += ["rows", "dropped_rows", "noise_var", "noise_order", "verdict"]
    warnings = model._report.failures + [line for each in model._report.outputs for line in each.warnings()]
    return (
        {"input": model._per_output(model.input_names), "samples": sum(map(len, model._inputs.records))}
        | {name: array.tolist() for name, array in arrays.items()}
        | {"static_gain": gains}
        | {name: model._per_output(each[name] for each in outputs) for name in outputs[0]}
        | {name: getattr(model, name) for name in plain}
        | {"validation": model.validation and dataclasses.asdict(model.validation)}
        | {"warnings": list(dict.fromkeys(time_notes + warnings))}
    )


def _print_model(model: Model, name: str, sample_time: float | None, time_notes: list[str]) -> None:
    summary = model._report
    for line in summary.failures:
        output.print_line(line, "bold red")
    output.print_line(summary.headline + (f", sample time {sample_time:.6g}" if sample_time else ""))
    if model.taps.ndim == 1:
        rows = ([str(lag), *(f"{x:.4g}" for x in row)] for _, _, lag, *row in model._tap_rows())
        output.print_table(["lag", "tap", "2.5%", "97.5%"], rows)
    output.print_table(report.RESPONSE_COLUMNS, summary.response_rows)
    for note in time_notes:
        output.print_line(note, "yellow")
    for each in summary.outputs:
        if len(summary.outputs) > 1:
            output.print_line("")
            output.print_line(f"{each.name}:", "bold")
        for line in each.facts():
            output.print_line(line)
        for line in each.warnings():
            output.print_line(line, "yellow")
        if each.fit.gain:
            _print_gain(each.fit.gain, name)
        output.print_line(each.verdict(), "bold")


def _print_gain(gain: Gain, name: str) -> None:
    row = dataclasses.asdict(gain) | {"estimator": name, "mse": max(gain.mse_ml - gain.value, 0.0)}
    rows = [
        {"estimator": LEAST_SQUARES, "mse": gain.mse_ml},
        row | dict.fromkeys(("delta_mse", "xmse"), -gain.value),
    ]
    output.print_estimators(rows, "Stein's")
    if gain.value > gain.mse_ml:
        output.print_line("Stein's estimate is noisy, and here overshoots an MSE of zero: go by its spread.")
