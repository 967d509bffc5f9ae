"""One piecewise-linear curve for each column: the input scaling of the smooth learners, and the linear ones'
whole model.
"""

from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

_KNOTS = 33
_LEVELS = (np.arange(_KNOTS) + 0.5) / _KNOTS
_NORMAL_SCORES = np.array([NormalDist().inv_cdf(level) for level in _LEVELS])


@dataclass
class Curves:
    knots: np.ndarray
    heights: np.ndarray
    missing: np.ndarray

    @classmethod
    def of(cls, x: np.ndarray, *, shares_scale: bool) -> Curves:
        return cls.scaling(x) if shares_scale else cls.normalising(x)

    @classmethod
    def normalising(cls, x: np.ndarray) -> Curves:
        """Curves that make each column roughly standard normal, by its ranks, with missing values at the centre."""
        sample = np.sort(x[:: 1 + len(x) // 5000].T.astype(float), axis=1)
        knots, heights = np.zeros((2, x.shape[1], _KNOTS))
        for at, column in enumerate(sample):
            if not len(present := column[: np.searchsorted(column, np.nan)]):
                continue
            knots[at] = present[(_LEVELS * len(present)).astype(int)]
            distinct, tie = np.unique(knots[at], return_inverse=True)
            # A flag or a mostly-zero column would otherwise lose its rare values.
            if len(distinct) <= 2:
                knots[at, [0, -1]] = present[[0, -1]]
                distinct, tie = np.unique(knots[at], return_inverse=True)
            heights[at] = (np.bincount(tie, _NORMAL_SCORES) / np.bincount(tie))[tie]
        return cls(knots, heights, np.zeros(x.shape[1]))

    @classmethod
    def scaling(cls, x: np.ndarray) -> Curves:
        """Straight lines that centre each column and divide all by one spread, so that weak columns stay small."""
        sample = np.nan_to_num(x[:: 1 + len(x) // 5000].astype(float))
        heights = np.tile(np.sinh(np.linspace(-3.5, 3.5, _KNOTS)), (x.shape[1], 1))  # Closest where most values are.
        spread = np.sqrt(sample.var(axis=0).sum()) / 3 or 1.0
        return cls(sample.mean(axis=0)[:, None] + spread * heights, heights, np.zeros(x.shape[1]))

    def __call__(self, x: np.ndarray) -> np.ndarray:
        if len(x) <= 4:  # One request: a call for each column would take longer than the sums.
            low = (x[:, :, None] >= self.knots[:, 1:-1]).sum(axis=2) + np.arange(0, self.knots.size, _KNOTS)
            (start, end), (bottom, top) = (each.take([low, low + 1]) for each in (self.knots, self.heights))
            out = bottom + (top - bottom) * ((x - start) / np.where(end > start, end - start, 1)).clip(0, 1)
        else:
            out = np.empty(x.shape, order="F")
            for at in range(x.shape[1]):
                out[:, at] = np.interp(x[:, at], self.knots[at], self.heights[at])
        np.copyto(out, self.missing, where=np.isnan(x))
        return out


def gappy_columns(x: np.ndarray) -> np.ndarray:
    """One column for each distinct pattern of missing values that is common enough to learn from."""
    gaps = np.isnan(x[:: 1 + len(x) // 5000]).T
    firsts = {
        np.packbits(gap).tobytes(): at for at, gap in reversed(list(enumerate(gaps))) if 0.005 < gap.mean() < 0.995
    }
    return np.array(sorted(firsts.values()), np.int64)
