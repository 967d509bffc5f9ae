"""Reasons against the raw rows of a simulated lender whose risks are known."""

import shutil
import tomllib
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import polars as pl
import pytest
import tomlkit
from scipy.special import expit, logit

import obligor
from obligor.model.wording import plain

COUNT = 3000
rng = np.random.default_rng(5)
income, months = rng.lognormal(8, 0.5, COUNT).round(), rng.integers(0, 9, COUNT) * (rng.random(COUNT) < 0.9)
is_late, is_blank, has_code, rents = rng.random((4, COUNT)) < [[0.25], [0.1], [0.08], [0.4]]
employed, owner = -rng.integers(100, 5000, COUNT), np.arange(COUNT).repeat(months)
PAYMENTS = pl.DataFrame(
    {
        "id": owner,
        "ago": np.concatenate([-np.arange(each) for each in months]),
        "days_late": is_late[owner] * (rng.random(len(owner)) < 0.6) * rng.integers(1, 60, len(owner)),
    }
)
worst = np.zeros(COUNT)
np.maximum.at(worst, owner, PAYMENTS["days_late"].to_numpy())
risk = np.where(is_blank, 1, 8 - np.log(income)) + np.where(has_code, 1, employed / 2500 + 1)
risk += worst / 30 + (months == 0) + 0.8 * rents - 2.5
CASES = pl.DataFrame(
    {
        "id": range(COUNT),
        "income": pl.Series(np.where(is_blank, np.nan, income), nan_to_null=True),
        "DAYS_EMPLOYED": np.where(has_code, 365243, employed),
        "owns_home": np.where(rents, "N", "Y"),
        "bad": rng.random(COUNT) < expit(risk),
    }
)
TABLES = {"payments": PAYMENTS}


def spec_of(cases):
    link = {"source": PAYMENTS, "key": "id", "offset": {"column": "ago", "unit": "month"}}
    return {"cases": {"source": cases, "id": "id", "target": "bad"}, "tables": {"payments": link}}


def given(model, cases=CASES):
    scores = model.predict(cases, TABLES, reasons=True)
    ranks = (scores.select("id", code=f"code_{n}", text=f"reason_{n}", detail=f"detail_{n}") for n in range(1, 5))
    return pl.concat(ranks).drop_nulls()


def blocks(folder):
    return tomllib.loads((folder / "reasons.toml").read_text())


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    made = {name: tmp_path_factory.mktemp(name) for name in ("lightgbm", "logistic", "scorecard")}
    for name, folder in made.items():
        obligor.fit(spec_of(CASES), folder, work=1, learners=[name])
    return made


@pytest.mark.parametrize("learner", ["lightgbm", "logistic", "scorecard"])
def test_every_reason_is_true_of_the_applicant(folders, learner):
    reasons = given(obligor.load(folders[learner]))
    truths = {
        "Income too low": ~is_blank & (income <= np.quantile(income, 0.55)),
        "Income not provided": is_blank,
        "Days employed too short": ~has_code & (employed >= np.quantile(employed, 0.45)),
        "Days employed reported as code 365243": has_code,
        "No owns home reported": rents,
        "No payments on file": months == 0,
    }
    for text, is_true in truths.items():
        cited = reasons.filter(text=text)["id"].to_numpy()
        assert is_true[cited].all() and len(cited) > 0.4 * is_true.sum(), text
    lateness = reasons.filter(code=blocks(folders[learner])["payments.days_late"]["code"])
    late = lateness.filter(~pl.col("text").str.starts_with("Not enough information"))["id"].to_numpy()
    assert (worst[late] > 0).all() and np.isin(np.flatnonzero(worst > 40), late).mean() > 0.9
    assert reasons.filter(pl.col("text").is_in(["Income too high", "Days employed too long"])).is_empty()
    for case, detail in reasons.filter(text="Income too low").select("id", "detail").rows():
        assert detail == f"income: {income[case]:,.0f}"


def test_a_value_that_was_set_aside_is_not_called_too_low(folders):
    texts = given(obligor.load(folders["logistic"]), CASES[:200].with_columns(income=-1e7))["text"]
    assert set(texts.filter(texts.str.contains("ncome"))) <= {"Income outside the values that we can assess"}


def test_the_file_lists_every_sentence_and_the_report_counts_them(folders):
    model, listed = obligor.load(folders["lightgbm"]), blocks(folders["lightgbm"])
    names = {field: block["name"] for field, block in listed.items()}
    sentences = set()
    for field, block in listed.items():
        for text in block.values():
            for key, name in (names | {"name": names[field]}).items():
                text = text.replace(f"{{{key}}}", name)
            sentences.add((block["code"], text.lower()))
    assert {(code, text.lower()) for code, text in given(model).select("code", "text").rows()} <= sentences
    declined = CASES.filter(model.predict(CASES, TABLES, decisions=True)["decision"] == "decline")
    share = given(model, declined).filter(text="Income too low").height / declined.height
    table = pl.read_excel(folders["lightgbm"] / "report.xlsx", sheet_name="Reasons")
    assert table.filter(reason="Income too low")["share of declines"].item() == pytest.approx(share, abs=0.1)
    assert "Income too low" in (folders["lightgbm"] / "report.html").read_text()


