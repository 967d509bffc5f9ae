"""Recent cases whose outcomes have not had time to show, in a target column that does not say so."""

import time
from datetime import date
from itertools import product

import numpy as np
from scipy.special import xlogy

from obligor.cases.labels import moment_of
from obligor.spec import DAY, Duration
from obligor.tables.database import Database
from obligor.tables.dates import shifted
from obligor.tables.strays import STRAYS
from obligor.tables.table import micros
from obligor.validation.folds import boundaries

_BINS = 100
_SURE = 9.0  # A log-likelihood ratio that chance gives less than once in a thousand times.
_LEVELS = np.array([0.01, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9])  # Of the bad rate, against the earlier one.


def immature(database: Database, bad: np.ndarray, weight: np.ndarray, observed_until: date | None) -> np.ndarray:
    """A mask of the cases, of both classes, whose horizon is still open or whose bad rate plainly fades out.

    `weight` is 0 for the cases that are left out anyway.
    """
    cases, cutoffs = database.spec.cases, database.cutoffs
    if cutoffs is None or cases.label or cases.events or not weight.any():
        return np.zeros(len(bad), bool)
    times, closes = micros(cutoffs), micros(shifted(cutoffs, cases.horizon or "0d"))
    if observed_until:
        return closes > micros(moment_of(str(observed_until), database, "cases.observed_until"))[0]
    today = time.time() * 1e6
    # Where more than a few cutoffs lie in the future, the data is not on our calendar.
    is_open = (closes > today) & (np.mean(times[weight > 0] > today) <= STRAYS)
    rest = (weight > 0) & ~is_open
    if not rest.any():
        return is_open
    longest = Duration.parse(cases.horizon).days * DAY if cases.horizon else None
    return np.asarray(is_open | (times >= fading_from(times[rest], bad[rest], weight[rest], longest)))


def fading_from(times: np.ndarray, bad: np.ndarray, weight: np.ndarray, longest: float | None) -> float:
    """The moment from which the bad rate fades out as unfinished outcomes make it do, or else infinity.

    A real change in risk is a step to a new level. Missing outcomes are a slope toward zero, or a step to almost
    zero, within `longest` of the last cutoff. The likeliest shape of each kind is found, and the two are compared.
    """
    last = np.quantile(times, 0.998, method="lower")  # A mistyped cutoff must not move the end.
    times = np.minimum(times, last)
    edges = np.append(times.min(), boundaries(times, np.arange(1, _BINS) / _BINS))
    at = np.searchsorted(edges, times, "right") - 1
    first = np.quantile(times, 0.65) if longest is None else max(np.quantile(times, 0.4), last - longest)
    if not len(starts := np.flatnonzero(edges > first)) or bad.sum() < 20:
        return np.inf
    # The level to compare with is that of the cases just before, as older ones may have seen other times.
    begin = max(0, starts[0] - max(len(starts), len(edges) // 5, 1))
    scale = (weight[bad] ** 2).sum() / weight[bad].sum()
    bads, sizes = (np.bincount(at, each)[begin:] / scale for each in (weight * bad, weight))
    middle = (np.bincount(at, times) / np.bincount(at))[begin:]

    def likelihood(shape: np.ndarray) -> float:
        expected = sizes * shape
        return float(xlogy(bads, expected * bads.sum() / expected.sum()).sum())

    fading, steps = [], [likelihood(np.ones(len(bads)))]
    for start, level in product(starts[:: 1 + len(starts) // 30], _LEVELS):
        is_after = np.arange(begin, len(edges)) >= start
        since = middle[start - begin - 1]
        way = ((middle - since) / (last - since)).clip(0, 1)
        shapes = [way, way**2] if level <= (0.6 if longest else 0.2) and is_after.sum() > 2 else []
        shapes += [(way / 0.75).clip(0, 1), (way / 0.5).clip(0, 1), is_after] if level <= 0.1 else []
        fading += [(likelihood(1 - (1 - level) * shape), start) for shape in shapes]
        steps += [likelihood(1 - (1 - level) * is_after)] if level > 0.1 else []
    best, earlier = max(fading)[0], slice(starts[0] - begin)
    usual = sizes[earlier] * bads[earlier].sum() / sizes[earlier].sum()
    dispersion = max(1.0, float(np.mean((bads[earlier] - usual) ** 2 / np.maximum(usual, 1))))
    if best - steps[0] < _SURE * dispersion or best < max(steps) + 0.5:
        return np.inf
    # The earliest start that the data allows, since keeping unfinished cases costs more than losing finished ones.
    return float(edges[min(start for fit, start in fading if fit >= best - 2 * dispersion)])
