"""The tables about the fit itself: samples, members, features, and ageing."""

import hashlib
from typing import Any

import numpy as np
import polars as pl

from obligor.audit.evidence import bin_numbers
from obligor.engine.core import Matrix
from obligor.features.plan import Node, Pick
from obligor.learners import LEARNERS
from obligor.learners.protocol import Data, Task
from obligor.model.blend import Blend
from obligor.search.problem import downsample
from obligor.sources.pieces import files_behind
from obligor.training.outcome import Outcome
from obligor.validation.assessment import Scored, frame, without_nan
from obligor.validation.metrics import Stability, auroc, ginis_by, log_loss, logit, rows_by
from obligor.validation.uncertainty import estimate_auroc

_EFFECTS = 8
_AGEING_ROWS, _AGEING_FEATURES = 8000, 80


def inputs(outcome: Outcome) -> pl.DataFrame:
    rows = []
    database = outcome.sample.database
    for name, block in database.spec.blocks.items():
        table = database.tables[name]
        kind = "cases" if block is database.spec.cases else "lookup" if table.schema.is_lookup else "history"
        about = {
            "table": name,
            "kind": kind,
            "rows": outcome.sample.waterfall["cases read"] if kind == "cases" else table.whole_height,
        }
        for reading in [block, *block.append.values()]:
            for path in (paths := files_behind(reading)):
                with path.open("rb") as file:
                    rows.append(about | {"file": path.name, "SHA-256": hashlib.file_digest(file, "sha256").hexdigest()})
            if not paths:
                content = pl.DataFrame(table.columns).hash_rows().to_numpy().tobytes()
                origin = reading.source if isinstance(reading.source, str) else "(in memory)"
                rows.append(about | {"file": origin, "SHA-256": hashlib.sha256(content).hexdigest()})
    return frame(rows)


def samples(outcome: Outcome) -> pl.DataFrame:
    y, cutoffs, parts = outcome.sample.y, outcome.sample.database.cutoffs, outcome.split
    sets = {"all usable": np.arange(len(y)), "development": parts.development, "hold-out": parts.holdout}
    for number, fold in enumerate(parts.folds, 1):
        sets |= {f"fold {number}, training": fold.train, f"fold {number}, validation": fold.valid}
    rows = []
    for name, cases in sets.items():
        if len(cases):
            dates = (
                {}
                if cutoffs is None
                else {"from": cutoffs.gather(cases).dt.date().min(), "to": cutoffs.gather(cases).dt.date().max()}
            )
            rate = float(np.average(y[cases], weights=outcome.sample.weight[cases]))
            rows.append({"sample": name, "cases": len(cases), "bads": int(y[cases].sum()), "bad rate": rate} | dates)
    return frame(rows)


def case_table(outcome: Outcome, holdout_log_odds: np.ndarray) -> pl.DataFrame:
    """Every case that was read: its sample, its fold, its label, and its score from a model that had not seen it."""
    sample, parts = outcome.sample, outcome.split
    count, usable = len(sample.labels.bad), sample.usable
    names = np.full(count, "gap", object)
    for reason, mask in reversed(sample.labels.left_out.items()):
        names[mask] = f"left out: {reason}"
    names[usable[parts.development]], names[usable[parts.holdout]] = "development", "hold-out"
    fold, label, score = np.full((3, count), np.nan)
    for number, each in enumerate(parts.folds, 1):
        fold[usable[each.valid]] = number
    label[usable] = sample.y
    score[usable[outcome.tournament.cases]], score[usable[parts.holdout]] = outcome.out_of_fold, holdout_log_odds
    numbers = pl.DataFrame({"fold": fold, "label": label, "probability": 1 / (1 + np.exp(-score))}).fill_nan(None)
    own = numbers.cast({"fold": pl.Int8, "label": pl.Int8}).insert_column(0, pl.Series("sample", names.tolist()))
    return sample.all_ids.hstack(own.rename(lambda name: f"obligor_{name}" if name in sample.all_ids.columns else name))


def leaderboard(outcome: Outcome) -> pl.DataFrame:
    tournament = outcome.tournament
    outcomes, metric = tournament.outcomes, tournament.problem.metric
    share = dict(
        zip((trial.candidate.name for trial in tournament.finishers), outcome.weights.share.tolist(), strict=True)
    )
    base = np.full(len(outcomes.y), logit(np.average(outcomes.y, weights=outcomes.weight)))

    def row(name: str, score: np.ndarray, **more: Any) -> dict[str, Any]:
        own = outcomes[np.arange(len(score))]
        figures = {
            "metric": metric(own, score),
            "AUROC": auroc(own.y, score, own.weight),
            "log loss": log_loss(own.y, score, own.weight),
        }
        return {"model": name} | figures | more

    rows = [row("blend", outcome.out_of_fold, weight=1.0)]
    for trial in sorted(tournament.trials, key=lambda each: (each.is_dropped, -each.merit)):
        name = trial.candidate.name + " (stopped early)" * trial.is_dropped
        rows.append(
            row(
                name,
                trial.log_odds,
                weight=share.get(name, 0.0),
                learner=trial.candidate.learner,
                seconds=trial.seconds,
            )
        )
    random = logit(np.random.default_rng(tournament.problem.seed).random(len(base)))
    board = frame([*rows, row("baseline: base rate", base), row("baseline: random", random)])
    chosen = tournament.problem.spec.model.metric
    return board.drop("metric") if chosen in ("auroc", "log_loss") else board.rename({"metric": chosen})


