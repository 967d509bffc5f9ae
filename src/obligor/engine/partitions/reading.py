"""Open a spec's tables: in memory where they fit, and otherwise in partitions."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import polars as pl

from obligor.engine.core import Engine
from obligor.engine.partitions.chunked_sources import working_bytes
from obligor.engine.partitions.engine import Branch, SplitEngine, links_of_cases
from obligor.engine.partitions.staging import Staged, Stager, follow_parent, stage, typed
from obligor.engine.partitions.survey import sample_of
from obligor.engine.visibility import View
from obligor.errors import DataError
from obligor.execution.context import ExecutionContext
from obligor.execution.progress import step
from obligor.execution.workers import TO_DRIVER, Keyed, fingerprint
from obligor.sources.frames import Raw
from obligor.spec import CASES, Spec
from obligor.spec.fields import library_of
from obligor.tables.database import Database, source_columns, with_tables
from obligor.tables.loading import learn_from, learn_tables, read_by_sql, read_tables, spelled_out
from obligor.tables.reshape import BlockReader, readings_of
from obligor.tables.schema import Schema

Sources = Mapping[str, Any]
Needed = Mapping[str, Collection[str]]
_TABLES_SHARE = 0.45  # Of the limit. The rest is for the features and the models.
_MOST_PARTITIONS = 5000
_MOST_LINKS = 20_000_000  # With more cases than this, sending their keys to every task costs more than it saves.


def _widths(spec: Spec, schema: Schema, needed: Needed) -> dict[str, int]:
    return {name: len(source_columns(spec, schema, name, columns)[0]) for name, columns in needed.items()}


def _needs_partitions(
    spec: Spec, widths: Mapping[str, int | None], sources: Sources, context: ExecutionContext
) -> bool:
    try:
        readings = [each for name in widths for each in readings_of(name, spec.blocks[name], sources).values()]
        frames = [reading.source for reading in readings if library_of(reading.source) == "pyspark"]
        context.spark = frames[0].sparkSession if frames and context.spark is None else context.spark
        if context.always_splits:
            return True
        sizes = (working_bytes(spec, name, sources, context, width) for name, width in widths.items())
        return sum(sizes) > _TABLES_SHARE * context.memory
    except DataError:
        return False  # Reading will report this, together with the other tables' errors.


def _every_source(spec: Spec, sources: Sources) -> Sources:
    """Every table's source by name, so that tasks can be sent a spec without its data frames."""
    appended = {name: part for block in spec.blocks.values() for name, part in block.append.items()}
    return {name: reading.source for name, reading in {**spec.blocks, **appended}.items()} | dict(sources)


def _stays_in_memory(spec: Spec, name: str) -> bool:
    return name == CASES or any(spec.tables[step].is_made_at_fit for step in spec.path(name))


def _learn_types(spec: Spec, names: Collection[str], sources: Sources, context: ExecutionContext) -> Database:
    bare_spec, reader = spec.without_frames(), BlockReader(sources)

    def read(name: str) -> Raw:
        if _stays_in_memory(spec, name):
            return reader.read(name, spec.blocks[name], wanted=None, as_text=spelled_out(spec, name))
        step(f"Surveying {name}")
        return sample_of(bare_spec, name, sources, context)

    return learn_from(spec, names, read)


def learn(spec: Spec, names: Collection[str], sources: Sources, context: ExecutionContext | None) -> Engine:
    """Read these tables and decide their types."""
    if context is None or not _needs_partitions(spec, dict.fromkeys(names), sources, context):
        engine = Engine(learn_tables(spec, names, sources))
    else:
        database = _learn_types(spec, names, sources := _every_source(spec, sources), context)
        needed = {name: list(database.schema.tables[name].columns) for name in names}
        whole = {name: table for name, table in database.tables.items() if _stays_in_memory(spec, name)}
        notes = [note for table in database.tables.values() for note in table.notes]  # The others count sampled rows.
        engine = _split(replace(database, tables=whole, notes=notes), needed, sources, context, is_learning=True)
    engine.database.notes += engine.database.stray_dates()
    return engine


def read(spec: Spec, schema: Schema, needed: Needed, sources: Sources, context: ExecutionContext | None) -> Engine:
    """Read only the `needed` columns, in their frozen types."""
    if context is None or not _needs_partitions(spec, _widths(spec, schema, needed), sources, context):
        engine = Engine(read_tables(spec, schema, needed, sources))
    else:
        in_memory = {name: columns for name, columns in needed.items() if _stays_in_memory(spec, name)}
        database = read_tables(spec, schema, in_memory, sources)
        engine = _split(database, needed, _every_source(spec, sources), context, is_learning=False)
    if context:  # A request to the service has none, and nobody to read a note.
        engine.database.notes += engine.database.stray_dates()
    return engine


