"""Competition-sized jobs on one machine: python benchmarks/scale.py FOLDER [JOB ...]

FOLDER keeps the simulated data between runs, and needs about 30 GB. Every job starts with empty scratch space.
"""

import argparse
import json
import os
import sys
import tempfile
from pathlib import Path

import polars as pl
from measuring import COMMAND, measured
from shapes import CONTRACT_COLUMNS, PAYMENT_COLUMNS, STATS, WINDOWS

HERE = Path(__file__).parent
INTERVALS = {"3mo": "3 MONTH", "6mo": "6 MONTH", "1y": "1 YEAR", "2y": "2 YEAR", "5y": "5 YEAR"}
FUNCTIONS = {"mean": "avg", "std": "stddev_samp"}


def data(root, shape, scale=1.0):
    if not (folder := root / f"{shape}_{scale:g}").joinpath("spec.toml").exists():
        measured(sys.executable, HERE / "shapes.py", shape, folder, scale)
    return folder


def obligor(root, *arguments):
    with tempfile.TemporaryDirectory(dir=root) as scratch:
        seconds, peak = measured(COMMAND, *arguments, env=os.environ | {"OBLIGOR_SCRATCH": scratch})
        kept = sum(path.stat().st_size for path in Path(scratch).rglob("*")) / 2**30
    return f"{seconds:,.0f} s, peak {peak:.1f} GB, {kept:.1f} GB of scratch kept", seconds


def features(root, options):
    seconds = []
    for scale in (options.scale / 10, options.scale):
        folder = data(root, "home_credit", scale)
        arguments = "features", folder / "fixed.toml", "--out", folder / "ours.parquet", "--memory", "4GB"
        words, taken = obligor(root, *arguments)
        seconds.append(taken)
        print(f"features, scale {scale:g}, --memory 4GB: {words}", flush=True)
    print(f"ten times the rows: {seconds[1] / seconds[0]:.1f} times the time", flush=True)


def grouped(table, time, columns, window):
    wanted = ", ".join(
        f'{FUNCTIONS.get(stat, stat)}({column})::FLOAT AS "{table}.{column}.{stat}.{window}"'
        for column in columns
        for stat in STATS
    )
    within = f"WHERE {time} >= since_{window}" * (window in INTERVALS)
    return f"LEFT JOIN (SELECT case_id, {wanted} FROM {table} {within} GROUP BY case_id) USING (case_id)"


def duckdb(root, options):
    """Ten ranges of cases in turn, so that nothing spills; and one group-by a window, which is far faster
    than FILTER.
    """
    folder = data(root, "home_credit", options.scale)
    count = pl.scan_parquet(folder / "cases.parquet").select(pl.len()).collect().item()
    script = ["SET memory_limit = '4GB'; SET preserve_insertion_order = false; SET enable_progress_bar = false"]
    script.append(f"SET temp_directory = '{folder}/spill'")
    starts = ", ".join(f"(decided - INTERVAL {length})::DATE AS since_{name}" for name, length in INTERVALS.items())
    tables = ("contracts", "opened", CONTRACT_COLUMNS), ("payments", "day", PAYMENT_COLUMNS)
    joins = " ".join(grouped(*table, window) for table in tables for window in WINDOWS)
    for part in range(10):
        script.append(f"""
            CREATE OR REPLACE TEMP TABLE cases AS SELECT case_id, decided, {starts} FROM '{folder}/cases.parquet'
            WHERE case_id >= {count * part // 10} AND case_id < {count * (part + 1) // 10};
            CREATE OR REPLACE TEMP TABLE contracts AS SELECT *
            FROM cases JOIN '{folder}/contracts_*.parquet' USING (case_id) WHERE opened < decided;
            CREATE OR REPLACE TEMP TABLE payments AS SELECT p.*, case_id, COLUMNS('^since_')
            FROM contracts JOIN '{folder}/payments_*.parquet' p USING (contract_id) WHERE day < decided;
            COPY (SELECT * FROM (SELECT case_id FROM cases) {joins}) TO '{folder}/theirs_{part}.parquet'""")
    (folder / "query.sql").write_text(";".join(script))
    code = "import duckdb, sys; duckdb.execute(open(sys.argv[1]).read())"
    seconds, peak = measured(sys.executable, "-c", code, folder / "query.sql")
    print(f"DuckDB, scale {options.scale:g}: {seconds:,.0f} s, peak {peak:.1f} GB", flush=True)
    if (folder / "ours.parquet").exists():
        # In a process of its own, since a later child's peak memory would start at this one's.
        measured(sys.executable, "-c", f"import scale; scale.compare({str(folder)!r}, 'theirs_*.parquet')", cwd=HERE)


