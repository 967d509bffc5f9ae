import numpy as np
import pandas as pd
import polars as pl
import pytest
from conftest import flat_spec
from sklearn.metrics import roc_auc_score

import obligor
from obligor.encoders.base import Lesson
from obligor.encoders.categories import OneHot, Response
from obligor.encoders.groups import Frequency, Rank, ZScore
from obligor.encoders.models import Imputed, Neighbours, RowModel
from obligor.features.engine import Matrix
from obligor.features.plan import Field

RNG = np.random.default_rng(0)
COUNT = 600
FRAME = pd.DataFrame(
    {"g": RNG.integers(6, size=COUNT), "h": RNG.integers(3, size=COUNT), "x": RNG.normal(size=COUNT)}
).astype("float32")
FRAME["gappy"] = (2 * FRAME.x).where(RNG.random(COUNT) < 0.7)
Y = (RNG.random(COUNT) < 1 / (1 + np.exp(1 - 2 * FRAME.x))).to_numpy().astype(np.int8)
MATRIX = Matrix(
    [Field("t", name) for name in FRAME], FRAME.to_numpy().T.copy(), {"t.g": list("abcdef"), "t.h": list("xyz")}
)
LESSON = Lesson(MATRIX, Y, np.arange(COUNT) % 5)
ENCODERS = [
    OneHot(inputs=["t.g"]),
    Response(inputs=["t.g"], prior_cases=10),
    Frequency(inputs=["t.g", "t.h"]),
    ZScore(inputs=["t.x", "t.g"]),
    Rank(inputs=["t.x", "t.g"]),
    Neighbours(inputs=["t.x", "t.gappy"], k=20),
    Imputed(inputs=["t.gappy", "t.x"]),
    RowModel(inputs=["t.gappy", "t.x"], table="t", width=2),
]
each_encoder = pytest.mark.parametrize("encoder", ENCODERS, ids=lambda encoder: encoder.type)


def encoded(kind):
    return next(e for e in ENCODERS if e.type == kind).fit(LESSON).transform(MATRIX)[0]


@each_encoder
def test_no_case_sees_a_label_of_its_own_inner_fold(encoder):
    flipped = Lesson(MATRIX, np.where(LESSON.part == 0, 1 - Y, Y), LESSON.part)
    np.testing.assert_array_equal(encoder.fit_transform(flipped)[1][:, ::5], encoder.fit_transform(LESSON)[1][:, ::5])


@each_encoder
def test_is_frozen_and_independent_of_the_batch(encoder, tmp_path):
    fitted, context = encoder.fit(LESSON), {"folder": tmp_path}
    reloaded = type(encoder).model_validate_json(fitted.model_dump_json(context=context), context=context)
    alone = reloaded.transform(MATRIX.select(list(MATRIX.row_of), np.array([3])))
    np.testing.assert_allclose(alone[:, 0], fitted.transform(MATRIX)[:, 3], rtol=1e-12)
    assert len(alone) == len(fitted.outputs)


def test_group_statistics_equal_pandas():
    groups, labels = FRAME.groupby("g").x, pd.Series(Y).groupby(FRAME.g)
    np.testing.assert_allclose(
        encoded("zscore"), (FRAME.x - groups.transform("mean")) / groups.transform("std"), atol=1e-5
    )
    np.testing.assert_allclose(encoded("rank"), groups.rank(pct=True), atol=0.05)
    np.testing.assert_allclose(
        encoded("frequency"), FRAME.groupby(["g", "h"]).x.transform("size") / FRAME.groupby("h").x.transform("size")
    )
    np.testing.assert_allclose(
        encoded("response"), (labels.transform("sum") + 10 * Y.mean()) / (labels.transform("size") + 10) - Y.mean()
    )


def test_models_learn_what_they_should():
    assert np.corrcoef(encoded("impute"), FRAME.x)[0, 1] > 0.99
    assert (
        min(roc_auc_score(Y, encoded(kind)) for kind in ("neighbours", "row_model")) > roc_auc_score(Y, FRAME.x) - 0.03
    )


def test_peers_make_group_statistics_work_on_unseen_batches():
    def batches(seed):
        rng = np.random.default_rng(seed)
        batch, own = rng.integers(30, size=3000), rng.normal(size=3000)
        columns = {"id": range(3000), "batch": batch + 100 * seed, "weeks": own + rng.normal(0, 10, 30)[batch]}
        return pl.DataFrame(columns | {"bad": rng.random(3000) < 1 / (1 + np.exp(2 - 1.5 * own))})

    fitted = [{"kind": "zscore", "columns": "weeks", "within": "batch", "peers": True}]
    model, new = obligor.fit(flat_spec(batches(0), {"group": "batch"}, features={"fitted": fitted}), work=2), batches(1)
    assert model.summary["headline"]["auroc"] > 0.75
    with pytest.raises(obligor.DataError, match="pass them with --peers"):
        model.predict(new)
    assert model.predict(new[5], peers=new).row(0) == pytest.approx(model.predict(new, peers=new).row(5))
    assert roc_auc_score(new["bad"], model.predict(new, peers=new)["probability"]) > 0.78
