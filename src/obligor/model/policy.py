"""From probabilities to decisions: the cut-off, the refer band, the rules and the grades."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from obligor.engine.core import Matrix
from obligor.errors import SpecError
from obligor.features.rules import Rule
from obligor.model.flags import Flag
from obligor.spec import Spec
from obligor.spec.settings import Decision, Points
from obligor.validation.metrics import by_score, grade_of, logit
from obligor.validation.targets import Targets

PLACEHOLDER = "maximises Youden's J"
_GRADES = 8


@dataclass(frozen=True)
class Policy:
    spec: Spec
    rules: Sequence[Rule]
    threshold: float
    """The probability from which to decline."""
    grades: list[float]
    """The probabilities at which each grade after the first begins."""

    @property
    def refer_from(self) -> float:
        decision = self.spec.decision
        return _stated(decision.refer_from, decision.refer_below_points, self.spec.points) or self.threshold

    @property
    def grade_names(self) -> list[str]:
        """Empty where the grades are lettered."""
        return list(self.spec.grades)

    def grade(self, probability: np.ndarray) -> np.ndarray:
        return grade_of(probability, self.grades, self.grade_names)

    def steps(self, probability: np.ndarray, matrix: Matrix) -> Iterator[tuple[str, str, np.ndarray]]:
        """Each ground for not approving, its decision, and the cases that it covers. The first that holds decides."""
        for rule in (rule for rule in self.rules if rule.decision == "decline"):
            yield f"rule: {rule.name}", "decline", rule.holds(matrix)
        yield "the cut-off", "decline", probability >= self.threshold
        for rule in (rule for rule in self.rules if rule.decision == "refer"):
            yield f"rule: {rule.name}", "refer", rule.holds(matrix)
        for rule in self.rules:
            yield f"rule cannot be checked: {rule.name}", "refer", rule.is_unknown(matrix)
        if self.refer_from < self.threshold:
            yield "the refer band", "refer", probability >= self.refer_from

    def decide(self, probability: np.ndarray, matrix: Matrix, is_in_doubt: np.ndarray) -> np.ndarray:
        _, decisions, cases = zip(*self.steps(probability, matrix), strict=True)
        return np.select([*cases, is_in_doubt], [*decisions, "refer"], "approve")

    def with_flags(self, flags: Mapping[int, list[Flag]], matrix: Matrix) -> Mapping[int, list[Flag]]:
        """These flags, after those of the rules that hold for a case or cannot be checked."""
        found: dict[int, list[Flag]] = {}
        for rule in self.rules:
            for kind, cases in (("rule", rule.holds(matrix)), ("rule cannot be checked", rule.is_unknown(matrix))):
                for case in np.flatnonzero(cases).tolist():
                    found.setdefault(case, []).append(Flag(kind, rule.name))
        return {case: [*found.get(case, ()), *flags.get(case, ())] for case in sorted({*found, *flags})}


@dataclass(frozen=True)
class Scale:
    threshold: float
    rule: str
    """How the threshold was chosen."""
    grades: list[float]

    @classmethod
    def of(cls, spec: Spec, targets: Targets, log_odds: np.ndarray, shift: float) -> Scale:
        """`shift` is the part of the log-odds that is due to a stated base rate."""
        decision = spec.decision
        if threshold := _stated(decision.decline_from, decision.decline_below_points, spec.points):
            rule = "is set in the spec"
        else:
            # Profit gives the probability at which approving breaks even, which a stated base rate does not move.
            is_by_profit = targets.profit is not None and not decision.approval_rate
            threshold, rule = choose_threshold(decision, targets, expit(log_odds - shift * is_by_profit))
        if (refer_from := _stated(decision.refer_from, decision.refer_below_points, spec.points) or 0) >= threshold:
            raise SpecError(
                f"decision: the refer band begins at a probability of {refer_from:.3g}, but cases are declined from "
                f"{threshold:.3g}, which {rule}; begin the band at a lower risk, or state the cut-off"
            )
        return cls(threshold, rule, [*spec.grades.values()][:-1] if spec.grades else grade_edges(log_odds, targets))


def _stated(probability: float | None, points: int | None, scale: Points) -> float | None:
    """A score is rounded to whole points, so a cut-off in points lies half a point below them."""
    return probability if points is None else float(expit((scale.offset - points + 0.5) / scale.factor)) or math.ulp(0)


def youden(y: np.ndarray, score: np.ndarray, weight: np.ndarray | None = None) -> tuple[float, float]:
    """The highest threshold with the greatest TPR - FPR, flagging scores at or above it, and that J."""
    scores, bads, goods = by_score(y, score, weight)
    j = np.cumsum(bads) / bads.sum() - np.cumsum(goods) / goods.sum()
    return float(scores[j.argmax()]), float(j.max())


def choose_threshold(rule: Decision, targets: Targets, probability: np.ndarray) -> tuple[float, str]:
    """The probability from which to decline, and how it was chosen."""
    if rule.approval_rate:
        scores, bads, goods = by_score(targets.y, probability, targets.weight)
        approved = 1 - np.cumsum(bads + goods) / targets.weight.sum()
        return float(scores[np.abs(approved - rule.approval_rate).argmin()]), f"approves {rule.approval_rate:.0%}"
    if targets.profit is not None:
        scores, bads, goods = by_score(targets.y, probability, targets.weight * targets.profit)
        saved = -np.cumsum(bads + goods)
        words = "maximises profit" if rule.profit else "minimises cost"
        return float(scores[saved.argmax()]) if saved.max() > 0 else 1.0, words
    return youden(targets.y, probability, targets.weight)[0], PLACEHOLDER


def grade_edges(log_odds: np.ndarray, targets: Targets) -> list[float]:
    """Probabilities that part the grades: evenly spaced in log-odds over the bulk of the cases, to two digits."""
    ends = np.quantile(expit(log_odds), [0.06, 0.96], weights=targets.weight, method="inverted_cdf")
    low, high = logit(ends.clip(1e-6, 1 - 1e-6))
    edges = expit(np.linspace(low, high, _GRADES - 1))
    return sorted({float(f"{edge:.2g}") for edge in edges} - {1.0})
