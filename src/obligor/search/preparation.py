"""Turn one fold's training cases into learners' inputs. All that reads the target here reads only theirs."""

import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from obligor.encoders import AnyEncoder
from obligor.encoders.bins import Binned
from obligor.encoders.categories import OneHot, TargetEncoder
from obligor.encoders.groups import Frequency
from obligor.encoders.sequences import LatestRows
from obligor.errors import DataError
from obligor.execution.threads import share_cores
from obligor.model.blend import encode, finite
from obligor.search.choice import Choice, choose
from obligor.search.problem import Problem, Store, downsample, runs
from obligor.tables.table import micros

_FEW_LEVELS = 6


@dataclass
class Prepared:
    train: np.ndarray
    weight: np.ndarray
    odds: float
    """How far leaving out cases, to stay within memory, raised the odds of bad."""
    plain: list[str]
    encoders: list[AnyEncoder]
    values: np.ndarray
    """For the training cases: one row for each of `columns`."""
    ranked: np.ndarray
    """The rows of `values`, strongest first."""
    required: np.ndarray
    """The rows that every member must take."""
    binned: np.ndarray
    """The rows of weights of evidence, which only a scorecard takes."""
    dropped: dict[str, str]
    unlabelled: np.ndarray | None = None
    """Like `values`, for cases with no outcome."""
    seconds: float = 0.0

    @property
    def columns(self) -> list[str]:
        return [*self.plain, *(name for encoder in self.encoders for name in encoder.outputs)]

    @property
    def inputs(self) -> list[str]:
        return list(dict.fromkeys([*self.plain, *(name for encoder in self.encoders for name in encoder.inputs)]))

    @property
    def sequences(self) -> tuple[tuple[int, int], ...]:
        """The rows and width of each sequence. `values` ends with them, and only sequence learners take them."""
        return tuple(encoder.shape for encoder in self.encoders if isinstance(encoder, LatestRows))

    def encode(self, problem: Problem, cases: np.ndarray) -> np.ndarray:
        values, inputs = np.empty((len(self.values), len(cases)), np.float32), self.inputs
        for run in runs(len(cases), len(inputs)):
            values[:, run] = encode(problem.store.matrix(inputs, cases[run]), self.plain, self.encoders)
        return values


def prepare(
    problem: Problem, trains: list[np.ndarray], is_past_deadline: Callable[[], bool] = lambda: False
) -> list[Prepared]:
    """Each set of training cases chooses its features first, so that one pass can compute all that were chosen."""

    def timed_choice(train: np.ndarray, threads: int) -> tuple[Choice, float]:
        started = time.perf_counter()
        return choose(problem, train, threads, is_past_deadline), time.perf_counter() - started

    choices, choosing = zip(*share_cores(timed_choice, trains), strict=True)
    started = time.perf_counter()
    problem.store.add([node for choice in choices for node in choice.nodes(problem)])
    computing = time.perf_counter() - started

    def timed_build(at: int, _: int) -> Prepared:
        started, prepared = time.perf_counter(), _build(problem, trains[at], choices[at])
        prepared.seconds = choosing[at] + computing / 2 + time.perf_counter() - started
        return prepared

    return share_cores(timed_build, range(len(trains)))


def _build(problem: Problem, train: np.ndarray, choice: Choice) -> Prepared:
    store, kept, place, planned, ordered = problem.store, choice.kept, choice.place, choice.planned, choice.ordered
    held, odds = downsample(problem.y[train], problem.most_held, problem.seed)
    train = train[held]
    encoders = [encoder for encoder, _ in planned]
    encoders += [
        each for name in kept if store.nodes[name].is_categorical for each in _label_encoders(name, store[name][train])
    ]
    encoders = list({(encoder.type, *encoder.inputs, *encoder.outputs): encoder for encoder in encoders}.values())
    encoders += [encoder for encoder, _ in [*choice.binned, *ordered]]
    fitted = [encoder.fit_transform(problem.lesson(store, encoder.inputs, train)) for encoder in encoders]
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
        weight=choice.weight[train],
        odds=odds,
        plain=plain,
        encoders=[encoder for encoder, _ in fitted],
        values=values,
        ranked=np.argsort(places, kind="stable"),
        required=np.flatnonzero(is_required),
        binned=np.arange(len(places), flat),
        dropped=choice.dropped,
    )
    if problem.unlabelled:
        prepared.unlabelled = _unlabelled(problem, problem.unlabelled, prepared)
    return prepared


def _unlabelled(problem: Problem, store: Store, prepared: Prepared) -> np.ndarray | None:
    """A later case's history can show how a validation case ended, so only a fit on all cases takes later ones."""
    database = store.engine.database
    cases = np.arange(database.cases.height)
    if problem.people.cutoff is not None and database.cutoffs is not None and len(prepared.train) < len(problem.y):
        cases = cases[micros(database.cutoffs) <= problem.people.cutoff[prepared.train].max()]
    if not len(cases):
        return None
    store.add([problem.store.nodes[name] for name in prepared.inputs])
    return encode(store.matrix(prepared.inputs, cases), prepared.plain, prepared.encoders)


def _label_encoders(name: str, codes: np.ndarray) -> list[AnyEncoder]:
    levels = len(np.unique(codes[:20_000]))
    if levels <= _FEW_LEVELS:
        return [OneHot(inputs=[name], most=_FEW_LEVELS + 2)]
    return [TargetEncoder(inputs=[name]), Frequency(inputs=[name]), OneHot(inputs=[name], most=4)]
