"""The networks, and what came with them: the SHAP view, sequences, pretraining and distillation. Data is simulated."""

import json
import pickle
import subprocess
import sys
import tomllib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import date, timedelta
from itertools import product

import numpy as np
import polars as pl
import pytest
import torch
from conftest import flat_cases, flat_spec
from fastapi.testclient import TestClient
from scipy.special import expit, logit
from sklearn.metrics import roc_auc_score

import obligor
from obligor.learners import LEARNERS, Learner
from obligor.learners.neural.body import draw_from, seeded
from obligor.learners.neural.inputs import Inputs, Layout
from obligor.learners.neural.loop import ScaledData, descend
from obligor.learners.neural.node import NodeBody, Trees
from obligor.learners.neural.tabnet import Rebuilder, TabNetBody
from obligor.learners.protocol import Data, Task
from obligor.learners.shap import ShapView, fit_on_shap
from obligor.search import planner
from obligor.search.portfolio import Shape, portfolio
from obligor.service.app import create_app
from obligor.service.settings import Settings
from obligor.spec.modelling import Modelling

QUICK = {"validation": {"folds": 2}, "features": {"families": ["columns", "aggregates"]}}
CUTOFF = date(2021, 3, 1)


def data(seed, count=600, columns=4):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(count, columns)).astype(np.float32)
    return Data(x, (rng.random(count) < expit(2 * x[:, 0] - x[:, 1] - 1)).astype(np.int8), np.ones(count))


def members(model):
    return [member for bag in model.blend.bags for member in bag.members]


@pytest.fixture
def tasks(monkeypatch):
    """Every task that a network is given."""
    given, fit = [], Learner.fit

    def watched(learner, task):
        given.extend([task] * learner.is_neural)
        return fit(learner, task)

    monkeypatch.setattr(Learner, "fit", watched)
    return given


def events(count, seed):
    """Every case has the same six events on the same days. It is mostly bad if it borrowed before it was paid."""
    rng = np.random.default_rng(seed)
    kinds = np.tile(["bill", "borrow", "wage", "shop", "shop", "bill"], (count, 1))
    kinds[:, 1:-1] = rng.permuted(kinds[:, 1:-1], axis=1)
    is_risky = (kinds == "borrow").argmax(axis=1) < (kinds == "wage").argmax(axis=1)
    cases = pl.DataFrame({"id": range(count), "at": CUTOFF, "noise": rng.normal(size=count)})
    days = [CUTOFF - timedelta(60 - 10 * step) for step in range(6)]
    rows = pl.DataFrame({"id": np.repeat(range(count), 6), "day": days * count, "kind": kinds.ravel()})
    return cases.with_columns(bad=rng.random(count) < np.where(is_risky, 0.9, 0.1)), rows


def events_spec(cases, rows, own=None, table=None, **blocks):
    history = {"source": rows, "key": "id"} | (table or {"time": "day"})
    return flat_spec(cases, {"time": "at"} | (own or {}), tables={"events": history}, **QUICK | blocks)


# The SHAP view


def test_no_validation_row_shapes_the_training_inputs(tasks):
    for valid in (data(1), data(2, 900)):
        fit_on_shap(LEARNERS["tabnet"], Task(data(0), valid, settings={"epochs": 1}))
    np.testing.assert_array_equal(tasks[0].train.x, tasks[1].train.x)
    assert roc_auc_score(data(0).y, tasks[0].train.x.sum(axis=1)) > 0.8


