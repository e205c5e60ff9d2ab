"""Place time-stamped samples on evenly spaced rows, so that an absent time becomes a missing sample."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

# The share of a step by which a time may be off. It covers loggers' clocks, rounded stamps, months and
# daylight saving, and keeps clear of half a step, where the nearest row is a toss-up.
JITTER = 1 / 3
# Absent rows are stored as NaN, so one mistyped year could otherwise fill the memory.
MAX_ABSENT_ROWS = 10**7
# Later digits of a step are the rounding of its subtraction.
_STEP_DIGITS = 12


@dataclass(frozen=True)
class Timeline:
    """Evenly spaced rows, counted from the earliest sample."""

    times: np.ndarray
    """Each sample's time, in the order given."""
    rows: np.ndarray
    """Each sample's row."""
    step: float | None
    """The time from one row to the next, or None if there is one sample."""

    @property
    def length(self) -> int:
        """The number of rows, with the absent ones."""
        return int(self.rows.max()) + 1

    def locate(self, name: str, times: np.ndarray, labels: Sequence[object]) -> np.ndarray:
        """The rows of another signal's samples, which may be few and irregular.

        A sample before the first row gets −1, and one after the last gets ``length``.
        """
        _require_distinct(name, times, labels)
        order = np.argsort(self.times)
        step = self.step or 1.0
        knots = np.r_[self.times.min() - step, self.times[order], self.times.max() + step]
        exact = np.interp(times, knots, np.r_[-1, self.rows[order], self.length])
        rows = np.rint(exact).astype(int)
        # Inside a gap there is no sample to be in step with.
        paired = np.isin(rows, self.rows)
        shared = np.bincount(rows + 1)[rows + 1] > 1
        between = paired & (shared | (abs(exact - rows) > JITTER))
        if between.any():
            raise ValueError(
                f"{name} has a sample at {labels[int(between.argmax())]}, between two of the input's, which "
                f"are {step:.6g} apart: round or resample both to the same times"
            )
        return rows


def find_timeline(name: str, times: np.ndarray, labels: Sequence[object] | None = None) -> Timeline:
    """The rows on which ``times`` lie, in any order and with any gaps.

    Repeated, missing and uneven times raise a ``ValueError``, which calls them ``name`` and quotes the
    entry of ``labels`` (by default the time itself) where the trouble starts.

    >>> timeline = find_timeline("t", np.array([0.0, 0.5, 1.0, 2.5, 3.0]))
    >>> timeline.step, timeline.rows.tolist()
    (0.5, [0, 1, 2, 5, 6])
    """
    quoted = times if labels is None else labels
    _require_distinct(name, times, quoted)
    if len(times) == 1:
        return Timeline(times, np.zeros(1, int), None)

    order = np.argsort(times)
    intervals = np.diff(times[order])
    usual = np.quantile(intervals, 0.5, method="lower")
    gaps = np.rint(intervals / usual) > 1
    step = float(f"{intervals[~gaps].mean():.{_STEP_DIGITS}g}")
    # A logger may resume at any moment, so a gap need not be a whole number of steps.
    uneven = _first_uneven(np.where(gaps, 0.0, intervals / step - 1))
    if uneven is not None:
        raise ValueError(
            f"{name} is unevenly spaced after {quoted[int(order[uneven])]}, where the usual step is "
            f"{usual:.6g}: resample the signals to even times"
        )

    counts = np.rint(intervals / step)
    if counts.sum() - len(counts) > MAX_ABSENT_ROWS:
        raise ValueError(
            f"{name} leaves out more than {MAX_ABSENT_ROWS:,} samples, with the longest gap after "
            f"{quoted[int(order[counts.argmax()])]}: correct that time, or make each stretch a record"
        )
    rows = np.zeros(len(times), int)
    rows[order[1:]] = np.cumsum(counts)
    return Timeline(times, rows, step)


def spread(samples: np.ndarray, rows: np.ndarray, length: int) -> np.ndarray:
    """``length`` rows with each sample in its own, and NaN in the others. Samples outside are left out."""
    inside = (rows >= 0) & (rows < length)
    placed = np.full((length, *samples.shape[1:]), np.nan)
    placed[rows[inside]] = samples[inside]
    return placed


def _first_uneven(errors: np.ndarray) -> int | None:
    """Where the steps' relative errors stop being jitter, if they do.

    Jitter adds up no faster than the square root of the number of steps. A change of rate does.
    """
    drift = np.r_[0.0, np.cumsum(errors)]
    span = 1
    while span < len(drift):
        excessive = abs(drift[span:] - drift[:-span]) > JITTER * np.sqrt(span)
        if excessive.any():
            return int(excessive.argmax())
        span *= 4
    return None


def _require_distinct(name: str, times: np.ndarray, labels: Sequence[object] | np.ndarray) -> None:
    unknown = ~np.isfinite(times)
    if unknown.any():
        raise ValueError(f"{name} has no time for sample {unknown.argmax() + 1}: correct or drop that row")
    order = np.argsort(times)
    repeated = np.diff(times[order]) == 0
    if repeated.any():
        raise ValueError(
            f"{name} repeats {labels[int(order[repeated.argmax()])]}, so the samples' times are ambiguous: "
            "keep one row for each time, or make each run a record"
        )
