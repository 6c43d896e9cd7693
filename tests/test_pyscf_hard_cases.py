"""Periodic cells, breaking bonds and SCFs that fail."""

import ase.db
import ase.io
import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk, molecule
from ase.calculators.fd import calculate_numerical_forces

import nnp_uq
from nnp_uq.calculators import AdaptiveCalculator, NNPCalculator, PySCFCalculator
from nnp_uq.errors import InputError

SMALL_CELL = {"xc": "lda", "basis": "gth-szv", "ke_cutoff": 30}


def hydrogen(length):
    return Atoms("H2", [(0, 0, 0), (0, 0, length)])


def hydrogen_crystal():
    cell = [(2.8, 0, 0), (0.2, 3.0, 0), (0, 0.1, 3.1)]
    return Atoms("H2", [(0, 0, 0), (0.6, 0.4, 0.3)], cell=cell, pbc=True)


@pytest.mark.slow
def test_periodic_forces_and_stress_are_the_free_energys_gradients():
    atoms, step = hydrogen_crystal(), 1e-3
    calculator = PySCFCalculator(**SMALL_CELL | {"xc": "pbe"}, kpts=(2, 1, 1), smearing=2.0)
    forces, stress = calculator.get_forces(atoms), calculator.get_stress(atoms)
    assert calculator.results["energy"] - calculator.results["free_energy"] > 0.01
    random = np.random.default_rng(0)
    move, strain = random.normal(size=(2, 3)), random.normal(0, 0.3, (3, 3))

    def slope(move, strain):
        energies = []
        for size in (step, -step):
            changed = atoms.copy()
            changed.positions += size * move
            changed.set_cell(atoms.cell @ (np.eye(3) + size * strain), scale_atoms=True)
            energies.append(calculator.get_property("free_energy", changed))
        return (energies[0] - energies[1]) / (2 * step)

    assert slope(move, 0) == pytest.approx(-np.sum(forces * move), rel=1e-3)
    full = stress[[[0, 5, 4], [5, 1, 3], [4, 3, 2]]]
    assert slope(0, strain) == pytest.approx(atoms.get_volume() * np.sum(full * strain), rel=1e-3)


def test_a_small_cell_runs_through_the_hand_off(tmp_path):
    atoms, reference = hydrogen_crystal(), PySCFCalculator(**SMALL_CELL)
    rattled = [atoms.copy() for _ in range(2)]
    for seed, each in enumerate(rattled):
        each.rattle(0.05, seed=seed)
    ase.io.write(tmp_path / "cells.xyz", rattled)
    nnp_uq.label(tmp_path / "cells.xyz", tmp_path / "first.db", reference)
    nnp_uq.train(tmp_path / "first.db", tmp_path / "first.nnp", steps=20, batch_atoms=4, held_out=0)
    options = {"labels": tmp_path / "labels.db", "learning": {"batch_atoms": 4, "steps": 800}}
    atoms.calc = AdaptiveCalculator(tmp_path / "first.nnp", reference, **options)
    stress = atoms.get_stress()
    (row,) = ase.db.connect(tmp_path / "labels.db").select()
    np.testing.assert_array_equal(row.stress, stress)
    learned = NNPCalculator(atoms.calc.output)
    # So coarse a grid leaves a net force, which no potential can have.
    np.testing.assert_allclose(learned.get_forces(atoms), row.forces - row.forces.mean(0), atol=0.1)


@pytest.mark.parametrize(
    ("atoms", "settings", "message"),
    [
        (bulk("Si") * 8, {"basis": "gth-dzvp"}, "too large for PySCF"),
        (bulk("Si"), {"basis": "gth-szv", "xc": "b3lyp"}, "LDA or GGA"),
        (bulk("Al"), {"basis": "gth-szv"}, "a metal needs smearing"),
        (hydrogen(0.7), {"kpts": (2, 2, 2)}, "for periodic cells"),
    ],
)
def test_cells_that_cannot_be_treated_are_refused(atoms, settings, message):
    with pytest.raises(InputError, match=message):
        PySCFCalculator(**settings).get_forces(atoms)


