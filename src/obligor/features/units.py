"""What kind of quantity a number is. It is judged by the values, so that renaming a column changes nothing."""

from collections.abc import Callable
from typing import Literal

import numpy as np

from obligor.features.plan import Aggregate, Field, Node, Probe

Unit = Literal["amount", "count", "days", "share", "score", "other"]
_DAYS = {"since_first", "since_last", "since_nonzero", "gap_mean", "gap_min", "gap_max"}
_LEVELS = {"mean", "share", "sum", "min", "max", "median", "first", "last", "ewma"}


def unit_of_column(column: Field, values: np.ndarray) -> Unit:
    values = values[np.isfinite(values) & (values != 0)]
    if column.holds == "date" or not len(values):
        return "days" if column.holds == "date" else "share"
    low, middle, high = np.quantile(np.abs(values), [0.1, 0.5, 0.9])
    is_whole, negative = np.mean(values % 1 == 0) > 0.95, np.mean(values < 0)
    if is_whole and negative > 0.95 and middle >= 100:  # Counted back from the cutoff.
        return "days"
    if is_whole and middle < 10 and np.abs(values).max() > 1:
        return "count"
    if high <= 1.5 and negative < 0.05:
        return "share"
    if high < 2 * low and middle < 1000:
        return "score"
    return "amount" if middle >= 100 else "count" if is_whole else "other"


def unit_of(node: Node, of_column: Callable[[Field], Unit]) -> Unit | None:
    """None for a statistic that is no plain quantity, such as a slope or a spread."""
    if isinstance(node, Field):
        return of_column(node)
    if not isinstance(node, Aggregate):
        return None
    if node.stat in _DAYS:
        return "days"
    if node.stat in ("count", "distinct") or (node.stat == "sum" and isinstance(node.of, Probe)):
        return "count"
    if node.stat == "nonzero" or (node.stat in _LEVELS and isinstance(node.of, Probe)):
        return "share"
    unit = unit_of(node.of, of_column) if node.of and node.stat in _LEVELS else None
    return None if node.stat == "sum" and unit in ("days", "score", "share") else unit
