"""Parse raw columns into the types that a schema gives them."""

from collections.abc import Mapping
from functools import cached_property

import polars as pl

from obligor.errors import DataError, SpecError
from obligor.sources.frames import Raw, matches
from obligor.spec import DAY, Block
from obligor.tables import numbers
from obligor.tables.dates import parse_dates, wall_clock
from obligor.tables.keys import parse_key
from obligor.tables.schema import Column
from obligor.tables.text import FEW, any_holds, as_text, label, labels, refuse_unread, without_blanks

_NO_ROWS = Raw(pl.DataFrame())


def setting_for[Setting](name: str, settings: Mapping[str, Setting]) -> Setting | None:
    if not settings:
        return None
    return settings.get(name, next((value for pattern, value in settings.items() if matches(name, [pattern])), None))


class ColumnParser:
    """Parses and cleans the columns of one table, following its block of the spec."""

    def __init__(self, table: str, block: Block, raw: Raw = _NO_ROWS) -> None:
        self.table, self.block, self.raw = table, block, raw
        self._missing = {pattern: list(map(label, values)) for pattern, values in block.missing.items()}

    def where(self, name: str) -> str:
        return f"table {self.table!r}, column {name!r}"

    def missing(self, name: str) -> list[str]:
        return [value for pattern, values in self._missing.items() if matches(name, [pattern]) for value in values]

    def spelling(self, name: str, declared: Column) -> str | None:
        return setting_for(name, self.block.dates) or declared.date_spelling

    @cached_property
    def _tables_decimal(self) -> str | None:
        return self.block.decimal or (numbers.decimal_mark(self.raw.frame) if self.raw.separator else None)

    def _decimal(self, text: pl.Series, declared: Column) -> str | None:
        """The decimal mark: from the spec or this file, else as seen at fit, else a dot in a comma-separated file."""
        if self._tables_decimal:
            return self._tables_decimal
        if declared.decimal and (declared.dot_groups or any_holds(text, ",")):
            return declared.decimal
        return "." if self.raw.separator == "," else None

    def read(self, column: pl.Series, declared: Column) -> pl.Series:
        """Parse a column into its frozen type. Numbers still hold their sentinels, and dates keep their own zone."""
        typed = self._typed(column, declared)
        self.check_shares(column, typed, declared)
        if declared.unknown_dates:
            return typed.set(wall_clock(typed).is_in(declared.unknown_dates).fill_null(False), None)
        return typed

    def check_shares(self, column: pl.Series, typed: pl.Series, declared: Column) -> None:
        if largest := declared.largest_share:
            numbers.refuse_lost_percent_signs(
                column, typed, self.where(column.name), largest, self.sentinels(column.name)
            )

    def _typed(self, column: pl.Series, declared: Column) -> pl.Series:
        if declared.kind == "number" and column.dtype == pl.Float64 and not self.block.ordered:
            return column
        name, where, missing = column.name, self.where(column.name), self.missing(column.name)
        if declared.kind == "key":
            key = parse_key(column, where)
            return as_text(key) if declared.is_text else key
        if declared.kind == "date":
            spelling = self.spelling(name, declared)
            return parse_dates(
                column,
                where,
                spelling=spelling,
                missing=missing,
                last_year=declared.last_year,
                has_serials=declared.has_serials,
            )
        if declared.kind == "category":
            text = labels(as_text(column), missing, declared.code_digits, declared.aliases)
            fill = setting_for(name, self.block.fill)
            return text if fill is None else text.fill_null(label(fill))
        if order := setting_for(name, self.block.ordered):
            text = labels(as_text(column), missing)
            if len(places := {label(value): at for at, value in enumerate(order)}) < len(order):
                raise SpecError(f"{where}: `ordered` lists a value twice; give each one place")
            ranks = text.replace_strict(places, default=None, return_dtype=pl.Float64)
            refuse_unread(text, ranks, where, "in the declared order", "add it to `ordered` or `missing`")
            return ranks
        if column.dtype == pl.Duration:
            return column.dt.total_microseconds() / DAY
        if column.dtype == pl.Time:
            return column.to_physical() / 3.6e12  # Hours since midnight.
        if column.dtype == pl.Float32 and declared.widens:
            return numbers.widened(column)
        if column.dtype.is_numeric() or column.dtype == pl.Null or (column.dtype == pl.Boolean and declared.is_flag):
            return column.cast(pl.Float64)
        if declared.inside_text:
            text = without_blanks(column, missing)
            if declared.unit:
                numbers.refuse_other_units(text, where, declared.unit, is_strict=declared.refuses_other_text)
            return numbers.first_number(text, declared.decimal, declared.bounds)
        words = [value for value in missing if not _is_number(value)]
        decimal = self._decimal(text := as_text(column), declared)
        is_safe = self.raw.separator != ";" or decimal == "."  # Files with semicolons often mark thousands with a dot.
        return numbers.parse_numbers(text, where, declared, missing=words, decimal=decimal, plain_is_safe=is_safe)

    def sentinels(self, name: str) -> list[float]:
        return [float(value) for value in self.missing(name) if _is_number(value)]

    def clean(self, column: pl.Series) -> pl.Series:
        """Apply the block's sentinels, range, rounding and fill to a column of numbers."""
        name, block = column.name, self.block
        for value in self.sentinels(name):
            if value in column.to_list() if len(column) < FEW else (column == value).any():
                column = column.set((column == value).fill_null(False), None)
        if valid := setting_for(name, block.ranges):
            column = column.set(~column.is_between(*valid).fill_null(True), None)
        if step := setting_for(name, block.round):
            column = (column / step + 1e-9).floor() * step
        if (fill := setting_for(name, block.fill)) is not None:
            if not _is_number(str(fill)):
                raise DataError(f"{self.where(name)} holds numbers, so its `fill` must be one too, not {fill!r}")
            column = column.fill_nan(None).fill_null(float(fill))
        return column


def _is_number(text: str) -> bool:
    return text.lstrip("-").replace(".", "", 1).isdecimal()
