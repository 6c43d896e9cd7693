"""The graph that programs are traced on. Only its sizes matter: they guide the compiler."""

import torch

from nnp_uq.data.graph import Graph

GRAPH_AXES: list[tuple[int, ...]] = [(0,), (0, 1), (0, 1), (0, 1), (0,)]


def example_graph(dtype: torch.dtype, device: torch.device) -> Graph:
    atoms, width = 211, 29
    slots = torch.arange(atoms * width).view(atoms, width)
    numbers = torch.ones(atoms, dtype=torch.int64)
    graph = Graph(numbers, torch.ones(atoms, width, 3), slots // width, slots, torch.zeros(atoms))
    return graph.to(device, dtype)
