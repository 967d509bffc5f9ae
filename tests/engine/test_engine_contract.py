"""What every statistic must do, now and later. A new one is picked up from the registry."""

import random
from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal
from reference import REFERENCE, WINDOWS, expected

from obligor.engine import rows as rows_module
from obligor.engine.core import Engine
from obligor.engine.statistics import STATISTICS
from obligor.errors import SpecError
from obligor.features.families import FAMILIES
from obligor.features.plan import Aggregate, Field, Pick
from obligor.features.proposal import propose
from obligor.spec import load_spec
from obligor.tables.loading import learn_tables

START = datetime(2020, 3, 2, 12)
values = st.sampled_from([None, 0.0, 0.0, 1.0, -2.5, 0.125, 7.0, 1000.25])
days = st.integers(0, 40)
keys = st.integers(0, 2)
case_rows = st.lists(st.tuples(keys, days), min_size=1, max_size=5)
loan_rows = st.lists(st.tuples(keys, days, values, st.integers(0, 3)), min_size=1, max_size=25)
payment_rows = st.lists(st.tuples(st.integers(0, 24), days, values, days), min_size=1, max_size=40)

NODES = [
    Aggregate(table, Field(table, "x"), stat=stat, window=window)
    for table in ("loans", "late_loans", "payments")
    for stat in STATISTICS
    for window in WINDOWS
]
FIRST_STAGE = Aggregate("payments", Field("payments", "x"), stat="max")
NODES += [Aggregate("loans", FIRST_STAGE, stat=stat) for stat in STATISTICS]
NODES += [Aggregate("payments", Field("payments", "cleared", "date"), stat=stat) for stat in STATISTICS]
PICKS = [
    Pick("payments", column, position=2)
    for column in (None, Field("payments", "x"), Field("payments", "cleared", "date"))
]


def at(day):
    return START + timedelta(day)


def features(cases, loans, payments):
    """Loans come as (number, row) pairs, so that they keep their numbers in any order."""
    time, number = pl.Datetime("us"), pl.Float64
    frames = {
        "cases": pl.DataFrame([(k, at(d)) for k, d in cases], {"key": pl.Int64, "cutoff": time}, orient="row"),
        "loans": pl.DataFrame(
            [(n, k, at(d), x, at(d + delay)) for n, (k, d, x, delay) in loans],
            {"loan": pl.Int64, "key": pl.Int64, "time": time, "x": number, "known": time},
            orient="row",
        ),
        "payments": pl.DataFrame(
            [(n, at(d), x, at(c)) for n, d, x, c in payments],
            {"loan": pl.Int64, "time": time, "x": number, "cleared": time},
            orient="row",
        ),
    }
    history = {"source": frames["loans"], "key": "key", "time": "time"}
    tables = {"loans": history, "late_loans": history | {"known": "known"}}
    tables["payments"] = {"source": frames["payments"], "parent": "loans", "key": "loan", "time": "time"}
    spec = load_spec({"cases": {"source": frames["cases"], "time": "cutoff"}, "tables": tables})
    return Engine(learn_tables(spec, list(spec.blocks), {})).compute([*NODES, *PICKS]).values


def plain(node, case, loans, payments):
    key, cutoff = case
    own = {n: (cutoff - d, x) for n, (k, d, x, _) in enumerate(loans) if k == key and d < cutoff}
    paid = [
        (n, cutoff - d, x, cutoff - c if c < cutoff else None) for n, d, x, c in payments if n in own and d < cutoff
    ]
    if node.of == FIRST_STAGE:
        highest = {n: max((x for m, _, x, _ in paid if m == n and x is not None), default=None) for n in own}
        rows = [(age, highest[n]) for n, (age, _) in own.items()]
    elif node.table == "payments":
        rows = [(age, x if node.of.column == "x" else cleared) for _, age, x, cleared in paid]
    else:
        rows = [row for n, row in own.items() if node.table == "loans" or loans[n][1] + loans[n][3] < cutoff]
    return expected(node.stat, rows, node.window)


def test_every_statistic_has_a_reference():
    assert set(REFERENCE) == set(STATISTICS)


@given(case_rows, loan_rows, payment_rows)
def test_equals_the_plain_reference(cases, loans, payments):
    payments = [(n % len(loans), *rest) for n, *rest in payments]
    for node, got in zip(NODES, features(cases, list(enumerate(loans)), payments), strict=False):
        wanted = [plain(node, case, loans, payments) for case in cases]
        np.testing.assert_allclose(got, wanted, rtol=1e-5, atol=1e-6, err_msg=node.name)


