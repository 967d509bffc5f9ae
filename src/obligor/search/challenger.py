"""A glass box beside a default fit's blend, which shows what the black box buys."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from obligor.encoders.bins import Binned
from obligor.execution.progress import step
from obligor.learners import LEARNERS
from obligor.learners.gam import Gam
from obligor.learners.protocol import Data, Task
from obligor.model.blend import Bag, Blend, Member, encode
from obligor.model.scorecard import Scorecard
from obligor.search.characteristics import as_known_then, card_of, card_settings, characteristics
from obligor.search.cluster_weights import cluster_weights
from obligor.search.planner import BudgetPlanner
from obligor.search.preparation import Prepared
from obligor.search.problem import Problem
from obligor.search.result import Chosen
from obligor.spec.settings import ScorecardRules
from obligor.validation.folds import Fold, Split
from obligor.validation.metrics import auroc
from obligor.validation.uncertainty import estimate_auroc

_MOST_ROWS = 40_000
_SECONDS, _SECONDS_A_CASE = 0.5, 2.5e-5  # On one core, with room to spare.


def glass_box(
    problem: Problem,
    split: Split,
    chosen: Chosen,
    intercept: float,
    backtest: dict[Fold, Prepared],
    planner: BudgetPlanner,
) -> Scorecard | None:
    """Tables that imitate the backtested blend on its training cases, if the search has left time for them."""
    if problem.spec.model.learners or problem.earlier or not planner.budget.is_binding or not len(split.holdout):
        return None
    learned = np.unique(np.concatenate([each.train for each in backtest.values()]))
    cases = np.sort(np.random.default_rng(problem.seed).permutation(learned)[:_MOST_ROWS])
    a_case = _SECONDS_A_CASE + len(backtest) * sum(trial.scoring for trial, _ in chosen)
    if planner.spare > _SECONDS + a_case * len(cases) + len(problem.y) / 500_000 and problem.targets.has_both(cases):
        step("Fitting a glass box as a challenger")
        with suppress(KeyboardInterrupt):  # The blend is finished, and must not be lost.
            taught = intercept + _taught(chosen, backtest, cases)
            return _imitation(problem, next(iter(backtest.values())), learned, cases, taught)
    return None


def _taught(chosen: Chosen, backtest: dict[Fold, Prepared], cases: np.ndarray) -> np.ndarray:
    """Each fold scores its own training cases, of which none is encoded with its own label."""
    total, count = np.zeros((2, len(cases)))
    for fold, prepared in backtest.items():
        _, own, at = np.intersect1d(prepared.train, cases, return_indices=True)
        values = prepared.values[:, own]
        total[at] += sum(scale * trial.fits[fold][0].log_odds(values) for trial, scale in chosen)
        count[at] += 1
    return np.asarray(total / count)


def _imitation(
    problem: Problem, prepared: Prepared, learned: np.ndarray, cases: np.ndarray, taught: np.ndarray
) -> Scorecard:
    # Nobody asked for this card, so a fault in the bins by hand must not stop the fit.
    problem = replace(problem, spec=problem.spec.model_copy(update={"scorecard": ScorecardRules()}))
    sources = [each for each in prepared.encoders if each.is_point_in_time]
    planned, store = characteristics(problem, prepared.kept, sources, is_fine=True), problem.store
    store.add(nodes := [node for _, own in planned for node in own])
    names = list(dict.fromkeys(node.name for node in nodes))
    train = as_known_then(problem, names, [*sources, *(each for each, _ in planned)], learned, cases)
    binned = [each.fit(train) for each, _ in planned if isinstance(each, Binned)]
    weight = (problem.fit_weight * cluster_weights(problem, cases))[cases]
    data = Data(encode(train.matrix, [], list(binned)).T, train.y, weight / weight.mean())
    settings = LEARNERS["gam"].configure(problem.spec) | card_settings(problem, binned, len(cases))
    saved = Gam.imitating(taught, Task(data, settings=settings)).save()
    columns = [name for each in binned for name in each.outputs]
    member = Member(name="gam", learner="gam", columns=columns, weight=1, saved=saved)
    return card_of(problem, Blend(bags=[Bag(encoders=[*sources, *binned], members=[member])], intercept=0), cases)


def what_the_blend_buys(problem: Problem, card: Scorecard, holdout: np.ndarray, log_odds: np.ndarray) -> str:
    """`log_odds` are the backtested blend's, for every case."""
    targets, own = problem.targets[holdout], problem.store.log_odds(card.as_blend(), holdout)
    lead = estimate_auroc(targets.y, log_odds[holdout], minus=own, weight=targets.weight, entity=targets.unit)
    return (
        f"A glass box of {len(card.characteristics) + len(card.pairs)} tables has an AUROC of "
        f"{auroc(targets.y, own, targets.weight):.4f} on the hold-out. The blend leads it by {lead.value:+.4f} "
        "(95% interval {:+.4f} to {:+.4f}). To ship one, fit with --learners gam.".format(*lead.interval)
    )
