"""Tables and figures saved as files, without overwriting a user's data."""

import csv
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from xmsejax.plots._axes import figure_size

_FIGURE_SUFFIXES = (".png", ".pdf", ".svg", ".eps", ".jpg", ".jpeg")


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
