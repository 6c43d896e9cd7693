"""SOAP (Vyas et al., 2024): Adam in the eigenbasis of each weight matrix's gradient covariance."""

from collections.abc import Sequence
from itertools import groupby

import torch
from torch import Tensor

_MOMENTUM = 0.95
_VARIANCE_DECAY = 0.99
_COVARIANCE_DECAY = 0.96
_COVARIANCE_INTERVAL = 4
_BASIS_INTERVAL = 70
_EARLY_BASIS_STEPS = (1, 4, 10, 20, 40)

Kind = tuple[bool, int, int]  # whether it is a table; its rows and columns


class Soap:
    """Updates a row of weights in place: matrices by SOAP, and tables by plain Adam.

    At these sizes the cost is per call, not per number. So the row is sorted by kind, and all
    matrices of a kind are turned together.
    """

    def __init__(self, weights: Tensor, parts: Sequence[tuple[Kind, int]]) -> None:
        self.weights, self.steps = weights, 0
        self._mean, self._variance, self._gradient, self._turned = weights.new_zeros(
            4, len(weights)
        )
        self._stacks: list[_Stack] = []
        end = 0
        for (is_table, *sides), alike in groupby(parts, lambda part: part[0]):
            own = slice(end, end := end + sum(size for _, size in alike))
            if not is_table:
                rows = (self._mean, self._variance, self._gradient, self._turned)
                self._stacks.append(_Stack(*(row[own].view(-1, *sides) for row in rows)))
        self._matrices = weights[: sum(size for (is_table, *_), size in parts if not is_table)]

    def state(self) -> dict[str, Tensor]:
        """Copy into these tensors, and set `steps`, to resume."""
        sides = [each for stack in self._stacks for each in (*stack.covariances, *stack.bases)]
        return {
            "mean": self._mean,
            "variance": self._variance,
            **{str(n): t for n, t in enumerate(sides)},
        }

    @torch.no_grad()
    def step(self, gradient: Tensor, rate: float, weight_decay: float) -> None:
        self.steps = step = self.steps + 1
        self._gradient.copy_(gradient)
        turned = self._turned.copy_(gradient)
        for stack in self._stacks:
            stack.turn()
        self._mean.lerp_(turned, 1 - _MOMENTUM)
        self._variance.lerp_(turned.square_(), 1 - _VARIANCE_DECAY)
        torch.add(self._variance, 1e-24, out=turned).rsqrt_().mul_(self._mean)
        for stack in self._stacks:
            stack.turn_back()
        self._matrices.mul_(1 - rate * weight_decay)
        size = rate * (1 - _VARIANCE_DECAY**step) ** 0.5 / (1 - _MOMENTUM**step)
        self.weights.sub_(turned, alpha=size)
        if step % _COVARIANCE_INTERVAL == 0 or step < _EARLY_BASIS_STEPS[-1]:
            for stack in self._stacks:
                stack.observe()
        if step % _BASIS_INTERVAL == 0 or step in _EARLY_BASIS_STEPS:
            for stack in self._stacks:
                stack.refresh_bases()
            # What a missing element's rows decay to would be slow, subnormal numbers.
            for moments in (self._mean, self._variance):
                moments.masked_fill_(moments.abs() < 1e-30, 0)


class _Stack:
    """Views of the matrices of one kind."""

    def __init__(self, mean: Tensor, variance: Tensor, gradient: Tensor, turned: Tensor) -> None:
        self._mean, self._variance, self._gradient, self._turned = mean, variance, gradient, turned
        self._half = torch.empty_like(mean)
        self.covariances = [mean.new_zeros(len(mean), side, side) for side in mean.shape[1:]]
        self.bases = [torch.diag_embed(mean.new_ones(len(mean), side)) for side in mean.shape[1:]]
        self._transposes = [basis.mT for basis in self.bases]

    def turn(self) -> None:
        torch.bmm(self._transposes[0], self._gradient, out=self._half)
        torch.bmm(self._half, self.bases[1], out=self._turned)

    def turn_back(self) -> None:
        torch.bmm(self.bases[0], self._turned, out=self._half)
        torch.bmm(self._half, self._transposes[1], out=self._turned)

    def observe(self) -> None:
        self.covariances[0].baddbmm_(self._gradient, self._gradient.mT, beta=_COVARIANCE_DECAY)
        self.covariances[1].baddbmm_(self._gradient.mT, self._gradient, beta=_COVARIANCE_DECAY)

    def refresh_bases(self) -> None:
        bases = [_eigenvectors(covariance) for covariance in self.covariances]
        left, right = (new.mT @ old for new, old in zip(bases, self.bases, strict=True))
        self._mean.copy_(left @ self._mean @ right.mT)
        self._variance.copy_(left.square() @ self._variance @ right.square().mT)
        for old, new in zip(self.bases, bases, strict=True):
            old.copy_(new)


def _eigenvectors(covariance: Tensor) -> Tensor:
    # Scaled and shifted, since the solver can fail on a tiny matrix of low rank.
    diagonal = covariance.diagonal(dim1=-2, dim2=-1)
    scaled = (covariance / (diagonal.amax(-1)[:, None, None] + 1e-30)).nan_to_num(0, 0, 0)
    return torch.linalg.eigh(scaled + torch.diag_embed(torch.full_like(diagonal, 1e-6)))[1]
