"""The hold-out and the folds, chosen from the cutoffs, the horizon and the groups."""

import heapq
from dataclasses import dataclass, field
from datetime import date

import numpy as np
import polars as pl

from obligor.errors import DataError
from obligor.spec import Duration
from obligor.spec.settings import Validation
from obligor.validation.targets import Targets

LEAST_OF_A_CLASS = 5
STRAY_CUTOFFS = 0.01  # Of the cases. More than that are a cohort.
_FEWEST_TO_HOLD_OUT = 15  # With fewer bads than this, a hold-out would starve the fit and measure nothing.


@dataclass(frozen=True, eq=False)
class Fold:
    train: np.ndarray
    valid: np.ndarray


@dataclass
class Split:
    scheme: str
    development: np.ndarray
    holdout: np.ndarray
    folds: list[Fold]
    """The one with the most training cases is first."""
    is_out_of_time: bool
    notes: list[str] = field(default_factory=list)


def spans_time(cutoff: np.ndarray) -> bool:
    """Whether there are three cutoffs or more, other than by a few mistyped ones."""
    counts = np.sort(np.unique(cutoff, return_counts=True)[1])
    return bool(counts[:-2].sum() > STRAY_CUTOFFS * len(cutoff))


def split(targets: Targets, rules: Validation, *, folds: int, seed: int, dates: tuple[int | None, int | None]) -> Split:
    """`dates` are the spec's bounds of the hold-out."""
    everyone, notes = np.arange(len(targets.y)), list[str]()
    if not targets.has_both(everyone, LEAST_OF_A_CLASS):
        bads = int(targets.y.sum())
        raise DataError(
            f"there are {bads:,} bad and {len(everyone) - bads:,} good cases, "
            f"and a model needs {LEAST_OF_A_CLASS} of each; "
            "check `target` and `positive`, or add cases"
        )
    has_time = targets.cutoff is not None and spans_time(targets.cutoff)
    in_time = (
        _hold_out_latest(targets, rules, dates, seed, notes) if (has_time and rules.holdout) or any(dates) else None
    )
    development, holdout = in_time or _hold_out_at_random(targets, rules.holdout, seed, notes)
    plain = "grouped" if len(np.unique(targets.entity)) < len(everyone) else "stratified"
    scheme = (
        rules.scheme if rules.scheme in ("forward", "blocks") else plain if rules.scheme or not has_time else "forward"
    )
    made: list[Fold] = []
    parts = rules.folds or max(folds, 4)  # A fit with no time for four folds runs fewer, and keeps them as large.
    if scheme == "forward" and not (made := _forward(targets, development, folds, seed, is_forced=bool(rules.scheme))):
        scheme = "blocks"
        notes.append("Forward folds would have too few cases to learn from, so the folds are blocks of periods.")
    if scheme == "blocks" and not (made := _blocks(targets, development, parts)):
        scheme = plain
        notes.append(f"The periods are too few or too small to fold by, so the folds are {plain}.")
    if not (made := made or balanced_folds(targets, development, parts, seed)):
        raise DataError(
            "no fold has both classes on both sides, as the bad cases lie in too few groups; check `group` and `entity`"
        )
    made = sorted(made[-folds:] if len(holdout) else made, key=lambda fold: -len(fold.train))
    return Split(scheme, development, holdout, made, in_time is not None, notes)


