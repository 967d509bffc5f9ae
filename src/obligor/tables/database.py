"""A spec's tables in memory, and the steps that apply a frozen schema to them. Nothing here changes a schema."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import polars as pl

from obligor.errors import DataError
from obligor.spec import CASES, DAY, Spec
from obligor.spec.blocks import LookedUp, YearMonth
from obligor.tables.dates import in_zone, zone_of
from obligor.tables.expressions import CUTOFF, evaluate, inputs
from obligor.tables.keys import comparable
from obligor.tables.lookups import one_row_per_key
from obligor.tables.outcomes import lack_outcomes
from obligor.tables.parsing import ColumnParser
from obligor.tables.roles import MADE_TIME, roles, with_inputs
from obligor.tables.schema import Column, Schema
from obligor.tables.strays import bulk_end
from obligor.tables.table import Table, micros, newest_of


@dataclass
class Database:
    spec: Spec
    schema: Schema
    tables: dict[str, Table]
    ids: pl.DataFrame
    """The cases' id columns, exactly as the user wrote them."""
    notes: list[str] = field(default_factory=list)
    covered: np.ndarray | None = None
    """If the histories in memory hold the rows of only some cases, the positions of those cases."""

    @property
    def cases(self) -> Table:
        return self.tables[CASES]

    @property
    def cutoffs(self) -> pl.Series | None:
        return self.cases.columns[self.spec.cases.time] if self.spec.cases.time else None

    def newest(self, name: str) -> pl.Series:
        """Where the bulk of the whole table ends, even if only part is in memory. Empty if no row has a time."""
        table, time = self.tables[name], self.spec.tables[name].time
        if table.whole and isinstance(time, LookedUp):
            return self.tables[time.table].newest(time.column)
        return table.newest(time if isinstance(time, str) else MADE_TIME)

    def stray_dates(self) -> list[str]:
        """Notes that name the dates which the bulk of their column overruled."""
        notes = []
        for name in (name for name in self.tables if name != CASES):
            table, time = self.tables[name], self.spec.tables[name].time
            named = {column: f"column {column!r}" for column in roles(self.spec, name).dates}
            if isinstance(time, YearMonth):
                named[MADE_TIME] = f"columns {time.year!r} and {time.month!r}"
            for column, where in named.items():
                strays = _strays(table, column, is_clock=column in (time, MADE_TIME))
                notes += [
                    f"Table {name!r}, {where}: {count:,} row{'s' * (count > 1)} {what}: "
                    f"{', '.join(found['time'].unique().sort().head(3).dt.to_string('%F %T'))}{', ...' * (count > 3)}"
                    for what, found in strays.items()
                    if (count := int(found["rows"].sum()))
                ]
        return notes

    def with_cases(self, rows: np.ndarray) -> Database:
        """A copy that has only these cases, and the same linked tables."""
        return replace(self, tables=self.tables | {CASES: self.cases.take(rows)}, ids=self.ids[rows], covered=None)


def _strays(table: Table, column: str, *, is_clock: bool) -> dict[str, pl.DataFrame]:
    """For each way of straying from the bulk of a column, the days that do."""
    days, unit = table.by_day(column), table.schema.columns[column].precision
    found = {f"with a date inside a {unit}, where the rest are dated by {unit}": days.filter("finer")}
    if is_clock and len(days):
        times, rows = micros(days["time"]), days["rows"].to_numpy()
        end = newest_of(days["time"], rows)
        found[f"far beyond the table's end on {end.dt.date()[0]}"] = days.filter(times > micros(end)[0])
        found["over 20 years before the rest"] = days.filter(times < -bulk_end(-times, rows) - 20 * 365 * DAY)
    return found


class Typed(NamedTuple):
    """A source's columns in their frozen types, before cleaning, deriving and time zone conversion."""

    columns: Iterable[pl.Series]
    height: int


def source_columns(spec: Spec, schema: Schema, name: str, needed: Collection[str]) -> tuple[list[str], dict[str, str]]:
    """To have the `needed` columns: which columns to read from the source, and the SQL of those to derive."""
    derive = spec.blocks[name].derive
    every = with_inputs(derive, [*needed, *roles(spec, name).structure])
    read = every - {MADE_TIME, *derive}
    derived = {new: sql for new, sql in derive.items() if new in every}
    return [column for column in schema.tables[name].columns if column in read], derived


def with_tables(database: Database, typed: Mapping[str, Typed], needed: Mapping[str, Collection[str]]) -> Database:
    """A copy of the database with these tables added or replaced."""
    return apply_schema(
        database, [_needed_part(database, name, rows, needed[name]) for name, rows in typed.items()], are_parts=True
    )


def on_its_own(database: Database, name: str, typed: Typed, needed: Collection[str]) -> Table:
    """A chunk of one table, after only those steps that need no other rows or tables."""
    table = _needed_part(database, name, typed, needed)
    _derive(database, table)
    if isinstance(database.spec.tables[name].time, YearMonth):
        add_time(database, table)
    return table


def _needed_part(database: Database, name: str, typed: Typed, needed: Collection[str]) -> Table:
    wanted, derive = source_columns(database.spec, database.schema, name, needed)
    table = Table(name, database.schema.tables[name], {}, typed.height, derive)
    add_columns(database.spec, table, (column for column in typed.columns if column.name in wanted))
    return table


