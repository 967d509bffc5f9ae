"""TabNet, which attends to a few columns at each step, and its pretraining, which rebuilds hidden columns."""

from dataclasses import replace

import numpy as np
from pytorch_tabnet.tab_network import TabNetDecoder, TabNetEncoder
from torch import Tensor, nn

from obligor.learners.neural.body import Body, Chance, log_losses, seeded
from obligor.learners.neural.inputs import Inputs, Layout
from obligor.learners.neural.loop import ScaledData, batch_size, descend
from obligor.learners.neural.network import Network
from obligor.learners.protocol import Task

_SPARSITY = 1e-3
_HIDDEN = 0.5
_PRETRAINING_EPOCHS, _PRETRAINING_STEPS = 10, 300
_BLOCKS = {"n_independent": 1, "n_shared": 1, "virtual_batch_size": 512, "momentum": 0.2}


class TabNetBody(Body):
    def __init__(self, layout: Layout, *, width: int, steps: int, dropout: float) -> None:
        super().__init__()
        self.encoder = TabNetEncoder(layout.flat, 1, n_d=width, n_a=width, n_steps=steps, mask_type="entmax", **_BLOCKS)
        # The inputs are scaled already, and scaling SHAP values one by one would make the weakest as loud as the rest.
        self.encoder.initial_bn = nn.Identity()
        # The library keeps this as a plain attribute, which would not follow the module to a device or to float64.
        groups = vars(self.encoder).pop("group_attention_matrix")
        self.encoder.register_buffer("group_attention_matrix", groups, persistent=False)
        self.dropout, self.output = nn.Dropout(dropout), nn.Linear(width, 1)
        # Start with attention spread evenly and a quiet output. Sharp masks drawn at random are slow to unlearn.
        for attention in self.encoder.att_transformers:
            nn.init.constant_(attention.bn.bn.weight, 0.05)
        nn.init.normal_(self.output.weight, std=0.02)
        nn.init.zeros_(self.output.bias)

    def _decide(self, x: Tensor) -> tuple[Tensor, Tensor]:
        decisions, negative_entropy = self.encoder(self.dropout(x))
        return self.output(sum(decisions)), -negative_entropy

    def heads(self, x: Tensor) -> Tensor:
        return self._decide(x)[0]

    def loss(self, x: Tensor, y: Tensor) -> Tensor:
        log_odds, entropy = self._decide(x)
        return log_losses(log_odds + self.base, y) + _SPARSITY * entropy


class Rebuilder(Body):
    """Hides half of the inputs from an encoder, and learns to tell them from the rest."""

    def __init__(self, encoder: TabNetEncoder) -> None:
        super().__init__()
        self.encoder, self.hiding = encoder, Chance(_HIDDEN)
        self.decoder = TabNetDecoder(encoder.input_dim, encoder.n_d, encoder.n_steps, **_BLOCKS)

    def loss(self, x: Tensor, y: Tensor) -> Tensor:
        """The errors are not divided by each batch's variance, which is next to nothing for a rare flag."""
        shown = self.hiding.kept(x)
        errors = (self.decoder(self.encoder(x * shown, prior=shown)[0]) - x) * (1 - shown)
        return errors.square().sum(dim=1) / (1 - shown).sum(dim=1).clamp_min(1)


class TabNet(Network):
    body_type = TabNetBody
    shape = {"width": 8, "steps": 3, "dropout": 0.1}
    pace = {"learning_rate": 0.01, "weight_decay": 0.3}

    @classmethod
    def _pretrain(cls, body: Body, x: np.ndarray, inputs: Inputs, task: Task) -> None:
        if not task.settings.get("pretrain"):
            return
        if task.unlabelled is not None:
            x = np.concatenate([x, inputs(task.unlabelled, np.float32)])
        with seeded(task.seed):
            rebuilder = Rebuilder(body.encoder)
        most = min(_PRETRAINING_EPOCHS, task.settings.get("epochs", _PRETRAINING_EPOCHS))
        epochs = min(most, _PRETRAINING_STEPS * batch_size(len(x)) / len(x))
        descend(rebuilder, ScaledData(x, np.zeros(len(x)), np.ones(len(x))), None, replace(task, size=epochs))
