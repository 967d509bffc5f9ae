"""All of a spec's tables: cleaned, derived from, dated and ready for the engine."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import polars as pl

from obligor.errors import DataError
from obligor.sources.frames import Raw
from obligor.spec import CASES, Spec
from obligor.spec.blocks import LookedUp, YearMonth
from obligor.tables.dates import in_zone, precision_of, zone_of
from obligor.tables.expressions import CUTOFF, evaluate, inputs
from obligor.tables.inference import code_digits
from obligor.tables.keys import comparable, zeros_matter
from obligor.tables.lookups import is_lookup, one_row_per_key
from obligor.tables.parsing import ColumnParser, matches
from obligor.tables.roles import MADE_TIME, roles, time_column, with_inputs
from obligor.tables.schema import Column, Kind, Schema
from obligor.tables.table import Table
from obligor.tables.text import as_text

_NO_ROWS = Raw(pl.DataFrame())


@dataclass
class Database:
    spec: Spec
    schema: Schema
    tables: dict[str, Table]
    ids: pl.DataFrame
    """The cases' id columns as the user spelled them."""
    notes: list[str] = field(default_factory=list)
    covered: np.ndarray | None = None
    """Where a history holds the rows of only some cases: those cases."""

    @property
    def cases(self) -> Table:
        return self.tables[CASES]

    @property
    def cutoffs(self) -> pl.Series | None:
        return self.cases.columns[self.spec.cases.time] if self.spec.cases.time else None

    def newest(self, name: str) -> pl.Series:
        """A dated table's latest time, if it has any, also where only some of its rows are here."""
        table, time = self.tables[name], self.spec.tables[name].time
        if table.whole and isinstance(time, LookedUp):
            return self.tables[time.table].newest(time.column)
        return table.newest(time if isinstance(time, str) else MADE_TIME)

    def with_cases(self, rows: np.ndarray) -> Database:
        """The same tables with only these cases."""
        return Database(
            self.spec, self.schema, self.tables | {CASES: self.cases.take(rows)}, self.ids[rows], self.notes
        )


class Typed(NamedTuple):
    """A source's columns in their frozen types, but not yet cleaned, derived from or put on the model's clock."""

    columns: Iterable[pl.Series]
    height: int


def with_tables(database: Database, typed: Mapping[str, Typed], needed: Mapping[str, Collection[str]]) -> Database:
    """The database with these tables added or replaced."""
    tables = {name: _table(database, name, rows, needed[name]) for name, rows in typed.items()}
    extended = replace(database, tables=database.tables | tables, notes=list(database.notes))
    finish(extended, list(tables.values()), is_learning=False)
    return extended


def on_its_own(database: Database, name: str, typed: Typed, needed: Collection[str]) -> Table:
    """A run of a table's rows, with all that follows from each row alone."""
    table = _table(database, name, typed, needed)
    _derive(database, table, is_learning=False)
    if isinstance(database.spec.tables[name].time, YearMonth):
        _make_time(database, table, is_learning=False)
    return table


def _table(database: Database, name: str, typed: Typed, needed: Collection[str]) -> Table:
    spec, schema = database.spec, database.schema
    wanted, derive = source_columns(spec, schema, name, needed)
    table, parser = (
        Table(name, schema.tables[name], {}, typed.height, derive),
        ColumnParser(name, spec.blocks[name], _NO_ROWS),
    )
    for column in typed.columns:
        if column.name in wanted:
            put_column(table, parser, column)
    return table


def source_columns(spec: Spec, schema: Schema, name: str, needed: Collection[str]) -> tuple[list[str], dict[str, str]]:
    """The columns to read from a table's source so as to have the needed ones, and those to derive."""
    derive = spec.blocks[name].derive
    every = with_inputs(derive, [*needed, *roles(spec, name).structure])
    read = every - {MADE_TIME, *derive}
    return [c for c in schema.tables[name].columns if c in read], {
        new: sql for new, sql in derive.items() if new in every
    }


def put_column(table: Table, parser: ColumnParser, typed: pl.Series) -> None:
    name = typed.name
    table.columns[name] = parser.clean(typed) if table.schema.columns[name].kind == "number" else typed
    if table.columns[name] is not typed:
        table.uncleaned[name] = typed


def finish(database: Database, tables: list[Table], *, is_learning: bool) -> None:
    spec = database.spec
    for table in tables:
        _derive(database, table, is_learning)
    for table in tables:
        if table.name != CASES:
            _make_time(database, table, is_learning)
        if is_learning:
            _decide(database, table)
    for table in tables:
        if table.schema.is_lookup:
            database.notes += one_row_per_key(table, list(spec.tables[table.name].key.values()))
    if CASES in database.tables and (cutoffs := database.cutoffs) is not None and cutoffs.has_nulls():
        raise DataError(
            f"table 'cases', column {cutoffs.name!r}, row {cutoffs.is_null().arg_true()[0] + 1:,}: "
            "the cutoff is blank; give every case one, or remove the row"
        )


