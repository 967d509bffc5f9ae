"""What each network scores, and what it adds to a blend, on a folder of tasks that each hold a spec.toml.

    python benchmarks/neural_value.py TASKS [TASK ...] [--learners tabm,gru]

The work is fixed, so a busy machine changes only the seconds. Each network is set beside the first six candidates of
the default portfolio, on the same folds and features. The correlation is of out-of-fold log-odds, with the best
booster's. A gain is the change in the blend's AUROC when the network is offered to it. The seconds are the sum over
the folds' fits.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np

from obligor.cases.sample import load_sample
from obligor.execution.budget import Budget
from obligor.execution.context import GB, ExecutionContext
from obligor.execution.limits import CORES
from obligor.learners import LEARNERS
from obligor.search.assembly import from_folds
from obligor.search.portfolio import Shape, portfolio
from obligor.search.tournament import Tournament
from obligor.spec import load_spec
from obligor.training.setup import make_problem, make_split, population
from obligor.training.sizing import Sizing
from obligor.validation.metrics import auroc

TASKS = ["taiwan", "home_credit", "card_behaviour"]
NETWORKS = [name for name, learner in LEARNERS.items() if learner.is_neural]
BOOSTERS = ("lightgbm", "lightgbm_extra", "catboost")
USUAL = 6
SECONDS = 4 + 116 / (CORES / 2) ** 0.7  # On any machine, the sizes that two cores get from 120 s.


def contest(task, networks):
    """The tournament after the usual candidates and the networks have had their turn, and the hold-out."""
    spec = load_spec(task / "spec.toml")
    sample = load_sample(spec.model_copy(update={"model": spec.model.model_copy(update={"learners": networks})}))
    sizing, people = Sizing(SECONDS, len(sample.y), int(sample.y.sum()), 8 * GB), population(sample)
    parts = make_split(sample, people, sizing, 0)
    problem, _ = make_problem(sample, people, parts, sizing, 0, None, ExecutionContext())
    tournament = Tournament(problem, parts.folds, Budget(SECONDS, is_binding=False), [], 0.0)
    tournament.prepare()
    train = tournament.folds[0].train
    rows, features = min(len(train), problem.most_rows), len(tournament.prepared[0].ranked)
    bads = min(sizing.bads * len(train) // len(sample.y), rows // 3)
    shape = Shape(rows, bads, features, parts.is_out_of_time, sizing.pace(len(problem.candidates)))
    candidates = [*portfolio(shape, None, monotone=False)[:USUAL], *portfolio(shape, networks, monotone=False)]
    for name in networks:
        LEARNERS[name].warm_up()
    tournament.run(candidates, len(candidates))
    return tournament, parts.holdout


def blended(tournament, trials, holdout):
    """The AUROC of these trials' blend, in the folds and on the hold-out."""
    problem, own = tournament.problem, replace(tournament, trials=trials)
    weights = own.weigh()
    blend = from_folds(own, weights)
    in_folds = weights.scale @ np.stack([trial.log_odds for trial in trials])
    held_out = blend.log_odds(problem.store.matrix(blend.inputs, holdout))
    return np.array([auroc(own.outcomes.y, in_folds), auroc(problem.y[holdout], held_out)])


def table(task, networks):
    tournament, holdout = contest(task, networks)
    usual = [trial for trial in tournament.finishers if not trial.is_neural]
    booster = max((trial for trial in usual if trial.candidate.learner in BOOSTERS), key=lambda trial: trial.merit)
    base = blended(tournament, usual, holdout)
    yield f"| `{task.name}` | blend of the usual six | {base[0]:.4f} | {base[1]:.4f} | | | | |"
    for trial in [tournament.trials[0], *tournament.trials[USUAL:]]:
        if trial.is_dropped:
            yield f"| | `{trial.candidate.name}`, dropped after two folds | {trial.merit:.4f} | | | | | |"
            continue
        alone, correlation = blended(tournament, [trial], holdout), np.corrcoef(trial.log_odds, booster.log_odds)[0, 1]
        gains = blended(tournament, [*usual, trial], holdout) - base if trial.is_neural else []
        cells = [f"{alone[0]:.4f}", f"{alone[1]:.4f}", f"{trial.seconds:.1f}", f"{correlation:.3f}"]
        cells += [f"{gain:+.4f}" for gain in gains] or ["", ""]
        yield f"| | `{trial.candidate.name}` | {' | '.join(cells)} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", default=TASKS)
    parser.add_argument("--learners", type=lambda text: text.split(","), default=NETWORKS)
    args = parser.parse_args()
    if unknown := set(args.learners) - set(NETWORKS):
        parser.error(f"{', '.join(sorted(unknown))} is not among the networks: {', '.join(NETWORKS)}")
    print("| Task | Model | Folds | Hold-out | Seconds | Correlation | Gain, folds | Gain, hold-out |")
    print("|---|---|" + "---:|" * 6)
    for name in args.names:
        for line in table(args.folder / name, args.learners):
            print(line, flush=True)


if __name__ == "__main__":
    main()
