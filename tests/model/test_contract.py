"""Missing or odd input never earns a good score: the input contract, for single cases and for batches."""

import json
import logging
import sqlite3

import numpy as np
import polars as pl
import pytest
from conftest import invoke
from scipy.special import expit

import obligor
from obligor.features.profile import find_sentinels
from obligor.service.scoring import ScoringService
from obligor.service.settings import Refusal, Settings

START = np.datetime64("2022-01-01")


def book(count, seed, first=0):
    """Simulated cases, five payments for each, and a bureau score for each. A tenth have no `savings`."""
    rng = np.random.default_rng(seed)
    ids, (credit, habit, wealth) = first + np.arange(count), rng.normal(size=(3, count))
    region, applied = rng.choice(["north", "south", "east"], count), START + rng.integers(0, 700, count)
    bad = rng.random(count) < expit(-1.8 - credit + 0.8 * habit - 0.6 * wealth + 0.7 * (region == "east"))
    cases = pl.DataFrame({"id": ids, "applied": applied, "region": region, "bad": bad}).with_columns(
        income=rng.lognormal(8, 0.4, count).round(),
        savings=pl.Series(np.where(rng.random(count) < 0.1, np.nan, wealth)).fill_nan(None),
    )
    at = np.repeat(np.arange(count), 5)
    late = (20 + 5 * habit[at] + rng.normal(0, 2, len(at))).round().clip(0)
    payments = pl.DataFrame({"id": ids[at], "paid": applied[at] - rng.integers(1, 200, len(at)), "late": late})
    return cases, {"payments": payments, "bureau": pl.DataFrame({"id": ids, "score": (650 + 60 * credit).round()})}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    cases, tables = book(4000, 0)
    links = {"payments": {"time": "paid", "stats": ["mean", "max"], "windows": ["all"]}, "bureau": {}}
    spec = {
        "cases": {"source": cases, "id": "id", "target": "bad", "time": "applied", "horizon": "1mo"},
        "tables": {name: {"source": tables[name], "key": "id"} | more for name, more in links.items()},
    }
    obligor.fit(spec, path := tmp_path_factory.mktemp("contract") / "model", work=1)
    return path


@pytest.fixture(scope="module")
def model(folder):
    return obligor.load(folder)


@pytest.fixture(scope="module")
def new():
    return book(1000, 1, first=10_000)


def spoiled(frame, column, value, rows=50):
    return frame.with_columns(pl.when(pl.col("id") < 10_000 + rows).then(pl.lit(value)).otherwise(column).alias(column))


def test_clean_cases_are_not_flagged(model, new):
    scores = model.predict(*new, decisions=True)
    assert scores["flags"].count() == 0 and set(scores["decision"]) == {"approve", "decline"}


@pytest.mark.parametrize(
    ("table", "column", "value", "flag"),
    [
        ("bureau", "score", None, "bureau.score: blank"),
        ("bureau", "score", 6220, "bureau.score: 6,220 is far outside"),
        ("bureau", "score", 999, "bureau.score: 999 is far outside"),
        ("bureau", "score", 0, "bureau.score: 0 is far outside"),
        ("payments", "late", 9999, "payments.late: 9,999 is far outside"),
        ("payments", "late", -1, "payments.late: -1 is far outside"),
        ("payments", "late", None, "payments.late: blank"),
        ("cases", "region", "west", "region: new category 'west'"),
        ("cases", "region", None, "region: blank"),
    ],
)
def test_a_value_without_evidence_is_neutral_flagged_and_never_approved(model, new, table, column, value, flag):
    frames = {"cases": new[0]} | new[1]
    frames[table] = spoiled(frames[table], column, value, 400)
    usual, odd = model.predict(*new, decisions=True), model.predict(frames.pop("cases"), frames, decisions=True)
    assert odd[400:].equals(usual[400:])
    assert odd["flags"][:400].str.starts_with(flag).all() and set(odd["decision"][:400]) == {"refer", "decline"}
    assert odd["probability"][:400].mean() == pytest.approx(usual["probability"][:400].mean(), rel=0.15)


def test_a_field_that_hardly_matters_refers_only_the_cases_near_the_cut_off(model, new):
    usual = model.predict(*new, decisions=True)
    odd = model.predict(spoiled(new[0], "income", -500, 1000), new[1], decisions=True)
    assert odd["flags"].str.starts_with("income: -500 is far outside").all()
    assert (odd["decision"] == "approve").sum() > 0.4 * (usual["decision"] == "approve").sum()
    assert "approve" not in odd.filter(usual["decision"] == "decline")["decision"]


def test_a_blank_that_training_had_is_scored_on_its_evidence(model, new):
    assert model.predict(spoiled(new[0], "savings", None), new[1], decisions=True)["flags"].count() == 0


