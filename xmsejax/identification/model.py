"""A fitted impulse response, and what users ask of it."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from xmsejax._internal import checks
from xmsejax.identification import export, onset, report, responses, validation
from xmsejax.identification.output_fit import OutputFit
from xmsejax.identification.records import Signals, as_experiment, as_input, holds_records, is_pandas
from xmsejax.identification.responses import FrequencyResponse, StepResponse
from xmsejax.identification.validation import Validation

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """``y[t] = offset + Σ taps[k] u[t − lags[k]] + v[t]``, where filtering ``v`` by ``noise_polynomial``
    leaves white noise of variance ``noise_var``.

    What belongs to an output, such as ``offset``, ``hyper`` or ``verdict``, is a tuple if there are several.
    Bands and the gain are computed on first use.
    """

    lags: np.ndarray
    """Of shape (order,), or (order, inputs) if each input was given its own delay."""
    at_rest: bool
    sample_time: float
    _inputs: Signals
    _outputs: Signals
    _fits: tuple[OutputFit, ...]
    validation: Validation | None = None
    """The score on the part that ``holdout`` kept back."""

    def _per_output(self, values: Iterable[Any]) -> Any:
        values = tuple(values)
        return values if len(values) > 1 else values[0]

    def _stacked(self, vectors: Iterable[np.ndarray]) -> np.ndarray:
        """A vector for each output as (order, outputs, inputs)."""
        return np.reshape(list(vectors), (len(self._fits), -1, self.order)).transpose(2, 0, 1)

    def _shaped(self, array: np.ndarray) -> np.ndarray:
        return array[..., 0, 0] if self._inputs.flat and self._outputs.flat else array

    @property
    def _taps(self) -> np.ndarray:
        return self._stacked(fit.taps for fit in self._fits)

    @property
    def _errors(self) -> np.ndarray:
        return np.sqrt(self._stacked(np.maximum(fit.covariance.diagonal(), 0) for fit in self._fits))

    @property
    def _lags(self) -> np.ndarray:
        return np.broadcast_to(self.lags.reshape(self.order, -1), (self.order, len(self.input_names)))

    @property
    def _covariances(self) -> np.ndarray:
        """That of the taps from each input to each output, as (outputs, inputs, order, order)."""
        blocks = (len(self.input_names), self.order) * 2
        return np.stack([np.einsum("ikil->ikl", fit.covariance.reshape(blocks)) for fit in self._fits])

    @property
    def order(self) -> int:
        """The number of taps from each input to each output."""
        return len(self.lags)

    @property
    def delays(self) -> list[int]:
        """Each input's first lag."""
        return self._lags[0].tolist()

    @property
    def input_names(self) -> tuple[str, ...]:
        """The names of pandas columns, or else ``u`` or ``u1``, ``u2`` and so on."""
        return self._inputs.names

    @property
    def output_names(self) -> tuple[str, ...]:
        """The names of pandas columns, or else ``y`` or ``y1``, ``y2`` and so on."""
        return self._outputs.names

    @property
    def taps(self) -> np.ndarray:
        """Of shape (order,) for one-dimensional ``u`` and ``y``, else (order, outputs, inputs)."""
        return self._shaped(self._taps)

    @property
    def least_squares(self) -> np.ndarray | None:
        """The unregularized taps under the same noise model, or None if they are not unique."""
        vectors = [taps for fit in self._fits if (taps := fit.least_squares) is not None]
        return self._shaped(self._stacked(vectors)) if len(vectors) == len(self._fits) else None

    @property
    def covariance(self) -> Any:
        """The posterior mean square of the taps' errors, with the taps ordered input by input."""
        return self._per_output(fit.covariance for fit in self._fits)

    @property
    def offset(self) -> Any:
        """The constant in the output, averaged over the records."""
        return self._per_output(fit.offset for fit in self._fits)

    @property
    def record_offsets(self) -> Any:
        """The constant in each record; NaN for one that is too short to use."""
        return self._per_output(fit.offsets(fit.taps) for fit in self._fits)

    @property
    def estimator(self) -> Any:
        """The estimator that was applied, with a kernel for each input."""
        return self._per_output(fit.solution.estimator for fit in self._fits)

    @property
    def log_likelihoods(self) -> Any:
        """The log marginal likelihood of each estimator that was tried, by name."""
        return self._per_output(fit.likelihoods for fit in self._fits)

    @property
    def hyper(self) -> Any:
        """The hyper-parameters by name. With several inputs, each prefixes its own with its index."""
        return self._per_output(fit.solution.hyper for fit in self._fits)

    @property
    def status(self) -> Any:
        """How the tuning ended."""
        return self._per_output(fit.status for fit in self._fits)

    @property
    def converged(self) -> bool:
        """True if every status is ``OK`` or ``AT_BOUND``."""
        return all(fit.solution.estimate.converged for fit in self._fits)

    @property
    def noise_var(self) -> Any:
        """The variance of the whitened noise."""
        return self._per_output(float(fit.solution.estimate.noise_var) for fit in self._fits)

    @property
    def noise_polynomial(self) -> Any:
        """The filter that whitens the noise, from its leading 1."""
        return self._per_output(fit.noise_polynomial for fit in self._fits)

    @property
    def noise_order(self) -> Any:
        """The order of the autoregressive noise model; 0 is white noise."""
        return self._per_output(fit.lagged.depth for fit in self._fits)

    @property
    def whitening(self) -> Any:
        """The weight in ``taps`` of the whitened estimate. The rest goes to that for white noise."""
        return self._per_output(fit.whitening for fit in self._fits)

    @property
    def rank(self) -> Any:
        """The number of directions in the taps that the inputs excite. The kernel decides the others."""
        return self._per_output(fit.solution.rank for fit in self._fits)

    @property
    def poor_excitation(self) -> Any:
        """What is wrong with the inputs, in words, or None."""
        return self._per_output(fit.excitation.problem for fit in self._fits)

    @property
    def rows(self) -> Any:
        """The number of output samples that were fitted."""
        return self._per_output(fit.rows for fit in self._fits)

    @property
    def dropped_rows(self) -> Any:
        """The number of rows left out because they touch a NaN."""
        return self._per_output(fit.dropped_rows for fit in self._fits)

    @property
    def gain(self) -> Any:
        """What regularizing the whitened rows gained, as a ``Gain``. None if there is nothing to compare."""
        return self._per_output(fit.gain for fit in self._fits)

    @property
    def verdict(self) -> Any:
        """Whether regularization ``"helps"`` or ``"hurts"``; else ``"undecided"`` or ``"unavailable"``."""
        return self._per_output(fit.verdict for fit in self._fits)

    @property
    def dead_time(self) -> Any:
        """The first lag from 0 whose tap is significant and a tenth of the largest, or NaN if none is.

        It is in samples, and of shape (outputs, inputs) unless ``u`` and ``y`` are one-dimensional.
        """
        return self._shaped(onset.dead_times(self._lags, self._taps, self._errors))[()]

    @property
    def feedback(self) -> Any:
        """Whether a tap at a negative lag is significant, shaped like ``dead_time``; None if none."""
        if min(self.delays) >= 0:
            return None
        return self._shaped(onset.starts_early(self._lags, self._taps, self._errors))[()]

    def interval(self, level: float = 0.95) -> tuple[np.ndarray, np.ndarray]:
        """The lower and upper end of a credible interval for each tap."""
        reach = self._shaped(self._stacked(fit.errors.reach(level) for fit in self._fits))
        return self.taps - reach, self.taps + reach

    def predict(self, u: Any) -> Any:
        """The outputs for each row of ``u``, in the same kind of container; NaN where they touch a NaN.

        Off the record, the inputs are the fitted records' means, or zero before a start at rest.
        """
        if holds_records(u):
            return [self.predict(record) for record in u]
        inputs, given = as_input(u, self._inputs)
        outputs = np.column_stack([fit.predict(inputs, self.delays, self.at_rest) for fit in self._fits])
        flat = self._outputs.flat and not (self._inputs.flat and np.ndim(u) == 2)
        if is_pandas(u):
            import pandas as pd

            frame = pd.DataFrame(outputs[given], u.index, list(self.output_names))
            return frame.iloc[:, 0] if flat else frame
        return outputs[:, 0] if flat else outputs

    def step_response(self, level: float = 0.95) -> StepResponse:
        """The running sum of the taps, at the times of ``lags``."""
        band = responses.step_band(self._taps, self._covariances, responses.deviations(level))
        return StepResponse(self.lags * self.sample_time, *map(self._shaped, band))

    def frequency_response(self, frequencies: Any = None, level: float = 0.95) -> FrequencyResponse:
        """The response at ``frequencies`` in radians a unit of time; by default 256 from 0 to Nyquist's."""
        if frequencies is None:
            frequencies = np.linspace(0, np.pi / self.sample_time, 256)
        frequencies = np.atleast_1d(checks.as_floats("frequencies", frequencies, 0, 1))
        checks.finite("frequencies", frequencies)
        bands = responses.frequency_bands(
            frequencies * self.sample_time,
            self._lags,
            self._taps,
            self._covariances,
            responses.deviations(level),
        )
        return FrequencyResponse(frequencies, *map(self._shaped, bands))

    def validate(self, u: Any, y: Any, start: int = 0) -> Validation:
        """Score the predictions of ``y`` from row ``start`` on. Earlier rows supply the inputs' past."""
        inputs, outputs = as_experiment(u, y, self._inputs, self._outputs)
        starts = outputs.first_rows(checks.as_count("start", start, 0, checks.MAX_SAMPLES))
        return validation.validate(self, inputs, outputs, starts, same_records=False)

    def check_residuals(self, u: Any = None, y: Any = None) -> Any:
        """A ``ResidualCheck`` on the given records, or else on the fitted ones."""
        same, fitted = u is None and y is None, (self._inputs, self._outputs)
        inputs, outputs = fitted if same else as_experiment(u, y, *fitted)
        return self._per_output(
            validation.check_residuals(self, index, inputs, outputs, same_records=same)
            for index in range(len(self._fits))
        )

    def to_scipy(self, *, output: int | None = None, input: int | None = None) -> Any:
        """A ``scipy.signal.dlti`` in state-space form, without the offset.

        ``output`` and ``input`` pick one of each, counted from 0, as ``scipy.signal.dbode`` needs.
        """
        system = export.StateSpace.from_taps(self._taps, self.delays)
        return export.to_scipy(system.select(output, input), self.sample_time)

    def to_control(self) -> Any:
        """A python-control system with the signals' names, without the offset.

        It is a transfer function for one input and one output, and otherwise in state-space form.
        """
        system = export.StateSpace.from_taps(self._taps, self.delays)
        return export.to_control(system, self.sample_time, self.input_names, self.output_names)

    @property
    def table(self) -> pd.DataFrame:
        """One row for each tap, with its output, input, lag and 95% interval."""
        import pandas as pd

        return pd.DataFrame(report.tap_rows(self), columns=list(report.TAP_COLUMNS))

    def summary(self) -> str:
        """The responses in brief, the noise, any warnings and the verdict."""
        return report.summarise(self)

    __repr__ = summary
