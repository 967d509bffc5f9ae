"""The sets of cases that each member is fitted on: to choose it, to backtest it, and to ship it."""

from dataclasses import dataclass

import numpy as np

from obligor.errors import DataError
from obligor.search.planner import BudgetPlanner
from obligor.spec.modelling import Modelling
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

    @property
    def refits(self) -> list[Fold]:
        """The sets that only the chosen members are fitted on."""
        return [
            fold for fold in dict.fromkeys([*self.bags, *self.backtest, *self.shipped]) if fold not in self.validation
        ]


def design_of(parts: Split, targets: Targets, rules: Modelling, planner: BudgetPlanner, seed: int) -> Design:
    """The bags keep each of `targets.entity` whole."""
    everyone, is_single = np.arange(len(targets)), rules.is_scorecard or rules.distil
    backtest = parts.folds[:1] if rules.distil else parts.folds
    # Forward folds never train on the latest cases, and a scorecard that ships as measured must be one card.
    is_understated = parts.scheme == "forward" and len(parts.holdout) and rules.refit != "folds"
    if is_understated or (rules.is_scorecard and not rules.refit):
        backtest = [Fold(parts.development, everyone[:0])]
    if rules.refit is not True:
        return Design(parts.folds, backtest, [], backtest)
    count = planner.bags(has_backtest_fit=backtest[0] not in parts.folds)
    bags = folds_of(targets, everyone, deal(targets, everyone, np.full(count, 1 / count), seed + 1), least_valid=0)
    if len(bags) < 2:
        raise DataError("the bad cases lie in too few groups to leave any out; check `group` and `entity`")
    # One table or one booster cannot be an average, so it is fitted on all cases, and the bags only vouch for it.
    return Design(parts.folds, backtest, bags, [Fold(everyone, everyone[:0])] if is_single else bags)
