"""The engine's own sorts against NumPy's."""

import numpy as np
import pytest

from obligor.engine import kernels
from obligor.engine.links import order_rows
from obligor.spec import DAY
from obligor.tables.table import NO_TIME

TICKS = {
    "days": lambda rng, size: rng.integers(-3000, 3000, size) * DAY + 7,
    "seconds": lambda rng, size: rng.integers(0, 10**8, size) * 10**6,
    "days, then one odd second": lambda rng, size: (
        rng.integers(0, 9, size) * DAY + (np.arange(size) == size - 1) * 10**6
    ),
    "any": lambda rng, size: rng.integers(-(2**63) + 2, 2**63 - 2, size),
    "rising": lambda rng, size: np.arange(size),
    "equal": lambda rng, size: np.zeros(size, np.int64),
}


@pytest.mark.parametrize("ticks", TICKS)
@pytest.mark.parametrize(
    ("size", "count"),
    [(0, 0), (3, 0), (0, 5), (1, 1), (60, 4), (60, 5000), (70_000, 1), (70_000, 64), (120_000, 40_000)],
)
def test_rows_are_ordered_as_by_a_stable_sort(size, count, ticks):
    rng = np.random.default_rng(size + count)
    groups = (rng.random(size) ** 3 * (count + 1)).astype(np.int64) - 1
    ticks = np.where(rng.random(size) < 0.02, NO_TIME, TICKS[ticks](rng, size))
    wanted = np.lexsort([ticks, groups])
    wanted = wanted[(groups[wanted] >= 0) & (ticks[wanted] != NO_TIME)]
    positions, ordered, starts = order_rows(groups, ticks, count)
    np.testing.assert_array_equal(positions, wanted)
    np.testing.assert_array_equal(ordered, ticks[wanted])
    np.testing.assert_array_equal(starts, np.searchsorted(groups[wanted], np.arange(count + 1)))


def test_simultaneous_rows_are_ordered_by_value_with_gaps_first():
    rng, edges = np.random.default_rng(0), np.cumsum([0, *range(2, 70), 1025, 5000])
    block = np.where(rng.random((edges[-1], 4)) < 0.2, np.nan, rng.integers(-50, 50, (edges[-1], 4)))
    wanted = np.concatenate([-np.sort(-run, axis=0)[::-1] for run in np.split(block, edges[1:-1])])
    kernels.sort_ties(block, np.stack([edges[:-1], edges[1:]]))
    np.testing.assert_array_equal(block, wanted)
