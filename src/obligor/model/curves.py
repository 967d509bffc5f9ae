"""How risk runs along a feature, and so on which side of it a case's value lies."""

from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import Literal, Self

import numpy as np
from pydantic import BaseModel

from obligor.engine.core import Matrix
from obligor.features.plan import OverHistory, Probe
from obligor.model.blend import Blend, finite
from obligor.model.contract import inputs_of, is_code_flag, row_count
from obligor.model.reference import Histogram

Side = Literal["safer", "neutral", "riskier", "high", "low"]
"""`high` and `low` are riskier too, as are the values beyond them."""
MISSING, NO_ROWS = "missing", "no rows"
_MOST_LABELS, _FEWEST_WITH_LABEL = 30, 20
_CLEAR = 2.0  # In standard errors.


def in_words(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"


@dataclass
class Readings:
    """A batch's values by the name of a feature, of one of its inputs, or of an encoder's output."""

    matrix: Matrix
    blend: Blend | None = None
    _encoded: dict[str, np.ndarray] = field(default_factory=dict)
    _absences: dict[str, dict[str, np.ndarray]] = field(default_factory=dict)

    def __getitem__(self, name: str) -> np.ndarray:
        if name in self.matrix.row_of:
            return self.matrix[name]
        if name not in self._encoded:
            assert self.blend
            self._encoded[name] = self.blend.encoded(name, self.matrix)
        return self._encoded[name]

    @cached_property
    def _flags(self) -> list[Probe]:
        return list(filter(is_code_flag, self.matrix.nodes))

    def absences(self, name: str) -> dict[str, np.ndarray]:
        """Which cases have no ordinary value, by the cause. A special code is blank, and is known by its flag."""
        if name not in self._absences:
            is_blank, causes = np.isnan(self[name]), {}
            inputs = inputs_of([self.matrix.nodes[self.matrix.row_of[name]]]) if name in self.matrix.row_of else []
            tables = {node.table if isinstance(node, OverHistory) else "" for node in inputs}
            if len(tables) == 1 and (count := row_count(*tables).name) in self.matrix.row_of:
                causes[NO_ROWS] = self[count] == 0
            for flag in (each for each in self._flags if each.of.name == name):
                causes[f"code {flag.value:.15g}"] = is_blank & (self[flag.name] == 1)
            self._absences[name] = causes | {MISSING: is_blank & ~np.any([*causes.values()], axis=0)}
        return self._absences[name]

    def absence(self, name: str, case: int) -> str | None:
        return next((cause for cause, has in self.absences(name).items() if has[case]), None)

    def shown(self, name: str, case: int) -> str:
        value, levels = float(self[name][case]), self.matrix.levels.get(name)
        if value != value:
            return self.absence(name, case) or MISSING
        return levels[int(value)] if levels else in_words(value)


class Curve(BaseModel):
    """The bands are the ranges of a number (or the common labels, then all others), and then each absence."""

    edges: list[float] = []
    """The highest value of each range but the last."""
    labels: list[str] | None = None
    absences: list[str] = []
    is_flag: bool = False
    is_never_positive: bool = False
    shares: list[float] = []
    risks: list[float | None] = []
    """The mean probability of each band's cases."""
    effects: list[float | None] = []
    """Their mean contribution to the log-odds, against the average case's."""
    sides: list[Side] = []

    @classmethod
    def of(cls, name: str, wide: Readings, risk: np.ndarray, explained: Readings, effect: np.ndarray | None) -> Self:
        """Risks come from a wide sample, and effects from the few cases that were explained."""
        absences = {cause: has for cause, has in wide.absences(name).items() if has.any()}
        present = wide[name][~np.any([np.isnan(wide[name]), *absences.values()], axis=0)]
        curve = cls._banded(finite(present), wide.matrix.levels.get(name))
        curve.absences = list(absences)
        bands, size = curve.bands(name, wide), curve.ordinary + len(absences)
        risks, effects = _Tally.of(bands, risk, size), None
        if effect is not None:
            effects = _Tally.of(curve.bands(name, explained), effect, size)
        curve.shares, curve.risks = (risks.counts / len(risk)).round(5).tolist(), risks.means
        curve.effects = effects.means if effects else []
        # A history's statistics overlap so much that one's effect alone can point the wrong way.
        is_alone = name in wide.matrix.row_of and not any(
            isinstance(part, OverHistory) for part in wide.matrix.nodes[wide.matrix.row_of[name]].walk()
        )
        curve.sides = [curve._side(band, risks, effects, is_alone) for band in range(size)]
        return curve

    @classmethod
    def _banded(cls, present: np.ndarray, levels: list[str] | None) -> Self:
        values, counts = np.unique(present.astype(float), return_counts=True)
        if levels is not None:
            common = [at for at in np.argsort(-counts, kind="stable") if counts[at] >= _FEWEST_WITH_LABEL]
            return cls(labels=[levels[int(values[at])] for at in common[:_MOST_LABELS]])
        if not len(values):
            return cls()
        deciles = np.searchsorted(counts.cumsum(), len(present) * np.arange(1, 10) / 10)
        # A value that many cases share, such as never late, is a band of its own.
        shared = np.flatnonzero(counts >= len(present) / 10)
        ends = np.unique([*deciles, *shared, *shared - 1])
        edges = values[ends[(ends >= 0) & (ends < len(values) - 1)]]
        return cls(edges=edges.tolist(), is_flag=values.tolist() == [0, 1], is_never_positive=bool(values[-1] <= 0))

    @classmethod
    def around_median(cls, histogram: Histogram) -> Self:
        """For an older model, which kept no risks. Only a case's own contribution shows that its side is adverse."""
        if not histogram.edges:
            return cls(labels=histogram.labels and [], sides=["neutral"])
        below = np.cumsum(histogram.counts[1:])
        median = histogram.edges[min(int(np.searchsorted(below, below[-1] / 2)), len(histogram.edges) - 1)]
        return cls(
            edges=[float(np.nextafter(median, -np.inf)), median],
            is_never_positive=histogram.edges[-1] < 0,
            sides=["low", "riskier" if median else "safer", "high"],
        )

    @property
    def ordinary(self) -> int:
        return 1 + len(self.edges if self.labels is None else self.labels)

    @property
    def names(self) -> list[str]:
        if self.labels is not None:
            return [*self.labels, "any other", *self.absences]
        if self.is_flag or not self.edges:
            return [*(["0", "1"] if self.is_flag else ["any value"]), *self.absences]
        edges = list(map(in_words, self.edges))
        inner = (f"over {low} to {high}" for low, high in pairwise(edges))
        return [f"up to {edges[0]}", *inner, f"over {edges[-1]}", *self.absences]

    def bands(self, name: str, readings: Readings) -> np.ndarray:
        """Each case's band, or -1 for an absence that the curve's cases did not have."""
        if self.labels is None:
            bands = np.searchsorted(self.edges, readings[name].astype(float))
        else:
            place = {label: at for at, label in enumerate(self.labels)}
            known = np.array([*(place.get(level, len(place)) for level in readings.matrix.levels[name]), 0])
            bands = known[np.nan_to_num(readings[name]).astype(int)]
        for cause, has in readings.absences(name).items():
            bands[has] = self.ordinary + self.absences.index(cause) if cause in self.absences else -1
        return bands

    def _side(self, band: int, risks: _Tally, effects: _Tally | None, is_alone: bool) -> Side:
        """The risk of the band's cases and the model's own effect may not contradict each other."""
        own, ordinary = slice(band, band + 1), slice(self.ordinary)
        if band >= self.ordinary:
            # Cases with no history say nothing about a blank within one.
            has_no_rows = self.absences[0] == NO_ROWS and band > self.ordinary
            lead = risks.lead(own, np.delete(np.arange(len(risks.counts)), [self.ordinary] * has_no_rows))
        else:
            lead = risks.lead(own, ordinary)
        if band >= self.ordinary or self.labels is not None:
            return "safer" if lead < -_CLEAR else "riskier" if lead > _CLEAR else "neutral"
        effect = effects.lead(own, ordinary) if effects else 0.0
        if lead < -_CLEAR:
            return "neutral" if is_alone and effect > _CLEAR else "safer"
        if is_alone and effect < -_CLEAR:
            return "safer"
        counts, leads = risks.counts[ordinary], dict[Side, float]()
        tails: dict[Side, slice] = {"high": slice(band, self.ordinary), "low": slice(band + 1)}
        for side, tail in tails.items():
            # Only the far half can be too high or too low, or else a common value that reaches into it.
            if counts[tail].sum() - counts[band] * (counts[band] > 0.15 * counts.sum()) <= 0.52 * counts.sum():
                by_risk, by_effect = risks.lead(tail, ordinary), effects.lead(tail, ordinary) if effects else 0.0
                if min(by_risk, by_effect) >= -_CLEAR:
                    leads[side] = max(by_risk * (lead > 0), by_effect * (is_alone and effect > 0))
        if max(leads.values(), default=0) > _CLEAR:
            return max(leads, key=leads.__getitem__)
        return "riskier" if lead > _CLEAR and (effect > _CLEAR or not effects) else "neutral"

    @property
    def strength(self) -> float:
        """The variance of risk between the ordinary bands."""
        shares, risks = self.shares[: self.ordinary], [each or 0 for each in self.risks[: self.ordinary]]
        return float(np.cov(risks, aweights=shares, ddof=0)) * sum(shares) if any(shares) else 0.0

    def counts_for_being_there(self, band: int) -> bool:
        """Whether most cases have no value, and having one is a greater risk than its size, as with a default's age."""
        shares, risks = self.shares[: self.ordinary], np.array([each or 0 for each in self.risks])
        if MISSING not in self.absences or self.sides[-1] != "safer" or not 0 < sum(shares) < self.shares[-1]:
            return False
        usual = np.average(risks[: self.ordinary], weights=shares)
        return bool(abs(risks[band] - usual) < usual - risks[-1])

    def rescaled(self, slope: float) -> Self:
        return self.model_copy(update={"effects": [each and slope * each for each in self.effects]})


@dataclass
class _Tally:
    """The count and the total of some figure in each band."""

    counts: np.ndarray
    totals: np.ndarray
    spread: float

    @classmethod
    def of(cls, bands: np.ndarray, values: np.ndarray, size: int) -> Self:
        counts, totals = (np.bincount(bands + 1, weights, size + 1)[1:] for weights in (None, values))
        return cls(counts, totals, float(values.std()))

    @property
    def means(self) -> list[float | None]:
        pairs = zip(self.totals.tolist(), self.counts.tolist(), strict=True)
        return [round(total / count, 5) if count else None for total, count in pairs]

    def lead(self, part: slice, whole: slice | np.ndarray) -> float:
        """By how many standard errors some bands' mean exceeds that of the rest of the whole."""
        count, total = self.counts[part].sum(), self.totals[part].sum()
        rest, rest_total = self.counts[whole].sum() - count, self.totals[whole].sum() - total
        if not (count and rest and self.spread > 1e-12):
            return 0.0
        return float((total / count - rest_total / rest) / self.spread / (1 / count + 1 / rest) ** 0.5)
