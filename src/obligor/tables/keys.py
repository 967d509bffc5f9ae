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


def _clashing(key: pl.Series) -> pl.Series:
    """The numbers that a column spells in two ways, which differ only in their leading zeros."""
    if key.dtype != pl.String or not any_holds(key, "^0"):
        return pl.Series(dtype=pl.String)
    bare = key.unique().str.replace(_PADDING, "$1")
    return bare.filter(bare.is_duplicated()).rename("")


def zeros_matter(own: pl.Series, parent: pl.Series | None) -> bool:
    """Whether some ids differ only in leading zeros, and the two sides pad alike, so that ids can match as written."""
    if parent is None or not any(len(_clashing(side)) for side in (own, parent)):
        return len(_clashing(own)) > 0
    pairs = [comparable(own.unique(), parent.unique(), keep_zeros=keep) for keep in (True, False)]
    as_written, unpadded = (left.is_in(right.implode()).sum() for left, right in pairs)
    return as_written >= unpadded


def comparable(left: pl.Series, right: pl.Series, *, keep_zeros: bool = False) -> tuple[pl.Series, pl.Series]:
    """Cast two key columns to one type. "007" matches 7, as spreadsheets drop zeros, unless a column has both."""
    if left.dtype == right.dtype != pl.String:
        return left.cast(pl.Int64), right.cast(pl.Int64)
    sides = as_text(left), as_text(right)
    are_padded = [any_holds(side, "^0") for side in sides]
    if keep_zeros or not any(are_padded):
        return sides
    clashing = pl.concat([_clashing(left), _clashing(right)])

    def unpadded(side: pl.Series) -> pl.Series:
        bare = side.str.replace(_PADDING, "$1")
        return side.zip_with(bare.is_in(clashing.implode()).fill_null(False), bare) if len(clashing) else bare

    left, right = (unpadded(side) if is_padded else side for side, is_padded in zip(sides, are_padded, strict=True))
    return left, right
