"""Values and tables as the reader should see them."""

import re
from typing import Any

import polars as pl
from markupsafe import Markup

_SHARES = {"rate", "predicted", "share", "importance", "weight", "from", "to"}
_DECIMALS = {"seconds": 1, "AUROC": 4, "log loss": 4, "slope": 4, "profit": 2}
_JOINTS = re.compile(r"(?<=[.=])(?=[^\W\d])|(?=\[)")
_NEVER_HIDDEN = {"status": pl.col("status") != "stable", "weight": pl.col("weight").ne_missing(0)}


def percent(value: float) -> str:
    """With enough decimals that a rare outcome does not read as 0."""
    return f"{value:.1%}" if value >= 0.01 or not value else f"{value:.2%}" if value >= 0.001 else f"{value:.3%}"


def figure(value: Any, column: str = "") -> str:
    """The column's name says whether it is a share or a p-value."""
    if value is None:
        return "n/a"
    if not isinstance(value, float):
        return f"{value:,}" if isinstance(value, int) else str(value)
    words = set(column.split())
    if words & _SHARES:
        return percent(value)
    return "<0.001" if "p" in words and value < 0.001 else f"{value:z,.{_DECIMALS.get(column, 3)}f}"


def breakable(text: str) -> Markup:
    """Escaped text in which a feature's name wraps between its parts, rather than inside a word."""
    return Markup("<wbr>").join(_JOINTS.split(text))


def shortened(table: pl.DataFrame, most: int) -> pl.DataFrame:
    """The first rows, and any later one that is flagged, in the blend, or a baseline."""
    kept = [rule for column, rule in _NEVER_HIDDEN.items() if column in table.columns]
    return table.filter(pl.any_horizontal(pl.int_range(pl.len()) < most, *kept))


def numbered(square: pl.DataFrame) -> pl.DataFrame:
    """A table of names against names, with numbers for its headings so that it fits the page."""
    first, *names = square.columns
    numbers = {name: str(number) for number, name in enumerate(names, 1)}
    return square.rename(numbers).with_columns(pl.format("{}. {}", pl.int_range(1, pl.len() + 1), first).alias(first))
