"""Delimited text files, as people really save them."""

import bz2
import csv
import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import IO, Any

import polars as pl
from charset_normalizer import from_bytes

from obligor.errors import DataError
from obligor.spec.reading import Reading

_SEPARATORS = ",;\t|"
_ENCODINGS = ["ascii", "utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252", "cp1250", "cp1251", "gb18030"]
_HEAD_BYTES = 1 << 18
_HEAD_ROWS = 300
# Not plain: a leading zero, more digits than a float holds, and 1.234, whose dot may mark thousands.
_PLAIN_NUMBER = re.compile(r"-?(0|[1-9]\d{0,14})(\.\d+)?([eE][-+]?\d+)?|")
_MAYBE_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}\.\d{3}|-?\d{1,3}|")
_TOTAL_LABEL = r"(?i)^\s*(grand |sub)?(totals?|sum)\s*:?\s*$"


@dataclass(frozen=True)
class _Layout:
    separator: str
    skip_lines: int
    header: list[str]
    sample: list[list[str]]


def _open_zip(path: Path, _mode: str) -> IO[bytes]:
    archive = zipfile.ZipFile(path)
    members = [name for name in archive.namelist() if not name.endswith("/") and not name.startswith("__MACOSX")]
    if len(members) != 1:
        raise DataError(f"{path} holds {len(members)} files; unpack it and name the one to read")
    return archive.open(members[0])


OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open, ".zip": _open_zip}


def read_delimited(
    path: Path, reading: Reading, wanted: Callable[[str], bool], as_text: Callable[[str], bool]
) -> tuple[pl.DataFrame, str]:
    """Return the table and its separator. Columns of plain numbers come as floats, and all others as text."""
    try:
        content, head = _content(path, reading.encoding)
        layout = _layout(head, reading.separator, path)
        try:
            frame = _parse(content, layout, wanted, as_text)
        except pl.exceptions.ComputeError:  # A column stopped being plain numbers after the sample.
            frame = _parse(content, layout, wanted, lambda _: True)
    except (OSError, EOFError, LookupError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, csv.Error) as error:
        raise DataError(f"cannot read {path}: {error}") from None
    except (UnicodeError, pl.exceptions.PolarsError) as error:
        raise DataError(f"cannot read {path}: {_cause(path, error)}") from None
    return frame, layout.separator


def _content(path: Path, encoding: str | None) -> tuple[Path | bytes, str]:
    """The file in a form that Polars reads, and its first lines as text."""
    opener = OPENERS.get(path.suffix.lower(), open)
    with opener(path, "rb") as file:
        head = file.read(_HEAD_BYTES)
        is_whole = len(head) < _HEAD_BYTES
        lines = head if is_whole or b"\0" in head else head[: max(head.rfind(b"\n"), head.rfind(b"\r")) + 1] or head
        if encoding is None:
            guesses = from_bytes(lines, cp_isolation=_ENCODINGS, threshold=1.0)
            # Other encodings almost never pass for UTF-8, so it wins wherever it fits.
            guess = next((each for each in guesses if each.encoding == "utf_8" and b"\0" not in lines), guesses.best())
            encoding = guess.encoding if guess else "utf_8"
        if encoding in ("ascii", "utf_8") and b"\n" in head and opener is open:
            return path, lines.decode("utf-8-sig")
        encoding = "utf_8" if encoding == "ascii" else encoding
        text = io.TextIOWrapper(io.BytesIO(head + file.read()), encoding).read().removeprefix("\ufeff")
    return text.encode(), text if len(text) < _HEAD_BYTES else text[: text.rfind("\n", 0, _HEAD_BYTES) + 1] or text


