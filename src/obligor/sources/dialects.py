"""Find the separator and the header of delimited text from its first lines."""

import csv
import io
import re
from collections import Counter
from dataclasses import dataclass, replace
from itertools import islice

from obligor.sources.frames import fold
from obligor.sources.headers_footers import Naming, header_row, looks_like_data
from obligor.sources.quoting import with_doubled_quotes

_SEPARATORS = ",;\t|"
_HEAD_ROWS = 300
_NEARLY_EVEN = 0.8
_PADDING = re.compile(rb'(?m)("[^"]*")|^ +| +(?=\r?$)|( ) +')


@dataclass(frozen=True)
class Dialect:
    separator: str
    is_aligned: bool
    """Whether a run of spaces is one separator."""
    skip_lines: int
    """The lines before the data. A header may span several."""
    header: list[str]
    sample: list[list[str]]


@dataclass(frozen=True)
class _Split:
    """The first lines as one separator divides them."""

    dialect: Dialect
    rank: tuple[float, ...]
    even: float
    """The share of rows that have the usual width."""
    as_data: Dialect
    """The same, if there is no header."""
    above: list[str]
    """The line before the header, if it has just one field too few to be the header."""


def without_padding(text: bytes) -> bytes:
    """Make each run of spaces one separator, as Polars has no such option."""
    return _PADDING.sub(rb"\1\2", text)


def detect_dialect(head: str, separator: str | None, naming: Naming) -> Dialect:
    """Find the separator that gives the most rows the same width, and the header row below any title."""
    if not re.search(r"[^\s,;|\"]", head):
        raise ValueError("it is empty; it needs at least a header row")
    head = with_doubled_quotes(head.encode(), separator or _SEPARATORS).decode()
    best = _best(head, separator or _SEPARATORS, naming)
    header, sample = best.dialect.header, best.dialect.sample
    # Values hold spaces more often than spaces separate them, so they are tried last.
    is_doubtful = len(header) == 1 or best.even < _NEARLY_EVEN or '"' in "".join(header)
    if not separator and (is_doubtful or looks_like_data(header, sample)):
        spaced = _best(head, " ", naming)
        names, is_expected = spaced.dialect.header, any(fold(name) in naming.mentioned for name in header)
        is_clean = len(names) == len(naming.columns) != len(header) or not re.search("[,;|\t]", "".join(names))
        if len(names) > 1 and is_clean and spaced.even >= _NEARLY_EVEN and not is_expected:
            best = spaced
    if best.above and naming.lacks_header(best.dialect.header, best.dialect.sample):
        raise ValueError(
            f"the line ({', '.join(best.above):.60}) has one field fewer than the rows below it. If it is the header, "
            "name the extra field too; R leaves its row names unnamed unless row.names = FALSE. If it is a title, "
            "add a header row, or name the columns under `columns` in the spec"
        )
    given = naming.given(best.dialect.header, best.dialect.sample)
    return replace(best.as_data, header=given) if given else best.dialect


def _best(head: str, marks: str, naming: Naming) -> _Split:
    ways = [(mark, False) for mark in marks] + [(" ", True)] * (marks == " ")
    splits = [split for mark, is_aligned in ways if (split := _split(head, mark, is_aligned, naming))]
    return max(splits, key=lambda split: split.rank)


def _split(head: str, mark: str, is_aligned: bool, naming: Naming) -> _Split | None:
    text = without_padding(head.encode()).decode() if is_aligned else head
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=mark)
    starts, rows, ends, start = [], [], [], 0
    for row in islice(reader, _HEAD_ROWS):
        if any(cells := [cell.strip() for cell in row]):
            starts.append(start)
            rows.append(cells)
            ends.append(reader.line_num)
        start = reader.line_num
    if not rows:
        return None
    widths = Counter(map(len, rows))
    width = max(widths, key=lambda w: (widths[w] * min(w, 3), w))
    at, even = header_row(rows, width), widths[width] / len(rows)
    if mark == " ":  # A title has as many fields as words.
        at = next((n for n in range(at, len(rows)) if len(rows[n]) == width), at) if even >= _NEARLY_EVEN else at
    # With no header, a first row that is nearly blank is data too.
    first = next((n for n, row in enumerate(rows[:at]) if len(row) == width or not re.search(r"[^\W\d]", row[0])), at)
    is_named = naming.is_header(rows[at]) or len(naming.columns) - width in (0, 1)
    # Two spaces in a row enclose a blank value, unless the header has them too.
    has_gaps = mark == " " and not naming.columns and not all(rows[at][1:-1])
    rank = (width > 1 and even > 0.2, is_named, at < 12, not has_gaps, round(even, 1), -at, width)
    dialect = Dialect(mark, is_aligned, ends[at], rows[at], rows[at + 1 :])
    above = rows[at - 1] if at and len(rows[at - 1]) == width - 1 > 1 else []
    return _Split(dialect, rank, even, replace(dialect, skip_lines=starts[first], sample=rows[first:]), above)
