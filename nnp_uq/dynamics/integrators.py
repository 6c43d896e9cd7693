"""The one loop of dynamics, on ASE's integrators.

They lack a ramp, a restart and the right degrees of freedom, so this reaches into private
attributes. The tests of sampling and of exact resumes pin them.
"""

from collections.abc import Iterator, Mapping, Sequence
from operator import attrgetter
from typing import Any

import numpy as np
from ase import Atoms, units
from ase.md.bussi import Bussi
from ase.md.langevin import Langevin
from ase.md.nose_hoover_chain import MTKNPT, IsotropicMTKNPT, NoseHooverChainNVT
from ase.md.verlet import VelocityVerlet

from nnp_uq.dynamics import stability
from nnp_uq.dynamics.settings import DynamicsSettings
from nnp_uq.errors import InputError

_CHAIN = ("_thermostat._eta", "_thermostat._p_eta")
_CHAINS = (*_CHAIN, "_barostat._xi", "_barostat._p_xi")
_VARIABLES = {
    "nose-hoover": _CHAIN,
    "npt": (*_CHAINS, "_eps", "_p_eps", "_cell0", "_volume0"),
    "npt-anisotropic": (*_CHAINS, "_p_g"),
}


def check_structure(atoms: Atoms, settings: DynamicsSettings) -> None:
    if settings.is_npt and not atoms.pbc.all():
        raise InputError("NPT needs a cell that is periodic in all three directions")
    if settings.is_npt and atoms.constraints:
        raise InputError("NPT takes no constraints: a changing cell would move the fixed atoms")
    if degrees_of_freedom(atoms, settings) < 1:
        raise InputError("the constraints leave nothing free to move")


def degrees_of_freedom(start: Atoms, settings: DynamicsSettings) -> int:
    """Those that hold heat. Translation and rotation that were taken out never come back."""
    conserved = 0
    if _stands_still(start, settings):
        conserved = 3 if start.pbc.any() else 5 if len(start) == 2 else 6
    return start.get_number_of_degrees_of_freedom() - conserved


def _start_momenta(atoms: Atoms, settings: DynamicsSettings, random: np.random.Generator) -> None:
    """Keep the structure's own momenta; otherwise draw them at the temperature."""
    stands_still = _stands_still(atoms, settings)
    if not atoms.get_momenta().any():
        spread = np.sqrt(atoms.get_masses() * units.kB * settings.temperature)
        atoms.set_momenta(random.standard_normal((len(atoms), 3)) * spread[:, None])
    if stands_still:
        _stop_drift_and_spin(atoms)


def _stands_still(start: Atoms, settings: DynamicsSettings) -> bool:
    is_thrown = settings.integrator == "nve" and start.get_momenta().any()
    return not (
        settings.integrator == "langevin" or is_thrown or start.constraints or len(start) < 2
    )


def _stop_drift_and_spin(atoms: Atoms) -> None:
    masses, velocities = atoms.get_masses()[:, None], atoms.get_velocities()
    velocities -= (masses * velocities).sum(0) / masses.sum()
    if not atoms.pbc.any():  # ASE's ZeroRotation divides by a linear molecule's zero moment.
        arms = atoms.positions - atoms.get_center_of_mass()
        inertia = (masses * arms**2).sum() * np.eye(3) - (masses * arms).T @ arms
        spin = np.linalg.pinv(inertia, 1e-10) @ np.cross(arms, masses * velocities).sum(0)
        velocities -= np.cross(spin, arms)
    atoms.set_velocities(velocities)


