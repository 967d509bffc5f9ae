"""Point-in-time window aggregates, from Parquet files to a matrix in memory, beside hand-written Polars and DuckDB.

    python benchmarks/window_speed.py [WORKLOAD ...] [--runs 5]

Each engine computes the same 180 features (6 statistics of 6 columns over 5 windows) in a process of its own, with its
libraries imported and Obligor's kernels loaded. The checksum is the sum of all `sum` features. The data is simulated.
"""

import argparse
import json
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl

WINDOWS = [30, 180, 365, 730, 10_000]
COLUMNS = [f"v{n}" for n in range(6)]
STATS = ["count", "sum", "mean", "min", "max", "std"]
WORKLOADS = {  # Customers, events, and cutoffs for each customer.
    "tiny": (30, 1000, 1),
    "small": (3000, 100_000, 1),
    "applications": (300_000, 10_000_000, 1),
    "snapshots": (50_000, 2_000_000, 10),
}


def write_workload(folder, name):
    """Unsorted events, with skewed history lengths and 5% gaps."""
    customers, events, cutoffs = WORKLOADS[name]
    rng = np.random.default_rng(0)
    ids, activity = rng.permutation(customers) + 100_000, rng.lognormal(0, 1, customers)
    log = {"customer": ids[rng.choice(customers, events, p=activity / activity.sum())]}
    log["day"] = (17_000 + rng.integers(0, 1460, events)).astype("datetime64[D]")
    log |= {name: np.where(rng.random(events) < 0.05, np.nan, rng.lognormal(5, 1, events)) for name in COLUMNS}
    days = (
        18_100 + rng.integers(0, 360, customers)
        if cutoffs == 1
        else np.repeat(18_390 + 7 * np.arange(cutoffs), customers)
    )
    cases = {"case_id": np.arange(len(days)), "customer": np.tile(ids, cutoffs), "cutoff": days.astype("datetime64[D]")}
    folder.mkdir()
    pl.DataFrame(log).fill_nan(None).write_parquet(folder / "events.parquet")
    pl.DataFrame(cases).write_parquet(folder / "cases.parquet")


def with_obligor(folder):
    import obligor

    events = {"source": folder / "events.parquet", "key": "customer", "time": "day", "stats": STATS}
    events["windows"] = [f"{days}d" for days in WINDOWS]
    cases = {"source": folder / "cases.parquet", "id": "case_id", "time": "cutoff"}
    return [obligor.build_features({"cases": cases, "tables": {"events": events}})]


def with_polars(folder):
    """One group-by for each window; with few cutoffs, one pass for each in place of a join."""
    cases, events = (pl.read_parquet(folder / f"{name}.parquet") for name in ("cases", "events"))

    def summarised(cases, history, key):
        for days in WINDOWS:
            wanted = (getattr(pl.col(c), s)().cast(pl.Float32).alias(f"{c}.{s}.{days}") for c in COLUMNS for s in STATS)
            summary = history.lazy().filter(pl.col("age").is_between(1, days)).group_by(key).agg(wanted).collect()
            cases = cases.join(summary, on=key, how="left")
        return cases

    def age(cutoff):
        return (cutoff - pl.col("day")).dt.total_days().alias("age")

    if cases["cutoff"].n_unique() <= 50:
        return [
            pl.concat(
                summarised(part, events.with_columns(age(day)), "customer") for (day,), part in cases.group_by("cutoff")
            )
        ]
    history = cases.lazy().join(events.lazy(), on="customer").select("case_id", age(pl.col("cutoff")), *COLUMNS)
    return [summarised(cases, history.filter(pl.col("age") > 0).collect(), "case_id")]


def with_duckdb(folder):
    import duckdb

    duckdb.execute(f"""
        create or replace temp table history as select case_id, cutoff - day as age, {", ".join(COLUMNS)}
        from '{folder}/cases.parquet' join '{folder}/events.parquet' using (customer) where day < cutoff""")
    functions = {stat: {"mean": "avg", "std": "stddev"}.get(stat, stat) for stat in STATS}
    wanted = ", ".join(f'{functions[s]}({c})::float as "{c}.{s}.w"' for c in COLUMNS for s in STATS)
    return [
        duckdb.sql(f"select case_id, {wanted} from history where age <= {days} group by 1").to_arrow_table()
        for days in WINDOWS
    ]


ENGINES = {"obligor": with_obligor, "polars": with_polars, "duckdb": with_duckdb}


def measure(engine, folder, runs):
    ENGINES[engine](folder.parent / "tiny")
    seconds = []
    for _ in range(runs):
        parts = None  # Free the last result first.
        started = time.perf_counter()
        parts = ENGINES[engine](folder)
        seconds.append(time.perf_counter() - started)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 2**30
    frames = [part if isinstance(part, pl.DataFrame) else pl.from_arrow(part) for part in parts]
    checksum = sum(column.cast(pl.Float64).sum() for frame in frames for column in frame if ".sum." in column.name)
    print(json.dumps({"seconds": statistics.median(seconds), "peak": peak, "checksum": checksum}))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS)[1:])
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--child", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.child:
        task, folder = args.child[0], Path(args.child[1])
        return write_workload(folder, folder.name) if task == "write" else measure(task, folder, args.runs)

    def child(task, folder):
        return subprocess.check_output([sys.executable, __file__, "--runs", str(args.runs), "--child", task, folder])

    print(
        "| Workload | Obligor s | Polars s | DuckDB s | Speed-up over the faster | Obligor's peak GB "
        "|\n|---|---:|---:|---:|---:|---:|"
    )
    with tempfile.TemporaryDirectory() as scratch:
        child("write", Path(scratch, "tiny"))
        for name in args.workloads:
            child("write", Path(scratch, name))
            ours, *theirs = (json.loads(child(engine, Path(scratch, name))) for engine in ENGINES)
            np.testing.assert_allclose([each["checksum"] for each in theirs], ours["checksum"], rtol=1e-9)
            times = " | ".join(f"{each['seconds']:.2f}" for each in (ours, *theirs))
            ratio = min(each["seconds"] for each in theirs) / ours["seconds"]
            print(f"| `{name}` | {times} | {ratio:.1f}x | {ours['peak']:.2f} |", flush=True)


if __name__ == "__main__":
    main()
