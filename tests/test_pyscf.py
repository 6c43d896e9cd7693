import numpy as np
import pytest
from ase import Atoms, units
from ase.build import bulk, molecule
from ase.calculators.fd import calculate_numerical_forces

from nnp_uq.calculators import PySCFCalculator
from nnp_uq.errors import InputError, ReferenceFailed


def hydrogen():
    return Atoms("H2", [(0, 0, 0), (0, 0, 1.4 * units.Bohr)])


def test_hartree_fock_hydrogen_has_the_textbook_energy():
    # Szabo and Ostlund, STO-3G at 1.4 bohr.
    energy = PySCFCalculator("hf", "sto-3g", density_fit=False).get_potential_energy(hydrogen())
    assert energy / units.Hartree == pytest.approx(-1.1167, abs=1e-4)


@pytest.mark.parametrize("settings", [{}, {"charge": 1, "spin": 1}, {"dispersion": "d3bj"}])
def test_forces_are_the_energys_gradient_even_on_a_coarse_grid(settings):
    atoms = molecule("H2O")
    atoms.rattle(0.05, seed=1)
    atoms.calc = PySCFCalculator(basis="sto-3g", grid_level=0, conv_tol=1e-11, **settings)
    forces = atoms.get_forces()
    np.testing.assert_allclose(forces[1:2], calculate_numerical_forces(atoms, 1e-3, [1]), atol=5e-4)
    np.testing.assert_allclose(forces.sum(0), 0, atol=1e-6)


def test_dispersion_binds():
    plain, corrected = (
        PySCFCalculator(basis="sto-3g", dispersion=name).get_potential_energy(hydrogen())
        for name in (None, "d3bj")
    )
    assert -0.02 < corrected - plain < -1e-4


def test_the_density_is_reused_for_a_nearby_geometry():
    atoms = molecule("H2O")
    atoms.calc = PySCFCalculator(basis="sto-3g", grid_level=1)
    atoms.get_forces()
    cold = atoms.calc.results["scf_cycles"]
    atoms.rattle(1e-4, seed=0)
    atoms.get_forces()
    assert atoms.calc.results["scf_cycles"] < cold


def test_a_change_of_charge_is_never_served_from_the_cache():
    atoms, calculator = hydrogen(), PySCFCalculator(basis="sto-3g")
    neutral = calculator.get_potential_energy(atoms)
    atoms.info.update(charge=1, spin=1)
    assert calculator.get_potential_energy(atoms) > neutral + 10
    calculator.set(charge=0, spin=0)
    assert calculator.get_potential_energy(atoms) == pytest.approx(neutral)


def test_core_potentials_come_with_their_basis():
    atoms = Atoms("HI", [(0, 0, 0), (0, 0, 1.61)])
    energy = PySCFCalculator(grid_level=0).get_potential_energy(atoms) / units.Hartree
    assert energy == pytest.approx(-298.2, abs=0.5)  # With all 54 electrons it lies near −7,000.


def test_an_unconverged_scf_gives_no_result():
    calculator = PySCFCalculator(basis="sto-3g", max_cycle=1)
    with pytest.raises(ReferenceFailed, match="did not converge"):
        calculator.get_forces(molecule("H2O"))
    assert not calculator.results


@pytest.mark.parametrize(
    ("atoms", "settings", "message"),
    [
        (bulk("Si"), {}, "periodic"),
        (molecule("OH"), {}, "charge 0 and spin 0 do not fit"),
        (molecule("O2"), {}, "suggest a spin of 2"),
        (hydrogen(), {"spin": 4}, "do not fit"),
        (hydrogen(), {"xc": "pbee"}, "no functional"),
        (hydrogen(), {"basis": "def2-svq"}, "basis"),
        (hydrogen(), {"dispersion": "d9"}, "unknown dispersion"),
        (hydrogen(), {"chrage": 1}, "unknown setting 'chrage'"),
        (Atoms("H2"), {}, "coincide"),
    ],
)
def test_bad_input_is_refused(atoms, settings, message):
    with pytest.raises(InputError, match=message):
        PySCFCalculator(**settings).get_forces(atoms)
