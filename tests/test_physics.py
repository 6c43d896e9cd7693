"""The suite that every back end must pass."""

import numpy as np
import pytest
import torch
from ase import Atoms, units
from ase.calculators.fd import calculate_numerical_forces, calculate_numerical_stress
from ase.md.verlet import VelocityVerlet
from ase.stress import voigt_6_to_full_3x3_stress
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from nnp_uq.backends.evaluator import Evaluator
from nnp_uq.calculators import NNPCalculator
from nnp_uq.data.frames import Frame
from nnp_uq.model.file import load_model
from nnp_uq.model.sphere import Harmonics
from tests.systems import cluster, crystal, skewed_cell, slab

SYSTEMS = [cluster, crystal, slab, skewed_cell]
PER_ATOM = ("nu", "alpha", "beta", "epistemic", "aleatoric", "force_error_bound")
seeds = st.integers(0, 10_000)


class Backend:
    def __init__(self, model_file, name, dtype, device="cpu"):
        self.options, self.file = (name, device, dtype), model_file
        self.calculator = NNPCalculator(model_file, backend=name, dtype=dtype, device=device)
        exact = dtype == "float64"
        self.tolerance = 1e-9 if exact else 1e-4
        if self.calculator.model.has_charges:  # The mesh does not turn or move with the atoms.
            self.tolerance = 1e-7 if exact else 1e-4
        self.relative = 1e-6 if exact else 2e-2
        self.step, self.slope_tolerance = (1e-5, 1e-6) if exact else (4e-3, 3e-3)

    def __call__(self, atoms):
        self.calculator.get_forces(atoms)
        return dict(self.calculator.results)

    def assert_same(self, ours, theirs, turn=None, order=slice(None)):
        turn = np.eye(3) if turn is None else turn
        close = {"atol": self.tolerance, "rtol": 0}
        np.testing.assert_allclose(ours["energies"][order], theirs["energies"], **close)
        np.testing.assert_allclose(ours["forces"][order] @ turn.T, theirs["forces"], **close)
        for name in PER_ATOM:
            np.testing.assert_allclose(ours[name][order], theirs[name], rtol=self.relative)
        if "stress" in ours:
            old, new = (voigt_6_to_full_3x3_stress(r["stress"]) for r in (ours, theirs))
            np.testing.assert_allclose(turn @ old @ turn.T, new, **close)


@pytest.fixture(
    scope="module",
    params=[
        ("model", "eager", "float64"),
        ("model", "eager", "float32"),
        pytest.param(("model", "compiled", "float32"), marks=pytest.mark.slow),
        ("model", "native", "float32"),
        pytest.param(("charged_model", "eager", "float64"), marks=pytest.mark.slow),
        pytest.param(("charged_model", "compiled", "float32"), marks=pytest.mark.slow),
        ("charged_model", "native", "float32"),
    ]
    + [(m, "compiled", "float32", "cuda") for m in ("model", "charged_model")]
    * torch.cuda.is_available(),
    ids="-".join,
)
def backend(request):
    model, *options = request.param
    return Backend(request.getfixturevalue(f"{model}_file"), *options)


def check_symmetry(backend, system, seed, mirror):
    random = np.random.default_rng(seed)
    atoms = system(seed)
    turn = Rotation.random(rng=random).as_matrix() * mirror
    order = random.permutation(len(atoms))
    moved = atoms[order]
    moved.positions = moved.positions @ turn.T + random.normal(0, 5, 3)
    moved.cell = atoms.cell.array @ turn.T
    backend.assert_same(backend(atoms), backend(moved), turn, order)


@given(system=st.sampled_from(SYSTEMS), seed=seeds, mirror=st.sampled_from([1, -1]))
def test_rotation_reflection_translation_and_permutation(backend, system, seed, mirror):
    check_symmetry(backend, system, seed, mirror)


def test_the_suite_rejects_a_model_that_is_not_equivariant(model_file, monkeypatch):
    forward = Harmonics.forward
    monkeypatch.setattr(Harmonics, "forward", lambda self, unit: forward(self, unit + 0.05))
    with pytest.raises(AssertionError):
        check_symmetry(Backend(model_file, "eager", "float32"), cluster, 0, 1)


