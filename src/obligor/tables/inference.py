"""Infer a schema from the training data. It is saved with the model, and applied unchanged at scoring."""

import re
from collections import Counter
from collections.abc import Mapping
from datetime import date

import polars as pl

from obligor.errors import DataError
from obligor.execution.threads import thread_map
from obligor.sources.frames import Raw, matches
from obligor.spec import CASES, Spec
from obligor.spec.blocks import LookedUp, YearMonth
from obligor.tables.centuries import last_year_of, may_move
from obligor.tables.database import (
    Database,
    add_columns,
    add_derived,
    add_time,
    convert_zones,
    evaluate_derived,
    finish,
)
from obligor.tables.dates import dates_among, excel_dates, may_be_foreign_midnights, precision_of, wall_clock, zone_of
from obligor.tables.expressions import inputs
from obligor.tables.keys import zeros_matter
from obligor.tables.kinds import infer_column, padding_note
from obligor.tables.lookups import is_lookup
from obligor.tables.numbers import currency_of, marks_used, units_of
from obligor.tables.parsing import ColumnParser
from obligor.tables.roles import MADE_TIME, Roles, read_by_sql, time_column, with_inputs
from obligor.tables.schema import Column, Kind, Schema, TableSchema
from obligor.tables.strays import are_few
from obligor.tables.table import Table
from obligor.tables.text import FALSE, TRUE, as_text, without_blanks

_MOST_ALIASED = 200  # A column with more labels may hold personal values, which a model should not keep.


def infer_database(spec: Spec, raws: Mapping[str, Raw], roles: Mapping[str, Roles], ids: pl.DataFrame) -> Database:
    """Take the steps of `apply_schema`, inferring before each one the part of the schema that it needs."""
    tables = {name: _infer_table(spec, name, roles[name], raw) for name, raw in raws.items()}
    now = _last_cutoff_year(spec, tables)
    for name, table in tables.items():
        _infer_centuries(spec, table, raws[name], roles[name], now)
    schema = Schema(tables={name: table.schema for name, table in tables.items()})
    schema.zone = spec.cases.timezone or _infer_zone(tables, roles)
    database = Database(spec, schema, tables, ids, [note for table in tables.values() for note in table.notes])
    for name, table in tables.items():
        _settle_zones(database, table)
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
        parser.check_shares(column, typed, declared)
        return declared, typed

    columns = thread_map(read, kept, rows=raw.frame.height)
    schema = TableSchema(columns={typed.name: declared for declared, typed in columns})
    table = Table(name, schema, {}, raw.frame.height, block.derive)
    add_columns(spec, table, (typed for _, typed in columns))
    for declared, typed in columns:
        if declared.kind in ("number", "category") and (note := padding_note(parser, raw.frame[typed.name], declared)):
            table.notes.append(note)
        if declared.refuses_other_text and typed.has_nulls():
            words = without_blanks(raw.frame[typed.name].filter(typed.is_null()).unique(), parser.missing(typed.name))
            if named := ", ".join(f"{word!r:.80}" for word in words.drop_nulls().sort().head(5)):
                table.notes.append(f"In {parser.where(typed.name)}, words are read as missing numbers: {named}.")
    return table


def _record_spelling(column: Column, raw: pl.Series, typed: pl.Series, sentinels: list[float]) -> None:
    """Note how the values were written at fit, so that ambiguous ones are read the same way at scoring."""
    if column.kind == "date":
        column.precision = precision_of(typed)
        column.is_local_day = column.precision != "instant" and not zone_of(typed) and typed.count() > 0
        if not raw.dtype.is_temporal():
            every = 1 + len(raw) // 10_000
            text, times = as_text(raw.gather_every(every)), wall_clock(typed.gather_every(every))
            column.date_spelling = _day_or_month_first(text, times)
            column.has_serials = not are_few((excel_dates(text) == times).sum(), times.count())
    elif column.kind == "number":
        head = typed.head(1000)
        had_signs = raw.dtype == pl.String and _are_signed(raw.head(10_000), typed.head(10_000))
        if not had_signs and (head.abs() > 2).sum() > head.count() / 2:
            column.per_cent = 1.0
        column.is_flag = all((part.is_in([0.0, 1.0, *sentinels]) | part.is_nan()).all() for part in (head, typed))
        column.widens = raw.dtype != pl.Float32
        if raw.dtype == pl.String and column.inside_text:
            units = units_of(raw.unique().str.strip_chars()).drop_nulls().unique()
            column.unit = column.unit or (units[0] if len(units) == 1 else None)
        elif raw.dtype == pl.String:
            column.decimal, column.dot_groups = marks_used(raw.head(10_000), typed.head(10_000))
            column.currency = currency_of(raw.head(10_000))
            column.largest_share = _largest_share(typed.filter(raw.str.contains("%")), sentinels) if had_signs else None
    elif column.kind == "key":
        column.is_text = typed.dtype == pl.String
    elif column.kind == "category":
        column.code_digits = _code_digits(typed)
        column.aliases = _aliases(typed)


def _day_or_month_first(text: pl.Series, times: pl.Series) -> str | None:
    first = text.str.extract(r"^\s*(\d\d?)[-/.]\d\d?[-/.]").cast(pl.Int8)
    if are_few(first.count(), times.count()):
        return None
    return "%d/%m/%Y" if (first == times.dt.day()).sum() >= (first == times.dt.month()).sum() else "%m/%d/%Y"


