"""The glass box: its shapes, its pairs, its table and SQL, and its place beside a blend."""

import math
import sqlite3

import duckdb
import numpy as np
import polars as pl
import pytest
from conftest import flat_cases, flat_spec
from scipy.special import expit
from sklearn.metrics import roc_auc_score

import obligor
from obligor.search.planner import BudgetPlanner


def lender(seed, count=6000):
    """Simulated: risk rises with `load`, is lowest at a middle `age`, and `debts` count only for those who rent."""
    rng = np.random.default_rng(seed)
    load, age, debts, noise = rng.normal(size=(4, count)).round(2)
    home, job = rng.choice(["owns", "rents"], count), rng.random(count)
    truth = expit(-2.4 + 0.8 * load + 0.4 * age**2 + (home == "rents") * (0.5 + debts) - job)
    columns = {"id": range(count), "load": load, "age": age, "debts": debts, "noise": noise, "home": home, "job": job}
    return pl.DataFrame(columns | {"bad": rng.random(count) < truth}), truth


TRAIN = lender(0)[0].with_columns(
    load=pl.when(pl.col("id") >= 20).then("load"), bad=pl.col("bad") & (pl.col("id") >= 20)
)
NEW, TRUTH = lender(1)
# Risk falls with `job`, so its constraint runs against the data.
SPEC = flat_spec(TRAIN, features={"without": "pairs", "force": ["job"]}, model={"monotone": {"job": 1}})


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    obligor.fit(SPEC, folder := tmp_path_factory.mktemp("glass") / "model", learners=["gam"], work=1)
    return obligor.load(folder)


def points(model, feature):
    return dict(model.manifest.scorecard.table().filter(feature=f"cases.{feature}").select("bin", "points").rows())


def test_it_comes_close_to_the_truth(model):
    best = roc_auc_score(NEW["bad"], TRUTH)
    assert roc_auc_score(NEW["bad"], model.predict(NEW)["probability"]) > best - 0.025


def test_shapes_are_monotone_unless_the_data_turn(model):
    load, age = (list(points(model, name).values())[:-1] for name in ("load", "age"))
    assert 5 <= len(load) <= 10 and load == sorted(load, reverse=True)
    assert max(age) > max(age[0], age[-1]) + 15
    assert not points(model, "noise")


def test_twenty_good_blanks_earn_no_more_than_the_average_case(model):
    table = model.manifest.scorecard.table().filter(feature="cases.load")
    assert -10 < points(model, "load")["missing"] - np.average(table["points"], weights=table["cases"]) <= 0


def test_a_constraint_holds_against_the_data_and_the_report_says_so(model):
    low, high = (model.predict(NEW.with_columns(job=value))["probability"] for value in (0.1, 0.9))
    assert (high >= low).all()
    assert any(note.startswith("cases.job earns no points") for note in model.summary["notes"])


def test_it_finds_the_pair_and_counts_its_cells(model):
    pair = model.manifest.scorecard.pairs[0]
    assert set(pair.features) == {"cases.debts", "cases.home"}
    edge = next(side.edges[-1] for side in pair.sides if side.edges)
    cell = next(at for at, label in enumerate(pair.labels) if "rents" in label and "and over" in label)
    own = TRAIN.filter(pl.col("debts") >= edge, home="rents")
    assert (pair.cases[cell], pair.bads[cell]) == (own.height, own["bad"].sum()) and pair.values[cell] < -10


