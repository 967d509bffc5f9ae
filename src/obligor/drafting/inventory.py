"""Find the tables in a folder, and read a sample of each."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from obligor.drafting.names import names_code, names_date, names_id, names_no_table, names_scoring, subject, words
from obligor.errors import DataError
from obligor.execution.progress import step
from obligor.sources.frames import Raw, concat, fold
from obligor.sources.pieces import ENDINGS, columns_of, files_of, pieces_of
from obligor.sources.shards import shard_order
from obligor.sources.sql import is_sqlite, sqlite_tables
from obligor.sources.workbooks import WORKBOOKS, sheets_of
from obligor.spec import CASES, Block
from obligor.spec.reading import Reading
from obligor.tables.centuries import last_year_of, may_move
from obligor.tables.dates import EXCEL, are_dates
from obligor.tables.keys import parse_key
from obligor.tables.kinds import infer_column
from obligor.tables.parsing import ColumnParser
from obligor.tables.schema import Column
from obligor.tables.text import as_text

_CHUNK_BYTES = 1 << 27
_MOST_CELLS = 40_000_000
_DEEPEST = 4
_DIGIT_SPELLINGS = {6: ["%y%m%d", "%Y%m", "%d%m%y"], 8: ["%Y%m%d", "%d%m%Y", "%m%d%Y"]}
_EPOCH_SECONDS = (631_152_000, 2_524_608_000)  # 1990 to 2050.
_SERIALS = (29_221, 54_789)  # 1980 to 2050.
_DAY_OR_MONTH_FIRST = ["%d/%m/%Y", "%m/%d/%Y"]


@dataclass(eq=False)
class TableSample:
    """A table that was found, with the types that can be inferred without a spec."""

    name: str
    reading: Reading
    raw: Raw
    """All its rows, or for a large table, blocks of rows spread across it."""
    height: int
    numbers: dict[str, pl.Series] = field(default_factory=dict)
    dates: dict[str, pl.Series] = field(default_factory=dict)
    spellings: dict[str, list[str]] = field(default_factory=dict)
    """For dates whose format must be declared, the formats that fit every value."""
    unreadable: list[str] = field(default_factory=list)
    subjects: set[str] = field(default_factory=set)
    """What the other tables' keys identify, such as "loan". A column with such a name may be a foreign key."""
    _uniques: dict[tuple[str, ...], bool] = field(default_factory=dict)
    _keys: dict[str, pl.Series | None] = field(default_factory=dict)

    @property
    def columns(self) -> list[str]:
        return self.raw.frame.columns

    @cached_property
    def header(self) -> set[str]:
        """The column names, ignoring letter case and spacing."""
        return set(map(fold, self.columns))

    @property
    def is_whole(self) -> bool:
        return self.raw.frame.height == self.height

    def key(self, name: str) -> pl.Series | None:
        """A column parsed as a key, or None if it cannot be one."""
        if name not in self._keys:
            self._keys[name], numbers = None, self.numbers.get(name)
            has_fractions = numbers is not None and (numbers % 1 > 0).any()
            if name not in self.dates and name not in self.unreadable and not has_fractions:
                with suppress(DataError):
                    self._keys[name] = parse_key(self.raw.frame.get_column(name), name)
        return self._keys[name]

    @cached_property
    def own_keys(self) -> list[str]:
        """The columns that look like keys: by their name, or as a first column that never repeats."""
        first = self.columns[0]
        key, numbers = self.key(first), self.numbers.get(first)
        is_serial = key is not None and key.drop_nulls().n_unique() == self.raw.frame.height
        if is_serial and numbers is not None:  # Amounts may never repeat either, but they are neither sorted nor dense.
            is_serial = numbers.is_sorted() or bool(np.ptp(numbers.to_numpy()) < 3 * len(numbers))
        return [name for name in self.columns if names_id(name) or names_code(name) or (name == first and is_serial)]

    @cached_property
    def distinct(self) -> dict[str, pl.Series]:
        """The distinct values of each possible key: its own keys, and columns named like another table's keys."""
        names = [name for name in self.columns if name in self.own_keys or subject(name) in self.subjects]
        found = {name: key.drop_nulls().unique() for name in names if (key := self.key(name)) is not None}
        return {name: values for name, values in found.items() if len(values) > 1}

    def is_unique(self, *names: str) -> bool:
        """Whether these columns identify a row, allowing for a few duplicates."""
        if names not in self._uniques:
            rows = self.raw.frame.select(pl.selectors.by_name(names)).drop_nulls()
            self._uniques[names] = rows.n_unique() >= 0.98 * rows.height > 0
        return self._uniques[names]


