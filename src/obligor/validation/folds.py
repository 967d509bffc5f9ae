"""The hold-out and the folds, chosen from the cutoffs, the horizon and the groups."""

import heapq
from dataclasses import dataclass, field
from datetime import date

import numpy as np
import polars as pl

from obligor.errors import DataError
from obligor.spec import Duration
from obligor.spec.settings import Validation

LEAST_OF_A_CLASS = 5
_FEWEST_TO_HOLD_OUT = 15  # With fewer bads than this, a hold-out would starve the fit and measure nothing.


@dataclass(frozen=True)
class Fold:
    train: np.ndarray
    valid: np.ndarray


@dataclass
class Population:
    """What folding needs to know of each case."""

    y: np.ndarray
    together: np.ndarray
    """Cases with one number stay on one side, outside forward folds: a customer's, duplicates, and a group's."""
    group: np.ndarray | None = None
    """The declared groups, which stay on one side of any fold."""
    cutoff: np.ndarray | None = None
    matures: np.ndarray | None = None
    """The cutoff plus the horizon."""
    strata: np.ndarray | None = None

    def has_both(self, rows: np.ndarray, least: int = 1) -> bool:
        return bool(least <= self.y[rows].sum() <= len(rows) - least)


@dataclass
class Split:
    scheme: str
    development: np.ndarray
    holdout: np.ndarray
    folds: list[Fold]
    is_out_of_time: bool
    notes: list[str] = field(default_factory=list)


def split(
    people: Population, rules: Validation, *, folds: int, seed: int, dates: tuple[int | None, int | None]
) -> Split:
    """`dates` are the spec's bounds of the hold-out."""
    everyone, notes = np.arange(len(people.y)), list[str]()
    if not people.has_both(everyone, LEAST_OF_A_CLASS):
        bads = int(people.y.sum())
        raise DataError(
            f"there are {bads:,} bad and {len(everyone) - bads:,} good cases, "
            f"and a model needs {LEAST_OF_A_CLASS} of each; "
            "check `target` and `positive`, or add cases"
        )
    has_time = people.cutoff is not None and len(np.unique(people.cutoff)) >= 3
    in_time = _hold_out_latest(people, rules, dates, notes) if (has_time and rules.holdout) or any(dates) else None
    development, holdout = in_time or _hold_out_at_random(people, rules.holdout, seed, notes)
    plain = "grouped" if len(np.unique(people.together)) < len(everyone) else "stratified"
    scheme = (
        rules.scheme if rules.scheme in ("forward", "blocks") else plain if rules.scheme or not has_time else "forward"
    )
    made: list[Fold] = []
    if scheme == "forward" and not (made := _forward(people, development, folds, is_forced=bool(rules.scheme))):
        scheme = "blocks"
        notes.append("Forward folds would have too few cases to learn from, so the folds are blocks of periods.")
    if scheme == "blocks" and not (made := _blocks(people, development, folds)):
        scheme = plain
        notes.append(f"The periods are too few or too small to fold by, so the folds are {plain}.")
    if not (made := made or balanced_folds(people, development, folds, seed)):
        raise DataError(
            "no fold has both classes on both sides, as the bad cases lie in too few groups; check `group` and `entity`"
        )
    return Split(scheme, development, holdout, made, in_time is not None, notes)


def _before(people: Population, rows: np.ndarray, later: np.ndarray, *, gap: bool = True) -> np.ndarray:
    """The rows that may train a model which is judged on `later`."""
    assert people.cutoff is not None and people.matures is not None
    start = people.cutoff[later].min()
    keep = (people.cutoff[rows] < start) & ((people.matures[rows] <= start) | (not gap))
    return rows[keep if people.group is None else keep & ~np.isin(people.group[rows], people.group[later])]


