"""Revise a fitted model without touching its members: a new policy, or the scale of newer cases."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

from obligor.api.judging import ModelLike, as_model, judged
from obligor.cases.labels import Labels
from obligor.cases.profit import check_profit, profit_columns
from obligor.cases.sample import Sample, load_sample
from obligor.cases.scored import reported_columns, scored_cases
from obligor.engine.core import needed_columns
from obligor.engine.presence import measure_presence
from obligor.errors import DataError, SpecError
from obligor.execution.context import ExecutionContext, ExecutionOptions
from obligor.features.plan import Node
from obligor.features.proposal import propose
from obligor.features.rules import declared_rules
from obligor.model.calibration import calibrate
from obligor.model.folder import Contents, Manifest, check_destination
from obligor.model.plan import FeaturePlan
from obligor.model.policy import Policy, Scale
from obligor.model.scorer import Model
from obligor.model.summary import FitSummary
from obligor.report import Report, documents
from obligor.report.decisions import policy_tables
from obligor.sources.outputs import paths_of
from obligor.spec import CASES, Spec, SpecLike, load_spec
from obligor.spec.blocks import Block
from obligor.spec.loading import read_toml
from obligor.spec.reading import Reading
from obligor.tables.roles import with_inputs
from obligor.validation import assessment
from obligor.validation.recency import current_cases, described
from obligor.validation.regression import shift_to


def recalibrate(
    model: ModelLike, spec: SpecLike, out: str | os.PathLike[str] | None = None, **options: Unpack[ExecutionOptions]
) -> Model:
    """Keep a model's features and members, fit its calibration again, and apply the spec's policy.

    A case that the model learned from counts with its out-of-bag score, so the spec may hold old cases too.

    Parameters
    ----------
    model
        A model, or its folder. It is not changed.
    spec
        A spec whose cases have outcomes.
    out
        A folder to save the new model in.
    **options
        `memory`, `scratch` and `spark`, as for `fit`.

    Returns
    -------
    Model
        It ranks cases exactly as the given one does.

    Examples
    --------
    >>> newer = obligor.recalibrate("model", "spec.toml", "recalibrated")
    >>> newer.features == obligor.load("model").features
    True
    """
    model = as_model(model)
    if model.manifest.scorecard:
        raise SpecError(
            "a scorecard's points are whole numbers, which recalibration would spoil; retrain it with --from alone"
        )
    return _revised(model, load_spec(spec), out, options, recalibrates=True)


def set_policy(
    model: ModelLike, spec: SpecLike, out: str | os.PathLike[str] | None = None, **options: Unpack[ExecutionOptions]
) -> Model:
    """Give a model another cut-off, refer band, rules and grades. No probability changes.

    Parameters
    ----------
    model
        A model, or its folder. It is not changed.
    spec
        A spec, whose cases show what the policy does. If it has only `decision` and `grades`, the model's own cases
        do. Without `grades`, the model keeps its own.
    out
        A folder to save the new model in.
    **options
        `memory`, `scratch` and `spark`, as for `fit`.

    Returns
    -------
    Model

    Examples
    --------
    >>> strict = obligor.set_policy("model", {"decision": {"decline_below_points": 560}}, "strict")
    >>> strict.predict("new_applications.csv", decisions=True).filter(decision="approve")["points"].min() >= 560
    True
    """
    model = as_model(model)
    given = read_toml(Path(spec)) if isinstance(spec, str | os.PathLike) else spec
    if isinstance(given, Mapping) and given.keys() <= {"decision", "grades"}:
        saved = model.plan.spec.without_frames()
        if any(not block.source for block in saved.blocks.values()):
            raise SpecError("this model's spec does not name a file for every table; give a whole spec")
        spec = saved.model_dump(exclude={"decision", "grades"}, exclude_defaults=True) | dict(given)
    return _revised(model, load_spec(spec), out, options, recalibrates=False)


def _revised(
    model: Model, spec: Spec, out: str | os.PathLike[str] | None, options: ExecutionOptions, *, recalibrates: bool
) -> Model:
    if out is not None:
        check_destination(out, paths_of(spec))
    if "points" in spec.model_fields_set and spec.points != model.plan.spec.points:
        raise SpecError("[points] differs from the model's, whose scale is fixed at fit; remove the block, or refit")
    with ExecutionContext(**options, keeps_work=False) as context:
        sample = load_sample(spec, 0, context)
        check_profit(sample.database, sample.targets)
        plan = _with_policy(model.plan, sample)
        cases = sample.database.ids if spec.cases.events else spec.cases.source
        tables = {
            name: link.source
            for name, link in spec.tables.items()
            if name in model.plan.needed and not link.is_made_at_fit
        }
        # The cases of a recalibration are the new standard for how many have rows, so they are not checked.
        usual = [] if recalibrates else model.plan.presence
        engine = _reading_as(model.plan, spec).replacing(presence=usual).open(cases, tables, context=context)
        log_odds, is_seen = model.unseen_log_odds(engine)
        measured = measure_presence(sample.engine, plan.nodes, model.manifest.contract.watched(plan.features))
        kept = {(each.table, each.counted): each for each in usual}
        plan.presence = [kept.get((each.table, each.counted), each) for each in measured]
        scores = (log_odds, is_seen) if spec.cases.events else (log_odds[sample.usable], is_seen[sample.usable])
        found = judged(model, sample.engine, Labels(sample.targets.y), sample.targets.weight, scores, {})
        targets, log_odds = found.scored.targets, found.scored.log_odds
        if not targets.rarer:
            raise DataError("the spec's cases must be both bad and good; add some of each")
        slope, intercept = calibrate(log_odds, targets) if recalibrates else (1.0, 0.0)
        current = current_cases(targets, unseen := slope * log_odds + intercept)
        if recalibrates and (rate := spec.model.base_rate):
            intercept += shift_to(rate, unseen[current], targets.weight[current])
        unseen, shift = slope * log_odds + intercept, 0.0
        if (spec if recalibrates else plan.spec).model.base_rate:
            shift = -shift_to(targets.mean(targets.y, current), unseen[current], targets.weight[current])
        scale = Scale.of(plan.spec, targets[current], unseen[current], shift)
        policy = Policy(plan.spec, plan.rules, scale.threshold, scale.grades if spec.grades else model.policy.grades)
        shown = found.cases[current]
        scored = scored_cases(
            sample.engine, shown, targets[current], unseen[current], reported_columns(sample.database)
        )
        results = policy_tables(policy, sample.engine, shown, scored)
    note = f"Recalibrated on these cases: log-odds x {slope:.3f} {intercept:+.3f}. The ranking is unchanged."
    summary = FitSummary(
        sample="the recalibration cases" if recalibrates else "the spec's cases",
        scale_sample=described(targets, current),
        headline=assessment.headline(replace(found.scored, log_odds=unseen)),
        waterfall=sample.waterfall | dict(list(found.waterfall.items())[1:]),
        seen_cases=found.seen_cases,
        threshold=scale.threshold,
        threshold_rule=scale.rule,
        notes=[note if recalibrates else f"Every probability is that of the model {model.hash[:12]}.", *found.notes],
        reported_columns=model.summary["reported_columns"],
        entity=model.summary["entity"],
        original=model.summary,
    )
    if found.scored.spans_periods:
        results["Periods"], summary["trend"] = assessment.by_period(replace(found.scored, log_odds=unseen))
    report = Report("Model recalibration" if recalibrates else "Decision policy", dict(summary), results)
    changes = _rescaled(model.manifest, slope, intercept) if recalibrates else {}
    changes |= {"plan": plan, "threshold": policy.threshold, "grades": policy.grades, "summary": summary}
    revised = Model(Contents(model.manifest.model_copy(update=changes), documents(report), model.explainer.edited))
    if out is not None:
        revised.save(out)
    return revised


def _with_policy(plan: FeaturePlan, sample: Sample) -> FeaturePlan:
    """The plan with the sample's decision and grades, and able to read the columns that they need."""
    spec, types = sample.database.spec, sample.database.schema
    rules = declared_rules(sample.engine, propose(sample.engine, limit=1).known) if spec.decision.rules else []
    own = {part.name: part for node in plan.features for part in node.walk()}
    rules = [replace(rule, condition=_of_parts(rule.condition, own)) for rule in rules]
    needed = needed_columns([rule.condition for rule in rules], spec, types)
    needed[CASES].update(profit_columns(spec))
    for table, columns in needed.items():
        new, old = spec.blocks[table], plan.spec.blocks.get(table)
        read = with_inputs(new.derive, columns)
        is_lost = table != CASES and spec.tables[table].is_made_at_fit and table not in plan.made
        if old is None or is_lost or any(new.derive.get(name) != old.derive.get(name) for name in read):
            raise SpecError(
                f"[decision] reads the table {table!r}, or a derived column of it, that the model's own spec does not "
                "have in this form; write it out in the rule, or fit again with --from"
            )
        for name in sorted(read & types.tables[table].columns.keys()):
            plan = plan.with_column(name, types.tables[table].columns[name], table)
    changes = {"decision": spec.decision, "grades": spec.grades or plan.spec.grades}
    return plan.replacing(spec=plan.spec.model_copy(update=changes)).with_rules(sample.engine, rules)


