"""Read delimited text files."""

import bz2
import codecs
import csv
import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any, cast

import polars as pl
from charset_normalizer import from_bytes

from obligor.errors import DataError
from obligor.sources.dialects import Dialect, detect_dialect, without_padding
from obligor.sources.frames import Raw, exactly
from obligor.sources.headers_footers import Naming, are_figures, column_names, only_data
from obligor.sources.quoting import refuse_stray_quote, with_doubled_quotes
from obligor.spec.reading import Reading

_ENCODINGS = ["utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252", "cp1250", "cp1251", "gb18030"]
_NUL_IN_FIRST_LINE = re.compile(rb"[^\r\n\0]*[\r\n]?\0")  # A sign of UTF-16. Further down, NUL may be padding.
_HEAD_BYTES = 1 << 18
_FIRST_ROWS = 300
_SIGN_OF_QUOTES = r"[\\\n]"  # An escape leaves its backslash, and two stray quotes merge the lines between them.
# These stay text: a leading zero, more digits than a float holds, and 1.234, whose dot may mark thousands.
_PLAIN_NUMBER = re.compile(r"-?(0|[1-9]\d{0,14})(\.\d+)?([eE][-+]?\d+)?|")
_MAYBE_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}\.\d{3}|-?\d{1,3}|")
_DAMAGED = (EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile)
_AGAIN = "copy or export it again"


def _open_zip(path: Path, _mode: str) -> IO[bytes]:
    archive = zipfile.ZipFile(path)
    members = [name for name in archive.namelist() if not name.endswith("/") and not name.startswith("__MACOSX")]
    if len(members) != 1:
        raise ValueError(f"it holds {len(members)} files; unpack it and name the one to read")
    return archive.open(members[0])


OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open, ".zip": _open_zip}


def read_delimited(
    path: Path,
    reading: Reading,
    naming: Naming,
    wanted: Callable[[str], bool],
    as_text: Callable[[str], bool],
    size: int | None = None,
) -> Iterator[Raw]:
    """Yield the table whole, or about `size` bytes at a time. Columns of plain numbers are floats, others text."""
    try:
        encoding, head = _read_head(path, reading.encoding)
        dialect = detect_dialect(head, reading.separator, naming)
        names, skip = column_names(dialect.header), dialect.skip_lines
        if not dialect.sample:
            yield Raw(pl.DataFrame(schema={name: pl.String for name in names if wanted(name)}), dialect.separator)
            return
        is_native = encoding == "utf_8" and "\n" in head and path.suffix.lower() not in OPENERS
        is_native = is_native and not size and not dialect.is_aligned
        for content, is_last in [(path, True)] if is_native else _blocks(path, encoding, dialect, size):
            rows = _rows(content, dialect, skip if is_native else 0, as_text).select(exactly(names))
            frame = only_data(rows, path, is_last=is_last)
            if is_last and rows.height and frame.tail(1).equals(rows.tail(1)):
                _refuse_cut_off(content, dialect)
            if dialect.is_aligned and frame[names[-1]].has_nulls():
                raise ValueError(_gap(frame))
            yield Raw(frame.select(exactly(list(filter(wanted, names)))), dialect.separator)
    except (UnicodeError, csv.Error, pl.exceptions.PolarsError) as error:
        raise DataError(f"cannot read {path}: {_cause(path, error)}") from None
    except _DAMAGED as error:
        raise DataError(f"cannot read {path}: it is cut off or damaged ({error}); {_AGAIN}") from None
    except (OSError, LookupError, ValueError) as error:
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


def _blocks(path: Path, encoding: str, dialect: Dialect, size: int | None) -> Iterator[tuple[bytes, bool]]:
    """Yield blocks of complete data rows as Polars reads them, each with whether it is the last."""
    size, mark = max(size, _HEAD_BYTES) if size else -1, dialect.separator
    tidy = without_padding if dialect.is_aligned else bytes
    with io.TextIOWrapper(_open(path), encoding) as file:
        for _ in range(dialect.skip_lines):
            file.readline()
        held = (file.read(size) + file.readline()).removeprefix("\ufeff").encode()
        while more := (file.read(size) + file.readline()).encode():
            held = with_doubled_quotes(held, mark, may_go_on=True)
            end, quotes = len(held), held.count(b'"')
            while quotes % 2:  # That line break is inside a quoted value.
                end, later = held.rfind(b"\n", 0, end - 1) + 1, end
                quotes -= held.count(b'"', end, later)
            if end and len(more) >= size:  # A short last block joins the one before, as finding a footer needs data.
                yield tidy(held[:end]), False
                held = held[end:]
            held += more
        yield tidy(with_doubled_quotes(held, mark)), True


