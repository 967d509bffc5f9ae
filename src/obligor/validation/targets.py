"""What is known of each labelled case, apart from its features."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np


@dataclass(frozen=True)
class Targets:
    """One entry for each case. Indexing takes the same cases of every field, so a weight cannot get lost."""

    y: np.ndarray
    weight: np.ndarray
    """How many of the population each case stands for."""
    entity: np.ndarray
    """Equal for one customer's cases, for duplicates and for a declared group, which a random split never parts."""
    unit: np.ndarray
    """What an interval resamples: the customer, also where a case is one customer's product."""
    period: np.ndarray
    group: np.ndarray | None = None
    """The declared groups, which no split of any kind parts."""
    cutoff: np.ndarray | None = None
    matures: np.ndarray | None = None
    """When the outcome was known. None without a horizon."""
    strata: np.ndarray | None = None
    profit: np.ndarray | None = None
    """What the case earned or lost."""

    @classmethod
    def of(cls, y: np.ndarray, **known: Any) -> Self:
        """By default the cases are independent, equal in weight, and of one period."""
        alone = np.arange(len(y))
        return cls(y, **{"weight": np.ones(len(y)), "entity": alone, "unit": alone, "period": 0 * alone} | known)

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, rows: np.ndarray | slice) -> Self:
        return replace(self, **{name: values[rows] for name, values in vars(self).items() if values is not None})

    @property
    def rarer(self) -> int:
        """The number of cases in the smaller class."""
        return int(min(self.y.sum(), len(self) - self.y.sum()))

    def has_both(self, rows: np.ndarray, least: int = 1) -> bool:
        return bool(least <= self.y[rows].sum() <= len(rows) - least)

    def mean(self, values: np.ndarray, rows: Any = slice(None)) -> float:
        """The weighted mean over these rows, or NaN if there are none."""
        total = self.weight[rows].sum()
        return float(values[rows] @ self.weight[rows] / total) if total else np.nan


def downsample(y: np.ndarray, most: int, seed: int) -> tuple[np.ndarray, float]:
    """At most this many rows, dropping the commoner class first, and the factor that puts on the odds of bad."""
    if len(y) <= most:
        return np.arange(len(y)), 1.0
    bads, goods = np.flatnonzero(y), np.flatnonzero(y == 0)
    rare = min(len(bads), len(goods), most // 3)
    counts = (rare, most - rare) if len(bads) <= len(goods) else (most - rare, rare)
    rng = np.random.default_rng(seed)
    kept = [
        rng.choice(rows, min(count, len(rows)), replace=False)
        for rows, count in zip((bads, goods), counts, strict=True)
    ]
    return np.sort(np.concatenate(kept)), (len(kept[0]) / len(bads)) / (len(kept[1]) / len(goods))


def representative(weight: np.ndarray, most: int) -> np.ndarray:
    """Rows drawn in proportion to their weights, so that they can be counted without them."""
    order = np.random.default_rng(0).permutation(len(weight))
    count = min(most, round(weight.sum() ** 2 / (weight @ weight)))
    return np.sort(order[np.searchsorted(np.cumsum(weight[order]), (np.arange(count) + 0.5) * weight.sum() / count)])
