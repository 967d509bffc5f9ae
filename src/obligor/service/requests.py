"""The Pydantic model of a request, and the conversion of its rows to raw frames."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import partial, reduce
from itertools import chain
from operator import or_
from typing import Annotated, Any, ClassVar, NotRequired, Self, TypedDict

import polars as pl
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    Discriminator,
    Field,
    Tag,
    TypeAdapter,
    ValidationError,
    WithJsonSchema,
    create_model,
    model_validator,
    with_config,
)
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
    form: ClassVar[str]
    cases: list[Row]
    """Whole cases, or for the form `id` one row of id columns."""
    tables: dict[str, list[Row]]

    @model_validator(mode="after")
    def _check_rows(self) -> Self:
        lists = {self.form: self.cases} | {f"tables.{name}": rows for name, rows in self.tables.items()}
        if sum(map(len, lists.values())) > MOST_ROWS:
            raise Refusal(422, _TOO_MANY)
        for place, rows in lists.items():
            _check_flat(place, rows)
        return self

    def frame(self, name: str, row_format: RowFormat) -> pl.DataFrame:
        if name == CASES:
            return row_format.frame(self.form, self.cases)
        if name not in self.tables:
            raise Refusal(422, _NO_TABLE.format(name))
        return row_format.frame(f"tables.{name}", self.tables[name])


def request_model(formats: Mapping[str, RowFormat], required: Collection[str], ids: RowFormat | None) -> TypeAdapter:
    """The requests that one service takes. They must hold the `required` tables. With `ids`, they may give an id."""
    rows = {name: row_format.annotation() for name, row_format in formats.items()}
    case, as_list = rows.pop(CASES), AfterValidator(lambda row: [row])
    forms = {
        "case": Annotated[case, as_list],
        "cases": Annotated[list[case], Field(min_length=1, max_length=MOST_CASES)],  # type: ignore[valid-type]
    } | ({"id": Annotated[ids.annotation(), as_list]} if ids else {})
    lists = {name: Annotated[list[row], Field(max_length=MOST_ROWS)] for name, row in rows.items()}  # type: ignore[valid-type]
    keys = {name: own if name in required else NotRequired[own] for name, own in lists.items()}
    closed = with_config(extra="forbid")(TypedDict("Tables", keys))  # type: ignore[operator]
    tables: Any = Annotated[closed, BeforeValidator(partial(_known_keys, "tables.", list(keys)))]

    def model(form: str) -> Any:
        fields: dict[str, Any] = {"form": (ClassVar[str], form), "cases": (forms[form], Field(alias=form))}
        fields["tables"] = (tables, ... if required else {})
        return Annotated[create_model(form, __base__=Request, **fields), Tag(form)]

    def form_of(given: Row) -> str:
        if len(found := [form for form in _FORMS if form in given]) != 1:
            raise Refusal(422, "give exactly one of `case`, `cases` and `id`")
        if found[0] not in forms:
            raise Refusal(422, "id: to score by id, start the service with --cases FILE")
        return found[0]

    known_keys = BeforeValidator(partial(_known_keys, "", [*_FORMS, "tables"]))
    any_form: Any = Annotated[reduce(or_, map(model, forms)), Discriminator(form_of), known_keys]
    return TypeAdapter(any_form)


def parse(body: bytes, model: TypeAdapter[Request]) -> Request:
    try:
        given = from_json(body, allow_inf_nan=False)  # `validate_json` would accept NaN.
    except ValueError as error:
        raise Refusal(400, f"the body is not valid JSON, or is nested too deeply: {error}") from None
    if not isinstance(given, dict):
        raise Refusal(422, "the body must be an object with `case`, `cases` or `id`")
    given.setdefault("tables", {})  # So that the error names the first missing table.
    try:
        return model.validate_python(given)
    except ValidationError as error:
        first = error.errors()[0]
        path = list(map(str, first["loc"][1:]))
        raise Refusal(422, _MESSAGES[first["type"]].format(path[-1], place=".".join(path))) from None


def _known_keys(prefix: str, known: list[str], given: Any) -> Any:
    """Refuse the first unknown key with a suggestion. Pydantic would build an error for each of a million keys."""
    if isinstance(given, dict) and (unknown := given.keys() - known):
        name = min(unknown)[:80]
        fault = f"{prefix}{name}: no such table" if prefix else f"{name!r}: unknown key"
        raise Refusal(422, f"{fault}; {did_you_mean(name, known)}")
    return given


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