def take_inventory(source: Any) -> tuple[list[TableSample], dict[str, str]]:
    """The tables of a folder, a file or a frame, and the files that were left out, with the reason."""
    found: list[TableSample] = []
    left_out: dict[str, str] = {}
    is_path = isinstance(source, Path)
    for name, reading in _readings(source, left_out) if is_path else [(CASES, Reading(source=source))]:
        step(f"Reading {name}")
        while name in [table.name for table in found]:
            name += "_2"
        try:
            found.append(_read_sample(name, reading))
        except DataError as error:
            if not is_path or source.is_file():
                raise
            left_out[name] = str(error)
    for table in found:
        table.subjects = {subject(key) for other in found if other is not table for key in other.own_keys} - {""}
    return found, left_out


def _readings(path: Path, left_out: dict[str, str], depth: int = 0) -> Iterator[tuple[str, Reading]]:
    if not path.is_dir():
        yield from _tables_in(files_of(str(path))[0])
        return
    entries = [entry for entry in sorted(path.iterdir()) if entry.name[0] not in "._~"]
    headers: dict[Path, frozenset[str]] = {}
    for entry in entries:
        try:
            if entry.is_dir():
                if _is_one_table(entry):
                    yield _name_for(entry.name), Reading(source=entry)
                elif depth < _DEEPEST and not {"manifest.json", "pyvenv.cfg"} & {*os.listdir(entry)}:  # noqa: PTH208
                    prefix = f"{_name_for(entry.name)}_" if names_scoring(entry.name) else ""
                    yield from ((prefix + name, each) for name, each in _readings(entry, left_out, depth + 1))
            elif not entry.is_file() or (entry.suffix.lower() not in ENDINGS and not is_sqlite(entry)):
                continue
            elif names_no_table(entry.name):
                left_out[entry.name] = "by its name, it describes the data or holds results"
            elif len(within := list(_tables_in(entry))) > 1 or is_sqlite(entry):
                yield from within
            else:
                header = frozenset(map(fold, columns_of(within[0][1])))
                if "probability" in header and "scores" in entry.name:
                    left_out[entry.name] = "it holds results"
                else:
                    headers[entry] = header
        except (DataError, OSError) as error:
            left_out[entry.name] = str(error)
    for files in _shards(headers):
        if len(files) > 1 and (pattern := _glob_for(files)):
            yield _name_for(pattern.split("*")[0].removesuffix("[0-9]")), Reading(source=path / pattern)
        else:
            yield from (each for file in files for each in _tables_in(file))


def _shards(headers: dict[Path, frozenset[str]]) -> list[list[Path]]:
    """Group the files whose names differ only in digits, and whose columns are equal or grow from each to the next."""
    groups: list[list[Path]] = []
    for template in dict.fromkeys(_name_template(file.name) for file in headers):
        files = sorted((file for file in headers if _name_template(file.name) == template), key=shard_order)
        own = [headers[file] for file in files]
        if all(one <= later for one, later in pairwise(own)) and len(own[0]) > len(own[-1]) / 2:
            groups.append(files)
        else:
            groups += [[file for file in files if headers[file] == header] for header in dict.fromkeys(own)]
    return groups


def _tables_in(file: Path) -> Iterator[tuple[str, Reading]]:
    if is_sqlite(file):
        yield from ((_name_for(name), Reading(source=file, table=name)) for name in sqlite_tables(file))
    elif file.suffix.lower() in WORKBOOKS and len(sheets := sheets_of(file)) > 1:
        yield from ((_name_for(name), Reading(source=file, sheet=name)) for name in sheets)
    else:
        yield _name_for(file.name), Reading(source=file)


def _name_for(name: str) -> str:
    return words(name.partition(".")[0]) or "table"


def are_mismatched_shards(one: TableSample, other: TableSample) -> bool:
    """Whether two tables are shards of one table with different columns, as when a later year dropped one."""
    is_alike = len(one.header & other.header) >= 0.75 * len(one.header | other.header)
    return one is not other and is_alike and _name_template(one.name) == _name_template(other.name)


def _name_template(name: str) -> str:
    """A name with its numbers and UUIDs replaced by `#`, so that the shards of one table give the same result."""
    return re.sub(r"[0-9a-f]{8}-[-0-9a-f]{27}|[0-9a-f]{32}|\d+", "#", name)


def _is_one_table(folder: Path) -> bool:
    entries = [entry for entry in folder.iterdir() if entry.name[0] not in "._"]
    if not any(entry.suffix.lower() in ENDINGS or "=" in entry.name for entry in entries):
        return False
    is_partitioned = all("=" in entry.name and entry.is_dir() for entry in entries)
    return is_partitioned or (
        len({_name_template(entry.name) for entry in entries}) == 1 and "#" in _name_template(entries[0].name)
    )


