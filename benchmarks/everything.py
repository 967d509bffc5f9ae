"""Every command, its Python form and the HTTP routes, on five simulated lenders: python benchmarks/everything.py

Each runs in a new process. A Python figure leaves out the imports, which the command's includes. Fits do fixed work.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl
from measuring import COMMAND, measured
from service_speed import post, raw_rows, requests_for, serving

import obligor
from obligor.demo.lender import simulate

NEW, OLD = "new_applications.csv", "applications.csv"
JOBS = {
    "init": ("init . --out drafted.toml", "init('.', 'drafted.toml')"),
    "audit": ("audit spec.toml", "audit_spec('spec.toml')"),
    "features": ("features spec.toml --out f.parquet", "build_features('spec.toml')"),
    "fit": ("fit spec.toml --out model --work 3", "fit('spec.toml', work=3)"),
    "predict": (f"predict model --cases {NEW} --out s.csv", f"load('model').predict('{NEW}')"),
    "reasons": (f"predict model --cases {NEW} --out s.csv --reasons", f"load('model').predict('{NEW}', reasons=True)"),
    "evaluate": (f"evaluate model --cases {OLD} --out e.html", f"evaluate('model', '{OLD}').to_html()"),
    "monitor": (f"monitor model --cases {NEW} --out m.html", f"monitor_model('model', '{NEW}').to_html()"),
}
IN_PYTHON = """\
import time
from obligor import {name}
started = time.perf_counter()
{call}
open("seconds", "w").write(str(time.perf_counter() - started))
"""


def wide():
    lender, rng = simulate(5000), np.random.default_rng(1)
    for name, count in (("applications", 1000), ("transactions", 50)):
        table = getattr(lender, name)
        noise = rng.standard_normal((table.height, count)).round(2)
        setattr(lender, name, table.hstack(pl.DataFrame(noise, [f"{name[0]}{n}" for n in range(count)])))
    return lender


def skewed():
    """One customer has half a million transactions."""
    lender = simulate(5000)
    heavy = lender.transactions.sample(500_000, with_replacement=True, seed=1)
    heavy = heavy.with_columns(customer_id=pl.lit(lender.applications["customer_id"][10], heavy["customer_id"].dtype))
    lender.transactions = pl.concat([lender.transactions, heavy])
    return lender


def text_keyed():
    lender = simulate(20_000)
    for name in ("applications", "contracts", "payments", "transactions"):
        ids = pl.col("^.*_id$").hash().cast(pl.String).str.encode("hex").str.pad_start(40, "z")
        setattr(lender, name, getattr(lender, name).with_columns(ids))
    return lender


LENDERS = {"small": lambda: simulate(1200), "large": lambda: simulate(100_000)}
LENDERS |= {"wide": wide, "skewed": skewed, "text-keyed": text_keyed}


def commands(folder):
    quiet = {"cwd": folder, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    for job, (arguments, call) in JOBS.items():
        seconds, peak = measured(COMMAND, *arguments.split(), **quiet)
        _, python_peak = measured(sys.executable, "-c", IN_PYTHON.format(name=call.split("(")[0], call=call), **quiet)
        python = float((folder / "seconds").read_text())
        yield f"`{job}`, s (GB)", f"{seconds:.1f} / {python:.1f} ({max(peak, python_peak):.1f})"


def routes(folder):
    bodies = list(requests_for(obligor.load(folder / "model"), raw_rows(str(folder / NEW))[:100]))
    batch = [json.loads(body) for body in bodies]
    tables = {
        name: list({json.dumps(row): row for one in batch for row in one["tables"][name]}.values())
        for name in batch[0]["tables"]
    }
    together = json.dumps({"cases": [one["case"] for one in batch], "tables": tables})
    with serving(folder / "model") as (connect, process):
        connection = connect()
        for title, sent, query in [
            ("one case", bodies, "?reasons=false"),
            ("with reasons", bodies, ""),
            ("100 cases", [together] * 5, ""),
        ]:
            statuses, _, taken = zip(*(post(connection, body, query) for body in sent), strict=True)
            assert set(statuses) == {200}
            yield f"`POST /score`, {title}, ms", f"{np.median(taken):.1f}"
        for route in ("/health", "/metrics", "/openapi.json", "/"):
            started = time.perf_counter()
            for _ in range(20):
                connection.request("GET", route)
                assert (response := connection.getresponse()).read() and response.status == 200
            yield f"`GET {route}`, ms", f"{50 * (time.perf_counter() - started):.1f}"
        yield "`serve`, GB", f"{process.memory_info().rss / 2**30:.1f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lenders", nargs="*", default=list(LENDERS))
    parser.add_argument("--keep", type=Path, help="Leave the data in this folder.")
    options, table = parser.parse_args(), {}
    with tempfile.TemporaryDirectory() as temporary:
        for name in options.lenders:
            folder = (options.keep or Path(temporary)) / name
            # In a process of its own, since a child's peak memory starts at its parent's.
            code = (
                "import everything, pathlib; "
                f"everything.LENDERS[{name!r}]().write(pathlib.Path({str(folder)!r}), ending='csv')"
            )
            measured(sys.executable, "-c", code, cwd=Path(__file__).parent)
            for row, cell in commands(folder):
                table.setdefault(row, []).append(cell)
                print(name, row, cell, file=sys.stderr)
        for name in options.lenders:
            for row, cell in routes((options.keep or Path(temporary)) / name):
                table.setdefault(row, []).append(cell)
    print(f"| Command / Python | {' | '.join(options.lenders)} |\n|---|{'---:|' * len(options.lenders)}")
    print(*(f"| {row} | {' | '.join(cells)} |" for row, cells in table.items()), sep="\n")


if __name__ == "__main__":
    main()
