"""The blend that ships, on its final scale."""

from dataclasses import dataclass

import numpy as np

from obligor.model.blend import Blend
from obligor.model.scorecard import Scorecard
from obligor.search.blending import calibrate
from obligor.training.keepsakes import shipped_card
from obligor.training.outcome import Outcome
from obligor.validation.calibration import shift_to
from obligor.validation.metrics import logit, sigmoid

_EVEN_AT_BADS = 50  # With this many bads, the hold-out counts as much as the folds.


@dataclass
class Shipment:
    blend: Blend
    card: Scorecard | None
    threshold: float
    usual: np.ndarray
    """Log-odds such as it gives to the training population."""
    shift: float
    """What was added to the log-odds to reach a stated base rate."""


def ship(outcome: Outcome, held_out: np.ndarray, threshold: float) -> Shipment:
    in_folds, rate = outcome.out_of_fold, outcome.sample.database.spec.model.base_rate
    slope, intercept = _latest_line(outcome, held_out)
    usual = np.concatenate([in_folds, held_out]) if outcome.refitted_log_odds is None else outcome.refitted_log_odds
    shift = shift_to(rate, slope * in_folds + intercept, outcome.tournament.outcomes.weight) if rate else 0.0
    intercept += shift
    blend, usual = (outcome.refitted or outcome.measured).rescaled(slope, intercept), slope * usual + intercept
    if card := shipped_card(outcome, blend):
        blend = card.as_blend()
        usual = blend.log_odds(outcome.some_cases(blend.inputs))
    return Shipment(blend, card, _shipped_threshold(outcome, threshold, usual, slope, intercept), usual, shift)


def _latest_line(outcome: Outcome, held_out: np.ndarray) -> tuple[float, float]:
    """Forward folds calibrate on small, old models. Once measured, the hold-out corrects that for a refitted model."""
    if outcome.refitted is None or outcome.split.scheme != "forward" or not len(held_out):
        return 1.0, 0.0
    latest = outcome.tournament.problem.outcomes[outcome.split.holdout]
    slope, intercept = calibrate(held_out, latest)
    trust = (bads := min(latest.y.sum(), (1 - latest.y).sum())) / (bads + _EVEN_AT_BADS)
    return float(1 + trust * (slope - 1)), float(trust * intercept)


def _shipped_threshold(outcome: Outcome, threshold: float, usual: np.ndarray, slope: float, intercept: float) -> float:
    """The folds' threshold, on the shipped model's scale."""
    spec = outcome.sample.database.spec
    if spec.decision.approval_rate and not np.ptp(outcome.sample.weight):
        return float(sigmoid(np.quantile(usual, spec.decision.approval_rate)))
    if spec.decision.loss_per_bad:  # A probability at which approving breaks even, whatever the base rate.
        return threshold
    return float(sigmoid(slope * logit(threshold) + intercept))
