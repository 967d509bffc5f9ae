"""Why a case scored as it did: contributions to its log-odds, grouped by source field, and the worst in words.

A field is a reason only if one of the values that count against the case allows a true statement about it.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import groupby, islice
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel

from obligor.encoders.groups import WithinGroup
from obligor.engine.core import Matrix
from obligor.features.plan import ROWS, Field, Node, OverHistory, unique
from obligor.model.blend import Blend
from obligor.model.contract import inputs_of, row_count
from obligor.model.curves import MISSING, NO_ROWS, Curve, Readings, Side
from obligor.model.reference import Histogram
from obligor.model.screening import Screened
from obligor.model.statements import Clue, Phrases, Statement, clues_for, fields_behind
from obligor.model.wording import ABSENCES, SENTENCES, Wording, default_name, is_edited_text, new_code, plain
from obligor.spec import CASES

MOST_REASONS = 4
_LEAST_POINTS = 0.5  # Less rounds to nothing.
_EARLIER_ACCOUNTS = f"{CASES}.outcomes of the applicant's earlier accounts"
_OPPOSITE: dict[Side, Side] = {"high": "low", "low": "high"}
_MORE_OR_LESS = {
    "high": ("high", "long", "rising", "peak", "frequent", "recent"),
    "low": ("low", "short", "falling", "trough", "infrequent", "old", "no"),
}
_stated = Phrases().statement


class Baseline(BaseModel):
    """The training cases, against which a case is judged."""

    log_odds: float
    contributions: dict[str, float]
    """Their averages."""
    error: float
    """The most by which a sampled case's contributions missed its log-odds."""
    curves: dict[str, Curve] = {}
    """For each feature, and each input of one. Empty in an older model."""

    def rescaled(self, slope: float, intercept: float) -> Baseline:
        return Baseline(
            log_odds=slope * self.log_odds + intercept,
            contributions={name: slope * usual for name, usual in self.contributions.items()},
            error=slope * self.error,
            curves={name: curve.rescaled(slope) for name, curve in self.curves.items()},
        )


@dataclass
class Reason:
    code: str
    text: str
    """The sentence for the applicant."""
    detail: str
    """The evidence for it: a feature, with the case's value."""
    points: float
    """How many points the field cost against the average case."""


class _Share(NamedTuple):
    """One field's equal part of one contribution."""

    contribution: str
    field: str
    fraction: float
    history: str | None
    """For a case with no rows in this table, the part is that of their absence."""
    clues: list[Clue]


class _Said(NamedTuple):
    field: str
    statement: Statement
    quoted: tuple[str, ...]
    value: str | None = None
    """In words, where the number would mislead."""


def nodes_read(features: list[Node]) -> list[Node]:
    """The features, their inputs, and how many rows each history has."""
    inputs = inputs_of(features)
    return unique([*features, *inputs, *(row_count(node.table) for node in inputs if isinstance(node, OverHistory))])


