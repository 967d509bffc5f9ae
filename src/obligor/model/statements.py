"""What a feature's value allows to be said about one of the fields behind it."""

import math
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from obligor.features.plan import ROWS, Aggregate, Combine, Field, Formula, Node, OverHistory, Pick, Probe
from obligor.model.contract import inputs_of
from obligor.model.curves import MISSING, Curve, Side
from obligor.model.wording import SENTENCES, plain
from obligor.spec import Duration

_LEVELS = re.compile(r"mean|share|sum|min|max|median|q\d+|first|last|mode|ewma\d*")
_LATER_AND_EARLIER = {("last", "mean"), ("last", "first"), ("mean", "first")}
_EXCESSES = {"high", "long", "rising", "text", "often", "many", "uneven", "frequent", "many_recent"}
_YES_AND_NO = [("y", "n"), ("yes", "no"), ("true", "false")]
_LENGTH = re.compile(r"\b(term|tenor|tenure|length|duration)$")
_SPAN = re.compile(r"\b(days|weeks|months|years)\b")


def fields_behind(node: Node) -> list[str]:
    """The source fields that a feature is about. A subset only narrows its rows, so it does not count."""
    if isinstance(node, Combine | Formula) and node.of:
        return list(dict.fromkeys(name for part in node.of for name in fields_behind(part)))
    if isinstance(node, OverHistory | Probe) and node.of is not None:
        return fields_behind(node.of)
    return [
        f"{node.table}.{ROWS}"
        if isinstance(node, OverHistory)
        else ".".join(node.sources[0])
        if node.sources
        else node.name
    ]


class Statement(NamedTuple):
    kind: str
    key: str
    """Its line in `reasons.toml`."""
    default: str


@dataclass(frozen=True)
class Phrases:
    """The kind of sentence for each side of a feature. None where that side is nothing to tell an applicant."""

    high: str | None = None
    low: str | None = None
    below: tuple[str | None, str | None] | None = None
    """The same two for a value under `pivot`, where they differ. A trend is only rising above it."""
    pivot: float = 0.0
    riskier: str | None = None
    """For a label, or a number that is risky without being extreme."""
    blank: str | None = "sparse"
    is_yes_or_no: bool = False
    filler: str = ""
    """What fills `{}`."""
    scope: tuple[str, str] = ("", "")
    """What follows the key, and what follows the sentence."""

    def statement(self, kind: str, filler: str | None = None) -> Statement:
        filler = (self.filler if filler is None else filler) * ("{}" in SENTENCES[kind])
        key = " ".join(filter(None, [kind, filler.strip("'{}"), self.scope[0]]))
        return Statement(kind, key, " ".join(filter(None, [SENTENCES[kind].replace("{}", filler), self.scope[1]])))

    def within(self, key: str, words: str) -> Phrases:
        return replace(self, scope=(f"{self.scope[0]} {key}".strip(), f"{self.scope[1]} {words}".strip()))

    def of_value(self, side: Side, value: float) -> Statement | None:
        pair = self.below if self.below and value < self.pivot else (self.high, self.low)
        kind = {"high": pair[0], "low": pair[1], "riskier": self.riskier}.get(side)
        # None of something, or no change in it, is never too much.
        return None if kind is None or (value == self.pivot and kind in _EXCESSES) else self.statement(kind)

    def of_label(self, label: str) -> Statement | None:
        answers = (
            kind for pair in _YES_AND_NO for kind, each in zip(("yes", "no"), pair, strict=True) if each == label
        )
        kind = next(answers, self.riskier) if self.is_yes_or_no else self.riskier
        return self.statement(kind) if kind else None

    def of_absence(self, cause: str) -> Statement | None:
        if cause != MISSING:
            return self.statement("special", cause)
        return self.statement(self.blank) if self.blank else None

    def without(self, kinds: Collection[str]) -> Phrases:
        high, low, under, over, blank = (
            None if kind in kinds else kind for kind in (self.high, self.low, *(self.below or (None, None)), self.blank)
        )
        return replace(self, high=high, low=low, below=self.below and (under, over), blank=blank, riskier=None)

    def possible(self, side: Side) -> Iterator[Statement]:
        yield from filter(None, (self.of_value(side, self.pivot + step) for step in (1, -1)))


