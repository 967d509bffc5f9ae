"""Sort a plan into jobs that share their work: by history, then by subset, then by column."""

from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import batched, chain

import numpy as np

from obligor.engine.lanes import WIDTH
from obligor.engine.statistics import STATISTICS
from obligor.features.plan import Aggregate, Condition, Field, Node, OverHistory, Pick, Same, unique
from obligor.spec import Duration
from obligor.spec.fields import ROW_WINDOW
from obligor.tables.schema import Schema


def _nesting(window: str) -> tuple[int, float]:
    """A sort key that puts narrow windows before those that contain them, so that they can share a pass."""
    if not (rows := ROW_WINDOW.fullmatch(window)):
        return 1, Duration.parse(window).days
    return {"last": (0, int(rows[2] or 0))}.get(rows[1], (2, ["all", "middle", "but_last", window].index(window)))


def depends_on_case(node: Node, schema: Schema) -> bool:
    """Whether two cases could read different values from the same row."""
    if isinstance(node, OverHistory | Same):
        return True
    if isinstance(node, Field | Condition):
        columns = [schema.tables[table].columns.get(name) for table, name in node.sources]
        return any(column is None or column.kind == "date" or column.is_per_case for column in columns)
    return any(depends_on_case(part, schema) for part in node.parts)


def _aggregates_in(nodes: Iterable[Node]) -> list[Node]:
    """The outermost aggregates and picks in these features, each once."""
    found = ([node] if isinstance(node, OverHistory) else _aggregates_in(node.parts) for node in nodes)
    return unique(chain.from_iterable(found))


@dataclass
class ColumnsJob:
    """Every statistic and window of up to WIDTH columns, in the form that the kernels take."""

    columns: list[Node | None]
    moment_windows: np.ndarray
    moment_outputs: np.ndarray
    sequences: list[np.ndarray]

    @classmethod
    def of(cls, outputs: dict[Node | None, list[tuple[int, Aggregate]]], windows: list[str]) -> ColumnsJob:
        moments, sequences = [], []
        for lane, wanted in enumerate(outputs.values()):
            calls = []
            for row, node in wanted:
                stat, window = STATISTICS[node.stat], windows.index(node.window)
                if stat.moment is None:
                    calls.append([window, stat.address, row, stat.is_count])
                else:
                    moments.append([window, stat.moment * WIDTH + lane, row])
            sequences.append(np.array(calls, np.int64).reshape(-1, 4))
        ordered = np.array(sorted(moments), np.int64).reshape(-1, 3)
        used, counts = np.unique(ordered[:, 0], return_counts=True)
        return cls(list(outputs), np.column_stack([used, np.cumsum(counts)]), ordered[:, 1:].copy(), sequences)


@dataclass
class SubsetJob:
    subset: tuple[Node, ...]
    is_per_case: bool
    """Whether it needs each case's own copy of the rows."""
    outputs: list[tuple[int, Aggregate | Pick]]
    """Pairs of a row in the output matrix and the feature to write there."""

    @cached_property
    def picks(self) -> list[tuple[int, Pick]]:
        return [(row, node) for row, node in self.outputs if isinstance(node, Pick)]

    @cached_property
    def windows(self) -> list[str]:
        return sorted({node.window for _, node in self.outputs if isinstance(node, Aggregate)}, key=_nesting)

    @cached_property
    def columns(self) -> list[ColumnsJob]:
        by_column: dict[Node | None, list[tuple[int, Aggregate]]] = {}
        for row, node in self.outputs:
            if isinstance(node, Aggregate):
                by_column.setdefault(node.of, []).append((row, node))
        return [ColumnsJob.of(dict(group), self.windows) for group in batched(by_column.items(), WIDTH, strict=False)]


@dataclass
class HistoryJob:
    """Features that are computed from the same visible rows of one table."""

    table: str
    per: str | None
    schema: Schema
    outputs: list[tuple[int, Aggregate | Pick]]

    @cached_property
    def subsets(self) -> list[SubsetJob]:
        jobs: dict[tuple[tuple[Node, ...], bool], SubsetJob] = {}
        for row, node in self.outputs:
            key = node.subset, isinstance(node, Pick) or any(depends_on_case(part, self.schema) for part in node.parts)
            jobs.setdefault(key, SubsetJob(*key, [])).outputs.append((row, node))
        return list(jobs.values())

    @cached_property
    def inner(self) -> Program:
        """The inner aggregates of its two-stage features."""
        return Program(_aggregates_in(part for _, node in self.outputs for part in node.parts), self.schema)

    @cached_property
    def compares_with_case(self) -> bool:
        return any(isinstance(part, Same) for _, node in self.outputs for part in node.walk())

    @cached_property
    def packed(self) -> HistoryJob:
        """The same job, writing to a matrix of its own."""
        return replace(self, outputs=list(enumerate(node for _, node in self.outputs)))


class Program:
    """A plan's features, grouped into jobs. Build it once, and run it on any number of batches."""

    def __init__(self, nodes: Sequence[Node], schema: Schema, known: Container[str] = ()) -> None:
        self.nodes = list(nodes)
        aggregates = _aggregates_in(self.nodes)
        self.precomputed = [node for node in aggregates if node.name in known]
        self.slots = unique([*self.nodes, *(node for node in aggregates if node.name not in known)])
        """The rows of the working matrix: the features, then the aggregates that are only inputs to them."""
        jobs: dict[tuple[str, str | None], HistoryJob] = {}
        for row, node in enumerate(self.slots):
            if isinstance(node, Aggregate | Pick):
                key = node.table, node.per if isinstance(node, Aggregate) else None
                jobs.setdefault(key, HistoryJob(*key, schema, [])).outputs.append((row, node))
        self.histories = list(jobs.values())
        self.others = [(row, node) for row, node in enumerate(self.slots) if not isinstance(node, OverHistory)]
