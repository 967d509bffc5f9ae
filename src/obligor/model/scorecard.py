"""A scorecard: whole points for each bin, whose sum is the score. As a table, and as SQL."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import polars as pl
from pydantic import BaseModel

from obligor.encoders.applicants import SameApplicant
from obligor.encoders.base import EncoderData
from obligor.encoders.bins import LEVEL, Binned
from obligor.encoders.crossed import BY, Crossed
from obligor.engine.core import Matrix
from obligor.errors import SpecError
from obligor.features.plan import Node
from obligor.learners.gam import Gam
from obligor.learners.stepwise import MOST_INFLATION, Stepwise, Verdict
from obligor.model.blend import Bag, Blend, Member
from obligor.model.screening import Screen
from obligor.spec.settings import Points

_ALIKE = "its bins all score alike, as they are too thin, run against `monotone`, or differ by under a point"
_VERDICTS = {
    Verdict.NO_ROOM: "the card is full; raise `scorecard.size`",
    Verdict.NO_TIME: "the time ran out",
    Verdict.ADDS_LITTLE: f"not significant at {LEVEL:.0%} beside the card's characteristics",
    Verdict.REDUNDANT: f"it repeats the card's characteristics, with a VIF of {MOST_INFLATION:g} or more",
    Verdict.WRONG_SIGN: "beside the card's characteristics, it or one of them would point the wrong way",
}


class Characteristic(BaseModel):
    bins: Binned
    """Its values are points."""
    neutral: int | None = None
    """The points for a value with no evidence behind it."""
    coefficient: float | None = None
    inflation: float | None = None
    """Its variance inflation factor among the card's weights of evidence. A glass box has neither of the two."""


class Edit(BaseModel):
    """One round of changes by hand."""

    changes: dict[str, tuple[str, str]]
    """By table: its bins before and after."""
    cost: float
    """The Gini that it lost in the backtest."""
    error: float | None
    """The standard error of that."""

    @property
    def summary(self) -> str:
        error = f" (standard error {self.error:.4f})" if self.error else ""
        return (
            f"Edited by hand: {', '.join(self.changes) or 'no bins'}. All points were estimated again. The cost in "
            f"Gini is {self.cost:.4f}{error}."
        )

    def rows(self, number: int) -> list[dict[str, Any]]:
        about = {"edit": number, "cost in Gini": self.cost, "standard error": self.error}
        return [about | {"feature": name, "before": old, "after": new} for name, (old, new) in self.changes.items()]


