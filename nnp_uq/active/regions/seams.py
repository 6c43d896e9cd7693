"""Where a cut cell meets its own image."""

from collections.abc import Callable

import numpy as np
from ase import Atoms
from scipy.spatial import KDTree

from nnp_uq.active.regions.matter import Surroundings
from nnp_uq.data.pairs import find_pairs

SEAM = 1.8  # Å from a face, within which atoms may be moved
# Of the least distance that the box itself shows: closer across a seam, an atom is left out.
_CLASH = 0.8
_PUSHES, _MODEL_STEPS = 40, 12
_LONGEST_MOVE, _COMPLIANCE = 0.06, 0.04  # Å, and Å² / eV


def depths(positions: np.ndarray, cell: np.ndarray) -> np.ndarray:
    """From the nearest face of a cell around the origin."""
    inverse = np.linalg.inv(cell)
    return ((0.5 - np.abs(positions @ inverse)) / np.linalg.norm(inverse, axis=0)).min(1)


class Spacing:
    """How close atoms of different units come in the box, by their elements."""

    def __init__(self, near: Surroundings) -> None:
        distances, others = KDTree(near.positions).query(near.positions, 16)
        others = others % len(near.positions)
        is_apart = np.isfinite(distances) & (near.units[others] != near.units[:, None])
        self.least = np.zeros((near.numbers.max() + 1,) * 2)
        for one, other in np.ndindex(*(2 * [len(elements := np.unique(near.numbers))])):
            is_pair = is_apart & (near.numbers[others] == elements[other])
            nearest = np.where(is_pair, distances, np.inf).min(1)[near.numbers == elements[one]]
            seen = nearest[np.isfinite(nearest)]
            usual = (
                np.quantile(seen if len(seen) else distances[is_apart], 0.2)
                if is_apart.any()
                else 0
            )
            self.least[elements[one], elements[other]] = usual
        self.least = np.minimum(self.least, self.least.T)
        self.shortest = float(self.least[np.ix_(elements, elements)].min())

    def clashes(self, positions: np.ndarray, numbers: np.ndarray, cell: np.ndarray) -> np.ndarray:
        vectors = positions - positions[:, None]
        shifts = np.round(vectors @ np.linalg.inv(cell))
        distances = np.linalg.norm(vectors - shifts @ cell, axis=2)
        return shifts.any(2) & (distances < _CLASH * self.least[np.ix_(numbers, numbers)])

    def push_apart(self, atoms: Atoms, units: np.ndarray, is_loose: np.ndarray) -> None:
        """Move whole units, until none is closer to another than in the box."""
        own = np.unique(units, return_inverse=True)[1]
        is_loose = np.bincount(own, is_loose)[own] > 0
        is_loose[own == own[0]] = False
        for _ in range(_PUSHES):
            numbers, first, second, vectors, _ = find_pairs(atoms, max(self.least.max(), 1))
            lengths = np.linalg.norm(vectors, axis=1)
            overlaps = (self.least[numbers[first], numbers[second]] - lengths).clip(min=0)
            overlaps *= (own[first] != own[second]) & (is_loose[first] | is_loose[second])
            if overlaps.max(initial=0) < _LONGEST_MOVE:
                return
            pushes, moves = vectors * (0.3 * overlaps / lengths)[:, None], np.zeros((len(own), 3))
            np.add.at(moves, own[second], pushes)
            np.add.at(moves, own[first], -pushes)
            atoms.positions += _limited(moves[own], 2 * _LONGEST_MOVE) * is_loose[:, None]


def relax_seam(
    atoms: Atoms, core: np.ndarray, predict: Callable[[Atoms], tuple[np.ndarray, np.ndarray]]
) -> None:
    """Let the seams follow the model's forces, for as long as they grow more familiar to it.

    `predict` gives forces and uncertainties. A label's effort is better spent on the core.
    """
    is_loose = (depths(atoms.positions - atoms.cell.sum(0) / 2, atoms.cell.array) < SEAM) & ~core
    best, least = atoms.get_positions(), np.inf
    for _ in range(_MODEL_STEPS):
        forces, epistemic = predict(atoms)
        if not (uncertainty := np.square(epistemic).sum()) < least:
            break
        best, least = atoms.get_positions(), uncertainty
        atoms.positions += _limited(_COMPLIANCE * forces, _LONGEST_MOVE) * is_loose[:, None]
    atoms.positions = best


def _limited(moves: np.ndarray, longest: float) -> np.ndarray:
    return moves * (longest / np.linalg.norm(moves, axis=1).clip(min=longest))[:, None]
