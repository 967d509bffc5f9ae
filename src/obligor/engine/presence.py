"""Refuse a batch in which a table or a column has gone missing, which a model would read as a clean record."""

from collections.abc import Collection, Iterator, Sequence
from typing import Self

import numpy as np
import polars as pl
from pydantic import BaseModel
from scipy.special import bdtr

from obligor.engine.core import Engine
from obligor.errors import DataError
from obligor.features.plan import Aggregate, Field, Node
from obligor.spec import CASES
from obligor.tables.database import Database
from obligor.tables.table import micros

_MEASURED, _CHECKED = 20_000, 5000  # Cases.
_MOST_PERIODS, _PERIOD_CASES = 8, 300
_BY_CHANCE, _STANDARD_ERRORS = 1e-6, 5
_SUREST = 0.95  # Even if every training case had rows, one that has none is no more surprising than this.
_FEWEST_CASES = 5  # No smaller batch can fall beyond chance.
# Populations drift, so a fall must be large as well as beyond chance. These are the shares that must be left.
_OF_COVERAGE, _OF_VALUES, _OF_ROWS = 0.85, 0.5, 0.7


class Presence(BaseModel):
    """How many training cases had rows in a table, or a value in a column.

    It is kept by period, because early cases have shorter histories, and feeds start late.
    """

    table: str
    counted: Node | None
    """A count of rows, or a column. None stands for the row of a lookup."""
    starts: list[int]
    """The first cutoff of each period after the first."""
    cases: int
    """In each period."""
    shares: list[float]
    log_rows: list[float]
    """The mean logarithm of the number of rows, among the cases that had some."""
    log_spread: float

    @classmethod
    def of(cls, table: str, counted: Node | None, rows: np.ndarray, cutoffs: np.ndarray) -> Self:
        count = int(np.clip(len(rows) // _PERIOD_CASES, 1, _MOST_PERIODS))
        starts = np.setdiff1d(np.quantile(cutoffs, np.arange(1, count) / count, method="lower"), cutoffs.min())
        period, logs = np.searchsorted(starts, cutoffs, "right"), np.log(np.maximum(rows, 1))
        cases, covered = np.bincount(period), np.bincount(period, rows > 0)
        return cls(
            table=table,
            counted=counted,
            starts=starts.tolist(),
            cases=int(cases.min()),
            shares=(covered / cases).tolist(),
            log_rows=(np.bincount(period, logs) / np.maximum(covered, 1)).tolist(),
            log_spread=float(logs[rows > 0].std()) if rows.any() else 0.0,
        )

    def shortfall(self, rows: np.ndarray, cutoffs: np.ndarray, keys: int) -> str | None:
        """What has gone missing, in words. Cases that share a key are not independent, so only `keys` count."""
        period, has_rows = np.searchsorted(self.starts, cutoffs, "right"), rows > 0
        usual, share = np.take(self.shares, period).mean(), has_rows.mean()
        least = np.clip(usual - 2 * np.sqrt(usual * (1 - usual) / self.cases), 0, _SUREST)
        column = self.counted.column if isinstance(self.counted, Field) else None
        if share < usual * (_OF_VALUES if column else _OF_COVERAGE) and bdtr(share * keys, keys, least) < _BY_CHANCE:
            what = f"a value in {column!r}" if column else "a row in it"
            return f"{share:.0%} of the cases have {what}, against {usual:.0%} in training"
        if not share or not usual:
            return None
        expected, found = np.take(self.log_rows, period[has_rows]).mean(), np.log(rows[has_rows]).mean()
        error = max(self.log_spread, 0.5) * np.sqrt(1 / (share * keys) + 1 / (usual * self.cases))
        if expected - found > max(-np.log(_OF_ROWS), _STANDARD_ERRORS * error):
            return f"a case typically has {np.exp(found):,.1f} rows in it, against {np.exp(expected):,.1f} in training"
        return None


def measure_presence(engine: Engine, features: Sequence[Node], columns: Collection[Field]) -> list[Presence]:
    """For every table that the features read, and for these `columns` of the cases and their lookups."""
    watched = [*_table_counts(engine.database, features), *((field.table, field) for field in columns)]
    cases = _some_cases(engine.database, _MEASURED)
    counts, cutoffs = _counts(engine, watched, cases), _cutoffs(engine.database, cases)
    return [Presence.of(*each, rows, cutoffs) for each, rows in zip(watched, counts, strict=True)]


def check_presence(engine: Engine, usual: Sequence[Presence]) -> None:
    database = engine.database
    if not usual or database.cases.height < _FEWEST_CASES:
        return
    cases = _some_cases(database, _CHECKED)
    counts, cutoffs = _counts(engine, [(each.table, each.counted) for each in usual], cases), _cutoffs(database, cases)
    for each, rows in zip(usual, counts, strict=True):
        if not (found := each.shortfall(rows, cutoffs, _distinct_keys(database, each.table, cases))):
            continue
        remedy = (
            "Restore the column"
            if isinstance(each.counted, Field)
            else f"It may be empty, cut short or from another period, or its keys may be spelled differently. "
            f"Pass the whole of these cases' extract with --table {each.table}=FILE"
        )
        raise DataError(
            f"table {each.table!r} looks incomplete: {found}. {remedy}, "
            f"or add --allow-stale {each.table} if that is real"
        )


def check_size(usual: Presence, rows: int, before: int) -> None:
    """With no cases to hold it against, a table is incomplete if it is empty, or far smaller than it was `before`."""
    if rows < before * _OF_ROWS or (not rows and usual.shares[-1]):
        raise DataError(
            f"table {usual.table!r} looks incomplete: it has {rows:,} rows{f', and had {before:,}' * bool(before)}. "
            f"Write the whole extract, or start again with --allow-stale {usual.table} if that is real"
        )


def _table_counts(database: Database, features: Sequence[Node]) -> Iterator[tuple[str, Node | None]]:
    """What to count for each table, parents first, so that the message names the table where the loss begins."""
    spec, parts = database.spec, [part for node in features for part in node.walk()]
    read = {step for part in parts for table, _ in part.sources for step in spec.path(table)}
    read |= {step for part in parts if isinstance(part, Aggregate) for step in spec.path(part.table)}
    for table in sorted(read - {CASES}, key=lambda name: (len(spec.path(name)), name)):
        histories = [step for step in spec.path(table) if step != CASES and not database.tables[step].schema.is_lookup]
        if not histories:
            yield table, None
        elif histories[-1] == table:
            yield table, Aggregate(table, None)
        elif field := next((part for part in parts if isinstance(part, Field) and part.table == table), None):
            yield table, Aggregate(histories[-1], field)


def _counts(engine: Engine, watched: Sequence[tuple[str, Node | None]], cases: np.ndarray) -> Iterator[np.ndarray]:
    matrix, view = engine.compute([node for _, node in watched if node], cases), engine.view
    for table, node in watched:
        if node is None:
            yield (view.look_up(view.cases(cases), table).positions >= 0) * 1.0
        else:
            yield ~np.isnan(matrix[node.name]) * 1.0 if isinstance(node, Field) else matrix[node.name].astype(float)


def _some_cases(database: Database, most: int) -> np.ndarray:
    """A seeded draw, since even steps could fall in with a pattern in the file."""
    count = database.cases.height
    return np.sort(np.random.default_rng(0).choice(count, min(count, most), replace=False))


def _cutoffs(database: Database, cases: np.ndarray) -> np.ndarray:
    return np.zeros(len(cases), np.int64) if database.cutoffs is None else micros(database.cutoffs.gather(cases))


def _distinct_keys(database: Database, table: str, cases: np.ndarray) -> int:
    if table == CASES:
        return len(cases)
    link = database.spec.tables[next(step for step in database.spec.path(table) if step != CASES)]
    keys = pl.DataFrame([database.cases.columns[name].gather(cases) for name in link.key])
    return keys.drop_nulls().n_unique() + max(keys.null_count().row(0))
