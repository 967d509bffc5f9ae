"""Put a fitted model on the scale of newer cases."""

import os
from dataclasses import replace
from typing import Any, Unpack

from obligor.api.judging import ModelLike, as_model, judged
from obligor.cases.labels import Labels
from obligor.cases.sample import load_sample
from obligor.cases.scored import reported_columns, scored_cases
from obligor.engine.presence import measure_presence
from obligor.errors import DataError, SpecError
from obligor.execution.context import ExecutionContext, ExecutionOptions
from obligor.model.calibration import calibrate
from obligor.model.folder import Contents, Manifest, check_destination
from obligor.model.plan import FeaturePlan
from obligor.model.policy import Scale
from obligor.model.reasons import Baseline
from obligor.model.scorer import Model
from obligor.model.summary import FitSummary
from obligor.report import Report, documents
from obligor.sources.outputs import paths_of
from obligor.spec import CASES, Spec, SpecLike, load_spec
from obligor.spec.blocks import Block
from obligor.spec.reading import Reading
from obligor.validation import assessment
from obligor.validation.recency import current_cases, described
from obligor.validation.regression import shift_to


def recalibrate(
    model: ModelLike, spec: SpecLike, out: str | os.PathLike[str] | None = None, **options: Unpack[ExecutionOptions]
) -> Model:
    """Keep a model's features, members and grades, and fit its calibration and cut-off again.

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
    model, checked = as_model(model), load_spec(spec)
    if out is not None:
        check_destination(out, paths_of(checked))
    if model.manifest.scorecard:
        raise SpecError(
            "a scorecard's points are whole numbers, which recalibration would spoil; retrain it with --from alone"
        )
    with ExecutionContext(**options, keeps_work=False) as context:
        sample = load_sample(checked, 0, context)
        cases = sample.database.ids if checked.cases.events else checked.cases.source
        tables = {
            name: link.source
            for name, link in checked.tables.items()
            if name in model.plan.needed and not link.is_made_at_fit
        }
        # These cases are the new standard for how many have rows, so they are measured rather than checked.
        engine = (
            _reading_as(model.plan, checked).model_copy(update={"presence": []}).open(cases, tables, context=context)
        )
        log_odds, is_seen = model.unseen_log_odds(engine)
        presence = measure_presence(engine, model.plan.features, model.manifest.contract.watched(model.plan.features))
    scores = (log_odds, is_seen) if checked.cases.events else (log_odds[sample.usable], is_seen[sample.usable])
    found = judged(model, sample.engine, Labels(sample.targets.y), sample.targets.weight, scores, {})
    targets, log_odds = found.scored.targets, found.scored.log_odds
    if not targets.rarer:
        raise DataError("recalibration needs both bad and good cases; add some of each")
    slope, intercept = calibrate(log_odds, targets)
    current = current_cases(targets, unseen := slope * log_odds + intercept)
    shift = shift_to(rate, unseen[current], targets.weight[current]) if (rate := checked.model.base_rate) else 0.0
    unseen, intercept = unseen + shift, intercept + shift
    scale = Scale.of(checked.decision, targets[current], unseen[current], shift)
    note = f"Recalibrated on these cases: log-odds x {slope:.3f} {intercept:+.3f}. The ranking is unchanged."
    summary = FitSummary(
        sample="the recalibration cases",
        scale_sample=described(targets, current),
        headline=assessment.headline(replace(found.scored, log_odds=unseen)),
        waterfall=sample.waterfall | dict(list(found.waterfall.items())[1:]),
        seen_cases=found.seen_cases,
        threshold=scale.threshold,
        threshold_rule=scale.rule,
        notes=[note, *found.notes],
        reported_columns=model.summary["reported_columns"],
        entity=model.summary["entity"],
        original=model.summary,
    )
    scored = scored_cases(
        sample.engine, found.cases[current], targets[current], unseen[current], reported_columns(sample.database)
    )
    report = Report(
        "Model recalibration",
        dict(summary),
        assessment.operating_tables(scored, scale.threshold, model.manifest.grades),
    )
    changes = _rescaled(model.manifest, slope, intercept) | {"threshold": scale.threshold, "summary": summary}
    changes["plan"] = model.plan.model_copy(update={"presence": presence})
    recalibrated = Model(Contents(model.manifest.model_copy(update=changes), documents(report), model.explainer.edited))
    if out is not None:
        recalibrated.save(out)
    return recalibrated


def _reading_as(plan: FeaturePlan, spec: Spec) -> FeaturePlan:
    """The plan with the spec's sheets, queries and appended sources, so that scores and labels are of the same rows."""

    def moved(name: str) -> Block:
        old, new = plan.spec.blocks[name], spec.blocks.get(name)
        if new is None or new.source is None:
            return old
        return old.model_copy(update={key: getattr(new, key) for key in (*Reading.model_fields, "append")})

    tables = {name: link if name in plan.made else moved(name) for name, link in plan.spec.tables.items()}
    return plan.model_copy(update={"spec": plan.spec.model_copy(update={"cases": moved(CASES), "tables": tables})})


def _rescaled(manifest: Manifest, slope: float, intercept: float) -> dict[str, Any]:
    """The parts of a manifest that move with the log-odds."""
    old, score = manifest.baseline, manifest.reference.score
    contributions = {name: slope * usual for name, usual in old.contributions.items()}
    moved = score.model_copy(update={"edges": [slope * edge + intercept for edge in score.edges]})
    return {
        "blend": manifest.blend.rescaled(slope, intercept),
        "contract": manifest.contract.rescaled(slope),
        "seen": manifest.seen and manifest.seen.rescaled(slope, intercept),
        "baseline": Baseline(
            log_odds=slope * old.log_odds + intercept, contributions=contributions, error=slope * old.error
        ),
        "reference": manifest.reference.model_copy(update={"score": moved}),
    }
