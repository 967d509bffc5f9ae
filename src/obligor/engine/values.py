"""A feature's value for each of a set of rows. Every time rule for a row's other dates is enforced here."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np
import polars as pl

from obligor.engine import kernels
from obligor.engine.lanes import WIDTH
from obligor.engine.rows import Rows
from obligor.engine.visibility import View
from obligor.errors import SpecError
from obligor.execution.threads import thread_map
from obligor.features.combinations import COMBINATIONS
from obligor.features.plan import Combine, Condition, Field, Formula, Node, Probe, Same
from obligor.spec import CASES, DAY
from obligor.tables.expressions import CUTOFF, evaluate, holds, inputs
from obligor.tables.parsing import matches
from obligor.tables.roles import time_column
from obligor.tables.table import NO_TIME, codes_in, floats, micros, with_nan
from obligor.tables.text import FEW, as_text

WORD = r"[^\W\d_]{2,}"
_MANY_ROWS = 1 << 16
_CHUNK = 1 << 18  # Rows that stay in the cache between Polars and a kernel.


class ValueReader:
    """Computes features row by row. Any aggregates that they use must already be in `rows.known`."""

    def __init__(self, view: View) -> None:
        self.view, self.tables = view, view.tables
        self.given_levels: dict[str, list[str]] = {}
        """The levels of aggregates that were computed in partitions."""

    def values(self, node: Node, rows: Rows) -> np.ndarray:
        """A fresh float64 array, with NaN for missing and categories as positions in `levels`."""
        if node.name in rows.known:
            return rows.known[node.name].astype(np.float64)
        match node:
            case Field():
                return self._field(node, self.view.look_up(rows, node.table) if node.table != rows.table else rows)
            case Probe():
                return self._probe(node, rows)
            case Condition():
                return self._condition(node.sql, rows)
            case Same():
                return self._same(node, rows)
            case Combine():
                return self._combine(node, rows)
            case Formula():
                named = {name: self.series(part, rows) for name, part in zip(inputs(node.sql), node.of, strict=True)}
                if not (result := evaluate(node.sql, named, len(rows))).dtype.is_float():
                    raise SpecError(f"features.combine.{node.label}: the expression must give a number")
                return floats(result).copy()
        raise AssertionError(f"{node.name} was not computed first")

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
        """The sorted categories that a categorical feature's codes stand for."""
        if node.name in self.given_levels:
            return self.given_levels[node.name]
        if isinstance(node, Field):
            return self.tables[node.table].coded(node.column)[1]
        if isinstance(node, Combine):
            return sorted({level for part in node.of for level in self.levels(part)})
        return self.levels(node.parts[0])

    def series(self, node: Node, rows: Rows) -> pl.Series:
        return as_series(node.name, self.values(node, rows), self.levels(node) if node.is_categorical else None)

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
        if declared.kind != "date" or (limits := self._limits(name, rows)) is None:
            return values
        return values.set(pl.Series(micros(values) >= limits), None)

    def _dates(self, name: str, rows: Rows) -> np.ndarray:
        times, limits = rows.times(self.tables[rows.table].joined(name)), self._limits(name, rows)
        return times if limits is None else np.where(times < limits, times, NO_TIME)

    def _limits(self, name: str, rows: Rows) -> np.ndarray | None:
        """For each row, the time from which this date column is hidden. None if it is never hidden."""
        block = self.view.spec.blocks[rows.table]
        if self.view.clock.cutoffs is None or name == time_column(block) or matches(name, block.scheduled):  # type: ignore[arg-type]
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
                    return _by_category(answers.to_numpy(), rows.numbers(codes))
        return holds(sql, self._inputs(sql, rows), len(rows)).to_numpy().astype(float)

    def _probe(self, probe: Probe, rows: Rows) -> np.ndarray:
        field, value = probe.of, probe.value
        if probe.test == "is" and not field.is_categorical:  # Flags a sentinel, which cleaning would have removed.
            table = self.tables[field.table]
            rows = self.view.look_up(rows, field.table)
            return (rows.numbers(table.joined(field.column, cleaned=False)) == value) * 1.0
        values = self.values(field, rows)
        if probe.test == "missing":
            return np.isnan(values) * 1.0
        if probe.test == "nonzero":
            return np.abs(np.sign(values))
        if probe.test == "within":
            assert rows.case is not None
            clock = self.view.clock
            return (values <= ((clock.now - clock.back(str(value))) / DAY)[clock.moment[rows.case]]) * 1.0
        levels = self.levels(field)
        if probe.test == "is":
            code = levels.index(str(value)) if value in levels else -1
            return np.where(np.isnan(values), np.nan, values == code)
        reading: Callable[[str], float] = len
        if probe.test == "has":
            reading = lambda text: str(value) in text and value in re.findall(WORD, text)  # noqa: E731
        return _by_category(np.array([*map(reading, levels), 0]), values)

    def _same(self, same: Same, rows: Rows) -> np.ndarray:
        assert rows.case is not None
        cases = self.view.look_up(Rows(CASES, rows.case, rows.case), same.case.table)
        own, case = self.column(same.own.column, rows), self.column(same.case.column, cases)
        if own.dtype != case.dtype or own.dtype == pl.String:
            own, case = (as_text(side).str.to_lowercase() for side in (own, case))
        return (own == case).fill_null(False).to_numpy().astype(float)

    def _combine(self, node: Combine, rows: Rows) -> np.ndarray:
        parts = np.stack([self.values(part, rows) for part in node.of])
        if node.is_categorical:
            for at, part in enumerate(node.of):
                parts[at] = codes_in(self.series(part, rows), self.levels(node))
        with np.errstate(all="ignore"):
            if node.scales:
                centres, spreads = np.array(node.scales).T
                parts = (parts - centres[:, None]) / spreads[:, None]
            result = COMBINATIONS[node.op].apply(parts)
        result[np.isinf(result)] = np.nan
        return result


def _by_category(answers: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Look up each row's code in `answers`, which has one entry per level and a last one for nulls."""
    return answers.astype(float).take(np.fmin(codes, len(answers) - 1).astype(np.int64))


def as_series(name: str, values: np.ndarray, levels: list[str] | None) -> pl.Series:
    """A feature's values as users see them: null for missing, and categories as text."""
    series = pl.Series(name, values, nan_to_null=True)
    return series if levels is None else pl.Series(name, levels, pl.String).gather(series.cast(pl.Int64))
