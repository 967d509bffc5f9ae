"""Targets however they are spelled or derived, and cutoffs that were mistyped."""

from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest
from conftest import flat_spec
from lenders import applications, spec_of

import obligor
from obligor.cases.labels import are_strays
from obligor.cases.maturity import fading_from
from obligor.cases.sample import load_sample
from obligor.drafting import draft_spec
from obligor.execution.context import ExecutionContext
from obligor.search.setup import make_split
from obligor.spec import load_spec


def sample_of(spec):
    return load_sample(load_spec(spec))


def target(values, **rules):
    return sample_of(flat_spec(pl.DataFrame({"id": range(len(values)), "bad": values}), rules)).targets.y.tolist()


ONES = ["1", "1.0", " 1", "TRUE", "01", "1,0", "+1", "1.000000e+00", "Yes", "y"]
ZEROS = ["0", "0.0", "0 ", "False", "00", "0,00", "-0", "0.000000e+00", "NO", "n"]


@pytest.mark.parametrize("rules", [{}, {"positive": 1}, {"positive": True, "negative": "00"}, {"negative": 0}])
def test_ones_and_zeros_mean_the_same_however_they_are_spelled(rules):
    assert target(ONES + ZEROS, **rules) == [1] * 10 + [0] * 10


def test_a_declared_value_takes_in_its_other_spellings_but_no_other_code():
    assert target(ONES + ZEROS, positive=0) == [0] * 10 + [1] * 10
    assert target(["2", "02", "2,0", "1", "20"], positive=2) == [1, 1, 1, 0, 0]
    assert target(["T", "Y", "F", "N", "C"], positive="T", negative="F") == [1, 0]
    assert target(["F", "N"], positive="F") == [1, 0]


@pytest.mark.parametrize(
    ("values", "rules"),
    [([1, 1, 2], {}), (["good", "poor"], {}), (["0", "1", "open"], {}), (["paid", "lost"], {"positive": "unpaid"})],
)
def test_no_message_proposes_a_bad_value(values, rules):
    with pytest.raises(obligor.DataError, match="`positive`") as error:
        target(values, **rules)
    assert "positive =" not in str(error.value) and "did you mean" not in str(error.value)


@pytest.mark.parametrize(("values", "good"), [([0, 1], 1), ([0, 1], True), (["no", "yes"], 1), ([1, 2], 1)])
def test_calling_one_good_asks_for_the_bad_values(values, good):
    with pytest.raises(obligor.SpecError, match="also say which are bad under `positive`"):
        target(values, negative=good)


def test_a_word_listed_as_missing_is_no_outcome():
    assert target(["0", "open", "1"], missing=["open"]) == [0, 1]


def test_init_reads_a_target_of_mixed_spellings():
    frame = pl.DataFrame({"x": np.arange(80) / 7, "bad": ONES * 2 + ZEROS * 6})
    draft = draft_spec(frame, {"target": "bad"})
    assert "positive" not in draft.spec["cases"] and "25.0%" in draft.sections[0].comments["target"]


RNG = np.random.default_rng(0)
AT, LATER = np.datetime64("2019-01-01") + RNG.integers(700, size=300), RNG.integers(1, 800, 300)
LOANS = pl.DataFrame({"id": range(300), "at": AT, "ended": AT + LATER})


@pytest.mark.parametrize("is_apart", [False, True], ids=["in the cases", "in a file of labels"])
@pytest.mark.parametrize(
    "sql", ["ended - cutoff < 360", "(ended - cutoff) / 30 < 12", "ended < cutoff + INTERVAL '360 days'"]
)
def test_a_derived_target_reads_later_dates(sql, is_apart):
    spec = flat_spec(LOANS, {"time": "at", "derive": {"bad": sql}})
    if is_apart:
        tables = {"labels": {"source": LOANS.drop("at"), "key": "id", "derive": {"bad": sql}}}
        spec = flat_spec(LOANS.drop("ended"), {"time": "at", "target_table": "labels"}, tables=tables)
    assert sample_of(spec).targets.y.tolist() == (LATER < 360).tolist()


