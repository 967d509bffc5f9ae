"""Folders that are written whole or not at all, and the files that a manifest refers to."""

import ctypes
import hashlib
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic_core import core_schema

from obligor.errors import ModelError

_AT_WORKING_FOLDER, _EXCHANGE = -100, 2  # From Linux's renameat2(2).


@dataclass(frozen=True)
class Attachment:
    """Bytes in an open format. In a manifest it is the name of a file, which holds a hash of the content."""

    suffix: str
    content: bytes

    @property
    def file_name(self) -> str:
        return hashlib.sha256(self.content).hexdigest()[:32] + self.suffix

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: Any) -> core_schema.CoreSchema:
        write = core_schema.plain_serializer_function_ser_schema(cls._write, info_arg=True)
        return core_schema.with_info_plain_validator_function(cls._read, serialization=write)

    @staticmethod
    def _write(attachment: "Attachment", info: Any) -> str:
        if info.context:
            (info.context["folder"] / attachment.file_name).write_bytes(attachment.content)
        return attachment.file_name

    @classmethod
    def _read(cls, name: Any, info: Any) -> "Attachment":
        if isinstance(name, cls):
            return name
        if not isinstance(name, str) or not re.fullmatch(r"[0-9a-f]{32}[.a-z]+", name):
            raise ValueError(f"{name!r:.60} is not the name of a model's file")
        path = info.context["folder"] / name
        if not path.is_file() or (attachment := cls(name[32:], path.read_bytes())).file_name != name:
            raise ModelError(f"the model's file {path} is missing or damaged; copy the folder again, or refit")
        return attachment


@contextmanager
def replacing_folder(path: Path) -> Iterator[Path]:
    """Yield an empty folder that takes the place of `path` once the block has ended without an error."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=f".{path.name}.", dir=path.parent) as scratch:
            draft = Path(scratch, "new")
            draft.mkdir()
            yield draft
            if not path.exists():
                draft.rename(path)
            elif not _exchange(draft, path):
                path.rename(Path(scratch, "old"))
                try:
                    draft.rename(path)
                except BaseException:
                    shutil.move(Path(scratch, "old"), path)
                    raise
    except OSError as error:
        raise ModelError(f"cannot write {path}: {error.strerror or error}") from None


def _exchange(one: Path, other: Path) -> bool:
    """Swap two folders in one step, where the system can, so that a kill finds one or the other in place."""
    swap = getattr(ctypes.CDLL(None), "renameat2", None) if sys.platform == "linux" else None
    return bool(
        swap and swap(_AT_WORKING_FOLDER, os.fsencode(one), _AT_WORKING_FOLDER, os.fsencode(other), _EXCHANGE) == 0
    )
