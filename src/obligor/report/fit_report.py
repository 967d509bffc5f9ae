"""A fit's summary and its report."""

import platform
from collections.abc import Iterator
from dataclasses import asdict
from importlib.metadata import version

import numpy as np
import polars as pl

from obligor.audit.findings import Audit
from obligor.cases.scored import scored_cases
from obligor.execution.context import GB
from obligor.execution.limits import CORES
from obligor.learners import LEARNERS
from obligor.model.policy import Policy
from obligor.model.scorer import Model
from obligor.model.summary import FitSummary, Repeat
from obligor.report import Report, diagnostics
from obligor.report.decisions import policy_tables
from obligor.report.diagnostics import FitRecord
from obligor.search.challenger import what_the_blend_buys
from obligor.search.characteristics import vanished
from obligor.validation import assessment
from obligor.validation.assessment import Columns, Scored
from obligor.validation.folds import periods
from obligor.validation.recency import described

_LIBRARIES = ("obligor", "polars", "numpy", "numba", "lightgbm", "catboost", "scikit-learn")


def fit_report(
    fit: FitRecord,
    audit: Audit,
    reported: Columns,
    importance: dict[str, float],
    reason_error: float,
    earlier: Model | None,
) -> tuple[FitSummary, Report]:
    """The headline and the figures over time are the backtest's. All others are the shipped model's own."""
    sample, split, final, backtest, targets = fit.sample, fit.split, fit.final, fit.backtest, fit.sample.targets

    def scored(cases: np.ndarray, log_odds: np.ndarray, columns: Columns) -> Scored:
        return scored_cases(sample.engine, cases, targets[cases], log_odds[cases], columns)

    shipped = scored(final.current, final.unseen, reported)
    policy = Policy(fit.problem.spec, fit.problem.rules, final.scale.threshold, final.scale.grades)
    tables = policy_tables(policy, sample.engine, final.current, shipped) | _fit_tables(fit, audit)
    tables["Features"] = diagnostics.features(fit, importance)
    tables["Effects"] = diagnostics.effects(fit.problem.store, list(importance), final.current, shipped)
    kind = "out-of-time hold-out" if split.is_out_of_time else "hold-out"
    summary = FitSummary(
        sample=f"the {kind}" if len(split.holdout) else "the folds",
        headline=assessment.headline(scored(backtest.judged, backtest.log_odds, {})),
        scale_sample=described(targets, final.current),
        shipped=_shipped(fit),
        scheme=split.scheme,
        has_horizon=targets.matures is not None,
        folds=len(split.folds),
        metric=fit.problem.spec.model.metric,
        proposed=len(fit.problem.candidates),
        waterfall=sample.waterfall,
        seen_cases=0 if fit.problem.earlier is None else int(fit.problem.earlier[0].sum()),
        entity=sample.entity,
        last_cutoff=None if targets.cutoff is None else str(np.datetime64(int(targets.cutoff.max()), "us")),
        notes=[*sample.database.notes, *split.notes, *fit.proposal.notes, *fit.result.notes, *_notes(fit, earlier)],
        repeat=_repeat(fit),
        threshold=final.scale.threshold,
        threshold_rule=final.scale.rule,
        reported_columns=reported,
        reason_error=reason_error,
        is_scorecard=final.card is not None,
        leaderboard=tables["Leaderboard"].to_dicts(),
        inputs=tables["Inputs"].to_dicts(),
        findings=tables["Audit"].to_dicts(),
    )
    over_time = scored(np.flatnonzero(~np.isnan(backtest.log_odds)), backtest.log_odds, {})
    if over_time.spans_periods:
        tables["Periods"], summary["trend"] = assessment.by_period(over_time)
        summary["ageing"] = fit.result.ageing
    return summary, Report("Risk model report", dict(summary), tables)


