"""Fixed physics at both ends of a bond: the ZBL wall, and the limit of a lone atom."""

import numpy as np
import torch
from ase import data, units
from torch import Tensor, nn

from nnp_uq.data.graph import Graph
from nnp_uq.model.exchange import stored

ELEMENT_ROWS = len(data.chemical_symbols)

# Ziegler, Biersack and Littmark's universal screening function.
SCREENING = ((0.18175, 3.19980), (0.50986, 0.94229), (0.28022, 0.40290), (0.02817, 0.20162))
_SCREENING_LENGTH = 0.46850
_SMALLEST_RADIUS = 0.4
BOND_ORDER_LENGTH = 0.35


class Core(nn.Module):
    radii: Tensor
    screening: Tensor

    def __init__(self, cutoff: float, wall: float, dtype: torch.dtype) -> None:
        super().__init__()
        self.cutoff, self.wall = cutoff, wall
        radii = np.maximum(data.covalent_radii, _SMALLEST_RADIUS)
        screening = np.arange(ELEMENT_ROWS) ** 0.23 / _SCREENING_LENGTH
        self.register_buffer("radii", torch.tensor(radii, dtype=dtype), persistent=False)
        self.register_buffer("screening", torch.tensor(screening, dtype=dtype), persistent=False)

    def _pair_sum(self, table: Tensor, graph: Graph) -> Tensor:
        values = stored(table[graph.numbers])
        return stored(values[:, None] + values[graph.neighbours])

    def bond_lengths(self, graph: Graph) -> Tensor:
        return self._pair_sum(self.radii, graph)

    def repulsion(self, graph: Graph, distances: Tensor) -> Tensor:
        """Each atom's half of its screened nuclear repulsion, in eV."""
        if not self.wall:
            return torch.zeros_like(distances[:, 0])
        charges = graph.numbers.to(distances.dtype)
        reach = (self.wall * self.bond_lengths(graph)).clamp(max=self.cutoff)
        inside = torch.minimum(distances, reach)
        reduced = inside * self._pair_sum(self.screening, graph)
        screening = sum(weight * torch.exp(-rate * reduced) for weight, rate in SCREENING)
        coulomb = units.Hartree * units.Bohr * charges[:, None] * charges[graph.neighbours] / inside
        return 0.5 * (coulomb * screening * (1 - (inside / reach) ** 4) ** 3).sum(1)

    def loneliness(self, graph: Graph, distances: Tensor, envelope: Tensor) -> Tensor:
        """1 for an atom with no neighbour, and close to 0 once it has a bond."""
        stretch = (distances - self.bond_lengths(graph)).clamp(max=2 * self.cutoff)
        bond_orders = torch.exp(-stretch / BOND_ORDER_LENGTH) * envelope
        return torch.exp(-10 * bond_orders.sum(1))
