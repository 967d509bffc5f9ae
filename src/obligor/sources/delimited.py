"""Read delimited text files, detecting their encoding, separator and header row."""

import bz2
import codecs
import csv
import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import IO, Any, cast

import polars as pl
from charset_normalizer import from_bytes

from obligor.errors import DataError
from obligor.sources.frames import Raw, exactly
from obligor.sources.headers_footers import column_names, header_row, without_empty_rows, without_footer
from obligor.spec.reading import Reading

_SEPARATORS = ",;\t|"
_ENCODINGS = ["utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252", "cp1250", "cp1251", "gb18030"]
_NUL_IN_FIRST_LINE = re.compile(rb"[^\r\n\0]*[\r\n]?\0")  # A sign of UTF-16. Further down, NUL may be padding.
_HEAD_BYTES = 1 << 18
_HEAD_ROWS = 300
# These stay text: a leading zero, more digits than a float holds, and 1.234, whose dot may mark thousands.
_PLAIN_NUMBER = re.compile(r"-?(0|[1-9]\d{0,14})(\.\d+)?([eE][-+]?\d+)?|")
_MAYBE_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}\.\d{3}|-?\d{1,3}|")
_UNREADABLE = (OSError, EOFError, LookupError, ValueError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, csv.Error)


@dataclass(frozen=True)
class _Dialect:
    separator: str
    skip_lines: int
    """The lines up to the end of the header, which may span several."""
    header: list[str]
    sample: list[list[str]]


def _open_zip(path: Path, _mode: str) -> IO[bytes]:
    archive = zipfile.ZipFile(path)
    members = [name for name in archive.namelist() if not name.endswith("/") and not name.startswith("__MACOSX")]
    if len(members) != 1:
        raise ValueError(f"it holds {len(members)} files; unpack it and name the one to read")
    return archive.open(members[0])


OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open, ".zip": _open_zip}


def read_delimited(
    path: Path, reading: Reading, wanted: Callable[[str], bool], as_text: Callable[[str], bool], size: int | None = None
) -> Iterator[Raw]:
    """Yield the table whole, or about `size` bytes at a time. Columns of plain numbers are floats, others text."""
    try:
        encoding, head = _read_head(path, reading.encoding)
        dialect = _detect_dialect(head, reading.separator)
        names, skip = column_names(dialect.header), dialect.skip_lines
        if not dialect.sample:
            yield Raw(pl.DataFrame(schema={name: pl.String for name in names if wanted(name)}), dialect.separator)
            return
        is_native = encoding == "utf_8" and "\n" in head and path.suffix.lower() not in OPENERS
        for content, is_last in [(path, True)] if is_native and not size else _blocks(path, encoding, size):
            try:
                frame = _parse(content, dialect, skip, as_text)
            except pl.exceptions.ComputeError:  # A column stopped being plain numbers after the sample.
                frame = _parse(content, dialect, skip, lambda _: True)
            frame, skip = without_empty_rows(frame.select(exactly(names))), 0
            frame = without_footer(frame) if is_last else frame
            yield Raw(frame.select(exactly(list(filter(wanted, names)))), dialect.separator)
    except (UnicodeError, pl.exceptions.PolarsError) as error:
        raise DataError(f"cannot read {path}: {_cause(path, error)}") from None
    except _UNREADABLE as error:
        raise DataError(f"cannot read {path}: {error}") from None


def _open(path: Path) -> IO[bytes]:
    return cast(IO[bytes], OPENERS.get(path.suffix.lower(), open)(path, "rb"))


