"""Name what is wrong with an input."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from xmsejax.identification.solution import unit_columns

# A direction 80 dB below the strongest is the rounding of a saved file, not excitation.
_FAINT = 1e-4
# A direction is weak if the whole record puts less energy in it than one row puts in an average direction.
# Its amplitude, against the average, is kept between these, for a very long or a very short record.
_WEAK = 0.005, 0.02
_FEW_STEPS = 5


class Excitation(NamedTuple):
    problem: str | None
    """What is wrong with the inputs, in words."""
    defeats_least_squares: bool
    is_narrow: bool
    """Whether the inputs leave out so much that they cannot tell one structure from another."""


def describe_steps(records: Sequence[np.ndarray], names: Sequence[str], at_rest: bool) -> str | None:
    """Name the inputs that are only a few steps. These can have full rank, yet each tap rests on one row."""
    found = []
    for channel, name in enumerate(names):
        signals = [np.r_[0.0, u[:, channel]] if at_rest else u[:, channel] for u in records]
        changes = np.nan_to_num(np.concatenate([np.diff(signal) ** 2 for signal in signals]), copy=False)
        if len(changes) >= 10 * _FEW_STEPS:
            largest = np.partition(changes, -_FEW_STEPS)[-_FEW_STEPS:]
            if largest.sum() > 0.99 * changes.sum():
                found.append(f"{name} is only {np.sum(largest > 1e-3 * largest.max())} step(s)")
    return "; ".join(found) or None


def assess(Phi: np.ndarray, rank: int, rows: int, inputs: int, steps: str | None = None) -> Excitation:
    """Count the directions that are excited. ``steps`` is what ``describe_steps`` found."""
    taps = Phi.shape[1]
    strengths = np.linalg.svdvals(unit_columns(Phi))
    strong = min(rank, int(np.sum(strengths > _FAINT * strengths[0])))
    # Each input's mean can make one direction far stronger than the rest.
    average = np.sqrt(np.mean(strengths[min(inputs, len(strengths) - 1) :] ** 2))
    weak = int(np.sum(strengths < average * np.clip(rows**-0.5, *_WEAK)))
    short = rank < taps or 2 * strong <= taps
    subject = "the input excites" if inputs == 1 else "the inputs, which may repeat one another, excite"
    if steps:
        return Excitation(steps, True, False)
    if short:
        subject = f"{rows} usable rows excite" if rows < taps else subject
        return Excitation(f"{subject} only {strong} of {taps} directions", True, rows >= taps)
    return Excitation(f"{subject} {weak} of {taps} directions very weakly" if weak else None, False, False)
