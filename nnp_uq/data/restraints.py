"""A coordinate of a few atoms, and a spring on it as an ASE constraint."""

import math
from typing import Any, NamedTuple

import numpy as np
from ase import Atoms
from ase.constraints import FixConstraint
from ase.geometry import find_mic

from nnp_uq.data.constraints import free_atoms
from nnp_uq.errors import InputError

# Each kind's number of atoms, and the values that it can have.
_KINDS = {
    "distance": (2, 0.3, math.inf),
    "difference": (4, -math.inf, math.inf),  # of the first two's distance and the last two's
    "angle": (3, 0.0, 180.0),
    "dihedral": (4, -360.0, 360.0),
}


class Coordinate(NamedTuple):
    """In Å or degrees."""

    kind: str
    atoms: tuple[int, ...]

    @classmethod
    def parse(cls, text: str) -> "Coordinate":
        kind, *words = text.lower().replace(",", " ").split() or [""]
        if (
            kind not in _KINDS
            or len(words) != _KINDS[kind][0]
            or not all(map(str.isdecimal, words))
        ):
            raise InputError(
                f"{text!r} is no coordinate: give 'distance I J', 'difference I J K L', "
                "'angle I J K' or 'dihedral I J K L', with atoms counted from 0"
            )
        own = tuple(map(int, words))
        parts = [own[:2], own[2:]] if kind == "difference" else [own]
        if any(len(set(part)) < len(part) for part in parts) or len(set(own)) < min(len(own), 3):
            raise InputError(f"{text!r} names an atom twice")
        return cls(kind, own)

    @property
    def is_angular(self) -> bool:
        return self.kind in ("angle", "dihedral")

    @property
    def unit(self) -> float:
        """Of a value, in Å or radians."""
        return math.pi / 180 if self.is_angular else 1.0

    def check(self, atoms: Atoms, low: float, high: float) -> None:
        if max(self.atoms) >= len(atoms):
            raise InputError(
                f"there is no atom {max(self.atoms)}: they count from 0 to {len(atoms) - 1}"
            )
        if not free_atoms(atoms)[list(self.atoms)].any():
            raise InputError(f"all atoms of the {self.kind} are fixed")
        _, least, most = _KINDS[self.kind]
        if atoms.pbc.any() and not self.is_angular:  # Beyond that, another image is nearer.
            inverse = np.linalg.inv(atoms.cell.complete())
            most = 0.5 / np.linalg.norm(inverse, axis=0)[atoms.pbc].max()
            least = max(least, -most)
        if low < least or high > most or (self.is_angular and high - low > 360):
            raise InputError(
                f"this {self.kind} can go from {least:g} to {most:g}"
                f"{', in one turn at most' * self.is_angular}, not from {low:g} to {high:g}"
            )
        with np.errstate(all="ignore"):
            if not np.isfinite(self.of(atoms)[1]).all():
                raise InputError(f"the {self.kind} is not defined: its atoms lie on a line")

    def gap(self, value: Any, centre: float) -> Any:
        return (value - centre + 180) % 360 - 180 if self.kind == "dihedral" else value - centre

    def of(self, atoms: Atoms) -> tuple[float, np.ndarray]:
        """The value, and its gradient by its atoms' positions in Å or radians per Å."""
        positions = atoms.positions[list(self.atoms)]
        bonds = positions[1:] - positions[:-1]
        if atoms.pbc.any():
            bonds = find_mic(bonds, atoms.cell, atoms.pbc)[0]
        value, slopes = _MEASURES[self.kind](bonds)
        gradient = np.zeros_like(positions)
        gradient[1:] += slopes
        gradient[:-1] -= slopes
        return value / self.unit, gradient


def _distances(bonds: np.ndarray) -> tuple[float, np.ndarray]:
    lengths, signs = np.linalg.norm(bonds, axis=1), np.array([1, 0, -1][: len(bonds)])
    return lengths @ signs, bonds * (signs / (lengths + (signs == 0)))[:, None]


def _angle(bonds: np.ndarray) -> tuple[float, np.ndarray]:
    lengths = np.linalg.norm(bonds, axis=1)
    units = bonds / lengths[:, None]
    cosine = -units[0] @ units[1]
    slopes = (units[::-1] + cosine * units) / (lengths[:, None] * np.sqrt(1 - cosine**2))
    return math.acos(max(min(cosine, 1), -1)), slopes


def _dihedral(bonds: np.ndarray) -> tuple[float, np.ndarray]:
    (a, b, c), (one, other) = bonds, np.cross(bonds[:2], bonds[1:])
    length = math.sqrt(b @ b)
    first, last = one * length / (one @ one), other * length / (other @ other)
    middle = -(first * (a @ b) + last * (c @ b)) / length**2
    return math.atan2(length * (a @ other), one @ other), np.array([first, middle, last])


_MEASURES = {
    "distance": _distances,
    "difference": _distances,
    "angle": _angle,
    "dihedral": _dihedral,
}


class Restraint(FixConstraint):
    """½ stiffness × gap², in eV/Å² or eV/rad²."""

    def __init__(self, coordinate: Coordinate, centre: float, stiffness: float) -> None:
        self.coordinate, self.centre, self.stiffness = coordinate, centre, stiffness

    @classmethod
    def parse(cls, text: str, atoms: Atoms) -> "Restraint":
        """From such as 'dihedral 0 1 2 3 at 90 stiffness 5'."""
        *words, at, centre, by, stiffness = ["", "", "", "", *text.lower().split()]
        try:
            numbers = float(centre), float(stiffness)
        except ValueError:
            numbers = math.nan, math.nan
        if (at, by) != ("at", "stiffness") or not (math.isfinite(sum(numbers)) and numbers[1] > 0):
            raise InputError(
                f"{text!r} is no restraint: give such as 'distance 0 1 at 2.5 stiffness 10'"
            )
        coordinate = Coordinate.parse(" ".join(words).strip())
        coordinate.check(atoms, numbers[0], numbers[0])
        return cls(coordinate, *numbers)

    def gaps(self, values: Any) -> Any:
        return self.coordinate.gap(values, self.centre)

    def energy_at(self, values: Any) -> Any:
        return self.stiffness / 2 * (self.gaps(values) * self.coordinate.unit) ** 2

    def adjust_potential_energy(self, atoms: Atoms) -> float:
        return self.energy_at(self.coordinate.of(atoms)[0])

    def adjust_forces(self, atoms: Atoms, forces: np.ndarray) -> None:
        value, gradient = self.coordinate.of(atoms)
        pull = self.stiffness * self.gaps(value) * self.coordinate.unit
        own = list(self.coordinate.atoms)
        np.subtract.at(forces, own, pull * gradient * free_atoms(atoms)[own, None])

    def adjust_positions(self, atoms: Atoms, new: np.ndarray) -> None:
        pass

    def adjust_momenta(self, atoms: Atoms, momenta: np.ndarray) -> None:
        pass

    def get_removed_dof(self, atoms: Atoms) -> int:
        return 0

    def todict(self) -> dict[str, Any]:
        return {"name": "Restraint", "kwargs": vars(self)}
