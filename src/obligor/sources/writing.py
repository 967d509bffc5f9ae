"""Write results in the format that a file's ending names."""

import io
import tempfile
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain
from pathlib import Path

import polars as pl
from polars.io.plugins import register_io_source

from obligor.errors import DataError, did_you_mean
from obligor.execution.files import DRAFT_PREFIX, replacing
from obligor.sources.delimited import OPENERS
from obligor.sources.outputs import check_output
from obligor.spec.addresses import refuse_password

_EXCEL_ROWS = 1_048_575


Frames = Iterator[pl.DataFrame]


def _write_text(frames: Frames, path: Path, separator: str = ",", suffix: str = "") -> None:
    # A spreadsheet would run a cell that starts like a formula. A leading apostrophe keeps it text.
    formula = r"^([=@\t\r]|[-+].*[^\d\s.,eE+-])"
    with OPENERS.get(suffix, open)(path, "wb") as file:
        for at, frame in enumerate(frames):
            names = dict(zip(frame.columns, pl.Series(frame.columns).str.replace(formula, "'$1"), strict=True))
            safe = frame.with_columns(pl.col(pl.String, pl.Enum).cast(pl.String).str.replace(formula, "'$1"))
            safe.rename(names).write_csv(file, separator=separator, include_header=not at)


def _write_lines(frames: Frames, path: Path) -> None:
    with path.open("wb") as file:
        for frame in frames:
            frame.write_ndjson(file)


def _write_columnar(frames: Frames, path: Path, is_parquet: bool) -> None:
    """Polars cannot add to these files, so several frames wait on disk until it can stream them all."""
    first, second = next(frames), next(frames, None)
    if second is None:
        _write(first.write_parquet if is_parquet else first.write_ipc, path)
        return
    with tempfile.TemporaryDirectory(prefix=DRAFT_PREFIX, dir=path.parent) as folder:
        parts = []
        for at, frame in enumerate(chain([first, second], frames)):
            _write(partial(frame.write_ipc, compression="lz4"), part := Path(folder, str(at)))
            parts.append(part)
        # One part at a time: given them all, Polars reads far ahead.
        rows = register_io_source(lambda *_: (pl.read_ipc(part.read_bytes()) for part in parts), schema=first.schema)
        _write(partial(rows.sink_parquet, row_group_size=first.height) if is_parquet else rows.sink_ipc, path)


def _write(write: Callable[[Path], object], path: Path) -> None:
    """Polars reports some of the system's errors as its own."""
    try:
        write(path)
    except pl.exceptions.PolarsError as error:
        raise OSError(str(error).splitlines()[0]) from None


def workbook_of(sheets: dict[str, pl.DataFrame]) -> bytes:
    import xlsxwriter

    options = {"strings_to_formulas": False, "strings_to_urls": False, "remove_timezone": True, "in_memory": True}
    with xlsxwriter.Workbook(
        content := io.BytesIO(), options | {"default_date_format": "yyyy-mm-dd hh:mm"}
    ) as workbook:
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
    return content.getvalue()


_WRITERS: dict[str, Callable[[Frames, Path], object]] = {
    ".csv": _write_text,
    ".csv.gz": partial(_write_text, suffix=".gz"),
    ".tsv": partial(_write_text, separator="\t"),
    ".parquet": partial(_write_columnar, is_parquet=True),
    ".arrow": partial(_write_columnar, is_parquet=False),
    ".feather": partial(_write_columnar, is_parquet=False),
    ".jsonl": _write_lines,
    ".json": lambda frames, path: _write(pl.concat(frames).write_json, path),
    ".xlsx": lambda frames, path: path.write_bytes(workbook_of({"Sheet1": pl.concat(frames)})),
}


def writer_for(path: Path, inputs: Iterable[str] = ()) -> Callable[[pl.DataFrame | Iterable[pl.DataFrame]], int]:
    """Check the output now, before the work. Returns what writes a frame, or several in turn, and counts the rows."""
    ending = next((ending for ending in _WRITERS if path.name.lower().endswith(ending)), None)
    if ending is None:
        refuse_password(path)
        raise DataError(f"cannot write {path}: unknown ending; {did_you_mean(path.suffix, _WRITERS)}")
    check_output(path, inputs)

    def write(frames: pl.DataFrame | Iterable[pl.DataFrame]) -> int:
        heights = []

        def counted() -> Frames:
            for frame in [frames] if isinstance(frames, pl.DataFrame) else frames:
                heights.append(frame.height)
                yield frame

        with replacing(path) as draft:
            _WRITERS[ending](counted(), draft)
        return sum(heights)

    return write
