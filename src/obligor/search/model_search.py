"""A search that can stop at any time.

Each candidate is validated, and if it earns a place it is fitted in every bag at once. So from the first candidate on
there is a whole model of all the cases, and each later one can only be added to it.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from obligor.encoders.sequences import LatestRows
from obligor.execution.budget import now
from obligor.execution.limits import CORES
from obligor.execution.progress import notice, step
from obligor.execution.threads import share_cores
from obligor.learners import LEARNERS
from obligor.model.blend import Blend
from obligor.model.calibration import calibrate
from obligor.model.scorecard import Scorecard
from obligor.search.ageing import ageing
from obligor.search.blending import MOST_MEMBERS, blend, earns_place
from obligor.search.challenger import glass_box
from obligor.search.characteristics import card_of
from obligor.search.design import Design
from obligor.search.distillation import STUDENT, distil, distilling_seconds
from obligor.search.members import Trained, Trial, affordable, train
from obligor.search.planner import BudgetPlanner, Work, turns
from obligor.search.portfolio import Candidate, Shape, portfolio
from obligor.search.preparation import Prepared, prepare
from obligor.search.problem import Problem
from obligor.search.result import Chosen, Entry, SearchResult, blend_of, out_of_bag, unseen_log_odds
from obligor.validation.folds import Fold, Split
from obligor.validation.metrics import auroc

_HOPELESS = 0.25  # A candidate that loses this share of the best one's Gini in its first folds is dropped.
_MOST_SEEDS, _MOST_FITS = 3, 32  # Each saved fit slows every request, so spare time adds seeds only to a small model.
_CLOSING_CASES = 2000  # Checking and explaining a sample for the report costs about as much as scoring this many.
_TREE_SECONDS = 2e-4  # To load one tree from its saved form, and explain a sample by it.


@dataclass
class ModelSearch:
    problem: Problem
    split: Split
    design: Design
    planner: BudgetPlanner
    _prepared: dict[Fold, Prepared] = field(default_factory=dict)
    _trials: list[Trial] = field(default_factory=list)
    _members: list[Trial] = field(default_factory=list)
    """The trials that are fitted in every bag."""
    _is_exact: bool = True

    def __post_init__(self) -> None:
        self._folds = self.design.validation
        self._cases = np.concatenate([fold.valid for fold in self._folds])
        self._targets = self.problem.targets[self._cases]
        self._fold_of = np.repeat(np.arange(len(self._folds)), [len(fold.valid) for fold in self._folds])

    def run(self, work: Work | None) -> SearchResult:
        """Do the `work` that is given, or else as much as the budget allows."""
        problem, planner, folds = self.problem, self.planner, [*self._folds, *self.design.refits]
        step(f"Selecting features in {len(folds)} folds and bags")
        deadline = planner.deadline(0.6 * planner.spare)
        self._prepared = prepare(problem, folds, self.design.bags, deadline)
        self._is_exact = not deadline.has_passed
        shape = Shape.of(problem, self._prepared[self._folds[0]], planner, self.design.cases_per_customer)
        candidates = portfolio(shape, problem.spec.model)[: work.candidates if work else None]
        try:
            for number, candidate in enumerate(candidates, 1):
                if number not in (work.skipped if work else ()):
                    self._try(candidate, candidates[number:])
        except KeyboardInterrupt:
            self._keep_after_interrupt()
        tried = [number for number, each in enumerate(candidates, 1) if each in [t.candidate for t in self._trials]]
        step("Blending")
        scores = np.stack([trial.log_odds(self._folds) for trial in self._members])
        shares, scales = blend(
            scores, self._targets, self._fold_of, problem.metric, problem.spec.model.blend, problem.seed
        )
        chosen = [(trial, float(scale)) for trial, scale in zip(self._members, scales, strict=True) if scale]
        seeds = self._add_seeds([trial for trial, _ in chosen], work)
        done = Work(max(tried), seeds, tuple(number for number in range(1, max(tried)) if number not in tried))
        return self._result(chosen, dict(zip(self._members, shares.tolist(), strict=True)), done)

    def _keep_after_interrupt(self) -> None:
        self.planner.budget.is_interrupted = True
        if not self._members:
            raise KeyboardInterrupt
        notice("Interrupted. Keeping the best model so far; press Ctrl-C again to give up.")

    def _try(self, candidate: Candidate, later: list[Candidate]) -> None:
        """A candidate that does not fit the time leaves no trace. The first is always kept."""
        planner, learner, is_first = self.planner, LEARNERS[candidate.learner], not self._members
        # A network is of use wherever it stops, so one that the user named is started if there is any time at all.
        cost = 0.5 if learner.is_neural and self.problem.spec.model.learners else candidate.cost
        if not is_first and not planner.affords(cost, learner.loading_seconds):
            return
        best = f", best so far {max(trial.cv_score for trial in self._members):.4f}" if self._members else ""
        step(f"Trying {candidate.name} (candidate {len(self._trials) + 1}{best})")
        learner.warm_up()
        started, trial, refits = now(), Trial(candidate), self.design.refits
        # A refit has no validation cases to watch, and no rounds past the best.
        ratio = 0.85 * self._size_of(refits, candidate) / self._size_of(self._folds, candidate)
        sharing = 1 + learner.is_neural * sum(LEARNERS[each.learner].is_neural for each in later)
        is_cut = self._validate(trial, 0.8 * planner.spare / sharing / (1 + ratio) / turns(len(self._folds)))
        validating = now() - started
        expected = ratio * validating + self._closing(trial)
        if is_first or (len(trial.fits) == len(self._folds) and self._earns_place(trial)):
            if not is_first and expected > planner.at_most:
                return
            seconds = planner.at_most / (turns(len(refits) or 1) if is_first else 1)
            if self._fit(trial, refits, seconds, each=is_first):
                if not is_first:
                    return
                is_cut = True
            self._members.append(trial)
            planner.closing += self._closing(trial)
        if not learner.is_neural or is_first:
            planner.record(candidate.cost, now() - started if trial in self._members else validating + expected)
        self._trials.append(trial)
        self._is_exact &= not is_cut

    def _size_of(self, folds: list[Fold], candidate: Candidate) -> float:
        """What fitting in these folds costs, in no particular unit."""
        rows = [
            affordable(self.problem, candidate, fold.train) ** 1.2 + 0.15 * len(fold.valid) ** 1.2 for fold in folds
        ]
        return max(sum(rows) / CORES, 0.7 * max(rows, default=0))

    def _closing(self, trial: Trial) -> float:
        """The seconds that a member adds to the end of the fit."""
        if self.problem.spec.model.distil:
            rounds = sum(
                distilling_seconds(len(fold.train), trial.scoring, not self._members) for fold in self._prepared
            )
            return rounds / CORES
        learner, bags = LEARNERS[trial.candidate.learner], len(self.design.shipped)
        scored = len(self.split.holdout) * len(self.design.backtest) / CORES
        scored += bags * _CLOSING_CASES * (5 if learner.is_neural else 2)
        return (
            trial.scoring * scored
            + bags * trial.fits[self._folds[0]][0].fitted.size * _TREE_SECONDS * learner.is_boosted
        )

    def _validate(self, trial: Trial, seconds: float) -> bool:
        """Fit in the validation folds, for at most these seconds in each. Returns whether that cut a fit short."""
        # Two folds are enough to spot a hopeless candidate. An odd one out would leave a core idle.
        first, is_cut = 2 if len(self._folds) % 2 == 0 and CORES <= 2 else len(self._folds), False
        for folds in filter(None, (self._folds[:first], self._folds[first:])):
            is_cut |= self._fit(trial, folds, seconds, each=True)
            log_odds = trial.log_odds(list(trial.fits))
            targets = self._targets[: len(log_odds)]
            trial.cv_score = self.problem.metric(targets, log_odds)
            if self._members and targets.rarer >= 100:
                best = max(auroc(targets.y, each.log_odds(list(trial.fits))) for each in self._members) - 0.5
                if best > 0.05 and auroc(targets.y, log_odds) - 0.5 < (1 - _HOPELESS) * best:
                    break
        return is_cut

    def _earns_place(self, trial: Trial) -> bool:
        if trial.candidate.is_starter or self.problem.spec.model.learners:
            return True
        others = np.stack([each.log_odds(self._folds) for each in self._members])
        return earns_place(
            trial.log_odds(self._folds),
            others,
            self._targets,
            self._fold_of,
            self.problem.metric,
            is_full=len(others) >= MOST_MEMBERS,
        )

    def _fit(self, trial: Trial, folds: list[Fold], seconds: float, *, each: bool = False) -> bool:
        """Add one seed's fit in each of these folds. The seconds are for `each` fit or for all.

        Returns whether time cut one short. Without `each`, nothing is then added.
        """
        shared, seed = self.planner.deadline(seconds), len(trial.fits.get(folds[0], [])) if folds else 0

        def one(fold: Fold, threads: int) -> tuple[Trained, np.ndarray, bool] | None:
            deadline = self.planner.deadline(seconds) if each else shared
            if not each and deadline():
                return None
            prepared, rows = self._prepared[fold], affordable(self.problem, trial.candidate, fold.train)
            size = None if fold in self._folds else trial.size_for(rows, self._folds)
            fit = train(
                self.problem,
                prepared,
                trial.candidate,
                seed=seed,
                threads=threads,
                is_past_deadline=deadline,
                size=size,
            )
            is_cut, started = deadline.has_passed, now()
            log_odds = fit.log_odds(prepared.unseen)
            if size is None:
                trial.scoring = (now() - started) / max(len(log_odds), 1000)
            return fit, log_odds, is_cut

        done = share_cores(one, folds)
        is_cut = not all(result and not result[2] for result in done)
        for fold, result in zip(folds, done, strict=True):
            if result and (each or not is_cut):
                trial.add(fold, *result[:2])
        return is_cut

    def _add_seeds(self, members: list[Trial], work: Work | None) -> int:
        """Fit the members again in the bags under other seeds, and return how many seeds each has."""
        bags, seeds = self.design.bags, 1
        random = [trial for trial in members if LEARNERS[trial.candidate.learner].is_random]
        if not random or self.design.shipped != bags:
            return seeds
        needed = sum(fit.seconds for trial in random for fold in bags for fit in trial.fits[fold]) / CORES
        most = work.seeds if work else min(_MOST_SEEDS, _MOST_FITS // (len(bags) * len(members)))
        try:
            while seeds < most and self.planner.spare > 1.3 * needed + self.planner.closing:
                step(f"Adding seed {seeds + 1} to each member")
                if any(self._fit(trial, bags, self.planner.spare) for trial in random):
                    self._is_exact = False
                    break
                seeds += 1
        except KeyboardInterrupt:
            self._keep_after_interrupt()
            self._is_exact = False
        return seeds

    def _distil(self, chosen: Chosen, intercept: float) -> Trial:
        step("Distilling the blend")
        student = Trial(STUDENT)

        def one(fold: Fold, threads: int) -> Trained:
            teachers = [(trial.fits[fold][0], scale) for trial, scale in chosen]
            return distil(self.problem, self._prepared[fold], teachers, intercept, threads)

        for fold, fit in zip(self._prepared, share_cores(one, list(self._prepared)), strict=True):
            student.add(fold, fit, fit.log_odds(self._prepared[fold].unseen))
        return student

    def _result(self, chosen: Chosen, shares: dict[Trial, float], work: Work) -> SearchResult:
        design, notes, targets = self.design, list(self._notes()), self._targets
        slope, intercept = calibrate(unseen_log_odds(chosen, 0, self._folds), targets)
        chosen = [(trial, slope * scale) for trial, scale in chosen]
        if self.problem.spec.model.distil:
            taught = unseen_log_odds(chosen, intercept, self._folds)
            chosen, intercept = [(self._distil(chosen, intercept), 1.0)], 0.0
            teacher, student = (
                auroc(targets.y, each, targets.weight) for each in (taught, chosen[0][0].log_odds(self._folds))
            )
            notes.append(
                f"The blend was distilled into one booster. In the folds, that has an AUROC of {student:.4f} against "
                f"the blend's {teacher:.4f}. The headline and the leaderboard's first row are the booster's."
            )

        def fitted_in(folds: list[Fold], members: Chosen = chosen, level: float = intercept) -> Blend:
            return blend_of(members, level, {fold: self._prepared[fold] for fold in folds})

        leaving = {fold: self._prepared[fold] for fold in design.bags or self._folds}
        challenger: Scorecard | None
        card = next((trial for trial in self._trials if LEARNERS[trial.candidate.learner].is_card), None)
        if card and not self.problem.spec.model.is_scorecard:
            challenger = card_of(self.problem, fitted_in(self._folds[:1], [(card, 1.0)], 0.0), self._folds[0].train)
        else:
            backtest = {fold: self._prepared[fold] for fold in design.backtest}
            challenger = glass_box(self.problem, self.split, chosen, intercept, backtest, self.planner)
        return SearchResult(
            entries=[self._entry(trial, shares.get(trial, 0.0)) for trial in self._trials],
            validation_cases=self._cases,
            validation_log_odds=unseen_log_odds(chosen, intercept, self._folds),
            backtested=fitted_in(design.backtest),
            shipped=fitted_in(design.shipped),
            out_of_bag=intercept + out_of_bag(self.problem, chosen, leaving, is_averaged=design.shipped == design.bags),
            challenger=challenger,
            dropped=self._prepared[design.shipped[0]].dropped,
            ageing=ageing(self.problem, self._prepared[design.backtest[0]], self.split),
            work=work,
            is_exact=self._is_exact,
            notes=notes,
        )

    def _entry(self, trial: Trial, share: float) -> Entry:
        folds = [fold for fold in self._folds if fold in trial.fits]
        name = trial.candidate.name + " (stopped early)" * (folds != self._folds)
        seconds = sum(trial.fits[fold][0].seconds for fold in folds)
        return Entry(name, trial.candidate.learner, trial.log_odds(folds), trial.cv_score, share, seconds)

    def _notes(self) -> Iterator[str]:
        spec, tried = self.problem.spec, {trial.candidate.learner for trial in self._trials}
        untried = [name for name in spec.model.learners or [] if name not in tried and LEARNERS[name].is_neural]
        if untried and not spec.model.monotone:
            yield f"The time or the work ran out before these learners had their turn: {', '.join(untried)}."
        if any(LEARNERS[name].view == "sequences" for name in tried):
            encoders = self._prepared[self._folds[0]].encoders
            read = [f"{each.table} ({each.shape[0]} rows)" for each in encoders if isinstance(each, LatestRows)]
            yield f"The sequence learners read the flat features and {', '.join(read) or 'no history'}."
