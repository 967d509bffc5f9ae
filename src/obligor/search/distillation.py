"""One small booster that imitates the blend. It needs few features, and no PyTorch."""

import numpy as np
from scipy.special import expit

from obligor.learners import LEARNERS
from obligor.learners.protocol import Data, Task
from obligor.search.members import Trained, constraints, view_of
from obligor.search.portfolio import Candidate
from obligor.search.preparation import Prepared
from obligor.search.problem import Problem

_FEATURES, _ROUNDS = 60, 250
_MOST_ROWS = 50_000
_SECONDS_A_CASE = 4e-5  # On one core, with room to spare.
# The blend's probabilities are the labels. They hold far less noise than outcomes, so small leaves are safe.
_SETTINGS = {"objective": "cross_entropy", "learning_rate": 0.06, "num_leaves": 15, "min_data_in_leaf": 10}
_SETTINGS |= {"feature_fraction": 0.5, "bagging_fraction": 0.8, "lambda_l2": 5.0}
STUDENT = Candidate("distilled", "lightgbm", _SETTINGS, most_features=_FEATURES)


def distil(
    problem: Problem, prepared: Prepared, teachers: list[tuple[Trained, float]], intercept: float, threads: int
) -> Trained:
    """The teachers score their own training cases, of which none is encoded with its own label."""
    at = np.sort(np.random.default_rng(problem.seed).permutation(len(prepared.train))[:_MOST_ROWS])
    values, weight = prepared.values[:, at], prepared.weight[at]
    taught = sum((share * teacher.log_odds(values) for teacher, share in teachers), np.full(len(at), intercept))
    rows = view_of(prepared, STUDENT)
    data = Data(values[rows].T, expit(taught), weight / weight.mean())
    task = Task(data, None, _ROUNDS, STUDENT.settings, constraints(problem, prepared, rows), problem.seed, threads)
    return Trained(STUDENT, LEARNERS[STUDENT.learner].fit(task), rows, 0.0, len(at), 0.0)


def distilling_seconds(cases: int, teaching: float, has_student: bool) -> float:
    """For one teacher that takes `teaching` seconds to score a case, and perhaps for the student too."""
    return min(cases, _MOST_ROWS) * (_SECONDS_A_CASE * has_student + teaching) + 0.2 * has_student