def test_a_case_is_explained_by_a_booster_that_saw_none_of_its_customers_labels():
    train = replace(data(0), group=np.arange(600) // 20)
    own = train.group == 7
    before, after = (ShapView.cross_fit(Task(replace(train, y=y)))[1] for y in (train.y, train.y ^ own))
    np.testing.assert_array_equal(before[own], after[own])
    assert (before != after).any(axis=1).mean() > 0.6


def test_new_cases_get_the_boosters_average_and_sequences_pass_through():
    view, x = ShapView.cross_fit(Task(data(0, columns=8), sequences=((2, 2),)))[0], data(1, columns=8).x
    x[::5, 1] = np.nan
    seen, margin = ShapView.load(view.save())(x), np.mean([each.predict(x[:, :4]) for each in view.boosters], axis=0)
    assert np.ptp(margin - seen[:, :4].sum(axis=1)) < 1e-5
    np.testing.assert_array_equal(seen[:, 4:], x[:, 4:])


def test_any_learner_can_take_the_view(tmp_path):
    frame, truth = flat_cases(1500)
    obligor.fit(flat_spec(frame, model={"shap": "logistic"}, **QUICK), tmp_path, work=1, learners=["logistic"])
    model = obligor.load(tmp_path)
    assert len(list(tmp_path.glob("*.lightgbm.txt"))) == 3 * len(model.blend.bags)
    probability = model.predict(frame)["probability"].to_numpy()
    assert np.corrcoef(probability, truth)[0, 1] > 0.9
    np.testing.assert_allclose(model.explain(frame).drop("id").sum_horizontal(), logit(probability), atol=1e-9)


# Sequences


@pytest.mark.parametrize(
    ("learner", "least", "most"), [("transformer", 0.85, 1), ("gru", 0.85, 1), ("lightgbm", 0, 0.56)]
)
def test_only_the_sequence_learners_find_a_signal_in_the_order_of_events(learner, least, most):
    # The true probabilities have an AUROC of 0.9.
    spec = events_spec(*events(2000, 0), table={"time": "day", "windows": "all"}, model={"epochs": 20, "refit": False})
    model, (cases, rows) = obligor.fit(spec, work=1, learners=[learner]), events(1000, 1)
    scores = model.predict(cases, {"events": rows}, reasons=True)
    assert least < roc_auc_score(cases["bad"], scores["probability"]) < most
    if least:
        risky = scores.filter(pl.col("probability") > 0.7)["reason_1"]
        assert (risky == "Higher risk associated with kind in events").mean() > 0.95


def test_a_sequence_is_the_latest_rows_before_the_cutoff(tasks):
    rng, count = np.random.default_rng(0), 300
    cases = flat_cases(count)[0].select("id", "bad", own=pl.col("id") * 0.37, at=CUTOFF)
    ago = [(case, int(days)) for case in range(count) for days in rng.choice(range(-20, 40), case % 7, replace=False)]
    rows = pl.DataFrame(
        [(case, CUTOFF - timedelta(days), rng.normal()) for case, days in ago], ["id", "day", "amount"], orient="row"
    )
    rules = {"model": {"sequence_rows": 3, "epochs": 1}, "features": {"cap": 100}}  # One fit then has all cases.
    obligor.fit(events_spec(cases, rows) | rules, work=1, learners=["gru"])
    wanted = np.full((count, 3, 2), np.nan)
    for (case,), own in rows.filter(pl.col("day") < CUTOFF).sort("day", descending=True).group_by("id"):
        for place, (_, day, amount) in enumerate(own.rows()[:3]):
            wanted[case, place] = amount, (CUTOFF - day).days
    (whole,) = (task for task in tasks if len(task.train.y) == count)
    assert whole.sequences == ((3, 2),)
    np.testing.assert_allclose(whole.train.x[:, -6:], wanted.reshape(count, 6), rtol=1e-6)


def test_exclusions_and_the_cap_hold_for_sequences():
    cases, rows = events(300, 0)
    columns = ["amount", "ignored", "protected", "banned"]
    rows = rows.with_columns(**dict(zip(columns, np.random.default_rng(0).normal(size=(4, len(rows))), strict=True)))
    spec = events_spec(
        cases,
        rows,
        {"protected": "protected"},
        {"time": "day", "ignore": "ignored"},
        features={"ban": ["events.banned.*", "events.kind=wage"], "cap": 30},
        model={"epochs": 1},
    )
    model = obligor.fit(spec, work=1, learners=["gru"])
    assert "events.amount.row2" in model.features and len(model.features) <= 30
    read = {name.split(".")[1] for name in model.features if name.endswith(".row2")}
    assert read - {"kind=bill", "kind=shop", "kind=borrow"} == {"amount", "age"}


def test_an_undated_history_is_read_by_its_order_and_retraining_keeps_the_flat_features():
    cases, rows = events(300, 0)
    rows = rows.select("id", "kind", step=pl.int_range(pl.len()) % 6)
    spec = events_spec(cases, rows, table={"order": "step"}, model={"epochs": 1})
    model = obligor.fit(spec, work=1, learners=["transformer"])
    assert "events.kind=wage.row6" in model.features
    later = model.predict(cases.with_columns(at=date(2030, 1, 1)), {"events": rows.reverse()})
    assert later.equals(model.predict(cases, {"events": rows}))
    assert not [name for name in obligor.fit(spec, work=1, start_from=model).features if name.endswith(".row6")]


def test_a_missing_row_raises_only_its_own_flag():
    x = np.random.default_rng(0).normal(size=(200, 5)).astype(np.float32)
    x[0, 3:], x[1:40, 3] = np.nan, np.nan
    inputs, layout = Inputs.of(Task(Data(x, np.zeros(200), np.ones(200)), sequences=((2, 2),)))
    assert layout == Layout(1, [(2, 4)])
    assert inputs(x[:2])[:, -2:].tolist() == [[0, 1], [1, 0]]


# The networks


def test_node_is_the_sum_over_leaves_of_the_product_of_gates():
    with seeded(0):
        trees, x = Trees(3, 2, 3).double().requires_grad_(False), torch.randn(3, 5, dtype=torch.float64)
    columns = np.array([[0, 2], [1, 1], [2, 0]])
    trees.choice.copy_(100 * torch.eye(3)[columns])
    # The first part of 1.5-entmax of (t, 0), solved by hand.
    t = x.numpy()[columns].clip(-2, 2)
    gates, wanted = (t + np.sqrt(8 - t**2)) ** 2 / 16, np.zeros((2, 5))
    for leaf, bits in zip(trees.leaves.numpy(), product((0, 1), repeat=3), strict=True):
        wanted += leaf * np.prod([gate if bit else 1 - gate for gate, bit in zip(gates, bits, strict=True)], axis=0)
    np.testing.assert_allclose(trees(x), wanted, atol=1e-12)


def test_node_keeps_within_its_memory_and_learns_the_same():
    train, losses = data(0, 256, 40), []
    for memory_mb in (1, 1000):
        with seeded(0):
            body = NodeBody(Layout(40, []), layers=2, trees=32, depth=6, memory_mb=memory_mb)
        held, most = {}, 0

        def keep(tensor, held=held):
            nonlocal most
            held[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
            most = max(most, sum(held.values()))
            return tensor

        def release(tensor, held=held):
            held.clear()
            return tensor

        task = Task(train, size=1, settings={"learning_rate": 0.01, "weight_decay": 0, "device": "cpu"})
        with torch.autograd.graph.saved_tensors_hooks(keep, release):
            descend(body, ScaledData(train.x, train.y, train.weight), None, task)
        assert (most < 2**20) == (memory_mb == 1)
        losses.append(body(torch.from_numpy(train.x)).detach())
    np.testing.assert_allclose(*losses, atol=1e-3)


@pytest.mark.parametrize("name", ["tabm", "tabnet", "transformer", "gru"])
def test_fits_side_by_side_repeat_and_leave_the_global_state_alone(name):
    task = Task(data(0, columns=8), size=2, settings={"pretrain": True, "device": "cpu"})
    task.sequences = ((2, 2),) * (LEARNERS[name].view == "sequences")
    state, threads = torch.get_rng_state(), torch.get_num_threads()
    with ThreadPoolExecutor(2) as pool:
        one, other = pool.map(LEARNERS[name].fit, [task, task])
    assert one.save() == other.save() != LEARNERS[name].fit(replace(task, seed=1)).save()
    scores = one.predict(task.train.x)
    assert one.predict(task.train.x[5:6])[0] == pytest.approx(scores[5], abs=1e-12)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(one)).predict(task.train.x), scores)
    assert torch.equal(state, torch.get_rng_state()) and threads == torch.get_num_threads()


