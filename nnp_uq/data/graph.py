"""The neighbour graph, as a padded table with one row per atom.

Sums over neighbours are then plain reductions and need no scatter, so they vectorise and give the
same bits on every run. An empty slot points at its own atom, from beyond the cutoff.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from nnp_uq.data.pairs import Pairs, check_neighbours, joined

_FAR = 100.0


class Graph(NamedTuple):
    numbers: Tensor  # (N,) atomic numbers
    vectors: Tensor  # (N, K, 3) from each atom to its neighbours
    neighbours: Tensor  # (N, K) atom index
    reverse: Tensor  # (N, K) flat slot that holds the same pair seen from the neighbour
    excess: Tensor  # (N,) the structure's charge over its atoms

    def to(self, device: torch.device, dtype: torch.dtype) -> "Graph":
        return Graph(
            self.numbers.to(device),
            self.vectors.to(device, dtype),
            self.neighbours.to(device),
            self.reverse.to(device),
            self.excess.to(device, dtype),
        )


def build_graph(structures: Sequence[Pairs]) -> Graph:
    """Join structures into one float64 graph."""
    numbers, first, second, half, _ = pairs = joined(structures)
    centres, others = np.concatenate([first, second]), np.concatenate([second, first])

    size = len(numbers)
    counts = np.bincount(centres, minlength=size)
    check_neighbours(counts.max())
    width = max(int(counts.max()), 2)
    order = np.argsort(centres, kind="stable")
    slots = np.empty_like(order)
    row_shift = np.arange(size) * width - (np.cumsum(counts) - counts)
    slots[order] = np.arange(len(order)) + np.repeat(row_shift, counts)

    vectors = np.full((size * width, 3), _FAR)
    vectors[slots] = np.concatenate([half, -half])
    neighbours = np.repeat(np.arange(size), width)
    neighbours[slots] = others
    reverse = np.arange(size * width)
    reverse[slots] = np.concatenate([slots[len(half) :], slots[: len(half)]])
    return Graph(
        torch.from_numpy(numbers.astype(np.int64)),
        torch.from_numpy(vectors.reshape(size, width, 3)),
        torch.from_numpy(neighbours.reshape(size, width)),
        torch.from_numpy(reverse.reshape(size, width)),
        torch.from_numpy(pairs.excess_charges),
    )
