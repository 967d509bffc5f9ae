"""A transformer and a GRU over the latest rows of each history, joined with the flat features.

A row that does not exist is a row of zeros with a flag, so neither needs a mask.
"""

import torch
from torch import Tensor, nn

from obligor.learners.neural.body import Body
from obligor.learners.neural.inputs import Layout
from obligor.learners.neural.network import Network

_HEADS = 2


class Attending(nn.Module):
    def __init__(self, rows: int, width: int, blocks: int) -> None:
        super().__init__()
        # Attention alone cannot tell one order of the rows from another.
        self.position = nn.Parameter(0.5 * torch.randn(rows, width))
        # Dropout inside attention can only draw from the global generator, so it is left to the layers around this.
        self.blocks = nn.Sequential(
            *(
                nn.TransformerEncoderLayer(width, _HEADS, 2 * width, 0.0, batch_first=True, norm_first=True)
                for _ in range(blocks)
            )
        )

    def forward(self, rows: Tensor) -> Tensor:
        return self.blocks(rows + self.position)


class Recurring(nn.Module):
    def __init__(self, rows: int, width: int, blocks: int) -> None:
        super().__init__()
        self.gru = nn.GRU(width, width, blocks, batch_first=True)

    def forward(self, rows: Tensor) -> Tensor:
        return self.gru(rows)[0]


class SequenceBody(Body):
    def __init__(self, layout: Layout, *, reader: str, width: int, blocks: int, dropout: float) -> None:
        super().__init__()
        self.layout, kind = layout, {"attention": Attending, "gru": Recurring}[reader]
        self.flat = nn.Sequential(nn.Dropout(dropout), nn.Linear(layout.flat, 2 * width), nn.ReLU())
        self.readers = nn.ModuleList(
            nn.Sequential(nn.Linear(columns, width), kind(rows, width, blocks)) for rows, columns in layout.sequences
        )
        joined = 2 * width * (1 + len(layout.sequences))
        self.head = nn.Sequential(nn.Dropout(dropout), nn.Linear(joined, 2 * width), nn.ReLU(), nn.Linear(2 * width, 1))

    def heads(self, x: Tensor) -> Tensor:
        flat, *sequences = x.split([self.layout.flat, *(rows * width for rows, width in self.layout.sequences)], dim=1)
        joined = [self.flat(flat)]
        for reader, values, shape in zip(self.readers, sequences, self.layout.sequences, strict=True):
            states = reader(values.unflatten(1, shape).flip(1))  # Oldest first.
            joined += [states[:, -1], states.mean(dim=1)]
        return self.head(torch.cat(joined, dim=1))


class Transformer(Network):
    body_type = SequenceBody
    shape = {"reader": "attention", "width": 24, "blocks": 2, "dropout": 0.15}
    pace = {"learning_rate": 0.004, "weight_decay": 0.05}


class Gru(Network):
    body_type = SequenceBody
    shape = {"reader": "gru", "width": 32, "blocks": 1, "dropout": 0.15}
    pace = {"learning_rate": 0.005, "weight_decay": 0.05}
