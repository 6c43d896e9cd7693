"""Settings with which PySCF, left to itself, computes something else than was meant."""

import numpy as np
import pytest
from ase import Atoms, units
from ase.build import bulk, molecule
from ase.calculators.fd import calculate_numerical_forces
from pyscf import dft, gto

from nnp_uq.calculators import PySCFCalculator
from nnp_uq.errors import InputError
from nnp_uq.reference.asking import ask
from nnp_uq.reference.dft.scf import Solver
from nnp_uq.reference.dft.settings import PySCFSettings
from nnp_uq.reference.dft.systems import build_system

CHEAP = {"basis": "sto-3g", "grid_level": 0, "conv_tol": 1e-11}


def dimer(symbols, length):
    return Atoms(symbols, [(0, 0, 0), (0, 0, length)])


def plain_pyscf(atoms, xc, basis, ecp=None, disp=None):
    atom = list(zip(atoms.symbols, atoms.positions / units.Bohr, strict=True))
    method = dft.RKS(gto.M(atom=atom, unit="Bohr", basis=basis, ecp=ecp, verbose=0), xc=xc)
    method.disp, method.grids.level = disp, 0
    return method.kernel() * units.Hartree


@pytest.mark.parametrize(
    ("symbols", "basis", "electrons"),
    [
        ("OH2", "ccecp-cc-pvdz", 8),
        ("OH2", "ccECP_aug-cc-pVTZ", 8),
        ("OH2", "bfd-vdz", 8),
        ("OH2", {"O": "ccecp-cc-pvdz", "default": "sto-3g"}, 8),
        ("OH2", "def2-mtzvp", 10),
        ("Cl2", "ccecp-he-cc-pvdz", 30),
        ("ClH", "qavg-vszps", 8),
        ("IH", "def2-mtzvp", 26),
        ("IH", "def2-mtzvpp", 26),
        ("IH", "unc-def2-svp", 26),
        ("IH", "def2-svp", 26),
        ("IH", "sto-3g", 54),
        ("Ag2", "aug-cc-pvdz-pp", 38),
        ("Cu2", "cc-pwcvdz-pp", 38),
    ],
)
def test_a_valence_basis_gets_its_valence_electrons(symbols, basis, electrons):
    atoms = Atoms(symbols)
    atoms.positions[:, 2] = 1.5 * np.arange(len(atoms))
    assert build_system(PySCFSettings(basis=basis), atoms).nelectron == electrons


def test_a_core_potential_that_is_found_gives_the_energy_of_one_that_is_named():
    atoms, basis = molecule("H2O"), "ccecp-cc-pvdz"
    energy = PySCFCalculator(basis=basis, grid_level=0).get_potential_energy(atoms)
    assert energy == pytest.approx(plain_pyscf(atoms, "pbe", basis, "ccecp"), abs=0.01)


@pytest.mark.parametrize(
    ("atoms", "settings", "message"),
    [
        (dimer("Cu2", 2.2), {"basis": "cc-pvdz-pp-nr"}, "core electrons of Cu"),
        (dimer("HI", 1.6), {"basis": "def2-svp", "ecp": None}, "core electrons of I"),
        (dimer("Ce2", 3.0), {"basis": "def2-mtzvp"}, "core electrons of Ce"),
        *(
            (dimer("H2", 0.7), {"xc": xc}, "fitted with a dispersion")
            for xc in ("wb97xd", "wB97XD3", "hyb_gga_xc_wb97x_d", "b97-d", "B97D", "otpss_d")
        ),
        (dimer("H2", 0.7), {"xc": "wb97x-d"}, "lacks the corrections"),
        (dimer("H2", 0.7), {"xc": "m06-2x", "dispersion": "d3bj"}, "cannot be used with"),
    ],
)
def test_a_method_that_would_lack_a_part_is_refused(atoms, settings, message):
    with pytest.raises(InputError, match=message):
        PySCFCalculator(**settings).get_forces(atoms)


@pytest.mark.parametrize(
    ("settings", "meant"),
    [
        ({"xc": "LDA"}, {"xc": "slater,vwn5"}),
        ({"xc": "lda,"}, {"xc": "slater"}),
        ({"xc": "b973c"}, {"xc": "b97-3c"}),
        ({"xc": "b97-3c"}, {"xc": "b97-3c"}),
        ({"xc": "b97-d", "dispersion": "d3bj"}, {"xc": "b97-d", "disp": "d3bj"}),
        ({"dispersion": "D3BJatm"}, {"xc": "pbe", "disp": "d3bjatm"}),
    ],
)
def test_a_name_gives_the_whole_method(settings, meant):
    atoms = Atoms("H4", [(0, 0, 0), (0, 0, 0.75), (2.5, 0, 0), (2.5, 0.75, 0)])
    energy = PySCFCalculator(**CHEAP, **settings, density_fit=False).get_potential_energy(atoms)
    assert energy == pytest.approx(plain_pyscf(atoms, basis="sto-3g", **meant), abs=1e-6)


