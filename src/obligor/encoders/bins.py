"""Weights of evidence on monotone bins: ln(share of goods / share of bads), so higher is safer."""

from itertools import pairwise
from typing import Literal, Self

import numpy as np

from obligor.encoders.base import Encoder, EncoderData
from obligor.engine.core import Matrix

_MOST_BINS, _LEAST_SHARE = 6, 0.05


class Binned(Encoder):
    """The first input is the feature, and any others are its sentinels' flags.

    The bins are the ranges (or the groups of labels, then all other labels), then missing, then each sentinel.
    """

    type: Literal["binned"] = "binned"
    sentinels: list[float] = []
    direction: int = 0
    edges: list[float] | None = None
    groups: list[list[str]] | None = None
    is_by_hand: bool = False
    cases: list[int] = []
    bads: list[int] = []
    values: list[float] = []
    """What each bin is encoded as: its weight of evidence, or in a finished scorecard its points."""

    @property
    def outputs(self) -> dict[str, str]:
        return {f"{self.inputs[0]}.woe": "{}: weight of evidence"}

    @property
    def stands_for(self) -> str | None:
        return self.inputs[0]

    @property
    def labels(self) -> list[str]:
        if self.groups is not None:
            ordinary = [*(", ".join(group) for group in self.groups), "any other"]
        else:
            edges = [f"{edge:.7g}" if abs(edge) < 1e7 else f"{edge:.0f}" for edge in self.edges or []]
            inner = [f"{low} to under {high}" for low, high in pairwise(edges)]
            ordinary = [f"under {edges[0]}", *inner, f"{edges[-1]} and over"] if edges else ["any value"]
        return [*ordinary, "missing", *(f"code {value:.15g}" for value in self.sentinels)]

    @property
    def evidence(self) -> np.ndarray:
        """Half a case of each kind, shared out at the overall rate, keeps it finite and makes an empty bin neutral."""
        bads, goods = np.array(self.bads), np.array(self.cases) - self.bads
        rate = bads.sum() / max(sum(self.cases), 1)
        return np.asarray(np.log((goods + 1 - rate) / (1 - rate)) - np.log((bads + rate) / rate))

    @property
    def information_value(self) -> float:
        bads, goods = np.array(self.bads), np.array(self.cases) - self.bads
        return float((goods / goods.sum() - bads / bads.sum()) @ self.evidence)

    def bin_of(self, matrix: Matrix) -> np.ndarray:
        values = matrix[self.inputs[0]].astype(float)
        if self.groups is not None:
            group_of = {label: at for at, group in enumerate(self.groups) for label in group}
            known = np.array([*(group_of.get(level, len(self.groups)) for level in matrix.levels[self.inputs[0]]), 0])
            bins, missing = known[np.nan_to_num(values).astype(int)], len(self.groups) + 1
        else:
            bins, missing = np.searchsorted(self.edges or [], values, "right"), len(self.edges or []) + 1
        bins = np.where(np.isnan(values), missing, bins)
        for at, flag in enumerate(self.inputs[1:], missing + 1):
            bins[matrix[flag] == 1] = at
        return bins

    def fit(self, train: EncoderData) -> Self:
        fitted = self.model_copy() if self.is_by_hand else self._with_bins(train)
        bins, count = fitted.bin_of(train.matrix), len(fitted.labels)
        fitted.cases = np.bincount(bins, minlength=count).tolist()
        fitted.bads = np.bincount(bins, train.y, count).astype(int).tolist()
        fitted.values = fitted.evidence.tolist()
        return fitted

    def _with_bins(self, train: EncoderData) -> Self:
        from optbinning import OptimalBinning

        values, levels = train.matrix[self.inputs[0]].astype(float), train.matrix.levels.get(self.inputs[0])
        is_present = ~np.isnan(values)
        if levels is not None:  # Rare labels go with the unseen ones.
            codes = np.nan_to_num(values).astype(int)
            is_present &= np.bincount(codes, is_present)[codes] >= max(10, len(values) / 200)
        x, y = values[is_present], train.y[is_present]
        splits: list = []
        if len(x) and np.ptp(x) and np.ptp(y):
            trend = {1: "ascending", -1: "descending", 0: "auto_asc_desc"}[self.direction]
            options = {"max_n_prebins": 14, "max_n_bins": _MOST_BINS, "min_prebin_size": 0.02, "solver": "mip"}
            options |= {
                "min_bin_size": min(_LEAST_SHARE, (1 - np.unique(x, return_counts=True)[1].max() / len(x)) / 2) or None
            }
            kind = {"dtype": "categorical"} if levels else {"monotonic_trend": trend}
            splits = list(OptimalBinning(**options, **kind).fit(x, y).splits)
        if levels is not None:
            return self.model_copy(update={"groups": [sorted(levels[int(code)] for code in group) for group in splits]})
        return self.model_copy(update={"edges": sorted({_short(edge, np.unique(x)) for edge in splits})})

    def transform(self, matrix: Matrix) -> np.ndarray:
        return np.array(self.values)[self.bin_of(matrix)][None]


def _short(edge: float, seen: np.ndarray) -> float:
    """The roundest number that parts the seen values as this edge does, and is none of them."""
    above = int(np.searchsorted(seen, edge).clip(1, len(seen) - 1))
    low, high = seen[above - 1], seen[above]
    margin = (high - low) / 10
    rounded = (float(f"{(low + high) / 2:.{digits}g}") for digits in range(1, 17))
    return next((each for each in rounded if low + margin < each < high - margin), float(high))
