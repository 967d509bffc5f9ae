"""The same data under other names, or with its blanks written otherwise, gives the same model."""

import numpy as np
import polars as pl
import pytest
from scipy.special import expit

import obligor

COUNT, RNG = 800, np.random.default_rng(0)
WHO, SCORE = RNG.integers(300, size=COUNT), RNG.normal(size=COUNT)
DAY, ROWS = np.datetime64("2020-01-01") + RNG.integers(900, size=COUNT), np.repeat(np.arange(COUNT), 3)
CASES = pl.DataFrame(
    {
        "loan_id": RNG.permutation(COUNT),
        "customer_id": [f"K{each}" for each in WHO],
        "applied": DAY,
        "age": RNG.integers(20, 70, 300)[WHO],
        "income": RNG.lognormal(size=300)[WHO],
        "score": pl.Series(SCORE).scatter(np.arange(0, COUNT, 9), None),
        "limit": RNG.choice([0.0, 1.0, 3.0], COUNT),
        "defaulted": RNG.random(COUNT) < expit(SCORE - 1.5),
    }
)
PAYMENTS = pl.DataFrame(
    {
        "loan_id": CASES["loan_id"][ROWS],
        "paid": DAY[ROWS] - RNG.integers(1, 90, len(ROWS)),
        "late": pl.Series(SCORE[ROWS] + RNG.normal(size=len(ROWS))).scatter(np.arange(0, len(ROWS), 5), None),
    }
)
NAMES = list(dict.fromkeys([*CASES.columns, *PAYMENTS.columns]))


def results(tables=(CASES, PAYMENTS), renamed=NAMES, ratio='{income} / NULLIF("{limit}", 0)'):
    names = dict(zip(NAMES, renamed, strict=True))
    cases, payments = (table.rename(names, strict=False) for table in tables)
    own = {"source": cases, "id": names["loan_id"], "target": names["defaulted"], "time": names["applied"]}
    history = {"source": payments, "key": names["loan_id"], "time": names["paid"], "stats": ["mean", "last"]}
    spec = {"cases": own | {"derive": {"high": f"{ratio} > 1".format_map(names)}}, "tables": {"payments": history}}
    # Numbered names ask for summaries across their columns, which would be further features.
    model = obligor.fit(spec | {"validation": {"folds": 2}, "features": {"without": "row_summaries"}}, work=1)
    scores = model.predict(cases, decisions=True).select("probability", "decision")
    return scores.rows(), model.summary["headline"]["auroc"], len(model.features)


@pytest.fixture(scope="module")
def as_given():
    return results()


def test_columns_renamed_to_c1_c2_give_the_same_scores(as_given):
    assert results(renamed=[f"c{at}" for at in range(1, len(NAMES) + 1)]) == as_given


def test_blanks_written_as_nan_or_computed_by_dividing_by_zero_give_the_same_scores(as_given):
    tables = [table.with_columns(pl.col(float).fill_null(np.nan)) for table in (CASES, PAYMENTS)]
    assert results(tables, ratio='{income} * "{limit}" / "{limit}" / "{limit}"') == as_given
