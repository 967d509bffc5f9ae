"""What large jobs ask of the place where they run: to run tasks, and to group their results by key."""

import hashlib
import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Protocol

NOTES = -1  # The key of what a task has to tell the driver.

# Values grouped by key. Only the workers that made them can look inside.
Blocks = Any
Keyed = Iterable[tuple[int, Any]]


class Workers(Protocol):
    """An `identity` stands for all that a step's result depends on, besides its input blocks."""

    def given(self, make: Callable[[int], Any], count: int, identity: str) -> Blocks:
        """One value from the driver for each key."""

    def scatter(self, task: Callable[[Any], Keyed], items: Any, identity: str, *, is_passing: bool = False) -> Blocks:
        """Run a task on each item. Blocks that are only passing are dropped once another step has read them."""

    def regroup(
        self,
        task: Callable[..., Keyed],
        inputs: Sequence[Blocks],
        count: int,
        identity: str,
        *,
        is_passing: bool = False,
    ) -> Blocks:
        """For each key, run a task on the key and on the list of its values in each input."""

    def notes(self, blocks: Blocks) -> list[Any]:
        """The values under NOTES, in the order of their tasks."""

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
    pickler.fast = True  # Otherwise equal values hash apart, by whether they are the same object.
    pickler.dump(parts)
    return digest.hexdigest()[:32]
