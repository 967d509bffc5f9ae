"""Compile and evaluate the SQL expressions of a spec. Each may read only one row."""

import io
import json
import re
from collections.abc import Mapping
from functools import cache
from typing import Any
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
_MAY_NOT_BE_FINITE = re.compile(r"Pow|Log|Exp|Trigonometry|Float(?:32|64)")
_MOST_NESTED = 60  # Polars reads JSON only 128 levels deep, so a longer part becomes a column of its own.

# A node of an expression, as Polars serialises it. Polars has no other way to change the middle of one.
type _Tree = dict[str, Any]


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


def _tree(of: pl.Expr) -> _Tree:
    return dict(json.loads(of.meta.serialize(format="json")))


def _expr(tree: _Tree) -> pl.Expr:
    return pl.Expr.deserialize(io.StringIO(json.dumps(tree)), format="json")


@cache
def _steps(sql: str, types: tuple[tuple[str, pl.DataType], ...]) -> list[pl.Expr]:
    """The expression for columns of these types, as columns to add in turn. The last is its value.

    Left alone, Polars ranks NaN above every number, and compares a length of time with a number in microseconds.
    """
    schema, steps = dict(types), list[pl.Expr]()

    def type_of(part: _Tree) -> pl.DataType:
        return pl.LazyFrame(schema=schema).select(_expr(part)).collect_schema().dtypes()[0]

    def mended(part: _Tree, node: _Tree) -> _Tree:
        if node.get("op") in ("Plus", "Minus"):
            for date, days in (("left", "right"), ("right", "left")):
                if type_of(node[date]).is_temporal() and type_of(node[days]).is_numeric():
                    node[days] = _tree((_expr(node[days]).cast(pl.Float64) * DAY).round().cast(pl.Duration("us")))
        action = str(node.get("function") or node.get("dtype"))
        if re.search(r"Div\b|Rem\b", action):
            divisor = _expr(node["input"][1])
            node["input"][1] = _tree(pl.when(divisor.cast(pl.Float64) != 0).then(divisor))
        value, dtype = _expr(part), type_of(part)
        if dtype == pl.Duration:
            return _tree(value.dt.total_microseconds() / DAY)
        is_doubtful = dtype.is_float() and _MAY_NOT_BE_FINITE.search(action)
        return _tree(pl.when(value.is_finite()).then(value)) if is_doubtful else part

    def visit(part: _Tree) -> _Tree:
        kind = next(iter(part), None)
        if kind == "Literal" and "'Duration':" in str(part):
            return mended(part, {})
        if kind not in ("BinaryExpr", "Function", "Cast", "Ternary"):
            return part
        if str(part := mended(part, part[kind])).count("{") < _MOST_NESTED:
            return part
        schema[name := f"\0{len(steps)}"] = type_of(part)
        steps.append(_expr(part).alias(name))
        return _tree(pl.col(name))

    whole = json.loads(expression(sql).meta.serialize(format="json"), object_hook=visit)
    return [*steps, _expr(whole).alias("\0")]


def _comparable(column: pl.Series) -> pl.Series:
    """Keys keep their letter case in a table, so they are lowered here to match the string literals."""
    if column.dtype.is_float() and not (is_finite := column.is_finite()).all():
        return column.set(~is_finite, None)
    return column.str.to_lowercase() if column.dtype == pl.String else column


def evaluate(sql: str, columns: Mapping[str, pl.Series], height: int) -> pl.Series:
    """The expression's value for each row: a float, text or a datetime.

    In every part of it, a length of time is in days, and what is not a finite number is unknown, as a blank is.
    """
    if unknown := [name for name in inputs(sql) if name not in columns]:
        raise SpecError(f"{sql!r}: no column {unknown[0]!r}; {did_you_mean(unknown[0], columns)}")
    read = {name: columns[name] for name in inputs(sql)} or {"": pl.zeros(height, eager=True)}
    frame = pl.DataFrame({name: _comparable(column) for name, column in read.items()})
    try:
        for step in _steps(sql, tuple(zip(read, frame.dtypes, strict=True))):
            frame = frame.with_columns(step)
        result = frame.get_column("\0")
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
    return (result != 0).fill_null(False)
