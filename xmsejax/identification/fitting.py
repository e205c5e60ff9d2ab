"""Fit a finite impulse response to measured records."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from xmsejax._internal import checks
from xmsejax.estimators import ML, Estimator, Regularized
from xmsejax.estimators.base import check_estimator
from xmsejax.identification.excitation import describe_steps
from xmsejax.identification.model import Model
from xmsejax.identification.order import ORDERS, choose_order
from xmsejax.identification.output_fit import fit_output
from xmsejax.identification.records import Signals, as_experiment
from xmsejax.identification.regression import Regression
from xmsejax.identification.solution import FEW_SPARE_ROWS
from xmsejax.identification.validation import validate
from xmsejax.kernels import DC, SS, TC, BlockDiagonal, TwoSided

DEFAULT_ESTIMATOR = Regularized(TC())
AUTO_KERNELS = (TC, DC, SS)
MAX_GIVEN_NOISE_ORDER = 50


def fit(
    u: Any,
    y: Any,
    order: int | None = None,
    delay: int | Sequence[int] = 0,
    estimator: Estimator | Sequence[Estimator] | str | None = None,
    *,
    noise_order: int | None = None,
    at_rest: bool = False,
    offset: bool = True,
    holdout: float = 0.0,
    sample_time: float | None = None,
) -> Model:
    """Estimate the impulse response from inputs ``u`` to outputs ``y``.

    :param u: An array, list or pandas object with time along the first axis and a column for each input, or
        a list of such records. NaN marks a missing sample. The rows of pandas objects are matched by their
        index, and a time that is absent from it is a missing sample.
    :param y: The same for the outputs. Each is tuned by itself.
    :param order: The number of taps for each input. By default it comes from the data.
    :param delay: The first lag, or one for each input. Negative lags reveal feedback.
    :param estimator: ``ML()``, or ``Regularized(kernel)``, where each input gets its own copy of the kernel,
        or its own part of a ``BlockDiagonal``. By default the kernel is TC. From a list, or from TC, DC and
        SS for ``"auto"``, the one with the highest marginal likelihood is taken.
    :param noise_order: Whiten fully, with an autoregressive noise model of this order. By default both the
        order and how far to whiten come from the data.
    :param at_rest: The inputs were zero before each record, so its first rows can be used.
    :param offset: Estimate a constant in each output of each record.
    :param holdout: Keep this last share of each record out of the fit, and give ``model.validation`` on it.
    :param sample_time: Scales the axes of responses and exported systems, and never the taps. By default
        it is the step of a time index, in seconds for dates and durations, and otherwise 1.
    """
    if order is not None:
        order = checks.as_count("order", order, 1, checks.MAX_ORDER)
    if noise_order is not None:
        noise_order = checks.as_count("noise_order", noise_order, 0, MAX_GIVEN_NOISE_ORDER)
    all_inputs, all_outputs = as_experiment(u, y)
    if sample_time is None:
        sample_time = all_inputs.spacing.step if all_inputs.spacing else 1.0
    sample_time = float(checks.as_floats("sample_time", sample_time, 0))
    holdout = float(checks.as_floats("holdout", holdout, 0))
    checks.positive("sample_time", sample_time)
    if not 0 <= holdout < 1:
        raise ValueError(f"holdout must be a share from 0 up to 1, got {holdout}")
    delays = _as_delays(delay, len(all_inputs.names))
    candidates = [_for_inputs(each, delays) for each in _as_candidates(estimator)]
    negative = max(0, -min(delays))
    if order is not None:
        _check_order(order, len(delays), negative)

    stops = [len(record) - round(holdout * len(record)) for record in all_inputs.records]
    inputs, outputs = (
        side._replace(records=[record[:stop] for record, stop in zip(side.records, stops, strict=True)])
        for side in (all_inputs, all_outputs)
    )
    _require_variation("input", inputs, at_rest, offset)
    _require_variation("output", outputs, False, offset)

    def regression(output: int) -> Regression:
        signals = [record[:, output] for record in outputs.records]
        rest = (order or max(ORDERS[-1], 2 * negative)) if at_rest else 0
        return Regression(inputs.records, signals, delays, rest=rest, offset=offset)

    if order is None:
        order = max(choose_order(regression(index), negative) for index in range(len(outputs.names)))
        _check_order(order, len(delays), negative)
    steps, fits = describe_steps(inputs.records, inputs.names, at_rest), []
    for index in range(len(outputs.names)):
        rows = regression(index)
        _require_rows(rows, order, delays, noise_order, at_rest, candidates[0], sum(stops))
        fits.append(fit_output(rows, order, candidates, noise_order, steps))

    model = Model(
        lags=np.add.outer(np.arange(order), delays if np.ndim(delay) else delays[0]),
        at_rest=at_rest,
        sample_time=sample_time,
        _inputs=inputs._replace(records=[record.copy() for record in inputs.records]),
        _outputs=outputs._replace(records=[record.copy() for record in outputs.records]),
        _fits=tuple(fits),
    )
    if holdout:
        return replace(model, validation=validate(model, all_inputs, all_outputs, stops, same_records=True))
    return model


def _as_delays(delay: Any, inputs: int) -> list[int]:
    delays = list(delay) if np.ndim(delay) else [delay] * inputs
    if len(delays) != inputs:
        raise ValueError(f"delay has {len(delays)} entries, but there are {inputs} input(s)")
    return [checks.as_count("delay", each, 1 - checks.MAX_ORDER, checks.MAX_SAMPLES) for each in delays]


def _as_candidates(estimator: Any) -> list[Estimator]:
    if estimator is None:
        return [DEFAULT_ESTIMATOR]
    if isinstance(estimator, str) and estimator == "auto":
        criterion, alpha = DEFAULT_ESTIMATOR.criterion, DEFAULT_ESTIMATOR.alpha
        return [Regularized(kind(), criterion, alpha) for kind in AUTO_KERNELS]
    candidates = list(estimator) if isinstance(estimator, list | tuple) and estimator else [estimator]
    for each in candidates:
        if not isinstance(each, ML | Regularized):
            raise ValueError(
                f'fit takes ML(), Regularized(kernel), a list of the latter or "auto", got {each!r:.60}'
            )
        if len(candidates) > 1 and isinstance(each, ML):
            raise ValueError("ML() has no marginal likelihood, so it cannot be in a list of estimators")
        check_estimator(each)
    return candidates


def _for_inputs(estimator: Estimator, delays: list[int]) -> Estimator:
    """The estimator with a kernel for each input, two-sided where that has negative lags."""
    if not isinstance(estimator, Regularized):
        return estimator
    kernels = [estimator.kernel] * len(delays)
    if isinstance(estimator.kernel, BlockDiagonal) and len(delays) > 1:
        kernels = list(estimator.kernel.parts)
        if len(kernels) != len(delays) or len(set(estimator.kernel.orders or ())) > 1:
            raise ValueError(f"{estimator.kernel} must have {len(delays)} equal blocks, one for each input")
    kernels = [
        TwoSided(kernel, -delay) if delay < 0 and not isinstance(kernel, TwoSided) else kernel
        for kernel, delay in zip(kernels, delays, strict=True)
    ]
    kernel = BlockDiagonal(*kernels) if len(kernels) > 1 else kernels[0]
    return Regularized(kernel, estimator.criterion, estimator.alpha)


def _check_order(order: int, inputs: int, negative: int) -> None:
    checks.as_count("order times the number of inputs", order * inputs, 1, checks.MAX_ORDER)
    if order <= negative:
        raise ValueError(f"order {order} from lag {-negative} does not reach lag 0: raise the order")


def _require_variation(role: str, signals: Signals, from_zero: bool, offset: bool) -> None:
    lows, highs = (
        np.array([extreme.reduce(record, initial=np.nan) for record in signals.records])
        for extreme in (np.fmin, np.fmax)
    )
    varies = (highs > lows) | ((from_zero or (role == "output" and not offset)) & (abs(highs) > 0))
    for name, channel, values in zip(signals.names, varies.T, highs.T, strict=True):
        if not channel.any():
            subject = f"the {role} {name!r}" if signals.named or len(signals.names) > 1 else f"the {role}"
            state = "has no samples" if np.isnan(values).all() else "is constant"
            raise ValueError(f"{subject} {state}, so the record says nothing about a response")


def _require_rows(
    regression: Regression,
    order: int,
    delays: list[int],
    noise_order: int | None,
    at_rest: bool,
    estimator: Estimator,
    samples: int,
) -> None:
    """Least squares and a noise model need a row for each unknown. A kernel makes do with a few."""
    depth, taps = noise_order or 0, order * len(delays)
    few = min(taps + 1, 3 if at_rest else FEW_SPARE_ROWS)
    needed = taps + depth + 1 if depth or isinstance(estimator, ML) else few
    rows = regression.rows(order, depth)
    if regression.degrees(rows) >= needed:
        return
    lost = max(0, -min(delays)) + depth + (0 if at_rest else max(order - 1 + max(delays), 0))
    missing = regression.complete_rows(order, depth) - len(rows)
    raise ValueError(
        f"order {order} from lag {max(delays)} needs at least {lost + needed + regression.offset} samples "
        f"in a row, but the {samples} given leave {len(rows)} usable rows"
        + (f", as missing samples drop {missing}" if missing else "")
        + ": lower the order"
        + ("" if at_rest else ", or say that the system starts at rest")
    )
