"""The equivariant network: a neighbour graph in; energies, their derivatives and features out."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import silu

from nnp_uq.data.graph import Graph
from nnp_uq.model.architecture import Architecture
from nnp_uq.model.core import ELEMENT_ROWS, Core
from nnp_uq.model.exchange import from_neighbours, to_neighbours
from nnp_uq.model.layers import Edges, Initialiser, Layer
from nnp_uq.model.sphere import Harmonics
from nnp_uq.uncertainty.sngp import RandomFourierFeatures

_FOURIER_FEATURES = 1024
_KERNEL_LENGTH = 3.0
# The total charge is an input of 1 in a structure of this many atoms.
CHARGE_GAIN = 30.0


class Response(NamedTuple):
    energies: Tensor  # (N,) eV, without the element offsets
    forces: Tensor  # (N, 3) eV/Å
    virials: Tensor  # (N, 3, 3) eV; their sum is dE/dε
    features: Tensor  # (N, F) invariants


def radial_basis(reduced: Tensor, frequencies: Tensor) -> Tensor:
    """Of distances in cutoffs."""
    return torch.sin(reduced[..., None] * frequencies) / (reduced[..., None] + 0.1) * 0.5


def smooth_cut(reduced: Tensor) -> Tensor:
    return (1 - reduced.square()) ** 3


class Radial(nn.Module):
    """A smooth function of a pair's distance and its two elements, which a kernel can tabulate."""

    frequencies: Tensor

    def __init__(self, shape: Architecture, draw: Initialiser) -> None:
        super().__init__()
        frequencies = torch.arange(1, shape.radial_basis + 1, dtype=draw.dtype) * math.pi
        self.register_buffer("frequencies", frequencies, persistent=False)
        self.expand = draw.linear(shape.radial_basis, shape.radial_hidden)
        self.centre = draw.normal(ELEMENT_ROWS, shape.radial_hidden, std=0.5)
        self.neighbour = draw.normal(ELEMENT_ROWS, shape.radial_hidden, std=0.5)
        self.mix = draw.linear(shape.radial_hidden, shape.radial_hidden, gain=1.5)

    def forward(self, graph: Graph, reduced: Tensor) -> Tensor:
        basis = radial_basis(reduced, self.frequencies)
        elements = self.centre[graph.numbers][:, None] + from_neighbours(
            self.neighbour[graph.numbers], graph
        )
        return silu(silu(basis @ self.expand + elements) @ self.mix)


class Network(nn.Module):
    """Element tables have a row for every atomic number, so no element is ever remapped."""

    energy_scale: Tensor
    message_scale: Tensor
    binding: Tensor

    def __init__(
        self, shape: Architecture, seed: int = 0, dtype: torch.dtype = torch.float32
    ) -> None:
        super().__init__()
        draw = Initialiser(seed, dtype)
        self.shape = shape
        self.core = Core(shape.cutoff, shape.wall, dtype)
        self.harmonics = Harmonics(max(shape.degrees), dtype)
        self.radial = Radial(shape, draw)
        self.embedding = draw.normal(ELEMENT_ROWS, shape.channels)
        self.charge_embedding = nn.Parameter(torch.zeros_like(self.embedding))
        passed = [
            min(shape.message_degree, *pair)
            for pair in zip(shape.degrees, shape.degrees[1:], strict=False)
        ]
        self.layers = nn.ModuleList(
            Layer(
                channels=shape.channels,
                hidden=shape.hidden,
                radial=shape.radial_hidden,
                incoming=[0, *passed][index],
                degree=degree,
                outgoing=[*passed, 0][index],
                first=index == 0,
                last=index == len(passed),
                draw=draw,
            )
            for index, degree in enumerate(shape.degrees)
        )
        self.refine = draw.linear(shape.hidden, shape.hidden)
        self.fourier = None
        self.width = (shape.degrees[0] + 2) * shape.channels + shape.hidden
        if shape.estimator == "sngp":
            self.width = _FOURIER_FEATURES
            self.fourier = RandomFourierFeatures(
                shape.hidden, self.width, _KERNEL_LENGTH, draw.generator
            ).to(dtype)
            self.readout = draw.normal(self.width, 1, std=0.3)
        else:
            self.readout = draw.linear(shape.hidden, 1, gain=0.3)
        self.register_buffer("energy_scale", torch.ones(1, dtype=dtype))
        self.register_buffer("message_scale", torch.full((1,), 0.3, dtype=dtype))
        self.register_buffer("binding", torch.zeros(ELEMENT_ROWS, dtype=dtype))

    def energies(self, graph: Graph) -> tuple[Tensor, Tensor]:
        """Each atom's energy and invariant features."""
        distances = graph.vectors.square().sum(-1).sqrt()
        reduced = (distances / self.shape.cutoff).clamp(max=1)
        envelope = smooth_cut(reduced)
        edges = Edges(
            graph,
            self.radial(graph, reduced) * (envelope * self.message_scale)[..., None],
            self.harmonics(graph.vectors / distances[..., None]),
        )
        charged = CHARGE_GAIN * graph.excess[:, None] * self.charge_embedding[graph.numbers]
        state, scalars = None, self.embedding[graph.numbers] + charged
        tensors: list[Tensor] = []
        nearest = []
        for layer in self.layers:
            invariants, update, scalars, tensors = layer(edges, state, scalars, tensors)
            state = update if state is None else state + update
            nearest.append(invariants)
        assert state is not None
        last = state + silu(state @ self.refine)
        if self.fourier is None:
            # The first layer sees a strained bond soonest, and the last sees furthest.
            features = torch.cat([nearest[0][:, : self.width - self.shape.hidden], update], -1)
        else:
            features = last = self.fourier(last) - self.fourier(torch.zeros_like(last[:1]))
        learned = (last * self.readout[:, 0]).sum(-1) * self.energy_scale
        unbound = self.binding[graph.numbers] * self.core.loneliness(graph, distances, envelope)
        return learned + unbound + self.core.repulsion(graph, distances), features

    def forward(self, graph: Graph, differentiable: bool = False) -> Response:
        with torch.enable_grad():
            vectors = graph.vectors.detach().requires_grad_()
            energies, features = self.energies(graph._replace(vectors=vectors))
            (slopes,) = torch.autograd.grad(energies.sum(), vectors, create_graph=differentiable)
        forces = slopes.sum(1) - to_neighbours(slopes, graph)
        virials = graph.vectors[..., None] * slopes[..., None, :]
        # An edge's two atoms share it. Training wants the sum alone.
        virials = (
            virials.sum(1)
            if differentiable
            else (virials.sum(1) + to_neighbours(virials, graph)) / 2
        )
        if not differentiable:
            energies, features = energies.detach(), features.detach()
        return Response(energies, forces, virials, features)
