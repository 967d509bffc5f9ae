"""What ships matches the truth on the next period's cases, for every learner and every kind of lender."""

import io

import polars as pl
import pytest
from lenders import KINDS, applications, next_period, spec_of

import obligor
from obligor.learners import LEARNERS


def reported(model, sheet):
    return pl.read_excel(io.BytesIO(model.documents["report.xlsx"]), sheet_name=sheet)


def assert_true_to(model, new, truth):
    scores = model.predict(new, decisions=True)
    probability = scores["probability"].to_numpy()
    assert probability.mean() == pytest.approx(truth.mean(), rel=0.1)
    for cut, approved in reported(model, "Cut-offs").select("decline from", "approval rate").rows():
        # A workbook keeps 15 digits, and a scorecard has many cases exactly on a cut-off.
        assert (probability < cut * (1 - 1e-12)).mean() == pytest.approx(approved, abs=0.02)
    grades = reported(model, "Grades")
    for grade, share in grades.select("grade", pl.col("cases") / pl.col("cases").sum()).rows():
        given = (scores["grade"] == grade).to_numpy()
        assert given.mean() == pytest.approx(share, abs=0.03)
        assert given.mean() < 0.05 or probability[given].mean() == pytest.approx(
            truth[given].mean(), rel=0.25, abs=0.04
        )


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("learner", LEARNERS)
def test_the_level_the_grades_and_each_cut_off_hold(learner, kind):
    model = obligor.fit(spec_of(kind, applications(kind, 16_000, 0)[0]), work=1, learners=[learner])
    assert_true_to(model, *next_period(kind))
    assert ("immature" in model.summary["waterfall"]) == (kind == "immature_tail")
