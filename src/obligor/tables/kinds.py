"""Decide from the bulk of a column what it holds. Reading it then refuses the cells that do not fit, by name."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from obligor.errors import DataError
from obligor.sources.frames import matches
from obligor.tables.dates import are_dates, dates_among
from obligor.tables.numbers import are_numbers, bounds_for, units_of
from obligor.tables.parsing import ColumnParser, setting_for
from obligor.tables.schema import Column
from obligor.tables.strays import are_few
from obligor.tables.text import FALSE, TRUE, as_text, without_blanks

_TEXT = (pl.String, pl.Categorical, pl.Enum)
_SAMPLE, _MOST_ROWS = 1000, 500_000
_MANY = 20  # With more distinct numbers than this, a column is no list of grades or states.


@dataclass(frozen=True)
class _Sample:
    """Some of a column's distinct values, without blanks, and how many rows each stands for."""

    text: pl.Series
    rows: pl.Series
    height: int

    @classmethod
    def of(cls, column: pl.Series, missing: list[str]) -> _Sample:
        """The commonest values, and a spread of the rest. They are sorted, so the order of the rows cannot matter."""
        filled = column.alias("text").drop_nulls()
        drawn = filled.sample(_MOST_ROWS, with_replacement=True, seed=0) if len(filled) > 2 * _MOST_ROWS else filled
        counts = drawn.value_counts().with_columns(pl.col("count") * (len(filled) / max(len(drawn), 1)))
        counts = counts.with_columns(as_text(counts["text"])).sort("count", "text", descending=[True, False])
        every = max(1, counts.height // _SAMPLE - 1)
        counts = counts[:_SAMPLE].vstack(counts[_SAMPLE::every].with_columns(pl.col("count") * every))
        counts = counts.with_columns(without_blanks(counts["text"], missing)).drop_nulls()
        return cls(counts["text"], counts["count"], len(column))

    def count(self, chosen: pl.Series | None = None) -> float:
        return float((self.rows if chosen is None else self.rows.filter(chosen)).sum())

    def are_strays(self, odd: pl.Series) -> bool:
        """Whether these values fill few rows. A column that is mostly blank may have one in a thousand."""
        return are_few(self.count(odd), self.count()) or self.count(odd) <= min(self.height / 1000, self.count() / 3)

    def is_rare(self, chosen: pl.Series) -> bool:
        """Whether these values are spoiled cells at most, however many distinct ones there are."""
        return self.count(chosen) <= self.count() / 500

    def mostly(self, fits: pl.Series) -> bool:
        """Whether the values that fit make the column: others are rare, or of a few forms beside many values."""
        if self.are_strays(~fits):
            return True
        if self.is_rare(fits):
            return False
        forms = self.text.filter(~fits).str.replace_all(r"\d+", "0").n_unique()
        return fits.sum() > max(_MANY, len(fits) / 2) and (forms <= 5 or self.count(fits) >= 0.9 * self.count())


def infer_column(parser: ColumnParser, column: pl.Series, *, is_key: bool = False, is_date: bool = False) -> Column:
    """A column's type: what the spec declares, else what the bulk of its values look like."""
    name, block, missing = column.name, parser.block, parser.missing(column.name)

    def date() -> Column:
        return Column(kind="date", unknown_dates=dates_among(missing, setting_for(name, block.dates)))

    def inside_text(unit: str | None, decimal: str | None) -> Column:
        bounds = bounds_for(without_blanks(column.unique(), missing), decimal)
        return Column(
            kind="number", inside_text=True, decimal=decimal, unit=unit, refuses_other_text=bool(unit), bounds=bounds
        )

    if column.dtype.is_nested() or column.dtype in (pl.Object, pl.Binary):
        raise DataError(f"{parser.where(name)} holds {column.dtype}; flatten it or list it under `ignore`")
    if is_date or matches(name, block.dates) or column.dtype in (pl.Date, pl.Datetime):
        return date()
    if matches(name, block.numbers):
        return inside_text(None, block.decimal or ".")
    if setting_for(name, block.ordered):
        return Column(kind="number")
    if is_key:
        return date() if _is_date_key(column, missing) else Column(kind="key")
    if matches(name, block.categories):
        return Column(kind="category")
    if column.dtype not in _TEXT or (sample := _Sample.of(column, missing)).text.is_empty():
        return Column(kind="number")
    # As categories, a few closing dates beside the word "open" would show what happened after the cutoff.
    if sample.mostly(dated := are_dates(sample.text)) or (dated.sum() > len(dated) / 2 and not sample.is_rare(dated)):
        return date()
    is_truth = sample.text.str.to_lowercase().is_in([TRUE[0], FALSE[0]])
    if sample.are_strays(~is_truth):
        return Column(kind="number")
    # One number among rare words, as 0 for "no remark", is a label like them.
    if (numeric := are_numbers(sample.text)).all() or (numeric.sum() > 1 and sample.mostly(numeric)):
        if _are_codes(sample):
            return Column(kind="category")
        return Column(kind="number", is_flag=False, per_cent=_per_cent(sample))
    return inside_text(unit, None) if (unit := _unit(sample)) else Column(kind="category")


def _is_date_key(key: pl.Series, missing: list[str]) -> bool:
    """Whether a key holds dates. Its first rows rule that out cheaply for most keys."""
    if key.dtype not in _TEXT or as_text(key.head(_SAMPLE)).str.contains(r"^\d+$").sum() > min(len(key), _SAMPLE) / 2:
        return False
    return len((sample := _Sample.of(key, missing)).text) > 0 and sample.are_strays(~are_dates(sample.text))


def _are_codes(sample: _Sample) -> bool:
    """Whether digits are codes or ids: too long for a float, or zero-padded and unlike amounts."""
    text, rows = sample.text, sample.count()
    if not sample.are_strays(text.str.contains(r"^\d{17,}$")):
        return True
    is_digits, padded = text.str.contains(r"^[0-9]+$"), sample.count(text.str.contains(r"^0\d+$"))
    widths = text.str.len_bytes()
    is_one_width = sample.are_strays(widths != widths[0])
    # Of postcodes, which have one width, only a small share need start with a zero.
    if are_few(padded * (10 if is_one_width else 1), rows):
        return False
    if not sample.are_strays(text.str.contains(r"^[-+]\d|\d[.,]\d|\d-$")):
        return False
    return not _are_amounts(_Sample(text.filter(is_digits), sample.rows.filter(is_digits), sample.height), padded)


def _are_amounts(digits: _Sample, padded: float) -> bool:
    """Whether zero-padded whole numbers, which fill `padded` rows, are spread as amounts are and codes are not."""
    values, rows = digits.text.cast(pl.Float64), digits.count()
    # Round sums, and terms or days that go by months.
    steps = (6, 10) if len(values) > _MANY else (6, 50) if len(values) > 2 else ()
    for is_uneven in (values % step != 0 for step in steps):
        if are_few(digits.count(is_uneven), digits.count(values != 0)) and is_uneven.sum() < len(values) / 3:
            return True
    if len(values) <= _MANY:
        return False
    if digits.count(values == 0) > rows / 5:
        return True
    low, middle, high = np.quantile(values, [0.02, 0.5, 0.98], weights=digits.rows, method="inverted_cdf")
    is_varied = len(values) >= min(_SAMPLE, rows / 5)
    if padded < rows / 2:  # Postcodes fill their width too, but have no long tail.
        return bool(is_varied and high - middle > 2 * (middle - low))
    # Codes are numbered from 1, or are scattered and each used often. Ages and scores fill a range that starts higher.
    if values.is_between(low, high).sum() > 0.8 * (high - low):
        return bool(low > 2 + 0.03 * high)
    return is_varied or bool(high < 10.0 ** (len(digits.text[0]) - 2))  # A field for amounts leaves room to grow.


def padding_note(parser: ColumnParser, column: pl.Series, read: Column) -> str | None:
    """Say how zero-padded digits with many values were read, as their spread is no proof. A declaration is."""
    name, block = column.name, parser.block
    if column.dtype not in _TEXT or matches(name, [*block.categories, *block.numbers, *block.ordered]):
        return None
    text = as_text(column.gather_every(1 + len(column) // _SAMPLE)).drop_nulls().unique()
    is_padded = not are_few(text.str.contains(r"^0\d+$").sum(), len(text))
    if len(text) <= _MANY or not is_padded or not are_few((~text.str.contains(r"^\d{1,16}$")).sum(), len(text)):
        return None
    kind, other, key = ("amounts", "codes", "categories") if read.kind == "number" else ("codes", "amounts", "numbers")
    return (
        f"In {parser.where(name)}, zero-padded digits are read as {kind}; if they are {other}, list it under `{key}`."
    )


def _per_cent(sample: _Sample) -> float:
    """The value of "1%": 1 where a few cells have the sign among percentages that lack it."""
    is_signed, is_large = sample.text.str.contains("%"), sample.text.str.contains(r"^\D*0*([2-9]|[1-9]\d)")
    return 1.0 if sample.count(is_large & ~is_signed) > sample.count() / 2 else 0.01


def _unit(sample: _Sample) -> str | None:
    """The unit that the bulk of the values have, as in "36 months". One word, such as "unknown", may be common too."""
    units = units_of(sample.text)
    if not units.count():
        return None
    unit = max(units.drop_nulls().unique().sort(), key=lambda each: sample.count(units == each))
    word = sample.text.filter(~sample.text.str.contains(r"\d")).first()
    odd = units.ne_missing(unit) & sample.text.ne_missing(word)
    return unit if are_few(sample.count(odd), sample.count(units == unit)) else None
