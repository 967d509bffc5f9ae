"""Compute a plan's features from a database. Training, batch scoring and the service all use this engine."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce

import numpy as np
import polars as pl

from obligor.engine import kernels
from obligor.engine.combining import as_series
from obligor.engine.lanes import WIDTH
from obligor.engine.links import numbered, order_rows
from obligor.engine.program import ColumnsJob, HistoryJob, Program, SubsetJob
from obligor.engine.rows import Rows, Slices
from obligor.engine.values import ValueReader
from obligor.engine.visibility import View
from obligor.execution.limits import CORES
from obligor.execution.progress import tick
from obligor.execution.threads import spans, thread_map
from obligor.features.plan import Aggregate, Condition, Feature, Node, OverHistory, Pick, Probe
from obligor.spec import CASES, DAY, Spec
from obligor.spec.blocks import LookedUp
from obligor.tables.database import Database
from obligor.tables.schema import Schema

_NO_TREES: np.ndarray = np.zeros((0, 5, WIDTH))
_MANY_ROWS = 1_000_000
_CELLS_AT_ONCE = 8_000_000


@dataclass
class Matrix:
    """Feature values as float32, one row of `values` for each feature and one column for each case."""

    nodes: list[Node]
    values: np.ndarray
    levels: dict[str, list[str]]
    """For each categorical feature, the categories that its codes stand for in this batch."""

    @cached_property
    def row_of(self) -> dict[str, int]:
        return {node.name: row for row, node in enumerate(self.nodes)}

    def __getitem__(self, name: str) -> np.ndarray:
        return self.values[self.row_of[name]]

    def select(self, names: Sequence[str], cases: np.ndarray | None = None) -> Matrix:
        rows = [self.row_of[name] for name in names]
        values = self.values[rows] if cases is None else np.empty((len(rows), len(cases)), np.float32)
        for at, row in enumerate(rows if cases is not None else ()):
            self.values[row].take(cases, out=values[at], mode="clip")
        return Matrix([self.nodes[row] for row in rows], values, self.levels)

    def relabel(self, levels: Mapping[str, list[str]]) -> np.ndarray:
        """Recode categories in place as positions in `levels`; others become missing. Returns the values."""
        for name, own in self.levels.items():
            if own != levels[name]:
                place = {level: at for at, level in enumerate(levels[name])}
                codes = np.array([*(place.get(level, np.nan) for level in own), np.nan])
                self[name][:] = codes[np.nan_to_num(self[name], nan=-1).astype(int)]
        self.levels = dict(levels)
        return self.values

    def to_frame(self) -> pl.DataFrame:
        def column(node: Node) -> pl.Series:
            return as_series(node.name, self[node.name], self.levels.get(node.name))

        return pl.DataFrame(thread_map(column, self.nodes, rows=self.values.shape[1]))


class Engine:
    def __init__(self, database: Database) -> None:
        self.database = database
        self.view = View(database)
        self.reader = ValueReader(self.view)

    def over(self, database: Database) -> Engine:
        """An engine of the same kind for a database with the same histories, but other cases or more tables."""
        return Engine(database)

    def sample_engine(self, table: str, cases: np.ndarray | None = None) -> Engine:
        """An engine with enough of a table's rows in memory for `View.sample` to sample these cases in order."""
        return self

    def per_case(self, table: str, columns: Collection[str], function: Callable[[View], np.ndarray]) -> np.ndarray:
        """Apply a function that gives one column per case, and reads only that case's own rows of the table."""
        return function(self.view)

    def in_batches[Result](self, program: Program, function: Callable[[Matrix], Result]) -> Iterator[Result]:
        """Apply a function to the features of one batch of cases at a time, so that memory stays bounded."""
        count, size = self.database.cases.height, batch_size(program)
        for start in range(0, max(count, 1), size):
            tick(start // size, -(-count // size))
            yield function(self.compute(program, np.arange(start, min(start + size, count))))

    def compute(
        self,
        plan: Program | Sequence[Node],
        cases: np.ndarray | None = None,
        *,
        known: Mapping[str, np.ndarray] | None = None,
    ) -> Matrix:
        """The features of all cases, or of those at these positions. `known` aggregates are not computed again."""
        program = plan if isinstance(plan, Program) else Program(plan, self.database.schema, known or ())
        rows = self.view.cases(cases)
        rows.known = {node.name: (known or {})[node.name] for node in program.precomputed}
        levels = {node.name: self.reader.levels(node) for node in program.nodes if node.is_categorical}
        return Matrix(program.nodes, self.run(program, rows), levels)

    def run(self, program: Program, rows: Rows) -> np.ndarray:
        out = np.empty((len(program.slots), len(rows)), np.float32)
        for job in program.histories:
            self.history(job, rows, out)
        return self.combine(program, rows, out)

    def combine(self, program: Program, rows: Rows, out: np.ndarray) -> np.ndarray:
        """Add the other features to a working matrix that holds the aggregates."""
        if program.others:
            known = rows.known | {node.name: out[row] for job in program.histories for row, node in job.outputs}
            rows = Rows(rows.table, rows.positions, rows.case, known, rows.has_absent)
            with np.errstate(over="ignore"):
                for row, node in program.others:
                    out[row] = self.reader.values(node, rows)
        return out[: len(program.nodes)]

    def history(self, job: HistoryJob, rows: Rows, out: np.ndarray) -> None:
        view = self.view
        rows, path = view.follow_lookups(rows, job.table)
        assert rows.case is not None
        groups, case = view.groups(rows, path[0]), rows.case
        if len(rows) > 1 and not job.compares_with_case:
            query, firsts = numbered(groups * len(view.clock.now) + view.clock.moment[case])
            if len(firsts) < 0.8 * len(rows):  # Many cases share a key and a cutoff, so compute each pair once.
                shared = np.empty((len(job.outputs), len(firsts)), np.float32)
                self._aggregate(job.packed, view.slices(path[0], groups[firsts], case[firsts]), path[1:], shared)
                for values, (row, _) in zip(shared, job.outputs, strict=True):
                    values.take(query, out=out[row], mode="clip")
                return
        self._aggregate(job, view.slices(path[0], groups, case), path[1:], out)

    def _aggregate(
        self, job: HistoryJob, slices: Slices, below: list[str], out: np.ndarray, *, is_filtered: bool = False
    ) -> None:
        """Aggregate values that are the same for every case in place, and the rest from a copy for each case.

        `below` lists the tables still to descend. `is_filtered` says that hidden rows are already filtered out.
        """
        remaining = job.subsets
        if not below and (is_filtered or not self.view.is_gated(job.table)):
            if not is_filtered and (slices.end - slices.start).sum() < len(slices.rows) / 3:
                slices = slices.expanded()  # Copy out the few rows needed, rather than read the whole table.
            if job.per:
                slices = self._regroup(slices, job.per, job.inner)
            remaining = [subset for subset in job.subsets if not self._reduce_uncopied(job, slices, subset, out)]

        def reduce_copies(part: slice, chunk: Slices) -> None:
            own = reduce(self.view.descend, below, chunk.expanded() if is_filtered else self.view.visible_copies(chunk))
            if job.per:
                own = self._regroup(own, job.per, job.inner)
            elif job.inner.nodes:
                values = self.run(job.inner, own.rows)
                own.rows.known = {node.name: row for node, row in zip(job.inner.nodes, values, strict=True)}
            for subset in remaining:
                self._reduce(own, subset, out[:, part])

        if remaining:
            for table in [*below, *(inner.table for inner in job.inner.histories)]:
                self.view.index(table)  # Now, or each thread would build its own.
            slices.in_chunks(reduce_copies)

    def _reduce_uncopied(self, job: HistoryJob, slices: Slices, subset: SubsetJob, out: np.ndarray) -> bool:
        """Try to aggregate without copying every visible row for each case. Returns whether that worked."""
        if job.per or not subset.is_per_case:
            self._reduce(slices, subset, out)
        elif job.inner.nodes:
            return False
        elif not subset.subset and not subset.columns:  # Picks need only the last rows.
            start, _ = self.view.window(slices, f"last{max(pick.position for _, pick in subset.picks)}")
            self._reduce(replace(slices, start=start).expanded(), subset, out)
        elif (narrowed := self._narrowed(slices, subset)) is not slices:
            narrowed.in_chunks(lambda part, chunk: self._reduce(chunk.expanded(), subset, out[:, part]))
        else:
            return False
        return True

    def _narrowed(self, slices: Slices, job: SubsetJob) -> Slices:
        """Drop the rows that are too old for every case's `by` window, so that fewer need copying."""
        table = self.view.tables[slices.rows.table]
        for part in job.subset if len(slices.case) else ():
            if not isinstance(part, Probe) or part.test != "within" or part.of.table != table.name:
                continue
            if not table.schema.columns[part.of.column].is_per_case:
                earliest = self.view.clock.back(str(part.value)).min()
                slices = slices.where(slices.rows.times(table.joined(part.of.column)) >= earliest)
        return slices

    def _reduce(self, slices: Slices, job: SubsetJob, out: np.ndarray) -> None:
        for condition in job.subset:
            slices = slices.where(self.reader.values(condition, slices.rows) == 1)
        if job.picks:
            self._pick(slices, job.picks, out)
        if not job.columns:
            return
        queries, size = len(slices.case), len(slices.rows)
        starts, ends = np.empty((2, len(job.windows), queries), np.int64)

        def bound(at: int) -> None:
            starts[at], ends[at] = self.view.window(slices, job.windows[at])

        thread_map(bound, range(len(job.windows)), rows=queries)
        lengths = slices.end - slices.start
        has_trees = size > kernels.LONG and lengths[lengths > kernels.LONG].sum() > 8 * size
        ties, origins = slices.ties, self.view.origins(slices)

        def reduce_sequences(work: tuple[np.ndarray, np.ndarray, tuple[int, int]]) -> None:
            (values, calls, span), scratch = work, np.empty((3, size + 1), np.int64)
            kernels.reduce_sequences(values, slices.time, origins, starts, ends, calls, *span, scratch, out)

        def reduce_columns(columns: ColumnsJob) -> None:
            block = self.reader.block(columns.columns, slices.rows)
            thread_map(
                lambda span: kernels.sort_ties(block, ties[:, slice(*span)].copy()), spans(ties.shape[1]), rows=size
            )
            if len(columns.moment_windows):
                trees = _NO_TREES
                if has_trees:
                    trees = np.stack(thread_map(kernels.summary_tree, list(block.T), rows=size), axis=2)
                arguments = (block, trees, starts, ends, columns.moment_windows, columns.moment_outputs)
                thread_map(lambda span: kernels.reduce_moments(*arguments, *span, out), spans(queries), rows=queries)
            lanes = [(block[:, lane], calls) for lane, calls in enumerate(columns.sequences) if len(calls)]
            runs = spans(queries) if len(lanes) < CORES else [(0, queries)]
            thread_map(reduce_sequences, [(*lane, span) for lane in lanes for span in runs], rows=size + queries)

        # With many rows, the threads share one group of columns at a time, to hold fewer of them in memory.
        thread_map(reduce_columns, job.columns, rows=(size + queries) * (size < _MANY_ROWS))

    def _regroup(self, own: Slices, per: str, inner: Program) -> Slices:
        """One row for each value of `per`, dated by its latest row, with the inner aggregates as its columns."""
        parts, owner = self.view.split(own, [per])
        values = np.empty((len(inner.slots), len(owner)), np.float32)
        self._aggregate(inner.histories[0], parts, [], values, is_filtered=True)
        by_time, _, edges = order_rows(owner, parts.tick[parts.end - 1], len(own.case))
        outer = parts.reordered(parts.end[by_time] - 1, edges, own.case)
        outer.rows.known = {node.name: row[by_time] for node, row in zip(inner.nodes, values, strict=True)}
        return outer

    def _pick(self, own: Slices, picks: list[tuple[int, Pick]], out: np.ndarray) -> None:
        """Compute picks. Ties in time are broken by all visible values, so a pick's columns come from one row."""
        order = np.arange(len(own.rows))
        if (ties := own.ties).size:
            run = np.repeat(np.arange(ties.shape[1]), ties[1] - ties[0])
            tied = np.arange(len(run)) + (ties[1] - np.cumsum(ties[1] - ties[0]))[run]
            rows, names = own.rows.take(tied), _tie_breakers(self.database.schema, own.rows.table)
            keys = pl.DataFrame({"\0": run} | {name: self.reader.column(name, rows) for name in names})
            order[tied] = tied[keys.select(pl.arg_sort_by(keys.columns)).to_series().to_numpy()]
        by_position: dict[int, list[tuple[int, Pick]]] = {}
        for row, pick in picks:
            by_position.setdefault(pick.position, []).append((row, pick))
        origins = self.view.origins(own)
        for position, wanted in by_position.items():
            having = np.flatnonzero(own.end - position >= own.start)
            at = order[own.end[having] - position]
            rows = own.rows.take(at)
            for row, pick in wanted:
                out[row] = np.nan
                out[row, having] = (
                    self.reader.values(pick.of, rows) if pick.of else (origins[having] - own.time[at]) / DAY
                )


def batch_size(program: Program) -> int:
    return _CELLS_AT_ONCE // (len(program.slots) + 300)


def _tie_breakers(schema: Schema, table: str) -> list[str]:
    return sorted(name for name, column in schema.tables[table].columns.items() if column.is_feature)


def needed_columns(nodes: Sequence[Feature], spec: Spec, schema: Schema) -> dict[str, set[str]]:
    """The columns that a plan reads, by table, besides those that link and date the rows."""
    needed: dict[str, set[str]] = {CASES: set()}
    for node in (part for feature in nodes for part in feature.walk()):
        if isinstance(node, OverHistory):
            columns = needed.setdefault(node.table, set())
            columns.update(_tie_breakers(schema, node.table) if isinstance(node, Pick) else ())
            columns.update([node.per] if isinstance(node, Aggregate) and node.per else ())
        if not node.parts or isinstance(node, Condition):
            for table, column in node.sources:
                needed.setdefault(table, set()).update({column} & set(schema.tables[table].columns))
    return with_linking_tables(spec, needed)


def with_linking_tables(spec: Spec, needed: dict[str, set[str]]) -> dict[str, set[str]]:
    """Add the tables that link the needed ones to the cases, and those that they take their time from."""
    for table in [step for name in needed for step in spec.path(name)]:
        needed.setdefault(table, set())
        if source := time_source(spec, table):
            needed.setdefault(source, set())
    return needed


def time_source(spec: Spec, table: str) -> str | None:
    """The other table that holds this one's time, if there is one."""
    time = None if table == CASES else spec.tables[table].time
    return time.table if isinstance(time, LookedUp) else None
