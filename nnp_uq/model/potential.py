"""One network with its estimator of uncertainty."""

from collections.abc import Sequence

import torch
from torch import nn

from nnp_uq.data.graph import Graph
from nnp_uq.model.architecture import Architecture
from nnp_uq.model.estimators import CountedEvidence, Estimator, GaussianProcess, LearnedEvidence
from nnp_uq.model.layers import Initialiser
from nnp_uq.model.network import Network, Response
from nnp_uq.uncertainty.nig import NIG


class Potential(nn.Module):
    def __init__(
        self,
        shape: Architecture,
        elements: Sequence[int] = (1, 6, 8),
        seed: int = 0,
        dtype: torch.dtype = torch.float32,
    ) -> None:
        super().__init__()
        self.network = Network(shape, seed, dtype)
        self.estimator: Estimator
        if shape.estimator == "evidential":
            self.estimator = LearnedEvidence(self.network.width, Initialiser(seed, dtype))
        elif shape.estimator == "sngp":
            self.estimator = GaussianProcess(self.network.width, dtype)
        else:
            self.estimator = CountedEvidence(self.network.width, elements, dtype)

    def forward(self, graph: Graph, for_loss: bool = False) -> tuple[Response, NIG | None]:
        """For a loss, the response is differentiable, and only a law that is trained comes too."""
        response = self.network(graph, differentiable=for_loss)
        if for_loss and not isinstance(self.estimator, LearnedEvidence):
            return response, None
        return response, self.estimator(self.network, graph, response.features, response.forces)
