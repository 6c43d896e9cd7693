"""Dynamics that is drawn towards what the model does not know."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from ase import Atoms
from ase.calculators.calculator import all_changes

from nnp_uq.backends.hardware import threads_for
from nnp_uq.calculators.network import NNPCalculator
from nnp_uq.data.constraints import free_atoms
from nnp_uq.data.graph import build_graph
from nnp_uq.data.pairs import find_pairs
from nnp_uq.model.exchange import to_neighbours
from nnp_uq.model.model import Model

# The gradient costs ten force calls, so it acts as an impulse at every fourth.
_INTERVAL = 4
# The averages that set the strength remember this many impulses.
_MEMORY = 25


def uncertainty_gradient(
    model: Model, atoms: Atoms, forces: np.ndarray
) -> tuple[float, np.ndarray]:
    """The free atoms' summed log `epistemic`, and its gradient with `forces` held as they are.

    Without the logarithm, the most doubted bond would draw all the pull, and break.
    Of an ensemble, it is the first member's own.
    """
    potential = model.members[0]
    dtype = potential.network.energy_scale.dtype
    graph = build_graph([find_pairs(atoms, model.shape.cutoff)]).to(torch.device("cpu"), dtype)
    scales = torch.from_numpy(model.calibration.scales[atoms.numbers])
    with torch.enable_grad(), threads_for(graph.neighbours.numel()):
        graph = graph._replace(vectors=graph.vectors.requires_grad_())
        _, features = potential.network.energies(graph)
        held = torch.from_numpy(forces).to(dtype)
        nu, alpha, beta = potential.estimator(potential.network, graph, features, held)
        total = (scales * (beta / (nu * (alpha - 1))).sqrt()).log()[free_atoms(atoms)].sum()
        (slopes,) = torch.autograd.grad(total, graph.vectors)
    return total.item(), (to_neighbours(slopes, graph) - slopes.sum(1)).numpy().astype(float)


class BiasedCalculator(NNPCalculator):
    """Adds a pull that is, on average, `strength` times as long as the model's own forces."""

    def __init__(self, model: Model, **options: Any) -> None:
        super().__init__(model, **options)
        self.strength = 0.0
        self._model, self._calls = model, 0
        self._lengths = np.zeros(2)  # recent sums, of the forces and of the gradient

    def calculate(
        self,
        atoms: Atoms | None = None,
        properties: Sequence[str] = ("energy",),
        system_changes: Sequence[str] = all_changes,
    ) -> None:
        super().calculate(atoms, properties, system_changes)
        self._calls += 1
        if self._calls % _INTERVAL:
            return
        assert self.atoms is not None
        forces, free = self.results["forces"], free_atoms(self.atoms)
        _, gradient = uncertainty_gradient(self._model, self.atoms, forces)
        self._lengths *= 1 - 1 / _MEMORY
        self._lengths += [np.linalg.norm(forces[free]), np.linalg.norm(gradient[free])]
        scale = self.strength * self._lengths[0] / max(self._lengths[1], 1e-12)
        self.results["forces"] = forces + _INTERVAL * scale * gradient
