"""What the user declares."""

from obligor.spec.blocks import CASES, Block, Cases, Events, Label, Table
from obligor.spec.duration import DAY, Duration
from obligor.spec.loading import Spec, SpecLike, load_spec

__all__ = ["CASES", "DAY", "Block", "Cases", "Duration", "Events", "Label", "Spec", "SpecLike", "Table", "load_spec"]
