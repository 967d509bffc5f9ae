"""Parse numbers written with thousands marks, decimal commas, currencies, percent signs or units."""

from collections.abc import Iterable, Mapping

import polars as pl

from obligor.errors import DataError
from obligor.tables.schema import Column
from obligor.tables.strays import are_few
from obligor.tables.text import FALSE, TRUE, refuse_unread, without_blanks

_SYMBOLS = r"(?i)[\s'\u2019$\u20ac\u00a3\u00a5\u20b9%]|\b(usd|eur|gbp|chf|czk)\b"
_PATTERNS = {
    ".": r"^[-+]?(\d+|[1-9]\d{0,2}(,\d{3})+|[1-9]\d?(,\d\d)+,\d{3})?(\.\d*)?([eE][-+]?\d+)?$",
    ",": r"^[-+]?(\d+|[1-9]\d{0,2}(\.\d{3})+)?(,\d*)?([eE][-+]?\d+)?$",
}
_TRUTH = dict.fromkeys(TRUE, "1") | dict.fromkeys(FALSE, "0")
_CURRENCIES = {"$": "usd", "\u20ac": "eur", "\u00a3": "gbp"}
_CURRENCY = r"([$\u20ac\u00a3\u00a5\u20b9]|\b(?:usd|eur|gbp|chf|czk)\b)"
# What each sign or word adds to its number, unless that would give a number that the column already has.
_BOUNDS = {"<=": -0.25, ">=": 0.25, "<": -0.5, ">": 0.5, "+": 0.0}
_BOUNDS |= {"less than": -0.5, "under": -0.5, "up to": -0.25, "more than": 0.5, "over": 0.5}
_BOUNDS |= {"\u2264": -0.25, "\u2265": 0.25, "below": -0.5, "above": 0.5, "at most": -0.25, "at least": 0.25}
_BOUNDS |= {"or less": -0.25, "or more": 0.25, "and over": 0.25}
_BOUND = "|".join(bound for bound in _BOUNDS if bound != "+")
_QUANTITY = rf"^(?:{_BOUND})?\s*-?\d+(?:\.\d+)?(?:\+|st|nd|rd|th)?"
_REMEDY = "correct it, list it under `missing`, or list the column under `categories`"


def _bare(text: pl.Series) -> pl.Series:
    """Remove currencies, spaces and percent signs, and turn "(5)" or "5-" into "-5"."""
    text = text.str.replace(r"\d\s+(\d\d?|\d{4,})\b", "?")  # A space marks thousands only, so "12 34" is not 1234.
    signed = text.str.replace_all(_SYMBOLS, "").str.replace("\u2212", "-", literal=True)
    return signed.str.replace(r"^\((.+)\)$|^(.+)-$", "-$1$2")


def _read(bare: pl.Series, decimal: str) -> pl.Series:
    plain = bare.str.replace_all(",", "") if decimal == "." else bare.str.replace_all(r"\.", "").str.replace(",", ".")
    is_number = bare.str.contains(_PATTERNS[decimal] + "|^(?i)[-+]?inf(inity)?$").fill_null(False)
    return plain.cast(pl.Float64, strict=False).set(~is_number, None)


def are_numbers(text: pl.Series) -> pl.Series:
    """Which of these values are numbers, under either decimal mark."""
    bare = _bare(text)
    return _read(bare, ".").is_not_null() | _read(bare, ",").is_not_null()


def decimal_mark(columns: Iterable[pl.Series]) -> str | None:
    """The decimal mark that most of a table's unambiguous numbers use, if any. 1,5 is unambiguous; 1,500 is not."""
    votes = dict.fromkeys(_PATTERNS, 0)
    for column in columns:
        cells, own = column.drop_nulls().head(1000), {}
        if column.dtype.is_float():
            own = {".": (cells % 1 > 0).sum()}
        elif column.dtype == pl.String:
            bare = _bare(cells)
            dot, comma = (_read(bare, mark).is_not_null() for mark in ".,")
            if (dot | comma).sum() > len(bare) / 2:
                own = {".": (dot & ~comma).sum(), ",": (comma & ~dot).sum()}
        for mark, count in own.items():
            votes[mark] += 0 if are_few(count, len(cells)) else int(count)
    return max(votes, key=votes.__getitem__) if any(votes.values()) else None


