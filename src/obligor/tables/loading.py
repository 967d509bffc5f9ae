"""Read a spec's tables into a database: inferring their schema at fit, or applying a saved one at scoring."""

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
from obligor.tables.database import Database, add_columns, apply_schema, source_columns
from obligor.tables.inference import infer_database
from obligor.tables.parsing import ColumnParser
from obligor.tables.reshape import BlockReader
from obligor.tables.roles import Roles, read_by_sql, roles, unknown_columns
from obligor.tables.schema import Schema
from obligor.tables.table import Table

ROW_NUMBER = "row"


def learn_tables(spec: Spec, names: Collection[str], sources: Mapping[str, Any]) -> Database:
    """Read these tables whole and infer their schema. `sources` replace the spec's, by table name."""
    read = BlockReader(sources).read
    return _learn(spec, names, lambda name, role: read(name, spec.blocks[name], wanted=None, as_text=role.as_text))


def learn_from(spec: Spec, names: Collection[str], read: Callable[[str], Raw]) -> Database:
    """Infer the schema of these tables from the rows that `read` gives for each, which may be a sample."""
    return _learn(spec, names, lambda name, _: read(name))


def spelled_out(spec: Spec, name: str) -> list[str]:
    """The columns that must be read as text at fit."""
    return roles(spec, name).as_text


def _learn(spec: Spec, names: Collection[str], read: Callable[[str, Roles], Raw]) -> Database:
    table_roles = {name: roles(spec, name) for name in names}
    raws, problems = {}, []
    for name, role in table_roles.items():
        try:
            raw = read(name, role)
        except DataError as error:
            problems.append(str(error))
            continue
        mentioned = [column for columns in role.mentioned.values() for column in columns]
        raws[name] = Raw(respell(raw.frame, [*mentioned, *read_by_sql(spec, name), *role.labelling]), raw.separator)
        problems += unknown_columns(spec, name, role, raws[name].frame.columns)
    if problems := list(dict.fromkeys(problems)):
        raise DataError(problems[0]) if len(problems) == 1 and len(raws) < len(names) else SpecError(*problems)
    return infer_database(spec, raws, table_roles, _ids(spec, raws[CASES]) if CASES in raws else pl.DataFrame())


def read_tables(
    spec: Spec, schema: Schema, needed: Mapping[str, Collection[str]], sources: Mapping[str, Any]
) -> Database:
    """Read only the `needed` columns of each table, in their frozen types."""
    reader, tables, ids = BlockReader(sources, schema), [], pl.DataFrame()
    for name, columns in needed.items():
        block, (wanted, derive) = spec.blocks[name], source_columns(spec, schema, name, columns)
        raw = reader.read(name, block, wanted=wanted, as_text=not_numbers(schema, name, wanted))
        raw = Raw(respell(raw.frame, wanted), raw.separator)
        if absent := sorted(set(wanted).difference(raw.frame.columns)):
            raise lacking(name, absent, block.at(sources.get(name, block.source)))
        tables.append(table := Table(name, schema.tables[name], {}, raw.frame.height, derive))
        add_columns(spec, table, in_frozen_types(spec, schema, name, raw, wanted))
        if name == CASES:
            ids = _ids(spec, raw)
    return apply_schema(Database(spec, schema, {}, ids), tables)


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


def _ids(spec: Spec, raw: Raw) -> pl.DataFrame:
    columns = [raw.frame.get_column(name) for name in spec.cases.id if name in raw.frame.columns]
    if raw.separator:
        columns = list(map(_plain_id, columns))
    return pl.DataFrame(columns or {ROW_NUMBER: np.arange(1, raw.frame.height + 1)})


def _plain_id(text: pl.Series) -> pl.Series:
    exact = integers_if_exact(text)
    return exact if exact is not text else integers_if_exact(text.str.strip_chars().str.replace(r"^(\d+)\.0+$", "$1"))
