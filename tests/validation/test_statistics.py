"""Metrics and tests against published worked values and independent implementations."""

from datetime import datetime

import numpy as np
import polars as pl
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as sk
from sklearn.linear_model import LogisticRegression

from obligor.model.policy import choose_threshold, youden
from obligor.spec.settings import Decision
from obligor.validation import assessment, metrics, uncertainty
from obligor.validation.regression import logistic_line
from obligor.validation.targets import Targets

I = np.arange(600)  # noqa: E741
Y, WEEK, U = (7 * I % 11 < 3).astype(int), I // 100, 389 * I % 1009
SCORE = (U + 400.5 * Y) / 1500
ONES = np.ones(600)


def exactly(value):
    return pytest.approx(value, abs=1e-9)


@pytest.mark.parametrize(
    ("lift", "with_slope", "without"),
    [(500.5 - 30 * WEEK, -1.328803973732, 0.642287050196), (300.5 + 20 * WEEK, 0.543837396752, 0.543837396752)],
)
def test_gini_stability(lift, with_slope, without):
    for week in (WEEK, WEEK + 7 * (WEEK > 2)):
        outcomes, score = Targets.of(Y, period=week), (U + Y * lift) / 1500
        assert metrics.METRICS["stability"](outcomes, score) == exactly(with_slope)
        assert metrics.METRICS["stability_no_slope"](outcomes, score) == exactly(without)


def test_amex_metric_and_youden():
    assert [metrics.amex(Y, score) for score in (SCORE, -SCORE, Y * 1.0)] == exactly(
        [0.526774141397, -0.315502767262, 1]
    )
    assert metrics.auroc(Y, SCORE) == exactly(0.813758670844)
    assert youden(Y, SCORE) == exactly((0.668333333333, 0.397068695458))


@given(st.lists(st.tuples(st.booleans(), st.integers(-3, 3), st.integers(1, 5)), max_size=40))
def test_metrics_equal_scikit_learn_and_scipy_with_ties_and_weights(rows):
    y, score, weight = np.array([(0, 0, 1), (1, 0, 1), *rows], float).T
    assert metrics.auroc(y, score, weight) == exactly(sk.roc_auc_score(y, score, sample_weight=weight))
    assert metrics.log_loss(y, score, weight) == exactly(
        sk.log_loss(y, scipy.special.expit(score), sample_weight=weight)
    )
    assert metrics.ks(y, score) == exactly(scipy.stats.ks_2samp(score[y == 1], score[y == 0], method="asymp").statistic)


def pairwise_error(wins):
    return np.sqrt(wins.mean(axis=1).var(ddof=1) / wins.shape[0] + wins.mean(axis=0).var(ddof=1) / wins.shape[1])


def test_delong_equals_the_sum_over_all_pairs():
    one, other = SCORE.round(1), (U + 200 * Y) % 700 // 50
    wins = [(np.sign(score[Y == 1, None] - score[Y == 0]) + 1) / 2 for score in (one, other)]
    assert uncertainty.estimate_auroc(Y, one).error == exactly(pairwise_error(wins[0]))
    paired, error = uncertainty.estimate_auroc(Y, one, minus=other), pairwise_error(wins[0] - wins[1])
    assert (paired.value, paired.error) == exactly(((wins[0] - wins[1]).mean(), error))
    assert paired.p_value == exactly(2 * scipy.stats.norm.sf(abs(paired.value) / error))


def test_repeating_each_entity_does_not_narrow_the_interval():
    repeated = uncertainty.estimate_auroc(np.tile(Y, 9), np.tile(SCORE, 9), entity=np.tile(I, 9))
    assert repeated.method == "bootstrap by entity"
    assert repeated.error == pytest.approx(uncertainty.estimate_auroc(Y, SCORE).error, rel=0.15)


def test_the_trend_equals_scipy():
    ginis = np.array([0.61, 0.58, 0.6, 0.55, 0.56, 0.5, 0.52])
    found, line = uncertainty.trend(np.insert(ginis, 2, np.nan)), scipy.stats.linregress(range(7), ginis)
    assert (found["slope_low"], found["slope_high"]) == exactly(
        scipy.stats.t.interval(0.95, 5, line.slope, line.stderr)
    )
    assert found["random_walk_p"] == exactly(scipy.stats.ttest_1samp(np.diff(ginis), 0).pvalue)
    assert found["score"] < 0 < found["spoiled_score"] < found["without_slope"]


