"""Text cells: which values count as blank, and how category labels are normalised."""

import re
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from unicodedata import normalize

import polars as pl

from obligor.errors import DataError

# In a column of numbers or dates these mean "unknown". Among categories, "NA" and "None" may be real codes.
BLANKS = ["", "na", "n/a", "#n/a", "nan", "nat", "null", "none", "\\n", "-", "--", "\u2013", "\u2014", ".", "?"]
BLANKS += ["#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!", "n.a.", "n.a", "<na>", "(blank)", "-nan"]
BLANK_LABELS = ["", "\\n", "null", "nan", "#n/a", "n/a", "<na>"]
TRUE, FALSE = ["true", "yes", "t", "y"], ["false", "no", "f", "n"]
_WHOLE = re.compile(r"^(-?\d+)\.0+$")
FEW = 500  # For fewer values than this, a Python loop is quicker than a Polars query.


def as_text(column: pl.Series) -> pl.Series:
    """A column as text, with whole floats spelled as integers."""
    if column.dtype.is_float():
        if len(column) < FEW and all(x is None or (abs(x) < 1e15 and x % 1 == 0) for x in column.to_list()):
            return column.cast(pl.Int64).cast(pl.String)
        return column.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    return column if column.dtype == pl.String else column.cast(pl.String)


def any_holds(text: pl.Series, pattern: str) -> bool:
    if len(text) < FEW:
        return any(re.search(pattern, value) for value in set(text.to_list()) - {None})
    return text.str.contains(pattern).any()


@lru_cache(1024, typed=True)
def label(value: bool | int | float | str) -> str:
    """A value from the spec, normalised in the same way as the labels in the data."""
    return _label(str(value)) or ""


def _label(text: str) -> str | None:
    """Ignore letter case, spacing, a final full stop, and the `.0` of a whole float. None for a blank."""
    clean = " ".join(normalize("NFKC", text).lower().replace("\0", "").split()).removesuffix(".")
    clean = _WHOLE.sub(r"\1", clean) if clean.endswith("0") else clean
    return None if clean in BLANK_LABELS else clean


def labels(
    text: pl.Series,
    missing: Iterable[str] = (),
    code_digits: int | None = None,
    aliases: Mapping[str, str] | None = None,
) -> pl.Series:
    """Text as normalised category labels: null where `missing`, else zero-padded and mapped through `aliases`."""
    unknown, renamed = set(missing), aliases or {}

    def spell(value: str) -> str | None:
        if (clean := _label(value)) is None or clean in unknown:
            return None
        code = zero_padded(clean, code_digits)
        return None if code in unknown else renamed.get(code, code)

    return map_text(text, spell)


def zero_padded(code: str, digits: int | None) -> str:
    """A numeric code with just enough leading zeros to make `digits` digits. Other text is unchanged."""
    return code.lstrip("0").zfill(digits) if digits and code.isdecimal() else code


def map_text(text: pl.Series, function: Callable[[str], str | None]) -> pl.Series:
    """Apply a function to each non-null value. In a long column it is called once per distinct value."""
    distinct = text if len(text) < FEW else text.unique()
    mapped = pl.Series(text.name, [None if each is None else function(each) for each in distinct.to_list()], pl.String)
    return mapped if distinct is text else text if mapped.equals(distinct) else text.replace_strict(distinct, mapped)


def without_blanks(column: pl.Series, missing: Iterable[str] = ()) -> pl.Series:
    """Stripped text, null where it means "unknown" in a column of numbers or dates."""
    text = as_text(column).str.strip_chars()
    return text.set(text.str.to_lowercase().is_in([*BLANKS, *missing]).fill_null(False), None)


def refuse_unread(text: pl.Series, read: pl.Series, where: str, what: str, remedy: str) -> None:
    """Raise an error for the first cell that has a value but could not be parsed."""
    if read.null_count() > text.null_count():
        rows = (read.is_null() & text.is_not_null()).arg_true()
        others = f" (and {len(rows) - 1:,} more)" if len(rows) > 1 else ""
        first, *more = (f"{cell!r:.80}" for cell in text[rows].unique(maintain_order=True).head(4))
        what += f", nor is {' or '.join(more)}" if more else ""
        raise DataError(f"{where}, row {rows[0] + 1:,}{others}: {first} is not {what}; {remedy}")
