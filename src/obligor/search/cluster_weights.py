"""Cases that share a history and a cutoff, such as all of one customer's products in one week.

Where such a crowd also shares its fate, its cases are worth far fewer than their number. A learner that takes them
as independent memorises the largest crowds.
"""

import numpy as np

from obligor.engine.links import numbered
from obligor.search.problem import Problem
from obligor.spec import CASES

_HARMLESS = 3.0  # The design effect below which crowds are left alone.
_FEWEST_CROWDS = 200  # With fewer they are segments, such as regions, and there is enough of each to learn from.
_LEAST_WEIGHT = 0.03


def cluster_weights(problem: Problem, train: np.ndarray) -> np.ndarray:
    """A weight for every case: for the training cases, one over their crowd's design effect."""
    view, residual = problem.store.engine.view, problem.y[train] - problem.y[train].mean()
    weights, worst = np.ones(len(problem.y)), _HARMLESS
    for table in problem.spec.children(CASES):
        keys = view.groups(view.cases(train), table)
        crowd, firsts = numbered(
            np.where(keys < 0, -1 - np.arange(len(train)), keys * len(view.clock.now) + view.clock.moment[train])
        )
        effect = (np.bincount(crowd, residual) ** 2).sum() / (residual @ residual)
        if effect > worst and len(firsts) >= _FEWEST_CROWDS:
            others = np.bincount(crowd)[crowd] - 1
            correlation = min((effect - 1) / others.mean(), 1.0)
            weights[train], worst = np.maximum(1 / (1 + others * correlation), _LEAST_WEIGHT), effect
    return weights
