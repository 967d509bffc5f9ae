"""Settings of a spec, and options of scoring, each against values worked out by other means."""

from datetime import date, datetime, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest
from conftest import flat_cases, flat_spec

import obligor
from obligor.cases.sample import load_cases, load_sample
from obligor.encoders.groups import ZScore
from obligor.features.proposal import propose
from obligor.search.setup import make_split
from obligor.spec import load_spec
from obligor.spec.settings import Validation
from obligor.validation.folds import periods

ONE_CASE = pl.DataFrame({"id": [1], "bad": [0]})


def with_history(rows, cases=ONE_CASE, **table):
    return flat_spec(cases, tables={"h": {"source": rows, "key": "id"} | table})


@pytest.mark.parametrize("percent", [2, 50, 80])
def test_an_ewma_of_any_decay(percent):
    values = np.random.default_rng(0).normal(size=300)
    rows = pl.DataFrame({"id": 1, "n": range(300), "x": values})
    got = obligor.build_features(with_history(rows, order="n", stats=[f"ewma{percent}"], windows="all"))
    wanted = pd.Series(values).ewm(alpha=percent / 100).mean().iloc[-1]
    assert got[f"h.x.ewma{percent}.all"][0] == pytest.approx(wanted, rel=1e-6)
    with pytest.raises(obligor.SpecError, match="no statistic 'ewma100'"):
        obligor.build_features(with_history(rows, order="n", stats=["ewma100"]))


@pytest.mark.parametrize(
    "at", [[10.0, 3.0, 1.0, 50.0, 48.0, None], [*(date(2020, 1, 1) + timedelta(n) for n in (10, 3, 1, 50, 48)), None]]
)
def test_time_counts_back_from_each_keys_latest_row(at):
    rows = pl.DataFrame({"id": [1, 1, 1, 2, 2, 2], "at": at, "x": [1, 2, 4, 8, 16, 32]})
    table = {"offset": {"column": "at", "anchor": "latest"}, "stats": ["sum", "since_first"], "windows": ["7d", "all"]}
    got = obligor.build_features(with_history(rows, pl.DataFrame({"id": [1, 2], "bad": [0, 1]}), **table))
    assert got.select("h.x.sum.7d", "h.x.sum.all", "h.x.since_first.all").rows() == [(3, 7, 9), (24, 24, 2)]
    with pytest.raises(obligor.SpecError, match="only for tables of undated cases"):
        load_spec(flat_spec(ONE_CASE, {"time": "when"}, tables={"h": {"source": rows, "key": "id"} | table}))


def test_a_block_of_only_missing_values_is_not_stacked():
    rows = pl.DataFrame(
        {"id": 1, "open_kind": ["a", "b", "?x"], "open_sum": [1, 2, -9], "shut_kind": ["?x", "c", "NA"], "shut_sum": -9}
    )
    stack = {side: {"kind": f"{side}_kind", "sum": f"{side}_sum"} for side in ("open", "shut")}
    got = obligor.build_features(with_history(rows, stack=stack, missing=["?x", -9], stats=[], features=[{}]))
    assert got["h.rows.count.all"][0] == 3


def test_a_pattern_gives_each_column_the_statistics_that_suit_it():
    rows = pl.DataFrame({"id": 1, "n": [1, 2], "v_1d": [1, 5], "v_2d": ["a", "b"], "v_id": [7, 8]})

    def names(columns):
        table = {"order": "n", "stats": [], "features": [{"columns": columns, "stats": ["mean", "last"]}]}
        return obligor.build_features(with_history(rows, **table)).drop("id").row(0, named=True)

    assert names("*{digit}D") == {"h.v_1d.mean.all": 3, "h.v_1d.last.all": 5, "h.v_2d.last.all": "b"}
    with pytest.raises(obligor.SpecError, match="mean needs numbers"):
        names("v_2d")


def test_a_hash_in_a_pattern_is_only_a_hash():
    cases = pl.DataFrame({"id": [1, 2, 3], "bad": [0, 1, 0], "account #": [5, 9, 6], "late_30": [0, 2, 1]})
    spec = {"cases": {"source": cases, "id": "id", "target": "bad", "ignore": ["*#"]}}
    assert obligor.build_features(spec).columns == ["id", "cases.late_30"]


