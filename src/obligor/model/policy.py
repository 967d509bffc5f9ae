"""From probabilities to decisions: the cut-off and the grades."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from obligor.spec.settings import Decision
from obligor.validation.metrics import by_score, logit
from obligor.validation.targets import Targets

_GRADES = 8


@dataclass(frozen=True)
class Scale:
    threshold: float
    """The probability from which to decline."""
    rule: str
    grades: list[float]

    @classmethod
    def of(cls, decision: Decision, targets: Targets, log_odds: np.ndarray, shift: float) -> Scale:
        """`shift` is the part of the log-odds that is due to a stated base rate."""
        # A cost gives the probability at which approving breaks even, which a stated base rate does not move.
        threshold, rule = choose_threshold(decision, targets, expit(log_odds - shift * bool(decision.loss_per_bad)))
        return cls(threshold, rule, grade_edges(expit(log_odds), targets.weight))


def youden(y: np.ndarray, score: np.ndarray, weight: np.ndarray | None = None) -> tuple[float, float]:
    """The highest threshold with the greatest TPR - FPR, flagging scores at or above it, and that J."""
    scores, bads, goods = by_score(y, score, weight)
    j = np.cumsum(bads) / bads.sum() - np.cumsum(goods) / goods.sum()
    return float(scores[j.argmax()]), float(j.max())


def choose_threshold(rule: Decision, targets: Targets, probability: np.ndarray) -> tuple[float, str]:
    """The probability from which to decline, and how it was chosen."""
    scores, bads, goods = by_score(targets.y, probability, targets.weight)
    if rule.approval_rate:
        approved = 1 - np.cumsum(bads + goods) / targets.weight.sum()
        return float(scores[np.abs(approved - rule.approval_rate).argmin()]), f"approves {rule.approval_rate:.0%}"
    if rule.loss_per_bad:
        saved = np.cumsum(bads * rule.loss_per_bad - goods * rule.gain_per_good)
        return float(scores[saved.argmax()]) if saved.max() > 0 else 1.0, "minimises cost"
    return youden(targets.y, probability, targets.weight)[0], "maximises Youden's J"


def grade_edges(probability: np.ndarray, weight: np.ndarray) -> list[float]:
    """Probabilities that part the grades: evenly spaced in log-odds over the bulk of the cases, to two digits."""
    low, high = np.quantile(probability, [0.06, 0.96], weights=weight, method="inverted_cdf").clip(1e-6, 1 - 1e-6)
    edges = expit(np.linspace(logit(low), logit(high), _GRADES - 1))
    return sorted({float(f"{edge:.2g}") for edge in edges} - {1.0})
