"""Energy, forces, virial and uncertainty as one function of tensors that can be compiled."""

import torch
from torch import Tensor

from nnp_uq.backends.examples import GRAPH_AXES, example_graph
from nnp_uq.backends.programs import Traceable
from nnp_uq.data.graph import Graph
from nnp_uq.model.architecture import Architecture
from nnp_uq.model.potential import Potential

# Columns of the table of atoms.
ENERGY, FORCES, VIRIAL, LAW = 0, slice(1, 4), slice(4, 13), slice(13, 16)


class Inference:
    """[a potential's state, graph] to [table of atoms, features]."""

    def __init__(self, shape: Architecture, dtype: torch.dtype, device: torch.device) -> None:
        self.template = Potential(shape, dtype=dtype).to(device)
        self.names = list(self.template.state_dict())
        self.dtype, self.device = dtype, device

    def state_of(self, potential: Potential) -> list[Tensor]:
        """A copy, which later training leaves alone."""
        state = potential.state_dict()
        return [
            state[name]
            .to(self.device, self.dtype if state[name].is_floating_point() else None, copy=True)
            .contiguous()
            for name in self.names
        ]

    def __call__(self, inputs: list[Tensor]) -> list[Tensor]:
        state = dict(zip(self.names, inputs, strict=False))
        graph = Graph(*inputs[len(self.names) :])
        response, law = torch.func.functional_call(self.template, state, (graph,))
        columns = [response.energies[:, None], response.forces, response.virials.flatten(1)]
        return [torch.cat([*columns, torch.stack(law, -1)], -1), response.features]


def inference(shape: Architecture, dtype: torch.dtype, device: torch.device) -> Traceable:
    """The recipe of the compiled calculator."""
    function = Inference(shape, dtype, device)
    per_element = shape.estimator == "counted"
    dynamic = [(0,) if per_element and ".leverage." in name else () for name in function.names]
    inputs = [*function.state_of(function.template), *example_graph(dtype, device)]
    return Traceable(function, inputs, [*dynamic, *GRAPH_AXES])
