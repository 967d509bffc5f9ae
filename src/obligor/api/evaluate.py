"""Judge a fitted model on labelled cases, alone or against another score."""

from collections.abc import Collection
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from obligor.api.judging import ModelLike, as_model, in_sample_notes, judged
from obligor.cases.labels import IMMATURE
from obligor.cases.profit import profit_columns
from obligor.cases.sample import leave_out_immature, weighed_labels
from obligor.execution.context import ExecutionContext, ExecutionOptions
from obligor.model.plan import Sources
from obligor.report import Report
from obligor.report.decisions import policy_tables
from obligor.sources.outputs import paths_of
from obligor.spec import CASES
from obligor.tables.schema import Column
from obligor.tables.table import floats
from obligor.validation import assessment
from obligor.validation.metrics import auroc


def evaluate(
    model: ModelLike,
    cases: Any,
    tables: Sources | None = None,
    *,
    against: str | ModelLike | None = None,
    allow_stale: Collection[str] = (),
    **options: Unpack[ExecutionOptions],
) -> Report:
    """Judge a model on labelled cases.

    A case that the model learned from counts with its out-of-bag score, never with an in-sample one.

    Parameters
    ----------
    model
        A model, or its folder.
    cases
        A file or a frame of cases with their outcomes.
    tables
        Sources by table name. Those left out are read from where the spec had them.
    against
        The champion: a column of the cases that holds points or risk, or another model.
    allow_stale
        Tables to accept though they look out of date or incomplete.
    **options
        `memory`, `scratch` and `spark`, as for `fit`.

    Returns
    -------
    Report
        Its `summary` has the `headline`, the number of `seen_cases`, and with a champion the `comparison`.

    Examples
    --------
    >>> report = obligor.evaluate("model", "applications.csv", against="bureau_score")
    >>> report.summary["seen_cases"] == report.summary["headline"]["cases"]
    True
    >>> report.save("evaluation.html")
    """
    model = as_model(model)
    column = against if isinstance(against, str) and not Path(against).is_dir() else None
    other = None if column or against is None else as_model(against)
    reported, plan = model.summary["reported_columns"], model.plan
    plan = plan.with_column(column, Column(kind="number", is_feature=False)) if column else plan
    also = [*reported["segments"], *reported["protected"]]
    also += [(CASES, name) for name in [*model.summary["entity"], *profit_columns(plan.spec)]]
    champion, notes = None, []
    with ExecutionContext(**options, keeps_work=False) as context:
        also += [(CASES, column)] if column else []
        engine = plan.open(cases, tables, allow_stale=allow_stale, with_labels=True, also=also, context=context)
        (labels, weight), scores = weighed_labels(engine, need_both=False), model.unseen_log_odds(engine)
        if other:
            lifted = set(allow_stale) & set(other.plan.spec.blocks)
            champion, is_seen = other.unseen_log_odds(
                other.plan.open(cases, tables, allow_stale=lifted, context=context)
            )
            notes += in_sample_notes(other, champion, is_seen, "The champion")
        elif column:
            champion = floats(engine.database.cases.columns[column])
    leave_out_immature(engine.database, labels, weight, None)
    if labels.left_out[IMMATURE].all() and not (plan.spec.cases.label or plan.spec.cases.events):
        del labels.left_out[IMMATURE]
        notes.append("No case's horizon has ended yet, so the bad rate is too low and only the ranking can be judged.")
    if champion is not None:
        labels.left_out["no champion score"] = np.isnan(champion)
    found, threshold = judged(model, engine, labels, weight, scores, reported), model.manifest.threshold
    scored = found.scored
    summary: dict[str, Any] = {"sample": "the cases given", "headline": assessment.headline(scored)}
    summary |= {"waterfall": found.waterfall, "seen_cases": found.seen_cases, "threshold": threshold}
    results = policy_tables(model.policy, engine, found.cases, scored)
    if scored.spans_periods:
        results["Periods"], summary["trend"] = assessment.by_period(scored)
    if champion is not None:
        if column and auroc(scored.targets.y, champion[found.cases]) < 0.5:
            champion = -champion
            notes.append(f"A higher {column} goes with lower risk, so it was read as points.")
        summary["comparison"], results["Swap sets"] = assessment.compare(scored, champion[found.cases], threshold)
        summary["champion"] = column or "the other model"
    inputs = paths_of(model.paths, other and other.paths, cases, tables)
    return Report("Model evaluation", summary | {"notes": [*found.notes, *notes]}, results, inputs=inputs)
