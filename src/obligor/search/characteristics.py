"""The features that a scorecard may choose from, each to be binned, and why one that was asked for is not in it."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from obligor.cases.entities import codes_of
from obligor.encoders import AnyEncoder
from obligor.encoders.base import EncoderData
from obligor.encoders.bins import Binned, as_edge
from obligor.encoders.declared import Planned
from obligor.errors import SpecError
from obligor.features.declared import find_features
from obligor.features.plan import Field, Node, Probe
from obligor.features.proposal import is_banned
from obligor.learners.tables import Classes
from obligor.model.blend import Blend
from obligor.model.scorecard import Scorecard
from obligor.search.problem import Problem
from obligor.sources.frames import matches
from obligor.spec import CASES
from obligor.tables.parsing import ColumnParser
from obligor.tables.text import label
from obligor.validation.targets import downsample

_OFFERED, _OFFERED_FINE = 36, 80


def characteristics(problem: Problem, ranked: list[str], fitted: list[AnyEncoder], *, is_fine: bool) -> list[Planned]:
    """Those that must enter come first: the ones binned by hand, and the forced ones.

    A glass box's are fine. Of the `fitted` features, it may also take the outcomes of an applicant's earlier cases.
    """
    made = {node.name: node for each in fitted if each.is_point_in_time and is_fine for node in each.nodes}
    nodes, spec, layout, ranked = problem.store.nodes | made, problem.spec, problem.layout, [*made, *ranked]
    given, where = (layout.bins, "--bins") if layout else (spec.scorecard.bins, "scorecard.bins")
    by_hand = {node: bins for name, bins in given.items() for node in find_features([name], nodes, where)}
    required = dict.fromkeys([*by_hand, *map(_whole, () if layout else _forced(problem))])
    offered = dict.fromkeys(_whole(nodes[name]) for name in ranked if not layout)
    others = [node for node in offered if node not in required]
    most = max(_OFFERED_FINE, 2 * spec.model.gam_size) if is_fine else max(_OFFERED, 2 * spec.scorecard.size)
    others = [*others[:most], *(node for node in others[most:] if _is_derived(problem, node))]
    planned: list[Planned] = []
    is_tally = _is_tally(problem)
    for node in [*required, *others]:
        flags = [] if node.name in made else _flags(problem, node)
        binned = Binned(
            inputs=[node.name, *(flag.name for flag in flags)],
            sentinels=[float(flag.value) for flag in flags],
            direction=problem.monotone.get(node.name, int(node.name in made)),
            is_required=node in required,
            is_tally=is_tally,
            is_fine=is_fine,
            **(_by_hand(node, by_hand[node]) if node in by_hand else {}),
        )
        planned.append((binned, [] if node.name in made else [node, *flags]))
    return planned


def card_settings(problem: Problem, binned: list[Binned], rows: int) -> dict[str, Any]:
    """What a learner must know of these bins, which were fitted on that many rows."""
    worth = [each.worth * sum(each.cases) / rows for each in binned]
    settings: dict[str, Any] = {"required": sum(each.is_required for each in binned)}
    if not binned[0].is_fine:
        return settings | {"worth": worth, "freedom": [each.freedom for each in binned]}
    if problem.layout:
        names = [each.inputs[0] for each in binned]
        settings["pairs"] = [tuple(map(names.index, pair)) for pair in problem.layout.pairs]
    return settings | {"classes": list(map(_classes, binned)), "tally": worth[0] if binned[0].is_tally else 1}


def _classes(bins: Binned) -> Classes:
    support = np.array(bins.cases) / bins.least
    if bins.groups is not None:  # All other labels, which include those never seen.
        support[bins.ordinary] = 0
    return Classes(
        support, bins.is_neutral, bins.ordinary, bool(bins.ranges), bins.direction, bins.is_by_hand, bins.is_significant
    )


def card_of(problem: Problem, blend: Blend, learned: np.ndarray) -> Scorecard:
    """From a blend of one scorecard or one glass box, and the cases that it learned from."""
    cases = learned[downsample(problem.y[learned], problem.most_held, problem.seed)[0]]
    train = as_known_then(problem, blend.inputs, blend.bags[0].encoders, learned, cases)
    return Scorecard.of(blend, problem.spec.points, train)


def as_known_then(
    problem: Problem, names: list[str], encoders: list[AnyEncoder], among: np.ndarray, cases: np.ndarray
) -> EncoderData:
    """These features of some of the cases `among` which earlier outcomes are found, and those outcomes.

    A fitted encoder would show each of its training cases its own.
    """
    data, among = problem.encoder_data(problem.store, names, cases), np.sort(among)
    for each in (each for each in encoders if each.feeds(encoders)):
        values = each.fit_transform(problem.encoder_data(problem.store, each.inputs, among))[1]
        data.matrix = each.beside(data.matrix, values[:, np.searchsorted(among, cases)])
    return data


def _whole(node: Node) -> Node:
    """A special code is a bin of its own field, not a characteristic."""
    return node.of if isinstance(node, Probe) and node.test == "is" and not node.of.is_categorical else node


def _flags(problem: Problem, node: Node) -> list[Probe]:
    """One for each special code. A declared one that no case has is a bin too, or it would score as a blank."""
    if not isinstance(node, Field) or node.holds != "number":
        return []
    codes = {*node.sentinels, *ColumnParser(node.table, problem.spec.blocks[node.table]).sentinels(node.column)}
    proposed = (problem.store.nodes[name] for name in problem.candidates)
    codes |= {float(each.value) for each in proposed if isinstance(each, Probe) and each != node == _whole(each)}
    return [flag for code in sorted(codes) if not is_banned(flag := Probe(node, "is", code), problem.spec)]


def _by_hand(node: Node, bins: list[float] | list[list[str]]) -> dict[str, Any]:
    groups, edges = [each for each in bins if isinstance(each, list)], [e for e in bins if not isinstance(e, list)]
    if not node.is_categorical:
        if groups or not (np.abs(edges) < 1e38).all():
            raise SpecError(f"scorecard.bins: {node.name} takes finite edges, such as [10, 20]")
        return {"is_by_hand": True, "edges": sorted(set(map(as_edge, edges)))}
    if edges:
        raise SpecError(f'scorecard.bins: {node.name} takes lists of categories, such as [["a", "b"], ["c"]]')
    groups = [list(dict.fromkeys(map(label, group))) for group in groups if group]
    if twice := [name for name, count in Counter(name for group in groups for name in group).items() if count > 1]:
        raise SpecError(f"scorecard.bins: {node.name} has {twice[0]!r} in two bins; keep it in one")
    return {"is_by_hand": True, "groups": groups}


def _is_tally(problem: Problem) -> bool:
    """Whether the cases are a table of counts: whole weights, and one row each for the bads and goods of a cell."""
    if problem.spec.cases.weight is None or (problem.targets.weight % 1).any():
        return False
    cases, time = problem.store.engine.database.cases, problem.spec.cases.time
    columns = [each for name, each in cases.columns.items() if cases.schema.columns[name].is_feature or name == time]
    cells = codes_of(columns) if columns else np.arange(cases.height)
    return bool(cells.max() < 0.9 * len(cells) and len(np.unique(2 * cells + problem.y)) > 0.99 * len(cells))


def _forced(problem: Problem) -> Iterator[Node]:
    """Retraining keeps an earlier model's features through selection, but only the spec forces one into a card."""
    patterns = [f"{prefix}{name}" for name in problem.spec.features.force for prefix in ("", f"{CASES}.")]
    for name in problem.candidates:
        if name in problem.forced and (matches(name, patterns) or name.removesuffix(".age") in patterns):
            yield problem.store.nodes[name]


