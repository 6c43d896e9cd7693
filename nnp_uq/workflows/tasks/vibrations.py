"""Frequencies, modes and intensities and, at a temperature, thermochemistry."""

import logging
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Any

import numpy as np
from ase import Atoms, units
from scipy.linalg import null_space

from nnp_uq.analysis.spectra import KM_PER_MOLE
from nnp_uq.data.constraints import free_atoms
from nnp_uq.data.records import Label
from nnp_uq.errors import InputError
from nnp_uq.files import PathLike
from nnp_uq.workflows.tasks.guide import Guide, with_results
from nnp_uq.workflows.tasks.hessian import CENTRE, FiniteDifferences, Harmonic
from nnp_uq.workflows.tasks.interpolation import LIFT
from nnp_uq.workflows.tasks.motions import rigid_motions
from nnp_uq.workflows.tasks.relax import check_movable, largest_force
from nnp_uq.workflows.tasks.rigid_body import whole_molecule
from nnp_uq.workflows.tasks.task import Structure, Task
from nnp_uq.workflows.tasks.thermochemistry import (
    ATMOSPHERE,
    MOLAR,
    MOLECULAR,
    ThermalSettings,
    ThermalSummary,
    Thermochemistry,
    phase_of,
    quanta,
)

log = logging.getLogger(__name__)

_STATIONARY = 0.05  # eV/Å


@dataclass(frozen=True)
class VibrationsSummary(ThermalSummary):
    frequencies: list[float] = field(default_factory=list)  # cm⁻¹; imaginary ones are negative
    frequency_errors: list[float] = field(default_factory=list)  # of the finite differences
    zero_point_energy: float | None = None
    intensities: list[float] | None = None  # km/mol, if the reference gives dipoles
    max_force: float | None = None


def vibrations(structure: Structure, output: PathLike, **settings: Any) -> VibrationsSummary:
    """Of the free atoms, at a minimum or a saddle. `ThermalSettings` lists the keywords."""
    return Vibrations([structure], output, settings).execute()


class Vibrations(Task[ThermalSettings, VibrationsSummary]):
    name, settings_class, summary_class = "vibrations", ThermalSettings, VibrationsSummary

    def check(self) -> None:
        (atoms,) = self.structures
        is_molecule = phase_of(atoms, self.settings) in MOLECULAR
        self._basis = _motions(atoms, whole_molecule(atoms) if is_molecule else atoms)
        if len(atoms) == 1 and is_molecule:
            if self.settings.temperature is None:
                raise InputError(
                    "a lone atom has no vibration: for its entropy, give a temperature"
                )
            return
        check_movable(atoms)
        if not (count := self._basis.shape[1]):
            raise InputError("the structure has no vibration: a cell needs at least two atoms")
        if count >= self.settings.max_calls:
            raise InputError(
                f"its {count} modes need a call each: raise max_calls, or fix more atoms"
            )

    def compute(self) -> dict[str, Any]:
        (atoms,), warnings = self.structures, list[str]()
        guide = Guide(self, [atoms], LIFT) if self._basis.size else None
        if guide is None:
            (centre,) = self.label_all([atoms], "start", CENTRE)
        else:
            self.label_rows.add((centre := guide.label(atoms, "start", CENTRE)).row)
        if (force := largest_force(with_results(atoms, centre.frame))) > _STATIONARY:
            warnings.append(
                f"The structure is not stationary: a force of {force:.3g} eV/Å is left, so its "
                "frequencies mean little. Relax it first, with the same reference"
            )
            log.warning("%s", warnings[-1])
        if guide is None:
            spectrum = _spectrum(harmonic := Harmonic.of_an_atom())
        else:
            harmonic = FiniteDifferences(self, guide, centre, self._basis).harmonic()
            spectrum = _spectrum(harmonic)
            warnings += self.save_structures("modes.xyz", _frames(atoms, harmonic, spectrum))
        thermal = self._thermal(centre, harmonic, warnings)
        own = {"energy": centre.frame.energy, "max_force": force, "warnings": warnings}
        return spectrum | thermal | own

    def _thermal(self, centre: Label, harmonic: Harmonic, warnings: list[str]) -> dict[str, Any]:
        if self.settings.temperature is None:
            return {}
        level = self.loop.reference.source.system.level
        thermochemistry = Thermochemistry(self.structures[0], centre, level, self.settings)
        fields = thermochemistry.fields(harmonic)
        for warning in thermochemistry.warnings:
            log.warning("%s", warning)
            warnings.append(warning)
        return fields

    @staticmethod
    def in_words(summary: Mapping[str, Any]) -> list[str]:
        thermal = [] if summary.get("gibbs_energy") is None else _thermal_sentences(summary)
        if not summary["frequencies"]:
            return thermal
        errors = summary.get("frequency_errors") or ()  # Format 2 has none.
        listed = ", ".join(
            f"{abs(f):.0f}{'i' * (f < 0)}{'' if e is None else f' ± {math.ceil(e)}'}"
            for f, e in zip_longest(summary["frequencies"], errors)
        )
        return [
            *thermal,
            f"The zero-point energy is {summary['zero_point_energy']:.4f} eV.",
            f"Frequencies, in cm⁻¹: {listed}.",
            f"The modes{' and their intensities' * bool(summary['intensities'])} are in modes.xyz.",
        ]


