"""A crystal: its primitive cell, its symmetry, and the cells that are built from it."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
import spglib
from ase import Atoms
from ase.build import make_supercell
from ase.geometry import minkowski_reduce

from nnp_uq.data.elements import USUAL_CHARGES, can_be_polar, has_metal
from nnp_uq.data.state import own_state
from nnp_uq.errors import InputError

_PRECISION = 0.01  # Å: files round a third to 0.333
_LEAST_WIDTH = 5.0  # Å, of a supercell

Bonding = Literal["element", "alloy", "ionic", "covalent"]


@dataclass(frozen=True, eq=False)
class Crystal:
    primitive: Atoms  # in the standard orientation of its space group
    to_conventional: np.ndarray  # whole numbers: the conventional vectors in the primitive ones

    @classmethod
    def of(cls, structure: Atoms) -> "Crystal":
        if not structure.pbc.all():
            raise InputError("a crystal is periodic in all three directions, and this is not")
        if own_state(structure).charge:
            raise InputError("a crystal is neutral, and this has a charge")
        cell, kinds = _for_spglib(structure)
        found: list[Any] = [None]
        with suppress(spglib.SpglibError):
            found = [spglib.standardize_cell(cell, e, symprec=_PRECISION) for e in (True, False)]
        if None in found:
            raise InputError("it has no symmetry that can be found: do two atoms coincide?")
        (vectors, places, types), (conventional, *_) = found
        primitive = kinds[types]
        primitive.cell = minkowski_reduce(vectors)[0]
        primitive.positions = places @ vectors
        primitive.wrap()
        return cls(primitive, np.round(conventional @ np.linalg.inv(primitive.cell)).astype(int))

    def moved_to(self, atoms: Atoms) -> "Crystal":
        """With the geometry of a primitive cell that has kept its symmetry."""
        return replace(self, primitive=bare(atoms))

    @cached_property
    def symmetry(self) -> Any:
        return spglib.get_symmetry_dataset(_for_spglib(self.primitive)[0], _PRECISION)

    @cached_property
    def rotations(self) -> np.ndarray:
        """Cartesian."""
        vectors = self.primitive.cell.array.T
        return vectors @ self.symmetry.rotations @ np.linalg.inv(vectors)

    @property
    def conventional(self) -> Atoms:
        return make_supercell(self.primitive, self.to_conventional)

    @property
    def elements(self) -> list[int]:
        """In the order of the structure."""
        return list(dict.fromkeys(self.primitive.numbers.tolist()))

    @property
    def bonding(self) -> Bonding:
        if len(elements := self.elements) == 1:
            return "element"
        if not can_be_polar(elements):
            return "alloy"
        return "ionic" if has_metal(elements) and USUAL_CHARGES[elements].min() < 0 else "covalent"

    @property
    def formula_unit(self) -> np.ndarray:
        """Indices in the primitive cell."""
        numbers = self.primitive.numbers
        own = [np.flatnonzero(numbers == each) for each in self.elements]
        units = np.gcd.reduce([len(each) for each in own])
        return np.concatenate([each[: len(each) // units] for each in own])

    def supercell_matrix(self, most_atoms: int) -> np.ndarray:
        """The largest of about equal sides. It has more atoms only if it would be too narrow."""
        options = []
        for basis in (self.to_conventional, np.eye(3, dtype=int)):
            lengths = np.linalg.norm(basis @ self.primitive.cell, axis=1)
            for width in np.arange(_LEAST_WIDTH, 100, 0.25):
                matrix = np.ceil(width / lengths).astype(int)[:, None] * basis
                options.append((round(abs(np.linalg.det(matrix))) * len(self.primitive), matrix))
        fitting = [each for each in options if each[0] <= most_atoms]
        return (max if fitting else min)(fitting or options, key=lambda each: each[0])[1]


def bare(atoms: Atoms) -> Atoms:
    """A copy without results, constraints or remarks."""
    copy = atoms.copy()
    copy.constraints, copy.info = [], {}
    return copy


def strained(atoms: Atoms, strain: np.ndarray | float) -> Atoms:
    copy = bare(atoms)
    tensor = strain if np.ndim(strain) else strain * np.eye(3)
    copy.set_cell(atoms.cell @ (np.eye(3) + tensor), scale_atoms=True)
    return copy


def _for_spglib(atoms: Atoms) -> tuple[Any, Atoms]:
    """And one atom of each of its types. A moment or an isotope makes a type of its own."""
    traits = np.column_stack([atoms.get_initial_magnetic_moments(), atoms.get_masses()])
    rows = np.column_stack([atoms.numbers, traits.round(3)])
    _, firsts, types = np.unique(rows, axis=0, return_index=True, return_inverse=True)
    kinds = Atoms(atoms.numbers[firsts], pbc=True)
    for name in atoms.arrays.keys() & {"masses", "initial_magmoms"}:
        kinds.arrays[name] = atoms.arrays[name][firsts]
    return (atoms.cell.array, atoms.get_scaled_positions(), types), kinds
