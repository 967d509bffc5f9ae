import sqlite3
import tomllib
from contextlib import closing

import numpy as np
import polars as pl
import pytest
from conftest import flat_cases, flat_spec
from sklearn.metrics import roc_auc_score

import obligor
from obligor.demo.lender import SPEC, simulate
from obligor.learners import LEARNERS
from obligor.search.blending import blend
from obligor.search.selection import STEPS, Screen
from obligor.validation.metrics import METRICS
from obligor.validation.targets import Targets

COUNT = 3000
FRAME, _ = flat_cases(4000)
NEW, NEW_TRUTH = flat_cases(4000, seed=1)


def screen():
    rng = np.random.default_rng(0)
    day, (signal, swing, *noise) = np.arange(COUNT), rng.normal(size=(22, COUNT))
    y = (rng.random(COUNT) < 1 / (1 + np.exp(1 - 1.5 * signal - swing * np.where(day < COUNT / 2, 1, -1)))).astype(
        np.int8
    )
    columns = {"signal": signal, "copy": signal, "flat": day * 0, "clock": day + 100 * noise[0], "swing": swing}
    columns |= {f"noise{n}": values for n, values in enumerate(noise[1:])}
    return Screen(
        list(columns),
        np.array(list(columns.values()), np.float32),
        Targets.of(y, cutoff=day),
        day % 5,
        most=3,
    )


@pytest.mark.parametrize(
    ("step", "dropped"), [("constants", "flat"), ("duplicates", "copy"), ("drift", "clock"), ("swings", "swing")]
)
def test_a_filter_drops_just_its_own_kind(step, dropped):
    assert list(STEPS[step](screen())) == [dropped]


@pytest.mark.parametrize("step", ["gain", "null_importance", "forward", "recursive"])
def test_a_supervised_step_keeps_the_signal_and_says_why_it_drops(step):
    dropped = STEPS[step](screen().without({"copy": ""}))
    assert "signal" not in dropped and dropped["flat"]
    assert step == "recursive" or len(dropped) > 8


@pytest.mark.parametrize("method", ["forward", "stack", "best"])
def test_a_blend_takes_what_helps_and_nothing_twice(method):
    rng = np.random.default_rng(0)
    one, other, noise = rng.normal(size=(3, 20_000))
    y = (rng.random(20_000) < 1 / (1 + np.exp(2 - one - 0.8 * other))).astype(np.int8)
    scores = np.stack([3 * one, other, noise, 3 * one])
    shares, scales = blend(scores, Targets.of(y), y * 0, METRICS["auroc"], method, 0)
    assert shares[2] == 0
    if method == "best":
        assert shares.tolist() == [1, 0, 0, 0]
    else:
        assert roc_auc_score(y, scales @ scores) > roc_auc_score(y, one + 0.8 * other) - 0.01


@pytest.mark.parametrize("seed", range(4))
def test_a_clearly_best_member_leads_the_blend(seed):
    rng = np.random.default_rng(seed)
    truth, *noise = rng.normal(size=(3, 30_000))
    y = (rng.random(30_000) < 1 / (1 + np.exp(1.5 - 1.5 * truth))).astype(np.int8)
    scores = np.stack([truth + 0.4 * noise[0], truth + 0.4 * noise[1], truth])
    assert blend(scores, Targets.of(y), y * 0, METRICS["auroc"], "forward", seed)[0][2] > 0.7


def test_a_shuffled_target_scores_as_chance_with_every_fitted_feature_on():
    holdouts, folds = [], []
    for seed in range(3):
        lender, spec = simulate(2500, seed), tomllib.loads(SPEC.format(ending=""))
        spec["cases"]["source"] = lender.applications.with_columns(
            pl.col("defaulted").shuffle(seed), zip=("z" + (pl.col("customer_id") % 400).cast(pl.String))
        )
        for name, table in spec["tables"].items():
            table["source"] = getattr(lender, name)
        spec["tables"]["past"] = {"outcomes": True, "key": "customer_id"}
        spec["tables"]["taste"] = spec["tables"]["transactions"] | {"embed": "channel", "embed_size": 2}
        fitted = [{"kind": kind, "columns": "amount", "within": "purpose"} for kind in ("zscore", "rank", "frequency")]
        fitted += [
            {"kind": "response", "columns": "zip", "within": "purpose"},
            {"kind": "impute", "columns": "bureau_score"},
        ]
        fitted += [
            {"kind": "neighbours", "columns": ["amount", "age"], "k": 3},
            {"kind": "row_model", "table": "payments"},
        ]
        spec |= {
            "features": {"families": "all", "fitted": fitted, "propose": 250},
            "validation": {"scheme": "grouped", "folds": 4},
        }
        model = obligor.fit(spec, work=1, seed=seed)
        assert model.manifest.holds_training_rows
        holdouts.append(model.summary["headline"]["auroc"])
        folds += [row["AUROC"] for row in model.summary["leaderboard"][:2]]
    # Three standard errors of the mean, for about 50 and 150 bads a run.
    assert np.mean(holdouts) == pytest.approx(0.5, abs=0.075)
    assert np.mean(folds) == pytest.approx(0.5, abs=0.045)