class Scorecard(BaseModel):
    characteristics: list[Characteristic]
    scale: Points
    pairs: list[Crossed] = []
    """Their values are points, of which 0 is neutral."""
    fitted: list[SameApplicant] = []
    """What makes the characteristics that are earlier outcomes."""
    learner: str = "scorecard"
    left_out: dict[str, str] = {}
    """Why each other feature that was binned earns no points."""
    edits: list[Edit] = []
    """The oldest first."""

    @classmethod
    def of(cls, blend: Blend, scale: Points, train: EncoderData) -> Scorecard:
        """From a blend of one scorecard or one glass box. The intercept is shared out over the characteristics."""
        (bag,) = blend.bags
        member = bag.members[0]
        binned, fitted = [each for each in bag.encoders if isinstance(each, Binned)], member.fitted
        if isinstance(fitted, Gam):
            card, intercept = _glass_box(fitted, binned, scale, member.weight, train), fitted.intercept
        else:
            assert isinstance(fitted, Stepwise)
            card, intercept = _regression(fitted, binned, scale, member.weight, train), float(fitted.weights[-1])
        card._round(scale.offset - scale.factor * (member.weight * intercept + blend.intercept))
        binned = [each.bins for each in card.characteristics]
        card.fitted = [each for each in bag.encoders if isinstance(each, SameApplicant) and each.feeds(binned)]
        return card

    def _round(self, base: float) -> None:
        """From log-odds to whole points. What rounding adds to the mean score is taken from the `base` points."""
        tables: list[Binned | Crossed] = [*(each.bins for each in self.characteristics), *self.pairs]
        for table in tables:
            exact = -self.scale.factor * np.array(table.values)
            table.values = (np.rint(exact) + 0.0).tolist()
            base += np.average(exact - table.values, weights=table.cases)
        self.pairs = [pair for pair in self.pairs if any(pair.values)]
        paired, kept = {name for pair in self.pairs for name in pair.features}, []
        for each in self.characteristics:
            bins, name = each.bins, each.bins.inputs[0]
            if is_flat := not np.ptp(np.array(bins.values)[np.array(bins.cases) > 0]) and name not in paired:
                self.left_out.setdefault(name, _ALIKE)
            kept += [each] * (bins.is_by_hand or any(bins.values) or not is_flat)
        self.characteristics = kept or self.characteristics[:1]
        share, rest = divmod(round(base), len(self.characteristics))
        for at, each in enumerate(self.characteristics):
            each.neutral = share + (at < rest)
            each.bins.values = [value + each.neutral for value in each.bins.values]

    @property
    def is_flat(self) -> bool:
        return not any(np.ptp(each.bins.values) for each in self.characteristics)

    def check(self) -> None:
        """Refuse bins by hand that cannot both keep `monotone` and give a thin bin no better than neutral points."""
        for each in self.characteristics:
            bins = each.bins
            if bins.is_by_hand and (is_lifted := bins.is_thin & (np.array(bins.values) > each.neutral)).any():
                raise SpecError(
                    f"{bins.inputs[0]}: the bin {bins.labels[is_lifted.argmax()]!r} has too few cases for better "
                    "than neutral points, which `monotone` would need; merge it with a neighbour"
                )

    def as_blend(self) -> Blend:
        """A blend whose log-odds follow from the rounded points, so that the two can never disagree."""
        encoders: list[Any] = [*(each.bins for each in self.characteristics), *self.pairs]
        columns = [name for encoder in encoders for name in encoder.outputs]
        adding = Stepwise(np.append(np.ones(len(columns)), 0.0))
        member = Member(
            name=self.learner, learner="scorecard", columns=columns, weight=-1 / self.scale.factor, saved=adding.save()
        )
        return Blend(
            bags=[Bag(encoders=[*self.fitted, *encoders], members=[member])],
            intercept=self.scale.offset / self.scale.factor,
        )

    def table(self, nodes: Mapping[str, Node] | None = None) -> pl.DataFrame:
        """One row for each bin. Given the features' `nodes`, a last column describes each in words."""
        table = pl.DataFrame(self._rows(nodes), infer_schema_length=None)
        table = table.with_columns(pl.col(counts := ["cases", "bads"]).cast(pl.Float64))
        is_whole = not (table[counts].to_numpy() % 1).any()
        return table.with_columns(pl.col(counts).cast(pl.Int64)) if is_whole else table

    def features(self, screen: Screen, matrix: Matrix) -> pl.DataFrame:
        """What its SQL reads. A value that is far out of range has its stand-in."""
        frame = screen.replaced(screened := screen(matrix))
        for each in self.fitted:
            (values,) = each.transform(matrix).astype(np.float32)
            if screened.neutral:
                values[list(screened.flags)] = each.transform(screened.neutral)[0]
            frame = frame.with_columns(pl.Series(next(iter(each.outputs)), values))
        return frame

    def _rows(self, nodes: Mapping[str, Node] | None) -> Iterator[dict[str, Any]]:
        made = {name: said for each in self.fitted for name, said in each.outputs.items()}

        def rows(bins: Binned | Crossed, names: list[str], woe: list[Any], **about: Any) -> Iterator[dict[str, Any]]:
            if nodes:
                about["description"] = f",{BY}".join(made.get(name) or nodes[name].description for name in names)
            for own in zip(bins.labels, bins.cases, bins.bads, woe, map(int, bins.values), strict=True):
                own_columns = dict(zip(("bin", "cases", "bads", "WoE", "points"), own, strict=True))
                yield {"feature": BY.join(names)} | own_columns | about

        for each in self.characteristics:
            about = {} if each.coefficient is None else {"coefficient": each.coefficient, "VIF": each.inflation}
            yield from rows(
                each.bins, each.bins.inputs[:1], each.bins.evidence.tolist(), IV=each.bins.information_value, **about
            )
        for pair in self.pairs:
            yield from rows(pair, list(pair.features), [None] * len(pair.values))

    def sql(self, ids: list[str], table: str = "features") -> str:
        """Standard SQL over the table that `obligor features MODEL` writes."""
        terms = [_case(each.bins, [str(int(points)) for points in each.bins.values]) for each in self.characteristics]
        total = "\n    + ".join([*terms, *map(_pair_case, self.pairs)])
        chosen = ", ".join(map(_name, ids))
        probability = f"1 / (1 + EXP((points - ({self.scale.offset!r})) / {self.scale.factor!r}))"
        return (
            f"SELECT {chosen}, points, {probability} AS probability\nFROM (\n  SELECT {chosen},\n    {total} "
            f"AS points\n  FROM {_name(table)}\n) AS scored\n"
        )