def _read_head(path: Path, encoding: str | None) -> tuple[str, str]:
    """The file's encoding, and its first lines."""
    with _open(path) as file:
        head = file.read(_HEAD_BYTES)
    is_whole = len(head) < _HEAD_BYTES
    rows = head if is_whole else head[: max(head.rfind(b"\n"), head.rfind(b"\r")) + 1] or head
    lines = head if b"\0" in head else rows
    if encoding is None:
        # Text in other encodings is almost never valid UTF-8, so valid UTF-8 needs no guessing.
        is_utf8 = not _NUL_IN_FIRST_LINE.match(head) and rows.decode(errors="ignore").encode() == rows
        guess = None if is_utf8 else from_bytes(lines, cp_isolation=_ENCODINGS, threshold=1.0).best()
        encoding = guess.encoding if guess else "utf_8"
    text = codecs.getincrementaldecoder(encoding)().decode(lines).removeprefix("\ufeff")
    return encoding, text if is_whole else text[: max(text.rfind("\n"), text.rfind("\r")) + 1] or text


def _blocks(path: Path, encoding: str, size: int | None) -> Iterator[tuple[bytes, bool]]:
    """Yield blocks of complete rows as UTF-8, each with whether it is the last."""
    with io.TextIOWrapper(_open(path), encoding) as file:
        size = max(size, _HEAD_BYTES) if size else -1
        held = file.read(size).removeprefix("\ufeff")
        while more := file.read(size):
            end = held.rfind("\n") + 1
            quotes = held.count('"', 0, end)
            while quotes % 2:  # That line break is inside a quoted value.
                end, later = held.rfind("\n", 0, end - 1) + 1, end
                quotes -= held.count('"', end, later)
            if end and len(more) == size:  # A short last block joins the one before, as finding a footer needs data.
                yield held[:end].encode(), False
                held = held[end:]
            held += more
        yield held.encode(), True


def _detect_dialect(head: str, separator: str | None) -> _Dialect:
    """Find the separator that gives the most rows the same width, and the header row below any title."""
    if not re.search(r"[^\s,;|\"]", head):
        raise ValueError("it is empty; it needs at least a header row")
    candidates = []
    for mark in separator or _SEPARATORS:
        reader = csv.reader(io.StringIO(head, newline=""), delimiter=mark)
        rows = []
        for row in islice(reader, _HEAD_ROWS):
            if any(cell.strip() for cell in row):
                rows.append((reader.line_num, [cell.strip() for cell in row]))
        if not rows:
            continue
        widths = Counter(len(row) for _, row in rows)
        width = max(widths, key=lambda w: (widths[w] * min(w, 3), w))
        at = header_row([row for _, row in rows], width)
        line, header = rows[at]
        even = sum(len(row) == width for _, row in rows) / len(rows)
        sample = [row for _, row in rows[at + 1 :]]
        candidates.append(((width > 1 and even > 0.2, at < 12, round(even, 1), -at, width), mark, line, header, sample))
    return _Dialect(*max(candidates, key=lambda candidate: candidate[0])[1:])


def _parse(content: Path | bytes, dialect: _Dialect, skip: int, as_text: Callable[[str], bool]) -> pl.DataFrame:
    schema: dict[str, Any] = {}
    for at, name in enumerate(dialect.header):
        cells = [row[at] for row in dialect.sample if at < len(row)]
        is_plain = any(cells) and all(map(_PLAIN_NUMBER.fullmatch, cells))
        is_unsure = any("." in cell for cell in cells) and all(map(_MAYBE_THOUSANDS.fullmatch, cells))
        schema[name or f"\0{at}"] = pl.Float64 if is_plain and not is_unsure and not as_text(name) else pl.String
    return pl.read_csv(
        content,
        separator=dialect.separator,
        skip_lines=skip,
        has_header=False,
        schema=schema,
        glob=False,
        missing_columns="insert",
    )


def _cause(path: Path, error: Exception) -> str:
    text = str(error).strip().splitlines()[0]
    if isinstance(error, UnicodeError) or "utf" in text.lower():
        return (
            f'{text}; set its encoding in the spec, such as encoding = "cp1252". '
            "If it is not text, unpack it or give it its format's ending"
        )
    if "more fields" in text:
        return "a row has more fields than the header; quote the values that hold the separator"
    return f"{text}; check that {path.name} is a table with one header row and balanced quotes"
