"""A model: score with it, save it, and open it again."""

import hashlib
import json
import os
import shutil
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, Literal

import numpy as np
import polars as pl
from pydantic import BaseModel, ValidationError

from obligor.errors import DataError, ModelError
from obligor.execution.folders import replacing_folder
from obligor.execution.progress import step
from obligor.features.engine import Engine, Matrix
from obligor.model.blend import Blend
from obligor.model.plan import FeaturePlan, Sources
from obligor.validation.calibration import grade_of
from obligor.validation.metrics import sigmoid

FORMAT = 1
MANIFEST = "manifest.json"
DOCUMENTS = ("report.html", "report.xlsx")
_CELLS_AT_ONCE = 50_000_000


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


class Model:
    """A fitted risk model. Get one from `obligor.fit` or `obligor.load`."""

    def __init__(self, manifest: Manifest, documents: dict[str, bytes] | None = None) -> None:
        self.manifest = manifest
        self.plan, self.blend = manifest.plan, manifest.blend
        self.documents = documents or {}
        """Files for people, such as the report, by name."""
        self.training_cases: pl.DataFrame | None = None
        """Straight after a fit: each case's sample, fold, label and score. It is not saved with the model."""

    @property
    def summary(self) -> dict[str, Any]:
        """The hold-out figures, the leaderboard, and how to repeat the fit."""
        return self.manifest.summary

    @property
    def features(self) -> dict[str, str]:
        """The name and description of each feature that the model computes."""
        return {node.name: node.description for node in self.plan.features}

    def predict(
        self,
        cases: Any = None,
        tables: Sources | None = None,
        *,
        decisions: bool = False,
        peers: Any = None,
        cutoff: str | None = None,
        top: int | None = None,
        top_per: str | None = None,
        allow_stale: Collection[str] = (),
    ) -> pl.DataFrame:
        """Score cases: one row each, in their order, with the id columns and `probability`.

        `cases` and the values of `tables` are paths or frames; tables left out are read from where the spec had them.
        `decisions` adds the grade, and approve or decline at the model's threshold.
        `peers` are the cases to take statistics within groups from, for a model that asks for them.
        A model built from an event log makes its own cases, at `cutoff` or else for the coming period.
        `top` keeps that many of the highest scores for each value of `top_per` (default: the first id column).
        """
        if self.blend.needs_peers != (peers is not None):
            raise DataError(
                "this model compares each case with its peers; pass them with --peers FILE, which may be the cases' own"
                if peers is None
                else "this model takes no peers; for that, set peers = true under [[features.fitted]] and refit"
            )
        engine = self.plan.open(cases, tables, cutoff=cutoff, allow_stale=allow_stale)
        probability = sigmoid(
            self.log_odds(engine, None if peers is None else self.plan.open(peers, tables, allow_stale=allow_stale))
        )
        scores = engine.database.ids.with_columns(probability=probability)
        if decisions:
            decision = np.where(probability >= self.manifest.threshold, "decline", "approve")
            scores = scores.with_columns(grade=grade_of(probability, self.manifest.grades), decision=decision)
        return scores if top is None else _top(scores, top, top_per or scores.columns[0])

    def log_odds(self, engine: Engine, peers: Engine | None) -> np.ndarray:
        blend = (
            self.blend.among_peers(peers.compute(self.plan.program)) if peers and self.blend.needs_peers else self.blend
        )
        return np.concatenate([np.empty(0), *map(blend.log_odds, self.batches(engine))])

    def batches(self, engine: Engine) -> Iterator[Matrix]:
        """The model's features, for as many cases at a time as fit in a bounded amount of memory."""
        count, size = engine.database.cases.height, _CELLS_AT_ONCE // (len(self.plan.features) + 100)
        for start in range(0, count, size):
            step(f"Scoring cases {start + 1:,} to {min(start + size, count):,} of {count:,}")
            yield engine.compute(self.plan.program, np.arange(start, min(start + size, count)))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model's folder, whole or not at all.

        It may replace a model or an empty folder, and nothing else.
        """
        folder = check_destination(path)
        with replacing_folder(folder) as draft:
            body = self.manifest.model_dump(mode="json", context={"folder": draft})
            (draft / MANIFEST).write_text(json.dumps(body | {"checksum": _checksum(body)}, indent=1), encoding="utf-8")
            for name, content in self.documents.items():
                (draft / name).write_bytes(content)
            _carry_over(folder, draft)

    def __repr__(self) -> str:
        members = sum(len(bag.members) for bag in self.blend.bags)
        return f"<obligor.Model: {len(self.plan.features)} features, {members} members>"


def _top(scores: pl.DataFrame, count: int, per: str) -> pl.DataFrame:
    if per not in scores.columns or count < 1:
        raise DataError(f"the top scores need a count of 1 or more, and one of the id columns {scores.columns[:-1]}")
    ranked = scores.sort([per, "probability"], descending=[False, True], maintain_order=True)
    return ranked.with_columns(rank=pl.int_range(1, pl.len() + 1).over(per)).filter(pl.col("rank") <= count)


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
    return folder


def _carry_over(old: Path, new: Path) -> None:
    """Keep what the user has put in the folder of the model that is being replaced."""
    if (old / MANIFEST).is_file():
        listed = (old / MANIFEST).read_text(encoding="utf-8")
        for entry in old.iterdir():
            is_ours = entry.name in DOCUMENTS or (len(entry.name) > 32 and f'"{entry.name}"' in listed)
            if not is_ours and not (new / entry.name).exists():
                (shutil.copytree if entry.is_dir() else shutil.copy2)(entry, new / entry.name)


def load(path: str | os.PathLike[str]) -> Model:
    """Open a model folder. No code in it is run."""
    folder = Path(path)
    body = _read_manifest(folder)
    if body.get("format") != FORMAT:
        raise ModelError(
            f"{folder} has format {body.get('format')!r}, and this Obligor reads {FORMAT}; upgrade Obligor"
        )
    if body.pop("checksum", None) != _checksum(body):
        raise ModelError(f"{folder / MANIFEST} was changed or damaged; copy the folder again, or refit")
    try:
        manifest = Manifest.model_validate(body, context={"folder": folder})
    except ValidationError as error:
        first = error.errors()[0]
        raise ModelError(
            f"{folder / MANIFEST} cannot be read at {'.'.join(map(str, first['loc']))}: {first['msg']}"
        ) from None
    return Model(manifest, {name: (folder / name).read_bytes() for name in DOCUMENTS if (folder / name).is_file()})
