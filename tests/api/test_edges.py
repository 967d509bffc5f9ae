"""Odd data and odd specs give a right result or a clear refusal. Any other exception fails these tests."""

import copy
import tomllib
from contextlib import suppress

import numpy as np
import polars as pl
import pytest
from conftest import flat_cases, flat_spec
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

import obligor
from obligor.demo.lender import SPEC, simulate
from obligor.spec import Cases, TableBlock, load_spec
from obligor.spec.blocks import Declared, Events, Label
from obligor.spec.modelling import Modelling
from obligor.spec.settings import Decision, Features, Points, Validation

FRAME, TRUTH = flat_cases(600)
ROWS = pl.DataFrame({"id": np.arange(1200) % 600, "x": np.arange(1200.0) % 7})


def with_rows(rows, **keys):
    return flat_spec(FRAME, tables={"rows": {"source": rows, "key": "id"} | keys})


REFUSED = {
    "no cases": (flat_spec(FRAME[:0]), "has no rows"),
    "one case": (flat_spec(FRAME[:1]), "needs 5 of each"),
    "no history rows": (with_rows(ROWS[:0]), "no row links"),
    "no columns": (with_rows(pl.DataFrame()), "no column 'id'"),
    "blank keys": (with_rows(ROWS.with_columns(id=None)), "no row links"),
    "one class": (flat_spec(FRAME.with_columns(bad=False)), "0 bad and 600 good"),
    "blank target": (flat_spec(FRAME.with_columns(bad=None)), "no case has a usable outcome"),
    "four positives": (flat_spec(FRAME.with_columns(bad=pl.col("id") < 4)), "4 bad"),
    "nothing but gaps": (flat_spec(FRAME.select("id", "bad", a=None)), "no features"),
    "own parent": (with_rows(ROWS, parent="rows"), "circle"),
    "infinite weight": (flat_spec(FRAME.with_columns(w=np.inf), {"weight": "w"}), "not a weight"),
    "nested values": (flat_spec(FRAME.with_columns(a=pl.concat_list("a"))), "flatten"),
}


@pytest.mark.parametrize("site", [{}, {"memory": "1MB", "scratch": ""}], ids=["in memory", "partitioned"])
@pytest.mark.parametrize("name", REFUSED)
def test_unusable_data_is_refused_with_its_cause(name, site, tmp_path):
    spec, cause = REFUSED[name]
    with pytest.raises(obligor.ObligorError, match=cause):
        obligor.fit(spec, work=1, **(site and site | {"scratch": tmp_path}))


def odd(values):
    return pl.when(pl.col("id") % 9 == 0).then(values).otherwise(pl.col("noise"))


ACCEPTED = {
    "columns of gaps": FRAME.with_columns(gap=None, text=pl.lit(None, pl.String), nan=np.nan),
    "infinities": FRAME.with_columns(noise=odd(np.inf), low=odd(-np.inf), huge=odd(1e300), all=np.inf),
    "duplicate ids": FRAME.with_columns(pl.col("id") // 2),
    "blank ids": FRAME.with_columns(id=None),
    "long and odd text": FRAME.with_columns(note=pl.format("{}\0\"'<b>=1+1 \U0001f600" + "x" * 3000, pl.col("id") % 3)),
}


@pytest.mark.parametrize("name", ACCEPTED)
def test_odd_columns_leave_the_signal_intact(name, tmp_path):
    obligor.fit(flat_spec(ACCEPTED[name]), tmp_path, work=2)
    scores = obligor.load(tmp_path).predict(ACCEPTED[name], reasons=True)
    assert scores["id"].equals(ACCEPTED[name]["id"])
    assert np.corrcoef(scores["probability"], TRUTH)[0, 1] > 0.8


def test_five_positives_give_a_model_near_the_base_rate():
    frame = FRAME.with_columns(bad=pl.col("id") % 120 == 7)
    assert obligor.fit(flat_spec(frame), work=3).predict(frame)["probability"].mean() == pytest.approx(
        5 / 600, abs=0.01
    )


def test_the_signal_is_found_among_2000_columns():
    noise = np.random.default_rng(1).standard_normal((600, 2000), np.float32)
    risk = pl.col("a") + 0.7 * pl.col("b") + 0.7 * pl.col("noise")
    wide = pl.DataFrame(noise).hstack(FRAME.with_columns(bad=risk > 1).drop("noise"))
    model = obligor.fit(flat_spec(wide), work=1)
    assert {"cases.a", "cases.b"} <= {*model.features} and model.summary["headline"]["auroc"] > 0.8


def test_a_million_categories_in_a_history_are_counted_right():
    owner = np.arange(1_000_000) % 600
    rows = pl.DataFrame({"id": owner}).with_columns(shop=pl.format("s{}", pl.int_range(pl.len())))
    spec = with_rows(rows, features=[{"columns": "shop", "stats": "distinct"}])
    assert obligor.build_features(spec)["rows.shop.distinct.all"].to_list() == np.bincount(owner).tolist()
    assert roc_auc_score(FRAME["bad"], obligor.fit(spec, work=1).predict(FRAME, {"rows": rows})["probability"]) > 0.7


LENDER = simulate(400)
BASE = tomllib.loads(SPEC.format(ending="csv"))
BASE["cases"]["source"] = LENDER.applications
for table_name, own_block in BASE["tables"].items():
    own_block["source"] = getattr(LENDER, table_name)
WORDS = [*LENDER.applications.columns, *LENDER.transactions.columns, *LENDER.payments.columns, *BASE["tables"]]
WORDS += [
    "cases",
    "*",
    "",
    "1d",
    "0d",
    "9999y",
    "all",
    "last2",
    "mean",
    "mode",
    "day",
    "%Y",
    "amount > 0",
    "1 / 0",
    "(",
]
LEAF = st.one_of(st.sampled_from(WORDS), st.sampled_from([0, 1, -1, 0.5, 10**30, np.nan, True]), st.text(max_size=4))
NAMES = st.sampled_from(
    [*WORDS, *Declared.model_fields, "column", "table", "year", "month", "unit", "op", "of", "kind"]
)
VALUE = st.recursive(
    LEAF, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(NAMES, inner, max_size=2), max_leaves=4
)
PLACES = {
    ("cases",): Cases,
    ("tables", "transactions"): TableBlock,
    ("tables", "payments"): TableBlock,
    ("cases", "label"): Label,
    ("cases", "events"): Events,
    ("features",): Features,
    ("validation",): Validation,
    ("model",): Modelling,
    ("decision",): Decision,
    ("points",): Points,
}
KEYS = [(*place, key) for place, block in PLACES.items() for key in block.model_fields if key != "source"]


def changed(path, value):
    spec = block = copy.deepcopy(BASE)
    for key in path[:-1]:
        block = block.setdefault(key, {})
    block[path[-1]] = value
    return spec


@settings(max_examples=250)
@given(st.sampled_from(KEYS), VALUE)
def test_any_value_of_any_key_gives_features_or_a_refusal(path, value):
    try:
        assert obligor.build_features(changed(path, value)).height == 400
    except obligor.ObligorError as error:
        assert len(str(error)) > 20


@settings(max_examples=150)
@given(st.integers(0, len(SPEC)), st.integers(0, 30), st.binary(max_size=6))
def test_a_damaged_spec_file_loads_or_is_refused(tmp_path_factory, at, length, junk):
    text = SPEC.format(ending="csv").encode()
    (path := tmp_path_factory.getbasetemp() / "damaged.toml").write_bytes(text[:at] + junk + text[at + length :])
    with suppress(obligor.SpecError):
        assert load_spec(path).cases.source.startswith("/")