def test_a_hybrid_runs_where_the_auxiliary_basis_lacks_an_element():
    atoms = dimer("LiH", 1.6)
    energy = PySCFCalculator("pbe0", "cc-pvdz", grid_level=0).get_potential_energy(atoms)
    assert energy == pytest.approx(plain_pyscf(atoms, "pbe0", "cc-pvdz"), abs=2e-3)


@pytest.mark.parametrize(
    "settings",
    [
        {"dispersion": "d3bj"},
        {"smearing": 1.5},
        {"smearing": 1.5, "dispersion": "d3bj"},
        {"smearing": 1.5, "dispersion": "d4", "charge": 1, "spin": 1},
        {"smearing": 1.5, "xc": "b97-3c"},
    ],
    ids=str,
)
def test_forces_are_the_free_energys_gradient_with_dispersion_and_smearing(settings):
    atoms = Atoms("H4", [(0, 0, 0), (0, 0, 1.3), (2.6, 0, 0.2), (2.6, 0.9, 0.2)])
    atoms.calc = PySCFCalculator(**CHEAP, **settings)
    force = atoms.get_forces()[2, 0]
    numerical = calculate_numerical_forces(atoms, 1e-3, [2], [0], force_consistent=True)
    assert force == pytest.approx(numerical.item(), abs=2e-5)  # Dispersion's share is over 5e-4.


@pytest.mark.parametrize(
    ("kpts", "spin"), [((1, 1, 1), 0), ((3, 1, 1), 0), ((2, 1, 1), 0), ((1, 1, 1), 1)]
)
def test_a_smeared_cell_keeps_its_electrons(kpts, spin):
    settings = PySCFSettings(basis="gth-szv", ke_cutoff=8, smearing=0.5, kpts=kpts, spin=spin)
    cell = build_system(settings, bulk("Al"))
    method = Solver(settings, cell, spin).solve(None)
    density = np.reshape(method.make_rdm1(), (-1, kpts[0], cell.nao, cell.nao))
    electrons = np.einsum("skij,kji->", density, method.get_ovlp()).real / kpts[0]
    assert electrons == pytest.approx(3, abs=1e-6)


def test_the_stress_of_an_odd_number_of_electrons_is_the_free_energys_gradient():
    calculator = PySCFCalculator("lda", "gth-szv", ke_cutoff=25, smearing=1.0)
    atoms = Atoms("H3", [(0, 0, 0), (0.9, 0.2, 0), (1.7, 1.0, 0.8)], cell=[3, 3.1, 3.2], pbc=True)
    pressure, energies = calculator.get_stress(atoms)[:3].sum(), []
    for strain in (1e-3, -1e-3):
        strained = atoms.copy()
        strained.set_cell(atoms.cell * (1 + strain), scale_atoms=True)
        energies.append(calculator.get_property("free_energy", strained))
    slope = (energies[0] - energies[1]) / 2e-3
    assert slope == pytest.approx(pressure * atoms.get_volume(), rel=1e-3)


def test_an_answer_has_the_dipole_and_the_charges():
    calculator, atoms = PySCFCalculator("hf", "sto-3g", grid_level=0), molecule("H2O")
    water = ask(calculator, atoms).frame
    # Szabo and Ostlund give 0.679 atomic units, at a geometry a little different.
    np.testing.assert_allclose(water.dipole, [0, 0, -0.679 * units.Bohr], atol=0.01)
    assert water.charges[0] < -0.3 and water.charges.sum() == pytest.approx(0, abs=1e-8)
    ion = dimer("H2", 1.0)
    ion.info.update(charge=1, spin=1)
    frame = ask(calculator, ion).frame
    np.testing.assert_allclose([*frame.charges, frame.dipole[2]], 0.5, atol=1e-6)


def test_a_geometry_that_is_asked_about_again_is_solved_from_a_fresh_guess():
    calculator, cycles = PySCFCalculator(**CHEAP), []
    for _ in range(2):
        ask(calculator, molecule("H2O"))
        cycles.append(calculator.results["scf_cycles"])
    assert cycles[0] == cycles[1] > 3