def test_the_printed_table_and_the_sql_give_the_score(model):
    def holds(label, value):
        if value is None or label in ("missing", "any other"):
            return value is None and label == "missing"
        if isinstance(value, str):
            return value in label.split(", ")
        ends = [float(word) for word in label.split() if word[-1].isdigit()]
        low, high = [-np.inf] * label.startswith("under") + ends + [np.inf] * label.endswith("over")
        return low <= value < high

    card, new = model.manifest.scorecard, NEW[:300].with_columns(debts=pl.when(pl.col("id") % 9 > 0).then("debts"))
    rows = [
        (f.replace("cases.", "").split(" by "), b.split(" | "), p)
        for f, b, p in card.table()["feature", "bin", "points"].rows()
    ]
    by_hand = [
        sum(points for names, labels, points in rows if all(map(holds, labels, map(case.get, names), strict=True)))
        for case in new.to_dicts()
    ]
    assert model.predict(new, decisions=True)["points"].to_list() == by_hand
    with sqlite3.connect(":memory:") as database:
        database.create_function("EXP", 1, math.exp)
        obligor.build_features(model, new).to_pandas().to_sql("features", database)
        assert [row[1] for row in database.execute(card.sql(["id"]))] == by_hand


def test_an_edit_keeps_the_pairs_that_are_left_in_the_table(model):
    card = model.manifest.scorecard
    edited = obligor.fit(SPEC, start_from=model, bins=card.table().filter(pl.col("feature") != "cases.age"), work=1)
    new = edited.manifest.scorecard
    assert [pair.name for pair in new.pairs] == [pair.name for pair in card.pairs if "cases.age" not in pair.features]
    assert new.learner == "gam" and points(edited, "load").keys() == points(model, "load").keys()
    lost = [2 * roc_auc_score(NEW["bad"], each.predict(NEW)["probability"]) for each in (model, edited)]
    assert new.edits[0].cost == pytest.approx(lost[0] - lost[1], abs=0.04)


def test_a_default_fit_with_time_to_spare_reports_one_and_ships_the_same_blend(clock, monkeypatch):
    monkeypatch.setattr(BudgetPlanner, "affords", lambda *_: False)  # One candidate, and so time to spare.
    clock.tick, spec = 1e-6, flat_spec(cases := flat_cases()[0])
    timed = obligor.fit(spec, budget="30s")
    repeated = obligor.fit(spec, budget="30s", work=timed.summary["repeat"]["options"].split()[-1])
    assert timed.predict(cases).equals(repeated.predict(cases))
    assert "This is the challenger" in timed.documents["report.html"].decode()
    (note,) = (note for note in timed.summary["notes"] if note.startswith("A glass box"))
    assert float(note.split("AUROC of ")[1][:6]) == pytest.approx(timed.summary["headline"]["auroc"], abs=0.03)


def test_an_applicants_earlier_outcomes_can_be_a_characteristic():
    """Simulated people come back under new ids, and only their details show it."""
    rng = np.random.default_rng(2)
    who, (own_risk, *details) = rng.integers(500, size=6000), rng.normal(size=(4, 500))
    day = np.datetime64("2020-01-01") + np.sort(rng.integers(1000, size=6000))
    truth = expit(-1.5 + 1.5 * own_risk[who])
    columns = {f"detail_{name}": values[who].round(2) for name, values in zip("abc", details, strict=True)}
    cases = pl.DataFrame({"id": range(6000), "day": day, **columns, "bad": rng.random(6000) < truth})
    spec = flat_spec(cases[:5000], {"time": "day", "horizon": "1mo"}, features={"without": "pairs"})
    model, new = obligor.fit(spec | {"decision": {"approval_rate": 0.7}}, learners=["gam"], work=1), cases[5000:]
    card, scores = model.manifest.scorecard, model.predict(new, reasons=True)
    assert card.table()["feature"][0] == "cases.same_details.outcomes" and model.manifest.holds_training_rows
    # Had any case seen its own outcome, the backtest would be far above this.
    assert model.summary["headline"]["auroc"] < roc_auc_score(new["bad"], scores["probability"]) + 0.04
    assert roc_auc_score(new["bad"], scores["probability"]) > roc_auc_score(new["bad"], truth[5000:]) - 0.08
    assert scores["probability"].mean() == pytest.approx(truth[5000:].mean(), rel=0.15)
    assert (scores["decision"] == "approve").mean() == pytest.approx(0.7, abs=0.06)
    with duckdb.connect().register("features", obligor.build_features(model, new)) as database:
        assert database.sql(card.sql(["id"])).pl()["points"].to_list() == scores["points"].to_list()