_LEVEL, _GENERAL = Phrases("high", "low", riskier="text"), Phrases("text", "text", riskier="text")
_TREND = Phrases("rising", None, (None, "falling"))
_SPREAD, _GAPS, _RATE = Phrases("uneven"), Phrases("infrequent", "frequent"), Phrases("frequent", "infrequent")
_OF_ROWS = {
    "count": Phrases("many", "few", riskier="text"),
    "since_first": Phrases("long_history", "short_history", riskier="text"),
    **dict.fromkeys(("since_last", "overdue"), Phrases("old", "recent")),
    **dict.fromkeys(("gap_mean", "gap_min", "gap_max"), _GAPS),
    **dict.fromkeys(("weekly_mean", "weekly_min", "weekly_max"), _RATE),
    **dict.fromkeys(("gap_std", "weekly_std"), _SPREAD),
}
_OFTEN, _LATELY = Phrases("often", "seldom"), Phrases("not_lately", "lately", blank="never")
_TESTS = {"has": "containing '{}'", "nonzero": "other than zero", "missing": "blank", "within": "within {}"}


def phrases_for(node: Node, field: str, curves: Mapping[str, Curve]) -> Phrases:
    """How to speak of `field` by the value of `node`, which is one of the features or their inputs."""
    curve = curves.get(node.name, Curve())
    if isinstance(node, Field) and curve.is_flag:
        return Phrases("yes", "no", blank="missing")
    if isinstance(node, Field) and curve.labels and any({*curve.labels} <= {*pair} for pair in _YES_AND_NO):
        return Phrases(riskier="text", blank="missing", is_yes_or_no=True)
    if node.is_categorical:
        return Phrases(riskier="text", blank="missing" if isinstance(node, Field) else "sparse")
    phrases, words = _phrases(node, field), plain(field.partition(".")[2])
    is_level = (phrases.high, phrases.low) == ("high", "low") and len(fields_behind(node)) == 1
    if is_level and curve.is_never_positive and _SPAN.search(words):
        phrases = replace(phrases, high="short", low="long")  # A time that is counted back from the cutoff.
    elif is_level and _LENGTH.search(words):
        phrases = replace(phrases, high="long", low="short")
    has_history = any(isinstance(part, OverHistory) for part in node.walk())
    return phrases if has_history else replace(phrases, blank="missing")


def _phrases(node: Node | None, field: str) -> Phrases:
    match node:
        case None:
            return Phrases("old", "recent")  # A row's age.
        case Field(holds="date"):
            return Phrases("old", "recent", ("soon", "distant"), riskier="text")
        case Field():
            return _LEVEL
        case Probe(test="length"):
            return _GENERAL
        case Probe():
            value = f"'{node.value}'" if isinstance(node.value, str) else f"code {node.value:.15g}"
            return replace(_OFTEN, filler=value if node.test == "is" else _TESTS[node.test].format(node.value))
        case Aggregate() | Pick():
            phrases = _of_statistic(node, field) if isinstance(node, Aggregate) else _phrases(node.of, field)
            if phrases.high == "often" and (isinstance(node, Pick) or node.stat in ("first", "last")):
                phrases = _GENERAL  # One row says nothing of how often.
            where = " and ".join(part.describe(node.table) for part in node.subset)
            return phrases.within(f"with {where}", f"in records with {where.replace('_', ' ')}") if where else phrases
        case Combine(op="missing"):
            return Phrases("incomplete", blank=None)
        case Combine() if len(fields_behind(node)) == 1:
            return _of_change(node, field)
        case Combine(op="minus" | "ratio", of=(one, other)):
            is_first = field in fields_behind(one)
            sides = ("high", "low") if is_first else ("low", "high")
            phrases = Phrases(*sides, (None, None) if node.op == "ratio" else None, blank=None)
            return against(phrases, other if is_first else one)
        case Combine(op="sum" | "mean" | "min" | "max" | "product" | "normalised_sum"):
            return replace(_LEVEL, blank=None).within("with related values", "when taken with related values")
    return replace(_GENERAL, blank=None)


