import logging
import shutil
import time

import ase.io
import numpy as np
import pytest
import torch
from ase import Atoms
from ase.calculators.calculator import PropertyNotImplementedError
from ase.neighborlist import neighbor_list
from hypothesis import given
from hypothesis import strategies as st

import nnp_uq
from nnp_uq.backends import compiling
from nnp_uq.backends.native import choice
from nnp_uq.calculators import NNPCalculator
from nnp_uq.data.graph import build_graph
from nnp_uq.data.pairs import find_pairs
from nnp_uq.errors import CompileError, InputError
from tests.systems import cluster, crystal, labelled, skewed_cell


@pytest.fixture
def empty_cache(model_file, tmp_path, monkeypatch):
    monkeypatch.setenv("NNP_UQ_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@given(seed=st.integers(0, 1000), pbc=st.tuples(st.booleans(), st.booleans(), st.booleans()))
def test_the_graph_holds_the_pairs_that_ase_finds(seed, pbc):
    atoms = skewed_cell(seed)
    atoms.pbc = pbc
    graph = build_graph([find_pairs(atoms, 5.0)])
    lengths = graph.vectors.norm(dim=-1)
    np.testing.assert_allclose(
        np.sort(lengths[lengths < 5]), np.sort(neighbor_list("d", atoms, 5.0))
    )
    mirrored = graph.vectors.flatten(0, 1)[graph.reverse]
    assert torch.equal(mirrored[lengths < 5], -graph.vectors[lengths < 5])


@pytest.mark.slow
def test_new_weights_elements_and_sizes_need_no_compile(model_file, tmp_path, monkeypatch):
    NNPCalculator(model_file, backend="compiled")
    monkeypatch.setenv("CXX", "no-such-compiler")
    frames = [cluster(seed) for seed in range(3)]
    for frame in frames:
        frame.symbols[:] = "Ag"
    ase.io.write(tmp_path / "silver.xyz", [labelled(frame) for frame in frames])
    nnp_uq.train(tmp_path / "silver.xyz", tmp_path / "silver.nnp", steps=5, backend="compiled")
    compiled, eager = (
        NNPCalculator(tmp_path / "silver.nnp", backend=b) for b in ("compiled", "eager")
    )
    assert (compiled.backend, eager.backend) == ("compiled", "eager")
    for size in (1, 2, 13):
        atoms = frames[0][:size]
        np.testing.assert_allclose(compiled.get_forces(atoms), eager.get_forces(atoms), atol=1e-4)


@pytest.mark.parametrize("backend", ["native", pytest.param("compiled", marks=pytest.mark.slow)])
def test_a_damaged_cache_is_thrown_away(model_file, tmp_path, monkeypatch, caplog, backend):
    ready = nnp_uq.precompile(backend=backend)[0]
    if backend == "native":
        copy = shutil.copytree(ready.parent, tmp_path / ready.parent.name)
        damaged = max(copy.glob("*/*.nbc"))
    else:
        damaged = shutil.copyfile(ready, tmp_path / ready.name)
        monkeypatch.setattr(choice, "why_unfit", lambda *_: "is left out")
    content = bytearray(damaged.read_bytes())
    content[len(content) // 2] ^= 1
    damaged.write_bytes(content)
    monkeypatch.setenv("NNP_UQ_CACHE", str(tmp_path))
    calculator = NNPCalculator(model_file)
    assert calculator.get_forces(cluster()).any() and calculator.backend == "eager"
    assert "is damaged, and will be compiled anew" in caplog.text
    assert not list(tmp_path.rglob(ready.name))


def test_auto_starts_no_compile_for_a_short_job(model_file, empty_cache):
    calculator = NNPCalculator(model_file)
    calculator.get_forces(cluster())
    assert calculator.backend == "eager"
    assert not empty_cache.exists()


@pytest.mark.slow
def test_auto_moves_to_a_program_that_arrives_later(model_file, tmp_path, monkeypatch):
    ready = nnp_uq.precompile(backend="compiled")[0]
    monkeypatch.setenv("NNP_UQ_CACHE", str(tmp_path))
    monkeypatch.setattr(choice, "why_unfit", lambda *_: "is left out")
    calculator = NNPCalculator(model_file)
    assert calculator.backend == "eager"
    (tmp_path / ready.name).symlink_to(ready)
    calculator.get_forces(cluster())
    assert calculator.backend == "compiled"


def test_without_a_compiler_auto_works_and_compiled_says_why(
    model_file, empty_cache, monkeypatch, caplog
):
    monkeypatch.setenv("CXX", "no-such-compiler")
    monkeypatch.setattr(compiling, "PATIENCE", 0)
    with caplog.at_level(logging.WARNING):
        assert NNPCalculator(model_file, dtype="float64").get_forces(cluster()).any()
    assert "C++ compiler" in caplog.text
    with pytest.raises(CompileError, match=r"C\+\+ compiler"):
        NNPCalculator(model_file, backend="compiled")


def test_auto_outlives_a_compile_that_fails(model_file, empty_cache, monkeypatch, caplog):
    monkeypatch.setattr(compiling, "PATIENCE", 0)
    monkeypatch.setattr(compiling, "_POLL_INTERVAL", 0)
    monkeypatch.setattr("sys.executable", "false")
    calculator = NNPCalculator(model_file)
    for seed in range(100):
        assert calculator.get_forces(cluster(seed)).any()
        if "compiling failed" in caplog.text:
            return
        time.sleep(0.05)
    pytest.fail("the failure was not reported")


def test_results_hold_the_documented_relations(model_file):
    calculator = NNPCalculator(model_file)
    calculator.get_forces(crystal())
    r = calculator.results
    assert r["energies"].sum() == pytest.approx(r["energy"]) == r["free_energy"]
    assert (r["nu"] > 0).all() and (r["alpha"] > 1).all() and (r["beta"] > 0).all()
    np.testing.assert_allclose(r["aleatoric"] ** 2, r["beta"] / (r["alpha"] - 1))
    np.testing.assert_allclose(r["epistemic"] ** 2, r["beta"] / (r["nu"] * (r["alpha"] - 1)))
    narrow = NNPCalculator(model_file, coverage=0.5).get_property("force_error_bound", crystal())
    assert (narrow < r["force_error_bound"]).all()


@pytest.mark.parametrize(
    ("atoms", "message"),
    [
        (Atoms("CuPt", [(0, 0, 0), (2, 0, 0)]), "has not seen Pt: it knows Cu, Au"),
        (Atoms("Cu2"), "atoms 0 and 1 coincide"),
        (Atoms("Cu", [(np.nan, 0, 0)]), "not finite"),
        (Atoms("Cu", pbc=True), "cell is missing"),
        (Atoms("Cu", cell=[0.3] * 3, pbc=True), "too dense"),
        (Atoms("Cu5000", np.random.default_rng(0).random((5000, 3))), "too dense"),
        (Atoms(), "no atoms"),
    ],
)
@pytest.mark.parametrize("backend", ["eager", "native"])
def test_a_meaningless_structure_is_refused(model_file, backend, atoms, message):
    calculator = NNPCalculator(model_file, backend=backend)
    calculator.get_forces(cluster())
    for _ in range(2):  # The second request must not be served the cluster's forces.
        with pytest.raises(InputError, match=message):
            calculator.get_forces(atoms)


def test_a_molecule_has_no_stress(model_file):
    with pytest.raises(PropertyNotImplementedError):
        NNPCalculator(model_file).get_stress(cluster())


@pytest.mark.parametrize("option", ["backend", "device", "dtype"])
def test_an_unknown_option_is_refused(model_file, option):
    with pytest.raises(InputError, match=f"unknown {option}"):
        NNPCalculator(model_file, **{option: "fast"})