def test_edits_and_codes_last_through_refits_into_other_folders(folders, tmp_path):
    folder = shutil.copytree(folders["logistic"], tmp_path / "edited")
    edits = blocks(folder)
    edits["cases.income"] |= {"code": "INC", "text": "Income insufficient"}
    edits["cases.DAYS_EMPLOYED"]["name"] = "time in the job"
    edits["cases.owns_home"]["no"] = "Not a home owner"
    (folder / "reasons.toml").write_text(tomlkit.dumps(edits))
    obligor.fit(spec_of(CASES), tmp_path / "next", work=1, learners=["logistic"], start_from=folder)
    reasons = given(obligor.load(tmp_path / "next"))
    assert set(reasons.filter(code="INC")["text"]) == {"Income insufficient", "Income not provided"}
    assert {"Time in the job too short", "Not a home owner"} <= set(reasons["text"])
    assert "Income insufficient" in (tmp_path / "next" / "report.html").read_text()

    other = CASES.drop("DAYS_EMPLOYED").with_columns(age=pl.col("id") % 50)
    obligor.fit(spec_of(other), tmp_path / "other", work=1, learners=["logistic"])
    for field in ("cases.income", "cases.owns_home", "payments.days_late"):
        assert len({blocks(each)[field]["code"] for each in [tmp_path / "other", *folders.values()]}) == 1

    (folder / "reasons.toml").write_text('["cases.income"]\ncode = "INC"\nlwo = "Too little"')
    with pytest.raises(obligor.ModelError, match=r"'cases.income': no sentence is called 'lwo'"):
        obligor.load(folder)


@pytest.mark.parametrize("name", ["1", "2", "3"])
def test_an_older_model_keeps_its_codes_and_edits_and_still_adds_up(name, tmp_path):
    source = Path(__file__).parents[1] / "formats" / name
    tables = {path.stem: path for path in source.glob("*.parquet") if path.stem not in ("cases", "scores")}
    folder, cases = shutil.copytree(source / "model", tmp_path / "model"), source / "cases.parquet"
    before = blocks(folder)
    edits = {field: block | {"text": f"About {block['code']}"} for field, block in before.items()}
    (folder / "reasons.toml").write_text(tomlkit.dumps(edits))
    (model := obligor.load(folder)).save(tmp_path / "again")
    after = blocks(tmp_path / "again")
    assert all(block.items() <= after[field].items() for field, block in edits.items())
    scores = model.predict(cases, tables, reasons=True)
    assert (scores["reason_1"] == "About " + scores["code_1"]).mean() > 0.7
    parts = model.explain(cases, tables).select(pl.col("^(baseline|R\\d\\d)$"))
    np.testing.assert_allclose(parts.sum_horizontal(), logit(scores["probability"].to_numpy()), atol=1e-5)
    assert parts["baseline"].std() < 1e-5


def test_frames_and_plots_in_python(folders):
    model = obligor.load(folders["logistic"])
    importances, curve = model.importances(), model.effects("Income")
    assert importances["importance"].sum() == pytest.approx(1) and "Days employed" in importances["name"]
    assert curve["share"].sum() == pytest.approx(1, abs=1e-3) and curve["band"][-1] == "missing"
    assert curve["share"][-1] == pytest.approx(is_blank.mean(), abs=0.01)
    # From the lowest tenth of incomes to the highest, the true log-odds fall by 3.5 standard deviations of 0.5.
    assert curve["points"][-2] - curve["points"][0] == pytest.approx(1.75 * 20 / np.log(2), rel=0.35)
    case = CASES.filter(pl.col("income") < 1500)[0]
    explained = model.explain_case(case, TABLES)
    assert round(explained["points"].sum()) == model.predict(case, TABLES, decisions=True)["points"].item()
    value, points = explained.filter(name="Income").select("value", "points").row(0)
    assert value == f"{case['income'].item():,.0f}" and points < -5
    for frame in (importances, curve, explained):
        (svg,) = obligor.plot(frame, top=8).svgs
        assert "Income" in "".join(ElementTree.fromstring(svg).itertext())
    with pytest.raises(obligor.DataError, match="one case, not 2"):
        model.explain_case(CASES[:2], TABLES)
    with pytest.raises(obligor.DataError, match="no feature 'Incme'"):
        model.effects("Incme")


@pytest.mark.parametrize(
    ("column", "words"),
    [
        ("annual_inc", "annual income"),
        ("AMT_CREDIT", "credit amount"),
        ("CNT_CHILDREN", "number of children"),
        ("MonthlyIncome", "monthly income"),
        ("inq_last_6mths", "inquiries last 6 months"),
        ("FLAG_OWN_CAR", "own car"),
        ("A4", "a4"),
    ],
)
def test_a_column_is_named_in_plain_words(column, words):
    assert plain(column) == words
