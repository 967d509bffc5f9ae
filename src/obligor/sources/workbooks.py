"""Excel sheets."""

import logging
import re
from datetime import date, time
from pathlib import Path
from typing import Any

import polars as pl

from obligor.errors import DataError, did_you_mean, needs_extra
from obligor.sources.headers_footers import Naming, column_names, header_row, only_data

WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_HEAD_ROWS = 100
_DAYS_ZERO = (date(1899, 12, 31), date(1904, 1, 1))

# Without a handler, fastexcel prints a warning for each empty column.
logging.getLogger("fastexcel").addHandler(logging.NullHandler())


def _open(path: Path) -> Any:
    try:
        import fastexcel
    except ImportError:
        raise DataError(needs_extra(f"reading {path.name}", "io")) from None
    try:
        return fastexcel.read_excel(path)
    except fastexcel.FastExcelError as error:
        raise DataError(f"cannot read {path}: {str(error).splitlines()[0]}; save it again as a workbook") from None


def _filled_sheets(book: Any) -> list[str]:
    names: list[str] = book.sheet_names
    return names if len(names) == 1 else [n for n in names if book.load_sheet(n, header_row=None, n_rows=1).width]


def sheets_of(path: Path) -> list[str]:
    return _filled_sheets(_open(path))


def read_sheet(path: Path, sheet: str | None, naming: Naming) -> pl.DataFrame:
    book = _open(path)
    name = next((name for name in book.sheet_names if name.casefold() == (sheet or "").casefold()), None)
    if name is None:
        if len(filled := _filled_sheets(book)) != 1:
            problem = f"has no sheet {sheet!r}" if sheet else "has several sheets"
            raise DataError(
                f'{path} {problem}; name one with sheet = "NAME", or as {path.name}#NAME: '
                f"{did_you_mean(sheet or '', filled)}"
            )
        name = filled[0]
    head = book.load_sheet(name, header_row=None, skip_rows=0, n_rows=_HEAD_ROWS, dtypes="string").to_polars()
    if not any(map(any, rows := [[(cell or "").strip() for cell in row] for row in head.iter_rows()])):
        raise DataError(f"the sheet {name!r} of {path} is empty; it needs at least a header row")
    at = header_row(rows, head.width)
    try:
        header, skip = (given, 0) if (given := naming.given(rows[at], rows[at + 1 :])) else (rows[at], at + 1)
        column_names(header)
        columns = zip(_body(path, book, name, skip, header), header, strict=True)
        frame = pl.DataFrame([_restore_time_of_day(column).alias(title) for column, title in columns if title])
        return only_data(frame, path)
    except DataError:
        raise
    except ValueError as error:
        raise DataError(f"cannot read {path}: {error}") from None


def _body(path: Path, book: Any, sheet: str, skip: int, header: list[str]) -> pl.DataFrame:
    from fastexcel import UnsupportedColumnTypeCombinationError

    try:
        return book.load_sheet(sheet, header_row=None, skip_rows=skip, schema_sample_rows=None).to_polars()
    except UnsupportedColumnTypeCombinationError as error:
        column = re.sub(r"(?s).*__UNNAMED__(\d+).*", lambda at: repr(header[int(at[1])]), str(error))
        raise DataError(
            f"cannot read {path}: the column {column} mixes kinds of cell ({str(error).splitlines()[0]}); "
            "give all its cells one format, and leave unknown ones empty"
        ) from None


def _restore_time_of_day(column: pl.Series) -> pl.Series:
    """Excel stores a time of day on its day zero. Drop that date, as an age computed from it reveals the cutoff."""
    if column.dtype != pl.Datetime or not column.dt.date().is_in(_DAYS_ZERO).all():
        return column
    # A column of only zeros more likely holds unknown dates than midnights.
    return column.dt.time() if (column.dt.time() != time()).any() else column
