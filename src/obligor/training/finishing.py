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
from obligor.model.folder import Contents, Manifest
from obligor.model.plan import FeaturePlan
from obligor.model.reasons import Baseline
from obligor.model.scorer import Model
from obligor.report import Report, documents
from obligor.search.blending import calibrate
from obligor.training import diagnostics
from obligor.training.evaluation import assess, reported_columns, scored_cases
from obligor.training.keepsakes import challenger_card, reference_of, shipped_card
from obligor.training.outcome import Outcome
from obligor.validation import assessment
from obligor.validation.calibration import choose_threshold, grade_edges, shift_to
from obligor.validation.folds import periods
from obligor.validation.metrics import logit, sigmoid

_EVEN_AT_BADS = 50  # With this many bads, the hold-out counts as much as the folds.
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
    slope, intercept = _latest_line(outcome, held_out)
    shift = shift_to(spec.model.base_rate, slope * in_folds + intercept, weight) if spec.model.base_rate else 0.0
    intercept += shift
    blend = (outcome.refitted or outcome.measured).rescaled(slope, intercept)
    usual = outcome.refitted_log_odds
    usual = slope * (np.concatenate([in_folds, held_out]) if usual is None else usual) + intercept
    shipped_threshold = _shipped_threshold(outcome, threshold, usual, slope, intercept)
    if card := shipped_card(outcome, blend):
        blend = card.as_blend()
        usual = blend.log_odds(outcome.some_cases(blend.inputs))
    explained = outcome.some_cases(blend.inputs)
    baseline, features = Baseline.of(blend, explained), diagnostics.importances(outcome, blend, explained)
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
    summary |= {"reason_error": baseline.error, "is_scorecard": card is not None}
    if shown := card or challenger_card(outcome):
        tables["Scorecard"] = shown.table()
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
        grades=grade_edges(sigmoid(usual)),
        summary=summary,
        plan=plan,
        blend=blend,
        baseline=baseline,
        reference=reference_of(outcome, plan, usual, features),
        scorecard=card,
    )
    model = Model(Contents(manifest, documents(Report("Risk model report", summary, tables))))
    model.training_cases = diagnostics.case_table(outcome, held_out)
    return model


def _latest_line(outcome: Outcome, held_out: np.ndarray) -> tuple[float, float]:
    """Forward folds calibrate on small, old models. Once measured, the hold-out corrects that for a refitted model."""
    if outcome.refitted is None or outcome.split.scheme != "forward" or not len(held_out):
        return 1.0, 0.0
    latest = outcome.tournament.problem.outcomes[outcome.split.holdout]
    slope, intercept = calibrate(held_out, latest)
    trust = (bads := min(latest.y.sum(), (1 - latest.y).sum())) / (bads + _EVEN_AT_BADS)
    return float(1 + trust * (slope - 1)), float(trust * intercept)


def _shipped_threshold(outcome: Outcome, threshold: float, usual: np.ndarray, slope: float, intercept: float) -> float:
    """The folds' threshold, on the shipped model's scale."""
    spec = outcome.sample.database.spec
    if spec.decision.approval_rate and not np.ptp(outcome.sample.weight):
        return float(sigmoid(np.quantile(usual, spec.decision.approval_rate)))
    if spec.decision.loss_per_bad:  # A probability at which approving breaks even, whatever the base rate.
        return threshold
    return float(sigmoid(slope * logit(threshold) + intercept))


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
        "shipped": "refitted on all cases, the hold-out's too, after it was measured"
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
