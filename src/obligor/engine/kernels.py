"""The compiled loops that read columns in a history's order, and reduce its slices."""

from typing import Any

import numpy as np
from numba import types

from obligor.engine.compiling import INTS, INTS_OUT, kernel
from obligor.engine.lanes import WIDTH, if_equal, if_less, intrinsic, lanes, load, prefetch, root, store

MOMENTS = ("count", "sum", "mean", "min", "max", "std", "range")
SEQUENCE_SIGNATURE = types.float64(types.CPointer(types.float64), types.CPointer(types.int64), types.int64, types.int64)
BLOCK = 32  # Rows in a leaf of the summary tree.
LONG = 8 * BLOCK  # Slices longer than this use the tree, where there is one.
# These loops wait on memory, not on arithmetic, so each prefetches this many steps ahead.
_ROWS_AHEAD, _QUERIES_AHEAD = 24, 4

_FLOATS = types.Array(types.float64, 1, "C", readonly=True)
_GRID = types.Array(types.int64, 2, "C", readonly=True)
_BLOCK, _COLUMN = types.float64[:, ::1], types.float64[:]
_MATRIX = types.float32[:, :]


@kernel(_FLOATS, INTS, types.float64[::1])
def gather_finite(column: np.ndarray, positions: np.ndarray, out: np.ndarray) -> None:
    """A column's values at some positions. An absent row (-1) and an infinity both read as missing."""
    for row in range(len(positions)):
        value = column[np.uint64(positions[row])] if positions[row] >= 0 else np.nan
        out[row] = value if abs(value) != np.inf else np.nan


@kernel(INTS, types.int64, types.int64, INTS_OUT)
def invert(positions: np.ndarray, first: int, last: int, places: np.ndarray) -> None:
    for place in range(first, last):
        places[np.uint64(positions[place])] = place


@kernel(*[_FLOATS] * WIDTH, INTS, _BLOCK)
def scatter_finite(
    a: np.ndarray, b: np.ndarray, c: np.ndarray, d: np.ndarray, places: np.ndarray, out: np.ndarray
) -> None:
    """Copy four columns' rows to their `places` (-1 skips one). That costs one cache miss a row, not four."""
    zero = lanes(0.0, 0.0, 0.0, 0.0)
    for row in range(len(places)):
        prefetch(out, WIDTH * places[min(row + _ROWS_AHEAD, len(places) - 1)])
        if places[row] >= 0:
            value = lanes(a[row], b[row], c[row], d[row])
            store(out, places[row], value + value * zero)  # Infinity times zero is NaN.


@kernel(INTS, INTS, INTS, INTS, INTS_OUT)
def first_at_or_after(
    times: np.ndarray, start: np.ndarray, end: np.ndarray, limit: np.ndarray, out: np.ndarray
) -> None:
    """For each sorted slice, the position of its first time that is not before the slice's limit."""
    for query in range(len(start)):
        coming = min(query + 4 * _QUERIES_AHEAD, len(start) - 1)
        for quarter in range(1, 5):
            prefetch(times, start[coming] + (end[coming] - start[coming] - 1) * quarter // 4)
        low, size, bound = start[query], end[query] - start[query], limit[query]
        while size > 1:
            half = size >> 1
            low += half * (times[np.uint64(low + half - 1)] < bound)
            size -= half
        out[query] = low + (size == 1 and times[low] < bound)


@kernel(_BLOCK, _GRID)
def sort_ties(block: np.ndarray, runs: np.ndarray) -> None:
    """Order each run of simultaneous rows by value, NaN first, so that no result depends on the order of the file.

    Batcher's merge exchange compares the same rows whatever they hold, so it sorts four columns at once.
    """
    for run in range(runs.shape[1]):
        coming = runs[0, min(run + _ROWS_AHEAD, runs.shape[1] - 1)]
        prefetch(block, WIDTH * coming)
        prefetch(block, WIDTH * (coming + 1))
        start, size, half = runs[0, run], runs[1, run] - runs[0, run], 1
        while 2 * half < size:
            half *= 2
        bit = half
        while bit:
            gap, reach, side = bit, half, 0
            while gap:
                for first in range(side, size - gap, 2 * bit):
                    for row in range(start + first, start + min(first + bit, size - gap)):
                        a, b = load(block, row), load(block, row + gap)
                        store(block, row, if_equal(b, b, if_less(b, a, b, a), b))
                        store(block, row + gap, if_equal(b, b, if_less(b, a, a, b), a))
                gap, reach, side = reach - bit, reach // 2, bit
            bit //= 2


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
    leaves, results, widest = trees.shape[0] // 2, np.empty(len(MOMENTS) * WIDTH), jobs[-1, 0]
    zero, one, nan = lanes(0.0, 0.0, 0.0, 0.0), lanes(1.0, 1.0, 1.0, 1.0), lanes(np.nan, np.nan, np.nan, np.nan)
    infinity = lanes(np.inf, np.inf, np.inf, np.inf)
    count, total, offsets, squares, centre, low, high = zero, zero, zero, zero, zero, zero, zero
    for query in range(np.uint64(first), np.uint64(last)):
        coming = min(np.int64(query) + _QUERIES_AHEAD, np.int64(last - 1))
        for row in range(max(starts[widest, coming], ends[widest, coming] - LONG), ends[widest, coming], 2):
            prefetch(values, WIDTH * row)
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
    """Call a compiled statistic by its address, so that a new statistic needs no new kernel."""

    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        from llvmlite import ir

        kinds = [context.get_value_type(kind) for kind in SEQUENCE_SIGNATURE.args]
        function = builder.inttoptr(arguments[0], ir.FunctionType(ir.DoubleType(), kinds).as_pointer())
        pointers = [builder.inttoptr(argument, kind) for argument, kind in zip(arguments[1:3], kinds, strict=False)]
        return builder.call(function, [*pointers, *arguments[3:]])

    return types.float64(*[types.int64] * 5), generate


@kernel(_COLUMN, INTS, INTS, _GRID, _GRID, _GRID, types.int64, types.int64, types.int64[:, ::1], _MATRIX)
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
    """Each job is a window, a statistic's address, a row of `out`, and whether an empty window gives 0.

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
