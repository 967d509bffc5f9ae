from datetime import date

import numpy as np
import pytest
from lenders import DAYS, applications, next_period, spec_of

import obligor
from obligor.cases.maturity import fading_from
from obligor.cases.sample import load_sample
from obligor.spec import load_spec

COUNT = 15_000


def fading(share_left, seed, longest=365):
    """`share_left` gives the bad rate, against the usual one, by the days before the last cutoff."""
    rng = np.random.default_rng(seed)
    day = rng.integers(DAYS, size=COUNT)
    return DAYS - fading_from(day, rng.random(COUNT) < 0.12 * share_left(DAYS - day), np.ones(COUNT), longest)


@pytest.mark.parametrize("longest", [365, None])
@pytest.mark.parametrize(
    "share_left",
    [lambda ago: np.clip(ago / 300, 0, 1), lambda ago: np.clip((ago - 90) / 210, 0, 1), lambda ago: ago > 280],
    ids=["even", "none in the first months", "booked at the end"],
)
def test_outcomes_that_fade_out_are_found_from_about_where_they_begin(share_left, longest):
    assert all(230 < fading(share_left, seed, longest) < 520 for seed in range(5))


@pytest.mark.parametrize("longest", [365, None])
@pytest.mark.parametrize(
    "share_left",
    [
        lambda ago: 1,
        lambda ago: np.where(ago < 250, 0.5, 1),
        lambda ago: np.where(ago < 250, 2, 1),
        lambda ago: 0.6 + ago / 2000,
        lambda ago: 1 + 0.3 * np.sin(ago / 58),
    ],
    ids=["steady", "halved", "doubled", "slowly improving", "seasonal"],
)
def test_a_real_change_in_risk_is_kept(share_left, longest):
    assert [seed for seed in range(10) if fading(share_left, seed, longest) > 0] == []


def test_a_stated_extract_date_decides_and_the_audit_tells_of_an_inferred_one():
    cases = applications("immature_tail", 8000, 0)[0]
    stated = load_sample(load_spec(spec_of("immature_tail", cases, observed_until=date(2022, 6, 30))))
    assert stated.waterfall["immature"] == (cases["applied"] > date(2021, 6, 30)).sum()
    assert "immature_labels" in obligor.audit_spec(spec_of("immature_tail", cases)).to_json()


def test_evaluating_only_open_cases_says_that_the_level_is_too_low(monkeypatch):
    model, (new, _) = (
        obligor.fit(spec_of("steady", applications("steady", 2000, 0)[0]), work=1),
        next_period("steady", 500),
    )
    monkeypatch.setattr(
        "obligor.cases.maturity.time.time", lambda: (new["applied"].max() - date(1969, 12, 31)).days * 86400
    )
    assert "only the ranking" in obligor.evaluate(model, new).summary["notes"][0]


def test_a_horizon_that_ends_after_today_is_immature(monkeypatch):
    cases = applications("steady", 3000, 0)[0]
    monkeypatch.setattr("obligor.cases.maturity.time.time", lambda: (date(2023, 1, 15) - date(1970, 1, 1)).days * 86400)
    assert (
        load_sample(load_spec(spec_of("steady", cases))).waterfall["immature"]
        == (cases["applied"] > date(2022, 10, 15)).sum()
    )