@pytest.mark.parametrize("name", ["tabm", "node", "tabnet", "transformer", "gru"])
def test_every_tensor_follows_a_network_to_another_device(name):
    """The device "meta" stands in for a GPU: it holds no values, and refuses to mix with tensors on the CPU."""
    kind = LEARNERS[name].kind
    with seeded(0):
        body = kind.body_type(
            Layout(8, []) if LEARNERS[name].view != "sequences" else Layout(4, [(2, 2)]), **kind.shape
        )
        bodies = [body, Rebuilder(body.encoder)] if name == "tabnet" else [body]
    for each in bodies:
        each.to("meta").loss(torch.zeros(5, 8, device="meta"), torch.zeros(5, device="meta")).sum().backward()
        assert not [value for part in each.modules() for value in vars(part).values() if torch.is_tensor(value)]


@pytest.mark.parametrize("name", ["tabm", "node", "tabnet", "transformer", "gru"])
def test_a_network_takes_five_bads_a_blank_column_and_a_history_with_no_rows(name):
    learner, train, new = LEARNERS[name], data(0, 140, 8), data(1, 9, 8).x
    train.x[:, 3:], train.y[:] = np.nan, np.arange(140) < 5
    task = Task(train, size=1, sequences=((2, 2),) * (learner.view == "sequences"))
    view, fitted = fit_on_shap(learner, task) if learner.view == "shap" else (np.asarray, learner.fit(task))
    scores = fitted.predict(view(new))
    assert np.abs(scores - logit(5 / 140)).max() < 2
    assert fitted.predict(view(new[:1])) == pytest.approx(scores[:1], abs=1e-12)
    assert np.ptp(scores - fitted.contributions(view(new)).sum(axis=1)) < 1e-9


