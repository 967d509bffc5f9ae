"""The families of features that are proposed automatically.

A family yields (tier, feature). If there is no room for all features, lower tiers are kept first.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import product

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


def _aggregates(
    tier: int, history: HistoryProfile, of: Node | None, stats: str, windows: list[str] | None = None, *subset: Node
) -> Proposals:
    """Each of these statistics in each window; by default, in the history's longest."""
    for stat, window in product(stats.split(), [history.whole] if windows is None else windows):
        yield tier, Aggregate(history.table, of, subset, stat=stat, window=window)


def _indicators(history: HistoryProfile, most: int, least_share: float) -> list[Probe]:
    few = [column for column in history.labels if column.distinct <= 200]
    return [Probe(column.field, "is", value) for column in few for value in column.frequent(most, least_share)]


def _flags(profile: Profile) -> list[Probe]:
    return [Probe(column.field, "is", value) for column in profile.numbers for value in column.flags]


def columns(cases: Profile) -> Proposals:
    yield from ((0, column.field) for column in [*cases.numbers, *cases.labels] if column.varies)
    yield from ((0, flag) for flag in _flags(cases))


def aggregates(history: HistoryProfile) -> Proposals:
    windows = history.windows
    yield from _aggregates(0, history, None, "count", windows)
    yield from _aggregates(0, history, None, "since_last since_first")
    for column in history.numbers:
        yield from _aggregates(1, history, column.field, "mean last")
        yield from _aggregates(2, history, column.field, "mean", windows)
        if column.distinct > 2:
            yield from _aggregates(2, history, column.field, "max min")
            yield from _aggregates(3, history, column.field, "sum std")
            yield from _aggregates(4, history, column.field, "max sum min", windows)
            yield from _aggregates(5, history, column.field, "std", windows)
            yield from _aggregates(5, history, column.field, "first")
    for column in [*history.labels, *history.ids]:
        yield from _aggregates(2, history, column.field, "distinct", history.both)
        if column.field.is_categorical and column.distinct <= 200:
            yield from _aggregates(2, history, column.field, "last mode")
    for indicator in [*_indicators(history, 8, 0.001), *_flags(history)]:
        yield from _aggregates(2, history, indicator, "share")
        yield from _aggregates(3, history, indicator, "share", windows)


def recent_rows(history: HistoryProfile) -> Proposals:
    windows = [f"last{rows}" for rows in (3, 10) if history.typical_rows > rows]
    for column in history.numbers:
        yield from _aggregates(4, history, column.field, "mean max", windows)
        yield from _aggregates(7, history, column.field, "mean", ["first3"] * bool(windows))


def latest_rows(history: HistoryProfile) -> Proposals:
    for position in (2, 3) if history.is_ordered and history.typical_rows >= 3 else ():
        for column in history.numbers:
            yield 3 + position, Pick(history.table, column.field, position=position)


def distribution(history: HistoryProfile) -> Proposals:
    for column in history.amounts:
        yield from _aggregates(5, history, column.field, "median")
        yield from _aggregates(7, history, column.field, "q05 q95 skew range")
    for column in history.labels:
        yield from _aggregates(5, history, column.field, "distinct_share")


def trends(history: HistoryProfile) -> Proposals:
    for column in history.amounts if history.typical_rows >= 3 else ():
        yield from _aggregates(3, history, column.field, "ewma")
        yield from _aggregates(4, history, column.field, "slope")
        yield from _aggregates(7, history, column.field, "momentum projection last_change")


def recency(history: HistoryProfile) -> Proposals:
    for column in history.amounts:
        if column.zero_share > 0.05:
            yield from _aggregates(3, history, column.field, "nonzero since_nonzero")
        if 0.05 < column.missing_share < 0.95:
            yield from _aggregates(6, history, Probe(column.field, "missing"), "since_nonzero")


def gaps(history: HistoryProfile) -> Proposals:
    if history.is_dated and not history.is_regular:
        yield from _aggregates(1, history, None, "gap_mean overdue")
        yield from _aggregates(2, history, None, "gap_mean gap_std gap_min gap_max overdue", history.both)
        yield from _aggregates(2, history, None, "weekly_mean weekly_std weekly_max", history.both)
        yield from _aggregates(6, history, None, "weekly_min", [history.recent])


def indicators(history: HistoryProfile) -> Proposals:
    for indicator in _indicators(history, 8, 0.001):
        yield from _aggregates(3, history, indicator, "since_nonzero sum")
        yield from _aggregates(4, history, indicator, "ewma")


