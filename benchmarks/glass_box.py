"""The glass box beside InterpretML's EBM, on the same features. It needs `pip install interpret-core`.

python benchmarks/glass_box.py TASKS [NAME ...] [--bags 14]

Each task's folder has spec.toml, train.*, test.* and answers.parquet. The features are those that a quick LightGBM
fit keeps. Obligor's seconds are for its whole fit, with the folds, the bags and the report. The EBM's are for one fit
on all cores, with five pairs and otherwise its defaults. That takes minutes, which fewer --bags shorten.
"""

import argparse
import time
from pathlib import Path

import polars as pl
from interpret.glassbox import ExplainableBoostingClassifier
from sklearn.metrics import roc_auc_score

import obligor


def flat_tables(task):
    """The training cases with their labels, and the test cases. Free text is left out, as neither can bin it."""
    chooser = obligor.fit(task / "spec.toml", budget="30s", work=1)
    train, test = (
        obligor.build_features(chooser, next(task.glob(f"{part}.*"))).select(pl.col(name) for name in chooser.features)
        for part in ("train", "test")
    )
    kept = [each.name for each in train if each.dtype.is_numeric() or each.n_unique() <= 200]
    train, test = (
        each[kept].rename({name: f"x{at}" for at, name in enumerate(kept)}).cast({pl.Enum: pl.String})
        for each in (train, test)
    )
    return train.with_columns(bad=chooser.training_cases["label"]).drop_nulls("bad"), test


def glass_box(train, test):
    cases = {"source": train, "target": "bad", "trust": ["x*"], "keep": ["x*"]}
    spec, started = {"cases": cases, "features": {"families": ["columns"]}}, time.perf_counter()
    model = obligor.fit(spec, budget="30s", work=1, learners=["gam"])
    seconds, card = time.perf_counter() - started, model.manifest.scorecard
    scores = model.predict(test, allow_stale=["cases"])["probability"]
    return scores, seconds, len(card.characteristics) + len(card.pairs)


def ebm(train, test, bags):
    started = time.perf_counter()
    model = ExplainableBoostingClassifier(interactions=5, outer_bags=bags, n_jobs=-1)
    model.fit(train.drop("bad").to_pandas(), train["bad"].to_numpy())
    seconds = time.perf_counter() - started
    return model.predict_proba(test.to_pandas())[:, 1], seconds, len(model.term_features_)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--bags", type=int, default=14, help="The outer bags of the EBM.")
    args = parser.parse_args()
    print("| Task | Features | `gam` AUROC | Seconds | Tables | EBM AUROC | Seconds | Tables |")
    print("|---|" + "---:|" * 7)
    for name in args.names or sorted(path.parent.name for path in args.folder.glob("*/spec.toml")):
        train, test = flat_tables(args.folder / name)
        answers, cells = pl.read_parquet(args.folder / name / "answers.parquet")["answer"], [str(test.width)]
        for scores, seconds, tables in (glass_box(train, test), ebm(train, test, args.bags)):
            cells += [f"{roc_auc_score(answers, scores):.4f}", f"{seconds:.0f}", str(tables)]
        print(f"| `{name}` | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