def test_validation_stops_a_network_and_keeps_its_best_weights():
    train, valid = data(0), data(1)
    steps = []
    against = LEARNERS["gru"].fit(
        Task(train, replace(valid, y=1 - valid.y), is_past_deadline=lambda: bool(steps.append(1)))
    )
    assert against.size < 2 and len(steps) < 40
    assert LEARNERS["gru"].fit(Task(train, valid)).size > 3


def test_contributions_follow_the_true_effects():
    x = data(2).x
    parts = LEARNERS["tabm"].fit(Task(data(0, 3000), size=4)).contributions(x)
    slopes = [np.polyfit(x[:, at], parts[:, at], 1)[0] for at in range(4)]
    np.testing.assert_allclose(slopes, [2, -1, 0, 0], atol=0.3)


# Pretraining


def test_pretraining_learns_to_rebuild_hidden_columns():
    rng = np.random.default_rng(0)
    x = (rng.normal(size=(1280, 1)) + 0.2 * rng.normal(size=(1280, 8))).astype(np.float32)
    with seeded(0):
        rebuilder = Rebuilder(TabNetBody(Layout(8, []), width=8, steps=2, dropout=0).encoder)
    task = Task(data(0), size=8, settings={"learning_rate": 0.02, "weight_decay": 0})
    descend(rebuilder, ScaledData(x, np.zeros(1280), np.ones(1280)), None, task)
    draw_from(torch.Generator().manual_seed(0), rebuilder)
    # Guessing the mean would leave the variance, which is 1.04.
    assert rebuilder.eval().loss(torch.from_numpy(x), torch.zeros(1280)).mean() < 0.4


def test_pretraining_takes_unlabelled_cases_but_no_fold_takes_later_or_excluded_ones(tasks):
    frame = flat_cases(900)[0].with_columns(
        at=np.datetime64("2020-01-01") + np.arange(900) // 3,
        bad=pl.when(pl.col("id") % 3 > 0, pl.col("id") < 750).then("bad"),
    )
    spec = flat_spec(frame, {"time": "at", "exclude": {"staff": "id >= 880"}}, **QUICK)
    scores = [
        obligor.fit(spec | {"model": {"pretrain": pretrain, "epochs": 1}}, work=1, learners=["tabnet_raw"]).predict(
            frame
        )
        for pretrain in (False, True)
    ]
    assert not scores[0].equals(scores[1])
    taught = [(len(task.train.y), len(task.unlabelled)) for task in tasks if task.settings["pretrain"]]
    # Each day has two labelled cases and one without, and then come 130 more without.
    bags = [labelled for labelled, unlabelled in taught if unlabelled == 380]
    assert sum(bags) == 500 * (len(bags) - 1) > 0
    assert all(unlabelled in (380, labelled / 2) for labelled, unlabelled in taught) and len(taught) > len(bags) + 1


# In a model


@pytest.mark.parametrize("learner", ["transformer", "tabnet"])
def test_the_service_the_batch_and_the_reasons_agree(learner, lender_folder, tmp_path, monkeypatch):
    monkeypatch.chdir(lender_folder)
    spec = tomllib.loads((lender_folder / "spec.toml").read_text()) | QUICK | {"model": {"epochs": 2}}
    fitted = obligor.fit(spec, tmp_path / "model", work="1x2", learners=[learner])
    model, cases = obligor.load(tmp_path / "model"), pl.read_parquet("new_applications.parquet")[:60]
    assert [member.learner for member in members(model)] == [learner] * 2 * len(model.blend.bags)
    assert len({member.saved for member in members(model)}) == 2 * len(model.blend.bags)
    endings = {path.suffix for path in (tmp_path / "model").iterdir()}
    assert ".safetensors" in endings <= {".safetensors", ".txt", ".json", ".toml", ".html", ".xlsx"}
    batch = model.predict(cases, reasons=True)
    assert batch.equals(fitted.predict(cases, reasons=True))
    total = model.explain(cases).drop("application_id").sum_horizontal()
    np.testing.assert_allclose(total, logit(batch["probability"].to_numpy()), atol=1e-9)
    tables = {name: f"{name}.parquet" for name in spec["tables"]}
    client = TestClient(create_app(Settings(model=str(tmp_path / "model"), tables=tables), None), "http://localhost")
    answers = [client.post("/score", json={"case": case}).json() for case in json.loads(cases[:6].write_json())]
    assert [each["probability"] for each in answers] == pytest.approx(batch["probability"][:6].to_list(), abs=1e-12)
    assert [next((reason["code"] for reason in each["reasons"]), None) for each in answers] == batch["code_1"][
        :6
    ].to_list()


