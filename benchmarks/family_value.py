"""What each feature family adds to out-of-fold AUROC, on a folder of tasks that each hold a spec.toml.

    python benchmarks/family_value.py TASKS [TASK ...]

A default family is switched off and any other is switched on, one at a time, with two learners and fixed work.
A gain is the AUROC with the family less that without; its time is the same ratio for the seconds of all fits.
"""

import argparse
import contextlib
import time
import tomllib
from pathlib import Path

import obligor
from obligor.features.families import FAMILIES


def folds_auroc(task, features):
    spec = tomllib.loads((task / "spec.toml").read_text())
    spec |= {"features": features, "validation": {"holdout": 0}, "model": {"refit": False}}
    started = time.perf_counter()
    with contextlib.chdir(task):
        model = obligor.fit(spec, budget="30s", work=2)
    return model.summary["headline"]["auroc"], time.perf_counter() - started


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*")
    args = parser.parse_args()
    tasks = [args.folder / name for name in args.names] or sorted(p.parent for p in args.folder.glob("*/spec.toml"))
    has_tables = {task: "[tables." in (task / "spec.toml").read_text() for task in tasks}
    folds_auroc(tasks[0], {})  # So that imports are not timed.
    usual = {task: folds_auroc(task, {}) for task in tasks}
    print("| Family | Default |", " | ".join(task.name for task in tasks), "| Mean | Time |")
    print("|---|---|" + "---:|" * (len(tasks) + 2))
    print("| (AUROC of the defaults) | |", " | ".join(f"{usual[task][0]:.4f}" for task in tasks), "| | |")
    for name, family in list(FAMILIES.items())[1:]:
        gains, seconds = {}, [0.0, 0.0]
        for task in tasks:
            if has_tables[task] or family.for_cases or not family.for_history:
                other = folds_auroc(task, {"without" if family.is_default else "add": [name]})
                on, off = (usual[task], other) if family.is_default else (other, usual[task])
                gains[task], seconds = on[0] - off[0], [seconds[0] + on[1], seconds[1] + off[1]]
        cells = " | ".join(f"{gains[task]:+.4f}" if gains.get(task) else "" for task in tasks)
        mean = sum(gains.values()) / len(tasks)
        print(
            f"| `{name}` | {'on' if family.is_default else 'off'} | {cells} | {mean:+.4f} | "
            f"{seconds[0] / seconds[1]:.2f}x |",
            flush=True,
        )


if __name__ == "__main__":
    main()
