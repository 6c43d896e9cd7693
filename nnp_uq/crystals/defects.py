"""Point defects in a supercell at the crystal's own lattice. All are neutral."""

from collections import Counter
from functools import partial
from itertools import combinations

import numpy as np
from ase import Atoms
from ase.build import make_supercell
from ase.data import chemical_symbols
from ase.geometry import find_mic

from nnp_uq.crystals.phases import elements_energy, pure_elements
from nnp_uq.crystals.search import Builder, Search
from nnp_uq.crystals.study import Findings, Results, Study, energy, energy_per_atom
from nnp_uq.crystals.symmetry import Crystal, bare

_MOST_SITES = 3  # of an element. A disordered cell has as many as atoms.
_NEIGHBOUR = 1.1  # of the shortest distance


def defects(crystal: Crystal, matrix: np.ndarray) -> list[Study]:
    box = bare(make_supercell(crystal.primitive, matrix))
    if crystal.bonding == "element":
        return _vacancies(crystal, box)
    if crystal.bonding == "ionic":
        return [_schottky(crystal, box)]
    own = _vacancies(crystal, box) if crystal.bonding == "alloy" else [_schottky(crystal, box)]
    return [*own, *(_antisites(box, *pair) for pair in combinations(crystal.elements, 2))]


def _vacancies(crystal: Crystal, box: Atoms) -> list[Study]:
    """An alloy's atom goes to its pure element."""
    classes = np.resize(crystal.symmetry.equivalent_atoms, len(box))
    pure = pure_elements(crystal) if crystal.bonding == "alloy" else {}
    studies, counts = [], Counter[int]()

    def formation(name: str, site: int, results: Results) -> Findings:
        perfect = results["supercell"]
        taken = elements_energy(box.numbers[[site]], results) if pure else energy_per_atom(perfect)
        cost = results[name].get_potential_energy() + taken - perfect.get_potential_energy()
        return Findings({name.replace(" ", "_"): energy(cost, "eV", name)})

    for site, _ in Counter(classes.tolist()).most_common():
        counts[number := box.numbers[site]] += 1
        if (count := counts[number]) > _MOST_SITES:
            continue
        whose = chemical_symbols[number] + f" {count}" * (count > 1)
        name = f"vacancy {whose}"
        own = _with_defect(box, name, _without(box, [site]))
        studies.append(Study(name, pure | own, partial(formation, name, site)))
        lengths = _distances(box, site)
        is_alike = (classes == classes[site]) & (lengths < _NEIGHBOUR * lengths.min())
        if is_alike.any():
            hopper = int(np.where(is_alike, lengths, np.inf).argmin())
            studies.append(_migration(box, site, hopper, whose, own[name]))
    return studies


def _migration(box: Atoms, site: int, hopper: int, whose: str, vacancy: Builder) -> Study:
    start, name = f"vacancy {whose}", f"migration {whose}"

    def saddle(search: Search) -> Atoms:
        end = box.copy()
        end.positions[hopper] += find_mic(box.positions[site] - box.positions[hopper], box.cell)[0]
        return search.saddle(search[start], search.minimum(_without(end, [site])))

    def findings(results: Results) -> Findings:
        barrier = results[name].get_potential_energy() - results[start].get_potential_energy()
        return Findings({name.replace(" ", "_"): energy(barrier, "eV", name)})

    return Study(name, {start: vacancy, name: saddle}, findings)


def _schottky(crystal: Crystal, box: Atoms) -> Study:
    """The vacancies of one formula unit, side by side."""
    first, *others = crystal.formula_unit
    gone, lengths = [int(first)], _distances(box, first)
    for number in box.numbers[others]:
        gone.append(int(np.where(box.numbers == number, lengths, np.inf).argmin()))
        lengths[gone[-1]] = np.inf
    return _pair(box, "schottky", _without(box, gone))


def _antisites(box: Atoms, one: int, other: int) -> Study:
    """Two neighbours in each other's places."""
    site = int(np.argmax(box.numbers == one))
    partner = int(np.where(box.numbers == other, _distances(box, site), np.inf).argmin())
    swapped = box.copy()
    swapped.positions[[site, partner]] = box.positions[[partner, site]]
    return _pair(box, f"antisites {chemical_symbols[one]} {chemical_symbols[other]}", swapped)


def _pair(box: Atoms, name: str, defective: Atoms) -> Study:
    def findings(results: Results) -> Findings:
        gap = energy_per_atom(results[name]) - energy_per_atom(results["supercell"])
        return Findings({name.replace(" ", "_"): energy(gap * len(defective), "eV", name)})

    return Study(name, _with_defect(box, name, defective), findings)


def _with_defect(box: Atoms, name: str, defective: Atoms) -> dict[str, Builder]:
    """The perfect supercell has the same k-points, whose error then cancels."""
    return {"supercell": lambda search: box, name: lambda search: search.minimum(defective)}


def _without(box: Atoms, sites: list[int]) -> Atoms:
    return box[np.delete(np.arange(len(box)), sites)]


def _distances(box: Atoms, site: int) -> np.ndarray:
    lengths = box.get_distances(site, range(len(box)), mic=True).round(6)
    lengths[site] = np.inf
    return lengths
