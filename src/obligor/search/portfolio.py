"""Good settings to try, cheap and varied ones first, scaled to the data and the budget."""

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
    top: float = 1.0
    """The share of the features to take, strongest first."""
    subset: float = 1.0
    """The share of those to keep at random."""
    recent: float = 1.0
    """The share of the training cases to take, latest first."""
    is_starter: bool = False
    """One of the small, diverse blend that is fitted before validation has any say."""


@dataclass(frozen=True)
class Shape:
    rows: int
    bads: int
    features: int
    has_time: bool
    learning_rate: float
    affords_network: bool = False
    """Whether the default portfolio is to try one."""
    customers_recur: bool = False

    @classmethod
    def of(cls, problem: Problem, prepared: Prepared, planner: BudgetPlanner) -> Shape:
        """From the largest validation fold."""
        train = problem.targets[prepared.train]
        rows, recur = min(len(train), problem.most_rows), len(np.unique(train.entity)) < 0.9 * len(train)
        rate = planner.learning_rate(len(problem.candidates))
        return cls(
            rows,
            min(train.rarer, rows // 3),
            len(prepared.ranked),
            train.cutoff is not None,
            rate,
            planner.affords_network,
            recur,
        )

    @property
    def leaf(self) -> int:
        """Rows that hold a few cases of the rarer class."""
        return int(np.clip(6 * self.rows / max(self.bads, 1), 5, max(self.rows / 40, 5)))

    @property
    def columns(self) -> float:
        return float(np.clip(3 / np.sqrt(self.features), 0.1, 0.6))

    @property
    def leaves(self) -> int:
        return int(np.clip(np.sqrt(self.bads) / 4, 4, 48))


def portfolio(shape: Shape, rules: Modelling) -> list[Candidate]:
    learners, monotone = rules.learners, bool(rules.monotone)
    pace, leaf, leaves, columns = shape.learning_rate, shape.leaf, shape.leaves, shape.columns
    depth = int(np.clip(round(np.log2(leaves) + 1.4), 4, 7))
    light = {"learning_rate": pace, "num_leaves": leaves, "min_data_in_leaf": leaf, "feature_fraction": columns}
    light |= {"bagging_fraction": 0.7, "lambda_l2": 20.0, "max_bin": 255 if shape.features < 40 else 63}
    extra = light | {"num_leaves": 2 * leaves, "feature_fraction": min(1.5 * columns, 0.8), "lambda_l2": 10.0}
    forest = {
        "min_data_in_leaf": max(leaf // 6, 2),
        "feature_fraction_bynode": min(1.5 * columns, 0.6),
        "trees": 80,
        "max_bin": 31,
    }
    cat = {"learning_rate": min(1.5 * pace, 0.15), "depth": depth, "l2_leaf_reg": 20, "rsm": columns}
    xg = {"learning_rate": pace, "max_depth": depth - 1, "min_child_weight": 5, "subsample": 0.7, "reg_lambda": 30}
    xg |= {"colsample_bynode": columns}
    deep = {
        "num_leaves": 6 * leaves,
        "min_data_in_leaf": max(leaf // 4, 3),
        "feature_fraction": columns / 2,
        "lambda_l2": 5.0,
    }
    narrow = min(1.0, max(0.3, 30 / shape.features))
    every = [
        Candidate("lightgbm", "lightgbm", light, is_starter=True),
        Candidate("logistic", "logistic", {"bent": 40}, 0.7, is_starter=True),
        Candidate("lightgbm_extra", "lightgbm_extra", extra, 1.5, is_starter=True),
        Candidate("mlp", "mlp", {}, 1.0),
        Candidate("extra_trees", "extra_trees", forest, 2.0),
        Candidate("catboost", "catboost", cat, 2.5),
        Candidate("lightgbm_shallow", "lightgbm", light | {"num_leaves": 3, "learning_rate": 1.5 * pace}, 1.5),
        Candidate("lightgbm_deep", "lightgbm", light | deep, 2.0),
        Candidate("logistic_narrow", "logistic", {"bent": 100}, 0.5, top=narrow),
        Candidate("random_forest", "random_forest", forest | {"feature_fraction_bynode": columns / 2}, 3.0),
        Candidate("xgboost", "xgboost", xg, 2.0),
        Candidate("mlp_wide", "mlp", {"width": 192, "penalty": 0.5, "learning_rate": 0.002}, 2.0, top=narrow),
        Candidate("lightgbm_recent", "lightgbm_extra", extra, 1.0, recent=0.6),
        Candidate("lightgbm_narrow", "lightgbm_extra", extra | {"feature_fraction": 0.5}, 1.0, top=narrow),
        Candidate("lightgbm_subset", "lightgbm", light, 0.8, subset=0.6),
        Candidate("catboost_deep", "catboost", cat | {"depth": depth + 2, "learning_rate": pace}, 6.0),
        Candidate("svm", "svm", {}, 0.7),
        Candidate("dart", "dart", light | {"learning_rate": 0.15, "drop_rate": 0.05}, 4.0),
    ]
    if learners is not None or (shape.affords_network and has_neural_extra()):
        every += _networks(shape)[: None if learners else 1]
    chosen = [
        candidate
        for candidate in every
        if (learners is None or candidate.learner in learners)
        and (shape.has_time or candidate.recent == 1)
        and (LEARNERS[candidate.learner].can_be_monotone or not monotone)
    ]
    if learners is None:
        return chosen
    chosen += [Candidate("scorecard", "scorecard", cost=0.5)] * ("scorecard" in learners)
    # Each learner that the user named gets its turn before any gets a second. Networks share what time is left.
    chosen.sort(key=lambda candidate: LEARNERS[candidate.learner].is_neural)
    firsts = {candidate.learner: candidate for candidate in reversed(chosen)}
    return sorted(chosen, key=lambda candidate: candidate is not firsts[candidate.learner])


def _networks(shape: Shape) -> list[Candidate]:
    """A weak feature costs a network time and accuracy, so each takes only the strongest."""

    def network(learner: str, cost: float, features: int) -> Candidate:
        return Candidate(learner, learner, cost=cost, top=min(1.0, features / shape.features))

    return [
        network("tabm", 12.0, 80),
        network("node", 8.0, 80),
        network("gru", 8.0, 60),
        network("transformer", 15.0, 60),
        network("tabnet", 15.0, 60),
        network("tabnet_raw", 12.0, 60),
    ]
