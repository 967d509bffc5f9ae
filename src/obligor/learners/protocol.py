"""What every learner takes and gives."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol, Self

import numpy as np

from obligor.execution.folders import Attachment


@dataclass
class Data:
    x: np.ndarray
    """One row a case, float32, with NaN for missing."""
    y: np.ndarray
    weight: np.ndarray
    group: np.ndarray | None = None
    """Cases with the same number belong together, as one customer's do."""


@dataclass
class Task:
    """One fit. Either `valid` chooses the model's size, or `size` fixes it."""

    train: Data
    valid: Data | None = None
    size: float | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    monotone: np.ndarray | None = None
    seed: int = 0
    threads: int = 1
    is_past_deadline: Callable[[], bool] = lambda: False
    """Once this is true, the learner returns what it has."""
    sequences: tuple[tuple[int, int], ...] = ()
    """The rows and width of each sequence that `x` ends with. The latest row is first, and each ends with its age."""
    unlabelled: np.ndarray | None = None
    """More rows like those of `train.x`, with no outcome."""
    shares_scale: bool = False
    """Whether the flat columns are all in one unit, so that their sizes compare."""

    @property
    def flat(self) -> int:
        """How many columns come before the sequences."""
        return self.train.x.shape[1] - sum(rows * width for rows, width in self.sequences)

    def rounds(self, most: int = 2500) -> int:
        return max(1, round(self.size)) if self.size else most

    @property
    def patience(self) -> int:
        return max(10, round(2 / self.settings.get("learning_rate", 0.1)))


class Fitted(Protocol):
    size: float
    """What validation chose: rounds, epochs, or the inverse of a penalty."""

    @classmethod
    def fit(cls, task: Task) -> Self: ...

    @classmethod
    def load(cls, saved: Attachment) -> Self: ...

    def save(self) -> Attachment: ...

    def predict(self, x: np.ndarray) -> np.ndarray:
        """Log-odds, as float64."""

    def contributions(self, x: np.ndarray) -> np.ndarray:
        """One column a feature. Each row adds up to its log-odds less a constant. Trees give Shapley values."""
