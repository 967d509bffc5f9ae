"""Weights of evidence on monotone bins: ln(share of goods / share of bads), so higher is safer."""

from itertools import chain, pairwise
from typing import Literal, Self

import numpy as np
from scipy.special import betainc

from obligor.encoders.base import Encoder, EncoderData
from obligor.encoders.classing import coarse_classes, fine_classes, monotone_classes, pooled, significance
from obligor.engine.core import Matrix
from obligor.validation.metrics import logit

LEVEL = 0.01
ANY_VALUE, ANY_OTHER, MISSING = "any value", "any other", "missing"
_LEAST_CASES, _LEAST_BADS, _LEAST_SHARE = 30, 5, 0.05
_LEAST_PER_LABEL, _FEW_LABELS = 10, 20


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
    is_fine: bool = False
    """Whether it leaves the merging to a glass box, and gives each case the number of its class."""
    is_required: bool = False
    """Whether it enters a card without a test."""
    is_tally: bool = False
    """Whether the weights count cases that were each observed, and do not scale up a sample."""
    cases: list[int | float] = []
    bads: list[int | float] = []
    """Both are weighted."""
    worth: float = 1.0
    """How many independent cases a unit of weight is worth."""
    p_value: float | None = None
    freedom: float = 0.0
    """The degrees of freedom that making the bins spent on the target."""
    prior: float = 1.0
    """The weight that each bin is given at the overall bad rate, which keeps a pure bin finite."""
    least: float = 0.0
    """The weight under which a bin is thin."""
    values: list[float] = []
    """What each bin is encoded as: its weight of evidence, or in a finished scorecard its points."""

    @property
    def outputs(self) -> dict[str, str]:
        ending, said = ("class", "class") if self.is_fine else ("woe", "weight of evidence")
        return {f"{self.inputs[0]}.{ending}": f"{{}}: {said}"}

    @property
    def stands_for(self) -> str | None:
        return self.inputs[0]

    @property
    def labels(self) -> list[str]:
        if self.groups is not None:
            ordinary = [*(", ".join(map(_quoted, group)) for group in self.groups), ANY_OTHER]
        else:
            edges = [np.format_float_positional(np.float32(edge), trim="-") for edge in self.edges or []]
            inner = [f"{low} to under {high}" for low, high in pairwise(edges)]
            ordinary = [f"under {edges[0]}", *inner, f"{edges[-1]} and over"] if edges else [ANY_VALUE]
        return [*ordinary, MISSING, *(f"code {value:.15g}" for value in self.sentinels)]

    @property
    def is_thin(self) -> np.ndarray:
        """The bins that may be no better than neutral. That of all other labels also takes those never seen."""
        is_thin = np.array(self.cases) < self.least
        if self.least and self.groups is not None:
            is_thin[len(self.groups)] = True
        return is_thin

    @property
    def ranges(self) -> int:
        """How many bins are in order. They come first."""
        return 0 if self.groups is not None else len(self.edges or []) + 1

    @property
    def ordinary(self) -> int:
        """How many bins are ranges or groups of labels."""
        return self.ranges or len(self.groups or [])

    @property
    def is_neutral(self) -> np.ndarray:
        """The thin bins, other than ranges, whose few cases do not even show that they are worse than the rest."""
        cases, bads = np.array([self.cases, self.bads]) * self.worth
        chance = betainc(bads + 1e-9, np.maximum(cases - bads, 0) + 1, bads.sum() / cases.sum())  # A binomial tail.
        return np.asarray(self.is_thin & (chance >= LEVEL) & (np.arange(len(cases)) >= self.ranges))

    @property
    def evidence(self) -> np.ndarray:
        cases, rate = np.array(self.cases) + self.prior, sum(self.bads) / sum(self.cases)
        rates = np.where(self.is_neutral, rate, (np.array(self.bads) + self.prior * rate) / cases)
        rates = np.where(self.is_thin, np.maximum(rates, rate), rates)
        if self.least and self.direction and self.edges:
            ranges = slice(self.ranges)
            rates[ranges] = pooled(rates[ranges], cases[ranges], self.direction)[0]
        return np.asarray((logit(np.array(rate)) - logit(rates)).round(12) + 0.0)

    @property
    def information_value(self) -> float:
        bads, goods = np.array(self.bads), np.array(self.cases) - self.bads
        return float((goods / goods.sum() - bads / bads.sum()) @ self.evidence)

    @property
    def is_significant(self) -> bool:
        return self.p_value is None or self.p_value < LEVEL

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
        fitted = self.model_copy() if self.is_by_hand else self._finely_classed(train)
        bins = fitted._count(train)
        rate = sum(fitted.bads) / sum(fitted.cases)
        rarer = max(min(rate, 1 - rate), 1e-9)
        fitted.worth = 1.0 if self.is_tally else _worth(train, bins, np.array(fitted.cases), np.array(fitted.bads))
        fitted.prior = 0.5 / rarer / fitted.worth
        enough = min(_LEAST_BADS / rarer / fitted.worth, _LEAST_SHARE * sum(fitted.cases))
        fitted.least = max(_LEAST_CASES / fitted.worth, enough)
        if not self.is_by_hand:
            cases, bads = np.array([fitted.cases, fitted.bads]) * fitted.worth
            fitted.p_value, fitted.freedom = significance(
                cases, bads, fitted.ranges * bool(fitted.edges), self.direction
            )
            if not self.is_fine:
                fitted = fitted.merged(fitted._coarse_bins(cases, bads, rate))
        values = np.arange(len(fitted.cases)) if self.is_fine else fitted.evidence
        fitted.values = (values * float(self.is_fine or fitted.is_significant or self.is_required)).tolist()
        return fitted

    def merged(self, into: np.ndarray) -> Self:
        """With each ordinary bin put into the new one of that number. The others stay as they are."""
        into = into[: self.ordinary]
        count = into.max(initial=-1) + 1
        every = np.append(into, count + np.arange(len(self.cases) - len(into)))
        cases, bads = (np.bincount(every, each).tolist() for each in (self.cases, self.bads))
        merged = self.model_copy(update={"cases": cases, "bads": bads, "values": [], "is_fine": False})
        if self.edges:
            merged.edges = [self.edges[at] for at in np.flatnonzero(np.diff(into))]
        elif self.groups:
            parts = (np.flatnonzero(into == new) for new in range(count))
            merged.groups = [sorted(label for at in part for label in self.groups[at]) for part in parts]
        return merged

    def _count(self, train: EncoderData) -> np.ndarray:
        bins, count, weight = self.bin_of(train.matrix), len(self.labels), train.targets.weight
        self.cases, self.bads = (np.bincount(bins, each, count).tolist() for each in (weight, weight * train.y))
        return bins

    def _finely_classed(self, train: EncoderData) -> Self:
        """Without the target: a class for each frequent label, or for each twentieth of the numbers."""
        values, levels = train.matrix[self.inputs[0]], train.matrix.levels.get(self.inputs[0])
        is_ordinary = ~np.isnan(values) & ~(train.matrix.select(self.inputs[1:]).values == 1).any(axis=0)
        seen, at = np.unique(values[is_ordinary], return_inverse=True)
        cases = np.bincount(at, train.counts[is_ordinary])
        if levels is None:
            return self.model_copy(update={"edges": _round_edges(seen.astype(float), cases)})
        frequent = seen[cases >= max(_LEAST_PER_LABEL, train.counts.sum() / 200 * (len(seen) > _FEW_LABELS))]
        return self.model_copy(update={"groups": [[levels[int(code)]] for code in frequent]})

    def _coarse_bins(self, cases: np.ndarray, bads: np.ndarray, rate: float) -> np.ndarray:
        """The bin of each ordinary class. It also sets the direction."""
        order = starts = into = np.arange(self.ordinary)
        if self.groups:
            prior = self.prior * self.worth
            order = np.argsort(((bads + prior * rate) / (cases + prior))[order], kind="stable")
        elif self.edges:
            self.direction, starts = monotone_classes(cases[order], bads[order], self.direction)
        starts = coarse_classes(cases[order], bads[order], starts, rate, self.least * self.worth)
        return np.asarray(np.searchsorted(starts, into, "right")[np.argsort(order)] - 1)

    def transform(self, matrix: Matrix) -> np.ndarray:
        return np.array(self.values)[self.bin_of(matrix)][None]


