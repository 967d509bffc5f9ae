"""A few odd cells never change what a column means, and neither does its name."""

from datetime import date, datetime

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import obligor
from obligor.engine.partitions import reading, survey
from obligor.execution.context import ExecutionContext
from obligor.spec import DAY
from obligor.spec.loading import load_spec
from obligor.tables.loading import learn_tables, read_tables
from obligor.tables.strays import bulk_end

COUNT = 1000


def lender():
    """Cases and a monthly history, all as text, with a column of each kind."""
    rng = np.random.default_rng(0)
    cutoff = np.datetime64("2021-01-01") + rng.integers(0, 700, COUNT)
    cases = pl.DataFrame(
        {
            "id": np.arange(COUNT),
            "cutoff": cutoff,
            "income": [f"{value:,}" for value in rng.integers(1000, 90_000, COUNT)],
            "children": rng.integers(0, 5, COUNT),
            "rate": [f"{value:.1f}%" for value in rng.uniform(5, 25, COUNT)],
            "term": rng.choice(["36 months", "60 months"], COUNT),
            "limit": [f"{value:08}" for value in rng.integers(500, 90_000, COUNT)],
            "owner": rng.random(COUNT) < 0.5,
            "branch": [f"{value:03}" for value in rng.integers(1, 9, COUNT)],
            "born": pl.Series(cutoff - rng.integers(7000, 30_000, COUNT)).dt.strftime("%d/%m/%y"),
            "reviewed": (cutoff.astype("M8[M]") - rng.integers(0, 3, COUNT).astype("m8[M]")).astype("M8[D]"),
        }
    )
    owner, back = np.repeat(np.arange(COUNT), 3), np.tile(np.arange(3), COUNT).astype("m8[M]")
    history = pl.DataFrame(
        {
            "id": [f"{key:05}" for key in owner],
            "month": (cutoff.astype("M8[M]")[owner] - back).astype("M8[D]"),
            "dpd": rng.choice([0, 30, 60], 3 * COUNT),
        }
    )
    return {"cases": cases.cast(pl.String), "h": history.cast(pl.String)}


def spec_of(frames, id="id", cutoff="cutoff", month="month", **_):
    history = {"source": frames["h"], "key": id, "time": month, "stats": ["max", "count"], "windows": ["all"]}
    return {"cases": {"source": frames["cases"], "id": id, "time": cutoff, "decimal": "."}, "tables": {"h": history}}


def learned(spec):
    spec = load_spec(spec)
    return learn_tables(spec, list(spec.blocks), {})


def spoiled(frames, table, column, rows, value):
    return frames | {table: frames[table].with_columns(frames[table][column].clone().scatter(rows, value))}


LENDER = lender()


@pytest.fixture(scope="module")
def clean():
    return obligor.build_features(spec_of(LENDER))


@pytest.fixture(scope="module")
def fitted():
    return learned(spec_of(LENDER))


SPOILED = [
    *(("cases", "income", value) for value in ("approx 3174", "1,5", "007")),
    *(("cases", "children", value) for value in ("two", "N", "2020-01-02", "9999")),
    *(("cases", "rate", value) for value in ("13.5", "high")),
    *(("cases", "term", value) for value in ("3 years", "N", "12-24 months", "> 36 months")),
    *(("cases", "limit", value) for value in ("X", "12 34")),
    *(("cases", "branch", value) for value in ("7", "2020-01-02")),
    ("cases", "owner", "maybe"),
    *(("cases", "born", value) for value in ("unknown", "12/31/80", "45000")),
    *(("cases", "reviewed", value) for value in ("pending", "2020-03-15", "2020-03-01 10:00:00+01:00")),
    *(("h", "month", value) for value in ("2020-03-15", "2020-03-01 01:00:00", "2032-03-01", "99999")),
    *(("cases", "cutoff", value) for value in ("tbc", "2051-03-01", "2021-03-01 10:00:00")),
    ("h", "dpd", "X"),
    ("h", "id", "X"),
]
OFTEN = [("cases", "income", "approx 3174"), ("cases", "children", "N"), ("h", "month", "2020-03-15")]


