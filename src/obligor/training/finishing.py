"""Measure the fit's outcome, and make the model and its report."""

import platform
from collections.abc import Iterator
from dataclasses import asdict
from importlib.metadata import version
from typing import Any

import numpy as np
import polars as pl

from obligor.api.evaluate import assess, reported_columns, scored_cases
from obligor.audit.findings import Audit
from obligor.cases.entities import entity_columns
from obligor.encoders.sequences import LatestRows
from obligor.execution.context import GB
from obligor.execution.limits import CORES
from obligor.execution.progress import step
from obligor.learners import LEARNERS
from obligor.model.folder import Contents, Manifest
from obligor.model.plan import FeaturePlan
from obligor.model.reasons import Baseline
from obligor.model.scorer import Model
from obligor.report import Report, documents
from obligor.training import diagnostics
from obligor.training.keepsakes import challenger_card, reference_of
from obligor.training.outcome import Outcome
from obligor.training.shipping import Shipment, ship
from obligor.validation import assessment
from obligor.validation.calibration import choose_threshold, grade_edges
from obligor.validation.folds import periods
from obligor.validation.metrics import auroc, sigmoid

_LIBRARIES = ("obligor", "polars", "numpy", "numba", "lightgbm", "catboost", "scikit-learn")


def finish(outcome: Outcome, audit: Audit) -> Model:
    step("Measuring and writing the report")
    sample, tournament, holdout = outcome.sample, outcome.tournament, outcome.split.holdout
    reported = reported_columns(sample.database)
    in_folds, held_out = outcome.out_of_fold, outcome.score(outcome.measured, holdout)

    def scored(cases: np.ndarray, log_odds: np.ndarray) -> assessment.Scored:
        return scored_cases(sample.engine, cases, sample.y[cases], sample.weight[cases], log_odds, reported)

    judged_cases, judged_log_odds = (holdout, held_out) if len(holdout) else (tournament.cases, in_folds)
    judged = scored(judged_cases, judged_log_odds)
    folds = tournament.outcomes
    threshold, rule = choose_threshold(sample.database.spec.decision, folds.y, sigmoid(in_folds), folds.weight)
    shipment = ship(outcome, held_out, threshold)
    explained = outcome.cases_to_explain(shipment.blend)
    baseline = Baseline.of(shipment.blend, explained)

    tables = assess(judged, threshold, grade_edges(sigmoid(in_folds))) | _fit_tables(outcome, audit, shipment)
    tables["Features"] = diagnostics.importances(outcome, shipment.blend, explained)
    tables["Effects"] = diagnostics.effects(outcome, tables["Features"], judged_cases, judged)
    summary = _summary(outcome, judged, shipment.shift) | {
        "threshold": shipment.threshold,
        "threshold_rule": rule,
        "reported_columns": reported,
        "reason_error": baseline.error,
        "is_scorecard": shipment.card is not None,
        "leaderboard": tables["Leaderboard"].to_dicts(),
        "inputs": tables["Inputs"].to_dicts(),
        "findings": tables["Audit"].to_dicts(),
    }
    unseen = scored(np.concatenate([tournament.cases, holdout]), np.concatenate([in_folds, held_out]))
    if unseen.period is not None and unseen.period.n_unique() > 1:
        tables["Periods"], summary["trend"] = assessment.by_period(unseen)
        summary["ageing"] = diagnostics.ageing(outcome)

    manifest = _manifest(outcome, shipment, baseline, summary, tables["Features"])
    model = Model(Contents(manifest, documents(Report("Risk model report", summary, tables))))
    model.training_cases = diagnostics.case_table(outcome, held_out)
    return model


def _fit_tables(outcome: Outcome, audit: Audit, shipment: Shipment) -> dict[str, pl.DataFrame]:
    sample, labels, used = outcome.sample, outcome.sample.labels, set(shipment.blend.inputs)
    dropped = outcome.tournament.prepared[0].dropped if outcome.dropped is None else outcome.dropped
    tables = {
        "Inputs": diagnostics.inputs(outcome),
        "Samples": diagnostics.samples(outcome),
        "Audit": assessment.frame([asdict(finding) for finding in audit.findings]),
        "Leaderboard": diagnostics.leaderboard(outcome),
        "Correlations": diagnostics.correlations(outcome),
        "Dropped": assessment.frame(
            [{"feature": name, "reason": why} for name, why in dropped.items() if name not in used]
        ),
    }
    if card := shipment.card or challenger_card(outcome):
        tables["Scorecard"] = card.table()
    if sample.database.spec.cases.label:
        assert sample.all_cutoffs is not None and labels.days_to_bad is not None and labels.days_observed is not None
        tables["Vintages"] = assessment.vintages(_cohorts(sample.all_cutoffs), labels.days_to_bad, labels.days_observed)
    return tables


