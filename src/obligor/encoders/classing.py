"""Coarse classing: from counts in fine classes to a few bins, and whether those tell bads from goods at all.

The fine classes are made without the target, so the test can allow for all that is then fitted to it.
"""

import numpy as np
from scipy.special import chdtrc, xlogy

_MOST_BINS, _SMALL_SHARE = 6, 0.05
# The likelihood-ratio statistic by which two neighbours must differ, and the same where one of them is small.
_DISTINCT, _CLEARLY_DISTINCT = 2.0, 8.0
_TAIL = np.array([0.004, 0.01, 0.025])
_QUANTILES = np.concatenate([_TAIL, np.arange(1, 20) / 20, 1 - _TAIL[::-1]])


def fine_classes(cases: np.ndarray) -> np.ndarray:
    """Given the cases at each distinct value in order, where each class starts. A common value is a class alone."""
    # Rounded, so that the scale of the weights cannot tip a value over a quantile.
    middles = ((np.cumsum(cases) - cases / 2) / cases.sum()).round(9)
    return np.unique(np.searchsorted(_QUANTILES, middles), return_index=True)[1]


def pooled(rates: np.ndarray, cases: np.ndarray, direction: int) -> tuple[np.ndarray, np.ndarray]:
    """The nearest rates that only rise (1) or only fall (-1), and where each run of equal ones starts."""
    from scipy.optimize import isotonic_regression

    found = isotonic_regression(rates, weights=cases, increasing=direction > 0)
    return found.x, found.blocks[:-1]


def deviance(cases: np.ndarray, bads: np.ndarray) -> np.ndarray:
    goods = np.maximum(cases - bads, 0)
    return np.asarray(-2 * (xlogy(bads, bads / cases) + xlogy(goods, goods / cases)))


def coarse_classes(cases: np.ndarray, bads: np.ndarray, starts: np.ndarray, rate: float, least: float) -> np.ndarray:
    """Merge the closest neighbours until few are left, and none that is better than `rate` has under `least` cases."""
    while len(starts) > 1:
        n, b = np.add.reduceat(cases, starts), np.add.reduceat(bads, starts)
        own = deviance(n, b)
        gaps = deviance(n[:-1] + n[1:], b[:-1] + b[1:]) - own[:-1] - own[1:]
        gaps /= np.where(np.minimum(n[:-1], n[1:]) < _SMALL_SHARE * n.sum(), _CLEARLY_DISTINCT, _DISTINCT)
        if (is_thin := (n < least) & (b < rate * n)).any():
            gaps[~is_thin[:-1] & ~is_thin[1:]] = np.inf
        elif len(starts) == 2 or (len(starts) <= _MOST_BINS and gaps.min() >= 1):
            break
        starts = np.delete(starts, gaps.argmin() + 1)
    return starts


def monotone_classes(cases: np.ndarray, bads: np.ndarray, direction: int) -> tuple[int, np.ndarray]:
    """The direction, which is the better one if 0 is given, and where each run of pooled classes starts."""
    tried = {way: pooled(bads / cases, cases, way)[1] for way in ([direction] if direction else [1, -1])}
    best = min(tried, key=lambda way: deviance(*np.add.reduceat([cases, bads], tried[way], axis=1)).sum())
    return best, tried[best]


def significance(cases: np.ndarray, bads: np.ndarray, ordered: int = 0, direction: int = 0) -> tuple[float, float]:
    """The chance that noise would part the bads from the goods as well as these classes, and their degrees of freedom.

    The first `ordered` classes are pooled until they are monotone. On noise that leaves a random number of them, so
    the statistic is a mixture of chi-squares (Bartholomew's test).
    """
    rate, chances, free = bads.sum() / cases.sum(), np.ones(1), np.count_nonzero(cases[ordered:]) - (not ordered)
    if ordered:
        sizes = cases[:ordered]
        # About the chance that noise keeps two neighbours apart: each one's share of the cases from the other's end.
        for apart in (sizes[1:] / np.cumsum(sizes)[1:] + sizes[:-1] / np.cumsum(sizes[::-1])[:0:-1]) / 2:
            chances = np.convolve(chances, [1 - apart, apart])
        starts = [*monotone_classes(sizes, bads[:ordered], direction)[1], *range(ordered, len(cases))]
        cases, bads = np.add.reduceat([cases, bads], starts, axis=1)
    cases, bads, freedom = cases[cases > 0], bads[cases > 0], np.arange(len(chances)) + free
    if len(cases) < 2 or not 0 < rate < 1:
        return 1.0, 0.0
    # Pearson's statistic overstates a lone bad, and the likelihood ratio a small class with none.
    pearson = ((bads - rate * cases) ** 2 / cases).sum() / rate / (1 - rate)
    statistic = max(min(pearson, deviance(cases.sum(), bads.sum()) - deviance(cases, bads).sum()), 0)
    chance = chances[freedom > 0] @ chdtrc(freedom[freedom > 0], statistic) * (2 if ordered and not direction else 1)
    return min(float(chance), 1.0), float(chances @ freedom)
