"""What the checks look at: a sample of the cases, with a few plain readings of every column."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from obligor.cases.sample import Sample
from obligor.engine.core import Engine
from obligor.engine.program import depends_on_case
from obligor.engine.sampling import sample_cases
from obligor.features.declared import obstacle
from obligor.features.families import aggregates
from obligor.features.plan import ROWS, Aggregate, Field, Node, unique
from obligor.features.profile import HistoryProfile, Profile, profile_history
from obligor.spec import DAY
from obligor.validation.folds import spans_time
from obligor.validation.metrics import auroc

_BINS = 32
_MOST_READINGS = 1500


@dataclass
class ColumnValues:
    """One number for each sampled case, from one column."""

    node: Node
    table: str
    column: str
    values: np.ndarray
    y: np.ndarray
    is_time_enforced: bool
    """It comes from rows that are dated before the cutoff, so only an overwritten value could leak."""

    @property
    def is_plain(self) -> bool:
        return isinstance(self.node, Field)

    @property
    def subject(self) -> str:
        return "it" if self.is_plain else f"its summary {self.node.name}"

    @cached_property
    def bins(self) -> np.ndarray:
        return np.nan_to_num(self.values + 1).astype(np.int64) if self.node.is_categorical else bin_numbers(self.values)

    @cached_property
    def power(self) -> float:
        return power_of(self.bins, self.y)


def bin_numbers(values: np.ndarray) -> np.ndarray:
    """Bins in rising order. Missing values get bin 0, and a very common value gets a bin of its own."""
    present = values[~np.isnan(values)]
    sample = np.sort(present[:: 1 + len(present) // 512])
    knots = np.unique(sample[:: max(len(sample) // _BINS, 1)])
    if not len(knots):
        return np.zeros(len(values), np.int64)
    below = np.searchsorted(knots, values)
    return np.where(np.isnan(values), 0, 1 + 2 * below + (knots.take(below, mode="clip") == values))


def power_of(bins: np.ndarray, y: np.ndarray) -> float:
    """The AUROC of the bins' bad rates, learned on one half of the cases and judged on the other."""
    size, total = int(bins.max()) + 1, 0.0
    halves = [(np.bincount(bins[at::2], minlength=size), np.bincount(bins[at::2], y[at::2], size)) for at in (0, 1)]
    for (counts, bads), (judged, judged_bads) in (halves, halves[::-1]):
        rates = np.tile((bads + y.mean()) / (counts + 1), 2)
        power = auroc(np.repeat([1, 0], size), rates, np.concatenate([judged_bads, judged - judged_bads]))
        total += 0.5 if np.isnan(power) else power
    return float(total / 2)


class Evidence:
    def __init__(self, sample: Sample, scoring: Engine | None = None) -> None:
        self.sample, self.engine, self.database, self.scoring = sample, sample.engine, sample.database, scoring
        self.spec = self.database.spec
        self.cases = sample_cases(self.database, np.arange(len(sample.targets)))
        self.y = sample.targets.y[self.cases]
        self.rarer = int(min(self.y.sum(), len(self.y) - self.y.sum()))
        self.profile = Profile(self.engine, self.engine.view.cases(self.cases))

    @cached_property
    def days(self) -> np.ndarray | None:
        """The sampled cases' cutoffs in days, where there are at least three."""
        cutoff = self.sample.targets.cutoff
        return None if cutoff is None or not spans_time(cutoff) else cutoff[self.cases] / DAY

    @cached_property
    def histories(self) -> list[HistoryProfile]:
        names = [name for name in self.spec.tables if not self.database.tables[name].schema.is_lookup]
        return [profile_history(self.engine, name, self.profile) for name in names]

    @cached_property
    def readings(self) -> list[ColumnValues]:
        nodes: list[Node] = [column.field for column in self.profile.columns if column.varies]
        for history in self.histories:
            summaries = [
                (tier, node) for tier, node in aggregates(history) if tier <= 2 and self._is_cheap(node, history)
            ]
            nodes += unique(node for _, node in sorted(summaries, key=lambda each: each[0]))[:_MOST_READINGS]
        matrix = self.engine.compute(nodes, self.cases)
        return [self._reading(node, values) for node, values in zip(nodes, matrix.values, strict=True)]

    def _is_cheap(self, node: Node, history: HistoryProfile) -> bool:
        assert isinstance(node, Aggregate)
        rereads = node.stat in ("mode", "distinct") or (
            node.of is not None and depends_on_case(node.of, self.database.schema)
        )
        return (
            node.window == history.whole
            and not obstacle(node, self.database)
            and not (rereads and history.mean_rows > 500)
        )

    def _reading(self, node: Node, values: np.ndarray) -> ColumnValues:
        table, column = node.sources[0]
        if column == ROWS and column not in self.database.tables[table].columns:
            column = next(iter(self.spec.tables[table].key.values()))
        is_dated = table in self.spec.tables and self.spec.tables[table].is_dated
        return ColumnValues(node, table, column, values, self.y, is_dated)

    @cached_property
    def numbers(self) -> list[ColumnValues]:
        return [reading for reading in self.readings if not reading.node.is_categorical]


def ranks(values: np.ndarray) -> np.ndarray:
    """Centred ranks of unit length, so that a product of two is their rank correlation.

    Missing values sit in the middle.
    """
    bins = bin_numbers(values)
    counts = np.bincount(bins)[1:]
    centred = np.append(0, np.cumsum(counts) - counts / 2 - counts.sum() / 2)[bins]
    return np.asarray(centred / (np.linalg.norm(centred) or 1))
