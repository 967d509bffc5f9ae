import json
import shutil
from datetime import date
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from conftest import flat_cases, flat_spec
from polars.testing import assert_frame_equal

import obligor


@pytest.fixture
def new(lender_folder):
    return pl.read_parquet(lender_folder / "new_applications.parquet")


@pytest.fixture
def copy(lender_model, lender_folder, tmp_path):
    return shutil.copytree(lender_folder / "model", tmp_path / "model")


def test_a_moved_model_gives_the_same_scores_alone_and_in_a_batch(lender_model, copy, new):
    scores = obligor.load(copy).predict(new)
    assert_frame_equal(scores, lender_model.predict(new), check_exact=True)
    assert scores.columns == ["application_id", "probability"]
    assert scores["application_id"].equals(new["application_id"])
    assert_frame_equal(lender_model.predict(new[17]), scores[17], rel_tol=1e-12)
    assert lender_model.predict(new[:0]).is_empty()


def test_a_model_is_open_formats_and_holds_no_training_rows(copy):
    assert {path.suffix for path in copy.iterdir()} <= {
        ".json",
        ".toml",
        ".txt",
        ".cbm",
        ".ubj",
        ".safetensors",
        ".html",
        ".xlsx",
    }
    assert json.loads((copy / "manifest.json").read_text())["holds_training_rows"] is False


@pytest.mark.parametrize(
    "folder", sorted((Path(__file__).parents[1] / "formats").iterdir()), ids=lambda path: path.name
)
def test_a_released_format_still_gives_its_scores_also_once_saved_again(folder, tmp_path):
    tables = {path.stem: path for path in folder.glob("*.parquet") if path.stem not in ("cases", "scores")}
    model = obligor.load(folder / "model")
    assert model.hash == json.loads((folder / "model" / "manifest.json").read_text())["checksum"]
    model.save(tmp_path)
    for each in (model, obligor.load(tmp_path)):
        scores = each.predict(folder / "cases.parquet", tables)
        assert_frame_equal(scores, pl.read_parquet(folder / "scores.parquet"), rel_tol=1e-6)


def test_a_saved_model_still_recognises_its_training_cases():
    folder = Path(__file__).parents[1] / "formats" / "3"
    summary = obligor.evaluate(folder / "model", folder / "cases.parquet").summary
    assert (summary["seen_cases"], summary["headline"]["cases"]) == (100, 150)


def test_a_model_from_before_format_3_says_that_it_cannot_recognise_them():
    folder = Path(__file__).parents[1] / "formats" / "2"
    report = obligor.monitor_model(folder / "model", folder / "cases.parquet", {"rows": folder / "rows.parquet"})
    assert "cannot recognise" in report.summary["notes"][0]


@pytest.mark.parametrize("memory", [None, "1MB"])
def test_a_format_1_model_keeps_its_stacked_rows_of_missing_values_also_in_partitions(memory, tmp_path):
    folder = Path(__file__).parents[1] / "formats" / "1-stacked"
    site = {"memory": memory, "scratch": tmp_path} if memory else {}
    scores = obligor.load(folder / "model").predict(folder / "cases.parquet", {"rows": folder / "rows.parquet"}, **site)
    assert_frame_equal(scores, pl.read_parquet(folder / "scores.parquet"), rel_tol=1e-6)


def test_features_of_a_model_are_exactly_its_inputs(lender_model, new):
    assert obligor.build_features(lender_model, new).columns == ["application_id", *lender_model.features]


def test_scoring_files_may_differ_in_harmless_ways(lender_model, new, tmp_path):
    wanted = lender_model.predict(new)
    other = new.select(new.columns[::-1]).with_columns(
        pl.col("purpose").str.to_uppercase(), pl.col("applied").dt.strftime("%d.%m.%Y"), extra=1
    )
    other.drop("sex").rename(str.upper).write_csv(tmp_path / "new.csv", separator=";", decimal_comma=True)
    assert_frame_equal(lender_model.predict(tmp_path / "new.csv"), wanted)
    assert_frame_equal(lender_model.predict(new.to_pandas()), wanted)


