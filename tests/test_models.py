"""Training on the kernels, the samplers, error bars of energies, and compiling."""

import logging
import os
import signal
import subprocess
import sys
from dataclasses import replace

import numpy as np
import psutil
import pytest
import torch
from ase import Atoms
from ase.build import bulk

import nnp_uq
from nnp_uq import allocation
from nnp_uq.backends import compiling, hardware
from nnp_uq.backends.native.backend import Native
from nnp_uq.backends.programs import why_not_compilable
from nnp_uq.calculators import NNPCalculator
from nnp_uq.data.frames import Frame
from nnp_uq.data.graph import build_graph
from nnp_uq.data.labels import read_frames
from nnp_uq.data.pairs import find_pairs
from nnp_uq.errors import InputError
from nnp_uq.model.architecture import Architecture
from nnp_uq.model.file import load_model
from nnp_uq.model.offsets import Offsets
from nnp_uq.model.potential import Potential
from nnp_uq.training import cycles, descent
from nnp_uq.training.batches import to_examples
from nnp_uq.training.cycles import Cycles
from nnp_uq.training.gradients import GradientSource
from nnp_uq.training.settings import OptimiserSettings
from nnp_uq.training.trainer import Trainer
from tests.runs import RELEASED, wait_until
from tests.systems import TINY, cluster, crystal
from tests.test_native import ODD_SHAPES

CPU = torch.device("cpu")


def trainer_of(shape, backend):
    potential = Potential(shape, seed=1)
    potential.network.binding[[29, 79]] = torch.tensor([2.0, 3.0])
    return Trainer(potential, OptimiserSettings(), GradientSource(shape, backend, CPU))


def gradient_of(trainer, batch):
    """What two steps at no rate hand to the optimiser."""
    seen = []
    step, trainer.optimiser.step = (
        trainer.optimiser.step,
        lambda *given: seen.append(given[0]) or step(*given),
    )
    return np.mean([trainer.step(batch, 0.0) for _ in range(2)]), sum(seen) / 2


@pytest.mark.parametrize("shape", [Architecture(), *ODD_SHAPES])
@pytest.mark.parametrize("missing", [(), ("forces", "stress"), ("energy", "forces")])
def test_the_kernels_gradient_is_autograds(data_file, shape, missing):
    frames = [replace(f, **dict.fromkeys(missing)) for f in read_frames([data_file])[:3]]
    batch = to_examples(frames, shape.cutoff, Offsets())
    (loss, native), (exact_loss, exact) = (
        gradient_of(trainer_of(shape, backend), batch) for backend in ("native", "eager")
    )
    assert loss == pytest.approx(exact_loss, rel=1e-4)
    assert exact.norm() == pytest.approx(1) and (native - exact).norm() < 2e-3


def test_the_gradient_of_many_elements_is_near_autograds():
    atoms, shape = bulk("Cu", a=3.9, cubic=True) * 2, Architecture()
    atoms.numbers = np.arange(21, 53)
    atoms.rattle(0.1, seed=0)
    batch = to_examples([Frame(atoms, 0.0, np.zeros((32, 3)))], shape.cutoff, Offsets())
    sources = (GradientSource(shape, backend, CPU) for backend in ("native", "eager"))
    (_, native), (_, exact) = (
        gradient_of(Trainer(Potential(shape, range(21, 53)), OptimiserSettings(), each), batch)
        for each in sources
    )
    assert (native - exact).norm() < 0.01


def test_only_pairs_that_occur_count_against_the_memory(monkeypatch):
    monkeypatch.setattr(allocation, "memory", lambda: 5 * 10**7)
    numbers, potential = np.arange(20, 52), Potential(Architecture())
    chain = Atoms(numbers, np.outer(range(32), (3.0, 0, 0)))
    ((table, _),) = Native([potential]).observe([find_pairs(chain, 5.0)])
    assert np.isfinite(table).all()
    mixed = bulk("Cu", cubic=True) * 3
    mixed.numbers = np.random.default_rng(0).choice(numbers, len(mixed))
    with pytest.raises(InputError, match="too large"):
        Native([potential]).observe([find_pairs(mixed, 5.0)])


@pytest.mark.parametrize("backend", ["native", "eager"])
def test_atoms_stresses_add_up_and_are_local(model_file, backend):
    calculator, atoms = NNPCalculator(model_file, backend=backend), crystal() * (5, 1, 1)
    before = calculator.get_stresses(atoms)
    np.testing.assert_allclose(before.sum(0), calculator.get_stress(atoms))
    np.testing.assert_allclose(before[:4], before[4:8], atol=1e-6)
    atoms.positions[0] += 0.2
    changes = np.abs(calculator.get_stresses(atoms) - before).max(1)
    assert changes[0] > 20 * changes[8:12].min()


def test_the_wall_is_beyond_a_liquids_reach_but_not_in_a_released_model():
    def repulsion(shape):

        graph = build_graph([find_pairs(Atoms("Cu2", [(0, 0, 0), (1.9, 0, 0)]), 5.0)])
        return Potential(shape).network.core.repulsion(graph, graph.vectors.norm(dim=-1)).sum()

    assert repulsion(Architecture()) == 0 < repulsion(load_model(RELEASED / "v1/counted.nnp").shape)


