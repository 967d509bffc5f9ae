"""A policy decides by cut-offs and rules, and can be changed without touching a probability."""

import io
import json

import numpy as np
import polars as pl
import pytest
import tomlkit
from conftest import invoke
from scipy.special import expit

import obligor
from obligor.service.scoring import ScoringService
from obligor.service.settings import Settings

PROFIT = "CASE WHEN bad = 1 THEN -0.6 * amount ELSE 0.15 * amount END"
POLICY = {
    "decision": {
        "decline_below_points": 525,
        "refer_below_points": 540,
        "profit": PROFIT,
        "decline": {"Suspected fraud": "fraud = 1"},
        "refer": {"Large loan": "amount > 9000", "Was very late": '"payments.late.max.all" >= 95'},
    },
    "grades": {"AA": 0.05, "A": 0.1, "B": 0.3, "C": 1},
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Simulated loans that break even at a probability of 0.2. A few have no fraud check."""
    folder, rng, count = tmp_path_factory.mktemp("policy"), np.random.default_rng(0), 6000
    score, fraud = rng.normal(size=count), rng.choice([0, 1, np.nan], count, p=[0.96, 0.02, 0.02])
    cases = {"id": np.arange(count), "score": score, "amount": rng.integers(1000, 10_000, count), "fraud": fraud}
    pl.DataFrame(cases | {"default": rng.random(count) < expit(-1.7 - score)}).write_csv(folder / "cases.csv")
    payments = {"id": np.repeat(cases["id"], 2), "ago": -1, "late": rng.integers(0, 100, 2 * count)}
    pl.DataFrame(payments).write_csv(folder / "payments.csv")
    obligor.fit(spec_in(folder), folder / "model", work=1)
    return folder


def spec_in(folder):
    link = {"source": str(folder / "payments.csv"), "key": "id", "offset": {"column": "ago"}}
    return {
        "cases": {"source": str(folder / "cases.csv"), "id": "id", "target": "default", "ignore": ["fraud"]},
        "tables": {"payments": link | {"stats": ["max"], "windows": ["all"]}},
    }


def sheet(model, name):
    return pl.read_excel(io.BytesIO(model.documents["report.xlsx"]), sheet_name=name)


def assert_follows_the_policy(model, folder):
    late = pl.read_csv(folder / "payments.csv").group_by("id").agg(pl.col("late").max())
    cases = pl.read_csv(folder / "cases.csv").fill_nan(None).join(late, "id", maintain_order="left")
    scores = model.predict(folder / "cases.csv", decisions=True)
    points, probability, fraud = scores["points"], scores["probability"], cases["fraud"]
    is_declined = (points < 525) | fraud.eq_missing(1)
    is_referred = (points < 540) | (cases["amount"] > 9000) | (cases["late"] >= 95) | fraud.is_null()
    assert (scores["decision"] == np.select([is_declined, is_referred], ["decline", "refer"], "approve")).all()
    assert (scores["grade"] == np.select([probability < end for end in (0.05, 0.1, 0.3)], ["AA", "A", "B"], "C")).all()
    assert scores["flags"].str.contains("rule: Suspected fraud").sum() == (fraud == 1).sum()
    assert scores["flags"].str.contains("rule cannot be checked: Suspected fraud").sum() == fraud.null_count()
    earned = cases["amount"] * np.where(cases["default"], -0.6, 0.15)
    decisions = sheet(model, "Decisions")
    assert decisions["profit"].to_list()[:: decisions.height - 1] == pytest.approx(
        [earned.filter(fraud == 1).sum(), earned.sum()]
    )
    assert decisions["cases"][:-1].sum() == len(cases)
    approved = decisions.filter(decision="approve")["share of cases"].item()
    assert approved == pytest.approx((scores["decision"] == "approve").mean(), abs=0.02)
    assert sheet(model, "Grades")["grade"].to_list() == [*POLICY["grades"]]
    return scores


def test_a_fit_applies_the_policy(folder):
    assert_follows_the_policy(model := obligor.fit(spec_in(folder) | POLICY, work=1), folder)
    judged = obligor.evaluate(model, folder / "cases.csv").tables["Decisions"]
    assert judged["profit"].to_list() == pytest.approx(sheet(model, "Decisions")["profit"].to_list())


def test_the_command_changes_the_policy_and_no_probability(folder, tmp_path):
    (tmp_path / "policy.toml").write_text(tomlkit.dumps(POLICY))
    assert (
        invoke("policy", folder / "model", "--spec", tmp_path / "policy.toml", "--out", tmp_path / "new").exit_code == 0
    )
    scores = assert_follows_the_policy(model := obligor.load(tmp_path / "new"), folder)
    assert scores["probability"].equals(obligor.load(folder / "model").predict(folder / "cases.csv")["probability"])
    assert scores.equals(model.predict(folder / "cases.csv", decisions=True, scratch=tmp_path / "scratch"))

    cases = pl.read_csv(folder / "cases.csv").fill_nan(None)[:200]
    reasons = model.predict(cases, reasons="declined")["reason_1"]
    assert reasons.eq_missing("Suspected fraud").equals(cases["fraud"].eq_missing(1)) and cases["fraud"].sum()
    service = ScoringService(Settings(model=str(tmp_path / "new"), tables={"payments": str(folder / "payments.csv")}))
    answers = service.answer(json.dumps({"cases": cases.to_dicts()}).encode(), reasons=False)["scores"]
    given = [(each["grade"], each["decision"], "; ".join(each["flags"]) or None) for each in answers]
    assert given == scores[:200].select("grade", "decision", "flags").rows()

    plain = obligor.set_policy(model, spec_in(folder) | {"decision": {"approval_rate": 0.8}})
    scores = plain.predict(cases.drop("fraud"), decisions=True)
    assert set(scores["decision"]) == {"approve", "decline"} and set(scores["grade"]) == {*POLICY["grades"]}


def test_the_most_profitable_cut_off_is_near_break_even_and_youdens_is_called_a_placeholder(folder):
    model = obligor.load(folder / "model")
    assert b"is a placeholder" in model.documents["report.html"]
    chosen = obligor.set_policy(model, {"decision": {"profit": PROFIT}})
    assert chosen.manifest.threshold == pytest.approx(0.15 / (0.15 + 0.6), abs=0.04)
    assert b"is a placeholder" not in chosen.documents["report.html"]
    cut_offs = sheet(chosen, "Cut-offs")
    assert cut_offs.top_k(1, by="profit")["note"].item() == "chosen" and cut_offs["note"][-1] == "everyone"


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        ({"decision": {"decline_from": 0.2, "approval_rate": 0.5}}, "not both"),
        ({"decision": {"decline_from": 0.2, "refer_from": 0.3}}, "refer band begins at a probability of 0.3"),
        ({"decision": {"refer": {"a": "amont > 1"}}}, "no feature 'amont'.*amount"),
        ({"decision": {"refer": {"a": "amount"}}}, "is not a condition"),
        ({"decision": {"decline": {"a": '"default" = 1'}}}, "is an outcome"),
        ({"decision": {"profit": "fraud * amount"}}, "profit is unknown for .* COALESCE"),
        ({"decision": {"profit": "amont"}}, "no column 'amont'"),
        ({"grades": {"A": 0.2, "B": 0.1, "C": 1}}, "from the best"),
        ({"grades": {"A": 0.2}}, "the last ends at 1"),
    ],
)
def test_a_policy_that_makes_no_sense_is_refused(folder, policy, message):
    with pytest.raises(obligor.ObligorError, match=message):
        obligor.set_policy(folder / "model", policy)
