"""What a box is made of: molecules, which are never cut, and atoms of a solid or a melt."""

from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np
from ase import Atoms
from ase.data import covalent_radii
from ase.formula import Formula
from ase.symbols import symbols2numbers
from scipy.sparse import coo_array
from scipy.sparse.csgraph import breadth_first_order, connected_components

from nnp_uq.data.compositions import formula_of
from nnp_uq.data.elements import NON_METALS
from nnp_uq.data.pairs import find_pairs
from nnp_uq.errors import InputError

_BONDED = 1.2  # in sums of covalent radii
_WIDEST_BOND = 2 * _BONDED * covalent_radii[NON_METALS].max()


class Surroundings(NamedTuple):
    """The atoms around one, periodic images included, nearest first."""

    indices: np.ndarray  # in the box
    positions: np.ndarray  # from that atom
    numbers: np.ndarray
    units: np.ndarray  # Atoms of one image of one molecule have the same.


class Matter:
    """An atom that is in no molecule is a unit by itself."""

    def __init__(self, box: Atoms) -> None:
        self.box, self.positions = box, box.positions.copy()
        self.units, self.is_molecular = np.arange(len(box)), np.zeros(len(box), bool)
        self.is_covalent = np.isin(box.numbers, NON_METALS)
        if self.is_covalent.any():
            self._find_molecules(np.flatnonzero(self.is_covalent))

    def _find_molecules(self, covalent: np.ndarray) -> None:
        part = Atoms(self.box.numbers[covalent], self.positions[covalent], cell=self.box.cell)
        part.pbc, radii, size = self.box.pbc, covalent_radii[part.numbers], len(part)
        _, first, second, vectors, _ = find_pairs(
            part, min(2 * _BONDED * radii.max(), _WIDEST_BOND)
        )
        bonds = np.linalg.norm(vectors, axis=1) < _BONDED * (radii[first] + radii[second])
        first, second, vectors = first[bonds], second[bonds], vectors[bonds]
        graph = coo_array((np.ones(len(first)), (first, second)), shape=(size, size))
        _, labels = connected_components(graph, directed=False)
        whole = _unwrapped(part.positions, labels, first, second, vectors)
        # What reaches round the cell to itself is a network.
        is_torn = np.abs(whole[second] - whole[first] - vectors).max(1, initial=0) > 1e-6
        own = ~np.isin(labels, labels[first[is_torn]])
        self.is_molecular[covalent[own]] = True
        self.positions[covalent[own]] = whole[own]
        self.units[covalent[own]] = covalent[np.unique(labels, return_index=True)[1]][labels[own]]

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
        order = np.argsort(np.linalg.norm(np.concatenate(positions), axis=1), kind="stable")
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


def by_formula(values: Mapping[str, int]) -> dict[str, int]:
    """Spelled as `formula_of` does, so that OH and HO are the same."""
    try:
        return {
            formula_of(np.array(symbols2numbers(list(Formula(k))))): v for k, v in values.items()
        }
    except (ValueError, KeyError) as error:
        raise InputError(
            f"{', '.join(values)}: give formulas, such as Na or OH ({error})"
        ) from None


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
