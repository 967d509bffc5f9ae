"""Tables that the service holds in memory: typed and indexed once, and read again when their files change."""

import threading
import time
from collections.abc import Collection, Mapping
from typing import Any

from obligor.engine.core import Engine
from obligor.engine.presence import check_presence, check_size
from obligor.errors import ObligorError
from obligor.model.plan import FeaturePlan
from obligor.model.provider import IndexedTable
from obligor.service.settings import Refusal
from obligor.sources.pieces import files_behind
from obligor.spec import CASES
from obligor.spec.reading import Reading
from obligor.tables.loading import read_tables

_SETTLING_SECONDS = 0.2  # A file this new may still be being written.


class ResidentTables:
    def __init__(
        self,
        plan: FeaturePlan,
        sources: Mapping[str, Any],
        needed: Mapping[str, Collection[str]],
        allow_stale: Collection[str],
    ) -> None:
        self.plan, self.sources, self.needed = plan, sources, needed
        self._presence = [
            each
            for each in plan.provider(allow_stale).presence
            if {each.table, *plan.spec.path(each.table)} <= {*needed}
        ]
        self._lock = threading.Lock()
        self._stamp = self._file_stamps()
        self._tables = self._read({})

    def _file_stamps(self) -> list[tuple[str, int, int]]:
        paths = [path for source in self.sources.values() for path in files_behind(Reading().at(source))]
        return [(str(path), (facts := path.stat()).st_mtime_ns, facts.st_size) for path in paths]

    def _read(self, before: Mapping[str, IndexedTable]) -> dict[str, IndexedTable]:
        """One request is too small to show that a table is incomplete, so each table is checked whole, here."""
        database = read_tables(self.plan.spec, self.plan.types, self.needed, self.sources)
        if CASES in database.tables:
            check_presence(Engine(database), self._presence)
        else:
            for each in self._presence:
                check_size(each, database.tables[each.table].height, before[each.table].height if before else 0)
        return {name: IndexedTable(database, name) for name in database.tables}

    def current(self) -> dict[str, IndexedTable]:
        """The tables, reloaded if a file changed. If that fails, refuse the request rather than use the old rows."""
        with self._lock:
            try:
                if (stamp := self._file_stamps()) != self._stamp:
                    time.sleep(min(max(_SETTLING_SECONDS - (time.time() - max(each[1] for each in stamp) / 1e9), 0), 1))
                    tables = self._read(self._tables)
                    if self._file_stamps() != stamp:
                        raise OSError("it is still being written")
                    self._tables, self._stamp = tables, stamp
            except (ObligorError, OSError) as error:
                raise Refusal(503, f"a source has changed and cannot be used yet: {error}") from None
            return self._tables
