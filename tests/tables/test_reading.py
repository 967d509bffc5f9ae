import gzip
from datetime import date, datetime

import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import obligor
from obligor.sources.writing import writer_for
from obligor.tables.dates import parse_dates

CLEAN = """\
id,cutoff,born,amount,city
1,2020-01-20,1990-03-25,1234.5,Brno
2,2020-02-13,1985-12-01,-7.25,Köln
3,2020-03-04,,,Brno
"""


def read(source, **cases):
    return obligor.build_features({"cases": {"source": source, "id": "id", "time": "cutoff"} | cases})


def saved(tmp_path, content, name="cases.csv"):
    (path := tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


EXPECTED = pl.DataFrame(
    {
        "id": [1, 2, 3],
        "cases.born.age": pl.Series(
            [(date(2020, 1, 20) - date(1990, 3, 25)).days, (date(2020, 2, 13) - date(1985, 12, 1)).days, None],
            dtype=pl.Float32,
        ),
        "cases.amount": pl.Series([1234.5, -7.25, None], dtype=pl.Float32),
        "cases.city": ["brno", "köln", "brno"],
    }
)
SPELLINGS = {
    "clean": CLEAN,
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16 with no mark": CLEAN.encode("utf-16-le"),
    "nul as padding": CLEAN.replace("Brno", "Brno\0"),
    "cp1252": CLEAN.encode("cp1252"),
    "title": "Loan extract, March\n\n" + CLEAN,
    "padded title": "Loan extract,,,,\n,,,,\n" + CLEAN,
    "empty rows": CLEAN.replace("\n2", "\n\n,,,,\n2") + "\n\n",
    "totals": CLEAN + "Total,,,1227.25,\n",
    "stray spaces": CLEAN.replace(",", " , "),
    "letter case": CLEAN.replace("id,cutoff", "ID,Cutoff").replace(",,Brno", ",,BRNO"),
    "blanks": CLEAN.replace(",,,", ",NA,\\N,"),
    "thousands and brackets": CLEAN.replace("1234.5", '"$1,234.50"').replace("-7.25", "(7.25)"),
    "day first": CLEAN.replace("2020-01-20", "20/01/2020")
    .replace("2020-02-13", "13/2/2020")
    .replace("2020-03-04", "04/03/2020"),
    "month first": CLEAN.replace("2020-01-20", "1/20/2020")
    .replace("2020-02-13", "2/13/2020")
    .replace("2020-03-04", "3/4/2020"),
    "month names": CLEAN.replace("2020-01-20", "20JAN2020")
    .replace("2020-02-13", '"February 13, 2020"')
    .replace("2020-03-04", "4 Mar 2020"),
    "midnights": CLEAN.replace("2020-01-20", "2020-01-20 00:00:00").replace("2020-02-13", "2020-02-13 12:00 AM"),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_file_reads_the_same_however_it_is_saved(tmp_path, spelling):
    assert_frame_equal(read(saved(tmp_path, SPELLINGS[spelling])), EXPECTED)


@pytest.mark.parametrize("ends", [("", ".5"), (".250", ".250125"), (".250125", ""), (".000000001", ".5")])
def test_fractions_of_a_second_may_differ_in_length(ends):
    from obligor.tables.dates import parse_dates

    texts = [f"2020-01-02T03:04:05{end}" for end in ends]
    read = parse_dates(pl.Series(texts), "", spelling=None, missing=[])
    assert read.to_list() == list(map(datetime.fromisoformat, texts))


def test_every_kind_of_source_reads_the_same(tmp_path):
    frame = pl.read_csv(CLEAN.encode(), try_parse_dates=True)
    frame.write_parquet(tmp_path / "cases.parquet")
    for number, row in zip((1, 2, 10), range(3), strict=True):
        frame[row].write_csv(tmp_path / f"part_{number}.csv")
    sources = [
        frame,
        frame.lazy(),
        tmp_path / "cases.parquet",
        tmp_path / "part_*.csv",
        saved(tmp_path, gzip.compress(CLEAN.encode()), "c.csv.gz"),
    ]
    for source in [*sources, frame.to_pandas(), pd.read_csv(saved(tmp_path, CLEAN)).set_index("id")]:
        assert_frame_equal(read(source), EXPECTED)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            "id,cutoff,a\n1,01/02/2020,1\n2,03/04/2020,2\n",
            r"row 1: '01/02/2020' could be day first or month first; add dates",
        ),
        ("id,cutoff,a\n1,2020-01-20,1\n2,soon,2\n", r"column 'cutoff', row 2: 'soon' is not a date"),
        ("id,cutoff,a\n1,2020-01-20,1\n2,,2\n", "row 2: the cutoff is blank"),
        ("id;cutoff;a\n1;2020-01-20;1,234\n2;2020-01-21;5,678\n", "could be 1234 or 1.234; add decimal"),
        ("id,cutoff,a,a\n1,2020-01-20,1,2\n", "'a' more than once"),
        ("id,cutoff,a\n1.23457E+17,2020-01-20,1\n", "too long to have kept its last digits"),
        ("id,cutoff,a\n", "has no rows"),
        ("", "is empty"),
    ],
)
def test_what_cannot_be_read_is_refused_with_its_cause(tmp_path, content, message):
    with pytest.raises(obligor.DataError, match=message):
        read(saved(tmp_path, content))