def test_calibration_equals_an_unpenalised_logistic_regression():
    weight = 1.0 + I % 3
    fitted = LogisticRegression(alpha=0, tol=1e-10).fit(SCORE[:, None], Y, weight)
    assert logistic_line(Y, SCORE, weight) == pytest.approx((fitted.coef_[0, 0], fitted.intercept_[0]), rel=1e-5)


def test_thresholds_by_approval_rate_and_by_cost():
    assert (choose_threshold(Decision(approval_rate=0.7), Targets.of(Y), SCORE)[0] > SCORE).mean() == exactly(0.7)
    cheapest = min(SCORE, key=lambda level: 4 * Y[level > SCORE].sum() - (1 - Y)[level > SCORE].sum())
    assert choose_threshold(Decision(loss_per_bad=4), Targets.of(Y, profit=np.where(Y, -4, 1)), SCORE)[0] == cheapest


PROBABILITY = SCORE * 0.6 + 0.001
SCORED = assessment.Scored(
    Targets.of(Y),
    scipy.special.logit(PROBABILITY),
    protected={"g": pl.Series(np.where(I < 10, "tiny", np.where(U < 400, "a", "b")))},
)


def test_grades_cut_offs_and_gains():
    low = PROBABILITY < 0.2
    grades = assessment.by_grade(SCORED, [0.2, 0.9])
    assert grades["Jeffreys p"][0] == exactly(
        scipy.stats.beta.cdf(PROBABILITY[low].mean(), Y[low].sum() + 0.5, (1 - Y[low]).sum() + 0.5)
    )
    assert grades.select("cases", "bad rate", "Jeffreys p", "light").row(2) == (0, None, None, None)
    chosen = assessment.cutoffs(SCORED, 0.2).filter(note="chosen")
    assert (
        list(chosen.select("goods approved", "goods declined", "bads approved", "bads declined").row(0))
        == sk.confusion_matrix(Y, ~low).ravel().tolist()
    )
    assert assessment.gains(SCORED)["share of bads caught"][1] == exactly(Y[np.argsort(-SCORE)[:120]].sum() / Y.sum())


def test_approval_ratios_and_swap_sets():
    approved, group = PROBABILITY < 0.3, SCORED.protected["g"].to_numpy()
    ratios = dict(assessment.fairness(SCORED, SCORED.probability < 0.3).select("value", "ratio").rows())
    assert ratios == {"a": 1, "b": exactly(approved[group == "b"].mean() / approved[group == "a"].mean()), "tiny": None}
    theirs = scipy.stats.rankdata(U) <= approved.sum()
    swaps = assessment.compare(SCORED, U * 1.0, 0.3)[1].filter(pl.col("at equal") == "approval rate")
    assert swaps["bads"].to_list() == [
        Y[cell].sum() for cell in (approved & theirs, approved & ~theirs, ~approved & theirs, ~approved & ~theirs)
    ]


@pytest.mark.parametrize(
    ("y", "score"),
    [(Y * (WEEK > 0), SCORE), (Y * 0, SCORE), (Y, ONES)],
    ids=["one period", "one class", "constant score"],
)
def test_what_cannot_be_measured_is_blank_not_infinite(y, score):
    scored = assessment.Scored(
        Targets.of(y), score, pl.Series([datetime(2020, 1 + week, 1) for week in WEEK]), {"c": pl.Series(ONES)}
    )
    periods, trend = assessment.by_period(scored)
    tables = [
        periods,
        assessment.gains(scored),
        assessment.cutoffs(scored, 0.5),
        assessment.by_grade(scored, [0.1]),
        assessment.by_segment(scored),
    ]
    figures = [
        *trend.values(),
        *assessment.headline(scored).values(),
        *(value for table in tables for row in table.rows() for value in row),
    ]
    assert all(np.isfinite(value) for value in figures if isinstance(value, float))
    assert (periods["Gini"][0] is None) == (y[:100].sum() == 0)
