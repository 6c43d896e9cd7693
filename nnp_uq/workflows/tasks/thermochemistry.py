"""Enthalpy, entropy and Gibbs energy, from a stationary point and its harmonic modes."""

from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
from ase import Atoms, constraints, units
from ase.thermochemistry import IdealGasThermo, RRHOMode
from pydantic import Field, model_validator
from scipy.constants import hbar

from nnp_uq.data.level import Level, has_solvent
from nnp_uq.data.records import Label
from nnp_uq.errors import InputError
from nnp_uq.workflows.tasks.curvature import FLAT
from nnp_uq.workflows.tasks.hessian import Harmonic
from nnp_uq.workflows.tasks.rigid_body import (
    SAME_PLACE,
    is_isolated,
    is_linear,
    symmetry_number,
    whole_molecule,
)
from nnp_uq.workflows.tasks.task import TaskSettings, TaskSummary

Phase = Literal["gas", "solute", "adsorbate", "solid"]
MOLECULAR = ("gas", "solute")  # They translate and rotate.
_QUANTUM = hbar * units.J * units.s  # ħ in ASE's units
ATMOSPHERE = 101325 * units.Pascal / units.GPa
MOLAR = units.mol / units.m**3 * 1000  # 1 mol/L, in Å⁻³
_MOST_IDEAL = 0.01  # GPa
_STRAINED = 0.1  # GPa, between a cell's own pressure and the one that is asked for
_SOFT = 100.0  # cm⁻¹
_ROTOR = 1e-44 * units.kg * units.m**2  # Grimme's limit on a soft mode's moment of inertia
_ANCHORS = (
    *(constraints.FixAtoms, constraints.FixCartesian, constraints.FixScaled),
    *(constraints.FixedLine, constraints.FixedPlane),
)


class ThermalSettings(TaskSettings):
    temperature: float | None = Field(
        None, gt=0, description="In K. It adds the enthalpy, entropy and Gibbs energy."
    )
    pressure: float | None = Field(
        None, description="In GPa. Default: 1 atm for a gas, 1 mol/L for a solute, 0 for a solid."
    )
    phase: Phase | None = Field(
        None, description="gas, solute, adsorbate or solid. Default: by the structure."
    )
    symmetry_number: int | None = Field(
        None, ge=1, description="Of a molecule's rotations. Default: by its geometry."
    )
    soft_modes: float | None = Field(
        None,
        ge=0,
        description="Below this many cm⁻¹, a mode's entropy tends to a free rotor's. 0 keeps all "
        f"harmonic. Default: {_SOFT:.0f}, and 0 for a solid.",
    )
    saddle: bool = Field(False, description="Leave out the imaginary mode, however flat it is.")

    @model_validator(mode="after")
    def _at_a_temperature(self) -> Self:
        for name in ("pressure", "symmetry_number", "soft_modes", "saddle"):
            if self.temperature is None and getattr(self, name):
                raise ValueError(f"{name} needs a temperature")
        return self


@dataclass(frozen=True)
class ThermalSummary(TaskSummary):
    """Of the whole structure, in eV, K and GPa. The errors are those of the finite differences."""

    energy: float | None = None
    enthalpy: float | None = None
    enthalpy_error: float | None = None
    entropy: float | None = None
    entropy_error: float | None = None
    gibbs_energy: float | None = None
    gibbs_energy_error: float | None = None
    temperature: float | None = None
    pressure: float | None = None
    phase: Phase | None = None
    symmetry_number: int | None = None
    multiplicity: int | None = None
    soft_modes: float | None = None  # cm⁻¹
    saddle_order: int | None = None  # the imaginary modes that do not count as soft


