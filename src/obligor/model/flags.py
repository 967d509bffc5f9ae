"""A case's flags, which name the values that its model has no evidence on, and their count over a run."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np
import polars as pl

_MOST_NAMED = 8


@dataclass(frozen=True)
class Flag:
    name: str
    """A column or a table."""
    problem: str

    def __str__(self) -> str:
        return f"{self.name}: {self.problem}"


def flag_column(flags: Mapping[int, list[Flag]], cases: int) -> pl.Series:
    texts = ["; ".join(map(str, own)) for own in flags.values()]
    return pl.repeat(None, cases, dtype=pl.String, eager=True).alias("flags").scatter(list(flags), texts)


@dataclass
class FlagTally:
    cases: int = 0
    referred: int = 0
    names: Counter[str] = field(default_factory=Counter)

    @classmethod
    def of(cls, flags: Mapping[int, list[Flag]], decisions: np.ndarray) -> FlagTally:
        names = Counter(flag.name for own in flags.values() for flag in own)
        return cls(len(flags), int((decisions[list(flags)] == "refer").sum()), names)

    def passing(self, batches: Iterable[tuple[pl.DataFrame, FlagTally]]) -> Iterator[pl.DataFrame]:
        """Yield each batch's scores, and add its tally to this one."""
        for scores, own in batches:
            self.cases, self.referred = self.cases + own.cases, self.referred + own.referred
            self.names.update(own.names)
            yield scores

    def describe(self, total: int) -> str:
        named = [f"{name} ({count:,})" for name, count in self.names.most_common(_MOST_NAMED)]
        more = f" and {len(self.names) - _MOST_NAMED} more" * (len(self.names) > _MOST_NAMED)
        return (
            f"{self.cases:,} of {total:,} cases have a value that the model has no evidence on, which scores as "
            f"neutral: {', '.join(named)}{more}. {self.referred:,} of them are referred. "
            "--decisions gives each case's flags."
        )