def _derive(database: Database, table: Table, is_learning: bool) -> None:
    """Put the dates on the model's clock, and add the derived columns.

    Those that read dates are evaluated again for each case, with its dates masked.
    """
    block, known = database.spec.blocks[table.name], table.schema.columns
    for name, column in table.columns.items():
        if known[name].kind == "date":
            where = f"table {table.name!r}, column {name!r}"
            table.columns[name] = in_zone(column, database.schema.zone, where, are_days=known[name].is_local_day)
    for new, sql in table.derive.items():
        columns = dict(table.columns)
        if table.name == CASES and database.spec.cases.time in columns:
            columns.setdefault(CUTOFF, columns[str(database.spec.cases.time)])
        if CUTOFF in inputs(sql) and CUTOFF not in columns:  # A stand-in, good only for learning the column's type.
            columns[CUTOFF] = pl.zeros(table.height, pl.Int64, eager=True).cast(pl.Datetime("us", database.schema.zone))
        values = evaluate(sql, columns, table.height).alias(new)
        if is_learning:
            role = roles(database.spec, table.name)
            kind: Kind = "number" if values.dtype.is_float() else "category" if values.dtype == pl.String else "date"
            kind = "date" if new in role.dates else "key" if new in role.keys and kind != "date" else kind
            maskable = [c for c in inputs(sql) if c not in known or known[c].is_per_case or known[c].kind == "date"]
            known[new] = Column(kind=kind, is_per_case=bool(maskable) and new not in role.structure)
        if known[new].kind in ("date", "key"):
            parser = ColumnParser(table.name, block, Raw(values.to_frame()))
            values = parser.read(values, known[new])
        if known[new].kind == "date":
            known[new].precision = known[new].precision or precision_of(values)
            values = values if zone_of(values) else in_zone(values, database.schema.zone, new)
        table.columns[new] = values


def _make_time(database: Database, table: Table, is_learning: bool) -> None:
    spec = database.spec
    block, columns = spec.tables[table.name], table.columns
    if isinstance(block.time, YearMonth):
        year, month = (columns[name].cast(pl.Int64, strict=False) for name in (block.time.year, block.time.month))
        parser = ColumnParser(table.name, block, _NO_ROWS)
        times = parser.read((year * 100 + month).alias(f"{year.name} and {month.name}"), Column(kind="date"))
        columns[MADE_TIME] = in_zone(times, database.schema.zone, MADE_TIME)
        column = Column(kind="date", precision="month")
    elif isinstance(block.time, LookedUp):
        other = database.tables[block.time.table]
        pairs = (
            block.key.items() if other.name == block.parent else [p[::-1] for p in spec.tables[other.name].key.items()]
        )
        theirs, ours = zip(*(comparable(other.columns[a], columns[b]) for a, b in pairs), strict=True)
        on = [str(at) for at in range(len(ours))]
        # Of conflicting times the latest is taken, which can hide a row but never leak one.
        latest = pl.DataFrame(dict(zip(on, theirs, strict=True))).with_columns(time=other.columns[block.time.column])
        found = pl.DataFrame(dict(zip(on, ours, strict=True))).join(
            latest.group_by(on).max(), on=on, how="left", maintain_order="left"
        )
        columns[MADE_TIME], column = found["time"], other.schema.columns[block.time.column].model_copy()
    else:
        return
    if is_learning:
        table.schema.columns[MADE_TIME] = column


def _decide(database: Database, table: Table) -> None:
    """Freeze which columns may be features, whether the table is a lookup, and how its keys compare."""
    spec, name = database.spec, table.name
    block, role = spec.blocks[name], roles(spec, name)
    plumbing = {*role.structure, *(role.keys if name == CASES else []), MADE_TIME}
    for column, declared in table.schema.columns.items():
        is_kept = name == CASES and matches(column, spec.cases.keep) and column != spec.cases.time
        is_barred = any(matches(each, role.labelling) for each in with_inputs(block.derive, [column]))
        declared.is_feature = (
            not is_barred and not matches(column, block.ignore) and (is_kept or column not in plumbing)
        )
        if is_kept and declared.kind == "key":
            declared.code_digits = code_digits(as_text(table.columns[column]))
    if name == CASES:
        return
    link = spec.tables[name]
    kinds = ("number", "date") if link.offset and link.offset.anchor == "latest" else ("number",)
    if link.offset and table.schema.columns[link.offset.column].kind not in kinds:
        raise DataError(
            f"table {name!r}, column {link.offset.column!r}: an offset must be a number; for dates use `time`"
        )
    if link.precision and (time := time_column(link)):
        table.schema.columns[time].precision = link.precision
    sides = [table.columns[column] for column in link.key.values()]
    if link.parent in database.tables:
        sides += [database.tables[link.parent].columns[column] for column in link.key]
    table.schema.keeps_zeros = any(map(zeros_matter, sides))
    table.schema.is_lookup = not link.is_dated and not link.known and is_lookup(table, list(link.key.values()))
    if name == spec.cases.target_table and not table.schema.is_lookup:
        raise DataError(
            f"table {name!r} holds the target, but has several rows for one {' and '.join(link.key.values())}; "
            "keep one row for each case, or give it a `time` and use [cases.label]"
        )
