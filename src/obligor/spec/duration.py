"""Lengths of time as users spell them."""

import re
from dataclasses import dataclass
from functools import cache

DAY = 86_400_000_000  # All times are whole microseconds.
UNIT_DAYS = {"h": 1 / 24, "d": 1.0, "w": 7.0, "mo": 30.4375, "y": 365.25}
_UNIT_WORDS = {"h": "hour", "d": "day", "w": "week", "mo": "month", "y": "year"}


@dataclass(frozen=True)
class Duration:
    amount: int
    unit: str

    @staticmethod
    @cache
    def parse(text: str) -> Duration:
        match = re.fullmatch(r"(\d{1,6}) ?(h|d|w|mo|y)", text.strip().lower())
        if not match or int(match[1]) * UNIT_DAYS[match[2]] > 200 * 365.25:
            raise ValueError(f"{text!r} is not a length of time up to 200 years; write one like 30d, 2w, 6mo or 1y")
        return Duration(int(match[1]), match[2])

    @property
    def days(self) -> float:
        """The nominal length. Against a calendar, months and years follow the calendar instead."""
        return self.amount * UNIT_DAYS[self.unit]

    @property
    def words(self) -> str:
        return f"{self.amount} {_UNIT_WORDS[self.unit]}{'' if self.amount == 1 else 's'}"

    def __str__(self) -> str:
        return f"{self.amount}{self.unit}"


def parse_seconds(budget: str | float) -> float:
    """Read a time budget such as `90s`, `5m`, `1h` or a plain number of seconds."""
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?(s|m|min|h|)", str(budget).strip().lower())
    if not match or not float(match[1]):
        raise ValueError(f"{budget!r} is not a time budget; write one like 90s, 5m or 1h")
    return float(match[1]) * {"": 1, "s": 1, "m": 60, "min": 60, "h": 3600}[match[2]]