def test_a_rare_blank_counts_only_if_its_cases_stand_out():
    rng = np.random.default_rng(0)
    (a, b), at = rng.normal(size=(2, 20_000)), np.arange(20_000)
    bad = (rng.random(20_000) < expit(-1.5 + a + b)) | (at < 60)
    cases = pl.DataFrame({"a": np.where(at < 80, np.nan, a), "b": np.where(at >= 19_920, np.nan, b), "bad": bad})
    model = obligor.fit({"cases": {"source": cases, "target": "bad"}}, work=1)
    scores = model.predict(pl.DataFrame({"a": [None, -2.0], "b": [0.0, None]}), decisions=True)
    assert scores.select("flags", "decision").rows() == [(None, "decline"), ("b: blank", "refer")]


def test_a_case_that_lost_its_history_is_flagged_and_counted(model, new, caplog):
    tables = new[1] | {"payments": new[1]["payments"].filter(pl.col("id") >= 10_030)}
    with caplog.at_level(logging.WARNING, "obligor"):
        scores = model.predict(new[0], tables, decisions=True)
    assert scores["flags"].drop_nulls().to_list() == ["payments: no rows"] * 30
    assert "approve" not in scores["decision"][:30]
    referred = (scores["decision"] == "refer").sum()
    assert "30 of 1,000 cases" in caplog.text and f"payments (30). {referred} of them are referred" in caplog.text


def test_every_way_of_scoring_agrees_on_a_flagged_case(model, folder, new):
    cases, tables = (
        spoiled(new[0], "region", "west", 20)[:40],
        new[1] | {"bureau": spoiled(new[1]["bureau"], "score", 6220, 30)},
    )
    scores = model.predict(cases, tables, reasons=True)
    assert scores.equals(model.predict(cases, tables, reasons=True, scratch=folder.parent / "scratch"))
    assert scores[25:26].equals(model.predict(cases[25:26], tables, reasons=True))
    parts = model.explain(cases, tables).drop("id").sum_horizontal()
    assert expit(parts.to_numpy()) == pytest.approx(scores["probability"].to_numpy(), abs=1e-5)
    assert not scores["reason_1"].str.contains("650").any()  # No reason quotes a stand-in.

    rows = {name: frame.filter(pl.col("id") < 10_040).to_dicts() for name, frame in tables.items()}
    service = ScoringService(Settings(model=str(folder)))
    answer = service.answer(
        json.dumps({"cases": cases.to_dicts(), "tables": rows}, default=str).encode(), reasons=False
    )
    assert [each["probability"] for each in answer["scores"]] == pytest.approx(scores["probability"].to_list())
    assert [("; ".join(each["flags"]) or None, each["decision"]) for each in answer["scores"]] == scores.select(
        "flags", "decision"
    ).rows()
    with pytest.raises(Refusal, match="'payments' looks incomplete"):
        body = {"cases": cases.to_dicts(), "tables": rows | {"payments": []}}
        service.answer(json.dumps(body, default=str).encode(), reasons=False)


@pytest.mark.parametrize(
    ("table", "change", "message"),
    [
        ("payments", lambda rows: rows.clear(), "0% of the cases have a row in it, against 100%"),
        ("payments", lambda rows: rows.head(2500), "50% of the cases have a row"),
        ("payments", lambda rows: rows.sample(fraction=0.5, seed=0), r"typically has 2\.\d rows in it, against 5\.0"),
        ("payments", lambda rows: rows.with_columns(id=pl.format("C{}", "id")), "0% of the cases have a row"),
        ("bureau", lambda rows: book(1000, 2, first=9400)[1]["bureau"], "40% of the cases have a row"),
        ("cases", lambda rows: rows.with_columns(savings=None), "0% of the cases have a value in 'savings', against 9"),
    ],
)
def test_a_batch_that_lost_a_table_or_a_column_is_refused_unless_allowed(model, new, table, change, message):
    frames = {"cases": new[0]} | new[1]
    frames[table] = change(frames[table])
    cases = frames.pop("cases")
    for job in (model.predict, model.explain, lambda *given: obligor.evaluate(model, *given)):
        with pytest.raises(obligor.DataError, match=f"table '{table}' looks incomplete: .*{message}"):
            job(cases, frames)
    assert model.predict(cases, frames, allow_stale=[table]).height == 1000


def test_the_command_refuses_and_lifts_the_refusal(folder, new, tmp_path):
    for name, frame in {"cases": new[0], "payments": new[1]["payments"].head(100), "bureau": new[1]["bureau"]}.items():
        frame.write_csv(tmp_path / f"{name}.csv")
    given = [folder, "--cases", tmp_path / "cases.csv", "--out", tmp_path / "out.csv"]
    given += [part for name in new[1] for part in ("--table", f"{name}={tmp_path / name}.csv")]
    for command in ("predict", "features"):
        assert invoke(command, *given).exit_code == 2
        assert invoke(command, *given, "--allow-stale", "payments").exit_code == 0


