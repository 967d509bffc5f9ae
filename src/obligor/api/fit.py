"""The fit, top to bottom."""

import os
from collections.abc import Sequence
from dataclasses import replace
from time import perf_counter
from typing import Any, Unpack

import numpy as np

from obligor.api.evaluate import ModelLike, as_model, reported_columns
from obligor.api.request import check_choices, spec_for
from obligor.audit import audit
from obligor.cases.sample import load_sample
from obligor.engine.compiling import compiling
from obligor.engine.statistics import load_everything
from obligor.errors import SpecError
from obligor.execution.budget import Budget
from obligor.execution.context import ExecutionContext, ExecutionOptions
from obligor.execution.progress import notice, step
from obligor.model.folder import check_destination
from obligor.model.scorer import Model
from obligor.search.assembly import Refit, from_folds
from obligor.search.portfolio import Shape, portfolio
from obligor.search.tournament import Tournament
from obligor.sources.outputs import paths_of
from obligor.spec import Spec, SpecLike
from obligor.spec.duration import parse_seconds
from obligor.spec.modelling import Modelling
from obligor.training.finishing import finish
from obligor.training.networks import unlabelled_cases
from obligor.training.outcome import Outcome, Work
from obligor.training.setup import make_problem, make_split, population
from obligor.training.sizing import Sizing, default_budget, least_budget, spare_memory
from obligor.validation.folds import Split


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
    started: float | None = None,
    **context: Unpack[ExecutionOptions],
) -> Model:
    """Fit a model from a spec, and save it to the folder `out` if that is given.

    With `target`, `spec` is instead one table of cases (a file or a frame), and `positive`, `time` and `horizon` mean
    what they do in `[cases]`.
    `budget` is the time for the whole fit, such as `"120s"`; by default it scales with the data. `work` fixes how many
    candidates are tried, whatever the time, so that the same `seed` gives the same scores. `start_from` is a model
    whose features are to be kept. `started` is the `time.perf_counter()` from which the budget counts.
    """
    started = started or perf_counter()
    checked = spec_for(spec, {"target": target, "positive": positive, "time": time, "horizon": horizon})
    if learners is not None:
        checked = checked.model_copy(update={"model": checked.model.model_copy(update={"learners": list(learners)})})
    check_choices(checked)
    try:
        seconds, asked = None if budget is None else parse_seconds(budget), None if work is None else Work.parse(work)
    except ValueError as error:
        raise SpecError(str(error)) from None
    if not 0 <= seed < 2**31:
        raise SpecError(f"the seed must be from 0 to {2**31 - 1}, not {seed}")
    if out is not None:
        check_destination(out, paths_of(checked))
    earlier = None if start_from is None else as_model(start_from)
    with ExecutionContext(**context) as place:
        model = _fit(checked, place, started + _compile(), seconds, asked, seed, earlier)
    if out is not None:
        model.save(out)
    return model


def _fit(
    checked: Spec,
    context: ExecutionContext,
    started: float,
    seconds: float | None,
    asked: Work | None,
    seed: int,
    earlier: Model | None,
) -> Model:
    step("Reading the tables")
    began, sample = perf_counter(), load_sample(checked, seed, context)
    reading, least = perf_counter() - began, least_budget(perf_counter() - started, sample.database)
    if seconds is not None and seconds < least and not asked:
        raise SpecError(f"a budget of {seconds:g}s is too short for this data; give at least --budget {least:g}s")
    planned = seconds or default_budget(sample.database)
    clock = Budget(seconds or max(planned, least + 1 + 4 * reading), started, is_binding=asked is None)
    sizing = Sizing(
        planned, len(sample.y), int(min(sample.y.sum(), (1 - sample.y).sum())), spare_memory(context, sample.database)
    )

    people = population(sample)
    parts = make_split(sample, people, sizing, seed)
    reported_columns(sample.database)
    step("Auditing")
    findings = audit(sample)
    findings.raise_if_stopped()
    problem, proposal = make_problem(sample, people, parts, sizing, seed, earlier, context)
    problem.unlabelled = unlabelled_cases(checked, sample, context)

    tournament = Tournament(problem, parts.folds, clock, _refits(parts, len(sample.y), checked.model), sizing.reserve)
    tournament.prepare()
    rows, features = min(len(tournament.folds[0].train), problem.most_rows), len(tournament.prepared[0].ranked)
    bads = min(sizing.bads * len(tournament.folds[0].train) // len(sample.y), rows // 3)
    shape = Shape(
        rows, bads, features, parts.is_out_of_time, sizing.pace(len(problem.candidates)), sizing.affords_network
    )
    tournament.run(
        portfolio(shape, checked.model.learners, monotone=bool(problem.monotone)), asked.candidates if asked else None
    )
    weights = tournament.weigh()

    done = Work(len(tournament.trials))
    outcome = Outcome(sample, parts, proposal, tournament, weights, from_folds(tournament, weights), done, planned)
    outcome = _refit(outcome, checked.model.refit, asked.copies if asked else None if seconds else 1)
    return finish(outcome, findings)


def _compile() -> float:
    """Load the kernels, and return the seconds that compiling them took, which the budget leaves out."""
    before, began = compiling.seconds, perf_counter()
    load_everything()
    return perf_counter() - began if compiling.seconds > before else 0.0


def _refits(parts: Split, cases: int, rules: Modelling) -> list[np.ndarray]:
    """The average of the folds' models is what is measured, except where it would not do.

    Forward folds never train on the latest cases, and a scorecard that ships as measured must be one card.
    """
    is_understated = parts.scheme == "forward" and len(parts.holdout) and rules.refit != "folds"
    is_measured_anew = is_understated or (rules.learners == ["scorecard"] and not rules.refit)
    return [*([parts.development] if is_measured_anew else []), *([np.arange(cases)] if rules.refit is True else [])]


def _refit(outcome: Outcome, refit: bool | str, copies: int | None) -> Outcome:
    tournament = outcome.tournament
    if not tournament.refits:
        return outcome
    if tournament.budget.left < tournament.preparing + tournament.reserve / 2:
        return replace(outcome, is_cut_short=True)
    again = Refit(tournament, outcome.weights)
    try:
        again.run(copies)
    except KeyboardInterrupt:
        tournament.budget.is_interrupted = True
        notice("Interrupted. Keeping the best model so far; press Ctrl-C again to give up.")
        if not again.copies:
            return replace(outcome, is_cut_short=True)
    last = len(tournament.refits) - 1
    return replace(
        outcome,
        measured=again.blend(0) if last or refit is False else outcome.measured,
        refitted=again.blend(last) if refit is True else None,
        work=Work(outcome.work.candidates, again.copies),
        refitted_log_odds=again.training_log_odds() if refit is True and again.is_whole else None,
        dropped=again.prepared[last].dropped,
        is_cut_short=not again.is_whole,
    )
