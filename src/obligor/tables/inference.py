"""Infer a schema from the training data. It is saved with the model, and applied unchanged at scoring."""

import re
from collections import Counter
from collections.abc import Mapping

import polars as pl

from obligor.errors import DataError
from obligor.execution.threads import thread_map
from obligor.sources.frames import Raw
from obligor.spec import CASES, Spec
from obligor.spec.blocks import LookedUp, YearMonth
from obligor.tables.database import (
    Database,
    add_columns,
    add_derived,
    add_time,
    convert_zones,
    evaluate_derived,
    finish,
)
from obligor.tables.dates import dates_among, precision_of, share_dated, zone_of
from obligor.tables.expressions import inputs
from obligor.tables.keys import zeros_matter
from obligor.tables.lookups import is_lookup
from obligor.tables.numbers import holds_one_unit, marks_used, share_numeric, units_of
from obligor.tables.parsing import ColumnParser, matches, setting_for
from obligor.tables.roles import MADE_TIME, Roles, read_by_sql, time_column, with_inputs
from obligor.tables.schema import Column, Kind, Schema, TableSchema
from obligor.tables.table import Table
from obligor.tables.text import FALSE, TRUE, as_text, without_blanks

_TEXT = (pl.String, pl.Categorical, pl.Enum)
_SAMPLE = 2000
_NEARLY_ALL = 0.9  # If this share of the values are numbers or dates, the rest are reported as mistakes.
_MOST_ALIASED = 200  # A column with more labels may hold personal values, which a model should not keep.


def infer_database(spec: Spec, raws: Mapping[str, Raw], roles: Mapping[str, Roles], ids: pl.DataFrame) -> Database:
    """Take the steps of `apply_schema`, inferring before each one the part of the schema that it needs."""
    tables = {name: _infer_table(spec, name, roles[name], raw) for name, raw in raws.items()}
    schema = Schema(tables={name: table.schema for name, table in tables.items()})
    schema.zone = spec.cases.timezone or _infer_zone(tables, roles)
    database = Database(spec, schema, tables, ids)
    for name, table in tables.items():
        convert_zones(database, table)
        for new in table.derive:
            _infer_derived(database, table, roles[name], new)
    for name, table in tables.items():
        _infer_time(database, table)
        _mark_features(spec, table, roles[name])
        if name != CASES:
            _infer_link(database, table)
    finish(database, list(tables.values()))
    return database


def _infer_table(spec: Spec, name: str, role: Roles, raw: Raw) -> Table:
    block = spec.blocks[name]
    parser = ColumnParser(name, block, raw)
    used = {*role.structure, *role.keys, *role.labelling, *read_by_sql(spec, name)}
    reported = [*spec.cases.segments, *spec.cases.protected]
    kept = [c for c in raw.frame if c.name in used or not matches(c.name, block.ignore) or matches(c.name, reported)]

    def read(column: pl.Series) -> tuple[Column, pl.Series]:
        if name == (spec.cases.target_table or CASES) and column.name == spec.cases.target:
            declared = Column(kind="category")
        else:
            declared = infer_column(parser, column, is_key=column.name in role.keys, is_date=column.name in role.dates)
        typed = parser.read(column, declared)
        _record_spelling(declared, column, typed, parser.sentinels(column.name))
        return declared, typed

    columns = thread_map(read, kept, rows=raw.frame.height)
    schema = TableSchema(columns={typed.name: declared for declared, typed in columns})
    table = Table(name, schema, {}, raw.frame.height, block.derive)
    add_columns(spec, table, (typed for _, typed in columns))
    return table


def infer_column(parser: ColumnParser, column: pl.Series, *, is_key: bool = False, is_date: bool = False) -> Column:
    """A column's type: what the spec declares, else what its values look like."""
    name, block = column.name, parser.block

    def date() -> Column:
        return Column(kind="date", unknown_dates=dates_among(parser.missing(name), setting_for(name, block.dates)))

    if column.dtype.is_nested() or column.dtype in (pl.Object, pl.Binary):
        raise DataError(f"{parser.where(name)} holds {column.dtype}; flatten it or list it under `ignore`")
    if is_date or matches(name, block.dates) or column.dtype in (pl.Date, pl.Datetime):
        return date()
    if matches(name, block.numbers):
        return Column(kind="number", inside_text=True, decimal=block.decimal or ".")
    if setting_for(name, block.ordered):
        return Column(kind="number")
    if is_key:
        return date() if _is_date_key(column, parser.missing(name)) else Column(kind="key")
    if matches(name, block.categories):
        return Column(kind="category")
    if column.dtype not in _TEXT or (sample := _sample(column, parser.missing(name))).is_empty():
        return Column(kind="number")
    if share_dated(sample) >= _NEARLY_ALL:
        return date()
    if sample.str.contains(r"^0\d+$|^\d{17,}$").any():  # Codes and ids, not amounts.
        return Column(kind="category")
    if sample.str.to_lowercase().is_in([TRUE[0], FALSE[0]]).all() or _is_numeric(sample):
        return Column(kind="number")
    return Column(kind="number", inside_text=True) if holds_one_unit(sample) else Column(kind="category")


