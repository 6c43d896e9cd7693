"""A small head that learns α and β from residuals, on features that it cannot change."""

import math

import torch
from torch import Tensor, nn

from nnp_uq.uncertainty.nig import NIG

_HIDDEN = 8
# The head may move a variance by this factor either way, however strange the features are.
VARIANCE_RANGE = 100.0
ALPHA_RANGE = (2.0, 20.0)
_BATCH = 256
_RATE = 1e-2
_DECAY = 0.1
# In fewer residuals the head would find patterns that are not there.
_MIN_ITEMS = 500


class MisfitHead(nn.Module):
    """Holds buffers only, so that a model's optimiser leaves it alone."""

    level: Tensor  # the mean squared residual component
    hidden: Tensor
    biases: Tensor
    output: Tensor
    shifts: Tensor

    def __init__(self, features: int, groups: int = 1, dtype: torch.dtype = torch.float32) -> None:
        super().__init__()
        self.register_buffer("level", torch.ones(1, dtype=dtype))
        self.register_buffer("hidden", torch.zeros(features, _HIDDEN, dtype=dtype))
        self.register_buffer("biases", torch.zeros(groups, _HIDDEN, dtype=dtype))
        self.register_buffer("output", torch.zeros(_HIDDEN, 2, dtype=dtype))
        self.register_buffer("shifts", torch.zeros(groups, 2, dtype=dtype))

    def forward(self, features: Tensor, groups: Tensor) -> tuple[Tensor, Tensor]:
        """α, and the aleatoric variance as a multiple of `level`."""
        return _head(features, groups, self.hidden, self.biases, self.output, self.shifts)

    def follow(self, feature: int, centre: float, slope: float) -> None:
        """Without data: let the log variance follow one feature near `centre`, by 1 at most."""
        self.hidden[feature, 0], self.biases[:, 0], self.output[0, 1] = slope, -slope * centre, 1

    def set_level(self, residuals: Tensor) -> None:
        self.level.fill_(residuals.square().mean().item() + 1e-12)

    def fit(self, features: Tensor, groups: Tensor, residuals: Tensor, steps: int) -> None:
        """Maximise the NIG likelihood; with no steps or few items, set the level alone."""
        self.set_level(residuals)
        if steps == 0 or len(features) < _MIN_ITEMS:
            return
        centre, spread = features.mean(0), features.std(0)
        spread = spread + 1e-3 * spread.mean() + 1e-6
        weights = [
            torch.zeros_like(w) for w in (self.hidden, self.biases, self.output, self.shifts)
        ]
        _descend(
            weights, (features - centre) / spread, groups, residuals / self.level.sqrt(), steps
        )
        hidden, biases, self.output, self.shifts = (weight.detach() for weight in weights)
        self.hidden = hidden / spread[:, None]
        self.biases = biases - centre @ self.hidden


def _head(
    features: Tensor, groups: Tensor, hidden: Tensor, biases: Tensor, output: Tensor, shifts: Tensor
) -> tuple[Tensor, Tensor]:
    activations = torch.tanh(features @ hidden + biases[groups])
    tails, size = ((activations[:, None] * output.T).sum(-1) + shifts[groups]).unbind(-1)
    low, high = ALPHA_RANGE
    limit = math.log(VARIANCE_RANGE)
    return low + (high - low) * tails.sigmoid(), torch.exp(limit * torch.tanh(size / limit))


@torch.enable_grad()
def _descend(
    weights: list[Tensor], features: Tensor, groups: Tensor, residuals: Tensor, steps: int
) -> None:
    generator = torch.Generator().manual_seed(0)
    noise = torch.randn(weights[0].shape, generator=generator, dtype=torch.float32)
    weights[0] += noise.to(weights[0])
    weights[0] *= 0.3 / len(weights[0]) ** 0.5
    for weight in weights:
        weight.requires_grad_()
    optimiser = torch.optim.AdamW(weights, _RATE, weight_decay=_DECAY)
    for step in range(steps):
        optimiser.param_groups[0]["lr"] = _RATE * (1 - step / steps)
        batch = torch.randint(len(features), (_BATCH,), generator=generator)
        alpha, variance = _head(features[batch], groups[batch], *weights)
        # On its own training items, a model's ν is large.
        law = NIG(torch.full_like(alpha, 1e3), alpha, variance * (alpha - 1))
        optimiser.zero_grad()
        law.negative_log_likelihood(residuals[batch]).mean().backward()
        optimiser.step()
