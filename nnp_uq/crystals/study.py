"""A study: structures of a crystal, and the numbers that any method's results for them give."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from ase import Atoms

from nnp_uq.crystals.search import Builder
from nnp_uq.crystals.symmetry import Crystal

Results = Mapping[str, Atoms]  # by name, each with its energy, forces and stress


class Value(NamedTuple):
    value: float
    unit: str
    tolerance: float  # within which a model agrees with it
    structure: str  # the one to show for it


@dataclass(frozen=True)
class Findings:
    values: dict[str, Value]
    curves: dict[str, dict[str, np.ndarray]] = field(default_factory=dict)  # by file and column
    # Further numbers that a model must have too, with their tolerances.
    spectrum: tuple[np.ndarray, np.ndarray] | None = None
    instability: str = ""

    def differences(self, other: "Findings") -> list[str]:
        """The names of what the other method has otherwise."""
        names = [
            name
            for name, own in self.values.items()
            if name not in other.values
            or not abs(other.values[name].value - own.value) <= own.tolerance
        ]
        if self.spectrum is not None and other.spectrum is not None:
            (own_values, tolerances), theirs = self.spectrum, other.spectrum[0]
            names += ["the phonon dispersion"] * bool((abs(theirs - own_values) > tolerances).any())
        return names


class Study(NamedTuple):
    name: str
    structures: Mapping[str, Builder]  # Two studies that use one name mean one structure.
    findings: Callable[[Results], Findings]


def itself(crystal: Crystal) -> dict[str, Builder]:
    return {"crystal": lambda search: crystal.primitive}


def energy_per_atom(atoms: Atoms) -> float:
    return atoms.get_potential_energy() / len(atoms)


def energy(value: float, unit: str, structure: str) -> Value:
    least = {"eV": 0.01, "eV/atom": 0.002, "J/m²": 0.01}[unit]
    return Value(value, unit, max(0.03 * abs(value), least), structure)
