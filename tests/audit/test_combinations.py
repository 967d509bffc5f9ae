"""Leaks that no column or pair shows, and the audit of columns that have lost their names."""

import numpy as np
import polars as pl
import pytest
from scipy.special import expit
from sklearn.metrics import roc_auc_score

import obligor
from obligor.audit import audit
from obligor.cases.sample import load_sample
from obligor.search.setup import make_split
from obligor.spec import load_spec

COUNT = 2000
RNG = np.random.default_rng(0)
SCORE, SHARE = RNG.normal(size=COUNT), RNG.uniform(0.2, 0.8, COUNT)
BAD = RNG.random(COUNT) < expit(-2 + SCORE)
KEPT_UP = np.where(BAD, RNG.uniform(0.4, 0.9, COUNT), RNG.uniform(0.98, 1.02, COUNT))
AMOUNT, MONTHS, TERM = RNG.lognormal(9, 0.8, COUNT), RNG.integers(3, 60, COUNT), RNG.choice([24, 36, 60], COUNT)
HONEST = {"score": SCORE, "bad": BAD} | {f"other{at}": RNG.lognormal(size=COUNT) for at in range(10)}
DUE = AMOUNT / TERM * MONTHS
LEAKS = {
    "a product": {"instalment": AMOUNT / TERM, "months": MONTHS, "paid": DUE * KEPT_UP},
    "a sum": {"amount": AMOUNT, "owed": AMOUNT * SHARE, "paid": AMOUNT * (1 - SHARE) * KEPT_UP},
    "four": {"amount": AMOUNT, "term": TERM, "months": MONTHS, "paid": DUE / MONTHS * MONTHS.clip(0, TERM) * KEPT_UP},
    "blanks": {"instalment": AMOUNT / TERM, "months": MONTHS, "paid": np.where(SHARE < 0.26, np.nan, DUE * KEPT_UP)},
    "the cutoff": {"instalment": AMOUNT / TERM, "at": np.datetime64("2023-01-01") - 30 * MONTHS, "paid": DUE * KEPT_UP},
}


def grave(columns, **rules):
    rules |= {"time": "at"} if "at" in columns else {}
    found = obligor.audit_spec({"cases": {"source": pl.DataFrame(HONEST | columns), "target": "bad"} | rules})
    return [finding for finding in found.findings if finding.severity != "note"]


@pytest.mark.parametrize("leak", LEAKS)
def test_payments_to_date_stop_a_fit_and_their_columns_are_named(leak):
    stop, *suspects = grave(LEAKS[leak])
    assert (stop.severity, stop.kind, stop.column) == ("stop", "combination", "paid")
    assert all(name in stop.evidence for name in LEAKS[leak] if name != "paid")
    assert {finding.column for finding in suspects} <= {*LEAKS[leak]}


def test_categories_alone_can_give_the_outcome_away():
    one, other = np.random.default_rng(3).choice(["a", "b", "c"], (2, COUNT))
    cases = pl.DataFrame({"one": one, "other": other, "bad": one == other})
    (stop,) = obligor.audit_spec({"cases": {"source": cases, "target": "bad"}}).stops
    assert stop.kind == "combination" and stop.column in ("one", "other")


@pytest.mark.parametrize("remedy", ["ignore", "trust"])
def test_either_remedy_settles_it(remedy):
    assert all(finding.severity != "stop" for finding in grave(LEAKS["a sum"], **{remedy: "paid"}))


@pytest.mark.parametrize("shared", [0, 1])
def test_strong_honest_predictors_add_up_and_stop_nothing(shared):
    rng = np.random.default_rng(1)
    signals = rng.normal(size=(4, COUNT)) + shared * rng.normal(size=COUNT)
    total = signals.sum(axis=0) / signals.sum(axis=0).std()
    bad = rng.random(COUNT) < expit(6 * (total - 1))
    assert roc_auc_score(bad, total) > 0.975
    found = grave({"bad": bad} | {f"signal{at}": values for at, values in enumerate(signals)})
    assert all(finding.severity != "stop" for finding in found)


def test_renaming_the_columns_changes_no_finding_and_no_split():
    rng = np.random.default_rng(2)
    who = rng.integers(600, size=COUNT)
    named = {"application_id": np.arange(COUNT), "applied": np.datetime64("2020-01-01") + rng.integers(900, size=COUNT)}
    named |= {"customer_id": 7 * who + 1000, "age": rng.integers(20, 70, 600)[who], "pay": rng.normal(size=600)[who]}
    named |= {"recoveries": BAD * (SHARE - 0.4).clip(0), "days_past_due": rng.poisson(1, COUNT)}
    frame = pl.DataFrame(named | HONEST | LEAKS["a sum"])

    def results(names):
        roles = {"id": "application_id", "time": "applied", "target": "bad"}
        cases = {"source": frame.rename(names)} | {key: names[name] for key, name in roles.items()}
        sample, old = load_sample(load_spec({"cases": cases})), {new: name for name, new in names.items()}
        split = make_split(sample, 3, 0)
        parts = [split.holdout, *(rows for fold in split.folds for rows in (fold.train, fold.valid))]
        found = [(f.severity, f.kind, old.get(f.column, f.column)) for f in audit(sample).findings]
        return found, [old[name] for name in sample.entity], [rows.tolist() for rows in parts]

    found, entity, parts = results({name: name for name in frame.columns})
    assert {("stop", "bad_pocket", "recoveries"), ("stop", "combination", "paid")} <= {*found}
    assert entity == ["customer_id"]
    assert results({name: f"c{at}" for at, name in enumerate(frame.columns, 1)}) == (found, entity, parts)
