"""What a model keeps for its later life: its plan, input contract, baseline for reasons, reference and seen cases."""

from collections.abc import Mapping

import polars as pl

from obligor.engine.presence import measure_presence
from obligor.model.folder import Manifest
from obligor.model.plan import FeaturePlan
from obligor.model.reference import Reference
from obligor.model.seen import SeenCases
from obligor.search.explaining import Explained
from obligor.search.final_model import FinalModel
from obligor.search.problem import Problem

_REFERENCE_CASES = 10_000


def manifest_of(
    problem: Problem, final: FinalModel, made: Mapping[str, pl.DataFrame], explained: Explained
) -> Manifest:
    """The manifest without its summary."""
    store, blend, inputs = problem.store, final.blend, final.blend.inputs
    contract, importance = explained.contract, explained.importance
    plan = FeaturePlan.of(store.engine, [store.nodes[name] for name in inputs], made)
    plan = plan.with_rules(store.engine, problem.rules)
    plan.presence = measure_presence(store.engine, plan.nodes, contract.watched(plan.features))
    usual = problem.some(final.current, _REFERENCE_CASES)
    telling = SeenCases.telling_features(store.matrix(inputs, final.learned[:: 1 + len(final.learned) // 2000]))
    has_outcomes = any(plan.spec.tables[name].outcomes for name in plan.made)
    return Manifest(
        holds_training_rows=has_outcomes or any(e.holds_training_rows for bag in blend.bags for e in bag.encoders),
        threshold=final.scale.threshold,
        grades=final.scale.grades,
        summary={},
        plan=plan,
        blend=blend,
        baseline=explained.baseline,
        contract=contract,
        reference=Reference.of(
            store.engine, plan.needed, usual, store.matrix(inputs, usual), final.unseen[usual], importance
        ),
        scorecard=final.card,
        seen=SeenCases.of(
            store.engine.database, store.matrix(telling, final.learned), final.learned, final.unseen[final.learned]
        ),
    )
