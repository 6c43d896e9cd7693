"""Dynamics that is drawn towards what the model does not know."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from ase import Atoms, units
from ase.calculators.calculator import all_changes
from torch import Tensor

from nnp_uq.backends.hardware import threads_for
from nnp_uq.calculators.network import NNPCalculator
from nnp_uq.data.constraints import free_atoms
from nnp_uq.data.graph import Graph, build_graph
from nnp_uq.data.pairs import find_pairs
from nnp_uq.model.exchange import to_neighbours
from nnp_uq.model.model import Model

# The gradient costs ten force calls, so it acts as an impulse at every fourth.
_INTERVAL = 4
# Each atom is drawn to this multiple of the uncertainty that it has without the bias.
_GAIN = 4.0
# In kT. It costs an atom about 3 kT to be thrice as hot, and so thrice as uncertain.
_STIFFNESS = 6.0


def bias_of(
    model: Model, atoms: Atoms, forces: np.ndarray, targets: np.ndarray
) -> tuple[float, np.ndarray]:
    """Half the free atoms' summed log²(epistemic / target), and its gradient at fixed `forces`.

    A pull towards ever more uncertainty would all go to the most doubted bond, and break it.
    Of an ensemble, the uncertainty is the first member's own.
    """
    potential = model.members[0]
    dtype = potential.network.energy_scale.dtype
    graph = build_graph([find_pairs(atoms, model.shape.cutoff)]).to(torch.device("cpu"), dtype)
    with torch.enable_grad(), threads_for(graph.neighbours.numel()):
        graph = graph._replace(vectors=graph.vectors.requires_grad_())
        gaps = _log_deviations(model, graph, forces) - torch.from_numpy(np.log(targets))
        total = gaps[free_atoms(atoms)].square().sum() / 2
        (slopes,) = torch.autograd.grad(total, graph.vectors)
    return total.item(), (to_neighbours(slopes, graph) - slopes.sum(1)).numpy().astype(float)


def _log_deviations(model: Model, graph: Graph, forces: np.ndarray) -> Tensor:
    potential = model.members[0]
    _, features = potential.network.energies(graph)
    held = torch.from_numpy(forces).to(features.dtype)
    nu, alpha, beta = potential.estimator(potential.network, graph, features, held)
    scales = torch.from_numpy(model.calibration.scales)[graph.numbers]
    return (beta / (nu * (alpha - 1))).log() / 2 + scales.log()


class BiasedCalculator(NNPCalculator):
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
            _, gradient = bias_of(self._model, self.atoms, forces, targets)
            self.results["forces"] = forces - _INTERVAL * self._energy * gradient
