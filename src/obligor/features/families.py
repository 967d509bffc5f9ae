"""The families of features that are proposed unasked.

A family yields (tier, feature). When the budget is short, lower tiers go in first.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import combinations, product

from obligor.features.plan import Aggregate, Combine, Node, Pick, Probe, Same
from obligor.features.profile import HistoryProfile, Profile, looks_like_id, profile_history, scale_of
from obligor.spec import CASES

Proposals = Iterator[tuple[int, Node]]


@dataclass
class Family:
    about: str
    is_default: bool = True
    for_cases: Callable[[Profile], Proposals] | None = None
    for_history: Callable[[HistoryProfile], Proposals] | None = None


def _aggregates(history: HistoryProfile, of: Node | None, stats: str, windows: list[str], *subset: Node) -> list[Node]:
    return [Aggregate(history.table, of, subset, stat=stat, window=w) for stat, w in product(stats.split(), windows)]


def _at(tier: int, nodes: list[Node]) -> Proposals:
    return ((tier, node) for node in nodes)


def _indicators(history: HistoryProfile, most: int, least_share: float) -> list[Probe]:
    few = [column for column in history.labels if column.distinct <= 200]
    return [Probe(column.field, "is", value) for column in few for value in column.frequent(most, least_share)]


def _flags(profile: Profile) -> list[Probe]:
    return [Probe(column.field, "is", value) for column in profile.numbers for value in column.flags]


def columns(cases: Profile) -> Proposals:
    yield from _at(0, [column.field for column in [*cases.numbers, *cases.labels] if column.varies])
    yield from _at(0, [*_flags(cases)])


def aggregates(history: HistoryProfile) -> Proposals:
    whole, windows = [history.whole], history.windows
    yield from _at(0, _aggregates(history, None, "count", windows))
    yield from _at(0, _aggregates(history, None, "since_last since_first", whole))
    for column in history.numbers:
        yield from _at(1, _aggregates(history, column.field, "mean last", whole))
        yield from _at(2, _aggregates(history, column.field, "mean", windows))
        if column.distinct > 2:
            yield from _at(2, _aggregates(history, column.field, "max min", whole))
            yield from _at(3, _aggregates(history, column.field, "sum std", whole))
            yield from _at(4, _aggregates(history, column.field, "max sum min", windows))
            yield from _at(5, _aggregates(history, column.field, "std", windows))
            yield from _at(5, _aggregates(history, column.field, "first", whole))
    for column in [*history.labels, *history.ids]:
        yield from _at(2, _aggregates(history, column.field, "distinct", history.both))
        if column.field.is_categorical and column.distinct <= 200:
            yield from _at(2, _aggregates(history, column.field, "last mode", whole))
    for indicator in [*_indicators(history, 8, 0.001), *_flags(history)]:
        yield from _at(2, _aggregates(history, indicator, "share", whole))
        yield from _at(3, _aggregates(history, indicator, "share", windows))


def recent_rows(history: HistoryProfile) -> Proposals:
    windows = [f"last{rows}" for rows in (3, 10) if history.typical_rows > rows]
    for column in history.numbers:
        yield from _at(4, _aggregates(history, column.field, "mean max", windows))
        yield from _at(7, _aggregates(history, column.field, "mean", ["first3"] * bool(windows)))


def latest_rows(history: HistoryProfile) -> Proposals:
    for position in (2, 3) if history.is_ordered and history.typical_rows >= 3 else ():
        yield from _at(
            3 + position, [Pick(history.table, column.field, position=position) for column in history.numbers]
        )


def distribution(history: HistoryProfile) -> Proposals:
    for column in history.amounts:
        yield from _at(5, _aggregates(history, column.field, "median", [history.whole]))
        yield from _at(7, _aggregates(history, column.field, "q05 q95 skew range", [history.whole]))
    for column in history.labels:
        yield from _at(5, _aggregates(history, column.field, "distinct_share", [history.whole]))


def trends(history: HistoryProfile) -> Proposals:
    for column in history.amounts if history.typical_rows >= 3 else ():
        yield from _at(3, _aggregates(history, column.field, "ewma", [history.whole]))
        yield from _at(4, _aggregates(history, column.field, "slope", [history.whole]))
        yield from _at(7, _aggregates(history, column.field, "momentum projection last_change", [history.whole]))


def recency(history: HistoryProfile) -> Proposals:
    for column in history.amounts:
        if column.zero_share > 0.05:
            yield from _at(3, _aggregates(history, column.field, "nonzero since_nonzero", [history.whole]))
        if 0.05 < column.missing_share < 0.95:
            yield from _at(6, _aggregates(history, Probe(column.field, "missing"), "since_nonzero", [history.whole]))


def gaps(history: HistoryProfile) -> Proposals:
    if history.is_dated and not history.is_regular:
        yield from _at(1, _aggregates(history, None, "gap_mean overdue", [history.whole]))
        yield from _at(2, _aggregates(history, None, "gap_mean gap_std gap_min gap_max overdue", history.both))
        yield from _at(2, _aggregates(history, None, "weekly_mean weekly_std weekly_max", history.both))
        yield from _at(6, _aggregates(history, None, "weekly_min", [history.recent]))


def indicators(history: HistoryProfile) -> Proposals:
    for indicator in _indicators(history, 8, 0.001):
        yield from _at(3, _aggregates(history, indicator, "since_nonzero sum", [history.whole]))
        yield from _at(4, _aggregates(history, indicator, "ewma", [history.whole]))


def subsets(history: HistoryProfile) -> Proposals:
    whole = [history.whole]
    own = {column.field.column: column.field for column in history.cases.labels if column.field.table == CASES}
    same = [Same(column.field, own[column.field.column]) for column in history.labels if column.field.column in own]
    for subset in same:
        yield from _at(2, _aggregates(history, None, "count since_last", whole, subset))
    chosen: list[Node] = [*same, *_indicators(history, 2, 0.1)]
    for rank, each in enumerate(chosen):
        for column in history.amounts:
            yield from _at(4 if rank < 2 else 6, _aggregates(history, column.field, "sum mean", whole, each))
    for column in history.amounts:
        if column.zero_share > 0.3:
            yield from _at(6, _aggregates(history, column.field, "mean", whole, Probe(column.field, "nonzero")))


def date_windows(history: HistoryProfile) -> Proposals:
    dates = [column.field for column in history.numbers if column.field.holds == "date"]
    for tier, period in ((4, "1y"), (6, "3y")):
        for subset in (Probe(date, "within", period) for date in dates):
            yield from _at(tier - 1, _aggregates(history, None, "count", ["all"], subset))
            for column in history.amounts:
                yield from _at(tier, _aggregates(history, column.field, "mean max", ["all"], subset))


def two_stage(history: HistoryProfile) -> Proposals:
    database = history.engine.database
    for child in database.spec.children(history.table):
        if not database.tables[child].schema.is_lookup and database.spec.tables[child].stats is None:
            for inner in _first_stage(profile_history(history.engine, child, history.cases)):
                yield from _at(4, _aggregates(history, inner, "mean max", [history.whole]))
    for column in history.columns:
        is_loan = column.field.table == history.table and looks_like_id(column.field.column)
        if is_loan and 50 <= column.distinct <= column.filled / 2:
            for inner, stat in product(_first_stage(history), ("mean", "max")):
                yield 5, Aggregate(history.table, inner, stat=stat, per=column.field.column)


def _first_stage(history: HistoryProfile) -> list[Node]:
    stats = "mean max last" if history.is_ordered else "mean max"
    inner = _aggregates(history, None, "count", ["all"])
    inner += [node for column in history.amounts for node in _aggregates(history, column.field, stats, ["all"])]
    return inner + [
        node for each in _indicators(history, 4, 0.005) for node in _aggregates(history, each, "share", ["all"])
    ]


def changes(history: HistoryProfile) -> Proposals:
    def of(node: Node | None, stat: str, window: str = history.whole) -> Node:
        return Aggregate(history.table, node, stat=stat, window=window)

    for short, long in history.window_pairs:
        yield 2, Combine("ratio", (of(None, "count", short), of(None, "count", long)))
    for column in history.amounts if history.is_ordered and history.typical_rows >= 3 else ():
        field = column.field
        first, middle, last = of(field, "first"), of(field, "mean", "middle"), of(field, "last")
        yield 4, Combine("minus", (last, middle))
        yield 5, Combine("position", (last, of(field, "min"), of(field, "max")))
        yield from _at(6, [Combine("minus", (last, first)), Combine("minus", (middle, first))])
        if history.recent != history.whole:
            yield (
                4,
                Combine(
                    "ratio" if column.is_positive else "minus", (of(field, "mean", history.recent), of(field, "mean"))
                ),
            )


def _summaries(profile: Profile) -> list[Node]:
    def labelled(text: str) -> str:
        return text.removeprefix(f"{profile.table}.") if profile.table != CASES else text

    gappy = tuple(column.field for column in [*profile.numbers, *profile.labels] if column.missing_share)
    nodes: list[Node] = [Combine("missing", gappy, labelled(f"{profile.table}.row.missing"))] if len(gappy) >= 3 else []
    sums = []
    for stem, family in profile.families.items():
        fields = tuple(column.field for column in family)
        ops = ["mean", "min", "max", *["product"] * (len(family) <= 4)]
        nodes += [Combine(op, fields, labelled(f"{stem}.{op}")) for op in ops]
        sums.append(
            Combine(
                "normalised_sum", fields, labelled(f"{stem}.normalised_sum"), tuple(scale_of(c.values) for c in family)
            )
        )
    return [*nodes, *sums, *(Combine("minus", pair) for pair in combinations(sums[:5], 2))]


def case_summaries(cases: Profile) -> Proposals:
    return _at(1, _summaries(cases))


def history_summaries(history: HistoryProfile) -> Proposals:
    for node in _summaries(history):
        yield from _at(3, _aggregates(history, node, "mean last", [history.whole]))


def text(cases: Profile) -> Proposals:
    for column in cases.labels:
        if column.is_text:
            yield 1, Probe(column.field, "length")
            yield from ((2, Probe(column.field, "has", word)) for word in column.words(25))


FAMILIES = {
    "columns": Family(
        "The case's own columns and those of its lookups, with a flag for each sentinel", for_cases=columns
    ),
    "aggregates": Family(
        "Counts, sums, means, extremes, first and last by window; category shares", for_history=aggregates
    ),
    "recent_rows": Family("Means and maxima of the last and first few rows", for_history=recent_rows),
    "latest_rows": Family(
        "The second and third latest rows as plain columns", is_default=False, for_history=latest_rows
    ),
    "distribution": Family(
        "Median, tails, skew, range, and distinct values per row", is_default=False, for_history=distribution
    ),
    "trends": Family("EWMA, slope, momentum, projection and last change per day", for_history=trends),
    "recency": Family("Share non-zero, and time since the last non-zero or missing value", for_history=recency),
    "gaps": Family("Gaps between events, counts a week, and how overdue the next event is", for_history=gaps),
    "indicators": Family("Each frequent category as a sequence: total, EWMA, time since", for_history=indicators),
    "subsets": Family("Aggregates of frequent categories, non-zero rows, and rows like the case", for_history=subsets),
    "date_windows": Family("Windows by a history's other dates", for_history=date_windows),
    "two_stage": Family("Aggregates per loan, then per case", for_history=two_stage),
    "changes": Family(
        "Last against first and middle, position in the range, short over long window", for_history=changes
    ),
    "row_summaries": Family(
        "Missing values per row, and summaries of column families",
        for_cases=case_summaries,
        for_history=history_summaries,
    ),
    "text": Family("Length, frequent words, and the bad rate of all words of free text", for_cases=text),
    # These learn from the data, so the search makes them inside each fold.
    "pairs": Family("Differences and ratios that beat both their parents"),
    "same_applicant": Family("Earlier outcomes of cases with identical details, where forward folds can test that"),
    "groups": Family("Z-scores of the strongest numbers within the strongest categories", is_default=False),
    "neighbours": Family("Mean outcome of the nearest cases on the strongest numbers", is_default=False),
    "row_model": Family("Scores of a model of single history rows, summarised per case", is_default=False),
}
