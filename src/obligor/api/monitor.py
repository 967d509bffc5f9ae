"""Watch a model: drift, feeds, and where outcomes are known, performance."""

import time
from typing import Any, Unpack

import numpy as np
import polars as pl

from obligor.api.judging import ModelLike, as_model, in_sample_notes, judged
from obligor.cases.labels import IMMATURE, end_of, moment_of
from obligor.cases.sample import case_weights, usable_cases, weighed_labels
from obligor.engine.core import Engine
from obligor.errors import DataError
from obligor.execution.context import ExecutionContext, ExecutionOptions
from obligor.execution.progress import step
from obligor.model.plan import Sources
from obligor.model.scorer import Model
from obligor.monitor import Comparison, drift
from obligor.report import Report
from obligor.sources.frames import fold
from obligor.sources.outputs import paths_of
from obligor.sources.pieces import columns_of
from obligor.spec import CASES
from obligor.tables.database import Database
from obligor.tables.dates import shifted
from obligor.tables.roles import outcome_columns
from obligor.tables.strays import bulk_end
from obligor.tables.table import micros
from obligor.validation import assessment


def monitor_model(
    model: ModelLike,
    cases: Any,
    tables: Sources | None = None,
    *,
    as_of: str | None = None,
    **options: Unpack[ExecutionOptions],
) -> Report:
    """Compare new cases with the population that a model was fitted for.

    A case that the model learned from counts with its out-of-bag score, never with an in-sample one.

    Parameters
    ----------
    model
        A model, or its folder.
    cases
        A file or a frame of cases, with or without their outcomes.
    tables
        Sources by table name. Those left out are read from where the spec had them.
    as_of
        The date up to which outcomes are known. By default, the latest date in the data.
    **options
        `memory`, `scratch` and `spark`, as for `fit`.

    Returns
    -------
    Report
        Its `summary` has the `alerts`, and a `status` of stable, investigate or act.

    Examples
    --------
    >>> report = obligor.monitor_model("model", "new_applications.csv")
    >>> report.summary["seen_cases"]
    0
    """
    with ExecutionContext(**options, keeps_work=False) as context:
        return _monitored(as_model(model), cases, tables, as_of, context)


def _monitored(
    model: Model, cases: Any, tables: Sources | None, as_of: str | None, context: ExecutionContext
) -> Report:
    own = model.plan.spec.cases
    step("Reading the tables")
    present = set(map(fold, columns_of(own.at(cases))))
    has_labels = bool(own.label or own.events) or own.target_table in (tables or {})
    outcome = {fold(name) for name in outcome_columns(own) if name not in own.derive}
    has_labels = has_labels or (not own.target_table and bool(outcome) and outcome <= present)
    also = [(CASES, name) for name in [*model.summary["entity"], own.weight] if name and fold(name) in present]
    engine = model.plan.open(
        cases, tables, allow_stale=list(model.plan.spec.blocks), with_labels=has_labels, also=also, context=context
    )
    if not engine.database.cases.height:
        raise DataError("there are no cases to monitor; check the file")
    step("Comparing with the training cases")
    log_odds, is_seen = scores = model.unseen_log_odds(engine)
    weight = case_weights(engine.database) if own.weight in engine.database.cases.columns else np.ones(len(log_odds))
    if not (weight := np.where(np.isnan(log_odds), 0, weight)).any():
        raise DataError("every case has no weight, or trained all of the model's members; monitor newer cases")
    comparison = Comparison(model, engine, weight, log_odds)
    results = {
        "Features": comparison.features(),
        "Coverage": assessment.frame(comparison.coverage()),
        "Drift by period": comparison.by_period(),
    }
    summary: dict[str, Any] = {"score": comparison.score(), "waterfall": {"cases read": engine.database.cases.height}}
    summary |= {"seen_cases": int(is_seen.sum()), "notes": in_sample_notes(model, log_odds, is_seen)}
    alerts = list(_alerts(summary["score"], results))
    if has_labels:
        alerts += _performance(model, engine, scores, as_of, summary, results)
    alerts.sort(key=lambda alert: -drift.LEVELS.index(alert["status"]))
    summary |= {"status": drift.worst([alert["status"] for alert in alerts]), "alerts": alerts}
    return Report("Monitoring report", summary, results, "monitor.html", paths_of(model.paths, cases, tables))


