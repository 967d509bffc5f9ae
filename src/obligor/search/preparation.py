"""Turn one fold's training cases into learners' inputs. All that reads the target here reads only theirs."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from obligor.encoders import AnyEncoder
from obligor.encoders.base import Lesson
from obligor.encoders.bins import Binned
from obligor.encoders.categories import OneHot, Response
from obligor.encoders.declared import Planned, row_model
from obligor.encoders.groups import Frequency, ZScore
from obligor.encoders.models import Neighbours
from obligor.encoders.sequences import LatestRows
from obligor.errors import DataError
from obligor.features.plan import Field, Node, Probe
from obligor.features.proposal import is_banned
from obligor.model.blend import encode, finite
from obligor.search.characteristics import characteristics
from obligor.search.crowding import crowd_weights
from obligor.search.pairs import case_pairs, row_pairs
from obligor.search.problem import Problem, Store, thin
from obligor.search.selection import STEPS, Screen
from obligor.search.sequences import sequences
from obligor.tables.table import micros
from obligor.validation.metrics import Outcomes

_INNER_FOLDS = 5
_FEW_LEVELS = 6
_SCREEN_CELLS = 8_000_000


@dataclass
class Prepared:
    train: np.ndarray
    weight: np.ndarray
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
        return encode(problem.store.matrix(self.inputs, cases), self.plain, self.encoders)


def prepare(problem: Problem, train: np.ndarray, threads: int, is_late: Callable[[], bool] = lambda: False) -> Prepared:
    store = problem.store
    part = np.random.default_rng(problem.seed).integers(_INNER_FOLDS, size=len(problem.y))[problem.people.together]

    def lesson(names: list[str], cases: np.ndarray) -> Lesson:
        times = (None if each is None else each[cases] for each in (problem.people.cutoff, problem.people.matures))
        return Lesson(store.matrix(names, cases), problem.y[cases], part[cases], problem.seed, *times)

    weight = problem.fit_weight * crowd_weights(problem, train)
    screen = _screen(problem, train, weight, lesson, threads, is_late)
    dropped: dict[str, str] = {}
    for step in problem.steps:
        drops = {name: why for name, why in STEPS[step](screen).items() if name not in problem.forced}
        if len(drops) < len(screen.names):
            screen, dropped = screen.without(drops), dropped | drops
    merit = screen.merit
    kept = sorted(screen.names, key=lambda name: -merit.get(name, 0))
    found = _pairs(problem, screen, train) if "pairs" in problem.families else []
    # A pair has earned a place among the leading features, so every view takes it.
    place = {name: float(at) for at, name in enumerate(kept)} | {name: 10 + at for at, name in enumerate(found)}
    kept = sorted(place, key=lambda name: (name not in problem.forced, place[name]))
    planned = [*problem.encoders, *_proposed_encoders(problem, kept, screen)]
    ordered = sequences(problem)
    if cap := problem.spec.features.cap:
        kept, planned, capped = _capped(problem, kept, planned, ordered, cap)
        dropped |= capped
    store.add([node for _, nodes in [*planned, *ordered] for node in nodes])
    encoders = [encoder for encoder, _ in planned]
    encoders += [
        each for name in kept if store.nodes[name].is_label for each in _label_encoders(name, store[name][train])
    ]
    encoders = list({(encoder.type, *encoder.inputs, *encoder.outputs): encoder for encoder in encoders}.values())
    if "scorecard" in (problem.spec.model.learners or []):
        encoders += [encoder for encoder, _ in characteristics(problem, kept)]
    encoders += [encoder for encoder, _ in ordered]
    fitted = [encoder.fit_transform(lesson(encoder.inputs, train)) for encoder in encoders]
    plain = [name for name in kept if not store.nodes[name].is_label]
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
        weight=weight[train],
        plain=plain,
        encoders=[encoder for encoder, _ in fitted],
        values=values,
        ranked=np.argsort(places, kind="stable"),
        required=np.flatnonzero(is_required),
        binned=np.arange(len(places), flat),
        dropped=dropped,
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


def _screen(
    problem: Problem,
    train: np.ndarray,
    weight: np.ndarray,
    lesson: Callable[[list[str], np.ndarray], Lesson],
    threads: int,
    is_late: Callable[[], bool],
) -> Screen:
    most = min(problem.most_rows, max(5000, _SCREEN_CELLS * problem.most_rows // 30_000 // len(problem.candidates)))
    cases = train[thin(problem.y[train], most, problem.seed)[0]]
    taught = lesson(problem.candidates, cases)
    values = finite(taught.matrix.values)
    for row, node in enumerate(taught.matrix.nodes):
        if node.is_label and len(taught.matrix.levels[node.name]) > 2 and np.ptp(np.nan_to_num(values[row], nan=-1)):
            values[row] = Response(inputs=[node.name]).fit_transform(lesson([node.name], cases))[1][0]
    outcomes = Outcomes(taught.y, weight[cases] / weight[cases].mean(), problem.outcomes.period[cases])
    cutoff = None if problem.people.cutoff is None else problem.people.cutoff[cases]
    return Screen(
        problem.candidates,
        values,
        outcomes,
        taught.part,
        cutoff,
        problem.most_features,
        problem.metric,
        problem.seed,
        threads,
        is_late,
    )


def _pairs(problem: Problem, screen: Screen, train: np.ndarray) -> list[str]:
    nodes = case_pairs(problem, screen)
    nodes += [node for history in problem.histories for node in row_pairs(problem, history, train, screen.merit)]
    nodes = [node for node in nodes if not is_banned(node, problem.spec) and node.name not in problem.candidates]
    problem.store.add(nodes)
    return [node.name for node in nodes]


def _label_encoders(name: str, codes: np.ndarray) -> list[AnyEncoder]:
    levels = len(np.unique(codes[:20_000]))
    if levels <= _FEW_LEVELS:
        return [OneHot(inputs=[name], most=_FEW_LEVELS + 2)]
    return [Response(inputs=[name]), Frequency(inputs=[name]), OneHot(inputs=[name], most=4)]


def _proposed_encoders(problem: Problem, kept: list[str], screen: Screen) -> list[Planned]:
    nodes = [problem.store.nodes[name] for name in kept if name not in problem.monotone]
    numbers = [node for node in nodes[:60] if not node.is_label and len(np.unique(problem.store[node.name][:500])) > 10]
    planned = list(problem.unasked)
    if "neighbours" in problem.families and len(numbers) > 1:
        k = int(np.clip(20 / max(problem.y.mean(), 0.04), 5, len(screen.y) // 10 + 5))
        planned.append((Neighbours(inputs=[node.name for node in numbers[:4]], k=k), numbers[:4]))
    if "groups" in problem.families:
        labels = [node for node in nodes if node.is_label and isinstance(node, Field)][:2]
        planned += [(ZScore(inputs=[n.name, label.name]), [n, label]) for n in numbers[:4] for label in labels]
    if "row_model" in problem.families:
        for history in problem.histories:
            columns: list[Node] = [column.field for column in history.numbers[:30]]
            columns += [
                Probe(c.field, "is", v) for c in history.labels if c.distinct < 50 for v in c.frequent(4, 0.005)
            ][:12]
            columns = [column for column in columns if not is_banned(column, problem.spec)]
            if history.is_dated and columns:
                planned.append(row_model(history.table, columns, int(np.clip(history.typical_rows, 2, 12))))
    return planned


def _capped(
    problem: Problem, kept: list[str], planned: list[Planned], ordered: list[Planned], cap: int
) -> tuple[list[str], list[Planned], dict[str, str]]:
    """Forced features, declared encoders and sequences first, then the strongest features."""
    planned = planned[: len(problem.encoders)]
    used = {*problem.forced, *(node.name for _, nodes in [*planned, *ordered] for node in nodes)}
    for name in kept:
        used |= {name} if len(used) < cap else set()
    return (
        [name for name in kept if name in used],
        planned,
        {name: f"over the cap of {cap}" for name in kept if name not in used},
    )