def _are_signed(text: pl.Series, numbers: pl.Series) -> bool:
    """Whether more than a few numbers have a percent sign. A zero needs none."""
    return not are_few(text.str.contains("%").sum(), (numbers != 0).sum())


def _largest_share(numbers: pl.Series, sentinels: list[float]) -> float:
    """The largest plausible value: twice the largest seen at fit, and at least 100%."""
    return max([1.0, *(2 * numbers.filter(numbers.is_finite() & ~numbers.is_in(sentinels)).abs()).top_k(1)])


def _aliases(labels: pl.Series) -> dict[str, str]:
    if labels.head(10_000).n_unique() > _MOST_ALIASED:
        return {}
    seen = set(labels.unique().drop_nulls())
    meanings = [["1", *TRUE], ["0", *FALSE]]
    if all(seen.intersection(words) for words in meanings):
        counts = dict(labels.drop_nulls().value_counts(name="\0").iter_rows())
        usual = [max(words, key=lambda word: counts.get(word, 0)) for words in meanings]
        if are_few(labels.count() - sum(map(counts.__getitem__, usual)), labels.count()):
            return {word: own for words, own in zip(meanings, usual, strict=True) for word in words if word not in seen}
    shortened = {own: own.rstrip("0") for own in sorted(seen) if re.fullmatch(r"-?\d+\.\d+0", own)}
    uses = Counter(shortened.values())
    return {short: own for own, short in shortened.items() if uses[short] == 1 and short not in seen}


def _code_digits(labels: pl.Series) -> int | None:
    """The width that numeric codes are zero-padded to: 1 if none is padded, and None if the widths disagree."""
    padded = labels.filter(labels.str.starts_with("0")).unique()
    widths = padded.filter(padded.str.contains(r"^0[0-9]+$")).str.len_bytes().unique()
    if len(widths) != 1:
        return None if len(widths) else 1
    shorter = labels.filter(labels.str.len_bytes() < widths[0])
    return None if shorter.str.contains(r"^[0-9]+$").any() else int(widths[0])


def _infer_centuries(spec: Spec, table: Table, raw: Raw, role: Roles, now: int) -> None:
    """Decide which hundred years each date column's two-digit years fall in. `now` is the year of the last cutoffs."""
    block = spec.blocks[table.name]
    parser = ColumnParser(table.name, block, raw)
    for name, column in table.schema.columns.items():
        if column.kind != "date" or (table.name == CASES and name == spec.cases.time):
            continue
        times = table.columns[name]
        is_ahead = matches(name, block.scheduled) or name == getattr(block, "valid_to", None)
        column.last_year = last_year_of(times, now, is_clock=name in role.dates, is_scheduled=is_ahead)
        column.unknown_dates = dates_among(parser.missing(name), parser.spelling(name, column), column.last_year)
        if not raw.frame[name].dtype.is_temporal() and may_move(times, column.last_year):
            table.columns[name] = parser.read(raw.frame[name], column)


def _settle_zones(database: Database, table: Table) -> None:
    """Put a table's dates in the model's zone. One that starts a day there, or in its own zone, stands for that day."""
    cutoff = database.spec.cases.time if table.name == CASES else None
    zoned = {name: column for name, column in table.schema.columns.items() if zone_of(table.columns[name])}
    zoned.pop(cutoff or "", None)  # Moving a cutoff to the local midnight could show it more.
    for column in zoned.values():
        column.is_local_day = column.precision != "instant"
    convert_zones(database, table)
    for name, column in zoned.items():
        if not column.is_local_day:
            column.precision = precision_of(table.columns[name])


def _last_cutoff_year(spec: Spec, tables: Mapping[str, Table]) -> int:
    time = spec.cases.time
    if CASES in tables and time in tables[CASES].columns and len(newest := tables[CASES].newest(time)):
        return int(newest.dt.year()[0])
    return date.today().year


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
    if isinstance(time, str) and not (database.spec.cases.timezone or database.spec.tables[table.name].precision):
        # Read as moments, such dates would show a day or a month before it has ended.
        if table.schema.columns[time].precision == "instant" and may_be_foreign_midnights(table.columns[time]):
            raise DataError(
                f"table {table.name!r}, column {time!r}: nearly all rows have one time of day, as in "
                f"{table.columns[time].drop_nulls()[0]}. If these are local dates, set their `timezone` in [cases]; "
                f'if they are true moments, add precision = "instant" to [tables.{table.name}]'
            )
    elif isinstance(time, YearMonth):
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
    parent = database.tables[link.parent].columns if link.parent in database.tables else {}
    table.schema.keeps_zeros = any(
        zeros_matter(table.columns[own], parent.get(theirs)) for theirs, own in link.key.items()
    )
    table.schema.is_lookup = not link.is_dated and not link.known and is_lookup(table, keys)
    if name == database.spec.cases.target_table and not table.schema.is_lookup:
        raise DataError(
            f"table {name!r} holds the target, but has several rows for one {' and '.join(keys)}; "
            "keep one row for each case, or give it a `time` and use [cases.label]"
        )
