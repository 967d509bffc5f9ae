"""The fit, top to bottom."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Unpack

from obligor.api.judging import ModelLike, as_model
from obligor.api.request import check_choices, spec_for
from obligor.audit import audit
from obligor.cases.profit import check_profit
from obligor.cases.sample import load_sample
from obligor.cases.scored import reported_columns
from obligor.engine.compiling import compiling
from obligor.engine.statistics import load_everything
from obligor.errors import SpecError
from obligor.execution.budget import now
from obligor.execution.context import ExecutionContext, ExecutionOptions
from obligor.execution.progress import step
from obligor.model.folder import Contents, check_destination, wording_in
from obligor.model.layout import Layout
from obligor.model.scorer import Model
from obligor.model.wording import Wording
from obligor.report import documents
from obligor.report.diagnostics import FitRecord, case_table
from obligor.report.fit_report import fit_report
from obligor.report.reasons import reason_frequencies
from obligor.search.artifacts import manifest_of
from obligor.search.design import design_of
from obligor.search.editing import record_edit, search_edited
from obligor.search.explaining import Explained
from obligor.search.final_model import Backtest, final_model
from obligor.search.model_search import ModelSearch
from obligor.search.planner import BudgetPlanner, Work
from obligor.search.problem import Problem
from obligor.search.result import SearchResult
from obligor.search.setup import bag_targets, make_problem, make_split
from obligor.sources.outputs import paths_of
from obligor.sources.pieces import read_source
from obligor.spec import Spec, SpecLike
from obligor.spec.duration import parse_seconds
from obligor.spec.reading import Reading


def fit(
    spec: SpecLike | Any,
    out: str | os.PathLike[str] | None = None,
    *,
    target: str | None = None,
    positive: Any = None,
    time: str | None = None,
    horizon: str | None = None,
    budget: str | float | None = None,
    seed: int = 0,
    learners: Sequence[str] | None = None,
    work: int | str | None = None,
    start_from: ModelLike | None = None,
    bins: Any = None,
    started: float | None = None,
    **options: Unpack[ExecutionOptions],
) -> Model:
    """Audit a spec's data, fit a model, and write its report.

    Parameters
    ----------
    spec
        A TOML file, a dictionary or a `Spec`. With `target`, one table of cases instead, as a file or a frame.
    out
        A folder to save the model in. It is checked before the work starts.
    target, positive, time, horizon
        For one table with no spec. They mean what they do in `[cases]`.
    budget
        The time for the whole fit, such as `"120s"`. By default it grows with the data.
    seed
        The seed of everything random.
    learners
        The only learners to try.
    work
        How many candidates to try, whatever the time, so that the same `seed` gives the same scores.
    start_from
        A model, or its folder, whose features are kept.
    bins
        With a scorecard or a glass box as `start_from`: its table after editing, as a file or a frame.
    started
        The `time.perf_counter()` from which the budget counts.
    **options
        `memory` is the most to use, such as `"4GB"`. `scratch` is a folder to keep partitions and finished work in.
        `spark` is a master's URL or a SparkSession to run on.

    Returns
    -------
    Model

    Raises
    ------
    AuditStop
        If a column seems to know the outcome.
    SpecError, DataError, ModelError
        For bad input. The message names the place and the remedy.

    Examples
    --------
    >>> model = obligor.fit("spec.toml", "new_model", work=1)
    >>> model.summary["headline"]["auroc"] > 0.6
    True
    """
    started = now() if started is None else started
    checked = spec_for(spec, {"target": target, "positive": positive, "time": time, "horizon": horizon})
    earlier = None if start_from is None else as_model(start_from)
    layout = None if bins is None else _edited_layout(bins, earlier, learners)
    if layout and earlier and earlier.manifest.scorecard:
        learners = [earlier.manifest.scorecard.learner]
    if learners is not None:
        checked = checked.model_copy(update={"model": checked.model.model_copy(update={"learners": list(learners)})})
    check_choices(checked)
    try:
        seconds = None if budget is None else parse_seconds(budget)
    except ValueError as error:
        raise SpecError(str(error)) from None
    if not 0 <= seed < 2**31:
        raise SpecError(f"the seed must be from 0 to {2**31 - 1}, not {seed}")
    if out is not None:
        check_destination(out, paths_of(checked, bins))
    asked = None if work is None else Work.parse(work)
    wording = earlier.explainer.wording if earlier else {} if out is None else wording_in(Path(out))
    with ExecutionContext(**options) as context:
        model = _fit(checked, context, started + _compile(), seconds, asked, seed, earlier, layout, wording)
    if out is not None:
        model.save(out)
    return model


def _fit(
    spec: Spec,
    context: ExecutionContext,
    started: float,
    seconds: float | None,
    work: Work | None,
    seed: int,
    earlier: Model | None,
    layout: Layout | None,
    wording: dict[str, Wording],
) -> Model:
    step("Reading the tables")
    sample = load_sample(spec, seed, context)
    check_profit(sample.database, sample.targets)
    planner = BudgetPlanner.of(sample.database, sample.targets, context, seconds=seconds, started=started, work=work)
    split, reported = make_split(sample, planner.folds, seed), reported_columns(sample.database)
    step("Auditing")
    findings = audit(sample)
    findings.raise_if_stopped()
    problem, proposal = make_problem(sample, split, planner, seed, earlier, context)
    design = design_of(split, bag_targets(problem), spec, planner, seed)

    def search(problem: Problem) -> SearchResult:
        return ModelSearch(problem, split, design, planner).run(work)

    if layout and earlier and (card := earlier.manifest.scorecard):
        problem, result, edit = search_edited(problem, split, search, card, layout)
    else:
        result, edit = search(problem), None
    step("Measuring and writing the report")
    backtest, final = Backtest.of(problem, split, result), final_model(problem, split, result)
    if edit and card and final.card:
        record_edit(edit, card, final.card)
    manifest = manifest_of(problem, final, sample.made, explained := Explained.of(problem, final))
    record = FitRecord(sample, split, problem, proposal, result, backtest, final, planner.seconds)
    manifest.summary, report = fit_report(
        record, findings, reported, explained.importance, manifest.baseline.error, earlier
    )
    report.tables["Reasons"] = reason_frequencies(manifest, wording, explained)
    model = Model(Contents(manifest, documents(report), wording))
    model.training_cases = case_table(record)
    return model


def _edited_layout(bins: Any, earlier: Model | None, learners: Sequence[str] | None) -> Layout:
    if earlier is None or (card := earlier.manifest.scorecard) is None:
        raise SpecError("--bins needs --from MODEL, the scorecard or glass box whose table was edited")
    if learners is not None and list(learners) != [card.learner]:
        raise SpecError(f"--bins keeps the learner, {card.learner}; leave out --learners")
    where = os.fspath(bins) if (is_file := isinstance(bins, str | os.PathLike)) else "the table of bins"
    table = read_source(Reading(source=where if is_file else bins), as_text=["feature", "bin"]).frame
    return Layout.edited(card, table, where)


def _compile() -> float:
    """Load the kernels, and return the seconds that compiling them took, which the budget leaves out."""
    before, began = compiling.seconds, now()
    load_everything()
    return now() - began if compiling.seconds > before else 0.0
