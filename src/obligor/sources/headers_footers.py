"""Skip what surrounds a table in a file: titles above it, empty rows within it, and totals below it."""

import re
from collections import Counter
from collections.abc import Sequence

import polars as pl

_TOTAL_LABEL = r"(?i)^\s*(grand |sub)?(totals?|sum)\s*:?\s*$"


def header_row(rows: Sequence[Sequence[str]], width: int) -> int:
    """The position of the header: the first row with nearly as many filled cells as the fullest row."""
    filled = [sum(map(bool, row)) for row in rows]
    least = min(max(filled), max(2, 0.6 * max(filled)))
    return next((at for at, row in enumerate(rows) if len(row) >= width and filled[at] >= least), 0)


def column_names(header: Sequence[str]) -> list[str]:
    """The header's names. A column without one is a saved row index or a stray separator, and is left out."""
    named = [name for name in header if name]
    if repeated := [name for name, count in Counter(named).items() if count > 1]:
        raise ValueError(f"the header has {repeated[0]!r} more than once; give each column its own name")
    return named


def without_empty_rows(frame: pl.DataFrame) -> pl.DataFrame:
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


def without_footer(frame: pl.DataFrame) -> pl.DataFrame:
    """Drop final rows of totals or notes. They are recognised only if the first column has no other phrases."""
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
