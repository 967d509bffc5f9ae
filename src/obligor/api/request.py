"""What a fit was asked for, checked before any data is read."""

from collections.abc import Iterator, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from obligor.drafting import draft_spec
from obligor.drafting.draft import Asker, leave_open
from obligor.errors import SpecError, did_you_mean, needs_extra
from obligor.features.proposal import chosen_families
from obligor.learners import LEARNERS, has_neural_extra
from obligor.search.selection import STEPS
from obligor.spec import Spec, load_spec
from obligor.spec.loading import open_questions
from obligor.validation.metrics import METRICS


def spec_for(spec: Any, given: Mapping[str, Any], ask: Asker = leave_open) -> Spec:
    """The spec as given; or, where a target is `given`, the one that `init` would write for a table."""
    if given["target"] is None:
        if key := next((key for key, value in given.items() if value), None):
            raise SpecError(f"--{key} goes with --target; in a spec, set `{key}` in [cases]")
        return load_spec(spec)
    if isinstance(spec, Mapping | Spec) or (isinstance(spec, str | PathLike) and Path(spec).suffix == ".toml"):
        raise SpecError("--target goes with a table; in a spec, set `target` in [cases]")
    drafted = draft_spec(spec, given, ask).spec
    if questions := list(open_questions(drafted)):
        remedy = "Answer with --positive, --time or --horizon; or write a spec with `obligor init`, and fit that."
        raise SpecError("\n".join([*questions, remedy]))
    return load_spec(drafted)


def check_choices(spec: Spec) -> None:
    """Check the names that only the upper floors know, before any data is read."""

    def unknown(key: str, names: list[str] | None, known: dict[str, object]) -> Iterator[str]:
        return (f"{key}: {name!r} is unknown; {did_you_mean(name, known)}" for name in names or [] if name not in known)

    problems = [
        *unknown("model.metric", [spec.model.metric], dict(METRICS)),
        *unknown("model.learners", spec.model.learners, dict(LEARNERS)),
        *unknown("features.select", spec.features.select, dict(STEPS)),
        *_network_problems(spec),
    ]
    learners = [LEARNERS[name] for name in spec.model.learners or LEARNERS if name in LEARNERS]
    if spec.model.learners == []:
        problems.append("model.learners: name at least one")
    elif spec.model.monotone and learners and not any(learner.can_be_monotone for learner in learners):
        problems.append("model.monotone: none of the chosen learners can keep a constraint; add lightgbm")
    if spec.model.is_scorecard and spec.model.refit == "folds":
        problems.append(
            "model.refit: a scorecard is one table, so it cannot be an average of the folds'; use true or false"
        )
    if problems:
        raise SpecError(*problems)
    chosen_families(spec)


def _network_problems(spec: Spec) -> Iterator[str]:
    """Also loads PyTorch where a network is named, so that the least budget allows for that."""
    rules, named = spec.model, [name for name in spec.model.learners or [] if name in LEARNERS]
    for name in rules.shap:
        if name not in LEARNERS:
            yield f"model.shap: {name!r} is unknown; {did_you_mean(name, LEARNERS)}"
        elif LEARNERS[name].is_card:
            yield "model.shap: a scorecard's points are for the bins of features; leave it out"
    if rules.shap and rules.monotone:
        yield "model.shap: a learner on SHAP values cannot keep the `monotone` constraints; drop one of the two keys"
    if rules.distil and rules.is_scorecard:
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
