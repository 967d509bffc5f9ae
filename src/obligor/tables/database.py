"""All of a spec's tables, read, typed and cleaned."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from obligor.errors import DataError, SpecError, did_you_mean
from obligor.spec import CASES, Spec
from obligor.spec.blocks import LookedUp, YearMonth
from obligor.spec.reading import Reading
from obligor.tables.dates import in_zone, precision_of, zone_of
from obligor.tables.expressions import CUTOFF, evaluate, inputs
from obligor.tables.frames import Raw, respell
from obligor.tables.inference import freeze_column, settle_zone
from obligor.tables.keys import comparable, integers_if_exact, zeros_matter
from obligor.tables.lookups import is_lookup, one_row_per_key
from obligor.tables.reshape import Reader
from obligor.tables.roles import MADE_TIME, roles, time_column, unknown_columns, with_inputs
from obligor.tables.schema import Column, Kind, Schema, TableSchema
from obligor.tables.sources import columns_of
from obligor.tables.table import Table
from obligor.tables.typing import Typist, matches

ROW_NUMBER = "row"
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

    def with_cases(self, rows: np.ndarray) -> "Database":
        """The same tables with only these cases."""
        return Database(
            self.spec, self.schema, self.tables | {CASES: self.cases.take(rows)}, self.ids[rows], self.notes
        )


def learn_tables(spec: Spec, names: Collection[str], sources: Mapping[str, Any]) -> Database:
    """Read these tables whole and decide their types. `sources` replace the spec's, by table."""
    reader = Reader(sources)
    return learn_from(
        spec, names, lambda name: reader.read(name, spec.blocks[name], wanted=None, as_text=spelled_out(spec, name))
    )


def spelled_out(spec: Spec, name: str) -> list[str]:
    """The columns whose spelling matters, before any type is known."""
    block, role = spec.blocks[name], roles(spec, name)
    return [*role.keys, *role.dates, *block.dates, *block.categories]


def learn_from(spec: Spec, names: Collection[str], read: Callable[[str], Raw]) -> Database:
    raws, problems = {}, []
    for name in names:
        role = roles(spec, name)
        try:
            raw = read(name)
        except DataError as error:
            problems.append(str(error))
            continue
        spelled = [column for columns in role.mentioned.values() for column in columns] + read_by_sql(spec, name)
        raws[name] = Raw(respell(raw.frame, [*spelled, *role.labelling]), raw.separator)
        problems += unknown_columns(spec, name, raws[name].frame.columns)
    if problems := list(dict.fromkeys(problems)):
        raise DataError(problems[0]) if len(problems) == 1 and len(raws) < len(names) else SpecError(*problems)
    tables = {name: _infer(spec, name, raw) for name, raw in raws.items()}
    schema = Schema(tables={name: table.schema for name, table in tables.items()}, zone=settle_zone(spec, tables))
    database = Database(spec, schema, tables, _ids(spec, raws.get(CASES)))
    _finish(database, list(tables.values()), is_learning=True)
    return database


def read_tables(
    spec: Spec, schema: Schema, needed: Mapping[str, Collection[str]], sources: Mapping[str, Any]
) -> Database:
    """Read only the `needed` columns of each table, in their frozen types."""
    reader, typed, raws = Reader(sources), {}, {}
    for name, columns in needed.items():
        block, wanted = spec.blocks[name], source_columns(spec, schema, name, columns)[0]
        raw = reader.read(name, block, wanted=wanted, as_text=not_numbers(schema, name, wanted))
        raw = raws[name] = Raw(respell(raw.frame, wanted), raw.separator)
        if absent := sorted(set(wanted).difference(raw.frame.columns)):
            raise lacking(name, absent, block.at(sources.get(name, block.source)))
        typed[name] = Typed(in_frozen_types(spec, schema, name, raw, wanted), raw.frame.height)
    return with_tables(Database(spec, schema, {}, _ids(spec, raws.get(CASES))), typed, needed)


class Typed(NamedTuple):
    """A source's columns in their frozen types, but not yet cleaned, derived from or put on the model's clock."""

    columns: Iterable[pl.Series]
    height: int


def not_numbers(schema: Schema, name: str, columns: Iterable[str]) -> list[str]:
    return [column for column in columns if schema.tables[name].columns[column].kind != "number"]


def in_frozen_types(spec: Spec, schema: Schema, name: str, raw: Raw, columns: Iterable[str]) -> list[pl.Series]:
    typist, frozen = Typist(name, spec.blocks[name], raw), schema.tables[name].columns
    return [typist.read(raw.frame.get_column(column), frozen[column]) for column in columns]


