"""The compiled loops that number keys and sort rows by key and time.

The sort is a stable radix sort in two steps. Rows are first split into buckets of neighbouring groups, and each
bucket is then small enough to be sorted within the processor's cache.
"""

import numpy as np
from numba import types

from obligor.engine.compiling import INTS, INTS_OUT, helper, kernel
from obligor.spec import DAY
from obligor.tables.table import NO_TIME

_SECOND = 1_000_000
# Ticks that lie whole days or seconds apart keep their order without this many of their lowest bits.
_BITS_IN_DAY, _BITS_IN_SECOND = DAY.bit_length() - 1, _SECOND.bit_length() - 1
_DIGIT_BITS = 11


@kernel(INTS, INTS, INTS_OUT, INTS_OUT)
def number_keys(keys: np.ndarray, probes: np.ndarray, key_groups: np.ndarray, probe_groups: np.ndarray) -> int:
    """Number the distinct `keys` by first appearance, and look up each probe (-1 if absent). Returns how many."""
    if len(keys) == 0:
        for row in range(len(probes)):
            probe_groups[row] = -1
        return 0
    low = high = keys[0]
    for key in keys:
        low, high = min(low, key), max(high, key)
    # Keys that lie close together index the table directly; others are hashed into it.
    is_dense = float(high) - float(low) < 4.0 * len(keys)
    bits = 1
    while 1 << bits < (high - low + 1 if is_dense else 2 * len(keys)):
        bits += 1
    slots = np.zeros(1 << bits, np.int32)
    seen, count = np.empty(len(keys), np.int64), 0
    for side in range(2):
        values, groups = (keys, key_groups) if side == 0 else (probes, probe_groups)
        for row in range(len(values)):
            key = values[row]
            if key < low or key > high:
                groups[row] = -1
                continue
            if not is_dense and row and key == values[row - 1]:  # A key's rows often come together.
                groups[row] = groups[row - 1]
                continue
            slot = key - low
            if not is_dense:
                slot = ((key * -7046029254386353131) >> (64 - bits)) & ((1 << bits) - 1)
                while slots[slot] and seen[slots[slot] - 1] != key:
                    slot = (slot + 1) & ((1 << bits) - 1)
            if side == 0 and not slots[slot]:
                seen[count] = key
                count += 1
                slots[slot] = count
            groups[row] = slots[slot] - 1
    return count


@kernel(INTS, INTS, *[types.int64] * 4, *[INTS_OUT] * 3)
def fill_buckets(
    groups: np.ndarray,
    ticks: np.ndarray,
    first: int,
    last: int,
    group_bits: int,
    row_bits: int,
    cursors: np.ndarray,
    tagged: np.ndarray,
    bucket_ticks: np.ndarray,
) -> None:
    """Write each row at its bucket's cursor, tagged with its group's low bits. If `tagged` is empty, only count."""
    for row in range(np.uint64(first), np.uint64(last)):
        group = groups[row]
        if group >= 0 and ticks[row] != NO_TIME:
            bucket = np.uint64(group >> group_bits)
            at = np.uint64(cursors[bucket])
            cursors[bucket] += 1
            if len(tagged):
                tagged[at], bucket_ticks[at] = (group & (1 << group_bits) - 1) << row_bits | np.int64(row), ticks[row]


@helper
def _sort_by_digit(
    keys: np.ndarray,
    others: np.ndarray,
    least: int,
    shift: int,
    ends: np.ndarray,
    to_keys: np.ndarray,
    to_others: np.ndarray,
) -> None:
    """One counting pass. `ends` has a cell for each value of the digit, and is left with where its rows end."""
    mask, total = len(ends) - 1, 0
    ends[:] = 0
    for key in keys:
        ends[np.uint64(key - least) >> np.uint64(shift) & np.uint64(mask)] += 1
    for value in range(len(ends)):
        ends[value], total = total, total + ends[value]
    for row in range(np.uint64(len(keys))):
        digit = np.uint64(keys[row] - least) >> np.uint64(shift) & np.uint64(mask)
        at = np.uint64(ends[digit])
        to_keys[at], to_others[at] = keys[row], others[row]
        ends[digit] += 1


@helper
def _significant_bits(tagged: np.ndarray, ticks: np.ndarray, row_bits: int, latest: np.ndarray) -> tuple[int, int, int]:
    """The earliest tick, and the range of bits to sort the offsets from it by: empty if each group is in order."""
    latest[:] = -NO_TIME
    earliest, newest, is_ordered = NO_TIME, -NO_TIME, True
    for row in range(np.uint64(len(ticks))):
        tick, group = ticks[row], np.uint64(tagged[row] >> row_bits)
        is_ordered &= tick >= latest[group]
        latest[group], earliest, newest = tick, min(earliest, tick), max(newest, tick)
    if is_ordered:
        return earliest, 0, 0
    low, high = _BITS_IN_DAY, 1
    for tick in ticks:
        if low == _BITS_IN_DAY and np.uint64(tick - earliest) % np.uint64(DAY):
            low = _BITS_IN_SECOND
        if low == _BITS_IN_SECOND and np.uint64(tick - earliest) % np.uint64(_SECOND):
            low = 0
            break
    while high < 64 and np.uint64(newest - earliest) >> np.uint64(high):
        high += 1
    return earliest, low, high


@kernel(INTS, *[types.int64] * 4, *[INTS_OUT] * 5)
def sort_buckets(
    edges: np.ndarray,
    first: int,
    last: int,
    group_bits: int,
    row_bits: int,
    tagged: np.ndarray,
    ticks: np.ndarray,
    ends: np.ndarray,
    spare_tagged: np.ndarray,
    spare_ticks: np.ndarray,
) -> None:
    """Sort each bucket's rows in place, remove their tags, and record where each group ends."""
    counts = np.empty(1 << _DIGIT_BITS, np.int64)
    for bucket in range(first, last):
        start, size = edges[bucket], edges[bucket + 1] - edges[bucket]
        own_tagged, own_ticks = tagged[start : start + size], ticks[start : start + size]
        own_ends = ends[bucket << group_bits : bucket + 1 << group_bits]
        here, there = (own_tagged, own_ticks), (spare_tagged[:size], spare_ticks[:size])
        earliest, low, high = _significant_bits(own_tagged, own_ticks, row_bits, own_ends)
        for shift in range(low, high, _DIGIT_BITS):
            digits = counts[: 1 << min(high - shift, _DIGIT_BITS)]
            _sort_by_digit(here[1], here[0], earliest, shift, digits, there[1], there[0])
            here, there = there, here
        _sort_by_digit(here[0], here[1], 0, row_bits, own_ends, there[0], there[1])
        for row in range(np.uint64(size)):
            own_tagged[row], own_ticks[row] = there[0][row] & (1 << row_bits) - 1, there[1][row]
        for group in range(len(own_ends)):
            own_ends[group] += start
