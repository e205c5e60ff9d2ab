"""The inputs, outputs and sample time of an experiment that has a file for each record."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from xmsejax.identification.records import Signals
from xmsejax.readers import Timing, find_timing, open_table


class Choice(NamedTuple):
    """What to take from each file, as the user wrote it."""

    inputs: Sequence[str]
    outputs: Sequence[str]
    time: str | None
    decimal: str | None
    sheet: str | None


class Records(NamedTuple):
    u: Signals
    y: Signals
    sample_time: float | None
    notes: list[str]
    """What is wrong with the time columns."""


def read_records(files: Sequence[Path], choice: Choice, longest_gap: int) -> Records:
    """A gap in time becomes missing samples, but no more than ``longest_gap``."""
    inputs, outputs, timings = zip(*(_read(file, choice, longest_gap) for file in files), strict=True)
    u, y = _joined(inputs), _joined(outputs)
    timed = [(file, timing) for file, timing in zip(files, timings, strict=True) if timing]
    notes = [f"{file}: {problem}" for file, timing in timed for problem in timing.problems]
    steps = [timing.step for _, timing in timed if timing.step]
    if steps and max(steps) > 1.1 * min(steps):
        raise ValueError(
            f"the files have different sample times, {min(steps):.6g} and {max(steps):.6g}: resample them, "
            "or give --time none"
        )
    return Records(u, y, steps[0] if steps else None, notes)


def _read(file: Path, choice: Choice, longest_gap: int) -> tuple[Signals, Signals, Timing | None]:
    table = open_table(file, choice.decimal, choice.sheet)
    inputs, outputs = (
        [index for text in side for index in table.find_all(text)] for side in (choice.inputs, choice.outputs)
    )
    if set(inputs) & set(outputs):
        raise ValueError("--input and --output are the same column")
    samples = table.read(*inputs, *outputs, missing=True)
    timing = (
        None if choice.time == "none" else find_timing(table, choice.time, inputs + outputs, len(samples))
    )
    u, y = np.hsplit(timing.with_gaps(samples, longest_gap) if timing else samples, [len(inputs)])

    def signals(values: np.ndarray, columns: list[int]) -> Signals:
        return Signals([values], tuple(table.names[index] for index in columns), True, len(columns) == 1)

    return signals(u, inputs), signals(y, outputs), timing


def _joined(files: Sequence[Signals]) -> Signals:
    if len({len(each.names) for each in files}) > 1:
        raise ValueError("the files give different numbers of columns")
    return files[0]._replace(records=[each.records[0] for each in files])