def _glob_for(files: list[Path]) -> str | None:
    """A glob that matches exactly these files, if there is one."""
    start = re.sub(r"\d+$", "", os.path.commonprefix([file.name for file in files]))  # noqa: RUF071
    patterns = (start + middle + "".join(files[0].suffixes) for middle in ("*", "[0-9]*"))
    return next((pattern for pattern in patterns if set(files[0].parent.glob(pattern)) == set(files)), None)


def _read_sample(name: str, reading: Reading) -> TableSample:
    parts: list[pl.DataFrame] = []
    height, separator = 0, None
    for raw in (raw for piece in pieces_of(reading, _CHUNK_BYTES) for raw in piece.read(None, (), _CHUNK_BYTES)):
        height, separator = height + raw.frame.height, raw.separator
        parts.append(raw.frame)
        if sum(part.height for part in parts) * raw.frame.width > _MOST_CELLS:
            kept = _MOST_CELLS // raw.frame.width // len(parts)
            parts = [part[pl.int_range(min(kept, part.height), eager=True)] for part in parts]
    if not height:
        raise DataError(f"{reading.source if isinstance(reading.source, str) else 'the frame'} has no rows")
    table = TableSample(name, reading, Raw(concat(parts), separator), height)
    for column in table.raw.frame:
        _parse_column(table, column)
    return table


def _parse_column(table: TableSample, column: pl.Series) -> None:
    name, parser = column.name, ColumnParser(table.name, Block(), table.raw)
    try:
        declared = infer_column(parser, column)
    except DataError:
        table.unreadable.append(name)
        return
    # Cells that are no dates are left out, so that they do not change the draft. The fit names them.
    spellings = {} if declared.kind == "date" else _digit_spellings(column)
    if declared.kind == "date":
        distinct = as_text(column.unique()).drop_nulls() if column.dtype == pl.String else None
        if distinct is not None:
            column = column.set(column.is_in(distinct.filter(~are_dates(distinct.str.strip_chars())).implode()), None)
        try:
            table.dates[name] = _read_dates(parser, column, declared)
        except DataError as error:
            spellings = dict.fromkeys(_DAY_OR_MONTH_FIRST if "day first or month first" in str(error) else [], column)
    for spelling, cells in spellings.items():
        with suppress(DataError):
            table.dates.setdefault(name, _read_dates(parser, cells, Column(kind="date", date_spelling=spelling)))
            table.spellings.setdefault(name, []).append(spelling)
    if name in table.dates:  # Only the rough order of dates matters here, so zones are dropped.
        table.dates[name] = table.dates[name].dt.replace_time_zone(None)
    elif declared.kind == "number":
        with suppress(DataError):  # The fit will name the row and the remedy.
            table.numbers[name] = parser.read(column, declared)


def _read_dates(parser: ColumnParser, column: pl.Series, declared: Column) -> pl.Series:
    times = parser.read(column, declared)
    declared.last_year = last_year_of(times, date.today().year)
    return parser.read(column, declared) if may_move(times, declared.last_year) else times


def _digit_spellings(column: pl.Series) -> dict[str, pl.Series]:
    """The date formats that fit nearly all of a column of plain digits, such as 930101, each with the cells it fits."""
    if column.dtype != pl.String and not column.dtype.is_numeric():
        return {}
    is_named, head = names_date(column.name), as_text(column.head(100).drop_nulls())
    if not is_named and head.str.contains(r"^(19|20)\d{4}(\d\d)?$").sum() < 0.95 * len(head):
        return {}
    text = as_text(column)
    digits = text.str.replace(r"[ T]\d\d:.*", "")
    # Unless the name suggests a date, require more than 12 distinct values to rule out chance.
    if digits.drop_nulls().n_unique() < (1 if is_named else 13):
        return {}
    width = 8 if (digits.str.len_bytes() > 6).sum() > digits.count() / 2 else 6

    def fits(spelling: str) -> pl.Series:
        if spelling in ("%s", EXCEL):
            counts = text.str.replace(r"^([0-9]{9,10})[0-9]{3}$", "$1").cast(pl.Float64, strict=False)
            return counts.is_between(*(_SERIALS if spelling == EXCEL else _EPOCH_SECONDS))
        day, day_spelling = ("", "") if "%d" in spelling else ("-01", "-%d")  # Polars needs a day.
        days = (digits.str.zfill(width) + day).str.to_date(spelling + day_spelling, strict=False)
        return digits.str.contains(r"^\d{5,8}$") & days.dt.year().is_between(1900, 2100)

    def fitting(spellings: list[str]) -> dict[str, pl.Series]:
        kept = {each: text.set(~fits(each).fill_null(False), None) for each in spellings}
        return {each: cells for each, cells in kept.items() if cells.count() >= 0.99 * text.count()}

    found = fitting([each for each in _DIGIT_SPELLINGS[width] if is_named or each.startswith("%Y")])
    return found or fitting(["%s", EXCEL] if is_named else [])
