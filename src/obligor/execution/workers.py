"""The interface that partitioned jobs run on: it runs tasks, and groups their results by key."""

import hashlib
import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Protocol

TO_DRIVER = -1  # The key for results that go back to the driver.

# Values grouped by key. The type is private to each implementation of `Workers`.
Blocks = Any
Keyed = Iterable[tuple[int, Any]]


class Workers(Protocol):
    """An `identity` is a cache key. It must cover all that a step's result depends on, besides its input blocks."""

    def given(self, make: Callable[[int], Any], count: int, identity: str) -> Blocks:
        """Blocks that hold `make(key)`, computed on the driver, for each key below `count`."""

    def scatter(self, task: Callable[[Any], Keyed], items: Any, identity: str) -> Blocks:
        """Run a task on each item."""

    def regroup(
        self, task: Callable[..., Keyed], inputs: Sequence[Blocks], count: int, identity: str, *, consume: bool = False
    ) -> Blocks:
        """Run a task on each key and its list of values in each input. `consume` lets the inputs be deleted."""

    def collect(self, blocks: Blocks) -> list[Any]:
        """The values under TO_DRIVER, in the order of their tasks."""

    def stream(self, task: Callable[..., Any], inputs: Sequence[Blocks], count: int) -> Iterator[Any]:
        """Like `regroup`, but each task's one result comes to the driver, in order."""

    def call(self, function: Callable[[], Any]) -> Any:
        """Run one function on a worker."""


def fingerprint(*parts: Any) -> str:
    """A hash of plain values and arrays."""
    digest = hashlib.sha256()

    class Sink:
        write = staticmethod(digest.update)

    pickler = pickle.Pickler(Sink(), 5)
    pickler.fast = True  # Otherwise the hash would depend on whether equal values are the same object.
    pickler.dump(parts)
    return digest.hexdigest()[:32]
