"""The known system, input and kernel that ``analyze`` and ``tune`` both start from."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, NamedTuple

import numpy as np
from typer import Option

from xmsejax import Design
from xmsejax.cli import options
from xmsejax.kernels import Kernel
from xmsejax.readers import open_table

System = Annotated[Path | None, Option(metavar="FILE", help="The true impulse response, from lag 0.")]
InputSignal = Annotated[Path | None, Option(metavar="FILE", help="The input, applied from rest.")]
_COLUMN = "column, if its file has several: a name, or a number from 1."
SystemColumn = Annotated[str | None, Option(metavar="COL", help=f"The system's {_COLUMN}")]
InputColumn = Annotated[str | None, Option(metavar="COL", help=f"The input's {_COLUMN}")]
Sheets = Annotated[
    list[str] | None,
    Option(metavar="NAME", help="The sheet of a workbook; or twice, for the system and then the input."),
]
NoiseVar = Annotated[float, Option(help="The variance of the white output noise.")]
KernelName = Annotated[
    str | None,
    Option(
        metavar="NAME", help=f"{options.KERNEL_NAMES}. By default TC, or SS with decay 0.95 for the example."
    ),
]
Draws = Annotated[
    int | None, Option(help="The number of simulated experiments. By default it suits the kernel.")
]
Seed = Annotated[int, Option(min=0, help="The seed of the simulated noise.")]
EstimateNoise = Annotated[bool, Option("--estimate-noise", help="Estimate each draw's noise variance.")]


class Source(NamedTuple):
    """A file, and the column to take from it, as far as the user gave them."""

    file: Path | None
    column: str | None


class Problem(NamedTuple):
    source: str
    theta0: np.ndarray
    design: Design
    kernel: Kernel

    @property
    def title(self) -> str:
        return "{}: {order} taps, {samples} samples, kernel {kernel}".format(self.source, **self.settings)

    @property
    def settings(self) -> dict[str, object]:
        return {
            "order": self.design.order,
            "samples": int(self.design.n_samples),
            "noise_var": float(self.design.noise_var),
            "kernel": str(self.kernel),
        }


def built_in_example() -> tuple[np.ndarray, np.ndarray]:
    """A lightly damped, fast mode, which a smooth kernel does not expect, and a short white input."""
    lags = np.arange(20)
    # NumPy keeps this generator's stream the same in every release.
    return 0.8 * 0.9**lags * np.cos(2.8 * lags), np.random.RandomState(0).standard_normal(50)


def _sheet_of_each(files: list[Path], sheets: list[str]) -> Sequence[str | None]:
    """A single name serves whichever files are workbooks."""
    if len(sheets) == len(files):
        return sheets
    workbooks = [file for file in files if file.suffix.lower().startswith(".xls")]
    if len(sheets) > min(len(workbooks), 1):
        raise ValueError("give --sheet at most once for each xlsx workbook")
    return [sheets[0] if sheets and file in workbooks else None for file in files]


def load(
    system: Source,
    input_signal: Source,
    decimal: str | None,
    sheets: list[str] | None,
    noise_var: float,
    kernel: str | None,
    hyper: dict[str, float | None],
) -> Problem:
    """The problem in two files, or else the built-in one."""
    if system.file and input_signal.file:
        system_sheet, input_sheet = _sheet_of_each([system.file, input_signal.file], sheets or [])
        source = system.file.name
        theta0 = open_table(system.file, decimal, system_sheet).vector(system.column)
        u = open_table(input_signal.file, decimal, input_sheet).vector(input_signal.column)
        if len(u) < len(theta0):
            raise ValueError(
                f"--input-signal has {len(u):,} samples, and least squares needs at least as many as the "
                f"{len(theta0):,} taps of --system"
            )
    elif any(system + input_signal) or sheets:
        raise ValueError("give both --system and --input-signal, or neither for the built-in example")
    else:
        source = "Built-in example"
        theta0, u = built_in_example()
        if kernel is None:
            kernel = "SS"
            hyper["decay"] = 0.95 if hyper["decay"] is None else hyper["decay"]
    prior = options.build_kernel(kernel or "TC", **hyper)
    return Problem(source, theta0, Design.fir(u, len(theta0), noise_var), prior)
