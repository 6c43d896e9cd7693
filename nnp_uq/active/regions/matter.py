"""What a box is made of: molecules and complexes, the pieces of large ones, and lone atoms."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np
from ase import Atoms
from ase.data import covalent_radii
from ase.symbols import symbols2numbers
from scipy.sparse import coo_array
from scipy.sparse.csgraph import breadth_first_order, connected_components

from nnp_uq.data.elements import NOBLE_GASES, NON_METALS
from nnp_uq.data.pairs import find_pairs

# In sums of covalent radii. A hydrogen atom that is shared, or hot, stays with its nearest atom.
_BONDED, _STRETCHED = 1.2, 1.5
_MOST_METALS = 8  # in a complex. With more, it is a piece of a solid or a melt.
_TETRAHEDRAL = symbols2numbers("CSi")  # With four neighbours, all of their bonds are single.


class Bonds(NamedTuple):
    first: np.ndarray
    second: np.ndarray
    vectors: np.ndarray

    def among(self, mask: np.ndarray) -> "Bonds":
        return Bonds(*(each[mask] for each in self))

    def both_ways(self) -> "Bonds":
        turned = self.second, self.first, -self.vectors
        return Bonds(*map(np.concatenate, zip(self, turned, strict=True)))


class Surroundings(NamedTuple):
    """The atoms around one, periodic images included, nearest first."""

    indices: np.ndarray  # in the box
    positions: np.ndarray  # from that atom
    numbers: np.ndarray
    units: np.ndarray  # Atoms of one image of one molecule have the same.


class Matter:
    """A unit is what a region takes whole: a molecule, a metal with its ligands, or a lone atom.

    One of over `largest` atoms is split at its single bonds, and its pieces are the units. Units
    and molecules are named by their first atoms.
    """

    def __init__(self, box: Atoms, largest: float = np.inf) -> None:
        self.box, self.positions = box, box.positions.copy()
        self.units = self.molecules = np.arange(len(box))
        self.is_covalent = np.isin(box.numbers, NON_METALS)
        self.is_molecular = self.is_complex = np.zeros(len(box), bool)
        none = np.empty(0, int)
        self.cut_bonds = Bonds(none, none, np.empty((0, 3)))  # from both ends
        if not self.is_covalent.any():
            return
        bonds, is_metal = _bonds_of(box), ~np.isin(box.numbers, [*NON_METALS, *NOBLE_GASES])
        is_covalent = self.is_covalent[bonds.first] & self.is_covalent[bonds.second]
        self.is_molecular = self._join(bonds.among(is_covalent), lambda groups: self.is_covalent)
        self.molecules = self.units
        ends = np.concatenate(bonds.among(is_covalent)[:2])
        self.degrees = np.bincount(ends, minlength=len(box))  # covalent bonds

        def is_complex(groups: np.ndarray) -> np.ndarray:
            metals, others = (np.bincount(groups, each) for each in (is_metal, self.is_covalent))
            return ((metals > 0) & (metals <= _MOST_METALS) & (others > 0))[groups]

        if is_metal.any():
            self.is_complex = self._join(bonds, is_complex)
        if (is_large := np.bincount(self.units)[self.units] > largest).any():
            self._split(bonds.among(is_large[bonds.first]), is_large)

    def _join(self, bonds: Bonds, is_wanted: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """Make units of these groups. What reaches round the cell to itself is a network."""
        groups = _groups(bonds, len(self.box))
        whole = _unwrapped(self.box.positions, groups, *bonds)
        gaps = whole[bonds.second] - whole[bonds.first] - bonds.vectors
        is_torn = np.abs(gaps).max(1, initial=0) > 1e-6
        own = is_wanted(groups) & ~np.isin(groups, groups[bonds.first[is_torn]])
        self.positions[own], self.units = whole[own], np.where(own, groups, self.units)
        return own

    def _split(self, bonds: Bonds, is_large: np.ndarray) -> None:
        ends, degrees = np.array(bonds[:2]), self.degrees
        is_saturated = np.isin(self.box.numbers, _TETRAHEDRAL) & (degrees == 4)
        is_inner = self.is_covalent & (self.box.numbers > 1) & (degrees > 1)
        is_single = is_saturated[ends].any(0) & is_inner[ends].all(0)
        pieces = _groups(bonds.among(~is_single), len(self.box))
        self.units = np.where(is_large, pieces, self.units)
        self.cut_bonds = bonds.among(pieces[bonds.first] != pieces[bonds.second]).both_ways()

    @cached_property
    def sizes(self) -> np.ndarray:
        """Of each atom's unit."""
        return np.bincount(self.units)[self.units]

    def around(self, centre: int, reach: float) -> Surroundings:
        """Whole units that have an atom within the reach."""
        box, vectors = self.box, self.positions - self.positions[centre]
        cell = box.cell.complete().array
        inverse = np.linalg.inv(cell)
        vectors -= (np.round(vectors[self.units] @ inverse) * box.pbc) @ cell
        spans = reach + 2 * np.linalg.norm(vectors - vectors[self.units], axis=1).max()
        most = np.floor(spans * np.linalg.norm(inverse, axis=0) + 0.5).astype(int) * box.pbc
        indices, positions, units = [], [], []
        for image, shift in enumerate(np.ndindex(*(2 * most + 1))):
            moved = vectors + (shift - most) @ cell
            near = self.units[np.einsum("ij,ij->i", moved, moved) < reach**2]
            own = np.flatnonzero(np.isin(self.units, near))
            indices.append(own)
            positions.append(moved[own])
            units.append(self.units[own] + image * len(box))
        # Rounded, so that atoms at one distance come in the same order wherever the box lies.
        distances = np.linalg.norm(np.concatenate(positions), axis=1).round(6)
        order = np.argsort(distances, kind="stable")
        found, places, names = (np.concatenate(each)[order] for each in (indices, positions, units))
        return Surroundings(found, places, box.numbers[found], names)

    def holding(self, centre: int, count: int) -> Surroundings:
        """At least so many atoms, if there are so many."""
        reach = 1.5 * count ** (1 / 3)
        while len((found := self.around(centre, reach)).indices) < count:
            if not self.box.pbc.any() and len(found.indices) == len(self.box):
                break
            reach *= 1.3
        return found