def compare(folder, other):
    totals = [
        pl.scan_parquet(Path(folder, name)).select(pl.all().cast(pl.Float64).sum()).collect(engine="streaming")
        for name in ("ours.parquet", other)
    ]
    worst = max(abs(totals[0][column.name][0] / column[0] - 1) for column in totals[1] if column[0])
    print(f"{totals[1].width - 1} column totals agree to {worst:.0e}", flush=True)


def fit(root, options, shape):
    folder = data(root, shape, options.scale)
    arguments = ["fit", folder / "spec.toml", "--out", folder / "model", "--memory", "12GB"]
    words, _ = obligor(root, *arguments, *(["--budget", options.budget] if options.budget else []))
    summary = json.loads((folder / "model" / "manifest.json").read_text())["summary"]
    cases, auroc = summary["waterfall"]["cases read"], summary["headline"]["auroc"]
    print(f"fit, {shape}: {words}; {cases:,} cases, {summary['proposed']:,} proposed, AUROC {auroc:.3f}", flush=True)


def skew(root, options):
    """Ten million more payments, all on one contract."""
    folder = data(root, "home_credit", 0.02)
    if not (path := folder / "payments_999.parquet").exists():
        rows = f"pl.read_parquet('{folder}/payments_0.parquet').sample(10**7, with_replacement=True, seed=0)"
        code = f"import polars as pl; {rows}.with_columns(contract_id=pl.lit(7, pl.Int64)).write_parquet('{path}')"
        measured(sys.executable, "-c", code)
    arguments = "features", folder / "fixed.toml", "--out", folder / "ours.parquet", "--memory", "4GB"
    print(f"features, one key with ten million rows: {obligor(root, *arguments)[0]}", flush=True)


def predict(root, options):
    folder = data(root, "home_credit", options.scale)
    arguments = "predict", folder / "model", "--cases", folder / "cases.parquet", "--out", folder / "scores.parquet"
    print(f"predict, --memory 4GB: {obligor(root, *arguments, '--memory', '4GB')[0]}", flush=True)


def spark(root, options):
    folder = data(root, "home_credit", options.scale / 10)
    arguments = "features", folder / "fixed.toml", "--out", folder / "spark.parquet", "--memory", "4GB"
    _, seconds = obligor(root, *arguments, "--spark", "local-cluster[2,1,2048]")
    print(f"features on Spark, scale {options.scale / 10:g}: {seconds:,.0f} s", flush=True)
    measured(sys.executable, "-c", f"import scale; scale.compare({str(folder)!r}, 'spark.parquet')", cwd=HERE)


JOBS = {"features": features, "duckdb": duckdb, "spark": spark, "skew": skew}
JOBS |= {shape: lambda *given, shape=shape: fit(*given, shape) for shape in ("home_credit", "amex", "bnp")}
JOBS["predict"] = predict

if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", type=Path)
    parser.add_argument("jobs", nargs="*", help=f"Any of {', '.join(JOBS)}. Default: all.")
    parser.add_argument("--scale", type=float, default=1.0)
    parser.add_argument("--budget", help="For the fits. Default: their own.")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    for job in options.jobs or JOBS:
        JOBS[job](options.folder.absolute(), options)