def _layout(head: str, separator: str | None, path: Path) -> _Layout:
    """Find the separator that splits the most rows evenly, and the header below any title."""
    if not head.strip():
        raise DataError(f"{path} is empty; it needs at least a header row")
    candidates = []
    for mark in separator or _SEPARATORS:
        reader = csv.reader(io.StringIO(head, newline=""), delimiter=mark)
        rows, line = [], 0
        for row in islice(reader, _HEAD_ROWS):
            if any(cell.strip() for cell in row):
                rows.append((line, [cell.strip() for cell in row]))
            line = reader.line_num
        if not rows:
            continue
        widths = Counter(len(row) for _, row in rows)
        width = max(widths, key=lambda w: (widths[w] * min(w, 3), w))
        filled = [sum(map(bool, row)) for _, row in rows]
        least = min(max(filled), max(2, 0.6 * max(filled)))
        at = next((i for i, (_, row) in enumerate(rows) if len(row) >= width and filled[i] >= least), 0)
        line, header = rows[at]
        even = sum(len(row) == width for _, row in rows) / len(rows)
        sample = [row for _, row in rows[at + 1 :]]
        candidates.append(((width > 1 and even > 0.2, at < 12, round(even, 1), -at, width), mark, line, header, sample))
    return _Layout(*max(candidates, key=lambda candidate: candidate[0])[1:])


def _parse(
    content: Path | bytes, layout: _Layout, wanted: Callable[[str], bool], as_text: Callable[[str], bool]
) -> pl.DataFrame:
    named = [name for name in layout.header if name]
    if repeated := [name for name, count in Counter(named).items() if count > 1]:
        raise csv.Error(f"the header has {repeated[0]!r} more than once; give each column its own name")
    schema: dict[str, Any] = {}
    for at, name in enumerate(layout.header):
        cells = [row[at] for row in layout.sample if at < len(row)]
        is_plain = any(cells) and all(map(_PLAIN_NUMBER.fullmatch, cells))
        is_unsure = any("." in cell for cell in cells) and all(map(_MAYBE_THOUSANDS.fullmatch, cells))
        schema[name or f"\0{at}"] = pl.Float64 if is_plain and not is_unsure and not as_text(name) else pl.String
    if not layout.sample:
        return pl.DataFrame(schema={name: pl.String for name in named if wanted(name)})
    frame = pl.read_csv(
        content,
        separator=layout.separator,
        skip_lines=layout.skip_lines + 1,
        has_header=False,
        schema=schema,
        glob=False,
        missing_columns="insert",
    )
    # A column with no name is a saved row index or a stray separator.
    return _without_footer(_without_empty_rows(frame.select(_exactly(named)))).select(
        _exactly(list(filter(wanted, named)))
    )


def _exactly(names: list[str]) -> pl.Expr:
    return pl.selectors.by_name(names).as_expr()


def _without_empty_rows(frame: pl.DataFrame) -> pl.DataFrame:
    if any(column.dtype != pl.String and not column.null_count() for column in frame) or not frame.width:
        return frame
    first = frame.to_series()
    if not (suspects := _is_blank(first)).any():
        return frame
    for column in frame:
        suspects &= _is_blank(column)
    return frame.filter(~suspects)


def _is_blank(column: pl.Series) -> pl.Series:
    return column.str.strip_chars().fill_null("") == "" if column.dtype == pl.String else column.is_null()


def _without_footer(frame: pl.DataFrame) -> pl.DataFrame:
    """Drop closing totals and notes: a totals label, or a lone phrase, in a column that otherwise holds no words."""
    if frame.width < 2 or frame.dtypes[0] != pl.String:
        return frame
    for _ in range(5):
        first = frame.to_series().tail(200)
        if len(first) < 3 or first[:-6].str.contains(r"\p{L} ").any():
            break
        is_total = first.str.contains(_TOTAL_LABEL).fill_null(False)
        is_alone = not any(frame.row(-1)[1:]) and " " in (first[-1] or "").strip()
        if not ((is_total[-1] and is_total.sum() <= 2) or (is_alone and re.search(r"[^\W\d]{3}", first[-1]))):
            break
        frame = frame[:-1]
    return frame


def _cause(path: Path, error: Exception) -> str:
    text = str(error).strip().splitlines()[0]
    if isinstance(error, UnicodeError) or "utf" in text.lower():
        return f'{text}; set its encoding in the spec, such as encoding = "cp1252"'
    if "more fields" in text:
        return "a row has more fields than the header; quote the values that hold the separator"
    return f"{text}; check that {path.name} is a table with one header row and balanced quotes"
