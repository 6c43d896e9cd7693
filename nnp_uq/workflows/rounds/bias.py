"""Dynamics that is drawn towards what the model does not know."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from ase import Atoms, units
from ase.calculators.calculator import all_changes

from nnp_uq.backends.hardware import threads_for
from nnp_uq.calculators.network import ModelCalculator
from nnp_uq.data.constraints import free_atoms
from nnp_uq.data.graph import Graph, build_graph
from nnp_uq.data.pairs import Pairs, find_pairs
from nnp_uq.model.exchange import from_neighbours
from nnp_uq.model.model import Model
from nnp_uq.model.network_term import NetworkTerm
from nnp_uq.model.reported import Reported

# The gradient costs many force calls, so it acts as an impulse at every fourth.
_INTERVAL = 4
# Each atom is drawn to this multiple of the uncertainty that it has without the bias.
_GAIN = 4.0
# In kT. It costs an atom about 3 kT to be thrice as hot, and so thrice as uncertain.
_STIFFNESS = 6.0


def bias_of(model: Model, atoms: Atoms, targets: np.ndarray) -> tuple[float, np.ndarray]:
    """Half the free atoms' summed log²(epistemic / target), and its gradient.

    A pull towards ever more uncertainty would all go to the most uncertain bond, and break it.
    """
    dtype, pairs = (
        model.members[0].network.energy_scale.dtype,
        find_pairs(atoms, model.shape.cutoff).charged(model.charge_of(atoms)),
    )
    graph = build_graph([pairs]).to(torch.device("cpu"), dtype)
    with torch.enable_grad(), threads_for(graph.neighbours.numel()):
        moves = torch.zeros(len(atoms), 3, dtype=dtype, requires_grad=True)
        graph = graph._replace(
            vectors=graph.vectors + from_neighbours(moves, graph) - moves[:, None]
        )
        vectors: Any = torch.from_numpy(pairs.vectors) + moves[pairs.second] - moves[pairs.first]
        pairs = pairs._replace(vectors=vectors)
        networks = [term for term in model.terms if isinstance(term, NetworkTerm)]
        variances = [_law(term, graph, pairs, moves).epistemic ** 2 for term in networks]
        epistemic = torch.stack(variances).sum(0).sqrt()
        gaps = (epistemic / torch.from_numpy(targets)).log()
        total = gaps[free_atoms(atoms)].square().sum() / 2
        (gradient,) = torch.autograd.grad(total, moves)
    return total.item(), gradient.numpy().astype(float)


def _law(term: NetworkTerm, graph: Graph, pairs: Pairs, moves: torch.Tensor) -> Reported:
    laws, forces = [], []
    for member in term.members:
        energies, features = member.network.energies(graph)
        forces.append(-torch.autograd.grad(energies.sum(), moves, create_graph=True)[0])
        laws.append(member.estimator(member.network, graph, features, forces[-1]))
    return term.reported(pairs, laws, forces)


class BiasedCalculator(ModelCalculator):
    """Its first `plain_calls` are unbiased, and show each atom's usual uncertainty."""

    def __init__(
        self, model: Model, kelvin: float, plain_calls: int, highest: float, **options: Any
    ) -> None:
        super().__init__(model, **options)
        self._model, self._energy = model, _STIFFNESS * units.kB * kelvin
        self._plain_calls, self._highest = max(plain_calls, _INTERVAL), highest
        self._calls, self._usual = 0, np.zeros(1)

    def calculate(
        self,
        atoms: Atoms | None = None,
        properties: Sequence[str] = ("energy",),
        system_changes: Sequence[str] = all_changes,
    ) -> None:
        super().calculate(atoms, properties, system_changes)
        assert self.atoms is not None
        self._calls += 1
        forces = self.results["forces"]
        if self._calls <= self._plain_calls:
            self._usual = self._usual + self.results["epistemic"] / self._plain_calls
        elif self._calls % _INTERVAL == 0:
            gain = _GAIN ** min(self._calls / self._plain_calls - 1, 1)  # At once, it overshoots.
            targets = np.minimum(gain * self._usual, self._highest)
            _, gradient = bias_of(self._model, self.atoms, targets)
            self.results["forces"] = forces - _INTERVAL * self._energy * gradient
