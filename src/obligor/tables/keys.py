"""Keys that match across integer, float and text spellings, without losing digits or merging ids."""

import numpy as np
import polars as pl

from obligor.errors import DataError
from obligor.sources.frames import integers_if_exact
from obligor.tables.text import BLANK_LABELS, any_holds, as_text

_PADDING = r"^0+(\d+)$"
_UNTIDY = r"^\s|\s$|^\D{0,4}$|^-?\d+[.,]"  # Text that may have spaces around it, be a blank, or be a float.


def parse_key(column: pl.Series, where: str) -> pl.Series:
    """A key column as integers where it can be, and otherwise as text. Blanks become null."""
    if column.dtype.is_integer() and column.dtype not in (pl.UInt64, pl.Int128):
        return column.cast(pl.Int64)
    if column.dtype.is_float():
        values = column.to_numpy()
        if (is_long := np.abs(values) > (2**24 if column.dtype == pl.Float32 else 2**53)).any():
            raise _lost_digits(where, column, int(is_long.argmax()))
        if not (values != np.floor(values))[~np.isnan(values)].any():
            return column.cast(pl.Int64, strict=False)
    elif (key := integers_if_exact(as_text(column))).dtype == pl.Int64 or not any_holds(key, _UNTIDY):
        return key
    text = as_text(column).str.strip_chars().str.replace(r"^(-?\d+)[.,]0+$", "$1")
    if (key := integers_if_exact(text)).dtype == pl.Int64:
        return key
    if len(rows := text.str.contains(r"^\d[.,]\d+[eE]\+\d\d$").arg_true()):
        raise _lost_digits(where, text, rows[0])
    blanks = [*BLANK_LABELS, "na"] if text.str.contains(r"^\d+$").sum() > text.count() / 2 else BLANK_LABELS
    return integers_if_exact(text.set(text.str.to_lowercase().is_in(blanks).fill_null(False), None))


def _lost_digits(where: str, column: pl.Series, row: int) -> DataError:
    return DataError(
        f"{where}, row {row + 1:,}: the key {column[row]} is a float too long to have kept its last digits; "
        "export the column as text or integers"
    )


def zeros_matter(key: pl.Series) -> bool:
    """Whether two of a column's ids differ only in their leading zeros."""
    if key.dtype != pl.String or not any_holds(key, "^0"):
        return False
    distinct = key.unique()
    return distinct.str.replace(_PADDING, "$1").n_unique() < len(distinct)


def comparable(left: pl.Series, right: pl.Series, *, keep_zeros: bool = False) -> tuple[pl.Series, pl.Series]:
    """Cast two key columns to one type. "007" matches 7, as spreadsheets drop zeros, unless a column has both."""
    if left.dtype == right.dtype != pl.String:
        return left.cast(pl.Int64), right.cast(pl.Int64)
    sides = as_text(left), as_text(right)
    are_padded = [any_holds(side, "^0") for side in sides]
    if keep_zeros or not any(are_padded) or zeros_matter(left) or zeros_matter(right):
        return sides
    left, right = (
        side.str.replace(_PADDING, "$1") if is_padded else side
        for side, is_padded in zip(sides, are_padded, strict=True)
    )
    return left, right
