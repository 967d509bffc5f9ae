"""Hold cases to a model's input contract: find the values that it has no evidence on, and score those as neutral."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np
import polars as pl
from scipy.special import expit

from obligor.engine.combining import Combiner
from obligor.engine.core import Matrix
from obligor.engine.rows import Rows
from obligor.features.plan import Condition, Node, OverHistory, unique
from obligor.model.blend import Blend
from obligor.model.contract import MATTERS, NINES, Contract, code_flag, inputs_of, is_code_flag, row_count
from obligor.model.curves import Readings
from obligor.model.flags import Flag
from obligor.model.statements import fields_behind
from obligor.spec import CASES

_MARGIN = 2  # An input's swing was measured on a sample, and is shared with the inputs that it is combined with.
_BLANK, _FAR, _RARE_CODE, _NEW_LABEL, _NO_ROWS = range(1, 6)
_PROBLEMS = {
    _BLANK: "blank",
    _FAR: "{value} is far outside {low:,.6g} to {high:,.6g}",
    _RARE_CODE: "rare {value}",
    _NEW_LABEL: "new category {value!r}",
    _NO_ROWS: "no rows",
}


@dataclass
class Screened:
    """A batch's features as they were given, and again for its flagged cases, with stand-ins."""

    given: Matrix
    flags: dict[int, list[Flag]] = field(default_factory=dict)
    """By the case's position, in rising order."""
    neutral: Matrix | None = None
    offsets: dict[str, np.ndarray] = field(default_factory=dict)
    """By feature. These and the doubts have one value for each flagged case."""
    doubts: np.ndarray = field(default_factory=lambda: np.zeros(0))
    """How far the true values could raise the log-odds. Infinite where an input that matters is unknown."""

    def log_odds(self, blend: Blend) -> np.ndarray:
        log_odds = blend.log_odds(self.given)
        if self.neutral:
            log_odds[list(self.flags)] = blend.log_odds(self.neutral) + sum(self.offsets.values())
        return log_odds

    def contributions(self, blend: Blend) -> dict[str, np.ndarray]:
        parts, cases = blend.contributions(self.given), list(self.flags)
        for name, part in blend.contributions(self.neutral).items() if self.neutral else ():
            parts[name][cases] = part + self.offsets.get(name, 0)
        return parts

    def could_reach(self, log_odds: np.ndarray, threshold: float) -> np.ndarray:
        """Whether each case might pass this probability if its unknown values were known."""
        could, cases = np.zeros(len(log_odds), bool), list(self.flags)
        could[cases] = expit(log_odds[cases] + self.doubts) >= threshold
        return could


