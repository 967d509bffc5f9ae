"""Workers on one machine: one task at a time, with each task's results in a file of the scratch folder."""

import os
import pickle
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from obligor.execution.progress import tick
from obligor.execution.scratch import Scratch
from obligor.execution.workers import TO_DRIVER, Keyed, fingerprint

_FOOTER_BYTES = 8


@dataclass
class _Given:
    make: Callable[[int], Any]
    identity: str

    def values(self, key: int) -> list[Any]:
        return [self.make(key)]


@dataclass
class _Step:
    """A step runs when its results are first read. It skips the tasks that an earlier run finished."""

    scratch: Scratch
    task: Callable[[int], Keyed]
    count: int
    identity: str
    consumed: Sequence[_Step] = ()
    """Input steps whose files are deleted once this one has run."""

    @cached_property
    def _places(self) -> dict[int, list[tuple[Path, int]]]:
        folder, places = self.scratch.entry(self.identity), dict[int, list[tuple[Path, int]]]()
        for number in range(self.count):
            index = self._index(path := folder / str(number))
            for key, offset in self._run(number, path) if index is None else index:
                places.setdefault(key, []).append((path, offset))
        self.scratch.drop({self.scratch.entry(each.identity) for each in self.consumed})
        for each in self.consumed:
            each.__dict__.pop("_places", None)
        return places

    def _run(self, number: int, path: Path) -> list[tuple[int, int]]:
        """A file holds each value, then the list of their keys and offsets, then that list's own offset."""
        index, results = [], self.task(number)
        tick(number, self.count)
        with self.scratch.writing(path) as file:
            for key, value in results:
                index.append((key, file.tell()))
                pickle.dump(value, file, 5)
            end = file.tell()
            pickle.dump(index, file)
            file.write(end.to_bytes(_FOOTER_BYTES))
        return index

    @staticmethod
    def _index(path: Path) -> list[tuple[int, int]] | None:
        with suppress(OSError, EOFError, ValueError, OverflowError, pickle.UnpicklingError), path.open("rb") as file:
            file.seek(-_FOOTER_BYTES, os.SEEK_END)
            file.seek(int.from_bytes(file.read()))
            return list(pickle.load(file))
        return None

    def values(self, key: int) -> list[Any]:
        found = []
        for path, offset in self._places.get(key, []):
            with self.scratch.explaining_errors(), path.open("rb") as file:
                file.seek(offset)
                found.append(pickle.load(file))
        return found


@dataclass
class DiskWorkers:
    scratch: Scratch

    def given(self, make: Callable[[int], Any], count: int, identity: str) -> _Given:
        return _Given(make, identity)

    def scatter(self, task: Callable[[Any], Keyed], items: Any, identity: str) -> _Step:
        return _Step(self.scratch, lambda number: task(items[number]), len(items), identity)

    def regroup(
        self, task: Callable[..., Keyed], inputs: Sequence[Any], count: int, identity: str, *, consume: bool = False
    ) -> _Step:
        def run(key: int) -> Keyed:
            return task(key, *(each.values(key) for each in inputs))

        identity = fingerprint(identity, count, [each.identity for each in inputs])
        return _Step(self.scratch, run, count, identity, inputs if consume else ())

    def collect(self, blocks: _Step) -> list[Any]:
        """Cached separately, so that they survive when the blocks are consumed."""
        if (results := self.scratch.recall(f"results of {blocks.identity}")) is None:
            self.scratch.keep(f"results of {blocks.identity}", results := blocks.values(TO_DRIVER))
        return list(results)

    def stream(self, task: Callable[..., Any], inputs: Sequence[Any], count: int) -> Iterator[Any]:
        return (task(key, *(each.values(key) for each in inputs)) for key in range(count))

    def call(self, function: Callable[[], Any]) -> Any:
        return function()
