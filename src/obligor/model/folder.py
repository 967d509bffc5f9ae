"""A model's folder: its manifest, and writing and reading it whole."""

import hashlib
import json
import os
import re
import shutil
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from obligor.errors import ModelError
from obligor.execution.folders import replacing_folder
from obligor.model.blend import Blend
from obligor.model.plan import FeaturePlan
from obligor.model.reasons import (
    WORDING,
    Baseline,
    Wording,
    read_wording,
    write_wording,
)
from obligor.model.reference import Reference
from obligor.model.scorecard import Scorecard

FORMAT = 2
MANIFEST = "manifest.json"
DOCUMENTS = ("report.html", "report.xlsx")


class Manifest(BaseModel):
    product: Literal["obligor"] = "obligor"
    format: int = FORMAT
    holds_training_rows: bool
    threshold: float
    """The probability from which to decline."""
    grades: list[float]
    """The probabilities at which each grade after A begins."""
    summary: dict[str, Any]
    """What the fit measured, and how to repeat it. Scores do not depend on this."""
    plan: FeaturePlan
    blend: Blend
    baseline: Baseline
    reference: Reference
    scorecard: Scorecard | None = None
    """Set where the blend is just this card."""


@dataclass
class Contents:
    manifest: Manifest
    documents: dict[str, bytes] = field(default_factory=dict)
    """Files for people, such as the report, by name."""
    wording: dict[str, Wording] = field(default_factory=dict)
    checksum: str | None = None
    """As it was saved. Keys that later releases add would change one that is worked out again."""


def fingerprint(manifest: Manifest) -> str:
    """A hash of the manifest, and so of every file that it names."""
    return _checksum(manifest.model_dump(mode="json"))


def write_folder(contents: Contents, folder: Path) -> None:
    with replacing_folder(folder) as draft:
        body = contents.manifest.model_dump(mode="json", context={"folder": draft})
        (draft / MANIFEST).write_text(json.dumps(body | {"checksum": _checksum(body)}, indent=1), encoding="utf-8")
        for name, content in (contents.documents | {WORDING: write_wording(contents.wording)}).items():
            (draft / name).write_bytes(content)
        _carry_over(folder, draft)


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


def check_destination(path: str | os.PathLike[str]) -> Path:
    """Refuse to put a model where it would wipe something else."""
    folder = Path(path).resolve()
    if blocker := next((each for each in [folder, *folder.parents] if each.exists() and not each.is_dir()), None):
        raise ModelError(f"{blocker} is a file; choose a new or empty folder for the model")
    if folder.is_dir() and any(folder.iterdir()):
        try:
            _read_manifest(folder)
        except ModelError:
            raise ModelError(f"{folder} holds files and is not a model; choose a new or empty folder") from None
        wording_in(folder)  # A broken file of edits must be reported before the fit, not lost after it.
    return folder


def _carry_over(old: Path, new: Path) -> None:
    """Keep what the user has put in the folder of the model that is being replaced."""
    if (old / MANIFEST).is_file():
        listed = (old / MANIFEST).read_text(encoding="utf-8")
        for entry in old.iterdir():
            is_ours = entry.name in DOCUMENTS or (len(entry.name) > 32 and f'"{entry.name}"' in listed)
            if not is_ours and not (new / entry.name).exists():
                (shutil.copytree if entry.is_dir() else shutil.copy2)(entry, new / entry.name)


def _migrated(body: dict[str, Any]) -> dict[str, Any]:
    """A manifest of any released format, as the current one. Keys that were only added take their defaults."""
    if body["format"] == 1:
        spec = body["plan"]["spec"]
        for block in [spec["cases"], *spec["tables"].values()]:
            block["stack_missing"] = True
        for encoder in (encoder for bag in body["blend"]["bags"] for encoder in bag["encoders"] if encoder.get("band")):
            encoder |= {name: _one_zero(groups) for name, groups in encoder.items() if isinstance(groups, dict)}
    return body | {"format": FORMAT}


def _one_zero(groups: dict[str, Any]) -> dict[str, Any]:
    """Format 1 could spell the band that ends at zero as -0."""
    return {re.sub("(?<![^\x1f])-0(?![^\x1f])", "0", key): value for key, value in groups.items()}


def read_folder(folder: Path) -> Contents:
    body = _read_manifest(folder)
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
    documents = {name: (folder / name).read_bytes() for name in DOCUMENTS if (folder / name).is_file()}
    return Contents(manifest, documents, wording_in(folder), checksum)
