"""Keeping the best weights of a training, so that a longer one does no harm."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from nnp_uq.training.batches import Example
from nnp_uq.training.split import spread
from nnp_uq.training.trainer import Trainer

_LOOKS = 20  # in a training
_INTERVAL = 10  # steps between the average's samples
# The average spans this share of the steps so far. It is about as good as a run that ends there.
_SPAN = 0.03
_MOST_FRAMES = 100


class Keeper:
    """Scores a moving average of the weights on held-out frames."""

    def __init__(self, trainer: Trainer, held_out: Sequence[Example]) -> None:
        self._trainer, self._held_out = trainer, spread(held_out, _MOST_FRAMES)
        self._average, self._best = trainer.weights.clone(), trainer.weights.clone()
        self._looks, self._least = torch.zeros(1), torch.full((1,), math.inf, dtype=torch.float64)

    def state(self) -> dict[str, Tensor]:
        tensors = self._average, self._best, self._looks, self._least
        return dict(zip(("average", "best", "looks", "least"), tensors, strict=True))

    def follow(self, done: float, step: int) -> None:
        if step % _INTERVAL or not self._held_out:
            return
        self._average.lerp_(self._trainer.weights, min(_INTERVAL / (_SPAN * step + 1), 1))
        if step > 100 * _LOOKS and int(done * _LOOKS) > self._looks:
            self._looks.fill_(int(done * _LOOKS))
            self._look(self._average)

    def finish(self) -> None:
        """Leave the best in the trainer."""
        if self._looks:
            self._look(self._average)
            self._look(self._trainer.weights.clone())
            self._trainer.weights.copy_(self._best)

    def _look(self, candidate: Tensor) -> None:
        weights, kept = self._trainer.weights, self._trainer.weights.clone()
        weights.copy_(candidate)
        loss = sum(self._trainer.loss([example]) for example in self._held_out)
        weights.copy_(kept)
        if loss < self._least:
            self._least.fill_(loss)
            self._best.copy_(candidate)