def _boundaries(cutoff: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """The distinct cutoffs, other than the first, that come nearest to having these shares of the cases before them."""
    values, counts = np.unique(cutoff, return_counts=True)
    before = np.cumsum(counts)[:-1] / len(cutoff)
    return np.unique(values[1:][np.abs(before[:, None] - shares).argmin(axis=0)]) if len(before) else values[:0]


def _hold_out_latest(
    people: Population, rules: Validation, dates: tuple[int | None, int | None], notes: list[str]
) -> tuple[np.ndarray, np.ndarray] | None:
    assert people.cutoff is not None
    everyone = np.flatnonzero(people.cutoff < (dates[1] or np.iinfo(np.int64).max))
    starts = [dates[0]] if dates[0] else _boundaries(people.cutoff[everyone], np.array([1 - rules.holdout]))
    holdout = everyone[people.cutoff[everyone] >= starts[0]] if len(starts) else everyone[:0]
    if people.has_both(holdout, 1 if any(dates) else 2):
        earlier, mature = _before(people, everyone, holdout, gap=False), _before(people, everyone, holdout)
        if people.has_both(mature, LEAST_OF_A_CLASS) and len(mature) >= len(earlier) / 5:
            return mature, holdout
        if people.has_both(earlier, LEAST_OF_A_CLASS) and (any(dates) or len(earlier) >= len(everyone) / 4):
            notes.append("A gap of one horizon before the hold-out would leave too few cases, so there is none.")
            # Without the gap, a customer's outcomes on the two sides would overlap.
            apart = earlier[~np.isin(people.together[earlier], people.together[holdout])]
            if people.has_both(apart, LEAST_OF_A_CLASS):
                return apart, holdout
            notes.pop()
    if any(dates):
        raise DataError("validation.holdout_from and holdout_until leave one side without both classes; move the dates")
    notes.append(
        "The latest period cannot serve as a hold-out, as it or what precedes it has too few cases of a class."
    )
    return None


def _hold_out_at_random(people: Population, share: float, seed: int, notes: list[str]) -> tuple[np.ndarray, np.ndarray]:
    everyone = np.arange(len(people.y))
    if share and people.has_both(everyone, _FEWEST_TO_HOLD_OUT):
        holdout = _deal(people, everyone, np.array([1 - share, share]), seed) == 1
        if people.has_both(everyone[holdout]) and people.has_both(everyone[~holdout], LEAST_OF_A_CLASS):
            return everyone[~holdout], everyone[holdout]
    notes.append("There is no hold-out, so the headline comes from the folds and is a little hopeful.")
    return everyone, everyone[:0]


def _forward(people: Population, rows: np.ndarray, count: int, *, is_forced: bool) -> list[Fold]:
    """Validate on the later part in steps, each time training on what had matured by then."""
    assert people.cutoff is not None
    cutoff = people.cutoff[rows]
    starts = _boundaries(cutoff, np.linspace(0.4, 1, count + 1)[:-1])
    folds = []
    for start, end in zip(starts, [*starts[1:], np.iinfo(np.int64).max], strict=False):
        valid = rows[(cutoff >= start) & (cutoff < end)]
        train = _before(people, rows, valid)
        is_fed = is_forced or (len(train) >= len(rows) / 5 and people.has_both(train, 30))
        if is_fed and people.has_both(train, 2) and people.has_both(valid):
            folds.append(Fold(train, valid))
    return folds if is_forced or sum(len(fold.valid) for fold in folds) >= len(rows) / 4 else []


def _blocks(people: Population, rows: np.ndarray, count: int) -> list[Fold]:
    """Contiguous periods, each validated by a model of all the others, less the customers that it shares."""
    assert people.cutoff is not None
    block = np.searchsorted(_boundaries(people.cutoff[rows], np.arange(1, count) / count), people.cutoff[rows], "right")
    folds = [
        Fold(rows[~np.isin(people.together[rows], people.together[rows[block == at]])], rows[block == at])
        for at in np.unique(block)
    ]
    is_fed = [len(f.train) >= len(rows) / 4 and people.has_both(f.train, 2) and people.has_both(f.valid) for f in folds]
    return folds if all(is_fed) else []


def balanced_folds(people: Population, rows: np.ndarray, count: int, seed: int) -> list[Fold]:
    """Folds that keep `together` whole and share the bads evenly."""
    dealt = _deal(people, rows, np.full(count, 1 / count), seed)
    folds = [Fold(rows[dealt != at], rows[dealt == at]) for at in range(count)]
    return [fold for fold in folds if people.has_both(fold.train) and people.has_both(fold.valid)]


def _deal(people: Population, rows: np.ndarray, shares: np.ndarray, seed: int) -> np.ndarray:
    """Give each group to one part, so that every part gets its share of both classes."""
    _, firsts, unit = np.unique(people.together[rows], return_index=True, return_inverse=True)
    sizes, bads = np.bincount(unit), np.bincount(unit, people.y[rows]).astype(int)
    strata = np.zeros(len(sizes)) if people.strata is None else people.strata[rows][firsts]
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
