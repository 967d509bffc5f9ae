"""How much work a budget affords. All of it follows from the data's shape, never from the clock, so runs can repeat."""

from dataclasses import dataclass

import numpy as np

from obligor.execution.context import GB, ExecutionContext
from obligor.execution.limits import CORES
from obligor.tables.database import Database

FEWEST_SCREENED = 20_000
_SCREENING, _SURVIVORS, _FOLDS, _FITS = 0.15, 0.35, 0.27, 0.23  # Shares of the memory.
_FIT_CELL_BYTES, _CASE_BYTES = 24, 400  # Measured: the hungriest learner, and the folds, weights and scores.


@dataclass(frozen=True)
class Sizing:
    seconds: float
    cases: int
    bads: int
    """Cases of the rarer class."""
    memory: int = 8 * GB
    """The bytes that features and models may take."""

    @property
    def _effort(self) -> float:
        """The budget in seconds of two cores, less what start-up and the report take."""
        return max(self.seconds - 4, 1) * (CORES / 2) ** 0.7

    @property
    def proposed(self) -> int:
        """A feature costs time for every case, and few bads cannot tell many features apart."""
        return int(np.clip(min(1.6e6 * self._effort / self.cases, 300 + 3 * self.bads), 100, 5000))

    def screened(self, features: int, most_gb: float) -> int:
        """For how many cases all these candidates can be held."""
        return max(int(min(most_gb * GB, _SCREENING * self.memory) / (4 * features)), FEWEST_SCREENED)

    def held(self, features: int) -> int:
        """How many cases each fold and refit can hold, beside the copies that building and fitting make."""
        return int(_FOLDS * self.memory / (4 * (min(features, self.kept) + 25) * (self.folds + 6)))

    @property
    def kept(self) -> int:
        by_time = np.clip(min(60 + self.bads / 3, 25 * np.sqrt(self._effort)), 60, 600)
        # The folds do not all keep the same features, and each holds those of its validation cases again.
        return int(min(by_time, max(_SURVIVORS * self.memory / (4 * 3 * self.cases), 20)))

    def rows(self, features: int) -> int:
        """Beyond some 20 goods for each bad, more of them add little."""
        cells = min(1.3e5 * self._effort, _FITS * self.memory / _FIT_CELL_BYTES / min(CORES, self.folds))
        return int(max(min(cells / (min(features, self.kept) + 25), 20 * self.bads + 10_000), 5000))

    @property
    def folds(self) -> int:
        return 6 if self.bads < 150 else 4

    def pace(self, features: int) -> float:
        cells = min(self.cases, self.rows(features)) * (min(features, self.kept) + 25)
        return float(np.clip(0.08 * np.sqrt(cells / 1.3e5 / self._effort), 0.025, 0.1))

    @property
    def affords_network(self) -> bool:
        """A network adds little, so it waits for a budget with time to spare, and for enough bads to show its gain."""
        return self._effort >= max(280, self.cases / 500) and self.bads >= 500

    @property
    def reserve(self) -> float:
        """Seconds for the measurements, the report and the saving."""
        return 1.2 + 0.02 * self.seconds + self.cases / 250_000


def spare_memory(context: ExecutionContext, database: Database) -> int:
    """What the limit leaves beside the tables and the engine's work, in whole steps so that a run can repeat."""
    tables = sum(table.height * (10 * len(table.columns) + 40) for table in database.tables.values())
    return max(
        (context.memory - tables - _CASE_BYTES * database.cases.height - 3 * GB // 2) // (GB // 2) * (GB // 2), GB
    )


def default_budget(database: Database) -> float:
    """About seven seconds for a thousand cases, two minutes for a hundred thousand, and at most an hour."""
    cells = sum(table.whole_height * len(table.columns) for table in database.tables.values())
    return float(np.clip(round(0.35 * np.sqrt(database.cases.height) + cells / 2e6 - 4), 6, 3600))


def least_budget(spent: float, database: Database) -> float:
    """What the smallest sensible fit needs, given the seconds that starting and reading took."""
    return float(np.ceil(1.3 * spent + 3 + database.cases.height / 30_000))