def _fit_tables(fit: FitRecord, audit: Audit) -> dict[str, pl.DataFrame]:
    sample, labels, used = fit.sample, fit.sample.labels, set(fit.final.blend.inputs)
    dropped = [{"feature": name, "reason": why} for name, why in fit.result.dropped.items() if name not in used]
    tables = {
        "Inputs": diagnostics.inputs(sample),
        "Samples": diagnostics.samples(sample, fit.split),
        "Audit": assessment.frame([asdict(finding) for finding in audit.findings]),
        "Leaderboard": diagnostics.leaderboard(fit.problem, fit.result),
        "Correlations": diagnostics.correlations(fit.result),
        "Dropped": assessment.frame(dropped),
    }
    if card := fit.final.card or fit.result.challenger:
        tables["Scorecard"] = card.table(fit.problem.store.nodes)
        tables["Edits"] = assessment.frame([row for at, edit in enumerate(card.edits, 1) for row in edit.rows(at)])
        left_out = vanished(fit.problem, card, fit.proposal.forced, fit.result.dropped) | card.left_out
        tables["Left out of the scorecard"] = assessment.frame(
            [{"feature": f, "reason": r} for f, r in left_out.items()]
        )
    if sample.database.spec.cases.label:
        assert sample.all_cutoffs is not None and labels.days_to_bad is not None and labels.days_observed is not None
        cohorts = periods(sample.all_cutoffs, 8 * 20, None)  # At most eight curves.
        tables["Vintages"] = assessment.vintages(cohorts, labels.days_to_bad, labels.days_observed)
    return tables


def _shipped(fit: FitRecord) -> str:
    if fit.problem.spec.model.refit is not True:
        return "the very model that was backtested"
    if (bags := len(fit.final.blend.bags)) == 1:
        return "the same recipe, fitted on all cases"
    return f"the same recipe in {bags} bags, each of which left out another part of all the cases"


def _notes(fit: FitRecord, earlier: Model | None) -> Iterator[str]:
    problem = fit.problem
    if problem.earlier is not None and (seen := int(problem.earlier[0].sum())):
        yield (
            f"The earlier model learned from {seen:,} of these cases, so their outcomes helped to choose the features. "
            "Except on the leaderboard, they count in the order of that model's own out-of-bag scores"
            + (", and the headline leaves them out." if fit.backtest.is_only_new else ".")
        )
    elif earlier and problem.earlier is None:
        yield (
            "The earlier model is from before Obligor 0.3, and cannot recognise its training cases. Their outcomes "
            "helped to choose the features, so if the hold-out has any, the headline is too hopeful."
        )
    if card := fit.final.card:
        for name, why in vanished(problem, card, fit.proposal.forced, fit.result.dropped).items():
            yield f"{name} earns no points in the scorecard: {why}."
        if card.is_flat:
            yield "No characteristic could enter the scorecard, so every case gets the same score."
        if problem.layout:
            yield card.edits[-1].summary
    elif (card := fit.result.challenger) and not problem.spec.model.learners:
        yield what_the_blend_buys(problem, card, fit.backtest.judged, fit.backtest.log_odds)
    if fit.final.shift:
        yield (
            f"The log-odds are shifted by {fit.final.shift:+.3f} to the stated base rate, so the predicted rates in "
            "the grades and cut-offs differ from those observed in these cases."
        )
    if problem.spec.model.monotone:
        yield "Left out: learners that cannot keep the monotone constraints, and features built on constrained ones."
    if (pool := problem.screening.cases) is not None:
        yield f"To stay within memory, features were screened on {len(pool):,} of the cases."
    if problem.most_held < len(problem.y):
        yield f"To stay within time and memory, no member learned from more than {problem.most_rows:,} cases."


def _repeat(fit: FitRecord) -> Repeat:
    problem, learners = fit.problem, fit.problem.spec.model.learners
    libraries = [*_LIBRARIES, *["torch"] * any(LEARNERS[entry.learner].is_neural for entry in fit.result.entries)]
    # Only then can the memory limit have shaped the model.
    is_large = len(problem.y) * (len(problem.candidates) + 25) > 20_000_000 or problem.most_held < len(problem.y)
    return Repeat(
        options=f"--seed {problem.seed} --budget {fit.planned_seconds:g}s --work {fit.result.work}"
        + (f" --memory {problem.context.memory / GB:g}GB" if is_large else "")
        + (f" --learners {','.join(learners)}" if learners else ""),
        is_exact=fit.result.is_exact,
        cores=CORES,
        versions={"python": platform.python_version()} | {name: version(name) for name in libraries},
    )
