"""Compile and evaluate the SQL expressions of a spec. Each may read only one row."""

import re
from collections.abc import Mapping
from functools import cache
from unicodedata import normalize

import polars as pl

from obligor.errors import SpecError, did_you_mean
from obligor.spec import DAY

CUTOFF = "cutoff"
_LITERAL = r"'(?:[^']|'')*'"
_COMPARED_DAY = re.compile(r"(?i)((?:[<>=]|\bbetween|\band)\s*)('\d{4}-\d\d-\d\d')")
_ACROSS_ROWS = re.compile(
    r"(?i)\b(avg|sum|count|min|max|median|std\w*|var\w*|corr|covar\w*|quantile\w*|first\w*|last\w*|lag|lead"
    r"|\w*_agg|row_number|\w*rank|over)\s*\(|\b(select)\b"
)


def _as_label(quoted: str) -> str:
    return normalize("NFKC", re.sub(r"(?<=\w)\.'$", "'", quoted)).lower()


@cache
def expression(sql: str) -> pl.Expr:
    """Compile SQL. Labels are stored in lower case, so string literals are lowered too, except date formats."""
    if across := _ACROSS_ROWS.search(re.sub(f'{_LITERAL}|"[^"]*"', "", sql)):
        raise SpecError(
            f"{sql!r}: {across[1] or across[2]} reads other rows, which could be later ones; "
            "use a declared feature to aggregate, or LEAST and GREATEST within a row"
        )
    lowered = re.sub(
        _LITERAL, lambda text: text[0] if re.search(r"%[Yy]\W?%|%\w\W?%[Yy]", text[0]) else _as_label(text[0]), sql
    )
    try:
        return pl.sql_expr(_COMPARED_DAY.sub(r"\1 DATE \2", lowered))
    except pl.exceptions.PolarsError as error:
        raise SpecError(f"{sql!r} is not a SQL expression: {error}") from None


@cache
def inputs(sql: str) -> tuple[str, ...]:
    """The columns that an expression reads."""
    return tuple(dict.fromkeys(expression(sql).meta.root_names()))


def literals(sql: str) -> list[str]:
    return [_as_label(text)[1:-1].replace("''", "'") for text in re.findall(_LITERAL, sql)]


def evaluate(sql: str, columns: Mapping[str, pl.Series], height: int) -> pl.Series:
    """The expression's value for each row: a float, text or a datetime. A difference of dates is in days."""
    if unknown := [name for name in inputs(sql) if name not in columns]:
        raise SpecError(f"{sql!r}: no column {unknown[0]!r}; {did_you_mean(unknown[0], columns)}")
    # Keys keep their letter case in a table, so they are lowered here to match the string literals.
    read = {name: columns[name] for name in inputs(sql)} or {"": pl.zeros(height, eager=True)}
    frame = pl.DataFrame({name: c.str.to_lowercase() if c.dtype == pl.String else c for name, c in read.items()})
    try:
        result = frame.with_columns(expression(sql).alias("\0")).get_column("\0")
        if result.dtype == pl.Duration:
            return result.dt.total_microseconds() / DAY
        if result.dtype == pl.Date:
            return result.cast(pl.Datetime("us"))
        if result.dtype == pl.Datetime:
            return result.dt.cast_time_unit("us")
        return result.str.to_lowercase() if result.dtype == pl.String else result.cast(pl.Float64)
    except pl.exceptions.PolarsError as error:
        raise SpecError(f"cannot evaluate {sql!r}: {str(error).splitlines()[0]}") from None


def holds(sql: str, columns: Mapping[str, pl.Series], height: int) -> pl.Series:
    """Where a condition is true. Unknown counts as false, as in a WHERE clause."""
    result = evaluate(sql, columns, height)
    if not result.dtype.is_float():
        raise SpecError(f"{sql!r} is not a condition; compare it with something")
    return (result.fill_nan(None) != 0).fill_null(False)
