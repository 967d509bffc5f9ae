from datetime import UTC, date, datetime, timedelta
from itertools import product

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import obligor
from obligor.engine.clock import Clock


def build(cases, rows, *, case_keys=None, more=None, **table):
    table = {"source": pl.DataFrame(rows), "key": "k", "time": "t", "windows": ["all"], "stats": ["sum"]} | table
    table = {key: value for key, value in table.items() if value is not None}
    spec = {
        "cases": {"source": pl.DataFrame(cases), "time": "cutoff"} | (case_keys or {}),
        "tables": {"h": table} | (more or {}),
    }
    return obligor.build_features(spec)


def sums(cutoff, times, *, window="all", case_keys=None, extra=None, **table):
    """Row n is worth 10**n, so the digits of the result show which rows were seen."""
    rows = {"k": 1, "t": times, "x": [10.0**n for n in range(len(times))]} | (extra or {})
    return build({"k": [1], "cutoff": [cutoff]}, rows, case_keys=case_keys, windows=[window], **table)[
        f"h.x.sum.{window}"
    ][0]


def test_a_window_holds_its_start_but_not_the_cutoff():
    times = [
        datetime(2020, 1, 10, 11, 59, 59),
        datetime(2020, 1, 10, 12),
        datetime(2020, 1, 20, 11, 59, 59),
        datetime(2020, 1, 20, 12),
    ]
    assert sums(datetime(2020, 1, 20, 12), times, window="10d") == 110


def test_months_follow_the_calendar():
    assert sums(date(2020, 3, 31), [date(2020, 2, 28), date(2020, 2, 29), date(2020, 3, 30)], window="1mo") == 110


DAYS = [date(2020, 1, 2), date(2020, 1, 18), date(2020, 1, 19), date(2020, 1, 20), date(2020, 1, 21)]


@pytest.mark.parametrize(
    ("rule", "seen"), [({}, 111), ({"same_day": True}, 1111), ({"lag": "1d"}, 11), ({"lag": "1w"}, 1)]
)
def test_a_day_is_visible_once_it_has_ended(rule, seen):
    assert sums(datetime(2020, 1, 20, 15), DAYS, **rule) == seen


@pytest.mark.parametrize(
    "months",
    [["2020-01", "2020-02", "2020-03"], ["Jan-2020", "Feb-2020", "Mar-2020"], [date(2020, m, 1) for m in (1, 2, 3)]],
)
def test_a_month_is_visible_once_it_has_ended(months):
    assert sums(date(2020, 3, 15), months) == 11


def test_precision_can_be_declared():
    assert sums(date(2020, 3, 15), [date(2020, m, 1) for m in (1, 2, 3)], precision="day") == 111


def test_rows_mostly_on_the_cutoff_day_must_be_explained():
    with pytest.raises(obligor.DataError, match="same_day = true"):
        sums(date(2020, 1, 20), [date(2020, 1, 20)] * 3 + [date(2020, 1, 2)])
    assert sums(date(2020, 1, 20), [date(2020, 1, 20)] * 3 + [date(2020, 1, 2)], same_day=False) == 1000


def test_a_row_must_also_be_known():
    known = [date(2020, 1, 19), date(2020, 1, 20), None]
    assert sums(date(2020, 1, 20), [date(2020, 1, 5)] * 3, extra={"loaded": known}, known="loaded") == 1


def test_offsets_up_to_zero_are_visible():
    rows = {"k": 1, "m": [-4, -3, 0, 1, None], "x": [1.0, 10, 100, 1000, 10_000]}
    got = build(
        {"k": [1]},
        rows,
        case_keys={"time": None},
        time=None,
        offset={"column": "m", "unit": "month"},
        windows=["3mo", "all"],
    )
    assert got.select("h.x.sum.3mo", "h.x.sum.all").row(0) == (110, 111)


def test_zones_compare_as_instants():
    cutoff = pl.Series([datetime(2020, 6, 1, 12)]).dt.replace_time_zone("America/New_York")[0]
    assert sums(cutoff, [datetime(2020, 6, 1, 15, 59, tzinfo=UTC), datetime(2020, 6, 1, 16, tzinfo=UTC)]) == 1
    assert sums(cutoff, ["2020-06-01T17:59:00+02:00", "2020-06-01T16:00:00Z"]) == 1


def test_a_day_ends_in_the_cutoffs_zone():
    cutoff = pl.Series([datetime(2020, 6, 1, 22)]).dt.replace_time_zone("America/New_York")[0]
    assert sums(cutoff, [date(2020, 5, 30), date(2020, 5, 31), date(2020, 6, 1)]) == 11


def test_local_times_beside_zoned_ones_need_a_zone():
    times = [datetime(2020, 6, 1, 9, 59, tzinfo=UTC), datetime(2020, 6, 1, 10, 1, tzinfo=UTC)]
    with pytest.raises(obligor.DataError, match="timezone"):
        sums(datetime(2020, 6, 1, 12), times)
    assert sums(datetime(2020, 6, 1, 12), times, case_keys={"timezone": "Europe/Prague"}) == 1


