"""Decide which hundred years a column's two-digit years fall in."""

import numpy as np
import polars as pl

from obligor.tables.dates import LAST_YEAR

_FURTHEST = 60  # How many years after the cutoffs a due date may lie.


def last_year_of(times: pl.Series, now: int, *, is_clock: bool = False, is_scheduled: bool = False) -> int:
    """The latest year that two digits can stand for, where `now` is the year of the last cutoffs.

    What happened after the cutoffs must stay there, as a century earlier it would be visible. So only a column that
    stops well short of them, as births do, ends before them.
    """
    if is_scheduled:
        return now + _FURTHEST
    times = times.drop_nulls()
    ago = (now - times.gather_every(1 + len(times) // 100_000).dt.year().to_numpy()) % 100
    if len(ago) and not is_clock and 15 <= np.median(ago) <= 85 and np.mean((ago <= 10) | (ago >= 97)) <= 0.02:
        return now - 5
    # The century turns halfway through the longest stretch of later years that the column hardly uses.
    rows = np.bincount(-ago % 100, minlength=100)[1:_FURTHEST]
    used = np.concatenate([[0], 1 + np.flatnonzero(rows > len(ago) / 2000), [_FURTHEST]])
    at = np.diff(used).argmax()
    return now + max(3, int(used[at] + used[at + 1]) // 2)


def may_move(times: pl.Series, last_year: int) -> bool:
    """Whether any of these dates, which were read by the default, could be in another century under `last_year`."""
    low, high = (last_year + 1, LAST_YEAR) if last_year < LAST_YEAR else (LAST_YEAR - 99, last_year - 100)
    first, last = times.to_frame("t").select(a=pl.min("t").dt.year(), b=pl.max("t").dt.year()).fill_null(0).row(0)
    return bool(first <= high and last >= low and times.dt.year().is_between(low, high).any())