def test_broken_symmetry_dissociates_into_two_atoms(caplog):
    level = {"basis": "6-31g", "grid_level": 1}
    atom = PySCFCalculator(spin=1, **level).get_potential_energy(Atoms("H"))
    broken, restricted = PySCFCalculator(broken_symmetry=True, **level), PySCFCalculator(**level)
    bound = restricted.get_potential_energy(hydrogen(0.74))
    assert broken.get_potential_energy(hydrogen(0.74)) == pytest.approx(bound, abs=1e-5)
    assert broken.get_potential_energy(hydrogen(5.0)) == pytest.approx(2 * atom, abs=5e-3)
    assert broken.results["s_squared"] == pytest.approx(1, abs=0.01) and "bond" not in caplog.text
    assert restricted.get_potential_energy(hydrogen(5.0)) == pytest.approx(2 * atom, abs=5e-3)
    assert "follow the lower solution" in caplog.text


def test_a_breaking_bond_has_the_lower_solution_by_default():
    calculator = PySCFCalculator(grid_level=1)
    assert calculator.get_forces(hydrogen(2.5))[0, 2] == pytest.approx(0.21, abs=0.01)
    calculator.get_forces(hydrogen(2.4))  # It starts from two spin densities.
    assert calculator.results["s_squared"] > 0.8


def test_a_bond_among_lone_pairs_breaks_into_radicals():
    level = {"xc": "b3lyp", "basis": "6-31g", "grid_level": 1}
    radicals = sum(PySCFCalculator(spin=1, **level).get_potential_energy(Atoms(s)) for s in "FF")
    apart = PySCFCalculator(**level).get_potential_energy(Atoms("F2", [(0, 0, 0), (0, 0, 2.8)]))
    assert apart == pytest.approx(radicals, abs=0.1)


def test_a_spacing_gives_each_cell_its_mesh_at_one_level():
    calculator = PySCFCalculator(**SMALL_CELL | {"ke_cutoff": 15}, kspacing=1.6)
    small = Atoms("H2", [(0, 0, 0), (0.75, 0, 0)], cell=[2.2, 4, 4], pbc=True)
    by_hand = PySCFCalculator(**SMALL_CELL | {"ke_cutoff": 15}, kpts=(2, 1, 1))
    energy = by_hand.get_potential_energy(small)
    assert calculator.get_potential_energy(small) == pytest.approx(energy, abs=1e-6)
    assert calculator.level(small) == calculator.level(small * 2)
    assert PySCFCalculator("blyp", "gth-szv").level(small)["pseudo"] == "gth-blyp"


@pytest.mark.parametrize("settings", [{"broken_symmetry": True}, {"smearing": 0.5}])
def test_forces_on_a_breaking_bond_are_the_gradient(settings):
    atoms = hydrogen(2.0)
    atoms.calc = PySCFCalculator(basis="sto-3g", grid_level=0, conv_tol=1e-11, **settings)
    forces = atoms.get_forces()[1, 2]
    numerical = calculate_numerical_forces(atoms, 1e-3, [1], [2], force_consistent=True)
    assert forces == pytest.approx(numerical.item(), abs=5e-4)


@pytest.mark.slow
def test_a_homolysis_runs_through_the_hand_off(tmp_path):
    atoms = hydrogen(0.74)
    atoms.set_velocities([(0, 0, -2.6), (0, 0, 2.6)])
    atoms.write(tmp_path / "start.xyz")
    level = {"basis": "sto-3g", "grid_level": 0, "broken_symmetry": True}
    summary = nnp_uq.run_md(
        tmp_path / "run",
        structure=tmp_path / "start.xyz",
        reference={"calculator": "nnp_uq.calculators.PySCFCalculator", "arguments": level},
        **{"integrator": "nve", "steps": 100, "timestep": 0.1, "temperature": 0},
        **{"max_temperature": 1e6, "max_handoff_share": 1, "learning": {"steps": 150}},
    )
    frames, pyscf = ase.io.read(tmp_path / "run/trajectory.xyz", ":"), PySCFCalculator(**level)
    assert summary.status == "finished" and 0 < summary.handoffs < 75
    assert frames[-1].get_distance(0, 1) > 2.5
    for frame in frames[::2]:
        np.testing.assert_allclose(frame.get_forces(), pyscf.get_forces(frame), atol=0.5)
    rows = list(ase.db.connect(tmp_path / "run/labels.db").select())
    assert rows[0].s_squared < 0.01 and rows[-1].s_squared > 0.9 and rows[0].gap > rows[-1].gap


def test_a_failed_scf_is_retried_at_the_same_level(caplog):
    level = {"basis": "sto-3g", "grid_level": 0}
    retried = PySCFCalculator(max_cycle=4, **level).get_forces(molecule("H2O"))
    assert "trying" in caplog.text
    expected = PySCFCalculator(**level).get_forces(molecule("H2O"))
    np.testing.assert_allclose(retried, expected, atol=2e-3)