@pytest.mark.parametrize("system", SYSTEMS)
def test_forces_and_stress_are_gradients_of_the_energy(backend, system):
    atoms = system(3)
    atoms.calc = backend.calculator
    forces = atoms.get_forces()
    assert np.abs(forces).max() > 0.1
    slopes = calculate_numerical_forces(atoms, backend.step)
    np.testing.assert_allclose(forces, slopes, atol=backend.slope_tolerance)
    if atoms.pbc.any():
        slopes = calculate_numerical_stress(atoms, backend.step / 4)
        np.testing.assert_allclose(atoms.get_stress(), slopes, atol=backend.slope_tolerance / 10)


def test_nothing_jumps_as_a_neighbour_crosses_the_cutoff(backend):
    def with_third_atom_at(distance):
        return backend(Atoms("CuAuCu", [(0, 0, 0), (-2.5, 0, 0), (distance, 0, 0)]))

    outside = with_third_atom_at(5 + 1e-6)
    backend.assert_same(with_third_atom_at(5 - 1e-6), outside)
    assert abs(with_third_atom_at(4.0)["energy"] - outside["energy"]) > 1e-4


@given(system=st.sampled_from([crystal, slab, skewed_cell]), seed=seeds)
def test_wrapping_positions_changes_nothing(backend, system, seed):
    atoms = system(seed)
    images = np.random.default_rng(seed).integers(-3, 4, (len(atoms), 3)) * atoms.pbc
    unwrapped = atoms.copy()
    unwrapped.positions += images @ atoms.cell.array
    backend.assert_same(backend(atoms), backend(unwrapped))


def test_a_lone_atom_has_its_offset_no_force_and_no_trust(backend, model_file):
    lone = backend(Atoms("Au"))
    assert lone["energy"] == pytest.approx(load_model(model_file).offsets.energies[79], abs=1e-9)
    assert not lone["forces"].any()
    assert np.inf > lone["epistemic"][0] > 10 * backend(cluster())["epistemic"].max()


def test_energy_is_extensive(backend):
    atoms = skewed_cell()
    one, twelve = backend(atoms), backend(atoms * (2, 2, 3))
    backend.assert_same(one, twelve, order=np.tile([0, 1], 12))


def test_distant_fragments_do_not_interact(backend):
    left, right = cluster(1), cluster(2)
    right.translate((1e5 if backend.calculator.model.has_charges else 30, 0, 0))
    backend.assert_same(backend(left + right), backend(left), order=slice(len(left)))


def test_structures_of_a_batch_do_not_leak(backend):
    structures = [cluster(), Atoms("Cu"), skewed_cell(), slab(), crystal()]
    evaluator = Evaluator(load_model(backend.file), *backend.options)
    together = evaluator.predict_frames([Frame(atoms) for atoms in structures])
    for atoms, prediction in zip(structures, together, strict=True):
        backend.assert_same(backend(atoms), prediction.results())


def test_agrees_with_double_precision_autograd(backend):
    exact = Backend(backend.file, "eager", "float64")
    for system in SYSTEMS:
        backend.assert_same(exact(system()), backend(system()))


def test_a_collision_meets_a_finite_repulsive_wall(backend):
    energies = []
    for distance in np.linspace(1.4, 0.3, 12):
        atoms = cluster()
        atoms.set_distance(0, 1, distance, fix=0)
        results = backend(atoms)
        endless = {name for name, values in results.items() if not np.isfinite(values).all()}
        assert endless - {"dipole_uncertainty"} == {"energy_uncertainty"}
        energies.append(results["energy"])
    assert (np.diff(energies) > 0).all()


def test_energy_does_not_drift_in_nve(backend):
    atoms = cluster()
    atoms.calc = backend.calculator
    dynamics, totals, kinetic = VelocityVerlet(atoms, 2 * units.fs), [], []
    for _ in range(300):
        dynamics.step()
        totals.append(atoms.get_total_energy())
        kinetic.append(atoms.get_kinetic_energy())
    assert np.ptp(kinetic) > 0.3
    assert np.ptp(totals) < 0.01 * np.ptp(kinetic)
    assert abs(np.mean(totals[:100]) - np.mean(totals[-100:])) < 0.002 * np.ptp(kinetic)
