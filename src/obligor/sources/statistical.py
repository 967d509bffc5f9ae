"""SAS, Stata and SPSS files."""

import re
import struct
from collections.abc import Callable, Iterator, Mapping
from datetime import datetime
from pathlib import Path
from typing import Any

import polars as pl

from obligor.errors import DataError, needs_extra
from obligor.execution.progress import notice
from obligor.sources.frames import batches, exactly, rows_in

STATISTICAL = (".sas7bdat", ".xpt", ".dta", ".sav", ".zsav")
_TRANSPORT_RECORD = 80
_STATA_BYTES = 1 << 27  # Read at a time, as every column is decoded before the wanted ones are picked.
# For each date display format: its epoch, the seconds in one unit, and the resulting type.
_DATE_FORMATS: dict[str, tuple[datetime, float, pl.DataType]] = {
    r"%-?t?d.*|[EB]8601DA\d*|NLDATE.*|EURDF(DD|DE|MY|WDX|WKX)\d*": (datetime(1960, 1, 1), 86_400, pl.Date()),
    r"%-?t[cC][HhMmSsAaPp:._]+": (datetime(1960, 1, 1), 0.001, pl.Time()),
    r"%-?t[cC].*": (datetime(1960, 1, 1), 0.001, pl.Datetime("us")),
    r"NLDATM.*|EURDFDT.*": (datetime(1960, 1, 1), 1, pl.Datetime("us")),
    r"28|29|30": (datetime(1582, 10, 14), 1, pl.Date()),  # SPSS's MOYR, QYR and WKYR.
}


def read_statistical(file: Path, is_wanted: Callable[[str], bool], size: int | None) -> Iterator[pl.DataFrame]:
    try:
        from polars_readstat import ScanReadstat
    except ImportError:
        raise DataError(needs_extra(f"reading {file.name}", "io")) from None
    reader = ScanReadstat(str(file), missing_string_as_null=True, preserve_order=True)
    _check_length(file, reader.metadata)
    # SPSS gives its formats numbers, not names.
    formats = dict(reader.metadata_df.select("name", pl.coalesce("format", pl.col("format_type").cast(str))).rows())
    if file.suffix.lower() == ".dta":
        parts = _read_stata(file, list(filter(is_wanted, formats)), reader.metadata, size)
    else:
        parts = batches(reader.df, is_wanted, size)
    garbled: set[str] = set()
    for part in parts:
        for column in part:
            if column.dtype == pl.String and column.name not in garbled and column.str.contains("\ufffd").any():
                garbled.add(column.name)
                notice(f"{file}, column {column.name!r}: some letters cannot be read; save the file in UTF-8")
        yield part.with_columns(by_display_format(column, formats.get(column.name) or "") for column in part)


def _check_length(file: Path, metadata: Mapping[str, Any]) -> None:
    """Detect a truncated SAS file, for which the reader would silently return only the remaining rows."""
    ending, length = file.suffix.lower(), file.stat().st_size
    if ending == ".sas7bdat" and length < metadata["header_length"] + metadata["page_count"] * metadata["page_size"]:
        raise DataError(f"cannot read {file}: it is shorter than its header says; copy or export it again")
    if ending == ".xpt" and length % _TRANSPORT_RECORD:  # The format has no row count to check.
        raise DataError(f"cannot read {file}: it ends inside a record, so it is cut off; copy or export it again")


def _read_stata(file: Path, names: list[str], metadata: Mapping[str, Any], size: int | None) -> Iterator[pl.DataFrame]:
    """Read with pandas, as polars-readstat truncates accented text before Stata 14 and loses most kinds of date."""
    import pandas

    # pandas decodes those older files as Latin-1, which turns these Windows-1252 letters into control codes.
    codes = bytes(range(0x80, 0xA0))
    letters = list(codes.decode("latin-1")), list(codes.decode("cp1252", "replace"))
    text = pl.col(pl.String).replace("", None)
    text = text.str.replace_many(*letters) if metadata["version"] < 118 else text
    count = metadata["row_count"]
    rows = min(count, rows_in(size or _STATA_BYTES, len(metadata["variables"])))
    try:
        with pandas.read_stata(file, convert_dates=False, convert_categoricals=False, iterator=True) as reader:
            for _ in range(0, count, rows) if count else [0]:
                yield pl.from_pandas(reader.read(rows)).select(exactly(names)).with_columns(text)
    except (ValueError, struct.error, StopIteration) as error:
        raise DataError(f"cannot read {file}: it is damaged or cut short ({error}); export it again") from None


def by_display_format(column: pl.Series, shown: str) -> pl.Series:
    """Convert numbers to dates or times if their display format says so. These files store dates as plain counts."""
    if not column.dtype.is_numeric():
        return column
    if re.fullmatch("%-?tm.*", shown):
        months = pl.lit(column).cast(pl.Int64, strict=False)
        return pl.select(pl.date(1960 + months // 12, months % 12 + 1, 1).alias(column.name)).to_series()
    for pattern, (origin, seconds, kind) in _DATE_FORMATS.items():
        if re.fullmatch(pattern, shown):
            since = (column.cast(pl.Float64) * (seconds * 1e6)).round().cast(pl.Int64, strict=False)
            return (since.cast(pl.Duration("us")) + origin).cast(kind)
    return column
