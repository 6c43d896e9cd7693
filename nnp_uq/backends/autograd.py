"""The eager and the compiled back end: the network as torch defines it."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from ase import Atoms
from torch import Tensor

from nnp_uq.backends.cuda_graphs import GraphedFunction
from nnp_uq.backends.hardware import check_memory, threads_for
from nnp_uq.backends.inference import Inference, inference
from nnp_uq.backends.programs import BackendName, Program, Runner
from nnp_uq.data.graph import Graph, build_graph
from nnp_uq.data.pairs import Pairs, estimate_slots, find_pairs
from nnp_uq.model.architecture import Architecture
from nnp_uq.model.potential import Potential

# Past this many neighbour slots a GPU's kernels outlast their launches.
_MOST_GRAPHED_SLOTS = 50_000


class Autograd:
    def __init__(
        self, shape: Architecture, backend: BackendName, dtype: Any, device: torch.device
    ) -> None:
        self.shape, self.dtype, self.device = shape, getattr(torch, dtype), device
        self.runner = Runner(Program.of(inference, shape, dtype, device), backend, device)
        self.states: list[list[Tensor]] = []
        self._graphed: GraphedFunction | None = None

    @property
    def name(self) -> str:
        return "eager" if self.runner.compiled is None else "compiled"

    def use(self, members: Sequence[Potential]) -> None:
        self.states = [self._function.state_of(member) for member in members]

    def pairs(self, atoms: Atoms) -> Pairs:
        check_memory(estimate_slots(atoms, self.shape.cutoff), self.shape.channels)
        return find_pairs(atoms, self.shape.cutoff)

    def graph(self, structures: Sequence[Pairs]) -> Graph:
        check_memory(sum(2 * len(pairs.first) for pairs in structures), self.shape.channels)
        return build_graph(structures).to(self.device, self.dtype)

    def observe(self, structures: Sequence[Pairs]) -> list[tuple[np.ndarray, np.ndarray]]:
        """Each member's table of atoms, and its features."""
        return [
            (table.cpu().numpy().astype(float), features.cpu().numpy())
            for table, features in self._outputs(structures)
        ]

    def _outputs(self, structures: Sequence[Pairs]) -> list[Sequence[Tensor]]:
        graph = self.graph(structures)
        slots, compiled = graph.neighbours.numel(), self.runner.compiled
        is_graphed = len(structures) == 1 and slots <= _MOST_GRAPHED_SLOTS
        if compiled is not None and self.device.type == "cuda" and is_graphed:
            self._graphed = self._graphed or GraphedFunction(compiled)
            return [self._graphed([*state, *graph]) for state in self.states]
        with threads_for(slots):
            return [self.runner(self._function, [*state, *graph]) for state in self.states]

    @cached_property
    def _function(self) -> Inference:
        return Inference(self.shape, self.dtype, self.device)
