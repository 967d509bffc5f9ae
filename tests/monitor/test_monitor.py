import json
from datetime import date

import numpy as np
import polars as pl
import pytest
import scipy.stats
from conftest import flat_cases, flat_spec, run

import obligor
from obligor.demo.lender import simulate
from obligor.monitor.drift import psi


def watch(model, seed, cases=lambda frame: frame, **changes):
    """Another draw of the population, over the later months of training."""
    lender = simulate(6000, seed)
    tables = {
        name: changes.get(name, lambda frame: frame)(getattr(lender, name))
        for name in ("contracts", "payments", "transactions")
    }
    return obligor.monitor_model(model, cases(lender.applications.filter(pl.col("applied") > date(2022, 6, 1))), tables)


def alerts(report, status="act"):
    return {(alert["kind"], alert["subject"]) for alert in report.summary["alerts"] if alert["status"] == status}


@pytest.mark.parametrize("seed", range(10, 15))
def test_an_unchanged_population_is_not_flagged(lender_model, seed):
    assert not alerts(watch(lender_model, seed))
    assert not alerts(watch(lender_model, seed, lambda frame: frame.sample(60, seed=seed).drop("defaulted")))


def test_planted_drift_is_flagged_and_ranked_first(lender_model):
    report = watch(lender_model, 10, lambda frame: frame.with_columns(pl.col("bureau_score") - 60))
    assert ("feature", "cases.bureau_score") in alerts(report)
    first = report.tables["Features"].row(0, named=True)
    assert first["feature"] == "cases.bureau_score" and first["points moved"] < 0


@pytest.mark.parametrize("kept", [pl.lit(False), pl.col("booked") < date(2022, 9, 1)], ids=["empty", "stopped"])
def test_a_dropped_feed_is_flagged(lender_model, kept):
    assert {
        pair
        for pair in alerts(watch(lender_model, 10, transactions=lambda frame: frame.filter(kept)))
        if pair[0] == "feed"
    } == {("feed", "transactions")}


def test_a_feed_that_stopped_lately_shows_in_its_period(lender_model):
    report = watch(lender_model, 10, transactions=lambda frame: frame.filter(pl.col("booked") < date(2023, 8, 15)))
    assert report.summary["status"] == "act"
    assert report.tables["Drift by period"]["thin feeds"].gather([0, -1]).to_list() == ["", "transactions"]


def test_only_mature_outcomes_are_judged(lender_model):
    lender = simulate(6000, 10)
    tables = {name: getattr(lender, name) for name in ("contracts", "payments", "transactions")}
    cases = lender.applications.with_columns(pl.col("defaulted").shuffle(0))
    report = obligor.monitor_model(lender_model, cases, tables, as_of="2023-07-01")
    assert report.summary["headline"]["cases"] == cases.filter(pl.col("applied") <= date(2023, 1, 1)).height
    assert ("ranking", "mature cases") in alerts(report)
    assert "mature cases, Gini is" in report.to_html()


def test_psi_and_its_noise_level():
    expected, actual = np.full(10, 20), np.array([10, 30, *[20] * 8])
    index, noise = psi(expected.tolist(), actual)
    assert index == pytest.approx(scipy.stats.entropy(actual, expected) + scipy.stats.entropy(expected, actual))
    assert noise == pytest.approx(0.169, abs=5e-4)
    assert np.isfinite(psi([10, 0, 10], np.array([0, 5, 0]))).all()


def test_empty_and_constant_columns_and_unseen_labels_and_the_exit_status(tmp_path):
    frame = flat_cases(3000)[0]
    obligor.fit(flat_spec(frame), tmp_path / "model", work=2)
    flat_cases(2000, 1)[0].write_csv(tmp_path / "same.csv")
    frame.with_columns(a=None, b=1.0, colour=pl.lit("mauve"), bad=False).write_csv(tmp_path / "odd.csv")
    same, odd = (
        run("monitor", "model", "--cases", f"{name}.csv", "--out", f"{name}.html", "--json", cwd=tmp_path)
        for name in ("same", "odd")
    )
    assert (same.returncode, json.loads(same.stdout)["status"], odd.returncode) == (0, "stable", 4)
    rows = {row["feature"]: row for row in json.loads(odd.stdout, parse_constant=pytest.fail)["tables"]["Features"]}
    assert (rows["cases.a"]["missing rate"], rows["cases.colour"]["unseen rate"]) == (1, 1)
    assert "Status" in (tmp_path / "odd.html").read_text()
