"""Which rows a case can see, at any depth. Every time rule for rows is enforced here."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np
import polars as pl

from obligor.engine.clock import Clock, length, offset_times
from obligor.engine.links import codes_for, match, numbered, numbers_of, order_rows
from obligor.engine.rows import Rows, Slices
from obligor.spec import CASES, TableBlock
from obligor.spec.fields import ROW_WINDOW
from obligor.tables.database import Database
from obligor.tables.roles import time_column
from obligor.tables.table import NO_TIME, micros


@dataclass
class Index:
    """A table's rows in order of key and time, leaving out those with no parent or no time."""

    parent_group: np.ndarray
    positions: np.ndarray
    time: np.ndarray
    tick: np.ndarray
    starts: np.ndarray
    matched: int
    """How many rows have a parent, including those with no time."""


def cases_within(lengths: np.ndarray, most_rows: int) -> int:
    return max(int(np.searchsorted(np.cumsum(lengths), most_rows)), 5)


class View:
    """A database limited, for each case, to what was known at that case's cutoff."""

    def __init__(self, database: Database) -> None:
        self.database, self.spec, self.tables = database, database.spec, database.tables
        self.clock = Clock(database.cutoffs, database.cases.height)
        self._indexes: dict[str, Index] = {}
        self._codes: dict[tuple[str, str], tuple[np.ndarray, int]] = {}

    def cases(self, at: np.ndarray | None = None) -> Rows:
        at = np.arange(self.database.cases.height) if at is None else at
        return Rows(CASES, at, at)

    def index(self, name: str) -> Index:
        if name not in self._indexes:
            self._indexes[name] = self._build_index(name)
        return self._indexes[name]

    def _build_index(self, name: str) -> Index:
        link, table = self.spec.tables[name], self.tables[name]
        above, below, count = match(
            [self.tables[link.parent].columns[column] for column in link.key],
            [table.columns[column] for column in link.key.values()],
            keep_zeros=table.schema.keeps_zeros,
        )
        if link.offset:
            time = offset_times(table.columns[link.offset.column], link, below)
        else:
            time = micros(table.columns[column]) if (column := time_column(link)) else np.zeros(table.height, np.int64)
        tick = time
        if link.order:
            ranks = pl.DataFrame({"\0": time} | {column: table.columns[column] for column in link.order})
            tick = ranks.select(pl.struct(pl.all()).rank("dense").cast(pl.Int64)).to_series().to_numpy()
            tick = np.where(time == NO_TIME, NO_TIME, tick)
        positions, ticks, starts = order_rows(below, tick, count)
        matched = len(positions) if len(positions) == len(below) else int((below >= 0).sum())
        return Index(above, positions, time[positions] if link.order else ticks, ticks, starts, matched)

    def coverage(self, name: str) -> tuple[int, float]:
        """How many of a table's rows have a parent, and the share of the parent's rows that have none of them."""
        if whole := self.tables[name].whole:
            return whole.matched, whole.childless
        index = self.index(name)
        is_childless = (index.parent_group < 0) | (np.diff(index.starts)[index.parent_group] == 0)
        return index.matched, float(is_childless.mean())

    def groups(self, rows: Rows, child: str) -> np.ndarray:
        """The number of the key by which each row links to a child table, or -1."""
        return rows.gather(self.index(child).parent_group, -1)

    def look_up(self, rows: Rows, name: str) -> Rows:
        """For each of these rows, the matching row of a lookup table at any depth below."""
        for step in self.spec.path(name)[len(self.spec.path(rows.table)) :]:
            index, groups = self.index(step), self.groups(rows, step)
            is_there = (groups >= 0) & (index.starts[groups + 1] > index.starts[groups])
            positions = np.full(len(rows), -1)
            positions[is_there] = index.positions[index.starts[groups[is_there]]]
            rows = Rows(step, positions, rows.case, has_absent=not is_there.all())
        return rows

    def follow_lookups(self, rows: Rows, history: str) -> tuple[Rows, list[str]]:
        """Follow the lookups on the way down to a history. Returns the rows reached and the tables still to go."""
        path = self.spec.path(history)[len(self.spec.path(rows.table)) :]
        while self.tables[path[0]].schema.is_lookup:
            rows = self.look_up(rows, path.pop(0))
        return rows, path

    def first_slices(self, history: str, cases: np.ndarray) -> tuple[Slices, list[str]]:
        """These cases' slices of the first history on the path to this one, and the path from that history on."""
        rows, path = self.follow_lookups(self.cases(cases), history)
        return self.slices(path[0], self.groups(rows, path[0]), cases), path

    def sample(self, history: str, cases: np.ndarray, most_rows: int) -> Slices:
        """The visible rows of a history at any depth, for as many of these cases as `most_rows` allows."""
        slices, path = self.first_slices(history, cases)
        taken = cases_within(slices.end - slices.start, most_rows)
        first = replace(slices, start=slices.start[:taken], end=slices.end[:taken], case=cases[:taken])
        return reduce(self.descend, path[1:], self.visible_copies(first))

    def whole_slices(self, name: str, groups: np.ndarray, case: np.ndarray) -> Slices:
        """All of each key's rows, including those after the cutoff. For labels and checks, never for features."""
        index = self.index(name)
        start, end = index.starts[np.maximum(groups, 0)], index.starts[groups + 1]
        return Slices(Rows(name, index.positions), index.time, index.tick, index.starts, start, end, case)

    def slices(self, name: str, groups: np.ndarray, case: np.ndarray) -> Slices:
        """Each key's rows from before its case's cutoff. See `is_gated` for what else may hide a row."""
        link, slices = self.spec.tables[name], self.whole_slices(name, groups, case)
        if link.offset:
            slices.end = slices.first_from(slices.time, np.full(len(case), 1 - length(link.lag or "0d")))
        elif column := time_column(link):
            slices.end = slices.first_from(slices.time, self.limits(name, column, case, lag=link.lag))
        return slices

    def limits(self, name: str, column: str, case: np.ndarray, *, lag: str | None = None) -> np.ndarray:
        """For each case, the moment before which a date in this column is visible."""
        same_day = name != CASES and self.spec.tables[name].same_day
        precision = self.tables[name].schema.columns[column].precision
        return self.clock.limit(precision, same_day=same_day, lag=lag)[self.clock.moment[case]]

    def origins(self, slices: Slices) -> np.ndarray:
        """Each query's cutoff on the table's own time axis."""
        if self.spec.tables[slices.rows.table].offset:
            return np.zeros(len(slices.case), np.int64)
        return self.clock.now[self.clock.moment[slices.case]]

    def is_gated(self, name: str) -> bool:
        """Whether `known`, `valid_to` or `record` can also hide a row, so that slices need `visible_copies`."""
        link = self.spec.tables[name]
        return bool(link.known or link.valid_to or link.record is not None)

    def visible_copies(self, slices: Slices) -> Slices:
        """Each query's own copy of the rows that it sees: those known and still valid at its cutoff."""
        link = self.spec.tables[slices.rows.table]
        own = slices.expanded() if link.known or link.record is None else slices
        if link.known:
            own = own.where(self._is_past(own.rows, link.known))
        if link.record is not None:
            own = self._latest_versions(own, link)
        return own.where(~self._is_past(own.rows, link.valid_to)) if link.valid_to else own

    def _is_past(self, rows: Rows, column: str) -> np.ndarray:
        assert rows.case is not None
        return rows.times(self.tables[rows.table].joined(column)) < self.limits(rows.table, column, rows.case)

    def _latest_versions(self, slices: Slices, link: TableBlock) -> Slices:
        """Keep each record's rows with the latest time. Among those, keep the ones that became known last."""
        records, owner = self.split(slices, link.record or [])
        records.start, records.end = self.window(records, "last1")
        latest = records.expanded()
        if link.known and len(latest.rows):
            known = latest.rows.times(self.tables[latest.rows.table].joined(link.known))
            latest = latest.where(known == np.maximum.reduceat(known, latest.start)[latest.owner])
        at, _, edges = order_rows(owner[latest.owner], latest.tick, len(slices.case))
        return latest.reordered(at, edges, slices.case)

    def _subdivide(self, groups: np.ndarray, rows: Rows, column: str) -> np.ndarray:
        """Number the distinct pairs of a group and a column's value, in order of first appearance."""
        if (rows.table, column) not in self._codes:
            self._codes[rows.table, column] = codes_for(self.tables[rows.table].columns[column])
        codes, count = self._codes[rows.table, column]
        return numbers_of(groups * count + rows.gather(codes))

    def split(self, slices: Slices, columns: Sequence[str]) -> tuple[Slices, np.ndarray]:
        """Split each query by the values of these columns. Returns the new queries, and each one's original.

        The rows are sorted only once, however many queries share them.
        """
        if (slices.end - slices.start).sum() < len(slices.rows) / 2:  # Few of the table's rows are wanted.
            slices = slices.expanded()
        key = np.repeat(np.arange(len(slices.breaks) - 1), np.diff(slices.breaks))
        part = reduce(lambda groups, column: self._subdivide(groups, slices.rows, column), columns, key)
        part = part if columns else numbers_of(part)
        size = len(part)
        at, _, edges = order_rows(part, np.arange(size), int(part.max(initial=-1)) + 1)
        # Parts are numbered as they first appear, so those that begin inside one slice are consecutive.
        first, last = (np.searchsorted(at[edges[:-1]], bound) for bound in (slices.start, slices.end))
        owner = np.repeat(np.arange(len(first)), last - first)
        own = np.arange(len(owner)) + (last - np.cumsum(last - first))[owner]
        parts = slices.reordered(at, edges, slices.case[owner])
        parts.start, parts.end = edges[own], edges[own + 1]
        parts.end = parts.first_from(at, slices.end[owner])
        return parts, owner

    def descend(self, own: Slices, child: str) -> Slices:
        """All visible rows of a child table under each query's own rows, as one history."""
        if self.tables[child].schema.is_lookup:
            return replace(own, rows=self.look_up(own.rows, child))
        owner, groups = own.owner, self.groups(own.rows, child)
        # Two parent rows with one key must not count its children twice.
        _, firsts = numbered(owner * len(self.index(child).starts) + groups)
        below = self.visible_copies(self.slices(child, groups[firsts], own.case[owner[firsts]]))
        at, _, edges = order_rows(owner[firsts][below.owner], below.tick, len(own.case))
        return below.reordered(at, edges, own.case)

    def window(self, slices: Slices, window: str) -> tuple[np.ndarray, np.ndarray]:
        """Each query's range of rows in a window. A window such as `last3` never splits simultaneous rows."""
        start, end = slices.start, slices.end
        if window == "all" or not len(slices.tick):
            return start, end
        if not (rows := ROW_WINDOW.fullmatch(window)):
            if self.spec.tables[slices.rows.table].offset:
                return slices.first_from(slices.time, np.full(len(start), -length(window))), end
            return slices.first_from(slices.time, self.clock.back(window)[self.clock.moment[slices.case]]), end

        def edge(at: np.ndarray, past: int) -> np.ndarray:
            return slices.first_from(slices.tick, slices.tick.take(at, mode="clip") + past)

        if rows[1] == "last":
            return edge(np.maximum(start, end - int(rows[2])), 0), end
        if rows[1] == "first":
            return start, edge(np.minimum(end, start + int(rows[2])) - 1, 1)
        start = start if window == "but_last" else edge(start, 1)
        return start, np.maximum(start, end if window == "but_first" else edge(end - 1, 0))