def test_a_type_that_changes_late_in_a_file(tmp_path):
    rows = "".join(f"{n},2020-01-20,{n}\n" for n in range(2000))
    assert read(saved(tmp_path, f"id,cutoff,a\n{rows}2000,2020-01-20,NA\n2001,2020-01-20,0.5\n"))["cases.a"].tail(
        3
    ).to_list() == [1999, None, 0.5]


def linked(case_keys, history_keys):
    history = pl.DataFrame({"k": history_keys, "t": date(2020, 1, 2), "x": [10.0**n for n in range(len(history_keys))]})
    table = {"source": history, "key": "k", "time": "t", "stats": ["sum"], "windows": ["all"]}
    cases = pl.DataFrame({"k": case_keys, "cutoff": date(2020, 1, 20)})
    return obligor.build_features({"cases": {"source": cases, "time": "cutoff"}, "tables": {"h": table}})[
        "h.x.sum.all"
    ].to_list()


BIG = 2**62 + 1


@pytest.mark.parametrize(
    ("cases", "history", "sums"),
    [
        ([1, 2], [1.0, 2.0], [1, 10]),
        ([1.0, None], ["1", " 1.0", None], [11, None]),
        ([BIG, BIG + 1], [str(BIG), str(BIG + 1)], [1, 10]),
        (["9" * 20, "9" * 19 + "8"], ["9" * 19 + "8"], [None, 1]),
        ([7, 8], ["007", "008"], [1, 10]),
        (["007", "7"], ["7", "007"], [10, 1]),
        (["a1", "A1", ""], ["A1", "a1", ""], [10, 1, None]),
        ([0, None], [0, None], [1, None]),
        ([1, 2], ["1", "x"], [1, None]),
    ],
)
def test_keys_match_across_spellings_and_never_merge(cases, history, sums):
    assert linked(cases, history) == sums


@given(st.lists(st.integers(-(2**63), 2**63 - 1), min_size=1, max_size=6, unique=True))
def test_any_integers_meet_their_text(keys):
    assert linked(keys, [str(key) for key in keys]) == [10**n for n in range(len(keys))]


def test_a_link_that_matches_nothing_is_an_error():
    with pytest.raises(obligor.DataError, match="no row links to 'cases'"):
        linked([1, 2], [3, 4])


def test_composite_keys_and_one_file_under_two_keys():
    log = pl.DataFrame(
        {"a": [1, 1, 2, None], "b": ["x", "y", "x", "x"], "t": date(2020, 1, 2), "v": [1.0, 10, 100, 1000]}
    )
    table = {"source": log, "time": "t", "stats": ["sum"], "windows": ["all"]}
    cases = pl.DataFrame({"a": [1, 2, None], "item": ["x", "y", "x"], "cutoff": date(2020, 1, 20)})
    tables = {"pair": table | {"key": {"a": "a", "item": "b"}}, "item": table | {"key": {"item": "b"}}}
    got = obligor.build_features({"cases": {"source": cases, "time": "cutoff"}, "tables": tables})
    assert got.select("pair.v.sum.all", "item.v.sum.all").rows() == [(1, 1101), (None, 10), (None, 1101)]


def test_repeats_in_an_undated_table(caplog):
    def features(rows):
        table = {"source": pl.DataFrame(rows, ["k", "x"], orient="row"), "key": "k"}
        return obligor.build_features({"cases": {"source": pl.DataFrame({"k": [0, 1]})}, "tables": {"t": table}})

    rows = [(k, float(k)) for k in range(20)]
    assert features(rows * 2)["t.x"].to_list() == [0, 1]
    assert features([(0, 5.0), *rows])["t.x"].to_list() == features([*rows, (0, 5.0)])["t.x"].to_list() == [5, 1]
    assert "conflicting rows for 1 keys" in caplog.text
    assert features([*rows, *((k, 9.0) for k in range(20))])["t.x.mean.all"].to_list() == [4.5, 5]


