"""Turn one fold's training cases into learners' inputs. All that reads the target here reads only theirs."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from obligor.encoders import AnyEncoder
from obligor.encoders.bins import Binned
from obligor.encoders.categories import OneHot, TargetEncoder
from obligor.encoders.groups import Frequency
from obligor.encoders.sequences import LatestRows
from obligor.errors import DataError
from obligor.execution.threads import share_cores
from obligor.model.blend import encode, features_read, finite
from obligor.search.choice import Choice, choose
from obligor.search.problem import Problem, Store, runs
from obligor.tables.table import micros
from obligor.validation.folds import Fold
from obligor.validation.targets import downsample

_FEW_LEVELS = 6


@dataclass
class Prepared:
    train: np.ndarray
    valid: np.ndarray
    weight: np.ndarray
    bads: int
    odds: float
    """How far leaving out cases, to stay within memory, raised the odds of bad."""
    kept: list[str]
    """The features that selection kept, strongest first."""
    plain: list[str]
    encoders: list[AnyEncoder]
    values: np.ndarray
    """For the training cases: one row for each of `columns`."""
    ranked: np.ndarray
    """The rows of `values`, strongest first."""
    required: np.ndarray
    """The rows that every member must take."""
    binned: np.ndarray
    """The rows of weights of evidence and of classes, which only a scorecard or a glass box takes."""
    dropped: dict[str, str]
    unlabelled: np.ndarray | None = None
    """Like `values`, for cases with no outcome."""
    unseen: np.ndarray = field(default_factory=lambda: np.empty((0, 0)))
    """Like `values`, for the cases in `valid`."""

    @property
    def columns(self) -> list[str]:
        return [*self.plain, *(name for encoder in self.encoders for name in encoder.outputs)]

    @property
    def inputs(self) -> list[str]:
        return features_read(self.plain, self.encoders)

    @property
    def sequences(self) -> tuple[tuple[int, int], ...]:
        """The rows and width of each sequence. `values` ends with them, and only sequence learners take them."""
        return tuple(encoder.shape for encoder in self.encoders if isinstance(encoder, LatestRows))

    def bins(self, *, is_fine: bool) -> dict[int, Binned]:
        """By their row of `values`."""
        binned = zip(self.binned.tolist(), (each for each in self.encoders if isinstance(each, Binned)), strict=True)
        return {row: each for row, each in binned if each.is_fine == is_fine}

    def encode(self, problem: Problem, cases: np.ndarray) -> np.ndarray:
        values, inputs = np.empty((len(self.values), len(cases)), np.float32), self.inputs
        for run in runs(len(cases), len(inputs)):
            values[:, run] = encode(problem.store.matrix(inputs, cases[run]), self.plain, self.encoders)
        return values


def prepare(
    problem: Problem, folds: list[Fold], bags: list[Fold], is_past_deadline: Callable[[], bool]
) -> dict[Fold, Prepared]:
    """Each fold chooses its features first, so that one pass can compute all that were chosen."""
    choices = share_cores(lambda fold, threads: choose(problem, fold.train, threads, is_past_deadline), folds)
    problem.store.add([node for choice in choices for node in choice.nodes(problem)])
    # A bag's unseen cases come from every period, and each may know the outcomes that had closed by its cutoff.
    everyone, shared = np.arange(len(problem.y)), {}
    for encoder, _ in problem.unasked if bags else ():
        if encoder.is_point_in_time and any(encoder is each for choice in choices for each, _ in choice.planned):
            shared[id(encoder)] = encoder.fit_transform(problem.encoder_data(problem.store, encoder.inputs, everyone))
    jobs = list(zip(folds, choices, strict=True))
    return dict(
        zip(
            folds,
            share_cores(lambda job, _: _build(problem, *job, shared if job[0] in bags else None), jobs),
            strict=True,
        )
    )


def _build(problem: Problem, fold: Fold, choice: Choice, shared: dict[int, tuple[Any, np.ndarray]] | None) -> Prepared:
    """A bag is given `shared`: encoders that are fitted already, with their values for all cases, by the planned id."""
    is_final, shared = shared is not None or len(fold.train) == len(problem.y), shared or {}
    store, kept, place, planned, ordered = problem.store, choice.kept, choice.place, choice.planned, choice.ordered
    held, odds = downsample(problem.y[fold.train], problem.most_held, problem.seed)
    train = fold.train[held]
    encoders = [encoder for encoder, _ in planned]
    encoders += [
        each for name in kept if store.nodes[name].is_categorical for each in _label_encoders(name, store[name][train])
    ]
    encoders = list({(encoder.type, *encoder.inputs, *encoder.outputs): encoder for encoder in encoders}.values())
    encoders += [encoder for encoder, _ in [*choice.binned, *ordered]]
    fitted: list[tuple[AnyEncoder, np.ndarray]] = []
    for each in encoders:
        if id(each) in shared:
            fitted.append((shared[id(each)][0], shared[id(each)][1][:, train]))
        elif source := next((pair for pair in fitted if pair[0].feeds([each])), None):
            data = problem.encoder_data(store, [], train)
            fitted.append(each.fit_transform(replace(data, matrix=source[0].beside(data.matrix, source[1]))))
        else:
            fitted.append(each.fit_transform(problem.encoder_data(store, each.inputs, train)))
    plain = [name for name in kept if not store.nodes[name].is_categorical]
    values = finite(np.concatenate([store.matrix(plain, train).values, *(out for _, out in fitted)], dtype=np.float32))
    if not (flat := len(values) - sum(len(nodes) for _, nodes in ordered)):
        raise DataError("no feature varies between the training cases; check that `ignore` and `ban` leave some")
    places, is_required = [place[name] for name in plain], [name in problem.forced for name in plain]
    for at, (encoder, out) in enumerate(fitted):
        if not isinstance(encoder, Binned | LatestRows):
            is_flags, name = isinstance(encoder, OneHot | Frequency), encoder.inputs[0]
            places += [
                5.0 if at < len(planned) else place[name] + is_flags * 3 * rank for rank in range(1, len(out) + 1)
            ]
            is_required += [at < len(problem.encoders) or name in problem.forced] * len(out)
    prepared = Prepared(
        train=train,
        valid=fold.valid,
        weight=choice.weight[train],
        bads=choice.bads,
        odds=odds,
        kept=kept,
        plain=plain,
        encoders=[encoder for encoder, _ in fitted],
        values=values,
        ranked=np.argsort(places, kind="stable"),
        required=np.flatnonzero(is_required),
        binned=np.arange(len(places), flat),
        dropped=choice.dropped,
    )
    prepared.unseen = prepared.encode(problem, fold.valid)
    for encoder, out in shared.values():
        matrix = encoder.beside(store.matrix([], fold.valid), out[:, fold.valid])
        fed = [(each, each.transform(matrix)) for each in prepared.encoders if encoder.feeds([each])]
        for each, own in [(encoder, matrix.values), *fed]:
            prepared.unseen[[prepared.columns.index(name) for name in each.outputs]] = own
    if problem.unlabelled:
        prepared.unlabelled = _unlabelled(problem, problem.unlabelled, prepared, is_final)
    return prepared


def _unlabelled(problem: Problem, store: Store, prepared: Prepared, is_final: bool) -> np.ndarray | None:
    """A later case's history can show how a validation case ended, so only the saved model takes later ones."""
    database = store.engine.database
    cases = np.arange(database.cases.height)
    if problem.targets.cutoff is not None and database.cutoffs is not None and not is_final:
        cases = cases[micros(database.cutoffs) <= problem.targets.cutoff[prepared.train].max()]
    if not len(cases):
        return None
    store.add([problem.store.nodes[name] for name in prepared.inputs])
    return encode(store.matrix(prepared.inputs, cases), prepared.plain, prepared.encoders)


def _label_encoders(name: str, codes: np.ndarray) -> list[AnyEncoder]:
    levels = len(np.unique(codes[:20_000]))
    if levels <= _FEW_LEVELS:
        return [OneHot(inputs=[name], most=_FEW_LEVELS + 2)]
    return [TargetEncoder(inputs=[name]), Frequency(inputs=[name]), OneHot(inputs=[name], most=4)]
