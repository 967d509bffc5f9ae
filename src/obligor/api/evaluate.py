"""A fitted model on any labelled cases: judge it, set it against another score, or recalibrate it."""

import os
from typing import Any, Unpack

import numpy as np
import polars as pl

from obligor.cases.entities import sampling_units
from obligor.cases.sample import load_sample, usable_cases, weighed_labels
from obligor.engine.core import Engine
from obligor.errors import DataError, SpecError, did_you_mean
from obligor.execution.context import ExecutionContext, ExecutionOptions
from obligor.features.profile import with_lookups
from obligor.model.folder import Contents, Manifest, check_destination
from obligor.model.plan import FeaturePlan, Sources
from obligor.model.reasons import Baseline
from obligor.model.scorer import Model, load
from obligor.report import Report, documents
from obligor.search.blending import calibrate
from obligor.sources.outputs import paths_of
from obligor.spec import CASES, Spec, SpecLike, load_spec
from obligor.spec.blocks import Block
from obligor.spec.reading import Reading
from obligor.tables.database import Database
from obligor.tables.parsing import matches
from obligor.tables.schema import Column
from obligor.tables.table import floats
from obligor.validation import assessment
from obligor.validation.assessment import Scored
from obligor.validation.calibration import choose_threshold, shift_to
from obligor.validation.folds import periods
from obligor.validation.metrics import Outcomes, auroc, sigmoid

ModelLike = Model | str | os.PathLike[str]


def as_model(model: ModelLike) -> Model:
    return model if isinstance(model, Model) else load(model)


def reported_columns(database: Database) -> dict[str, list[tuple[str, str]]]:
    """The table and column of each segment and each protected column."""
    beside = [
        (table, name) for table in with_lookups(database, CASES) for name in database.schema.tables[table].columns
    ]
    anywhere = [name for table in database.schema.tables.values() for name in table.columns]
    found: dict[str, list[tuple[str, str]]] = {}
    for key, known in (("segments", [name for _, name in beside]), ("protected", anywhere)):
        patterns = getattr(database.spec.cases, key)
        if absent := [pattern for pattern in patterns if not any(matches(name, [pattern]) for name in known)]:
            raise SpecError(f"[cases] {key}: no column {absent[0]!r}; {did_you_mean(absent[0], known)}")
        found[key] = [(table, name) for table, name in beside if matches(name, patterns)]
    return found


def scored_cases(
    engine: Engine,
    cases: np.ndarray,
    y: np.ndarray,
    weight: np.ndarray,
    log_odds: np.ndarray,
    reported: dict[str, list[Any]],
) -> Scored:
    """`y`, `weight` and `log_odds` are those of `cases`."""
    database, rows = engine.database, engine.view.cases(cases)
    cutoffs = database.cutoffs
    period = None if cutoffs is None else periods(cutoffs.gather(cases), int(y.sum()), database.spec.validation)

    def columns(key: str) -> dict[str, pl.Series]:
        return {name: engine.reader.column(name, engine.view.look_up(rows, table)) for table, name in reported[key]}

    return Scored(
        y, log_odds, weight, sampling_units(database)[cases], period, columns("segments"), columns("protected")
    )


def assess(scored: Scored, threshold: float, grades: list[float]) -> dict[str, pl.DataFrame]:
    return {
        "Grades": assessment.by_grade(scored, grades),
        "Gains": assessment.gains(scored),
        "Cut-offs": assessment.cutoffs(scored, threshold),
        "Segments": assessment.by_segment(scored),
        "Fairness": assessment.fairness(scored, threshold),
    }