@pytest.mark.parametrize(
    ("table", "column", "value", "share"), [*((*each, 0.001) for each in SPOILED), *((*each, 0.03) for each in OFTEN)]
)
def test_spoiled_cells_change_no_other_case_or_are_refused_by_name(clean, fitted, table, column, value, share):
    """Every learner sees only the features at fit, and only the typed columns at scoring."""
    height = LENDER[table].height
    rows = np.sort(np.random.default_rng(1).choice(height, round(share * height), replace=False))
    frames = spoiled(LENDER, table, column, rows, value)

    def at_fit():
        others = ~pl.col("id").cast(pl.Int64).is_in((rows * COUNT // height).tolist())
        got = obligor.build_features(spec_of(frames))
        assert_frame_equal(got.filter(others).select(clean.columns), clean.filter(others))

    def at_scoring():
        got = read_tables(fitted.spec, fitted.schema, {table: [column]}, frames).tables[table].columns[column]
        others = np.setdiff1d(np.arange(height), rows)
        assert got[others].to_list() == fitted.tables[table].columns[column][others].to_list()

    for job in (at_fit, at_scoring):
        try:
            job()
        except obligor.DataError as error:
            assert f"column {column!r}, row {rows[0] + 1:,}" in str(error) and value in str(error)


def test_one_unpadded_key_does_not_unlink_the_padded_ones(clean):
    got = obligor.build_features(spec_of(spoiled(LENDER, "h", "id", [21], "7")))
    assert_frame_equal(got[8:], clean[8:])


def test_names_decide_no_type_and_no_feature(clean):
    names = dict.fromkeys(name for frame in LENDER.values() for name in frame.columns)
    names = {name: f"c{at}" for at, name in enumerate(names, 1)}
    renamed = spec_of({table: frame.rename(names, strict=False) for table, frame in LENDER.items()}, **names)
    for table, schema in learned(spec_of(LENDER)).schema.tables.items():
        wanted = {names[name]: column for name, column in schema.columns.items()}
        assert learned(renamed).schema.tables[table].columns == wanted
    wanted = clean.rename(lambda name: ".".join(names.get(part, part) for part in name.split(".")))
    # Numbered names mark a series, whose summaries come on top.
    assert_frame_equal(obligor.build_features(renamed).select(pl.exclude("^.*#.*$")), wanted, check_column_order=False)


@pytest.mark.parametrize("options", [{}, {"memory": "1MB"}])
def test_stray_dates_are_overruled_and_named(clean, caplog, tmp_path, monkeypatch, options):
    monkeypatch.setenv("OBLIGOR_SCRATCH", str(tmp_path))
    monkeypatch.setattr(survey, "_SAMPLE_BYTES", 50_000)
    frames = spoiled(LENDER, "h", "month", [2997, 2998, 2999], ["2020-03-15", "2032-03-01", "1900-01-01"])
    options = options and options | {"scratch": tmp_path}
    assert_frame_equal(obligor.build_features(spec_of(frames), **options)[:-1], clean[:-1])
    assert "1 row with a date inside a month, where the rest are dated by month: 2020-03-15" in caplog.text
    assert "1 row over 20 years before the rest: 1900-01-01" in caplog.text
    assert f"1 row far beyond the table's end on {LENDER['h']['month'].max()}: 2032-03-01" in caplog.text


def test_stray_dates_are_named_at_scoring_too(fitted):
    frames, needed = spoiled(LENDER, "h", "month", [5], "2020-03-15"), {"cases": [], "h": ["dpd"]}
    with ExecutionContext() as context:
        notes = reading.read(fitted.spec, fitted.schema, needed, frames, context).database.notes
    assert len(notes) == 1 and "'month': 1 row with a date inside a month" in notes[0]


DAILY = np.repeat(np.arange(1000), 3)


@pytest.mark.parametrize(
    ("days", "end"),
    [
        ([*DAILY, 4000], 999),
        ([*DAILY, 1100], 999),
        ([*DAILY, *range(2000, 11_000, 100)], 999),
        ([*DAILY, *range(1000, 1601, 30)], 1600),
        ([*DAILY, 1030], 999),
        ([*np.repeat(np.arange(0, 360, 30), 100), 360], 330),
        ([*np.repeat(np.arange(0, 3650, 365), 100), *[3650] * 5], 3650),
        ([1, 2, 3, 4000], 4000),
    ],
)
def test_a_table_ends_with_its_bulk(days, end):
    assert bulk_end(np.array(days) * DAY + 5) == end * DAY + 5


def read(values, later=None, **block):
    """A column of the cases as it is typed at fit, or `later` as a model fitted on it types that."""

    def cases(cells):
        return pl.DataFrame({"cutoff": date(2021, 6, 1), "x": cells})

    database = learned({"cases": {"source": cases(values), "time": "cutoff"} | block})
    if later is not None:
        database = read_tables(database.spec, database.schema, {"cases": ["x"]}, {"cases": cases(later)})
    return database.cases.columns["x"].to_list()


@pytest.mark.parametrize("spelling", ["%d-%b-%y", "%d/%m/%y", "%y%m%d"])
@pytest.mark.parametrize(
    ("years", "block"),
    [
        (range(1925, 2003), {}),
        (range(1940, 2024), {}),
        ([*range(1930, 2003), 2021, 2021, 2021], {}),
        (range(2015, 2034), {}),
        (range(2022, 2024), {}),
        (range(2015, 2076), {"scheduled": "x"}),
    ],
)
def test_two_digit_years_take_their_century_from_the_cutoffs(years, block, spelling):
    days = [datetime(year, 3, 20) for year in years]
    text, block = (
        [day.strftime(spelling) for day in days],
        block | {"dates": {"x": spelling}} if "b" not in spelling else block,
    )
    assert read(text, **block) == read(days, text, **block) == days
    assert read(text, text[:1], **block) + read(days, text[-1:], **block) == [days[0], days[-1]]


def test_digits_that_lost_their_leading_zero_keep_their_date():
    assert read([11125, 130121], dates={"x": "%d%m%y"})[0] == datetime(2025, 11, 1)
    assert read([1011985], dates={"x": "%d%m%Y"}) == [datetime(1985, 1, 1)]


def test_dates_beside_a_common_word_are_no_categories():
    with pytest.raises(obligor.DataError, match="'open' is not a date"):
        read(["2021-07-01", "2021-08-01", "open", "open"] * 10)


def test_many_distinct_strays_do_not_outvote_two_labels():
    assert read([*["own", "rent"] * 15_000, *map(str, range(25))])[:2] == ["own", "rent"]


def test_one_decimal_comma_sets_no_rule_for_scoring():
    with pytest.raises(obligor.DataError, match=r"could be 1500 or 1\.5"):
        read([*map(str, range(1000)), "1,5"], ["1,500"])


def test_one_date_cannot_settle_day_against_month():
    with pytest.raises(obligor.DataError, match="'03/13/2020' in row 61 is too rare"):
        read([*["01/02/2020", "01/03/2020"] * 30, "03/13/2020"])


def test_spreadsheet_serials_in_a_declared_date_column():
    days = [datetime(2020, 1, 1), datetime(2020, 1, 2, 18), datetime(1954, 10, 3), datetime(9999, 12, 31)]
    block = {"dates": {"x": "%d/%m/%Y"}}
    assert read([43831.0, 43832.75, 20000.0, 2958465.0], **block) == days
    assert read(["43831", "02/01/2020 18:00"], **block) == days[:2]
    assert read([43831, 43832], [20000], **block) == read([20000], dates={"x": "excel"}) == days[2:3]
    assert read([45001, 45011], dates={"x": "%Y%m"}) == [datetime(2023, 3, 16), datetime(2023, 3, 26)]
    for cells in ([21915, 21916], [*["13/01/2020"] * 50, "43831"]):
        with pytest.raises(obligor.DataError, match="spreadsheet or SAS"):
            read(cells, **block)


@pytest.mark.parametrize(
    "ascending",
    [
        ["< 5 years", "5 years", "> 5 years"],
        ["4 years", "5 years", "5+ years", "6 years"],
        ["less than 1 year", "1 year", "> 5 years", "5.5 years", "< 6 years", "6 years"],
    ],
)
def test_bounds_keep_values_apart(ascending):
    numbers = read(ascending)
    assert numbers == sorted(set(numbers)) == [read(ascending, [cell])[0] for cell in ascending]


def test_a_bound_that_the_fit_never_saw_is_its_own_value():
    assert len(set(read(["4 years", "5 years"], ["5 years", "5+ years", "> 5 years", "< 5 years"]))) == 4
    assert len(set(read(["5 years", "5 years or more", "\u2264 5 years"], numbers=["x"]))) == 3


def test_yes_and_no_are_numbers_only_in_a_column_of_zeros_and_ones():
    assert read([0, 1, 1], ["N", "yes"]) == [0, 1]
    with pytest.raises(obligor.DataError, match="row 2: 'N' is not a number"):
        read([0, 1, 24], ["12", "N"])
    with pytest.raises(obligor.DataError, match="'false' is not a number"):
        read([0, 1, 24], [False])


def test_currencies_do_not_merge():
    assert read(["$5", "6 USD", "7"]) == [5, 6, 7]
    with pytest.raises(obligor.DataError, match="row 3: '5 EUR' is not in USD"):
        read(["$5", "$6", "5 EUR"])
    with pytest.raises(obligor.DataError, match="row 1: '5 EUR' is not in USD"):
        read(["$5", "$6"], ["5 EUR"])


def test_one_percent_sign_among_plain_percentages():
    assert read([*["12.5", "7"] * 20, "13.5%"])[-2:] == [7, 13.5]


@pytest.mark.parametrize(
    ("choices", "width", "is_number"),
    [
        (range(100, 50_000), 8, True),
        (range(1000, 9000, 100), 7, True),
        (range(18, 80), 3, True),
        (range(-500, 5000), 6, True),
        ([*[0] * 5000, *range(100, 5000, 7)], 6, True),
        (range(1013, 9000, 83), 8, True),
        ([0, 30, 60, 90], 3, True),
        (np.geomspace(2000, 90_000, 5000).astype(int), 5, True),
        ([10, 20, 30], 3, False),
        (range(1, 60), 3, False),
        (range(1000, 99_999), 5, False),
        (range(7, 900, 13), 4, False),
    ],
)
def test_padded_amounts_are_numbers_and_padded_codes_are_not(choices, width, is_number):
    values = np.random.default_rng(0).choice(choices, 2000).tolist()
    text = [f"{value:0{width}}" for value in values]
    assert read(text) == (values if is_number else text)


def test_a_guess_between_amounts_and_codes_is_named_until_it_is_declared():
    cases = {"source": pl.DataFrame({"x": [f"{value:08}" for value in range(1013, 9000, 83)]})}
    assert "column 'x', zero-padded digits are read as amounts" in learned({"cases": cases}).notes[0]
    assert not learned({"cases": cases | {"categories": ["x"]}}).notes


def test_local_months_stored_in_utc_are_asked_about_and_then_stay_hidden_until_they_end():
    months = pl.datetime_range(date(2023, 1, 1), date(2023, 12, 1), "1mo", time_zone="Europe/Berlin", eager=True)
    rows = pl.DataFrame({"id": 1, "month": months.dt.convert_time_zone("UTC"), "late": 1.0})
    cases = {"source": pl.DataFrame({"id": [1], "on": date(2023, 6, 15)}), "id": "id", "time": "on"}
    link = {"source": rows, "key": "id", "time": "month", "stats": ["sum"], "windows": ["all"]}
    with pytest.raises(obligor.DataError, match=r"one time of day.*`timezone`"):
        obligor.build_features({"cases": cases, "tables": {"h": link}})
    features = obligor.build_features({"cases": cases | {"timezone": "Europe/Berlin"}, "tables": {"h": link}})
    assert features["h.late.sum.all"].item() == 5