def test_unseen_categories_empty_columns_and_missing_histories_are_flagged(lender_model, lender_folder, new, tmp_path):
    odd = new.with_columns(
        purpose=pl.lit("yacht"), bureau_score=None, customer_id=pl.col("customer_id") * (pl.col("application_id") % 2)
    )
    odd.write_csv(tmp_path / "odd.csv")
    pl.read_parquet(lender_folder / "payments.parquet")[:0].write_csv(tmp_path / "none.csv")
    lifted = ["cases", *lender_model.plan.spec.tables]
    scores = lender_model.predict(
        tmp_path / "odd.csv", {"payments": tmp_path / "none.csv"}, allow_stale=lifted, decisions=True
    )
    assert scores["probability"].is_between(0, 1, "none").all()
    assert scores["flags"].str.contains("purpose: new category 'yacht'").all()


def test_a_missing_column_or_a_wrong_value_is_named(lender_model, new):
    with pytest.raises(obligor.DataError, match=r"lacks 'bureau_score'.*did you mean 'bureau_scor'"):
        lender_model.predict(new.rename({"bureau_score": "bureau_scor"}))
    with pytest.raises(obligor.DataError, match="column 'bureau_score', row 2: 'high' is not a number"):
        lender_model.predict(new[:2].with_columns(bureau_score=pl.Series(["600", "high"])))
    with pytest.raises(obligor.DataError, match="did you mean 'payments'"):
        lender_model.predict(new, {"payment": new})


@pytest.mark.parametrize(("name", "time"), [("transactions", "booked"), ("payments", "month")])
def test_last_months_extract_is_refused_by_name(lender_model, lender_folder, new, name, time):
    table = pl.read_parquet(lender_folder / f"{name}.parquet")
    current, stale = (table.filter(pl.col(time) < date(2023, month, 1)) for month in (12, 11))
    cases = new.filter(pl.col("applied") <= date(2023, 12, 1))
    assert_frame_equal(lender_model.predict(cases, {name: current}), lender_model.predict(cases))
    with pytest.raises(obligor.DataError, match=f"table '{name}' looks out of date"):
        lender_model.predict(cases, {name: stale})
    assert lender_model.predict(cases, {name: stale}, allow_stale=[name]).height == cases.height


def test_one_dormant_customer_is_not_a_stale_table(lender_model, lender_folder, new):
    own = pl.read_parquet(lender_folder / "transactions.parquet").filter(
        pl.col("booked") < date(2022, 1, 1), customer_id=new["customer_id"][0]
    )
    assert lender_model.predict(new[0], {"transactions": own}).height == 1


def test_damage_is_refused_by_name(copy):
    member = next(copy.glob("*.safetensors"))
    member.write_bytes(member.read_bytes()[:-1])
    with pytest.raises(obligor.ModelError, match=member.name):
        obligor.load(copy)
    (copy / "manifest.json").write_text(
        (copy / "manifest.json").read_text().replace('"intercept": ', '"intercept": 1e9, "x": ')
    )
    with pytest.raises(obligor.ModelError, match=r"manifest\.json was changed"):
        obligor.load(copy)


def test_a_save_keeps_the_users_files(copy):
    (copy / "sign-off.txt").write_text("approved")
    other = obligor.fit(flat_spec(flat_cases()[0]), work=1)
    other.save(copy)
    assert obligor.load(copy).features == other.features
    assert (copy / "sign-off.txt").read_text() == "approved"
    assert [path.name for path in copy.parent.iterdir()] == ["model"]


def test_a_folder_that_is_not_a_model_is_never_wiped(tmp_path):
    (tmp_path / "manifest.json").write_text("{}")
    with pytest.raises(obligor.ModelError, match="is not a model"):
        obligor.fit(flat_spec(flat_cases()[0]), tmp_path)
    assert (tmp_path / "manifest.json").read_text() == "{}"


