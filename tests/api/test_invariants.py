"""Noise scores as chance, and a weight counts as copies, for every learner."""

import numpy as np
import polars as pl
import pytest
from scipy.special import expit

import obligor
from obligor.learners import LEARNERS
from obligor.learners.light import LightBooster

pytestmark = pytest.mark.usefixtures("no_page")
each_learner = pytest.mark.parametrize("learner", LEARNERS)
QUICK = {"validation": {"folds": 2}, "model": {"epochs": 2}, "features": {"without": "pairs"}}


def noise(seed=0, customers=500, columns=8):
    """Customers repeat with their own traits and their own risk, but nothing predicts a new customer's."""
    rng = np.random.default_rng(seed)
    who = rng.integers(customers, size=4 * customers)
    traits = {f"c{at}": values[who] for at, values in enumerate(rng.normal(size=(columns, customers)))}
    bad = rng.random(len(who)) < expit(rng.normal(-1, 3, customers))[who]
    return pl.DataFrame({"c99": [f"K{each}" for each in who], **traits, "c98": rng.random(len(who)), "bad": bad})


@each_learner
def test_noise_with_repeating_customers_scores_as_chance_also_after_retraining(learner):
    spec = {"cases": {"source": (cases := noise()), "target": "bad"}} | QUICK
    first = obligor.fit(spec, work=1, learners=[learner])
    again = obligor.fit(spec, work=1, learners=[learner], start_from=first)
    for result in (first, again, obligor.evaluate(again, cases)):
        # Of this many 95% intervals, a few must miss. So each is widened to three standard errors.
        headline = result.summary["headline"]
        assert abs(headline["auroc"] - 0.5) <= 3 / 1.96 * (headline["auroc_high"] - headline["auroc"])


def test_features_that_were_chosen_from_noise_do_not_spread_the_retrained_scores():
    rng = np.random.default_rng(0)
    old, new = (pl.DataFrame(rng.normal(size=(1500, 500))).with_columns(bad=rng.random(1500) < 0.15) for _ in range(2))
    spec = {"cases": {"source": old, "target": "bad"}, "features": {"cap": 15}}
    again = obligor.fit(spec, work=1, learners=["logistic"], start_from=obligor.fit(spec, work=1))
    assert again.predict(new)["probability"].std() < 0.02
    assert again.summary["headline"]["auroc_low"] < 0.5 and again.summary["seen_cases"] == 1500


def population(count, seed):
    """Two thirds of the population are safe, online cases. Each case of the sample stands for `w` of them."""
    rng = np.random.default_rng(seed)
    online, x = rng.random(count) < 1 / 3, rng.normal(size=count)
    truth = expit(-0.8 + x - 1.5 * online)
    cases = pl.DataFrame({"x": x, "online": online, "bad": rng.random(count) < truth, "w": np.where(online, 4, 1)})
    return cases, truth


def copies(cases):
    return cases[np.repeat(np.arange(len(cases)), cases["w"])].drop("w")


@each_learner
def test_a_weight_counts_as_that_many_copies(learner):
    (cases, _), (new, truth) = population(10_000, 2), population(10_000, 1)
    spec = {"cases": {"source": cases, "target": "bad", "weight": "w"}, "decision": {"approval_rate": 0.7}} | QUICK
    model = obligor.fit(spec, work=1, learners=[learner])
    scores = model.predict(copies(new), decisions=True)
    assert scores["probability"].mean() == pytest.approx(np.average(truth, weights=new["w"]), rel=0.1)
    # A scorecard's few distinct scores cannot hit a rate exactly.
    assert (scores["decision"] == "approve").mean() == pytest.approx(
        0.7, abs=0.06 if model.manifest.scorecard else 0.02
    )
    for later in (copies(new[:2000]).drop("bad"), new[:2000])[LEARNERS[learner].is_neural :]:
        assert obligor.monitor_model(model, later).summary["status"] == "stable"


def test_copies_and_weights_give_the_same_model():
    (cases, _), new = population(10_000, 2), copies(population(10_000, 1)[0])
    weighted, copied = (
        obligor.fit({"cases": block | {"target": "bad"}}, work=2).predict(new)["probability"]
        for block in ({"source": cases, "weight": "w"}, {"source": copies(cases)})
    )
    assert (weighted - copied).abs().mean() < 0.02  # Each is a little over 0.01 from the truth.


def test_a_member_that_breaks_on_saving_stops_the_fit(tmp_path, monkeypatch):
    class Flipped(LightBooster):
        def predict(self, x):
            return -super().predict(x)

    monkeypatch.setattr(LightBooster, "load", lambda saved: Flipped(saved.content.decode()))
    with pytest.raises(obligor.ModelError, match="so it was not saved"):
        obligor.fit({"cases": {"source": population(1000, 0)[0], "target": "bad"}}, tmp_path / "model", work=1)
    assert not (tmp_path / "model").exists()
