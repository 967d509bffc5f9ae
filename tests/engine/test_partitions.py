"""Partitioned runs give what in-memory runs give."""

import errno
import os
import signal
import subprocess
import sys
import tomllib

import numpy as np
import polars as pl
import pytest
from conftest import flat_cases, flat_spec, run
from polars.testing import assert_frame_equal

import obligor
from obligor.demo.lender import SPEC, simulate
from obligor.engine.partitions import survey, tasks
from obligor.execution import scratch
from obligor.execution.context import parse_memory

TINY = "1MB"
LENDER = simulate(1200, seed=3)

# The command, killed just as it is about to put its nth scratch file in place.
DYING = """
import itertools, os, signal, sys
from obligor.cli import main

last, files = int(sys.argv.pop(1)), itertools.count(1)

def die(event, arguments):
    if event == "os.rename" and str(arguments[0]).endswith(".draft") and next(files) == last:
        os.kill(os.getpid(), signal.SIGKILL)

sys.addaudithook(die)
main()
"""


@pytest.fixture(autouse=True)
def own_scratch(tmp_path, monkeypatch):
    monkeypatch.setenv("OBLIGOR_SCRATCH", str(tmp_path / "cache"))
    return tmp_path / "cache" / "obligor-scratch"


def same(left, right):
    assert_frame_equal(left, right, rel_tol=1e-6, abs_tol=1e-6)


def tangled(folder):
    """Three keys, a lookup on the way to a history, shared parents, a hot key, and keys spelled in two ways."""
    rng, spec = np.random.default_rng(0), tomllib.loads(SPEC.format(ending="parquet"))
    LENDER.write(folder)
    cases = pl.read_parquet(folder / "applications.parquet").with_columns(
        shop=pl.format("00{}", pl.col("application_id") % 40), town=pl.col("application_id") % 7
    )
    cases.write_parquet(folder / "applications.parquet")
    contracts = LENDER.contracts
    joint = contracts[:200].with_columns(customer_id=contracts["customer_id"].tail(200))
    pl.concat([contracts, joint]).write_parquet(folder / "contracts.parquet")
    days = np.datetime64("2020-06-01") + rng.integers(0, 1200, 30_000)
    sales = {"shop": np.minimum(rng.integers(0, 90, 30_000), 39), "sold": days, "price": rng.random(30_000).round(3)}
    pl.DataFrame(sales).with_columns(kind=pl.format("k{}", pl.col("shop") % 5 + (pl.col("price") > 0.8))).write_csv(
        folder / "sales.csv"
    )
    towns = pl.DataFrame({"town": range(6), "county": list("aabbc") + [None], "size": rng.random(6)})  # noqa: RUF005
    news = pl.DataFrame({"county": rng.choice(list("abcd"), 900), "day": days[:900], "mood": rng.normal(size=900)})
    spec["tables"] |= {
        "sales": {
            "source": "sales.csv",
            "key": "shop",
            "time": "sold",
            "features": [{"columns": "kind", "stats": "mode"}],
        },
        "towns": {"source": towns, "key": "town"},
        "news": {"source": news, "parent": "towns", "key": "county", "time": "day"},
        "earlier": {"outcomes": True, "key": "shop"},
    }
    spec["features"] = {"combine": {"mixed": '"sales.price.mean.all" / "transactions.amount.mean.all"'}}
    return spec


