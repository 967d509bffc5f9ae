"""The time that a fit may take."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

clock: Callable[[], float] = time.perf_counter


def now() -> float:
    """Every decision about time reads this, so a test controls them all by replacing `clock`."""
    return clock()


@dataclass
class Budget:
    seconds: float
    started: float
    is_binding: bool = True
    """False when a fixed amount of work is asked for. The seconds then only size that work."""
    is_interrupted: bool = False

    @property
    def left(self) -> float:
        if self.is_interrupted:
            return -math.inf
        return self.seconds - (now() - self.started) if self.is_binding else math.inf


@dataclass
class Deadline:
    """Call it to learn whether it has passed."""

    budget: Budget
    at: float
    has_passed: bool = False
    """Whether a caller was told so, and so cut its work short."""

    def __call__(self) -> bool:
        self.has_passed = self.budget.is_interrupted or now() > self.at
        return self.has_passed

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process has another clock, so there it counts down what is left now."""
        return _countdown, (self.at - now(),)


def _countdown(seconds: float) -> Deadline:
    return Deadline(Budget(seconds, now()), now() + seconds)
