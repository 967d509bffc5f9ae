"""Estimate a card's points again on bins that were edited by hand, and measure what the edit costs."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from obligor.errors import DataError, did_you_mean
from obligor.model.layout import Layout, changes
from obligor.model.scorecard import Edit, Scorecard
from obligor.search.final_model import Backtest
from obligor.search.problem import Problem
from obligor.search.result import SearchResult
from obligor.validation.folds import Split
from obligor.validation.metrics import auroc
from obligor.validation.uncertainty import estimate_auroc


def search_edited(
    problem: Problem, split: Split, search: Callable[[Problem], SearchResult], card: Scorecard, layout: Layout
) -> tuple[Problem, SearchResult, Edit]:
    """Fit the old bins and the new ones in the same folds, and compare the two backtests."""
    before, after = (replace(problem, layout=each, earlier=None) for each in (Layout.of(card), layout))
    _check_labels(after, Layout.of(card))
    old, new = search(before), search(after)
    first, second = Backtest.of(before, split, old), Backtest.of(after, split, new)
    targets, scores = problem.targets[second.judged], [each.log_odds[second.judged] for each in (first, second)]
    lost = estimate_auroc(targets.y, scores[0], minus=scores[1], weight=targets.weight, entity=targets.unit)
    if problem.earlier:
        is_seen, unseen = problem.earlier
        fits = _unseen(before, old), _unseen(after, new)
        after.earlier = is_seen, _without_hindsight(problem, np.where(is_seen, unseen, np.nan), *fits)
    return after, new, Edit(changes={}, cost=2 * lost.value, error=2 * lost.error if lost.error >= 0 else None)


def record_edit(edit: Edit, earlier: Scorecard, card: Scorecard) -> None:
    card.edits = [*earlier.edits, edit.model_copy(update={"changes": changes(earlier, card)})]


def _unseen(problem: Problem, result: SearchResult) -> np.ndarray:
    log_odds, rest = result.out_of_bag.copy(), np.flatnonzero(np.isnan(result.out_of_bag))
    log_odds[rest] = problem.store.log_odds(result.shipped, rest)
    return log_odds


def _without_hindsight(problem: Problem, unseen: np.ndarray, old: np.ndarray, new: np.ndarray) -> np.ndarray:
    """The `new` bins' scores, less the Gini that they owe to having been chosen by these very cases.

    The earlier card's `unseen` scores come from bags that chose their own bins, so their gap to the `old` bins' scores
    measures that. Each case takes its own gap as far as the card is unchanged, and noise takes away the rest.
    """
    if not problem.targets.has_both(cases := np.flatnonzero(~np.isnan(unseen))):
        return unseen
    targets, spread = problem.targets[cases], np.cov(old[cases], new[cases])
    moved = new + np.clip(spread[0, 1] / max(spread[0, 0], 1e-12), 0, 1) ** 2 * (unseen - old)
    honest, flattered, edited, reached = (
        auroc(targets.y, each[cases], targets.weight) - 0.5 for each in (unseen, old, new, moved)
    )
    kept = np.clip((edited - flattered + honest) / reached, 0, 1) if reached > 0 else 1
    # A stream of its own, since simulated features may have been drawn with the very same seed.
    noise = np.random.default_rng(problem.seed).spawn(1)[0].normal(0, moved[cases].std(), len(new))
    return np.asarray(kept * moved + np.sqrt(1 - kept**2) * noise)


def _check_labels(problem: Problem, old: Layout) -> None:
    """A mistyped category would move its cases to `any other` with no word."""
    assert problem.layout
    for name, bins in problem.layout.bins.items():
        if (node := problem.store.nodes.get(name)) and node.is_categorical:
            problem.store.add([node])
            known = {*problem.store.matrix([name], np.arange(0)).levels[name]}.union(*old.bins[name])
            if unknown := [each for group in bins for each in group if each not in known]:
                raise DataError(f"--bins: {name} has no category {unknown[0]!r}; {did_you_mean(unknown[0], known)}")