def marks_used(text: pl.Series, numbers: pl.Series) -> tuple[str | None, bool]:
    """The decimal mark that `text` was parsed with (None for plain numbers), and whether dots marked thousands."""
    is_marked, count = text.str.contains(r"\d[.,]\d") & numbers.is_not_null(), numbers.count()
    text, numbers = text.filter(is_marked), numbers.filter(is_marked)
    if text.is_empty():
        return None, False
    bare, scale = _bare(text), 1 + 99 * text.str.contains("%").cast(pl.Float64)
    if (_read(bare, ",") / scale).is_close(numbers).fill_null(False).all():
        is_stray = len(text) <= count / 500  # One "1,5" must not turn a later "1,500" into one and a half.
        return (None, False) if is_stray else (",", bare.str.contains(".", literal=True).any())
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
    column: pl.Series, where: str, declared: Column, *, missing: list[str], decimal: str | None, plain_is_safe: bool
) -> pl.Series:
    """Parse text as floats. `decimal` is used where the bulk of the values is ambiguous."""
    if plain_is_safe and decimal != ",":
        plain = column.cast(pl.Float64, strict=False)
        if plain.null_count() == column.null_count():
            return plain
    text = without_blanks(column, missing)
    _refuse_other_currencies(text, where, declared.currency)
    lower = text.str.to_lowercase()
    bare = _bare(lower.replace(_TRUTH) if declared.is_flag else lower)
    dot, comma = _read(bare, "."), _read(bare, ",")
    differs, fuller = dot != comma, min(dot, comma, key=pl.Series.null_count)
    if not differs.any() or not are_few(abs(dot.null_count() - comma.null_count()), differs.sum()):
        numbers = fuller
    elif decimal or (plain_is_safe and not bare.filter(differs).str.contains(",").any()):
        numbers = comma if decimal == "," else dot
    elif fuller.filter(bare.str.contains(r",.*,|\..*\.")).count():  # Only a thousands mark can come twice.
        numbers = fuller
    else:
        row = differs.arg_true()[0]
        raise DataError(
            f"{where}, row {row + 1:,}: {text[row]!r} could be {dot[row]:g} or {comma[row]:g}; "
            'add decimal = "." or decimal = "," to the table\'s block in the spec'
        )
    if dot.fill_null(comma).count() > numbers.count():
        other = dot.fill_null(comma).is_not_null() & numbers.is_null()
        what = f"a number with the decimal mark {'.' if numbers is dot else ','!r}, as the column is read"
        refuse_unread(text, text.set(other, None), where, what, "correct it, or set `decimal` in the table's block")
    refuse_unread(text, numbers, where, "a number", f"{_REMEDY}, or under `numbers` to take each cell's first number")
    return (numbers / (1 / declared.per_cent)).zip_with(text.str.ends_with("%").fill_null(False), numbers)


def _currencies(text: pl.Series) -> pl.Series:
    return text.str.to_lowercase().str.extract(_CURRENCY).replace(_CURRENCIES)


def currency_of(text: pl.Series) -> str | None:
    """The commonest currency that these numbers are marked with, if any."""
    return next(iter(_currencies(text).drop_nulls().mode().sort()), None)


def _refuse_other_currencies(text: pl.Series, where: str, at_fit: str | None) -> None:
    if usual := at_fit or currency_of(text):
        same = text.set((_currencies(text) != usual).fill_null(False), None)
        refuse_unread(text, same, where, f"in {usual.upper()}, the column's currency", "convert it")


def widened(numbers: pl.Series) -> pl.Series:
    """Widen 32-bit floats to short decimals. A plain cast makes 0.7 into 0.69999999, which no longer equals 0.7."""
    exact = numbers.cast(pl.Float64)
    short = exact.round_sig_figs(7)
    return short.zip_with((short.cast(pl.Float32) == numbers).fill_null(False), exact)


def first_number(text: pl.Series, decimal: str | None, bounds: Mapping[str, float]) -> pl.Series:
    """The first number in each text, plus what `bounds` gives its sign: "< 1 year" differs from "1 year"."""
    numbers = text.str.extract(r"(-?\d+(?:\.\d+)?)").cast(pl.Float64)
    if decimal:
        numbers = _read(text.str.extract(r"(-?\d(?:[\d.,]*\d)?)"), decimal).fill_null(numbers).alias(text.name)
    return numbers + _bounds_of(text).replace_strict(bounds, default=0.0, return_dtype=pl.Float64)


def _bounds_of(text: pl.Series) -> pl.Series:
    lower = text.str.to_lowercase()
    before, after = lower.str.extract(f"^({_BOUND})"), lower.str.extract(f" ({_BOUND})$")
    return before.fill_null(after).fill_null(lower.str.extract(r"\d\s*(?:[a-z]+\s*)?(\+)"))


def bounds_for(text: pl.Series, decimal: str | None) -> dict[str, float]:
    """For each sign or word beside a number, a step that keeps all these distinct values apart."""
    numbers, signs, steps = first_number(text, decimal, {}), _bounds_of(text), {}
    taken = set(numbers.filter(signs.is_null()).drop_nulls())
    for sign, step in _BOUNDS.items():
        own = set(numbers.filter(signs == sign).drop_nulls())
        while any(number + step in taken for number in own) or not (own or step):
            step = step / 2 or 0.25
        steps[sign] = step
        taken.update(number + step for number in own)
    return steps


def units_of(text: pl.Series) -> pl.Series:
    return text.str.to_lowercase().str.extract(rf"{_QUANTITY}\s+([a-z]{{2,}}?)s?$")


def refuse_other_units(text: pl.Series, where: str, unit: str, *, is_strict: bool) -> None:
    """Refuse values in another unit than at fit. Only first letters are compared, so "yr" passes for "year"."""
    if len(rows := (~units_of(text).str.starts_with(unit[0])).arg_true()):
        raise DataError(
            f"{where}, row {rows[0] + 1:,}: {text[rows[0]]!r:.80} is not in the unit that this column had at fit, "
            f"{unit!r}; convert it"
        )
    if is_strict:
        fits = text.str.to_lowercase().str.contains(rf"^\D*$|{_QUANTITY}\s*({unit[0]}[a-z()]*\.?)?$")
        refuse_unread(text, text.set(~fits.fill_null(True), None), where, f"one number with the unit {unit!r}", _REMEDY)
