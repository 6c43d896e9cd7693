"""Simple lattices, by how many atoms of each element their formula has."""

import math
from collections import Counter
from collections.abc import Sequence
from functools import cache

import numpy as np
from ase import Atoms
from ase.spacegroup import crystal

from nnp_uq.crystals.symmetry import Crystal, bare

_ORIGIN, _MIDDLE, _QUARTER = (0, 0, 0), (0.5, 0.5, 0.5), (0.25, 0.25, 0.25)
_THIRDS = (1 / 3, 2 / 3)
# The space group, c/a, and each site with the place of its element in the formula.
_PROTOTYPES: dict[str, tuple[int, float, list[tuple[int, tuple[float, ...]]]]] = {
    "fcc": (225, 1, [(0, _ORIGIN)]),
    "bcc": (229, 1, [(0, _ORIGIN)]),
    "hcp": (194, math.sqrt(8 / 3), [(0, (*_THIRDS, 0.25))]),
    "sc": (221, 1, [(0, _ORIGIN)]),
    "diamond": (227, 1, [(0, _ORIGIN)]),
    "rocksalt": (225, 1, [(0, _ORIGIN), (1, _MIDDLE)]),
    "CsCl": (221, 1, [(0, _ORIGIN), (1, _MIDDLE)]),
    "zincblende": (216, 1, [(0, _ORIGIN), (1, _QUARTER)]),
    "wurtzite": (186, math.sqrt(8 / 3), [(0, (*_THIRDS, 0)), (1, (*_THIRDS, 0.375))]),
    "fluorite": (225, 1, [(1, _ORIGIN), (0, _QUARTER)]),
    "rutile": (136, 0.65, [(1, _ORIGIN), (0, (0.305, 0.305, 0))]),
    "L10": (123, math.sqrt(2), [(0, _ORIGIN), (1, _MIDDLE)]),
    "L12": (221, 1, [(1, _ORIGIN), (0, (0, 0.5, 0.5))]),
    "D019": (194, math.sqrt(2 / 3), [(1, (*_THIRDS, 0.25)), (0, (5 / 6, 2 / 3, 0.25))]),
    "D03": (225, 1, [(1, _ORIGIN), (0, _MIDDLE), (0, _QUARTER)]),
}
# The element with more atoms comes first.
BY_FORMULA: dict[tuple[int, ...], tuple[str, ...]] = {
    (1,): ("fcc", "bcc", "hcp", "sc", "diamond"),
    (1, 1): ("rocksalt", "CsCl", "zincblende", "wurtzite"),
    (2, 1): ("fluorite", "rutile"),
}
# Of an alloy.
ORDERINGS: dict[tuple[int, ...], tuple[str, ...]] = {
    (1, 1): ("L10", "CsCl"),
    (3, 1): ("L12", "D03", "D019"),
}


def prototype(name: str, kinds: Atoms) -> Atoms:
    """Of these atoms, at an arbitrary scale."""
    sites = _sites(name)
    atoms = bare(kinds[sites.numbers - 1])
    atoms.cell, atoms.positions = sites.cell, sites.positions
    return atoms


@cache
def _sites(name: str) -> Atoms:
    group, ratio, sites = _PROTOTYPES[name]
    angle = 120 if 168 <= group <= 194 else 90
    cell = [4, 4, 4 * ratio, 90, 90, angle]
    numbers, places = [1 + kind for kind, _ in sites], [place for _, place in sites]
    return Crystal.of(crystal(numbers, places, spacegroup=group, cellpar=cell)).primitive


def one_of_each(atoms: Atoms, elements: Sequence[int]) -> Atoms:
    return atoms[[int(np.argmax(atoms.numbers == each)) for each in elements]]


def lattices_of(crystal: Crystal) -> dict[str, Atoms]:
    """Those of its formula."""
    counts = Counter(crystal.primitive.numbers[crystal.formula_unit].tolist())
    elements, formula = zip(*counts.most_common(), strict=True)
    names = (ORDERINGS if crystal.bonding == "alloy" else BY_FORMULA).get(formula, ())
    return {name: prototype(name, one_of_each(crystal.primitive, elements)) for name in names}
