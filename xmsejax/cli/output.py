"""Text, JSON and figure files."""

import csv
import json
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from rich import box
from rich.console import Console
from rich.table import Table

from xmsejax.comparison import COMPONENTS
from xmsejax.plots._axes import figure_size

_FIGURE_SUFFIXES = (".png", ".pdf", ".svg", ".eps", ".jpg", ".jpeg")
_XMSE_HEADINGS = dict(
    zip((*COMPONENTS, "xmse"), ("squared\nbias", "variance", "tuning\nvariance", "XMSE"), strict=True)
)


def _console() -> Console:
    # Users' names stay text, and a narrow terminal never cuts digits off a number.
    return Console(markup=False, emoji=False, highlight=False, width=200)


def _printable(text: str) -> str:
    return "".join(c if c.isprintable() else "?" for c in text)


def print_line(text: str, style: str | None = None) -> None:
    _console().print(_printable(text), style=style, soft_wrap=True)


def print_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for index, heading in enumerate(headings):
        table.add_column(heading, justify="right" if index else "left")
    for row in rows:
        table.add_row(*map(_printable, row))
    _console().print(table)


def print_estimators(rows: Iterable[dict[str, Any]], source: str) -> None:
    """The table of ``Comparison.rows``, whose differences come from ``source``. The XMSE may be absent."""
    first, *others = rows
    explained = {name: heading for name, heading in _XMSE_HEADINGS.items() if name in others[0]}
    headings = ["estimator", "MSE", f"{source}\ndifference", *explained.values()]
    # A common power of ten keeps the table narrow and its digits aligned.
    unit = 1.0 if 0.1 <= first["mse"] < 100 else float(10 ** np.floor(np.log10(first["mse"])))
    headings[0] += "" if unit == 1 else f"\n(× {unit:.0e})"

    def number(value: float, sign: str = "+") -> str:
        return f"{value / unit:{sign}{'.4f' if value == 0 or 1e-4 <= abs(value / unit) < 1e4 else '.1e'}}"

    lines = [[first["estimator"], number(first["mse"], "")]]
    for row in others:
        difference = f"{number(row['delta_mse'])} ± {number(row['std_error'], '')}"
        parts = (number(row[name]) for name in explained)
        lines.append([row["estimator"], number(row["mse"], ""), difference, *parts])
    print_table(headings, lines)


def print_json(report: dict[str, Any]) -> None:
    # JSON has no NaN or infinity, so they become null.
    print(json.dumps(json.loads(json.dumps(report), parse_constant=lambda _: None), indent=2))


def _check_target(option: str, path: Path, inputs: Iterable[Path | None]) -> None:
    if path.exists() and any(source and source.exists() and path.samefile(source) for source in inputs):
        raise ValueError(f"{option} {path} would overwrite an input file")
    if path.is_dir() or not path.parent.is_dir():
        raise ValueError(f"{option} {path} must name a file in an existing folder")


def check_csv_path(option: str, path: Path, headings: Sequence[str], *inputs: Path) -> None:
    """Refuse, before any work, to overwrite anything but an earlier table with the same headings."""
    _check_target(option, path, inputs)
    if path.is_file():
        with path.open("rb") as file:
            if file.readline(1000).strip() not in (b"", ",".join(headings).encode()):
                raise ValueError(f"{option} {path} would overwrite a file that holds something else")


def write_csv(path: Path, headings: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    def inert(cell: Any) -> Any:
        # A spreadsheet would run a name such as =A1 as a formula.
        return f"'{cell}" if isinstance(cell, str) and cell.startswith(tuple("=+-@")) else cell

    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([headings, *(map(inert, row) for row in rows)])


def check_figure_path(path: Path | None, *inputs: Path | None) -> None:
    """Refuse, before any work, a path that cannot take a figure or that would overwrite data."""
    if path is None:
        return
    _check_target("--plot", path, inputs)
    if path.suffix.lower() not in _FIGURE_SUFFIXES:
        raise ValueError(f"--plot {path} must end in one of {', '.join(_FIGURE_SUFFIXES)}")


def save_figure(
    path: Path, plot: Callable[[Any, Any], Any], result: Any, title: str, grid: tuple[int, int] = (1, 1)
) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=figure_size(*grid), dpi=150, layout="constrained")
    plot(result, figure.subplots(*grid))
    figure.suptitle(title, parse_math=False, fontsize="medium")
    figure.savefig(path)