CASE = {"k": [1], "cutoff": [date(2020, 1, 20)]}


def declared(rows, *features, cases=CASE, **table):
    return build(cases, rows, features=list(features), **table)


def test_later_dates_read_as_missing_unless_scheduled():
    rows = {"k": 1, "t": date(2020, 1, 2), "end": [date(2020, 1, 15), date(2020, 1, 25)]}
    wanted = {"columns": "end", "stats": ["count", "min"]}
    assert declared(rows, wanted, stats=[]).select("h.end.age.count.all", "h.end.age.min.all").row(0) == (1, 5)
    assert declared(rows, wanted, stats=[], scheduled="end").select("h.end.age.count.all", "h.end.age.min.all").row(
        0
    ) == (2, -5)


def test_derived_columns_and_subsets_cannot_see_later_dates():
    rows = {"k": 1, "t": date(2020, 1, 2), "paid": [date(2020, 1, 15), date(2020, 1, 25), None]}
    derive = {
        "late": "paid - t",
        "waiting": "COALESCE(paid, cutoff) - t",
        "state": "CASE WHEN paid IS NULL THEN 'Open' ELSE 'Paid' END",
    }
    got = declared(
        rows, {"where": "paid IS NULL", "name": "open"}, {"columns": "state=Open", "stats": "sum"}, derive=derive
    )
    assert got.select("h.late.sum.all", "h.waiting.sum.all", "h[open].rows.count.all", "h.state=open.sum.all").row(
        0
    ) == (13, 49, 2, 2)


def test_no_history_gives_a_count_of_zero_and_missing_statistics():
    got = build(
        {"k": [1, 2, None], "cutoff": date(2020, 1, 20)},
        {"k": [1, None], "t": date(2020, 1, 2), "x": 5.0},
        stats=["count", "sum"],
    )
    assert got.drop("row").rows() == [(1, 5), (0, None), (0, None)]


def test_only_the_version_in_force_counts():
    cases = {"k": 1, "cutoff": [date(2020, 1, day) for day in (5, 15, 25)]}
    rows = {"k": 1, "loan": ["a", "b", "a"], "t": [date(2020, 1, day) for day in (2, 3, 10)], "x": [1.0, 10, 100]}
    assert build(cases, rows, record="loan")["h.x.sum.all"].to_list() == [11, 110, 110]
    assert build(cases, rows, record=[])["h.x.sum.all"].to_list() == [10, 100, 100]
    rows["until"] = [date(2020, 1, 10), date(2020, 1, 20), None]
    assert build(cases, rows, valid_to="until")["h.x.sum.all"].to_list() == [11, 110, 100]


@given(
    st.lists(
        st.tuples(st.integers(0, 1), st.sampled_from("abc"), st.integers(1, 27), st.integers(0, 3)),
        min_size=1,
        max_size=30,
    )
)
def test_versions_and_two_stages_equal_a_plain_loop(drawn):
    rows = [
        (k, loan, datetime(2020, 1, day, 9), datetime(2020, 1, day + delay, 9), 2.0**n)
        for n, (k, loan, day, delay) in enumerate(drawn)
    ]
    frame = pl.DataFrame(rows, ["k", "loan", "t", "known", "x"], orient="row")
    cases = [(k, datetime(2020, 1, day, 12)) for k in (0, 1) for day in (3, 12, 20, 30)]
    per_loan = [{"columns": "x", "stats": "sum", "per": "loan", "then": "max"}]
    for known, record in product((None, "known"), (None, "loan")):
        got = build(
            pl.DataFrame(cases, ["k", "cutoff"], orient="row"), frame, known=known, record=record, features=per_loan
        )
        for (key, cutoff), result in zip(
            cases, got.select("h.x.sum.all", "h.per_loan.(h.x.sum.all).max.all").rows(), strict=True
        ):
            sums = []
            for name in "abc":
                seen = [
                    ((t, known and loaded), x)
                    for k, loan, t, loaded, x in rows
                    if (k, loan) == (key, name) and (loaded if known else t) < cutoff
                ]
                latest = max(((t, loaded or t) for (t, loaded), _ in seen), default=None)
                sums += [sum(x for (t, loaded), x in seen if not record or (t, loaded or t) == latest)] if seen else []
            assert result == (pytest.approx((sum(sums), max(sums))) if sums else (None, None))


def test_time_from_a_year_and_a_month_or_from_a_lookup():
    rows = {"k": 1, "y": [2019, 2020], "m": [12, 1], "x": [1.0, 10]}
    assert build(CASE, rows, time={"year": "y", "month": "m"})["h.x.sum.all"][0] == 1
    orders = {
        "source": pl.DataFrame({"order": [7, 8], "placed": [date(2020, 1, 19), date(2020, 1, 21)]}),
        "key": "order",
        "parent": "h",
    }
    got = build(
        CASE,
        {"k": 1, "order": [7, 8, 9], "x": [1.0, 10, 100]},
        time={"table": "orders", "column": "placed"},
        more={"orders": orders},
    )
    assert got["h.x.sum.all"][0] == 1


