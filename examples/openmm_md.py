"""A molecule's dynamics in OpenMM:  python openmm_md.py MODEL STRUCTURE STEPS"""

import sys

import ase.io
import openmm
from ase import units
from openmm import unit

from nnp_uq.calculators import NNPCalculator

KJ_PER_MOLE = units.kJ / units.mol
atoms = ase.io.read(sys.argv[2])
atoms.calc = NNPCalculator(sys.argv[1])


def energy_and_forces(state):
    atoms.positions = state.getPositions(asNumpy=True).value_in_unit(unit.angstrom)
    return atoms.get_potential_energy() / KJ_PER_MOLE, atoms.get_forces() * units.nm / KJ_PER_MOLE


system = openmm.System()
for mass in atoms.get_masses():
    system.addParticle(mass)
system.addForce(openmm.PythonForce(energy_and_forces))
integrator = openmm.VerletIntegrator(0.5 * unit.femtosecond)
context = openmm.Context(system, integrator, openmm.Platform.getPlatformByName("Reference"))
context.setPositions(atoms.positions * unit.angstrom)
context.setVelocitiesToTemperature(300 * unit.kelvin, 1)

print("# step, potential and kinetic energy in eV, largest uncertainty in eV/Å")
for step in range(0, int(sys.argv[3]), 10):
    state = context.getState(energy=True)
    energies = state.getPotentialEnergy(), state.getKineticEnergy()
    in_ev = [each.value_in_unit(unit.kilojoule_per_mole) * KJ_PER_MOLE for each in energies]
    print(step, *in_ev, atoms.calc.results["epistemic"].max())
    integrator.step(10)
