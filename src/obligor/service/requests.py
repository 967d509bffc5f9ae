"""The Pydantic model of a request, and the conversion of its rows to raw frames."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from itertools import chain
from typing import Annotated, Any, NotRequired, TypedDict

import polars as pl
from pydantic import AfterValidator, BaseModel, Field, ValidationError, WithJsonSchema, conlist, create_model
from pydantic_core import from_json

from obligor.errors import did_you_mean
from obligor.service.settings import MOST_CASES, MOST_ROWS, MOST_TEXT, Refusal
from obligor.sources.frames import fold
from obligor.spec import CASES

Row = dict[str, Any]
_FORMS = ("case", "cases", "id")
_PLAIN = {str, int, float, bool, type(None)}
_PLAIN_SCHEMA = {"type": ["string", "number", "boolean", "null"]}
_HINTS = {
    "number": "A number, or text that spells one.",
    "date": "A date or time.",
    "key": "An id.",
    "category": "A label.",
}
_TOO_MANY = f"a request may hold {MOST_CASES:,} cases and {MOST_ROWS:,} rows in all; send it in parts"
_NO_TABLE = "tables.{0}: give its rows ([] if there are none), or start the service with --table {0}=FILE"
# By the type of Pydantic's error. `{0}` is the key at fault.
_MESSAGES = {
    "missing": _NO_TABLE,
    "too_long": _TOO_MANY,
    "too_short": "cases: give at least one",
    "list_type": "{place}: give a list of rows",
    "dict_type": "tables: give an object that holds a list of rows for each table",
}


@dataclass
class RowFormat:
    """The fields of one table's rows in a request."""

    required: list[str] = field(default_factory=list)
    kinds: dict[str, str] = field(default_factory=dict)
    """Each field's kind. Empty if the rows are reshaped before they are typed."""
    optional: Collection[str] = ()
    """Folded names of the fields that are read only if some row has them."""

    def annotation(self) -> Any:
        fields = {name: _PLAIN_SCHEMA | {"description": _HINTS[kind]} for name, kind in self.kinds.items()}
        schema = {"type": "object", "properties": fields, "required": [*fields], "additionalProperties": _PLAIN_SCHEMA}
        # Pydantic would copy each row and try each type on each value. `_check_flat` and `frame` do neither.
        return Annotated[Any, WithJsonSchema(schema)]

    def frame(self, place: str, rows: list[Row]) -> pl.DataFrame:
        """Every row must name every column, so that a forgotten field is never taken for a missing value."""
        columns, series = self.required, []
        if self.optional:
            given = {fold(column): column for column in [*chain(*rows), *self.required]}
            columns = [column for folded, column in given.items() if folded in self.optional]
        for name in columns:
            try:
                values = [row[name] for row in rows]
            except KeyError:
                values = [_respelled(place, number, row, name) for number, row in enumerate(rows)]
            series.append(_series(place, name, values, is_number=self.kinds.get(name) == "number"))
        return pl.DataFrame(series or {"": [None] * len(rows)})


class Request(BaseModel, extra="forbid"):
    cases: list[Row]
    """Whole cases, or for the form `id` one row of id columns."""
    tables: dict[str, list[Row]]

    @property
    def form(self) -> str:
        """The key that held the cases: `case`, `cases` or `id`."""
        return type(self).__name__

    def model_post_init(self, _context: Any) -> None:
        lists = {self.form: self.cases} | {f"tables.{name}": rows for name, rows in self.tables.items()}
        if sum(map(len, lists.values())) > MOST_ROWS:
            raise Refusal(422, _TOO_MANY)
        for place, rows in lists.items():
            _check_flat(place, rows)

    def frame(self, name: str, row_format: RowFormat) -> pl.DataFrame:
        if name == CASES:
            return row_format.frame(self.form, self.cases)
        if name not in self.tables:
            raise Refusal(422, _NO_TABLE.format(name))
        return row_format.frame(f"tables.{name}", self.tables[name])


class RequestParser:
    """Holds a model for each form of request that one service takes. Without `ids`, there is no form `id`."""

    def __init__(self, formats: Mapping[str, RowFormat], required: Collection[str], ids: RowFormat | None) -> None:
        self._tables = [name for name in formats if name != CASES]
        row = {name: row_format.annotation() for name, row_format in formats.items()}
        lists = {name: conlist(row[name], max_length=MOST_ROWS) for name in self._tables}
        keys = {name: rows if name in required else NotRequired[rows] for name, rows in lists.items()}
        tables: Any = (TypedDict("Tables", keys), ... if required else {})  # type: ignore[operator]
        as_list = AfterValidator(lambda one: [one])
        forms: dict[str, Any] = {
            "case": Annotated[row[CASES], as_list],
            "cases": conlist(row[CASES], min_length=1, max_length=MOST_CASES),
        } | ({"id": Annotated[ids.annotation(), as_list]} if ids else {})
        self.models = {
            form: create_model(form, __base__=Request, cases=(cases, Field(alias=form)), tables=tables)
            for form, cases in forms.items()
        }

    def parse(self, body: bytes) -> Request:
        try:
            given = from_json(body, allow_inf_nan=False)  # `model_validate_json` would accept NaN.
        except ValueError as error:
            raise Refusal(400, f"the body is not valid JSON, or is nested too deeply: {error}") from None
        if not isinstance(given, dict):
            raise Refusal(422, "the body must be an object with `case`, `cases` or `id`")
        _check_keys(given, [*_FORMS, "tables"], "{!r}: unknown key")
        # With `tables` filled in, an error names the first table that is missing.
        _check_keys(given.setdefault("tables", {}), self._tables, "tables.{}: no such table")
        if len(forms := [form for form in _FORMS if form in given]) != 1:
            raise Refusal(422, "give exactly one of `case`, `cases` and `id`")
        if forms[0] not in self.models:
            raise Refusal(422, "id: to score by id, start the service with --cases FILE")
        try:
            return self.models[forms[0]].model_validate(given)
        except ValidationError as error:
            first = error.errors()[0]
            path = list(map(str, first["loc"]))
            raise Refusal(422, _MESSAGES[first["type"]].format(path[-1], place=".".join(path))) from None


def _check_keys(given: Any, known: list[str], fault: str) -> None:
    """Refuse one unknown key, with a suggestion. Pydantic would build an error for each of a million keys."""
    if isinstance(given, dict) and (unknown := given.keys() - known):
        name = min(unknown)[:80]
        raise Refusal(422, f"{fault.format(name)}; {did_you_mean(name, known)}")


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
