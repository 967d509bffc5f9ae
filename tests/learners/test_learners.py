"""What every learner must do. A new one is picked up from the registry."""

from dataclasses import replace
from functools import cache
from itertools import permutations, product

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from obligor.execution.threads import share_cores
from obligor.learners import LEARNERS
from obligor.learners.protocol import Data, Task

# `tabnet_raw` differs from `tabnet` only in what the search gives it.
each_learner = pytest.mark.parametrize("name", [name for name in LEARNERS if name != "tabnet_raw"])


def data(seed, count=1500):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(count, 6)).astype(np.float32)
    truth = 1.5 * x[:, 0] - x[:, 1] - 1.5
    x[rng.random(count) < 0.2, 2], x[:, 4], x[:, 5] = np.nan, np.nan, 3
    return Data(x, (rng.random(count) < 1 / (1 + np.exp(-truth))).astype(np.int8), np.ones(count)), truth


TASK, (TEST, TRUTH) = Task(data(0)[0], data(1)[0]), data(2)


@cache
def fitted(name):
    return LEARNERS[name].fit(TASK)


@each_learner
def test_learns_log_odds(name):
    score = fitted(name).predict(TEST.x)
    assert roc_auc_score(TEST.y, score) > roc_auc_score(TEST.y, TRUTH) - 0.05
    assert np.mean(1 / (1 + np.exp(-score))) == pytest.approx(TEST.y.mean(), abs=0.04)


@each_learner
def test_reloads_and_scores_one_row_as_in_a_batch(name):
    reloaded, batch = LEARNERS[name].kind.load(fitted(name).save()), fitted(name).predict(TEST.x)
    np.testing.assert_array_equal(reloaded.predict(TEST.x), batch)
    assert reloaded.predict(TEST.x[7:8])[0] == pytest.approx(batch[7], abs=1e-12)


@each_learner
def test_repeats_with_a_seed_and_a_fixed_size(name):
    task = replace(TASK, valid=None, size=fitted(name).size)
    one, other = (LEARNERS[name].fit(task).predict(TEST.x) for _ in range(2))
    np.testing.assert_array_equal(one, other)
    assert np.corrcoef(one, fitted(name).predict(TEST.x))[0, 1] > 0.98


@each_learner
def test_contributions_add_up(name):
    parts = fitted(name).contributions(TEST.x)
    assert np.ptp(fitted(name).predict(TEST.x) - parts.sum(axis=1)) < 1e-4
    assert list(np.argsort(-parts.std(axis=0))[:2]) == [0, 1]


@each_learner
def test_heeds_weights(name):
    train, valid = (replace(part, weight=np.where(part.y, 2.0, 0.5)) for part in (TASK.train, TASK.valid))
    assert LEARNERS[name].fit(Task(train, valid)).predict(TEST.x).mean() > fitted(name).predict(TEST.x).mean() + 0.5


@each_learner
def test_returns_something_when_late(name):
    assert np.isfinite(LEARNERS[name].fit(replace(TASK, is_past_deadline=lambda: True)).predict(TEST.x)).all()


@pytest.mark.parametrize("name", [name for name, learner in LEARNERS.items() if learner.can_be_monotone])
def test_keeps_a_constraint_against_the_data(name):
    model, raised = LEARNERS[name].fit(replace(TASK, monotone=np.array([0, 1, 0, 0, 0, 0]))), TEST.x.copy()
    raised[:, 1] += 0.5
    assert (model.predict(raised) >= model.predict(TEST.x) - 1e-9).all()


def test_lightgbm_scores_with_the_thread_count_of_the_fits_beside_it(monkeypatch):
    """The count is one for the whole process, and a higher one crashes a fit that is building its data."""
    model, counts = fitted("lightgbm"), []
    monkeypatch.setattr("obligor.learners.light.CORES", 64)
    monkeypatch.setattr(model.booster, "predict", lambda x, num_threads, **_: counts.append(num_threads))
    given = share_cores(lambda _, threads: (model.predict(TEST.x), threads)[1], range(4))
    model.predict(TEST.x)
    assert counts == [*given, 64]


def rare(seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(3000, 10)).astype(np.float32)
    return Data(x, (rng.random(3000) < 1 / (1 + np.exp(4 - 0.7 * x[:, 0]))).astype(np.int8), np.ones(3000))


SPARSE_SPLITS = {"min_data_in_leaf": 200, "lambda_l2": 20, "bagging_fraction": 0.7, "feature_fraction": 0.3}


@pytest.mark.parametrize("seed", range(4))
def test_dart_keeps_its_level_through_a_round_with_no_split(seed):
    train, settings = rare(seed), SPARSE_SPLITS | {"learning_rate": 0.15, "drop_rate": 0.05, "num_leaves": 4}
    score = LEARNERS["dart"].fit(Task(train, settings=settings, seed=seed)).predict(train.x)
    assert np.mean(1 / (1 + np.exp(-score))) == pytest.approx(train.y.mean(), rel=0.25)


def test_boosting_goes_on_after_a_round_with_no_split():
    train = rare(0)
    train.x[:, 1:] = -train.x[:, :1]  # Constrained to rise, these can never split, and most rounds draw only them.
    task = Task(train, size=200, settings=SPARSE_SPLITS | {"feature_fraction": 0.1}, monotone=np.ones(10, int))
    assert LEARNERS["lightgbm"].fit(task).booster.num_trees() >= 10


@pytest.mark.parametrize("name", ["lightgbm", "catboost", "xgboost", "random_forest"])
def test_trees_give_shapley_values(name):
    """On a full grid the features are independent, so Shapley's own formula applies. Credit by path is far from it."""
    grid = np.array(list(product([0, 1], repeat=3)), np.float32)
    x, rank = grid.repeat(100, axis=0), np.tile(np.arange(100), 8)
    y = (rank < np.where(x[:, 0] * x[:, 1], 70, 30) + 5 * x[:, 2]).astype(np.int8)
    model = LEARNERS[name].fit(Task(Data(x, y, np.ones(800)), size=40))
    scores, wanted = model.predict(grid), np.zeros((8, 3))
    for case, order in product(range(8), permutations(range(3))):
        known = [(grid[:, order[:n]] == grid[case, order[:n]]).all(axis=1) for n in range(4)]
        wanted[case, order] += np.diff([scores[like].mean() for like in known]) / 6
    for copies in (1, 10):  # CatBoost works in another way on many cases.
        found = model.contributions(np.tile(grid, (copies, 1)))[:8]
        np.testing.assert_allclose(found, wanted, atol=1e-6 if name in ("lightgbm", "catboost") else 0.05)
