"""One typed table in memory."""

from collections.abc import Collection, Container
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from obligor.spec import DAY
from obligor.tables.dates import are_finer
from obligor.tables.expressions import literals
from obligor.tables.schema import TableSchema
from obligor.tables.strays import bulk_end
from obligor.tables.text import FEW, as_text, map_text, zero_padded

_NAN = pl.Series([np.nan])
NO_TIME = np.iinfo(np.int64).max  # An unknown time is never before any cutoff.


def micros(times: pl.Series) -> np.ndarray:
    """Datetimes as microseconds since 1970."""
    physical = times.cast(pl.Int64)
    return (physical.fill_null(NO_TIME) if physical.has_nulls() else physical).to_numpy()


def with_nan(numbers: pl.Series) -> np.ndarray:
    """Floats with NaN for null. Filling first is twice as fast as leaving that to `to_numpy`."""
    return (numbers.zip_with(numbers.is_not_null(), _NAN) if numbers.has_nulls() else numbers).to_numpy()


def floats(numbers: pl.Series) -> np.ndarray:
    """Numbers with NaN for missing. Infinities come from division by zero, so they count as missing too."""
    values = numbers.to_numpy()
    infinite = np.isinf(values)
    return np.where(infinite, np.nan, values) if infinite.any() else values


def codes_in(text: pl.Series, levels: list[str]) -> np.ndarray:
    """Each label's position among the levels, as floats with NaN for missing."""
    if len(text) < FEW:
        position = {level: at for at, level in enumerate(levels)}
        return np.array([position.get(value, np.nan) for value in text.to_list()], dtype=float)
    return text.cast(pl.Enum(levels), strict=False).to_physical().cast(pl.Float64).to_numpy()


@dataclass
class Whole:
    """Summary of a whole table, kept when only some of its rows are in memory."""

    height: int
    keys: int
    """A lower bound on the number of distinct keys."""
    days: dict[str, pl.DataFrame]
    """Each time column as `Table.by_day` gives it."""
    matched: int = 0
    """The number of rows that match a row of the parent table."""
    childless: float = 0.0
    """The share of the parent's rows that no row of this table matches."""

    @property
    def newest(self) -> dict[str, pl.Series]:
        return {name: newest_of(days["time"], days["rows"].to_numpy()) for name, days in self.days.items()}


def newest_of(times: pl.Series, rows: np.ndarray | None = None) -> pl.Series:
    return pl.Series(times.name, [bulk_end(micros(times), rows)]).cast(times.dtype) if len(times) else times


@dataclass
class Table:
    """Numbers are floats, dates are datetimes in the model's zone, labels are text, and keys are integers or text."""

    name: str
    schema: TableSchema
    columns: dict[str, pl.Series]
    height: int
    derive: dict[str, str]
    uncleaned: dict[str, pl.Series] = field(default_factory=dict)
    """Number columns as they were before cleaning, where that changed them."""
    whole: Whole | None = None
    notes: list[str] = field(default_factory=list)
    _coded: dict[str, tuple[np.ndarray, list[str]]] = field(default_factory=dict)

    @property
    def whole_height(self) -> int:
        return self.whole.height if self.whole else self.height

    def newest(self, name: str) -> pl.Series:
        """The latest time in the bulk of a column, which a few mistyped ones cannot move. Empty if there is none."""
        return self.whole.newest[name] if self.whole else newest_of(self.columns[name].drop_nulls())

    def by_day(self, name: str) -> pl.DataFrame:
        """Each day's latest `time` and its number of `rows`, with those apart that are `finer` than the column."""
        if self.whole:
            return self.whole.days[name]
        times = self.columns[name].drop_nulls().alias("time")
        rows = times.to_frame().with_columns(finer=are_finer(times, self.schema.columns[name].precision))
        return rows.group_by("finer", day=pl.col("time").to_physical() // DAY).agg(pl.max("time"), rows=pl.len())

    def distinct_keys(self, names: Collection[str]) -> int:
        """A lower bound on the number of distinct keys. Small counts are checked against all the rows."""
        if self.whole:
            return self.whole.keys
        keys = max(self.columns[name].head(1000).n_unique() for name in names)
        return keys if keys > 10 else max(self.columns[name].n_unique() for name in names)

    def joined(self, name: str, *, cleaned: bool = True) -> pl.Series:
        """A column as one contiguous chunk, for fast indexing. It is stored, so that later batches do not copy it."""
        columns = self.columns if cleaned or name not in self.uncleaned else self.uncleaned
        if columns[name].n_chunks() > 1:
            columns[name] = columns[name].rechunk()
        return columns[name]

    def coded(self, name: str) -> tuple[np.ndarray, list[str]]:
        """Encode a column as positions in the sorted list of its labels. Returns the positions and the list."""
        if name not in self._coded:
            text, declared = as_text(self.columns[name]), self.schema.columns[name]
            if declared.kind == "key" and (digits := declared.code_digits):
                text = map_text(text, lambda key: zero_padded(key, digits) if key.isascii() else key)
            distinct = set(text.to_list() if len(text) < FEW else text.unique().to_list())
            if declared.is_per_case:
                distinct.update(literals(self.derive[name]))
            levels = sorted(distinct - {None})
            self._coded[name] = codes_in(text, levels), levels
        return self._coded[name]

    def take(self, rows: np.ndarray, names: Container[str] | None = None) -> Table:
        columns, uncleaned = (
            {name: column[rows] for name, column in each.items() if names is None or name in names}
            for each in (self.columns, self.uncleaned)
        )
        return Table(self.name, self.schema, columns, len(rows), self.derive, uncleaned)