def test_pairs_are_found_on_the_case_row_and_within_history_rows():
    rng = np.random.default_rng(0)
    income, burden, short = rng.lognormal(8, 1, COUNT), rng.normal(size=COUNT), rng.normal(size=COUNT)
    cases = pl.DataFrame({"id": range(COUNT), "income": income, "annuity": income * np.exp(0.2 * burden - 1)})
    cases = cases.with_columns(bad=rng.random(COUNT) < 1 / (1 + np.exp(2 - burden - short)))
    due = rng.lognormal(6, 1, (4, COUNT))
    rows = pl.DataFrame(
        {
            "id": np.tile(np.arange(COUNT), 4),
            "ago": -np.repeat(np.arange(4), COUNT),
            "due": due.ravel(),
            "paid": (due - 10 * short).ravel(),
        }
    )
    model = obligor.fit(
        flat_spec(cases, tables={"h": {"source": rows, "key": "id", "offset": {"column": "ago"}}}), work=1
    )
    assert {"cases.annuity / cases.income", "cases.income / cases.annuity"} & set(model.features)
    assert {"h.(due - paid).mean.all", "h.(paid - due).mean.all"} & set(model.features)
    assert model.summary["headline"]["auroc"] > 0.77


def test_every_learner_can_be_asked_for_and_baselines_are_listed():
    spec = flat_spec(FRAME[:800], model={"epochs": 1})
    board = obligor.fit(spec, work=len(LEARNERS), learners=list(LEARNERS)).summary["leaderboard"]
    assert {row["learner"] for row in board} == {*LEARNERS, None}
    assert [row["model"] for row in board[-2:]] == ["baseline: base rate", "baseline: random"]


def test_seeds_average_inside_one_member_and_repeat():
    one, other = (obligor.fit(flat_spec(FRAME[:800]), work="1x2", learners=["lightgbm"], seed=3) for _ in range(2))
    assert [row["model"] for row in one.summary["leaderboard"] if row["learner"]] == ["lightgbm"]
    assert all(len({member.saved for member in bag.members}) == 2 for bag in one.blend.bags)
    assert one.predict(NEW).equals(other.predict(NEW))


@pytest.mark.parametrize(
    "model",
    [
        {},
        {"class_weight": "balanced"},
        {"class_weight": 5, "refit": False},
        {"blend": "stack", "refit": "folds"},
        {"metric": "log_loss"},
        {"metric": "amex"},
    ],
    ids=str,
)
def test_probabilities_stay_calibrated(model):
    probability = obligor.fit(flat_spec(FRAME, model=model), work=3).predict(NEW)["probability"].to_numpy()
    assert probability.mean() == pytest.approx(NEW_TRUTH.mean(), abs=0.015)
    assert np.abs(probability - NEW_TRUTH).mean() < 0.04


def test_case_weights_and_a_stated_base_rate_move_the_level():
    weighted = obligor.fit(
        flat_spec(FRAME.with_columns(w=pl.when("bad").then(1).otherwise(4)), {"weight": "w"}), work=2
    )
    assert np.abs(weighted.predict(NEW)["probability"].to_numpy() - NEW_TRUTH / (4 - 3 * NEW_TRUTH)).mean() < 0.02
    shifted = obligor.fit(flat_spec(FRAME, model={"base_rate": 0.03}, decision={"approval_rate": 0.8}), work=2).predict(
        NEW, decisions=True
    )
    assert shifted["probability"].mean() == pytest.approx(0.03, abs=0.004)
    assert (shifted["decision"] == "approve").mean() == pytest.approx(0.8, abs=0.03)


def test_recency_weights_favour_the_latest_regime():
    frame = FRAME.with_columns(
        at=np.datetime64("2018-01-01") + np.arange(4000) // 4,
        b=pl.when(pl.col("id") < 2800).then(-pl.col("b")).otherwise("b"),
    )
    new = NEW.with_columns(at=frame["at"].max())
    scores = [
        obligor.fit(flat_spec(frame, {"time": "at"}, model=model), work=2).predict(new)["probability"]
        for model in ({}, {"half_life": "3mo"})
    ]
    assert roc_auc_score(NEW["bad"], scores[1]) > roc_auc_score(NEW["bad"], scores[0]) + 0.03


def test_a_monotone_constraint_holds_for_the_final_score():
    model = obligor.fit(
        flat_spec(FRAME, model={"monotone": {"b": -1, "noise": 1}}, features={"families": "all"}), work=5
    )
    for change in (pl.col("b") - 0.3, pl.col("noise") + 0.3):
        assert (
            model.predict(NEW.with_columns(change))["probability"] >= model.predict(NEW)["probability"] - 1e-12
        ).all()


