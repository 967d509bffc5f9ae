"""The step that `evaluate`, `monitor` and `recalibrate` share: from labels and a model to honest scores."""

import os
from dataclasses import dataclass

import numpy as np

from obligor.cases.entities import entity_columns, targets_of
from obligor.cases.labels import Labels
from obligor.cases.sample import no_usable_case, usable_cases
from obligor.cases.scored import scored_cases
from obligor.engine.core import Engine
from obligor.model.scorer import Model, load
from obligor.validation.assessment import Columns, Scored

type ModelLike = Model | str | os.PathLike[str]


def as_model(model: ModelLike) -> Model:
    return model if isinstance(model, Model) else load(model)


@dataclass(frozen=True)
class Judged:
    cases: np.ndarray
    scored: Scored
    waterfall: dict[str, int]
    seen_cases: int
    """How many of the labelled cases the model had learned from."""
    notes: list[str]


def judged(
    model: Model,
    engine: Engine,
    labels: Labels,
    weight: np.ndarray,
    scores: tuple[np.ndarray, np.ndarray],
    reported: Columns,
) -> Judged:
    """`scores` come from `Model.unseen_log_odds`, for all of the engine's cases."""
    log_odds, is_seen = scores
    labelled, _ = usable_cases(labels)
    labels.left_out["every member trained on it"] = np.isnan(log_odds)
    cases, waterfall = usable_cases(labels)
    if not len(cases):
        raise no_usable_case(waterfall)
    database, y = engine.database.with_cases(cases), labels.bad[cases].astype(np.int8)
    entity = [name for name in model.summary["entity"] if name in database.cases.columns]
    targets = targets_of(database, y, weight[cases], entity or entity_columns(database, y))
    notes = in_sample_notes(model, log_odds[labelled], is_seen[labelled])
    return Judged(
        cases,
        scored_cases(engine, cases, targets, log_odds[cases], reported),
        waterfall,
        int(is_seen[labelled].sum()),
        notes,
    )


def in_sample_notes(model: Model, log_odds: np.ndarray, is_seen: np.ndarray, name: str = "The model") -> list[str]:
    """What was done about the cases that a model had learned from."""
    if model.manifest.seen is None:
        return [f"{name} is from before Obligor 0.3, and cannot recognise its training cases. Any of them flatter it."]
    if not is_seen.any():
        return []
    unscored = int(np.isnan(log_odds).sum())
    return [
        f"{name} learned from {is_seen.sum():,} of these {len(is_seen):,} cases. Each counts with the score that it "
        "got from members that had not trained on it"
        + f"; {unscored:,} have none, and are left out" * bool(unscored)
        + "."
    ]