@dataclass
class Explainer:
    blend: Blend
    features: list[Node]
    baseline: Baseline
    histograms: Mapping[str, Histogram]
    edited: dict[str, Wording]

    @cached_property
    def nodes(self) -> dict[str, Node]:
        return {node.name: node for node in nodes_read(self.features)}

    @cached_property
    def curves(self) -> dict[str, Curve]:
        return self.baseline.curves or {name: Curve.around_median(each) for name, each in self.histograms.items()}

    @cached_property
    def _shares(self) -> list[_Share]:
        encoders = {name: e for bag in self.blend.bags for e in bag.encoders for name in e.outputs}
        shares = []
        for name in self.baseline.contributions:
            if (encoder := encoders.get(name)) and encoder.type == "same_applicant":
                shares.append(_Share(name, _EARLIER_ACCOUNTS, 1, None, [Clue(name, Phrases(), (*encoder.inputs,))]))
                continue
            read = [name] if encoder is None else encoder.inputs[: 1 if isinstance(encoder, WithinGroup) else None]
            nodes = [self.nodes[each] for each in read]
            fields = list(dict.fromkeys(each for node in nodes for each in fields_behind(node)))
            for own in fields:
                behind = [node for node in nodes if own in fields_behind(node)]
                clues = [clue for node in behind for clue in clues_for(node, own, self.curves)]
                if len(nodes) == len(fields) == 2 and len(behind) == 1:
                    both = Phrases(riskier="together", blank=None, filler=f"{{{fields[fields[0] == own]}}}")
                    clues.append(Clue(name, both, tuple(sorted(read, key=lambda each: each != behind[0].name))))
                inputs = [node for node in inputs_of(behind) if own in fields_behind(node)]
                history = inputs[0].table if inputs and isinstance(inputs[0], OverHistory) else None
                shares.append(_Share(name, own, 1 / len(fields), history, clues))
        return self._coherent(shares)

    def _coherent(self, shares: list[_Share]) -> list[_Share]:
        """There is too much or too little of a history's column only if its most telling statistic can say so.

        Otherwise a total that is small because the history is short could be cited as too few days late.
        """
        known = self.baseline.curves
        levels = [
            ((share.field, clue.phrases.scope), known[clue.name])
            for share in shares
            for clue in share.clues
            if share.history and clue.name in known and not clue.own and clue.phrases.high in ("high", "long")
        ]
        leading = dict(sorted(levels, key=lambda each: each[1].strength))

        def limited(own: str, clue: Clue) -> Clue:
            if (curve := leading.get((own, clue.phrases.scope))) is None:
                return clue
            barred = [kind for side, kinds in _MORE_OR_LESS.items() if side not in curve.sides for kind in kinds]
            return replace(clue, phrases=clue.phrases.without(barred))

        return [share._replace(clues=[limited(share.field, clue) for clue in share.clues]) for share in shares]

    @cached_property
    def _histories(self) -> list[str]:
        return sorted({share.history for share in self._shares if share.history})

    @cached_property
    def statements(self) -> dict[str, list[Statement]]:
        """For each field, all that can be said of it."""
        found = {own: [_stated("text")] for own in sorted({share.field for share in self._shares})}
        for share in self._shares:
            found[share.field] += [each for clue in share.clues for each in self._possible(clue)]
        for table in self._histories:
            found.setdefault(f"{table}.{ROWS}", [_stated("text")]).append(_stated("none"))
        if _EARLIER_ACCOUNTS in found:
            found[_EARLIER_ACCOUNTS] += map(_stated, ("bad_before", "no_accounts", "no_details"))
        return {own: list(dict.fromkeys(each)) for own, each in found.items()}

    def _possible(self, clue: Clue) -> Iterator[Statement]:
        curve, phrases = self.curves.get(clue.name, Curve()), clue.phrases
        if clue.name not in self.nodes:
            yield phrases.statement("together")
            return
        sides = curve.sides[: curve.ordinary]
        if clue.pair:
            opposite = [_OPPOSITE.get(side, side) for side in sides]
            has_signs = any(min(self.curves.get(part.name, curve).edges, default=0) < 0 for part in clue.pair.of)
            sides = [*sides, *opposite] if has_signs else sides if clue.pair.of[0].name == clue.own[0] else opposite
        for side in dict.fromkeys(sides):
            yield from phrases.possible(side)
        risky = (label for label, side in zip(curve.labels or [], curve.sides, strict=False) if side != "safer")
        yield from filter(None, map(phrases.of_label, risky))
        causes = [cause for cause in curve.absences if cause.startswith("code")]
        yield from filter(None, map(phrases.of_absence, [MISSING, *causes]))
        if not clue.own:
            yield from filter(None, (self.presence(clue, band) for band in range(curve.ordinary)))
            yield _stated("unusual")

    def presence(self, clue: Clue, band: int) -> Statement | None:
        """That there is a value at all, where most cases have none and are safer for it."""
        is_number = clue.phrases.high in ("high", "old", "long", "short") and clue.phrases.blank == "missing"
        is_adverse = is_number and self.curves.get(clue.name, Curve()).counts_for_being_there(band)
        return _stated("yes") if is_adverse else None

    @cached_property
    def wording(self) -> dict[str, Wording]:
        """The edited wording, and a default for all that it lacks."""
        wording, taken = dict(self.edited), {block["code"] for block in self.edited.values()}
        for own, statements in self.statements.items():
            block = wording.get(own) or {"code": new_code(own, taken, in_order=not self.baseline.curves)}
            taken.add(block["code"])
            defaults = {"code": "", "name": default_name(own) + self.suffix(own)}
            wording[own] = defaults | {each.key: each.default for each in statements} | block
            if not is_edited_text(own, wording[own]["text"]):
                wording[own]["text"] = SENTENCES["text"]
        return wording

    def fields_of(self, contribution: str) -> list[str]:
        return [share.field for share in self._shares if share.contribution == contribution]

    def suffix(self, own: str) -> str:
        """A history's column is named with its table, as several may have an amount."""
        table = plain(own.partition(".")[0])
        is_in_history = any(share.history for share in self._shares if share.field == own)
        return f" in {table}" if is_in_history and table not in default_name(own) else ""

    @cached_property
    def _edited_texts(self) -> dict[str, str]:
        """By code: the first edited `text` among the fields that have it."""
        blocks = reversed(self.edited.items())
        return {
            each["code"]: each["text"] for own, each in blocks if "text" in each and is_edited_text(own, each["text"])
        }

    def sentence(self, own: str, statement: Statement) -> str:
        block = self.wording[own]
        text = block.get(statement.key, statement.default)
        if statement.key == "text" or (text == statement.default and statement.kind not in ABSENCES):
            text = self._edited_texts.get(block["code"], text)

        def named(found: re.Match[str]) -> str:
            return (block if found[1] == "name" else self.wording.get(found[1], {})).get("name", found[0])

        filled = re.sub(r"\{([^{}]+)\}", named, text)
        return filled[:1].upper() + filled[1:] if text.startswith("{") else filled

    @cached_property
    def codes(self) -> list[str]:
        return sorted({self.wording[own]["code"] for own in self.statements})

    def gaps(self, parts: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """The contributions against the average case's."""
        return {name: parts[name] - usual for name, usual in self.baseline.contributions.items()}

    @cached_property
    def _layout(self) -> tuple[list[int], np.ndarray, np.ndarray, dict[str, tuple[list[int], int]]]:
        """Each share's contribution, fraction and code; then each history's shares, and the code of its absence."""
        column_of = {name: at for at, name in enumerate(self.baseline.contributions)}
        row_of = {own: self.codes.index(self.wording[own]["code"]) for own in self.statements}
        return (
            [column_of[share.contribution] for share in self._shares],
            np.array([[share.fraction] for share in self._shares]),
            np.array([[row_of[share.field]] for share in self._shares]),
            {
                table: ([at for at, s in enumerate(self._shares) if s.history == table], row_of[f"{table}.{ROWS}"])
                for table in self._histories
            },
        )

    def _split(self, parts: Mapping[str, np.ndarray], matrix: Matrix) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """By case: each share's size, which of `codes` it goes to, and the total of each code."""
        columns, fractions, usual_rows, histories = self._layout
        sizes = np.array([*self.gaps(parts).values()])[columns] * fractions
        rows = np.repeat(usual_rows, cases := sizes.shape[1], axis=1)
        for table, (own, row) in histories.items():
            rows[np.ix_(own, matrix[row_count(table).name] == 0)] = row
        totals = np.bincount((rows * cases + np.arange(cases)).ravel(), sizes.ravel(), len(self.codes) * cases)
        return sizes, rows, totals.reshape(len(self.codes), cases)

    def contributions(self, parts: Mapping[str, np.ndarray], matrix: Matrix) -> np.ndarray:
        """One row for each of `codes`. With the baseline's log-odds they add up to each case's."""
        return self._split(parts, matrix)[2]

    def adverse(self, parts: Mapping[str, np.ndarray], screened: Screened, factor: float) -> list[list[Reason]]:
        """For each case, up to four reasons that raised its risk above the average case's, worst first."""
        sizes, rows, totals = self._split(parts, screened.given)
        # Rounded, so that ties break the same way in any batch.
        sizes, totals = (factor * sizes).round(7), np.take_along_axis((factor * totals).round(7), rows, axis=0)
        counts = (sizes > 0) & (totals >= _LEAST_POINTS)
        order = np.lexsort((-sizes, rows, -totals, ~counts), axis=0)
        judge, texts = _Judge(self, screened, Readings(screened.given, self.blend)), {}

        def reasons(case: int, count: int) -> Iterator[Reason]:
            quoted: set[frozenset[str]] = set()
            code_of, size_of = rows[:, case].tolist(), sizes[:, case].tolist()
            for row, own in groupby(order[:count, case].tolist(), code_of.__getitem__):
                lead, points = None, 0.0
                for at in own:
                    if (said := judge.said(self._shares[at], case)) and frozenset(said.quoted) not in quoted:
                        lead, points = lead or said, points + size_of[at]
                    if lead and points >= _LEAST_POINTS:
                        quoted.add(frozenset(lead.quoted))
                        if lead[:2] not in texts:
                            texts[lead[:2]] = self.sentence(lead.field, lead.statement)
                        detail = "; ".join(judge.quote(name, case, lead.value) for name in lead.quoted)
                        yield Reason(self.codes[row], texts[lead[:2]], detail, round(float(totals[at, case]), 2))
                        break

        return [list(islice(reasons(*each), MOST_REASONS)) for each in enumerate(counts.sum(axis=0).tolist())]


@dataclass
class _Judge:
    """Decides what one batch's values allow to be said."""

    explainer: Explainer
    screened: Screened
    readings: Readings
    _bands: dict[str, list[int]] = field(default_factory=dict)
    _descriptions: dict[str, str] = field(default_factory=dict)

    def quote(self, name: str, case: int, value: str | None) -> str:
        if name not in self._descriptions:
            self._descriptions[name] = self.explainer.blend.describe(name, self.explainer.nodes)
        return f"{self._descriptions[name]}: {value or self.readings.shown(name, case)}"

    def _band(self, name: str, case: int) -> int:
        if name not in self._bands:
            curve = self.explainer.curves.get(name)
            self._bands[name] = curve.bands(name, self.readings).tolist() if curve else [-1] * len(self.readings[name])
        return self._bands[name][case]

    def _side(self, name: str, case: int) -> Side:
        return "neutral" if (band := self._band(name, case)) < 0 else self.explainer.curves[name].sides[band]

    @cached_property
    def _flagged(self) -> dict[int, int]:
        return {case: at for at, case in enumerate(self.screened.flags)}

    def _was_set_aside(self, name: str, case: int) -> bool:
        """Whether the input contract found no evidence on the value, so that its size did not count."""
        if case not in self._flagged or (neutral := self.screened.neutral) is None:
            return False
        if isinstance(node := self.explainer.nodes.get(name), Field):
            return any(
                flag.name == fields_behind(node)[0].removeprefix(f"{CASES}.") for flag in self.screened.flags[case]
            )
        return name in neutral.row_of and neutral[name][self._flagged[case]] != self.readings[name][case]

    def said(self, share: _Share, case: int) -> _Said | None:
        if share.field == _EARLIER_ACCOUNTS:
            return self._of_earlier_accounts(share.clues[0], case)
        if share.history and not self.readings[count := row_count(share.history).name][case]:
            is_safer = self._side(count, case) == "safer"
            return None if is_safer else _Said(f"{share.history}.{ROWS}", _stated("none"), (count,))
        for clue in share.clues:
            if statement := self._statement(clue, case):
                return _Said(share.field, statement, (clue.name,) if clue.name in self.explainer.nodes else clue.own)
        return None

    def _of_earlier_accounts(self, clue: Clue, case: int) -> _Said | None:
        if (lift := self.readings[clue.name][case]) < 0:
            return None
        kind, value = ("bad_before", "above the average") if lift > 0 else ("no_accounts", "none known")
        if not lift and all(self.readings.absence(detail, case) for detail in clue.own):
            kind, value = "no_details", "no details"
        return _Said(_EARLIER_ACCOUNTS, _stated(kind), (clue.name,), value)

    def _statement(self, clue: Clue, case: int) -> Statement | None:
        name, phrases = clue.name, clue.phrases
        if name not in self.explainer.nodes:  # An encoder of two features.
            is_plain = not (self.readings.absence(clue.own[0], case) or self._was_set_aside(clue.own[0], case))
            return phrases.statement("together") if is_plain and self._side(clue.own[0], case) != "safer" else None
        if any(self._side(own, case) == "safer" for own in clue.own):
            return None
        side, is_set_aside = self._side(name, case), self._was_set_aside(name, case)
        if cause := self.readings.absence(name, case):
            # "Never late" is no lack of information, so it must be shown to be a risk.
            is_adverse = side == "riskier" if phrases.blank in ("never", "no") else side != "safer" or is_set_aside
            return phrases.of_absence(cause) if is_adverse and cause != NO_ROWS else None
        if is_set_aside:
            return None if len(fields_behind(self.explainer.nodes[name])) > 1 else _stated("unusual")
        if name in self.readings.matrix.levels:
            return None if side == "safer" else phrases.of_label(self.readings.shown(name, case))
        value = float(self.readings[name][case])
        if clue.pair:
            return self._of_pair(clue, side, case)
        return (self.explainer.presence(clue, self._band(name, case)) if value else None) or phrases.of_value(
            side, value
        )

    def _of_pair(self, clue: Clue, side: Side, case: int) -> Statement | None:
        """Which way the field's own value pushes a ratio depends on the signs."""
        assert clue.pair
        one, other = (part.name for part in clue.pair.of)
        if side not in _OPPOSITE or any(name not in self.explainer.nodes for name in (one, other)):
            return None
        top, bottom, is_first = self.readings[one][case], self.readings[other][case], clue.own[0] == one
        if clue.pair.op == "ratio" and not is_first and top * bottom <= 0:
            return None
        rises = is_first if clue.pair.op == "minus" else (bottom > 0) == is_first
        return clue.phrases.of_value(side if rises else _OPPOSITE[side], float(top if is_first else bottom))
