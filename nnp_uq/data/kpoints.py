"""How well a mesh of k-points samples a cell.

A mesh gives the result of the supercell that it stands for, taken at Γ. Labels share their error
if those supercells are alike, and have none to speak of if they are large.
"""

import re
from functools import lru_cache

import numpy as np
from ase import Atoms
from ase.geometry import minkowski_reduce

from nnp_uq.data.level import Level, parts_of

Mesh = tuple[int, int, int]

_GAMMA = (1, 1, 1)
_WITH_BANDS = ("pyscf", "tblite", "espresso", "vasp", "gpaw", "gpawcalculator", "cp2k")
# In Å, the supercell from which on its size hardly matters. Matter that consists half of these
# elements has molecules or ions with flat bands, and needs far less than a metal or silicon.
_LARGE, _LARGE_FOR_FLAT_BANDS = 15.0, 7.0
_WITH_FLAT_BANDS = (1, 2, 7, 8, 9, 10, 17, 18, 35, 36, 54)
_ALIKE = 1.25  # the ratio of two supercells' lengths


def mesh_for(atoms: Atoms, spacing: float) -> Mesh:
    """The coarsest whose points are at most `spacing` apart, in Å⁻¹ with the factor 2π."""
    widths = 2 * np.pi * np.linalg.norm(atoms.cell.reciprocal(), axis=1)
    a, b, c = np.where(atoms.pbc, np.ceil(widths / spacing), 1).astype(int).tolist()
    return a, b, c


def fixed_meshes(level: Level | None) -> set[Mesh]:
    """Those that the level's programs use for every cell."""
    return {mesh for part in parts_of(level) if (mesh := _fixed_mesh(part))}


def _fixed_mesh(level: Level) -> Mesh | None:
    template, given = str(level.get("inp", "")), level.get("kpts")
    if level.get("kspacing") or "KSPACING" in template.upper():
        return None
    if in_template := re.search(r"MONKHORST-PACK\s+(\d+)\s+(\d+)\s+(\d+)", template, re.I):
        given = list(map(int, in_template.groups()))
    if isinstance(given, dict):
        given = given.get("density") or given.get("size")
    if given is None or given == "gamma":
        return _GAMMA if level.get("program") in _WITH_BANDS else None
    is_mesh = isinstance(given, list) and [type(each) for each in given] == [int] * 3
    return (given[0], given[1], given[2]) if is_mesh else None


def sampling(atoms: Atoms, mesh: Mesh) -> tuple[float, ...]:
    """The supercell's three shortest lengths, as shares of a large one's, and 1 at most."""
    has_flat_bands = 2 * np.isin(atoms.numbers, _WITH_FLAT_BANDS).sum() >= len(atoms)
    large = _LARGE_FOR_FLAT_BANDS if has_flat_bands else _LARGE
    supercell = atoms.cell.complete().array * np.array(mesh)[:, None]
    lengths = _shortest_lengths(supercell.tobytes(), tuple(atoms.pbc))
    return tuple(np.minimum(lengths / large, 1).round(2).tolist())


def is_alike(one: tuple[float, ...], other: tuple[float, ...]) -> bool:
    return all(max(a, b) <= _ALIKE * min(a, b) for a, b in zip(one, other, strict=True))


@lru_cache(4096)
def _shortest_lengths(cell: bytes, pbc: tuple[bool, ...]) -> np.ndarray:
    reduced, _ = minkowski_reduce(np.frombuffer(cell).reshape(3, 3), pbc)
    return np.sort(np.where(pbc, np.linalg.norm(reduced, axis=1), np.inf))
