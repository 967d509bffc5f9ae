"""Straight-line calibration in log-odds, thresholds and grades."""

import numpy as np

from obligor.spec.settings import Decision
from obligor.validation.metrics import by_score, logit, sigmoid

_GRADES = 8


def logistic_line(y: np.ndarray, log_odds: np.ndarray, weight: np.ndarray, *, pull: float = 0.0) -> tuple[float, float]:
    """The slope and intercept of the outcomes on log-odds. `pull` draws the slope toward 1 where bads are few."""
    centre = np.average(log_odds, weights=weight)
    design, weight = np.column_stack([log_odds - centre, np.ones(len(y))]), weight / weight.mean()
    prior = np.diag([pull + 1e-9, 1e-9])
    line = np.array([0.0, float(logit(np.average(y, weights=weight)))])
    for _ in range(50):
        p = sigmoid(design @ line)
        gradient = design.T @ (weight * (y - p)) - prior @ (line - [1, 0])
        step = np.linalg.solve(design.T @ (design * (weight * p * (1 - p))[:, None]) + prior, gradient)
        line += step / max(1.0, np.abs(design @ step).max() / 5)  # A full Newton step can overshoot.
        if np.abs(step).max() < 1e-10:
            break
    return float(line[0]), float(line[1] - line[0] * centre)


def shift_to(rate: float, log_odds: np.ndarray, weight: np.ndarray) -> float:
    """What to add to the log-odds so that the probabilities average `rate`."""
    low, high = -50.0, 50.0
    for _ in range(45):
        middle = (low + high) / 2
        low, high = (middle, high) if np.average(sigmoid(log_odds + middle), weights=weight) < rate else (low, middle)
    return low


def youden(y: np.ndarray, score: np.ndarray, weight: np.ndarray | None = None) -> tuple[float, float]:
    """The highest threshold with the greatest TPR - FPR, flagging scores at or above it, and that J."""
    scores, bads, goods = by_score(y, score, weight)
    j = np.cumsum(bads) / bads.sum() - np.cumsum(goods) / goods.sum()
    return float(scores[j.argmax()]), float(j.max())


def choose_threshold(rule: Decision, y: np.ndarray, probability: np.ndarray, weight: np.ndarray) -> tuple[float, str]:
    """The probability from which to decline, and how it was chosen."""
    scores, bads, goods = by_score(y, probability, weight)
    if rule.approval_rate:
        approved = 1 - np.cumsum(bads + goods) / weight.sum()
        return float(scores[np.abs(approved - rule.approval_rate).argmin()]), f"approves {rule.approval_rate:.0%}"
    if rule.loss_per_bad:
        saved = np.cumsum(bads * rule.loss_per_bad - goods * rule.gain_per_good)
        return float(scores[saved.argmax()]) if saved.max() > 0 else 1.0, "minimises cost"
    return youden(y, probability, weight)[0], "maximises Youden's J"


def grade_edges(probability: np.ndarray) -> list[float]:
    """Probabilities that part the grades: evenly spaced in log-odds over the bulk of the cases, to two digits."""
    low, high = np.quantile(probability, [0.06, 0.96]).clip(1e-6, 1 - 1e-6)
    edges = sigmoid(np.linspace(logit(low), logit(high), _GRADES - 1))
    return sorted({float(f"{edge:.2g}") for edge in edges} - {1.0})


def grade_of(probability: np.ndarray, edges: list[float]) -> np.ndarray:
    return np.array(list("ABCDEFGHIJKLMNOPQRSTUVWXYZ"))[np.searchsorted(edges, probability, "right")]
