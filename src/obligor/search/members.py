"""Fit one candidate on prepared cases, and keep what it scored in the folds."""

import time
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import cast

import numpy as np

from obligor.execution.context import ExecutionContext
from obligor.execution.workers import fingerprint
from obligor.learners import LEARNERS
from obligor.learners.protocol import Data, Fitted, Task
from obligor.learners.shap import ShapView, fit_on_shap
from obligor.model.blend import Member
from obligor.search.portfolio import Candidate
from obligor.search.preparation import Prepared
from obligor.search.problem import Problem, downsample, runs

_NETWORK_CHECKS = 10_000  # Validation cases enough to stop a network, which scores them all at every check.

Fit = tuple[ShapView | None, Fitted, float]  # The last is the seconds that it took.


@dataclass
class Trained:
    candidate: Candidate
    fitted: Fitted
    rows: np.ndarray
    """The rows of the prepared values that it reads."""
    offset: float
    """What undoes the class weights and the sampling."""
    cases: int
    seconds: float
    shap: ShapView | None = None

    def log_odds(self, values: np.ndarray) -> np.ndarray:
        inputs = (values[self.rows, run].T for run in runs(values.shape[1], len(self.rows)))
        return np.concatenate([self.fitted.predict(self.shap(x) if self.shap else x) for x in inputs]) + self.offset

    def member(self, prepared: Prepared, weight: float) -> Member:
        columns = prepared.columns
        names = [columns[row] for row in self.rows]
        return Member(
            name=self.candidate.name,
            learner=self.candidate.learner,
            columns=names,
            weight=weight,
            saved=self.fitted.save(),
            shap=self.shap.save() if self.shap else [],
        )


@dataclass(eq=False)
class Trial:
    """A candidate's fits, one for each fold, and its out-of-fold log-odds."""

    candidate: Candidate
    fits: list[Trained] = field(default_factory=list)
    scores: list[np.ndarray] = field(default_factory=list)
    merit: float = np.nan
    is_dropped: bool = False
    """Stopped after its first folds, as too weak to help."""
    scoring: float = 0.0
    """The seconds that one of its fits takes to score one case."""

    @property
    def is_neural(self) -> bool:
        return LEARNERS[self.candidate.learner].is_neural

    @property
    def log_odds(self) -> np.ndarray:
        return np.concatenate(self.scores)

    @property
    def seconds(self) -> float:
        return sum(fit.seconds for fit in self.fits)

    def size_for(self, cases: int) -> float:
        """The size that the folds chose, grown for this many training cases."""
        growth = 0.0 if self.is_neural else 0.5  # An epoch grows by itself.
        sizes = np.array([fit.fitted.size * (cases / fit.cases) ** growth for fit in self.fits])
        return float(np.exp(np.average(np.log(sizes), weights=[fit.cases for fit in self.fits])))

    def seconds_for(self, cases: int) -> float:
        # A refit has no validation set to score, and no rounds past the best.
        return 0.8 * self.seconds / sum((fit.cases / cases) ** 1.2 for fit in self.fits)


def affordable(problem: Problem, candidate: Candidate, train: np.ndarray) -> int:
    return min(round(len(train) * candidate.recent), problem.most_rows)


