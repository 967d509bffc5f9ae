"""NODE: layers of soft oblivious trees, each reading the inputs and all the trees before it."""

import torch
from pytorch_tabnet.sparsemax import entmax15, entmoid15
from torch import Tensor, nn

from obligor.learners.neural.body import Body
from obligor.learners.neural.inputs import Layout
from obligor.learners.neural.network import Network


class Trees(nn.Module):
    """All the nodes on one level of a tree ask the same question."""

    def __init__(self, inputs: int, trees: int, depth: int) -> None:
        super().__init__()
        self.choice = nn.Parameter(torch.rand(depth, trees, inputs))
        self.threshold = nn.Parameter(torch.zeros(depth, trees, 1))
        self.log_softness = nn.Parameter(torch.zeros(depth, trees, 1))
        self.leaves = nn.Parameter(0.1 * torch.randn(2**depth, trees, 1))

    def _chosen(self, x: Tensor) -> Tensor:
        return entmax15(self.choice, -1) @ x

    def start(self, x: Tensor) -> None:
        """Put each threshold at a random case, and make its gate soft enough to pass a gradient for most others."""
        chosen = self._chosen(x)
        self.threshold.copy_(chosen.gather(2, torch.randint(x.shape[1], self.threshold.shape)))
        self.log_softness.copy_(((chosen - self.threshold).abs().mean(dim=2, keepdim=True) + 1e-2).log())

    def forward(self, x: Tensor) -> Tensor:
        """One row a tree, from one row an input. With the cases last, every step runs over whole rows of memory."""
        gates = entmoid15((self._chosen(x) - self.threshold) * torch.exp(-self.log_softness))
        # Each level halves the leaves by mixing them in pairs, so no table of levels by leaves is ever held.
        values: Tensor = self.leaves
        for gate in gates:
            low, high = values.chunk(2)
            values = torch.addcmul(low, gate, high - low)
        return values[0]


class NodeBody(Body):
    def __init__(self, layout: Layout, *, layers: int, trees: int, depth: int, memory_mb: float) -> None:
        super().__init__()
        self.layers = nn.ModuleList(Trees(layout.flat + at * trees, trees, depth) for at in range(layers))
        # For each row and layer: its inputs, a tree's gates and its mixed leaves, as float64 and with their gradients.
        numbers = layers * (layout.flat + layers * trees + trees * (4 * depth + 2**depth))
        self.rows_at_once = max(1, min(Body.rows_at_once, int(memory_mb * 2**20 / (2 * 8 * numbers))))

    def start(self, x: Tensor) -> None:
        x = x[:: 1 + len(x) // self.rows_at_once].T
        for layer in self.layers:
            assert isinstance(layer, Trees)
            layer.start(x)
            x = torch.cat([x, layer(x)])

    def heads(self, x: Tensor) -> Tensor:
        seen = x.T
        for layer in self.layers:
            seen = torch.cat([seen, layer(seen)])
        trees = seen[x.shape[1] :]
        return trees.sum(dim=0)[:, None] / len(trees) ** 0.5


class Node(Network):
    body_type = NodeBody
    shape = {"layers": 2, "trees": 32, "depth": 4, "memory_mb": 256.0}
    pace = {"learning_rate": 0.02, "weight_decay": 0.0}