def test_without_a_refit_the_measured_model_ships():
    frame = flat_cases()[0]
    model = obligor.fit(flat_spec(frame, model={"refit": False}), work=2)
    held = model.training_cases.filter(sample="hold-out")
    np.testing.assert_allclose(model.predict(frame[held["id"]])["probability"], held["probability"], rtol=1e-9)


def test_the_holdouts_labels_shape_nothing_that_is_measured():
    frame = flat_cases(3000)[0].with_columns(at=np.datetime64("2018-01-01") + np.arange(3000) // 3)
    flipped = frame.with_columns(
        bad=pl.when(pl.col("id") >= 2400).then(pl.col("bad").reverse().over(pl.col("id") >= 2400)).otherwise("bad")
    )
    one, other = (obligor.fit(flat_spec(each, {"time": "at"}), work=3).training_cases for each in (frame, flipped))
    assert one.filter(sample="hold-out")["id"].min() == 2400
    assert one["probability"].equals(other["probability"])


def test_earlier_outcomes_can_be_refreshed_at_scoring():
    rng = np.random.default_rng(0)
    who = np.tile(np.arange(300), 12)
    frame = pl.DataFrame(
        {"id": range(3600), "who": who, "at": np.datetime64("2020-01-05") + np.repeat(np.arange(12), 300) * 30}
    )
    frame = frame.with_columns(bad=rng.random(3600) < rng.beta(1, 3, 300)[who])
    model = obligor.fit(
        flat_spec(frame, {"time": "at", "horizon": "1mo"}, tables={"past": {"outcomes": True, "key": "who"}}), work=2
    )
    case = pl.DataFrame({"id": [0], "who": [999], "at": [date(2021, 1, 5)]})
    clean, troubled = (
        model.predict(case, {"past": frame.filter(who=0).with_columns(who=999, bad=bad)})["probability"][0]
        for bad in (False, True)
    )
    assert model.manifest.holds_training_rows
    assert clean < 0.2 and troubled > 0.4


@pytest.mark.parametrize(
    ("at_fit", "later"), [(["007", "012", "300"], [7, 12, 300]), ([7, 12, 300], ["007", "012", "300"])]
)
def test_a_code_keeps_its_meaning_when_a_spreadsheet_drops_its_zeros(at_fit, later):
    cases, _ = flat_cases(600)

    def coded(codes):
        return cases.with_columns(pl.col("colour").replace_strict(["red", "green", "blue"], codes))

    model = obligor.fit(flat_spec(coded(at_fit), {"categories": "colour"}), work=1)
    assert "cases.colour" in model.features
    assert_frame_equal(model.predict(coded(later)), model.predict(coded(at_fit)))


def test_codes_that_differ_only_in_their_zeros_stay_apart():
    cases = pl.DataFrame({"id": range(40), "bad": [0, 1, 1, 0, 0] * 8, "code": ["7", "07", "12", "07"] * 10})
    model = obligor.fit(flat_spec(cases, features={"force": "code"}), work=1)
    assert obligor.build_features(model, cases[:2])["cases.code"].to_list() == ["7", "07"]


@pytest.fixture(scope="module")
def spelled():
    """A model fitted on columns that are spelled as text, and those cases."""
    cases, _ = flat_cases(600)
    rng = np.random.default_rng(0)
    choices = {
        "at": ["2022-03-04", "2022-03-05"],
        "opened": ["03/04/20", "25/12/19"],
        "closed": ["1900-01-01", "2021-05-06", "2021-07-08"],
        "owner": ["Y", "N"],
        "code": ["1.10", "2.5"],
        "shop": ["007", "300"],
        "rate": ["13.5%", "7%", "999"],
        "income": ["1,234", "2,500.50"],
        "rent": ["1.234", "750,50"],
        "ratio": ["1,234", "0,5"],
        "term": ["36 months", "60 months"],
        "area": ["1,200 sq ft", "90 sq ft"],
        "used": [0.7, 0.25, -9.9],
        "desk": ["17", "A1"],
    }
    cases = cases.with_columns(
        pl.Series(name, [values[0], *rng.choice(values, 599).tolist()]) for name, values in choices.items()
    )
    block = {"time": "at", "timezone": "America/New_York", "categories": "code", "entity": ["id", "shop", "desk"]}
    block |= {"numbers": "area", "round": {"used": 0.1}, "derive": {"at_17": "desk = '17'"}}
    block |= {"keep": "shop", "missing": {"closed": ["1900-01-01"], "rate": [999], "used": [-9.9]}}
    return obligor.fit(flat_spec(cases, block, features={"force": "cases.*"}), work=1), cases


@pytest.mark.parametrize(
    ("column", "value", "feature", "expected"),
    [
        ("opened", "03/04/20", "opened.age", 700),
        ("opened", "03/04/2020", "opened.age", 700),
        ("opened", "2020-04-03T00:00:00Z", "opened.age", 700),
        ("opened", "2020-04-03T04:00:00Z", "opened.age", 700),
        ("at", "2022-03-04T00:00:00Z", "opened.age", 700),
        ("closed", "1900-01-01", "closed.age", None),
        ("closed", date(1900, 1, 1), "closed.age", None),
        ("owner", True, "owner", "y"),
        ("owner", 0.0, "owner", "n"),
        ("owner", "Yes", "owner", "y"),
        ("code", 1.1, "code", "1.10"),
        ("shop", 7, "shop", "007"),
        ("rate", 0.135, "rate", 0.135),
        ("rate", "250%", "rate", 2.5),
        ("rate", 999, "rate", None),
        ("income", "1,234", "income", 1234),
        ("rent", "1.234", "rent", 1234),
        ("rent", "12.5", "rent", 12.5),
        ("ratio", "1,234", "ratio", 1.234),
        ("ratio", "1.234", "ratio", 1.234),
        ("term", "36 mo", "term", 36),
        ("area", "1,200 sq ft", "area", 1200),
        ("used", np.float32(0.7), "used", 0.7),
        ("used", np.float32(-9.9), "used", None),
        ("desk", "17", "at_17", 1),
        ("desk", None, "at_17", None),
    ],
)
def test_one_value_alone_means_what_it_did_at_fit(spelled, column, value, feature, expected):
    model, cases = spelled
    found = obligor.build_features(model, cases[:1].with_columns(pl.Series(column, [value])))[f"cases.{feature}"][0]
    # An age that spans a change of the clocks is an hour off a whole day.
    assert found == (pytest.approx(expected, rel=1e-4) if isinstance(expected, int | float) else expected)


@pytest.mark.parametrize(("column", "value"), [("rate", 13.5), ("rate", "13.5"), ("term", "3 years")])
def test_a_number_in_another_unit_is_refused(spelled, column, value):
    model, cases = spelled
    with pytest.raises(obligor.DataError, match=f"'{column}', row 1: .* at fit"):
        model.predict(cases[:1].with_columns(pl.Series(column, [value])))


def test_spellings_are_saved_with_the_model(spelled, tmp_path):
    model, cases = spelled
    model.save(tmp_path / "model")
    assert obligor.load(tmp_path / "model").plan.types == model.plan.types
    assert_frame_equal(model.predict(cases[:1]), model.predict(cases)[:1])


@pytest.mark.parametrize(
    ("option", "message"), [({"cutoff": "2020-03-01"}, "own cutoffs"), ({"top_per": "x"}, "--top 10")]
)
def test_an_option_that_would_do_nothing_is_refused(lender_model, new, option, message):
    with pytest.raises(obligor.DataError, match=message):
        lender_model.predict(new, **option)