def against(phrases: Phrases, other: Node) -> Phrases:
    field = fields_behind(other)[0]
    time = "the time since " * any(isinstance(part, Field) and part.holds == "date" for part in other.walk())
    return phrases.within(f"against {field}", f"relative to {time}{{{field}}}")


def _of_statistic(node: Aggregate, field: str) -> Phrases:
    if node.of is None or node.stat in _OF_ROWS:
        return _OF_ROWS.get(node.stat, _GENERAL)
    inner = _phrases(node.of, field)
    if _LEVELS.fullmatch(node.stat):
        is_total_of_dates = node.stat == "sum" and isinstance(node.of, Field) and node.of.holds == "date"
        return _GENERAL if is_total_of_dates else inner
    if node.stat == "nonzero":
        return inner if inner.filler else _RATE
    if node.stat == "since_nonzero":
        return replace(_LATELY, filler=inner.filler) if inner.filler else Phrases("old", "recent", blank="no")
    if node.stat in ("distinct", "distinct_share") and node.of.is_categorical:
        return Phrases("varied", "unvaried")
    if node.stat in ("slope", "last_change") and inner == _LEVEL:
        return _TREND
    return _SPREAD if node.stat in ("std", "range", "distinct") else _GENERAL


def _of_change(node: Combine, field: str) -> Phrases:
    """Statistics of one column, set against each other."""
    one, other = node.of[0], node.of[-1]
    if not (isinstance(one, Aggregate) and isinstance(other, Aggregate)) or one.parts != other.parts:
        return _GENERAL
    is_recent = one.stat == other.stat and _days(one.window) < _days(other.window)
    if one.of is None:
        is_share = is_recent and (node.op, one.stat) == ("ratio", "count")
        return Phrases("many_recent", "few_recent") if is_share else _GENERAL
    if _phrases(one, field) != _LEVEL:
        return _GENERAL
    if node.op == "position":
        return Phrases("peak", None, (None, "trough"), 0.5)
    is_later = (is_recent and one.stat == "mean") or (one.stat, other.stat) in _LATER_AND_EARLIER
    return replace(_TREND, pivot=float(node.op == "ratio")) if is_later and node.op in ("minus", "ratio") else _GENERAL


def _days(window: str) -> float:
    """How far back a window reaches. One that counts rows has no length in time."""
    return math.inf if window == "all" else Duration.parse(window).days if window[0].isdigit() else math.nan


@dataclass(frozen=True)
class Clue:
    """A value that may speak for a contribution."""

    name: str
    phrases: Phrases
    own: tuple[str, ...] = ()
    """In a feature of several fields, this field's inputs. It is silent if one of them is on the safer side."""
    pair: Combine | None = None
    """A ratio or a difference of the case's values, whose phrases are those of the first of `own`."""


def clues_for(node: Node, field: str, curves: Mapping[str, Curve]) -> list[Clue]:
    """The first of them that has something to say is used."""
    if isinstance(node, Probe):
        return clues_for(node.of, field, curves)
    if isinstance(node, Field | OverHistory) or (len(fields_behind(node)) == 1 and not isinstance(node, Formula)):
        return [Clue(node.name, phrases_for(node, field, curves))]
    inputs = [each for each in inputs_of([node]) if field in fields_behind(each)]
    own, alone = tuple(each.name for each in inputs), [Clue(e.name, phrases_for(e, field, curves)) for e in inputs]
    if isinstance(node, Formula):
        named = _LEVEL.within(f"by {node.label}", f"as measured by {plain(node.label)}")
        return [*alone, Clue(node.name, replace(named, high="text", low="text", blank=None), own)]
    if isinstance(node, Combine) and node.op == "missing":
        return [replace(clue, phrases=Phrases(blank=clue.phrases.blank)) for clue in alone]
    if isinstance(node, Combine) and node.op in ("minus", "ratio") and inputs and inputs[0] in node.of:
        other = node.of[1] if inputs[0] == node.of[0] else node.of[0]
        return [Clue(node.name, replace(against(alone[0].phrases, other), blank=None), own, node), *alone]
    return alone
