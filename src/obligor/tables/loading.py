"""Read a spec's tables into a database: deciding their types at fit, or holding them to those types."""

from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

import numpy as np
import polars as pl

from obligor.errors import DataError, SpecError, did_you_mean
from obligor.execution.threads import thread_map
from obligor.sources.frames import Raw, integers_if_exact, respell
from obligor.sources.pieces import columns_of
from obligor.spec import CASES, Spec
from obligor.spec.reading import Reading
from obligor.tables.database import Database, Typed, finish, put_column, source_columns, with_tables
from obligor.tables.expressions import inputs
from obligor.tables.inference import freeze_column, settle_zone
from obligor.tables.parsing import ColumnParser, matches
from obligor.tables.reshape import BlockReader
from obligor.tables.roles import roles, unknown_columns
from obligor.tables.schema import Column, Schema, TableSchema
from obligor.tables.table import Table

ROW_NUMBER = "row"


def learn_tables(spec: Spec, names: Collection[str], sources: Mapping[str, Any]) -> Database:
    """Read these tables whole and decide their types. `sources` replace the spec's, by table."""
    reader = BlockReader(sources)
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
    finish(database, list(tables.values()), is_learning=True)
    return database


def read_tables(
    spec: Spec, schema: Schema, needed: Mapping[str, Collection[str]], sources: Mapping[str, Any]
) -> Database:
    """Read only the `needed` columns of each table, in their frozen types."""
    reader, typed, raws = BlockReader(sources, schema), {}, {}
    for name, columns in needed.items():
        block, wanted = spec.blocks[name], source_columns(spec, schema, name, columns)[0]
        raw = reader.read(name, block, wanted=wanted, as_text=not_numbers(schema, name, wanted))
        raw = raws[name] = Raw(respell(raw.frame, wanted), raw.separator)
        if absent := sorted(set(wanted).difference(raw.frame.columns)):
            raise lacking(name, absent, block.at(sources.get(name, block.source)))
        typed[name] = Typed(in_frozen_types(spec, schema, name, raw, wanted), raw.frame.height)
    return with_tables(Database(spec, schema, {}, _ids(spec, raws.get(CASES))), typed, needed)


def not_numbers(schema: Schema, name: str, columns: Iterable[str]) -> list[str]:
    return [column for column in columns if schema.tables[name].columns[column].kind != "number"]


def in_frozen_types(spec: Spec, schema: Schema, name: str, raw: Raw, columns: Iterable[str]) -> list[pl.Series]:
    parser, frozen = ColumnParser(name, spec.blocks[name], raw), schema.tables[name].columns
    return thread_map(
        lambda column: parser.read(raw.frame.get_column(column), frozen[column]), list(columns), rows=raw.frame.height
    )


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
    parser, table = (
        ColumnParser(name, block, raw),
        Table(name, TableSchema(columns={}), {}, raw.frame.height, block.derive),
    )
    used = {*role.structure, *role.keys, *role.labelling, *read_by_sql(spec, name)}
    reported = [*spec.cases.segments, *spec.cases.protected]
    kept = [c for c in raw.frame if c.name in used or not matches(c.name, block.ignore) or matches(c.name, reported)]

    def read(column: pl.Series) -> tuple[Column, pl.Series]:
        if name == (spec.cases.target_table or CASES) and column.name == spec.cases.target:
            declared = Column(kind="category")
        else:
            declared = parser.infer(column, is_key=column.name in role.keys, is_date=column.name in role.dates)
        typed = parser.read(column, declared)
        return freeze_column(declared, column, typed, parser.sentinels(column.name)), typed

    for declared, typed in thread_map(read, kept, rows=raw.frame.height):
        table.schema.columns[typed.name] = declared
        put_column(table, parser, typed)
    return table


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