def phase_of(atoms: Atoms, settings: ThermalSettings) -> Phase:
    """It refuses settings that do not fit. Whether a molecule is a solute is yet to be seen."""
    is_held = any(isinstance(e, _ANCHORS) and e.get_removed_dof(atoms) for e in atoms.constraints)
    phase = settings.phase or ("adsorbate" if is_held else "gas" if is_isolated(atoms) else "solid")
    if phase in MOLECULAR and is_held:
        raise InputError(f"a {phase} needs all of its modes: free the fixed atoms")
    if phase in MOLECULAR and settings.pressure is not None and settings.pressure <= 0:
        raise InputError(f"a {phase} needs a pressure above 0: 1 atm is {ATMOSPHERE:.9f} GPa")
    if phase not in MOLECULAR and settings.symmetry_number:
        raise InputError(f"a symmetry number is for a molecule that rotates, not this {phase}")
    if phase == "solid" and not atoms.pbc.any():
        raise InputError("a solid needs a periodic cell")
    if phase == "solid" and settings.pressure and not atoms.pbc.all():
        raise InputError("a solid under pressure must be periodic in all three directions")
    return phase


def quanta(curvatures: np.ndarray) -> np.ndarray:
    """In eV, and negative for an imaginary mode."""
    return _QUANTUM * np.sign(curvatures) * np.sqrt(np.abs(curvatures))


