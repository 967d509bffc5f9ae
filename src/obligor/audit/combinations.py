"""Leaks that take several columns, as what was lent, repaid and still owed do. No column's name is read."""

from collections.abc import Iterator

import numpy as np

from obligor.audit.evidence import ColumnValues, Evidence
from obligor.audit.findings import Finding
from obligor.audit.outcome import STOP_POWER, SUSPECT_POWER, accusation, is_as_likely
from obligor.features.plan import Field
from obligor.learners import LEARNERS
from obligor.learners.protocol import Data, Task
from obligor.spec import CASES
from obligor.validation.metrics import auroc, logit
from obligor.validation.regression import regress
from obligor.validation.targets import downsample

_MOST_CASES, _MOST_COLUMNS, _MOST_LEVELS, _MOST_ROUNDS = 4000, 150, 12, 6
_TERMS = 6
_WORTH_A_LOOK, _CERTAIN_POWER = 0.85, 0.995
_TREES = {"num_leaves": 8, "learning_rate": 0.3, "max_bin": 31, "min_data_in_leaf": 10}


class _Search:
    """Small models that learn on some customers and are judged on the others. Columns go by their positions."""

    def __init__(self, evidence: Evidence, readings: list[ColumnValues]) -> None:
        rows = downsample(evidence.y, _MOST_CASES, 0)[0]
        entity = evidence.sample.targets.entity[evidence.cases[rows]]
        _, firsts, customer, sizes = np.unique(entity, return_index=True, return_inverse=True, return_counts=True)
        self.readings, self.rows, self.y = readings, rows, evidence.y[rows]
        self.learns = (firsts[customer] if sizes.max() < len(rows) / 20 else np.arange(len(rows))) % 2 == 0
        self.x = np.stack([reading.values[rows] for reading in readings], axis=1)
        self.is_blank = np.isnan(self.x)
        usual = [np.median(own[~np.isnan(own)]) if not np.isnan(own).all() else 0 for own in self.x.T]
        x = np.where(self.is_blank, usual, self.x).astype(float)
        small = [np.median(size[size > 0]) / 50 if size.any() else 1 for size in np.abs(x.T)]
        scales = x.clip(*np.quantile(x, [0.002, 0.998], axis=0)), np.arcsinh(x / small)
        self.plain, self.logs = ((each - each.mean(axis=0)) / (each.std(axis=0) + 1e-12) for each in scales)

    def _regressed(self, terms: np.ndarray, penalty: float, is_known: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The weights and the scores of a logistic regression. Cases that are not known get the average risk."""
        x, learns = np.column_stack([terms, np.ones(len(terms))]), self.learns & is_known
        start = np.zeros(x.shape[1])
        weights = regress(x[learns], self.y[learns], np.ones(learns.sum()), start + penalty, start, tolerance=0.1)
        return weights[:-1], np.where(is_known, x @ weights, logit(self.y.mean()))

    def _line(self, scale: np.ndarray, columns: list[int]) -> tuple[list[int], np.ndarray, np.ndarray]:
        """The few columns of the best weighted sum, that sum, and the cases that have its main terms.

        It starts from all the columns, as none may tell alone.
        """
        is_known = np.ones(len(scale), bool)
        while True:
            penalty = len(columns) ** 2 / 20_000
            weights, scores = self._regressed(scale[:, columns], penalty, is_known)
            if len(columns) <= _TERMS:
                break
            kept = np.argsort(-np.abs(weights), kind="stable")[: max(_TERMS, len(columns) * 2 // 3)]
            columns = [columns[at] for at in kept]
        is_main = np.abs(weights) > np.abs(weights).max(initial=0) / 3
        is_whole = ~self.is_blank[:, columns][:, is_main].any(axis=1)
        if 0.5 < is_whole.mean() < 1:
            return columns, self._regressed(scale[:, columns], penalty, is_whole)[1], is_whole
        return columns, scores, is_known

    def _judged(self, scores: np.ndarray) -> float:
        return auroc(self.y[~self.learns], scores[~self.learns])

    def power(self, columns: list[int]) -> tuple[float, list[int]]:
        """The best AUROC of a sum, a product, or trees over those and the columns; and the columns that they use."""
        numbers = [at for at in columns if not self.readings[at].node.is_categorical]
        added, total, _ = self._line(self.plain, numbers)
        factors, product, is_known = self._line(self.logs, numbers)
        # Squared terms let a factor be a sum, such as principal and interest, or the lesser of two.
        logs, (one, other) = self.logs[:, factors], np.triu_indices(len(factors))
        squared = np.hstack([logs, logs[:, one] * logs[:, other] / 3])
        scores = [total, product, self._regressed(squared, 0.01, is_known)[1]]
        x = np.column_stack([self.x[:, columns], *scores]).astype(np.float32)
        learning = Data(x[self.learns], self.y[self.learns], np.ones(self.learns.sum()))
        trees = LEARNERS["lightgbm"].fit(Task(learning, size=15, settings=_TREES))
        effects = trees.contributions(learning.x[:500]).std(axis=0)[: len(columns)]
        split = [columns[at] for at in np.argsort(-effects, kind="stable")[:_TERMS] if effects[at]]
        return max(map(self._judged, [trees.predict(x), *scores])), sorted({*added, *factors, *split})

    def fewest(self, columns: list[int], power: float) -> tuple[float, list[int]]:
        """Drop each column in turn, the weakest first, where the others do nearly as well without it."""
        for at in sorted(columns, key=lambda at: (self.readings[at].is_time_enforced, -at)):
            least = max(1 - 1.5 * (1 - power) - 0.003, STOP_POWER if power >= STOP_POWER else power - 0.01)
            if (rest := [each for each in columns if each != at]) and (left := self.power(rest)[0]) >= least:
                power, columns = left, rest
        return power, columns

    def core(self, columns: list[int], power: float) -> list[ColumnValues]:
        """The columns that the power rests on. An honest predictor may add a little to a leak, and is no part of it."""
        own = [at for at in columns if not self.readings[at].is_time_enforced]
        losses = [max(power - self.power([each for each in columns if each != at])[0], 0) for at in own]
        return [self.readings[at] for at, loss in zip(own, losses, strict=True) if loss >= max(losses) / 3]

    def apart(self, columns: list[int]) -> float:
        """The AUROC of what each column says on its own, added up."""
        total, rate = np.zeros(len(self.y)), self.y.mean()
        for reading in (self.readings[at] for at in columns):
            bins = reading.bins[self.rows] if reading.node.is_categorical else (reading.bins[self.rows] + 3) // 4
            counts, bads = (np.bincount(bins, self.learns * each) for each in (1, self.y))
            total += logit((bads + 2 * rate) / (counts + 2))[bins]
        return self._judged(total)


def _candidates(evidence: Evidence, found: list[Finding]) -> list[ColumnValues]:
    """The strongest first, as it is the likeliest of a leak's columns to have been written later."""
    stopped = {(finding.table, finding.column) for finding in found if finding.severity == "stop"}
    readings = [r for r in evidence.readings if not r.is_time_enforced and (r.table, r.column) not in stopped]
    readings = [r for r in readings if not r.node.is_categorical or r.bins.max() <= _MOST_LEVELS]
    readings = sorted(readings, key=lambda r: (not r.is_plain, -r.power))[:_MOST_COLUMNS]
    # A weak slope is lost in the noise of a column's bins, and shows in its ranks.
    readings.sort(key=lambda r: -(r.power if r.node.is_categorical else 0.5 + abs(auroc(r.y, r.bins) - 0.5)))
    if evidence.days is not None:  # What should have been paid by now depends on the loan's age.
        time, ages = evidence.spec.cases.time or "", np.quantile(evidence.days, 0.99) + 90 - evidence.days
        readings.append(ColumnValues(Field(CASES, time, "date"), CASES, time, ages, evidence.y, True))
    return readings


def combinations(evidence: Evidence, found: list[Finding]) -> Iterator[Finding]:
    """Honest predictors add up. Columns that give the outcome away do far better together than that."""
    if evidence.rarer < 40 or len(readings := _candidates(evidence, found)) < 2:
        return
    search, columns = _Search(evidence, readings), list(range(len(readings)))
    for _ in range(_MOST_ROUNDS):
        power, used = search.power(columns)
        if not power >= _WORTH_A_LOOK or not (power := search.power(used)[0]) >= SUSPECT_POWER - 0.02:
            return
        power, used = search.fewest(used, power)
        is_related = 1 - search.apart(used) > max(4 * (1 - power), 0.1)
        first = readings[used[0]]
        if len(used) > 1:  # What one column does alone is judged elsewhere.
            if power < (SUSPECT_POWER if is_related else STOP_POWER):
                return
            first, *others = search.core(used, power)
            is_sure = power >= (STOP_POWER if is_related else _CERTAIN_POWER)
            rest = [readings[at] for at in used if readings[at] is not first]
            names = ", ".join(r.column if r.is_plain and r.table == first.table else r.node.name for r in rest)
            words = f"with {names}, {first.subject} predicts the outcome with AUROC {power:.3f}"
            yield accusation(evidence, first, "combination", "stop" if is_sure else "suspect", words)
            for other in others:
                if is_sure and is_as_likely(evidence, first, other):
                    words = f"it is one of the columns with which {first.column} gives the outcome away"
                    yield accusation(evidence, other, "combination", "suspect", words)
        columns = [at for at in columns if (readings[at].table, readings[at].column) != (first.table, first.column)]
        if len(columns) < 2:
            return