def _bonds_of(box: Atoms) -> Bonds:
    radii = covalent_radii[box.numbers] * ~np.isin(box.numbers, NOBLE_GASES)
    _, first, second, vectors, _ = find_pairs(box, 2 * _BONDED * radii.max())
    lengths = np.linalg.norm(vectors, axis=1) / np.maximum(radii[first] + radii[second], 1e-9)
    shortest = np.full(len(box), _STRETCHED)
    for end in (first, second):
        np.minimum.at(shortest, end, lengths)
    limits = np.maximum(_BONDED, shortest * (box.numbers == 1))
    return Bonds(first, second, vectors).among(lengths <= np.maximum(limits[first], limits[second]))


def _groups(bonds: Bonds, size: int) -> np.ndarray:
    """For each atom, the first that bonds link it to."""
    graph = coo_array((np.ones(len(bonds.first)), bonds[:2]), shape=(size, size))
    _, labels = connected_components(graph, directed=False)
    return np.unique(labels, return_index=True)[1][labels]


def _unwrapped(
    positions: np.ndarray,
    labels: np.ndarray,
    first: np.ndarray,
    second: np.ndarray,
    vectors: np.ndarray,
) -> np.ndarray:
    """Each group in one piece, by a walk along its bonds from a root that joins all groups."""
    size, leaders = len(positions), np.unique(labels, return_index=True)[1]
    starts, ends = np.r_[first, second, np.full(len(leaders), size)], np.r_[second, first, leaders]
    steps = np.vstack([vectors, -vectors, positions[leaders]])
    graph = coo_array((np.ones(len(starts)), (starts, ends)), shape=(size + 1, size + 1))
    parents = breadth_first_order(graph.tocsr(), size)[1]
    whole, taken = np.zeros((size + 1, 3)), parents[ends] == starts
    whole[ends[taken]], parents[size] = steps[taken], size
    while (parents != size).any():  # Each turn doubles the stretch that is summed.
        whole, parents = whole + whole[parents], parents[parents]
    return whole[:size]