def subsets(history: HistoryProfile) -> Proposals:
    whole = [history.whole]
    own = {column.field.column: column.field for column in history.cases.labels if column.field.table == CASES}
    same = [Same(column.field, own[column.field.column]) for column in history.labels if column.field.column in own]
    for subset in same:
        yield from _aggregates(2, history, None, "count since_last", whole, subset)
    chosen: list[Node] = [*same, *_indicators(history, 2, 0.1)]
    for rank, each in enumerate(chosen):
        for column in history.amounts:
            yield from _aggregates(4 if rank < 2 else 6, history, column.field, "sum mean", whole, each)
    for column in history.amounts:
        if column.zero_share > 0.3:
            yield from _aggregates(6, history, column.field, "mean", whole, Probe(column.field, "nonzero"))


def date_windows(history: HistoryProfile) -> Proposals:
    dates = [column.field for column in history.numbers if column.field.holds == "date"]
    for tier, period in ((4, "1y"), (6, "3y")):
        for subset in (Probe(date, "within", period) for date in dates):
            yield from _aggregates(tier - 1, history, None, "count", ["all"], subset)
            for column in history.amounts:
                yield from _aggregates(tier, history, column.field, "mean max", ["all"], subset)


def two_stage(history: HistoryProfile) -> Proposals:
    database = history.engine.database
    for child in database.spec.children(history.table):
        if not database.tables[child].schema.is_lookup and database.spec.tables[child].stats is None:
            for inner in _first_stage(profile_history(history.engine, child, history.cases)):
                yield from _aggregates(4, history, inner, "mean max")
    for column in history.columns:
        is_loan = column.field.table == history.table and looks_like_id(column.field.column)
        if is_loan and 50 <= column.distinct <= column.filled / 2:
            for inner, stat in product(_first_stage(history), ("mean", "max")):
                yield 5, Aggregate(history.table, inner, stat=stat, per=column.field.column)


def _first_stage(history: HistoryProfile) -> Iterator[Node]:
    """The aggregates per loan, which `two_stage` then aggregates per case."""
    yield Aggregate(history.table, None)
    for column, stat in product(history.amounts, ["mean", "max", *["last"] * history.is_ordered]):
        yield Aggregate(history.table, column.field, stat=stat)
    for indicator in _indicators(history, 4, 0.005):
        yield Aggregate(history.table, indicator, stat="share")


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
        yield 6, Combine("minus", (last, first))
        yield 6, Combine("minus", (middle, first))
        if history.recent != history.whole:
            op = "ratio" if column.is_positive else "minus"
            yield 4, Combine(op, (of(field, "mean", history.recent), of(field, "mean")))


def _summaries(profile: Profile) -> list[Node]:
    def labelled(text: str) -> str:
        return text.removeprefix(f"{profile.table}.") if profile.table != CASES else text

    with_gaps = tuple(column.field for column in [*profile.numbers, *profile.labels] if column.missing_share)
    nodes: list[Node] = []
    if len(with_gaps) >= 3:
        nodes.append(Combine("missing", with_gaps, labelled(f"{profile.table}.row.missing")))
    sums = []
    for stem, family in profile.families.items():
        fields = tuple(column.field for column in family)
        ops = ["mean", "min", "max", *["product"] * (len(family) <= 4)]
        nodes += [Combine(op, fields, labelled(f"{stem}.{op}")) for op in ops]
        scales = tuple(scale_of(column.values) for column in family)
        sums.append(Combine("normalised_sum", fields, labelled(f"{stem}.normalised_sum"), scales))
    return [*nodes, *sums]


def case_summaries(cases: Profile) -> Proposals:
    return ((1, node) for node in _summaries(cases))


def history_summaries(history: HistoryProfile) -> Proposals:
    for node in _summaries(history):
        yield from _aggregates(3, history, node, "mean last")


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
    "pairs": Family("Differences and ratios of like quantities that beat both their parents"),
    "same_applicant": Family("Earlier outcomes of cases with identical details, where forward folds can test that"),
    "groups": Family("Z-scores of the strongest numbers within the strongest categories", is_default=False),
    "neighbours": Family("Mean outcome of the nearest cases on the strongest numbers", is_default=False),
    "row_model": Family("Scores of a model of single history rows, summarised per case", is_default=False),
}
