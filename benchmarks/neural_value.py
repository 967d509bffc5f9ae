"""What each network adds to LightGBM, on tasks that each have a spec.toml.

python benchmarks/neural_value.py TASKS [NAME ...] [--learners tabm,gru]
"""

import argparse
from pathlib import Path

import obligor
from obligor.learners import LEARNERS
from obligor.spec import load_spec

TASKS = ["taiwan", "home_credit", "card_behaviour"]
NETWORKS = [name for name, learner in LEARNERS.items() if learner.is_neural]


def summary(task, learners):
    spec = load_spec(task / "spec.toml")
    spec = spec.model_copy(update={"model": spec.model.model_copy(update={"refit": False})})
    return obligor.fit(spec, budget="60s", work=len(learners), learners=learners).summary


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", default=TASKS)
    parser.add_argument("--learners", type=lambda text: text.split(","), default=NETWORKS)
    args = parser.parse_args()
    print("| Task | Learner | Alone, folds | Seconds | With `lightgbm`, folds | With `lightgbm`, hold-out |")
    print("|---|---|" + "---:|" * 4)
    for name in args.names:
        for learner in ["lightgbm", *args.learners]:
            found = summary(args.folder / name, list(dict.fromkeys(["lightgbm", learner])))
            board = {row["learner"] or row["model"]: row for row in found["leaderboard"]}
            cells = [f"{board[learner]['AUROC']:.4f}", f"{board[learner]['seconds']:.0f}"]
            cells += [f"{board['blend']['AUROC']:.4f}", f"{found['headline']['auroc']:.4f}"]
            print(f"| `{name}` | `{learner}` | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
