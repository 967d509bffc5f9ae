"""The budget, on a replaced clock."""

from dataclasses import replace

import pytest
from conftest import flat_cases, flat_spec

import obligor
from obligor.learners import Learner
from obligor.search import model_search
from obligor.search.planner import Work
from obligor.search.portfolio import portfolio

CASES = flat_cases(3000)[0]


@pytest.fixture(autouse=True)
def one_core(monkeypatch):
    """The replaced clock adds up the work of all threads, as one core would."""
    for module in ("execution.threads", "search.planner", "search.model_search"):
        monkeypatch.setattr(f"obligor.{module}.CORES", 1)
    # What a fit allows for imports would otherwise depend on the tests that ran before.
    monkeypatch.setattr(Learner, "loading_seconds", 0.0)


def tried(model):
    return [row["model"] for row in model.summary["leaderboard"] if row["learner"]]


@pytest.mark.parametrize(("seconds", "tick"), [(8, 0.03), (12, 0.01), (12, 0.003), (60, 0.03)])
def test_a_fit_keeps_its_budget_and_still_ships_a_model_of_all_cases(clock, seconds, tick):
    clock.tick = tick
    model = obligor.fit(flat_spec(CASES), budget=seconds)
    assert 0.5 * seconds < clock.seconds < 1.1 * seconds
    assert model.summary["headline"]["auroc"] > 0.72
    assert obligor.evaluate(model, CASES).summary["headline"]["cases"] == len(CASES)


def test_a_candidate_that_does_not_fit_is_skipped_and_the_run_can_be_repeated(clock, monkeypatch):
    def with_a_slow_third(*arguments):
        return [replace(each, cost=1000) if at == 2 else each for at, each in enumerate(portfolio(*arguments))]

    monkeypatch.setattr(model_search, "portfolio", with_a_slow_third)
    clock.tick = 0.003
    model = obligor.fit(flat_spec(CASES), budget=12, seed=5)
    options = dict(zip(*[iter(model.summary["repeat"]["options"].split())] * 2, strict=True))
    assert 3 in Work.parse(options["--work"]).skipped and "logistic" in tried(model)
    again = obligor.fit(
        flat_spec(CASES), budget=options["--budget"], seed=int(options["--seed"]), work=options["--work"]
    )
    one, other = (each.predict(CASES)["probability"] for each in (model, again))
    assert set(tried(again)) == set(tried(model))
    assert one.equals(other) or (not model.summary["repeat"]["is_exact"] and (one - other).abs().mean() < 0.01)


def test_a_run_with_time_to_spare_repeats_exactly(clock):
    clock.tick = 1e-5
    model = obligor.fit(flat_spec(CASES[:1000]), budget=10, learners=["lightgbm", "logistic"])
    assert model.summary["repeat"]["is_exact"]
    work = model.summary["repeat"]["options"].split()[5]
    again = obligor.fit(flat_spec(CASES[:1000]), budget=10, learners=["lightgbm", "logistic"], work=work)
    assert again.predict(CASES).equals(model.predict(CASES))


def test_a_budget_that_reading_alone_uses_up_is_refused(clock):
    clock.tick = 2
    with pytest.raises(obligor.SpecError, match="give at least --budget"):
        obligor.fit(flat_spec(CASES), budget=5)
