"""What the user declares."""

from obligor.spec.blocks import CASES, Block, Cases, Events, Label, TableBlock
from obligor.spec.duration import DAY, Duration
from obligor.spec.loading import Spec, SpecLike, load_spec

__all__ = [
    "CASES",
    "DAY",
    "Block",
    "Cases",
    "Duration",
    "Events",
    "Label",
    "Spec",
    "SpecLike",
    "TableBlock",
    "load_spec",
]
