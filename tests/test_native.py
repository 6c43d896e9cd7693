"""What is particular to the kernels. They also pass all of test_physics.py."""

import copy
import multiprocessing
import pickle
from dataclasses import replace

import numpy as np
import pytest
import torch
from ase import Atoms
from ase.build import bulk
from hypothesis import given
from hypothesis import strategies as st

from nnp_uq import allocation
from nnp_uq.backends import compiling
from nnp_uq.backends.evaluator import Evaluator
from nnp_uq.backends.kernels import NATIVE
from nnp_uq.backends.native import links, sweeps
from nnp_uq.backends.native.backend import Native
from nnp_uq.backends.native.skin import SkinList
from nnp_uq.calculators import NNPCalculator
from nnp_uq.data.graph import build_graph
from nnp_uq.data.pairs import find_pairs
from nnp_uq.errors import InputError
from nnp_uq.model.architecture import PRESETS, Architecture
from nnp_uq.model.file import load_model
from nnp_uq.model.potential import Potential
from tests.systems import TINY, alloy, cluster, crystal, skewed_cell, slab

ODD_SHAPES = [
    Architecture(**TINY),
    Architecture(channels=20, hidden=24, degrees=(1,)),
    Architecture(degrees=(2, 3, 3, 1), message_degree=3, radial_basis=12),
    Architecture(degrees=(3, 3), message_degree=0, cutoff=6),
]


@pytest.fixture(autouse=True, scope="module")
def kernels():
    compiling.build(NATIVE)


def large_crystal():
    return alloy(bulk("Cu", a=3.75, cubic=True) * 4, 0, 0.08)


@pytest.mark.parametrize("shape", [*PRESETS.values(), *ODD_SHAPES])
def test_every_architecture_agrees_with_autograd(shape):
    potential = Potential(shape, [1, 29, 79], seed=1, dtype=torch.float64)
    potential.network.binding[[1, 29, 79]] = torch.tensor([1.0, 2.0, 3.0]).double()
    collision = Atoms("HCuAuH", [(0, 0, 0), (1, 0, 0), (0, 3.5, 0), (0, 3.5, 2.9)])
    structures = [find_pairs(a, shape.cutoff) for a in (cluster(), skewed_cell(), collision)]
    response, _ = potential(build_graph(structures))
    table, features = map(torch.tensor, *Native([potential]).observe(structures))
    close = {"atol": 1e-4, "rtol": 1e-5, "check_dtype": False}
    assert response.forces[:13].abs().max() > 0.01
    torch.testing.assert_close(table[:, 0], response.energies, **close)
    torch.testing.assert_close(table[:, 1:4], response.forces, **close)
    torch.testing.assert_close(table[:, 4:13], response.virials.flatten(1), **close)
    torch.testing.assert_close(features, response.features, **close)


def test_new_weights_count_at_once(model_file):
    model = load_model(model_file)
    evaluator = Evaluator(model, "native")
    before = evaluator.predict(cluster()).forces
    model = load_model(model_file)
    model.members[0].network.radial.mix.data *= 1.1
    evaluator.use(model)
    expected = Evaluator(model, "eager").predict(cluster()).forces
    np.testing.assert_allclose(evaluator.predict(cluster()).forces, expected, atol=1e-4)
    assert np.abs(expected - before).max() > 0.01


def test_an_ensemble_agrees_with_autograd(model_file):
    model, other = load_model(model_file), load_model(model_file)
    other.members[0].network.readout.data *= 1.1
    model = replace(model, members=model.members + other.members)
    native, eager = (Evaluator(model, name).predict(slab()) for name in ("native", "eager"))
    np.testing.assert_allclose(native.forces, eager.forces, atol=1e-4)
    np.testing.assert_allclose(native.epistemic, eager.epistemic, rtol=1e-2)


def test_a_weight_that_is_not_a_number_spoils_the_result(model_file):
    model = load_model(model_file)
    model.members[0].network.layers[0].mix.data[0, 0] = np.nan
    prediction = Evaluator(model, "native").predict(cluster())
    assert np.isnan(prediction.forces).all() and np.isnan(prediction.epistemic).all()


def test_a_calculator_can_be_copied_and_pickled(model_file):
    calculator = NNPCalculator(model_file, backend="native")
    calculator.get_forces(cluster(0))
    for twin in (copy.deepcopy(calculator), pickle.loads(pickle.dumps(calculator))):
        np.testing.assert_array_equal(
            twin.get_forces(cluster(1)), calculator.get_forces(cluster(1))
        )


