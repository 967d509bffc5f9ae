"""Files that are written whole or not at all, and the checks that come before the work."""

import errno
import os
import shutil
import stat
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from obligor.errors import DataError, ObligorError

DRAFT_PREFIX = ".obligor-draft-"


@contextmanager
def explaining_write(path: Path, kind: type[ObligorError] = DataError) -> Iterator[None]:
    """Turn the system's error into one that names the output and a remedy."""
    try:
        yield
    except OSError as error:
        is_full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        remedy = "free some space, or choose another place" if is_full else "choose another place"
        raise kind(f"cannot write {path}: {error.strerror or error}; {remedy}") from None


def check_folder_is_writable(folder: Path) -> None:
    """Raise the `OSError` that making this folder, or a file in it, would raise. Nothing is left behind."""
    for each in (folder, *folder.parents):
        with suppress(FileNotFoundError):
            each.stat()
            with tempfile.NamedTemporaryFile(prefix=DRAFT_PREFIX, dir=each, buffering=0) as probe:
                probe.write(b"\0")  # A full disk still takes an empty file.
            return
        if each.exists():  # In a place such as /proc, making a file fails as if the folder were absent.
            raise OSError(errno.EACCES, f"{each} takes no new files")


def check_file_is_replaceable(path: Path) -> None:
    """Raise an `OSError` if something is at this path that a new file cannot or should not replace."""
    try:
        mode = path.stat().st_mode
    except FileNotFoundError:
        return
    if not stat.S_ISREG(mode):
        raise OSError(errno.EINVAL, f"{path.name} is {'a folder' if stat.S_ISDIR(mode) else 'not an ordinary file'}")
    if any(mount.mountpoint == str(path) for mount in psutil.disk_partitions(all=True)):
        raise OSError(errno.EBUSY, f"{path.name} is mounted on its own, and only a mounted folder can take a new file")
    if not os.access(path, os.W_OK):
        raise OSError(errno.EACCES, f"{path.name} is write-protected")


@contextmanager
def made_folder(folder: Path) -> Iterator[None]:
    """Make a folder and its parents, and remove those that were made if the block fails."""
    absent = [each for each in (folder, *folder.parents) if not each.exists()]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        yield
    except BaseException:
        for each in absent:
            with suppress(OSError):
                each.rmdir()
        raise


def flush(path: Path) -> None:
    """Wait until a file is on the disk. Some file systems report a lack of space only now."""
    with path.open("rb+") as file:
        os.fsync(file.fileno())


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a draft that takes the file's place only once it is whole. A link stays, and its target is replaced."""
    target = path.resolve()
    draft = target.with_name(DRAFT_PREFIX + uuid.uuid4().hex)
    with explaining_write(path), made_folder(target.parent):
        try:
            yield draft
            flush(draft)
            if target.exists():
                shutil.copymode(target, draft)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)


def is_private(folder: Path) -> bool:
    """Whether only this user can change what is in a folder."""
    facts = folder.lstat()
    return not hasattr(os, "getuid") or (facts.st_uid == os.getuid() and not facts.st_mode & 0o022)


def cache_folder() -> Path:
    """The user's cache folder, or a private temporary one for a user with no home to write in."""
    with suppress(OSError, RuntimeError):
        usual = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        check_folder_is_writable(usual)
        return usual
    folder = Path(tempfile.gettempdir(), f"obligor-{os.getuid() if hasattr(os, 'getuid') else 'cache'}")
    folder.mkdir(0o700, exist_ok=True)
    if not is_private(folder):  # What is cached is later loaded as code.
        raise OSError(errno.EACCES, f"others can write to {folder}")
    return folder
