"""The folder where finished work is kept between runs."""

import os
import pickle
import shutil
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib.metadata import distributions
from pathlib import Path
from typing import IO, Any

import psutil

from obligor.errors import DataError
from obligor.execution.files import cache_folder, is_private
from obligor.execution.workers import fingerprint

_KEPT_DAYS = 7
_MOST_KEPT_BYTES = 20 * 2**30
_LIBRARIES = {"polars", "numpy", "numba", "lightgbm", "catboost", "xgboost", "xgboost-cpu", "scikit-learn", "torch"}


def default_folder() -> Path:
    try:
        return Path(os.environ.get("OBLIGOR_SCRATCH") or cache_folder())
    except OSError as error:
        raise DataError(f"there is no folder for scratch files: {error.strerror}; choose one with --scratch") from None


@cache
def _code_hash() -> str:
    """A hash of the source and the library versions, so that results are reused only by the same code."""
    own = [path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py"))]
    return fingerprint(own, sorted({(d.name, d.version) for d in distributions() if d.name in _LIBRARIES}))


class Scratch:
    """A cache with one folder for each step. Its files are written atomically."""

    def __init__(self, folder: Path) -> None:
        self.root, self._used = folder.expanduser() / "obligor-scratch", set[Path]()
        self._marker = self.root / f"run-{os.getpid()}-{uuid.uuid4().hex}"
        with self.explaining_errors():
            self.root.mkdir(0o700, parents=True, exist_ok=True)
            # It holds customers' rows, and pickles that this process will load.
            if not is_private(self.root.resolve()):
                raise DataError(f"others can write to {self.root}; choose a folder of your own with --scratch")
            self._marker.touch()  # Before trimming, so that two runs that start together keep each other's work.
            self._trim()

    @contextmanager
    def explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise DataError(
                f"cannot use the scratch folder {self.root}: {error.strerror or error}; "
                "free some space there or choose another with --scratch, and run again"
            ) from None

    def entry(self, identity: str) -> Path:
        folder = self.root / fingerprint(_code_hash(), identity)
        with self.explaining_errors():
            folder.mkdir(exist_ok=True)
            os.utime(folder)
        self._used.add(folder)
        return folder

    @contextmanager
    def writing(self, path: Path) -> Iterator[IO[bytes]]:
        draft = path.with_suffix(f".{uuid.uuid4().hex}.draft")
        try:
            with self.explaining_errors():
                with draft.open("wb") as file:
                    yield file
                draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)

    def recall(self, identity: str) -> Any:
        """The value that `keep` stored, or None if it is absent or damaged."""
        with suppress(OSError, EOFError, pickle.UnpicklingError):
            return pickle.loads((self.entry(identity) / "value").read_bytes())

    def keep(self, identity: str, value: Any) -> None:
        with self.writing(self.entry(identity) / "value") as file:
            pickle.dump(value, file, 5)

    def drop(self, entries: set[Path]) -> None:
        """Delete these entries, unless another run is using the folder and may be reading them."""
        for folder in () if self._is_shared() else entries:
            shutil.rmtree(folder, ignore_errors=True)

    def close(self, *, keep: bool) -> None:
        with suppress(OSError):
            self.drop(set() if keep else self._used)
            self._trim()
        self._marker.unlink(missing_ok=True)

    def _is_shared(self) -> bool:
        others = [marker for marker in self.root.glob("run-*") if marker != self._marker]
        for marker in others:
            if not psutil.pid_exists(int(marker.name.split("-")[1])):
                marker.unlink(missing_ok=True)
        return any(marker.exists() for marker in others)

    def _trim(self) -> None:
        """Delete entries that are too old, and the least recently used ones beyond the size limit."""
        if self._is_shared():
            return
        for draft in self.root.glob("*/*.draft"):
            draft.unlink()
        entries = sorted(
            (path for path in self.root.iterdir() if path.is_dir()), key=lambda path: -path.stat().st_mtime
        )
        sizes = [sum(file.stat().st_size for file in entry.iterdir()) for entry in entries]
        room = min(_MOST_KEPT_BYTES, (shutil.disk_usage(self.root).free + sum(sizes)) // 2)
        for entry, size in zip(entries, sizes, strict=True):
            if size > room or entry.stat().st_mtime < time.time() - _KEPT_DAYS * 86400:
                shutil.rmtree(entry, ignore_errors=True)
            else:
                room -= size
