"""The candidates to try: a small, diverse blend first, then one or two of each other kind of learner."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from obligor.learners import LEARNERS, has_neural_extra
from obligor.search.planner import BudgetPlanner
from obligor.search.preparation import Prepared
from obligor.search.problem import Problem
from obligor.spec.modelling import Modelling


@dataclass(frozen=True)
class Candidate:
    name: str
    learner: str
    settings: dict[str, Any] = field(default_factory=dict)
    cost: float = 1.0
    """Its expected time, relative to the first candidate's."""
    most_features: int | None = None
    """It takes only this many, strongest first."""
    recent: float = 1.0
    """The share of the training cases to take, latest first."""
    is_starter: bool = False
    """It is fitted in the bags whatever validation says, unless it is hopeless."""


@dataclass(frozen=True)
class Shape:
    """What the settings are scaled to."""

    rows: int
    bads: int
    """Cases of the rarer class, counting those that share their fate as fewer."""
    features: int
    has_time: bool
    learning_rate: float
    affords_network: bool = False
    cases_per_customer: float = 1.0

    @classmethod
    def of(cls, problem: Problem, prepared: Prepared, planner: BudgetPlanner, cases_per_customer: float) -> Shape:
        """From the largest validation fold."""
        rows, cutoff = min(len(prepared.train), problem.most_rows), problem.targets.cutoff
        has_time = cutoff is not None and len(np.unique(cutoff[prepared.train])) > 1
        rate = planner.learning_rate(len(problem.candidates))
        return cls(
            rows,
            min(prepared.bads, rows // 3),
            len(prepared.ranked),
            has_time,
            rate,
            planner.affords_network,
            cases_per_customer,
        )


def portfolio(shape: Shape, rules: Modelling) -> list[Candidate]:
    chosen = [
        candidate
        for candidate in _every_candidate(shape)
        if (shape.has_time or candidate.recent == 1)
        and (LEARNERS[candidate.learner].can_be_monotone or not rules.monotone)
    ]
    if rules.learners is None:
        optional = {"tabm": shape.affords_network and has_neural_extra()}
        return [each for each in chosen if optional.get(each.learner, LEARNERS[each.learner].is_default)]
    # Each learner that the user named gets its turn before any gets a second. Networks share what time is left.
    chosen = [candidate for candidate in chosen if candidate.learner in rules.learners]
    firsts = {candidate.learner: candidate for candidate in reversed(chosen)}
    return sorted(chosen, key=lambda each: (each is not firsts[each.learner], LEARNERS[each.learner].is_neural))


def _every_candidate(shape: Shape) -> list[Candidate]:
    rate, leaves = shape.learning_rate, int(np.clip(np.sqrt(shape.bads) / 4, 4, 48))
    # A leaf should hold a few cases of the rarer class.
    leaf = int(np.clip(6 * shape.rows / max(shape.bads, 1), 5, max(shape.rows / 40, 5)))
    columns = float(np.clip(3 / np.sqrt(shape.features), 0.1, 0.6))
    depth = int(np.clip(round(np.log2(leaves) + 1.4), 4, 7))
    light = {"learning_rate": rate, "num_leaves": leaves, "min_data_in_leaf": leaf, "feature_fraction": columns}
    light |= {"bagging_fraction": 0.7, "lambda_l2": 20.0, "max_bin": 255 if shape.features < 40 else 63}
    extra = light | {"num_leaves": 2 * leaves, "feature_fraction": min(1.5 * columns, 0.8), "lambda_l2": 10.0}
    shallow = extra | {"num_leaves": max(3, leaves // 4), "learning_rate": min(2.2 * rate, 0.2)}
    # A forest whose leaves hold one customer would score returning customers unlike any of its unseen cases.
    forest_leaf = round(max(leaf // 2, 2) * min(shape.cases_per_customer, 10))
    forest = {"min_data_in_leaf": forest_leaf, "feature_fraction_bynode": min(1.5 * columns, 0.6)}
    forest |= {"trees": 80, "max_bin": 31}
    cat = {"learning_rate": min(1.5 * rate, 0.15), "depth": depth, "l2_leaf_reg": 20, "rsm": columns}
    # With several Newton steps, the penalty still guides the splits but no longer flattens a small, clear leaf.
    cat |= {"border_count": light["max_bin"], "leaf_estimation_iterations": 10}
    xg = {"learning_rate": rate, "max_depth": depth - 1, "min_child_weight": 5, "subsample": 0.7, "reg_lambda": 30}
    xg |= {"colsample_bynode": columns, "max_bin": 256}
    return [
        Candidate("lightgbm", "lightgbm", light, is_starter=True),
        Candidate("lightgbm_extra_shallow", "lightgbm_extra", shallow, 0.8, is_starter=True),
        Candidate("mlp", "mlp", {}, 1.2, most_features=150, is_starter=True),
        Candidate("logistic", "logistic", {"bent": 40}, 0.8, most_features=200, is_starter=True),
        Candidate("catboost", "catboost", cat, 2.2),
        Candidate("lightgbm_extra", "lightgbm_extra", extra, 1.5),
        Candidate("lightgbm_narrow", "lightgbm", light | {"feature_fraction": 0.25}, 0.7, most_features=40),
        Candidate("tabm", "tabm", cost=6.0, most_features=60),
        Candidate("mlp_wide", "mlp", {"width": 192, "penalty": 0.5, "learning_rate": 0.002}, 1.8, most_features=50),
        Candidate("lightgbm_recent", "lightgbm_extra", shallow, 0.6, recent=0.6),
        Candidate("extra_trees", "extra_trees", forest, 2.0),
        Candidate("xgboost", "xgboost", xg, 2.0),
        Candidate("random_forest", "random_forest", forest | {"feature_fraction_bynode": columns / 2}, 3.0),
        Candidate("svm", "svm", {}, 0.7),
        Candidate("dart", "dart", light | {"learning_rate": 0.15, "drop_rate": 0.05}, 4.0),
        Candidate("scorecard", "scorecard", cost=0.5),
        Candidate("gam", "gam", {"booster": light}, 3.0),
        # A weak feature costs a network time and accuracy, so each takes only the strongest.
        Candidate("node", "node", cost=8.0, most_features=80),
        Candidate("gru", "gru", cost=8.0, most_features=60),
        Candidate("transformer", "transformer", cost=15.0, most_features=60),
        Candidate("tabnet", "tabnet", cost=15.0, most_features=60),
        Candidate("tabnet_raw", "tabnet_raw", cost=12.0, most_features=60),
    ]
