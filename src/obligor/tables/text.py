"""Text cells: what counts as blank, and the one spelling of a label."""

from collections.abc import Iterable

import polars as pl

from obligor.errors import DataError

# In a column of numbers or dates these mean "unknown". Among categories, "NA" and "None" may be real codes.
BLANKS = ["", "na", "n/a", "#n/a", "nan", "nat", "null", "none", "\\n", "-", "--", "\u2013", "\u2014", ".", "?"]
BLANKS += ["#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!", "n.a.", "<na>", "(blank)"]
BLANK_LABELS = ["", "\\n", "null", "nan", "#n/a", "n/a", "<na>"]
TRUE, FALSE = ["true", "yes", "t", "y"], ["false", "no", "f", "n"]


def as_text(column: pl.Series) -> pl.Series:
    """A column as text, with whole floats spelled as integers."""
    if column.dtype.is_float():
        return column.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    return column if column.dtype == pl.String else column.cast(pl.String)


def label(value: object) -> str:
    """One declared value, spelled as `labels` would spell it."""
    return labels(as_text(pl.Series([value]))).item() or ""


def labels(text: pl.Series, missing: Iterable[str] = ()) -> pl.Series:
    return text.to_frame("text").select(label_expr(pl.col("text"), missing).alias(text.name)).to_series()


def label_expr(text: pl.Expr, missing: Iterable[str] = ()) -> pl.Expr:
    """Labels compare without regard to letter case, stray spaces, or a `.0` that a float left behind."""
    clean = text.str.strip_chars().str.to_lowercase().str.replace(r"^(-?\d+)\.0+$", "$1")
    return clean.replace([*BLANK_LABELS, *set(missing).difference(BLANK_LABELS)], None)


def without_blanks(column: pl.Series, missing: Iterable[str] = ()) -> pl.Series:
    """Stripped text, null where it means "unknown" in a column of numbers or dates."""
    text = as_text(column).str.strip_chars()
    return text.set(text.str.to_lowercase().is_in([*BLANKS, *missing]).fill_null(False), None)


def refuse_unread(text: pl.Series, read: pl.Series, where: str, what: str, remedy: str) -> None:
    """Raise for the first cell that holds something but could not be read."""
    if read.null_count() > text.null_count():
        rows = (read.is_null() & text.is_not_null()).arg_true()
        others = f" (and {len(rows) - 1:,} more)" if len(rows) > 1 else ""
        raise DataError(f"{where}, row {rows[0] + 1:,}{others}: {text[rows[0]]!r:.80} is not {what}; {remedy}")
