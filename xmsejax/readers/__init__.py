"""Numbers from users' files."""

from pathlib import Path

from xmsejax.readers.columns import Columns
from xmsejax.readers.matlab import MatFile
from xmsejax.readers.table import Table


def open_table(path: Path, decimal: str | None = None, sheet: str | None = None) -> Columns:
    """The columns of an xlsx workbook, a MATLAB file or, under any other suffix, a text table."""
    if (suffix := path.suffix.lower()) in (".xls", ".ods"):
        raise ValueError(f"{path} is in a format that cannot be read: save it as xlsx or CSV")
    if sheet is not None and not suffix.startswith(".xls"):
        raise ValueError(f"{path} is no xlsx workbook, so it has no sheet {sheet!r}")
    return MatFile(path) if suffix == ".mat" else Table(path, decimal, sheet)