def test_features_and_findings_are_those_of_a_run_in_memory(tmp_path, monkeypatch, own_scratch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("obligor.engine.core._CELLS_AT_ONCE", 400_000)
    spec = tangled(tmp_path)
    whole = obligor.build_features(spec)
    assert not own_scratch.exists()
    same(obligor.build_features(spec, memory=TINY), whole)
    assert max(len(list(entry.iterdir())) for entry in own_scratch.iterdir()) > 3
    assert obligor.audit_spec(spec, memory=TINY).findings == obligor.audit_spec(spec).findings


def test_appended_and_stacked_sources_are_split_too(tmp_path):
    rng = np.random.default_rng(0)
    own, other = (pl.DataFrame({"id": rng.integers(0, 300, 9000), "a": rng.random(9000)}) for _ in range(2))
    table = {
        "source": own.with_columns(b=pl.col("a") ** 2, rate=pl.col("a") * 3),
        "key": "id",
        "append": {"more": {"source": other.rename({"a": "sum"}), "rename": {"sum": "a"}}},
        "stack": {"open": {"amount": "a"}, "closed": {"amount": "b"}},
    }
    cases = pl.DataFrame({"id": range(300), "bad": rng.random(300) < 0.3})
    spec = {"cases": {"source": cases, "id": "id", "target": "bad"}, "tables": {"loans": table}}
    same(obligor.build_features(spec, memory=TINY), obligor.build_features(spec))
    model = obligor.fit(spec | {"features": {"force": ["loans.rate.mean.all"]}}, work=1)
    with pytest.raises(obligor.DataError, match="lacks 'rate'"):
        model.predict(
            cases, {"loans": table["source"].drop("rate"), "more": table["append"]["more"]["source"]}, memory=TINY
        )


def test_a_fit_beyond_its_memory_screens_on_a_sample_and_stays_calibrated(monkeypatch):
    monkeypatch.setattr("obligor.search.planner.BudgetPlanner.screened", lambda *_: 3000)
    monkeypatch.setattr("obligor.search.planner.BudgetPlanner.held", lambda *_: 2500)
    frame, truth = flat_cases(12_000)
    model = obligor.fit(flat_spec(frame), work=2)
    assert sum("To stay within" in note for note in model.summary["notes"]) == 2
    scores = model.predict(frame, decisions=True)
    assert np.abs(scores["probability"] - truth).mean() < 0.03
    assert scores["probability"].mean() == pytest.approx(truth.mean(), abs=0.01)


def test_types_from_a_sample_are_those_of_the_whole_table(tmp_path, monkeypatch):
    monkeypatch.setattr(survey, "_SAMPLE_BYTES", 200_000)
    rng = np.random.default_rng(0)
    rows = pl.DataFrame({"id": rng.integers(0, 15_000, 40_000), "x": rng.integers(0, 5, 40_000)}).with_columns(
        rare=pl.when(pl.int_range(pl.len()) % 9001 == 9000).then(pl.lit("fraud")),
        late=pl.when(pl.int_range(pl.len()) >= 30_000)
        .then(pl.lit("none given"))
        .otherwise(pl.col("x").cast(pl.String)),
    )
    rows.write_csv(tmp_path / "rows.csv")
    rows.unique("id").write_csv(tmp_path / "once.csv")
    tables = {name: {"source": tmp_path / f"{name}.csv", "key": "id"} for name in ("rows", "once")}
    spec = {"cases": {"source": pl.DataFrame({"id": range(15_000)}), "id": "id"}, "tables": tables}
    same(obligor.build_features(spec, memory=TINY), obligor.build_features(spec))
    rows.with_columns(rows["x"].cast(pl.String).scatter(39_990, "none given")).write_csv(tmp_path / "rows.csv")
    for options in ({}, {"memory": TINY}):
        with pytest.raises(obligor.DataError, match=r"column 'x', row 39,991.*'none given' is not a number"):
            obligor.build_features(spec, **options)


@pytest.mark.parametrize("kind", ["label", "events"])
def test_labels_and_snapshots_come_from_partitions_too(kind, tmp_path):
    spec = tomllib.loads(SPEC.format(ending="parquet"))
    LENDER.transactions.write_parquet(path := tmp_path / "log.parquet")
    spec["tables"] = {"log": {"source": path, "key": "customer_id", "time": "booked", "stats": ["sum"]}}
    spec["cases"] = {"target": "bad", "time": "applied", "horizon": "1mo"} | {
        "label": {"source": LENDER.applications.drop("defaulted"), "label": {"table": "log", "bad": "amount > 150"}},
        "events": {"id": ["customer_id", "applied"], "events": {"table": "log", "periods": 12, "lookback": "1y"}},
    }[kind]
    whole, split = (obligor.fit(spec, work=1, learners=["logistic"], **options) for options in ({}, {"memory": TINY}))
    assert split.summary["waterfall"] == whole.summary["waterfall"]
    same(split.training_cases, whole.training_cases)


def test_scores_and_reasons_are_those_of_a_run_in_memory(lender_model, lender_folder, tmp_path, own_scratch):
    cases = lender_folder / "new_applications.parquet"
    same(lender_model.predict(cases, reasons=True, memory=TINY), lender_model.predict(cases, reasons=True))
    assert lender_model.predict(pl.read_parquet(cases)[:0], memory=TINY).is_empty()
    assert not list(own_scratch.iterdir())
    labelled = lender_folder / "applications.parquet"
    for job in (obligor.evaluate, obligor.monitor_model):
        assert job(lender_model, labelled, memory=TINY).summary["headline"] == pytest.approx(
            job(lender_model, labelled).summary["headline"]
        )
    stale = pl.read_parquet(lender_folder / "transactions.parquet").filter(pl.col("booked").dt.year() < 2022)
    with pytest.raises(obligor.DataError, match="out of date"):
        lender_model.predict(cases, {"transactions": stale}, memory=TINY)


@pytest.mark.parametrize("ending", ["csv", "parquet", "arrow", "jsonl"])
def test_batches_are_written_as_one_file(ending, tmp_path):
    from obligor.sources.writing import writer_for

    frame = pl.DataFrame({"id": range(10), "label": [None] * 4 + ["a"] * 6})
    assert writer_for(path := tmp_path / f"out.{ending}")(frame.iter_slices(4)) == 10
    read = {"csv": pl.read_csv, "parquet": pl.read_parquet, "arrow": pl.read_ipc, "jsonl": pl.read_ndjson}[ending]
    assert read(path).equals(frame) and list(tmp_path.iterdir()) == [path]


def test_a_bad_value_is_named_by_its_row_in_the_file(lender_model, lender_folder, tmp_path):
    rows = pl.read_parquet(lender_folder / "transactions.parquet")
    rows.with_columns(rows["booked"].cast(pl.String).scatter(at := rows.height - 7, "soon")).write_csv(
        tmp_path / "t.csv"
    )
    with pytest.raises(obligor.DataError, match=f"'booked', row {at + 1:,} of t.csv: 'soon'"):
        lender_model.predict(
            lender_folder / "new_applications.parquet", {"transactions": tmp_path / "t.csv"}, memory=TINY
        )


def test_a_second_fit_computes_nothing_again_and_a_change_is_never_served_stale(tmp_path, monkeypatch):
    spec, calls = LENDER.write(tmp_path, ending="csv"), []
    first = obligor.fit(spec, work=2, memory=TINY)
    same(first.training_cases, obligor.fit(spec, work=2).training_cases)
    with monkeypatch.context() as patch:
        patch.setattr(tasks.PartitionLoader, "__call__", lambda *_: calls.append("features"))
        patch.setattr("obligor.search.members._fitted", lambda *_: calls.append("member"))
        assert obligor.fit(spec, work=2, memory=TINY).training_cases.equals(first.training_cases) and not calls
    before, path = obligor.build_features(spec, memory=TINY), tmp_path / "transactions.csv"
    facts = path.stat()
    path.write_text(path.read_text().replace(".5", ".7"))  # The same size, and below, the same time.
    os.utime(path, ns=(facts.st_atime_ns, facts.st_mtime_ns))
    spec.write_text(spec.read_text().replace('time = "month"', 'time = "month"\nlag = "2mo"'))
    after = obligor.build_features(spec, memory=TINY)
    same(after, obligor.build_features(spec))
    assert not after.equals(before)


def test_a_run_that_is_killed_again_and_again_ends_with_the_same_scores(tmp_path, own_scratch):
    spec = LENDER.write(tmp_path)
    arguments = ["fit", spec, "--out", tmp_path / "model", "--work", "2", "--memory", TINY]
    for files in (3, 30):
        killed = subprocess.run([sys.executable, "-c", DYING, str(files), *arguments], capture_output=True)
        assert killed.returncode == -signal.SIGKILL
        assert list(own_scratch.glob("*/*.draft"))
    torn = max(own_scratch.glob("*/0"), key=lambda path: path.stat().st_size)
    torn.write_bytes(torn.read_bytes()[:-100])  # As a power cut leaves it.
    assert run(*arguments).returncode == 0
    cases = tmp_path / "new_applications.parquet"
    assert run("fit", spec, "--work", "2", "--out", tmp_path / "whole").returncode == 0
    same(*(obligor.load(tmp_path / name).predict(cases) for name in ("model", "whole")))
    assert not [*own_scratch.glob("*/*.draft"), *own_scratch.glob("run-*")]


def test_scratch_space_is_bounded_and_a_full_disk_is_explained(tmp_path, monkeypatch, own_scratch):
    spec = LENDER.write(tmp_path)
    monkeypatch.setattr(scratch, "_MOST_KEPT_BYTES", 300_000)
    obligor.build_features(spec, memory=TINY)
    assert 0 < sum(path.stat().st_size for path in own_scratch.glob("*/*")) <= 300_000

    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("pickle.dump", full)
    with pytest.raises(obligor.DataError, match=r"No space left on device.*--scratch"):
        obligor.build_features(spec, scratch=tmp_path / "other")
    assert not list((tmp_path / "other").rglob("*.draft"))


def test_a_memory_limit_is_read_as_people_write_it():
    assert [parse_memory(text) for text in ("4GB", "1.5 g", "512MiB")] == [4 * 2**30, 3 * 2**29, 2**29]
    for wrong in ("4", "lots", "-1GB", 0):
        with pytest.raises(obligor.SpecError, match="4GB"):
            parse_memory(wrong)
