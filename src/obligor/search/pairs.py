"""Differences and ratios that beat both their parents on one fold's training cases."""

from itertools import combinations

import numpy as np

from obligor.features.plan import Aggregate, Combine, Field, Node
from obligor.features.profile import HistoryProfile
from obligor.search.problem import Problem
from obligor.search.selection import Screen, correlations, rank_rows

_CASE_COLUMNS, _TOP_FEATURES, _ROW_COLUMNS = 14, 12, 12
_CASE_PAIRS, _ROW_PAIRS = 16, 4
_MOST_ROWS = 12_000
_MARGIN = 1.0  # In standard errors of a correlation.


def _are_related(one: Node, other: Node) -> bool:
    return isinstance(one, Field) or isinstance(other, Field) or one.sources[0][0] == other.sources[0][0]


def best_pairs(nodes: list[Node], values: np.ndarray, y: np.ndarray, cases: int, most: int) -> list[Combine]:
    """By rank correlation with the target. `cases` is how many independent outcomes stand behind the rows."""
    if len(nodes) < 2 or not 0 < y.mean() < 1:
        return []
    alone = np.abs(correlations(rank_rows(values), y))
    with np.errstate(all="ignore"):
        size = np.array([np.median(np.abs(row[np.isfinite(row) & (row != 0)][:500].tolist() or [1])) for row in values])
        zeros, negative = (values == 0).mean(axis=1), (values < 0).mean(axis=1)
        is_one_signed = (negative < 0.1) | (negative > 0.9)
        tried = []
        for a, b in combinations(range(len(nodes)), 2):
            # Any two useful numbers make a better-looking pair. Only those in like units make one that means something.
            apart = max(size[a] / size[b], size[b] / size[a])
            if apart > 100 or not _are_related(nodes[a], nodes[b]):
                continue
            tried += [("minus", a, b)] if apart < 8 else []
            top, bottom = (a, b) if zeros[b] <= zeros[a] else (b, a)
            tried += [("ratio", top, bottom)] if is_one_signed[bottom] and zeros[bottom] < 0.3 else []
        if not tried:
            return []
        made = np.stack([values[a] - values[b] if op == "minus" else values[a] / values[b] for op, a, b in tried])
    made[np.isinf(made)] = np.nan
    ranks = rank_rows(made)
    parents = np.array([max(alone[a], alone[b]) for _, a, b in tried])
    lead = (np.abs(correlations(ranks, y)) - parents) * np.sqrt(cases)
    chosen: list[int] = []
    uses = np.zeros(len(nodes))
    for at in np.argsort(-lead, kind="stable"):
        if lead[at] < _MARGIN or len(chosen) == most:
            break
        _, a, b = tried[at]
        if max(uses[a], uses[b]) < 4 and not (chosen and np.abs(correlations(ranks[chosen], ranks[at])).max() > 0.9):
            chosen.append(at)
            uses[[a, b]] += 1
    return [Combine(op, (nodes[a], nodes[b])) for op, a, b in (tried[at] for at in chosen)]


def case_pairs(problem: Problem, screen: Screen) -> list[Node]:
    """Among the case's own amounts and the strongest features of any table."""
    row_of = {name: row for row, name in enumerate(screen.names)}
    usable = [
        node
        for node in (
            problem.store.nodes[name] for name in sorted(screen.names, key=lambda name: -screen.merit.get(name, 0))
        )
        if isinstance(node, Field | Aggregate) and not node.is_categorical and node.name not in problem.monotone
        if len(np.unique(screen.values[row_of[node.name], :500])) > 4
    ]
    own = [node for node in usable if isinstance(node, Field)][:_CASE_COLUMNS]
    nodes: list[Node] = [*own, *[node for node in usable if node not in own][:_TOP_FEATURES]]
    every = slice(None, None, 1 + len(screen.y) // _MOST_ROWS)
    y = screen.y[every]
    return list(
        best_pairs(nodes, screen.values[[row_of[node.name] for node in nodes]][:, every], y, len(y), _CASE_PAIRS)
    )


def row_pairs(problem: Problem, history: HistoryProfile, train: np.ndarray, merit: dict[str, float]) -> list[Node]:
    """Within a history's rows, each row taking its case's label."""
    worth: dict[tuple[str, str], float] = {}
    for name, value in merit.items():
        source = problem.store.nodes[name].sources[0]
        worth[source] = worth.get(source, 0) + value
    columns = sorted((c for c in history.numbers if c.distinct > 4), key=lambda c: -worth.get(c.field.sources[0], 0))[
        :_ROW_COLUMNS
    ]
    assert history.rows.case is not None
    rows = np.flatnonzero(np.isin(history.rows.case, train))
    if len(columns) < 2 or not len(rows):
        return []
    values = np.stack([column.values[rows] for column in columns]).astype(np.float32)
    # Simultaneous rows lie in the file's order, so they are sorted before every n-th is taken.
    order = np.lexsort((*values[:3], history.rows.case[rows]))[:: 1 + len(rows) // (2 * _MOST_ROWS)]
    cases = history.rows.case[rows[order]]
    pairs = best_pairs(
        [c.field for c in columns], values[:, order], problem.y[cases], len(np.unique(cases)), _ROW_PAIRS
    )
    wanted = [
        ("mean", history.recent),
        *((stat, history.whole) for stat in ("mean", "max", "min", *["last"] * history.is_ordered)),
    ]
    return [
        Aggregate(history.table, pair, stat=stat, window=window)
        for pair in pairs
        for stat, window in dict.fromkeys(wanted)
    ]
