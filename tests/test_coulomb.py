"""The Coulomb term by itself, against closed forms and sums over images."""

from dataclasses import replace

import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import erf

from nnp_uq.backends.coulomb.evaluator import CoulombEvaluator
from nnp_uq.backends.coulomb.field import Field
from nnp_uq.backends.coulomb.field_kernels import COULOMB
from nnp_uq.backends.coulomb.mesh import Box, Mesh
from nnp_uq.backends.inference import ENERGY, FORCES, VIRIAL
from nnp_uq.data.pairs import find_pairs
from nnp_uq.model.coulomb import Coulomb
from nnp_uq.training.charges.kinds import kinds_of

CELL = np.array([[6.0, 0.4, 0.3], [1.5, 5.5, -0.6], [-0.8, 1.1, 7.0]])
SELF = COULOMB / (2 * np.sqrt(np.pi))


def solved(positions, charges, periodic, dtype="float64", **options):
    table = np.zeros((len(charges), VIRIAL.stop))
    potentials = Field(dtype).potentials(positions, charges, periodic, table, **options)
    table[:, ENERGY] = charges * potentials / 2
    return table


def scattered(seed, count=8):
    random = np.random.default_rng(seed)
    charges = random.normal(0, 1, count)
    return random.random((count, 3)) @ CELL, charges - charges.mean()


@pytest.mark.parametrize(("dtype", "error"), [("float64", 1e-9), ("float32", 2e-5)])
def test_rock_salt_has_madelungs_energy(dtype, error):
    salt = bulk("NaCl", "rocksalt", a=24.0)  # So wide that the Gaussians are points.
    salt.translate((0.13, 0.27, 0.31))
    energy = solved(salt.positions, np.array([1.0, -1]), salt.cell.array, dtype)[:, ENERGY].sum()
    assert energy - 2 * SELF == pytest.approx(-1.747564594633 * COULOMB / 12, abs=10 * error)


def test_an_ion_in_a_cube_has_the_energy_of_wigners_lattice():
    energy = solved(np.zeros((1, 3)), np.ones(1), 20 * np.eye(3))[0, ENERGY]
    overlap = 2 * np.pi * COULOMB / 20**3  # of a Gaussian with the background
    assert energy - SELF - overlap == pytest.approx(-2.837297479 * COULOMB / 40, abs=1e-7)


@pytest.mark.parametrize(("axes", "images"), [(1, 2000), (2, 60)])
def test_a_wire_and_a_slab_are_the_sums_over_their_images(axes, images):
    positions, charges = scattered(1)

    def by_images(most):
        whole = np.indices([2 * most + 1] * axes).reshape(axes, -1).T - most
        vectors = positions[:, None, None] - positions[:, None] + whole @ CELL[:axes]
        lengths = np.linalg.norm(vectors, axis=-1) + 1e-12
        return COULOMB / 2 * charges @ (erf(lengths / 2) / lengths).sum(-1) @ charges

    # What the farther images add falls as a power of the distance.
    near, far = (images + 0.5) ** (axes - 3), (2 * images + 0.5) ** (axes - 3)
    truth = (by_images(2 * images) * near - by_images(images) * far) / (near - far)
    assert solved(positions, charges, CELL[:axes])[:, ENERGY].sum() == pytest.approx(
        truth, abs=1e-5
    )


def test_a_clusters_mesh_gives_the_sum_over_its_pairs():
    positions, charges = scattered(2, 30)
    charges += 0.1
    exact, table = solved(positions, charges, CELL[:0]), np.zeros((30, VIRIAL.stop))
    mesh = Mesh(Box.around(positions, CELL[:0]), 0.8)
    table[:, ENERGY] = charges / 2 * mesh.potentials(positions, charges, slice(None), table, True)
    np.testing.assert_allclose(table, exact, atol=1e-3)


def random_term(seed):
    blank = Coulomb.uncharged(5.0, kinds_of([1, 8, 11]))
    weights = np.random.default_rng(seed).normal(0, 0.2, len(blank.weights))
    term = blank.with_weights(weights)
    by_distance = term.by_distance - term.by_distance.swapaxes(0, 1)
    return replace(term, by_distance=by_distance, is_determined=True)


def table_of(term, atoms, charge, dtype="float64"):
    pairs = find_pairs(atoms, term.cutoff).charged(charge)
    return CoulombEvaluator(term, dtype).table(pairs, [atoms], shares_virial=True)[:2]


@pytest.mark.parametrize("axes", range(4))
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_forces_and_virial_are_the_energys_slopes_with_moving_charges(axes, dtype):
    random, term = np.random.default_rng(axes), random_term(axes)
    atoms = Atoms("H4O2Na2", scattered(3)[0], cell=CELL, pbc=np.arange(3) < axes)
    table, charges = table_of(term, atoms, -1, dtype)
    assert charges.sum() == pytest.approx(-1) and np.ptp(charges[:4]) > 0.05

    def slope(moves, strain):
        energies = []
        for step in (1e-5, -1e-5):
            moved = atoms.copy()
            moved.set_cell(CELL @ (np.eye(3) + step * strain), scale_atoms=True)
            moved.positions += step * moves
            energies.append(table_of(term, moved, -1, dtype)[0][:, ENERGY].sum())
        return (energies[0] - energies[1]) / 2e-5

    moves, strain = random.normal(size=(8, 3)), random.normal(size=(3, 3))
    assert slope(moves, 0) == pytest.approx(-(table[:, FORCES] * moves).sum(), abs=1e-6)
    virial = table[:, VIRIAL].sum(0) @ (strain + strain.T).ravel()
    assert slope(0, strain + strain.T) == pytest.approx(
        virial, rel=1e-6 if dtype == "float64" else 2e-4
    )


@given(seed=st.integers(0, 1000))
def test_the_mesh_errs_far_less_than_a_model(seed):
    positions, charges = scattered(seed)
    coarse = solved(positions, charges, CELL, "float32")
    exact = solved(positions + 0.37, charges, CELL, shares_virial=True)
    np.testing.assert_allclose(coarse[:, : FORCES.stop], exact[:, : FORCES.stop], atol=3e-4)
    np.testing.assert_allclose(coarse[:, VIRIAL].sum(0), exact[:, VIRIAL].sum(0), atol=3e-3)


def test_without_ions_every_molecule_stays_neutral():
    term = replace(random_term(0), ions=np.zeros(119))
    water = Atoms("OH2", [(0, 0, 0), (1, 0, 0), (0, 1, 0)])
    base = Atoms("NaOH", [(20, 0, 0), (22, 0, 0), (22, 1, 0)])
    charges = table_of(term, water + base, 0)[1]
    np.testing.assert_allclose(charges[:3], table_of(term, water, 0)[1])
    assert abs(charges[:3].sum()) < 1e-12 < 0.05 < abs(charges[0])
