"""A feature's value for each of a set of rows. Every time rule for a row's other dates is enforced here."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import polars as pl

from obligor.engine import kernels
from obligor.engine.combining import Combiner, by_category
from obligor.engine.lanes import WIDTH
from obligor.engine.rows import Rows
from obligor.engine.visibility import View
from obligor.errors import SpecError
from obligor.execution.threads import thread_map
from obligor.features.plan import Condition, Field, Node, Probe, Same
from obligor.sources.frames import matches
from obligor.spec import CASES, DAY
from obligor.tables.expressions import CUTOFF, evaluate, holds, inputs
from obligor.tables.roles import time_column
from obligor.tables.table import NO_TIME, codes_in, floats, micros, with_nan
from obligor.tables.text import FEW, as_text

_MANY_ROWS = 1 << 16
_CHUNK = 1 << 18  # Rows that stay in the cache between Polars and a kernel.


class ValueReader(Combiner):
    """Reads features from the tables. Any aggregates that they use must already be in `rows.known`."""

    def __init__(self, view: View, *, for_outcome: bool = False) -> None:
        self.view, self.tables = view, view.tables
        super().__init__({})
        self.for_outcome = for_outcome
        """An outcome lies after the cutoff, so no date is hidden from it."""

    def _computed(self, node: Node, rows: Rows) -> np.ndarray:
        match node:
            case Field():
                return self._field(node, self.view.look_up(rows, node.table) if node.table != rows.table else rows)
            case Condition():
                return self._condition(node.sql, rows)
            case Same():
                return self._same(node, rows)
        return super()._computed(node, rows)

    def block(self, columns: Sequence[Node | None], rows: Rows) -> np.ndarray:
        """Up to WIDTH features side by side, as the kernels take them. None gives ones, for counting rows."""
        table = self.tables[rows.table]
        spare = np.empty((len(rows) + 1) * WIDTH)
        aligned = -spare.ctypes.data % 32 // 8 if len(rows) > _MANY_ROWS else 0  # No row straddles two cache lines.
        block = spare[aligned : aligned + len(rows) * WIDTH].reshape(-1, WIDTH)
        plain = {
            lane: table.columns[node.column]
            for lane, node in enumerate(columns)
            if isinstance(node, Field) and node.table == rows.table and node.holds == "number" and not node.sentinels
        }
        plain = {lane: column for lane, column in plain.items() if column.dtype == pl.Float64}
        if plain and rows.case is None and len(rows) > max(_MANY_ROWS, table.height // 2):
            places, spare_lane = rows.places(table.height), np.zeros(_CHUNK)

            def scatter(start: int) -> None:
                parts = [
                    with_nan(plain[lane].slice(start, _CHUNK)) if lane in plain else spare_lane for lane in range(WIDTH)
                ]
                kernels.scatter_finite(*parts, places[start : start + _CHUNK], block)

            thread_map(scatter, range(0, table.height, _CHUNK), rows=len(rows))
        else:
            plain, block[:, len(columns) :] = {}, 0

        def fill(lane: int) -> None:
            node = columns[lane]
            block[:, lane] = 1 if node is None else self.values(node, rows)

        thread_map(fill, [lane for lane in range(len(columns)) if lane not in plain], rows=len(rows))
        return block

    def levels(self, node: Node) -> list[str]:
        return self.tables[node.table].coded(node.column)[1] if isinstance(node, Field) else super().levels(node)

    def _field(self, field: Field, rows: Rows) -> np.ndarray:
        table = self.tables[field.table]
        if field.holds == "date":
            assert rows.case is not None
            is_stored = not table.schema.columns[field.column].is_per_case
            times = self._dates(field.column, rows) if is_stored else micros(self.column(field.column, rows))
            clock = self.view.clock
            return np.where(times == NO_TIME, np.nan, (clock.now[clock.moment[rows.case]] - times) / DAY)
        if table.schema.columns[field.column].is_per_case:
            own = self.column(field.column, rows)
            values = (codes_in(own, self.levels(field)) if field.is_categorical else floats(own)).copy()
        else:
            values = rows.numbers(table.coded(field.column)[0] if field.is_categorical else table.joined(field.column))
        for sentinel in field.sentinels:
            values[values == sentinel] = np.nan
        return values

    def column(self, name: str, rows: Rows) -> pl.Series:
        """A column as each row's case sees it: dates from the cutoff on are missing, also inside derived columns."""
        table = self.tables[rows.table]
        declared = table.schema.columns[name]
        at = pl.Series(rows.positions)
        if declared.is_per_case:
            values = evaluate(table.derive[name], self._inputs(table.derive[name], rows), len(rows))
            values = values.set(at < 0, None) if rows.has_absent else values
        else:
            values = table.joined(name).gather(at.set(at < 0, None) if rows.has_absent else at)
        if declared.kind == "number":
            return values.fill_nan(None)
        if declared.kind != "date" or (limits := self._limits(name, rows)) is None:
            return values
        return values.set(pl.Series(micros(values) >= limits), None)

    def _dates(self, name: str, rows: Rows) -> np.ndarray:
        times, limits = rows.times(self.tables[rows.table].joined(name)), self._limits(name, rows)
        return times if limits is None else np.where(times < limits, times, NO_TIME)

    def _limits(self, name: str, rows: Rows) -> np.ndarray | None:
        """For each row, the time from which this date column is hidden. None if it is never hidden."""
        block = self.view.spec.blocks[rows.table]
        if self.for_outcome or self.view.clock.cutoffs is None:
            return None
        if name == time_column(block) or matches(name, block.scheduled):  # type: ignore[arg-type]
            return None
        assert rows.case is not None
        return self.view.limits(rows.table, name, rows.case)

    def _inputs(self, sql: str, rows: Rows) -> dict[str, pl.Series]:
        own = self.tables[rows.table].columns
        named = {name: self.column(name, rows) for name in inputs(sql) if name in own}
        if CUTOFF in inputs(sql) and CUTOFF not in own and self.view.clock.cutoffs is not None:
            assert rows.case is not None
            named[CUTOFF] = self.view.clock.cutoffs.gather(rows.case)
        return named

    def _condition(self, sql: str, rows: Rows) -> np.ndarray:
        table, read = self.tables[rows.table], inputs(sql)
        column = table.schema.columns.get(read[0]) if len(read) == 1 else None
        if column and column.kind == "category" and not column.is_per_case and len(rows) > FEW:
            codes, levels = table.coded(read[0])
            if len(levels) < len(rows):  # Evaluate once per category, not once per row.
                with suppress(SpecError):  # A category that fails a cast may be on no row that these cases see.
                    answers = holds(sql, {read[0]: pl.Series([*levels, None], dtype=pl.String)}, len(levels) + 1)
                    return by_category(answers.to_numpy(), rows.numbers(codes))
        return holds(sql, self._inputs(sql, rows), len(rows)).to_numpy().astype(float)

    def _probe(self, probe: Probe, rows: Rows) -> np.ndarray:
        field, value = probe.of, probe.value
        if probe.test == "is" and not field.is_categorical:  # Flags a sentinel, which cleaning would have removed.
            table = self.tables[field.table]
            rows = self.view.look_up(rows, field.table)
            return (rows.numbers(table.joined(field.column, cleaned=False)) == value) * 1.0
        if probe.test == "within":
            assert rows.case is not None
            clock = self.view.clock
            days = (clock.now - clock.back(str(value))) / DAY
            return (self.values(field, rows) <= days[clock.moment[rows.case]]) * 1.0
        return super()._probe(probe, rows)

    def _same(self, same: Same, rows: Rows) -> np.ndarray:
        assert rows.case is not None
        cases = self.view.look_up(Rows(CASES, rows.case, rows.case), same.case.table)
        own, case = self.column(same.own.column, rows), self.column(same.case.column, cases)
        if own.dtype != case.dtype or own.dtype == pl.String:
            own, case = (as_text(side).str.to_lowercase() for side in (own, case))
        return (own == case).fill_null(False).to_numpy().astype(float)
