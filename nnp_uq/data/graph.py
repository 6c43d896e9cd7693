"""The neighbour graph, as a padded table with one row per atom.

Sums over neighbours are then plain reductions and need no scatter, so they vectorise and give the
same bits on every run. An empty slot points at its own atom, from beyond the cutoff.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
import vesin
from ase import Atoms
from torch import Tensor

from nnp_uq.errors import InputError

COINCIDENT_DISTANCE = 0.01
MAX_NEIGHBOURS = 1000
_FAR = 100.0


class Graph(NamedTuple):
    numbers: Tensor  # (N,) atomic numbers
    vectors: Tensor  # (N, K, 3) from each atom to its neighbours
    neighbours: Tensor  # (N, K) atom index
    reverse: Tensor  # (N, K) flat slot that holds the same pair seen from the neighbour

    def to(self, device: torch.device, dtype: torch.dtype) -> "Graph":
        return Graph(
            self.numbers.to(device),
            self.vectors.to(device, dtype),
            self.neighbours.to(device),
            self.reverse.to(device),
        )


class Pairs(NamedTuple):
    """Each pair within the cutoff once, periodic images included."""

    numbers: np.ndarray
    first: np.ndarray
    second: np.ndarray
    vectors: np.ndarray


def find_pairs(atoms: Atoms, cutoff: float) -> Pairs:
    """List the pairs of a structure, and refuse a geometry that has no meaning."""
    if len(atoms) == 0:
        raise InputError("the structure has no atoms")
    if not (np.isfinite(atoms.positions).all() and np.isfinite(atoms.cell.array).all()):
        raise InputError("a position or cell vector is not finite")
    if len(atoms) > MAX_NEIGHBOURS and _most_in_one_box(atoms, cutoff) > MAX_NEIGHBOURS:
        raise _too_dense()
    search = vesin.NeighborList(cutoff=cutoff, full_list=False, n_threads=1)
    first, second, vectors, distances = search.compute(
        atoms.positions, _search_box(atoms, cutoff), atoms.pbc, "ijDd"
    )
    if len(distances) and distances.min() < COINCIDENT_DISTANCE:
        closest = distances.argmin()
        raise InputError(
            f"atoms {first[closest]} and {second[closest]} coincide "
            f"({distances[closest]:.1g} Å apart)"
        )
    return Pairs(atoms.numbers.copy(), first.astype(np.int64), second.astype(np.int64), vectors)


def _most_in_one_box(atoms: Atoms, side: float) -> int:
    boxes = np.floor(atoms.positions / side) @ (1, 2**17, 2**34)
    return int(np.unique(boxes, return_counts=True)[1].max())


def _search_box(atoms: Atoms, cutoff: float) -> np.ndarray:
    if not atoms.pbc.any():
        return np.zeros((3, 3))
    periodic = atoms.cell.array[atoms.pbc]
    measure = np.sqrt(abs(np.linalg.det(periodic @ periodic.T)))
    if measure < 1e-6:
        raise InputError("the structure is periodic, but its cell is missing or flat")
    # Checked before the search, which would otherwise fill the memory with images.
    reach = (2 * cutoff, np.pi * cutoff**2, 4 / 3 * np.pi * cutoff**3)[len(periodic) - 1]
    if (len(atoms) if atoms.pbc.all() else 1) * reach / measure > MAX_NEIGHBOURS:
        raise _too_dense()
    box = atoms.cell.copy()
    box[~atoms.pbc] = 0
    return np.array(box.complete()) if not atoms.pbc.all() else box.array


def _too_dense() -> InputError:
    return InputError(
        f"the structure is too dense: over {MAX_NEIGHBOURS} neighbours per atom. "
        "Are its lengths in Å?"
    )


def build_graph(structures: Sequence[Pairs]) -> Graph:
    """Join structures into one float64 graph, their atoms in order."""
    starts = np.cumsum([0, *(len(pairs.numbers) for pairs in structures)])
    first = [pairs.first + start for pairs, start in zip(structures, starts, strict=False)]
    second = [pairs.second + start for pairs, start in zip(structures, starts, strict=False)]
    centres, others = np.concatenate(first + second), np.concatenate(second + first)
    half = np.concatenate([pairs.vectors for pairs in structures])

    size = int(starts[-1])
    counts = np.bincount(centres, minlength=size)
    if counts.max() > MAX_NEIGHBOURS:
        raise _too_dense()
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
        torch.from_numpy(np.concatenate([pairs.numbers for pairs in structures], dtype=np.int64)),
        torch.from_numpy(vectors.reshape(size, width, 3)),
        torch.from_numpy(neighbours.reshape(size, width)),
        torch.from_numpy(reverse.reshape(size, width)),
    )
