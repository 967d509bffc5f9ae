"""The blocks that steer the work: features, validation and the decision."""

import math
from datetime import date
from typing import Literal, Self

from pydantic import Field, model_validator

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
    """`[decision]`: the threshold. Default: the one that maximises Youden's J."""

    approval_rate: float | None = Field(None, gt=0, lt=1)
    """Approve this share of cases."""
    loss_per_bad: float | None = Field(None, gt=0)
    """Minimise cost, with this loss for each approved bad case."""
    gain_per_good: float = Field(1.0, gt=0)
    """The gain for each approved good case, in the same unit."""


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
