"""Differences and ratios that mean something, and that beat both their parents on one fold's training cases."""

from collections.abc import Mapping
from itertools import combinations, islice

import numpy as np

from obligor.features.plan import Aggregate, Combine, Field, Node
from obligor.features.profile import HistoryProfile
from obligor.features.units import Unit, unit_of, unit_of_column
from obligor.search.problem import Problem
from obligor.search.selection import Screen, correlations, rank_rows

_CASE_COLUMNS, _TOP_FEATURES, _ROW_COLUMNS = 14, 12, 12
_CASE_PAIRS, _ROW_PAIRS = 16, 4
_MOST_ROWS = 12_000
_TOGETHER = 0.25  # The rank correlation from which two numbers of one kind count as like things.
_MARGIN = 1.0  # In standard errors of a correlation.


def _meaningful(top: Node, bottom: Node, units: Mapping[Node, Unit], go_together: bool, can_share: bool) -> set[str]:
    """Any two useful numbers make a better-looking pair. Only some make one that a lender could put in a letter.

    `can_share` is whether `bottom` has few values and every case has some, like a term or the people in a household.
    """
    unit, under = units[top], units[bottom]
    stat, stat_under = (node.stat if isinstance(node, Aggregate) else None for node in (top, bottom))
    is_one_table, is_one_column = top.sources[0][0] == bottom.sources[0][0], top.sources[0] == bottom.sources[0]
    if is_one_column and unit != "days" and (stat == "sum") != (stat_under == "sum"):
        return set()
    if unit == under == "amount" and (is_one_table or not (stat and stat_under)):
        return {"ratio", "minus"} if go_together else {"ratio"}
    if not is_one_table and (stat or stat_under):
        return set()
    if unit != under:
        is_rate = stat in ("sum", "count") and stat_under == "since_first"
        is_shared_out = unit == "amount" and under in ("days", "count") and can_share and not (stat or stat_under)
        return {"ratio"} if is_rate or is_shared_out else set()
    # The values cannot tell whether two counts or scores measure like things, except by going together.
    if unit == "days" or go_together or is_one_column:
        return {"minus"} if unit in ("score", "share") else {"minus", "ratio"}
    return set()


def best_pairs(units: Mapping[Node, Unit], values: np.ndarray, y: np.ndarray, cases: int, most: int) -> list[Combine]:
    """By rank correlation with the target. `cases` is how many independent outcomes stand behind the rows."""
    if len(nodes := list(units)) < 2 or not 0 < y.mean() < 1:
        return []
    alone = np.abs(correlations(ranked := rank_rows(values), y))
    with np.errstate(all="ignore"):
        size = np.array([np.median(np.abs(row[np.isfinite(row) & (row != 0)][:500].tolist() or [1])) for row in values])
        zeros, negative = (values == 0).mean(axis=1), (values < 0).mean(axis=1)
        is_one_signed = (negative < 0.1) | (negative > 0.9)
        tried = []
        together = np.corrcoef(ranked) >= _TOGETHER
        can_share = [np.mean(row > 0) > 0.98 and len(np.unique(row[:500])) <= 12 for row in values]
        for a, b in combinations(range(len(nodes)), 2):
            apart, is_alike = max(size[a] / size[b], size[b] / size[a]), units[nodes[a]] == units[nodes[b]]
            for top, bottom in [(a, b) if zeros[b] <= zeros[a] else (b, a)] if is_alike else [(a, b), (b, a)]:
                ops = _meaningful(nodes[top], nodes[bottom], units, together[a, b], can_share[bottom])
                can_divide = is_one_signed[bottom] and zeros[bottom] < 0.3 and (apart <= 100 or not is_alike)
                tried += [("minus", a, b)] if "minus" in ops and apart < 8 else []
                tried += [("ratio", top, bottom)] if "ratio" in ops and can_divide else []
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
    in_rows = {column.field: column.unit for history in problem.histories for column in history.numbers}

    def of_column(column: Field) -> Unit:
        if column.name in row_of:
            return unit_of_column(column, screen.values[row_of[column.name], :_MOST_ROWS])
        return in_rows.get(column, "other")

    usable = [
        node
        for node in (
            problem.store.nodes[name] for name in sorted(screen.names, key=lambda name: -screen.merit.get(name, 0))
        )
        if isinstance(node, Field | Aggregate) and not node.is_categorical and node.name not in problem.monotone
        if len(np.unique(screen.values[row_of[node.name], :500])) > 4
    ]
    own = [node for node in usable if isinstance(node, Field)][:_CASE_COLUMNS]
    others = (node for node in usable if node not in own and unit_of(node, of_column))
    units: dict[Node, Unit] = {
        node: unit_of(node, of_column) or "other" for node in [*own, *islice(others, _TOP_FEATURES)]
    }
    every = slice(None, None, 1 + len(screen.y) // _MOST_ROWS)
    y = screen.y[every]
    return list(
        best_pairs(units, screen.values[[row_of[node.name] for node in units]][:, every], y, len(y), _CASE_PAIRS)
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
        {c.field: c.unit for c in columns}, values[:, order], problem.y[cases], len(np.unique(cases)), _ROW_PAIRS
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
