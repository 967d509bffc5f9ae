"""TabM: several perceptrons that share most of their weights, over piecewise-linear embeddings of the numbers."""

import tabm
import torch
from rtdl_num_embeddings import PiecewiseLinearEmbeddings
from torch import Tensor

from obligor.learners.neural.body import Body
from obligor.learners.neural.inputs import Layout
from obligor.learners.neural.network import Network

_REACH = 2.2  # Inputs are normal scores within this, so one set of edges cuts every column by its quantiles.


class TabMBody(Body):
    rows_at_once = 512

    def __init__(
        self, layout: Layout, *, members: int, width: int, blocks: int, bins: int, embedding: int, dropout: float
    ) -> None:
        super().__init__()
        edges = [torch.linspace(-_REACH, _REACH, bins + 1)] * layout.flat
        self.model = tabm.TabM.make(
            n_num_features=layout.flat,
            num_embeddings=PiecewiseLinearEmbeddings(edges, embedding, activation=False, version="B"),
            d_out=1,
            k=members,
            d_block=width,
            n_blocks=blocks,
            dropout=dropout,
        )

    def heads(self, x: Tensor) -> Tensor:
        return self.model(x)[:, :, 0]


class TabM(Network):
    body_type = TabMBody
    shape = {"members": 6, "width": 64, "blocks": 2, "bins": 8, "embedding": 4, "dropout": 0.1}
    pace = {"learning_rate": 0.007, "weight_decay": 0.01}