def _sample(column: pl.Series, missing: list[str]) -> pl.Series:
    """Some distinct values. They are sorted first, so that the order of the rows cannot change a column's type."""
    distinct = as_text(column.unique()).drop_nulls().sort()
    return without_blanks(distinct.gather_every(max(1, len(distinct) // _SAMPLE)), missing).drop_nulls()


def _is_date_key(key: pl.Series, missing: list[str]) -> bool:
    """Whether every value is a date. A plain integer among the first rows rules that out cheaply."""
    if key.dtype not in _TEXT or as_text(key.head(_SAMPLE)).str.contains(r"^\d+$").any():
        return False
    return len(sample := _sample(key, missing)) > 0 and share_dated(sample) == 1


def _is_numeric(sample: pl.Series) -> bool:
    share = share_numeric(sample)
    odd = round((1 - share) * len(sample))
    return share == 1 or (share >= _NEARLY_ALL and odd <= 5 and len(sample) > 20)


def _record_spelling(column: Column, raw: pl.Series, typed: pl.Series, sentinels: list[float]) -> None:
    """Note how the values were written at fit, so that ambiguous ones are read the same way at scoring."""
    if column.kind == "date":
        column.precision = precision_of(typed, is_date=raw.dtype == pl.Date)
        column.is_local_day = column.precision != "instant" and not zone_of(typed) and typed.count() > 0
        is_iso = raw.dtype != pl.String or raw.gather_every(1 + len(raw) // 10_000).str.contains(r"^\d{4}").all()
        if not is_iso and (first := raw.str.extract(r"^\s*(\d\d?)[-/.]\d\d?[-/.]").cast(pl.Int8)).count():
            column.date_spelling = "%d/%m/%Y" if (first == typed.dt.day()).all() else "%m/%d/%Y"
    elif column.kind == "number":
        had_signs = raw.dtype == pl.String and raw.drop_nulls().head(100).str.contains("%").any()
        if not had_signs and (typed.head(1000).abs() > 2).sum() > typed.head(1000).count() / 2:
            column.per_cent = 1.0
        column.widens = raw.dtype != pl.Float32
        if raw.dtype == pl.String and column.inside_text:
            units = units_of(raw.unique().str.strip_chars()).drop_nulls().unique()
            column.unit = units[0] if len(units) == 1 else None
        elif raw.dtype == pl.String:
            column.decimal, column.dot_groups = marks_used(raw.head(10_000), typed.head(10_000))
            column.largest_share = _largest_share(typed, sentinels) if had_signs else None
    elif column.kind == "key":
        column.is_text = typed.dtype == pl.String
    elif column.kind == "category":
        column.code_digits = _code_digits(typed)
        column.aliases = _aliases(typed)


def _largest_share(numbers: pl.Series, sentinels: list[float]) -> float:
    """The largest plausible value: twice the largest seen at fit, and at least 100%."""
    return max([1.0, *(2 * numbers.filter(numbers.is_finite() & ~numbers.is_in(sentinels)).abs()).top_k(1)])


def _aliases(labels: pl.Series) -> dict[str, str]:
    if labels.head(10_000).n_unique() > _MOST_ALIASED:
        return {}
    seen = set(labels.unique().drop_nulls())
    meanings = [["1", *TRUE], ["0", *FALSE]]
    if len(seen) == 2 and all(seen.intersection(words) for words in meanings):
        return {word: own for words in meanings for own in seen.intersection(words) for word in words if word != own}
    shortened = {own: own.rstrip("0") for own in sorted(seen) if re.fullmatch(r"-?\d+\.\d+0", own)}
    counts = Counter(shortened.values())
    return {short: own for own, short in shortened.items() if counts[short] == 1 and short not in seen}


def _code_digits(labels: pl.Series) -> int | None:
    """The width that numeric codes are zero-padded to: 1 if none is padded, and None if the widths disagree."""
    padded = labels.filter(labels.str.starts_with("0")).unique()
    widths = padded.filter(padded.str.contains(r"^0[0-9]+$")).str.len_bytes().unique()
    if len(widths) != 1:
        return None if len(widths) else 1
    shorter = labels.filter(labels.str.len_bytes() < widths[0])
    return None if shorter.str.contains(r"^[0-9]+$").any() else int(widths[0])


def _infer_zone(tables: Mapping[str, Table], roles: Mapping[str, Roles]) -> str | None:
    """The first time zone found in the data, if any."""
    dates = [(t, name) for t in tables.values() for name, column in t.schema.columns.items() if column.kind == "date"]
    zoned = [(table, name) for table, name in dates if zone_of(table.columns[name])]
    if not zoned:
        return None
    for table, name in dates:
        is_local_time = table.schema.columns[name].precision == "instant" and not zone_of(table.columns[name])
        if is_local_time and name in roles[table.name].dates:
            raise DataError(
                f"table {zoned[0][0].name!r}, column {zoned[0][1]!r} has a time zone, but table {table.name!r}, "
                f'column {name!r} has none; say which it is in, such as timezone = "UTC" in [cases]'
            )
    return zone_of(zoned[0][0].columns[zoned[0][1]])


def _infer_derived(database: Database, table: Table, role: Roles, name: str) -> None:
    values, known = evaluate_derived(database, table, name), table.schema.columns
    kind: Kind = "number" if values.dtype.is_float() else "category" if values.dtype == pl.String else "date"
    kind = "date" if name in role.dates else "key" if name in role.keys and kind != "date" else kind
    read = inputs(table.derive[name])
    reads_time = any(each not in known or known[each].is_per_case or known[each].kind == "date" for each in read)
    known[name] = Column(kind=kind, is_per_case=reads_time and name not in role.structure)
    if kind == "date":
        values = ColumnParser(table.name, database.spec.blocks[table.name]).read(values, known[name])
        known[name].precision = precision_of(values)
    add_derived(database, table, values)


def _infer_time(database: Database, table: Table) -> None:
    add_time(database, table)
    time = None if table.name == CASES else database.spec.tables[table.name].time
    if isinstance(time, YearMonth):
        table.schema.columns[MADE_TIME] = Column(kind="date", precision="month")
    elif isinstance(time, LookedUp):
        table.schema.columns[MADE_TIME] = database.schema.tables[time.table].columns[time.column].model_copy()


def _mark_features(spec: Spec, table: Table, role: Roles) -> None:
    """Decide which columns may become features."""
    block, is_cases = spec.blocks[table.name], table.name == CASES
    structural = {*role.structure, *(role.keys if is_cases else []), MADE_TIME}
    for name, column in table.schema.columns.items():
        is_kept = is_cases and matches(name, spec.cases.keep) and name != spec.cases.time
        is_barred = any(matches(each, role.labelling) for each in with_inputs(block.derive, [name]))
        column.is_feature = not is_barred and not matches(name, block.ignore) and (is_kept or name not in structural)
        if is_kept and column.kind == "key":
            column.code_digits = _code_digits(as_text(table.columns[name]))


def _infer_link(database: Database, table: Table) -> None:
    """Decide whether a linked table is a lookup and how its keys compare, and check that it suits its block."""
    name, link = table.name, database.spec.tables[table.name]
    keys = list(link.key.values())
    kinds = ("number", "date") if link.offset and link.offset.anchor == "latest" else ("number",)
    if link.offset and table.schema.columns[link.offset.column].kind not in kinds:
        raise DataError(
            f"table {name!r}, column {link.offset.column!r}: an offset must be a number; for dates use `time`"
        )
    if link.precision and (time := time_column(link)):
        table.schema.columns[time].precision = link.precision
    sides = [table.columns[column] for column in keys]
    if link.parent in database.tables:
        sides += [database.tables[link.parent].columns[column] for column in link.key]
    table.schema.keeps_zeros = any(map(zeros_matter, sides))
    table.schema.is_lookup = not link.is_dated and not link.known and is_lookup(table, keys)
    if name == database.spec.cases.target_table and not table.schema.is_lookup:
        raise DataError(
            f"table {name!r} holds the target, but has several rows for one {' and '.join(keys)}; "
            "keep one row for each case, or give it a `time` and use [cases.label]"
        )
