"""Parse numbers written with thousands marks, decimal commas, currencies, percent signs or units."""

from collections.abc import Iterable

import polars as pl

from obligor.errors import DataError
from obligor.tables.text import FALSE, TRUE, refuse_unread, without_blanks

_SYMBOLS = r"(?i)[\s'\u2019$\u20ac\u00a3\u00a5\u20b9%]|\b(usd|eur|gbp|chf|czk)\b"
_PATTERNS = {
    ".": r"^[-+]?(\d+|[1-9]\d{0,2}(,\d{3})+|[1-9]\d?(,\d\d)+,\d{3})?(\.\d*)?([eE][-+]?\d+)?$",
    ",": r"^[-+]?(\d+|[1-9]\d{0,2}(\.\d{3})+)?(,\d*)?([eE][-+]?\d+)?$",
}
_TRUTH = dict.fromkeys(TRUE, "1") | dict.fromkeys(FALSE, "0")


def _bare(text: pl.Series) -> pl.Series:
    """Remove currencies, spaces and percent signs, and turn "(5)" or "5-" into "-5"."""
    signed = text.str.replace_all(_SYMBOLS, "").str.replace("\u2212", "-", literal=True)
    return signed.str.replace(r"^\((.+)\)$|^(.+)-$", "-$1$2")


def _read(bare: pl.Series, decimal: str) -> pl.Series:
    plain = bare.str.replace_all(",", "") if decimal == "." else bare.str.replace_all(r"\.", "").str.replace(",", ".")
    is_number = bare.str.contains(_PATTERNS[decimal] + "|^(?i)[-+]?inf(inity)?$").fill_null(False)
    return plain.cast(pl.Float64, strict=False).set(~is_number, None)


def share_numeric(text: pl.Series) -> float:
    """The share of these non-null values that are numbers, under whichever decimal mark fits more of them."""
    bare = _bare(text)
    return max(_read(bare, mark).count() for mark in _PATTERNS) / len(text)


def decimal_mark(columns: Iterable[pl.Series]) -> str | None:
    """The decimal mark that most of a table's unambiguous numbers use, if any. 1,5 is unambiguous; 1,500 is not."""
    votes = dict.fromkeys(_PATTERNS, 0)
    for column in columns:
        if column.dtype.is_float():
            votes["."] += int((column.head(1000) % 1 > 0).sum())
        elif column.dtype == pl.String:
            bare = _bare(column.drop_nulls().head(1000))
            dot, comma = (_read(bare, mark).is_not_null() for mark in ".,")
            if (dot | comma).sum() > len(bare) / 2:
                votes["."] += int((dot & ~comma).sum())
                votes[","] += int((comma & ~dot).sum())
    return max(votes, key=votes.__getitem__) if any(votes.values()) else None


def marks_used(text: pl.Series, numbers: pl.Series) -> tuple[str | None, bool]:
    """The decimal mark that `text` was parsed with (None for plain numbers), and whether dots marked thousands."""
    is_marked = text.str.contains(r"\d[.,]\d") & numbers.is_not_null()
    text, numbers = text.filter(is_marked), numbers.filter(is_marked)
    if text.is_empty():
        return None, False
    bare, scale = _bare(text), 1 + 99 * text.str.contains("%").cast(pl.Float64)
    if (_read(bare, ",") / scale).is_close(numbers).fill_null(False).all():
        return ",", bare.str.contains(".", literal=True).any()
    return "." if bare.str.contains(",").any() else None, False


def refuse_lost_percent_signs(
    column: pl.Series, numbers: pl.Series, where: str, largest: float, sentinels: list[float]
) -> None:
    is_large = (numbers.abs() > largest) & numbers.is_finite() & ~numbers.is_in(sentinels)
    if is_large.any() and len(rows := (is_large & ~column.cast(pl.String).str.contains("%")).arg_true()):
        value = numbers[rows[0]]
        raise DataError(
            f"{where}, row {rows[0] + 1:,}: this column had percent signs at fit, so {value:g} would be "
            f"{value * 100:g}%; write {value:g}% or {value / 100:g}, or {value * 100:g}% if that is meant"
        )


def parse_numbers(
    column: pl.Series, where: str, *, missing: list[str], decimal: str | None, plain_is_safe: bool, per_cent: float
) -> pl.Series:
    """Parse text as floats. `decimal` is used where the values are ambiguous, and "5%" is 5 * `per_cent`."""
    if plain_is_safe and decimal != ",":
        plain = column.cast(pl.Float64, strict=False)
        if plain.null_count() == column.null_count():
            return plain
    text = without_blanks(column, missing)
    bare = _bare(text.str.to_lowercase().replace(_TRUTH))
    dot, comma = _read(bare, "."), _read(bare, ",")
    is_plain = plain_is_safe and not bare.str.contains(",").any()
    if dot.null_count() != comma.null_count():
        numbers = min(dot, comma, key=pl.Series.null_count)
    elif decimal is None and not is_plain and (differs := dot != comma).any():
        row = differs.arg_true()[0]
        raise DataError(
            f"{where}, row {row + 1:,}: {text[row]!r} could be {dot[row]:g} or {comma[row]:g}; "
            'add decimal = "." or decimal = "," to the table\'s block in the spec'
        )
    else:
        numbers = comma if decimal == "," else dot
    remedy = "correct it, list it under `missing`, or list the column under `categories`"
    refuse_unread(text, numbers, where, "a number", remedy)
    return (numbers / (1 / per_cent)).zip_with(text.str.ends_with("%").fill_null(False), numbers)


def widened(numbers: pl.Series) -> pl.Series:
    """Widen 32-bit floats to short decimals. A plain cast makes 0.7 into 0.69999999, which no longer equals 0.7."""
    exact = numbers.cast(pl.Float64)
    short = exact.round_sig_figs(7)
    return short.zip_with((short.cast(pl.Float32) == numbers).fill_null(False), exact)


def first_number(column: pl.Series, missing: list[str], decimal: str | None) -> pl.Series:
    """The first number in each text. "< 1 year" gives 0.5, so that it differs from "1 year"."""
    text = without_blanks(column, missing)
    numbers = text.str.extract(r"(-?\d+(?:\.\d+)?)").cast(pl.Float64)
    if decimal:
        numbers = _read(text.str.extract(r"(-?\d(?:[\d.,]*\d)?)"), decimal).fill_null(numbers).alias(text.name)
    return numbers - text.str.starts_with("<").cast(pl.Float64) / 2


def units_of(text: pl.Series) -> pl.Series:
    return text.str.to_lowercase().str.extract(r"^[<>]?\s*\d+(?:\.\d+)?(?:\+|st|nd|rd|th)?\s+([a-z]{2,}?)s?$")


def refuse_other_units(text: pl.Series, where: str, unit: str) -> None:
    """Refuse values in another unit than at fit. Only first letters are compared, so "yr" passes for "year"."""
    if len(rows := (~units_of(text).str.starts_with(unit[0])).arg_true()):
        raise DataError(
            f"{where}, row {rows[0] + 1:,}: {text[rows[0]]!r:.80} is not in the unit that this column had at fit, "
            f"{unit!r}; convert it"
        )


def holds_one_unit(text: pl.Series) -> bool:
    """Whether the values are numbers that all have the same unit, as in "36 months" or "10+ years"."""
    units = units_of(text)
    return units.n_unique() - units.has_nulls() == 1 and text.filter(units.is_null()).n_unique() <= 1