def as_edge(number: float) -> float:
    """An edge that the number reaches however it is held: as a float32 feature, as that in print, or as a double."""
    return min(float(single := np.float32(number)), float(str(single))) + 0.0


def _round_edges(values: np.ndarray, cases: np.ndarray) -> list[float]:
    """The edges of the fine classes, each the roundest that moves under a quarter of a class to its neighbour."""
    starts, before = fine_classes(cases), np.append(0, np.cumsum(cases))
    sizes, edges = np.diff(before[[*starts, len(cases)]]), []
    for at, start in enumerate(starts[1:]):
        reach = min(sizes[at : at + 2]) / 4.001
        low, high = values[np.searchsorted(before, before[start] + [-reach, reach]) - 1]
        rounded = (
            as_edge(float(f"{each:.{digits}g}")) for digits in range(1, 10) for each in (values[start], high, low)
        )
        edges.append(next((each for each in chain([0.0], rounded) if low < np.float32(each) <= high), as_edge(high)))
    return edges


def _worth(train: EncoderData, bins: np.ndarray, cases: np.ndarray, bads: np.ndarray) -> float:
    """One over the design effect on these bins' differences, of uneven weights and of customers who recur."""
    weight, rate = train.targets.weight, bads.sum() / cases.sum()
    rates = ((bads + rate * weight.mean()) / (cases + weight.mean()))[bins]
    pull = (train.y - rates) * (rates - rate)
    spread = max(((weight * pull) ** 2).sum(), (np.bincount(train.targets.entity, weight * pull) ** 2).sum())
    return float(weight @ pull**2 / spread if spread else 1 / weight.mean())


def _quoted(label: str) -> str:
    """As in a CSV file, where a label could be taken for two, or for another kind of bin."""
    is_plain = label not in (ANY_OTHER, MISSING) and not {",", '"'} & set(label)
    return label if is_plain else '"' + label.replace('"', '""') + '"'