def test_force_ban_and_cap():
    model = obligor.fit(flat_spec(FRAME, features={"force": ["noise"], "ban": ["a"], "cap": 2}), work=1)
    assert set(model.features) == {"cases.noise", "cases.b"}


def test_retraining_keeps_the_features_and_recalibration_keeps_the_ranking():
    model = obligor.fit(flat_spec(FRAME, features={"cap": 2}), work=2)
    assert set(obligor.fit(flat_spec(NEW), work=1, start_from=model).features) == set(model.features)
    riskier = pl.concat([NEW, NEW.filter("bad")])
    before, after = (
        each.predict(riskier)["probability"] for each in (model, obligor.recalibrate(model, flat_spec(riskier)))
    )
    assert after.mean() == pytest.approx(riskier["bad"].mean(), abs=1e-3)
    assert roc_auc_score(riskier["bad"], after) == pytest.approx(roc_auc_score(riskier["bad"], before), abs=1e-9)


def test_scikit_learn_estimators():
    from sklearn.ensemble import HistGradientBoostingClassifier
    from sklearn.model_selection import cross_val_score
    from sklearn.pipeline import make_pipeline

    x, y = FRAME.drop("id", "bad").to_pandas(), np.where(FRAME["bad"], "yes", "no")
    pipeline = make_pipeline(obligor.FeatureTransformer(), HistGradientBoostingClassifier(max_depth=2))
    for estimator in (pipeline, obligor.RiskClassifier(work=1)):
        assert cross_val_score(estimator, x, y, cv=2, scoring="roc_auc", error_score="raise").min() > 0.74
    assert set(obligor.RiskClassifier(work=1).fit(x[["a", "b"]].to_numpy(), y).predict(x[["a", "b"]].to_numpy())) == {
        "yes",
        "no",
    }


QUICK = {"work": 1, "learners": ["lightgbm"]}


def test_a_derived_column_cannot_undo_a_monotone_constraint():
    model = obligor.fit(flat_spec(FRAME, {"derive": {"gap": "a - b"}}, model={"monotone": {"a": -1}}), **QUICK)
    low, high = (model.predict(FRAME.head(200).with_columns(a=value))["probability"] for value in (-1.0, 1.0))
    assert (high <= low).all()


def test_retraining_obeys_a_ban_and_counts_the_cases_that_the_earlier_model_saw():
    def spec(year, **blocks):
        dated = FRAME.with_columns(at=np.datetime64(f"{year}-01-01") + np.arange(len(FRAME)) % 300)
        return flat_spec(dated, {"time": "at"}, **blocks)

    earlier = obligor.fit(spec(2020), **QUICK)
    same = obligor.fit(spec(2020), start_from=earlier, **QUICK)
    later = obligor.fit(spec(2021, features={"ban": "a"}), start_from=earlier, **QUICK)
    assert [model.summary["seen_cases"] for model in (same, later)] == [len(FRAME), 0]
    assert not any("cases.a" in name for name in later.features)


def test_recalibration_scores_the_rows_of_the_new_specs_query(tmp_path):
    rows = FRAME.select("id", "a", pl.col("bad").cast(pl.Int8)).rows()
    with closing(sqlite3.connect(tmp_path / "loans.db")) as database, database:
        database.execute("CREATE TABLE loans (id INTEGER, a REAL, bad INTEGER)")
        database.executemany("INSERT INTO loans VALUES (?, ?, ?)", rows)
    old, new = (
        flat_spec(f"sqlite://{tmp_path / 'loans.db'}", {"query": f"SELECT * FROM loans WHERE id % 2 = {half}"})
        for half in (0, 1)
    )
    assert obligor.recalibrate(obligor.fit(old, **QUICK), new).summary["headline"]["auroc"] > 0.65


def test_the_transformer_never_gives_a_derived_target_and_never_invents_outcomes():
    spec = {"cases": {"id": "id", "target": "late", "derive": {"late": "noise > 1", "twice": "2 * late"}}}
    names = obligor.FeatureTransformer(spec).fit(FRAME, FRAME["noise"] > 1).get_feature_names_out()
    assert not {"cases.late", "cases.twice"} & {*names}

    dated = FRAME.with_columns(who=pl.col("id") % 200, at=np.datetime64("2020-01-01") + np.arange(len(FRAME)))
    cases = {"id": "id", "target": "bad", "time": "at", "horizon": "1mo"}
    transformer = obligor.FeatureTransformer({"cases": cases, "tables": {"earlier": {"outcomes": True, "key": "who"}}})
    np.testing.assert_array_equal(transformer.fit_transform(dated), transformer.fit_transform(dated, dated["bad"]))
