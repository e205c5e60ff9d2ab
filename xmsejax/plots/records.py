"""Figures of a model fitted to measured records.

With several inputs or outputs, each function takes and returns an array of axes of shape (outputs, inputs).
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
lazy from matplotlib import pyplot
lazy from matplotlib.axes import Axes

from xmsejax.identification import Model
from xmsejax.plots._axes import check_result, figure_size, or_new


def plot_model(model: Model, axes: Any = None) -> Any:
    """The taps with their 95% band, and those of least squares."""
    axes = _grid(model, axes)
    # Under a poor input, least squares is off the scale.
    rival = [] if any(np.atleast_1d(model.poor_excitation)) else [model.least_squares]
    for panel, lags, (taps, low, high, *others) in _panels(
        model, axes, model.taps, *model.interval(), *rival
    ):
        panel.axhline(0, color="black", linewidth=0.6)
        for least_squares in others:
            panel.plot(lags, least_squares, "x", color="gray", markersize=4, label="least squares")
        _band(panel, lags, taps, low, high, ".-")
        panel.set(xlabel="lag (samples)", ylabel="tap")
    return _with_legend(axes)


def plot_step_response(model: Model, axes: Any = None, samples: int | None = None) -> Any:
    """The step response with its 95% band, over so many samples; by default at the model's lags."""
    axes = _grid(model, axes)
    for panel, lags, curves in _panels(model, axes, *model.step_response(samples=samples)[1:]):
        _band(panel, lags * model.sample_time, *curves)
        panel.set(xlabel="time", ylabel="step response")
    return _with_legend(axes)


def plot_frequency_response(model: Model, axes: Any = None) -> Any:
    """The magnitude of the frequency response with its 95% band, on logarithmic axes."""
    axes = _grid(model, axes)
    bode = model.frequency_response(np.geomspace(0.1 / model.order, np.pi, 300) / model.sample_time)
    for panel, _, curves in _panels(model, axes, abs(bode.response), bode.low, bode.high):
        _band(panel, bode.frequencies, *curves)
        panel.set(xscale="log", yscale="log", xlabel="frequency (radians a unit of time)", ylabel="magnitude")
    return _with_legend(axes)


def _grid(model: Model, axes: Any) -> Any:
    check_result("model", model, Model, "fit")
    shape = _shape(model)
    if axes is None and shape != (1, 1):
        return pyplot.subplots(*shape, squeeze=False, figsize=figure_size(*shape), layout="constrained")[1]
    if np.size(axes) != shape[0] * shape[1]:
        raise ValueError(f"axes must be an array of shape {shape}, one for each output and input")
    panels = [or_new(panel) for panel in np.ravel(axes)]
    return panels[0] if axes is None else axes


def _shape(model: Model) -> tuple[int, int]:
    return len(model.output_names), len(model.input_names)


def _panels(model: Model, axes: Any, *curves: Any) -> Iterator[tuple[Axes, np.ndarray, list[np.ndarray]]]:
    shape = _shape(model)
    for (o, i), panel in zip(np.ndindex(shape), np.ravel(axes), strict=True):
        if shape != (1, 1):
            title = f"{model.input_names[i]} to {model.output_names[o]}"
            panel.set_title(title, parse_math=False, fontsize="medium")
        lags = model.delays[i] + np.arange(len(curves[0]))
        yield panel, lags, [curve.reshape(-1, *shape)[:, o, i] for curve in curves]


def _band(panel: Axes, x: np.ndarray, y: np.ndarray, low: np.ndarray, high: np.ndarray, *style: Any) -> None:
    panel.fill_between(x, low, high, alpha=0.3, linewidth=0, label="95% band")
    panel.plot(x, y, *style, label="estimate")


def _with_legend(axes: Any) -> Any:
    np.ravel(axes)[0].legend(fontsize="small")
    return axes
