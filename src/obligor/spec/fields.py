"""Field types that the spec's blocks share."""

import os
import re
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, PlainSerializer, model_validator

from obligor.errors import did_you_mean
from obligor.spec.addresses import is_url, refuse_password
from obligor.spec.duration import Duration

ROW_WINDOW = re.compile(r"all|middle|but_first|but_last|(last|first)([1-9]\d{0,5})")


class Strict(BaseModel):
    """A block of the spec. The docstring under each field is its entry in the spec reference."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, use_attribute_docstrings=True, defer_build=True, hide_input_in_errors=True
    )

    @model_validator(mode="before")
    @classmethod
    def _mark_unknown_keys(cls, given: Any) -> Any:
        # Pydantic reports an unknown key's value but not its block, so the value carries the hint.
        if not isinstance(given, dict):
            return given
        known = cls.model_fields
        return {key: value if key in known else did_you_mean(key, known) for key, value in given.items()}


def as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple | dict) else [value]


def library_of(frame: object) -> str:
    return type(frame).__module__.partition(".")[0]


def _source(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if is_url(value):
        refuse_password(value)
    if value is None or isinstance(value, str) or library_of(value) in ("polars", "pandas", "pyspark"):
        return value
    raise ValueError(f"a source is a path, a URL, or a Polars, pandas or Spark frame, not {type(value).__name__}")


def _key(value: Any) -> Any:
    names = as_list(value)
    return names if isinstance(names, dict) else {str(name): name for name in names}


def _period(text: str) -> str:
    return str(Duration.parse(text))


def _window(text: str) -> str:
    try:
        return text if ROW_WINDOW.fullmatch(text) else _period(text)
    except ValueError:
        raise ValueError(
            f"{text!r} is not a window; write one like 30d, 6mo, 1y, all, last5, first2, but_first, but_last or middle"
        ) from None


Value = bool | int | float | str
Names = Annotated[list[str], BeforeValidator(as_list)]
Values = Annotated[list[Value], BeforeValidator(as_list)]
Key = Annotated[dict[str, str], BeforeValidator(_key)]
Period = Annotated[str, AfterValidator(_period)]
Windows = Annotated[list[Annotated[str, AfterValidator(_window)]], BeforeValidator(as_list)]
# A frame cannot be saved with a model, so it has to be passed again at scoring.
Source = Annotated[Any, AfterValidator(_source), PlainSerializer(lambda s: s if isinstance(s, str) else None)]
