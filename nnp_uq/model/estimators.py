"""The ways in which one network says how wrong its forces may be.

Each gives an atom's NIG law before calibration. An ensemble combines several networks' laws.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from nnp_uq.data.graph import Graph, build_graph
from nnp_uq.data.pairs import Pairs
from nnp_uq.model.core import ELEMENT_ROWS
from nnp_uq.model.exchange import stored
from nnp_uq.model.layers import Initialiser
from nnp_uq.model.network import Network
from nnp_uq.uncertainty.evidence import Leverage
from nnp_uq.uncertainty.misfit import MisfitHead
from nnp_uq.uncertainty.nig import NIG

FORCE_UNIT = 0.1  # eV/Å; calibration sets the true scale
NEIGHBOURHOOD = 1.5  # in bond lengths
# An atom whose residual is this many times the mean has not been learned, and is no evidence.
_UNLEARNED = 10.0


class Observation(NamedTuple):
    """Training atoms as the finished network sees them."""

    pairs: Pairs
    features: Tensor
    forces: Tensor
    residuals: Tensor  # NaN without a force label


class Estimator(nn.Module):
    def forward(self, network: Network, graph: Graph, features: Tensor, forces: Tensor) -> NIG:
        raise NotImplementedError

    def fit(self, network: Network, observations: Sequence[Observation], head_steps: int) -> None:
        """Follow a change of weights. An estimator that trains with them needs nothing."""


class CountedEvidence(Estimator):
    """ν from each element's training atoms; α and β from a head on their residuals."""

    groups: Tensor

    def __init__(self, width: int, elements: Sequence[int], dtype: torch.dtype) -> None:
        super().__init__()
        groups = torch.zeros(ELEMENT_ROWS, dtype=torch.int64)
        groups[list(elements)] = torch.arange(len(elements))
        self.register_buffer("groups", groups)
        self.leverage = Leverage(width, len(elements), dtype)
        self.head = MisfitHead(2, ELEMENT_ROWS, dtype)

    def forward(self, network: Network, graph: Graph, features: Tensor, forces: Tensor) -> NIG:
        leverage, cues = self._surroundings(network, graph, features, forces)
        alpha, misfit = self.head(cues, graph.numbers)
        nu = self.head.level / (FORCE_UNIT**2 * self._ignorance(leverage))
        return NIG(nu, alpha, self.head.level * misfit * (alpha - 1))

    def guess_head(self) -> None:
        """For a model with too few labels to fit one: errors grow slowly with the forces."""
        self.head.follow(feature=1, centre=0.5, slope=0.3)

    def _ignorance(self, leverage: Tensor) -> Tensor:
        # The last term: outside the data, a network's error outgrows a linear model's.
        return 1 + leverage + leverage / (10 / leverage + 0.5)

    def _surroundings(
        self, network: Network, graph: Graph, features: Tensor, forces: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Leverage and squared force, averaged over bonded atoms: a force involves them all."""
        squared = stored(graph.vectors.square().sum(-1))
        weights = torch.exp(-squared / (NEIGHBOURHOOD * network.core.bond_lengths(graph)) ** 2)
        weights = stored(weights * (1 - squared / network.shape.cutoff**2).clamp(min=0))
        # Uncertainty about hydrogen moves fewer forces than that about a larger atom.
        sizes = network.core.radii[graph.numbers]

        def summed(values: Tensor) -> Tensor:
            values = stored(values)
            return values + (weights * values[graph.neighbours]).sum(1)

        total = summed(sizes)
        leverage = summed(sizes * self.leverage(features, self.groups[graph.numbers])) / total
        # Symmetry cancels a force and its error together, which invariant features cannot tell.
        strain = summed(sizes * forces.square().sum(-1)) / total + 1e-4
        return leverage, torch.stack([leverage, strain], -1).log()

    def fit(self, network: Network, observations: Sequence[Observation], head_steps: int) -> None:
        numbers = torch.cat([torch.tensor(each.pairs.numbers).long() for each in observations])
        features = torch.cat([each.features for each in observations])
        residuals = torch.cat([each.residuals for each in observations])
        errors = residuals.norm(dim=-1)
        labelled = errors.isfinite()
        learned = errors <= _UNLEARNED * errors.nanmean() if labelled.any() else ~labelled
        self.leverage.fit(features[learned], self.groups[numbers[learned]])
        if labelled.any():  # One collision would otherwise put a floor under every uncertainty.
            self.head.set_level(residuals[learned])
        if labelled.any() and head_steps:
            cues = torch.cat([self._cues(network, each) for each in observations])
            self.head.fit(cues[labelled], numbers[labelled], residuals[labelled], head_steps)

    def _cues(self, network: Network, seen: Observation) -> Tensor:
        graph = build_graph([seen.pairs]).to(seen.features.device, seen.features.dtype)
        return self._surroundings(network, graph, seen.features, seen.forces)[1]


class GaussianProcess(CountedEvidence):
    """SNGP: the variance of one process on random Fourier features, shared by the elements."""

    def __init__(self, width: int, dtype: torch.dtype) -> None:
        super().__init__(width, [0], dtype)

    def _ignorance(self, leverage: Tensor) -> Tensor:
        return leverage

    def fit(self, network: Network, observations: Sequence[Observation], head_steps: int) -> None:
        super().fit(network, observations, head_steps=0)


class LearnedEvidence(Estimator):
    """Textbook evidential regression: ν, α and β are outputs, trained with the network."""

    def __init__(self, width: int, draw: Initialiser) -> None:
        super().__init__()
        self.hidden = draw.linear(width, 32)
        self.biases = draw.normal(ELEMENT_ROWS, 32, std=0.3)
        self.output = draw.linear(32, 3, gain=0.3)

    def forward(self, network: Network, graph: Graph, features: Tensor, forces: Tensor) -> NIG:
        hidden = nn.functional.silu(features @ self.hidden + self.biases[graph.numbers])
        nu, alpha, beta = NIG.from_raw(hidden @ self.output)
        return NIG(nu, alpha + 1e-3, beta * FORCE_UNIT**2)
