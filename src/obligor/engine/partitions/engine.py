"""The engine for partitioned histories. It only distributes the work; the in-memory engine computes each part."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import polars as pl

from obligor.engine.core import Engine, Matrix, batch_size, needed_columns, with_linking_tables
from obligor.engine.partitions import tasks
from obligor.engine.partitions.staging import LINK, Staged, link_of, partition_of, typed
from obligor.engine.program import Program
from obligor.engine.sampling import SAMPLE_ROWS, sample_cases
from obligor.engine.visibility import View, cases_within
from obligor.execution.context import ExecutionContext
from obligor.execution.progress import tick
from obligor.execution.workers import Blocks, fingerprint
from obligor.features.plan import Node
from obligor.sources.frames import concat
from obligor.spec import CASES
from obligor.tables.database import Database, with_tables
from obligor.tables.roles import MADE_TIME, roles, with_inputs


@dataclass
class Branch:
    """A history whose parent is the cases or one of their lookups, and all tables below it, split by its key."""

    count: int
    tables: dict[str, Staged]
    """Parents first."""
    blocks: dict[str, Blocks]
    needed: Mapping[str, Collection[str]]

    @property
    def root(self) -> str:
        return next(iter(self.tables))


def _links_of_parents(database: Database, table: str) -> pl.Series:
    link = database.spec.tables[table]
    return link_of([database.tables[link.parent].columns[key] for key in link.key])


def links_of_cases(view: View, table: str) -> pl.Series:
    at = pl.Series(view.look_up(view.cases(), view.spec.tables[table].parent).positions)
    return _links_of_parents(view.database, table).gather(at.set(at < 0, None))


def _count_visible(table: str, view: View) -> np.ndarray:
    slices, _ = view.first_slices(table, view.cases().positions)
    return (slices.end - slices.start)[None]


class SplitEngine(Engine):
    """Its own database holds the cases and their lookups, and only a few example rows of each history."""

    def __init__(self, database: Database, branches: Sequence[Branch], context: ExecutionContext) -> None:
        super().__init__(database)
        self.branches, self.context = branches, context
        self._branch_of = {name: branch for branch in branches for name in branch.tables}
        self._spec = database.spec.without_frames()
        self._links: dict[str, pl.Series] = {}
        self._sample_engines: dict[str, list[Engine]] = {}
        self._visible_counts: dict[str, np.ndarray] = {}

    def over(self, database: Database) -> Engine:
        return SplitEngine(database, self.branches, self.context)

    def compute(
        self,
        plan: Program | Sequence[Node],
        cases: np.ndarray | None = None,
        *,
        known: Mapping[str, np.ndarray] | None = None,
    ) -> Matrix:
        program = plan if isinstance(plan, Program) else Program(plan, self.database.schema)
        if not any(job.table in self._branch_of for job in program.histories):
            return super().compute(program, cases)
        cases = self.view.cases(cases).positions
        values, start, parts = np.empty((len(program.nodes), len(cases)), np.float32), 0, []
        for matrix in self._batches(program, cases, lambda matrix: matrix):
            own = values[:, start : start + matrix.values.shape[1]]
            own[:], start = matrix.values, start + own.shape[1]
            parts.append(Matrix(program.nodes, own, matrix.levels))
        levels = tasks.all_levels([part.levels for part in parts], program.nodes)
        for part in parts:
            part.relabel(levels)
        return Matrix(program.nodes, values, levels)

    def in_batches[Result](self, program: Program, function: Callable[[Matrix], Result]) -> Iterator[Result]:
        return self._batches(program, self.view.cases().positions, function)

    def _batches[T](self, program: Program, cases: np.ndarray, function: Callable[[Matrix], T]) -> Iterator[T]:
        spec, schema, workers = self.database.spec, self.database.schema, self.context.workers
        size, groups, inputs = batch_size(program) * (1 + self.context.partition_bytes // 2**29), [], []
        for branch in self.branches:
            jobs = [job for job in program.histories if job.table in branch.tables]
            nodes: list[Node] = [node for job in jobs for _, node in job.outputs]
            if nodes:
                loader, blocks = self._partitions(branch, needed_columns(nodes, spec, schema), cases)
                task = partial(tasks.aggregates, loader, nodes, size, self.context.partition_bytes // 8)
                inputs.append(workers.regroup(task, blocks, branch.count, fingerprint(repr(nodes), size)))
                groups.append(nodes)
        needed, count = needed_columns(program.nodes, spec, schema), max(-(-len(cases) // size), 1)
        shares = workers.given(lambda at: self._share(cases[at * size : (at + 1) * size], needed), count, "")
        task = partial(tasks.finish_batch, program.nodes, groups, function)
        for at, result in enumerate(workers.stream(task, [shares, *inputs], count)):
            tick(at, count)
            yield result

    def per_case(self, table: str, columns: Collection[str], function: Callable[[View], np.ndarray]) -> np.ndarray:
        """`function` must be a `partial`, because its name and arguments are hashed to cache the result."""
        if (branch := self._branch_of.get(table)) is None or not self.database.cases.height:
            return super().per_case(table, columns, function)
        workers, needed = self.context.workers, with_linking_tables(self._spec, {CASES: set(), table: set(columns)})
        loader, blocks = self._partitions(branch, needed, self.view.cases().positions)
        task = partial(tasks.per_case, loader, function)
        found = workers.collect(workers.regroup(task, blocks, branch.count, fingerprint(function)))
        places, values = zip(*found, strict=True)
        out = np.empty((len(values[0]), self.database.cases.height), values[0].dtype)
        out[:, np.concatenate(places)] = np.concatenate(values, axis=1)
        return out

    def sample_engine(self, table: str, cases: np.ndarray | None = None) -> Engine:
        if (branch := self._branch_of.get(table)) is None:
            return self
        if (root := branch.root) not in self._visible_counts:
            self._visible_counts[root] = self.per_case(root, (), partial(_count_visible, root))[0]
        cases = sample_cases(self.database, self.view.cases().positions) if cases is None else cases
        # One more case, so that sampling stops where it would with the whole table in memory.
        covered = cases[: cases_within(self._visible_counts[root][cases], SAMPLE_ROWS) + 1]
        engines = self._sample_engines.setdefault(root, [])
        if found := next((each for each in engines if np.isin(covered, each.database.covered).all()), None):  # type: ignore[arg-type]
            return found
        # Fetch half as many again, so that the next sample, which omits the hold-out, rarely needs another pass.
        engines.append(Engine(self._rows_of(branch, cases[: len(covered) * 3 // 2])))
        return engines[-1]

    def _rows_of(self, branch: Branch, cases: np.ndarray) -> Database:
        workers, links = self.context.workers, _links_of_parents(self.database, branch.root)
        marked = links.to_frame().with_columns(wanted=links.is_in(self._links_to(branch).gather(cases).implode()))
        parts = partition_of(links, branch.count)
        identity = fingerprint(marked.hash_rows().to_numpy())
        given = workers.given(lambda part: marked.filter(parts == part), branch.count, identity)
        task = partial(tasks.sample_rows, branch.tables, self._spec)
        found = workers.collect(workers.regroup(task, [given, *branch.blocks.values()], branch.count, "sample"))
        rows = {
            name: typed(_without_copies([each[name][0] for each in found]), self.database, name)
            for name in branch.tables
        }
        database = replace(with_tables(self.database, rows, branch.needed), covered=cases)
        for name, staged in branch.tables.items():
            matched, with_rows, parent_rows = np.sum([each[name][1] for each in found], axis=0).tolist()
            childless = 1 - with_rows / max(parent_rows, 1)
            database.tables[name].whole = replace(staged.whole, matched=matched, childless=childless)
        return database

    def _links_to(self, branch: Branch) -> pl.Series:
        if branch.root not in self._links:
            self._links[branch.root] = links_of_cases(self.view, branch.root)
        return self._links[branch.root]

    def _partitions(
        self, branch: Branch, needed: Mapping[str, Collection[str]], cases: np.ndarray
    ) -> tuple[tasks.PartitionLoader, list[Blocks]]:
        """The inputs of a task on each partition: its cases, then its rows of each needed table."""
        links = self._links_to(branch).gather(cases)
        parts, are_few = partition_of(links, branch.count).to_numpy(), len(cases) < self.database.cases.height / 2

        def share(part: int) -> tasks.Share:
            places = np.flatnonzero(parts == part)
            return replace(self._share(cases[places], needed), places=places, links=links[places] if are_few else None)

        resident = self._share(cases, needed).database.tables
        content = [
            (name, list(table.columns), pl.DataFrame([*table.columns.values()]).hash_rows().to_numpy())
            for name, table in resident.items()
        ]
        tables = {name: staged for name, staged in branch.tables.items() if name in needed}
        shares = self.context.workers.given(share, branch.count, fingerprint(content))
        return tasks.PartitionLoader(tables, needed), [shares, *map(branch.blocks.get, tables)]

    def _share(self, cases: np.ndarray, needed: Mapping[str, Collection[str]]) -> tasks.Share:
        spec, view, reached, tables = self.database.spec, self.view, {CASES: cases}, {}
        for name in sorted(set(needed).difference(self._branch_of), key=lambda name: (len(spec.path(name)), name)):
            table = self.database.tables[name]
            if name != CASES and (parent := spec.tables[name].parent) in reached:
                groups = np.unique(view.index(name).parent_group[reached[parent]])
                reached[name] = view.whole_slices(name, groups, np.zeros_like(groups)).expanded().rows.positions
            columns = with_inputs(table.derive, [*needed[name], *roles(spec, name).structure, MADE_TIME])
            tables[name] = table.take(reached.get(name, np.arange(table.height)), columns)
        return tasks.Share(Database(self._spec, self.database.schema, tables, pl.DataFrame()), np.arange(len(cases)))


def _without_copies(frames: list[pl.DataFrame]) -> pl.DataFrame:
    """A child's rows are copied to every partition that has one of their parents. Keep only the first copy."""
    rows = concat([frame.with_columns(pl.lit(at).alias("\0from")) for at, frame in enumerate(frames)])
    return rows.filter(pl.col("\0from") == pl.col("\0from").min().over(LINK))
