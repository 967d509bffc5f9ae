"""A model: score with it, save it, and open it again."""

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Literal, Unpack

import numpy as np
import polars as pl
from scipy.special import expit

from obligor.engine.core import Engine, Matrix
from obligor.engine.program import Program
from obligor.errors import DataError
from obligor.execution.context import ExecutionContext, ExecutionOptions
from obligor.execution.notebook import framed
from obligor.execution.progress import notice, step
from obligor.features.plan import unique
from obligor.model import explanations
from obligor.model.blend import Blend
from obligor.model.flags import FlagTally, flag_column
from obligor.model.folder import Contents, check_destination, fingerprint, read_folder, wording_in, write_folder
from obligor.model.plan import Sources
from obligor.model.policy import Policy
from obligor.model.reasons import (
    MOST_REASONS,
    Explainer,
    Reason,
)
from obligor.model.screening import Screen, Screened
from obligor.model.summary import FitSummary
from obligor.model.wording import new_code
from obligor.sources.outputs import paths_of
from obligor.sources.swapping import swapped_sources
from obligor.spec import CASES
from obligor.spec.addresses import refuse_password
from obligor.tables.layout import OutputColumns


class Model:
    """A fitted risk model. Get one from `obligor.fit` or `obligor.load`.

    Examples
    --------
    >>> model = obligor.load("model")
    >>> model.predict("new_applications.csv").columns
    ['application_id', 'probability']
    >>> model.explain("new_applications.csv").columns[:2]
    ['application_id', 'baseline']
    >>> model.importances().columns
    ['name', 'importance', 'feature']
    >>> model.save("copy")
    """

    def __init__(self, contents: Contents) -> None:
        self.manifest, self.documents = contents.manifest, contents.documents
        self._checksum, self._files = contents.checksum, contents.files
        self.plan, self.blend = self.manifest.plan, self.manifest.blend
        baseline, histograms = self.manifest.baseline, self.manifest.reference.features
        self.explainer = Explainer(self.blend, self.plan.features, baseline, histograms, contents.wording)
        self.screen = Screen(self.manifest.contract, self.plan.features)
        self.policy = Policy(self.plan.spec, self.plan.rules, self.manifest.threshold, self.manifest.grades)
        self.training_cases: pl.DataFrame | None = None
        """Straight after a fit: each case's sample, fold, label and score. It is not saved with the model."""

    @property
    def hash(self) -> str:
        """The checksum in its manifest, which covers all that a score depends on."""
        self._checksum = self._checksum or fingerprint(self.manifest)
        return self._checksum

    @cached_property
    def program(self) -> Program:
        """It computes the features, what the input contract and the reasons read, and the rules."""
        nodes = unique([*self.screen.nodes, *self.explainer.nodes.values()])
        return Program([*nodes, *(rule.condition for rule in self.plan.rules)], self.plan.types)

    @property
    def paths(self) -> list[str]:
        """Its own files and its spec's sources, which no output may replace."""
        return paths_of(self._files, self.plan.spec)

    @property
    def summary(self) -> FitSummary:
        """The hold-out figures, the leaderboard, and how to repeat the fit."""
        return self.manifest.summary

    @property
    def features(self) -> dict[str, str]:
        """The name and description of each feature that the model computes."""
        return {node.name: node.description for node in self.plan.features}

    def predict(self, cases: Any = None, tables: Sources | None = None, **options: Any) -> pl.DataFrame:
        """Score cases from their raw tables.

        Parameters
        ----------
        cases
            A file or a frame. A model built from an event log can make its own.
        tables
            Files or frames by table name. Those left out are read from where the spec had them.
        **options
            Those of `predict_batches`.

        Returns
        -------
        polars.DataFrame
            One row for each case, in their order: the id columns, then `probability`.
        """
        return pl.concat(self.predict_batches(cases, tables, **options))

    def predict_batches(
        self,
        cases: Any = None,
        tables: Sources | None = None,
        *,
        reasons: bool | Literal["declined"] = False,
        decisions: bool = False,
        peers: Any = None,
        cutoff: str | None = None,
        top: int | None = None,
        top_per: str | None = None,
        allow_stale: Collection[str] = (),
        swap: Mapping[str, str] | None = None,
        columns: Sequence[str] = (),
        **options: Unpack[ExecutionOptions],
    ) -> Iterator[pl.DataFrame]:
        """The rows of `predict`, some thousands at a time.

        `decisions` adds the points, the grade, the decision and the flags; `reasons` adds those and up to four reasons.
        `reasons="declined"` saves the time of explaining the cases that are approved or referred.
        `allow_stale` names tables to accept though they look out of date or incomplete.
        `peers` are the cases to take statistics within groups from, for a model that asks for them.
        A model built from an event log makes its own cases, at `cutoff` or else for the coming period.
        `top` keeps that many of the highest scores for each value of `top_per` (default: the first id column).
        `swap` replaces a piece of every table's path, such as `{"2024-01": "2024-02"}`; `tables` still come first.
        `columns` are the only ones to give, of the scores' and the cases' own; `"NEW=OLD"` renames one.
        """
        if isinstance(reasons, str) and reasons != "declined":
            raise DataError(f'reasons must be True, False or "declined", not {reasons!r}')
        if top_per is not None and top is None:
            raise DataError(f"say how many scores to keep for each {top_per}, such as --top 10")
        layout, tables = OutputColumns(columns), {**swapped_sources(self.plan.spec, swap or {}), **(tables or {})}
        with ExecutionContext(**options, keeps_work=False) as context:
            blend = self.blend_for(peers, tables, allow_stale, context)
            engine = self.plan.open(cases, tables, cutoff=cutoff, allow_stale=allow_stale, context=context)
            ids, done, tally = engine.database.ids, 0, FlagTally()
            for note in engine.database.notes:
                notice(note)
            step(f"Scoring {ids.height:,} cases")
            task = partial(self._portable()._scores, blend, decisions or bool(reasons), reasons)
            parts, carried = tally.passing(engine.in_batches(self.program, task)), None
            for part in parts if top is None else [pl.concat(parts)]:
                if carried is None:
                    carried = layout.carried(
                        [*ids.columns, *part.columns], self.plan.spec, self.plan.types, {**tables, CASES: cases}
                    )
                scores = pl.DataFrame([*ids.slice(done, part.height), *part, *carried.slice(done, part.height)])
                done += part.height
                yield layout.arranged(scores if top is None else _top(scores, top, top_per or scores.columns[0]))
            if tally.cases:
                notice(tally.describe(ids.height))

    def _portable(self) -> Model:
        """Without the reports and frames that a worker has no use for."""
        plan = self.plan.without_frames()
        return Model(Contents(self.manifest.model_copy(update={"plan": plan}), wording=self.explainer.edited))

    def _scores(
        self, blend: Blend, decisions: bool, reasons: bool | str, matrix: Matrix
    ) -> tuple[pl.DataFrame, FlagTally]:
        outcomes = self.outcomes(blend, screened := self.screen(matrix))
        scores = pl.DataFrame(outcomes if decisions else {"probability": outcomes["probability"]})
        if decisions:
            scores = scores.with_columns(flag_column(self.policy.with_flags(screened.flags, matrix), scores.height))
        if reasons:
            cases = np.flatnonzero((outcomes["decision"] == "decline") | (reasons != "declined"))
            wanted = self.screen(matrix.select(list(matrix.row_of), cases)) if len(cases) < len(scores) else screened
            given = dict(zip(cases.tolist(), self.reasons(blend, wanted), strict=True))
            scores = scores.hstack(_reason_columns([given.get(case, []) for case in range(len(scores))]))
        return scores, FlagTally.of(screened.flags, outcomes["decision"])

    def explain(
        self,
        cases: Any,
        tables: Sources | None = None,
        *,
        peers: Any = None,
        allow_stale: Collection[str] = (),
        **options: Unpack[ExecutionOptions],
    ) -> pl.DataFrame:
        """Each case's log-odds of bad, as a `baseline` plus one column for each reason code."""
        with ExecutionContext(**options, keeps_work=False) as context:
            task = partial(self._portable()._contributions, self.blend_for(peers, tables, allow_stale, context))
            engine = self.plan.open(cases, tables, allow_stale=allow_stale, context=context)
            parts = np.concatenate(list(engine.in_batches(self.program, task)), axis=1)
        return engine.database.ids.with_columns(**dict(zip(["baseline", *self.explainer.codes], parts, strict=True)))

    def _contributions(self, blend: Blend, matrix: Matrix) -> np.ndarray:
        screened, baseline = self.screen(matrix), self.manifest.baseline
        parts = self.explainer.contributions(screened.contributions(blend), matrix)
        if baseline.curves:
            return np.vstack([np.full(parts.shape[1], baseline.log_odds), parts])
        # An older model's averages are not of Shapley values, which moves its baseline by a constant.
        return np.vstack([screened.log_odds(blend) - parts.sum(axis=0), parts])

    def importances(self) -> pl.DataFrame:
        """Each feature's share of all movement in the log-odds, the largest first. `obligor.plot` draws it."""
        return explanations.importances(self.explainer, self.manifest.reference.importance)

    def effects(self, *features: str) -> pl.DataFrame:
        """The points that each band of these features' values adds on average. By default, of all the features."""
        ranked = list(self.manifest.reference.importance)
        return explanations.effects(self.explainer, ranked, features, self.plan.spec.points)

    def explain_case(
        self, case: Any, tables: Sources | None = None, *, peers: Any = None, allow_stale: Collection[str] = ()
    ) -> pl.DataFrame:
        """For a frame or file of one case: each feature's value and points. They add up to the case's score."""
        blend = self.blend_for(peers, tables, allow_stale)
        engine = self.plan.open(case, tables, allow_stale=allow_stale)
        if (count := engine.database.cases.height) != 1:
            raise DataError(f"explain_case takes one case, not {count:,}; filter the cases first, or use explain")
        screened = self.screen(engine.compute(self.program))
        parts, log_odds = screened.contributions(blend), float(screened.log_odds(blend)[0])
        return explanations.one_case(self.explainer, screened, parts, log_odds, self.plan.spec.points)

    def outcomes(self, blend: Blend, screened: Screened) -> dict[str, np.ndarray]:
        log_odds, policy, scale = screened.log_odds(blend), self.policy, self.plan.spec.points
        probability, is_in_doubt = expit(log_odds), screened.could_reach(log_odds, policy.refer_from)
        return {
            "probability": probability,
            "points": np.rint(scale.offset - scale.factor * log_odds).astype(np.int64),
            "grade": policy.grade(probability),
            "decision": policy.decide(probability, screened.given, is_in_doubt),
        }

    def reasons(self, blend: Blend, screened: Screened) -> list[list[Reason]]:
        """A rule that declines a case is its first reason."""
        found = self.explainer.adverse(screened.contributions(blend), screened, self.plan.spec.points.factor)
        for rule in (rule for rule in reversed(self.plan.rules) if rule.decision == "decline"):
            reason = Reason(new_code(rule.name, self.explainer.codes, in_order=False), rule.name, rule.condition.sql, 0)
            for case in np.flatnonzero(rule.holds(screened.given)):
                found[case] = [reason, *found[case]][:MOST_REASONS]
        return found

    def blend_for(
        self,
        peers: Any,
        tables: Sources | None,
        allow_stale: Collection[str] = (),
        context: ExecutionContext | None = None,
    ) -> Blend:
        if self.blend.needs_peers != (peers is not None):
            raise DataError(
                "this model compares each case with its peers; pass them with --peers FILE, which may be the cases' own"
                if peers is None
                else "this model takes no peers; for that, set peers = true under [[features.fitted]] and refit"
            )
        if peers is None:
            return self.blend
        return self.blend_among(self.plan.open(peers, tables, allow_stale=allow_stale, context=context))

    def blend_among(self, peers: Engine) -> Blend:
        return self.blend.among_peers(peers.compute(self.plan.program)) if self.blend.needs_peers else self.blend

    def unseen_log_odds(self, engine: Engine) -> tuple[np.ndarray, np.ndarray]:
        """Log-odds that are fit to judge the model by, and a mask of the cases that it learned from.

        Those get their score from members that had not trained on them, or NaN. The cases are their own peers.
        """
        seen = self.manifest.seen
        task = partial(_scores_and_features, self.screen, self.blend_among(engine), seen.features if seen else [])
        scores, masks, done = [], [], 0
        for log_odds, matrix in engine.in_batches(self.program, task):
            cases, done = np.arange(done, done + len(log_odds)), done + len(log_odds)
            is_seen, unseen = seen.look_up(engine.database, cases, matrix) if seen else (cases < 0, log_odds)
            scores.append(np.where(is_seen, unseen, log_odds))
            masks.append(is_seen)
        return np.concatenate(scores), np.concatenate(masks)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model's folder, whole or not at all.

        It may replace a model or an empty folder, and nothing else.
        """
        folder = check_destination(path, paths_of(self.plan.spec))
        # Wording that was edited for the model being replaced lives on.
        explainer = replace(self.explainer, edited=self.explainer.edited or wording_in(folder))
        write_folder(Contents(self.manifest, self.documents, explainer.wording), folder)
        self.explainer, self._checksum = explainer, None

    def __repr__(self) -> str:
        members = sum(len(bag.members) for bag in self.blend.bags)
        return f"<obligor.Model: {len(self.plan.features)} features, {members} members>"

    def _repr_html_(self) -> str | None:
        page = self.documents.get("report.html")
        return framed(page.decode()) if page else None


def _scores_and_features(screen: Screen, blend: Blend, names: list[str], matrix: Matrix) -> tuple[np.ndarray, Matrix]:
    return screen(matrix).log_odds(blend), matrix.select(names)


def _top(scores: pl.DataFrame, count: int, per: str) -> pl.DataFrame:
    if per not in scores.columns or count < 1:
        raise DataError(f"the top scores need a count of 1 or more, and one of the id columns {scores.columns[:-1]}")
    ranked = scores.sort([per, "probability"], descending=[False, True], maintain_order=True)
    return ranked.with_columns(rank=pl.int_range(1, pl.len() + 1).over(per)).filter(pl.col("rank") <= count)


def _reason_columns(reasons: list[list[Reason]]) -> pl.DataFrame:
    columns, details = {}, {}
    for rank in range(MOST_REASONS):
        found = [own[rank] if rank < len(own) else None for own in reasons]
        columns[f"reason_{rank + 1}"] = [each and each.text for each in found]
        columns[f"code_{rank + 1}"] = [each and each.code for each in found]
        details[f"detail_{rank + 1}"] = [each and each.detail for each in found]
    return pl.DataFrame(columns | details, dict.fromkeys(columns | details, pl.String))


def load(path: str | os.PathLike[str]) -> Model:
    """Open a model's folder, of this or any earlier release. No code in it is run.

    Raises
    ------
    ModelError
        If the folder is not a model, or a file in it is missing or was changed.

    Examples
    --------
    >>> obligor.load("model").summary["sample"]
    'the out-of-time hold-out'
    """
    refuse_password(path)
    return Model(read_folder(Path(path)))
