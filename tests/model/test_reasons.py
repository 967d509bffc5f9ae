import shutil

import numpy as np
import polars as pl
import pytest
from conftest import flat_cases, flat_spec
from scipy.special import logit

import obligor
from obligor.learners import LEARNERS


@pytest.fixture
def new(lender_folder):
    return pl.read_parquet(lender_folder / "new_applications.parquet")


def test_contributions_add_up_to_the_log_odds_given(lender_model, new):
    total = lender_model.explain(new).drop("application_id").sum_horizontal()
    np.testing.assert_allclose(total, logit(lender_model.predict(new)["probability"].to_numpy()), atol=1e-5)
    assert lender_model.summary["reason_error"] < 1e-5


def test_reasons_are_adverse_contributions_by_field_the_largest_first(lender_model, new):
    scores, parts = (
        lender_model.predict(new, reasons=True),
        lender_model.explain(new).drop("application_id", "baseline"),
    )
    assert parts.width < len(lender_model.features) / 3
    leads = []
    for given, row in zip(scores.select(f"code_{n}" for n in range(1, 5)).rows(), parts.to_dicts(), strict=True):
        points = [row[code] * 20 / np.log(2) for code in given if code]
        assert points == sorted(points, reverse=True) and all(round(each) >= 1 for each in points)
        leads.append(given[0] == max(row, key=row.get))
    assert np.mean(leads) > 0.8
    assert lender_model.predict(new[9], reasons=True).drop("probability").equals(scores[9].drop("probability"))
    few = lender_model.predict(new, reasons="declined")
    assert few.filter(decision="decline").equals(scores.filter(decision="decline"))
    assert few.filter(pl.col("decision") != "decline")["reason_1"].is_null().all()


def test_a_reason_names_the_true_cause_with_the_cases_value_and_points_follow_the_scale():
    model = obligor.fit(flat_spec(flat_cases(3000)[0], points={"base": 500, "odds": 20, "double": 40}), work=3)
    cases = pl.DataFrame({"id": [1, 2], "a": [2.5, -0.5], "b": [0.0, 0.5], "noise": 0.0, "colour": ["blue", "red"]})
    scores = model.predict(cases, reasons=True)
    assert scores["reason_1"].to_list() == ["A too high", "Higher risk associated with colour"]
    assert scores["detail_1"].to_list() == ["a: 2.5", "colour: red"]
    odds = 1 / scores["probability"].to_numpy() - 1
    np.testing.assert_array_equal(scores["points"], np.rint(500 + 40 * np.log2(odds / 20)))


def test_wording_can_be_edited_without_refitting_and_survives_a_refit(lender_model, lender_folder, new, tmp_path):
    folder = shutil.copytree(lender_folder / "model", tmp_path / "model")
    edits = "".join(
        f'["payments.{column}"]\ncode = "LATE"\ntext = "Missed payments"\n' for column in ("days_late", "paid")
    )
    (folder / "reasons.toml").write_text(edits)
    scores = obligor.load(folder).predict(new, reasons=True)
    assert scores["probability"].equals(lender_model.predict(new)["probability"])
    assert scores.filter(code_1="LATE")["reason_1"].eq("Missed payments").sum() > 10
    assert scores.filter(code_1="LATE", code_2="LATE").is_empty()
    obligor.fit(lender_folder / "spec.toml", folder, work=1)
    assert "Missed payments" in (folder / "reasons.toml").read_text()
    (folder / "reasons.toml").write_text("[x]\ncode = 5")
    with pytest.raises(obligor.ModelError, match=r"reasons\.toml"):
        obligor.load(folder)


@pytest.mark.parametrize("learner", LEARNERS)
def test_every_learner_gives_reasons_that_add_up(learner):
    frame = flat_cases(800)[0]
    model = obligor.fit(flat_spec(frame, model={"epochs": 2}), work=1, learners=[learner])
    np.testing.assert_allclose(
        model.explain(frame).drop("id").sum_horizontal(),
        logit(model.predict(frame)["probability"].to_numpy()),
        atol=1e-4,
    )
