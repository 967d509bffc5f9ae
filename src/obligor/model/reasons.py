"""Why a case scored as it did: contributions to its log-odds, grouped by source field, and the worst of them
in words.
"""

import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import tomlkit
from pydantic import BaseModel, ValidationError

from obligor.encoders.groups import WithinGroup
from obligor.engine.core import Matrix
from obligor.errors import ModelError
from obligor.execution.folders import WORDING
from obligor.features.plan import ROWS, Combine, Formula, Node, OverHistory, Probe
from obligor.model.blend import Blend
from obligor.model.contract import is_code_flag
from obligor.spec import CASES
from obligor.spec.fields import Strict

MOST_REASONS = 4
_HEADER = """\
# The code and wording of each reason. Edit them freely: no score depends on this file.
# Fields that are given the same code become one reason, with the first one's text.
"""


class Wording(Strict):
    code: str
    text: str


class Baseline(BaseModel):
    """The training cases' averages, against which a case is judged."""

    log_odds: float
    contributions: dict[str, float]
    error: float
    """The most by which a sampled case's contributions missed its log-odds."""

    @classmethod
    def of(cls, parts: dict[str, np.ndarray], log_odds: np.ndarray) -> Baseline:
        """From the contributions and the log-odds of a sample of the cases."""
        residual = log_odds - sum(parts.values())
        averages = {name: float(part.mean()) for name, part in parts.items()}
        return cls(log_odds=log_odds.mean(), contributions=averages, error=np.abs(residual - residual.mean()).max())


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


def _default_text(field: str) -> str:
    table, _, column = field.partition(".")
    if column == ROWS:
        return f"Number and timing of {table} records"
    words = column.replace("_", " ").strip() or table
    words = words.capitalize() if words.isupper() else words[0].upper() + words[1:]
    return words if table == CASES or not column else f"{words} ({table})"


def read_wording(content: bytes) -> dict[str, Wording]:
    try:
        return {
            field: Wording.model_validate(each) for field, each in tomllib.loads(content.decode("utf-8-sig")).items()
        }
    except ValidationError:
        raise ModelError(
            f"each block of the model's {WORDING} needs a `code` and a `text`, both in quotes, and no more"
        ) from None
    except ValueError as error:
        raise ModelError(f"the model's {WORDING} is not valid TOML in UTF-8: {error}") from None


def write_wording(wording: Mapping[str, Wording]) -> bytes:
    return (_HEADER + "\n" + tomlkit.dumps({field: each.model_dump() for field, each in wording.items()})).encode()


@dataclass
class Reason:
    code: str
    text: str
    detail: str
    """The feature that weighed most, with the case's value."""
    points: float
    """How many points it cost against the average case."""


@dataclass
class Explainer:
    blend: Blend
    nodes: dict[str, Node]
    baseline: Baseline
    edited: dict[str, Wording]

    @cached_property
    def _fields(self) -> dict[str, list[str]]:
        """For each contribution, the fields that share it equally."""
        encoders = {name: e for bag in self.blend.bags for e in bag.encoders for name in e.outputs}
        found = {}
        for name in self.baseline.contributions:
            encoder = encoders.get(name)
            inputs = [name] if encoder is None else encoder.inputs[: 1 if isinstance(encoder, WithinGroup) else None]
            if encoder is not None and encoder.type == "same_applicant":
                found[name] = [f"{CASES}.outcomes of the applicant's earlier accounts"]
            else:
                found[name] = list(dict.fromkeys(field for each in inputs for field in fields_behind(self.nodes[each])))
        return found

    @cached_property
    def wording(self) -> dict[str, Wording]:
        """The edited wording, and a default for each field that lacks one."""
        fields = sorted({field for own in self._fields.values() for field in own})
        taken = {each.code for each in self.edited.values()}
        codes = (code for number in range(1, len(fields) + len(taken) + 1) if (code := f"R{number:02}") not in taken)
        return self.edited | {
            f: Wording(code=next(codes), text=_default_text(f)) for f in fields if f not in self.edited
        }

    @cached_property
    def reasons(self) -> list[Wording]:
        used = {self.wording[field].code for own in self._fields.values() for field in own}
        firsts = {each.code: each for each in reversed(self.wording.values()) if each.code in used}
        return [firsts[code] for code in sorted(firsts)]

    @cached_property
    def _shares(self) -> np.ndarray:
        """One row for each reason and one column for each contribution."""
        row_of = {each.code: row for row, each in enumerate(self.reasons)}
        shares = np.zeros((len(row_of), len(self._fields)))
        for column, fields in enumerate(self._fields.values()):
            for field in fields:
                shares[row_of[self.wording[field].code], column] += 1 / len(fields)
        return shares

    @cached_property
    def _evidence(self) -> list[tuple[str, str]]:
        """For each contribution, the name and description of the value to quote. A code's flag quotes its column."""

        def quoted(name: str) -> tuple[str, str]:
            if (node := self.nodes.get(name)) and is_code_flag(node):
                return node.of.name, node.of.description
            return name, self.blend.describe(name, self.nodes)

        return list(map(quoted, self._fields))

    def _gaps(self, parts: Mapping[str, np.ndarray]) -> np.ndarray:
        return np.array([parts[name] - usual for name, usual in self.baseline.contributions.items()])

    def contributions(self, parts: Mapping[str, np.ndarray]) -> np.ndarray:
        """One row for each of `reasons`. With the baseline's log-odds they add up to each case's."""
        return np.asarray(self._shares @ self._gaps(parts))

    def adverse(self, parts: Mapping[str, np.ndarray], matrix: Matrix, points_per_unit: float) -> list[list[Reason]]:
        """For each case, up to four reasons that raised its risk above the average case's, worst first."""
        gaps = self._gaps(parts)
        totals = (self._shares @ gaps).round(9)  # So that ties break by code, in any batch.
        worst = np.argsort(-totals, axis=0, kind="stable")[:MOST_REASONS]
        leading = np.zeros_like(worst)
        for row in np.unique(worst):
            ranks, cases = np.nonzero(worst == row)
            own = np.flatnonzero(self._shares[row])
            leading[ranks, cases] = own[(gaps[np.ix_(own, cases)] * self._shares[row, own, None]).argmax(axis=0)]
        costs = np.take_along_axis(totals, worst, axis=0) * points_per_unit

        def reason(case: int, row: int, lead: int, cost: float) -> Reason:
            name, description = self._evidence[lead]
            detail = f"{description}: {shown(matrix, name, case)}" if name in matrix.row_of else description
            return Reason(self.reasons[row].code, self.reasons[row].text, detail, round(cost, 2))

        by_case = zip(worst.T.tolist(), leading.T.tolist(), costs.T.tolist(), strict=True)
        return [
            [reason(case, *each) for each in zip(*own, strict=True) if each[2] > 0] for case, own in enumerate(by_case)
        ]


def shown(matrix: Matrix, name: str, case: int) -> str:
    """A case's value in words. A special code is blank in the matrix, and is known by its flag."""
    value = float(matrix[name][case])
    if value != value:
        flags = (node for node in matrix.nodes if is_code_flag(node) and node.of.name == name)
        return next((f"code {flag.value:.15g}" for flag in flags if matrix[flag.name][case] == 1), "missing")
    if name in matrix.levels:
        return matrix.levels[name][int(value)]
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"