def test_a_declared_feature_is_the_same_alone_as_among_the_proposed():
    """A model may keep only the declared one, and must then score with the values that it learned from."""
    rng = np.random.default_rng(0)
    rows = pl.DataFrame({"id": np.arange(600) % 50, "x": np.where(rng.random(600) < 0.1, 365243, rng.random(600))})
    cases = pl.DataFrame({"id": range(50), "bad": 0})
    engine, _ = load_cases(load_spec(with_history(rows, cases, features=[{"columns": "x", "stats": "range"}])))
    proposal = propose(engine)
    node = proposal.known["h.x.range.all"]
    wanted = rows.filter(pl.col("x") < 1).group_by("id").agg(pl.col("x").max() - pl.col("x").min()).sort("id")["x"]
    for nodes in (proposal.nodes, [node]):
        np.testing.assert_allclose(engine.compute(nodes)[node.name], wanted, rtol=1e-6)


def test_stats_on_a_deeper_table_leave_no_other_feature_of_it():
    loans = pl.DataFrame({"id": np.arange(12) % 3, "loan": range(12), "size": range(12)})
    paid = pl.DataFrame({"loan": np.arange(40) % 12, "x": range(40)})
    spec = with_history(loans, pl.DataFrame({"id": range(3), "bad": 0}))
    spec["tables"]["paid"] = {"source": paid, "parent": "h", "key": "loan", "stats": "sum"}
    assert [name for name in obligor.build_features(spec).columns if "paid" in name] == ["paid.x.sum.all"]


def test_two_subsets_cannot_share_a_name():
    rows = pl.DataFrame({"id": 1, "x": [1, 2, 3]})
    with pytest.raises(obligor.SpecError, match="different rows"):
        obligor.build_features(with_history(rows, features=[{"name": "big", "where": f"x > {n}"} for n in (1, 2)]))


def test_group_means_come_from_the_cases_own_file():
    cases = pl.DataFrame({"id": range(4), "job": ["a", "a", "b", "b"], "pay": [1, 3, 10, 30], "bad": [0, 1, 0, 1]})
    peers = {"source": cases, "key": "job", "ignore": ["id", "bad"], "stats": ["mean", "max"]}
    got = obligor.build_features(flat_spec(cases, {"keep": "job"}, tables={"peers": peers}))
    assert got.select("^peers.*$").rows() == [(2, 3), (2, 3), (20, 30), (20, 30)]


