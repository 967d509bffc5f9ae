"""A scorecard: whole points for each bin, whose sum is the score. As a table, and as SQL."""

import numpy as np
import polars as pl
from pydantic import BaseModel

from obligor.encoders.bins import LEVEL, Binned
from obligor.engine.core import Matrix
from obligor.errors import SpecError
from obligor.learners.stepwise import MOST_INFLATION, Stepwise, Verdict
from obligor.model.blend import Bag, Blend, Member
from obligor.spec.settings import Points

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
    coefficient: float
    inflation: float
    """Its variance inflation factor among the card's weights of evidence."""


class Scorecard(BaseModel):
    characteristics: list[Characteristic]
    scale: Points
    left_out: dict[str, str] = {}
    """Why each other feature that was binned earns no points."""

    @classmethod
    def of(cls, blend: Blend, scale: Points, sample: Matrix) -> Scorecard:
        """From a blend whose one member is a scorecard. The intercept is shared out over the characteristics."""
        (bag,) = blend.bags
        (member,) = bag.members
        assert isinstance(member.fitted, Stepwise)
        *weights, intercept = (member.fitted.weights * member.weight).tolist()
        binned = list(zip((e for e in bag.encoders if isinstance(e, Binned)), weights, strict=True))
        left_out = {
            bins.inputs[0]: _why_not(bins, verdict)
            for (bins, weight), verdict in zip(binned, member.fitted.verdicts.tolist(), strict=True)
            if not weight
        }
        used = [pair for pair in binned if pair[1] or pair[0].is_by_hand] or binned[:1]
        share = (scale.offset - scale.factor * (intercept + blend.intercept)) / len(used)
        with np.errstate(all="ignore"):
            related = np.nan_to_num(np.atleast_2d(np.corrcoef([bins.transform(sample)[0] for bins, _ in used])))
        characteristics = []
        for (bins, weight), inflation in zip(used, np.diag(np.linalg.pinv(related)).tolist(), strict=True):
            points = np.rint(share - scale.factor * weight * bins.evidence).tolist()
            scored = bins.model_copy(update={"values": points})
            characteristics.append(Characteristic(bins=scored, coefficient=weight, inflation=max(inflation, 1.0)))
        return cls(characteristics=characteristics, scale=scale, left_out=left_out)

    def as_blend(self) -> Blend:
        """A blend whose log-odds follow from the rounded points, so that the two can never disagree."""
        encoders = [each.bins for each in self.characteristics]
        for bins in encoders:
            if (is_lifted := bins.is_thin & (bins.evidence > 0)).any() and bins.is_by_hand:
                raise SpecError(
                    f"scorecard.bins: {bins.inputs[0]}: the bin {bins.labels[is_lifted.argmax()]!r} has too few cases "
                    "for better than neutral points, which `monotone` would need; merge it with a neighbour"
                )
        adding = Stepwise(np.append(np.ones(len(encoders)), 0.0))
        columns = [name for encoder in encoders for name in encoder.outputs]
        member = Member(
            name="scorecard", learner="scorecard", columns=columns, weight=-1 / self.scale.factor, saved=adding.save()
        )
        return Blend(
            bags=[Bag(encoders=list(encoders), members=[member])], intercept=self.scale.offset / self.scale.factor
        )

    def table(self) -> pl.DataFrame:
        rows = []
        for each in self.characteristics:
            bins = each.bins
            about = {"IV": bins.information_value, "coefficient": each.coefficient, "VIF": each.inflation}
            for label, cases, bads, evidence, points in zip(
                bins.labels, bins.cases, bins.bads, bins.evidence, bins.values, strict=True
            ):
                own = {"bin": label, "cases": cases, "bads": bads, "WoE": float(evidence), "points": int(points)}
                rows.append({"feature": bins.inputs[0]} | own | about)
        table = pl.DataFrame(rows, schema_overrides=dict.fromkeys(counts := ["cases", "bads"], pl.Float64))
        is_whole = not (table[counts].to_numpy() % 1).any()
        return table.with_columns(pl.col(counts).cast(pl.Int64)) if is_whole else table

    def sql(self, ids: list[str], table: str = "features") -> str:
        """Standard SQL over the table that `obligor features MODEL` writes."""
        total = "\n    + ".join(_case(each.bins) for each in self.characteristics)
        chosen = ", ".join(map(_name, ids))
        probability = f"1 / (1 + EXP((points - ({self.scale.offset!r})) / {self.scale.factor!r}))"
        return (
            f"SELECT {chosen}, points, {probability} AS probability\nFROM (\n  SELECT {chosen},\n    {total} "
            f"AS points\n  FROM {_name(table)}\n) AS scored\n"
        )


def _why_not(bins: Binned, verdict: Verdict) -> str:
    if not bins.is_significant and not bins.is_required:
        return f"its bins differ no more than noise would at {LEVEL:.0%} (p = {bins.p_value:.2g})"
    if not np.ptp(bins.evidence[np.array(bins.cases) > 0]):
        return "its bins all score alike, as they are too thin, run against `monotone`, or have one bad rate"
    return _VERDICTS[verdict]


def _name(text: str) -> str:
    return '"' + text.replace('"', '""') + '"'


def _case(bins: Binned) -> str:
    column, points = _name(bins.inputs[0]), [int(value) for value in bins.values]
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
