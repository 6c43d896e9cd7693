"""One round of message passing: cheap sums over edges, then many-body products per atom.

Equivariant features are lists with one block per degree l. No layer has a bias, so an atom without
neighbours has exactly zero features and zero energy.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import silu

from nnp_uq.data.graph import Graph
from nnp_uq.model.exchange import from_neighbours
from nnp_uq.model.sphere import GauntProduct, multiplicities


class Initialiser:
    """Draws weights from its own generator, so that the process-wide seed is left alone."""

    def __init__(self, seed: int, dtype: torch.dtype) -> None:
        self.generator = torch.Generator().manual_seed(seed)
        self.dtype = dtype

    def normal(self, *shape: int, std: float = 1.0) -> nn.Parameter:
        values = torch.randn(shape, generator=self.generator, dtype=torch.float32)
        return nn.Parameter((std * values).to(self.dtype))

    def linear(self, *shape: int, gain: float = 1.0) -> nn.Parameter:
        return self.normal(*shape, std=gain * shape[-2] ** -0.5)


class Edges(NamedTuple):
    graph: Graph
    radial: Tensor  # (N, K, radial_hidden), zero from the cutoff on
    harmonics: tuple[Tensor, ...]  # (N, K, 2l + 1)


class Messages(nn.Module):
    """Sum radial weight × neighbour feature × harmonic over each atom's neighbours."""

    def __init__(
        self, radial: int, channels: int, incoming: int, degree: int, draw: Initialiser
    ) -> None:
        super().__init__()
        self.outward = draw.linear(degree + 1, radial, channels)
        self.along_bond = draw.linear(incoming, radial, channels) if incoming else None
        self.direct = draw.linear(incoming, radial, channels) if incoming else None

    def forward(self, edges: Edges, scalars: Tensor, tensors: list[Tensor]) -> list[Tensor]:
        """Take (N, C) scalars and (N, 2l + 1, C) tensors from l = 1; give (2l + 1, N, C) blocks."""
        signal = from_neighbours(scalars, edges.graph)
        carried = {}
        if self.along_bond is not None and self.direct is not None:
            weights = zip(tensors, self.along_bond.unbind(), self.direct.unbind(), strict=True)
            for degree, (tensor, along_bond, direct) in enumerate(weights, start=1):
                theirs = from_neighbours(tensor, edges.graph)
                projection = (theirs * edges.harmonics[degree][..., None]).sum(2)
                signal = signal + (edges.radial @ along_bond) * projection
                carried[degree] = tensor + (theirs * (edges.radial @ direct)[:, :, None]).sum(1)
        blocks = []
        for degree, outward in enumerate(self.outward.unbind()):
            weighted = (edges.radial @ outward) * signal
            if degree == 0:
                blocks.append(weighted.sum(1)[None])
                continue
            block = (weighted[:, :, None] * edges.harmonics[degree][..., None]).sum(1)
            blocks.append((block + carried[degree] if degree in carried else block).transpose(0, 1))
        return blocks


class ManyBody(nn.Module):
    """Products of an atom's summed messages: invariants up to four-body order, and new tensors."""

    def __init__(self, channels: int, degree: int, outgoing: int, draw: Initialiser) -> None:
        super().__init__()
        self.sizes = multiplicities(degree)
        self.factors = draw.linear(degree + 1, channels, 3 * channels)
        self.product = GauntProduct(degree, draw.dtype)
        self.outputs = draw.linear(outgoing, 2 * channels, channels) if outgoing else None
        self.width = (2 * degree + 3) * channels

    def forward(self, blocks: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        density = torch.cat(blocks)
        # Unbounded products would overwhelm the repulsive core in a collision.
        density = density * torch.rsqrt(1 + density.square().mean((0, 2), keepdim=True))
        blocks = list(density.split(self.sizes))
        mixed = [
            block @ factor for block, factor in zip(blocks, self.factors.unbind(), strict=True)
        ]
        left, right, third = torch.cat(mixed).chunk(3, dim=-1)
        pairs = self.product(left, right)
        invariants = [blocks[0][0]]
        for terms in (left * right, pairs * third):
            invariants += [part.sum(0) * len(part) ** -0.5 for part in terms.split(self.sizes)]
        tensors = []
        if self.outputs is not None:
            sources = torch.cat([density, pairs], dim=-1).split(self.sizes)[1:]
            tensors = [
                (source @ output).transpose(0, 1)
                for source, output in zip(sources, self.outputs.unbind(), strict=False)
            ]
        return torch.cat(invariants, dim=-1), tensors


class Layer(nn.Module):
    def __init__(
        self,
        *,
        channels: int,
        hidden: int,
        radial: int,
        incoming: int,
        degree: int,
        outgoing: int,
        first: bool,
        last: bool,
        draw: Initialiser,
    ) -> None:
        super().__init__()
        self.messages = Messages(radial, channels, incoming, degree, draw)
        self.many_body = ManyBody(channels, degree, outgoing, draw)
        self.mix = draw.linear(self.many_body.width, hidden)
        self.recall = None if first else draw.linear(hidden, hidden)
        self.send = None if last else draw.linear(hidden, (1 + outgoing) * channels)
        self.channels = channels

    def forward(
        self, edges: Edges, state: Tensor | None, scalars: Tensor, tensors: list[Tensor]
    ) -> tuple[Tensor, Tensor, Tensor, list[Tensor]]:
        """Return the invariants, the change of the state, and the features to send next."""
        invariants, tensors = self.many_body(self.messages(edges, scalars, tensors))
        drive = invariants @ self.mix
        if self.recall is not None and state is not None:
            drive = drive + state @ self.recall
        update = silu(drive)
        if self.send is None:
            return invariants, update, scalars, []
        change, *gates = (update @ self.send).split(self.channels, dim=-1)
        gated = [2 * gate.sigmoid()[:, None] * t for gate, t in zip(gates, tensors, strict=True)]
        return invariants, update, scalars + change, gated
