"""What a search arrived at, as plain values."""

from dataclasses import dataclass

import numpy as np

from obligor.model.blend import Bag, Blend
from obligor.search.members import Trained, Trial
from obligor.search.planner import Work
from obligor.search.preparation import Prepared
from obligor.validation.folds import Fold

type Chosen = list[tuple[Trial, float]]
"""The members, each with the factor on its log-odds."""


@dataclass(frozen=True)
class Entry:
    """A candidate on the leaderboard."""

    name: str
    learner: str
    log_odds: np.ndarray
    """For the validation cases, or for those of its first folds if it stopped early."""
    cv_score: float
    share: float
    seconds: float


@dataclass(frozen=True)
class SearchResult:
    entries: list[Entry]
    validation_cases: np.ndarray
    validation_log_odds: np.ndarray
    """Of the calibrated blend, or of its student."""
    backtested: Blend
    """It has seen nothing of the hold-out, and is calibrated on the validation cases."""
    shipped: Blend
    """On the same scale, until its own unseen scores calibrate it."""
    out_of_bag: np.ndarray
    """For every case, the log-odds from the members that left it out, or NaN if none did."""
    challenger: Blend | None
    """The largest fold's scorecard, if one was tried."""
    dropped: dict[str, str]
    ageing: dict[str, float | None] | None
    work: Work
    is_exact: bool
    """False if the clock cut short something that was kept, so that `work` gives close but not equal scores."""
    notes: list[str]


def blend_of(chosen: Chosen, intercept: float, prepared: dict[Fold, Prepared]) -> Blend:
    """The average of these folds' fits. Each fold counts by its size, and a member's seeds count alike."""
    sizes, bags = np.array([len(fold.train) for fold in prepared], float) ** 2, []
    for (fold, own), share in zip(prepared.items(), (sizes / sizes.sum()).tolist(), strict=True):
        fits: list[tuple[Trained, float]] = [
            (fit, scale * share / len(trial.fits[fold])) for trial, scale in chosen for fit in trial.fits[fold]
        ]
        members = [fit.member(own, weight) for fit, weight in fits]
        used = {name for member in members for name in member.columns}
        bags.append(Bag(encoders=[each for each in own.encoders if used.intersection(each.outputs)], members=members))
        intercept += sum(fit.offset * weight for fit, weight in fits)
    return Blend(bags=bags, intercept=intercept)


def unseen_log_odds(chosen: Chosen, intercept: float, folds: list[Fold]) -> np.ndarray:
    """For the cases that these folds left out, one fold after another."""
    return np.asarray(sum(scale * trial.log_odds(folds) for trial, scale in chosen) + intercept)
