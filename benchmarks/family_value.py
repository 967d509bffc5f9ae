"""What each feature family adds to out-of-fold AUROC, on a folder of tasks that each hold a spec.toml.

    python benchmarks/family_value.py TASKS [TASK ...]

Each family is added alone to `columns` and `aggregates`, with two learners and fixed work. A gain is the change in
out-of-fold AUROC; the cost is the ratio of the fits' processor time with the family and without.
"""

import argparse
import contextlib
import time
import tomllib
from pathlib import Path

import obligor
from obligor.features.families import FAMILIES

BASE = ["columns", "aggregates"]


def folds_auroc(task, families):
    spec = tomllib.loads((task / "spec.toml").read_text())
    spec |= {"features": {"families": families}, "validation": {"holdout": 0}, "model": {"refit": False}}
    started = time.process_time()
    with contextlib.chdir(task):
        model = obligor.fit(spec, budget="30s", work=2)
    return model.summary["headline"]["auroc"], time.process_time() - started


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*")
    args = parser.parse_args()
    tasks = [args.folder / name for name in args.names] or sorted(p.parent for p in args.folder.glob("*/spec.toml"))
    has_tables = {task: "[tables." in (task / "spec.toml").read_text() for task in tasks}
    folds_auroc(tasks[0], BASE)  # So that imports are not timed.
    base = {task: folds_auroc(task, BASE) for task in tasks}
    print("| Family |", " | ".join(task.name for task in tasks), "| Mean | Cost |")
    print("|---|" + "---:|" * (len(tasks) + 2))
    print("| `columns` and `aggregates` |", " | ".join(f"{base[task][0]:.4f}" for task in tasks), "| | |")
    for name, family in FAMILIES.items():
        if name not in BASE:
            apt = [task for task in tasks if has_tables[task] or family.for_cases or not family.for_history]
            added = base | {task: folds_auroc(task, [*BASE, name]) for task in apt}
            gains = [added[task][0] - base[task][0] for task in tasks]
            cells = " | ".join(f"{gain:+.4f}" if gain else "" for gain in gains)
            cost = sum(run[1] for run in added.values()) / sum(run[1] for run in base.values())
            print(f"| `{name}` | {cells} | {sum(gains) / len(gains):+.4f} | {cost:.2f}x |", flush=True)


if __name__ == "__main__":
    main()