def _of_parts(node: Any, own: Mapping[str, Node]) -> Any:
    """Other cases can show other special codes in a column, and a model must read each column in one way."""
    if node is None or node.name in own or not hasattr(node, "of"):
        return node and own.get(node.name, node)
    of = tuple(_of_parts(part, own) for part in node.of) if isinstance(node.of, tuple) else _of_parts(node.of, own)
    return replace(node, of=of)


def _reading_as(plan: FeaturePlan, spec: Spec) -> FeaturePlan:
    """The plan with the spec's sheets, queries and appended sources, so that scores and labels are of the same rows."""

    def moved(name: str) -> Block:
        old, new = plan.spec.blocks[name], spec.blocks.get(name)
        if new is None or new.source is None:
            return old
        return old.model_copy(update={key: getattr(new, key) for key in (*Reading.model_fields, "append")})

    tables = {name: link if name in plan.made else moved(name) for name, link in plan.spec.tables.items()}
    return plan.replacing(spec=plan.spec.model_copy(update={"cases": moved(CASES), "tables": tables}))


def _rescaled(manifest: Manifest, slope: float, intercept: float) -> dict[str, Any]:
    """The parts of a manifest that move with the log-odds."""
    score = manifest.reference.score
    moved = score.model_copy(update={"edges": [slope * edge + intercept for edge in score.edges]})
    return {
        "blend": manifest.blend.rescaled(slope, intercept),
        "contract": manifest.contract.rescaled(slope),
        "seen": manifest.seen and manifest.seen.rescaled(slope, intercept),
        "baseline": manifest.baseline.rescaled(slope, intercept),
        "reference": manifest.reference.model_copy(update={"score": moved}),
    }
