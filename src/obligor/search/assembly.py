"""Put the chosen members together as a blend that can score: from the folds' own fits, or refitted."""

import numpy as np

from obligor.execution.progress import step
from obligor.execution.threads import share_cores
from obligor.model.blend import Bag, Blend
from obligor.search.blending import Weights
from obligor.search.members import Trained, Trial, affordable, train
from obligor.search.portfolio import reseeded
from obligor.search.preparation import Prepared, prepare
from obligor.search.tournament import Tournament

Part = tuple[Prepared, list[tuple[Trained, float]]]


def chosen(tournament: Tournament, weights: Weights) -> list[tuple[Trial, float]]:
    return [(trial, float(scale)) for trial, scale in zip(tournament.finishers, weights.scale, strict=True) if scale]


def _blend(parts: list[Part], intercept: float) -> Blend:
    bags = []
    for prepared, fits in parts:
        members = [fit.member(prepared, weight) for fit, weight in fits]
        used = {name for member in members for name in member.columns}
        bags.append(Bag(encoders=[e for e in prepared.encoders if used.intersection(e.outputs)], members=members))
    return Blend(bags=bags, intercept=intercept + sum(fit.offset * weight for _, fits in parts for fit, weight in fits))


def from_folds(tournament: Tournament, weights: Weights) -> Blend:
    """The average of the folds' models, each counting by its training cases."""
    sizes = np.array([len(fold.train) for fold in tournament.folds], float) ** 2
    parts = [
        (prepared, [(trial.fits[at], scale * share) for trial, scale in chosen(tournament, weights)])
        for at, (prepared, share) in enumerate(zip(tournament.prepared, (sizes / sizes.sum()).tolist(), strict=True))
    ]
    return _blend(parts, weights.intercept)


def refitted(tournament: Tournament, weights: Weights, copies: int) -> tuple[list[Blend], dict[str, str], bool]:
    """A blend for each of the tournament's `refits`, the last with `copies` seeds of each member that has any chance in it.

    Also gives the features that the last one dropped, and whether every fit ran to its end.
    """
    problem, budget = tournament.problem, tournament.budget
    step("Refitting the chosen members")

    def is_late() -> bool:
        return budget.left < tournament.reserve - 0.06 * budget.seconds

    prepared = share_cores(lambda cases, threads: prepare(problem, cases, threads, is_late), tournament.refits)
    jobs = []
    for at, cases in enumerate(tournament.refits):
        for trial, scale in chosen(tournament, weights):
            count = copies if at == len(prepared) - 1 and trial.candidate.learner not in ("logistic", "svm") else 1
            rows = affordable(problem, trial.candidate, cases)
            jobs += [(copy, -trial.seconds_for(rows), at, trial, trial.size_for(rows), scale) for copy in range(count)]

    def one(job: tuple[int, float, int, Trial, float, float], threads: int) -> Trained | None:
        copy, _, at, trial, size, _ = job
        if is_late():
            return None
        candidate = reseeded(trial.candidate, -copy) if copy else trial.candidate
        fit = train(problem, prepared[at], candidate, threads=threads, is_late=is_late, size=size)
        return None if is_late() else fit

    jobs.sort(key=lambda job: job[:2])
    fits = share_cores(one, jobs)
    blends = []
    for at, own in enumerate(prepared):
        parts: list[Part] = [(own, []), (tournament.prepared[0], [])]
        for trial, scale in chosen(tournament, weights):
            done = [fit for job, fit in zip(jobs, fits, strict=True) if fit and job[2] == at and job[3] is trial]
            # A member that time cut short is replaced by its largest fold's fit.
            parts[not done][1].extend([(fit, scale / len(done)) for fit in done] or [(trial.fits[0], scale)])
        blends.append(_blend([part for part in parts if part[1]], weights.intercept))
    return blends, prepared[-1].dropped, all(fits)
