"""Training in ever longer cycles, so that a longer budget does no harm.

Weights can only be judged once their rate has fallen to zero: averages of those on the way score
too poorly to show that a network has begun to learn its labels' noise.
"""

import logging
import math
from collections.abc import Sequence

import torch
from torch import Tensor

from nnp_uq.training.batches import Example
from nnp_uq.training.split import spread
from nnp_uq.training.trainer import Trainer

log = logging.getLogger(__name__)

_SHORTEST, _GROWTH = 10_000, 3  # the first in steps
_PLANNING_STEP = 500  # By then the pace tells how many steps the budget holds.
_MOST_FRAMES = 100


class Cycles:
    """Scores the end of each on held-out frames, and keeps the best."""

    def __init__(self, trainer: Trainer, held_out: Sequence[Example]) -> None:
        self._trainer, self._held_out = trainer, spread(held_out, _MOST_FRAMES)
        self._best, self._least = trainer.weights.clone(), torch.tensor([math.inf]).double()
        self._span = torch.tensor([0.0, 1.0]).double()  # of this cycle, in shares of the budget

    def state(self) -> dict[str, Tensor]:
        return {"best": self._best, "least": self._least, "span": self._span}

    def follow(self, done: float, step: int) -> float:
        """The share of this cycle that is done. At 1 all is over, with the best weights."""
        if step == _PLANNING_STEP and self._held_out:
            earlier = int(math.log(max(step / done / _SHORTEST, 1), _GROWTH))
            self._span[1] = _GROWTH**-earlier
        start, end = self._span.tolist()
        if done < end:
            return max(done - start, 0) / (end - start)
        if (start or end < 1) and not self._keep_if_best():
            log.info("Longer training did worse on the held-out frames: keeping earlier weights")
            self._trainer.weights.copy_(self._best)
            return 1.0
        if done >= 1:
            return 1.0
        while end <= done:  # A resumed job may have a smaller budget.
            end *= _GROWTH
        self._span[0], self._span[1] = done, end if end < 1 / 2 else 1
        return 0.0

    def _keep_if_best(self) -> bool:
        loss = sum(self._trainer.loss([example]) for example in self._held_out)
        if is_best := loss < self._least.item():
            self._least.fill_(loss)
            self._best.copy_(self._trainer.weights)
        return is_best
