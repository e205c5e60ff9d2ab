"""A text table as people save it: a title, a header and units may stand above the rows of numbers."""

import io
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import takewhile
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from xmsejax.readers import dialect
from xmsejax.readers.columns import Columns

if TYPE_CHECKING:
    import pandas as pd

_SAMPLED_LINES = 500
# Below this, importing pandas takes longer than it saves.
_MANY_LINES = 20_000
_COMMENT = ("#", "%")
_BLANK = {"", "-", "?"}
_MISSING = _BLANK | {"na", "n/a", "#n/a", "null", "none"}
_SHEET_ERROR = r"#(N/A|[A-Z/0]+[!?])"
# What stands for a value without being a number, such as (0.5), <0.1 or a spreadsheet's #DIV/0!.
_VALUE_LIKE = re.compile(rf"\W*\d[\d\W]*|{_SHEET_ERROR}")
_MEASUREMENT = re.compile(r"\d\.\d\d")
_SUMMARY = re.compile(r"(grand |sub)?totals?\b|(sum|mean|average)\b", re.IGNORECASE)


class Table(Columns):
    """The columns of a text file."""

    def __init__(self, path: Path, decimal: str | None = None) -> None:
        if decimal not in (None, ".", ","):
            raise ValueError(f"the decimal mark must be '.' or ',', got {decimal!r}")
        super().__init__(path)
        self._lines, self._separator = self._load(decimal)
        sample = _sample(self._lines)
        rows = [_trimmed(row) for row in dialect.split(sample, self._separator)]
        layouts = Counter(layout for layout in map(_numeric_places, rows) if layout)
        if not layouts:
            raise self._error("has no rows of numbers")
        self._numeric = layouts.most_common(1)[0][0]
        rows = [row for row in rows if _numeric_places(row) == self._numeric]
        self._decimal = decimal or dialect.find_decimal(
            [cell for row in rows for cell in row], self._separator
        )

        self._width = Counter(map(len, rows)).most_common(1)[0][0]
        self._start, self._stop = self._find_data()
        self._headers = self._find_headers(rows)
        self._width = max([self._width, *map(len, self._headers)])
        # A spreadsheet's empty columns to the left of the table do not count.
        self._margin = min(next(i for i, cell in enumerate(row) if cell) for row in rows)

    def _load(self, decimal: str | None) -> tuple[list[str], dialect.Separator]:
        # Numbers are ASCII, so a name in another encoding loses a letter and nothing else.
        lines = self._path.read_text(encoding="utf-8-sig", errors="replace").split("\n")
        # A lone empty quotation is how a one-column file marks a missing sample, or above its header a gap.
        top = list(takewhile(lambda line: not dialect.is_number(line.strip(' "')), lines[:100]))
        header = max((index for index, line in enumerate(top) if line.strip(' "')), default=-1)
        lines = [("n/a" if i > header else "") if line == '""' else line for i, line in enumerate(lines)]
        sample = _sample(lines)
        if any("\0" in line for line in sample):
            raise self._error("is not UTF-8 text: save it as UTF-8 CSV")
        return lines, dialect.find_separator(sample, decimal)

    @property
    def names(self) -> list[str]:
        header = self._headers[0] if self._headers else []
        cells = (header + [""] * self._width)[self._margin : self._width]
        return [cell or f"column {number}" for number, cell in enumerate(cells, 1)]

    def _labels(self) -> Iterable[tuple[str, int]]:
        return ((cell, index) for row in self._headers for index, cell in enumerate(row[self._margin :]))

    def read(self, *indices: int, missing: bool = False) -> np.ndarray:
        places = [self._margin + index for index in indices]
        if (frame := self._frame) is not None and all(frame[place].dtype.kind in "if" for place in places):
            clean = frame[places].to_numpy(float, copy=True)
            if not (np.isinf(clean) if missing else ~np.isfinite(clean)).any():
                return clean
        numbers = (
            self._number(line, row, place, missing) for line, row in self._data_rows() for place in places
        )
        return np.fromiter(numbers, float).reshape(-1, len(places))

    def cells(self, index: int) -> list[str]:
        place = self._margin + index
        if (frame := self._frame) is not None and frame[place].dtype.kind == "O":
            return frame[place].fillna("").astype(str).str.strip().tolist()
        return [_cell(row, place) for _, row in self._data_rows()]

    @cached_property
    def _frame(self) -> pd.DataFrame | None:
        """The rows as pandas reads them, or None if they are few or some row needs a closer look."""
        if self._stop - self._start < _MANY_LINES:
            return None
        import pandas as pd

        text = "\n".join(self._lines[self._start : self._stop])
        if not self._decimal or self._decimal == self._separator or any(mark in text for mark in '#%"\0'):
            return None
        try:
            frame = pd.read_csv(
                io.BytesIO(text.encode()),
                sep=self._separator or r"\s+",
                decimal=self._decimal,
                header=None,
                keep_default_na=False,
                na_values=["", "nan", "NaN"],
                low_memory=False,
            )
        except ValueError:
            return None
        gaps = frame.isna().to_numpy()
        # Between blanks, a short row has lost a cell from an unknown column.
        short = self._separator is None and gaps[:, -1].any()
        return None if frame.shape[1] != self._width or short or gaps.all(axis=1).any() else frame

    def vector(self, column: str | None = None) -> np.ndarray:
        """One column, or the file's only column or row of numbers."""
        if column is not None:
            return super().vector(column)
        if len(self._numeric) > 1 and self._stop - self._start > 1:
            hint = ", or --decimal , if commas mark decimals" if self._separator == "," else ""
            raise self._error(f"has {len(self._numeric)} columns of numbers: give the one to use{hint}")
        first, last = self._numeric[0], self._numeric[-1]
        return self.read(*range(first - self._margin, last + 1 - self._margin)).ravel()

    def _row(self, line: int) -> list[str]:
        return _trimmed(next(dialect.split([self._lines[line]], self._separator)))

    def _is_data(self, line: int) -> bool:
        """Whether each column of numbers holds a value here, or a gap, and some value is there."""
        row, kinds = self._row(line), self._kinds(line)
        return kinds == {"value"} and (self._separator is not None or len(row) == self._width)

    def _kinds(self, line: int) -> set[str]:
        """Whether a line has values, text, both or neither in the columns of numbers."""
        row = self._row(line)
        if not row or _is_comment(row):
            return set()
        cells = [row[place] for place in self._numeric if place < len(row)]
        return {"value" if _stands_for_value(cell) else "text" for cell in cells if cell not in _BLANK}

    def _find_data(self) -> tuple[int, int]:
        """The range of lines from the first row of numbers to the last line with a value among them."""
        lines = range(len(self._lines))
        start = next(filter(self._is_data, lines), None)
        if start is None:
            raise self._error("has no rows of numbers")
        # Between a header and the first clean row, a row with some text in it is still a sample.
        first = start
        for line in filter(self._kinds, reversed(range(start))):
            if "value" not in self._kinds(line) and not _MEASUREMENT.search(self._lines[line]):
                start = first if len(self._row(line)) > self._numeric[-1] else start
                break
            first = line
        last = next(line for line in reversed(lines) if "value" in self._kinds(line))
        if _SUMMARY.match(label := next(filter(None, self._row(last)))):
            raise self._error(f"the row {label!r} looks like a summary, not a sample: remove it", last)
        return start, last + 1

    def _find_headers(self, data: list[list[str]]) -> list[list[str]]:
        """The rows above the numbers that are wide enough to name them."""
        lines = [line.lstrip("".join(_COMMENT)) for line in self._lines[: self._start][-100:]]
        above = [row for row in map(_trimmed, dialect.split(lines, self._separator)) if row]
        if self._separator is None:
            return [row for row in above if len(row) == self._width]
        headers = [row for row in above if len(row) > self._numeric[-1]]
        whole = all(cell.lstrip("-").isdecimal() for row in data for cell in row)
        if self._separator == "," and whole and above and not headers and len(above[-1]) > 1:
            raise self._error(
                "has more cells than the header: a comma seems to mark decimals too", self._start
            )
        return sorted(headers, key=lambda row: -sum(map(bool, row)))

    def _data_rows(self) -> Iterator[tuple[int, list[str]]]:
        lines = self._lines[self._start : self._stop]
        for line, row in enumerate(dialect.split(lines, self._separator), self._start):
            if not "".join(row).strip() or _is_comment(row):
                continue
            shifted = len(row) != self._width and (
                self._separator is None or any(dialect.is_number(cell.strip()) for cell in row[self._width :])
            )
            if shifted:
                raise self._error(f"has {len(row)} cells, but the other rows have {self._width}", line)
            yield line, row

    def _number(self, line: int, row: list[str], place: int, missing: bool) -> float:
        cell = _cell(row, place)
        value = dialect.to_number(cell, self._decimal or ".")
        if (
            value is not None
            and math.isfinite(value)
            and (self._decimal or value == dialect.to_number(cell, ","))
        ):
            return value
        if missing and (cell.lower() in _MISSING or cell.lower().lstrip("+-") == "nan"):
            return math.nan
        name = repr(self.names[place - self._margin])
        if cell.lower() in _MISSING:
            raise self._error(f"{name} has no value", line)
        if not dialect.is_number(cell) or (value is not None and not math.isfinite(value)):
            raise self._error(f"{name} holds {cell!r:.40}, which is not a finite number", line)
        if self._decimal:
            raise self._error(f"{name} holds {cell!r}, but the decimal mark is {self._decimal!r}", line)
        raise self._error(f"{name} holds {cell!r}, which is ambiguous: give --decimal . or --decimal ,", line)


_has_digit = re.compile(r"\d").search


def _sample(lines: list[str]) -> list[str]:
    # The stride is odd, so that an empty line after each row cannot hide them all.
    some = lines[:: len(lines) // (100 * _SAMPLED_LINES) | 1]
    filled = [line for line in some if _has_digit(line) and not line.startswith(_COMMENT)]
    return filled[:: -max(len(filled) // _SAMPLED_LINES, 1)]


def _cell(row: list[str], place: int) -> str:
    return row[place].strip() if place < len(row) else ""


def _trimmed(row: list[str]) -> list[str]:
    row = [cell.strip() for cell in row]
    while row and not row[-1]:
        row.pop()
    return row


def _stands_for_value(cell: str) -> bool:
    return dialect.is_number(cell) or cell.lower() in _MISSING or bool(_VALUE_LIKE.fullmatch(cell))


def _is_comment(row: list[str]) -> bool:
    """A spreadsheet's error, such as #DIV/0!, is a cell."""
    return row[0].startswith(_COMMENT) and not re.fullmatch(_SHEET_ERROR, row[0].strip())


def _numeric_places(row: list[str]) -> tuple[int, ...]:
    return tuple(place for place, cell in enumerate(row) if dialect.is_number(cell))