class Thermochemistry:
    def __init__(self, atoms: Atoms, centre: Label, level: Level, settings: ThermalSettings):
        assert settings.temperature is not None
        self._atoms, self._centre, self._settings = atoms, centre, settings
        self._kelvin, self._phase = settings.temperature, phase_of(atoms, settings)
        if has_solvent(level) and self._phase == "gas" and not settings.phase:
            self._phase = "solute"
        usual = 0.0 if self._phase == "solid" else _SOFT
        self._soft = usual if settings.soft_modes is None else settings.soft_modes
        self.warnings: list[str] = []

    def fields(self, harmonic: Harmonic) -> dict[str, Any]:
        """Those of `ThermalSummary`. A saddle of higher order gets no numbers."""
        flat = FLAT * np.square(harmonic.moves).sum((1, 2))  # as a curvature of each mode
        order = self._saddle_order(harmonic, flat)
        found = {"temperature": self._kelvin, "phase": self._phase, "soft_modes": self._soft}
        if order > 1:
            self.warnings.append(
                f"With {order} imaginary modes this is neither a minimum nor a transition state, "
                "and has no Gibbs energy: move it along one of them, and relax it again"
            )
            return found | {"saddle_order": order}
        own, enthalpy, entropy = self._molecule() if self._phase in MOLECULAR else self._at_rest()
        rows = np.vstack([harmonic.curvatures, harmonic.draws])[:, order:]
        energies, entropies = np.transpose([self._vibrations(row) for row in rows])
        assert self._centre.frame.energy is not None
        enthalpies, entropies = self._centre.frame.energy + enthalpy + energies, entropy + entropies
        # What the forces that are left would still gain.
        slopes = (harmonic.moves * np.asarray(self._centre.frame.forces)).sum((1, 2))
        unrelaxed = np.sum(slopes**2 / np.maximum(np.abs(harmonic.curvatures), flat)) / 2
        for name, values, more in (
            ("enthalpy", enthalpies, unrelaxed),
            ("entropy", entropies, 0.0),
            ("gibbs_energy", enthalpies - self._kelvin * entropies, unrelaxed),
        ):
            variance = np.mean((values[1:] - values[0]) ** 2) + more**2
            own |= {name: float(values[0]), f"{name}_error": float(np.sqrt(variance))}
        return found | own | {"saddle_order": order}

    def _saddle_order(self, harmonic: Harmonic, flat: np.ndarray) -> int:
        """By force constant, as in `neb`: a gold atom's hop has a free methyl group's frequency."""
        curvatures = harmonic.curvatures
        errors = np.sqrt(np.mean((harmonic.draws - curvatures) ** 2, axis=0))
        downhill = np.flatnonzero(curvatures < -np.maximum(flat, 2 * errors))
        imaginary = int(np.count_nonzero(curvatures < 0))
        order = max(int(downhill.max(initial=-1)) + 1, min(imaginary, int(self._settings.saddle)))
        if self._settings.saddle and not imaginary:
            self.warnings.append("No mode is imaginary, so this counts as a minimum, not a saddle")
        if imaginary > order:
            listed = ", ".join(
                f"{-f:.0f}i" for f in quanta(curvatures[order:imaginary]) / units.invcm
            )
            self.warnings.append(
                f"{listed} cm⁻¹: too flat to tell from a soft mode, and counted as real"
                + ". For a transition state, give --saddle" * (not order)
            )
        return order

    def _vibrations(self, curvatures: np.ndarray) -> tuple[float, float]:
        """Their energy and entropy."""
        sizes = np.maximum(np.abs(quanta(curvatures)), units.invcm)  # At 0 the formulas diverge.
        modes = [RRHOMode(size, _ROTOR, self._soft) for size in sizes]
        with np.errstate(over="ignore"):  # of a stiff mode in the cold, which rightly adds nothing
            energies: Any = [mode.get_internal_energy(self._kelvin, False) for mode in modes]
            entropies: Any = [mode.get_entropy(self._kelvin, False) for mode in modes]
        return sum(energies), sum(entropies)

    def _molecule(self) -> tuple[dict[str, Any], float, float]:
        """Its fields, and the enthalpy and entropy of all but its vibrations."""
        molecule, settings = whole_molecule(self._atoms), self._settings
        molar = MOLAR * units.kB * self._kelvin / units.GPa
        pressure = settings.pressure or (molar if self._phase == "solute" else ATMOSPHERE)
        if self._phase == "gas" and pressure > _MOST_IDEAL:
            self.warnings.append(
                f"No gas is ideal at {pressure:g} GPa. For 1 atm, give {ATMOSPHERE:.9f}"
            )
        number, spin = settings.symmetry_number or self._symmetry_number(molecule), self._spin()
        shape: Any = "linear" if is_linear(molecule) else "nonlinear"
        shape = "monatomic" if len(molecule) == 1 else shape
        gas = IdealGasThermo([], shape, 0.0, molecule, number, spin / 2, vib_selection="all")
        entropy = gas.get_entropy(self._kelvin, pressure * units.GPa / units.Pascal, verbose=False)
        own = {"pressure": pressure, "symmetry_number": number, "multiplicity": spin + 1}
        return own, gas.get_enthalpy(self._kelvin, verbose=False), entropy

    def _symmetry_number(self, molecule: Atoms) -> int:
        number, nearly = symmetry_number(molecule), symmetry_number(molecule, 2 * SAME_PLACE)
        if nearly > number:
            self.warnings.append(
                f"The symmetry number is {number}, but nearly {nearly}: relax the molecule more "
                "tightly, or give --symmetry-number"
            )
        return number

    def _spin(self) -> int:
        """A program for cells is told it by initial moments. An odd electron is always unpaired."""
        charge, spin = self._centre.answer.state
        if spin is None:
            spin = round(np.linalg.norm(self._atoms.get_initial_magnetic_moments().sum(0)))
        return int(max(spin, (self._atoms.numbers.sum() - (charge or 0)) % 2))

    def _at_rest(self) -> tuple[dict[str, Any], float, float]:
        """As `_molecule`, for what neither translates nor rotates."""
        if self._phase == "adsorbate":
            return {}, 0.0, 0.0
        pressure, stress = self._settings.pressure or 0.0, self._centre.frame.stress
        self.warnings.append(
            "A solid's numbers count only the modes at Γ of this cell, and a small cell's are far "
            "from the crystal's. `nnp-uq properties` gives converged ones"
        )
        own = pressure if stress is None else -np.mean(stress[:3]) / units.GPa
        if self._atoms.pbc.all() and abs(own - pressure) > _STRAINED:
            self.warnings.append(
                f"The cell is under {own:.2f} GPa, not {pressure:g}: its volume was taken as it is"
            )
        return {"pressure": pressure}, pressure * units.GPa * self._atoms.cell.volume, 0.0
