"""Number the keys of a link, and order a history's rows by key and time."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import polars as pl

from obligor.engine import ordering
from obligor.execution.threads import spans, thread_map
from obligor.tables.keys import comparable
from obligor.tables.text import FEW

_NONE = np.empty(0, np.int64)
_BUCKET_ROWS, _MOST_BUCKETS = 16_384, 1024


def _number(keys: np.ndarray, probes: np.ndarray) -> tuple[np.ndarray, np.ndarray, int]:
    key_groups, probe_groups = np.empty(len(keys), np.int64), np.empty(len(probes), np.int64)
    return key_groups, probe_groups, ordering.number_keys(keys, probes, key_groups, probe_groups)


def numbers_of(keys: np.ndarray) -> np.ndarray:
    """Each key's number in order of first appearance."""
    return _number(np.ascontiguousarray(keys), _NONE)[0]


def numbered(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each key's number, and where each number first appears."""
    groups = numbers_of(keys)
    firsts = np.empty(groups.max(initial=-1) + 1, np.int64)
    firsts[groups[::-1]] = np.arange(len(groups) - 1, -1, -1)
    return groups, firsts


def _integers(left: pl.Series, right: pl.Series) -> tuple[np.ndarray, np.ndarray]:
    if left.dtype == pl.String and len(left) + len(right) < FEW:
        place = {key: at for at, key in enumerate(left.to_list())}
        ours, theirs = (np.array([place.get(key, -1) for key in side.to_list()], np.int64) for side in (left, right))
        return ours, theirs
    if left.dtype == pl.String:
        known = pl.Enum(left.drop_nulls().unique())
        left, right = (side.cast(known, strict=False).to_physical().cast(pl.Int64) for side in (left, right))
        left, right = left.fill_null(-1), right.fill_null(-2)
    ours, theirs = ((side.fill_null(0) if side.has_nulls() else side).to_numpy() for side in (left, right))
    return ours, theirs


def codes_for(column: pl.Series) -> tuple[np.ndarray, int]:
    """A code for each row, equal for equal values, and the number of codes. Nulls share one code."""
    column = column.cast(pl.String) if column.dtype.is_float() else column
    groups, _, count = match([column], [column.clear()], keep_zeros=True)
    return np.where(groups < 0, count, groups), count + 1


def match(
    parents: Sequence[pl.Series], children: Sequence[pl.Series], *, keep_zeros: bool
) -> tuple[np.ndarray, np.ndarray, int]:
    """Number the keys. Returns each parent's number, each child's (-1 for no match), and the number of keys."""
    above = below = _NONE
    count = 0
    for at, (parent, child) in enumerate(zip(parents, children, strict=True)):
        ours, theirs, size = _number(*_integers(*comparable(parent, child, keep_zeros=keep_zeros)))
        for groups, column in ((ours, parent), (theirs, child)):
            if column.has_nulls():
                groups[column.is_null().to_numpy()] = -1
        if at:
            pairs = [np.where((a < 0) | (b < 0), -1, a * size + b) for a, b in ((above, ours), (below, theirs))]
            ours, theirs, size = _number(*pairs)
            ours[pairs[0] < 0] = theirs[pairs[1] < 0] = -1
        above, below, count = ours, theirs, size
    return above, below, count


def order_rows(groups: np.ndarray, ticks: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Sort rows by group, then by tick (a time or a rank), leaving out those with no group (-1) or no time.

    Returns their positions, their ticks, and where each group starts.
    """
    group_bits = (count // min(1 + len(groups) // _BUCKET_ROWS, _MOST_BUCKETS)).bit_length()
    bits, buckets, parts = (group_bits, len(groups).bit_length()), 1 + (count >> group_bits), spans(len(groups))

    def fill_buckets(cursors: np.ndarray, *out: np.ndarray) -> None:
        work = [(*part, *bits, own, *out) for part, own in zip(parts, cursors, strict=True)]
        thread_map(lambda arguments: ordering.fill_buckets(groups, ticks, *arguments), work, rows=len(groups))

    fill_buckets(counts := np.zeros((len(parts), buckets), np.int64), _NONE, _NONE)
    sizes, edges = counts.sum(axis=0), np.zeros(buckets + 1, np.int64)
    sizes.cumsum(out=edges[1:])
    positions, ordered = np.empty(edges[-1], np.int64), np.empty(edges[-1], np.int64)
    fill_buckets(edges[:-1] + counts.cumsum(axis=0) - counts, positions, ordered)
    starts = np.zeros(1 + (buckets << group_bits), np.int64)

    def sort(run: tuple[int, int]) -> None:
        spare = np.empty((2, sizes[slice(*run)].max(initial=0)), np.int64)
        ordering.sort_buckets(edges, *run, *bits, positions, ordered, starts[1:], *spare)

    cuts = [*edges.searchsorted([first for first, _ in spans(len(positions))]), buckets]
    thread_map(sort, list(pairwise(cuts)), rows=len(positions))
    return positions, ordered, starts[: count + 1]