def _regression(fitted: Stepwise, binned: list[Binned], scale: Points, slope: float, train: EncoderData) -> Scorecard:
    """Its values are still log-odds."""
    found = list(zip(binned, (slope * fitted.weights[:-1]).tolist(), fitted.verdicts.tolist(), strict=True))
    left_out = {bins.inputs[0]: _why_not(bins, verdict) for bins, weight, verdict in found if not weight}
    used = [(bins, weight) for bins, weight, _ in found if weight or bins.is_by_hand] or [found[0][:2]]
    spread = np.atleast_2d(np.cov([bins.transform(train.matrix)[0] for bins, _ in used], aweights=train.targets.weight))
    inflations = np.maximum(np.diag(np.linalg.pinv(spread)) * np.diag(spread), 1).tolist()
    characteristics = [
        Characteristic(
            bins=bins.model_copy(update={"values": (weight * bins.evidence).tolist()}),
            coefficient=weight,
            inflation=own,
        )
        for (bins, weight), own in zip(used, inflations, strict=True)
    ]
    return Scorecard(characteristics=characteristics, scale=scale, left_out=left_out)


def _glass_box(fitted: Gam, binned: list[Binned], scale: Points, slope: float, train: EncoderData) -> Scorecard:
    """Its values are still log-odds."""
    used, pairs = [], []
    left_out = {each.inputs[0]: "it adds too little to the other characteristics" for each in binned}
    for table in fitted.tables:
        classes = binned[table.column]
        into = np.arange(len(table.bins)) if classes.is_by_hand else np.array(table.bins)
        used.append(bins := classes.merged(into))
        bins.values = (slope * np.array(table.effects)[np.unique(into, return_index=True)[1]]).tolist()
        del left_out[bins.inputs[0]]
    for pair in fitted.pairs:
        one, other = (
            binned[fitted.tables[at].column].merged(np.array(bands))
            for at, bands in zip(pair.tables, pair.bands, strict=True)
        )
        values = (slope * np.array(pair.effects)).tolist()
        pairs.append(Crossed(inputs=[*one.inputs, *other.inputs], sides=(one, other), values=values).fit(train))
    if not used:
        used.append(bins := binned[0].merged(np.zeros(len(binned[0].cases), int)))
        bins.values = [0.0] * len(bins.cases)
    characteristics = [Characteristic(bins=bins) for bins in used]
    return Scorecard(characteristics=characteristics, pairs=pairs, scale=scale, learner="gam", left_out=left_out)


def _why_not(bins: Binned, verdict: Verdict) -> str:
    if not bins.is_significant and not bins.is_required:
        return f"its bins differ no more than noise would at {LEVEL:.0%} (p = {bins.p_value:.2g})"
    if not np.ptp(bins.evidence[np.array(bins.cases) > 0]):
        return _ALIKE
    return _VERDICTS[verdict]


def _name(text: str) -> str:
    return '"' + text.replace('"', '""') + '"'


def _pair_case(pair: Crossed) -> str:
    (first, second), points = pair.sides, np.array(pair.values, int).astype(str)[pair.grid].tolist()
    return _case(first, [_case(second, row).replace("\n", "\n    ") if len(set(row)) > 1 else row[0] for row in points])


def _case(bins: Binned, points: list[str]) -> str:
    """An expression that gives each bin its own one of `points`."""
    column = _name(bins.inputs[0])
    if bins.groups is not None:
        # In a CSV file, a label that starts like a formula may stand behind an apostrophe.
        spelled = [[*group, *(f"'{each}" for each in group if each.startswith(tuple("=@+-")))] for group in bins.groups]
        quoted = [", ".join("'" + label.replace("'", "''") + "'" for label in group) for group in spelled]
        tests = [f"{column} IN ({group or 'NULL'})" for group in quoted]
    else:
        tests = [f"{column} < {edge!r}" for edge in bins.edges or []]
    special = [*(f"{_name(flag)} = 1" for flag in bins.inputs[1:]), f"{column} IS NULL"]
    awarded = [*points[len(tests) + 2 :], points[len(tests) + 1], *points[: len(tests)]]
    lines = "".join(
        f"\n        WHEN {test} THEN {value}" for test, value in zip([*special, *tests], awarded, strict=True)
    )
    return f"CASE{lines}\n        ELSE {points[len(tests)]}\n      END"
