"""Every statistic in its slow, plain form, written without the engine.

Each takes the present values and their ages in days at the cutoff, oldest first.
"""

import math
import statistics
from collections import Counter
from itertools import pairwise

import numpy as np
import scipy.stats

NAN = math.nan


def stdev(values):
    return statistics.stdev(values) if len(values) > 1 else NAN


def gaps(ages):
    return [earlier - later for earlier, later in pairwise(sorted(set(ages), reverse=True))]


def of_gaps(function):
    return lambda x, ages: function(gaps(ages)) if gaps(ages) else NAN


def of_weeks(function):
    def statistic(x, ages):
        counts = Counter(max(math.ceil(age / 7) - 1, 0) for age in ages)
        return function([counts[week] for week in range(max(counts) + 1)])

    return statistic


def line(x, ages):
    return statistics.linear_regression([-age for age in ages], x) if len(set(ages)) > 1 else (NAN, NAN)


def projection(x, ages):
    slope, intercept = line(x[-3:], ages[-3:])
    return intercept + slope * (180 - ages[-1])


def quantile(level):
    return lambda x, ages: np.quantile(x, level)


REFERENCE = {
    "count": lambda x, ages: len(x),
    "sum": lambda x, ages: math.fsum(x),
    "mean": lambda x, ages: statistics.fmean(x),
    "share": lambda x, ages: statistics.fmean(x),
    "min": lambda x, ages: min(x),
    "max": lambda x, ages: max(x),
    "std": lambda x, ages: stdev(x),
    "range": lambda x, ages: max(x) - min(x),
    "first": lambda x, ages: x[0],
    "last": lambda x, ages: x[-1],
    "since_first": lambda x, ages: max(ages),
    "since_last": lambda x, ages: min(ages),
    "mode": lambda x, ages: min(statistics.multimode(x)),
    "distinct": lambda x, ages: len(set(x)),
    "distinct_share": lambda x, ages: len(set(x)) / len(x),
    "median": lambda x, ages: statistics.median(x),
    "q05": quantile(0.05),
    "q25": quantile(0.25),
    "q75": quantile(0.75),
    "q95": quantile(0.95),
    "skew": lambda x, ages: scipy.stats.skew(x) if len(set(x)) > 1 else NAN,
    "nonzero": lambda x, ages: sum(value != 0 for value in x) / len(x),
    "since_nonzero": lambda x, ages: min((age for value, age in zip(x, ages, strict=True) if value), default=NAN),
    "ewma": lambda x, ages: np.average(x[::-1], weights=0.5 ** np.arange(len(x))),
    "slope": lambda x, ages: line(x, ages)[0],
    "projection": projection,
    "momentum": lambda x, ages: x[-1] - 2 * x[-2] + x[-3] if len(x) > 2 else NAN,
    "last_change": lambda x, ages: line(x[-2:], ages[-2:])[0],
    "gap_mean": of_gaps(statistics.fmean),
    "gap_std": of_gaps(stdev),
    "gap_min": of_gaps(min),
    "gap_max": of_gaps(max),
    "overdue": lambda x, ages: min(ages) / of_gaps(statistics.fmean)(x, ages),
    "weekly_mean": of_weeks(statistics.fmean),
    "weekly_std": of_weeks(stdev),
    "weekly_min": of_weeks(min),
    "weekly_max": of_weeks(max),
}


def in_window(rows, window):
    """`rows` are (age, value) pairs from before the cutoff. Simultaneous rows stay together."""
    ages = sorted(age for age, _ in rows)
    if window == "all" or not rows:
        return rows
    tests = {
        "10d": lambda age: age <= 10,
        "3w": lambda age: age <= 21,
        "last2": lambda age: age <= ages[:2][-1],
        "first3": lambda age: age >= ages[-3:][0],
        "but_last": lambda age: age != ages[0],
        "but_first": lambda age: age != ages[-1],
        "middle": lambda age: age not in (ages[0], ages[-1]),
    }
    return [(age, value) for age, value in rows if tests[window](age)]


WINDOWS = ["all", "10d", "3w", "last2", "first3", "but_last", "but_first", "middle"]


def expected(stat, rows, window="all"):
    present = sorted(
        ((age, value) for age, value in in_window(rows, window) if value is not None), key=lambda row: (-row[0], row[1])
    )
    if not present:
        return 0 if stat in ("count", "distinct") else NAN
    return REFERENCE[stat]([value for _, value in present], [age for age, _ in present])
