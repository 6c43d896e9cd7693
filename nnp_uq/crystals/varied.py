"""Small, varied cells of a crystal's elements, which cover much for what their labels cost.

The idea is that of Poul, Huber and Neugebauer (2023). None is built as a defect or a surface.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from ase import Atoms
from ase.build import make_supercell
from ase.geometry import minkowski_reduce

from nnp_uq.crystals.contacts import REACH, Contacts
from nnp_uq.crystals.prototypes import BY_FORMULA, lattices_of, one_of_each, prototype
from nnp_uq.crystals.symmetry import Crystal, bare, strained
from nnp_uq.data.pairs import find_pairs
from nnp_uq.errors import InputError

_MOST_ATOMS, _MOST_OF_CRYSTAL = 9, 12
_LARGEST_PRIMITIVE = 40  # atoms. A larger one is a liquid or a defect, and no small cell.
_CLOSEST = 0.62  # of a contact
_IONS = 0.85  # of a contact. With the fewer neighbours that they have in a melt, ions come nearer.
_ATTEMPTS = 50


class Kind(NamedTuple):
    share: float  # of the labels
    relaxation: int  # the most steps downhill on the model
    build: Callable[["VariedCells"], Atoms]


class VariedCells:
    def __init__(self, crystal: Crystal, random: np.random.Generator) -> None:
        self._crystal, self._random = crystal, random
        self._contacts, self._is_mixable = Contacts(crystal.primitive), crystal.bonding != "ionic"
        self._nearness = 1.0 if self._is_mixable else _IONS
        self._kinds = one_of_each(crystal.primitive, crystal.elements)

    def draw(self, kind: str) -> Atoms:
        for _ in range(_ATTEMPTS):
            with suppress(InputError):  # Atoms have met.
                atoms = KINDS[kind].build(self)
                if self.is_sound(atoms):
                    atoms.cell = minkowski_reduce(atoms.cell)[0]
                    atoms.wrap()
                    return atoms
        raise InputError(f"no {kind} cell can be made of {self._crystal.primitive.symbols}")

    def is_sound(self, atoms: Atoms) -> bool:
        return self._contacts.closeness(atoms) > _CLOSEST * self._nearness

    def crystal(self) -> Atoms:
        """Strained and rattled, in a supercell of any shape, which holds other phonons."""
        if len(self._crystal.primitive) > _LARGEST_PRIMITIVE:
            return self.dense()
        atoms = self._repeated(self._crystal.primitive, _MOST_OF_CRYSTAL)
        if self._crystal.bonding == "alloy" and self._random.random() < 0.5:
            atoms = self._redecorated(atoms)
        return self._disturbed(atoms, math.exp(self._random.uniform(math.log(0.1), 0)))

    def lattice(self) -> Atoms:
        if self._is_mixable:
            name = self._random.choice(BY_FORMULA[1,])
            atoms = self._redecorated(self._repeated(prototype(name, self._kinds), _MOST_ATOMS - 3))
        elif lattices := lattices_of(self._crystal):
            atoms = self._repeated([*lattices.values()][self._random.integers(len(lattices))], 8)
        else:
            return self.dense()
        self._contacts.touching(atoms, self._random.uniform(0.92, 1.12))
        return self._disturbed(atoms, self._random.uniform(0.1, 0.7))

    def dense(self) -> Atoms:
        return self._at_random(0.72, 1.35, 0.15)

    def open(self) -> Atoms:
        return self._at_random(1.35, 3.5, 0.45)

    def close(self) -> Atoms:
        """With one pair pressed together."""
        atoms = self._at_random(0.95, 1.6, 0.15)
        _, first, second, vectors, _ = find_pairs(atoms, REACH)
        contacts = self._contacts.lengths[atoms.numbers[first], atoms.numbers[second]]
        shares = np.linalg.norm(vectors, axis=1) / contacts
        if len(near := np.flatnonzero((shares < 1.3) & (first != second))):
            pair = self._random.choice(near)
            pressed = self._random.uniform(0.65, 0.85) * self._nearness
            move = (1 - pressed / shares[pair]) / 2 * vectors[pair]
            atoms.positions[[first[pair], second[pair]]] += [move, -move]
        return atoms

    def _at_random(self, least: float, most: float, distortion: float) -> Atoms:
        """At between these multiples of the crystal's volume."""
        random, contacts = self._random, self._contacts
        atoms = self._drawn_atoms(int(random.integers(3, _MOST_ATOMS + 1)))
        usual, packed = contacts.volume(atoms.numbers), contacts.packed_volume(atoms.numbers)
        least = max(least, min(0.9 * packed / usual, 0.85))
        volume = usual * math.exp(random.uniform(math.log(least), math.log(most)))
        cell = np.diag(np.exp(random.normal(0, distortion, 3)))
        cell += np.tril(random.uniform(-0.5, 0.5, (3, 3)), -1) @ cell
        atoms.cell = cell * (volume / np.linalg.det(cell)) ** (1 / 3)
        atoms.set_scaled_positions(random.random((len(atoms), 3)))
        contacts.push_apart(atoms, share := random.uniform(0.85, 1.05))
        if contacts.closeness(atoms) < 0.85 * share:
            raise InputError("they do not fit")
        return atoms

    def _drawn_atoms(self, count: int) -> Atoms:
        """A salt keeps its formula. Others have the crystal's composition as often as any other."""
        unit = self._crystal.primitive[self._crystal.formula_unit]
        if not self._is_mixable:
            return unit[np.tile(np.arange(len(unit)), max(round(count / len(unit)), 1))]
        if self._random.random() < 0.5:
            return unit[self._random.choice(len(unit), count)]
        shares = self._random.dirichlet(np.full(len(self._kinds), 0.7))
        return self._kinds[self._random.choice(len(shares), count, p=shares)]

    def _redecorated(self, atoms: Atoms) -> Atoms:
        other = bare(self._drawn_atoms(len(atoms)))
        other.cell, other.positions = atoms.cell, atoms.positions
        growth = self._contacts.volume(other.numbers) / self._contacts.volume(atoms.numbers)
        return strained(other, growth ** (1 / 3) - 1)

    def _repeated(self, atoms: Atoms, most: int) -> Atoms:
        """By a random matrix in Hermite's form."""
        random, repeats = self._random, np.ones(3, int)
        count = random.integers(1, max(most // len(atoms), 1) + 1)
        for axis in range(2):
            repeats[axis] = random.choice([n for n in range(1, count + 1) if count % n == 0])
            count //= repeats[axis]
        repeats[2] = count
        matrix = np.diag(repeats := random.permutation(repeats))
        matrix += np.tril(random.integers(0, repeats, (3, 3)), -1)
        return bare(make_supercell(atoms, matrix))

    def _disturbed(self, atoms: Atoms, strength: float) -> Atoms:
        strain = self._random.normal(0, 0.05, (3, 3)) + self._random.normal(0, 0.035) * np.eye(3)
        atoms = strained(atoms, strength * (strain + strain.T) / 2)
        shortest = self._contacts.lengths[np.ix_(atoms.numbers, atoms.numbers)].min()
        atoms.rattle(0.09 * strength * shortest, rng=self._random)
        return atoms


KINDS = {
    "crystal": Kind(0.25, 0, VariedCells.crystal),
    "lattice": Kind(0.15, 0, VariedCells.lattice),
    "dense": Kind(0.25, 12, VariedCells.dense),
    "open": Kind(0.25, 25, VariedCells.open),
    "close": Kind(0.1, 0, VariedCells.close),
}
