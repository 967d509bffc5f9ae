"""Charts as inline SVG, with no script and nothing to fetch."""

import re
from collections.abc import Sequence
from typing import Any

import polars as pl
import pygal
from markupsafe import Markup
from pygal.style import Style

_BLUE, _ORANGE, _GREY = "#1f5fa8", "#d9730d", "#a3adba"
_CYCLE = (_BLUE, _ORANGE, "#2e8b57", "#8e44ad", "#c0392b", "#16a2b8", "#7a6a00", _GREY)


def _chart(kind: type, *, width: int = 460, height: int = 290, colours: Sequence[str] = _CYCLE, **options: Any) -> Any:
    sizes = dict.fromkeys(("label_font_size", "major_label_font_size", "legend_font_size", "title_font_size"), 12)
    greys = dict.fromkeys(("foreground", "foreground_strong"), "#39424e") | dict.fromkeys(
        ("guide_stroke_color", "major_guide_stroke_color"), "#dde2e8"
    )
    style = Style(
        background="#fff",
        plot_background="#fff",
        colors=colours,
        font_family="system-ui, sans-serif",
        opacity="1",
        stroke_opacity="1",
        stroke_width="2",
        **sizes,
        **greys,
    )
    style.guide_stroke_dasharray = style.major_guide_stroke_dasharray = "1,0"
    settings = {
        "js": [],
        "legend_at_bottom": True,
        "legend_at_bottom_columns": 4,
        "margin": 10,
        "margin_bottom": 26,
        "max_scale": 6,
        "dots_size": 3,
    }
    settings |= {"truncate_legend": -1, "truncate_label": 14, "no_data_text": "Nothing to show", "show_x_guides": False}
    return kind(width=width, height=height, style=style, **settings | options)


def _svg(chart: Any) -> Markup:
    # Pygal escapes text as it builds the XML. Its script only serves tooltips, and is removed.
    return Markup(
        re.sub(
            r"(?s)<\?xml.*?\?>|<script.*?</script>|<!--.*?-->|<title>Pygal</title>", "", chart.render(is_unicode=True)
        )
    )


def _labels(column: pl.Series) -> list[str]:
    # XML cannot hold control characters, and Pygal refuses them where lxml is installed.
    return column.cast(pl.String).str.replace_all(r"[\p{Cc}\x{FFFE}\x{FFFF}]", " ").to_list()


def _percent(value: float) -> str:
    return f"{100 * value:.3g}%"


def _over_periods(periods: pl.DataFrame, **options: Any) -> Any:
    chart = _chart(pygal.Line, x_label_rotation=30, x_labels_major_count=6, show_minor_x_labels=False, **options)
    chart.x_labels = periods["period"].cast(pl.String).to_list()
    return chart


def gini_by_period(periods: pl.DataFrame) -> Markup:
    chart = _over_periods(periods, colours=(_BLUE, _GREY, _GREY), include_x_axis=True)
    chart.add("Gini", periods["Gini"].to_list())
    for edge in ("low", "high"):
        chart.add(
            f"95% {edge}",
            periods[f"Gini {edge}"].to_list(),
            show_dots=False,
            stroke_style={"width": 1, "dasharray": "4,3"},
        )
    return _svg(chart)


def _with_rates(chart: Any, table: pl.DataFrame) -> Markup:
    chart.add("observed", table["bad rate"].to_list())
    chart.add("predicted", table["predicted"].to_list())
    return _svg(chart)


def rate_by_period(periods: pl.DataFrame) -> Markup:
    return _with_rates(_over_periods(periods, include_x_axis=True, value_formatter=_percent), periods)


def rates_by(table: pl.DataFrame, column: str, *, height: int = 290) -> Markup:
    labels = _labels(table[column])
    is_crowded = sum(min(len(label), 14) + 2 for label in labels) > 55
    chart = _chart(pygal.Bar, height=height, value_formatter=_percent, x_label_rotation=20 * is_crowded)
    chart.x_labels = labels
    return _with_rates(chart, table)


def gains_curve(gains: pl.DataFrame) -> Markup:
    options: dict[str, Any] = {
        "x_title": "riskiest share of cases",
        "value_formatter": _percent,
        "x_value_formatter": _percent,
    }
    chart = _chart(pygal.XY, colours=(_BLUE, _GREY), **options)
    chart.add("bads caught", [(0, 0), *gains.select("share of cases", "share of bads caught").drop_nulls().rows()])
    chart.add("chance", [(0, 0), (1, 1)], show_dots=False, stroke_style={"width": 1, "dasharray": "4,3"})
    return _svg(chart)


def vintage_curves(vintages: pl.DataFrame) -> Markup:
    chart = _chart(
        pygal.XY, width=760, x_title="months on book", value_formatter=_percent, show_dots=False, include_x_axis=True
    )
    for (cohort,), curve in vintages.group_by("cohort", maintain_order=True):
        chart.add(str(cohort), curve.select("month", "bad rate").rows())
    return _svg(chart)


def bars(title: str, labels: pl.Series, values: pl.Series, *, are_shares: bool = False) -> Markup:
    """One bar for each label, from the top down. Those below zero are orange."""
    options: dict[str, Any] = {"show_legend": False, "truncate_label": 70, "show_x_guides": True}
    options |= {
        "title": _labels(pl.Series([title]))[0],
        "value_formatter": _percent if are_shares else "{:+.3g}".format,
    }
    chart = _chart(pygal.HorizontalBar, width=760, height=90 + 22 * len(labels), **options)
    chart.x_labels = _labels(labels)[::-1]
    chart.add("", [{"value": each, "color": _ORANGE if (each or 0) < 0 else _BLUE} for each in values[::-1]])
    return _svg(chart)
