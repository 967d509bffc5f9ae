"""From a request's bytes to raw frames, refusing what is malformed or past a limit."""

from collections.abc import Container
from dataclasses import dataclass
from typing import Any

import polars as pl
from pydantic_core import from_json

from obligor.errors import did_you_mean
from obligor.service.settings import MOST_CASES, MOST_ROWS, MOST_TEXT, Refusal
from obligor.sources.frames import fold

Row = dict[str, Any]
_FORMS = ("case", "cases", "id")
_PLAIN = {str, int, float, bool, type(None)}


@dataclass
class Request:
    form: str
    cases: list[Row]
    """Whole cases, or for the form `id` one row of id columns."""
    tables: dict[str, list[Row]]


def parse(body: bytes, known_tables: list[str]) -> Request:
    try:
        given = from_json(body, allow_inf_nan=False)
    except ValueError as error:
        raise Refusal(400, f"the body is not valid JSON, or is nested too deeply: {error}") from None
    if not isinstance(given, dict):
        raise Refusal(422, "the body must be an object with `case`, `cases` or `id`")
    if unknown := given.keys() - {*_FORMS, "tables"}:
        raise Refusal(422, f"{min(unknown)!r:.80}: unknown key; {did_you_mean(min(unknown)[:80], [*_FORMS, 'tables'])}")
    if len(forms := [form for form in _FORMS if form in given]) != 1:
        raise Refusal(422, "give exactly one of `case`, `cases` and `id`")
    form, tables = forms[0], given.get("tables", {})
    if not isinstance(tables, dict):
        raise Refusal(422, "tables: give an object that holds a list of rows for each table")
    if unknown := tables.keys() - known_tables:
        raise Refusal(422, f"tables.{min(unknown):.80}: no such table; {did_you_mean(min(unknown)[:80], known_tables)}")
    lists = {form: given[form] if form == "cases" else [given[form]]} | {
        f"tables.{name}": rows for name, rows in tables.items()
    }
    for place, rows in lists.items():
        if not isinstance(rows, list):
            raise Refusal(422, f"{place}: give a list of rows")
    if len(lists[form]) > MOST_CASES or sum(map(len, lists.values())) > MOST_ROWS:
        raise Refusal(422, f"a request may hold {MOST_CASES:,} cases and {MOST_ROWS:,} rows in all; send it in parts")
    if not lists[form]:
        raise Refusal(422, "cases: give at least one")
    for place, rows in lists.items():
        _check_flat(place, rows)
    return Request(form, lists[form], tables)


def _check_flat(place: str, rows: list[Any]) -> None:
    for number, row in enumerate(rows):
        if not isinstance(row, dict):
            raise Refusal(422, f"{_at(place, number)}: give an object of columns and their values")
        if not _PLAIN.issuperset(map(type, row.values())):
            name = next(name for name, value in row.items() if type(value) not in _PLAIN)
            raise Refusal(
                422, f"{_at(place, number)}.{name:.80}: give a number, text, true, false or null; values cannot nest"
            )


def _at(place: str, number: int) -> str:
    return place if place in ("case", "id") else f"{place}[{number}]"


def to_frame(place: str, rows: list[Row], columns: list[str], numbers: Container[str] = ()) -> pl.DataFrame:
    """Every row must name every column, so that a forgotten field never passes for a missing value."""
    series = []
    for name in columns:
        try:
            values = [row[name] for row in rows]
        except KeyError:
            values = [_respelled(place, number, row, name) for number, row in enumerate(rows)]
        series.append(_series(place, name, values, is_number=name in numbers))
    return pl.DataFrame(series or {"": [None] * len(rows)})


def _respelled(place: str, number: int, row: Row, name: str) -> Any:
    for given, value in row.items():
        if given == name or (len(given) < 200 and fold(given) == fold(name)):
            return value
    raise Refusal(422, f"{_at(place, number)}.{name}: the model needs this field; give null if it is unknown")


def _series(place: str, name: str, values: list[Any], *, is_number: bool) -> pl.Series:
    kinds = set(map(type, values)) - {type(None)}
    is_exact = int not in kinds or all(abs(value) <= 2**53 for value in values if type(value) is int)
    if kinds <= {int, float} and is_exact:
        return pl.Series(name, values, pl.Float64 if is_number or float in kinds else pl.Int64, strict=False)
    if kinds == {bool}:
        return pl.Series(name, values, pl.Boolean)
    texts = [value if value is None or type(value) is str else str(value).removesuffix(".0") for value in values]
    if max(len(text) for text in texts if text is not None) > MOST_TEXT:
        raise Refusal(422, f"{place}.{name}: a value may have {MOST_TEXT:,} characters")
    return pl.Series(name, texts, pl.String)
