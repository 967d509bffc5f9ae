"""Sets of rows, and the slices of a history that cases see."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import polars as pl

from obligor.engine import kernels
from obligor.execution.threads import spans, thread_map
from obligor.tables.table import NO_TIME, micros, with_nan

_SHORT_COLUMN = 10_000
_PAIRS_AT_ONCE = 1_000_000  # Bounds the memory for rows that must be copied out for each case.


@dataclass
class Rows:
    """Rows of one table by position, with -1 for a row that is absent."""

    table: str
    positions: np.ndarray
    case: np.ndarray | None = None
    """The case that sees each row. Without it, only values that are the same for every case can be read."""
    known: dict[str, np.ndarray] = field(default_factory=dict)
    """Feature values already computed, by name."""
    has_absent: bool = False
    _places: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.positions)

    def take(self, at: np.ndarray) -> Rows:
        known = {name: values[at] for name, values in self.known.items()}
        case = None if self.case is None else self.case[at]
        return Rows(self.table, self.positions[at], case, known, self.has_absent)

    def places(self, height: int) -> np.ndarray:
        """For each row of the table, its index among these rows, or -1."""
        if self._places is None:
            places = np.full(height, -1) if height > len(self) else np.empty(height, np.int64)
            thread_map(lambda span: kernels.invert(self.positions, *span, places), spans(len(self)), rows=len(self))
            self._places = places
        return self._places

    def numbers(self, column: pl.Series | np.ndarray) -> np.ndarray:
        """A fresh array of a whole column's numbers at these rows, with NaN for anything not finite."""
        rows, out = self, np.empty(len(self))
        if isinstance(column, pl.Series):
            rows, column = self._preselected(column)
            column = with_nan(column if column.dtype == pl.Float64 else column.cast(pl.Float64))
        kernels.gather_finite(column, rows.positions, out)
        return out

    def times(self, column: pl.Series) -> np.ndarray:
        """A whole column's datetimes at these rows, in microseconds."""
        rows, column = self._preselected(column)
        return rows.gather(micros(column), NO_TIME)

    def _preselected(self, column: pl.Series) -> tuple[Rows, pl.Series]:
        """Converting a column with nulls to NumPy copies all of it, so select a long column's few rows first."""
        if len(column) < _SHORT_COLUMN + 4 * len(self) or not column.has_nulls():
            return self, column
        positions = np.where(self.positions < 0, -1, np.arange(len(self)))
        return replace(self, positions=positions), column[self.positions.clip(0)]

    def gather(self, column: np.ndarray, absent: int = 0) -> np.ndarray:
        if not self.has_absent:
            return column.take(self.positions)
        if not len(column):
            return np.full(len(self), absent, column.dtype)
        return np.where(self.positions < 0, absent, column[self.positions])


@dataclass
class Slices:
    """A history's rows, oldest first, and the range of them that each query sees. A query is a case and a key."""

    rows: Rows
    time: np.ndarray
    tick: np.ndarray
    """Orders the rows: their time, or their rank where the table declares an `order`."""
    breaks: np.ndarray
    """The positions at which a new key's rows begin."""
    start: np.ndarray
    end: np.ndarray
    case: np.ndarray

    @property
    def owner(self) -> np.ndarray:
        """The query of each row, once they are `expanded`."""
        return np.repeat(np.arange(len(self.start)), self.end - self.start)

    @cached_property
    def ties(self) -> np.ndarray:
        """The runs of rows with equal key and tick, as an array of starts and an array of ends."""
        tied = np.zeros(len(self.tick) + 1, bool)
        np.equal(self.tick[1:], self.tick[:-1], out=tied[1:-1])
        tied[self.breaks] = False
        edges = np.flatnonzero(tied[1:] != tied[:-1])
        return np.stack([edges[::2], edges[1::2] + 1])

    def first_from(self, keys: np.ndarray, limit: np.ndarray) -> np.ndarray:
        """Each query's first row whose key (its time or its tick) is at least the limit."""
        out = np.empty(len(self.start), np.int64)
        kernels.first_at_or_after(keys, self.start, self.end, limit, out)
        return out

    def where(self, keep: np.ndarray) -> Slices:
        if keep.all():
            return self
        before = np.zeros(len(keep) + 1, np.int64)
        np.cumsum(keep, out=before[1:])
        return self._taking(np.flatnonzero(keep), before[self.breaks], before[self.start], before[self.end])

    def expanded(self) -> Slices:
        """Give each query its own copy of its rows, so that a row's values may depend on the case."""
        lengths = self.end - self.start
        edges = np.concatenate([[0], np.cumsum(lengths)])
        at = np.arange(edges[-1]) + np.repeat(self.start - edges[:-1], lengths)
        own = self._taking(at, edges, edges[:-1], edges[1:])
        own.rows.case = np.repeat(self.case, lengths)
        return own

    def reordered(self, at: np.ndarray, edges: np.ndarray, case: np.ndarray) -> Slices:
        """These rows in another order, cut at `edges` into new queries."""
        return replace(self._taking(at, edges, edges[:-1], edges[1:]), case=case)

    def _taking(self, at: np.ndarray, breaks: np.ndarray, start: np.ndarray, end: np.ndarray) -> Slices:
        time = self.time[at]
        tick = time if self.tick is self.time else self.tick[at]
        return Slices(self.rows.take(at), time, tick, breaks, start, end, self.case)

    def in_chunks(self, function: Callable[[slice, Slices], None]) -> None:
        """Call a function, on all cores, for runs of queries that are small enough to expand."""
        pairs = np.cumsum(self.end - self.start)
        total = int(pairs[-1]) if len(pairs) else 0
        count = len(spans(total)) * (1 + total // _PAIRS_AT_ONCE)
        edges = np.unique([0, *pairs.searchsorted(np.arange(1, count) * total // count), len(pairs)]).tolist()

        def call(part: slice) -> None:
            function(part, replace(self, start=self.start[part], end=self.end[part], case=self.case[part]))

        thread_map(call, list(map(slice, edges, edges[1:], strict=False)), rows=total)