def test_position_and_row_summaries():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(3, 2, (240, 6)), columns=[f"{family}_{n}" for family in "ab" for n in (1, 2, 3)])
    frame = frame.mask(rng.random(frame.shape) < 0.2)
    a, standard = frame.filter(like="a_"), (frame - frame.mean()) / frame.std(ddof=0)
    sums = {family: standard.filter(like=f"{family}_").sum(axis=1, min_count=1) for family in "ab"}
    by_row = {
        "row.missing": frame.isna().sum(axis=1),
        "a_#.mean": a.mean(axis=1),
        "a_#.min": a.min(axis=1),
        "a_#.max": a.max(axis=1),
        "a_#.product": a.prod(axis=1, skipna=False),
        "a_#.normalised_sum": sums["a"],
    }
    rows = frame.assign(id=np.arange(240) // 6, n=np.arange(240))
    flat = obligor.build_features(flat_spec(rows.drop(columns="n").assign(id=rows.n, bad=0)))
    summarised = obligor.build_features(with_history(rows, pl.DataFrame({"id": range(40), "bad": 0}), order="n"))
    for name, values in by_row.items():
        np.testing.assert_allclose(flat[f"cases.{name}"], values, atol=1e-5)
        np.testing.assert_allclose(summarised[f"h.{name}.mean.all"], values.groupby(rows.id).mean(), atol=1e-5)
    by = rows.groupby("id").a_1
    np.testing.assert_allclose(
        summarised["position(h.a_1.last.all, h.a_1.min.all, h.a_1.max.all)"],
        (by.last() - by.min()) / (by.max() - by.min()),
        atol=1e-5,
    )


def test_a_zscore_within_bands():
    frame = flat_cases(400)[0].with_columns(id=pl.col("id") * 7 + 1)
    fitted = {"kind": "zscore", "columns": "a", "within": "id", "band": 500, "peers": True}
    model = obligor.fit(flat_spec(frame, features={"fitted": [fitted]}), work=1, learners=["logistic"])
    encoder = next(each for each in model.blend.bags[0].encoders if isinstance(each, ZScore))
    plain = frame.to_pandas()
    by = plain.groupby((plain.id - 1) // 500).a
    np.testing.assert_allclose(
        encoder.transform(model.plan.open(frame).compute(model.plan.program))[0],
        (plain.a - by.transform("mean")) / by.transform("std"),
        atol=1e-5,
    )


def test_cases_that_are_neither_positive_nor_negative_are_left_out():
    frame = pl.DataFrame({"id": range(5), "bad": ["Charged Off", "Current", "fully paid", None, "Late"]})
    sample = load_sample(load_spec(flat_spec(frame, {"positive": "Charged Off", "negative": "Fully Paid"})))
    assert dict(zip(sample.database.ids["id"], sample.targets.y.tolist(), strict=True)) == {0: 1, 2: 0}
    assert sample.waterfall == {"cases read": 5, "blank target": 1, "neither positive nor negative": 2}


@pytest.mark.parametrize("target", [[1, 0, 2], ["true", "false", "unsure"]])
def test_negative_alone_settles_a_third_value(target):
    sample = load_sample(load_spec(flat_spec(pl.DataFrame({"id": range(3), "bad": target}), {"negative": 0})))
    assert (sample.targets.y.tolist(), sample.waterfall["neither positive nor negative"]) == ([1, 0], 1)


def test_a_negative_value_must_exist_and_differ_from_the_positive():
    frame = pl.DataFrame({"id": range(2), "bad": ["Charged Off", "Fully Paid"]})
    with pytest.raises(obligor.DataError, match="'fully paid', but no case has the negative value"):
        load_sample(load_spec(flat_spec(frame, {"positive": "Charged Off", "negative": "Full Paid"})))
    with pytest.raises(obligor.SpecError, match="both"):
        load_sample(load_spec(flat_spec(frame, {"positive": "Charged Off", "negative": ["charged off", "Fully Paid"]})))


@pytest.mark.parametrize("by", ["colour", "a"])
def test_stratified_folds_share_a_feature_evenly(by):
    frame = flat_cases(600)[0]
    sample = load_sample(load_spec(flat_spec(frame, validation={"stratify": by, "folds": 5, "holdout": 0})))
    parts = make_split(sample, 4, seed=0)
    kinds = frame.select("bad", kind=pl.col("colour") if by == "colour" else pl.col("a").rank() // 100)
    counts = pd.concat([kinds[fold.valid].to_pandas().value_counts() for fold in parts.folds], axis=1).fillna(0)
    assert counts.shape[1] == 5 and (counts.max(axis=1) - counts.min(axis=1)).max() <= 2


@pytest.mark.parametrize(
    ("period", "start", "wanted"),
    [
        ("1w", date(2019, 1, 1), [date(2018, 12, 25), date(2019, 1, 1), date(2019, 1, 1), date(2019, 3, 26)]),
        ("1mo", date(2019, 2, 7), [date(2018, 12, 7), date(2018, 12, 7), date(2019, 1, 7), date(2019, 3, 7)]),
    ],
)
@pytest.mark.parametrize("zone", [None, "Europe/Prague"])
def test_periods_start_on_the_given_day(period, start, wanted, zone):
    days = [datetime(2018, 12, 31), datetime(2019, 1, 1), datetime(2019, 1, 7, 23), datetime(2019, 4, 1)]
    got = periods(pl.Series(days).dt.replace_time_zone(zone), 0, Validation(period=period, period_start=start))
    assert got.dt.date().to_list() == wanted


@pytest.mark.parametrize(
    ("horizon", "every", "cutoffs"),
    [
        ("2w", "1w", [date(2020, 5, 25), date(2020, 6, 1), date(2020, 6, 8)]),
        ("1w", "1mo", [date(2020, 4, 1), date(2020, 5, 1), date(2020, 6, 1)]),
        ("1mo", "10d", [date(2020, 4, 26), date(2020, 5, 6), date(2020, 5, 16)]),
    ],
)
def test_cutoffs_come_every_step_and_end_where_the_horizon_does(horizon, every, cutoffs):
    rng = np.random.default_rng(0)
    days = [date(2020, 6, 24) - timedelta(int(n)) for n in [0, *rng.integers(200, size=150)]]
    log = pl.DataFrame({"who": rng.integers(15, size=151), "day": days})
    cases = {"id": ["who", "at"], "time": "at", "target": "came", "horizon": horizon}
    cases["events"] = {"table": "log", "every": every, "periods": 3}
    sample = load_sample(load_spec({"cases": cases, "tables": {"log": {"source": log, "key": "who", "time": "day"}}}))
    length = pd.DateOffset(months=1) if horizon == "1mo" else pd.DateOffset(weeks=int(horizon[0]))
    wanted = {
        (who, at): int(any(other == who and at <= later < (at + length).date() for other, later in log.rows()))
        for at in cutoffs
        for who, day in log.rows()
        if day < at
    }
    assert {
        (who, at.date()): y for (who, at), y in zip(sample.database.ids.rows(), sample.targets.y, strict=True)
    } == wanted


@pytest.fixture(scope="module")
def extracts(tmp_path_factory):
    """A model of a folder `january`, whose history ends two days before its cases."""
    folder = tmp_path_factory.mktemp("january") / "january"
    folder.mkdir()
    frame = flat_cases(300)[0]
    rows = frame.select("id", "a", day=date(2020, 1, 29))
    rows.write_csv(folder / "h.csv")
    cases = frame.select("id", "bad", at=date(2020, 1, 31), ref=pl.format("00{}", "id"))
    table = {"source": folder / "h.csv", "key": "id", "time": "day", "max_staleness": "30d", "stats": "last"}
    spec = flat_spec(cases, {"time": "at", "ignore": "ref"}, tables={"h": table})
    return obligor.fit(spec, work=1, learners=["logistic"]), cases, rows, folder


def test_max_staleness_is_the_limit_to_the_day(extracts):
    model, cases, rows, _ = extracts
    assert model.predict(cases.with_columns(at=date(2020, 2, 28))).height == 300
    late = cases.with_columns(at=date(2020, 2, 29))
    with pytest.raises(obligor.DataError, match=r"31 days before the latest cutoff, against a max_staleness of 30d"):
        model.predict(late)
    assert model.predict(late, allow_stale=["h"]).height == 300
    with pytest.raises(obligor.DataError, match="no dated rows, against a max_staleness of 30d"):
        model.predict(cases, {"h": rows.clear()})


def test_a_swap_moves_the_tables_to_another_extract(extracts):
    model, cases, rows, folder = extracts
    (other := folder.with_name("february")).mkdir()
    rows.with_columns(-pl.col("a")).write_csv(other / "h.csv")
    swapped = model.predict(cases, swap={"january": "february"})
    assert swapped.equals(model.predict(cases, {"h": other / "h.csv"})) and not swapped.equals(model.predict(cases))
    assert model.predict(cases, {"h": rows}, swap={"january": "february"}).equals(model.predict(cases))
    with pytest.raises(obligor.DataError, match="no table's source holds 'march'"):
        model.predict(cases, swap={"march": "april"})


def test_columns_are_chosen_renamed_and_carried(extracts, tmp_path):
    model, cases, _, _ = extracts
    cases.write_csv(path := tmp_path / "cases.csv")
    got = model.predict(path, columns=["PD=probability", "ref"])
    assert got.equals(pl.DataFrame({"PD": model.predict(path)["probability"], "ref": cases["ref"]}))
    best = model.predict(path, top=1, top_per="bad", columns=["id", "rank", "ref", "bad"])
    assert best.height == 2 and best.drop("bad").rows() == [(case, 1, f"00{case}") for case in best["id"]]
    with pytest.raises(obligor.DataError, match="did you mean 'probability'"):
        model.predict(path, columns=["PD=probabilty"])
    with pytest.raises(obligor.DataError, match="need different names"):
        model.predict(path, columns=["id", "id=probability"])


def test_a_lookup_by_a_protected_column_gives_no_features():
    cases = pl.DataFrame({"id": range(6), "bad": [0, 1] * 3, "zone": list("abcabc"), "income": [3, 1, 4, 1, 5, 9]})
    zones = {"source": pl.DataFrame({"zone": list("abc"), "rent": [700, 950, 1300]}), "key": "zone"}
    spec = {"cases": {"source": cases, "id": "id", "target": "bad"}, "tables": {"zones": zones}}
    assert "zones.rent" in obligor.build_features(spec).columns
    spec["cases"]["protected"] = "zone"
    assert obligor.build_features(spec).columns == ["id", "cases.income"]
