"""Draw up a model's input contract from its training cases."""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy.special import expit

from obligor.engine.core import Matrix
from obligor.features.plan import Aggregate, Field, Node, OverHistory, unique
from obligor.model.blend import Blend
from obligor.model.contract import NINES, Contract, Support, code_flag, inputs_of, row_count
from obligor.search.final_model import FinalModel
from obligor.search.problem import Problem
from obligor.tables.parsing import ColumnParser
from obligor.validation.metrics import logit

type Counted = tuple[np.ndarray, np.ndarray]  # Distinct values in rising order, and how often each occurs.
_MOST_CASES, _MOST_CELLS = 100_000, 20_000_000
_MOST_LABELS = 2000
_FEW_VALUES = 20
_CLEAR = 2.58  # Standard errors, for a level of 1%.
_TEN_YEARS = 3653.0
_COUNTS = {"count", "distinct", "distinct_share", "nonzero", "since_first", "since_last", "since_nonzero"}


class ContractDraft:
    """What the cases show about each input. `finished` adds what the model does with it."""

    def __init__(self, problem: Problem, final: FinalModel) -> None:
        self.problem, self.final = problem, final
        self.inputs = inputs_of(problem.store.nodes[name] for name in final.blend.inputs)
        most = min(_MOST_CASES, _MOST_CELLS // len(self.inputs))
        self.cases = np.sort(np.random.default_rng(0).permutation(final.learned)[:most])
        self.enough = enough_cases(y := problem.y[self.cases])
        self.histories = sorted({node.table for node in self.inputs if isinstance(node, OverHistory)})
        codes = {node: self._codes(node) for node in self.inputs}
        flags = [code_flag(node, code) for node, own in codes.items() for code in own]
        self.matrix = problem.store.computed(
            unique([*self.inputs, *flags, *map(row_count, self.histories)]), self.cases
        )
        rows = {column.field: column.counts for history in problem.histories for column in history.numbers}
        self.supports = {node: _support(node, self.matrix, own, rows, y, self.enough) for node, own in codes.items()}
        for node in inputs_of(problem.store.nodes[name] for name in _only_groups_of_peers(final.blend)):
            self.supports[node] = self.supports[node].model_copy(update=dict.fromkeys(("labels", "seen", "limits")))

    def _codes(self, node: Node) -> list[float]:
        if (
            not isinstance(node, Field)
            or node.column not in self.problem.store.engine.database.tables[node.table].columns
        ):
            return []
        declared = ColumnParser(node.table, self.problem.spec.blocks[node.table]).sentinels(node.column)
        return sorted({*node.sentinels, *declared}) if node.holds == "number" else []

    def extreme_cases(self) -> np.ndarray:
        """The cases with the lowest and highest ordinary value of each column, whose effect a sample could miss."""
        found = []
        for node, support in self.supports.items():
            for end in support.seen if isinstance(node, Field) and support.seen else ():
                found.append(self.cases[np.argmax(self.matrix[node.name] == np.float32(end))])
        return np.unique(np.array(found, int))

    def finished(self, matrix: Matrix, parts: Mapping[str, np.ndarray], log_odds: np.ndarray) -> Contract:
        """From the contributions and log-odds of some cases. The first are a fair sample, with the inputs `matrix`."""
        usual = matrix.values.shape[1]
        log_odds = log_odds[:usual]
        # The average probability lies above that of the average log-odds. Each input takes its share of the gap.
        gap = float(logit(expit(log_odds).mean()) - log_odds.mean()) / max(log_odds.var(), 1e-9)
        is_card, supports = self.final.card is not None, {}
        for node, (feature, effects) in self._effects(parts).items():
            support, values, effect = self.supports[node], matrix[node.name], effects[:usual] - effects[:usual].mean()
            learned = {"feature": feature, "spread": effect.std(), "swing": np.ptp(effects)}
            if not is_card:
                neutral = gap * max(float(effect @ log_odds) / usual, 0)
                learned["offset"] = neutral - _typical_effect(support, values, matrix.levels.get(node.name), effect)
            elif not node.is_categorical:
                learned["stand_in"] = _neutral_value(values, effect) if support.takes_blank else None
            supports[node.name] = Support.model_validate(support.model_dump() | learned)
        needs_rows = [name for name in self.histories if (self.matrix[row_count(name).name] == 0).sum() < self.enough]
        return Contract(supports=supports, needs_rows=needs_rows, has_own_bins=is_card)

    def _effects(self, parts: Mapping[str, np.ndarray]) -> dict[Node, tuple[str, np.ndarray]]:
        """Each input's share of the contributions, and the contribution that is most its own."""
        encoders = {name: each for bag in self.final.blend.bags for each in bag.encoders for name in each.outputs}
        nodes = self.problem.store.nodes
        read = {
            name: inputs_of(nodes[each] for each in (encoders[name].inputs if name in encoders else [name]))
            for name in parts
        }
        found: dict[Node, tuple[str, np.ndarray]] = {}
        for name in sorted(parts, key=lambda name: len(read[name])):
            for node in read[name]:
                feature, effect = found.get(node, (name, np.zeros(len(parts[name]))))
                found[node] = feature, effect + parts[name] / len(read[name])
        return found


def _only_groups_of_peers(blend: Blend) -> set[str]:
    """The features that only say who a case's peers are. A new value of one needs no evidence from the fit."""
    encoders = [each for bag in blend.bags for each in bag.encoders]
    read = {name for bag in blend.bags for name in bag.plain}
    read |= {name for each in encoders for name in each.inputs[: 1 if getattr(each, "from_peers", False) else None]}
    return set(blend.inputs) - read


def enough_cases(y: np.ndarray) -> int:
    """How many cases make evidence: 30, or more if those would not hold five bads, but at most 1% of a small sample."""
    return int(min(max(5 * len(y) / max(int(np.bincount(y, minlength=2).min()), 1), 30), max(len(y) / 100, 5)))


def _is_evidence(has: np.ndarray, y: np.ndarray, enough: int) -> bool:
    """Whether the cases with a blank or a code can be learned from. Barely enough must also stand out from chance."""
    count, rate = int(has.sum()), y.mean()
    stands_out = abs(y[has].sum() - count * rate) > _CLEAR * np.sqrt(count * rate * (1 - rate))
    return bool(count >= enough and (stands_out or count >= min(5 * enough, len(y) / 200)))


def _support(
    node: Node, matrix: Matrix, codes: Sequence[float], rows: Mapping[Field, Counted], y: np.ndarray, enough: int
) -> Support:
    values = matrix[node.name]
    present, is_blank, counted = values[~np.isnan(values)], np.isnan(values), {}
    if isinstance(node, OverHistory):
        is_blank &= matrix[row_count(node.table).name] > 0
    for code in codes:
        if (has_code := is_blank & (matrix[code_flag(node, code).name] == 1)).any():
            counted[code], is_blank = _is_evidence(has_code, y, enough), is_blank & ~has_code
    support = Support(takes_blank=_is_evidence(is_blank, y, enough), codes=counted, stand_in=None)
    if len(present) and node.is_categorical:
        levels, sizes = matrix.levels[node.name], np.bincount(present.astype(int))
        is_open = np.count_nonzero(sizes) > _MOST_LABELS or (sizes == 1).sum() >= max(5, len(values) / 200)
        support.labels = None if is_open else [levels[at] for at in np.flatnonzero(sizes)]
        # A rare label of free text could name a person, which a model's folder must not.
        support.stand_in = "" if is_open and sizes.max() < enough else levels[sizes.argmax()]
    elif len(present):
        support.stand_in = float(np.quantile(present, 0.5, method="lower"))
        if (column := _measured_column(node)) is not None:
            support.seen, support.limits = _range(np.unique(present.astype(float), return_counts=True), enough)
            support.limits = _widened(support, node, column, rows.get(column), enough)
    return support


def _range(counted: Counted, enough: int) -> tuple[tuple[float, float], tuple[float, float]]:
    """The lowest and highest ordinary value, and the limits beyond them."""
    distinct, counts = counted
    (low, least), (high, most) = _upper_end(-distinct[::-1], counts[::-1], enough), _upper_end(distinct, counts, enough)
    return (0 - low, high), (0 - least, most)


def _widened(support: Support, node: Node, column: Field, rows: Counted | None, enough: int) -> tuple[float, float]:
    assert support.limits and support.seen
    least, most = support.limits
    if isinstance(node, OverHistory):
        # A statistic is far only where the column's rows would be: a first overdraft is a balance like any other.
        lowest, highest = _range(rows, enough)[1] if rows and len(rows[0]) else (least, most)
        reach = 3 * (support.seen[1] - support.seen[0])
        least = least if lowest == 0 else min(least, lowest, support.seen[0] - reach)
        most = most if highest == 0 else max(most, highest, support.seen[1] + reach)
    slack = _TEN_YEARS * (column.holds == "date")  # Ages grow as a model gets older.
    return least - slack, most + slack


def _measured_column(node: Node) -> Field | None:
    """The column whose size an input measures, or None if it only counts or times rows."""
    if isinstance(node, OverHistory) and node.of and not (isinstance(node, Aggregate) and node.stat in _COUNTS):
        return _measured_column(node.of)
    return node if isinstance(node, Field) and not node.is_categorical else None


def _upper_end(distinct: np.ndarray, counts: np.ndarray, enough: int) -> tuple[float, float]:
    """The highest ordinary value, and the limit above it. A few values beyond the limit of the rest do not count."""
    last = len(distinct) - 1
    lowest, quartile = distinct[last // 20], distinct[3 * last // 4]

    def limit(high: float) -> float:
        """A long tail reaches further than a bounded score does."""
        reach = max(2 * (high - quartile), (high - lowest or abs(high)) * (3 if last < _FEW_VALUES else 0.5))
        return min(high + reach, 0.0) if high <= 0 else high + reach  # What never had a sign cannot take it.

    top = int(np.searchsorted(counts.cumsum(), counts.sum() - enough, "right"))
    top = last if last < 3 else min(max(top, 3 * last // 4), last)
    while (reached := int(np.searchsorted(distinct, limit(distinct[top]), "right")) - 1) > top:
        top = reached
    is_rare_code = top and abs(distinct[top]) in NINES and counts[top] < enough
    if is_rare_code and distinct[top] - distinct[top - 1] > 0.1 * (distinct[top - 1] - lowest):
        top -= 1
    return float(distinct[top]), float(limit(distinct[top]))


def _typical_effect(support: Support, values: np.ndarray, levels: list[str] | None, effect: np.ndarray) -> float:
    """The mean effect among the cases whose value is the stand-in, or among the tenth that are nearest to it."""
    if support.stand_in is None or np.isnan(values).all():
        return 0.0
    if levels is not None:
        is_typical = values == (levels.index(support.stand_in) if support.stand_in in levels else -1)
    else:
        distance = np.abs(values - float(support.stand_in))
        is_typical = distance <= np.nanquantile(distance, 0.1)
    return float(effect[is_typical].mean()) if is_typical.any() else 0.0


def _neutral_value(values: np.ndarray, effect: np.ndarray) -> float | None:
    """A value from a scorecard's best bin that is no better than the average, or else a blank."""
    is_fit = ~np.isnan(values) & (effect >= 0)
    return float(values[is_fit][effect[is_fit].argmin()]) if is_fit.any() else None
