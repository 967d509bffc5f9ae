"""What a fit does for its networks before the search: check that they can run, and find the unlabelled cases."""

from collections.abc import Iterator

import numpy as np

from obligor.cases.sample import Sample, load_cases
from obligor.errors import SpecError, did_you_mean, needs_extra
from obligor.execution.context import ExecutionContext
from obligor.learners import LEARNERS, has_neural_extra
from obligor.search.problem import Store
from obligor.spec import Spec

_MOST_UNLABELLED = 50_000
# Exclusions, zero weights and sampling leave cases out on purpose. These reasons only mean that there is no label.
_NO_OUTCOME = {"blank target", "neither positive nor negative", "immature", "no performance rows", "indeterminate"}


def network_problems(spec: Spec) -> Iterator[str]:
    """Also loads PyTorch where a network is named, so that the least budget allows for that."""
    rules, named = spec.model, [name for name in spec.model.learners or [] if name in LEARNERS]
    for name in rules.shap:
        if name not in LEARNERS:
            yield f"model.shap: {name!r} is unknown; {did_you_mean(name, LEARNERS)}"
        elif name == "scorecard":
            yield "model.shap: a scorecard's points are for the bins of features; leave it out"
    if rules.shap and rules.monotone:
        yield "model.shap: a learner on SHAP values cannot keep the `monotone` constraints; drop one of the two keys"
    if rules.distil and rules.learners == ["scorecard"]:
        yield "model.distil: a scorecard is one small member already; drop `distil`"
    if neural := [name for name in named if LEARNERS[name].is_neural]:
        if not has_neural_extra():
            yield needs_extra(f"the {neural[0]} learner", "neural")
            return
        from obligor.learners.neural.loop import device_for

        try:
            device_for(rules.device)
        except SpecError as error:
            yield str(error)
        for name in neural:
            LEARNERS[name].warm_up()


def unlabelled_cases(spec: Spec, sample: Sample, context: ExecutionContext) -> Store | None:
    """The cases that were read but have no outcome, for pretraining."""
    if not spec.model.pretrain or not any(LEARNERS[name].can_pretrain for name in spec.model.learners or []):
        return None
    lacks_outcome, is_unwanted = np.zeros((2, len(sample.labels.bad)), bool)
    for reason, mask in sample.labels.left_out.items():
        (lacks_outcome if reason in _NO_OUTCOME else is_unwanted)[mask] = True
    if not len(rows := np.flatnonzero(lacks_outcome & ~is_unwanted)):
        return None
    rows = np.sort(np.random.default_rng(0).permutation(rows)[:_MOST_UNLABELLED])
    engine, _ = load_cases(spec, context)
    return Store(engine.over(engine.database.with_cases(rows)))
