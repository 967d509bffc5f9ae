"""What a search arrived at, as plain values."""

from dataclasses import dataclass

import numpy as np

from obligor.execution.threads import share_cores
from obligor.model.blend import Bag, Blend
from obligor.model.calibration import ranked_as
from obligor.model.scorecard import Scorecard
from obligor.search.members import Trained, Trial
from obligor.search.planner import Work
from obligor.search.preparation import Prepared
from obligor.search.problem import Problem
from obligor.validation.folds import Fold

COMPARED_CASES = 2000
_LEVELS = np.linspace(0.02, 0.98, 25)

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
    challenger: Scorecard | None
    """A card that has seen nothing of the hold-out, to set beside a blend."""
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
        read = [each for each in own.encoders if used.intersection(each.outputs)]
        used.update(name for each in own.encoders if each.feeds(read) for name in each.outputs)
        bags.append(Bag(encoders=[each for each in own.encoders if used.intersection(each.outputs)], members=members))
        intercept += sum(fit.offset * weight for fit, weight in fits)
    return Blend(bags=bags, intercept=intercept)


def unseen_log_odds(chosen: Chosen, intercept: float, folds: list[Fold]) -> np.ndarray:
    """For the cases that these folds left out, one fold after another."""
    return np.asarray(sum(scale * trial.log_odds(folds) for trial, scale in chosen) + intercept)


def out_of_bag(problem: Problem, chosen: Chosen, prepared: dict[Fold, Prepared], *, is_averaged: bool) -> np.ndarray:
    """For every case, the log-odds from the fold that left it out, without the intercept; or NaN if none did.

    One bag's scores are noisier than the average that ships, which would misplace every cut-off. So each bag's are
    moved by the gap between its quantiles and the average's, on one sample of the cases. That reads no outcome.
    """
    log_odds = np.full(len(problem.y), np.nan)
    for fold in prepared:
        log_odds[fold.valid] = unseen_log_odds(chosen, 0, [fold])
    if not is_averaged:
        return log_odds
    sample = problem.some(np.arange(len(log_odds)), COMPARED_CASES)

    def sample_scores(fold: Fold, _: int) -> np.ndarray:
        values = prepared[fold].encode(problem, sample)
        members = [np.mean([fit.log_odds(values) for fit in trial.fits[fold]], axis=0) for trial, _ in chosen]
        return np.array([scale for _, scale in chosen]) @ members

    by_bag = share_cores(sample_scores, list(prepared))
    wanted = np.quantile(np.mean(by_bag, axis=0), _LEVELS)
    for fold, scores in zip(prepared, by_bag, strict=True):
        own = log_odds[fold.valid]
        gaps = np.interp((np.arange(len(own)) + 0.5) / len(own), _LEVELS, wanted - np.quantile(scores, _LEVELS))
        log_odds[fold.valid] = ranked_as(np.sort(own) + gaps, own)
    return log_odds
