"""The demo: simulate a lender, fit a model, and score its newest applications."""

from dataclasses import dataclass
from pathlib import Path

from obligor.api.fit import fit
from obligor.demo.lender import SPEC, simulate
from obligor.errors import DataError
from obligor.execution.files import check_folder_is_writable, explaining_write
from obligor.execution.folders import is_unused
from obligor.execution.progress import step
from obligor.model.scorer import Model
from obligor.sources.writing import writer_for
from obligor.validation.metrics import auroc


@dataclass
class Tour:
    model: Model
    auroc: float
    """On the new applications."""
    best_possible: float
    """The AUROC of the true probabilities on them."""


def run_demo(folder: Path, applications: int, budget: str, seed: int) -> Tour:
    with explaining_write(folder):
        check_folder_is_writable(folder)
        spec = folder / "spec.toml"
        # An edited spec shows that someone has made the folder their own.
        is_ours = spec.is_file() and spec.read_text(encoding="utf-8", errors="replace") == SPEC.format(ending="csv")
        if folder.exists() and not is_ours and not is_unused(folder):
            raise DataError(f"{folder} holds other files or an edited spec; move it, or choose a new folder with --out")
    step("Simulating a lender")
    lender = simulate(applications, seed)
    model = fit(lender.write(folder, ending="csv"), folder / "model", budget=budget, seed=seed)
    scores = model.predict(folder / "new_applications.csv", reasons=True)
    writer_for(folder / "scores.csv")(scores)
    y = lender.applications["defaulted"].to_numpy()[-len(scores) :]
    return Tour(model, auroc(y, scores["probability"].to_numpy()), auroc(y, lender.true_probability[-len(scores) :]))