def evaluate(
    model: ModelLike,
    cases: Any,
    tables: Sources | None = None,
    *,
    against: str | ModelLike | None = None,
    **context: Unpack[ExecutionOptions],
) -> Report:
    """Judge a model on labelled cases. `against` is the champion: a score column of those cases, or another model."""
    model = as_model(model)
    reported, plan = model.summary["reported_columns"], model.plan
    is_column = isinstance(against, str) and not os.path.isdir(against)  # noqa: PTH112
    other = None if is_column or against is None else as_model(against)
    if is_column:
        plan = plan.with_column(str(against), Column(kind="number", is_feature=False))
    entity = [(CASES, name) for name in model.summary["entity"]]
    also = [*reported["segments"], *reported["protected"], *entity, *([(CASES, str(against))] if is_column else [])]
    with ExecutionContext(**context, keeps_work=False) as place:
        engine = plan.open(cases, tables, with_labels=True, also=also, context=place)
        (labels, weight), log_odds = weighed_labels(engine, need_both=False), model.log_odds(engine)
    champion, notes = None, []
    if against is not None:
        champion = (
            floats(engine.database.cases.columns[str(against)])
            if other is None
            else other.predict(cases, tables, **context)["probability"].to_numpy()
        )
        labels.left_out["no champion score"] = np.isnan(champion)
    usable, waterfall = usable_cases(labels)
    if not len(usable):
        raise DataError(
            f"no case has a usable outcome ({', '.join(list(waterfall)[1:]) or 'the file is empty'}); "
            "give labelled cases"
        )
    scored = scored_cases(
        engine,
        usable,
        labels.bad[usable].astype(np.int8),
        weight[usable],
        log_odds[usable],
        reported,
    )
    summary = {
        "sample": "the cases given",
        "headline": assessment.headline(scored),
        "waterfall": waterfall,
        "threshold": model.manifest.threshold,
    }
    results = assess(scored, model.manifest.threshold, model.manifest.grades)
    if scored.period is not None and scored.period.n_unique() > 1:
        results["Periods"], summary["trend"] = assessment.by_period(scored)
    if champion is not None:
        if is_column and auroc(scored.y, champion[usable]) < 0.5:
            champion, notes = -champion, [f"A higher {against} goes with lower risk, so it was read as points."]
        summary["comparison"], results["Swap sets"] = assessment.compare(
            scored, champion[usable], model.manifest.threshold
        )
        summary["champion"] = str(against) if is_column else "the other model"
    return Report(
        "Model evaluation",
        summary | {"notes": notes},
        results,
        inputs=paths_of(model.paths, other and other.paths, cases, tables),
    )


def recalibrate(
    model: ModelLike, spec: SpecLike, out: str | os.PathLike[str] | None = None, **context: Unpack[ExecutionOptions]
) -> Model:
    """Keep a model's features and members, and fit its calibration and threshold again on a spec's labelled cases."""
    model, checked = as_model(model), load_spec(spec)
    if out is not None:
        check_destination(out, paths_of(checked))
    if model.manifest.scorecard:
        raise SpecError(
            "a scorecard's points are whole numbers, which recalibration would spoil; retrain it with --from alone"
        )
    with ExecutionContext(**context, keeps_work=False) as place:
        sample = load_sample(checked, 0, place)
        if len(np.unique(sample.y)) < 2:
            raise DataError("recalibration needs both bad and good cases; add some of each")
        cases = sample.database.ids if checked.cases.events else checked.cases.source
        tables = {
            name: link.source
            for name, link in checked.tables.items()
            if name in model.plan.needed and not link.is_made_at_fit
        }
        log_odds = model.log_odds(_reading_as(model.plan, checked).open(cases, tables, context=place))
    log_odds = log_odds if checked.cases.events else log_odds[sample.usable]
    slope, intercept = calibrate(log_odds, Outcomes(sample.y, sample.weight, np.zeros(len(sample.y))))
    if rate := checked.model.base_rate:
        intercept += shift_to(rate, slope * log_odds + intercept, sample.weight)
    everyone, reported = np.arange(len(sample.y)), reported_columns(sample.database)
    scored = scored_cases(sample.engine, everyone, sample.y, sample.weight, slope * log_odds + intercept, reported)
    threshold, rule = choose_threshold(checked.decision, sample.y, sigmoid(scored.log_odds), sample.weight)
    note = (
        f"Recalibrated on these cases: log-odds x {slope:.3f} {intercept:+.3f}. The ranking is unchanged, "
        "and the calibration figures are in-sample."
    )
    summary: dict[str, Any] = {
        "sample": "the recalibration cases",
        "headline": assessment.headline(scored),
        "waterfall": sample.waterfall,
    }
    summary |= {"threshold": threshold, "threshold_rule": rule, "notes": [note]}
    kept = {key: model.summary[key] for key in ("reported_columns", "entity")} | {"original": model.summary}
    changes = _rescaled(model.manifest, slope, intercept) | {"threshold": threshold, "summary": summary | kept}
    report = Report("Model recalibration", summary, assess(scored, threshold, model.manifest.grades))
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
        "baseline": Baseline(
            log_odds=slope * old.log_odds + intercept, contributions=contributions, error=slope * old.error
        ),
        "reference": manifest.reference.model_copy(update={"score": moved}),
    }