def with_tables(database: Database, typed: Mapping[str, Typed], needed: Mapping[str, Collection[str]]) -> Database:
    """The database with these tables added or replaced."""
    tables = {name: _table(database, name, rows, needed[name]) for name, rows in typed.items()}
    extended = replace(database, tables=database.tables | tables, notes=list(database.notes))
    _finish(extended, list(tables.values()), is_learning=False)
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
    table, typist = (
        Table(name, schema.tables[name], {}, typed.height, derive),
        Typist(name, spec.blocks[name], _NO_ROWS),
    )
    for column in typed.columns:
        if column.name in wanted:
            _put(table, typist, column)
    return table


def source_columns(spec: Spec, schema: Schema, name: str, needed: Collection[str]) -> tuple[list[str], dict[str, str]]:
    """The columns to read from a table's source so as to have the needed ones, and those to derive."""
    derive = spec.blocks[name].derive
    every = with_inputs(derive, [*needed, *roles(spec, name).structure])
    read = every - {MADE_TIME, *derive}
    return [c for c in schema.tables[name].columns if c in read], {
        new: sql for new, sql in derive.items() if new in every
    }


def lacking(name: str, columns: list[str], reading: Reading) -> DataError:
    present = columns_of(reading)
    listed = ", ".join(map(repr, columns[:10])) + (f" and {len(columns) - 10} more" if len(columns) > 10 else "")
    return DataError(
        f"table {name!r} lacks {listed}, which the model needs; add or rename: {did_you_mean(columns[0], present)}"
    )


def read_by_sql(spec: Spec, name: str, *, only_labels: bool = False) -> list[str]:
    """The columns that the spec's expressions read from this table."""
    cases = spec.cases
    sql: list[str | None] = [] if only_labels else [*spec.blocks[name].derive.values()]
    if name == CASES:
        sql += cases.exclude.values()
    elif not only_labels:
        sql += [declared.where for declared in spec.tables[name].features]
    if cases.label and cases.label.table == name:
        sql += [cases.label.bad, cases.label.indeterminate]
    if cases.events and cases.events.table == name:
        sql += [cases.events.where, cases.events.positive, cases.events.candidates]
    return [column for text in sql if text for column in inputs(text)]


def _infer(spec: Spec, name: str, raw: Raw) -> Table:
    block, role = spec.blocks[name], roles(spec, name)
    typist, table = Typist(name, block, raw), Table(name, TableSchema(columns={}), {}, raw.frame.height, block.derive)
    used = {*role.structure, *role.keys, *role.labelling, *read_by_sql(spec, name)}
    reported = [*spec.cases.segments, *spec.cases.protected]
    for column in raw.frame:
        if column.name not in used and matches(column.name, block.ignore) and not matches(column.name, reported):
            continue
        if name == CASES and column.name == spec.cases.target:
            declared = Column(kind="category")
        else:
            declared = typist.infer(column, is_key=column.name in role.keys, is_date=column.name in role.dates)
        typed = typist.read(column, declared)
        table.schema.columns[column.name] = freeze_column(declared, column, typed)
        _put(table, typist, typed)
    return table


def _put(table: Table, typist: Typist, typed: pl.Series) -> None:
    name = typed.name
    table.columns[name] = typist.clean(typed) if table.schema.columns[name].kind == "number" else typed
    if table.columns[name] is not typed:
        table.uncleaned[name] = typed


def _ids(spec: Spec, raw: Raw | None) -> pl.DataFrame:
    if raw is None:
        return pl.DataFrame()
    columns = [raw.frame.get_column(name) for name in spec.cases.id if name in raw.frame.columns]
    if raw.separator:
        columns = list(map(_plain_id, columns))
    return pl.DataFrame(columns or {ROW_NUMBER: np.arange(1, raw.frame.height + 1)})


def _plain_id(text: pl.Series) -> pl.Series:
    exact = integers_if_exact(text)
    return exact if exact is not text else integers_if_exact(text.str.strip_chars().str.replace(r"^(\d+)\.0+$", "$1"))


def _finish(database: Database, tables: list[Table], *, is_learning: bool) -> None:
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
            table.columns[name] = in_zone(column, database.schema.zone, f"table {table.name!r}, column {name!r}")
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
            typist = Typist(table.name, block, Raw(values.to_frame()))
            values = typist.read(values, known[new])
        if known[new].kind == "date":
            known[new].precision = known[new].precision or precision_of(values)
            values = values if zone_of(values) else in_zone(values, database.schema.zone, new)
        table.columns[new] = values


def _make_time(database: Database, table: Table, is_learning: bool) -> None:
    spec = database.spec
    block, columns = spec.tables[table.name], table.columns
    if isinstance(block.time, YearMonth):
        year, month = (columns[name].cast(pl.Int64, strict=False) for name in (block.time.year, block.time.month))
        typist = Typist(table.name, block, _NO_ROWS)
        times = typist.read((year * 100 + month).alias(f"{year.name} and {month.name}"), Column(kind="date"))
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
