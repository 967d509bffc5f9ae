"""Choose one fold's features and encoders, from a sample of its training cases and their targets alone."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from obligor.encoders.categories import TargetEncoder
from obligor.encoders.declared import Planned, row_model
from obligor.encoders.groups import ZScore
from obligor.encoders.models import Neighbours
from obligor.features.plan import Field, Node, Probe
from obligor.features.proposal import is_banned
from obligor.learners import named_learners
from obligor.model.blend import finite
from obligor.search.characteristics import characteristics
from obligor.search.cluster_weights import cluster_weights
from obligor.search.pairs import case_pairs, row_pairs
from obligor.search.problem import Problem
from obligor.search.selection import STEPS, Screen
from obligor.search.sequences import sequences
from obligor.validation.targets import downsample


@dataclass
class Choice:
    weight: np.ndarray
    """For every case."""
    bads: int
    """The training cases of the rarer class, counting those that share their fate as fewer."""
    kept: list[str]
    place: dict[str, float]
    """Each kept feature's rank, strongest first."""
    planned: list[Planned]
    """The declared encoders, then the proposed ones."""
    binned: list[Planned]
    ordered: list[Planned]
    dropped: dict[str, str]

    def nodes(self, problem: Problem) -> list[Node]:
        encoded = [node for _, nodes in [*self.planned, *self.binned, *self.ordered] for node in nodes]
        return [*(problem.store.nodes[name] for name in self.kept), *encoded]


def choose(problem: Problem, train: np.ndarray, threads: int, is_past_deadline: Callable[[], bool]) -> Choice:
    clustered = cluster_weights(problem, train)
    weight, bads = problem.fit_weight * clustered, round(min(np.bincount(problem.y[train], clustered[train])))
    screen = _screen(problem, train, weight, bads, threads, is_past_deadline)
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
    binned = [
        each
        for learner in named_learners(problem.spec)
        if learner.is_card
        for each in characteristics(problem, kept, [each for each, _ in planned], is_fine=learner.view == "classes")
    ]
    return Choice(weight, bads, kept, place, planned, binned, ordered, dropped)


def _screen(
    problem: Problem,
    train: np.ndarray,
    weight: np.ndarray,
    bads: int,
    threads: int,
    is_past_deadline: Callable[[], bool],
) -> Screen:
    most = min(problem.most_rows, max(2500, problem.screen_cells // len(problem.candidates)))
    store = problem.screening
    train = train if store.cases is None else train[np.isin(train, store.cases)]
    cases = train[downsample(problem.y[train], most, problem.seed)[0]]
    taught = problem.encoder_data(store, problem.candidates, cases)
    values = finite(taught.matrix.values)
    for row, node in enumerate(taught.matrix.nodes):
        if (
            node.is_categorical
            and len(taught.matrix.levels[node.name]) > 2
            and np.ptp(np.nan_to_num(values[row], nan=-1))
        ):
            values[row] = TargetEncoder(inputs=[node.name]).fit_transform(
                problem.encoder_data(store, [node.name], cases)
            )[1][0]
    targets = replace(taught.targets, weight=weight[cases] / weight[cases].mean())
    return Screen(
        problem.candidates,
        values,
        targets,
        taught.part,
        min(problem.most_features, 60 + bads // 3),  # Few bads cannot tell many features apart.
        problem.metric,
        problem.seed,
        threads,
        is_past_deadline,
    )


def _pairs(problem: Problem, screen: Screen, train: np.ndarray) -> list[str]:
    nodes = case_pairs(problem, screen)
    nodes += [node for history in problem.histories for node in row_pairs(problem, history, train, screen.merit)]
    nodes = [node for node in nodes if not is_banned(node, problem.spec) and node.name not in problem.candidates]
    problem.store.declare(nodes)
    return [node.name for node in nodes]


def _proposed_encoders(problem: Problem, kept: list[str], screen: Screen) -> list[Planned]:
    nodes = [problem.store.nodes[name] for name in kept if name not in problem.monotone]
    coarse = {name for name, row in zip(screen.names, screen.values, strict=True) if len(np.unique(row[:500])) <= 10}
    numbers = [node for node in nodes[:60] if not node.is_categorical and node.name not in coarse]
    planned = list(problem.unasked)
    if "neighbours" in problem.families and len(numbers) > 1:
        k = int(np.clip(20 / max(problem.y.mean(), 0.04), 5, len(screen.y) // 10 + 5))
        planned.append((Neighbours(inputs=[node.name for node in numbers[:4]], k=k), numbers[:4]))
    if "groups" in problem.families:
        labels = [node for node in nodes if node.is_categorical and isinstance(node, Field)][:2]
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
