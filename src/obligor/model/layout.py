"""A card's bins without their points, and reading them back from its table after someone has edited that."""

import csv
import re
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl

from obligor.encoders.bins import ANY_OTHER, ANY_VALUE, MISSING, Binned, as_edge
from obligor.encoders.crossed import Crossed
from obligor.errors import DataError, did_you_mean
from obligor.model.scorecard import Scorecard
from obligor.tables.text import label

_NUMBER = r"([-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)"
_RANGE = re.compile(rf"{ANY_VALUE}|(?:{_NUMBER} to )?under {_NUMBER}|{_NUMBER} and over")


@dataclass(frozen=True)
class Layout:
    bins: dict[str, Any]
    """By feature: the edges of a number, or lists of categories."""
    pairs: list[tuple[str, str]]

    @classmethod
    def of(cls, card: Scorecard) -> Layout:
        binned = [each.bins for each in card.characteristics]
        bins = {each.inputs[0]: each.groups if each.groups is not None else each.edges or [] for each in binned}
        return cls(bins, [pair.features for pair in card.pairs])

    @classmethod
    def edited(cls, card: Scorecard, table: pl.DataFrame, where: str) -> Layout:
        """From the card's table, of which only the columns `feature` and `bin` are read."""
        if absent := [name for name in ("feature", "bin") if name not in table.columns]:
            raise DataError(f"{where} has no column {absent[0]!r}; edit the table that `obligor scorecard` writes")
        known: dict[str, Binned | Crossed] = {each.bins.inputs[0]: each.bins for each in card.characteristics}
        known |= {pair.name: pair for pair in card.pairs}
        rows: dict[str, list[str]] = {}
        for cells in table.select(pl.col("feature", "bin").cast(pl.String).fill_null("")).iter_rows():
            # In a CSV file, a cell that starts like a formula stands behind an apostrophe.
            name, text = (re.sub(r"^'(?=[-+=@])", "", cell.strip()) for cell in cells)
            if text and name not in known:
                raise DataError(
                    f"{where}: the bin {text!r} is of {name!r}, which is not in the card; {did_you_mean(name, known)}"
                )
            if text:
                rows.setdefault(name, []).append(text)
        bins, pairs = dict[str, Any](), []
        for name, own in ((name, own) for name, own in known.items() if name in rows):
            if isinstance(own, Binned):
                texts = [text for text in rows[name] if text.lower() not in own.labels[own.ordinary :]]
                bins[name] = (_edges if own.groups is None else _groups)(texts, f"{where}: {name}")
            elif set(rows[name]) != set(own.labels):
                raise DataError(
                    f"{where}: {name}: a pair's cells follow from the bins of its two characteristics; edit those, "
                    "or delete all the rows of the pair"
                )
            elif set(own.features) <= set(bins):
                pairs.append(own.features)
        if not bins:
            raise DataError(f"{where} has no characteristic left; keep at least one")
        return cls(bins, pairs)


def changes(old: Scorecard, new: Scorecard) -> dict[str, tuple[str, str]]:
    """For each table that was removed or binned anew, its bins before and after."""

    def described(card: Scorecard) -> dict[str, str]:
        binned = [each.bins for each in card.characteristics]
        # Groups of labels have no order.
        own = {b.inputs[0]: "; ".join((list if b.ranges else sorted)(b.labels[: b.ordinary])) for b in binned}
        return own | {pair.name: "a pair" for pair in card.pairs}

    before, after = described(old), described(new)
    return {name: (bins, after.get(name, "removed")) for name, bins in before.items() if after.get(name) != bins}


def _edges(texts: list[str], where: str) -> list[float]:
    ranges = []
    for text in texts:
        if not (match := _RANGE.fullmatch(" ".join(text.lower().split()))):
            raise DataError(f"{where}: cannot read the bin {text!r}; write `under 5`, `5 to under 9` or `9 and over`")
        low, high = float(match[1] or match[3] or "-inf"), float(match[2] or "inf")
        if not low < high:
            raise DataError(f"{where}: the bin {text!r} holds no number; write its lower end first")
        ranges.append((low, high, repr(text)))
    ranges = [(-np.inf, -np.inf, "the lowest numbers"), *sorted(ranges), (np.inf, np.inf, "the highest numbers")]
    for (_, end, one), (start, _, other) in pairwise(ranges):
        if end != start:
            problem = "a gap" if end < start else "an overlap"
            raise DataError(f"{where}: there is {problem} between {one} and {other}; let each bin start where one ends")
    return [as_edge(low) for low, _, _ in ranges[2:-1]]


def _groups(texts: list[str], where: str) -> list[list[str]]:
    """A label that no bin lists falls to `any other`."""
    groups, seen = [], set[str]()
    for text in texts:
        cells = next(csv.reader([text], skipinitialspace=True))
        if special := [each for each in cells if each in (MISSING, ANY_OTHER) and f'"{each}"' not in text]:
            raise DataError(f"{where}: {special[0]!r} is always a bin of its own; take it out of {text!r}")
        groups.append(sorted({label(each) for each in cells if each.strip()}))
        if twice := seen.intersection(groups[-1]):
            raise DataError(f"{where}: {min(twice)!r} is in two bins; keep it in one")
        seen.update(groups[-1])
    return groups
