"""What a fit arrived at, and the model that is made of it."""

import re
from dataclasses import dataclass

import numpy as np

from obligor.cases.sample import Sample
from obligor.engine.core import Matrix
from obligor.features.proposal import Proposal
from obligor.model.blend import Blend
from obligor.search.blending import Weights
from obligor.search.problem import runs
from obligor.search.tournament import Tournament
from obligor.validation.folds import Split

_SOME_CASES = 1500


@dataclass(frozen=True)
class Work:
    """An amount of work that does not depend on the clock."""

    candidates: int
    copies: int = 1
    """How many seeds of each member are shipped."""

    @classmethod
    def parse(cls, text: int | str) -> Work:
        if not (match := re.fullmatch(r"([1-9]\d?)(?:x([1-9]))?", str(text))):
            raise ValueError(
                f"{text!r} is not an amount of work; write 8 for eight candidates, or 8x2 for two seeds of each member"
            )
        return cls(int(match[1]), int(match[2] or 1))

    def __str__(self) -> str:
        return f"{self.candidates}x{self.copies}"


@dataclass
class Outcome:
    sample: Sample
    split: Split
    proposal: Proposal
    tournament: Tournament
    weights: Weights
    measured: Blend
    """It has seen nothing of the hold-out."""
    work: Work
    planned_seconds: float
    refitted: Blend | None = None
    refitted_log_odds: np.ndarray | None = None
    dropped: dict[str, str] | None = None
    is_cut_short: bool = False

    @property
    def out_of_fold(self) -> np.ndarray:
        """The calibrated log-odds of the blend, or of its student, for the tournament's validation cases."""
        return self.tournament.student.log_odds if self.tournament.student else self.blended

    @property
    def blended(self) -> np.ndarray:
        return np.asarray(
            self.weights.scale @ np.stack([trial.log_odds for trial in self.tournament.finishers])
            + self.weights.intercept
        )

    def score(self, blend: Blend, cases: np.ndarray) -> np.ndarray:
        store, inputs = self.tournament.problem.store, blend.inputs
        if not len(cases):
            return np.empty(0)
        return np.concatenate(
            [blend.log_odds(store.matrix(inputs, cases[run])) for run in runs(len(cases), len(inputs))]
        )

    def cases_to_explain(self, blend: Blend) -> Matrix:
        """Fewer for a network, which takes ten times as long to explain a case as to score it."""
        return self.some_cases(blend.inputs, _SOME_CASES // 4 if blend.has_networks else _SOME_CASES)

    def some_cases(self, features: list[str], count: int = _SOME_CASES) -> Matrix:
        """A fixed sample that is large enough for averages."""
        cases = np.random.default_rng(0).permutation(len(self.sample.y))[:count]
        return self.tournament.problem.store.matrix(features, cases)
