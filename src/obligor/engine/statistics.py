"""Every statistic of a window. To add one, define it here and add a plain Python version to tests/reference.py.

A sequence statistic gets pointers to a window's `n >= 1` present values `x` and their times `t`, oldest first,
and the cutoff. Times are microseconds; results are in days.
"""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import Any

import numba
import numpy as np

from obligor.engine.compiling import compile_cached, helper, load_kernels
from obligor.engine.kernels import MOMENTS, SEQUENCE_SIGNATURE
from obligor.spec import DAY

Pointer = Any
_WEEK = 7 * DAY
_PROJECTED_DAYS = 180
_EWMA = re.compile(r"ewma([1-9][0-9]?)")


@dataclass(frozen=True)
class Statistic:
    name: str
    words: str
    """Its description, with `{}` for the column."""
    moment: int | None = None
    function: Callable[..., float] | None = None
    is_count: bool = False
    """Whether an empty window gives 0 rather than a missing value."""
    takes_labels: bool = False
    gives_label: bool = False
    needs_time: bool = False
    needs_order: bool = False
    reads_all_rows: bool = False
    """Its cost grows with the window's length, even where many cases share the rows."""

    @cached_property
    def _compiled(self) -> Any:
        return compile_cached(partial(numba.cfunc, SEQUENCE_SIGNATURE), self.function)

    @property
    def address(self) -> int:
        return int(self._compiled.address)


class _Statistics(dict[str, Statistic]):
    """Also resolves names with a parameter, such as `ewma80`. Those are compiled only when a spec uses one."""

    def __missing__(self, name: str) -> Statistic:
        if not (found := _EWMA.fullmatch(name)):
            raise KeyError(name)
        return _ewma_with(int(found[1]))

    def __contains__(self, name: object) -> bool:
        return super().__contains__(name) or bool(_EWMA.fullmatch(str(name)))


STATISTICS = _Statistics(
    (name, Statistic(name, words, MOMENTS.index(moment), is_count=name == "count", takes_labels=name == "count"))
    for name, moment, words in [
        ("count", "count", "number of {}"),
        ("sum", "sum", "total {}"),
        ("mean", "mean", "average {}"),
        ("share", "mean", "share of rows with {}"),
        ("min", "min", "lowest {}"),
        ("max", "max", "highest {}"),
        ("std", "std", "standard deviation of {}"),
        ("range", "range", "range of {}"),
    ]
)


def load_everything() -> None:
    """Compile all kernels and statistics now, so that no later step waits for one."""
    load_kernels()
    for each in STATISTICS.values():
        if each.function:
            _ = each.address


def statistic(words: str, *, reads_all_rows: bool = True, **traits: Any) -> Callable[[Any], Any]:
    def register(function: Any) -> Any:
        name = function.__name__
        STATISTICS[name] = Statistic(name, words, function=function, reads_all_rows=reads_all_rows, **traits)
        return function

    return register


@statistic("earliest {}", takes_labels=True, gives_label=True, needs_order=True, reads_all_rows=False)
def first(x: Pointer, t: Pointer, n: int, cutoff: int) -> float:
    return x[0]


@statistic("latest {}", takes_labels=True, gives_label=True, needs_order=True, reads_all_rows=False)
def last(x: Pointer, t: Pointer, n: int, cutoff: int) -> float:
    return x[n - 1]


@statistic("days since the first of the {}", takes_labels=True, needs_time=True, reads_all_rows=False)
def since_first(x: Pointer, t: Pointer, n: int, cutoff: int) -> float:
    return (cutoff - t[0]) / DAY


@statistic("days since the last of the {}", takes_labels=True, needs_time=True, reads_all_rows=False)
def since_last(x: Pointer, t: Pointer, n: int, cutoff: int) -> float:
    return (cutoff - t[n - 1]) / DAY


@helper
def _sort_span(values: np.ndarray, start: int, end: int) -> None:
    """Shell sort, in place. It allocates nothing, which matters most on short spans."""
    gap = 1
    while gap * 6 < end - start:
        gap = gap * 9 // 4 + 2
    while gap:
        for at in range(start + gap, end):
            value, to = values[at], at
            while to - gap >= start and values[to - gap] > value:
                values[to] = values[to - gap]
                to -= gap
            values[to] = value
        gap = (gap - 2) * 4 // 9 + 1 if gap > 1 else 0


@helper
def _sorted(x: Pointer, n: int) -> np.ndarray:
    values = np.empty(n)
    for at in range(n):
        values[at] = x[at]
    _sort_span(values, 0, n)
    return values


@helper
def _mode_and_distinct(x: Pointer, n: int) -> tuple[float, int]:
    low = high = x[0]
    is_whole = True
    for at in range(n):
        low, high, is_whole = min(low, x[at]), max(high, x[at]), is_whole and x[at] == np.floor(x[at])
    best, most, distinct = low, 0, 0
    if is_whole and high - low < 16 * n:  # Category codes are small integers, so counting beats sorting.
        counts = np.zeros(int(high - low) + 1, np.int32)
        for at in range(n):
            slot = int(x[at] - low)
            counts[slot] += 1
            distinct += counts[slot] == 1
            if counts[slot] > most or (counts[slot] == most and x[at] < best):
                best, most = x[at], counts[slot]
        return best, distinct
    values, run = _sorted(x, n), 0
    for at in range(n):
        run = run + 1 if at and values[at] == values[at - 1] else 1
        distinct += run == 1
        if run > most:
            best, most = values[at], run
    return best, distinct


