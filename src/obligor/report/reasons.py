"""How often each reason is given."""

from collections import Counter

import numpy as np
import polars as pl

from obligor.model.folder import Manifest
from obligor.model.reasons import Explainer
from obligor.model.screening import Screened
from obligor.model.wording import Wording
from obligor.search.explaining import Explained
from obligor.validation.assessment import frame


def reason_frequencies(manifest: Manifest, wording: dict[str, Wording], explained: Explained) -> pl.DataFrame:
    """Among the cases of the explained sample that the cut-off declines."""
    declined = np.flatnonzero(explained.probability >= manifest.threshold)
    explainer = Explainer(manifest.blend, manifest.plan.features, manifest.baseline, {}, wording)
    parts = {name: part[declined] for name, part in explained.parts.items()}
    screened = Screened(explained.matrix.select(list(explained.matrix.row_of), declined))
    given = explainer.adverse(parts, screened, manifest.plan.spec.points.factor)
    said = [[(each.code, each.text) for each in own] or [("", "(no reason)")] for own in given]
    firsts, counts = Counter(own[0] for own in said), Counter(each for own in said for each in own)
    return frame(
        [
            {"code": code, "reason": text, "cases": count}
            | {"share of declines": count / len(said), "share as first reason": firsts[code, text] / len(said)}
            for (code, text), count in counts.most_common()
        ]
    )