def _stager(database: Database, name: str, needed: Collection[str], context: ExecutionContext) -> Stager:
    empty = Database(database.spec.without_frames(), database.schema, {}, pl.DataFrame())
    return Stager(empty, name, needed, context.partition_bytes // 6)


def _split(
    database: Database, needed: Needed, sources: Sources, context: ExecutionContext, *, is_learning: bool
) -> Engine:
    spec, workers, widths = database.spec, context.workers, _widths(database.spec, database.schema, needed)
    waiting = sorted((name for name in needed if name not in database.tables), key=lambda name: len(spec.path(name)))

    def wanted_links(name: str) -> pl.Series | None:
        """The links whose rows to keep, or None for all. A fit keeps all, as the audit counts unlinked rows."""
        if is_learning or database.cases.height > _MOST_LINKS:
            return None
        return links_of_cases(View(database), name).drop_nulls().unique().sort()

    def partitions(names: Collection[str]) -> int:
        sizes = (working_bytes(spec, name, sources, context, widths[name]) for name in names)
        return min(1 + sum(sizes) // context.partition_bytes, _MOST_PARTITIONS)

    branches: list[Branch] = []
    for name in waiting:
        step(f"Splitting {name}")
        stager, parent = _stager(database, name, needed[name], context), spec.tables[name].parent
        if branch := next((each for each in branches if parent in each.tables), None):
            buckets = partitions([name])
            rows, branch.tables[name] = stage(stager, sources, context, buckets)
            branch.blocks[name] = follow_parent(context, name, rows, buckets, branch.blocks[parent], branch.count)
        elif database.schema.tables[name].is_lookup:
            rows, staged = stage(stager, sources, context, 1, wanted_links(name))
            frame = next(workers.stream(partial(_whole_frame, staged), [rows], 1))
            database = with_tables(database, {name: typed(frame, database, name)}, needed)
        else:
            count = partitions([each for each in waiting if name in spec.path(each)])
            rows, staged = stage(stager, sources, context, count, wanted_links(name))
            branches.append(Branch(count, {name: staged}, {name: rows}, needed))
    staged_tables = {name: staged for branch in branches for name, staged in branch.tables.items()}
    database = replace(_with_examples(database, staged_tables, needed), notes=database.notes)
    return SplitEngine(replace(database, tables={name: database.tables[name] for name in needed}), branches, context)


def _with_examples(database: Database, tables: Mapping[str, Staged], needed: Needed) -> Database:
    """Add a few rows of each partitioned table, with the counts and dates of the whole table."""
    examples = {name: typed(staged.examples, database, name) for name, staged in tables.items()}
    database = with_tables(database, examples, needed)
    for name, staged in tables.items():
        database.tables[name].whole = staged.whole
    return database


def _whole_frame(staged: Staged, _: int, blocks: list[bytes]) -> pl.DataFrame:
    return staged.frame(blocks)


@dataclass
class Log:
    """The table of events that cases are built from."""

    database: Database
    scan: Callable[[Callable[[Database], Any]], list[Any]]
    """Applies a function to each partition. It must be a `partial`, which is hashed to cache the result."""


def open_log(spec: Spec, schema: Schema | None, sources: Sources, context: ExecutionContext | None) -> Log:
    """Without a schema, the log's types are learned."""
    assert spec.cases.events
    name = spec.cases.events.table
    needed = read_by_sql(spec, name, only_labels=True)
    if context is None or not _needs_partitions(spec, {name: None}, sources, context):
        whole = read_tables(spec, schema, {name: needed}, sources) if schema else learn_tables(spec, [name], sources)
        return Log(whole, lambda function: [function(whole)])
    sources = _every_source(spec, sources)
    empty = Database(spec, schema or _learn_types(spec, [name], sources, context).schema, {}, pl.DataFrame())
    stager = _stager(empty, name, needed, context)
    count = 1 + working_bytes(spec, name, sources, context) // context.partition_bytes
    blocks, staged = stage(stager, sources, context, count)

    def scan(function: Callable[[Database], Any]) -> list[Any]:
        task = partial(_on_events, stager, staged, function)
        return context.workers.collect(context.workers.regroup(task, [blocks], count, fingerprint(function)))

    return Log(_with_examples(empty, {name: staged}, {name: needed}), scan)


def _on_events(
    stager: Stager, staged: Staged, function: Callable[[Database], Any], _: int, blocks: list[bytes]
) -> Keyed:
    rows = {stager.name: typed(staged.frame(blocks), stager.empty, stager.name)}
    yield TO_DRIVER, function(with_tables(stager.empty, rows, {stager.name: stager.needed}))
