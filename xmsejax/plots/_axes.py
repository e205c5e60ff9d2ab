"""What the figures share."""

lazy from matplotlib import pyplot
lazy from matplotlib.axes import Axes


def or_new(axes: Axes | None) -> Axes:
    if axes is None:
        return pyplot.subplots(layout="constrained")[1]
    if not isinstance(axes, Axes):
        raise ValueError(f"axes must be one matplotlib Axes, got {type(axes).__name__}")
    return axes


def figure_size(rows: int, columns: int) -> tuple[int, int]:
    return 4 + 3 * columns, 2 + 2 * rows


def check_result(name: str, value: object, kind: type, source: str) -> None:
    if not isinstance(value, kind):
        raise ValueError(f"{name} must be the result of {source}, got {type(value).__name__}")
