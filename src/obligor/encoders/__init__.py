"""Features that must be fitted. They are learned inside each fold, and frozen with the model."""

from typing import Annotated

from pydantic import Field

from obligor.encoders.applicants import SameApplicant
from obligor.encoders.bins import Binned
from obligor.encoders.categories import OneHot, TargetEncoder, TextTargetEncoder
from obligor.encoders.crossed import Crossed
from obligor.encoders.groups import Frequency, Rank, ZScore
from obligor.encoders.models import Imputed, Neighbours, RowModel
from obligor.encoders.sequences import LatestRows

AnyEncoder = Annotated[
    Binned
    | Crossed
    | OneHot
    | TargetEncoder
    | TextTargetEncoder
    | SameApplicant
    | Frequency
    | ZScore
    | Rank
    | Neighbours
    | Imputed
    | RowModel
    | LatestRows,
    Field(discriminator="type"),
]
