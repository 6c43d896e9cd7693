"""Phonons by phonopy: the dispersion, the density of states, and the splitting of LO from TO."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from ase import Atoms, units
from ase.geometry import find_mic
from phonopy import Phonopy
from phonopy.harmonic.dynmat_to_fc import get_commensurate_points
from phonopy.structure.atoms import PhonopyAtoms

from nnp_uq.crystals.search import Builder, Search
from nnp_uq.crystals.study import Findings, Results, Study, Value, itself
from nnp_uq.crystals.symmetry import Crystal

_DISPLACEMENT = 0.03  # Å
_MESH = 40.0  # Å, the supercell that the mesh of wave vectors stands for
_POINTS = 120
_IMAGINARY = -0.1  # THz, beyond the noise of forces
_WIDE = 21.0  # Å: a moved atom changes no charge at half this distance


def born_charges(primitive: Atoms, calculator: Any) -> np.ndarray:
    """Of a model with charges. They are screened: Z* over the root of ε∞."""
    repeats = np.ceil(_WIDE * np.linalg.norm(primitive.cell.reciprocal(), axis=1)).astype(int)
    box, tensors = primitive * repeats, np.zeros((len(primitive), 3, 3))
    for atom, axis, sign in ((a, x, s) for a, x in np.ndindex(len(primitive), 3) for s in (1, -1)):
        places, moved = find_mic(box.positions - box.positions[atom], box.cell)[0], box.copy()
        moved.positions[atom, axis] += (step := sign * _DISPLACEMENT / 3)
        places[atom, axis] += step
        tensors[atom, :, axis] += calculator.get_property("charges", moved) @ places / (2 * step)
    return tensors - tensors.mean(0)


class Vibrations:
    """Of a primitive cell, in one supercell."""

    def __init__(self, primitive: Atoms, matrix: np.ndarray) -> None:
        moments = primitive.arrays.get("initial_magmoms")
        cell = PhonopyAtoms(
            symbols=primitive.get_chemical_symbols(),
            masses=primitive.get_masses(),
            magnetic_moments=moments if np.any(moments) else None,
            positions=primitive.positions,
            cell=primitive.cell.array,
        )
        self.phonopy: Any = Phonopy(cell, matrix.T, "P", symprec=1e-3)
        self._primitive = primitive

    def displaced(self) -> list[Atoms]:
        self.phonopy.generate_displacements(_DISPLACEMENT)
        supercell, found = self.phonopy.supercell, []
        sites = [supercell.u2u_map[each] for each in supercell.s2u_map]
        for each in self.phonopy.supercells_with_displacements:
            found.append(atoms := self._primitive[sites])
            atoms.cell, atoms.positions = each.cell, each.positions
        return found

    def take(self, displaced: Sequence[Atoms], born: np.ndarray | None) -> None:
        """Structures with their forces, whose first atoms are this cell's."""
        perfect, rows = self.phonopy.supercell.positions, []
        for atoms in displaced:
            moves = find_mic(atoms.positions - perfect, atoms.cell)[0]
            atom = int(np.linalg.norm(moves, axis=1).argmax())
            rows.append({"number": atom, "displacement": moves[atom], "forces": atoms.get_forces()})
        self.phonopy.dataset = {"natom": len(perfect), "first_atoms": rows}
        self.phonopy.produce_force_constants(show_drift=False)
        self.phonopy.symmetrize_force_constants(show_drift=False)
        if born is not None:
            factor = units.Hartree * units.Bohr
            self.phonopy.nac_params = {"born": born, "dielectric": np.eye(3), "factor": factor}

    def frequencies(self, points: np.ndarray) -> np.ndarray:
        """THz. An imaginary one is negative."""
        return np.array(self.phonopy.run_qpoints(points).frequencies)

    def exact_frequencies(self) -> np.ndarray:
        """At the wave vectors that fit the supercell, without the three translations."""
        found = self.frequencies(get_commensurate_points(self.phonopy.supercell_matrix))
        is_moving = np.ones(found.shape, bool)
        is_moving[0, np.argsort(np.abs(found[0]))[:3]] = False
        return found[is_moving]

    def run_mesh(self) -> None:
        self.phonopy.run_mesh(_MESH, is_gamma_center=False)


def displacements(crystal: Crystal, matrix: np.ndarray, cell: str) -> dict[str, Builder]:
    """Of the primitive cell of that name."""

    def displaced(index: int, search: Search) -> Atoms:
        found = Vibrations(search[cell], matrix).displaced()
        return found[index % len(found)]  # A strain can bring a cell more symmetry.

    count = len(Vibrations(crystal.primitive, matrix).displaced())
    return {f"{cell}, displacement {n + 1}": partial(displaced, n) for n in range(count)}


def vibrations_of(
    results: Results, cell: str, matrix: np.ndarray, born: np.ndarray | None
) -> Vibrations:
    vibrations = Vibrations(results[cell], matrix)
    own = [atoms for name, atoms in results.items() if name.startswith(f"{cell}, displacement")]
    vibrations.take(own, born)
    return vibrations


def phonons(crystal: Crystal, matrix: np.ndarray, born: np.ndarray | None) -> list[Study]:
    path, shown = (
        crystal.primitive.cell.bandpath(npoints=_POINTS, eps=1e-3),
        "crystal, displacement 1",
    )
    points, names = path.kpts.copy(), np.full(len(path.kpts), "", object)
    for name, point in path.special_points.items():
        names[np.abs(points - point).max(1) < 1e-8] = name
    for index in np.flatnonzero(~points.any(1)):  # At Γ, LO depends on the way there.
        points[index] = 1e-3 * points[index + 1 if index + 1 < len(points) else index - 1]

    def findings(results: Results) -> Findings:
        vibrations = vibrations_of(results, "crystal", matrix, born)
        exact, bands = vibrations.exact_frequencies(), vibrations.frequencies(points)
        tolerances = np.maximum(0.02 * np.abs(exact), 0.003 * np.abs(exact).max())
        numbers = {"lowest": exact.min(), "mean": exact.mean(), "highest": exact.max()}
        values = {
            f"phonon_{name}": Value(value, "THz", max(0.02 * abs(value), tolerances.min()), shown)
            for name, value in numbers.items()
        }
        vibrations.run_mesh()
        states = vibrations.phonopy.run_total_dos()
        dispersion = {"point": names, "path": path.get_linear_kpoint_axis()[0]}
        dispersion |= {f"band_{n}": band for n, band in enumerate(bands.T, start=1)}
        density = {"frequency": states.frequency_points, "states": states.dos / len(bands.T) * 3}
        curves = {"dispersion": dispersion, "density_of_states": density}
        cause = f"it has a phonon of {-exact.min():.2f}i THz" if exact.min() < _IMAGINARY else ""
        return Findings(values, curves, (exact, tolerances), cause)

    return [Study("phonons", itself(crystal) | displacements(crystal, matrix, "crystal"), findings)]


def splitting(results: Results, matrix: np.ndarray, born: np.ndarray) -> float:
    """The most that the field of a long wave raises any mode."""
    vibrations = vibrations_of(results, "crystal", matrix, born)
    at_rest, *waves = vibrations.frequencies(np.vstack([np.zeros(3), 1e-4 * np.eye(3)]))
    return float(np.max(waves - at_rest))
