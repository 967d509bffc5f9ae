"""Refuse an output that would destroy an input or a model, or that cannot be written, before the work starts."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from obligor.errors import DataError
from obligor.execution.files import check_file_is_replaceable, check_folder_is_writable, explaining_write
from obligor.execution.folders import holds_model, is_model_file
from obligor.sources.pieces import ENDINGS, files_behind
from obligor.spec import Spec
from obligor.spec.addresses import anchored, is_url, refuse_password
from obligor.spec.reading import Reading


def paths_of(*inputs: Any) -> list[str]:
    """The absolute files, folders and globs among specs, sources, and mappings or lists of sources."""

    def found(each: Any) -> Iterator[str]:
        if isinstance(each, Spec):
            yield from paths_of([part.source for own in each.blocks.values() for part in (own, *own.append.values())])
        elif isinstance(each, Mapping | list):
            yield from paths_of(*(each.values() if isinstance(each, Mapping) else each))
        elif isinstance(each, str | os.PathLike) and not is_url(source := anchored(os.fspath(each), Path.cwd())):
            yield source

    return [path for each in inputs for path in found(each)]


def check_output(path: Path, inputs: Iterable[str] = ()) -> None:
    """`inputs` come from `paths_of`. Links and other spellings of a path are seen through."""
    refuse_password(path)
    with explaining_write(path):
        check_is_unclaimed(path, inputs)
        check_file_is_replaceable(path.resolve())
        check_folder_is_writable(path.resolve().parent)


def check_is_unclaimed(path: Path, inputs: Iterable[str]) -> None:
    """Refuse an input, and a file of any model."""
    for each in (path.absolute(), path.resolve()):
        if is_model_file(each.name) and holds_model(each.parent):
            raise DataError(f"cannot write {path}: it belongs to the model in {each.parent}; choose another name")
    check_is_no_input(path, inputs)


def check_is_no_input(path: Path, inputs: Iterable[str]) -> None:
    for source in inputs:
        if _is_file_of(source, path):
            raise DataError(f"cannot write {path}: that would destroy the input {source}; choose another name")
        if _would_join(source, path.resolve()):
            raise DataError(f"cannot write {path}: it would then be read as a part of {source}; choose another folder")


def _is_file_of(source: str, path: Path) -> bool:
    with suppress(DataError, OSError):  # Reading reports a source that is absent.
        return path.exists() and any(map(path.samefile, files_behind(Reading().at(source))))
    return False


def _would_join(source: str, target: Path) -> bool:
    """Whether a new file here would be taken for a shard of a folder or a glob."""
    pattern = Path(source).resolve()
    if not pattern.is_dir():
        return str(pattern) != str(target) and not pattern.exists() and target.full_match(pattern)
    is_read = target.is_relative_to(pattern) and target.suffix.lower() in ENDINGS
    return is_read and not any(part[0] in "._~" for part in target.relative_to(pattern).parts)


def check_are_distinct(*outputs: Path | None) -> None:
    """One command's outputs must not replace one another."""
    given = [path for path in outputs if path]
    for at, path in enumerate(given):
        if twin := next((other for other in given[:at] if other.resolve() == path.resolve()), None):
            raise DataError(f"{twin} and {path} are the same file; give each output a name of its own")
