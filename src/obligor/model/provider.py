"""Assemble the tables that a model scores from, and check them. Batch scoring and the service both go through here."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from obligor.engine.checks import Extent, Freshness, check_freshness
from obligor.engine.core import Engine
from obligor.engine.partitions.reading import read
from obligor.engine.presence import Presence, check_presence
from obligor.execution.context import ExecutionContext
from obligor.spec import CASES, Spec
from obligor.tables.database import Database
from obligor.tables.loading import read_tables
from obligor.tables.schema import Schema
from obligor.tables.table import Table
from obligor.tables.text import as_text


def _hashes(keys: Sequence[pl.Series]) -> np.ndarray:
    """Hash each row's key. Keys that could match hash alike; the engine later drops the false matches."""
    total = np.zeros(len(keys[0]), np.uint64)
    for key in keys:
        total = total * np.uint64(31) + as_text(key).str.strip_chars_start("0").hash().to_numpy()
    return total


class IndexedTable:
    """A table that stays in memory between requests, indexed by its key (or for the cases, their id)."""

    def __init__(self, database: Database, name: str) -> None:
        keys = database.spec.cases.id if name == CASES else database.spec.tables[name].key.values()
        self._table = database.tables[name]
        self._order = np.argsort(hashes := _hashes([self._table.columns[key] for key in keys]))
        self._hashes = hashes[self._order]
        self.height = self._table.height
        self.extent = None if name == CASES else Extent.of(database, name)

    def rows_for(self, keys: Sequence[pl.Series]) -> Table:
        wanted, order = np.unique(_hashes(keys)), self._order
        spans = zip(self._hashes.searchsorted(wanted), self._hashes.searchsorted(wanted, "right"), strict=True)
        return self._table.take(np.concatenate([order[:0], *(order[start:end] for start, end in spans)]))


@dataclass
class TableProvider:
    spec: Spec
    types: Schema
    freshness: Mapping[str, Freshness]
    """The tables to check for staleness, each with its lag in training."""
    presence: Sequence[Presence]
    """The tables and columns to check for missing rows and values."""

    def open(
        self,
        needed: Mapping[str, Collection[str]],
        sources: Mapping[str, Any],
        *,
        resident: Mapping[str, IndexedTable] | None = None,
        cases: Table | None = None,
        context: ExecutionContext | None = None,
    ) -> Engine:
        """Read the `needed` tables from their `sources`, which are files or frames, and check the result.

        The `resident` tables add the rows that the cases link to. `cases` are given if they are typed already.
        """
        resident = resident or {}
        if resident or cases is not None:
            database = read_tables(self.spec, self.types, needed, sources)
            tables = database.tables
            if cases is not None:
                tables[CASES] = cases
            for name in sorted(resident, key=lambda name: len(self.spec.path(name))):  # Parents first.
                link = self.spec.tables[name]
                tables[name] = resident[name].rows_for([tables[link.parent].columns[key] for key in link.key])
            engine = Engine(database)
        else:
            engine = read(self.spec, self.types, needed, sources, context)
        for name, usual in self.freshness.items():
            extent = resident[name].extent if name in resident else Extent.of(engine.database, name)
            check_freshness(engine.view, name, usual, extent)
        check_presence(engine, self.presence)
        return engine
