"""A network as a learner: fit it, save it as safetensors, score with it and explain it.

It trains in float32 on any device. It scores in float64 on the CPU, where the size of a batch cannot move a score.
"""

import json
from collections.abc import Callable
from dataclasses import asdict, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import torch
from safetensors import numpy as safetensors
from torch import Tensor

from obligor.execution.folders import Attachment
from obligor.execution.threads import thread_map
from obligor.learners.neural.body import Body, seeded, using_threads
from obligor.learners.neural.inputs import Inputs, Layout
from obligor.learners.neural.loop import ScaledData, descend
from obligor.learners.protocol import Data, Task
from obligor.validation.metrics import logit

_WEIGHTS, _INPUTS, _DESIGN, _AVERAGE = "weights.", "inputs.", "design", "average"
_START_ROWS = 2000
_POINTS, _SHARES = np.polynomial.legendre.leggauss(5)  # Where the path is sampled, on -1 to 1, and what each counts.
_COST = 50  # Of one row, against a row of a table.


class Network:
    body_type: ClassVar[Callable[..., Body]]
    shape: ClassVar[dict[str, Any]]
    """The arguments of `body_type`. They are saved with the weights, so that the defaults are free to change."""
    pace: ClassVar[dict[str, Any]]
    """The training loop's settings."""

    def __init__(self, arrays: dict[str, np.ndarray], size: float = 0) -> None:
        self.arrays, self.size = arrays, size
        self.inputs = Inputs.from_arrays(self._section(_INPUTS))

    @classmethod
    def fit(cls, task: Task) -> Self:
        task = replace(task, settings=cls.pace | task.settings)
        inputs, layout = Inputs.of(task)

        def scaled(data: Data) -> ScaledData:
            return ScaledData(inputs(data.x, np.float32), data.y, data.weight)

        train, shape = scaled(task.train), {name: task.settings.get(name, usual) for name, usual in cls.shape.items()}
        with seeded(task.seed), using_threads(task.threads), torch.no_grad():
            body = cls.body_type(layout, **shape)
            body.base.fill_(float(logit(np.average(train.y, weights=train.weight).clip(1e-6, 1 - 1e-6))))
            body.start(torch.from_numpy(train.x[:: 1 + len(train.x) // _START_ROWS]))
        cls._pretrain(body, train.x, inputs, task)
        epochs = descend(body, train, scaled(task.valid) if task.valid else None, task)
        design = json.dumps({"layout": asdict(layout), "shape": shape}).encode()
        arrays = {_WEIGHTS + name: value.numpy().copy() for name, value in body.state_dict().items()}
        arrays |= {_INPUTS + name: np.ascontiguousarray(value) for name, value in inputs.arrays.items()}
        arrays |= {_DESIGN: np.frombuffer(design, np.uint8), _AVERAGE: train.x.mean(axis=0, dtype=np.float64)}
        return cls(arrays, epochs)

    @classmethod
    def _pretrain(cls, body: Body, x: np.ndarray, inputs: Inputs, task: Task) -> None:
        """Learn what can be learned without labels."""

    @classmethod
    def load(cls, saved: Attachment) -> Self:
        return cls(safetensors.load(saved.content))

    def save(self) -> Attachment:
        return Attachment(".safetensors", safetensors.save(self.arrays))

    def _section(self, prefix: str) -> dict[str, np.ndarray]:
        return {name.removeprefix(prefix): value for name, value in self.arrays.items() if name.startswith(prefix)}

    @cached_property
    def body(self) -> Body:
        design = json.loads(self.arrays[_DESIGN].tobytes())
        with seeded(0), using_threads(1):
            body = type(self).body_type(Layout(**design["layout"]), **design["shape"])
            body.load_state_dict({name: torch.tensor(value) for name, value in self._section(_WEIGHTS).items()})
            return body.double().eval().requires_grad_(False)

    def _in_chunks(self, function: Callable[[Tensor], Tensor], x: np.ndarray, rows: int) -> np.ndarray:
        def one(start: int) -> np.ndarray:
            with using_threads(1):
                return function(torch.from_numpy(self.inputs(x[start : start + rows]))).numpy()

        return np.concatenate(thread_map(one, range(0, len(x), rows), rows=_COST * len(x)))

    def predict(self, x: np.ndarray) -> np.ndarray:
        return self._in_chunks(self.body, x, self.body.rows_at_once) if len(x) else np.empty(0)

    def contributions(self, x: np.ndarray) -> np.ndarray:
        """Integrated gradients from the average training case. What the few steps miss is shared out by size."""
        rows = max(1, self.body.rows_at_once // len(_POINTS))
        return self.inputs.by_column(self._in_chunks(self._integrate, x, rows))

    def _integrate(self, inputs: Tensor) -> Tensor:
        start = torch.tensor(self.arrays[_AVERAGE])[None]
        moved = inputs - start
        with torch.enable_grad():
            path = (start + torch.from_numpy((_POINTS + 1) / 2)[:, None, None] * moved).requires_grad_()
            (slopes,) = torch.autograd.grad(self.body(path.flatten(0, 1)).sum(), path)
        parts = moved * torch.tensordot(torch.from_numpy(_SHARES / 2), slopes, dims=1)
        ends = self.body(torch.cat([inputs, start]))
        # Where every slope on the path is zero, the inputs that moved take what was missed.
        missed, sizes = ends[:-1] - ends[-1] - parts.sum(dim=1), parts.abs() + 1e-12 * moved.abs() + 1e-100
        return parts + missed[:, None] * sizes / sizes.sum(dim=1, keepdim=True)
