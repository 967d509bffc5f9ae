import math
import sqlite3

import duckdb
import numpy as np
import polars as pl
import pytest
from conftest import flat_cases, flat_spec, run

import obligor


def cases(seed):
    """Among the values of `a`, -7 marks a safe group and -8 a risky one."""
    frame = flat_cases(6000, seed)[0]
    kind, luck = pl.col("id") % 20, pl.lit(np.random.default_rng(seed).random(6000))
    return frame.with_columns(
        a=pl.when(kind == 0).then(-7).when(kind == 1).then(-8).when(kind != 2).then("a"),
        bad=pl.when(kind == 0).then(luck < 0.02).when(kind == 1).then(luck < 0.7).otherwise("bad"),
        colour=pl.col("colour").replace("red", "o'red"),
    )


TRAIN = cases(0)
NEW = cases(1).with_columns(
    colour=pl.when(pl.col("id") % 50 == 7).then(pl.lit("unseen")).when(pl.col("id") % 50 != 8).then("colour")
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    spec = flat_spec(
        TRAIN, {"missing": [-7, -8]}, scorecard={"bins": {"b": [-1, 0, 1]}}, features={"without": ["pairs"]}
    )
    obligor.fit(spec, path := tmp_path_factory.mktemp("card") / "model", learners=["scorecard"], work=1)
    return path


@pytest.fixture(scope="module")
def table(folder):
    assert run("scorecard", folder, "--out", folder.parent / "points.parquet").returncode == 0
    return pl.read_parquet(folder.parent / "points.parquet")


def test_the_card_is_monotone_with_the_right_signs(table):
    assert set(table["feature"]) == {"cases.a", "cases.b", "cases.colour"}
    ranges = table.filter(pl.col("bin").str.contains("under|over"), feature="cases.a")
    assert ranges.height > 3 and ranges["points"].is_sorted(descending=True)
    assert table["coefficient"].max() < 0 and table["VIF"].max() < 1.1


def test_bins_by_hand_and_their_evidence(table):
    own = table.filter(pl.col("cases") > 0, feature="cases.b")
    counted = (
        TRAIN.group_by(pl.col("b").floor().clip(-2, 1))
        .agg(bads=pl.col("bad").sum(), goods=(~pl.col("bad")).sum())
        .sort("b")
    )
    goods, bads = (counted[name].to_numpy() / counted[name].sum() for name in ("goods", "bads"))
    assert own["bin"].to_list() == ["under -1", "-1 to under 0", "0 to under 1", "1 and over"]
    np.testing.assert_allclose(own["WoE"], np.log(goods / bads), atol=0.005)
    assert own["IV"][0] == pytest.approx((goods - bads) @ np.log(goods / bads), rel=0.005)


def test_missing_and_each_sentinel_score_as_the_table_says(folder, table):
    points = dict(table.filter(feature="cases.a").select("bin", "points").rows())
    assert points["code -7"] > points["missing"] > points["code -8"]
    probe = pl.DataFrame({"id": [1, 2, 3], "a": [-7, -8, None], "b": 0.5, "colour": "o'red"})
    rest = table.filter(pl.col("bin").is_in(["0 to under 1", "o'red"]))["points"].sum()
    assert obligor.load(folder).predict(probe, decisions=True)["points"].to_list() == [
        rest + points[b] for b in ("code -7", "code -8", "missing")
    ]


def test_the_sql_gives_the_models_points_in_real_databases(folder):
    assert run("scorecard", folder, "--out", folder.parent / "card.sql").returncode == 0
    sql, features = (folder.parent / "card.sql").read_text(), obligor.build_features(folder, NEW)
    wanted = obligor.load(folder).predict(NEW, decisions=True).select("id", "points", "probability").to_numpy()
    with sqlite3.connect(":memory:") as lite:
        lite.create_function("EXP", 1, math.exp)  # Not every build of SQLite has it.
        features.to_pandas().to_sql("features", lite)
        np.testing.assert_allclose(lite.execute(sql).fetchall(), wanted, rtol=1e-9)
    np.testing.assert_allclose(duckdb.sql(sql).fetchall(), wanted, rtol=1e-9)


def test_as_a_challenger_it_is_on_the_leaderboard_and_in_the_report():
    model = obligor.fit(flat_spec(TRAIN, {"missing": [-7, -8]}), learners=["lightgbm", "scorecard"], work=2)
    board = {row["model"]: row["AUROC"] for row in model.summary["leaderboard"]}
    assert board["scorecard"] == pytest.approx(board["lightgbm"], abs=0.02)
    assert "This is the challenger" in model.documents["report.html"].decode()


def small_card(cases=None, **blocks):
    frame = flat_cases(3000)[0].with_columns(pl.col("a").round(2), flag=(pl.col("id") % 100 == 0).cast(int))
    frame = frame.with_columns(bad=pl.col("bad") | (pl.col("flag") == 1))
    return obligor.fit(flat_spec(frame, cases, **blocks), learners=["scorecard"], work=1), frame


@pytest.fixture(scope="module")
def controlled():
    """Risk falls with `b`, so its constraint runs against the data."""
    return small_card(
        {"derive": {"doubled": "2 * noise"}, "trust": ["flag"]},
        scorecard={"bins": {"a": [-0.3, 0.1, 0.35, 0.7], "b": [0]}},
        model={"monotone": {"b": 1}},
        features={"without": ["pairs"]},
    )


def test_a_rare_pure_flag_stays(controlled):
    model, frame = controlled
    assert model.predict(frame.filter(flag=1))["probability"].mean() > 0.85


def test_what_was_asked_for_and_earns_no_points_is_explained(controlled):
    notes = "\n".join(controlled[0].summary["notes"])
    assert "cases.b earns no points in the scorecard: its bins all score alike" in notes
    assert "cases.doubled earns no points" in notes
    assert controlled[0].manifest.scorecard.table().filter(feature="cases.b")["points"].n_unique() == 1


def test_values_on_edges_fall_in_the_same_bin_in_the_table_the_model_and_sql(controlled):
    model, frame = controlled
    card, features = model.manifest.scorecard, obligor.build_features(model, frame)
    counted = np.bincount(np.searchsorted([-0.3, 0.1, 0.35, 0.7], frame["a"], "right")).tolist()
    assert card.table().filter(feature="cases.a")["cases"][:5].to_list() == counted
    points = model.predict(frame, decisions=True)["points"].to_list()
    for table in (features, pl.read_csv(features.write_csv().encode())):
        with duckdb.connect().register("features", table) as database:
            assert database.sql(card.sql(["id"])).pl()["points"].to_list() == points


def test_a_thin_bin_that_a_constraint_would_lift_is_refused():
    with pytest.raises(obligor.SpecError, match=r"cases\.a: the bin 'under -3' has too few cases"):
        small_card(scorecard={"bins": {"a": [-3, 0]}}, model={"monotone": {"a": 1}})
