"""Reading a clean CSV of simulated payments, beside Polars: python benchmarks/csv_speed.py [--megabytes 1000]"""

import argparse
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np
import polars as pl

from obligor.sources.pieces import read_source
from obligor.spec import load_spec
from obligor.spec.reading import Reading
from obligor.tables.loading import learn_tables


def write(path, megabytes):
    rng, rows, done = np.random.default_rng(0), 1_000_000, 0
    with path.open("wb") as file:
        while file.tell() < megabytes * 1e6:
            columns = {
                "payment_id": np.arange(done, done + rows),
                "account_id": rng.integers(1, 2_000_000, rows),
                "paid": np.datetime64("2020-01-01") + rng.integers(0, 1500, rows),
                "channel": pl.Series(["card", "transfer", "cash", "debit"]).gather(rng.integers(0, 4, rows)),
                "days_late": rng.poisson(3, rows),
            }
            amounts = {f"amount_{n}": rng.gamma(2, 900, rows).round(2) for n in range(6)}
            pl.DataFrame(columns | amounts).write_csv(file, include_header=not done)
            done += rows


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--megabytes", type=int, default=1000)
    parser.add_argument("--runs", type=int, default=5)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        write(path := Path(folder, "payments.csv"), options.megabytes)
        table = {"source": path, "key": "account_id", "time": "paid"}
        spec = load_spec({"cases": {"source": path, "time": "paid"}, "tables": {"payments": table}})
        ways = {
            "Polars": lambda: pl.read_csv(path),
            "Polars, parsing dates": lambda: pl.read_csv(path, try_parse_dates=True),
            "Obligor, read": lambda: read_source(Reading(source=path)),
            "Obligor, read, typed and checked": lambda: learn_tables(spec, ["payments"], {}),
        }
        seconds = {name: [] for name in ways}
        for _ in range(options.runs):
            for name, way in ways.items():
                started = time.perf_counter()
                way()
                seconds[name].append(time.perf_counter() - started)
    for name, taken in seconds.items():
        print(f"{name:36}{median(taken):6.2f} s {median(taken) / median(seconds['Polars']):5.2f}x")


if __name__ == "__main__":
    main()
