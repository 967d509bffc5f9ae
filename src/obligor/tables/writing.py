"""Write results in the format that a file's ending names."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import polars as pl

from obligor.errors import DataError, did_you_mean
from obligor.tables.delimited import OPENERS

_EXCEL_ROWS = 1_048_575


def _write_text(frame: pl.DataFrame, path: Path, separator: str = ",", suffix: str = "") -> None:
    # A spreadsheet would run a cell that starts like a formula. A leading apostrophe keeps it text.
    formula = r"^([=@\t\r]|[-+].*[^\d\s.,eE+-])"
    names = pl.Series(frame.columns).str.replace(formula, "'$1")
    safe = frame.with_columns(pl.col(pl.String, pl.Enum).cast(pl.String).str.replace(formula, "'$1"))
    with OPENERS.get(suffix, open)(path, "wb") as file:
        safe.rename(dict(zip(frame.columns, names, strict=True))).write_csv(file, separator=separator)


def write_workbook(sheets: dict[str, pl.DataFrame], path: Path | BinaryIO) -> None:
    import xlsxwriter

    options = {"strings_to_formulas": False, "strings_to_urls": False, "remove_timezone": True}
    with xlsxwriter.Workbook(path, options | {"default_date_format": "yyyy-mm-dd hh:mm"}) as workbook:
        bold = workbook.add_format({"bold": True})
        for title, frame in sheets.items():
            if frame.height > _EXCEL_ROWS:
                raise DataError(f"{frame.height:,} rows do not fit in an Excel sheet; write .csv or .parquet")
            # Excel keeps 15 digits, so longer ids go in as text.
            long = [
                c.cast(pl.String) for c in frame if c.dtype.is_integer() and (c.cast(pl.Float64).abs() >= 1e15).any()
            ]
            real = [c.set(~c.is_finite().fill_null(True), None) for c in frame if c.dtype.is_float()]
            sheet = workbook.add_worksheet(title[:31])
            sheet.write_row(0, 0, frame.columns, bold)
            sheet.set_column(0, frame.width, 18)
            sheet.freeze_panes(1, 0)
            for at, row in enumerate(frame.with_columns(*long, *real).iter_rows(), 1):
                for column, value in enumerate(row):
                    (sheet.write_string if isinstance(value, str) else sheet.write)(at, column, value)


_WRITERS: dict[str, Callable[[pl.DataFrame, Path], object]] = {
    ".csv": _write_text,
    ".csv.gz": lambda frame, path: _write_text(frame, path, suffix=".gz"),
    ".tsv": lambda frame, path: _write_text(frame, path, "\t"),
    ".parquet": pl.DataFrame.write_parquet,
    ".arrow": pl.DataFrame.write_ipc,
    ".feather": pl.DataFrame.write_ipc,
    ".jsonl": pl.DataFrame.write_ndjson,
    ".json": pl.DataFrame.write_json,
    ".xlsx": lambda frame, path: write_workbook({"Sheet1": frame}, path),
}


def writer_for(path: Path) -> Callable[[pl.DataFrame], None]:
    """Check the ending now, before the work, and return what writes the file."""
    ending = next((ending for ending in _WRITERS if path.name.lower().endswith(ending)), None)
    if ending is None:
        raise DataError(f"cannot write {path}: unknown ending; {did_you_mean(path.suffix, _WRITERS)}")

    def write(frame: pl.DataFrame) -> None:
        with replacing(path) as draft:
            _WRITERS[ending](frame, draft)

    return write


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a draft path that takes the file's place only once it is whole."""
    draft = path.with_name(f".{path.name}.{os.getpid()}.draft")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield draft
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise DataError(f"cannot write {path}: {error.strerror or error}") from None