def test_order_breaks_ties_and_picks_come_from_one_row():
    rows = {"k": 1, "t": date(2020, 1, 2), "n": [2, 1], "a": [1.0, 2], "b": [9.0, 8]}
    assert declared(rows, order="n", stats=["last"])["h.a.last.all"][0] == 1
    assert declared(rows, {"columns": ["a", "b"], "pick": 1}, ignore="n").select("h.a.row1", "h.b.row1").row(0) == (
        2,
        8,
    )


def test_subsets_by_equality_with_the_case_and_windows_by_another_date():
    cases = {"k": 1, "cutoff": date(2020, 1, 20), "product": ["Card", "loan"]}
    rows = {"k": 1, "t": date(2015, 1, 2), "kind": ["card", "card", "loan"], "x": [1.0, 10, 100]}
    rows["ended"] = [date(2019, 1, 19), date(2019, 1, 20), date(2020, 1, 21)]
    same, ended = (
        {"columns": "x", "stats": "sum", "same": {"product": "kind"}},
        {"columns": "x", "stats": "sum", "by": "ended", "windows": "1y"},
    )
    got = declared(rows, same, ended, cases=cases)
    assert got["h[kind=cases.product].x.sum.all"].to_list() == [11, 100]
    assert got["h[ended.age<=1y].x.sum.all"].to_list() == [10, 10]


def test_two_stages_within_one_table():
    rows = {
        "k": 1,
        "loan": ["a", "a", "b", "b"],
        "t": [date(2020, 1, day) for day in (2, 9, 5, 25)],
        "x": [1.0, 10, 100, 1000],
    }
    got = declared(rows, {"columns": "x", "stats": "sum", "per": "loan", "then": ["max", "count", "last"]})
    assert got.select(f"h.per_loan.(h.x.sum.all).{stat}.all" for stat in ("max", "count", "last")).row(0) == (
        100,
        2,
        11,
    )


def test_lookups_and_histories_nest_in_any_order():
    accounts = pl.DataFrame({"k": [1, 2], "district": [5, 6]})
    districts = pl.DataFrame({"district": [5], "salary": [300.0]})
    crimes = pl.DataFrame({"district": [5, 5], "t": [date(2020, 1, 2), date(2020, 2, 2)], "kind": ["a", "b"]})
    tables = {
        "account": {"source": accounts, "key": "k"},
        "district": {"source": districts, "key": "district", "parent": "account"},
        "crimes": {
            "source": crimes,
            "key": "district",
            "parent": "district",
            "time": "t",
            "features": [{"columns": "kinds.harm", "stats": "sum"}],
        },
        "kinds": {"source": pl.DataFrame({"kind": ["a", "b"], "harm": [3.0, 4]}), "key": "kind", "parent": "crimes"},
    }
    got = obligor.build_features(
        {
            "cases": {"source": pl.DataFrame({"k": [1, 2], "cutoff": date(2020, 1, 20)}), "time": "cutoff"},
            "tables": tables,
        }
    )
    assert got.select("district.salary", "crimes.kinds.harm.sum.all").rows() == [(300, 3), (None, None)]


@pytest.mark.parametrize("period", ["1mo", "6mo", "13mo", "1y", "200y", "2w"])
def test_a_window_starts_where_polars_calendar_puts_it(period):
    cutoffs = pl.datetime_range(datetime(1967, 12, 1), datetime(1973, 4, 1), "17h", eager=True)
    np.testing.assert_array_equal(
        Clock(cutoffs, len(cutoffs)).back(period), cutoffs.dt.offset_by(f"-{period}").cast(int)
    )


@pytest.mark.parametrize(
    ("zone", "change"),
    [
        ("America/Sao_Paulo", date(2018, 11, 4)),
        ("Asia/Beirut", date(2021, 3, 28)),
        ("America/Havana", date(2020, 11, 1)),
    ],
)
@pytest.mark.parametrize("rule", [{}, {"same_day": True}, {"lag": "1d"}])
def test_days_stay_whole_where_the_clocks_skip_or_repeat_midnight(zone, change, rule):
    days = [change + timedelta(days=n) for n in range(-4, 4)]
    cases, rows = {"k": 1, "cutoff": days[3:]}, {"k": 1, "t": days, "x": [10.0**n for n in range(8)]}
    got = build(cases, rows, case_keys={"timezone": zone}, windows=["2d"], **rule)["h.x.sum.2d"]
    last = -1 + ("same_day" in rule) - ("lag" in rule)
    assert got.to_list() == [sum(10**n for n in range(at - 2, min(at + last + 1, 8))) for at in range(3, 8)]


@pytest.mark.parametrize(("zone", "hour"), [("America/New_York", 0), ("Asia/Tokyo", -9)])
def test_months_stored_as_instants_stay_hidden_until_they_end(zone, hour):
    """A month is stored as its midnight in UTC, or as its local midnight converted to UTC."""
    months = [datetime(2021, month, 1, tzinfo=UTC) + timedelta(hours=hour) for month in (1, 2, 3)]
    assert sums(datetime(2021, 3, 20, 10), months, case_keys={"timezone": zone}) == 11
