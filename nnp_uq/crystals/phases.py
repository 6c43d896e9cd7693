"""Competing lattices, and an alloy's energies of mixing."""

from functools import partial
from itertools import permutations

import numpy as np
from ase import Atoms
from ase.build import make_supercell
from ase.data import chemical_symbols

from nnp_uq.crystals.contacts import Contacts
from nnp_uq.crystals.prototypes import BY_FORMULA, ORDERINGS, lattices_of, one_of_each, prototype
from nnp_uq.crystals.search import Builder, Search, is_lost
from nnp_uq.crystals.study import Findings, Results, Study, energy, energy_per_atom, itself
from nnp_uq.crystals.symmetry import Crystal, bare, strained

_SCALES = np.linspace(-0.1, 0.2, 7)


def phases(crystal: Crystal) -> list[Study]:
    def findings(name: str, results: Results) -> Findings:
        gap = energy_per_atom(results[name]) - energy_per_atom(results["crystal"])
        return Findings({f"phase_{name}": energy(gap, "eV/atom", name)})

    return [
        Study(
            f"phase {name}",
            itself(crystal) | {name: partial(_relaxed, crystal, atoms)},
            partial(findings, name),
        )
        for name, atoms in lattices_of(crystal).items()
        if not _is_same_lattice(crystal, atoms)
    ]


def mixing(crystal: Crystal, matrix: np.ndarray) -> list[Study]:
    """Of the crystal, of its atoms at random, and of simple orderings of each two elements."""
    if crystal.bonding != "alloy":
        return []

    def shuffled(search: Search) -> Atoms:
        box = make_supercell(crystal.primitive, matrix)
        atoms = box[np.random.default_rng(0).permutation(len(box))]
        atoms.positions = box.positions
        return search.symmetric_minimum(atoms, cell=True)

    def findings(name: str, structure: str, results: Results) -> Findings:
        atoms = results[structure]
        gain = energy_per_atom(atoms) - elements_energy(atoms.numbers, results) / len(atoms)
        return Findings({name: energy(gain, "eV/atom", structure)})

    alloys: dict[str, tuple[str, Builder]] = {
        "mixing_energy": ("crystal", lambda search: crystal.primitive),
        "mixing_random": ("random alloy", shuffled),
    }
    for pair in permutations(crystal.elements, 2):
        one, other = (chemical_symbols[each] for each in pair)
        for (count, _), (lattice, *_) in ORDERINGS.items():
            atoms = prototype(lattice, one_of_each(crystal.primitive, pair))
            if (count > 1 or pair[0] < pair[1]) and not _is_same_lattice(crystal, atoms):
                formula = f"{one}{count if count > 1 else ''}{other}"
                own = f"{formula} as {lattice}", partial(_relaxed, crystal, atoms)
                alloys[f"mixing_{formula}_{lattice}"] = own
    pure = pure_elements(crystal)
    return [
        Study(name, pure | {structure: build}, partial(findings, name, structure))
        for name, (structure, build) in alloys.items()
    ]


def pure_elements(crystal: Crystal) -> dict[str, Builder]:
    """Each in the lowest of its simple lattices."""

    def lowest(number: int, search: Search) -> Atoms:
        kind = one_of_each(crystal.primitive, [number])
        found = [_relaxed(crystal, prototype(name, kind), search) for name in BY_FORMULA[1,][:3]]
        return min(found, key=lambda atoms: (is_lost(atoms), search.energy(atoms) / len(atoms)))

    return {f"pure {chemical_symbols[z]}": partial(lowest, z) for z in crystal.elements}


def elements_energy(numbers: np.ndarray, results: Results) -> float:
    return sum(energy_per_atom(results[f"pure {chemical_symbols[z]}"]) for z in numbers)


def _relaxed(crystal: Crystal, lattice: Atoms, search: Search) -> Atoms:
    touching = Contacts(crystal.primitive).touching(bare(lattice))
    start = min((strained(touching, each) for each in _SCALES), key=search.energy)
    return search.symmetric_minimum(start, cell=True)


def _is_same_lattice(crystal: Crystal, lattice: Atoms) -> bool:
    own, other = crystal.primitive, Crystal.of(lattice)
    is_alike = sorted(own.numbers) == sorted(lattice.numbers)
    return is_alike and crystal.symmetry.number == other.symmetry.number
