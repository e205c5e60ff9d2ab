"""``xmsejax reproduce``: the papers' examples, tables and figures."""

import inspect
import itertools
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated

from typer import Argument, Option
lazy import pandas as pd
lazy from matplotlib.figure import Figure

from xmsejax._internal.progress import progress
from xmsejax.cli import output, saving
from xmsejax.plots import plot_boxes
lazy from xmsejax.experiments import ExcessMSEPaper, gaussian_mle

_DIFFERENCE = "MSE minus that of least squares"
_FIGURES: dict[str, dict[str, str]] = {
    "figure_1": {"ylabel": "squared error"},
    "figure_2": {"ylabel": _DIFFERENCE, "xlabel": "N", "yscale": "symlog"},
    "figure_3": {"ylabel": "average FIT"},
    "figure_4": {"ylabel": _DIFFERENCE},
    "figure_5": {"ylabel": "average FIT"},
    "figure_6": {"ylabel": _DIFFERENCE},
}
_FIGURE_SUFFIXES = (".png", ".pdf")
_TABLES = ["motivating_example", "example_1", "example_2", *(f"table_{number}" for number in range(1, 6))]
EXPERIMENTS = (*_TABLES, *_FIGURES, "gaussian_mle")
_STAND_INS = ("motivating_example", "table_1", "table_4", "figure_1")
_NAMES = "motivating, example1, example2, table1 to table5, figure1 to figure6, or gaussian-mle"


def reproduce(
    experiment: Annotated[str, Argument(help=f"all, {_NAMES}.")] = "all",
    out: Annotated[
        Path | None,
        Option(metavar="FOLDER", help="Where to write tables and figures. By default a new folder."),
    ] = None,
    seed: Annotated[int, Option(min=0, help="The seed of the systems, inputs and noise.")] = 0,
) -> None:
    """Compute the papers' examples, tables and figures afresh, and print ours beside theirs."""
    names = _select(experiment)
    path = out or _new_folder()
    figures = [name + suffix for name in names if name in _FIGURES for suffix in _FIGURE_SUFFIXES]
    folder = saving.ResultsFolder(path, [f"{name}.csv" for name in names] + figures)
    paper = ExcessMSEPaper(seed, _with_progress)
    for name in names:
        compute = gaussian_mle.example if name == "gaussian_mle" else getattr(paper, name)
        frame = compute(seed) if name == "gaussian_mle" else compute()
        caption = (inspect.getdoc(compute) or "").partition("\n")[0].replace("``", "")
        title = name.replace("_", " ").capitalize().replace("mle", "MLE")
        output.print_line(f"{title}. {caption}", "bold")
        if name in _STAND_INS:
            output.print_line(str(paper.substitute))
        folder.write(f"{name}.csv", frame.to_csv().encode())
        if name in _FIGURES:
            figure = _draw(frame, _FIGURES[name])
            for suffix in _FIGURE_SUFFIXES:
                folder.write(name + suffix, saving.render(figure, suffix))
        else:
            # Nullable counts would show as <NA>.
            print(frame.astype(float).to_string(float_format="{:.4g}".format, na_rep=""), end="\n\n")
    output.print_line(f"Written to {path}")


def _with_progress[T](items: Iterable[T], title: str) -> Iterator[T]:
    items = list(items)
    with progress(title, len(items)) as advance:
        for item in items:
            yield item
            advance()


def _select(experiment: str) -> list[str]:
    def plain(name: str) -> str:
        return re.sub(r"[\W_]", "", name.lower()).replace("figure", "fig").replace("ingexample", "ing")

    roman = {f"table{numeral}": f"table{n}" for n, numeral in enumerate(("i", "ii", "iii", "iv", "v"), 1)}
    wanted = roman.get(plain(experiment), plain(experiment))
    if names := [name for name in EXPERIMENTS if wanted in ("all", plain(name))]:
        return names
    raise ValueError(f"unknown experiment {experiment!r}: use all, {_NAMES}")


def _new_folder() -> Path:
    names = itertools.chain(["xmsejax-results"], (f"xmsejax-results-{n}" for n in itertools.count(2)))
    return next(path for path in map(Path, names) if not path.exists())


def _draw(samples: pd.DataFrame, settings: dict[str, str]) -> Figure:
    """With several levels of columns, each name on the first gets a panel."""
    panels = (
        {name: samples[name] for name in samples.columns.unique(0)} if samples.columns.nlevels > 1 else {}
    )
    panels = panels or {"": samples}
    figure = Figure(figsize=(1.2 + 3.2 * len(panels), 3.4), dpi=200, layout="constrained")
    row = figure.subplots(1, len(panels), sharey=True, squeeze=False)[0]
    for axes, (title, panel) in zip(row, panels.items(), strict=True):
        plot_boxes(panel, axes).set(title=title, **settings)
        if settings.get("yscale") == "symlog":
            axes.set_yscale("symlog", linthresh=0.01)
        axes.label_outer()
        if axes is not row[-1] and (legend := axes.get_legend()):
            legend.remove()
    return figure