def _derived_columns(problem: Problem) -> list[tuple[str, str]]:
    schema = problem.store.engine.database.schema
    columns = [(table, name) for table, block in problem.spec.blocks.items() for name in block.derive]
    return [(t, name) for t, name in columns if (column := schema.tables[t].columns.get(name)) and column.is_feature]


def _is_derived(problem: Problem, node: Node) -> bool:
    return node.name in problem.spec.features.combine or (
        isinstance(node, Field) and node.column in problem.spec.blocks[node.table].derive
    )


def vanished(problem: Problem, card: Scorecard, forced: list[Node], dropped: Mapping[str, str]) -> dict[str, str]:
    """Why each forced, derived or hand-binned feature earns no points. `dropped` are selection's reasons."""
    made = {node.name: node for each in card.fitted for node in each.nodes}
    nodes, reasons = problem.store.nodes | made, {**dropped, **card.left_out}
    scoring = [nodes[each.bins.inputs[0]] for each in card.characteristics if each.bins.inputs[0] not in card.left_out]
    named = [each.bins.inputs[0] for each in card.characteristics if each.bins.is_by_hand]
    named += [*(_whole(node).name for node in forced), *problem.spec.features.combine]
    forms = {name: [name] * (name in nodes) for name in named if name not in {node.name for node in scoring}}
    for source in _derived_columns(problem):
        if not any(source in node.sources for node in scoring):
            own = [name for name in problem.candidates if source in nodes[name].sources]
            forms.setdefault(".".join(source), sorted(own, key=lambda name: name not in card.left_out))
    otherwise = "it is not in the edited table" if problem.layout else "not among the strongest, which alone are binned"
    return {
        name: reasons.get(own[0], otherwise)
        if own
        else "it is constant, banned, like an id, or built on a feature under `monotone`, so it was not a candidate"
        for name, own in forms.items()
    }