def train(
    problem: Problem,
    prepared: Prepared,
    candidate: Candidate,
    *,
    threads: int,
    is_past_deadline: Callable[[], bool],
    valid: tuple[np.ndarray, np.ndarray] | None = None,
    size: float | None = None,
) -> Trained:
    """`valid` holds the validation cases and their values. Without it, `size` fixes the model's size."""
    started = time.perf_counter()
    learner, rules = LEARNERS[candidate.learner], problem.spec.model
    seed = zlib.crc32(f"{problem.seed} {candidate.name}".encode()) % 2**31
    rows, at = view_of(prepared, candidate, seed), np.arange(len(prepared.train))
    if candidate.recent < 1 and problem.people.cutoff is not None:
        cutoff = problem.people.cutoff[prepared.train]
        recent = at[cutoff >= np.quantile(cutoff, 1 - candidate.recent, method="lower")]
        at = recent if problem.people.has_both(prepared.train[recent], 2) else at
    kept, odds = downsample(problem.y[prepared.train[at]], problem.most_rows, seed)
    at, odds = at[kept], odds * prepared.odds
    y, weight = problem.y[prepared.train[at]], prepared.weight[at]
    if candidate.strata:
        weight = weight * _stratified_draws(y, prepared.values[prepared.ranked[0], at], seed)
    asked = rules.class_weight
    bad_weight = weight[y == 0].sum() / weight[y == 1].sum() if asked == "balanced" else asked
    data = _data(prepared.values, rows, at, y, weight, bad_weight)
    data.group = problem.people.together[prepared.train[at]]
    checks = None
    if valid:
        most = min(problem.most_rows // 2, _NETWORK_CHECKS) if learner.is_neural else problem.most_rows // 2
        few, own_odds = downsample(problem.y[valid[0]], most, seed)
        cases = valid[0][few]
        checks = _data(valid[1], rows, few, problem.y[cases], problem.fit_weight[cases], bad_weight * odds / own_odds)
    task = Task(
        data, checks, size, candidate.settings, constraints(problem, prepared, rows), seed, threads, is_past_deadline
    )
    if candidate.learner == "scorecard":  # More evidence of good may never raise the risk.
        card, task.monotone = problem.spec.scorecard, np.full(len(rows), -1)
        task.settings = {"required": len(card.bins), "most": card.size}
    if learner.is_neural:
        chosen = {"epochs": rules.epochs, "device": rules.device, "pretrain": rules.pretrain}
        task.settings = task.settings | chosen | {"memory_mb": rules.node_memory_mb}
        task.sequences = prepared.sequences if learner.reads_sequences else ()
        if learner.can_pretrain and prepared.unlabelled is not None:
            task.unlabelled = prepared.unlabelled[rows].T
    is_on_shap = learner.on_shap or candidate.learner in rules.shap
    gathering = time.perf_counter() - started
    shap, fitted, seconds = _once(problem.context, candidate.learner, task, is_on_shap)
    return Trained(candidate, fitted, rows, -float(np.log(odds * bad_weight)), len(at), gathering + seconds, shap)


def _fitted(name: str, task: Task, is_on_shap: bool) -> Fit:
    started, learner = time.perf_counter(), LEARNERS[name]
    shap, fitted = fit_on_shap(learner, task) if is_on_shap else (None, learner.fit(task))
    return shap, fitted, time.perf_counter() - started


def _once(context: ExecutionContext, name: str, task: Task, is_on_shap: bool) -> Fit:
    """In a large job, a fit runs on a worker, and is kept under a hash of all that it read."""
    if not context.is_in_use:
        return _fitted(name, task, is_on_shap)
    identity = fingerprint(name, is_on_shap, replace(task, is_past_deadline=bool))
    if (fit := context.scratch.recall(identity)) is None:
        fit = context.workers.call(partial(_fitted, name, task, is_on_shap))
        if not task.is_past_deadline():
            context.scratch.keep(identity, fit)
    return cast(Fit, fit)


def constraints(problem: Problem, prepared: Prepared, rows: np.ndarray) -> np.ndarray | None:
    columns = prepared.columns
    return np.array([problem.monotone.get(columns[row], 0) for row in rows]) if problem.monotone else None


def _data(
    values: np.ndarray, rows: np.ndarray, at: np.ndarray, y: np.ndarray, weight: np.ndarray, bad_weight: float
) -> Data:
    weight = weight * np.where(y, bad_weight, 1)
    return Data(
        (values[rows] if len(at) == values.shape[1] else values[rows].take(at, axis=1)).T, y, weight / weight.mean()
    )


def view_of(prepared: Prepared, candidate: Candidate, seed: int) -> np.ndarray:
    """The rows of the prepared values that a candidate reads."""
    if candidate.learner == "scorecard":
        return prepared.binned
    rows = prepared.ranked[: max(1, round(len(prepared.ranked) * candidate.top))]
    is_kept = np.random.default_rng(seed).random(len(rows)) < candidate.subset
    is_kept[:2] = True
    ordered = sum(count * width for count, width in prepared.sequences) * LEARNERS[candidate.learner].reads_sequences
    last = np.arange(len(prepared.values) - ordered, len(prepared.values))
    return np.concatenate([rows[is_kept], np.setdiff1d(prepared.required, rows[is_kept]), last])


def _stratified_draws(y: np.ndarray, column: np.ndarray, seed: int) -> np.ndarray:
    """Bootstrap weights that keep the total of each class within each fifth of a column."""
    filled = np.nan_to_num(column)
    stratum = 2 * np.searchsorted(np.quantile(filled, [0.2, 0.4, 0.6, 0.8]), filled) + y
    draws = np.random.default_rng(seed).gamma(2, size=len(y))
    return np.asarray(draws * np.bincount(stratum)[stratum] / np.bincount(stratum, draws)[stratum])
