"""From a sheet of an Excel workbook to rows of cells, written as a text file would have them."""

import datetime
import io
from pathlib import Path
from xml.etree.ElementTree import ParseError
from zipfile import BadZipFile, ZipFile

lazy from openpyxl import load_workbook
lazy from openpyxl.cell.read_only import ReadOnlyCell
lazy from openpyxl.utils.datetime import to_excel

from xmsejax.readers.text import Row, is_number, sample, trimmed

UNCALCULATED = "#UNCALCULATED!"


def read_rows(path: Path, decimal: str | None, sheet: str | None) -> list[Row]:
    """The filled rows of the sheet with this name, or else of the only one with a table of numbers."""
    try:
        sheets = _read_sheets(io.BytesIO(path.read_bytes()), decimal or ".")
    except (BadZipFile, KeyError, ParseError, OSError) as error:
        raise ValueError(f"{path} is not a readable xlsx workbook: {error}") from None
    if sheet is None:
        counts = {name: sum(any(map(is_number, row)) for _, row in sample(sheets[name])) for name in sheets}
        names = [name for name in sheets if counts[name] > 2] or [max(sheets, key=counts.__getitem__)]
    else:
        names = [name for name in sheets if name.casefold() == sheet.casefold()]
    if len(names) != 1:
        problem = "has numbers on several sheets" if names else f"has no sheet {sheet!r}"
        raise ValueError(f"{path} {problem}: give --sheet, one of {', '.join(map(repr, names or sheets))}")
    return sheets[names[0]]


def _read_sheets(file: io.BytesIO, decimal: str) -> dict[str, list[Row]]:
    # A program that cannot calculate stores no result, or else a zero and this request.
    placeholders = (None, 0) if b'fullCalcOnLoad="1"' in ZipFile(file).read("xl/workbook.xml") else (None,)
    results, formulas = (load_workbook(file, read_only=True, data_only=only) for only in (True, False))

    def as_text(cell: ReadOnlyCell, source: ReadOnlyCell) -> str:
        if source.data_type == "f" and cell.data_type == "n" and cell.value in placeholders:
            return UNCALCULATED
        match value := cell.value:
            case bool() | float():
                return repr(float(value)).replace(".", decimal)
            case datetime.datetime() if value.year > results.epoch.year + 1:
                return value.isoformat()
            # Elapsed times past 24 hours come as dates just after the workbook's epoch.
            case datetime.datetime() | datetime.time() | datetime.timedelta():
                minutes, seconds = divmod(round(86400 * to_excel(value, results.epoch), 6), 60)
                return f"{minutes // 60:.0f}:{minutes % 60:02.0f}:{seconds:09.6f}"
        return "" if value is None else str(value)

    sheets = {}
    for sheet, sources in zip(results.worksheets, formulas.worksheets, strict=True):
        # Some programs state a sheet's size wrongly.
        sheet.reset_dimensions()
        sources.reset_dimensions()
        rows = (trimmed(map(as_text, *pair, strict=True)) for pair in zip(sheet, sources, strict=True))
        sheets[sheet.title] = [(number, row) for number, row in enumerate(rows, 1) if row]
    return sheets
