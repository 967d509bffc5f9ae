"""What ships matches the truth on the next period's cases, for every learner and every kind of lender."""

import io

import numpy as np
import polars as pl
import pytest
from lenders import KINDS, applications, next_period, spec_of
from scipy.special import expit

import obligor
from obligor.learners import LEARNERS

pytestmark = pytest.mark.usefixtures("no_page")
# The networks are slow, and share one training loop. So one of them meets every lender, and the others two.
CASES = [
    (name, kind)
    for name, learner in LEARNERS.items()
    for kind in (("steady", "returning") if learner.is_neural and name != "tabm" else KINDS)
]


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


def assert_unknown_is_neutral(model, new):
    """A case whose score is unknown should get its true probability averaged over all scores."""
    scores = np.linspace(-4, 4, 81)
    risks = expit(-1.9 + 0.8 * scores[:, None] - 0.5 * new["burden"].to_numpy())
    truth = np.average(risks, axis=0, weights=np.exp(-(scores**2) / 2))
    for odd in (None, np.nan, 9999, -60):
        spoiled = model.predict(new.with_columns(score=pl.lit(odd, pl.Float64)), decisions=True)
        # A scorecard's neutral points are those of the average log-odds, which gives a somewhat lower probability.
        assert spoiled["probability"].mean() == pytest.approx(
            truth.mean(), rel=0.2 if model.manifest.scorecard else 0.15
        )
        assert spoiled["flags"].str.starts_with("score: ").all() and "approve" not in spoiled["decision"]
    was_declined = model.predict(new, decisions=True)["decision"] == "decline"
    for name in ("burden", "channel"):
        blanked = model.predict(new.with_columns(pl.lit(None).alias(name)), decisions=True)
        assert "approve" not in blanked.filter(was_declined)["decision"]


@pytest.mark.parametrize(("learner", "kind"), CASES)
def test_the_level_the_grades_and_each_cut_off_hold(learner, kind):
    model = obligor.fit(spec_of(kind, applications(kind, 16_000, 0)[0]), work=1, learners=[learner])
    assert_true_to(model, *next_period(kind))
    assert ("immature" in model.summary["waterfall"]) == (kind == "immature_tail")
    if kind == "steady":
        assert_unknown_is_neutral(model, next_period(kind, 1000)[0])
