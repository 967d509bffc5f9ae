"""What the training loop needs of a network, and the parts of PyTorch's global state that a fit must not share.

Folds train side by side in threads. So each fit draws from a generator of its own, or a seed would not repeat.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

_GLOBAL_GENERATOR = threading.Lock()


class Body(nn.Module):
    """Scaled inputs in, log-odds out."""

    rows_at_once = 1024
    """The most rows to pass through it together."""
    base: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("base", torch.zeros(1))  # The log-odds of the bad rate, which training starts from.

    def start(self, x: Tensor) -> None:
        """Set the weights that depend on the data, from a sample of it."""

    def heads(self, x: Tensor) -> Tensor:
        """One column for each predictor in it. They are trained apart, and averaged to score."""
        raise NotImplementedError

    def forward(self, x: Tensor) -> Tensor:
        return self.heads(x).mean(dim=1) + self.base

    def loss(self, x: Tensor, y: Tensor) -> Tensor:
        """One value a row."""
        return log_losses(self.heads(x) + self.base, y)


def log_losses(log_odds: Tensor, y: Tensor) -> Tensor:
    return (nn.functional.softplus(log_odds) - y[:, None] * log_odds).mean(dim=1)


class Chance(nn.Module):
    """Draws ones and zeros, each zero with the probability `p`."""

    generator: torch.Generator | None = None

    def __init__(self, p: float) -> None:
        super().__init__()
        self.p = p

    def kept(self, like: Tensor) -> Tensor:
        return torch.rand(like.shape, generator=self.generator, device=like.device).ge_(self.p)

    def forward(self, x: Tensor) -> Tensor:
        """Dropout."""
        return x * self.kept(x).div_(1 - self.p) if self.training and self.p else x


def draw_from(generator: torch.Generator, module: nn.Module) -> None:
    """Make all of a module's dropout use this generator."""
    for parent in list(module.modules()):
        for name, child in list(parent.named_children()):
            if isinstance(child, nn.Dropout | Chance):
                own = Chance(child.p)
                own.generator = generator
                setattr(parent, name, own)


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """For making modules, which take their first weights from the global generator. It is put back afterwards."""
    with _GLOBAL_GENERATOR, torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


@contextmanager
def using_threads(count: int) -> Iterator[None]:
    if (before := torch.get_num_threads()) == count:
        yield
        return
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)
