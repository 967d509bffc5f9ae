"""Facts about columns that only the training data can tell, to be frozen for scoring."""

import re
from collections import Counter
from collections.abc import Mapping

import polars as pl

from obligor.errors import DataError
from obligor.spec import Spec
from obligor.tables.dates import precision_of, zone_of
from obligor.tables.numbers import marks_used, units_of
from obligor.tables.roles import roles
from obligor.tables.schema import Column
from obligor.tables.table import Table
from obligor.tables.text import FALSE, TRUE

_MOST_ALIASED = 200  # A column with more labels may hold personal values, which a model should not keep.


def freeze_column(column: Column, raw: pl.Series, typed: pl.Series, sentinels: list[float]) -> Column:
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
        column.code_digits = code_digits(typed)
        column.aliases = _aliases(typed)
    return column


def _largest_share(numbers: pl.Series, sentinels: list[float]) -> float:
    """Twice the largest percentage, and 100% at least."""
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


def code_digits(labels: pl.Series) -> int | None:
    padded = labels.filter(labels.str.starts_with("0")).unique()
    widths = padded.filter(padded.str.contains(r"^0[0-9]+$")).str.len_bytes().unique()
    if len(widths) != 1:
        return None if len(widths) else 1
    shorter = labels.filter(labels.str.len_bytes() < widths[0])
    return None if shorter.str.contains(r"^[0-9]+$").any() else int(widths[0])


def settle_zone(spec: Spec, tables: Mapping[str, Table]) -> str | None:
    """The model's clock: the declared zone, else the first that the data carries, else none."""
    if spec.cases.timezone:
        return spec.cases.timezone
    dates = [(t, name) for t in tables.values() for name, column in t.schema.columns.items() if column.kind == "date"]
    zoned = [(table, name) for table, name in dates if zone_of(table.columns[name])]
    if not zoned:
        return None
    for table, name in dates:
        is_local_time = table.schema.columns[name].precision == "instant" and not zone_of(table.columns[name])
        if is_local_time and name in roles(spec, table.name).dates:
            raise DataError(
                f"table {zoned[0][0].name!r}, column {zoned[0][1]!r} has a time zone, but table {table.name!r}, "
                f'column {name!r} has none; say which it is in, such as timezone = "UTC" in [cases]'
            )
    return zone_of(zoned[0][0].columns[zoned[0][1]])
