"""The time that a fit may take."""

import math
import time
from dataclasses import dataclass, field
from typing import Any


@dataclass
class Budget:
    seconds: float
    started: float = field(default_factory=time.perf_counter)
    is_binding: bool = True
    """False when a fixed amount of work is asked for. The seconds then only size that work."""
    is_interrupted: bool = False

    @property
    def spent(self) -> float:
        return time.perf_counter() - self.started

    @property
    def left(self) -> float:
        if self.is_interrupted:
            return -math.inf
        return self.seconds - self.spent if self.is_binding else math.inf


@dataclass(frozen=True)
class Deadline:
    """Call it to learn whether it has passed."""

    budget: Budget
    reserve: float
    """The seconds of the budget that are to be left."""
    until: float = math.inf
    """A `time.perf_counter()` at which it passes regardless."""

    @property
    def left(self) -> float:
        return min(self.budget.left - self.reserve, self.until - time.perf_counter())

    def __call__(self) -> bool:
        return self.left < 0

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process has another clock, so there it counts down what is left now."""
        return _countdown, (self.left,)


def _countdown(seconds: float) -> Deadline:
    return Deadline(Budget(seconds), 0)
