"""What a model's policy does to a set of scored cases."""

import numpy as np
import polars as pl

from obligor.engine.core import Engine
from obligor.model.policy import Policy
from obligor.validation import assessment
from obligor.validation.assessment import Scored


def policy_tables(policy: Policy, engine: Engine, cases: np.ndarray, scored: Scored) -> dict[str, pl.DataFrame]:
    """`scored` are these `cases` of the engine."""
    steps = list(policy.steps(scored.probability, engine.compute([rule.condition for rule in policy.rules], cases)))
    is_open, rows = np.ones(len(cases), bool), []
    for ground, decision, is_covered in [*steps, ("", "approve", is_open)]:
        rows.append({"decision": decision, "by": ground} | _results(scored, is_open & is_covered))
        is_open = is_open & ~is_covered
    rows.append({"decision": "all cases", "by": ""} | _results(scored, np.ones(len(cases), bool)))
    is_approved = ~np.any([is_covered for _, _, is_covered in steps], axis=0)
    return {
        "Grades": assessment.by_grade(scored, policy.grades, policy.grade_names),
        "Gains": assessment.gains(scored),
        "Cut-offs": assessment.cutoffs(scored, policy.threshold),
        "Decisions": assessment.frame(rows),
        "Segments": assessment.by_segment(scored),
        "Fairness": assessment.fairness(scored, is_approved),
    }


def _results(scored: Scored, is_in: np.ndarray) -> dict[str, float]:
    targets = scored.targets
    rates = {"share of cases": targets.mean(is_in), "bad rate": targets.mean(targets.y, is_in)}
    return {"cases": int(is_in.sum()), "bads": int(targets.y[is_in].sum())} | rates | assessment.profit(scored, is_in)