def _rows(content: Path | bytes, dialect: Dialect, skip: int, as_text: Callable[[str], bool]) -> pl.DataFrame:
    """Parse the rows. The text is searched for misplaced quotes only if the result shows a sign of them."""
    failure = None
    try:
        try:
            frame = _parse(content, dialect, skip, as_text)
            words = [c for c in frame.select(pl.col(pl.String)) if not are_figures(c.head(_FIRST_ROWS))]
        except pl.exceptions.ComputeError:  # A column stopped being plain numbers after the sample.
            words = (frame := _parse(content, dialect, skip, lambda _: True)).get_columns()
        if not any(column.str.contains(_SIGN_OF_QUOTES).any() for column in words):
            return frame
    except pl.exceptions.PolarsError as error:
        failure = error
    text = content if isinstance(content, bytes) else content.read_bytes().removeprefix(codecs.BOM_UTF8)
    text = text.split(b"\n", skip)[-1]
    if (doubled := with_doubled_quotes(text, dialect.separator)) != text:
        return _rows(doubled, dialect, 0, as_text)
    refuse_stray_quote(text, dialect.separator)
    if failure:
        _refuse_long_row(text, dialect)
        raise failure
    return frame


def _parse(content: Path | bytes, dialect: Dialect, skip: int, as_text: Callable[[str], bool]) -> pl.DataFrame:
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


def _fields(text: bytes, dialect: Dialect) -> Iterator[list[str]]:
    return csv.reader(io.StringIO(text.decode(errors="replace"), newline=""), delimiter=dialect.separator)


def _refuse_long_row(text: bytes, dialect: Dialect) -> None:
    if row := next((row for row in _fields(text, dialect) if len(row) > len(dialect.header)), None):
        raise ValueError(
            f"the line {dialect.separator.join(row)!r:.80} has more fields than the header, {len(row)} for "
            f"{len(dialect.header)}; quote the values that hold the separator, or delete the line if it is not data"
        )


def _refuse_cut_off(content: Path | bytes, dialect: Dialect) -> None:
    """Refuse a last line that has no line break and too few fields."""
    if isinstance(content, Path):
        with content.open("rb") as file:
            file.seek(max(content.stat().st_size - _HEAD_BYTES, 0))
            content = file.read()
    line = content[content.rfind(b"\n") + 1 :]
    if not line.strip() or line.count(b'"') % 2:  # An odd quote closes a value of several lines.
        return
    width = max(at for at, name in enumerate(dialect.header, 1) if name)
    if (count := len(next(_fields(line, dialect)))) < width:
        raise ValueError(
            f"it seems cut off, as its last line, {line.decode(errors='replace')!r:.80}, stops after {count} of "
            f"{width} fields; {_AGAIN}. If the line is complete, end it with a line break"
        )


def _gap(frame: pl.DataFrame) -> str:
    row = frame.filter(frame.to_series(-1).is_null()).row(0)
    return (
        f"the row {' '.join(str(cell) for cell in row if cell is not None)!r:.80} has too few fields, and spaces do "
        "not show which is blank; write NA for blanks, use another separator, or delete the line if it is not data"
    )


def _cause(path: Path, error: Exception) -> str:
    text = str(error).strip().splitlines()[0]
    if isinstance(error, UnicodeError) or "utf" in text.lower():
        return (
            f'{text}; set its encoding in the spec, such as encoding = "cp1252". '
            f"If it is not text, unpack it or give it its format's ending. If it was cut off, {_AGAIN}"
        )
    return f"{text}; check that {path.name} is a table with one header row and balanced quotes"
