"""What runs on one partition, or on one batch of cases. Each task builds a small database and calls the engine."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from obligor.engine.core import Engine, Matrix
from obligor.engine.links import match
from obligor.engine.partitions.staging import LINK, Staged, link_to, typed
from obligor.engine.program import Program
from obligor.engine.visibility import View
from obligor.execution.workers import TO_DRIVER, Keyed
from obligor.features.plan import Node
from obligor.spec import Spec
from obligor.tables.database import Database, source_columns, with_tables


@dataclass(frozen=True)
class Share:
    """One task's share of the cases, with the rows of the in-memory tables that they link to."""

    database: Database
    places: np.ndarray
    """Each case's position among those that were asked for, in rising order."""
    links: pl.Series | None = None
    """The cases' links, if they are so few that filtering the partition by them pays."""


@dataclass(frozen=True)
class PartitionLoader:
    """Builds a partition's engine from its cases and its blocks of each table."""

    tables: Mapping[str, Staged]
    needed: Mapping[str, Collection[str]]

    def __call__(self, share: Share, blocks: Sequence[list[bytes]]) -> Engine:
        database, rows, reached = share.database, {}, dict.fromkeys(list(self.tables)[:1], share.links)
        for (name, staged), own in zip(self.tables.items(), blocks, strict=True):
            columns = source_columns(database.spec, database.schema, name, self.needed[name])[0]
            if (links := reached.get(name)) is None:
                frame = staged.frame(own, columns)
            else:
                children = database.spec.children(name)
                frame = _linked(staged.frame(own, [*columns, LINK, *map(link_to, children)]), links)
                reached |= {child: frame[link_to(child)] for child in children}
            rows[name] = typed(frame, database, name)
        return Engine(with_tables(database, rows, self.needed))


def _linked(rows: pl.DataFrame, links: pl.Series) -> pl.DataFrame:
    return rows.filter(rows[LINK].is_in(links.implode()))


def per_case(
    loader: PartitionLoader, function: Callable[[View], np.ndarray], _: int, shares: list[Share], *blocks: list[bytes]
) -> Keyed:
    if len(shares[0].places):
        yield TO_DRIVER, (shares[0].places, function(loader(shares[0], blocks).view))


def aggregates(
    loader: PartitionLoader,
    nodes: list[Node],
    batch: int,
    most_cells: int,
    _: int,
    shares: list[Share],
    *blocks: list[bytes],
) -> Keyed:
    """The values for a partition's cases, split by the batch that each case is in."""
    if not len(places := shares[0].places):
        return
    engine, step = loader(shares[0], blocks), max(most_cells // len(nodes), 1000)
    program = Program(nodes, engine.database.schema)
    for start in range(0, len(places), step):
        own = places[start : start + step]
        matrix = engine.compute(program, np.arange(start, start + len(own)))
        numbers, firsts = np.unique(own // batch, return_index=True)
        for number, first, last in zip(numbers.tolist(), firsts, [*firsts[1:], len(own)], strict=True):
            yield number, (own[first:last] % batch, matrix.values[:, first:last].copy(), matrix.levels)


def finish_batch(
    nodes: list[Node],
    groups: list[list[Node]],
    function: Callable[[Matrix], Any],
    _: int,
    shares: list[Share],
    *parts: list[Any],
) -> Any:
    """Put one batch's aggregates together, add the features that are made of them, and apply a function."""
    engine = Engine(shares[0].database)
    program, cases = Program(nodes, engine.database.schema), engine.view.cases()
    out, row_of = np.empty((len(program.slots), len(cases)), np.float32), {n: at for at, n in enumerate(program.slots)}
    for group, pieces in zip(groups, parts, strict=True):
        levels = all_levels([own for _, _, own in pieces], group)
        engine.reader.given_levels |= levels
        if pieces:
            order = np.argsort(np.concatenate([places for places, _, _ in pieces]))
            joined = np.concatenate([Matrix(group, values, own).relabel(levels) for _, values, own in pieces], axis=1)
            for node, values in zip(group, joined, strict=True):
                values.take(order, out=out[row_of[node]], mode="clip")
    for job in program.histories:
        if not any(job.outputs[0][1] in group for group in groups):
            engine.history(job, cases, out)
    levels = {node.name: engine.reader.levels(node) for node in nodes if node.is_categorical}
    return function(Matrix(nodes, engine.combine(program, cases, out), levels))


def all_levels(each: Sequence[Mapping[str, list[str]]], nodes: Sequence[Node]) -> dict[str, list[str]]:
    return {n.name: sorted({level for own in each for level in own[n.name]}) for n in nodes if n.is_categorical}


def sample_rows(
    tables: Mapping[str, Staged], spec: Spec, _: int, links: list[pl.DataFrame], *blocks: list[bytes]
) -> Keyed:
    """Each table's rows under the `wanted` links, and its counts of matched rows, matched parents and parents."""
    above = dict.fromkeys(list(tables)[:1], (links[0][LINK], links[0].filter("wanted")[LINK]))
    found = {}
    for (name, staged), own in zip(tables.items(), blocks, strict=True):
        rows, (every, wanted) = staged.frame(own), above[name]
        parents, below, count = match([every], [rows[LINK]], keep_zeros=False)
        has_rows = np.append(np.bincount(below[below >= 0], minlength=count) > 0, False)[parents]
        found[name] = (chosen := _linked(rows, wanted)), ((below >= 0).sum(), has_rows.sum(), len(every))
        above |= {child: (rows[link_to(child)], chosen[link_to(child)]) for child in spec.children(name)}
    yield TO_DRIVER, found
