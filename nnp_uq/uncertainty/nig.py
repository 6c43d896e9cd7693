"""The Normal-Inverse-Gamma law of evidential regression, for any torch model."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

_FLOOR = 1e-6


class NIG(NamedTuple):
    """σ² ~ InvGamma(α, β) and μ ~ N(γ, σ²/ν). The location γ is the model's own prediction."""

    nu: Tensor
    alpha: Tensor
    beta: Tensor

    @classmethod
    def from_raw(cls, raw: Tensor) -> "NIG":
        """Map three free numbers in the last dimension to ν > 0, α > 1 and β > 0."""
        nu, excess, beta = (softplus(raw) + _FLOOR).unbind(-1)
        return cls(nu, 1 + excess, beta)

    @property
    def aleatoric_variance(self) -> Tensor:
        return self.beta / (self.alpha - 1)

    @property
    def epistemic_variance(self) -> Tensor:
        return self.aleatoric_variance / self.nu

    def negative_log_likelihood(self, residuals: Tensor) -> Tensor:
        """The last dimension holds components that share one σ², so a rotation changes nothing."""
        half = residuals.shape[-1] / 2
        omega = 2 * self.beta * (1 + self.nu)
        return (
            half * torch.log(omega * math.pi / self.nu)
            + (self.alpha + half) * torch.log1p(self.nu * residuals.square().sum(-1) / omega)
            + torch.lgamma(self.alpha)
            - torch.lgamma(self.alpha + half)
        )

    def loss(self, residuals: Tensor, regulariser: float | Tensor) -> Tensor:
        """The textbook loss: the likelihood, and a penalty on evidence for a wrong answer."""
        length = (residuals.square().sum(-1) + _FLOOR**2).sqrt()
        penalty = length * (2 * self.nu + self.alpha)
        return self.negative_log_likelihood(residuals) + regulariser * penalty


class EvidentialLinear(nn.Linear):
    """A last layer that gives a prediction γ of `outputs` components and its NIG law."""

    def __init__(self, features: int, outputs: int = 1) -> None:
        super().__init__(features, outputs + 3)

    def forward(self, features: Tensor) -> tuple[Tensor, NIG]:  # type: ignore[override]
        raw = super().forward(features)
        return raw[..., :-3], NIG.from_raw(raw[..., -3:])