@given(keys, days, loan_rows, payment_rows, loan_rows, payment_rows)
def test_rows_from_the_cutoff_on_change_nothing(key, cutoff, loans, payments, later_loans, later_payments):
    before = features([(key, cutoff)], list(enumerate(loans)), payments)
    changed_loans = [(k, d, x if d < cutoff else 55.0, delay) for k, d, x, delay in loans]
    changed_loans += [(k, cutoff + d % 3, x, delay) for k, d, x, delay in later_loans]
    changed_payments = [
        (n, d, x if d < cutoff else 55.0, c if c < cutoff else cutoff + (c * 7) % 5) for n, d, x, c in payments
    ]
    changed_payments += [(n, cutoff + d % 3, x, c) for n, d, x, c in later_payments]
    np.testing.assert_array_equal(features([(key, cutoff)], list(enumerate(changed_loans)), changed_payments), before)


@given(case_rows, loan_rows, payment_rows, st.integers(0, 1000))
def test_row_order_changes_nothing(cases, loans, payments, seed):
    loans, rng = [(n, (k, d // 8, x, delay)) for n, (k, d, x, delay) in enumerate(loans)], random.Random(seed)
    payments = [(n % len(loans), d // 8, x and x / 3, c) for n, d, x, c in payments]
    shuffled = features(cases, rng.sample(loans, len(loans)), rng.sample(payments, len(payments)))
    np.testing.assert_array_equal(shuffled, features(cases, loans, payments))


@given(case_rows, loan_rows, payment_rows)
def test_one_case_alone_equals_the_same_case_in_a_batch(cases, loans, payments):
    batch = features(cases * 2, list(enumerate(loans)), payments)
    np.testing.assert_array_equal(features(cases[-1:], list(enumerate(loans)), payments)[:, 0], batch[:, -1])


def test_chunks_of_cases_change_nothing(monkeypatch):
    rng = random.Random(0)
    cases = [(rng.randrange(3), day) for day in range(40)]
    loans = [(n, (rng.randrange(3), rng.randrange(40), rng.random(), 2)) for n in range(25)]
    payments = [(rng.randrange(25), rng.randrange(40), rng.random(), rng.randrange(40)) for _ in range(200)]
    whole = features(cases, loans, payments)
    monkeypatch.setattr(rows_module, "_PAIRS_AT_ONCE", 7)
    np.testing.assert_array_equal(features(cases, loans, payments), whole)


def test_threads_and_the_short_cuts_for_large_data_change_nothing(monkeypatch):
    rng, size = np.random.default_rng(0), 450

    def with_gaps(values):
        """In two pieces, as a Parquet file gives a column."""
        column = pl.Series(values).set(pl.Series(rng.random(size) < 0.1), None)
        return pl.concat([column[:99], column[99:]], rechunk=False)

    def moments():
        return with_gaps(np.datetime64(START) + rng.integers(30, size=size) * np.timedelta64(3, "D"))

    columns = {name: with_gaps(rng.integers(top, size=size)) for name, top in [("key", 12), ("loan", 40), ("x", 9)]}
    columns |= {name: moments() for name in ("time", "known", "ended")}
    events = pl.DataFrame(columns | {"kind": with_gaps(rng.choice(["a", "b", "c"], size))})
    cases = pl.DataFrame({"key": rng.integers(13, size=40), "cutoff": [at(2 * day + 20) for day in range(40)]})
    declared = [
        {"columns": ["x", "ended"], "stats": ["sum", "last", "median"], "windows": ["1mo", "last2", "all"]},
        {"columns": "x", "stats": "sum", "where": "kind = 'a' OR kind IS NULL", "name": "some"},
        {"columns": "x", "stats": "sum", "by": "ended", "windows": "1mo", "name": "ended"},
        {"columns": "x", "stats": "sum", "per": "kind"},
        {"pick": 2},
    ]
    history = {"source": events, "key": "key", "time": "time", "features": declared}
    tables = {
        "plain": history,
        "versions": history | {"known": "known", "record": "loan"},
        "deeper": history | {"parent": "plain", "key": "loan", "known": "known"},
    }
    spec = load_spec({"cases": {"source": cases, "time": "cutoff"}, "tables": tables, "features": {"families": []}})

    def engine():
        return Engine(learn_tables(spec, list(spec.blocks), {}))

    nodes = propose(engine()).nodes
    monkeypatch.setattr("obligor.engine.values.FEW", 10**9)
    plain = engine().compute(nodes).values
    for name, value in {
        "execution.threads.CORES": 3,
        "execution.threads._WORTH_THREADS": 20,
        "engine.links._BUCKET_ROWS": 16,
        "engine.rows._PAIRS_AT_ONCE": 500,
        "engine.rows._SHORT_COLUMN": 0,
        "engine.values.FEW": 0,
        "engine.values._MANY_ROWS": 0,
        "engine.values._CHUNK": 64,
    }.items():
        monkeypatch.setattr(f"obligor.{name}", value)
    np.testing.assert_array_equal(engine().compute(nodes).values, plain)
    np.testing.assert_array_equal(engine().compute(nodes, np.array([30])).values, plain[:, [30]])


def test_a_label_that_no_case_sees_cannot_fail_a_condition():
    events = pl.DataFrame({"key": 0, "time": [at(0)] * 1000 + [at(9)], "code": [*"1234" * 250, "void"]})
    table = {"source": events.with_columns(known="time"), "key": "key", "time": "time", "known": "known"}
    table |= {"categories": "code", "features": [{"where": "CAST(code AS INT) > 3", "name": "high"}]}

    def counts(cutoff):
        cases = {"source": pl.DataFrame({"key": [0], "cutoff": [cutoff]}), "time": "cutoff"}
        spec = load_spec({"cases": cases, "tables": {"e": table}, "features": {"families": []}})
        engine = Engine(learn_tables(spec, list(spec.blocks), {}))
        return engine.compute(propose(engine).nodes).values.tolist()

    assert counts(at(5)) == [[250]]
    with pytest.raises(SpecError, match="void"):
        counts(at(10))


@pytest.mark.parametrize(("rows", "keys"), [(5000, 1), (150_000, 2000)], ids=["summary tree", "scatter"])
def test_the_paths_for_large_tables_equal_polars(rows, keys):
    rng = np.random.default_rng(0)
    seconds = pl.Series(rng.integers(0, 10**8, rows + 600) * 10**6).cast(pl.Datetime("us"))
    events = pl.DataFrame({"key": rng.integers(keys, size=rows) * 10**12, "time": seconds[:rows]}).with_columns(
        pl.Series(f"x{n}", np.where(rng.random(rows) < 0.1 * n, np.nan, 10**n + rng.normal(size=rows))).fill_nan(None)
        for n in range(6)
    )
    cases = pl.DataFrame({"id": range(600), "key": rng.integers(keys, size=600) * 10**12, "cutoff": seconds[rows:]})
    cases = pl.concat(
        [cases, pl.DataFrame({"id": range(600, 600 + keys), "key": np.arange(keys) * 10**12, "cutoff": seconds[0]})]
    )
    stats = ["count", "mean", "min", "max", "std"]
    table = {"source": events, "key": "key", "time": "time", "windows": ["1y", "all"], "stats": stats}
    spec = load_spec({"cases": {"source": cases, "id": "id", "time": "cutoff"}, "tables": {"e": table}})
    engine = Engine(learn_tables(spec, list(spec.blocks), {}))
    got = engine.compute(propose(engine).nodes).to_frame()
    seen = cases.join(events, on="key").filter(pl.col("time") < pl.col("cutoff"))
    for window, within in (("all", seen), ("1y", seen.filter(pl.col("time") >= pl.col("cutoff").dt.offset_by("-1y")))):
        summary = within.group_by("id").agg(
            getattr(pl.col(f"x{n}"), s)().alias(f"e.x{n}.{s}.{window}") for n in range(6) for s in stats
        )
        wanted = cases.select("id").join(summary, on="id", how="left", maintain_order="left").drop("id")
        wanted = wanted.with_columns(pl.selectors.contains("count").fill_null(0)).cast(pl.Float32)
        assert_frame_equal(got.select(wanted.columns), wanted, rel_tol=1e-5)


def test_every_family_keeps_the_contract_on_the_simulated_lender(lender_folder):
    spec = load_spec(lender_folder / "spec.toml")
    spec = spec.model_copy(update={"features": spec.features.model_copy(update={"families": ["all"]})})
    engine = Engine(learn_tables(spec, list(spec.blocks), {}))
    proposal = propose(engine)
    assert set(FAMILIES) - set(proposal.family_of.values()) <= {
        "pairs",
        "same_applicant",
        "groups",
        "neighbours",
        "row_model",
        "text",
        "row_summaries",
    }
    whole = engine.compute(proposal.nodes).to_frame()

    case = pl.read_parquet(lender_folder / "applications.parquet")[1500]
    sources = {"cases": case}
    for name, table in spec.tables.items():
        frame = pl.read_parquet(table.source)
        sources[name] = frame.filter(pl.col(table.time) < case["applied"][0]).sample(fraction=1, shuffle=True, seed=0)
    assert_frame_equal(
        Engine(learn_tables(spec, list(spec.blocks), sources)).compute(proposal.nodes).to_frame(),
        whole[1500],
        check_exact=True,
    )