class Screen:
    """A contract as arrays with one row for each input, so that a case without flags costs few steps."""

    def __init__(self, contract: Contract, features: list[Node]) -> None:
        self.contract, self.features = contract, features
        self._inputs = [node for node in inputs_of(features) if node.name in contract.supports]
        self._supports = supports = [contract.supports[node.name] for node in self._inputs]
        self._tables = np.array([node.table if isinstance(node, OverHistory) else "" for node in self._inputs])
        self._fields = np.array([fields_behind(node)[0].removeprefix(f"{CASES}.") for node in self._inputs])
        self._codes = [
            (row, code_flag(self._inputs[row], code), is_known)
            for row, each in enumerate(supports)
            for code, is_known in each.codes.items()
        ]
        self._labels = {row: set(each.labels) for row, each in enumerate(supports) if each.labels is not None}
        self._lacks_blank = np.array([not each.takes_blank for each in supports], bool)[:, None]
        unbounded = (-np.inf, np.inf)
        self._seen = np.array([each.seen or unbounded for each in supports], np.float32).reshape(-1, 2).T[..., None]
        self._limits = np.array([each.limits or unbounded for each in supports], np.float32).reshape(-1, 2).T[..., None]
        self._histories = sorted(set(self._tables.tolist()) - {""})
        self._fixed = unique([*inputs_of(features), *_tests_in(features)])
        counts = map(row_count, self._histories)
        self.nodes = unique([*features, *self._fixed, *(flag for _, flag, _ in self._codes), *counts])
        """What the matrix must hold: the features, then what they are checked by and combined from."""

    def __call__(self, matrix: Matrix) -> Screened:
        found = self._find(matrix)
        if not len(cases := np.flatnonzero(found.any(axis=0))):
            return Screened(matrix)
        found, given = found[:, cases], Readings(matrix)
        flags = {case: list(self._flags(given, case, own)) for case, own in zip(cases.tolist(), found.T, strict=True)}
        # A far value in one row of a history spoils every statistic of its column.
        for name in set(self._fields[(found == _FAR).any(axis=1)]):
            is_spoiled = (found[self._fields == name] == _FAR).any(axis=0)
            for row in np.flatnonzero(self._fields == name):
                found[row, is_spoiled & ~np.isnan(matrix[self._inputs[row].name][cases])] = _FAR
        is_replaced = found == _FAR if self.contract.has_own_bins else found > 0
        offsets: dict[str, np.ndarray] = {}
        for each, own in zip(self._supports, is_replaced, strict=True):
            offsets[each.feature] = offsets.get(each.feature, 0) + each.offset * own
        spreads, swings = np.array([(each.spread, each.swing) for each in self._supports]).T @ (found > 0)
        doubts = np.where(spreads >= MATTERS, np.inf, _MARGIN * swings)
        return Screened(matrix, flags, self._with_stand_ins(matrix, cases, is_replaced), offsets, doubts)

    def _find(self, matrix: Matrix) -> np.ndarray:
        """For each input and case, why there is no evidence on its value, or 0."""
        values = matrix.values[[matrix.row_of[node.name] for node in self._inputs]]
        found = (np.isnan(values) & self._lacks_blank) * np.int8(_BLANK)
        if (is_outside := (values < self._seen[0]) | (values > self._seen[1])).any():
            is_far = (values < self._limits[0]) | (values > self._limits[1]) | np.isin(np.abs(values), NINES)
            found[is_outside & is_far] = _FAR
        for row, flag, is_known in self._codes:
            found[row, np.isnan(values[row]) & (matrix[flag.name] == 1)] = 0 if is_known else _RARE_CODE
        for row, known in self._labels.items():
            if new := [code for code, level in enumerate(matrix.levels[self._inputs[row].name]) if level not in known]:
                found[row, np.isin(values[row], new)] = _NEW_LABEL
        for table in self._histories:
            if (has_none := matrix[row_count(table).name] == 0).any():
                found[np.ix_(self._tables == table, has_none)] = _NO_ROWS * (table in self.contract.needs_rows)
        return found

    def replaced(self, screened: Screened) -> pl.DataFrame:
        """The features, with stand-ins where there are any."""
        frame = screened.given.select([node.name for node in self.features]).to_frame()
        if screened.neutral is None:
            return frame
        return pl.DataFrame(
            [frame[each.name].scatter(list(screened.flags), each) for each in screened.neutral.to_frame()]
        )

    def _flags(self, given: Readings, case: int, found: np.ndarray) -> Iterator[Flag]:
        """One for each column or table, the one that matters most first."""
        named = set()
        for row in sorted(np.flatnonzero(found).tolist(), key=lambda row: -self._supports[row].spread):
            if (name := str((self._tables if found[row] == _NO_ROWS else self._fields)[row])) not in named:
                named.add(name)
                node, (low, high) = self._inputs[row], self._seen[:, row, 0]
                problem = _PROBLEMS[found[row]].format(value=given.shown(node.name, case), low=low, high=high)
                is_statistic = self._tables[row] and found[row] != _NO_ROWS
                yield Flag(name, f"{problem} ({node.describe(CASES)})" if is_statistic else problem)

    def _with_stand_ins(self, matrix: Matrix, cases: np.ndarray, is_replaced: np.ndarray) -> Matrix:
        known = {node.name: matrix[node.name][cases] for node in self._fixed}
        combiner = Combiner({node.name: matrix.levels[node.name] for node in self._fixed if node.is_categorical})
        for row in np.flatnonzero(is_replaced.any(axis=1)):
            node, value = self._inputs[row], self._supports[row].stand_in
            if isinstance(value, str):
                labels = combiner.given_levels[node.name] = list(dict.fromkeys([*matrix.levels[node.name], value]))
                value = labels.index(value)
            known[node.name][is_replaced[row]] = np.nan if value is None else value
            for code in self._supports[row].codes:
                if (flag := code_flag(node, code).name) in known:
                    known[flag][is_replaced[row]] = 0
        rows = Rows(CASES, cases, cases, known)
        with np.errstate(over="ignore"):
            values = np.array([combiner.values(node, rows) for node in self.features], np.float32)
        levels = {node.name: combiner.levels(node) for node in self.features if node.is_categorical}
        return Matrix(self.features, values, levels)


def _tests_in(features: Iterable[Node]) -> Iterator[Node]:
    """The parts of these features that read a table directly, and so cannot be combined again from the inputs."""
    for node in features:
        if isinstance(node, Condition) or is_code_flag(node):
            yield node
        elif not isinstance(node, OverHistory):
            yield from _tests_in(node.parts)
