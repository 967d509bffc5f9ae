"""The block that chooses the learners and their blend."""

from typing import Literal

from pydantic import Field

from obligor.spec.fields import Names, Period, Strict


class Modelling(Strict):
    """`[model]`: the learners and their blend."""

    metric: str = "auroc"
    """What to optimise: `auroc`, `log_loss`, `amex`, `stability` or `stability_no_slope`."""
    learners: Names | None = None
    """The learners to try. Default: a portfolio that suits the data and the budget."""
    class_weight: float | Literal["balanced"] = Field(1.0, union_mode="left_to_right")
    """The weight of a bad case against a good one, or `"balanced"`. Probabilities stay calibrated."""
    half_life: Period | None = None
    """Halve a case's weight for each such period before the latest cutoff."""
    monotone: dict[str, Literal[-1, 1]] = {}
    """Features in which risk may only rise (1) or only fall (-1). `*` matches any text."""
    blend: Literal["forward", "stack", "best"] = "forward"
    """`forward` (bagged forward selection), `stack` (a non-negative linear stack) or `best` (one member)."""
    refit: bool | Literal["folds"] = True
    """Fit the chosen members again on all cases; `false` ships the model backtested, `"folds"` the folds' average."""
    base_rate: float | None = Field(None, gt=0, lt=1)
    """Shift probabilities so that the training cases average this bad rate."""
    shap: Names = []
    """Learners that take a booster's out-of-fold SHAP values in place of the features, as `tabnet` always does."""
    sequences: Names | None = None
    """The histories that `transformer` and `gru` read. Default: all that have `time`, `offset` or `order`."""
    sequence_rows: int | None = Field(None, ge=2, le=256)
    """How many of a history's latest rows they read. Default: enough for nine cases in ten, up to 12."""
    pretrain: bool = False
    """TabNet first learns to rebuild hidden inputs, from its training cases and from the cases with no outcome."""
    epochs: int = Field(60, ge=1)
    """The most passes of a PyTorch network over its training cases. Validation usually stops it sooner."""
    node_memory_mb: float = Field(256, ge=1)
    """The most memory, for each thread, that `node` uses on the cases that are passing through it."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """Where networks train: `cpu`, `cuda`, or `auto` (CUDA when present). They always score on the CPU."""
    distil: bool = False
    """Ship one small booster that imitates the blend. The report then measures that booster."""
    gam_size: int = Field(25, ge=1, le=100)
    """The most characteristics in a glass box."""
    gam_pairs: int = Field(5, ge=0, le=20)
    """The most tables of two characteristics in a glass box."""

    @property
    def is_scorecard(self) -> bool:
        """Whether a scorecard or a glass box is the whole model, and not one member or a challenger."""
        return self.learners in (["scorecard"], ["gam"])
