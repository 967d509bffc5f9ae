"""One typed table in memory."""

from dataclasses import dataclass, field

import numpy as np
import polars as pl

from obligor.tables.expressions import literals
from obligor.tables.schema import TableSchema
from obligor.tables.text import FEW, as_text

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
    """Numbers with NaN for missing. An infinity is a failed division, so it is missing too."""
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
class Table:
    """Numbers are floats, dates are datetimes on the model's clock, labels are text, and keys are integers or text."""

    name: str
    schema: TableSchema
    columns: dict[str, pl.Series]
    height: int
    derive: dict[str, str]
    uncleaned: dict[str, pl.Series] = field(default_factory=dict)
    """Number columns as they were before cleaning, where that changed them."""
    _coded: dict[str, tuple[np.ndarray, list[str]]] = field(default_factory=dict)

    def numbers(self, name: str, *, cleaned: bool = True) -> np.ndarray:
        column = self.columns[name] if cleaned else self.uncleaned.get(name, self.columns[name])
        return with_nan(column) if column.dtype == pl.Float64 else column.cast(pl.Float64).to_numpy()

    def coded(self, name: str) -> tuple[np.ndarray, list[str]]:
        """A column as positions in the sorted list of its labels, and that list."""
        if name not in self._coded:
            text = as_text(self.columns[name])
            distinct = set(text.to_list() if len(text) < FEW else text.unique().to_list())
            if self.schema.columns[name].is_per_case:
                distinct.update(literals(self.derive[name]))
            levels = sorted(distinct - {None})
            self._coded[name] = codes_in(text, levels), levels
        return self._coded[name]

    def take(self, rows: np.ndarray) -> "Table":
        columns = {name: column[rows] for name, column in self.columns.items()}
        uncleaned = {name: column[rows] for name, column in self.uncleaned.items()}
        return Table(self.name, self.schema, columns, len(rows), self.derive, uncleaned)
