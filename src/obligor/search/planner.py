"""Every decision about time and size.

Sizes follow from the data's shape and the budget, never from the clock, so that a run can be repeated. Only which
candidates get a turn follows from the clock, and that is recorded as `Work`.
"""

import re
from dataclasses import dataclass, field

import numpy as np

from obligor.errors import SpecError
from obligor.execution.budget import Budget, Deadline, now
from obligor.execution.context import GB, ExecutionContext
from obligor.execution.limits import CORES
from obligor.tables.database import Database
from obligor.validation.targets import Targets

FEWEST_SCREENED = 20_000
_SCREENING, _SURVIVORS, _FOLDS, _FITS = 0.15, 0.35, 0.27, 0.23  # Shares of the memory.
_FIT_CELL_BYTES, _CASE_BYTES = 24, 400  # Measured: the hungriest learner, and the folds, weights and scores.
_LEAST_FIT_SECONDS = 0.3


@dataclass(frozen=True)
class Work:
    """An amount of work that does not depend on the clock."""

    candidates: int
    seeds: int = 1
    skipped: tuple[int, ...] = ()
    """The candidates, counted from 1, that a timed run had no time for."""

    @classmethod
    def parse(cls, text: int | str) -> Work:
        if not (match := re.fullmatch(r"([1-9]\d?)(?:x([1-9]))?((?:-(?:[2-9]|[1-9]\d))*)", str(text))):
            raise SpecError(
                f"{text!r} is not an amount of work; write 8 for eight candidates, or 8x2 for two seeds of each member"
            )
        return cls(int(match[1]), int(match[2] or 1), tuple(map(int, match[3].split("-")[1:])))

    def __str__(self) -> str:
        return "-".join(map(str, [f"{self.candidates}x{self.seeds}", *self.skipped]))


@dataclass
class BudgetPlanner:
    budget: Budget
    seconds: float
    """The time that the sizes are planned for."""
    cases: int
    bads: int
    """Cases of the rarer class."""
    memory: int = 8 * GB
    """The bytes that features and models may take."""
    closing: float = 0.0
    """The seconds that the members so far add to the final measurements."""
    _paces: list[float] = field(default_factory=list)

    @classmethod
    def of(
        cls,
        database: Database,
        targets: Targets,
        context: ExecutionContext,
        *,
        seconds: float | None,
        started: float,
        work: Work | None,
    ) -> BudgetPlanner:
        """Call it once the tables are read. A budget that cannot pay for the smallest sensible fit is refused."""
        least = float(np.ceil(1.2 * (now() - started) + 2 + len(targets) / 40_000))
        if seconds is not None and seconds < least and not work:
            raise SpecError(f"a budget of {seconds:g}s is too short for this data; give at least --budget {least:g}s")
        # About seven seconds for a thousand cases, two minutes for a hundred thousand, and at most an hour.
        cells = sum(table.whole_height * len(table.columns) for table in database.tables.values())
        planned = seconds or float(np.clip(round(0.35 * np.sqrt(len(targets)) + cells / 2e6 - 4), 6, 3600))
        # In whole steps, so that a run can repeat.
        tables = sum(table.height * (10 * len(table.columns) + 40) for table in database.tables.values())
        spare = (context.memory - tables - _CASE_BYTES * len(targets) - 3 * GB // 2) // (GB // 2) * (GB // 2)
        budget = Budget(seconds or max(planned, 2 * least), started, is_binding=work is None)
        return cls(budget, planned, len(targets), targets.rarer, max(spare, min(GB, context.memory // 2), GB // 4))

    # Sizes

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

    @property
    def screen_cells(self) -> int:
        return int(min(1.1e5 * self._effort**1.2, self.memory / 200))

    def held(self, features: int) -> int:
        """How many cases each fold and bag can hold, beside the copies that building and fitting make."""
        return int(_FOLDS * self.memory / (4 * (min(features, self.kept) + 25) * (self.folds + self.bags(False) + 5)))

    @property
    def kept(self) -> int:
        by_time = np.clip(min(60 + self.bads / 3, 25 * np.sqrt(self._effort)), 60, 600)
        # The folds and bags do not all keep the same features, and each holds those of its unseen cases again.
        return int(min(by_time, max(_SURVIVORS * self.memory / (4 * 4 * self.cases), 20)))

    def rows(self, features: int) -> int:
        """How many cases one fit takes. Beyond some 20 goods for each bad, more of them add little."""
        cells = min(2.5e5 * self._effort, _FITS * self.memory / _FIT_CELL_BYTES / min(CORES, 4))
        return int(max(min(cells / (min(features, self.kept) + 25), 20 * self.bads + 10_000), 5000))

    @property
    def _load(self) -> float:
        """The cells in one fit, for each second of the budget."""
        return min(self.cases, self.rows(self.kept)) * (self.kept + 25) / self._effort

    @property
    def folds(self) -> int:
        return 6 if self.bads < 150 else 2 if self._load > 7e4 and CORES < 4 else 4

    def bags(self, has_backtest_fit: bool) -> int:
        """An even number of fits, with the backtest's if it needs one, so that no core waits."""
        if self.bads < 150:  # Each bag then needs nearly all the cases, and costs little.
            return 8 - has_backtest_fit
        if self._effort >= 50 and self._load < 4e4:
            return 6 - has_backtest_fit
        return 4 if not has_backtest_fit else 3 if self._load > 1.5e5 else 5

    def learning_rate(self, features: int) -> float:
        cells = min(self.cases, self.rows(features)) * (min(features, self.kept) + 25)
        return float(np.clip(0.08 * np.sqrt(cells / 1.3e5 / self._effort), 0.05, 0.09))

    @property
    def affords_network(self) -> bool:
        """A network waits for a budget that can pay for PyTorch, and for enough bads to show its gain."""
        return self._effort >= max(80, self.cases / 1000) and self.bads >= 300

    # The clock

    @property
    def spare(self) -> float:
        """The seconds left, less those for the measurements, the report and the saving."""
        return self.budget.left - 1.1 - 0.01 * self.seconds - self.cases / 300_000 - self.closing

    @property
    def at_most(self) -> float:
        """`spare`, and the little more that is worth borrowing rather than lose a member that is nearly done."""
        return self.spare + min(0.05 * self.seconds, 2.0)

    def deadline(self, seconds: float) -> Deadline:
        """Even when time has run out, a fit gets enough to be of use."""
        return Deadline(self.budget, now() + max(seconds, _LEAST_FIT_SECONDS))

    def affords(self, cost: float, loading: float) -> bool:
        """Whether a candidate of this relative cost is likely to be validated and shipped in time."""
        return self.spare > loading + cost * float(np.median(self._paces))

    def record(self, cost: float, seconds: float) -> None:
        """Learn this machine's speed from the time that a candidate took."""
        self._paces.append(seconds / cost)


def turns(jobs: int) -> int:
    """How many times over the cores are filled by this many fits."""
    return -(-jobs // CORES)