@pytest.mark.parametrize("estimator", ["dropout", "swag", "variational"])
def test_a_sampler_draws_an_ensemble_and_resumes(
    data_file, unseen_file, tmp_path, monkeypatch, estimator
):
    settings = {"estimator": estimator, "members": 4, "steps": 400, "batch_atoms": 16}
    nnp_uq.train(data_file, tmp_path / "a.nnp", architecture=TINY, **settings)
    model = load_model(tmp_path / "a.nnp")
    weights = {member.network.layers[0].mix.detach().numpy().tobytes() for member in model.members}
    assert len(model.members) == 4 and len(weights) > 1 and model.shape.estimator == "counted"
    scores = nnp_uq.evaluate(tmp_path / "a.nnp", unseen_file).summary()["overall"]
    assert scores["force_rmse"] < 0.2 and scores["coverage"] > 0.8
    assert 0.4 < scores["epistemic_rms"] / scores["force_rmse"] < 2.5

    def stop(now):
        monkeypatch.setattr(descent, "_CHECKPOINT_SECONDS", 1e9 * (now.step < 350))
        if now.step == 352:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        nnp_uq.train(data_file, tmp_path / "b.nnp", architecture=TINY, progress=stop, **settings)
    monkeypatch.undo()
    nnp_uq.train(data_file, tmp_path / "b.nnp", architecture=TINY, **settings)
    whole, resumed = (NNPCalculator(tmp_path / n).get_forces(cluster()) for n in ("a.nnp", "b.nnp"))
    np.testing.assert_allclose(resumed, whole, atol=1e-5)


def test_a_training_that_turns_bad_ends_with_its_best_cycle(data_file):
    trainer = trainer_of(Architecture(**TINY), "native")
    batch = to_examples(read_frames([data_file])[:2], 4.0, Offsets())
    plan, steps = Cycles(trainer, batch), 300_000  # They end at 1/27, 1/9, 1/3 and 1.
    assert plan.follow(500 / steps, 500) == pytest.approx(27 * 500 / steps)
    assert plan.follow(0.04, 12_000) == 0
    for _ in range(50):
        trainer.step(batch, 0.01)
    assert plan.follow(0.11, 33_000) > 0.98 and plan.follow(0.12, 36_000) == 0
    good = trainer.weights.clone()
    trainer.weights.mul_(30)
    assert plan.follow(0.3, 90_000) < 1 == plan.follow(0.34, 102_000)
    torch.testing.assert_close(trainer.weights, good)


def test_a_training_of_several_cycles_resumes(data_file, tmp_path, monkeypatch):
    monkeypatch.setattr(cycles, "_SHORTEST", 10)
    monkeypatch.setattr(cycles, "_PLANNING_STEP", 2)
    monkeypatch.setattr(descent, "_CHECKPOINT_SECONDS", 0)
    settings = {"steps": 100, "architecture": TINY, "backend": "native"}

    def die(progress):
        if progress.step == 20:
            raise SystemExit

    with pytest.raises(SystemExit):
        nnp_uq.train(data_file, tmp_path / "a.nnp", progress=die, **settings)
    reports = [nnp_uq.train(data_file, tmp_path / name, **settings) for name in ("a.nnp", "b.nnp")]
    assert reports[0].steps == reports[1].steps > 33
    np.testing.assert_allclose(*(each.held_out.force_errors for each in reports), atol=1e-5)


def test_on_one_core_a_long_job_waits_for_its_compile(monkeypatch, tmp_path):
    class Quick:
        path, notice, is_whole = tmp_path / "built", "", lambda self: True

    monkeypatch.setattr(allocation, "own_cores", lambda: 1)
    monkeypatch.setattr(compiling, "build", lambda target: target.path.touch())
    pending = compiling.Pending(Quick(), lambda: "fast")
    pending.spend(compiling.PATIENCE / 2)
    assert pending.loaded is None
    pending.spend(compiling.PATIENCE)
    assert pending.loaded == "fast"


def test_a_compile_does_not_outlive_its_job(tmp_path):
    code = "import nnp_uq; nnp_uq.precompile()"
    job = subprocess.Popen(
        [sys.executable, "-c", code], env=os.environ | {"NNP_UQ_CACHE": str(tmp_path)}
    )
    wait_until(lambda: list(tmp_path.glob("*/*.lock")))
    (builder,) = psutil.Process(job.pid).children()
    job.send_signal(signal.SIGKILL)
    job.wait()
    wait_until(lambda: not builder.is_running() or builder.status() == psutil.STATUS_ZOMBIE, 20)
    assert not list(tmp_path.glob("*/ready"))


def test_an_old_compiler_is_named(monkeypatch):
    assert why_not_compilable("cpu") is None
    monkeypatch.setenv("CXX", "false")
    assert "too old" in why_not_compilable("cpu")


@pytest.mark.skipif(torch.cuda.is_available(), reason="it needs a torch that cannot run on a GPU")
def test_a_card_that_torch_cannot_use_is_named(monkeypatch, caplog):
    def fail(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available\nand much more")

    for name, value in {
        "is_available": True,
        "device_count": 1,
        "get_device_capability": (6, 1),
    }.items():
        monkeypatch.setattr(torch.cuda, name, lambda value=value: value)
    assert "compute capability 7.0" in hardware.why_gpu_not_compilable()
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: (9, 0))
    assert "CUDA toolkit" in hardware.why_gpu_not_compilable()
    monkeypatch.setattr(torch, "ones", fail)
    monkeypatch.setattr(hardware, "_has_working_gpu", hardware._has_working_gpu.__wrapped__)
    with caplog.at_level(logging.WARNING):
        assert hardware.choose_device("auto") == CPU and "no kernel image" in caplog.text
    with pytest.raises(
        InputError, match=r"cannot run on cuda \(CUDA error: no kernel image is available\)"
    ):
        hardware.choose_device("cuda")
