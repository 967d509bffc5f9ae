"""Staging: type a history's rows once, and send each to the partition of the cases that link to it."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from obligor.engine.links import order_rows
from obligor.engine.partitions.chunked_sources import Chunk, ChunkedSource, Portion
from obligor.execution.context import ExecutionContext
from obligor.execution.threads import thread_map
from obligor.execution.workers import TO_DRIVER, Blocks, Keyed, fingerprint
from obligor.sources.frames import Raw, concat, respell
from obligor.tables.database import Database, Typed, on_its_own, source_columns
from obligor.tables.loading import in_frozen_types, lacking, not_numbers
from obligor.tables.roles import MADE_TIME, roles
from obligor.tables.table import Table, Whole

LINK, _PART = "\0link", "\0part"
_EXAMPLES = 3
_ROW_BYTES = 20  # About what a packed row takes.


def link_to(child: str) -> str:
    """The name of the column by which a staged table's rows link to a child table."""
    return f"\0to {child}"


def link_of(keys: Sequence[pl.Series]) -> pl.Series:
    """Each row's link: an integer that is equal for keys that could match. A hash collision only costs space."""

    def number(key: pl.Series) -> pl.Series:
        if key.dtype != pl.String:
            return key.cast(pl.Int64, strict=False)
        hashes = key.str.strip_chars_start("0").hash().reinterpret(signed=True).set(key.is_null(), None)
        return key.cast(pl.Int64, strict=False).fill_null(hashes)

    if len(keys) == 1:
        return number(keys[0]).alias(LINK)
    numbers = pl.DataFrame({str(at): number(key) for at, key in enumerate(keys)})
    is_blank = numbers.select(pl.any_horizontal(pl.all().is_null())).to_series()
    return numbers.hash_rows().reinterpret(signed=True).set(is_blank, None).alias(LINK)


def partition_of(links: pl.Series, count: int) -> pl.Series:
    return (links.hash() % count).cast(pl.UInt32)


def _split(frame: pl.DataFrame, parts: pl.Series) -> Keyed:
    groups, frame = parts.cast(pl.Int64).to_numpy(), frame.rechunk()
    positions, _, starts = order_rows(groups, np.zeros(len(groups), np.int64), int(groups.max(initial=-1)) + 1)

    def packed(part: int) -> tuple[int, bytes]:
        return part, frame[positions[starts[part] : starts[part + 1]]].write_ipc(None, compression="lz4").getvalue()

    return thread_map(packed, np.flatnonzero(np.diff(starts)).tolist(), rows=frame.height)


