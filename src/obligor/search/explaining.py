"""Explain a sample of the training cases once, for the input contract, the baseline of reasons, and the report."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from obligor.engine.core import Matrix
from obligor.features.plan import unique
from obligor.model.blend import Blend
from obligor.model.contract import Contract
from obligor.model.curves import Curve, Readings
from obligor.model.reasons import Baseline, nodes_read
from obligor.search.final_model import FinalModel
from obligor.search.input_contract import ContractDraft
from obligor.search.problem import Problem

_CURVE_CASES, _CHECKED_CASES = 5000, 4
_MOST_EXPLAINED, _FEWEST_EXPLAINED = 600, 150
_MOST_STEPS = 1e8  # Of Shapley values. About a second of one core.


@dataclass(frozen=True)
class Explained:
    contract: Contract
    baseline: Baseline
    matrix: Matrix
    """A fair sample of the cases."""
    parts: dict[str, np.ndarray]
    probability: np.ndarray
    """From members that had not trained on them."""

    @classmethod
    def of(cls, problem: Problem, final: FinalModel) -> Explained:
        store, blend, draft = problem.store, final.blend, ContractDraft(problem, final)
        features, risk = [store.nodes[name] for name in blend.inputs], expit(final.unseen)
        fair = problem.some(final.current, _affordable(blend))
        sample = store.matrix(blend.inputs, cases := np.concatenate([fair, draft.extreme_cases()]))
        parts, log_odds = blend.sampled_contributions(sample), blend.log_odds(sample)
        wide = problem.some(final.current, _CURVE_CASES)
        nodes = unique([*nodes_read(features), *draft.matrix.nodes])
        both = store.computed(nodes, every := np.union1d(fair, wide))
        few, many = (both.select(list(both.row_of), np.searchsorted(every, each)) for each in (fair, wide))
        contract = draft.finished(few, parts, log_odds)
        parts = {name: part[: len(fair)] for name, part in parts.items()}
        explained, broad, curves = Readings(few, blend), Readings(many), {}
        for name in dict.fromkeys([*parts, *(node.name for node in nodes_read(features))]):
            effect = parts[name] - parts[name].mean() if name in parts else None
            readings, own = (broad, wide) if name in many.row_of else (explained, fair)
            curves[name] = Curve.of(name, readings, risk[own], explained, effect)
        checked = sample.select(blend.inputs, np.arange(min(_CHECKED_CASES, len(cases))))
        rest = log_odds[:_CHECKED_CASES] - sum(blend.contributions(checked).values())
        averages = {name: float(part.mean()) for name, part in parts.items()}
        baseline = Baseline(
            log_odds=rest.mean() + sum(averages.values()), contributions=averages, error=np.ptp(rest), curves=curves
        )
        return cls(contract, baseline, few, parts, risk[fair])

    @property
    def importance(self) -> dict[str, float]:
        """Each feature's share of how far the features move the log-odds, the largest first."""
        sizes = {name: float(np.abs(part - part.mean()).mean()) for name, part in self.parts.items()}
        total = sum(sizes.values()) or 1
        return {name: sizes[name] / total for name in sorted(sizes, key=lambda name: -sizes[name])}


def _affordable(blend: Blend) -> int:
    most = _MOST_EXPLAINED // (1 + blend.has_networks)  # A network takes ten times as long to explain as to score.
    return int(np.clip(_MOST_STEPS * len(blend.bags) / (blend.shapley_steps + 1), _FEWEST_EXPLAINED, most))
