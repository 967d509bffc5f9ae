"""What a model keeps for its later life: its plan, input contract, baseline for reasons, reference and seen cases."""

from collections.abc import Mapping

import numpy as np
import polars as pl

from obligor.engine.presence import measure_presence
from obligor.model.folder import Manifest
from obligor.model.plan import FeaturePlan
from obligor.model.reasons import Baseline
from obligor.model.reference import Reference
from obligor.model.seen import SeenCases
from obligor.search.final_model import FinalModel
from obligor.search.input_contract import ContractDraft
from obligor.search.problem import Problem

_REFERENCE_CASES = 10_000
_EXPLAINED_CASES = 600


def manifest_of(
    problem: Problem, final: FinalModel, made: Mapping[str, pl.DataFrame]
) -> tuple[Manifest, dict[str, float]]:
    """The manifest without its summary, and each feature's share of how far the features move the log-odds."""
    store, blend, inputs = problem.store, final.blend, final.blend.inputs
    draft = ContractDraft(problem, final)
    # A network takes ten times as long to explain a case as to score it.
    fair = problem.some(final.current, _EXPLAINED_CASES // (1 + blend.has_networks))
    explained = store.matrix(inputs, cases := np.concatenate([fair, draft.extreme_cases()]))
    parts, log_odds = blend.contributions(explained), blend.log_odds(explained)
    contract = draft.finished(cases, len(fair), parts, log_odds)
    parts, log_odds = {name: part[: len(fair)] for name, part in parts.items()}, log_odds[: len(fair)]
    plan = FeaturePlan.of(store.engine, [store.nodes[name] for name in inputs], made)
    plan = plan.with_rules(store.engine, problem.rules)
    plan.presence = measure_presence(store.engine, plan.nodes, contract.watched(plan.features))
    sizes = {name: float(np.abs(part - part.mean()).mean()) for name, part in parts.items()}
    importance = {
        name: sizes[name] / (sum(sizes.values()) or 1) for name in sorted(sizes, key=lambda name: -sizes[name])
    }
    usual = problem.some(final.current, _REFERENCE_CASES)
    telling = SeenCases.telling_features(store.matrix(inputs, final.learned[:: 1 + len(final.learned) // 2000]))
    has_outcomes = any(plan.spec.tables[name].outcomes for name in plan.made)
    manifest = Manifest(
        holds_training_rows=has_outcomes or any(e.holds_training_rows for bag in blend.bags for e in bag.encoders),
        threshold=final.scale.threshold,
        grades=final.scale.grades,
        summary={},
        plan=plan,
        blend=blend,
        baseline=Baseline.of(parts, log_odds),
        contract=contract,
        reference=Reference.of(
            store.engine, plan.needed, usual, store.matrix(inputs, usual), final.unseen[usual], importance
        ),
        scorecard=final.card,
        seen=SeenCases.of(
            store.engine.database, store.matrix(telling, final.learned), final.learned, final.unseen[final.learned]
        ),
    )
    return manifest, importance