TASK = Vibrations


def _motions(atoms: Atoms, body: Atoms) -> np.ndarray:
    """Orthonormal columns, in mass-weighted coordinates: all but forbidden motions, and those in
    which the body is rigid."""
    size, roots = 3 * len(atoms), np.sqrt(atoms.get_masses()).repeat(3)
    allowed = np.eye(size).reshape(size, -1, 3)
    for constraint in (each for each in atoms.constraints if each.get_removed_dof(atoms)):
        for motion in allowed:
            constraint.adjust_forces(atoms, motion)
    basis = null_space((np.eye(size) - allowed.reshape(size, size)) / roots, 1e-6)
    turns, overlaps, _ = np.linalg.svd(basis.T @ rigid_motions(body, roots[::3]))
    return basis @ turns[:, np.count_nonzero(overlaps > 1 - 1e-9) :]


def _spectrum(harmonic: Harmonic) -> dict[str, Any]:
    energies, slopes = quanta(harmonic.curvatures), harmonic.dipole_slopes
    errors = np.sqrt(np.mean((quanta(harmonic.draws) - energies) ** 2, axis=0))
    return {
        "frequencies": (energies / units.invcm).tolist(),
        "frequency_errors": (errors / units.invcm).tolist(),
        "zero_point_energy": float(energies[energies > 0].sum() / 2),
        "intensities": None if slopes is None else (KM_PER_MOLE * (slopes**2).sum(1)).tolist(),
    }


def _frames(atoms: Atoms, harmonic: Harmonic, spectrum: Mapping[str, Any]) -> list[Atoms]:
    keys = {"frequency": "frequencies", "frequency_error": "frequency_errors"}
    keys |= {"intensity": "intensities"} if spectrum["intensities"] else {}
    frames = [atoms.copy() for _ in harmonic.moves]
    for index, (frame, move) in enumerate(zip(frames, harmonic.moves, strict=True)):
        frame.arrays["mode"] = move / np.linalg.norm(move) * free_atoms(atoms)[:, None]
        frame.info |= {key: spectrum[name][index] for key, name in keys.items()}
    return frames


def _thermal_sentences(summary: Mapping[str, Any]) -> list[str]:
    def shown(name: str, factor: float = 1.0) -> str:
        error = math.ceil(factor * summary[f"{name}_error"] * 1e4) / 1e4
        return f"{factor * summary[name]:.4f} ± {error:.4f}"

    phase, kelvin, pressure = summary["phase"], summary["temperature"], summary["pressure"] or 0
    molar = pressure * units.GPa / (units.kB * kelvin * MOLAR)
    what = {
        "gas": f"an ideal gas at {pressure / ATMOSPHERE:.4g} atm",
        "solute": f"a solute at {molar:.4g} mol/L",
        "adsorbate": "an adsorbate, of which only the vibrations count",
        "solid": f"a solid at {pressure:g} GPa, from this cell's modes at Γ alone",
    }[phase]
    sentences = [
        f"The Gibbs energy at {kelvin:g} K is {shown('gibbs_energy')} eV, for {what}.",
        f"The enthalpy is {shown('enthalpy')} eV, and the entropy {shown('entropy', 1000)} meV/K. "
        f"The reference's energy is {summary['energy']:.4f} eV.",
    ]
    if phase == "solute":
        sentences.append("The entropy of solvation is part of that energy, not of the entropy.")
    if phase in MOLECULAR:
        sentences.append(
            f"The symmetry number is {summary['symmetry_number']}, "
            f"and the spin multiplicity {summary['multiplicity']}."
        )
    if (soft := summary["soft_modes"]) and summary["frequencies"]:
        sentences.append(f"Below {soft:g} cm⁻¹, a mode's entropy tends to a free rotor's.")
    if summary["saddle_order"]:
        lowest = -summary["frequencies"][0]
        sentences.append(f"This is a saddle: its mode at {lowest:.0f}i cm⁻¹ is left out.")
    return sentences
