"""The one training loop: AdamW at a steady rate, with a running average of the weights as its result.

With no schedule to finish, it can stop at any step: on the validation loss, at a fixed size, or when time is up.
"""

import copy
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from obligor.errors import SpecError
from obligor.learners.neural.body import Body, draw_from, log_losses, using_threads
from obligor.learners.protocol import Task

_MOST_EPOCHS = 60
_LEAST_STEPS, _PATIENCE = 6, 4  # Between two checks; and checks without a gain.
_GAIN = 5e-5
_MEMORY = 0.25  # The average reaches back over this share of the steps so far.


@dataclass
class ScaledData:
    x: np.ndarray
    y: np.ndarray
    weight: np.ndarray

    def on(self, device: torch.device) -> list[Tensor]:
        return [torch.as_tensor(each, dtype=torch.float32, device=device) for each in (self.x, self.y, self.weight)]


def device_for(asked: str) -> torch.device:
    if asked == "cpu" or (asked == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    if not torch.cuda.is_available():
        raise SpecError('model.device: PyTorch finds no CUDA device; use "auto" or "cpu", or install its CUDA build')
    return torch.device("cuda", torch.cuda.current_device())


def warm_up() -> None:
    """The first optimiser imports much of PyTorch. That is better done once, before fits are timed in threads."""
    torch.optim.AdamW([torch.zeros(1, requires_grad=True)])


def batch_size(count: int) -> int:
    return min(count, int(np.clip(count // 40, 128, 1024)))


def descend(body: Body, train: ScaledData, valid: ScaledData | None, task: Task) -> float:
    """Train `body`, leave it on the CPU with the best weights, and return the epochs that they took."""
    device, count = device_for(task.settings.get("device", "auto")), len(train.y)
    size = batch_size(count)
    per_epoch = count // size
    steps = max(1, round((task.size or task.settings.get("epochs", _MOST_EPOCHS)) * per_epoch))
    every = max(_LEAST_STEPS, min(per_epoch, 3 * len(valid.y) // (2 * size))) if valid else steps
    averaged, best, least = copy.deepcopy(body).to(device).eval(), 0, np.inf
    draw_from(torch.Generator(device).manual_seed(task.seed), body.to(device).train())
    optimiser = torch.optim.AdamW(
        body.parameters(), task.settings["learning_rate"], weight_decay=task.settings["weight_decay"], fused=True
    )
    states = zip(averaged.state_dict().values(), body.state_dict().values(), strict=True)
    # A layer that is shared is listed once for each use.
    pairs = {mean.data_ptr(): (mean, now) for mean, now in states if mean.is_floating_point()}.values()
    (x, y, weight), checks, kept = train.on(device), valid and valid.on(device), averaged.state_dict()
    with using_threads(task.threads):
        for step, batch in zip(range(1, steps + 1), _batches(count, size, task.seed, device), strict=False):
            optimiser.zero_grad()
            for rows in batch.split(body.rows_at_once):
                (body.loss(x[rows], y[rows]) @ weight[rows] / size).backward()
            torch.nn.utils.clip_grad_norm_(body.parameters(), 1.0, foreach=True)
            optimiser.step()
            for mean, now in pairs:
                mean.lerp_(now, 1 / (1 + _MEMORY * (step - 1)))
            is_last = step == steps or task.is_past_deadline()
            if step % every == 0 or is_last:
                loss = _validation_loss(averaged, *checks) if checks else 0.0
                if not best or loss < least - _GAIN:
                    best, least, kept = step, loss, copy.deepcopy(averaged.state_dict())
                if is_last or step - best >= _PATIENCE * every:
                    break
    body.cpu().load_state_dict(kept)
    return best / per_epoch


def _batches(count: int, size: int, seed: int, device: torch.device) -> Iterator[Tensor]:
    """Full batches only, as batch normalisation cannot take a row or two. Those left over differ by epoch."""
    rng = np.random.default_rng(seed)
    while True:
        yield from torch.as_tensor(rng.permutation(count)[: count - count % size], device=device).split(size)


@torch.no_grad()
def _validation_loss(body: Body, x: Tensor, y: Tensor, weight: Tensor) -> float:
    log_odds = torch.cat([body(rows) for rows in x.split(body.rows_at_once)])
    return float(log_losses(log_odds[:, None], y) @ weight / weight.sum())