def forces_on_threads(calculator, threads):
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        calculator.reset()
        return calculator.get_forces(large_crystal())
    finally:
        torch.set_num_threads(before)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_threads_change_no_bit_and_outlive_a_fork(model_file):
    calculator = NNPCalculator(model_file, backend="native")
    alone = forces_on_threads(calculator, 1)
    np.testing.assert_array_equal(forces_on_threads(calculator, 3), alone)
    child = multiprocessing.get_context("fork").Process(
        target=lambda: np.testing.assert_array_equal(forces_on_threads(calculator, 3), alone),
        daemon=True,
    )
    child.start()
    child.join(30)
    assert child.exitcode == 0


@given(system=st.sampled_from([cluster, crystal, slab, skewed_cell]), seed=st.integers(0, 1000))
def test_a_reused_list_gives_the_pairs_of_a_new_one(system, seed):
    atoms, random, searches = system(seed), np.random.default_rng(seed), []
    reused = SkinList(5.0, searches.append)
    for step in range(30):
        atoms.positions += random.normal(0, 0.04, atoms.positions.shape)
        if atoms.pbc.any():
            strain = np.eye(3) * 0.995 + random.normal(0, 0.005, (3, 3))
            atoms.set_cell(atoms.cell @ strain, scale_atoms=seed % 2)
        if step == 20:
            atoms.wrap()
        pairs, new = reused.pairs(atoms), SkinList(5.0, len).pairs(atoms)
        for ours, theirs in zip(pairs, new, strict=True):
            np.testing.assert_array_equal(ours, theirs)
        lengths = [np.linalg.norm(p.vectors, axis=1) for p in (pairs, find_pairs(atoms, 5.0))]
        np.testing.assert_allclose(*map(np.sort, lengths))
    assert 1 < len(searches) < 20


def test_no_input_or_architecture_compiles_a_kernel_anew(model_file):
    calculator, turned = NNPCalculator(model_file, backend="native"), crystal()
    turned.arrays["positions"] = np.asfortranarray(turned.positions)
    turned.cell.array = np.asfortranarray(turned.cell.array)
    for atoms in (turned, Atoms("Cu"), slab(), large_crystal()):
        calculator.get_forces(atoms)
    for shape in ODD_SHAPES:
        for atoms in (Atoms("Cu"), skewed_cell()):
            Native([Potential(shape)]).observe([find_pairs(atoms, shape.cutoff)])
    entries = [links.link, links.select, sweeps.run]
    assert [len(each.signatures) for each in entries] == [1] * len(entries)
    assert not any(each.stats.cache_misses for each in entries)


@pytest.mark.slow
def test_auto_builds_the_kernels_for_a_long_job_without_a_cpp_compiler(
    model_file, tmp_path, monkeypatch
):
    monkeypatch.setenv("NNP_UQ_CACHE", str(tmp_path))
    monkeypatch.setenv("CXX", "no-such-compiler")
    monkeypatch.setattr(compiling, "PATIENCE", 0)
    monkeypatch.setattr(allocation, "own_cores", lambda: 2)
    monkeypatch.setattr(compiling, "_POLL_INTERVAL", 0)
    calculator = NNPCalculator(model_file)
    eager = calculator.get_forces(cluster())
    assert calculator.backend == "eager"
    assert compiling.start_build(NATIVE).wait() == 0
    calculator.get_forces(crystal())
    assert calculator.backend == "native"
    np.testing.assert_allclose(calculator.get_forces(cluster()), eager, atol=1e-4)


def test_what_the_kernels_lack_is_refused_or_left_to_torch(model_file):
    with pytest.raises(InputError, match="native back end runs in float32"):
        NNPCalculator(model_file, backend="native", dtype="float64")
    model = replace(load_model(model_file), members=[Potential(Architecture(estimator="sngp"))])
    with pytest.raises(InputError, match="lacks the sngp estimator"):
        NNPCalculator(model, backend="native")
    assert NNPCalculator(model).backend != "native"


@pytest.mark.parametrize("backend", ["native", "eager"])
def test_too_large_a_structure_is_refused_before_any_search(model_file, monkeypatch, backend):
    calculator = NNPCalculator(model_file, backend=backend)
    monkeypatch.setattr(allocation, "memory", lambda: 10**8)
    monkeypatch.setattr("vesin.NeighborList", None)
    with pytest.raises(InputError, match=r"too large: it needs about .* GB"):
        calculator.get_forces(bulk("Cu", cubic=True) * 20)
    with pytest.raises(InputError, match="too large"):  # As for a frame of a file.
        find_pairs(bulk("Cu", cubic=True) * 25, 5.0)
