"""Pictures of a model's importances, its effect curves and one case's explanation, for a notebook."""

from dataclasses import dataclass

import polars as pl

from obligor.errors import DataError
from obligor.report.charts import bars


@dataclass(frozen=True, repr=False)
class Plot:
    svgs: list[str]
    """One SVG image for each chart."""

    def _repr_html_(self) -> str:
        return "".join(f'<div style="max-width:760px">{svg}</div>' for svg in self.svgs)

    def __repr__(self) -> str:
        return f"<obligor.Plot: {len(self.svgs)} in `svgs`>"


def plot(frame: pl.DataFrame, *, top: int = 15) -> Plot:
    """Draw a frame from `Model.importances`, `Model.effects` or `Model.explain_case`. A notebook shows the result.

    Parameters
    ----------
    frame
        It may be filtered or sorted first.
    top
        How many features to draw.

    Examples
    --------
    >>> len(obligor.plot(obligor.load("model").effects(), top=2).svgs)
    2
    """
    if top < 1:
        raise DataError(f"top must be 1 or more, not {top}")
    columns = set(frame.columns) if isinstance(frame, pl.DataFrame) else set()
    if {"name", "importance"} <= columns:
        return Plot([bars("Importance", frame["name"][:top], frame["importance"][:top], are_shares=True)])
    if {"name", "band", "points", "feature"} <= columns:
        curves = frame.partition_by("feature")[:top]
        return Plot([bars(f"{each['name'][0]}: points", each["band"], each["points"]) for each in curves])
    if {"name", "value", "points", "feature"} <= columns:
        own = frame.drop_nulls("feature").select("points", label=pl.format("{}: {}", "name", "value"))
        if own.height > top:
            rest = {"points": [own["points"][top:].sum()], "label": [f"{own.height - top} other features"]}
            own = own[:top].vstack(pl.DataFrame(rest))
        return Plot([bars("Points against the average case", own["label"], own["points"])])
    raise DataError("plot takes a Polars frame from a model's importances, effects or explain_case")
