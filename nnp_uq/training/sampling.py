"""Ways to draw an ensemble's members from the training of one network.

Each works on a trainer's row of weights. No weight belongs to one component of a tensor, so every
draw is equivariant.
"""

import math
from collections.abc import Callable, Mapping

import torch
from torch import Tensor

Sloped = tuple[float, float, Tensor]  # the loss, its gradient's norm, and that at unit norm

_DROPPED = 0.02
# SWAG holds the rate from this share of the training on, and keeps this many deviations.
_SWAG_FROM, _DEVIATIONS = 0.8, 20
_FIRST_DEVIATION, _PRIOR_DEVIATION, _DEVIATION_RATE = 1e-3, 0.3, 0.01


class Sampler:
    """Plain training, which gives one set of weights."""

    def slope(self, of_weights: Callable[[], Sloped]) -> Sloped:
        return of_weights()

    def follow(self, done: float, step: int) -> float:
        """Called before each step, with the share that is done. It gives the share of the rate."""
        return max(1 - done, 0)

    def state(self) -> dict[str, Tensor]:
        """Copy into these tensors to resume."""
        return {}


class Drawing(Sampler):
    def __init__(self, weights: Tensor, parts: Mapping[str, Tensor], atoms: int, seed: int) -> None:
        self._weights, self._parts, self._atoms, self._seed = weights, parts, atoms, seed
        self._random = torch.Generator(weights.device).manual_seed(seed)

    def draw(self) -> Tensor:
        raise NotImplementedError

    def follow(self, done: float, step: int) -> float:
        self._random.manual_seed(self._seed * 2**32 + step)  # A resumed job draws the same.
        return super().follow(done, step)

    def _normal(self, count: int) -> Tensor:
        return self._weights.new_empty(count).normal_(generator=self._random)

    def _slope_at(self, drawn: Tensor, of_weights: Callable[[], Sloped]) -> Sloped:
        kept = self._weights.clone()
        self._weights.copy_(drawn)
        try:
            return of_weights()
        finally:
            self._weights.copy_(kept)


class Dropout(Drawing):
    """Gal and Ghahramani, 2016. It drops whole invariants on their way into each layer's state."""

    def _mask(self) -> Tensor:
        mask = torch.ones_like(self._weights)
        sizes = [part.numel() for part in self._parts.values()]
        for (name, part), own in zip(self._parts.items(), mask.split(sizes), strict=True):
            if ".layers." in name and name.endswith(".mix"):
                kept = own.new_empty(len(part), 1).bernoulli_(1 - _DROPPED, generator=self._random)
                own.view_as(part).mul_(kept / (1 - _DROPPED))
        return mask

    def slope(self, of_weights: Callable[[], Sloped]) -> Sloped:
        mask = self._mask()
        loss, norm, gradient = self._slope_at(mask * self._weights, of_weights)
        return loss, norm, mask * gradient

    def draw(self) -> Tensor:
        return self._mask() * self._weights


class Swag(Drawing):
    """Maddox et al., 2019: a Gaussian fitted to the weights' wandering at a constant rate."""

    def __init__(self, weights: Tensor, parts: Mapping[str, Tensor], atoms: int, seed: int) -> None:
        super().__init__(weights, parts, atoms, seed)
        self._count = torch.zeros(1, dtype=torch.float32)
        self._sums = weights.new_zeros(2, len(weights)).double()
        self._snapshots = weights.new_zeros(_DEVIATIONS, len(weights))
        self._taken = torch.zeros(_DEVIATIONS, dtype=torch.bool)

    def follow(self, done: float, step: int) -> float:
        if done >= _SWAG_FROM:
            self._take(int(_DEVIATIONS * (done - _SWAG_FROM) / (1 - _SWAG_FROM)))
        return super().follow(min(done, _SWAG_FROM), step)

    def _take(self, place: int) -> None:
        self._count += 1
        self._sums += torch.stack([exact := self._weights.double(), exact.square()])
        place = min(place, _DEVIATIONS - 1)
        self._snapshots[place], self._taken[place] = self._weights, True

    def state(self) -> dict[str, Tensor]:
        names = ("count", "sums", "snapshots", "taken")
        return dict(
            zip(names, (self._count, self._sums, self._snapshots, self._taken), strict=True)
        )

    def draw(self) -> Tensor:
        if not self._count:  # The budget was a few steps.
            self._take(0)
        mean, squares = self._sums / self._count.item()
        deviations = self._snapshots[self._taken] - mean.float()
        diagonal = ((squares - mean.square()).clamp(min=0) / 2).sqrt() * self._normal(len(mean))
        count = len(deviations)
        low_rank = self._normal(count) @ deviations / math.sqrt(2 * max(count - 1, 1))
        return (mean + diagonal).float() + low_rank


class Variational(Drawing):
    """Blundell et al., 2015: a Gaussian for each weight. Weight decay is the means' prior."""

    def __init__(self, weights: Tensor, parts: Mapping[str, Tensor], atoms: int, seed: int) -> None:
        super().__init__(weights, parts, atoms, seed)
        self._logarithms = torch.full_like(weights, math.log(_FIRST_DEVIATION))
        self._squares = torch.ones_like(weights)

    def slope(self, of_weights: Callable[[], Sloped]) -> Sloped:
        deviations = self._logarithms.exp()
        noise = deviations * self._normal(len(deviations))
        loss, norm, gradient = self._slope_at(self._weights + noise, of_weights)
        # For errors that go as e^(−length / scale), the best scale is a third of the loss.
        misfit = 3 * self._atoms * norm / max(loss, 1e-9) * gradient * noise
        pull = misfit + (deviations / _PRIOR_DEVIATION).square() - 1  # The last two are the KL's.
        self._squares.lerp_(pull.square(), 0.01)
        self._logarithms -= _DEVIATION_RATE * pull * (self._squares + 1e-12).rsqrt()
        return loss, norm, gradient

    def state(self) -> dict[str, Tensor]:
        return {"logarithms": self._logarithms, "squares": self._squares}

    def draw(self) -> Tensor:
        return self._weights + self._logarithms.exp() * self._normal(len(self._weights))


SAMPLERS: dict[str, type[Drawing]] = {"dropout": Dropout, "swag": Swag, "variational": Variational}
