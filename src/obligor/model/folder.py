"""A model's folder: its manifest, and writing and reading it whole."""

import hashlib
import json
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, GetPydanticSchema, ValidationError

from obligor.errors import ModelError
from obligor.execution.files import check_file_is_replaceable, check_folder_is_writable, explaining_write
from obligor.execution.folders import (
    DOCUMENTS,
    MANIFEST,
    WORDING,
    holds_model,
    is_model_file,
    is_unused,
    locked,
    replace_model,
)
from obligor.model.blend import Blend
from obligor.model.contract import Contract
from obligor.model.plan import FeaturePlan
from obligor.model.reasons import Baseline
from obligor.model.reference import Reference
from obligor.model.scorecard import Scorecard
from obligor.model.seen import SeenCases
from obligor.model.summary import FitSummary
from obligor.model.wording import Wording, read_wording, write_wording
from obligor.sources.outputs import check_is_no_input

FORMAT = 3
# A summary's keys differ between releases, and no score depends on them.
_AS_IT_IS = GetPydanticSchema(lambda _, handler: handler(dict[str, Any]))


class Manifest(BaseModel):
    product: Literal["obligor"] = "obligor"
    format: int = FORMAT
    holds_training_rows: bool
    threshold: float
    """The probability from which to decline."""
    grades: list[float]
    """The probabilities at which each grade after A begins."""
    summary: Annotated[FitSummary, _AS_IT_IS]
    """What the fit measured, and how to repeat it. Scores do not depend on this."""
    plan: FeaturePlan
    blend: Blend
    baseline: Baseline
    reference: Reference
    contract: Contract = Contract()
    """Empty in a model from before format 3, which scores every value as it is given."""
    scorecard: Scorecard | None = None
    """Set where the blend is just this card."""
    seen: SeenCases | None = None
    """None in a model from before format 3."""


@dataclass
class Contents:
    manifest: Manifest
    documents: dict[str, bytes] = field(default_factory=dict)
    """Files for people, such as the report, by name."""
    wording: dict[str, Wording] = field(default_factory=dict)
    checksum: str | None = None
    """As it was saved. Keys that later releases add would change one that is worked out again."""
    files: list[Path] = field(default_factory=list)
    """Those that it was read from."""


def fingerprint(manifest: Manifest) -> str:
    """A hash of the manifest, and so of every file that it names."""
    return _checksum(manifest.model_dump(mode="json"))


def write_folder(contents: Contents, folder: Path) -> None:
    files = contents.documents | {WORDING: write_wording(contents.wording)}
    body = contents.manifest.model_dump(mode="json", context={"files": files})  # This adds the attachments.
    files[MANIFEST] = json.dumps(body | {"checksum": _checksum(body)}, indent=1).encode()
    replace_model(folder, files)


def wording_in(folder: Path) -> dict[str, Wording]:
    return read_wording((folder / WORDING).read_bytes()) if (folder / WORDING).is_file() else {}


def _checksum(body: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(body, sort_keys=True).encode()).hexdigest()


def _read_manifest(folder: Path) -> dict[str, Any]:
    try:
        body = json.loads((folder / MANIFEST).read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise ModelError(f"{folder} is not a model, or is damaged: cannot read {MANIFEST} ({error})") from None
    if not isinstance(body, dict) or body.get("product") != "obligor":
        raise ModelError(f"{folder} is not a model: its {MANIFEST} is not Obligor's")
    return body


def check_destination(path: str | os.PathLike[str], inputs: Iterable[str] = ()) -> Path:
    """Refuse to put a model where it would destroy something else, or cannot be written."""
    with explaining_write(Path(path), ModelError):
        folder = Path(path).resolve()
        if blocker := next((each for each in [folder, *folder.parents] if each.exists() and not each.is_dir()), None):
            raise ModelError(f"{blocker} is a file; choose a new or empty folder for the model")
        check_folder_is_writable(folder)
        with locked(folder, to_write=False):
            if folder.is_dir() and not holds_model(folder) and not is_unused(folder):
                raise ModelError(f"{folder} holds files and is not a model; choose a new or empty folder")
            for name in (MANIFEST, WORDING, *DOCUMENTS):
                check_is_no_input(folder / name, inputs)
                check_file_is_replaceable(folder / name)
            wording_in(folder)  # A broken file of edits must be reported before the fit, not lost after it.
    return folder


def _migrated(body: dict[str, Any]) -> dict[str, Any]:
    """A manifest of any released format, as the current one. Keys that were only added take their defaults."""
    plan = body["plan"]
    if body["format"] < 3:
        for name, block in {"cases": plan["spec"]["cases"], **plan["spec"]["tables"]}.items():
            if block.pop("stack_missing", body["format"] == 1):
                plan["types"]["tables"][name]["keeps_missing_blocks"] = True
    if body["format"] == 1:
        for encoder in (encoder for bag in body["blend"]["bags"] for encoder in bag["encoders"] if encoder.get("band")):
            encoder |= {name: _one_zero(groups) for name, groups in encoder.items() if isinstance(groups, dict)}
    return body | {"format": FORMAT}


def _one_zero(groups: dict[str, Any]) -> dict[str, Any]:
    """Format 1 could spell the band that ends at zero as -0."""
    return {re.sub("(?<![^\x1f])-0(?![^\x1f])", "0", key): value for key, value in groups.items()}


def read_folder(folder: Path) -> Contents:
    """The old model or the new one, also while the folder is being replaced."""
    while True:
        with locked(folder, to_write=False):
            before = _version(folder)
            try:
                return _contents(folder, _read_manifest(folder))
            except OSError as error:
                raise ModelError(f"cannot read {folder}: {error}") from None
            except ModelError:
                # A lock does not hold back a tool that swaps whole folders, and some file systems have none.
                if _version(folder) == before:
                    raise


def _version(folder: Path) -> tuple[int, int] | None:
    """What changes whenever the manifest is replaced, even by an equal one."""
    with suppress(OSError):
        return (facts := (folder / MANIFEST).stat()).st_ino, facts.st_mtime_ns
    return None


def _contents(folder: Path, body: dict[str, Any]) -> Contents:
    if body.get("format") not in range(1, FORMAT + 1):
        raise ModelError(
            f"{folder} has format {body.get('format')!r}, and this Obligor reads 1 to {FORMAT}; upgrade Obligor"
        )
    if (checksum := body.pop("checksum", None)) != _checksum(body):
        raise ModelError(f"{folder / MANIFEST} was changed or damaged; copy the folder again, or refit")
    try:
        manifest = Manifest.model_validate(_migrated(body), context={"folder": folder})
    except ValidationError as error:
        first = error.errors()[0]
        raise ModelError(
            f"{folder / MANIFEST} cannot be read at {'.'.join(map(str, first['loc']))}: {first['msg']}"
        ) from None
    documents = {}
    for name in DOCUMENTS:
        with suppress(FileNotFoundError):
            documents[name] = (folder / name).read_bytes()
    files = [file for file in folder.absolute().iterdir() if is_model_file(file.name)]
    return Contents(manifest, documents, wording_in(folder), checksum, files)