def _in_time(
    targets: Targets, rows: np.ndarray, later: np.ndarray, seed: int, matures: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """The rows that may train a model, and those of `later` that may judge it.

    Where outcomes are known to have closed by then, a customer may be on both sides. Otherwise the customer's
    outcomes on the two sides could overlap, so each is kept to one.
    """
    assert targets.cutoff is not None
    start = targets.cutoff[later].min()
    earlier = rows[(targets.cutoff[rows] < start) & (matures is None or matures[rows] <= start)]
    if targets.group is not None:
        earlier = earlier[~np.isin(targets.group[earlier], targets.group[later])]
    if matures is None and np.isin(targets.entity[later], targets.entity[earlier]).mean() > 0.5:
        # The customers who return are mostly the good ones, so those to judge by are drawn from all at random.
        is_judged = np.random.default_rng(seed).random(targets.entity.max() + 1) < 1 / 3
        earlier = earlier[~is_judged[targets.entity[earlier]]]
    return earlier, later if matures is not None else later[~np.isin(targets.entity[later], targets.entity[earlier])]


def boundaries(cutoff: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """The distinct cutoffs, other than the first, that come nearest to having these shares of the cases before them."""
    values, counts = np.unique(cutoff, return_counts=True)
    before = np.cumsum(counts)[:-1] / len(cutoff)
    return np.unique(values[1:][np.abs(before[:, None] - shares).argmin(axis=0)]) if len(before) else values[:0]


def _hold_out_latest(
    targets: Targets, rules: Validation, dates: tuple[int | None, int | None], seed: int, notes: list[str]
) -> tuple[np.ndarray, np.ndarray] | None:
    assert targets.cutoff is not None
    everyone = np.flatnonzero(targets.cutoff < (dates[1] or np.iinfo(np.int64).max))
    starts = [dates[0]] if dates[0] else boundaries(targets.cutoff[everyone], np.array([1 - rules.holdout]))
    holdout = everyone[targets.cutoff[everyone] >= starts[0]] if len(starts) else everyone[:0]
    if targets.has_both(holdout, least := 1 if any(dates) else 2):
        before = int((targets.cutoff[everyone] < starts[0]).sum())
        earlier, later = _in_time(targets, everyone, holdout, seed, targets.matures)
        if (
            targets.has_both(earlier, LEAST_OF_A_CLASS)
            and targets.has_both(later, least)
            and len(earlier) >= before / 5
        ):
            return earlier, later
        earlier, later = _in_time(targets, everyone, holdout, seed, None)
        is_fed = targets.has_both(earlier, LEAST_OF_A_CLASS) and (any(dates) or len(earlier) >= len(everyone) / 4)
        if is_fed and targets.has_both(later, least):
            notes += ["A gap of one horizon before the hold-out would leave too few cases, so there is none."] * (
                targets.matures is not None
            )
            return earlier, later
    if any(dates):
        raise DataError("validation.holdout_from and holdout_until leave one side without both classes; move the dates")
    notes.append(
        "The latest period cannot serve as a hold-out, as it or what precedes it has too few cases of a class."
    )
    return None


def _hold_out_at_random(targets: Targets, share: float, seed: int, notes: list[str]) -> tuple[np.ndarray, np.ndarray]:
    everyone = np.arange(len(targets.y))
    if share and targets.has_both(everyone, _FEWEST_TO_HOLD_OUT):
        holdout = deal(targets, everyone, np.array([1 - share, share]), seed) == 1
        if targets.has_both(everyone[holdout]) and targets.has_both(everyone[~holdout], LEAST_OF_A_CLASS):
            return everyone[~holdout], everyone[holdout]
    notes.append("There is no hold-out, so the headline comes from the folds and is a little hopeful.")
    return everyone, everyone[:0]


def _forward(targets: Targets, rows: np.ndarray, count: int, seed: int, *, is_forced: bool) -> list[Fold]:
    """Validate on the later part in steps, each time training on what had matured by then."""
    assert targets.cutoff is not None
    cutoff = targets.cutoff[rows]
    starts = boundaries(cutoff, np.linspace(0.4 if count > 2 else 0.5, 1, count + 1)[:-1])
    folds = []
    for start, end in zip(starts, [*starts[1:], np.iinfo(np.int64).max], strict=False):
        train, valid = _in_time(targets, rows, rows[(cutoff >= start) & (cutoff < end)], seed, targets.matures)
        is_fed = is_forced or (len(train) >= len(rows) / 5 and targets.has_both(train, 30))
        if is_fed and targets.has_both(train, 2) and targets.has_both(valid):
            folds.append(Fold(train, valid))
    return folds if is_forced or sum(len(fold.valid) for fold in folds) >= len(rows) / 4 else []


def _blocks(targets: Targets, rows: np.ndarray, count: int) -> list[Fold]:
    """Contiguous periods, each validated by a model of all the others, less the customers that it shares."""
    assert targets.cutoff is not None
    block = np.searchsorted(
        boundaries(targets.cutoff[rows], np.arange(1, count) / count), targets.cutoff[rows], "right"
    )
    folds = [
        Fold(rows[~np.isin(targets.entity[rows], targets.entity[rows[block == at]])], rows[block == at])
        for at in np.unique(block)
    ]
    is_fed = [
        len(f.train) >= len(rows) / 4 and targets.has_both(f.train, 2) and targets.has_both(f.valid) for f in folds
    ]
    return folds if all(is_fed) else []


def balanced_folds(targets: Targets, rows: np.ndarray, count: int, seed: int) -> list[Fold]:
    """Folds that keep each entity whole and share the bads evenly."""
    return folds_of(targets, rows, deal(targets, rows, np.full(count, 1 / count), seed))


def folds_of(targets: Targets, rows: np.ndarray, part: np.ndarray, *, least_valid: int = 1) -> list[Fold]:
    """One fold for each part of the rows, except where a side would lack a class."""
    folds = [Fold(rows[part != at], rows[part == at]) for at in np.unique(part)]
    return [fold for fold in folds if targets.has_both(fold.train) and targets.has_both(fold.valid, least_valid)]


def deal(targets: Targets, rows: np.ndarray, shares: np.ndarray, seed: int) -> np.ndarray:
    """Give each group to one part, so that every part gets its share of both classes."""
    _, firsts, unit = np.unique(targets.entity[rows], return_index=True, return_inverse=True)
    sizes, bads = np.bincount(unit), np.bincount(unit, targets.y[rows]).astype(int)
    strata = np.zeros(len(sizes)) if targets.strata is None else targets.strata[rows][firsts]
    order = np.lexsort((np.random.default_rng(seed).random(len(sizes)), strata, -sizes, -bads))
    part = np.empty(len(sizes), int)
    held: np.ndarray = np.zeros(len(shares))
    # Groups with bads go to the part with the fewest bads, largest first; the rest then even out the sizes.
    for amounts, units in ((bads, order[bads[order] > 0]), (sizes, order[bads[order] == 0])):
        heap = [(held[at] / share, at, share) for at, share in enumerate(shares.tolist())]
        heapq.heapify(heap)
        for each, amount in zip(units.tolist(), amounts[units].tolist(), strict=True):
            load, at, share = heap[0]
            heapq.heapreplace(heap, (load + amount / share, at, share))
            part[each] = at
        held = np.bincount(part[units], sizes[units], len(shares))
    return part[unit]


def periods(cutoffs: pl.Series, bads: int, rules: Validation | None) -> pl.Series:
    """The start of each case's period: by default the finest that holds about 20 bads, with at most 100 of them."""
    if rules and rules.period and rules.period_start and len(cutoffs):
        return _periods_from(cutoffs, Duration.parse(rules.period), rules.period_start)
    if rules and rules.period:
        return cutoffs.dt.truncate(rules.period)
    for step in ("1w", "1mo", "3mo", "6mo", "1y"):
        if (starts := cutoffs.dt.truncate(step)).n_unique() <= min(100, bads / 20):
            break
    return starts


def _periods_from(cutoffs: pl.Series, period: Duration, start: date) -> pl.Series:
    origin = pl.Series([start]).cast(pl.Datetime("us")).dt.replace_time_zone(getattr(cutoffs.dtype, "time_zone", None))
    steps = ((cutoffs - origin).dt.total_hours() / 24 / period.days).to_numpy()
    counts = range(int(steps.min()) - 2, int(steps.max()) + 2)
    starts = origin.extend_constant(origin[0], len(counts) - 1).dt.offset_by(
        pl.Series([f"{count * period.amount}{period.unit}" for count in counts])
    )
    return starts.gather(starts.search_sorted(cutoffs, side="right") - 1).alias(cutoffs.name)
