"""Tables that the service holds in memory: typed and indexed once, and read again when their files change."""

import threading
import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from obligor.engine.checks import Extent
from obligor.errors import ObligorError
from obligor.model.plan import FeaturePlan
from obligor.service.settings import Refusal
from obligor.sources.pieces import files_behind
from obligor.spec import CASES
from obligor.spec.reading import Reading
from obligor.tables.loading import read_tables
from obligor.tables.table import Table
from obligor.tables.text import as_text

_SETTLING_SECONDS = 0.2  # A file this new may still be being written.


def _hashes(keys: Sequence[pl.Series]) -> np.ndarray:
    """Equal for keys that could match. The engine then matches the few rows found exactly."""
    total = np.zeros(len(keys[0]), np.uint64)
    for key in keys:
        total = total * np.uint64(31) + as_text(key).str.strip_chars_start("0").hash().to_numpy()
    return total


@dataclass
class Indexed:
    table: Table
    hashes: np.ndarray
    order: np.ndarray
    extent: Extent | None

    def rows_for(self, keys: Sequence[pl.Series]) -> Table:
        wanted = np.unique(_hashes(keys))
        spans = zip(np.searchsorted(self.hashes, wanted), np.searchsorted(self.hashes, wanted, "right"), strict=True)
        return self.table.take(np.concatenate([self.order[:0], *(self.order[start:end] for start, end in spans)]))


class Resident:
    def __init__(self, plan: FeaturePlan, sources: Mapping[str, Any], needed: Mapping[str, Collection[str]]) -> None:
        self.plan, self.sources, self.needed = plan, sources, needed
        self._lock = threading.Lock()
        self._stamp = self._files()
        self._tables = self._read()

    def _files(self) -> list[tuple[str, int, int]]:
        paths = [path for source in self.sources.values() for path in files_behind(Reading().at(source))]
        return [(str(path), (facts := path.stat()).st_mtime_ns, facts.st_size) for path in paths]

    def _read(self) -> dict[str, Indexed]:
        spec, found = self.plan.spec, {}
        database = read_tables(spec, self.plan.types, self.needed, self.sources)
        for name, table in database.tables.items():
            keys = spec.cases.id if name == CASES else list(spec.tables[name].key.values())
            order = np.argsort(hashes := _hashes([table.columns[key] for key in keys]))
            found[name] = Indexed(table, hashes[order], order, None if name == CASES else Extent.of(database, name))
        return found

    def current(self) -> dict[str, Indexed]:
        """While a changed file cannot be read, requests are refused rather than scored from the old one."""
        with self._lock:
            try:
                if (stamp := self._files()) != self._stamp:
                    time.sleep(min(max(_SETTLING_SECONDS - (time.time() - max(each[1] for each in stamp) / 1e9), 0), 1))
                    tables = self._read()
                    if self._files() != stamp:
                        raise OSError("it is still being written")
                    self._tables, self._stamp = tables, stamp
            except (ObligorError, OSError) as error:
                raise Refusal(503, f"a source has changed and cannot be read yet: {error}") from None
            return self._tables
