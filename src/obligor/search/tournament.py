"""Try candidates in the folds for as long as there is time to refit the blend that they would give."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from obligor.execution.budget import Budget, Deadline
from obligor.execution.limits import CORES
from obligor.execution.progress import notice, step
from obligor.execution.threads import share_cores
from obligor.learners import LEARNERS
from obligor.search.blending import MOST_MEMBERS, Weights, blend
from obligor.search.distillation import STUDENT, distil, distilling_seconds
from obligor.search.members import Trained, Trial, affordable, train
from obligor.search.portfolio import Candidate, reseeded
from obligor.search.preparation import Prepared, prepare
from obligor.search.problem import Problem
from obligor.search.tuning import Tuner
from obligor.validation.folds import Fold
from obligor.validation.metrics import Outcomes, auroc

_HOPELESS = 0.25  # A candidate that loses this share of the best one's Gini in its first folds is dropped.
_MOST_TRIALS = 60
_LEAST_ALLOWANCE = 0.25  # Seconds for one fit, below which a network is not worth starting.
_UNASKED_SECONDS = 30.0  # What must be spare for the default portfolio to start one.
_CLOSING_CASES = 15_000  # Explaining a sample for the report costs a network about as much as scoring this many.


@dataclass
class Tournament:
    problem: Problem
    folds: list[Fold]
    budget: Budget
    refits: list[np.ndarray]
    """The sets of cases that the chosen members will be refitted on."""
    reserve: float
    """Seconds to leave for what follows the refits."""
    prepared: list[Prepared] = field(default_factory=list)
    trials: list[Trial] = field(default_factory=list)
    was_hurried: bool = False
    """Whether the clock cut short something that was kept, so that the run cannot be repeated exactly."""
    student: Trial | None = None
    """Where the blend is distilled: each fold's imitation of its own blend."""

    def __post_init__(self) -> None:
        self.folds = sorted(self.folds, key=lambda fold: -len(fold.train))
        self.cases = np.concatenate([fold.valid for fold in self.folds])
        self._valid: list[np.ndarray] = []
        self.preparing = 0.0
        self._leaders: list[Trial] = []

    @property
    def outcomes(self) -> Outcomes:
        return self.problem.outcomes[self.cases]

    @property
    def finishers(self) -> list[Trial]:
        return [trial for trial in self.trials if not trial.is_dropped]

    def prepare(self) -> None:
        step(f"Selecting features in {len(self.folds)} folds")
        trains = [fold.train for fold in self.folds]
        self.prepared = prepare(self.problem, trains, Deadline(self.budget, self.reserve))
        started = time.perf_counter()
        self._valid = share_cores(
            lambda at, _: self.prepared[at].encode(self.problem, self.folds[at].valid), range(len(trains))
        )
        seconds = self.prepared[0].seconds + (time.perf_counter() - started) / 2
        rows = [min(len(cases), 2 * self.problem.most_rows) for cases in [trains[0], *self.refits]]
        self.preparing = seconds * max(rows[1:], default=0) / rows[0]

    def run(self, portfolio: list[Candidate], work: int | None) -> None:
        """Stop after `work` candidates if that is given, and otherwise when the next would not fit the budget."""
        waiting = [candidate for candidate in portfolio if LEARNERS[candidate.learner].is_neural]
        try:
            for candidate in self._candidates(portfolio):
                if len(self.trials) == (work or _MOST_TRIALS):
                    break
                if candidate in waiting:
                    allowance = self._first_allowance(candidate, len(waiting))
                    waiting.remove(candidate)
                    if self.trials and allowance < _LEAST_ALLOWANCE:
                        continue
                elif self.trials and not self._has_time_for(candidate):
                    break
                else:
                    allowance = self._allowance(candidate, 1)
                best = f", best so far {max(trial.merit for trial in self.finishers):.4f}" if self.trials else ""
                step(f"Trying {candidate.name} (candidate {len(self.trials) + 1}{best})")
                if (trial := self._try(candidate, allowance)) is None:
                    break
                self.trials.append(trial)
                if not trial.is_dropped:
                    self._leaders = [*self._leaders, trial]
        except KeyboardInterrupt:
            self.budget.is_interrupted = True
            if not self.trials:
                raise
            notice("Interrupted. Keeping the best model so far; press Ctrl-C again to give up.")

    def _candidates(self, portfolio: list[Candidate]) -> Iterator[Candidate]:
        yield from portfolio
        tunable = [candidate for candidate in portfolio if candidate.learner in ("lightgbm", "lightgbm_extra")]
        tuner = tunable and Tuner(
            tunable[0], self.problem.seed, may_be_extra=any(c.learner == "lightgbm_extra" for c in tunable)
        )
        for number in range(2, _MOST_TRIALS):
            if tuner:
                yield tuner.ask()
                tuner.tell(self.trials[-1].merit)
            random = [t for t in self.finishers if t.candidate in portfolio and LEARNERS[t.candidate.learner].is_random]
            if random and (not tuner or number % 3 == 0):
                yield reseeded(max(random, key=lambda trial: trial.merit).candidate, number)

    def refit_seconds(self, trials: list[Trial]) -> float:
        """How long it would take to refit these on all the `refits`."""
        jobs = [
            trial.seconds_for(affordable(self.problem, trial.candidate, cases))
            for trial in trials
            for cases in self.refits
        ]
        return max(sum(jobs) / min(CORES, len(self.folds)), max(jobs, default=0) * 0.8)

    def _needed_after(self) -> float:
        if len(self._leaders) > MOST_MEMBERS:
            self._leaders = sorted(self._leaders, key=lambda trial: -trial.merit)[: MOST_MEMBERS - 1]
        blending = 0.07 * min(len(self.trials) + 1, 12) * min(len(self.cases) / 16_000, 1.3)
        return (
            self.reserve + blending + self.preparing + self.refit_seconds(self._leaders) + self._closing(self._leaders)
        )

    def _closing(self, members: list[Trial]) -> float:
        """What these members add to the usual `reserve`: distilling them, or else scoring with their networks."""
        if self.problem.spec.model.distil:
            teaching = sum(trial.scoring for trial in members)
            folds = sum(distilling_seconds(len(fold.train), teaching) for fold in self.folds) * (not self.student)
            return folds / CORES + sum(distilling_seconds(len(cases), 2 * teaching) for cases in self.refits)
        # Unless a refit is measured, the models of all the folds score the hold-out.
        bags = 1 if any(len(cases) < len(self.problem.y) for cases in self.refits) else len(self.folds)
        cases = _CLOSING_CASES + bags * len(self.problem.y) * self.problem.spec.validation.holdout
        return cases * sum(trial.scoring for trial in members if trial.is_neural)

    def _first_allowance(self, candidate: Candidate, waiting: int) -> float:
        if self.problem.spec.model.learners is None:  # Nobody named it, so PyTorch is still to be imported.
            if self.budget.left < self._needed_after() + _UNASKED_SECONDS:
                return 0.0
            LEARNERS[candidate.learner].warm_up()
        return self._allowance(candidate, waiting)

    def _allowance(self, candidate: Candidate, waiting: int) -> float:
        """The seconds for each fit of a network that leave time for its other fits, and for the networks waiting.

        A network could use any amount of time, and is of use wherever it stops.
        """
        if not LEARNERS[candidate.learner].is_neural:
            return np.inf
        rows = [affordable(self.problem, candidate, cases) for cases in [self.folds[0].train, *self.refits]]
        turns = np.ceil(len(self.folds) / CORES) + sum(0.8 * (each / rows[0]) ** 1.2 for each in rows[1:])
        spare = self.budget.left - self._needed_after()
        # The rest is for what a fit cannot cut short: scaling, SHAP values, and scoring the fold.
        share = float(0.7 * spare / turns / waiting)
        # Where time is too short for them all, a few that have learned something are better than many that have not.
        return max(share, min(2 * _LEAST_ALLOWANCE, share * waiting))

    def _has_time_for(self, candidate: Candidate) -> bool:
        like = [t for t in self.finishers if t.candidate.learner == candidate.learner]
        like = like or [t for t in self.finishers if not t.is_neural] or self.finishers
        scale = (
            candidate.cost * float(np.mean([trial.seconds / trial.candidate.cost for trial in like])) / like[0].seconds
        )
        expected = scale * (like[0].seconds / min(CORES, len(self.folds)) + self.refit_seconds(like[:1]) / 2)
        return self.budget.left > self._needed_after() + expected

    def _try(self, candidate: Candidate, allowance: float) -> Trial | None:
        """None if time ran out. Only the first candidate is kept even then, as there must be a model."""
        trial, is_past_deadline = Trial(candidate), Deadline(self.budget, self._needed_after())

        def one(at: int, threads: int) -> tuple[Trained, np.ndarray]:
            valid = self.folds[at].valid, self._valid[at]
            must_stop = replace(is_past_deadline, until=time.perf_counter() + allowance)
            fit = train(
                self.problem, self.prepared[at], candidate, threads=threads, is_past_deadline=must_stop, valid=valid
            )
            if time.perf_counter() > must_stop.until:
                self.was_hurried = True
            started, scores = time.perf_counter(), fit.log_odds(valid[1])
            trial.scoring = (time.perf_counter() - started) / max(len(scores), 1000)
            fit.seconds = fit.seconds * threads**0.5 if len(self.folds) > 1 else fit.seconds
            fit.seconds += time.perf_counter() - started
            return fit, scores

        # Two folds are enough to spot a hopeless candidate. An odd one out would leave a core idle.
        first = 2 if len(self.folds) % 2 == 0 and CORES <= 2 else len(self.folds)
        for wave in (range(first), range(first, len(self.folds))):
            for fit, scores in share_cores(one, wave):
                trial.fits.append(fit)
                trial.scores.append(scores)
            if self.trials and is_past_deadline():
                return None
            self.was_hurried |= is_past_deadline()
            outcomes = self.outcomes[np.arange(len(trial.log_odds))]
            trial.merit = self.problem.metric(outcomes, trial.log_odds)
            if len(trial.fits) == len(self.folds):
                break
            if self._is_hopeless(trial, outcomes):
                trial.is_dropped = True
                break
        return trial

    def _is_hopeless(self, trial: Trial, outcomes: Outcomes) -> bool:
        if not self.finishers or outcomes.y.sum() < 100:
            return False
        leader = max(self.finishers, key=lambda each: each.merit)
        best, own = (auroc(outcomes.y, each.log_odds[: len(outcomes.y)]) - 0.5 for each in (leader, trial))
        return best > 0.05 and own < (1 - _HOPELESS) * best

    def weigh(self) -> Weights:
        step("Blending")
        scores, rules = np.stack([trial.log_odds for trial in self.finishers]), self.problem.spec.model
        fold = np.repeat(np.arange(len(self.folds)), [len(each.valid) for each in self.folds])
        weights = blend(scores, self.outcomes, fold, self.problem.metric, rules.blend, self.problem.seed)
        if rules.distil:
            self.student = self._distil(weights)
        self.reserve += self._closing([trial for trial, _ in self.chosen(weights)])
        return weights

    def chosen(self, weights: Weights) -> list[tuple[Trial, float]]:
        return [(trial, float(scale)) for trial, scale in zip(self.finishers, weights.scale, strict=True) if scale]

    def _distil(self, weights: Weights) -> Trial:
        step("Distilling the blend")

        def one(at: int, threads: int) -> Trained:
            teachers = [(trial.fits[at], scale) for trial, scale in self.chosen(weights)]
            return distil(self.problem, self.prepared[at], teachers, weights.intercept, threads)

        fits = share_cores(one, range(len(self.folds)))
        return Trial(STUDENT, fits, [fit.log_odds(values) for fit, values in zip(fits, self._valid, strict=True)])
