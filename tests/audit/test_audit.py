"""Each kind of leak, planted in the simulator, over five seeds."""

import tomllib
from functools import cache

import numpy as np
import polars as pl
import pytest
from conftest import flat_cases, flat_spec
from sklearn.metrics import roc_auc_score

import obligor
from obligor.demo.lender import SPEC, simulate

SEEDS = range(5)
COUNT = 2500
lender_of = cache(lambda seed: simulate(COUNT, seed))
BAD = pl.col("defaulted") == 1


def spec_of(seed, tables=("contracts",)):
    lender, spec = lender_of(seed), tomllib.loads(SPEC.format(ending=""))
    spec["cases"]["source"] = lender.applications
    spec["tables"] = {name: spec["tables"][name] | {"source": getattr(lender, name)} for name in tables}
    return spec


def with_columns(**makers):
    def plant(spec, rng):
        spec["cases"]["source"] = spec["cases"]["source"].with_columns(
            **{name: make(rng) for name, make in makers.items()}
        )

    return plant


def draw(rng):
    return pl.lit(rng.random(COUNT))


def days_after(rng):
    return pl.col("applied") + pl.duration(days=(draw(rng) * 700 + 5).cast(pl.Int64))


def undated_table(spec, rng):
    calls = spec["cases"]["source"].filter(BAD | (draw(rng) < 0.01)).select("application_id")
    spec["tables"]["calls"] = {
        "source": pl.concat([calls] * 3).with_columns(minutes=pl.int_range(pl.len()) // len(calls)),
        "key": "application_id",
    }


def overwritten_history(spec, rng):
    cases = spec["cases"]["source"]
    checks = cases.select(
        "application_id",
        day=pl.col("applied") - pl.duration(days=9),
        state=pl.when(BAD).then(pl.lit("sold")).otherwise(pl.lit("ok")),
    )
    spec["tables"]["checks"] = {"source": checks, "key": "application_id", "time": "day"}


def paid_later(spec, rng):
    table = spec["tables"]["contracts"]
    is_settled = pl.col("contract_id") % 3 == 0
    table["source"] = table["source"].with_columns(
        settled=pl.when(is_settled).then("matures"), settled_for=pl.when(is_settled).then("principal")
    )


def anchored_history(spec, rng):
    refreshes = spec["cases"]["source"].select(
        "application_id", refreshed=pl.when(draw(rng) < 0.87).then(pl.date(2020, 1, 3))
    )
    spec["tables"]["pull"] = {"source": refreshes, "key": "application_id"}


def sorted_by_outcome(spec, rng):
    spec["cases"]["source"] = spec["cases"]["source"].sort(pl.col("defaulted") * 0.3 + draw(rng))


def duplicated(spec, rng):
    cases = spec["cases"]["source"]
    spec["cases"]["source"] = pl.concat(
        [cases, cases.sample(100, seed=1).with_columns(pl.col("application_id") + COUNT)]
    )


def orphaned(spec, rng):
    table = spec["tables"]["contracts"]
    table["source"] = table["source"].with_columns(pl.col("customer_id") * (1 + 9 * (pl.col("contract_id") % 2)))


GRAVE, NOTE = {"stop", "suspect"}, {"note"}
LEAKS = {
    "outcome": (with_columns(z=lambda rng: pl.col("defaulted") + draw(rng) * 1.05), "gives_outcome", "z", {"stop"}),
    "category": (
        with_columns(z=lambda rng: pl.when(BAD).then(pl.lit("closed")).otherwise(pl.lit("open"))),
        "gives_outcome",
        "z",
        {"stop"},
    ),
    "recoveries": (
        with_columns(z=lambda rng: pl.col("defaulted") * (draw(rng) - 0.4).clip(0)),
        "bad_pocket",
        "z",
        {"stop"},
    ),
    "small pocket": (with_columns(z=lambda rng: BAD & (draw(rng) < 0.1)), "bad_pocket", "z", {"suspect"}),
    "missingness": (with_columns(z=lambda rng: pl.when(~BAD).then(draw(rng))), "missingness", "z", {"stop"}),
    "pair": (
        with_columns(z=lambda rng: pl.col("amount") * pl.when(BAD).then(0.6 + 0.3 * draw(rng)).otherwise(1.0)),
        "pair",
        "z",
        GRAVE,
    ),
    "later date": (
        with_columns(z=lambda rng: pl.when(draw(rng) < 0.1).then(days_after(rng))),
        "later_dates",
        "z",
        {"suspect"},
    ),
    "updated rows": (with_columns(z=days_after), "updated_later", "z", {"suspect"}),
    "written later": (paid_later, "written_later", "settled_for", {"suspect"}),
    "undated table": (undated_table, None, "application_id", {"stop"}),
    "overwritten history": (overwritten_history, "gives_outcome", "state", {"stop"}),
    "telling id": (
        with_columns(application_id=lambda rng: (pl.col("defaulted") * 0.3 + draw(rng)).rank("ordinal")),
        "order_predicts_target",
        "application_id",
        NOTE,
    ),
    "telling order": (sorted_by_outcome, "order_predicts_target", "(row order)", NOTE),
    "id as clock": (with_columns(), "order_predicts_time", "application_id", NOTE),
    "repeated customers": (with_columns(), "repeated_entities", "customer_id", NOTE),
    "duplicates": (duplicated, "duplicates", "application_id", NOTE),
    "batches": (
        with_columns(
            z=lambda rng: (
                "b"
                + (draw(rng) * pl.when(BAD & (draw(rng) < 0.5)).then(8).otherwise(40)).cast(pl.Int64).cast(pl.String)
            )
        ),
        "batch",
        "z",
        NOTE,
    ),
    "immature": (
        with_columns(defaulted=lambda rng: BAD & ((pl.int_range(pl.len()) < 0.8 * COUNT) | (draw(rng) < 0.15))),
        "immature_labels",
        "defaulted",
        NOTE,
    ),
    "orphans": (orphaned, "orphan_keys", "customer_id", NOTE),
    "clock": (anchored_history, "hidden_clock", "refreshed", NOTE),
    "drift": (with_columns(z=lambda rng: draw(rng) + pl.int_range(pl.len()) / COUNT), "drift", "z", NOTE),
}


@pytest.mark.parametrize("leak", LEAKS)
def test_a_planted_leak_is_found(leak):
    plant, kind, column, severities = LEAKS[leak]
    found = 0
    for seed in SEEDS:
        plant(spec := spec_of(seed), np.random.default_rng(1000 + seed))
        found += any(
            f.column == column and kind in (None, f.kind) and f.severity in severities
            for f in obligor.audit_spec(spec).findings
        )
    assert found == len(SEEDS)


def test_clean_lenders_raise_nothing_grave():
    for seed in SEEDS:
        assert {
            finding.severity
            for finding in obligor.audit_spec(spec_of(seed, ("contracts", "payments", "transactions"))).findings
        } == NOTE


@pytest.mark.parametrize("base", [-6, -3, 0])
def test_a_strong_honest_predictor_does_not_stop_a_fit(base):
    rng = np.random.default_rng(0)
    score = rng.normal(size=20_000)
    bad = rng.random(20_000) < 1 / (1 + np.exp(-base - 3 * score))
    assert roc_auc_score(bad, score) > 0.91
    assert not obligor.audit_spec(flat_spec(pl.DataFrame({"id": range(20_000), "score": score, "bad": bad}))).stops


def test_a_clock_reports_the_share_of_dates_restored():
    anchored_history(spec := spec_of(0), np.random.default_rng(0))
    share = spec["tables"]["pull"]["source"]["refreshed"].is_not_null().mean()
    assert any(
        f"restores {share:.0%}" in f.evidence for f in obligor.audit_spec(spec).findings if f.column == "refreshed"
    )


def test_cases_to_score_are_compared_with_training():
    frame = flat_cases()[0].with_columns(batch="b" + (pl.col("id") % 20).cast(pl.String))
    findings = obligor.audit_spec(flat_spec(frame), frame.drop("bad").with_columns(pl.col("batch") + "new")).findings
    assert {(f.kind, f.column) for f in findings} == {("unshared_groups", "batch"), ("scoring_order", "(row order)")}


def test_the_lines_that_a_stop_prints_settle_it():
    frame = flat_cases()[0].with_columns(recovered=pl.col("bad") * pl.col("id"))
    with pytest.raises(obligor.AuditStop) as stop:
        obligor.fit(flat_spec(frame, {"ignore": ["noise"]}), work=1)
    lines = str(stop.value)[str(stop.value).index("# In [cases]") :]
    ignoring, trusting = tomllib.loads(lines), tomllib.loads(lines.splitlines()[-1].removeprefix("# "))
    assert ignoring == {"ignore": ["noise", "recovered"]}
    assert "cases.recovered" not in obligor.fit(flat_spec(frame, ignoring), work=1).features
    assert "cases.recovered" in obligor.fit(flat_spec(frame, trusting), work=1).features