class Dynamics:
    """Making one gives the atoms their momenta. They move by their calculator's forces."""

    def __init__(self, atoms: Atoms, settings: DynamicsSettings, seed: int | Sequence[int]) -> None:
        self._atoms, self._settings, self.random = atoms, settings, np.random.default_rng(seed)
        self._freedom, self._start_volume = degrees_of_freedom(atoms, settings), atoms.cell.volume
        _start_momenta(atoms, settings, self.random)
        self._earlier = atoms.get_positions()
        self._target: float | None = None

    @property
    def temperature(self) -> float:
        return 2 * self._atoms.get_kinetic_energy() / (self._freedom * units.kB)

    def steps(self, first: int = 0, variables: Mapping[str, Any] = {}) -> Iterator[int]:
        """Each step's number, once it is taken and has not blown up. Step 0 only gets the forces.

        A run that resumes restores the atoms and `random`, and gives the integrator's `variables`.
        """
        atoms, settings = self._atoms, self._settings
        self._integrator: Any = _integrator(atoms, settings, self.random)
        if settings.integrator == "bussi":
            self._set("ndof", self._freedom)
        elif settings.integrator in _VARIABLES:
            self._set("_thermostat._ndof", self._freedom)
        for name in _VARIABLES.get(settings.integrator, ()) if first else ():
            value = variables[name]
            self._set(name, np.array(value) if isinstance(value, list) else value)
        for number in range(first, settings.steps + 1):
            self._earlier = atoms.get_positions()
            if number == 0:
                atoms.get_forces()
            else:
                if (target := settings.temperature_at(number)) != self._target:
                    self._aim_at(target)
                self._integrator.step()
            self.check_geometry()
            stability.check_forces(atoms.calc.results["forces"])
            stability.check_temperature(self.temperature, settings.temperature_limit)
            yield number

    def check_geometry(self) -> None:
        """It can be asked in the middle of a step, too."""
        stability.check_moves(self._atoms, self._earlier)
        if self._settings.is_npt:
            stability.check_volume(self._atoms, self._start_volume)

    def variables(self) -> dict[str, Any]:
        """All that the integrator remembers, besides the atoms and the random generator."""
        names = _VARIABLES.get(self._settings.integrator, ())
        return {name: np.array(attrgetter(name)(self._integrator)).tolist() for name in names}

    def _aim_at(self, kelvin: float) -> None:
        self._target, kind = kelvin, self._settings.integrator
        if kind == "langevin":
            self._integrator.set_temperature(temperature_K=kelvin)
        elif kind == "bussi":
            self._set("target_kinetic_energy", self._freedom * units.kB * kelvin / 2)
        elif kind in _VARIABLES:
            self._set("_thermostat._kT", units.kB * kelvin)
            if self._settings.is_npt:
                self._set("_barostat._kT", units.kB * kelvin)

    def _set(self, path: str, value: Any) -> None:
        attrgetter(path)(self._integrator)  # Fails, should ASE rename it.
        owner, _, name = path.rpartition(".")
        setattr(attrgetter(owner)(self._integrator) if owner else self._integrator, name, value)


def _integrator(atoms: Atoms, settings: DynamicsSettings, random: np.random.Generator) -> Any:
    timestep, damping = settings.timestep * units.fs, settings.damping * units.fs
    kelvin = settings.highest_temperature  # It sets the chains' masses, which a ramp leaves alone.
    match settings.integrator:
        case "nve":
            return VelocityVerlet(atoms, timestep)
        case "langevin":
            friction = settings.friction / units.fs
            # Pinning the centre of mass makes a small system run cold.
            options: dict[str, Any] = {"friction": friction, "fixcm": False, "rng": random}
            return Langevin(atoms, timestep, temperature_K=kelvin, **options)
        case "bussi":
            return Bussi(atoms, timestep, kelvin, damping, rng=random)
        case "nose-hoover":
            return NoseHooverChainNVT(atoms, timestep, kelvin, damping)
    barostat = IsotropicMTKNPT if settings.integrator == "npt" else MTKNPT
    pressure = (settings.pressure or 0.0) * units.GPa
    return barostat(
        atoms, timestep, kelvin, pressure, damping, settings.pressure_damping * units.fs
    )
