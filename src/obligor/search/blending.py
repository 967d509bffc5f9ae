"""Weights for the members, from their out-of-fold scores."""

from dataclasses import dataclass

import numpy as np

from obligor.search.problem import downsample
from obligor.validation.calibration import logistic_line, shift_to
from obligor.validation.metrics import Metric, Outcomes, auroc, log_loss, sigmoid

MOST_MEMBERS = 8
_BAGS, _STEPS, _SHORTLIST = 5, 6, 14
_ROWS = 16_000
_EVEN_AT_BADS = 2000  # With this many bads, the chosen weights and equal ones count the same.
_AUROC_NOISE = 0.3  # Over the root of the number of bads, about one standard error of an AUROC.
_TIE = 2e-5


@dataclass
class Weights:
    share: np.ndarray
    """Each member's part of the blend. They add up to 1."""
    scale: np.ndarray
    """What each member's log-odds are multiplied by, calibration included."""
    intercept: float


def blend(scores: np.ndarray, outcomes: Outcomes, fold: np.ndarray, metric: Metric, method: str, seed: int) -> Weights:
    """`scores` has one row for each member. No weight is negative, so monotone members give a monotone blend."""
    rows, odds = downsample(outcomes.y, _ROWS, seed)
    few = outcomes[rows]
    few = Outcomes(few.y, few.weight * np.where(few.y, 1, odds), few.period)
    # A member must rank within each fold. Its level in one fold against another is luck, or a clock.
    centred = [
        (member - (np.bincount(fold, member) / np.bincount(fold))[fold] + member.mean())[rows] for member in scores
    ]
    lines = np.array([calibrate(member, few) for member in centred])
    level = centred * lines[:, :1] + lines[:, 1:]
    alone = np.nan_to_num([metric(few, member) for member in level], nan=-np.inf)
    share = np.zeros(len(scores))
    shortlist = np.argsort(-alone, kind="stable")[: 1 if method == "best" else _SHORTLIST]
    if method == "stack":
        share[shortlist] = _stack(level[shortlist], few)
    else:
        share[shortlist] = _bagged_forward(level[shortlist], few, metric, seed)
        share[shortlist] = _shrunk(
            share[shortlist], level[shortlist], few, min(outcomes.y.sum(), (1 - outcomes.y).sum())
        )
    return calibrated(_smallest(share, level, few, metric), lines[:, 0], scores, outcomes)


def calibrated(share: np.ndarray, slopes: np.ndarray, scores: np.ndarray, outcomes: Outcomes) -> Weights:
    slope, intercept = calibrate((share * slopes) @ scores, outcomes)
    return Weights(share, share * slopes * slope, intercept)


def calibrate(log_odds: np.ndarray, outcomes: Outcomes) -> tuple[float, float]:
    """The calibration line, kept rising so that it can never turn the ranking over."""
    slope, intercept = logistic_line(outcomes.y, log_odds, outcomes.weight, pull=2.0)
    if slope >= 0.05:
        return slope, intercept
    return 0.05, shift_to(float(np.average(outcomes.y, weights=outcomes.weight)), 0.05 * log_odds, outcomes.weight)


def _bagged_forward(scores: np.ndarray, outcomes: Outcomes, metric: Metric, seed: int) -> np.ndarray:
    """Add members one at a time, repeats allowed; average that over random parts of the cases and the members."""
    rng, total = np.random.default_rng(seed), np.zeros(len(scores))
    for bag in range(_BAGS if len(scores) > 1 else 0):
        rows = np.flatnonzero(rng.random(scores.shape[1]) < 0.7)
        offered = [member for member in range(len(scores)) if bag == 0 or rng.random() < 0.7] or [0]
        part, values = outcomes[rows], scores[:, rows]
        picks: list[int] = []
        merits, summed = [], np.zeros(len(rows))
        for step in range(1, _STEPS + 1):
            tried = np.nan_to_num([metric(part, (summed + values[member]) / step) for member in offered], nan=-np.inf)
            picks.append(offered[int(tried.argmax())])
            merits.append(tried.max())
            summed += values[picks[-1]]
        best = int(np.argmax(np.array(merits) >= max(merits) - _TIE)) + 1
        total += np.bincount(picks[:best], minlength=len(scores)) / best
    return total / total.sum() if total.any() else np.eye(len(scores))[0]


def _shrunk(share: np.ndarray, scores: np.ndarray, outcomes: Outcomes, bads: int) -> np.ndarray:
    """Toward equal weights for the members that the folds cannot tell from the best. With few bads, that is most."""
    alone = np.nan_to_num([auroc(outcomes.y, member, outcomes.weight) for member in scores])
    even = np.exp((alone - alone.max()) * np.sqrt(bads) / _AUROC_NOISE)
    trust = bads / (bads + _EVEN_AT_BADS)
    return np.asarray(trust * share + (1 - trust) * even / even.sum())


def _stack(scores: np.ndarray, outcomes: Outcomes) -> np.ndarray:
    """A logistic regression on the members' log-odds, with no negative weights."""
    from scipy.optimize import minimize

    design = np.vstack([scores - scores.mean(), np.ones(scores.shape[1])])

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        margin = weights @ design
        slopes = (sigmoid(margin) - outcomes.y) * outcomes.weight / outcomes.weight.sum()
        return log_loss(outcomes.y, margin, outcomes.weight), design @ slopes

    start = np.append(np.full(len(scores), 1 / len(scores)), scores.mean())
    weights = minimize(loss, start, jac=True, bounds=[(0, None)] * len(scores) + [(None, None)]).x[:-1]
    return np.asarray(weights / weights.sum() if weights.any() else np.eye(len(scores))[0])


def _smallest(share: np.ndarray, scores: np.ndarray, outcomes: Outcomes, metric: Metric) -> np.ndarray:
    """Drop the slightest members, and any whose leaving changes nothing."""
    for member in np.argsort(share, kind="stable")[:-1]:
        if share[member]:
            without = np.where(np.arange(len(share)) == member, 0, share) / (share.sum() - share[member])
            is_slight = share[member] < 0.04 or np.count_nonzero(share) > MOST_MEMBERS
            if is_slight or abs(metric(outcomes, without @ scores) - metric(outcomes, share @ scores)) < _TIE:
                share = without
    return share / share.sum()