def _manifest(
    outcome: Outcome, shipment: Shipment, baseline: Baseline, summary: dict[str, Any], features: pl.DataFrame
) -> Manifest:
    sample, blend = outcome.sample, shipment.blend
    plan = FeaturePlan.of(
        sample.engine, [outcome.tournament.problem.store.nodes[name] for name in blend.inputs], sample.made
    )
    has_outcomes = any(plan.spec.tables[name].outcomes for name in plan.made)
    return Manifest(
        holds_training_rows=has_outcomes or any(e.holds_training_rows for bag in blend.bags for e in bag.encoders),
        threshold=shipment.threshold,
        grades=grade_edges(sigmoid(shipment.usual)),
        summary=summary,
        plan=plan,
        blend=blend,
        baseline=baseline,
        reference=reference_of(outcome, plan, shipment.usual, features),
        scorecard=shipment.card,
    )


def _cohorts(cutoffs: pl.Series) -> pl.Series:
    return periods(cutoffs, 8 * 20, None)  # At most eight curves.


def _member_notes(outcome: Outcome) -> Iterator[str]:
    tournament, rules = outcome.tournament, outcome.tournament.problem.spec.model
    tried = {trial.candidate.learner for trial in tournament.trials}
    networks = [name for name in rules.learners or [] if LEARNERS[name].is_neural]
    if not rules.monotone and (untried := [name for name in networks if name not in tried]):
        yield f"The time or the work ran out before these learners had their turn: {', '.join(untried)}."
    if any(LEARNERS[name].reads_sequences for name in tried):
        read = [f"{e.table} ({e.shape[0]} rows)" for e in tournament.prepared[0].encoders if isinstance(e, LatestRows)]
        yield f"The sequence learners read the flat features and {', '.join(read) or 'no history'}."
    if tournament.student:
        y, weight = tournament.outcomes.y, tournament.outcomes.weight
        student, blend = (auroc(y, each, weight) for each in (outcome.out_of_fold, outcome.blended))
        yield (
            f"The blend was distilled into one booster. In the folds, that has an AUROC of {student:.4f} against the "
            f"blend's {blend:.4f}. The headline and the leaderboard's first row are the booster's."
        )


def _summary(outcome: Outcome, judged: assessment.Scored, shift: float) -> dict[str, Any]:
    parts, sample, problem = outcome.split, outcome.sample, outcome.tournament.problem
    notes = [*sample.database.notes, *parts.notes, *outcome.proposal.notes, *_member_notes(outcome)]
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
    if outcome.refitted and parts.scheme == "forward" and len(parts.holdout):
        notes.append("After it was measured, the shipped model's calibration was corrected on the hold-out.")
    kind = "out-of-time hold-out" if parts.is_out_of_time else "hold-out"
    libraries = [*_LIBRARIES, *["torch"] * any(trial.is_neural for trial in outcome.tournament.trials)]
    # Only then can the memory limit have shaped the model.
    is_large = len(sample.y) * (len(problem.candidates) + 25) > 20_000_000 or problem.most_held < len(sample.y)
    if (pool := problem.screening.cases) is not None:
        notes.append(f"To stay within memory, features were screened on {len(pool):,} of the cases.")
    if problem.most_held < len(sample.y):
        notes.append(f"To stay within time and memory, no member learned from more than {problem.most_rows:,} cases.")
    was_refitted, also = outcome.refitted is not None, ", the hold-out's too," * bool(len(parts.holdout))
    cutoff = problem.people.cutoff
    return {
        "sample": f"the {kind}" if len(parts.holdout) else "the folds",
        "headline": assessment.headline(judged),
        "scheme": parts.scheme,
        "folds": len(parts.folds),
        "metric": problem.spec.model.metric,
        "shipped": f"refitted on all cases{also} after it was measured"
        if was_refitted
        else "the very model that was measured",
        "proposed": len(problem.candidates),
        "waterfall": sample.waterfall,
        "entity": entity_columns(sample.database),
        "last_cutoff": None if cutoff is None else str(np.datetime64(int(cutoff.max()), "us")),
        "notes": notes,
        "repeat": {
            "options": f"--seed {problem.seed} --budget {outcome.planned_seconds:g}s --work {outcome.work}"
            + (f" --memory {problem.context.memory / GB:g}GB" if is_large else "")
            + (f" --learners {','.join(problem.spec.model.learners)}" if problem.spec.model.learners else ""),
            "is_exact": not outcome.is_cut_short and not outcome.tournament.was_hurried,
            "cores": CORES,
            "versions": {"python": platform.python_version()} | {name: version(name) for name in libraries},
        },
    }
