"""A draft spec: its blocks, their commented lines, and the questions that are still open."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import polars as pl
import tomlkit

from obligor.drafting.inventory import TableSample
from obligor.spec import CASES
from obligor.spec.addresses import is_url
from obligor.spec.fields import as_list
from obligor.spec.loading import UNSETTLED, place

_LEAVE_OUT = object()


@dataclass(frozen=True)
class Question:
    """A choice that the data cannot settle, and where a wrong guess could leak the future or mislabel cases."""

    text: str
    options: dict[str, Any]
    """Maps each answer's text to its value in the spec. A value of None leaves the key out."""
    takes_several: bool = False

    @property
    def marker(self) -> str:
        return f"{UNSETTLED} {self.text}"


# Returns the chosen value, or the question's marker to leave it open.
Asker = Callable[[Question], Any]


def leave_open(question: Question) -> Any:
    return question.marker


@dataclass(eq=False)
class Section:
    """One block of the spec."""

    name: str
    table: TableSample
    ask: Asker
    parent: Section | None = None
    key: dict[str, str] = field(default_factory=dict)
    about: str = ""
    cutoffs: pl.Series | None = None
    """For each row, the earliest cutoff of the cases that it is linked to."""
    lines: dict[str, Any] = field(default_factory=dict)
    comments: dict[str, str] = field(default_factory=dict)
    advice: list[str] = field(default_factory=list)
    is_declined: bool = False

    @property
    def is_kept(self) -> bool:
        return not self.is_declined and (self.parent is None or self.parent.is_kept)

    @property
    def depth(self) -> int:
        return self.parent.depth + 1 if self.parent else 0

    @property
    def id_columns(self) -> list[str]:
        return as_list(self.lines.get("id", []))

    def after_cutoff(self, column: str) -> pl.Series:
        """For each row, whether this date is on or after the cutoff. Null where either is unknown."""
        assert self.cutoffs is not None
        return self.table.dates[column] >= self.cutoffs

    def put(self, key: str, value: Any, comment: str = "") -> None:
        if value not in (None, [], {}):
            self.lines[key], self.comments[key] = value, comment

    def settle(self, key: str, question: Question) -> Any:
        """Ask, and record the answer. If it is left open, return the first option so that drafting can go on."""
        answer = self.ask(question)
        self.put(key, answer)
        return next(iter(question.options.values()), None) if answer == question.marker else answer

    def confirm(self, key: str, text: str, answers: dict[str, Any]) -> None:
        """Like `settle`, but the user may also leave the table out."""
        answer = self.ask(Question(text, answers | {"leave the table out": _LEAVE_OUT}))
        self.is_declined = answer is _LEAVE_OUT
        self.put(key, None if self.is_declined else answer)

    def block(self) -> dict[str, Any]:
        location = self.table.reading.model_dump(include={"sheet", "table"}, exclude_none=True)
        return {"source": self.table.reading.source} | location | self.lines


@dataclass
class Draft:
    sections: list[Section]
    left_out: dict[str, str]

    @property
    def spec(self) -> dict[str, Any]:
        if not self.sections:
            return {CASES: {"source": f"{UNSETTLED} No table was found. Which file holds the cases?"}}
        return {CASES: self.sections[0].block(), "tables": {each.name: each.block() for each in self.sections[1:]}}

    def tree(self) -> list[str]:
        def below(parent: Section, stem: str) -> Iterator[str]:
            children = [each for each in self.sections if each.parent is parent]
            for child in children:
                is_last = child is children[-1]
                yield f"{stem}{'`- ' if is_last else '|- '}{child.name}: {child.about}"
                yield from below(child, stem + ("   " if is_last else "|  "))

        lines = [line for root in self.sections[:1] for line in [f"{root.table.name}: {root.about}", *below(root, "")]]
        return [_printable(line) for line in lines + [f"Left out {name}: {why}" for name, why in self.left_out.items()]]

    def to_toml(self, folder: Path) -> str:
        """The text of the spec, with paths relative to `folder`."""
        lines = [f"# {line}" for line in self.tree()]
        lines += ["#", f"# A fit refuses any value that starts with {UNSETTLED[:-1]}. Put the answer in its place."]
        if not self.sections:
            return "\n".join([*lines, tomlkit.dumps(self.spec)])
        for section in self.sections:
            block = section.block()
            if not is_url(block["source"]):
                block["source"] = Path(os.path.relpath(block["source"], folder)).as_posix()
            lines += ["", place(section.name if section.name.isascii() else f'"{section.name}"')]
            for key, value in block.items():
                comment = _printable(section.comments.get(key, ""))
                first, *rest = _assignments(key, value)
                lines += [f"{first}  # {comment}" if comment else first, *rest]
            lines += [f"# {_printable(advice)}" for advice in section.advice]
        return "\n".join([*lines, ""])


def _printable(text: str) -> str:
    """Replace control characters, so that a name from a file cannot end a comment or send terminal escapes."""
    return "".join(letter if letter.isprintable() else " " for letter in text)


def spelled(value: Any) -> str:
    """A value as the user would type it into the spec."""
    if isinstance(value, str) and '"' in value and "'" not in value and value.isprintable():
        return f"'{value}'"  # A question that quotes its answers is easier to read without backslashes.
    if not isinstance(value, dict):
        return tomlkit.item(value).as_string()
    return f"{{ {', '.join(f'{tomlkit.key(name).as_string()} = {spelled(each)}' for name, each in value.items())} }}"


def _assignments(key: str, value: Any) -> list[str]:
    inline = f"{key} = {spelled(value)}"
    if not isinstance(value, dict) or len(inline) <= 100:
        return [inline]
    return [f"{key}.{tomlkit.key(name).as_string()} = {spelled(each)}" for name, each in value.items()]
