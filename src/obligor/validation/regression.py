"""Penalised logistic regression, for the linear learners and for calibration.

scikit-learn's solver takes no offset and no penalty for each weight, and importing it would cost a short fit a second.
"""

from collections.abc import Callable

import numpy as np
from scipy.special import expit

from obligor.validation.metrics import logit

type Loss = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray, np.ndarray]]
_MOST_STEPS = 60


def logistic_loss(y: np.ndarray, margin: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each row's loss, and its first and second derivatives."""
    probability = expit(margin).clip(1e-12, 1 - 1e-12)
    return np.logaddexp(0, margin) - y * margin, probability - y, probability * (1 - probability)


def regress(
    x: np.ndarray,
    y: np.ndarray,
    weight: np.ndarray,
    penalty: np.ndarray,
    start: np.ndarray,
    *,
    offset: np.ndarray | float = 0.0,
    loss: Loss = logistic_loss,
    tolerance: float = 1e-12,
    is_past_deadline: Callable[[], bool] = lambda: False,
) -> np.ndarray:
    """The coefficients, by Newton's method from `start`. It works in the precision of `x`."""

    def at(coefficients: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        losses, slopes, bends = loss(y, (x @ coefficients.astype(x.dtype)).astype(float) + offset)
        return weight @ losses + penalty @ coefficients**2 / 2, slopes * weight, bends * weight

    coefficients, (total, slopes, bends) = start, at(start)
    for number in range(_MOST_STEPS):
        if number % 3 == 0 or len(start) < 20:  # With many columns the curvature is costly, and it changes slowly.
            scaled = x * np.sqrt(bends, dtype=x.dtype)[:, None]
            curvature = scaled.T @ scaled + np.diag(penalty + 1e-9)
        gradient = slopes.astype(x.dtype) @ x + penalty * coefficients
        step = np.linalg.solve(curvature, gradient)
        if gradient @ step < tolerance or (number and is_past_deadline()):
            break
        while (tried := at(coefficients - step))[0] > total and np.abs(step).max() > 1e-6:
            step /= 2
        coefficients, (total, slopes, bends) = coefficients - step, tried
    return coefficients


def logistic_line(y: np.ndarray, log_odds: np.ndarray, weight: np.ndarray, *, pull: float = 0.0) -> tuple[float, float]:
    """The slope and intercept of the outcomes on log-odds. `pull` draws the slope toward 1 where bads are few."""
    centre = np.average(log_odds, weights=weight)
    design = np.column_stack([log_odds - centre, np.ones(len(y))])
    start = np.array([-1.0, float(logit(np.average(y, weights=weight)))])
    extra, level = regress(design, y, weight / weight.mean(), np.array([pull, 0]), start, offset=design[:, 0])
    return float(1 + extra), float(level - (1 + extra) * centre)


def shift_to(rate: float, log_odds: np.ndarray, weight: np.ndarray) -> float:
    """What to add to the log-odds so that the probabilities average `rate`."""
    start, ones = logit(rate)[None] - np.average(log_odds, weights=weight), np.ones((len(weight), 1))
    return float(
        regress(ones, np.full(len(weight), rate), weight / weight.mean(), np.zeros(1), start, offset=log_odds)[0]
    )
