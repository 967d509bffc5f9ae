"""Fit one candidate on prepared cases, and keep what it scored in the folds."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import cast

import numpy as np

from obligor.execution.budget import now
from obligor.execution.context import ExecutionContext
from obligor.execution.workers import fingerprint
from obligor.learners import LEARNERS
from obligor.learners.protocol import Data, Fitted, Task
from obligor.learners.shap import ShapView, fit_on_shap
from obligor.model.blend import Member
from obligor.search.characteristics import card_settings
from obligor.search.portfolio import Candidate
from obligor.search.preparation import Prepared
from obligor.search.problem import Problem, runs
from obligor.validation.folds import Fold
from obligor.validation.targets import downsample

_NETWORK_CHECKS = 10_000  # Validation cases enough to stop a network, which scores them all at every check.


type Fit = tuple[ShapView | None, Fitted]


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
        if not values.shape[1]:
            return np.empty(0)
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
    """A candidate's fits, by fold and seed, and their log-odds for the cases that each fold left out."""

    candidate: Candidate
    fits: dict[Fold, list[Trained]] = field(default_factory=dict)
    cv_score: float = np.nan
    scoring: float = 0.0
    """The seconds that one of its fits takes to score one case."""
    _totals: dict[Fold, np.ndarray] = field(default_factory=dict)

    def add(self, fold: Fold, fit: Trained, log_odds: np.ndarray) -> None:
        self.fits.setdefault(fold, []).append(fit)
        self._totals[fold] = self._totals.get(fold, 0) + log_odds

    def log_odds(self, folds: list[Fold]) -> np.ndarray:
        return np.concatenate([self._totals[fold] / len(self.fits[fold]) for fold in folds])

    def size_for(self, cases: int, folds: list[Fold]) -> float:
        """The size that these folds chose, grown for this many training cases."""
        fits = [self.fits[fold][0] for fold in folds]
        learner = LEARNERS[self.candidate.learner]
        growth = 0.0 if learner.is_neural else 0.5  # An epoch grows by itself.
        sizes = np.array([fit.fitted.size * (cases / fit.cases) ** growth for fit in fits])
        size = float(np.exp(np.average(np.log(sizes), weights=[fit.cases for fit in fits])))
        # A shift in level stops a booster while its ranking still improves, and averaging the bags cancels the noise
        # that a few more rounds add.
        return max(1.2 * size, 2.5 / self.candidate.settings["learning_rate"]) if learner.is_boosted else size


def affordable(problem: Problem, candidate: Candidate, train: np.ndarray) -> int:
    return min(round(len(train) * candidate.recent), problem.most_rows)


def train(
    problem: Problem,
    prepared: Prepared,
    candidate: Candidate,
    *,
    seed: int,
    threads: int,
    is_past_deadline: Callable[[], bool],
    size: float | None,
) -> Trained:
    """Without a `size`, the prepared validation cases choose it."""
    started, learner, rules = now(), LEARNERS[candidate.learner], problem.spec.model
    # Each fold draws other rows and features, which is what makes their average better than one of them.
    seed = zlib.crc32(f"{problem.seed} {candidate.name} {seed} {prepared.valid[:1]}".encode()) % 2**31
    rows, at = view_of(prepared, candidate), np.arange(len(prepared.train))
    if candidate.recent < 1 and problem.targets.cutoff is not None:
        cutoff = problem.targets.cutoff[prepared.train]
        recent = at[cutoff >= np.quantile(cutoff, 1 - candidate.recent, method="lower")]
        at = recent if problem.targets.has_both(prepared.train[recent], 2) else at
    kept, odds = downsample(problem.y[prepared.train[at]], problem.most_rows, seed)
    at, odds = at[kept], odds * prepared.odds
    y, weight = problem.y[prepared.train[at]], prepared.weight[at]
    asked = rules.class_weight
    bad_weight = weight[y == 0].sum() / weight[y == 1].sum() if asked == "balanced" else asked
    data = _data(prepared.values, rows, at, y, weight, bad_weight)
    data.group = problem.targets.entity[prepared.train[at]]
    checks = None
    if size is None:
        most = min(problem.most_rows // 2, _NETWORK_CHECKS) if learner.is_neural else problem.most_rows // 2
        few, own_odds = downsample(problem.y[prepared.valid], most, seed)
        cases = prepared.valid[few]
        checks = _data(
            prepared.unseen, rows, few, problem.y[cases], problem.fit_weight[cases], bad_weight * odds / own_odds
        )
    # More evidence of good may never raise the risk.
    monotone = np.full(len(rows), -1) if learner.view == "bins" else constraints(problem, prepared, rows)
    task = Task(
        data,
        checks,
        size,
        candidate.settings | learner.configure(problem.spec),
        monotone,
        seed,
        threads,
        is_past_deadline,
    )
    if learner.is_card:
        bins = prepared.bins(is_fine=learner.view == "classes")
        task.settings |= card_settings(problem, list(bins.values()), len(prepared.train))
        rows = rows[: len(bins)]  # Once fitted, it reads no others.
    task.sequences = prepared.sequences if learner.view == "sequences" else ()
    if learner.can_pretrain and prepared.unlabelled is not None:
        task.unlabelled = prepared.unlabelled[rows].T
    shap, fitted = _once(
        problem.context, candidate.learner, task, learner.view == "shap" or candidate.learner in rules.shap
    )
    return Trained(candidate, fitted, rows, -float(np.log(odds * bad_weight)), len(at), now() - started, shap)


def _fitted(name: str, task: Task, is_on_shap: bool) -> Fit:
    return fit_on_shap(LEARNERS[name], task) if is_on_shap else (None, LEARNERS[name].fit(task))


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


def view_of(prepared: Prepared, candidate: Candidate) -> np.ndarray:
    """The rows of the prepared values that a candidate reads."""
    if (view := LEARNERS[candidate.learner].view) == "bins":
        return np.array(list(prepared.bins(is_fine=False)))
    rows = prepared.ranked[: candidate.most_features]
    if view == "classes":
        return np.concatenate([list(prepared.bins(is_fine=True)), rows])
    ordered = sum(count * width for count, width in prepared.sequences) * (view == "sequences")
    last = np.arange(len(prepared.values) - ordered, len(prepared.values))
    return np.concatenate([rows, np.setdiff1d(prepared.required, rows), last])