def apply_schema(database: Database, tables: list[Table], *, are_parts: bool = False) -> Database:
    """Complete tables that hold only their sources' columns, and return a copy of the database that includes them."""
    added = {table.name: table for table in tables}
    database = replace(database, tables=database.tables | added, notes=list(database.notes))
    for table in tables:
        _derive(database, table)
    for table in tables:  # In a second pass, as a time may be looked up in another table's derived column.
        add_time(database, table)
    finish(database, tables, are_parts=are_parts)
    return database


def _derive(database: Database, table: Table) -> None:
    convert_zones(database, table)
    for name in table.derive:
        add_derived(database, table, evaluate_derived(database, table, name))


def add_columns(spec: Spec, table: Table, columns: Iterable[pl.Series]) -> None:
    """Add typed columns, cleaning those that hold numbers."""
    parser = ColumnParser(table.name, spec.blocks[table.name])
    for typed in columns:
        name = typed.name
        table.columns[name] = parser.clean(typed) if table.schema.columns[name].kind == "number" else typed
        if table.columns[name] is not typed:
            table.uncleaned[name] = typed


def convert_zones(database: Database, table: Table) -> None:
    """Put the table's dates in the model's time zone."""
    for name, column in table.columns.items():
        if (declared := table.schema.columns[name]).kind == "date":
            where = f"table {table.name!r}, column {name!r}"
            table.columns[name] = in_zone(column, database.schema.zone, where, are_days=declared.is_local_day)


def evaluate_derived(database: Database, table: Table, name: str) -> pl.Series:
    """A derived column's values. If it reads dates, the engine evaluates it again per case, with later dates hidden."""
    sql, columns, time = table.derive[name], dict(table.columns), database.spec.cases.time
    if table.name == CASES and time in columns:
        columns.setdefault(CUTOFF, columns[time])
    if CUTOFF in inputs(sql) and CUTOFF not in columns:  # A placeholder: only the type of the result is used.
        columns[CUTOFF] = pl.zeros(table.height, pl.Int64, eager=True).cast(pl.Datetime("us", database.schema.zone))
    return evaluate(sql, columns, table.height).alias(name)


def add_derived(database: Database, table: Table, values: pl.Series) -> None:
    """Add a derived column in its frozen type."""
    name, declared = values.name, table.schema.columns[values.name]
    if declared.kind in ("date", "key"):
        values = ColumnParser(table.name, database.spec.blocks[table.name]).read(values, declared)
    if declared.kind == "date" and not zone_of(values):
        values = in_zone(values, database.schema.zone, name)
    table.columns[name] = values


def add_time(database: Database, table: Table) -> None:
    """Add the time column of a table that is dated by a year and a month, or by a column of another table."""
    if table.name == CASES:
        return
    block, columns = database.spec.tables[table.name], table.columns
    if isinstance(time := block.time, YearMonth):
        year, month = (columns[name].cast(pl.Int64, strict=False) for name in (time.year, time.month))
        digits = (year * 100 + month).alias(f"{year.name} and {month.name}")
        times = ColumnParser(table.name, block).read(digits, Column(kind="date"))
        columns[MADE_TIME] = in_zone(times, database.schema.zone, MADE_TIME)
    elif isinstance(time, LookedUp):
        columns[MADE_TIME] = _looked_up(database.spec, table, database.tables[time.table], time.column)


def _looked_up(spec: Spec, table: Table, other: Table, column: str) -> pl.Series:
    """For each row of `table`, its time in `other`, which is its parent or its child."""
    link = spec.tables[table.name]
    pairs = link.key.items() if other.name == link.parent else [p[::-1] for p in spec.tables[other.name].key.items()]
    theirs, ours = zip(*(comparable(other.columns[a], table.columns[b]) for a, b in pairs), strict=True)
    on = [str(at) for at in range(len(ours))]
    times = pl.DataFrame(dict(zip(on, theirs, strict=True))).with_columns(time=other.columns[column])
    # Where a key has several times, taking the latest may hide a row from a case but never shows one too early.
    latest = times.group_by(on).max()
    return pl.DataFrame(dict(zip(on, ours, strict=True))).join(latest, on=on, how="left", maintain_order="left")["time"]


def finish(database: Database, tables: list[Table], *, are_parts: bool = False) -> None:
    """Merge the repeated keys of lookups, and drop or refuse cases without a cutoff."""
    for table in tables:
        if table.schema.is_lookup:
            keys = list(database.spec.tables[table.name].key.values())
            database.notes += one_row_per_key(table, keys, is_part=are_parts)
    if CASES in database.tables and (cutoffs := database.cutoffs) is not None and cutoffs.has_nulls():
        is_blank = cutoffs.is_null().to_numpy()
        if len(needed := np.flatnonzero(is_blank & ~lack_outcomes(database.cases, database.spec.cases))):
            raise DataError(
                f"table 'cases', column {cutoffs.name!r}, row {needed[0] + 1:,}: "
                "the cutoff is blank; give every case one, or remove the row"
            )
        note = (
            f"Table 'cases' has {is_blank.sum():,} row{'s' * int(is_blank.sum() > 1)} with neither a cutoff nor an "
            f"outcome, left out: the first is row {is_blank.argmax() + 1:,}."
        )
        dated = database.with_cases(np.flatnonzero(~is_blank))
        dated.cases.notes = [*database.cases.notes, note]
        database.tables, database.ids, database.notes = dated.tables, dated.ids, [*database.notes, note]
