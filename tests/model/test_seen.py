"""A model recognises the cases that it learned from, and no job counts its in-sample score for them."""

import numpy as np
import polars as pl
import pytest
from conftest import flat_cases, flat_spec
from scipy.special import expit
from sklearn.metrics import roc_auc_score

import obligor


def wide(count, seed):
    """Many weak columns, which a forest memorises."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(count, 20))
    cases = pl.DataFrame(x).with_columns(
        id=pl.Series([f"{number:05}" for number in range(count)]),
        at=np.datetime64("2020-01-01") + rng.integers(900, size=count),
        bad=rng.random(count) < (truth := expit(0.7 * x[:, 0] - 1.5)),
    )
    return cases, truth


(OLD, _), (NEW, TRUTH) = wide(3000, 0), wide(10_000, 1)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("seen")
    obligor.fit(flat_spec(OLD, {"time": "at"}), folder, work=1, learners=["random_forest"])
    return obligor.load(folder)


def test_training_cases_are_judged_like_new_ones(model):
    in_sample, true = (roc_auc_score(each["bad"], model.predict(each)["probability"]) for each in (OLD, NEW))
    summary = obligor.evaluate(model, OLD).summary
    assert in_sample > true + 0.15
    assert summary["headline"]["auroc"] == pytest.approx(true, abs=0.035)
    assert summary["seen_cases"] == 3000 and "3,000 of these 3,000" in summary["notes"][0]
    watched = obligor.monitor_model(model, OLD).summary
    assert (watched["status"], watched["seen_cases"]) == ("stable", 3000)
    assert watched["headline"]["auroc"] == pytest.approx(summary["headline"]["auroc"])


def test_new_cases_that_reuse_the_ids_are_not_taken_for_them(model):
    assert obligor.evaluate(model, NEW).summary["seen_cases"] == 0


def test_the_champions_training_cases_count_with_its_unseen_scores_too(model):
    other = obligor.fit(flat_spec(NEW[:3000], {"time": "at"}), work=1, learners=["logistic"])
    assert obligor.evaluate(other, OLD, against=model).summary["comparison"]["champion_auroc"] < 0.7


@pytest.mark.parametrize(
    "change",
    [
        lambda cases: cases.with_columns(pl.col(pl.Float64).cast(pl.Float32)),
        lambda cases: cases.with_columns(pl.col("id").cast(pl.Int64)),
        lambda cases: cases.with_columns(id=pl.int_range(pl.len()) + 70_000),
        lambda cases: cases.with_columns(pl.col("at").dt.strftime("%d.%m.%Y"), column_7=None),
    ],
    ids=["float32", "ids without zeros", "new ids", "a lost column"],
)
@pytest.mark.parametrize("ending", ["csv", "xlsx"])
def test_they_are_recognised_reshuffled_and_in_another_form(model, change, ending, tmp_path):
    cases = change(pl.concat([OLD[:400], NEW[5000:5200]]).sample(fraction=1, shuffle=True, seed=0))
    (cases.write_csv if ending == "csv" else cases.write_excel)(path := tmp_path / f"cases.{ending}")
    assert obligor.evaluate(model, path).summary["seen_cases"] == 400


def test_recalibrating_on_old_and_new_cases_keeps_the_truth_and_the_memory(model):
    again = obligor.recalibrate(model, flat_spec(pl.concat([OLD, NEW[5000:5500]]), {"time": "at"}))
    probability = again.predict(NEW)["probability"].to_numpy()
    riskiest = probability > np.quantile(probability, 0.9)
    assert probability[riskiest].mean() == pytest.approx(TRUTH[riskiest].mean(), rel=0.15)
    assert again.summary["seen_cases"] == obligor.evaluate(again, OLD).summary["seen_cases"] == 3000


def test_without_a_refit_cases_that_every_member_saw_are_left_out():
    cases = flat_cases(3000)[0].with_columns(at=OLD["at"])
    model = obligor.fit(flat_spec(cases, {"time": "at"}, model={"refit": False}), work=1)
    never_validated = model.training_cases.filter(pl.col("fold").is_null(), sample="development").height
    assert obligor.evaluate(model, cases).summary["waterfall"]["every member trained on it"] == never_validated > 0
