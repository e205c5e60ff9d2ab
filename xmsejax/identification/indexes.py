"""Read pandas indexes as times, and match an output's rows to its input's."""

from dataclasses import dataclass

import numpy as np
lazy import pandas as pd

from xmsejax.identification.timeline import find_timeline

# Steps within this share of each other are the same one, as February's and a mean month's are.
_SAME_STEP = 0.1
_BY_POSITION = "To take the rows as evenly spaced and in order, pass .to_numpy()"


@dataclass(frozen=True)
class Spacing:
    """The sample time that an index states."""

    step: float
    in_seconds: bool
    """True for dates and durations. Floats are in a unit that only the user knows."""

    def conflicts_with(self, other: Spacing) -> bool:
        """Whether the two are in the same unit, and differ."""
        return self.in_seconds == other.in_seconds and abs(self.step / other.step - 1) > _SAME_STEP

    def __str__(self) -> str:
        return f"{self.step:.6g}{' s' if self.in_seconds else ''}"


@dataclass(frozen=True)
class Match:
    """Where the samples of one record go, among ``length`` evenly spaced rows."""

    input_rows: np.ndarray
    output_rows: np.ndarray
    length: int
    spacing: Spacing | None


def match_rows(inputs: pd.Index, input_name: str, outputs: pd.Index, output_name: str) -> Match:
    """Rows at the input's sample time, from its first sample until either signal ends."""
    input_name = f"the index of {input_name}"
    output_name = f"the index of {output_name}"
    try:
        inputs = _as_times(input_name, inputs)
        outputs = _as_times(output_name, outputs)
        if _kind(inputs) != _kind(outputs):
            raise ValueError(
                f"{input_name} holds {_kind(inputs)}, but {output_name} holds {_kind(outputs)}, so it is "
                "ambiguous which rows belong together"
            )
        origin = inputs.min()
        timeline = find_timeline(input_name, _elapsed(inputs, origin), inputs)
        rows = timeline.locate(output_name, _elapsed(outputs, origin), outputs)
        if not np.isin(rows, timeline.rows).any():
            raise ValueError(f"{input_name} and {output_name} have no time in common")
    except ValueError as error:
        raise ValueError(f"{error}. {_BY_POSITION}") from None

    spacing = None
    if timeline.step is not None and not _numbers_rows(inputs):
        spacing = Spacing(timeline.step, in_seconds=_kind(inputs) != "numbers")
    return Match(timeline.rows, rows, min(timeline.length, int(rows.max()) + 1), spacing)


def _as_times(name: str, index: pd.Index) -> pd.Index:
    """The index as dates, durations or numbers."""
    if isinstance(index, pd.PeriodIndex):
        return index.to_timestamp()
    if index.dtype == object and index.nlevels == 1:
        index = pd.to_datetime(index) if index.inferred_type == "date" else index.infer_objects()
    if index.dtype.kind not in "Mmiuf":
        raise ValueError(
            f"{name} holds labels such as {index[0]!r:.40}, so the samples' times are ambiguous: convert "
            "them, as with pd.to_datetime"
        )
    # After sort_values the rows are in order and their numbers are not. After a shuffle it is the reverse.
    if _numbers_rows(index) and index.is_unique and not index.is_monotonic_increasing:
        raise ValueError(f"{name} is out of order, so the samples' order is ambiguous: call .sort_index()")
    return index


def _numbers_rows(index: pd.Index) -> bool:
    return index.dtype.kind in "iu"


def _kind(index: pd.Index) -> str:
    if index.dtype.kind == "M":
        return "dates with no time zone" if index[0].tzinfo is None else "dates with a time zone"
    return "durations" if index.dtype.kind == "m" else "numbers"


def _elapsed(index: pd.Index, origin: object) -> np.ndarray:
    """The times since ``origin``, in seconds if they have a unit."""
    if _kind(index) == "numbers":
        return index.to_numpy(float, na_value=np.nan) - np.array(origin, float)
    return (pd.TimedeltaIndex(index - origin) / pd.Timedelta(seconds=1)).to_numpy()
