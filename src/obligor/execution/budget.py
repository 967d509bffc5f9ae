"""The time that a fit may take."""

import math
import time
from dataclasses import dataclass, field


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
