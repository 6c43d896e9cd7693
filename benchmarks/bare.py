"""A compiled graph without uncertainty, to time the calculator's against."""

import torch

from nnp_uq.backends.inference import inference
from nnp_uq.data.graph import Graph


def without_uncertainty(shape, dtype, device):
    """The calculator's recipe, cut down to energies, forces and virials."""
    full = inference(shape, dtype, device)
    names = [name.partition(".") for name in full.function.names]

    def function(inputs):
        state = {n[2]: x for n, x in zip(names, inputs, strict=False) if n[0] == "network"}
        graph = Graph(*inputs[len(names) :])
        r = torch.func.functional_call(full.function.template.network, state, (graph,))
        return [torch.cat([r.energies[:, None], r.forces, r.virials.flatten(1)], -1)]

    return full._replace(function=function)
