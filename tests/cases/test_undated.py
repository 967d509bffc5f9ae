"""Rows that have neither a cutoff nor an outcome, and a derived target or a stray cutoff in the jobs after a fit."""

from datetime import date

import numpy as np
import polars as pl
import pytest
from lenders import applications, spec_of

import obligor
from obligor.cases.sample import load_sample
from obligor.execution.context import ExecutionContext
from obligor.spec import load_spec

LOANS = applications("steady", 600, 0)[0].with_columns(
    bad=pl.when("bad").then(pl.lit("lost")).otherwise(pl.lit("paid"))
)


def after_declined(status):
    declined = LOANS.head(2).with_columns(applied=pl.lit(None, pl.Date), bad=pl.lit(status, pl.String))
    return pl.concat([declined, LOANS])


@pytest.mark.parametrize(
    ("status", "rules", "site"),
    [
        (None, {}, {}),
        (None, {}, {"memory": "1MB", "scratch": "."}),
        ("declined", {"negative": "paid"}, {}),
        ("declined", {"exclude": {"declined": "bad = 'declined'"}}, {}),
    ],
)
def test_a_row_with_no_outcome_needs_no_cutoff(status, rules, site, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with ExecutionContext(**site) as context:
        sample = load_sample(load_spec(spec_of("steady", after_declined(status), positive="lost", **rules)), 0, context)
    assert sample.targets.y.tolist() == (LOANS["bad"] == "lost").to_list()
    assert sample.all_ids["row"].to_list() == list(range(3, 603))
    assert sum("2 rows with neither a cutoff nor an outcome" in note for note in sample.database.notes) == 1


def test_a_row_with_an_outcome_needs_one():
    with pytest.raises(obligor.DataError, match="row 1: the cutoff is blank"):
        load_sample(load_spec(spec_of("steady", after_declined("paid"), positive="lost")))


def test_later_jobs_read_a_derived_target_and_pass_over_odd_cutoffs():
    spec = spec_of("steady", cases := after_declined(None), target="y", derive={"y": "bad = 'lost'"})
    model = obligor.fit(spec, work=1, learners=["logistic"])
    assert obligor.evaluate(model, cases).summary["headline"]["bads"] == (LOANS["bad"] == "lost").sum()
    with pytest.raises(obligor.DataError, match="row 1: the cutoff is blank"):
        model.predict(cases)
    spoiled = pl.concat([LOANS, LOANS.head(1).with_columns(applied=date(2032, 3, 1))])
    is_open = LOANS["applied"].dt.offset_by("3mo") > LOANS["applied"].max()
    assert obligor.monitor_model(model, spoiled).summary["waterfall"]["immature"] == is_open.sum()


def test_an_estimator_given_y_keeps_the_inputs_of_the_specs_target_out():
    spec = spec_of("steady", LOANS, target="y", derive={"y": "bad = 'lost'"})
    names = obligor.FeatureTransformer(spec).fit(LOANS, np.array(LOANS["bad"] == "lost")).get_feature_names_out()
    assert "cases.score" in names and not [name for name in names if "bad" in name]