@pytest.mark.parametrize("site", [{}, {"memory": "1MB", "scratch": "."}], ids=["in memory", "partitioned"])
@pytest.mark.parametrize("sql", ["ended - cutoff < 200", "age < 200"])
def test_a_label_may_read_the_cutoff(sql, site, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = {"source": LOANS.drop("at"), "key": "id", "time": "ended", "derive": {"age": "ended - cutoff"}}
    label = {"table": "rows", "bad": sql, "observed_until": "2024-01-01"}
    spec = flat_spec(LOANS.drop("ended"), {"time": "at", "horizon": "1y", "label": label}, tables={"rows": rows})
    with ExecutionContext(**site) as context:
        assert load_sample(load_spec(spec), 0, context).labels.bad.tolist() == (LATER < 200).tolist()


def test_an_exclusion_reads_later_dates_and_the_cutoff():
    rules = {"time": "at", "derive": {"bad": "id % 2 = 0"}, "exclude": {"brief": "ended - cutoff < 90"}}
    assert sample_of(flat_spec(LOANS, rules)).usable.tolist() == np.flatnonzero(LATER >= 90).tolist()


def test_nothing_that_a_target_is_derived_from_is_a_feature():
    frame = LOANS.with_columns(pl.Series(name, RNG.random(300)) for name in ("due", "paid", "income"))
    frame = frame.with_columns(born=pl.col("at") - pl.duration(days=pl.col("id") + 9000))
    derive = {"short": "due - paid", "bad": "short > 0.2 AND ended - at < 500", "burden": "due / income"}
    derive |= {"twice": "2 * burden", "years": "(at - born) / 365"}
    features = obligor.build_features(flat_spec(frame, {"time": "at", "derive": derive})).columns
    assert {name.split(".")[1] for name in features if name.count("cases.") == 1} >= {"income", "years"}
    assert not [
        name for name in features for word in ("due", "paid", "ended", "short", "burden", "twice") if word in name
    ]


def test_nor_is_a_lookup_that_it_joins():
    frame = LOANS.with_columns(status=pl.Series(RNG.choice(["paid", "lost"], 300)), income=RNG.random(300))
    statuses = {"source": pl.DataFrame({"status": ["paid", "lost"], "severity": [0, 3]}), "key": "status"}
    spec = flat_spec(frame, {"derive": {"bad": "status = 'lost'"}}, tables={"statuses": statuses})
    assert obligor.build_features(spec).columns == ["id", "cases.income"]


@pytest.mark.parametrize("stray", [date(2032, 3, 1), date(2025, 3, 1), date(1900, 1, 1), date(9999, 12, 31)])
@pytest.mark.parametrize(("lender", "today"), [("immature_tail", date(2027, 1, 1)), ("steady", date(2023, 1, 15))])
def test_a_mistyped_cutoff_is_named_and_changes_nothing_for_the_other_cases(lender, today, stray, monkeypatch):
    monkeypatch.setattr("obligor.cases.maturity.time.time", lambda: (today - date(1970, 1, 1)).days * 86400)
    cases = applications(lender, 4000, 0)[0]
    spoiled = cases.with_columns(cases["applied"].clone().scatter(3999, stray))
    clean, got = sample_of(spec_of(lender, cases[:-1])), sample_of(spec_of(lender, spoiled))
    assert got.waterfall["immature"] == clean.waterfall["immature"] and got.waterfall["stray cutoff"] == 1
    assert all(np.array_equal(own, vars(clean.targets)[name]) for name, own in vars(got.targets).items())
    assert f"row 4000 ({stray})" in got.database.notes[0]


def test_a_cutoff_just_past_the_rest_does_not_hide_a_fade():
    days = np.repeat(np.arange(400.0), 100)
    bad = np.random.default_rng(0).random(len(days)) < 0.2 * ((400 - days) / 30).clip(0, 1)
    spoiled = np.append(days[:-1], 440)
    starts = [fading_from(times, bad, np.ones(len(bad)), 30) for times in (days, spoiled)]
    assert 365 < starts[0] < 380 and starts[0] == starts[1]


def test_a_mistyped_cutoff_does_not_make_three_periods_of_two():
    cases = applications("steady", 1000, 0)[0]
    cutoffs = pl.Series("applied", [date(2020, 1, 1)] * 800 + [date(2021, 1, 1)] * 199 + [date(2020, 1, 11)])
    split = make_split(sample_of(spec_of("steady", cases.with_columns(cutoffs))), 2, 0)
    assert (split.scheme, split.is_out_of_time) == ("stratified", False)


@pytest.mark.parametrize("stray", ["2032-03-01", "1900-01-01"])
def test_a_mistyped_event_moves_no_snapshot(stray):
    rng = np.random.default_rng(0)
    log = pl.DataFrame({"id": rng.integers(50, size=600), "on": np.datetime64("2021-01-04") + np.arange(600) // 6})
    events = {"table": "log", "periods": 3, "lookback": "4w"}
    cases = {"id": ["id", "at"], "target": "bad", "time": "at", "horizon": "1w", "events": events}
    clean, got = (
        sample_of({"cases": cases, "tables": {"log": {"source": rows, "key": "id", "time": "on"}}})
        for rows in (log, pl.concat([log, log.head(1).with_columns(on=date.fromisoformat(stray))]))
    )
    assert got.all_ids.equals(clean.all_ids) and got.targets.y.tolist() == clean.targets.y.tolist()
    assert got.all_cutoffs.max().date() == date(2021, 4, 5)  # The last Monday with a whole week after it.


def test_first_loans_and_a_late_cohort_are_no_strays():
    days = [-500, -300, -100, *range(1000), *range(1400, 1430), 5000]
    cutoffs = pl.Series([date(2015, 1, 1) + timedelta(day) for day in days]).cast(pl.Datetime("us"))
    assert np.flatnonzero(are_strays(cutoffs)).tolist() == [len(days) - 1]


def test_one_mid_month_cutoff_leaves_the_month_end_cases_their_last_statement():
    cutoffs = [date(2021, 2, 28)] * 40 + [date(2021, 2, 17)]
    rows = pl.DataFrame({"id": [*range(41), 0], "day": [date(2021, 3, 31)] * 41 + [date(2021, 4, 30)], "dpd": 90})
    rules = {"time": "at", "horizon": "1mo", "label": {"table": "rows", "bad": "dpd >= 90"}}
    tables = {"rows": {"source": rows, "key": "id", "time": "day", "same_day": True}}
    sample = sample_of(flat_spec(pl.DataFrame({"id": range(41), "at": cutoffs}), rules, tables=tables))
    assert sample.labels.bad.tolist() == [True] * 40 + [False]
