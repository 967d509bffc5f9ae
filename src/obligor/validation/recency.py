"""Which of the dated cases still describe the present.

The cases are cut into periods. Each period gives an estimate of some level, which may jump at any boundary, and Bayes'
rule gives the probability that the latest jump came at each one. With no jump, all cases count alike.
"""

from collections.abc import Sequence

import numpy as np
from scipy.special import expit, logsumexp, softmax

from obligor.validation.folds import boundaries
from obligor.validation.targets import Targets

_PERIODS = 20
_USUAL_JUMP = 0.4  # In log-odds, or in standard deviations of the score.
_FEWEST_CURRENT, _ENOUGH_CURRENT = 1000, 10_000


def recency_weights(targets: Targets, log_odds: np.ndarray) -> np.ndarray:
    """Case weights that favour the time since the bad rate last moved away from these calibrated log-odds."""
    period, probability = _periods(targets), expit(log_odds)
    spread = probability * (1 - probability)
    starts = _latest_jump(period, targets.weight, [(targets.y - probability, spread, spread)])
    since = np.cumsum(np.bincount(period, targets.weight)[::-1])[::-1]
    return np.asarray(targets.weight * np.cumsum(starts / since)[period])


def current_cases(targets: Targets, log_odds: np.ndarray, *, is_moving: bool = False) -> np.ndarray:
    """The cases since the scores' distribution or their calibration last moved, and in large data at most half.

    Where the scores are known to keep moving, at most a quarter.
    """
    period, probability, ones = _periods(targets), expit(log_odds), np.ones(len(targets))
    spread = probability * (1 - probability)
    standard = ((log_odds - log_odds.mean()) / (log_odds.std() or 1)).clip(-4, 4)
    size = np.abs(standard) / (np.abs(standard).std() or 1)
    levels = [(targets.y - probability, spread, spread), (standard, ones, ones), (size, ones, ones)]
    start = int(np.searchsorted(np.cumsum(_latest_jump(period, targets.weight, levels)), 0.5))
    since = np.cumsum(np.bincount(period)[::-1])[::-1]
    most = max(_FEWEST_CURRENT, len(targets) / 4) if is_moving else max(_ENOUGH_CURRENT, len(targets) / 2)
    earliest, latest = (max(int((since >= count).sum()) - 1, 0) for count in (most, _FEWEST_CURRENT))
    cases = np.flatnonzero(period >= np.clip(start, earliest, latest))
    return cases if targets.has_both(cases, 10) else np.arange(len(targets))


def described(targets: Targets, cases: np.ndarray) -> str:
    """Such as "the 2,400 cases from 2022-03-01 on"."""
    since = (
        ""
        if targets.cutoff is None
        else f" from {np.datetime64(int(targets.cutoff[cases].min()), 'us').astype('M8[D]')} on"
    )
    return f"the {len(cases):,} cases{since}"


def _periods(targets: Targets) -> np.ndarray:
    if targets.cutoff is None:
        return np.zeros(len(targets), int)
    count = int(np.clip(targets.rarer // 10, 1, _PERIODS))
    return np.searchsorted(boundaries(targets.cutoff, np.arange(1, count) / count), targets.cutoff, "right")


def _latest_jump(period: np.ndarray, weight: np.ndarray, levels: Sequence[tuple[np.ndarray, ...]]) -> np.ndarray:
    """For each period, the probability that the present level began there.

    Each level is given case by case as a numerator, a denominator, and the numerator's variance.
    """
    count = int(period.max()) + 1
    evidence = np.zeros((count + 1, count + 1))  # For one steady level from period i to just before period j.
    for numerator, denominator, variance in levels:
        size = np.bincount(period, weight * denominator)
        estimate = np.bincount(period, weight * numerator) / size
        noise = np.bincount(period, weight**2 * variance) / size**2
        if count >= 8:  # Seasons and repeated customers make neighbouring periods differ by more than chance.
            noise *= max(1.0, float(np.median(np.diff(estimate) ** 2 / (noise[1:] + noise[:-1]))) / 0.7)
        centred = estimate - np.average(estimate, weights=1 / noise)
        total, precision = (np.append(0, np.cumsum(each)) for each in (centred / noise, 1 / noise))
        total, precision = total - total[:, None], np.abs(precision - precision[:, None]) + _USUAL_JUMP**-2
        evidence += (total**2 / precision - np.log(precision * _USUAL_JUMP**2)) / 2
    before = np.zeros(count)  # The evidence for all that precedes a jump at each period, given one jump on average.
    for end in range(1, count):
        before[end] = logsumexp(before[:end] + evidence[:end, end]) - np.log(count)
    return np.asarray(softmax(before + evidence[:count, count]))
