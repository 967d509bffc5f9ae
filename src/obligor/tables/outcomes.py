"""What the cases' own columns say of their outcomes: bad, good, or none."""

from contextlib import suppress

import numpy as np
import polars as pl

from obligor.errors import DataError, SpecError
from obligor.spec import CASES, Cases
from obligor.tables.expressions import CUTOFF, holds
from obligor.tables.table import Table
from obligor.tables.text import BLANKS, FALSE, TRUE, as_text, label, labels

BLANK = "blank target"
type LeftOut = dict[str, np.ndarray]


def meaning(value: str) -> str:
    """One spelling for each outcome: "01", "1,0" and "yes" all give "1"."""
    if value in TRUE or value in FALSE:
        return "1" if value in TRUE else "0"
    with suppress(ValueError):
        if (number := float(value.replace(",", "."))).is_integer():
            return str(int(number))
    return value


def _spellings(listed: list[str], values: list[str]) -> set[str]:
    """The listed values, and those of the column that mean the same."""
    meant = {*map(meaning, listed)}
    same = {value for value in values if meaning(value) in meant}
    if {*listed} & {*values} and {*map(meaning, values)} != {"0", "1"}:
        # Among other codes, T may stand for terminated and F for fully paid.
        same = {value for value in same if not any(len(each) == 1 and each.isalpha() for each in (value, *listed))}
    return {*listed, *same}


def read_target(target: pl.Series, cases: Cases, *, need_both: bool) -> tuple[np.ndarray, LeftOut]:
    """Which cases are bad, and masks of those that are neither bad nor good."""
    where, target = f"table {cases.target_table or CASES!r}, column {target.name!r}", labels(as_text(target))
    bad, good = [*map(label, cases.positive)], [*map(label, cases.negative)]
    blank = target.is_null() | target.is_in(list({*BLANKS} - {*bad, *good}))
    values = target.filter(~blank).unique().sort().to_list()
    positive, negative = _spellings(bad or ["1"], values), _spellings(good, values)
    # No message proposes a value as the bad one: the data cannot tell, and a wrong guess would invert the model.
    held = f"{where} holds {', '.join(map(repr, values[:12]))}{', ...' * (len(values) > 12)}"
    odd = [value for value in values if meaning(value) not in ("0", "1")]
    if odd and not bad and not (good and positive & {*values}):
        row = target.is_in(odd).arg_true()[0]
        raise DataError(
            f"{held}, not only 0/1 or true/false (row {row + 1:,}: {target[row]!r}); say which are bad under "
            "`positive`, or list those that mean unknown under `missing`"
        )
    if not bad and positive & negative:
        raise SpecError(f"[cases]: {held}, and 1 or true is `negative`; also say which are bad under `positive`")
    if both := {*bad} & {*good}:
        raise SpecError(f"[cases]: {min(both)!r} is both positive and negative; take it out of one list")
    positive, negative = positive - {*good}, negative - {*bad}
    for kind, declared, listed in (("positive", cases.positive, positive), ("negative", cases.negative, negative)):
        if need_both and values and declared and not listed & {*values}:
            raise DataError(f"{held}, but no case has the {kind} value {declared[0]!r}; correct `{kind}`")
    left_out = {BLANK: blank.to_numpy()}
    if negative:
        left_out["neither positive nor negative"] = ~target.is_in([*positive, *negative]).fill_null(True).to_numpy()
    return target.is_in([*positive]).fill_null(False).to_numpy(), left_out


def exclusions(table: Table, cases: Cases) -> LeftOut:
    columns = ({CUTOFF: table.columns[cases.time]} if cases.time else {}) | table.columns
    return {f"excluded: {name}": holds(sql, columns, table.height).to_numpy() for name, sql in cases.exclude.items()}


def lack_outcomes(table: Table, cases: Cases) -> np.ndarray:
    """A mask of the cases that a fit has no use for. It is all false where the target is not read, as in scoring."""
    if cases.label or cases.events or cases.target_table or cases.target not in table.columns:
        return np.zeros(table.height, bool)
    _, left_out = read_target(table.columns[cases.target], cases, need_both=False)
    return np.asarray(np.any([*left_out.values(), *exclusions(table, cases).values()], axis=0))
