"""Measures of a score against outcomes. Each gives NaN where it is undefined, as with one class only."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from string import ascii_uppercase

import numpy as np

from obligor.validation.targets import Targets

_AMEX_NEGATIVE_WEIGHT, _AMEX_TOP_SHARE = 20, 0.04
_SLOPE_PENALTY, _SPREAD_PENALTY = 88.0, 0.5


def logit(probability: np.ndarray | float) -> np.ndarray:
    clipped = np.clip(probability, 1e-12, 1 - 1e-12)
    return np.asarray(np.log(clipped / (1 - clipped)))


def grade_of(probability: np.ndarray, edges: list[float], names: Sequence[str] = ()) -> np.ndarray:
    return np.array([*(names or ascii_uppercase)])[np.searchsorted(edges, probability, "right")]


def by_score(
    y: np.ndarray, score: np.ndarray, weight: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The distinct scores from the highest down, with the weight of the bads and of the goods at each."""
    order = np.argsort(-score)
    ranked, weights = score[order], np.ones(len(y)) if weight is None else weight[order]
    starts = np.flatnonzero(np.r_[len(y) > 0, ranked[1:] != ranked[:-1]])
    bads = weights * y[order]
    return ranked[starts], np.add.reduceat(bads, starts), np.add.reduceat(weights - bads, starts)


def _has_both(y: np.ndarray) -> bool:
    return bool(0 < y.sum() < len(y))


def auroc(y: np.ndarray, score: np.ndarray, weight: np.ndarray | None = None) -> float:
    if not _has_both(y):
        return np.nan
    _, bads, goods = by_score(y, score, weight)
    return auroc_of_bands(bads, goods)


def auroc_of_bands(bads: np.ndarray, goods: np.ndarray) -> float:
    """From the weight of each class in bands of equal score, the riskiest first."""
    pairs = bads.sum() * goods.sum()
    return float(goods @ (np.cumsum(bads) - bads / 2) / pairs) if pairs else np.nan


def gini(y: np.ndarray, score: np.ndarray, weight: np.ndarray | None = None) -> float:
    return 2 * auroc(y, score, weight) - 1


def ks(y: np.ndarray, score: np.ndarray, weight: np.ndarray | None = None) -> float:
    if not _has_both(y):
        return np.nan
    _, bads, goods = by_score(y, score, weight)
    return float(np.abs(np.cumsum(bads) / bads.sum() - np.cumsum(goods) / goods.sum()).max())


def log_loss(y: np.ndarray, log_odds: np.ndarray, weight: np.ndarray | None = None) -> float:
    return float(np.average(np.logaddexp(0, np.where(y, -log_odds, log_odds)), weights=weight)) if len(y) else np.nan


def amex(y: np.ndarray, score: np.ndarray) -> float:
    """The mean of a weighted Gini and the share of bads in the top 4%. Within a tie, goods come first."""
    if not _has_both(y):
        return np.nan

    def raw_gini_and_capture(ranked: np.ndarray) -> tuple[float, float]:
        weights = np.where(ranked, 1, _AMEX_NEGATIVE_WEIGHT)
        passed = np.cumsum(weights)
        raw = (weights * (np.cumsum(ranked) / ranked.sum() - passed / passed[-1])).sum()
        return raw, ranked[passed <= int(_AMEX_TOP_SHARE * passed[-1])].sum() / ranked.sum()

    raw, captured = raw_gini_and_capture(y[np.lexsort((y, -score))])
    return float((raw / raw_gini_and_capture(np.sort(y)[::-1])[0] + captured) / 2)


@dataclass(frozen=True)
class Stability:
    """A straight line through the Ginis of successive periods."""

    mean: float
    slope: float
    spread: float

    @classmethod
    def of(cls, ginis: np.ndarray) -> Stability:
        """Periods with one class have no Gini and are passed over."""
        ginis = ginis[~np.isnan(ginis)]
        if len(ginis) < 2:
            return cls(float(ginis[0]) if len(ginis) else np.nan, 0.0, 0.0)
        position = np.arange(len(ginis)) - (len(ginis) - 1) / 2
        slope = position @ ginis / (position @ position)
        return cls(float(ginis.mean()), float(slope), float(np.std(ginis - slope * position)))

    @property
    def without_slope(self) -> float:
        return self.mean - _SPREAD_PENALTY * self.spread

    @property
    def score(self) -> float:
        return self.without_slope + _SLOPE_PENALTY * min(0.0, self.slope)


def rows_by(groups: np.ndarray) -> list[np.ndarray]:
    """The positions of each group's rows, in the groups' sorted order."""
    order = np.argsort(groups, kind="stable")
    return np.split(order, np.flatnonzero(groups[order][1:] != groups[order][:-1]) + 1)


def ginis_by(period: np.ndarray, y: np.ndarray, score: np.ndarray, weight: np.ndarray | None = None) -> np.ndarray:
    return np.array([gini(y[rows], score[rows], None if weight is None else weight[rows]) for rows in rows_by(period)])


Metric = Callable[[Targets, np.ndarray], float]

# Each takes log-odds, and higher is better.
METRICS: dict[str, Metric] = {
    "auroc": lambda o, score: auroc(o.y, score, o.weight),
    "log_loss": lambda o, score: -log_loss(o.y, score, o.weight),
    "amex": lambda o, score: amex(o.y, score),
    "stability": lambda o, score: Stability.of(ginis_by(o.period, o.y, score, o.weight)).score,
    "stability_no_slope": lambda o, score: Stability.of(ginis_by(o.period, o.y, score, o.weight)).without_slope,
}
