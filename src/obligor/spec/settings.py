"""The blocks that steer the work: features, validation and the decision."""

import math
from datetime import date
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from obligor.spec.fields import Names, Period, Strict


class Combined(Strict):
    """One feature made of several."""

    op: str
    """A combination, such as `first_present`, `most_common`, `mean` or `ratio`."""
    of: Names = Field(min_length=1)
    """Feature names. `*` matches any text."""


class FittedFeature(Strict):
    """`[[features.fitted]]`: a feature that is learned inside each fold."""

    kind: Literal["response", "frequency", "zscore", "rank", "neighbours", "impute", "row_model"]
    """`response`, `frequency`, `zscore`, `rank`, `neighbours`, `impute` or `row_model`."""
    columns: Names = []
    """The features to learn it of. For `row_model`, the history's columns (default: its numbers)."""
    within: Names = []
    """For `frequency`, `zscore` and `rank`: the features whose values form the groups.

    For `response`, further features to cross with; for `impute`, those to estimate from.
    """
    band: float | None = Field(None, gt=0)
    """Cut a numeric `within` into bands of this width."""
    peers: bool = False
    """Take the groups' statistics from a table of peers that is given at scoring, so that unseen groups work."""
    k: int | None = Field(None, ge=1, le=5000)
    """The number of neighbours (default 100), or of latest rows for `row_model` (default 12)."""
    table: str | None = None
    """For `row_model`: the history."""


class Features(Strict):
    """`[features]`: what to propose, and what to keep."""

    families: Names | None = None
    """Exactly these feature families, or `"all"`. Default: those that earn their time."""
    add: Names = []
    """Families to use beside those."""
    without: Names = []
    """Families to leave out."""
    propose: int = Field(1500, ge=1)
    """The most features to propose. Unless you set it, it never cuts the cases' own columns."""
    memory_gb: float = Field(2.0, gt=0, le=1e6)
    """The most memory for the proposed matrix. A fit on more cases than it holds screens on a sample."""
    force: Names = []
    """Features that selection must keep. `*` matches any text."""
    ban: Names = []
    """Features to leave out, along with those built on them."""
    cap: int | None = Field(None, ge=1)
    """The most features that the model may use."""
    select: Names | None = None
    """The selection steps, in order. Default: a fast chain."""
    combine: dict[str, str | Combined] = {}
    """New features made of others: a SQL expression over their quoted names, or `{ op, of }`."""
    fitted: list[FittedFeature] = []
    """Features that are learned inside each fold."""


class Validation(Strict):
    """`[validation]`: the folds and the hold-out."""

    scheme: Literal["forward", "blocks", "grouped", "stratified"] | None = None
    """`forward`, `blocks`, `grouped` or `stratified`. Default: chosen from the cutoffs, the horizon and the groups."""
    folds: int | None = Field(None, ge=2, le=20)
    """How many folds. Default: by the number of cases."""
    holdout: float = Field(0.2, ge=0, le=0.5)
    """The share of cases held out; the latest, where there is time. With 0, the folds give the headline."""
    holdout_from: date | None = None
    """Hold out the cases from this date on."""
    holdout_until: date | None = None
    """End the hold-out before this date."""
    stratify: str | None = None
    """A feature to balance the folds by, beside the target."""
    period: Period | None = None
    """The period for results over time. Default: chosen from the cutoffs."""
    period_start: date | None = None
    """With `period`: the first day of any one period. Default: the calendar's, with weeks from Monday."""

    @model_validator(mode="after")
    def _start_has_period(self) -> Self:
        if self.period_start and not self.period:
            raise ValueError("`period_start` needs a `period`")
        return self


class Decision(Strict):
    """`[decision]`: who is approved. With no cut-off and no profit, Youden's J gives a placeholder."""

    decline_from: float | None = Field(None, gt=0, le=1)
    """Decline from this probability."""
    decline_below_points: int | None = None
    """Decline below this score."""
    approval_rate: float | None = Field(None, gt=0, lt=1)
    """Set the cut-off that this share of cases pass."""
    refer_from: float | None = Field(None, gt=0, lt=1)
    """Refer from this probability up to the cut-off."""
    refer_below_points: int | None = None
    """Refer from below this score down to the cut-off."""
    decline: dict[str, str] = {}
    """Rules that decline whatever the score: SQL conditions, each under the wording of its reason."""
    refer: dict[str, str] = {}
    """Rules that refer a case that would be approved."""
    profit: str | None = None
    """What an approved case earned, as SQL over its columns and `bad` (0 or 1). The default cut-off maximises it."""
    loss_per_bad: float | None = Field(None, gt=0)
    """In place of `profit`: the loss on each approved bad case."""
    gain_per_good: float = Field(1.0, gt=0)
    """The gain on each approved good case, in the same unit."""

    @property
    def rules(self) -> list[tuple[Literal["decline", "refer"], str, str]]:
        """Each rule's decision, name and condition."""
        return [*(("decline", *rule) for rule in self.decline.items()), *(("refer", *r) for r in self.refer.items())]

    @model_validator(mode="after")
    def _says_each_thing_once(self) -> Self:
        cut_offs = ("decline_from", "decline_below_points", "approval_rate")
        for rivals in (cut_offs, ("refer_from", "refer_below_points"), ("profit", "loss_per_bad")):
            if len(given := [key for key in rivals if getattr(self, key) is not None]) > 1:
                raise ValueError(f"give `{given[0]}` or `{given[1]}`, not both")
        return self


def _rising(scale: dict[str, float]) -> dict[str, float]:
    ends = [0.0, *scale.values()]
    if scale and (ends != sorted({*ends}) or ends[-1] != 1):
        raise ValueError(
            "list the grades from the best, each with the probability at which it ends; the last ends at 1"
        )
    return scale


type MasterScale = Annotated[dict[str, float], AfterValidator(_rising)]


class Points(Strict):
    """`[points]`: the scale of the score. More points mean less risk."""

    base: float = 600
    """The score at the base odds."""
    odds: float = Field(50, gt=0)
    """Goods to each bad at that score."""
    double: float = Field(20, gt=0)
    """The points that double the odds."""

    @property
    def factor(self) -> float:
        return self.double / math.log(2)

    @property
    def offset(self) -> float:
        return self.base - self.factor * math.log(self.odds)


class ScorecardRules(Strict):
    """`[scorecard]`: settings of the `scorecard` learner."""

    size: int = Field(12, ge=1, le=100)
    """The most characteristics."""
    bins: dict[str, list[float] | list[list[str]]] = {}
    """Bins by hand, by feature: the edges of a number, or lists of categories.

    Those features are always in the card.
    """
