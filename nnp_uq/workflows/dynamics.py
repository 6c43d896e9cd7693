"""ASE's integrators, started from settings or from a checkpoint."""

import numpy as np
from ase import Atoms, units
from ase.md.langevin import Langevin
from ase.md.velocitydistribution import Stationary, ZeroRotation
from ase.md.verlet import VelocityVerlet

from nnp_uq.workflows.run_settings import MDSettings


def start_momenta(atoms: Atoms, settings: MDSettings, random: np.random.Generator) -> None:
    """Keep the structure's own momenta; otherwise draw them at the temperature."""
    if atoms.get_momenta().any() or settings.temperature == 0:
        return
    spread = np.sqrt(atoms.get_masses() * units.kB * settings.temperature)
    atoms.set_momenta(random.standard_normal((len(atoms), 3)) * spread[:, None])
    if settings.integrator == "nve" and len(atoms) > 1 and not atoms.constraints:
        Stationary(atoms)
        if not atoms.pbc.any() and len(atoms) > 2:
            with np.errstate(divide="ignore", invalid="ignore"):
                ZeroRotation(atoms)


def integrator(
    atoms: Atoms, settings: MDSettings, random: np.random.Generator
) -> Langevin | VelocityVerlet:
    timestep = settings.timestep * units.fs
    if settings.integrator == "nve":
        return VelocityVerlet(atoms, timestep)
    return Langevin(
        atoms,
        timestep,
        temperature_K=settings.temperature,
        friction=settings.friction / units.fs,
        fixcm=False,  # Pinning the centre of mass makes a small system run cold.
        rng=random,
    )