@pytest.mark.parametrize("has_cases", [False, True])
def test_the_service_refuses_a_resident_table_that_is_empty_or_half_written(folder, new, tmp_path, has_cases):
    paths = {name: str(tmp_path / f"{name}.csv") for name in ("cases", *new[1])}
    for name, frame in ({"cases": new[0]} | new[1]).items():
        frame.write_csv(paths[name])
    cases = paths.pop("cases")
    settings = Settings(model=str(folder), tables=paths, cases=cases if has_cases else None)
    service, body = ScoringService(settings), json.dumps({"case": new[0].row(-1, named=True)}, default=str).encode()
    assert service.answer(body, reasons=False)["flags"] == []
    new[1]["payments"].head(2500).write_csv(paths["payments"])
    with pytest.raises(Refusal, match="'payments' looks incomplete"):
        service.answer(body, reasons=False)
    new[1]["payments"].clear().write_csv(paths["payments"])
    with pytest.raises(obligor.DataError, match="'payments' looks incomplete"):
        ScoringService(settings)
    allowed = ScoringService(settings.model_copy(update={"allow_stale": ["payments"]}))
    assert allowed.answer(body, reasons=False)["flags"] == ["payments: no rows"]


def test_complete_extracts_of_few_customers_are_accepted(model):
    for seed, count in enumerate([1, 3, 10, 30, 100, 100, 100, 100, 100, 100, 300, 300] * 2):
        cases, tables = book(count, 100 + seed)
        assert model.predict(cases, tables).height == count
        assert model.predict(cases.top_k(1, by="applied"), tables).height == 1


def test_cases_from_before_the_fit_may_have_shorter_histories(model, new):
    cases = new[0].with_columns(pl.col("applied").dt.offset_by("-3y"))
    payments = new[1]["payments"].with_columns(pl.col("paid").dt.offset_by("-3y")).filter(pl.col("id") % 3 > 0)
    assert model.predict(cases, new[1] | {"payments": payments}).height == 1000


def test_a_small_extract_that_stops_early_is_refused(model):
    cases, tables = book(30, 3)
    cases = cases.with_columns(applied=pl.date(2024, 7, 1))
    with pytest.raises(obligor.DataError, match="'payments' looks out of date"):
        model.predict(cases, tables)


def test_conflicting_lookup_rows_follow_the_rule_of_the_fit(model, new, caplog):
    def with_conflicts(count):
        bureau = new[1]["bureau"]
        return new[1] | {"bureau": pl.concat([bureau, bureau.head(count).with_columns(pl.col("score") - 9)])}

    assert model.predict(new[0], with_conflicts(20)).equals(model.predict(*new))
    assert "conflicting rows for 20 keys" in caplog.text
    with pytest.raises(obligor.DataError, match="21 of 1,000 keys have conflicting rows, such as 10000"):
        model.predict(new[0], with_conflicts(21))


def coded_cases():
    """Seven declared codes, each with its own risk, and one that only four cases have."""
    rng = np.random.default_rng(0)
    months, kind = rng.integers(0, 80, 6000).astype(float), rng.integers(0, 14, 6000)
    risk = np.where(kind < 7, 0.05 + 0.1 * kind, 0.03 + months / 200)
    months[kind < 7], months[:4] = -1.0 - kind[kind < 7], -9
    return pl.DataFrame({"months": months, "other": rng.random(6000), "bad": rng.random(6000) < risk})


@pytest.mark.parametrize("learner", ["lightgbm", "scorecard", "gam"])
def test_each_code_is_its_own_level_and_keeps_its_name(learner):
    cases = coded_cases()
    spec = {"cases": {"source": cases, "target": "bad", "missing": {"months": list(range(-9, 0))}}}
    model = obligor.fit(spec, work=1, learners=[learner])
    asked = pl.DataFrame({"months": [-1, -4, -7, -9, None, 9999], "other": 0.5})
    scores = model.predict(asked, reasons=True)
    assert scores["probability"][:3].to_list() == pytest.approx([0.05, 0.35, 0.65], abs=0.08)
    assert scores["probability"][3:].to_list() == pytest.approx([cases["bad"].mean()] * 3, abs=0.08)
    assert scores["flags"][:5].to_list() == [None, None, None, "months: rare code -9", "months: blank"]
    assert "code -7" in scores["reason_1"][2]
    if card := model.manifest.scorecard:
        with sqlite3.connect(":memory:") as database:
            features = obligor.build_features(model, asked)
            database.execute(f"CREATE TABLE features ({', '.join(f'[{name}]' for name in features.columns)})")
            database.executemany(f"INSERT INTO features VALUES ({', '.join('?' * features.width)})", features.rows())
            assert [row[1] for row in database.execute(card.sql(["row"]))] == scores["points"].to_list()


@pytest.mark.parametrize(
    ("codes", "ordinary"),
    [
        ([9994, 9995, 9996, 9997, 9998, 9999], range(300, 850)),
        ([-9, -8, -7, -6, -5], range(100)),
        ([-999, 9998, 9999], range(100)),
        ([], range(-8, 100)),
    ],
)
def test_codes_are_found_however_many_there_are(codes, ordinary):
    values = np.array(sorted([*codes, *ordinary]), float)
    assert find_sentinels(values, np.full(len(values), 10)) == codes