def correlations(outcome: Outcome) -> pl.DataFrame:
    members = [trial for trial, share in zip(outcome.tournament.finishers, outcome.weights.share, strict=True) if share]
    names = [trial.candidate.name for trial in members]
    with np.errstate(all="ignore"):
        matrix = np.atleast_2d(np.corrcoef([trial.log_odds for trial in members]))
    return frame(
        [
            {"member": name} | dict(zip(names, row, strict=True))
            for name, row in zip(names, matrix.tolist(), strict=True)
        ]
    )


def importances(outcome: Outcome, blend: Blend, matrix: Matrix) -> pl.DataFrame:
    """Each feature's share of how far the features move the log-odds, on a sample of the cases."""
    store = outcome.tournament.problem.store
    sizes = {name: float(np.abs(part - part.mean()).mean()) for name, part in blend.contributions(matrix).items()}
    total, family_of = sum(sizes.values()) or 1.0, outcome.proposal.family_of

    def family(node: Node) -> str:
        return family_of.get(node, "sequence" if isinstance(node, Pick) else "pairs")

    rows = [
        {"feature": name, "importance": size / total, "description": blend.describe(name, store.nodes)}
        | {"family": family(store.nodes[name]) if name in store.nodes else "fitted"}
        for name, size in sizes.items()
    ]
    return frame(rows).sort("importance", descending=True, maintain_order=True)


def effects(outcome: Outcome, features: pl.DataFrame, cases: np.ndarray, scored: Scored) -> pl.DataFrame:
    """The observed and the predicted bad rate along each of the strongest features."""
    store, probability, rows = outcome.tournament.problem.store, scored.probability, []
    for name in [name for name in features["feature"] if name in store.nodes][:_EFFECTS]:
        matrix = store.matrix([name], cases)
        values, levels = matrix.values[0], matrix.levels.get(name)
        if levels is None:
            fine = bin_numbers(values)
            counts = np.bincount(fine)
            middle = (np.cumsum(counts) - counts / 2 - counts[0]) / max(counts[1:].sum(), 1)
            bins = np.where(fine == 0, 99, fine if np.count_nonzero(counts) <= 8 else (middle * 6).astype(int)[fine])
        else:
            bins = np.nan_to_num(values, nan=-1)
        groups = rows_by(bins)
        for members in sorted(groups, key=len, reverse=True)[:6] if levels else groups:
            value = float(np.median(values[members]))
            shown = (
                "missing"
                if np.isnan(value)
                else levels[int(value)]
                if levels
                else f"{value:,.0f}"
                if abs(value) >= 100
                else f"{value:.3g}"
            )
            rates = {"bad rate": scored.mean(scored.y, members), "predicted": scored.mean(probability, members)}
            rows.append({"feature": name, "value": shown, "cases": len(members)} | rates)
    return frame(rows)


def ageing(outcome: Outcome) -> dict[str, Any] | None:
    """Fit one quick model on the older half of a fold's training cases and one on the newer, and judge both
    on the hold-out.
    """
    problem, prepared, later = outcome.tournament.problem, outcome.tournament.prepared[0], outcome.split.holdout
    if not outcome.split.is_out_of_time or problem.people.cutoff is None:
        return None
    cutoff, rows = problem.people.cutoff[prepared.train], prepared.ranked[:_AGEING_FEATURES]
    is_old = cutoff < max(np.median(cutoff), np.unique(cutoff)[:2][-1])
    halves = [np.flatnonzero(is_old), np.flatnonzero(~is_old)]
    if not all(problem.people.has_both(prepared.train[half], 10) for half in halves):
        return None
    later = later[downsample(problem.y[later], 2 * _AGEING_ROWS, 0)[0]]
    x, scores = prepared.encode(problem, later)[rows].T, []
    for half in halves:
        at = half[downsample(problem.y[prepared.train[half]], min(_AGEING_ROWS, *map(len, halves)), 0)[0]]
        data = Data(prepared.values[rows][:, at].T, problem.y[prepared.train[at]], np.ones(len(at)))
        scores.append(
            LEARNERS["lightgbm"]
            .fit(Task(data, size=60, settings={"num_leaves": 6, "feature_fraction": 0.4, "lambda_l2": 20}))
            .predict(x)
        )
    y = problem.y[later]
    lead = estimate_auroc(y, scores[1], minus=scores[0])
    # The recent model's periods, then the old one's, stand for one model as it ages.
    joined = np.concatenate([ginis_by(problem.outcomes.period[later], y, score) for score in scores[::-1]])
    figures = {"old_auroc": auroc(y, scores[0]), "recent_auroc": auroc(y, scores[1]), "p_value": lead.p_value}
    return without_nan(figures | {"joined_stability": Stability.of(joined).score})
