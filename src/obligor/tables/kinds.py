"""Decide from the bulk of a column what it holds. Reading it then refuses the cells that do not fit, by name."""

from dataclasses import dataclass

import polars as pl

from obligor.errors import DataError
from obligor.tables.dates import are_dates, dates_among
from obligor.tables.numbers import are_numbers, bounds_for, units_of
from obligor.tables.parsing import ColumnParser, matches, setting_for
from obligor.tables.schema import Column
from obligor.tables.strays import are_few
from obligor.tables.text import FALSE, TRUE, as_text, without_blanks

_TEXT = (pl.String, pl.Categorical, pl.Enum)
_SAMPLE = 1000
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
        counts = column.alias("text").drop_nulls().value_counts().cast({"count": pl.Float64})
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

    def mostly(self, fits: pl.Series) -> bool:
        """Whether the values that fit make the column: others are rare, or of a few forms beside many values."""
        if self.are_strays(~fits):
            return True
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
    if sample.mostly(dated := are_dates(sample.text)) or dated.sum() >= 0.9 * len(dated):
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
    values = text.filter(is_digits).cast(pl.Float64)
    if padded < rows / 2 or len(values) <= _MANY:
        return True
    # Codes are numbered from 1, or are scattered and each used often. Ages and scores fill a range that starts higher.
    low, high = values.quantile(0.02, "lower") or 0, values.quantile(0.98, "higher") or 0
    if values.is_between(low, high).sum() > 0.8 * (high - low):
        return values.sort()[1] <= 2 and not (values[0] == 0 and sample.rows[0] > rows / 5)
    return len(values) < min(_SAMPLE, rows / 5) and not sample.are_strays(is_digits & ~text.str.ends_with("0"))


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
