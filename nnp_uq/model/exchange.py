"""Moving values between atoms and their neighbour slots.

The two operations are each other's transpose. Telling autograd so keeps every derivative a gather;
left alone it would scatter, which the compiler cannot vectorise.
"""

from typing import Any

import torch
from torch import Tensor

from nnp_uq.data.graph import Graph


def from_neighbours(values: Tensor, graph: Graph) -> Tensor:
    """(N, ...) to (N, K, ...): each slot takes its neighbour's value."""
    return _FromNeighbours.apply(values, graph.neighbours, graph.reverse)


def to_neighbours(values: Tensor, graph: Graph) -> Tensor:
    """(N, K, ...) to (N, ...): each atom sums the slots that point at it."""
    return _ToNeighbours.apply(values, graph.neighbours, graph.reverse)


def stored(values: Tensor) -> Tensor:
    """The same values, which the compiler must now write to memory once.

    It would otherwise recompute them inside every gather that reads them, one number at a time.
    """
    values = values.contiguous()
    return values.as_strided(values.shape, values.stride())


class _FromNeighbours(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, neighbours: Tensor, reverse: Tensor) -> Tensor:
        ctx.save_for_backward(neighbours, reverse)
        return torch.nn.functional.embedding(neighbours, values.flatten(1)).unflatten(
            2, values.shape[1:]
        )

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        return _ToNeighbours.apply(gradients[0], *ctx.saved_tensors), None, None


class _ToNeighbours(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, neighbours: Tensor, reverse: Tensor) -> Tensor:
        ctx.save_for_backward(neighbours, reverse)
        return stored(values).flatten(0, 1)[reverse].sum(1)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        return _FromNeighbours.apply(gradients[0], *ctx.saved_tensors), None, None
