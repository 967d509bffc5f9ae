import numpy as np
import pandas as pd
import polars as pl
import pytest
from conftest import flat_spec
from sklearn.metrics import roc_auc_score

import obligor
from obligor.encoders.applicants import SameApplicant
from obligor.encoders.base import EncoderData
from obligor.encoders.categories import OneHot, TargetEncoder, TextTargetEncoder
from obligor.encoders.groups import Frequency, Rank, ZScore
from obligor.encoders.models import Imputed, Neighbours, RowModel
from obligor.engine.core import Matrix
from obligor.features.plan import Field
from obligor.validation.targets import Targets

RNG = np.random.default_rng(0)
COUNT = 600
FRAME = pd.DataFrame(
    {"g": RNG.integers(6, size=COUNT), "h": RNG.integers(3, size=COUNT), "x": RNG.normal(size=COUNT)}
).astype("float32")
FRAME["gappy"] = (2 * FRAME.x).where(RNG.random(COUNT) < 0.7)
Y = (RNG.random(COUNT) < 1 / (1 + np.exp(1 - 2 * FRAME.x))).to_numpy().astype(np.int8)
TEXTS = ["late, late again", "a new car", "car 2 was late", "café bills", "rare words"]
FRAME["text"] = np.r_[4, 4, np.nan, RNG.integers(4, size=COUNT - 3)].astype("float32")


def matrix_of(levels=None, **columns):
    return Matrix([Field("t", name) for name in columns], np.array([*columns.values()], np.float32), levels or {})


MATRIX = matrix_of({"t.g": list("abcdef"), "t.h": list("xyz"), "t.text": TEXTS}, **FRAME)
TRAIN = EncoderData(MATRIX, Targets.of(Y), np.arange(COUNT) % 5)
ENCODERS = [
    OneHot(inputs=["t.g"]),
    TargetEncoder(inputs=["t.g"], prior_cases=10),
    TextTargetEncoder(inputs=["t.text"]),
    Frequency(inputs=["t.g", "t.h"]),
    ZScore(inputs=["t.x", "t.g"]),
    Rank(inputs=["t.x", "t.g"]),
    Neighbours(inputs=["t.x", "t.gappy"], k=20),
    Imputed(inputs=["t.gappy", "t.x"]),
    RowModel(inputs=["t.gappy", "t.x"], table="t", width=2),
]
each_encoder = pytest.mark.parametrize("encoder", ENCODERS, ids=lambda encoder: encoder.type)


def encoded(kind):
    return next(e for e in ENCODERS if e.type == kind).fit(TRAIN).transform(MATRIX)[0]


@each_encoder
def test_no_case_sees_a_label_of_its_own_inner_fold(encoder):
    flipped = EncoderData(MATRIX, Targets.of(np.where(TRAIN.part == 0, 1 - Y, Y)), TRAIN.part)
    np.testing.assert_array_equal(encoder.fit_transform(flipped)[1][:, ::5], encoder.fit_transform(TRAIN)[1][:, ::5])


@each_encoder
def test_is_frozen_and_independent_of_the_batch(encoder, tmp_path):
    fitted, context = encoder.fit(TRAIN), {"folder": tmp_path, "files": {}}
    saved = fitted.model_dump_json(context=context)
    for name, content in context["files"].items():
        (tmp_path / name).write_bytes(content)
    reloaded = type(encoder).model_validate_json(saved, context=context)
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
        encoded("response"),
        (labels.transform("sum") + 10 * Y.mean()) / (labels.transform("size") + 10) - Y.mean(),
        atol=1e-15,
    )


def test_a_text_is_the_sum_of_its_distinct_words_shrunk_bad_rates():
    texts = ["" if np.isnan(code) else TEXTS[int(code)] for code in FRAME.text]
    # Digits and single letters are no words, and "rare" and "words" are in too few cases.
    has = np.array(
        [[word in text for text in texts] for word in ["late", "again", "new", "car", "was", "café", "bills"]]
    )
    lifts = (has @ Y + 100 * Y.mean()) / (has.sum(axis=1) + 100) - Y.mean()
    np.testing.assert_allclose(encoded("words"), lifts @ has, atol=1e-12)
    new = matrix_of({"t.text": ["unheard of", "was new"]}, text=[1, 0, np.nan])
    np.testing.assert_allclose(
        TextTargetEncoder(inputs=["t.text"]).fit(TRAIN).transform(new), [[lifts[4] + lifts[2], 0, 0]]
    )


@pytest.mark.parametrize("horizon", [0, 3])
def test_an_applicant_sees_only_its_own_earlier_outcomes_that_had_closed(horizon):
    rng = np.random.default_rng(0)
    details, cutoff = rng.choice([1, 2, 3, 4, np.nan], (2, COUNT)), rng.integers(20, size=COUNT)
    matrix = matrix_of(born=details[0], income=details[1])
    train = EncoderData(matrix, Targets.of(Y, cutoff=cutoff, matures=cutoff + horizon), TRAIN.part)
    fitted, taught = SameApplicant(inputs=["t.born", "t.income"], table="t").fit_transform(train)
    filled = np.nan_to_num(details)
    same = (filled[:, :, None] == filled[:, None]).all(axis=0) & filled.any(axis=0)
    closed = (cutoff + horizon <= cutoff[:, None]) & (cutoff < cutoff[:, None])
    for got, seen in ((taught, same & closed), (fitted.transform(matrix), same)):
        wanted = (seen @ Y.astype(float) + 3 * Y.mean()) / (seen.sum(axis=1) + 3) - Y.mean()
        np.testing.assert_allclose(got[0], wanted, atol=1e-6)


def test_the_band_that_ends_at_zero_is_one_group_whichever_case_comes_first():
    matrix = matrix_of(x=[1, 2, 3], balance=[-4, 0, -2])
    fitted = ZScore(inputs=["t.x", "t.balance"], band=10).fit(EncoderData(matrix, Targets.of(Y[:3]), Y[:3]))
    assert fitted.transform(matrix_of(x=[4, 0], balance=[0, -4])).tolist() == [[2, -2]]


def test_a_label_spelled_like_a_gap_keeps_a_flag_of_its_own():
    matrix = matrix_of({"t.g": ["(missing)", "a"]}, g=[0, 1, np.nan] * 3)
    fitted, flags = OneHot(inputs=["t.g"]).fit_transform(EncoderData(matrix, Targets.of(Y[:9]), Y[:9]))
    assert len(fitted.outputs) == len(flags) == 3


def test_long_ids_form_groups_of_their_own():
    shop = 900_000_000 + np.arange(COUNT) % 20
    frame = pl.DataFrame({"id": range(COUNT), "shop": shop, "x": FRAME.x.to_numpy(), "bad": Y})
    fitted = [{"kind": "zscore", "columns": "x", "within": "shop"}]
    model = obligor.fit(flat_spec(frame, {"group": "shop"}, features={"fitted": fitted}), work=1, learners=["logistic"])
    scales = {key: scale for bag in model.blend.bags for key, scale in bag.encoders[0].scales.items()}
    means = {str(key): mean for key, mean in frame.group_by("shop").agg(pl.mean("x")).rows()}
    assert {key: centre for key, (centre, _) in scales.items()} == pytest.approx(means, abs=1e-6)
    assert model.predict(frame[7]).row(0) == pytest.approx(model.predict(frame).row(7))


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
