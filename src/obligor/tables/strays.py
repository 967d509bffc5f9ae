"""Tell the bulk of a column from its few strays, so that no single cell decides what the column means."""

from typing import SupportsFloat

import numpy as np

from obligor.spec import DAY

STRAYS = 0.05  # Up to this share of a column's cells may be mistakes.
_MOST_DAYS = 3_000_000  # Past the year 9999. It bounds the memory that counting by day takes.


def are_few(count: SupportsFloat, total: SupportsFloat) -> bool:
    """Whether so many cells, of this total, are too few to say anything about the rest."""
    return float(count) <= STRAYS * float(total)


def bulk_end(times: np.ndarray, rows: np.ndarray | None = None) -> int:
    """The newest of these times, in microseconds, leaving out a few that lie far beyond the rest. None may be missing.

    Far means after a gap that the later half of the rows does not come near, so a thin but unbroken tail counts.
    A gap of over a week is enough where the rows stop at full flow, and at most one in a thousand follows.
    `rows` says how many rows each time stands for.
    """
    days = (times // DAY).clip(-_MOST_DAYS, _MOST_DAYS)
    first = days.min()
    counts = np.bincount(days - first, rows)
    seen = np.flatnonzero(counts)
    reached = counts[seen].cumsum()
    middle, last = np.searchsorted(reached, [reached[-1] / 2, reached[-1] - int(STRAYS * reached[-1])])
    gaps = np.diff(seen)
    usual = gaps[max(0, min(middle, last - 10)) : last].max(initial=0)
    is_far = gaps > max(3 * usual, np.clip(seen[last] - seen[0], 7, 45))
    after = reached[-1] - reached[:-1]
    before = reached[:-1] - np.append(0, reached)[np.searchsorted(seen, seen[:-1] - gaps, "right")]
    is_cliff = (gaps > 7) & (after <= reached[-1] / 1000) & (before >= 20 * after)
    far = last + np.flatnonzero((is_far | is_cliff)[last:])
    return int(times[days <= first + seen[far[0]]].max() if len(far) else times.max())
