"""Whether a model of older cases does worse on the hold-out than one of recent cases."""

import numpy as np

from obligor.learners import LEARNERS
from obligor.learners.protocol import Data, Task
from obligor.search.preparation import Prepared
from obligor.search.problem import Problem
from obligor.validation.assessment import without_nan
from obligor.validation.folds import Split
from obligor.validation.metrics import Stability, auroc, ginis_by
from obligor.validation.targets import downsample
from obligor.validation.uncertainty import estimate_auroc

_ROWS, _FEATURES = 6000, 60
_SETTINGS = {"num_leaves": 6, "feature_fraction": 0.4, "lambda_l2": 20, "bin_construct_sample_cnt": 1000}


def ageing(problem: Problem, prepared: Prepared, parts: Split) -> dict[str, float | None] | None:
    """Fit one quick model on each half of the prepared cases, and judge both on the hold-out."""
    train, rows = problem.targets[prepared.train], prepared.ranked[:_FEATURES]
    if not parts.is_out_of_time or train.cutoff is None:
        return None
    is_old = train.cutoff < max(np.median(train.cutoff), np.unique(train.cutoff)[:2][-1])
    halves = [np.flatnonzero(is_old), np.flatnonzero(~is_old)]
    if not all(train.has_both(half, 10) for half in halves):
        return None
    cases = parts.holdout[downsample(problem.y[parts.holdout], _ROWS, 0)[0]]
    x, later, scores = prepared.encode(problem, cases)[rows].T, problem.targets[cases], []
    for half in halves:
        at = half[downsample(train.y[half], min(_ROWS, *map(len, halves)), 0)[0]]
        data = Data(prepared.values[rows][:, at].T, train.y[at], np.ones(len(at)))
        scores.append(LEARNERS["lightgbm"].fit(Task(data, size=60, settings=_SETTINGS)).predict(x))
    old, recent = scores
    lead = estimate_auroc(later.y, recent, minus=old)
    # The recent model's periods, then the old one's, stand for one model as it ages.
    joined = np.concatenate([ginis_by(later.period, later.y, score) for score in (recent, old)])
    figures = {"old_auroc": auroc(later.y, old), "recent_auroc": auroc(later.y, recent), "p_value": lead.p_value}
    return without_nan(figures | {"joined_stability": Stability.of(joined).score})
