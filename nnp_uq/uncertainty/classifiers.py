"""Light heads that name a feature vector's class, and say how little they know of it."""

from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from nnp_uq.uncertainty.evidence import Leverage

Method = Literal["dirichlet", "duq"]

_HIDDEN, _EMBEDDING = 64, 32
_STEPS, _BATCH, _RATE = 1200, 192, 3e-3
# The share of the steps over which the Dirichlet's penalty on wrong evidence rises.
_ANNEALING = 0.4
_LENGTH, _CENTROID_RATE, _GRADIENT_PENALTY = 1.0, 0.02, 0.1


class Head(nn.Module):
    """Maps features to each class's score, and to an uncertainty from 0 to 1."""

    def __init__(self, width: int, classes: int) -> None:
        super().__init__()
        self.classes, self.spread = classes, Leverage(width)

    def whitened(self, features: Tensor) -> Tensor:
        """Every direction then counts alike, those in which the classes do not differ too."""
        centred = features - self.spread.centres[0]
        return centred @ self.spread.whitening[0] * features.shape[1] ** 0.5

    def loss(self, inputs: Tensor, targets: Tensor, done: float) -> Tensor:
        raise NotImplementedError

    @torch.enable_grad()
    def fit(self, features: Tensor, labels: Tensor) -> None:
        self.spread.fit(features, torch.zeros_like(labels))
        inputs, targets = self.whitened(features), functional.one_hot(labels, self.classes).float()
        # Each class is drawn as often as any other: a defect has few atoms.
        chances = 1 / labels.bincount()[labels].float()
        batches = torch.multinomial(chances, _STEPS * _BATCH, replacement=True).split(_BATCH)
        optimiser = torch.optim.AdamW(self.parameters(), _RATE)
        for step, batch in enumerate(batches):
            optimiser.param_groups[0]["lr"] = _RATE * (1 - step / _STEPS)
            optimiser.zero_grad()
            self.loss(inputs[batch], targets[batch], step / _STEPS).backward()
            optimiser.step()
        self.requires_grad_(False)


def perceptron(width: int, outputs: int) -> nn.Module:
    first = nn.Linear(width, _HIDDEN, dtype=torch.float32)
    return nn.Sequential(first, nn.SiLU(), nn.Linear(_HIDDEN, outputs, dtype=torch.float32))


def divergence_from_uniform(alpha: Tensor) -> Tensor:
    law = torch.distributions.Dirichlet
    return torch.distributions.kl_divergence(law(alpha), law(torch.ones_like(alpha)))


class Dirichlet(Head):
    """Evidential classification. The uncertainty is the vacuity, K / Σα."""

    usual: Tensor

    def __init__(self, width: int, classes: int) -> None:
        super().__init__(width, classes)
        self.network, self.leverage = perceptron(width, classes), Leverage(width, classes)
        self.register_buffer("usual", torch.ones(classes, dtype=torch.float32))

    def loss(self, inputs: Tensor, targets: Tensor, done: float) -> Tensor:
        alpha = 1 + functional.softplus(self.network(inputs))
        misfit = (targets * (alpha.sum(1, keepdim=True).digamma() - alpha.digamma())).sum(1)
        misleading = divergence_from_uniform(targets + (1 - targets) * alpha)
        return (misfit + min(done / _ANNEALING, 1) * misleading).mean()

    def fit(self, features: Tensor, labels: Tensor) -> None:
        super().fit(features, labels)
        self.leverage.fit(features, labels)
        own = self.leverage(features, labels)
        self.usual = torch.stack([own[labels == k].quantile(0.99) for k in range(self.classes)])

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        evidence = functional.softplus(self.network(self.whitened(features)))
        # A network's evidence grows without bound away from its data. It counts only near them.
        best = evidence.argmax(1)
        nearness = (self.usual[best] / self.leverage(features, best)).clamp(max=1) ** 3
        return evidence, self.classes / (self.classes + nearness * evidence.sum(1))


class DUQ(Head):
    """Each class is a centroid in a projection of its own. The uncertainty is 1 − max K."""

    centroids: Tensor

    def __init__(self, width: int, classes: int) -> None:
        super().__init__(width, classes)
        self.network = perceptron(width, classes * _EMBEDDING)
        self.register_buffer("centroids", torch.zeros(classes, _EMBEDDING, dtype=torch.float32))

    def _projected(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        projections = self.network(inputs).unflatten(1, (self.classes, _EMBEDDING))
        return projections, (projections - self.centroids).square().mean(-1) / (2 * _LENGTH**2)

    def loss(self, inputs: Tensor, targets: Tensor, done: float) -> Tensor:
        projections, distances = self._projected(inputs := inputs.requires_grad_())
        kernels = torch.exp(-distances)
        (slopes,) = torch.autograd.grad(kernels.sum(), inputs, create_graph=True)
        # Two-sided, so that no direction of the features is ignored.
        penalty = (slopes.norm(dim=1) - 1).square().mean()
        counts = targets.sum(0)[:, None]
        means = torch.einsum("nk,nke->ke", targets, projections.detach()) / counts.clamp(min=1)
        self.centroids = self.centroids + _CENTROID_RATE * (counts > 0) * (means - self.centroids)
        misfit = targets * distances - (1 - targets) * torch.log(1 - kernels + 1e-6)
        return misfit.mean() + _GRADIENT_PENALTY * penalty

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        _, distances = self._projected(self.whitened(features))
        return -distances, -torch.expm1(-distances.min(1).values)


HEADS: dict[str, type[Head]] = {"dirichlet": Dirichlet, "duq": DUQ}


def fitted(kind: type[Head], features: Tensor, labels: Sequence[int] | Tensor, seed: int) -> Head:
    labels = torch.as_tensor(labels)
    with torch.random.fork_rng(devices=[]):  # The process-wide generator is left as it was.
        torch.default_generator.manual_seed(seed)
        head = kind(features.shape[1], int(labels.max()) + 1)
        head.fit(features, labels)
    return head
