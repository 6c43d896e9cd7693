"""The two parts of a spectral-normalised Gaussian process, for any torch model."""

import math

import torch
from torch import Tensor, nn


class RandomFourierFeatures(nn.Module):
    """Features whose inner product approximates a Gaussian kernel of the given length."""

    frequencies: Tensor
    phases: Tensor

    def __init__(
        self,
        inputs: int,
        count: int = 1024,
        length: float = 1.0,
        generator: torch.Generator | None = None,
    ) -> None:
        super().__init__()
        # Drawn in one precision, so that a seed means the same under any default.
        normal = torch.randn(inputs, count, generator=generator, dtype=torch.float32)
        uniform = torch.rand(count, generator=generator, dtype=torch.float32)
        self.register_buffer("frequencies", (normal / length).to(torch.get_default_dtype()))
        self.register_buffer("phases", (2 * math.pi * uniform).to(torch.get_default_dtype()))

    def forward(self, hidden: Tensor) -> Tensor:
        return torch.cos(hidden @ self.frequencies + self.phases) * (2 / len(self.phases)) ** 0.5


@torch.no_grad()
def bound_spectral_norm(weight: Tensor, bound: float) -> None:
    """Shrink a matrix, or each of a stack, in place until it stretches no vector past `bound`."""
    weight.mul_((bound / torch.linalg.matrix_norm(weight, 2, keepdim=True)).clamp(max=1))