def test_a_distilled_model_is_one_booster_that_follows_the_blend_and_never_imports_torch(tmp_path):
    (frame, _), (new, truth) = flat_cases(2000), flat_cases(1000, seed=1)
    teacher, student = (
        obligor.fit(flat_spec(frame, model={"distil": distil, "epochs": 8}, **QUICK), work=2, learners=["mlp", "node"])
        for distil in (False, True)
    )
    assert [member.learner for member in members(student)] == ["lightgbm"]
    taught, learned = (model.predict(new)["probability"].to_numpy() for model in (teacher, student))
    assert np.abs(taught - learned).mean() < 0.01 < np.abs(taught - truth).mean()
    assert any("distilled" in note for note in student.summary["notes"])
    student.save(tmp_path / "model")
    frame[:500].write_parquet(tmp_path / "cases.parquet")
    script = """
import sys, obligor
obligor.load("model").predict("cases.parquet", reasons=True)
obligor.fit({"cases": {"source": "cases.parquet", "id": "id", "target": "bad"}}, work=1)
sys.exit("torch" in sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", script], cwd=tmp_path).returncode == 0


def test_a_distilled_model_keeps_constraints_and_is_the_one_measured():
    frame = flat_cases(1000)[0]
    rules = {"distil": True, "refit": False, "monotone": {"noise": 1}}
    model = obligor.fit(flat_spec(frame, model=rules, **QUICK), work=2)
    scores = model.predict(frame)["probability"]
    assert len(members(model)) == 1
    assert (model.predict(frame.with_columns(pl.col("noise") + 0.3))["probability"] >= scores).all()
    held_out = (model.training_cases["sample"] == "hold-out").to_numpy()
    wanted = roc_auc_score(frame["bad"].filter(held_out), scores.filter(held_out))
    assert model.summary["headline"]["auroc"] == pytest.approx(wanted, abs=1e-9)


def test_a_missing_extra_gives_the_install_command(tmp_path, monkeypatch):
    frame = flat_cases(300)[0]
    spec = flat_spec(frame, model={"learners": "gru", "epochs": 1}, **QUICK)
    assert (
        "The sequence learners read the flat features and no history."
        in obligor.fit(spec, tmp_path, work=1).summary["notes"]
    )
    monkeypatch.setitem(sys.modules, "tabm", None)
    for attempt in (lambda: obligor.fit(spec), lambda: obligor.load(tmp_path).predict(frame)):
        with pytest.raises(obligor.ObligorError, match=r'pip install "\.\[neural\]"'):
            attempt()
    assert portfolio(Shape(10**5, 10**4, 100, False, 0.05, True), Modelling())[-1].learner == "dart"


@pytest.mark.parametrize(
    ("rules", "said"),
    [
        ({"shap": "tabnte"}, "did you mean 'tabnet'"),
        ({"shap": "scorecard"}, "model.shap"),
        ({"shap": "lightgbm", "monotone": {"noise": 1}}, "cannot keep"),
        ({"learners": "gru", "sequences": "event"}, "did you mean 'events'"),
        ({"learners": "scorecard", "distil": True}, "model.distil"),
        ({"learners": "tabm", "device": "cuda"}, "no CUDA device"),
    ],
    ids=str,
)
def test_a_wrong_choice_is_named(rules, said, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(obligor.SpecError, match=said):
        obligor.fit(events_spec(*events(200, 0), model=rules), work=1)


@pytest.mark.parametrize(("seconds", "bads", "wanted"), [(30, 5000, []), (120, 5000, ["tabm"]), (300, 100, [])])
def test_the_default_portfolio_takes_a_network_only_with_time_and_bads_to_spare(seconds, bads, wanted, monkeypatch):
    monkeypatch.setattr(planner, "CORES", 2)
    shape = Shape(24_000, bads, 200, False, 0.05, planner.BudgetPlanner(None, seconds, 24_000, bads).affords_network)
    assert [c.learner for c in portfolio(shape, Modelling()) if LEARNERS[c.learner].is_neural] == wanted
