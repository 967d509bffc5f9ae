"""What the training population looked like, kept with the model so that later cases can be compared with it."""

from collections.abc import Collection
from typing import Self

import numpy as np
from pydantic import BaseModel

from obligor.engine.core import Engine, Matrix
from obligor.features.plan import Aggregate
from obligor.features.profile import with_lookups
from obligor.spec import CASES

_MOST_LABELS, _MOST_KNOWN = 20, 2000


class Histogram(BaseModel):
    """Frozen bins: missing first, then deciles with open ends, or else the commonest labels and all others."""

    edges: list[float] = []
    labels: list[str] | None = None
    known: list[str] | None = None
    """Every label seen in training, unless they were too many to be categories."""
    counts: list[int] = []

    @classmethod
    def of(cls, values: np.ndarray, levels: list[str] | None = None) -> Self:
        present = values[~np.isnan(values)]
        if levels is None:
            deciles = np.quantile(present, np.arange(1, 10) / 10, method="lower") if len(present) else present
            made = cls(edges=np.unique(deciles.astype(float)).tolist())
        else:
            counts = np.bincount(present.astype(int), minlength=len(levels))
            common = [levels[at] for at in np.argsort(-counts, kind="stable")[:_MOST_LABELS] if counts[at] >= 10]
            made = cls(labels=common, known=levels if len(levels) <= _MOST_KNOWN else None)
        made.counts = np.bincount(made.bin_of(values, levels), minlength=made.size).tolist()
        return made

    @property
    def size(self) -> int:
        return 2 + len(self.edges if self.labels is None else self.labels)

    def bin_of(self, values: np.ndarray, levels: list[str] | None) -> np.ndarray:
        if self.labels is None:
            return np.where(np.isnan(values), 0, 1 + np.searchsorted(self.edges, values))
        place = {label: at for at, label in enumerate(self.labels, 1)}
        return np.array([*(place.get(level, self.size - 1) for level in levels or []), 0])[
            np.nan_to_num(values, nan=-1).astype(int)
        ]

    def is_unseen(self, values: np.ndarray, levels: list[str] | None) -> np.ndarray | None:
        if self.known is None:
            return None
        return np.append(~np.isin(levels or [], self.known), False)[np.nan_to_num(values, nan=-1).astype(int)]


class Coverage(BaseModel):
    any_rows: float
    """The share of cases with a visible row."""
    recent_days: float | None = None
    recent_rows: float | None = None
    """The share with one at most `recent_days` old."""


class Reference(BaseModel):
    score: Histogram
    """Of the log-odds that cases got from a model that had not seen them."""
    features: dict[str, Histogram]
    importance: dict[str, float]
    coverage: dict[str, Coverage]

    @classmethod
    def of(
        cls,
        engine: Engine,
        tables: Collection[str],
        cases: np.ndarray,
        matrix: Matrix,
        log_odds: np.ndarray,
        importance: dict[str, float],
    ) -> Self:
        """`matrix` and `log_odds` are those of `cases`."""
        return cls(
            score=Histogram.of(log_odds),
            features={name: Histogram.of(matrix[name], matrix.levels.get(name)) for name in matrix.row_of},
            importance=importance,
            coverage={name: coverage_of(days) for name, days in days_since_a_row(engine, tables, cases).items()},
        )


def days_since_a_row(engine: Engine, tables: Collection[str], cases: np.ndarray | None = None) -> dict[str, np.ndarray]:
    """For each table and case: the age of its latest visible row, 0 if the table is undated, and NaN if it has none."""
    database, found = engine.database, {}
    for name in (name for name in database.spec.tables if name in tables):
        if name in with_lookups(database, CASES):
            found[name] = np.where(engine.view.look_up(engine.view.cases(cases), name).positions < 0, np.nan, 0.0)
        elif not database.tables[name].schema.is_lookup:
            is_dated = database.spec.tables[name].is_dated
            values = engine.compute([Aggregate(name, None, stat="since_last" if is_dated else "sum")], cases).values[0]
            found[name] = values if is_dated else values * 0
    return found


def coverage_of(days: np.ndarray) -> Coverage:
    present = days[~np.isnan(days)]
    if not len(present) or not present.any():
        return Coverage(any_rows=len(present) / len(days))
    recent = max(float(np.quantile(present, 0.75)) * 1.1, 7.0)
    return Coverage(any_rows=len(present) / len(days), recent_days=recent, recent_rows=float((days <= recent).mean()))
