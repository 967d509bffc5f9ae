"""Weights for the members, from their out-of-fold scores."""

from dataclasses import replace

import numpy as np
from scipy.special import expit

from obligor.model.calibration import rising_line
from obligor.validation.metrics import Metric, auroc, log_loss
from obligor.validation.targets import Targets, downsample

MOST_MEMBERS = 8
_BAGS, _STEPS = 5, 6
_ROWS = 16_000
_EVEN_AT_BADS = 3000  # With this many bads, the chosen weights and equal ones count the same.
_AUROC_NOISE = 0.3  # Over the root of the number of bads, about one standard error of an AUROC.
_HARMLESS = 0.01  # In the same unit.
_TIE = 2e-5


def blend(
    scores: np.ndarray, targets: Targets, fold: np.ndarray, metric: Metric, method: str, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Each member's share of the blend, and the factor on its log-odds. `scores` has one row for each member.

    No weight is negative, so monotone members give a monotone blend.
    """
    level, slopes, few = _on_one_scale(scores, targets, fold)
    if method == "best":
        share = np.eye(len(scores))[np.nan_to_num([metric(few, member) for member in level], nan=-np.inf).argmax()]
    elif method == "stack":
        share = _stack(level, few)
    else:
        share = _shrunk(_bagged_forward(level, few, metric, seed), level, few, targets.rarer)
    share = _smallest(share, level, few, metric)
    return share, share * slopes


def earns_place(
    own: np.ndarray, others: np.ndarray, targets: Targets, fold: np.ndarray, metric: Metric, *, is_full: bool
) -> bool:
    """Whether a candidate beats the members' average, or improves it. In a small blend, doing no harm will do."""
    level, _, few = _on_one_scale(np.vstack([own, others]), targets, fold)
    alone, without, mixed = (metric(few, each) for each in (level[0], level[1:].mean(axis=0), level.mean(axis=0)))
    return not max(alone, mixed) < without - (0 if is_full else _HARMLESS / np.sqrt(targets.rarer))


def _on_one_scale(scores: np.ndarray, targets: Targets, fold: np.ndarray) -> tuple[np.ndarray, np.ndarray, Targets]:
    """For a sample of the cases: each member's calibrated log-odds, the slopes that gave them, and the targets."""
    rows, odds = downsample(targets.y, _ROWS, 0)
    few = replace(targets[rows], weight=targets.weight[rows] * np.where(targets.y[rows], 1, odds))
    # Only the ranking within each fold counts, as a member's level in one fold against another is mostly luck.
    centred = [
        (member - (np.bincount(fold, member) / np.bincount(fold))[fold] + member.mean())[rows] for member in scores
    ]
    lines = np.array([rising_line(member, few) for member in centred])
    return centred * lines[:, :1] + lines[:, 1:], lines[:, 0], few


def _bagged_forward(scores: np.ndarray, targets: Targets, metric: Metric, seed: int) -> np.ndarray:
    """Add members one at a time, repeats allowed; average that over random parts of the cases."""
    rng, total = np.random.default_rng(seed), np.zeros(len(scores))
    for _ in range(_BAGS if len(scores) > 1 else 0):
        rows = np.flatnonzero(rng.random(scores.shape[1]) < 0.7)
        part, values = targets[rows], scores[:, rows]
        picks: list[int] = []
        merits, summed = [], np.zeros(len(rows))
        for step in range(1, _STEPS + 1):
            tried = np.nan_to_num(
                [metric(part, (summed + values[member]) / step) for member in range(len(scores))], nan=-np.inf
            )
            picks.append(int(tried.argmax()))
            merits.append(tried.max())
            summed += values[picks[-1]]
        best = int(np.argmax(np.array(merits) >= max(merits) - _TIE)) + 1
        total += np.bincount(picks[:best], minlength=len(scores)) / best
    return total / total.sum() if total.any() else np.eye(len(scores))[0]


def _shrunk(share: np.ndarray, scores: np.ndarray, targets: Targets, bads: int) -> np.ndarray:
    """Toward equal weights for the members that the folds cannot tell from the best. A clear gain is kept."""
    alone = np.nan_to_num([auroc(targets.y, member, targets.weight) for member in scores])
    even = np.exp((alone - alone.max()) * np.sqrt(bads) / _AUROC_NOISE)
    even /= even.sum()
    gain = auroc(targets.y, share @ scores, targets.weight) - auroc(targets.y, even @ scores, targets.weight)
    trust = max(bads / (bads + _EVEN_AT_BADS), 1 - _AUROC_NOISE / np.sqrt(bads) / max(gain, 1e-9))
    return np.asarray(trust * share + (1 - trust) * even)


def _stack(scores: np.ndarray, targets: Targets) -> np.ndarray:
    """A logistic regression on the members' log-odds, with no negative weights."""
    from scipy.optimize import minimize

    design = np.vstack([scores - scores.mean(), np.ones(scores.shape[1])])

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        margin = weights @ design
        slopes = (expit(margin) - targets.y) * targets.weight / targets.weight.sum()
        return log_loss(targets.y, margin, targets.weight), design @ slopes

    start = np.append(np.full(len(scores), 1 / len(scores)), scores.mean())
    weights = minimize(loss, start, jac=True, bounds=[(0, None)] * len(scores) + [(None, None)]).x[:-1]
    return np.asarray(weights / weights.sum() if weights.any() else np.eye(len(scores))[0])


def _smallest(share: np.ndarray, scores: np.ndarray, targets: Targets, metric: Metric) -> np.ndarray:
    """Drop the slightest members, and any whose leaving changes nothing."""
    for member in np.argsort(share, kind="stable")[:-1]:
        if share[member]:
            without = np.where(np.arange(len(share)) == member, 0, share) / (share.sum() - share[member])
            is_slight = share[member] < 0.04 or np.count_nonzero(share) > MOST_MEMBERS
            if is_slight or abs(metric(targets, without @ scores) - metric(targets, share @ scores)) < _TIE:
                share = without
    return share / share.sum()
