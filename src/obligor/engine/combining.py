"""Features that follow from other features' values, with no table to read."""

import re
from collections.abc import Callable

import numpy as np
import polars as pl

from obligor.engine.rows import Rows
from obligor.errors import SpecError
from obligor.features.combinations import COMBINATIONS
from obligor.features.plan import Combine, Formula, Node, Probe
from obligor.tables.expressions import evaluate, inputs
from obligor.tables.table import codes_in, floats

WORD = r"[^\W\d_]{2,}"


class Combiner:
    """Computes features row by row. The columns and aggregates that they use must already be in `rows.known`."""

    def __init__(self, given_levels: dict[str, list[str]]) -> None:
        self.given_levels = given_levels
        """The levels of categorical features that were computed elsewhere."""

    def values(self, node: Node, rows: Rows) -> np.ndarray:
        """A fresh float64 array, with NaN for missing and categories as positions in `levels`."""
        return rows.known[node.name].astype(np.float64) if node.name in rows.known else self._computed(node, rows)

    def levels(self, node: Node) -> list[str]:
        """The sorted categories that a categorical feature's codes stand for."""
        if node.name in self.given_levels:
            return self.given_levels[node.name]
        if isinstance(node, Combine):
            return sorted({level for part in node.of for level in self.levels(part)})
        return self.levels(node.parts[0])

    def series(self, node: Node, rows: Rows) -> pl.Series:
        return as_series(node.name, self.values(node, rows), self.levels(node) if node.is_categorical else None)

    def _computed(self, node: Node, rows: Rows) -> np.ndarray:
        match node:
            case Probe():
                return self._probe(node, rows)
            case Combine():
                return self._combine(node, rows)
            case Formula():
                named = {name: self.series(part, rows) for name, part in zip(inputs(node.sql), node.of, strict=True)}
                if not (result := evaluate(node.sql, named, len(rows))).dtype.is_float():
                    raise SpecError(f"{node.label}: {node.sql!r} must give a number or a condition")
                return floats(result).copy()
        raise AssertionError(f"{node.name} was not computed first")

    def _probe(self, probe: Probe, rows: Rows) -> np.ndarray:
        values, value = self.values(probe.of, rows), probe.value
        if probe.test == "missing":
            return np.isnan(values) * 1.0
        if probe.test == "nonzero":
            return np.abs(np.sign(values))
        levels = self.levels(probe.of)
        if probe.test == "is":
            code = levels.index(str(value)) if value in levels else -1
            return np.where(np.isnan(values), np.nan, values == code)
        reading: Callable[[str], float] = len
        if probe.test == "has":
            reading = lambda text: str(value) in text and value in re.findall(WORD, text)  # noqa: E731
        return by_category(np.array([*map(reading, levels), 0]), values)

    def _combine(self, node: Combine, rows: Rows) -> np.ndarray:
        parts = np.stack([self.values(part, rows) for part in node.of])
        if node.is_categorical:
            for at, part in enumerate(node.of):
                parts[at] = codes_in(self.series(part, rows), self.levels(node))
        with np.errstate(all="ignore"):
            if node.scales:
                centres, spreads = np.array(node.scales).T
                parts = (parts - centres[:, None]) / spreads[:, None]
            result = COMBINATIONS[node.op].apply(parts)
        result[np.isinf(result)] = np.nan
        return result


def by_category(answers: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Look up each row's code in `answers`, which has one entry per level and a last one for nulls."""
    return answers.astype(float).take(np.fmin(codes, len(answers) - 1).astype(np.int64))


def as_series(name: str, values: np.ndarray, levels: list[str] | None) -> pl.Series:
    """A feature's values as users see them: null for missing, and categories as text."""
    series = pl.Series(name, values, nan_to_null=True)
    return series if levels is None else pl.Series(name, levels, pl.String).gather(series.cast(pl.Int64))