def _alert(status: str, kind: str, subject: str, evidence: str) -> dict[str, str]:
    return {"status": status, "kind": kind, "subject": subject, "evidence": evidence}


def _alerts(score: dict[str, Any], results: dict[str, pl.DataFrame]) -> list[dict[str, str]]:
    alerts = [
        _alert(
            score["status"], "score", "the score", f"PSI {score['PSI']:.2f}, where noise reaches {score['noise']:.2f}"
        )
    ]
    for row in results["Coverage"].to_dicts():
        words = (
            f"{row['share with rows']:.0%} of cases have rows, "
            f"against {row['training share with rows']:.0%} in training"
        )
        if row.get("share recent") is not None:
            words += f"; {row['share recent']:.0%} have recent ones, against {row['training share recent']:.0%}"
        alerts.append(_alert(row["status"], "feed", row["table"], words))
    if results["Drift by period"].height > 1:  # A feed that stopped lately hides in the overall figures.
        row = results["Drift by period"].row(-1, named=True)
        words = f"score PSI {row['PSI']:.2f}" + f"; thin feeds: {row['thin feeds']}" * bool(row["thin feeds"])
        alerts.append(_alert(row["status"], "period", f"the period from {row['period']}", words))
    for row in results["Features"].filter(pl.col("importance") >= 0.01).to_dicts():
        words = f"PSI {row['PSI']:.2f}; it moves the average score by {row['points moved']:+z.1f} points"
        alerts.append(_alert(row["status"], "feature", row["feature"], words))
    return [alert for alert in alerts if alert["status"] != drift.STABLE]


def _latest_date(database: Database) -> int:
    """The latest moment that the data shows to have passed."""
    assert database.cutoffs is not None
    dated = [
        name
        for name, link in database.spec.tables.items()
        if link.time and name in database.tables and len(database.newest(name))
    ]
    ends = [bulk_end(micros(database.cutoffs)), *(micros(end_of(database, name))[0] for name in dated)]
    return int(min(max(ends), time.time() * 1e6))


def _performance(
    model: Model,
    engine: Engine,
    scores: tuple[np.ndarray, np.ndarray],
    as_of: str | None,
    summary: dict[str, Any],
    results: dict[str, pl.DataFrame],
) -> list[dict[str, str]]:
    database, (labels, weight) = engine.database, weighed_labels(engine, need_both=False)
    horizon = database.spec.cases.horizon
    if horizon and database.cutoffs is not None and (as_of or IMMATURE not in labels.left_out):
        now = micros(moment_of(as_of, database, "--as-of"))[0] if as_of else _latest_date(database)
        labels.left_out[IMMATURE] = labels.left_out.get(IMMATURE, False) | (
            micros(shifted(database.cutoffs, horizon)) > now
        )
    usable, summary["waterfall"] = usable_cases(labels)
    if np.isnan(scores[0][usable]).all():
        return []
    found = judged(model, engine, labels, weight, scores, {})
    scored, summary["waterfall"] = found.scored, found.waterfall
    now_figures, trained = assessment.headline(scored), model.summary["headline"]
    summary |= {"headline": now_figures, "trained": trained}
    results["Grades"] = assessment.by_grade(scored, model.policy.grades, model.policy.grade_names)
    if scored.period is not None:
        results["Periods"], _ = assessment.by_period(scored)
    statuses = drift.performance(trained, now_figures)
    evidence = {
        "ranking": f"Gini {now_figures['gini'] or 0:.2f}, against {trained['gini'] or 0:.2f} at fit",
        "calibration": (
            f"{now_figures['bad_rate']:.1%} were bad, where {now_figures['mean_probability']:.1%} was predicted"
        ),
    }
    return [
        _alert(status, kind, "mature cases", evidence[kind])
        for kind, status in statuses.items()
        if status != drift.STABLE
    ]
