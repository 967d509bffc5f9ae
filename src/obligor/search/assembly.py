"""Put the chosen members together as a blend that can score: from the folds' own fits, or refitted."""

from dataclasses import dataclass

import numpy as np

from obligor.execution.budget import Deadline
from obligor.execution.limits import CORES
from obligor.execution.progress import step
from obligor.execution.threads import share_cores
from obligor.learners import LEARNERS
from obligor.model.blend import Bag, Blend
from obligor.search.blending import Weights
from obligor.search.distillation import distil
from obligor.search.members import Trained, Trial, affordable, train
from obligor.search.portfolio import reseeded
from obligor.search.preparation import Prepared, prepare
from obligor.search.tournament import Tournament

Part = tuple[Prepared, list[tuple[Trained, float]]]
_MOST_COPIES = 3
_SAMPLE = 5000


def _blend(parts: list[Part], intercept: float) -> Blend:
    bags = []
    for prepared, fits in parts:
        members = [fit.member(prepared, weight) for fit, weight in fits]
        used = {name for member in members for name in member.columns}
        bags.append(Bag(encoders=[e for e in prepared.encoders if used.intersection(e.outputs)], members=members))
    return Blend(bags=bags, intercept=intercept + sum(fit.offset * weight for _, fits in parts for fit, weight in fits))


def from_folds(tournament: Tournament, weights: Weights) -> Blend:
    """The average of the folds' models, each counting by its training cases. Distilled, the largest fold's."""
    if tournament.student:
        return _blend([(tournament.prepared[0], [(tournament.student.fits[0], 1.0)])], 0.0)
    sizes = np.array([len(fold.train) for fold in tournament.folds], float) ** 2
    parts = [
        (prepared, [(trial.fits[at], scale * share) for trial, scale in tournament.chosen(weights)])
        for at, (prepared, share) in enumerate(zip(tournament.prepared, (sizes / sizes.sum()).tolist(), strict=True))
    ]
    return _blend(parts, weights.intercept)


@dataclass
class Refit:
    """The chosen members, fitted again on each of the tournament's `refits`."""

    tournament: Tournament
    weights: Weights
    copies: int = 0
    """How many seeds of each member the last set has."""

    def __post_init__(self) -> None:
        self.prepared: list[Prepared] = []
        self._fits: list[tuple[int, Trial, Trained]] = []
        self._students: dict[int, Trained] = {}
        self.is_whole = True

    @property
    def _is_late(self) -> Deadline:
        return Deadline(self.tournament.budget, self.tournament.reserve - 0.05 * self.tournament.budget.seconds)

    def run(self, copies: int | None) -> None:
        """Without a number of `copies`, time that is left goes to more seeds."""
        tournament, budget = self.tournament, self.tournament.budget
        step("Refitting the chosen members")
        self.prepared = prepare(tournament.problem, tournament.refits, self._is_late)
        members, last = [trial for trial, _ in tournament.chosen(self.weights)], len(self.prepared) - 1
        self._fits, self.copies = self._round([(at, trial) for at in range(last + 1) for trial in members]), 1
        self.is_whole = len(self._fits) == len(members) * len(self.prepared)
        random = [trial for trial in members if LEARNERS[trial.candidate.learner].is_random]
        seconds = [fit.seconds for at, trial, fit in self._fits if at == last and trial in random]
        needed = tournament.reserve + max(1.1 * sum(seconds) / CORES, max(seconds, default=0))
        while self.is_whole and random and self.copies < (copies or _MOST_COPIES) and budget.left > needed:
            if len(more := self._round([(last, trial) for trial in random])) < len(random):
                break
            self._fits, self.copies = [*self._fits, *more], self.copies + 1

    def _round(self, jobs: list[tuple[int, Trial]]) -> list[tuple[int, Trial, Trained]]:
        """The fits that ran to their end."""
        problem = self.tournament.problem

        def rows(job: tuple[int, Trial]) -> int:
            return affordable(problem, job[1].candidate, self.prepared[job[0]].train)

        def one(job: tuple[int, Trial], threads: int) -> Trained | None:
            at, trial = job
            if self._is_late():
                return None
            candidate = reseeded(trial.candidate, -self.copies) if self.copies else trial.candidate
            fit = train(
                problem,
                self.prepared[at],
                candidate,
                threads=threads,
                is_past_deadline=self._is_late,
                size=trial.size_for(rows(job)),
            )
            return None if self._is_late() else fit

        jobs = sorted(jobs, key=lambda job: -job[1].seconds_for(rows(job)))
        return [(*job, fit) for job, fit in zip(jobs, share_cores(one, jobs), strict=True) if fit]

    def training_log_odds(self) -> np.ndarray:
        """The last blend's scores for a sample of its own cases, none encoded with its own label."""
        last = len(self.prepared) - 1
        prepared, every = self.prepared[last], 1 + len(self.prepared[last].train) // _SAMPLE
        values = prepared.values[:, ::every]
        if prepared.odds != 1:  # Undo the thinning of the commoner class.
            y = self.tournament.problem.y[prepared.train[::every]]
            chance = np.where(y, 1 / prepared.odds, 1)
            values = values[:, np.random.default_rng(0).choice(len(y), _SAMPLE, p=chance / chance.sum())]
        if self.tournament.student:
            return self._student(last).log_odds(values)
        total = np.full(values.shape[1], self.weights.intercept)
        for trial, scale in self.tournament.chosen(self.weights):
            total += scale * next(fit for at, own, fit in self._fits if at == last and own is trial).log_odds(values)
        return total

    def _parts(self, at: int) -> list[Part]:
        """The refitted members, then the largest fold's fits of those that time cut short."""
        parts: list[Part] = [(self.prepared[at], []), (self.tournament.prepared[0], [])]
        for trial, scale in self.tournament.chosen(self.weights):
            done = [fit for place, own, fit in self._fits if place == at and own is trial]
            parts[not done][1].extend([(fit, scale / len(done)) for fit in done] or [(trial.fits[0], scale)])
        return parts

    def _student(self, at: int) -> Trained:
        if at not in self._students:
            prepared, teachers = self._parts(at)[0]
            self._students[at] = distil(self.tournament.problem, prepared, teachers, self.weights.intercept, CORES)
        return self._students[at]

    def blend(self, at: int) -> Blend:
        parts = self._parts(at)
        if not self.tournament.student:
            return _blend([part for part in parts if part[1]], self.weights.intercept)
        if parts[1][1]:  # Some teachers were not refitted, so the largest fold's student stands in.
            return from_folds(self.tournament, self.weights)
        return _blend([(self.prepared[at], [(self._student(at), 1.0)])], 0.0)
