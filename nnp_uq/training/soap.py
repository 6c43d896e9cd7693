"""SOAP (Vyas et al., 2024): Adam in the eigenbasis of each weight matrix's gradient covariance."""

from collections.abc import Sequence

import torch
from torch import Tensor

_MOMENTUM = 0.95
_VARIANCE_DECAY = 0.99
_COVARIANCE_DECAY = 0.98
_COVARIANCE_INTERVAL = 2
_BASIS_INTERVAL = 40
_EARLY_BASIS_STEPS = (1, 4, 10, 20)


class Soap:
    """Updates `matrices` (or stacks of them) by SOAP and `tables` by plain Adam, in place."""

    def __init__(self, weights: Sequence[Tensor], is_table: Sequence[bool]) -> None:
        by_shape: dict[tuple[bool, int, int], list[int]] = {}
        for index, (weight, table) in enumerate(zip(weights, is_table, strict=True)):
            by_shape.setdefault((table, weight.shape[-2], weight.shape[-1]), []).append(index)
        # Matrices of one shape step together: at these sizes the cost is per call, not per number.
        self.groups = [
            _Group([weights[index] for index in indices], indices, rotated=not table)
            for (table, _, _), indices in by_shape.items()
        ]
        self.steps = 0

    def state(self) -> dict[str, Tensor]:
        """Copy into these tensors, and set `steps`, to resume."""
        return {
            f"{index}.{position}": tensor
            for index, group in enumerate(self.groups)
            for position, tensor in enumerate(
                (group.mean, group.variance, *group.covariances, *group.bases)
            )
        }

    @torch.no_grad()
    def step(self, gradients: Sequence[Tensor], rate: float, weight_decay: float) -> None:
        self.steps += 1
        for group in self.groups:
            group.step(gradients, self.steps, rate, weight_decay)


class _Group:
    def __init__(self, weights: list[Tensor], indices: list[int], rotated: bool) -> None:
        self.rows, self.columns = weights[0].shape[-2:]
        self.weights = [w.detach().view(-1, self.rows, self.columns) for w in weights]
        self.sizes = [len(weight) for weight in self.weights]
        self.indices, self.rotated = indices, rotated
        self.mean = torch.zeros_like(torch.cat(self.weights))
        self.variance = torch.zeros_like(self.mean)
        sides = (self.rows, self.columns) if rotated else ()
        self.covariances = [self.mean.new_zeros(len(self.mean), side, side) for side in sides]
        self.bases = [torch.diag_embed(self.mean.new_ones(len(self.mean), side)) for side in sides]

    def step(self, gradients: Sequence[Tensor], step: int, rate: float, decay: float) -> None:
        gradient = torch.cat(
            [gradients[index].reshape(-1, self.rows, self.columns) for index in self.indices]
        )
        turned = self._turn(gradient)
        self.mean.lerp_(turned, 1 - _MOMENTUM)
        self.variance.lerp_(turned.square(), 1 - _VARIANCE_DECAY)
        update = self._turn_back(self.mean / self.variance.add(1e-24).sqrt_())
        size = rate * (1 - _VARIANCE_DECAY**step) ** 0.5 / (1 - _MOMENTUM**step)
        for weight, change in zip(self.weights, update.split(self.sizes), strict=True):
            if self.rotated and decay:
                weight.mul_(1 - rate * decay)
            weight.sub_(change, alpha=size)
        if not self.rotated:
            return
        if step % _COVARIANCE_INTERVAL == 0 or step < _BASIS_INTERVAL:
            self.covariances[0].baddbmm_(gradient, gradient.mT, beta=_COVARIANCE_DECAY)
            self.covariances[1].baddbmm_(gradient.mT, gradient, beta=_COVARIANCE_DECAY)
        if step % _BASIS_INTERVAL == 0 or step in _EARLY_BASIS_STEPS:
            self._refresh_bases()

    def _turn(self, values: Tensor) -> Tensor:
        if not self.rotated:
            return values
        return torch.bmm(torch.bmm(self.bases[0].mT, values), self.bases[1])

    def _turn_back(self, values: Tensor) -> Tensor:
        if not self.rotated:
            return values
        return torch.bmm(torch.bmm(self.bases[0], values), self.bases[1].mT)

    def _refresh_bases(self) -> None:
        bases = [_eigenvectors(covariance) for covariance in self.covariances]
        left, right = (new.mT @ old for new, old in zip(bases, self.bases, strict=True))
        self.mean = left @ self.mean @ right.mT
        self.variance = left.square() @ self.variance @ right.square().mT
        self.bases = bases


def _eigenvectors(covariance: Tensor) -> Tensor:
    # Scaled and shifted, since the solver can fail on a tiny matrix of low rank.
    diagonal = covariance.diagonal(dim1=-2, dim2=-1)
    scaled = (covariance / (diagonal.amax(-1)[:, None, None] + 1e-30)).nan_to_num(0, 0, 0)
    return torch.linalg.eigh(scaled + torch.diag_embed(torch.full_like(diagonal, 1e-6)))[1]
