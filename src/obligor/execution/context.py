"""Where a job runs, and how much memory it may use."""

import os
import re
from functools import cached_property
from pathlib import Path
from typing import Any, Self, TypedDict

from obligor.errors import SpecError
from obligor.execution.disk import DiskWorkers
from obligor.execution.limits import free_memory
from obligor.execution.scratch import Scratch, default_folder
from obligor.execution.spark import SparkWorkers, start_session
from obligor.execution.workers import Workers

GB = 2**30
_SAFE_SHARE = 0.7
_LIBRARIES = 0.6 * GB  # What Python and the libraries take before any data.
_PARTITION_BYTES = 2**20, GB  # Larger partitions are no faster.


def parse_memory(memory: str | float) -> int:
    """Such as `"4GB"` or `"512 MiB"`, or a number of bytes."""
    found = re.fullmatch(r"(?i)\s*(\d+(?:\.\d+)?)\s*([kmgt])i?b?\s*", str(memory))
    size = float(found[1]) * 1024 ** (1 + "kmgt".index(found[2].lower())) if found else memory
    if isinstance(size, str) or not 2**20 <= size < 2**60:
        raise SpecError(f"{memory!r} is not a memory limit of at least 1MB; write one like 4GB")
    return int(size)


def _default_limit() -> int:
    """In coarse steps, so that two runs on one machine plan alike."""
    safe = _SAFE_SHARE * free_memory()
    step = GB if safe >= 4 * GB else GB // 4
    return max(round(safe / step), 1) * step


class ExecutionOptions(TypedDict, total=False):
    memory: str | float | None
    """The most to use, such as `"4GB"`. Tables that would not fit are split into partitions on disk."""
    spark: Any
    """A master's URL or a SparkSession, to run the partitions there."""
    scratch: str | os.PathLike[str] | None
    """A folder to keep partitions and finished work in, however small the data."""


class ExecutionContext:
    """Use it in a `with` block. Nothing is started or written until a job turns out to need it."""

    def __init__(
        self,
        memory: str | float | None = None,
        spark: Any = None,
        scratch: str | os.PathLike[str] | None = None,
        *,
        keeps_work: bool = True,
    ) -> None:
        self.is_limit_stated = memory is not None
        self.memory = _default_limit() if memory is None else parse_memory(memory)
        self.spark, self._folder, self._keeps_work = spark, scratch, keeps_work
        self._started: Any = None

    @property
    def always_splits(self) -> bool:
        return self.spark is not None or self._folder is not None

    @property
    def partition_bytes(self) -> int:
        """The working memory of one task."""
        least, most = _PARTITION_BYTES
        return int(min(max(0.25 * (self.memory - _LIBRARIES), self.memory / 10, least), most))

    @cached_property
    def scratch(self) -> Scratch:
        return Scratch(Path(self._folder) if self._folder else default_folder())

    @cached_property
    def workers(self) -> Workers:
        if self.spark is None:
            return DiskWorkers(self.scratch)
        if isinstance(self.spark, str):
            self._started = start_session(self.spark)
        return SparkWorkers(self._started or self.spark)

    @property
    def is_in_use(self) -> bool:
        return "workers" in self.__dict__

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if "scratch" in self.__dict__:
            self.scratch.close(keep=self._keeps_work or kind is not None)
        if self._started:
            self._started.stop()
        elif self.is_in_use and isinstance(self.workers, SparkWorkers):
            self.workers.close()
