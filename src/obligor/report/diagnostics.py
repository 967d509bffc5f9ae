"""The tables about the fit itself: its inputs, samples, members and features."""

import hashlib
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from scipy.special import expit

from obligor.audit.evidence import bin_numbers
from obligor.cases.sample import Sample
from obligor.features.plan import Pick
from obligor.features.proposal import Proposal
from obligor.search.final_model import Backtest, FinalModel
from obligor.search.problem import Problem, Store
from obligor.search.result import SearchResult
from obligor.sources.pieces import files_behind
from obligor.validation.assessment import Scored, frame
from obligor.validation.folds import Split
from obligor.validation.metrics import auroc, log_loss, logit, rows_by

_EFFECTS = 8


@dataclass(frozen=True)
class FitRecord:
    """What each step of a fit gave."""

    sample: Sample
    split: Split
    problem: Problem
    proposal: Proposal
    result: SearchResult
    backtest: Backtest
    final: FinalModel
    planned_seconds: float


def inputs(sample: Sample) -> pl.DataFrame:
    database, rows = sample.database, []
    for name, block in database.spec.blocks.items():
        table = database.tables[name]
        kind = "cases" if block is database.spec.cases else "lookup" if table.schema.is_lookup else "history"
        about = {
            "table": name,
            "kind": kind,
            "rows": sample.waterfall["cases read"] if kind == "cases" else table.whole_height,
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


def samples(sample: Sample, parts: Split) -> pl.DataFrame:
    y, cutoffs = sample.targets.y, sample.database.cutoffs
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
            rate = sample.targets.mean(y, cases)
            rows.append({"sample": name, "cases": len(cases), "bads": int(y[cases].sum()), "bad rate": rate} | dates)
    return frame(rows)


def case_table(fit: FitRecord) -> pl.DataFrame:
    """Every case that was read: its sample, its fold, its label, and its score in the backtest."""
    sample, parts = fit.sample, fit.split
    count, usable = len(sample.labels.bad), sample.usable
    names = np.full(count, "set aside" if sample.targets.matures is None else "gap", object)
    for reason, mask in reversed(sample.labels.left_out.items()):
        names[mask] = f"left out: {reason}"
    names[usable[parts.development]], names[usable[parts.holdout]] = "development", "hold-out"
    fold, label, score = np.full((3, count), np.nan)
    for number, each in enumerate(parts.folds, 1):
        fold[usable[each.valid]] = number
    label[usable], score[usable] = sample.targets.y, expit(fit.backtest.log_odds)
    numbers = pl.DataFrame({"fold": fold, "label": label, "probability": score}).fill_nan(None)
    own = numbers.cast({"fold": pl.Int8, "label": pl.Int8}).insert_column(0, pl.Series("sample", names.tolist()))
    return sample.all_ids.hstack(own.rename(lambda name: f"obligor_{name}" if name in sample.all_ids.columns else name))


def leaderboard(problem: Problem, result: SearchResult) -> pl.DataFrame:
    targets, metric = problem.targets[result.validation_cases], problem.spec.model.metric

    def row(name: str, score: np.ndarray, **more: Any) -> dict[str, Any]:
        own = targets[: len(score)]
        figures = {} if metric in ("auroc", "log_loss") else {metric: problem.metric(own, score)}
        figures |= {"AUROC": auroc(own.y, score, own.weight), "log loss": log_loss(own.y, score, own.weight)}
        return {"model": name} | figures | more

    entries = sorted(result.entries, key=lambda entry: (-len(entry.log_odds), -entry.cv_score))
    return frame(
        [
            row("blend", result.validation_log_odds, weight=1.0),
            *(
                row(each.name, each.log_odds, weight=each.share, learner=each.learner, seconds=each.seconds)
                for each in entries
            ),
            row("baseline: base rate", np.full(len(targets), logit(targets.mean(targets.y)))),
            row("baseline: random", logit(np.random.default_rng(problem.seed).random(len(targets)))),
        ]
    )


def correlations(result: SearchResult) -> pl.DataFrame:
    members = {entry.name: entry.log_odds for entry in result.entries if entry.share}
    with np.errstate(all="ignore"):
        matrix = np.atleast_2d(np.corrcoef(list(members.values()))).tolist()
    return frame(
        [{"member": name} | dict(zip(members, row, strict=True)) for name, row in zip(members, matrix, strict=True)]
    )


def features(fit: FitRecord, importance: dict[str, float]) -> pl.DataFrame:
    nodes = fit.problem.store.nodes

    def family(name: str) -> str:
        if name not in nodes:
            return "fitted"
        return fit.proposal.family_of.get(nodes[name], "sequence" if isinstance(nodes[name], Pick) else "pairs")

    return frame(
        [
            {
                "feature": name,
                "importance": share,
                "description": fit.final.blend.describe(name, nodes),
                "family": family(name),
            }
            for name, share in importance.items()
        ]
    )


def effects(store: Store, ranked: list[str], cases: np.ndarray, scored: Scored) -> pl.DataFrame:
    """The observed and the predicted bad rate along each of the strongest features."""
    targets, probability, rows = scored.targets, scored.probability, []
    for name in [name for name in ranked if name in store.nodes][:_EFFECTS]:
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
            rates = {"bad rate": targets.mean(targets.y, members), "predicted": targets.mean(probability, members)}
            rows.append({"feature": name, "value": shown, "cases": len(members)} | rates)
    return frame(rows)
