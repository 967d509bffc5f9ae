"""The straight line in log-odds that makes scores probabilities."""

import numpy as np
from scipy.special import expit

from obligor.validation.recency import recency_weights
from obligor.validation.regression import logistic_line, shift_to
from obligor.validation.targets import Targets

_LEAST_SLOPE = 0.05  # A falling line would turn the ranking over.


def rising_line(log_odds: np.ndarray, targets: Targets) -> tuple[float, float]:
    """The slope and intercept that fit all these cases."""
    slope, intercept = logistic_line(targets.y, log_odds, targets.weight, pull=2.0)
    if slope >= _LEAST_SLOPE:
        return slope, intercept
    return _LEAST_SLOPE, shift_to(targets.mean(targets.y), _LEAST_SLOPE * log_odds, targets.weight)


def calibrate(log_odds: np.ndarray, targets: Targets) -> tuple[float, float]:
    """The slope that fits all these cases, and the intercept that fits the recent ones."""
    slope, intercept = rising_line(log_odds, targets)
    weight = recency_weights(targets, slope * log_odds + intercept)
    # The overall level counts as one more case, so that a recent period with no bads cannot give a probability of 0.
    prior = weight @ weight / weight.sum()
    rate = (weight @ targets.y + prior * targets.mean(expit(slope * log_odds + intercept))) / (weight.sum() + prior)
    return slope, shift_to(float(rate), slope * log_odds, weight)


def ranked_as(log_odds: np.ndarray, unseen: np.ndarray) -> np.ndarray:
    """The same values, dealt out to the cases in the order of other scores that had not seen their outcomes.

    That keeps a model's own distribution of scores, and takes away what it remembers of its training cases.
    """
    ranked, known = np.full(len(log_odds), np.nan), np.flatnonzero(~np.isnan(unseen + log_odds))
    known = np.random.default_rng(0).permutation(
        known
    )  # Ties must not follow the file, which may be sorted by outcome.
    ranked[known[np.argsort(unseen[known], kind="stable")]] = np.sort(log_odds[known])
    return ranked
