"""The features that a scorecard may choose from, each to be binned."""

from obligor.encoders.bins import Binned
from obligor.encoders.declared import Planned
from obligor.errors import SpecError
from obligor.features.declared import find_features
from obligor.features.plan import Field, Node, Probe
from obligor.search.problem import Problem
from obligor.tables.text import label

_OFFERED = 36


def characteristics(problem: Problem, ranked: list[str]) -> list[Planned]:
    """Those binned by hand come first."""
    nodes = problem.store.nodes
    by_hand = {
        find_features([name], nodes, "scorecard.bins")[0]: bins for name, bins in problem.spec.scorecard.bins.items()
    }
    flags: dict[Node, list[Probe]] = {}
    for node in (nodes[name] for name in problem.candidates):
        if isinstance(node, Probe) and node.test == "is" and not node.of.is_categorical:
            flags.setdefault(node.of, []).append(node)
    # A flag is a bin of its own field, not a characteristic.
    offered = [
        node.of if isinstance(node, Probe) and node.of in flags else node for node in map(nodes.__getitem__, ranked)
    ]
    planned: list[Planned] = []
    for node in list(dict.fromkeys([*by_hand, *offered]))[: _OFFERED + len(by_hand)]:
        own = flags.get(node, []) if isinstance(node, Field) else []
        binned = Binned(
            inputs=[node.name, *(flag.name for flag in own)],
            sentinels=[float(flag.value) for flag in own],
            direction=problem.monotone.get(node.name, 0),
            is_by_hand=node in by_hand,
        )
        if node in by_hand:
            bins = by_hand[node]
            if any(isinstance(each, list) != node.is_categorical for each in bins):
                wanted = (
                    'lists of categories, such as [["a", "b"], ["c"]]'
                    if node.is_categorical
                    else "edges, such as [10, 20]"
                )
                raise SpecError(f"scorecard.bins: {node.name} takes {wanted}")
            binned.groups = (
                [list(map(label, each)) for each in bins if isinstance(each, list)] if node.is_categorical else None
            )
            binned.edges = (
                None if node.is_categorical else sorted({each for each in bins if not isinstance(each, list)})
            )
        planned.append((binned, [node, *own]))
    return planned
