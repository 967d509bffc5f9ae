"""Quotes in delimited text. Polars knows only the doubled quote, and may merge rows where it meets another kind."""

import re
from functools import cache

_LONGEST_VALUE = 1 << 17
_ESCAPE = re.compile(rb'(\\\\)|\\(")')


@cache
def _well_quoted(separator: str) -> re.Pattern[bytes]:
    """Matches up to the first quote that neither encloses a field nor is one of a pair inside a plain field."""
    mark = re.escape(separator)
    quoted = rf'"(?:[^"]++|"")*+" *(?![^{mark}\r\n])' if separator != " " else r'"(?:[^"]++|"")*+"(?![^ \r\n])'
    return re.compile(rf'(?:[^"]++|{quoted}|(?<=[^{mark}\n])"[^"{mark}\n]*+")*+'.encode())


def _stray_quote(text: bytes, separator: str, *, may_go_on: bool = False) -> int | None:
    """The position of the first misplaced quote. With `may_go_on`, the last value may still be open."""
    found = _well_quoted(separator).match(text)
    assert found
    is_near_end = len(text) - found.end() < _LONGEST_VALUE
    is_sound = found.end() == len(text) or (may_go_on and is_near_end and _is_left_open(text, found.end()))
    return None if is_sound else found.end()


def _is_left_open(text: bytes, start: int) -> bool:
    return b'"' not in text[start + 1 :].replace(b'""', b"")


def with_doubled_quotes(text: bytes, separator: str, *, may_go_on: bool = False) -> bytes:
    r"""Rewrite Spark's `\"` as `""`, unless the text is sound as it stands, as with the value `"C:\"`."""
    if b'\\"' not in text or _stray_quote(text, separator, may_go_on=may_go_on) is None:
        return text
    return _ESCAPE.sub(rb"\1\2\2", text)


def refuse_stray_quote(text: bytes, separator: str) -> None:
    if (at := _stray_quote(text, separator)) is None:
        return
    line = text[text.rfind(b"\n", 0, at) + 1 : at + 40].partition(b"\n")[0].decode(errors="replace").strip()
    cause = "is never closed, so the file may be cut off" if _is_left_open(text, at) else "is out of place"
    raise ValueError(
        f"a quote in the line {line[-80:]!r} {cause}; export it again, or put the value in quotes and double those "
        "inside it"
    )
