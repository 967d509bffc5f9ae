"""What a fit was asked for, checked before any data is read."""

from collections.abc import Iterator, Mapping
from importlib.util import find_spec
from os import PathLike
from pathlib import Path
from typing import Any

from obligor.drafting import draft_spec
from obligor.drafting.draft import Asker, leave_open
from obligor.errors import SpecError, did_you_mean, needs_extra
from obligor.features.proposal import chosen_families
from obligor.learners import LEARNERS
from obligor.search.selection import STEPS
from obligor.spec import Spec, load_spec
from obligor.spec.loading import open_questions
from obligor.training.networks import network_problems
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
        *network_problems(spec),
    ]
    learners = [LEARNERS[name] for name in spec.model.learners or LEARNERS if name in LEARNERS]
    if spec.model.learners == []:
        problems.append("model.learners: name at least one")
    elif spec.model.monotone and learners and not any(learner.can_be_monotone for learner in learners):
        problems.append("model.monotone: none of the chosen learners can keep a constraint; add lightgbm")
    if "scorecard" in (spec.model.learners or []) and not find_spec("optbinning"):
        problems.append(needs_extra("the scorecard learner", "scorecard"))
    if spec.model.learners == ["scorecard"] and spec.model.refit == "folds":
        problems.append(
            "model.refit: a scorecard is one table, so it cannot be an average of the folds'; use true or false"
        )
    if problems:
        raise SpecError(*problems)
    chosen_families(spec)
