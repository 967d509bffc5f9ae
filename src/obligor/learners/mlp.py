"""A small network with one hidden layer, trained by scikit-learn and scored in NumPy."""

from typing import Any, Self

import numpy as np
from safetensors import numpy as safetensors

from obligor.execution.folders import Attachment
from obligor.learners.curves import Curves, gappy_columns
from obligor.learners.protocol import Task
from obligor.validation.metrics import log_loss, logit

_MOST_EPOCHS, _PATIENCE = 60, 4
_LAYERS = ("inner", "inner_bias", "outer", "outer_bias")


class Perceptron:
    def __init__(self, arrays: dict[str, np.ndarray], size: float = 0) -> None:
        self.arrays, self.size = arrays, size
        self.curves = Curves(arrays["knots"], arrays["heights"], arrays["missing"])

    @classmethod
    def fit(cls, task: Task) -> Self:
        from sklearn.neural_network import MLPClassifier

        train, valid = task.train, task.valid
        curves = Curves.of(train.x, shares_scale=task.shares_scale)
        model = cls(vars(curves) | {"gappy": gappy_columns(train.x)})
        inputs, checks = (model._inputs(data.x).astype(np.float32, order="C") for data in (train, valid or train))
        network = MLPClassifier(
            (task.settings.get("width", 64),),
            alpha=task.settings.get("penalty", 1.0),
            learning_rate_init=task.settings.get("learning_rate", 0.003),
            batch_size=int(np.clip(len(inputs) // 30, min(32, len(inputs)), 2048)),
            random_state=np.random.RandomState(task.seed),
        )
        network.partial_fit(inputs[: network.batch_size], train.y[: network.batch_size], classes=[0, 1])
        # Start from the base rate and near-silent units, so that early epochs add signal rather than remove noise.
        network.coefs_[1] *= 0.1
        network.intercepts_[1][:] = logit(np.average(train.y, weights=train.weight))
        averaged, best, least = cls._layers(network), cls._layers(network), np.inf
        for epoch in range(1, task.rounds(_MOST_EPOCHS) + 1):
            network.partial_fit(inputs, train.y, sample_weight=train.weight if np.ptp(train.weight) else None)
            # An average of the latest epochs' weights is steadier than the last one's.
            step = max(1 / epoch, 0.3)
            averaged = {name: (1 - step) * averaged[name] + step * now for name, now in cls._layers(network).items()}
            loss = log_loss(valid.y, _forward(averaged, checks), valid.weight) if valid else -epoch
            if loss < least:
                best, least, model.size = averaged, loss, epoch
            if epoch - model.size >= _PATIENCE or task.is_past_deadline():
                break
        model.arrays = model.arrays | best
        return model

    @staticmethod
    def _layers(network: Any) -> dict[str, np.ndarray]:
        coefs, biases = network.coefs_, network.intercepts_
        return dict(
            zip(_LAYERS, (each.astype(float) for each in (coefs[0], biases[0], coefs[1][:, 0], biases[1])), strict=True)
        )

    def _inputs(self, x: np.ndarray) -> np.ndarray:
        return np.concatenate([self.curves(x), np.isnan(x[:, self.arrays["gappy"]])], axis=1)

    @classmethod
    def load(cls, saved: Attachment) -> Self:
        return cls(safetensors.load(saved.content))

    def save(self) -> Attachment:
        return Attachment(
            ".safetensors", safetensors.save({k: np.ascontiguousarray(v) for k, v in self.arrays.items()})
        )

    def predict(self, x: np.ndarray) -> np.ndarray:
        return _forward(self.arrays, self._inputs(x))

    def contributions(self, x: np.ndarray) -> np.ndarray:
        """Integrated gradients from the central case, which are exact for one layer of ReLUs."""
        inner, bias, outer, _ = (self.arrays[name] for name in _LAYERS)
        inputs = self._inputs(x)
        moved = inputs @ inner
        with np.errstate(all="ignore"):
            passed = np.where(np.abs(moved) > 1e-12, (np.maximum(moved + bias, 0) - np.maximum(bias, 0)) / moved, 0)
        parts = inputs * ((passed * outer) @ inner.T)
        parts[:, self.arrays["gappy"]] += parts[:, x.shape[1] :]
        return np.asarray(parts[:, : x.shape[1]])


def _forward(layers: dict[str, np.ndarray], inputs: np.ndarray) -> np.ndarray:
    return np.asarray(
        np.maximum(inputs @ layers["inner"] + layers["inner_bias"], 0) @ layers["outer"] + layers["outer_bias"]
    )