def _unpacked(blocks: list[bytes], columns: list[str] | None = None) -> pl.DataFrame:
    """Each block is dropped from the list as it is read, so that the rows are not held twice."""

    def read(at: int) -> pl.DataFrame:
        block, blocks[at] = blocks[at], b""
        return pl.read_ipc(block, columns=columns)

    return concat(thread_map(read, range(len(blocks)), rows=sum(map(len, blocks)) // _ROW_BYTES)).rechunk()


@dataclass(frozen=True)
class Staged:
    """What a task needs to know of a staged table."""

    examples: pl.DataFrame
    whole: Whole
    absent: frozenset[str]
    """The needed columns that these rows' source lacks, as one of several appended sources may."""

    def frame(self, blocks: list[bytes], columns: list[str] | None = None) -> pl.DataFrame:
        return _unpacked(blocks, columns) if blocks else self.examples.clear()[columns or self.examples.columns]


def typed(frame: pl.DataFrame, database: Database, name: str) -> Typed:
    """Cast staged rows to the column types that `with_tables` expects."""
    declared = database.schema.tables[name].columns

    def widened(column: pl.Series) -> pl.Series:
        kind = declared[column.name].kind
        if column.dtype == pl.Null:
            return column.cast(pl.Datetime("us") if kind == "date" else pl.Float64 if kind == "number" else pl.String)
        return column.cast(pl.Float64) if kind == "number" else column

    return Typed([widened(column) for column in frame if column.name in declared], frame.height)


@dataclass(frozen=True)
class Stager:
    """Turns one table's chunks into typed rows with their links."""

    empty: Database
    """The spec and the types, with no tables."""
    name: str
    needed: Collection[str]
    size: int

    @property
    def wanted(self) -> list[str]:
        return source_columns(self.empty.spec, self.empty.schema, self.name, self.needed)[0]

    @property
    def source(self) -> ChunkedSource:
        spec, schema, wanted = self.empty.spec, self.empty.schema, self.wanted
        return ChunkedSource(spec, self.name, wanted, not_numbers(schema, self.name, wanted), self.size, schema)

    def frames(self, portion: Portion) -> Iterator[tuple[pl.DataFrame, Table, list[str]]]:
        """Each chunk, typed and linked; its keys and times as a table; and the columns that it lacked."""
        spec = self.empty.spec
        for chunk in self.source.chunks(portion):
            with chunk.with_file_row_numbers():
                frame, absent = self._typed(chunk)
                structure = source_columns(spec, self.empty.schema, self.name, ())[0]
                table = on_its_own(self.empty, self.name, typed(frame[structure], self.empty, self.name), ())
            keys = {LINK: list(spec.tables[self.name].key.values())}
            keys |= {link_to(child): list(spec.tables[child].key) for child in spec.children(self.name)}
            links = [link_of([table.columns[key] for key in own]).alias(name) for name, own in keys.items()]
            yield frame.with_columns(links), table, absent

    def _typed(self, chunk: Chunk) -> tuple[pl.DataFrame, list[str]]:
        spec, schema, wanted = self.empty.spec, self.empty.schema, self.wanted
        block, frame = spec.blocks[self.name], respell(chunk.raw.frame, wanted)
        absent = [name for name in wanted if name not in frame.columns]
        if absent and not block.append:
            raise lacking(self.name, absent, chunk.portion.piece.reading)
        frame = frame.with_columns(pl.lit(None, pl.String).alias(name) for name in absent)
        # Numbers stay as narrow as their source has them until a partition is read.
        textual = not_numbers(schema, self.name, wanted)
        changing = [name for name in wanted if name in textual or block.ordered or not frame[name].dtype.is_numeric()]
        columns = in_frozen_types(spec, schema, self.name, Raw(frame, chunk.raw.separator), changing)
        return frame.with_columns(columns)[wanted], absent

    def scattered(self, count: int, only: pl.Series | None, portion: Portion) -> Keyed:
        link = self.empty.spec.tables[self.name]
        date_columns = [*roles(self.empty.spec, self.name).dates, MADE_TIME]
        for frame, table, absent in self.frames(portion):
            days = {name: table.by_day(name) for name in date_columns if name in table.columns}
            whole = Whole(table.height, table.distinct_keys(link.key.values()), days)
            # Copied, because a slice would keep the whole chunk alive.
            yield TO_DRIVER, Staged(frame[np.arange(min(frame.height, _EXAMPLES))], whole, frozenset(absent))
            frame = frame.filter(frame[LINK].is_not_null() if only is None else frame[LINK].is_in(only.implode()))
            yield from _split(frame, partition_of(frame[LINK], count))


def stage(
    stager: Stager, sources: Mapping[str, Any], context: ExecutionContext, count: int, only: pl.Series | None = None
) -> tuple[Blocks, Staged]:
    """Split a table by its own key. With `only`, rows with other links are left out."""
    portions, identity = stager.source.portions(sources)
    rules = stager.empty.spec.model_dump_json(include={"cases", "tables"}), stager.empty.schema.model_dump_json()
    identity = fingerprint("stage", identity, rules, count, None if only is None else only.to_numpy())
    blocks = context.workers.scatter(partial(stager.scattered, count, only), portions, identity)
    chunks: list[Staged] = context.workers.collect(blocks)
    if absent := frozenset.intersection(*(each.absent for each in chunks)):
        raise lacking(stager.name, sorted(absent), stager.empty.spec.blocks[stager.name].at(sources[stager.name]))
    wholes = [each.whole for each in chunks]
    days = {name: pl.concat([whole.days[name] for whole in wholes]) for name in wholes[0].days}
    whole = Whole(sum(whole.height for whole in wholes), max(whole.keys for whole in wholes), days)
    return blocks, replace(max(chunks, key=lambda each: each.examples.height), whole=whole)


def follow_parent(
    context: ExecutionContext, name: str, rows: Blocks, buckets: int, parent: Blocks, count: int
) -> Blocks:
    """Move rows that are split by their own key to each partition that holds one of their parents."""
    places = context.workers.regroup(partial(_places, name, buckets), [parent], count, f"{name} {buckets}")
    return context.workers.regroup(_moved, [places, rows], buckets, "moved", consume=True)


def _places(child: str, buckets: int, part: int, blocks: list[bytes]) -> Keyed:
    if blocks:
        links = _unpacked(blocks, [link_to(child)]).to_series().drop_nulls().unique().alias(LINK)
        yield from _split(links.to_frame().with_columns(to=pl.lit(part, pl.UInt32)), partition_of(links, buckets))


def _moved(_: int, places: list[bytes], blocks: list[bytes]) -> Keyed:
    if places and blocks:
        rows = _unpacked(blocks).join(_unpacked(places).rename({"to": _PART}), on=LINK)
        yield from _split(rows.drop(_PART), rows[_PART])
