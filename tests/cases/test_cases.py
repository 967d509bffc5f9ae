from datetime import date, datetime, timedelta

import numpy as np
import polars as pl
import pytest
from conftest import flat_cases, flat_spec

import obligor
from obligor.cases.sample import load_sample
from obligor.spec import load_spec


def sample_of(spec):
    return load_sample(load_spec(spec))


@pytest.mark.parametrize(
    ("target", "rule"),
    [
        ([1, 0, None], {}),
        ([1.0, 0.0, float("nan")], {}),
        (["TRUE", "false", " "], {}),
        (["Yes", "no", "NA"], {}),
        (["b ", "A", ""], {"positive": "B"}),
    ],
)
def test_a_blank_target_is_never_good(target, rule):
    sample = sample_of(flat_spec(pl.DataFrame({"id": [1, 2, 3], "bad": target}), rule))
    assert (sample.targets.y.tolist(), sample.waterfall) == ([1, 0], {"cases read": 3, "blank target": 1})


def test_an_interval_resamples_the_coarser_key_of_a_pair():
    from obligor.cases.entities import targets_of
    from obligor.cases.sample import load_cases
    from obligor.spec import load_spec

    pairs = pl.DataFrame({"customer": np.arange(4000) % 40, "product": np.arange(4000) // 40})
    engine, _ = load_cases(load_spec({"cases": {"source": pairs, "id": ["product", "customer"]}}))
    assert (
        targets_of(engine.database, np.zeros(len(pairs)), np.ones(len(pairs)), []).unit.tolist()
        == pairs["customer"].to_list()
    )


def test_a_target_can_be_derived_and_exclusions_can_read_dates():
    frame = pl.DataFrame(
        {"id": [1, 2, 3, 4], "dpd": [0, 120, None, 95], "at": [date(2020, 1, day) for day in (5, 6, 7, 2)]}
    )
    rules = {"time": "at", "derive": {"bad": "dpd >= 90"}, "exclude": {"pilot": "at < '2020-01-03'"}}
    sample = sample_of(flat_spec(frame, rules))
    assert (sample.targets.y.tolist(), sample.waterfall) == (
        [0, 1],
        {"cases read": 4, "excluded: pilot": 1, "blank target": 1},
    )


def test_an_unclear_target_is_refused():
    frame = pl.DataFrame({"id": [1, 2], "bad": ["Charged Off", "Paid"]})
    with pytest.raises(obligor.DataError, match="say which are bad"):
        sample_of(flat_spec(frame))
    with pytest.raises(obligor.DataError, match="holds 'charged off', 'paid', but no case has the positive"):
        sample_of(flat_spec(frame, {"positive": "Charge Off"}))


def test_labels_from_a_performance_table():
    opened = [date(2020, 1, 15)] * 5 + [date(2021, 3, 15)] * 2
    cases = pl.DataFrame({"id": range(7), "opened": opened, "staff": [0, 0, 0, 0, 1, 0, 0]})
    rows = [
        (0, date(2021, 1, 14), 90),
        (1, date(2021, 1, 15), 120),
        (1, date(2020, 1, 14), 120),
        (1, date(2020, 5, 5), 0),
        (2, date(2020, 6, 6), 45),
    ]
    rows += [(3, date(2020, 6, 6), 0), (4, date(2020, 6, 6), 95), (5, date(2021, 6, 6), 95), (6, date(2021, 6, 30), 0)]
    label = {"table": "perf", "bad": "dpd >= 90", "indeterminate": "dpd >= 30"}
    tables = {"perf": {"source": pl.DataFrame(rows, ["id", "day", "dpd"], orient="row"), "key": "id", "time": "day"}}
    sample = sample_of(
        flat_spec(
            cases,
            {"time": "opened", "horizon": "12mo", "label": label, "exclude": {"staff": "staff = 1"}},
            tables=tables,
        )
    )
    assert dict(zip(sample.database.ids["id"], sample.targets.y.tolist(), strict=True)) == {0: 1, 1: 0, 3: 0}
    assert sample.waterfall == {"cases read": 7, "excluded: staff": 1, "immature": 2, "indeterminate": 1}


def trade_log(seed=0, rows=6000):
    rng = np.random.default_rng(seed)
    customer = rng.integers(60, size=rows)
    return pl.DataFrame(
        {
            "customer": customer,
            "bond": (customer // 10 * 5 + rng.geometric(0.3, rows)) % 30,
            "side": rng.choice(["Buy", "Sell"], rows),
            "day": np.datetime64("2018-01-01") + rng.integers(7 * 20, size=rows),
            "status": rng.choice(["Done", "Holding"], rows, p=[0.8, 0.2]),
        }
    )


def events_spec(log, tables=None, **events):
    cases = {"id": ["customer", "bond", "side", "week"], "time": "week", "target": "traded", "horizon": "1w"}
    cases["events"] = {"table": "trades", "periods": 6, "lookback": "4w", "positive": "status <> 'Holding'"} | events
    return {
        "cases": cases,
        "tables": {"trades": {"source": log, "key": ["customer", "bond", "side"], "time": "day"}} | (tables or {}),
    }


def test_snapshots_equal_a_plain_loop():
    log = trade_log().filter(pl.col("day") <= date(2018, 5, 17))  # A Thursday, so the week from 14 May is incomplete.
    sample = sample_of(events_spec(log, mirror={"side": ["buy", "sell"]}, candidates="customer < 50"))
    wanted = {}
    for week in (date(2018, 5, 7) - timedelta(weeks=n) for n in range(6)):
        traded = {
            (c, b, s) for c, b, s, day, status in log.rows() if 0 <= (day - week).days < 7 and status != "Holding"
        }
        for c, b, _, day, _ in log.rows():
            for side in ("Buy", "Sell") if 0 < (week - day).days <= 28 and c < 50 else ():
                wanted[c, b, side, datetime(week.year, week.month, week.day)] = int((c, b, side) in traded)
    assert dict(zip(sample.database.ids.rows(), sample.targets.y.tolist(), strict=True)) == wanted


def test_sampled_negatives_leave_probabilities_right_and_the_coming_period_is_scored():
    log = trade_log(rows=9000)
    true_rate = sample_of(events_spec(log)).targets.y.mean()
    model = obligor.fit(events_spec(log, negatives=0.3), work=2)
    scores = model.predict()
    assert scores["week"].unique().to_list() == [datetime(2018, 5, 21)]
    assert scores["probability"].mean() == pytest.approx(true_rate, rel=0.15)
    top = model.predict(top=2)
    best = scores.group_by("customer").agg(pl.col("probability").top_k(2)).explode("probability")
    assert sorted(top.select("customer", "probability").rows()) == sorted(best.rows())


def test_embeddings_equal_pca_of_cosines_and_ignore_later_events():
    def embedded(log):
        tables = {"taste": {"source": log, "key": "customer", "time": "day", "embed": "bond", "embed_size": 3}}
        return sample_of(events_spec(trade_log(), tables)).made["taste"]

    log = trade_log()
    got = embedded(log)
    early = log.filter(pl.col("day") < date(2018, 4, 9))
    met = np.zeros((60, 30))
    met[early["customer"], early["bond"]] = 1
    from sklearn.decomposition import PCA
    from sklearn.metrics.pairwise import cosine_similarity

    np.testing.assert_allclose(
        np.abs(got.drop("customer").to_numpy()), np.abs(PCA(3).fit_transform(cosine_similarity(met))), atol=1e-6
    )
    assert embedded(early).equals(got)


def test_earlier_outcomes_appear_once_their_horizon_has_passed():
    cases = pl.DataFrame(
        {
            "id": range(4),
            "who": 1,
            "at": [date(2020, 1, 10), date(2020, 2, 9), date(2020, 2, 10), date(2020, 6, 1)],
            "bad": [1, 0, 1, 0],
        }
    )
    table = {"outcomes": True, "key": "who", "stats": ["count", "sum"], "windows": ["all"]}
    got = obligor.build_features(flat_spec(cases, {"time": "at", "horizon": "1mo"}, tables={"past": table}))
    assert got.select("past.outcome.count.all", "past.outcome.sum.all").rows() == [(0, None), (0, None), (1, 1), (3, 2)]


@pytest.mark.parametrize("site", [{}, {"memory": "1MB"}], ids=["in memory", "partitioned"])
def test_labels_in_a_file_of_their_own_give_the_model_that_a_join_would(tmp_path, monkeypatch, site):
    monkeypatch.setenv("OBLIGOR_SCRATCH", str(tmp_path))
    cases = flat_cases(4000)[0].with_columns(status=pl.when("bad").then(pl.lit("Default")).otherwise(pl.lit("Paid")))
    outcomes = cases.select("id", "status", arrears=pl.col("bad") * 90)[500:].reverse()
    cases, rules = cases.drop("bad", "status"), {"target": "status", "positive": "default"}
    outcomes.write_csv(path := tmp_path / "outcomes.csv")
    apart = flat_spec(cases, rules | {"target_table": "outcomes"}, tables={"outcomes": {"source": path, "key": "id"}})
    joined = cases.join(outcomes.drop("arrears"), on="id", how="left", maintain_order="left")
    model, wanted = obligor.fit(apart, work=1, **site), obligor.fit(flat_spec(joined, rules), work=1)
    assert model.summary["waterfall"] == {"cases read": 4000, "blank target": 500}
    judged = obligor.evaluate(model, cases).summary["headline"]
    assert judged == obligor.evaluate(wanted, joined).summary["headline"]
    assert obligor.monitor_model(model, cases, {"outcomes": path}).summary["headline"]["auroc"] == judged["auroc"]
    path.unlink()  # New cases have no labels.
    assert model.predict(cases).equals(wanted.predict(cases))
    assert "headline" not in obligor.monitor_model(model, cases).summary


@pytest.mark.parametrize(
    ("cases", "table", "message"),
    [
        ({"target_table": "outcome"}, {}, "no table 'outcome'.*outcomes"),
        ({"target": "late"}, {}, r"\[tables.outcomes\] target: no column 'late'"),
        ({}, {"offset": {"column": "bad"}}, "must be undated"),
        ({}, {"source": pl.DataFrame({"id": [1, 1, 2, 2], "bad": [0, 1, 0, 1]})}, "several rows for one id"),
    ],
)
def test_a_file_of_labels_that_cannot_serve_is_refused(cases, table, message):
    tables = {"outcomes": {"source": pl.DataFrame({"id": [1, 2], "bad": [0, 1]}), "key": "id"} | table}
    with pytest.raises(obligor.ObligorError, match=message):
        sample_of(flat_spec(pl.DataFrame({"id": [1, 2]}), {"target_table": "outcomes"} | cases, tables=tables))


def days(numbers):
    return np.datetime64("2020-01-06") + np.asarray(numbers)


def test_with_a_horizon_of_zero_no_case_sees_its_own_outcome():
    frame = pl.DataFrame(
        {"id": range(60), "who": np.arange(60) // 2, "at": days(np.arange(60) % 2), "bad": [1, 0] * 30}
    )
    tables = {"earlier": {"outcomes": True, "key": "who", "stats": "sum", "windows": "all"}}
    features = obligor.build_features(flat_spec(frame, {"time": "at", "horizon": "0d"}, tables=tables))
    assert features["earlier.outcome.sum.all"].fill_nan(None).to_list() == [None, 1] * 30


@pytest.mark.parametrize(("same_day", "deciding"), [(False, range(7)), (True, range(1, 8))])
def test_a_label_covers_a_whole_horizon_wherever_the_cutoffs_day_goes(same_day, deciding):
    frame = pl.DataFrame({"id": range(10), "at": days([0] * 10)})
    rows = pl.DataFrame({"id": range(10), "day": days(range(10)), "dpd": 90})
    rules = {"time": "at", "horizon": "1w", "label": {"table": "rows", "bad": "dpd >= 90"}}
    tables = {"rows": {"source": rows, "key": "id", "time": "day", "same_day": same_day}}
    assert np.flatnonzero(sample_of(flat_spec(frame, rules, tables=tables)).targets.y).tolist() == list(deciding)


@pytest.mark.parametrize("same_day", [False, True])
def test_every_month_end_case_is_judged_on_as_many_statements(same_day):
    ends = pl.date_range(date(2021, 1, 1), date(2021, 12, 1), "1mo", eager=True).dt.month_end()
    frame = pl.DataFrame({"id": range(60), "who": np.arange(60) // 5, "at": ends.gather(np.arange(60) % 5)})
    rules = {"time": "at", "horizon": "3mo", "label": {"table": "rows", "bad": "dpd >= 90"}}
    rows = pl.DataFrame({"who": range(12), "day": ends, "dpd": 90})
    tables = {"rows": {"source": rows, "key": "who", "time": "day", "same_day": same_day}}
    assert sample_of(flat_spec(frame, rules, tables=tables)).targets.y.reshape(12, 5).sum(axis=0).tolist() == [3] * 5


def weekly_spec(events, **link):
    rng = np.random.default_rng(0)
    log = pl.DataFrame({"who": rng.integers(200, size=1500), "day": days(rng.integers(70, size=1500))})
    cases = {"id": ["who", "week"], "target": "came", "time": "week", "horizon": "1w"}
    tables = {"log": {"source": log, "key": "who", "time": "day"} | link, "earlier": {"outcomes": True, "key": "who"}}
    return {"cases": cases | {"events": {"table": "log", "periods": 4} | events}, "tables": tables}


def test_same_day_events_give_every_period_asked_for():
    sample = sample_of(weekly_spec({}, same_day=True))
    assert (sample.database.cutoffs.n_unique(), list(sample.waterfall)) == (4, ["cases read"])


def test_sampling_negatives_leaves_earlier_outcomes_whole():
    whole, sampled = (sample_of(weekly_spec({"negatives": share})) for share in (1.0, 0.3))
    assert len(sampled.targets.y) < len(whole.targets.y)
    assert sampled.made["earlier"].equals(whole.made["earlier"])
