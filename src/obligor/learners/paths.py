"""Contributions of tree models: what each feature's splits added on the way to each leaf."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numba import types
from scipy import sparse

from obligor.engine.compiling import kernel


@kernel(types.int32[:, ::1], *[types.int64[::1]] * 3, types.float64[::1], types.float64[:, ::1])
def _add_up(
    leaves: np.ndarray, starts: np.ndarray, edges: np.ndarray, features: np.ndarray, steps: np.ndarray, out: np.ndarray
) -> None:
    for first in range(0, len(leaves), 64):  # A few cases at a time, so that a tree's paths stay in the cache.
        for tree in range(len(starts)):
            for case in range(first, min(first + 64, len(leaves))):
                leaf = starts[tree] + leaves[case, tree]
                for at in range(np.uint64(edges[leaf]), np.uint64(edges[leaf + 1])):
                    out[case, np.uint64(features[at])] += steps[at]


@dataclass
class Paths:
    starts: np.ndarray
    """Where each tree's leaves start."""
    table: sparse.csr_array
    """One row for each leaf of any tree, and one column for each feature."""

    @classmethod
    def of(cls, trees: list[tuple[int, np.ndarray, np.ndarray, np.ndarray]], width: int) -> Self:
        """Each tree is its number of leaves; then, for each step of each path, the leaf, the feature and the change."""
        starts = np.cumsum([0, *(tree[0] for tree in trees)])
        leaves = np.concatenate([start + tree[1] for start, tree in zip(starts, trees, strict=False)])
        features, steps = (np.concatenate([tree[part] for tree in trees]) for part in (2, 3))
        table = sparse.csr_array((steps, (leaves, features)), (starts[-1], width), dtype=float)
        table.indptr, table.indices = table.indptr.astype(np.int64), table.indices.astype(np.int64)
        return cls(starts[:-1].copy(), table)

    def contributions(self, leaves: np.ndarray) -> np.ndarray:
        """`leaves` has a row for each case: the leaf that it reaches in each tree."""
        out, table = np.zeros((len(leaves), self.table.shape[1])), self.table
        _add_up(np.ascontiguousarray(leaves, np.int32), self.starts, table.indptr, table.indices, table.data, out)
        return out
