"""A model's files, and how one set of them replaces another."""

import hashlib
import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic_core import core_schema

from obligor.errors import ModelError
from obligor.execution.files import DRAFT_PREFIX, explaining_write, flush, made_folder

MANIFEST, WORDING = "manifest.json", "reasons.toml"
DOCUMENTS = ("report.html", "report.xlsx")
_ATTACHMENT = re.compile(r"[0-9a-f]{32}(?:\.[a-z]+)+")
_MODEL_DRAFT = f"{DRAFT_PREFIX}model-"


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
    def _write(attachment: Attachment, info: Any) -> str:
        if info.context:
            info.context["files"][attachment.file_name] = attachment.content
        return attachment.file_name

    @classmethod
    def _read(cls, name: Any, info: Any) -> Attachment:
        if isinstance(name, cls):
            return name
        if not isinstance(name, str) or not _ATTACHMENT.fullmatch(name):
            raise ValueError(f"{name!r:.60} is not the name of a model's file")
        path = info.context["folder"] / name
        with suppress(FileNotFoundError):
            if (attachment := cls(name[32:], path.read_bytes())).file_name == name:
                return attachment
        raise ModelError(f"the model's file {path} is missing or damaged; copy the folder again, or refit")


def is_model_file(name: str) -> bool:
    """Whether a model's folder keeps this name for itself. Letter case is ignored, as some file systems ignore it."""
    return name.lower() in (MANIFEST, WORDING, *DOCUMENTS) or bool(_ATTACHMENT.fullmatch(name.lower()))


def _manifest_text(folder: Path) -> str:
    with suppress(OSError):
        return (folder / MANIFEST).read_text(encoding="utf-8", errors="replace")
    return ""


def holds_model(folder: Path) -> bool:
    return bool(re.search(r'"product"\s*:\s*"obligor"', _manifest_text(folder)))


def is_unused(folder: Path) -> bool:
    """Whether a folder holds nothing but what a new volume has, or what a killed first save left."""
    names = {entry.name for entry in folder.iterdir()} - {"lost+found"}
    drafts = {name for name in names if name.startswith(DRAFT_PREFIX)}
    return names == drafts or (bool(drafts) and MANIFEST not in names and all(map(is_model_file, names - drafts)))


@contextmanager
def locked(folder: Path, *, to_write: bool) -> Iterator[None]:
    """Keep other writers, and while writing also readers, out of a folder, where the system has such locks."""
    with ExitStack() as stack:
        with suppress(ImportError, OSError):
            import fcntl

            stack.callback(os.close, handle := os.open(folder, os.O_RDONLY | os.O_DIRECTORY))
            fcntl.flock(handle, fcntl.LOCK_EX if to_write else fcntl.LOCK_SH)
        yield


def replace_model(folder: Path, files: Mapping[str, bytes]) -> None:
    """Put these files in place of the model in `folder`, all of them or none.

    The folder itself stays, so it may be a mount point, and whatever else the user keeps in it is not touched.
    """
    with explaining_write(folder, ModelError), made_folder(folder), locked(folder, to_write=True):
        abandoned = list(folder.glob(f"{_MODEL_DRAFT}*"))
        with tempfile.TemporaryDirectory(prefix=_MODEL_DRAFT, dir=folder) as draft:
            for name, content in files.items():
                Path(draft, name).write_bytes(content)
                flush(Path(draft, name))
            _commit(Path(draft), folder)
        for each in abandoned:
            shutil.rmtree(each, ignore_errors=True)


def _commit(draft: Path, folder: Path) -> None:
    """Attachments are named by their content, so old and new can lie side by side until the manifest changes over.

    A kill at any point leaves one whole model, and never the other model's report.
    """
    new, old = {file.name for file in draft.iterdir()}, set(_ATTACHMENT.findall(_manifest_text(folder)))
    for name in new - {MANIFEST, *DOCUMENTS}:
        (draft / name).replace(folder / name)
    for name in DOCUMENTS:
        (folder / name).unlink(missing_ok=True)
    for name in (MANIFEST, *new.intersection(DOCUMENTS)):
        (draft / name).replace(folder / name)
    for name in old - new:
        (folder / name).unlink(missing_ok=True)
