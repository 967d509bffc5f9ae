"""Which rows and columns of each history the sequence learners read. The choice does not read the target."""

from collections.abc import Iterator
from itertools import islice, zip_longest

import numpy as np

from obligor.encoders.declared import Planned, latest_picks
from obligor.encoders.sequences import LatestRows
from obligor.errors import SpecError, did_you_mean
from obligor.features.plan import Node, Probe
from obligor.features.profile import HistoryProfile
from obligor.features.proposal import is_banned
from obligor.learners import named_learners
from obligor.search.problem import Problem
from obligor.spec import CASES

_USUAL_ROWS = 12
_MOST_NUMBERS, _MOST_FLAGS, _MOST_LEVELS = 24, 12, 8
_MOST_COPIED = 100_000_000
_COPIES = 4  # The folds and the refit each hold most cases' values again.


def sequences(problem: Problem) -> list[Planned]:
    """None unless a learner that reads them was named. They take at most half of a `cap`."""
    rules, limits = problem.spec.model, problem.spec.features
    if rules.monotone or not any(learner.view == "sequences" for learner in named_learners(problem.spec)):
        return []
    histories = _histories(problem)
    room = int(limits.memory_gb * 2**30 / (4 * _COPIES * len(problem.y)))
    room = min(room, limits.cap // 2 if limits.cap else room) // max(len(histories), 1)
    return [planned for history in histories if (planned := _sequence(problem, history, room))]


def _histories(problem: Problem) -> list[HistoryProfile]:
    ordered = {history.table: history for history in problem.histories if history.is_ordered}
    if (asked := problem.spec.model.sequences) is None:
        return [each for each in ordered.values() if each.typical_rows and not _is_costly(each, len(problem.y))]
    if unknown := [name for name in asked if name not in ordered]:
        raise SpecError(
            f"model.sequences: {unknown[0]!r} is not a history with `time`, `offset` or `order`, and without `stats`; "
            + did_you_mean(unknown[0], ordered)
        )
    return [ordered[name] for name in dict.fromkeys(asked)]


def _is_costly(history: HistoryProfile, cases: int) -> bool:
    """Whether finding the latest rows would give every case its own copy of a long history."""
    is_copied = history.link.parent != CASES or history.engine.view.is_gated(history.table)
    return is_copied and history.mean_rows * cases > _MOST_COPIED


def _sequence(problem: Problem, history: HistoryProfile, room: int) -> Planned | None:
    table, lengths = history.table, history.own.end - history.own.start
    usual = np.quantile(lengths[lengths > 0], 0.9) if lengths.any() else 0
    rows = problem.spec.model.sequence_rows or int(np.clip(usual, 2, _USUAL_ROWS))

    def is_allowed(column: Node | None) -> bool:
        return not any(is_banned(pick, problem.spec) for pick in latest_picks(table, [column], rows))

    # An undated row has no age, so a test that always has an answer shows that it exists.
    markers = [None] if history.is_dated else [Probe(each.field, "missing") for each in history.columns]
    marker = [each for each in markers if is_allowed(each)][:1]
    numbers = sorted(history.numbers, key=lambda column: round(column.missing_share, 1))
    columns: list[Node] = [
        *islice(filter(is_allowed, (column.field for column in numbers)), _MOST_NUMBERS),
        *islice(filter(is_allowed, _flags(history)), _MOST_FLAGS),
    ]
    if not marker or room < 4:
        return None
    row = [*columns[: room // 2 - 1], *marker]
    picks = latest_picks(table, row, min(rows, room // len(row)))
    return LatestRows(inputs=[pick.name for pick in picks], table=table, width=len(row)), picks


def _flags(history: HistoryProfile) -> Iterator[Probe]:
    """Categories as flags, which mean the same in every batch. The columns take turns, commonest values first."""
    by_column = [
        [Probe(column.field, "is", value) for value in column.frequent(_MOST_LEVELS, 0.001)]
        for column in history.labels
        if not column.is_text
    ]
    return (flag for turn in zip_longest(*by_column) for flag in turn if flag)
