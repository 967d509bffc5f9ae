"""Each family of history features beside its hand-written Polars form, on simulated snapshots, from frames to a matrix.

    python benchmarks/family_speed.py [--customers 20000]

Both sides start from the same frames in memory, and their results are checked to be equal.
"""

import argparse
import statistics
import time

import numpy as np
import polars as pl
from polars import col

import obligor

COLUMNS = ["a", "b", "c", "d"]
KINDS = ["card", "cash", "fee", "transfer"]
CUTOFFS = 5


def simulate(customers):
    rng, rows = np.random.default_rng(0), customers * 50
    activity = rng.lognormal(0, 0.7, customers)
    customer, seconds = rng.choice(customers, rows, p=activity / activity.sum()), rng.choice(10**8, rows, replace=False)
    events = pl.DataFrame(
        {"customer": customer, "loan": customer * 4 + rng.integers(4, size=rows), "kind": rng.choice(KINDS, rows)}
    )
    events = events.with_columns(
        *(pl.Series(name, rng.lognormal(0, 1, rows) * (rng.random(rows) < 0.8)) for name in COLUMNS),
        time=pl.Series(seconds * 10**6).cast(pl.Datetime("us")),
        ended=pl.Series((seconds + rng.integers(10**7, size=rows)) * 10**6).cast(pl.Datetime("us")),
    )
    cutoff = pl.Series(np.repeat(9 * 10**13 + 1 + np.arange(CUTOFFS) * 10**12, customers)).cast(pl.Datetime("us"))
    return pl.DataFrame(
        {"id": range(len(cutoff)), "customer": np.tile(np.arange(customers), CUTOFFS), "cutoff": cutoff}
    ), events


def each(make):
    return [expression for name in COLUMNS for expression in make(col(name))]


def grouped(*expressions, where=True):
    return lambda rows: rows.filter(where).group_by("customer").agg(e.alias(str(n)) for n, e in enumerate(expressions))


def two_stage(rows):
    loans = rows.group_by("customer", "loan").agg(
        e.alias(f"e{n}") for n, e in enumerate(each(lambda x: [x.mean(), x.max()]))
    )
    return grouped(*(e for n in range(2 * len(COLUMNS)) for e in (col(f"e{n}").mean(), col(f"e{n}").max())))(loans)


def declared(stats, windows="all", columns=COLUMNS, **more):
    return [{"columns": columns, "stats": stats.split(), "windows": windows.split(), **more}]


