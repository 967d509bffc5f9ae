"""Point many tables at another extract at once, by replacing part of their paths."""

from collections.abc import Mapping

from obligor.errors import DataError
from obligor.spec import Spec
from obligor.spec.reading import Reading


def swapped_sources(spec: Spec, swap: Mapping[str, str]) -> dict[str, str]:
    """The new path of each table whose path contains a key of `swap`, which maps old text to new."""
    readings: dict[str, Reading] = dict(spec.tables)
    readings |= {name: part for block in spec.blocks.values() for name, part in block.append.items()}
    # A table that was made at fit is kept with the model, and is not read from its source again.
    made = {name for name, link in spec.tables.items() if link.is_made_at_fit}
    paths = {name: each.source for name, each in readings.items() if isinstance(each.source, str) and name not in made}
    swapped: dict[str, str] = {}
    for old, new in swap.items():
        if not (holding := [name for name, path in paths.items() if old and old in path]):
            raise DataError(f"no table's source holds {old!r}, so there is nothing to swap; give a piece of its path")
        # Only the last occurrence, as the folders above the data may hold the same text by chance.
        swapped |= {name: new.join(swapped.get(name, paths[name]).rsplit(old, 1)) for name in holding}
    return swapped
