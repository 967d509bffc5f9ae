"""Customers and serial numbers are found from their values. No column here has a telling name."""

import numpy as np
import polars as pl
import pytest
from scipy.special import expit

import obligor
from obligor.cases.sample import load_sample
from obligor.spec import load_spec

COUNT, CUSTOMERS = 3000, 700
RNG = np.random.default_rng(0)
WHO, NUMBERS = RNG.integers(CUSTOMERS, size=COUNT), RNG.permutation(90_000)[:CUSTOMERS] + 10_000
INCOME, CHANCE = RNG.integers(1000, 2000, COUNT), RNG.random(COUNT)
TRAITS = {"c2": RNG.normal(size=CUSTOMERS)[WHO], "c3": RNG.integers(20, 70, CUSTOMERS)[WHO]}


def spec(bad=CHANCE < 0.2, **columns):
    return {
        "cases": {
            "source": pl.DataFrame({"c0": np.random.default_rng(1).random(COUNT), **columns, "bad": bad}),
            "target": "bad",
        }
    }


def entity(*arguments, **columns):
    return load_sample(load_spec(spec(*arguments, **columns))).entity


@pytest.mark.parametrize("key", [NUMBERS[WHO], [f"K-{each}" for each in NUMBERS[WHO]]], ids=["number", "code"])
def test_a_customer_is_found_by_shared_traits_or_by_shared_outcomes(key):
    assert entity(c4=INCOME, c1=key, **TRAITS) == ["c1"]
    assert entity(expit(np.random.default_rng(2).normal(-1, 3, CUSTOMERS))[WHO] > CHANCE, c4=INCOME, c1=key) == ["c1"]


def test_an_amount_that_carries_risk_or_sets_a_fee_is_no_customer():
    assert entity(expit((INCOME - 1500) / 100) > CHANCE, c1=INCOME, c2=0.02 * INCOME) == []


def test_a_postcode_that_only_fixes_the_region_is_no_customer():
    assert entity(c1=[f"P{each}" for each in WHO], c2=[f"R{each % 10}" for each in WHO]) == []


SERIALS = {
    "ten digits, shuffled": RNG.choice(8 * 10**9, COUNT, replace=False) + 10**9,
    "with gaps, shuffled": RNG.choice(5 * COUNT, COUNT, replace=False),
    "year and number": 10**6 * RNG.integers(2018, 2023, COUNT) + RNG.choice(10**5, COUNT, replace=False),
    "in the file's order": 100_000 + np.cumsum(RNG.geometric(1 / np.linspace(20, 900, COUNT))),
}
AMOUNTS = {"in cents": RNG.lognormal(16, 0.7, COUNT).round(), "evenly spread": RNG.integers(20_000, 900_000, COUNT)}


@pytest.mark.parametrize("name", SERIALS | AMOUNTS)
def test_a_serial_number_is_never_a_feature_and_an_amount_is(name):
    features = obligor.build_features(spec(c1=(SERIALS | AMOUNTS)[name])).columns
    assert ("cases.c1" in features) == (name in AMOUNTS)
