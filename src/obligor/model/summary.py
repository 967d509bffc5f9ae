"""What a fit measured, as `Model.summary` gives it. Scores do not depend on any of it."""

from typing import Any, TypedDict

from obligor.validation.assessment import Columns, Headline


class Repeat(TypedDict):
    options: str
    is_exact: bool
    cores: int
    versions: dict[str, str]


class FitSummary(TypedDict, total=False):
    """A recalibrated model has fewer keys, and the fit's own summary under `original`."""

    sample: str
    """What the headline was measured on, in words."""
    headline: Headline
    waterfall: dict[str, int]
    notes: list[str]
    threshold: float
    threshold_rule: str
    scale_sample: str
    """The cases behind the grades, the cut-offs and the monitoring reference, in words."""
    seen_cases: int
    """How many of the cases an earlier fit had learned from."""
    reported_columns: Columns
    entity: list[str]
    last_cutoff: str | None
    scheme: str
    has_horizon: bool
    folds: int
    metric: str
    shipped: str
    proposed: int
    is_scorecard: bool
    reason_error: float
    leaderboard: list[dict[str, Any]]
    inputs: list[dict[str, Any]]
    findings: list[dict[str, Any]]
    trend: dict[str, float | None]
    ageing: dict[str, float | None] | None
    repeat: Repeat
    original: FitSummary
