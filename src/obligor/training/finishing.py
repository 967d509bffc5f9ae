"""Measure the fit's outcome, and make the model and its report."""

import platform
from dataclasses import asdict
from importlib.metadata import version
from typing import Any

import numpy as np
import polars as pl

from obligor.audit.findings import Audit
from obligor.cases.entities import entity_columns
from obligor.execution.progress import step
from obligor.execution.threads import CORES
from obligor.model.plan import FeaturePlan
from obligor.model.scorer import Manifest, Model
from obligor.report import Report, documents
from obligor.training import diagnostics
from obligor.training.evaluation import assess, reported_columns, scored_cases
from obligor.training.outcome import Outcome
from obligor.validation import assessment
from obligor.validation.calibration import choose_threshold, grade_edges, shift_to
from obligor.validation.folds import periods
from obligor.validation.metrics import sigmoid

_LIBRARIES = ("obligor", "polars", "numpy", "numba", "lightgbm", "catboost", "scikit-learn")


def finish(outcome: Outcome, audit: Audit) -> Model:
    step("Measuring and writing the report")
    sample, tournament, holdout = outcome.sample, outcome.tournament, outcome.split.holdout
    spec, reported = sample.database.spec, reported_columns(sample.database)
    in_folds, held_out = outcome.out_of_fold, outcome.score(outcome.measured, holdout)

    def scored(cases: np.ndarray, log_odds: np.ndarray) -> assessment.Scored:
        return scored_cases(sample.engine, cases, sample.y[cases], sample.weight[cases], log_odds, reported)

    judged_cases = holdout if len(holdout) else tournament.cases
    judged = scored(judged_cases, held_out if len(holdout) else in_folds)
    y, weight = tournament.outcomes.y, tournament.outcomes.weight
    threshold, rule = choose_threshold(spec.decision, y, sigmoid(in_folds), weight)
    shift = shift_to(spec.model.base_rate, in_folds, weight) if spec.model.base_rate else 0.0
    blend = (outcome.refitted or outcome.measured).rescaled(1.0, shift)
    grades = grade_edges(sigmoid(in_folds + shift))
    shipped_threshold = threshold
    if shift:
        moved = choose_threshold(
            spec.decision,
            y,
            sigmoid(in_folds + shift),
            weight * _to_rate(y, weight, spec.model.base_rate, spec.decision.loss_per_bad),
        )
        shipped_threshold = moved[0]

    features = diagnostics.importances(outcome, blend)
    dropped = outcome.dropped if outcome.dropped is not None else tournament.prepared[0].dropped
    tables = assess(judged, threshold, grade_edges(sigmoid(in_folds))) | {
        "Inputs": diagnostics.inputs(outcome),
        "Samples": diagnostics.samples(outcome),
        "Audit": assessment.frame([asdict(finding) for finding in audit.findings]),
        "Leaderboard": diagnostics.leaderboard(outcome),
        "Correlations": diagnostics.correlations(outcome),
        "Features": features,
        "Effects": diagnostics.effects(outcome, features, judged_cases, judged),
        "Dropped": assessment.frame(
            [{"feature": name, "reason": why} for name, why in dropped.items() if name not in blend.inputs]
        ),
    }
    summary = _summary(outcome, judged, shift) | {
        "threshold": shipped_threshold,
        "threshold_rule": rule,
        "reported_columns": reported,
    }
    summary |= {
        "leaderboard": tables["Leaderboard"].to_dicts(),
        "inputs": tables["Inputs"].to_dicts(),
        "findings": tables["Audit"].to_dicts(),
    }
    unseen = scored(np.concatenate([tournament.cases, holdout]), np.concatenate([in_folds, held_out]))
    if unseen.period is not None and unseen.period.n_unique() > 1:
        tables["Periods"], summary["trend"] = assessment.by_period(unseen)
        summary["ageing"] = diagnostics.ageing(outcome)
    if spec.cases.label and sample.all_cutoffs is not None and sample.labels.days_to_bad is not None:
        assert sample.labels.days_observed is not None
        tables["Vintages"] = assessment.vintages(
            _cohorts(sample.all_cutoffs), sample.labels.days_to_bad, sample.labels.days_observed
        )

    nodes = [tournament.problem.store.nodes[name] for name in blend.inputs]
    plan = FeaturePlan.of(sample.engine, nodes, sample.made)
    holds_rows = any(spec.tables[name].outcomes for name in plan.made) or any(
        e.holds_training_rows for bag in blend.bags for e in bag.encoders
    )
    manifest = Manifest(
        holds_training_rows=holds_rows,
        threshold=shipped_threshold,
        grades=grades,
        summary=summary,
        plan=plan,
        blend=blend,
    )
    model = Model(manifest, documents(Report("Risk model report", summary, tables)))
    model.training_cases = diagnostics.case_table(outcome, held_out)
    return model


def _to_rate(y: np.ndarray, weight: np.ndarray, rate: float | None, is_costed: float | None) -> np.ndarray:
    """Costs must be counted in the population that the stated base rate describes."""
    if not rate or not is_costed:
        return np.ones(len(y))
    seen = np.average(y, weights=weight)
    return np.where(y, rate / seen, (1 - rate) / (1 - seen))


def _cohorts(cutoffs: pl.Series) -> pl.Series:
    return periods(cutoffs, 8 * 20, None)  # At most eight curves.


def _summary(outcome: Outcome, judged: assessment.Scored, shift: float) -> dict[str, Any]:
    parts, sample, problem = outcome.split, outcome.sample, outcome.tournament.problem
    notes = [*sample.database.notes, *parts.notes, *outcome.proposal.notes]
    if shift:
        notes.append(
            f"The shipped log-odds are shifted by {shift:+.3f} to the stated base rate. "
            "The tables here are before that shift."
        )
    if outcome.is_cut_short:
        notes.append("The refit was cut short, so the folds' own models stand in for some or all members.")
    if problem.spec.model.monotone:
        notes.append(
            "Learners that cannot keep the monotone constraints were left out, "
            "as were features built on constrained ones."
        )
    kind = "out-of-time hold-out" if parts.is_out_of_time else "hold-out"
    was_refitted = outcome.refitted is not None
    return {
        "sample": f"the {kind}" if len(parts.holdout) else "the folds",
        "headline": assessment.headline(judged),
        "scheme": parts.scheme,
        "folds": len(parts.folds),
        "metric": problem.spec.model.metric,
        "shipped": "refitted on all cases after it was measured"
        if was_refitted
        else "the very model that was measured",
        "proposed": len(problem.candidates),
        "waterfall": sample.waterfall,
        "entity": entity_columns(sample.database),
        "notes": notes,
        "repeat": {
            "options": f"--seed {problem.seed} --budget {outcome.planned_seconds:g}s --work {outcome.work}"
            + (f" --learners {','.join(problem.spec.model.learners)}" if problem.spec.model.learners else ""),
            "is_exact": not outcome.is_cut_short and not outcome.tournament.was_hurried,
            "cores": CORES,
            "versions": {"python": platform.python_version()} | {name: version(name) for name in _LIBRARIES},
        },
    }