@statistic("most common {}", takes_labels=True, gives_label=True)
def mode(x: Pointer, t: Pointer, n: int, cutoff: int) -> float:
    return _mode_and_distinct(x, n)[0]


@statistic("number of different {}", takes_labels=True, is_count=True)
def distinct(x: Pointer, t: Pointer, n: int, cutoff: int) -> float:
    return _mode_and_distinct(x, n)[1]


@statistic("different {} per row", takes_labels=True)
def distinct_share(x: Pointer, t: Pointer, n: int, cutoff: int) -> float:
    return _mode_and_distinct(x, n)[1] / n


@helper
def _quantile(x: Pointer, n: int, level: float) -> float:
    """Linear interpolation between two neighbours, found by quickselect."""
    values = np.empty(n)
    for at in range(n):
        values[at] = x[at]
    wanted = int(level * (n - 1))
    low, high = 0, n
    while high - low > 8:
        pivot = values[(low + high) // 2]
        below = low
        for at in range(low, high):  # Swapping every time avoids a branch that cannot be predicted.
            value = values[at]
            values[at], values[below] = values[below], value
            below += value < pivot
        if wanted < below:
            high = below
            continue
        equal = below
        for at in range(below, high):
            value = values[at]
            values[at], values[equal] = values[equal], value
            equal += value == pivot
        low, high = (wanted, wanted) if wanted < equal else (equal, high)
    _sort_span(values, low, high)
    above = values[n - 1]
    for at in range(wanted + 1, n):
        above = min(above, values[at])
    return values[wanted] + (above - values[wanted]) * (level * (n - 1) - wanted)


@statistic("median {}")
def median(x: Pointer, t: Pointer, n: int, cutoff: int) -> float:
    return _quantile(x, n, 0.5)


@statistic("5th percentile of {}")
def q05(x: Pointer, t: Pointer, n: int, cutoff: int) -> float:
    return _quantile(x, n, 0.05)


@statistic("lower quartile of {}")
def q25(x: Pointer, t: Pointer, n: int, cutoff: int) -> float:
    return _quantile(x, n, 0.25)


@statistic("upper quartile of {}")
def q75(x: Pointer, t: Pointer, n: int, cutoff: int) -> float:
    return _quantile(x, n, 0.75)


@statistic("95th percentile of {}")
def q95(x: Pointer, t: Pointer, n: int, cutoff: int) -> float:
    return _quantile(x, n, 0.95)


@statistic("skewness of {}")
def skew(x: Pointer, t: Pointer, n: int, cutoff: int) -> float:
    mean = second = third = 0.0
    for at in range(n):
        mean += x[at] - x[0]
    mean /= n
    for at in range(n):
        offset = x[at] - x[0] - mean
        second += offset * offset
        third += offset * offset * offset
    return third / n / (second / n * np.sqrt(second / n))


@statistic("share of rows with non-zero {}")
def nonzero(x: Pointer, t: Pointer, n: int, cutoff: int) -> float:
    count = 0
    for at in range(n):
        count += x[at] != 0
    return count / n


@statistic("days since the last row with {}", needs_time=True)
def since_nonzero(x: Pointer, t: Pointer, n: int, cutoff: int) -> float:
    for at in range(n - 1, -1, -1):
        if x[at] != 0:
            return (cutoff - t[at]) / DAY
    return np.nan


@helper
def _decayed(x: Pointer, n: int, kept: float) -> float:
    total = weights = 0.0
    for at in range(max(0, n - int(-128 / math.log2(kept))), n):  # Older rows weigh less than 2**-128.
        total, weights = total * kept + x[at], weights * kept + 1
    return total / weights


@statistic("recency-weighted average {}", needs_order=True, reads_all_rows=False)
def ewma(x: Pointer, t: Pointer, n: int, cutoff: int) -> float:
    return _decayed(x, n, 0.5)


@cache
def _ewma_with(percent: int) -> Statistic:
    """In `ewma80`, each row weighs 80% less than the row after it."""
    name, kept = f"ewma{percent}", 1 - percent / 100

    def function(x: Pointer, t: Pointer, n: int, cutoff: int) -> float:
        return _decayed(x, n, kept)

    function.__qualname__ = name  # Numba names the compiled code and its cache file by this.
    words = f"recency-weighted (by {percent}%) average {{}}"
    return Statistic(name, words, function=function, needs_order=True)


@helper
def _line(x: Pointer, t: Pointer, start: int, n: int) -> tuple[float, float]:
    """The least-squares slope per day of the rows from `start`, and the line's height at the last row."""
    days = values = squares = products = 0.0
    for at in range(start, n):
        day, value = (t[at] - t[n - 1]) * (1 / DAY), x[at] - x[n - 1]
        days, values, squares, products = days + day, values + value, squares + day * day, products + day * value
    count = n - start
    slope = (products - days * values / count) / (squares - days * days / count)
    return slope, x[n - 1] + (values - slope * days) / count


@statistic("trend per day of {}", needs_time=True)
def slope(x: Pointer, t: Pointer, n: int, cutoff: int) -> float:
    return _line(x, t, 0, n)[0]


@statistic("{} projected 180 days past the last three rows", needs_time=True, reads_all_rows=False)
def projection(x: Pointer, t: Pointer, n: int, cutoff: int) -> float:
    per_day, height = _line(x, t, max(0, n - 3), n)
    return height + _PROJECTED_DAYS * per_day


@statistic("last change in {} less the one before", needs_order=True, reads_all_rows=False)
def momentum(x: Pointer, t: Pointer, n: int, cutoff: int) -> float:
    return (x[n - 1] - x[n - 2]) - (x[n - 2] - x[n - 3]) if n > 2 else np.nan


@statistic("last change per day in {}", needs_time=True, reads_all_rows=False)
def last_change(x: Pointer, t: Pointer, n: int, cutoff: int) -> float:
    return (x[n - 1] - x[n - 2]) * DAY / (t[n - 1] - t[n - 2]) if n > 1 and t[n - 1] > t[n - 2] else np.nan


@helper
def _gaps(t: Pointer, n: int) -> tuple[float, float, float, float]:
    """Mean, standard deviation, min and max of the days between events. Simultaneous rows are one event."""
    count, shortest, longest, squares = 0, np.inf, 0.0, 0.0
    for at in range(1, n):
        count += t[at] > t[at - 1]
    if not count:
        return np.nan, np.nan, np.nan, np.nan
    mean = (t[n - 1] - t[0]) / count
    for at in range(1, n):
        gap = float(t[at] - t[at - 1])
        squares += (gap - mean) ** 2 if gap else 0.0
        shortest, longest = min(shortest, gap if gap else np.inf), max(longest, gap)
    return mean / DAY, np.sqrt(squares / (count - 1)) / DAY, shortest / DAY, longest / DAY


@statistic("average days between {}", takes_labels=True, needs_time=True)
def gap_mean(x: Pointer, t: Pointer, n: int, cutoff: int) -> float:
    return _gaps(t, n)[0]


@statistic("standard deviation of the days between {}", takes_labels=True, needs_time=True)
def gap_std(x: Pointer, t: Pointer, n: int, cutoff: int) -> float:
    return _gaps(t, n)[1]


@statistic("fewest days between {}", takes_labels=True, needs_time=True)
def gap_min(x: Pointer, t: Pointer, n: int, cutoff: int) -> float:
    return _gaps(t, n)[2]


@statistic("most days between {}", takes_labels=True, needs_time=True)
def gap_max(x: Pointer, t: Pointer, n: int, cutoff: int) -> float:
    return _gaps(t, n)[3]


@statistic("time since the last of the {}, over their usual gap", takes_labels=True, needs_time=True)
def overdue(x: Pointer, t: Pointer, n: int, cutoff: int) -> float:
    return (cutoff - t[n - 1]) / DAY / _gaps(t, n)[0]


@helper
def _weekly(t: Pointer, n: int, cutoff: int) -> tuple[float, float, float, float]:
    """Mean, standard deviation, min and max of the rows in each week, counted back from the cutoff to the first row."""
    weeks = max(cutoff - t[0] - 1, 0) // _WEEK + 1
    busy, run, fewest, most, squares = 0, 0, n, 0, 0.0
    for at in range(n):
        run += 1
        if at == n - 1 or max(cutoff - t[at] - 1, 0) // _WEEK != max(cutoff - t[at + 1] - 1, 0) // _WEEK:
            busy, fewest, most, squares, run = busy + 1, min(fewest, run), max(most, run), squares + run * run, 0
    return n / weeks, np.sqrt((squares - n * n / weeks) / (weeks - 1)), float(fewest * (busy == weeks)), float(most)


@statistic("average {} a week", takes_labels=True, needs_time=True)
def weekly_mean(x: Pointer, t: Pointer, n: int, cutoff: int) -> float:
    return _weekly(t, n, cutoff)[0]


@statistic("standard deviation of {} a week", takes_labels=True, needs_time=True)
def weekly_std(x: Pointer, t: Pointer, n: int, cutoff: int) -> float:
    return _weekly(t, n, cutoff)[1]


@statistic("fewest {} in a week", takes_labels=True, needs_time=True)
def weekly_min(x: Pointer, t: Pointer, n: int, cutoff: int) -> float:
    return _weekly(t, n, cutoff)[2]


@statistic("most {} in a week", takes_labels=True, needs_time=True)
def weekly_max(x: Pointer, t: Pointer, n: int, cutoff: int) -> float:
    return _weekly(t, n, cutoff)[3]
