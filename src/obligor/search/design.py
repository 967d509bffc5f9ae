"""The sets of cases that each member is fitted on: to choose it, to backtest it, and to ship it."""

from dataclasses import dataclass

import numpy as np

from obligor.errors import DataError
from obligor.search.planner import BudgetPlanner
from obligor.spec import Spec
from obligor.validation.folds import Fold, Split, deal, folds_of
from obligor.validation.targets import Targets


@dataclass(frozen=True)
class Design:
    validation: list[Fold]
    """They choose the members, their sizes and their weights, without the hold-out."""
    backtest: list[Fold]
    """Their models are averaged, and judged on the hold-out."""
    bags: list[Fold]
    """Each leaves out one part of all the cases, and gives those their unseen scores. Empty without a refit."""
    shipped: list[Fold]
    """Their models are averaged in the saved model."""
    cases_per_customer: float

    @property
    def refits(self) -> list[Fold]:
        """The sets that only the chosen members are fitted on."""
        return [
            fold for fold in dict.fromkeys([*self.bags, *self.backtest, *self.shipped]) if fold not in self.validation
        ]


def design_of(parts: Split, targets: Targets, spec: Spec, planner: BudgetPlanner, seed: int) -> Design:
    """The bags keep each of `targets.entity` whole."""
    everyone, rules = np.arange(len(targets)), spec.model
    # An average is not one table or one booster, and it uses more features than each of its parts.
    is_single = rules.is_scorecard or rules.distil or spec.features.cap is not None
    backtest = parts.folds[:1] if rules.distil else parts.folds
    # Forward folds never train on the latest cases, and a single model that ships as measured must be one fit.
    is_understated = parts.scheme == "forward" and len(parts.holdout) and rules.refit != "folds"
    # An average of the folds' cards would be smoother than any card that can ship.
    if (
        is_understated
        or (rules.is_scorecard and len(parts.holdout))
        or (is_single and not rules.distil and not rules.refit)
    ):
        backtest = [Fold(parts.development, everyone[:0])]
    repeats = len(targets) / len(np.unique(targets.entity))
    if rules.refit is not True:
        return Design(parts.folds, backtest, [], backtest, repeats)
    count = planner.bags(has_backtest_fit=backtest[0] not in parts.folds)
    bags = folds_of(targets, everyone, deal(targets, everyone, np.full(count, 1 / count), seed + 1), least_valid=0)
    if len(bags) < 2:
        raise DataError("the bad cases lie in too few groups to leave any out; check `group` and `entity`")
    return Design(parts.folds, backtest, bags, [Fold(everyone, everyone[:0])] if is_single else bags, repeats)
