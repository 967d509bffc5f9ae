"""The compiled loops. Each has one signature, releases the GIL, and is cached on disk.

Large arrays are allocated by the caller, because NumPy asks for huge pages and Numba does not.
"""

import time
from collections.abc import Callable
from functools import cache
from typing import Any

import numba
import numpy as np
from numba import types
from numba.core import event

from obligor.execution.progress import notice
from obligor.features.lanes import WIDTH, if_equal, if_less, intrinsic, lanes, load, root, store
from obligor.spec import DAY

MOMENTS = ("count", "sum", "mean", "min", "max", "std", "range")
SEQUENCE_SIGNATURE = types.float64(types.CPointer(types.float64), types.CPointer(types.int64), types.int64, types.int64)
_SECOND = 1_000_000
BLOCK = 32  # Rows in a leaf of the summary tree.
LONG = 8 * BLOCK  # Slices longer than this use the tree, where there is one.

_FLOATS, _INTS = (types.Array(kind, 1, "C", readonly=True) for kind in (types.float64, types.int64))
_GRID = types.Array(types.int64, 2, "C", readonly=True)
_BLOCK, _COLUMN = types.float64[:, ::1], types.float64[:]
_MATRIX = types.float32[:, :]
_KERNELS: list[Callable[[], Any]] = []

helper = numba.njit(cache=True, error_model="numpy")


class _CompileWatch(event.Listener):
    """Says why a first run is slow, and times it so that the budget can leave it out."""

    seconds = 0.0
    _depth = 0
    _has_spoken = False

    def on_start(self, happening: Any) -> None:
        if not self._has_spoken and happening.data["module"].startswith("obligor"):
            self._has_spoken = True
            notice("Compiling the feature kernels. Each is compiled once; all of them take up to half a minute.")
        if self._depth == 0:
            self._started = time.perf_counter()
        self._depth += 1

    def on_end(self, _happening: Any) -> None:
        self._depth -= 1
        if self._depth == 0:
            self.seconds += time.perf_counter() - self._started


compiling = _CompileWatch()
event.register("numba:run_pass", compiling)


