"""What the search works on: the labelled cases, and their features computed once for all folds."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from obligor.encoders.base import EncoderData
from obligor.encoders.declared import Planned
from obligor.engine.core import Engine, Matrix
from obligor.execution.context import ExecutionContext
from obligor.execution.progress import step
from obligor.features.plan import Node, unique
from obligor.features.profile import HistoryProfile
from obligor.spec import Spec
from obligor.validation.folds import Population
from obligor.validation.metrics import METRICS, Metric, Outcomes

_INNER_FOLDS = 5
_WORTH_TELLING = 50
_CELLS_AT_ONCE = 10_000_000


class Store:
    """Features' values for every case, or for these `cases`. None depends on the target, so all folds share them."""

    def __init__(self, engine: Engine, cases: np.ndarray | None = None) -> None:
        self.engine, self.cases = engine, cases
        self.nodes: dict[str, Node] = {}
        self._values: dict[str, np.ndarray] = {}
        self._levels: dict[str, list[str]] = {}
        self._lock = threading.Lock()

    def declare(self, nodes: Sequence[Node]) -> None:
        """Make these known by name, without computing them."""
        with self._lock:
            self.nodes = {node.name: node for node in nodes} | self.nodes

    def add(self, nodes: Sequence[Node]) -> None:
        self.declare(nodes)
        with self._lock:
            if new := [node for node in unique(nodes) if node.name not in self._values]:
                if len(new) > _WORTH_TELLING:
                    count = self.engine.database.cases.height if self.cases is None else len(self.cases)
                    step(f"Computing {len(new):,} features for {count:,} cases")
                matrix = self.engine.compute(new, self.cases, known=self._values)
                self._values = self._values | dict(zip(matrix.row_of, matrix.values, strict=True))
                self._levels = self._levels | matrix.levels

    def __getitem__(self, name: str) -> np.ndarray:
        return self._values[name]

    def matrix(self, names: Sequence[str], cases: np.ndarray) -> Matrix:
        values = np.empty((len(names), len(cases)), np.float32)
        at = cases if self.cases is None else np.searchsorted(self.cases, cases)
        for row, name in zip(values, names, strict=True):
            self._values[name].take(at, out=row, mode="clip")
        return Matrix([self.nodes[name] for name in names], values, self._levels)


@dataclass
class Problem:
    spec: Spec
    store: Store
    screening: Store
    """Holds every candidate: for all cases where they fit, and otherwise for a sample."""
    context: ExecutionContext
    people: Population
    outcomes: Outcomes
    fit_weight: np.ndarray
    """The case weights and recency weights that learners train with."""
    candidates: list[str]
    forced: set[str]
    families: list[str]
    seed: int
    most_rows: int
    """How many training cases one fit can afford."""
    most_held: int
    """How many one fold can hold in memory."""
    most_features: int
    steps: list[str]
    histories: list[HistoryProfile] = field(default_factory=list)
    encoders: list[Planned] = field(default_factory=list)
    unasked: list[Planned] = field(default_factory=list)
    """Encoders that proposal found a use for. Unlike those declared, a member may leave them out."""
    monotone: dict[str, int] = field(default_factory=dict)
    unlabelled: Store | None = None
    """The cases with no outcome, where a learner pretrains on them."""

    @property
    def y(self) -> np.ndarray:
        return self.outcomes.y

    @cached_property
    def _part(self) -> np.ndarray:
        return np.random.default_rng(self.seed).integers(_INNER_FOLDS, size=len(self.y))[self.people.together]

    def lesson(self, store: Store, names: list[str], cases: np.ndarray) -> EncoderData:
        times = (None if each is None else each[cases] for each in (self.people.cutoff, self.people.matures))
        return EncoderData(store.matrix(names, cases), self.y[cases], self._part[cases], self.seed, *times)

    @property
    def metric(self) -> Metric:
        return METRICS[self.spec.model.metric]


def runs(cases: int, features: int) -> list[slice]:
    """Cut cases into runs that are small enough to copy freely."""
    size = _CELLS_AT_ONCE // (features + 50)
    return [slice(start, start + size) for start in range(0, max(cases, 1), size)]


def downsample(y: np.ndarray, most: int, seed: int) -> tuple[np.ndarray, float]:
    """At most this many rows, at the cost of the commoner class first.

    Also gives how far that raised the odds of bad.
    """
    if len(y) <= most:
        return np.arange(len(y)), 1.0
    bads, goods = np.flatnonzero(y), np.flatnonzero(y == 0)
    rare = min(len(bads), len(goods), most // 3)
    counts = (rare, most - rare) if len(bads) <= len(goods) else (most - rare, rare)
    rng = np.random.default_rng(seed)
    kept = [
        rng.choice(rows, min(count, len(rows)), replace=False)
        for rows, count in zip((bads, goods), counts, strict=True)
    ]
    return np.sort(np.concatenate(kept)), (len(kept[0]) / len(bads)) / (len(kept[1]) / len(goods))
