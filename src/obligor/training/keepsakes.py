"""What a model keeps for its later life: its scorecard, and the reference for monitoring."""

import numpy as np
import polars as pl

from obligor.model.blend import Bag, Blend
from obligor.model.plan import FeaturePlan
from obligor.model.reference import Histogram, Reference, coverage_of, days_since_a_row
from obligor.model.scorecard import Scorecard
from obligor.training.outcome import Outcome

_REFERENCE_CASES = 10_000


def _card(outcome: Outcome, blend: Blend) -> Scorecard:
    return Scorecard.of(blend, outcome.sample.database.spec.points, outcome.some_cases(blend.inputs))


def shipped_card(outcome: Outcome, blend: Blend) -> Scorecard | None:
    if outcome.sample.database.spec.model.learners != ["scorecard"]:
        return None
    return _card(outcome, blend) if len(blend.bags) == 1 else challenger_card(outcome)  # The refit was cut short.


def challenger_card(outcome: Outcome) -> Scorecard | None:
    """The card of the largest fold."""
    trial = next((trial for trial in outcome.tournament.trials if trial.candidate.learner == "scorecard"), None)
    if trial is None:
        return None
    prepared, fit = outcome.tournament.prepared[0], trial.fits[0]
    bag = Bag(encoders=prepared.encoders, members=[fit.member(prepared, 1.0)])
    return _card(outcome, Blend(bags=[bag], intercept=fit.offset))


def reference_of(outcome: Outcome, plan: FeaturePlan, log_odds: np.ndarray, features: pl.DataFrame) -> Reference:
    """Where the cases are dated, their later half stands for the population: histories lengthen as time passes."""
    cutoff = outcome.tournament.problem.people.cutoff
    cases = np.arange(len(outcome.sample.y)) if cutoff is None else np.flatnonzero(cutoff >= np.median(cutoff))
    cases = np.sort(np.random.default_rng(0).permutation(cases)[:_REFERENCE_CASES])
    matrix = outcome.tournament.problem.store.matrix([node.name for node in plan.features], cases)
    return Reference(
        score=Histogram.of(log_odds),
        features={name: Histogram.of(matrix[name], matrix.levels.get(name)) for name in matrix.row_of},
        importance=dict(features.select("feature", "importance").rows()),
        coverage={
            name: coverage_of(days)
            for name, days in days_since_a_row(outcome.sample.engine, plan.needed, cases).items()
        },
    )