def kernel(*arguments: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Compile, or load from the cache, on first use rather than on import."""

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        compiled = cache(lambda: numba.njit(arguments, cache=True, nogil=True, error_model="numpy")(function))
        _KERNELS.append(compiled)
        return lambda *values: compiled()(*values)

    return decorate


def load_kernels() -> None:
    for compiled in _KERNELS:
        compiled()


@kernel(_INTS, _INTS, types.int64[::1], types.int64[::1])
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


@kernel(_INTS, types.int64)
def coarsest_unit(ticks: np.ndarray, earliest: int) -> int:
    """A day or a second, if all ticks lie whole such units apart, and otherwise 1."""
    are_days = True
    for tick in ticks:
        if are_days and np.uint64(tick - earliest) % np.uint64(DAY):
            are_days = False
        if not are_days and np.uint64(tick - earliest) % np.uint64(_SECOND):
            return 1
    return DAY if are_days else _SECOND


@kernel(_INTS, _INTS, *[types.int64] * 4, types.int64[::1])
def pack(
    groups: np.ndarray, ticks: np.ndarray, earliest: int, unit: int, tick_bits: int, row_bits: int, packed: np.ndarray
) -> None:
    """Each row's group, tick and position in one integer that sorts in that order."""
    for row in range(len(groups)):
        since = ticks[row] - earliest  # Dividing by a constant is several times faster than by a variable.
        tick = since // DAY if unit == DAY else since // _SECOND if unit == _SECOND else since
        packed[row] = (groups[row] << tick_bits | tick) << row_bits | row


@kernel(_INTS, *[types.int64] * 4, *[types.int64[::1]] * 3)
def unpack(
    packed: np.ndarray,
    earliest: int,
    unit: int,
    tick_bits: int,
    row_bits: int,
    positions: np.ndarray,
    ticks: np.ndarray,
    starts: np.ndarray,
) -> None:
    """Take sorted rows apart again. `starts` must come in as zeros."""
    for row in range(len(packed)):
        positions[row] = packed[row] & (1 << row_bits) - 1
        ticks[row] = (packed[row] >> row_bits & (1 << tick_bits) - 1) * unit + earliest
        starts[(packed[row] >> row_bits + tick_bits) + 1] = row + 1
    for group in range(1, len(starts)):
        starts[group] = max(starts[group], starts[group - 1])


@kernel(_FLOATS, _INTS, types.float64[::1])
def gather_finite(column: np.ndarray, positions: np.ndarray, out: np.ndarray) -> None:
    """A column's values at some positions. An absent row (-1) and an infinity both read as missing."""
    for row in range(len(positions)):
        value = column[np.uint64(positions[row])] if positions[row] >= 0 else np.nan
        out[row] = value if abs(value) != np.inf else np.nan


@kernel(_INTS, types.int64, types.int64, types.int64[::1])
def invert(positions: np.ndarray, first: int, last: int, places: np.ndarray) -> None:
    for place in range(first, last):
        places[positions[place]] = place


@kernel(*[_FLOATS] * WIDTH, _INTS, _BLOCK)
def scatter_finite(
    a: np.ndarray, b: np.ndarray, c: np.ndarray, d: np.ndarray, places: np.ndarray, out: np.ndarray
) -> None:
    """Send four columns' rows to their places (-1: nowhere). That is one cache miss a row, where gathering has four."""
    zero = lanes(0.0, 0.0, 0.0, 0.0)
    for row in range(len(places)):
        if places[row] >= 0:
            value = lanes(a[row], b[row], c[row], d[row])
            store(out, places[row], value + value * zero)  # Infinity times zero is NaN.


@kernel(_INTS, _INTS, _INTS, _INTS, types.int64[::1])
def first_at_or_after(
    times: np.ndarray, start: np.ndarray, end: np.ndarray, limit: np.ndarray, out: np.ndarray
) -> None:
    """For each sorted slice, the position of its first time that is not before the slice's limit."""
    for query in range(len(start)):
        low, size, bound = start[query], end[query] - start[query], limit[query]
        while size > 1:
            half = size >> 1
            low += half * (times[np.uint64(low + half - 1)] < bound)
            size -= half
        out[query] = low + (size == 1 and times[low] < bound)


@helper
def sort_span(values: Any, start: int, end: int) -> None:
    """Shell sort, in place, NaN first. It allocates nothing, which is what counts on short spans."""
    gap = 1
    while gap * 6 < end - start:
        gap = gap * 9 // 4 + 2
    while gap:
        for at in range(start + gap, end):
            value, to = values[at], at
            while to - gap >= start and (
                values[to - gap] > value or (value != value and values[to - gap] == values[to - gap])
            ):
                values[to] = values[to - gap]
                to -= gap
            values[to] = value
        gap = (gap - 2) * 4 // 9 + 1 if gap > 1 else 0


@kernel(_BLOCK, _GRID)
def sort_ties(block: np.ndarray, runs: np.ndarray) -> None:
    """Order each run of simultaneous rows by value, so that no result depends on the order of the file."""
    columns = block[:, 0], block[:, 1], block[:, 2], block[:, 3]
    for run in range(runs.shape[1]):
        for column in columns:
            sort_span(column, runs[0, run], runs[1, run])


@kernel(_COLUMN)
def summary_tree(values: np.ndarray) -> np.ndarray:
    """A binary tree of (count, sum, squared deviations, min, max) over blocks of rows."""
    leaves = len(values) // BLOCK
    tree = np.zeros((2 * leaves, 5))
    for node in range(2 * leaves - 1, 0, -1):
        count, total, squares, low, high = 0.0, 0.0, 0.0, np.inf, -np.inf
        for part in range(BLOCK if node >= leaves else 2):
            if node >= leaves:
                value = values[(node - leaves) * BLOCK + part]
                n, s, m2, least, most = 1.0 * (value == value), value, 0.0, value, value
            else:
                child = tree[2 * node + part]
                n, s, m2, least, most = child[0], child[1], child[2], child[3], child[4]
            if n:
                shift = s / n - total / count if count else 0.0
                squares += m2 + shift * shift * n * count / (n + count)
                count, total, low, high = count + n, total + s, min(low, least), max(high, most)
        tree[node, 0], tree[node, 1], tree[node, 2], tree[node, 3], tree[node, 4] = count, total, squares, low, high
    return tree


@kernel(_BLOCK, types.float64[:, :, ::1], _GRID, _GRID, _GRID, _GRID, types.int64, types.int64, _MATRIX)
def reduce_moments(
    values: np.ndarray,
    trees: np.ndarray,
    starts: np.ndarray,
    ends: np.ndarray,
    jobs: np.ndarray,
    outputs: np.ndarray,
    first: int,
    last: int,
    out: np.ndarray,
) -> None:
    """Reduce four columns at once. `trees` holds their summary trees, or is empty.

    Each job is a window and the end of its `outputs`; each of those is a slot (moment * WIDTH + column) and a row of
    `out`. A window that extends the one before it carries on from there, so nested windows share one backward pass.
    """
    leaves, results = trees.shape[0] // 2, np.empty(len(MOMENTS) * WIDTH)
    zero, one, nan = lanes(0.0, 0.0, 0.0, 0.0), lanes(1.0, 1.0, 1.0, 1.0), lanes(np.nan, np.nan, np.nan, np.nan)
    infinity = lanes(np.inf, np.inf, np.inf, np.inf)
    count, total, offsets, squares, centre, low, high = zero, zero, zero, zero, zero, zero, zero
    for query in range(np.uint64(first), np.uint64(last)):
        at, end, written = -1, -1, np.uint64(0)
        for job in range(len(jobs)):
            window = np.uint64(jobs[job, 0])
            start = starts[window, query]
            if ends[window, query] != end or start > at:
                at = end = ends[window, query]
                count, total, offsets, squares, low, high = zero, zero, zero, zero, infinity, zero - infinity
            while at > start:
                is_long = leaves and at - start > LONG
                if is_long and at % BLOCK == 0:
                    left, right = leaves + (start + BLOCK - 1) // BLOCK, leaves + at // BLOCK
                    at = (left - leaves) * BLOCK
                    while left < right:
                        for side in range(2):
                            node = left * (left & 1) if side else (right - 1) * (right & 1)
                            if node:
                                n, subtotal = load(trees, 5 * node + 0), load(trees, 5 * node + 1)
                                centre = if_equal(count, zero, subtotal / n, centre)
                                offset = if_equal(n, zero, zero, subtotal / n - centre)
                                count, total, offsets = count + n, total + subtotal, offsets + n * offset
                                squares = squares + load(trees, 5 * node + 2) + n * offset * offset
                                least, most = load(trees, 5 * node + 3), load(trees, 5 * node + 4)
                                low, high = if_less(least, low, least, low), if_less(high, most, most, high)
                        left, right = (left + 1) >> 1, right >> 1
                    continue
                stop = (at - 1) // BLOCK * BLOCK if is_long else start
                while at > stop:
                    at -= 1
                    value = load(values, at)
                    # Squares are taken about one of the window's own values, so that large ones do not cancel.
                    centre = if_equal(count, zero, value, centre)
                    offset = if_equal(value, value, value - centre, zero)
                    count, total = (
                        count + if_equal(value, value, one, zero),
                        total + if_equal(value, value, value, zero),
                    )
                    offsets, squares = offsets + offset, squares + offset * offset
                    low, high = if_less(value, low, value, low), if_less(high, value, value, high)
            blank, share = if_equal(count, zero, nan, zero), one / count
            spread = if_less(low, high, squares - offsets * offsets * share, zero)
            store(results, 0, count)
            store(results, 1, total + blank)
            store(results, 2, total / count)
            store(results, 3, low + blank)
            store(results, 4, high + blank)
            store(results, 5, root(if_less(spread, zero, zero, spread) / (count - one)) + blank)
            store(results, 6, high - low + blank)
            for output in range(written, np.uint64(jobs[job, 1])):
                out[np.uint64(outputs[output, 1]), query] = results[np.uint64(outputs[output, 0])]
            written = np.uint64(jobs[job, 1])


@intrinsic
def _call(_context: Any, address: Any, values: Any, times: Any, count: Any, cutoff: Any) -> Any:
    """Call a compiled statistic by its address, so that one kernel serves every statistic, also later ones."""

    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        from llvmlite import ir

        kinds = [context.get_value_type(kind) for kind in SEQUENCE_SIGNATURE.args]
        function = builder.inttoptr(arguments[0], ir.FunctionType(ir.DoubleType(), kinds).as_pointer())
        pointers = [builder.inttoptr(argument, kind) for argument, kind in zip(arguments[1:3], kinds, strict=False)]
        return builder.call(function, [*pointers, *arguments[3:]])

    return types.float64(*[types.int64] * 5), generate


@kernel(_COLUMN, _INTS, _INTS, _GRID, _GRID, _GRID, types.int64, types.int64, types.int64[:, ::1], _MATRIX)
def reduce_sequences(
    values: np.ndarray,
    times: np.ndarray,
    cutoffs: np.ndarray,
    starts: np.ndarray,
    ends: np.ndarray,
    jobs: np.ndarray,
    first: int,
    last: int,
    scratch: np.ndarray,
    out: np.ndarray,
) -> None:
    """Each job is a window, a statistic's address, a row of `out`, and whether no rows give 0.

    NaN rows are skipped. `scratch` has three rows, each one longer than `values`.
    """
    kept_values, kept_times, before = scratch[0].view(np.float64), scratch[1], scratch[2]
    before[0] = kept = 0
    for row in range(len(values)):
        kept_values[kept], kept_times[kept] = values[row], times[row]
        kept += values[row] == values[row]
        before[row + 1] = kept
    values_at, times_at = np.int64(kept_values.ctypes.data), np.int64(kept_times.ctypes.data)
    for query in range(first, last):
        for job in range(len(jobs)):
            start, end = before[starts[jobs[job, 0], query]], before[ends[jobs[job, 0], query]]
            if end > start:
                result = _call(jobs[job, 1], values_at + 8 * start, times_at + 8 * start, end - start, cutoffs[query])
            else:
                result = 0.0 if jobs[job, 3] else np.nan
            out[jobs[job, 2], query] = result
