"""Low-index surfaces: relaxed, but not reconstructed."""

import math
from functools import partial

import numpy as np
from ase import Atoms, units
from ase.build import surface
from ase.geometry import minkowski_reduce

from nnp_uq.crystals.search import Search
from nnp_uq.crystals.study import Findings, Results, Study, energy, energy_per_atom, itself
from nnp_uq.crystals.symmetry import Crystal, bare
from nnp_uq.data.elements import USUAL_CHARGES

_FACES = ("100", "010", "001", "110", "101", "011", "111")  # of the conventional cell
_THICKNESS, _VACUUM = 11.0, 11.0  # Å
_ONE_PLANE = 0.05  # Å


def surfaces(crystal: Crystal) -> list[Study]:
    """Of a compound, those that can be cut without a dipole."""

    def lowest(slabs: list[Atoms], search: Search) -> Atoms:
        return search.symmetric_minimum(min(slabs, key=search.energy))

    def findings(name: str, results: Results) -> Findings:
        slab = results[name]
        excess = len(slab) * (energy_per_atom(slab) - energy_per_atom(results["crystal"]))
        tension = excess / (2 * slab.cell.area(2)) * units.m**2 / units.J
        return Findings({name.replace(" ", "_"): energy(tension, "J/m²", name)})

    studies, seen = [], list[np.ndarray]()
    for face in _FACES:
        indices = np.linalg.solve(crystal.to_conventional, [*map(int, face)])
        normal = indices @ crystal.primitive.cell.reciprocal()
        normal /= np.linalg.norm(normal)
        if any(np.abs(crystal.rotations @ normal @ each).max() > 1 - 1e-6 for each in seen):
            continue
        seen.append(normal)
        whole = np.round(indices * np.linalg.det(crystal.to_conventional)).astype(int)
        slabs = terminations(crystal.primitive, whole // np.gcd.reduce(whole))
        if crystal.bonding in ("ionic", "covalent"):
            slabs = [each for each in slabs if not _is_polar(each)]
        if slabs:
            name = f"surface {face}"
            own = itself(crystal) | {name: partial(lowest, slabs)}
            studies.append(Study(name, own, partial(findings, name)))
    return studies


def terminations(primitive: Atoms, indices: np.ndarray) -> list[Atoms]:
    """A slab for each gap between the planes of atoms. `indices` are of this cell."""
    wave = indices @ primitive.cell.reciprocal()
    spacing = 1 / np.linalg.norm(wave)
    planes = np.sort(primitive.positions @ wave % 1)
    gaps, slabs = np.diff(planes, append=planes[0] + 1), []
    for cut in (planes + gaps / 2)[gaps * spacing > _ONE_PLANE]:
        (shifted := bare(primitive)).translate(-cut * spacing**2 * wave)
        layers = max(math.ceil(_THICKNESS / spacing), 2)
        slab = surface(shifted, indices, layers, _VACUUM / 2, periodic=True)
        slab.cell = minkowski_reduce(slab.cell, (True, True, False))[0]
        slab.wrap()
        slabs.append(bare(slab))
    return slabs


def _is_polar(slab: Atoms) -> bool:
    """By the ions' usual charges or, where those are not known, by any."""
    heights = slab.positions[:, 2] - slab.positions[:, 2].mean()
    if (charges := USUAL_CHARGES[slab.numbers]).all() and not charges.sum():
        return bool(abs(charges @ heights) > _ONE_PLANE * len(slab))
    return any(abs(heights[slab.numbers == z].mean()) > _ONE_PLANE for z in set(slab.numbers))