AGE, GAP = col("age"), -col("age").diff()
WINDOWED = [AGE <= 90, AGE <= 365, AGE > 0]
# Each family: what to declare, whether Polars needs the rows in order, and its query over one cutoff's earlier rows.
FAMILIES = {
    "aggregates": (
        declared("mean max std", "90d 365d all"),
        False,
        grouped(*each(lambda x: [getattr(x.filter(w), s)() for s in ("mean", "max", "std") for w in WINDOWED])),
    ),
    "recent_rows": (
        declared("mean max", "last3 last10"),
        True,
        grouped(*each(lambda x: [getattr(x.tail(k), s)() for s in ("mean", "max") for k in (3, 10)])),
    ),
    "latest_rows": (
        [{"columns": COLUMNS, "pick": 3}],
        True,
        grouped(*(col(name).get(-k, null_on_oob=True) for k in (1, 2, 3) for name in COLUMNS)),
    ),
    "distribution": (
        declared("median q05 q95 skew range"),
        False,
        grouped(
            *each(
                lambda x: [
                    x.median(),
                    x.quantile(0.05, "linear"),
                    x.quantile(0.95, "linear"),
                    x.skew(),
                    x.max() - x.min(),
                ]
            )
        ),
    ),
    "trends": (
        declared("ewma slope momentum"),
        True,
        grouped(
            *each(lambda x: [x.ewm_mean(alpha=0.5).last(), -pl.cov(x, AGE) / AGE.var(), x.tail(3).diff().diff().last()])
        ),
    ),
    "recency": (
        declared("nonzero since_nonzero"),
        False,
        grouped(*each(lambda x: [(x != 0).mean(), AGE.filter(x != 0).min()])),
    ),
    "gaps": (
        declared("gap_mean gap_std gap_min gap_max overdue weekly_max", columns=[]),
        True,
        grouped(
            GAP.mean(),
            GAP.std(),
            GAP.min(),
            GAP.max(),
            AGE.min() / GAP.mean(),
            (AGE / 7).ceil().rle().struct.field("len").max(),
        ),
    ),
    "indicators": (
        declared("sum since_nonzero ewma", columns=[f"kind={kind}" for kind in KINDS]),
        True,
        grouped(
            *(
                e
                for is_ in (col("kind") == kind for kind in KINDS)
                for e in (is_.sum(), AGE.filter(is_).min(), (is_ * 1.0).ewm_mean(alpha=0.5).last())
            )
        ),
    ),
    "subsets": (
        [block for kind in KINDS for block in declared("mean max", where=f"kind = '{kind}'")],
        False,
        grouped(
            *(
                e
                for kind in KINDS
                for e in each(
                    lambda x, kind=kind: [x.filter(col("kind") == kind).mean(), x.filter(col("kind") == kind).max()]
                )
            )
        ),
    ),
    "date_windows": (
        declared("mean max", "90d 365d", by="ended"),
        False,
        grouped(
            *each(
                lambda x: [
                    getattr(x.filter(col("ended").is_between(0, days, "right")), s)()
                    for s in ("mean", "max")
                    for days in (90, 365)
                ]
            )
        ),
    ),
    "two_stage": (declared("mean max", per="loan", then=["mean", "max"]), False, two_stage),
    "changes": (
        declared("first last min max") + declared("mean", "middle"),
        True,
        grouped(
            *each(lambda x: [x.first(), x.last(), x.min(), x.max()]),
            *each(lambda x: [x.slice(1, (x.len().cast(pl.Int64) - 2).clip(0)).mean()]),
        ),
    ),
    "versions": (
        declared("mean max"),
        True,
        lambda rows: grouped(*each(lambda x: [x.mean(), x.max()]))(rows.unique("loan", keep="last")),
    ),
}


def with_obligor(name, cases, events):
    table = {
        "source": events,
        "key": "customer",
        "time": "time",
        "stats": [],
        "windows": ["all"],
        "features": FAMILIES[name][0],
    }
    table |= {"record": "loan"} if name == "versions" else {}
    return obligor.build_features(
        {"cases": {"source": cases, "id": "id", "time": "cutoff"}, "tables": {"e": table}}
    ).drop("id")


def with_polars(name, cases, events):
    _, needs_order, query = FAMILIES[name]
    events = events.sort("customer", "time") if needs_order else events
    parts = []
    for (cutoff,), part in cases.group_by("cutoff", maintain_order=True):
        ages = {
            new: (cutoff - col(old)).dt.total_microseconds() / 864e8
            for new, old in (("age", "time"), ("ended", "ended"))
        }
        summary = query(events.lazy().filter(col("time") < cutoff).with_columns(**ages))
        parts.append(part.lazy().select("customer").join(summary, on="customer", how="left", maintain_order="left"))
    return pl.concat(parts).drop("customer").cast(pl.Float32).collect()


def timed(function, *arguments):
    runs = []
    for _ in range(3):
        started, result = time.perf_counter(), function(*arguments)
        runs.append(time.perf_counter() - started)
    return statistics.median(runs), result.to_numpy()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--customers", type=int, default=20_000)
    data, ratios = simulate(parser.parse_args().customers), []
    print("| Family | Features | Obligor s | Polars s | Speed-up |\n|---|---:|---:|---:|---:|")
    for name in FAMILIES:
        (ours, got), (theirs, wanted) = timed(with_obligor, name, *data), timed(with_polars, name, *data)
        np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-5, err_msg=name)
        ratios.append(theirs / ours)
        print(f"| `{name}` | {got.shape[1]} | {ours:.2f} | {theirs:.2f} | {ratios[-1]:.1f}x |", flush=True)
    print(f"| Geometric mean | | | | {statistics.geometric_mean(ratios):.1f}x |")


if __name__ == "__main__":
    main()
