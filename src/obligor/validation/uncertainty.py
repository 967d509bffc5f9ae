"""How sure the figures are: intervals for AUROC, paired tests, and the trend of Gini over time."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from obligor.validation.metrics import Stability, auroc, auroc_of_bands

_RESAMPLES = 200
_Z95 = 1.959963984540054


@dataclass(frozen=True)
class Estimate:
    value: float
    error: float
    """Its standard error."""
    method: str

    @property
    def interval(self) -> tuple[float, float]:
        return self.value - _Z95 * self.error, self.value + _Z95 * self.error

    @property
    def p_value(self) -> float:
        """Two-sided, against a true value of 0."""
        if self.error == 0:
            return float(self.value == 0)
        return float(2 * special.ndtr(-abs(self.value / self.error)))


def _placements(y: np.ndarray, score: np.ndarray) -> np.ndarray:
    """For each case, the share of the other class that it is ranked rightly against, with ties as half."""
    level = np.unique(score, return_inverse=True)[1]
    bads, goods = np.bincount(level, y), np.bincount(level, 1 - y)
    return np.where(
        y, ((np.cumsum(goods) - goods / 2) / goods.sum())[level], 1 - ((np.cumsum(bads) - bads / 2) / bads.sum())[level]
    )


def _resampled(y: np.ndarray, score: np.ndarray, weight: np.ndarray, entity: np.ndarray) -> np.ndarray:
    """The AUROC in resamples of whole entities. Every call draws the same resamples, so results pair up."""
    level, unit = (np.unique(values, return_inverse=True)[1] for values in (score, entity))
    rng, units, out = np.random.default_rng(0), unit.max() + 1, np.empty(_RESAMPLES)
    for at in range(_RESAMPLES):
        drawn = weight * np.bincount(rng.integers(units, size=units), minlength=units)[unit]
        bads, goods = np.bincount(level, drawn * y), np.bincount(level, drawn * (1 - y))
        out[at] = auroc_of_bands(bads[::-1], goods[::-1])
    return out


def estimate_auroc(
    y: np.ndarray,
    score: np.ndarray,
    *,
    minus: np.ndarray | None = None,
    weight: np.ndarray | None = None,
    entity: np.ndarray | None = None,
) -> Estimate:
    """AUROC, or its lead over the score `minus`.

    DeLong's variance, unless entities repeat or weights vary in a class.
    """
    value = auroc(y, score, weight) - (0 if minus is None else auroc(y, minus, weight))
    if min(y.sum(), len(y) - y.sum()) < 2:
        return Estimate(value, np.nan, "too few cases of a class")
    weight, entity = np.ones(len(y)) if weight is None else weight, np.arange(len(y)) if entity is None else entity
    if len(np.unique(entity)) < len(y) or np.ptp(weight[y == 1]) or np.ptp(weight[y == 0]):
        draws = _resampled(y, score, weight, entity) - (0 if minus is None else _resampled(y, minus, weight, entity))
        return Estimate(value, float(np.nanstd(draws, ddof=1)), "bootstrap by entity")
    placed = _placements(y, score) - (0 if minus is None else _placements(y, minus))
    return Estimate(value, float(np.sqrt(sum(placed[y == c].var(ddof=1) / (y == c).sum() for c in (0, 1)))), "DeLong")


def trend(ginis: np.ndarray) -> dict[str, float]:
    """The stability score, its parts, and how much to make of its slope. NaN where the periods are too few."""
    ginis = ginis[~np.isnan(ginis)]
    line, count = Stability.of(ginis), len(ginis)
    found = {"periods": count, "mean": line.mean, "slope": line.slope, "spread": line.spread, "score": line.score}
    found |= {"without_slope": line.without_slope, "spoiled_score": spoiled_score(ginis)}
    found |= dict.fromkeys(("slope_low", "slope_high", "random_walk_p"), np.nan)
    if count >= 3:
        error = line.spread * np.sqrt(count / (count - 2)) / np.sqrt(count * (count**2 - 1) / 12)
        margin = special.stdtrit(count - 2, 0.975) * error
        found |= {"slope_low": line.slope - margin, "slope_high": line.slope + margin}
        # A random walk drifts too. Its steps average zero, which is what this tests.
        if spread := np.diff(ginis).std(ddof=1):
            found["random_walk_p"] = 2 * special.stdtr(
                count - 2, -abs(np.diff(ginis).mean()) / spread * np.sqrt(count - 1)
            )
    return {name: float(value) for name, value in found.items()}


def spoiled_score(ginis: np.ndarray) -> float:
    """The best stability score to be had by lowering the Gini of the early periods.

    It shows how gameable the score is.
    """
    best = Stability.of(ginis).score
    for early in range(1, len(ginis)):
        for loss in np.linspace(0, max(ginis[:early].min(), 0), 21)[1:]:
            best = max(best, Stability.of(ginis - loss * (np.arange(len(ginis)) < early)).score)
    return best


def jeffreys(cases: np.ndarray, bads: np.ndarray, probability: np.ndarray) -> np.ndarray:
    """A small p-value means that the probability is too low."""
    return np.asarray(special.betainc(bads + 0.5, cases - bads + 0.5, probability))
