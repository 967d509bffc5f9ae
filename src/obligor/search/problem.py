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
from obligor.features.rules import Rule
from obligor.model.blend import Blend
from obligor.model.calibration import ranked_as
from obligor.model.layout import Layout
from obligor.spec import Spec
from obligor.validation.metrics import METRICS, Metric
from obligor.validation.targets import Targets, representative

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

    def computed(self, nodes: Sequence[Node], cases: np.ndarray) -> Matrix:
        """Like `matrix`, but features that are not held are computed for these cases alone."""
        held = self.matrix([node.name for node in nodes if node.name in self._values], cases)
        new = self.engine.compute([node for node in nodes if node.name not in self._values], cases)
        return Matrix([*held.nodes, *new.nodes], np.concatenate([held.values, new.values]), held.levels | new.levels)

    def log_odds(self, blend: Blend, cases: np.ndarray) -> np.ndarray:
        inputs = blend.inputs
        return np.concatenate(
            [blend.log_odds(self.matrix(inputs, cases[run])) for run in runs(len(cases), len(inputs))]
        )


@dataclass
class Problem:
    spec: Spec
    store: Store
    screening: Store
    """Holds every candidate: for all cases where they fit, and otherwise for a sample."""
    context: ExecutionContext
    targets: Targets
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
    screen_cells: int
    """How many values selection can afford to look at in each fold."""
    steps: list[str]
    histories: list[HistoryProfile] = field(default_factory=list)
    encoders: list[Planned] = field(default_factory=list)
    unasked: list[Planned] = field(default_factory=list)
    """Encoders that proposal found a use for. Unlike those declared, a member may leave them out."""
    monotone: dict[str, int] = field(default_factory=dict)
    rules: list[Rule] = field(default_factory=list)
    unlabelled: Store | None = None
    """The cases with no outcome, where a learner pretrains on them."""
    earlier: tuple[np.ndarray, np.ndarray] | None = None
    """Where the features are an earlier model's: which cases it learned from, and its unseen log-odds for them."""
    layout: Layout | None = None
    """The only characteristics and pairs that a card may have, as an edited table gives them."""

    @property
    def y(self) -> np.ndarray:
        return self.targets.y

    @cached_property
    def _part(self) -> np.ndarray:
        return np.random.default_rng(self.seed).integers(_INNER_FOLDS, size=len(self.y))[self.targets.entity]

    def encoder_data(self, store: Store, names: list[str], cases: np.ndarray) -> EncoderData:
        return EncoderData(store.matrix(names, cases), self.targets[cases], self._part[cases], self.seed)

    def some(self, cases: np.ndarray, most: int = 1500) -> np.ndarray:
        """A sample of these cases that stands for their population without weights."""
        return cases[representative(self.targets.weight[cases], most)]

    def without_hindsight(self, log_odds: np.ndarray, cases: np.ndarray) -> np.ndarray:
        """An earlier model's features were chosen by its cases' outcomes, so any model of them flatters those cases.

        Those cases are put in the order of the earlier model's own unseen scores, or get NaN where it has none.
        """
        if self.earlier is None:
            return log_odds
        is_seen, unseen = (each[cases] for each in self.earlier)
        return np.where(is_seen, ranked_as(log_odds, unseen), log_odds)

    @property
    def metric(self) -> Metric:
        return METRICS[self.spec.model.metric]


def runs(cases: int, features: int) -> list[slice]:
    """Cut cases into runs that are small enough to copy freely."""
    size = _CELLS_AT_ONCE // (features + 50)
    return [slice(start, start + size) for start in range(0, max(cases, 1), size)]
