"""Evidence counted from the data: how far features lie from those that a model has learned."""

import torch
from torch import Tensor, nn

# Of the mean variance of a feature. Smaller values gain nothing, and float32 starts to show.
# A larger one spares a scarce element labels, but hides the faint signs of new structures.
_RIDGE = 1e-6
# Of the mean square of a feature: features that never varied still count as varying this much.
_RESOLUTION = 1e-9
# A scarce group's usual leverage may be this many times the largest group's. It is scaled down to
# that, but only so far: a group with next to no items must stay uncertain.
_LEEWAY, _MOST_RELIEF = 1.5, 30.0


class Leverage(nn.Module):
    """φᵀΛ⁻¹φ, with Λ the Gram matrix of the centred features of each group's training items.

    It is scaled to average 1 over a large training set. Centring makes all-zero features, which
    a plain Gram matrix would trust most, as foreign as they are. In a group with few items per
    feature every new item looks foreign, which would drown the other groups: it is scaled down.
    """

    centres: Tensor
    whitening: Tensor
    floors: Tensor
    prior = 0.0  # what was known before the items, as so many more of them in every direction

    def __init__(self, features: int, groups: int = 1, dtype: torch.dtype = torch.float32) -> None:
        super().__init__()
        self.register_buffer("centres", torch.zeros(groups, features, dtype=dtype))
        self.register_buffer("whitening", torch.eye(features, dtype=dtype).repeat(groups, 1, 1))
        self.register_buffer("floors", torch.ones(groups, dtype=dtype))

    @torch.no_grad()
    def fit(self, features: Tensor, groups: Tensor) -> None:
        """A group without items keeps no trust at all."""
        width = features.shape[1]
        identity = torch.eye(width, dtype=torch.float64, device=features.device)
        usual: dict[int, float] = {}
        for group in range(len(self.floors)):
            own = features[groups == group].double()
            if len(own) == 0:
                self.whitening[group], self.floors[group] = 0, 1 / _RIDGE
                continue
            centre = own.mean(0)
            gram = (own - centre).T @ (own - centre)
            ridge = (_RIDGE + self.prior / len(own)) * gram.diagonal().mean()
            ridge += _RESOLUTION * own.square().sum() / width
            factor = torch.linalg.cholesky(gram + (ridge + 1e-12) * identity)
            inverse = torch.linalg.solve_triangular(factor, identity, upper=False)
            self.centres[group] = centre
            self.whitening[group] = inverse.T * (len(own) / width) ** 0.5
            self.floors[group] = 1 / width
            # A training item's leverage h would be h / (1 - h) had it been left out.
            hat = ((own - centre) @ inverse.T).square().sum(-1).mean().item()
            usual[group] = len(own) / width * hat / max(1 - hat - 1 / len(own), 1e-6)
        for group, leverage in usual.items():
            allowed = _LEEWAY * max(usual[int(groups.bincount().argmax())], 1)
            self.whitening[group] /= min(max(leverage / allowed, 1), _MOST_RELIEF) ** 0.5

    def forward(self, features: Tensor, groups: Tensor) -> Tensor:
        centred = features - self.centres[groups]
        in_every_group = (centred @ self.whitening).square().sum(-1)
        return in_every_group.gather(0, groups[None])[0] + self.floors[groups]