def test_cleaning():
    frame = pl.DataFrame(
        {
            "id": [1, 2, 3],
            "cutoff": date(2020, 1, 20),
            "days": [-5, 365243, -9],
            "age": [30, 200, 40],
            "gap": [None, 1, 2],
        }
    )
    frame = frame.with_columns(
        noisy=pl.Series([0.305, 0.309, 0.31]),
        region=pl.Series([1, 2, 2]),
        level=pl.Series(["Low", "high", None]),
        term=pl.Series([" 36 months", "60 months", "n/a"]),
        tenure=pl.Series(["< 1 year", "10+ years", "1 year"]),
        rate=pl.Series(["10.5%", "25%", ""]),
    )
    rules = {
        "missing": [365243],
        "ranges": {"age": [0, 120]},
        "fill": {"gap": -1},
        "round": {"noisy": 0.01},
        "categories": "region",
    }
    got = read(frame, **rules, ordered={"level": ["low", "mid", "high"]}, keep="id")
    wanted = {
        "days": [-5, None, -9],
        "days=365243": [0, 1, 0],
        "age": [30, None, 40],
        "gap": [-1, 1, 2],
        "noisy": [0.3, 0.3, 0.31],
    }
    wanted |= {
        "level": [0, 2, None],
        "term": [36, 60, None],
        "tenure": [0.5, 10, 1],
        "rate": [0.105, 0.25, None],
        "id": [1, 2, 3],
    }
    for name, values in wanted.items():
        assert got[f"cases.{name}"].to_list() == pl.Series(values, dtype=pl.Float32).to_list(), name
    assert got["cases.region"].to_list() == ["1", "2", "2"]


def test_an_undeclared_sentinel_is_blanked_and_flagged():
    got = read(
        pl.DataFrame({"id": range(60), "cutoff": date(2020, 1, 20), "days": [365243] * 10 + list(range(-5000, 0, 100))})
    )
    assert (got["cases.days"].null_count(), got["cases.days=365243"].sum()) == (10, 10)


def test_stacking_paired_columns_and_sources_and_merging_a_field():
    bureau = pl.DataFrame({"k": [1, 1], "open_sum": [1.0, None], "closed_sum": [10.0, 100]})
    other = pl.DataFrame({"client": [1], "total": [1000.0]})
    table = {
        "source": bureau,
        "key": "k",
        "stats": ["sum", "count"],
        "features": [{"columns": "amount", "stats": "sum", "where": "block = 'active'"}],
    }
    table |= {"append": {"other": {"source": other, "rename": {"client": "k", "total": "open_sum"}}}}
    table |= {"stack": {"active": {"amount": "open_sum"}, "closed": {"amount": "closed_sum"}}}
    cases = pl.DataFrame(
        {"k": [1, 2], "sex_a": [None, "F"], "sex_b": ["M", "M"], "sex_c": ["F", "M"], "income": [2.0, 4]}
    )
    combine = {op: {"op": op, "of": "sex_*"} for op in ("first_present", "most_common")} | {
        "burden": '"b.amount.sum.all" / income'
    }
    got = obligor.build_features({"cases": {"source": cases}, "tables": {"b": table}, "features": {"combine": combine}})
    assert got.select("b.amount.count.all", "b.amount.sum.all", "b[block = 'active'].amount.sum.all", "burden").row(
        0
    ) == (4, 1111, 1001, 555.5)
    assert got.select("first_present", "most_common").rows() == [("m", "m"), ("f", "m")]


def test_written_text_stays_text(tmp_path):
    writer_for(tmp_path / "out.csv")(pl.DataFrame({"=id": ["=1+1", "-5", "@a", "+cmd|x"], "p": [-0.5] * 4}))
    assert (tmp_path / "out.csv").read_text().split() == ["'=id,p", "'=1+1,-0.5", "-5,-0.5", "'@a,-0.5", "'+cmd|x,-0.5"]


def test_a_count_from_1970_may_be_in_seconds_or_milliseconds():
    counts = pl.Series("at", [1_600_000_000, 1_600_000_000_123, None, -86_400])
    wanted = [
        datetime(2020, 9, 13, 12, 26, 40),
        datetime(2020, 9, 13, 12, 26, 40, 123_000),
        None,
        datetime(1969, 12, 31),
    ]
    assert parse_dates(counts, "here", spelling="%s", missing=[]).to_list() == wanted
