"""The model that ships, put on its scale by scores of cases that its members had not trained on."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from obligor.errors import DataError, ModelError
from obligor.model.blend import Blend
from obligor.model.calibration import calibrate, ranked_as
from obligor.model.policy import Scale
from obligor.model.scorecard import Scorecard
from obligor.search.characteristics import as_known_then, card_of
from obligor.search.problem import Problem
from obligor.search.result import SearchResult
from obligor.validation.folds import Split
from obligor.validation.metrics import logit
from obligor.validation.recency import current_cases
from obligor.validation.regression import shift_to

_CHECKED_CASES = 1000
_ENOUGH_HELD_OUT = 500
_ENOUGH_NEW = 30  # Of each class.
_WORST_LEVEL = 2.0  # The factor by which the shipped model's mean probability may miss that of its unseen scores.


@dataclass(frozen=True)
class Backtest:
    log_odds: np.ndarray
    """For every case: its validation score, or its score in the hold-out, or else NaN."""
    judged: np.ndarray
    """The cases that give the headline."""
    is_only_new: bool
    """Whether they leave out the cases of an earlier model that chose the features."""

    @classmethod
    def of(cls, problem: Problem, parts: Split, result: SearchResult) -> Backtest:
        log_odds, validated = np.full(len(problem.y), np.nan), result.validation_cases
        log_odds[validated] = problem.without_hindsight(result.validation_log_odds, validated)
        log_odds[parts.holdout] = problem.without_hindsight(
            problem.store.log_odds(result.backtested, parts.holdout), parts.holdout
        )
        judged = parts.holdout if len(parts.holdout) else np.sort(validated)
        if problem.earlier and problem.targets.has_both(new := judged[~problem.earlier[0][judged]], _ENOUGH_NEW):
            return cls(log_odds, new, True)
        if not problem.targets.has_both(judged := judged[~np.isnan(log_odds[judged])]):
            raise DataError(
                "the earlier model has no unseen score for the cases to judge by; add newer ones, or drop --from"
            )
        return cls(log_odds, judged, False)


@dataclass(frozen=True)
class FinalModel:
    blend: Blend
    card: Scorecard | None
    unseen: np.ndarray
    """Each case's log-odds on the shipped scale, from members that had not trained on it, or NaN if all had."""
    learned: np.ndarray
    """The cases that some member trained on."""
    current: np.ndarray
    """The cases that stand for today's applicants. The cut-offs, grades and monitoring reference come from them."""
    scale: Scale
    shift: float
    """What was added to the log-odds to reach a stated base rate."""


def final_model(problem: Problem, parts: Split, result: SearchResult) -> FinalModel:
    rules, targets, everyone = problem.spec.model, problem.targets, np.arange(len(problem.targets))
    blend, unseen = result.shipped, result.out_of_bag.copy()
    learned = everyone if rules.refit is True else parts.development
    fresh = np.setdiff1d(everyone, learned)
    unseen[fresh] = problem.store.log_odds(blend, fresh)
    unseen = problem.without_hindsight(unseen, everyone)
    scored = np.flatnonzero(~np.isnan(unseen))
    if rules.refit is True:
        slope, intercept = calibrate(unseen[scored], targets[scored])
        blend, unseen = blend.rescaled(slope, intercept), slope * unseen + intercept
    elif len(own := np.intersect1d(fresh, scored)) >= _ENOUGH_HELD_OUT and targets.has_both(own, 10):
        scored = own
    # Later cases have more earlier outcomes to go by, which spreads their scores.
    is_moving = any(encoder.is_point_in_time for bag in blend.bags for encoder in bag.encoders)
    current = scored[current_cases(targets[scored], unseen[scored], is_moving=is_moving)]
    shift = shift_to(rules.base_rate, unseen[current], targets.weight[current]) if rules.base_rate else 0.0
    blend, unseen, card = blend.rescaled(1, shift), unseen + shift, None
    if rules.is_scorecard:
        card = card_of(problem, blend, learned)
        card.check()
        blend = card.as_blend()
        # A card gives few distinct scores, so a cut-off must be found among its own.
        matrix = as_known_then(problem, blend.inputs, blend.bags[0].encoders, everyone, current).matrix
        unseen[current] = ranked_as(blend.log_odds(matrix), unseen[current])
    _check_level(problem, blend, unseen, current)
    scale = Scale.of(problem.spec, targets[current], unseen[current], shift)
    return FinalModel(blend, card, unseen, learned, current, scale, shift)


def _check_level(problem: Problem, blend: Blend, unseen: np.ndarray, current: np.ndarray) -> None:
    """Score some cases the way that a user will, so that a broken member stops the fit and is never saved."""
    cases = problem.some(current, _CHECKED_CASES)
    shipped, expected = expit(problem.store.log_odds(blend, cases)).mean(), expit(unseen[cases]).mean()
    if not abs(logit(shipped) - logit(expected)) < np.log(_WORST_LEVEL):
        learners = sorted({member.learner for bag in blend.bags for member in bag.members})
        raise ModelError(
            f"the fitted model gives a mean probability of {shipped:.2g} where {expected:.2g} is right, so it was not "
            f"saved; fit again with another --seed, or with other --learners than {', '.join(learners)}"
        )
