from datetime import date

import numpy as np
import polars as pl
import pytest
from conftest import flat_spec

import obligor
from obligor.cases.sample import load_sample
from obligor.search.setup import make_split
from obligor.spec import load_spec

COUNT = 4000
RNG = np.random.default_rng(0)
BASE = pl.DataFrame({"id": range(COUNT), "x": RNG.normal(size=COUNT), "bad": RNG.random(COUNT) < 0.1})


def split_of(frame, cases=None, **validation):
    sample = load_sample(load_spec(flat_spec(frame, cases, validation=validation)))
    parts = make_split(sample, 4, 0)
    for fold in parts.folds:
        assert not set(fold.train) & set(fold.valid)
        assert {*fold.train, *fold.valid} <= set(parts.development) - set(parts.holdout)
    return parts


def dated(days):
    return BASE.with_columns(at=np.datetime64("2018-01-01") + days)


def sides(parts):
    return [(parts.development, parts.holdout), *((fold.train, fold.valid) for fold in parts.folds)]


def test_a_single_cutoff_is_stratified():
    parts = split_of(dated(np.zeros(COUNT, int)), {"time": "at"})
    bads = [BASE["bad"].gather(fold.valid).sum() for fold in parts.folds]
    assert (parts.scheme, parts.is_out_of_time) == ("stratified", False)
    assert max(bads) - min(bads) <= 1
    assert len(parts.holdout) == pytest.approx(0.2 * COUNT, abs=2)


def test_three_cutoffs_give_one_forward_fold_and_the_last_held_out():
    frame = dated(RNG.integers(3, size=COUNT) * 200)
    parts = split_of(frame, {"time": "at", "horizon": "6mo"})
    first, second, third = frame["at"].unique().sort()
    assert (parts.scheme, len(parts.folds)) == ("forward", 1)
    assert [set(frame["at"].gather(rows)) for rows in (parts.folds[0].train, parts.folds[0].valid, parts.holdout)] == [
        {first},
        {second},
        {third},
    ]


def test_forward_folds_train_only_on_matured_cases():
    frame = dated(RNG.integers(1500, size=COUNT))
    parts = split_of(frame, {"time": "at", "horizon": "3mo"})
    assert parts.scheme == "forward" and len(parts.folds) > 1
    for earlier, later in sides(parts):
        assert frame["at"].gather(earlier).dt.offset_by("3mo").max() <= frame["at"].gather(later).min()


def test_two_years_with_a_twelve_month_horizon_use_blocks_and_keep_the_holdout():
    frame = dated(RNG.integers(730, size=COUNT))
    parts = split_of(frame, {"time": "at", "horizon": "12mo"})
    assert (parts.scheme, parts.is_out_of_time) == ("blocks", True)
    assert "blocks of periods" in parts.notes[0]
    assert frame["at"].gather(parts.development).dt.offset_by("12mo").max() <= frame["at"].gather(parts.holdout).min()
    for fold in parts.folds:
        block = frame["at"].gather(fold.valid)
        assert not frame["at"].gather(fold.train).is_between(block.min(), block.max()).any()


def test_the_spec_can_fix_the_holdout():
    frame = dated(RNG.integers(730, size=COUNT))
    parts = split_of(frame, {"time": "at"}, holdout_from=date(2019, 3, 1), holdout_until=date(2019, 6, 1))
    assert set(parts.holdout) == set(frame["at"].is_between(date(2019, 3, 1), date(2019, 6, 1), "left").arg_true())
    assert frame["at"].gather(parts.development).max() < date(2019, 3, 1)


@pytest.mark.parametrize("cases", [{"group": "batch"}, {"group": "batch", "time": "at"}])
def test_a_group_never_straddles_a_split(cases):
    batch = RNG.zipf(1.3, COUNT) % 97 + RNG.integers(40, size=COUNT)
    frame = dated(batch * 10 + RNG.integers(15, size=COUNT)).with_columns(batch=batch)
    parts = split_of(frame if "time" in cases else frame.drop("at"), cases)
    for one, other in sides(parts):
        assert not set(batch[one]) & set(batch[other])
    bads = [frame["bad"].gather(fold.valid).sum() for fold in parts.folds]
    assert "time" in cases or max(bads) - min(bads) <= 2


@pytest.mark.parametrize(
    "repeat",
    [pl.col("id").floordiv(4).alias("customer_id"), pl.col("x", "z").gather(pl.col("id") // 4)],
    ids=["customers", "duplicates"],
)
def test_repeats_stay_together_unasked(repeat):
    for one, other in sides(split_of(BASE.with_columns(z=pl.col("x").reverse()).with_columns(repeat))):
        assert not set(one // 4) & set(other // 4)


def test_too_few_bads_are_refused():
    with pytest.raises(obligor.DataError, match="3 bad and 3,997 good"):
        split_of(BASE.with_columns(bad=pl.col("id") < 3))


def test_one_very_large_customer_does_not_let_the_others_straddle():
    customer = np.maximum(np.arange(COUNT) // 4, 50)
    for one, other in sides(split_of(BASE.with_columns(customer_id=customer))):
        assert not set(customer[one]) & set(customer[other])


def test_a_dealer_is_not_taken_for_the_customer():
    dealer = np.random.default_rng(1).integers(150, size=COUNT)
    for one, other in sides(split_of(BASE.with_columns(dealer_id=dealer, customer_id=pl.col("id") // 4))):
        assert not set(one // 4) & set(other // 4)


def test_stratify_gives_every_fold_its_share_of_a_rare_value():
    rare = np.arange(COUNT) % 50 == 0
    parts = split_of(BASE.with_columns(rare=rare), stratify="rare")
    assert np.ptp([rare[fold.valid].sum() for fold in parts.folds]) <= 2


@pytest.mark.parametrize("returning", [0.1, 1.0])
def test_without_a_horizon_no_customer_is_on_both_sides(returning):
    rng = np.random.default_rng(2)
    customer = np.where(rng.random(COUNT) < returning, rng.integers(150, size=COUNT), 1000 + np.arange(COUNT))
    parts = split_of(dated(rng.integers(1500, size=COUNT)).with_columns(who=customer), {"time": "at", "entity": "who"})
    assert parts.is_out_of_time and len(parts.holdout) > 200
    for one, other in sides(parts):
        assert not set(customer[one]) & set(customer[other])
