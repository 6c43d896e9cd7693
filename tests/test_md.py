import io
import json
import signal
import subprocess
import sys
import time
from functools import partial
from types import SimpleNamespace
from typing import get_args

import ase.io
import numpy as np
import pytest
from ase.build import molecule
from ase.calculators.emt import EMT
from ase.constraints import FixAtoms, FixBondLength, Hookean

import nnp_uq
from nnp_uq.data.store import LabelStore, fingerprint
from nnp_uq.data.writing import to_extxyz
from nnp_uq.dynamics.settings import Integrator
from nnp_uq.errors import InputError, ReferenceFailed
from nnp_uq.runs.folder import RunFolder
from nnp_uq.runs.trajectory import FrameFormat
from tests.runs import column, counting
from tests.systems import cluster, crystal, skewed_cell, slab


def test_a_run_writes_its_folder(md, tmp_path, emt_model_file):
    assert md().status == "finished"
    run = tmp_path / "run"
    frames = ase.io.read(run / "trajectory.xyz", ":")
    assert [frame.info["step"] for frame in frames] == list(range(0, 41, 5))
    assert {frame.info["source"] for frame in frames} == {"nnp"}
    doubts = [frame.arrays["epistemic"].max() for frame in frames]
    np.testing.assert_allclose(doubts, column(run, "max_epistemic")[::5], atol=1e-7)
    assert json.loads((run / "summary.json").read_text())["steps"] == 40
    assert (run / "model.nnp").read_bytes() == emt_model_file.read_bytes()


def test_langevin_holds_the_temperature_and_nve_the_energy(md, tmp_path):
    md("hot", steps=2500, temperature=250, friction=0.05, interval=1000)
    assert column(tmp_path / "hot", "temperature")[200:].mean() == pytest.approx(250, rel=0.06)
    md("nve", steps=300, integrator="nve", timestep=2)
    total, potential = (
        column(tmp_path / "nve", f"{name}_energy") for name in ("total", "potential")
    )
    assert np.ptp(total) < 0.01 * np.ptp(potential)


def test_the_total_energy_holds_a_restraints(md, tmp_path):
    atoms = cluster(spread=0.03)
    atoms.set_constraint(Hookean(1, 2, k=5.0, rt=atoms.get_distance(1, 2) - 0.5))
    ase.io.write(tmp_path / "held.traj", atoms)
    md(structure=tmp_path / "held.traj", integrator="nve", timestep=1, steps=150)
    total, potential = (column(tmp_path / "run", f"{n}_energy") for n in ("total", "potential"))
    assert np.ptp(total) < 0.005 and np.ptp(potential) > 0.2


def test_fixed_atoms_stay_put(md, tmp_path):
    atoms = slab()
    atoms.set_constraint(FixAtoms([0, 1]))
    ase.io.write(tmp_path / "slab.xyz", atoms)
    md(structure=tmp_path / "slab.xyz")
    moved = np.abs(ase.io.read(tmp_path / "run/trajectory.xyz").positions - atoms.positions).max(1)
    assert moved[:2].max() < 1e-7 < 1e-3 < moved[2:].min()


@pytest.mark.parametrize("integrator", get_args(Integrator))
def test_a_resumed_run_equals_the_unbroken_one(md, tmp_path, integrator):
    ase.io.write(tmp_path / "start.xyz", crystal())
    ramp = {} if integrator == "nve" else {"final_temperature": 600, "ramp_steps": 30}
    md = partial(md, integrator=integrator, **ramp)

    def interrupt(record):
        if record.step == 23:
            raise KeyboardInterrupt

    md("whole")
    md(steps=12)
    with pytest.raises(KeyboardInterrupt):
        md(progress=interrupt)
    with (tmp_path / "run/trajectory.xyz").open("a") as file:
        file.write("13\ntorn by a kill")
    md()
    for name in ("trajectory.xyz", "steps.csv"):
        assert (tmp_path / "run" / name).read_bytes() == (tmp_path / "whole" / name).read_bytes()


def test_a_model_alone_stops_at_the_threshold_and_a_reference_takes_it_on(md, tmp_path):
    settings = {"temperature": 2500, "threshold": 0.08, "steps": 60}
    summary = md(**settings)
    doubts = column(tmp_path / "run", "max_epistemic")
    assert summary.status == "stopped" and "past the threshold" in summary.reason
    assert doubts[:-1].max() <= 0.08 < doubts[-1]
    assert ase.io.read(tmp_path / "run/stopped.xyz").info["step"] == summary.steps + 1

    assert md(**settings, reference="emt", learn=False, max_handoff_share=1).status == "finished"
    assert column(tmp_path / "run", "step", int).tolist() == list(range(61))
    assert column(tmp_path / "run", "source", str)[summary.steps + 1] == "reference"


def test_a_threshold_of_zero_gives_the_references_dynamics(md, tmp_path):
    summary = md(reference="emt", threshold=0, learn=False, steps=10)
    assert summary.handoffs == summary.reference_calls == 11
    last = ase.io.read(tmp_path / "run/trajectory.xyz")
    np.testing.assert_allclose(last.get_forces(), EMT().get_forces(last), atol=1e-6)


def test_a_failed_reference_stops_the_run_ready_to_resume(md, tmp_path):
    with pytest.raises(ReferenceFailed):
        md(reference=counting(fail_from=4), threshold=0, learn=False, steps=6)
    assert nnp_uq.inspect(tmp_path / "run")["status"] == "failed"
    assert len(LabelStore(tmp_path / "run/labels.db")) == 3
    assert md(reference=counting(), threshold=0, learn=False, steps=6).reference_calls == 7


def test_another_run_is_refused_and_the_folder_left_alone(md, tmp_path):
    md()
    before = {path: path.read_bytes() for path in (tmp_path / "run").iterdir()}
    ase.io.write(tmp_path / "other.xyz", cluster(9))
    for change, message in [
        ({"temperature": 400}, "temperature = 300.0, which cannot change"),
        ({"structure": tmp_path / "other.xyz"}, "another structure"),
        ({"steps": 10}, "already run 40 steps"),
        ({"thresold": 1}, "unknown setting 'thresold'"),
        ({"charge": 1}, "charge = None, which cannot change"),
    ]:
        with pytest.raises(InputError, match=message):
            md(**change)
    with RunFolder(tmp_path / "run").claimed(), pytest.raises(InputError, match="in use"):
        md(steps=50)
    assert before == {path: path.read_bytes() for path in (tmp_path / "run").iterdir()}
    with pytest.raises(InputError, match="holds other files"):
        md(".")


@pytest.mark.parametrize("name", ["labels.db", "checkpoint.json"])
def test_a_run_that_has_lost_a_file_is_not_resumed(md, tmp_path, name):
    settings = {"reference": "emt", "threshold": 0, "learn": False, "max_calls": 3}
    md(**settings)
    (tmp_path / "run" / name).unlink()
    before = {path: path.read_bytes() for path in (tmp_path / "run").iterdir()}
    with pytest.raises(InputError, match=f"{name} is missing"):
        md(**settings)
    assert before == {path: path.read_bytes() for path in (tmp_path / "run").iterdir()}


def test_the_folder_of_another_system_is_named_as_that(md, tmp_path):
    md(reference="emt", threshold=0, steps=0, learning={"steps": 2})
    ase.io.write(tmp_path / "water.xyz", molecule("H2O"))
    with pytest.raises(InputError, match="run was started from another structure"):
        md(structure=tmp_path / "water.xyz", model=None, reference="xtb")


@pytest.mark.slow
def test_a_learning_run_survives_kills(tmp_path):
    ase.io.write(tmp_path / "start.xyz", cluster(spread=0.03))
    (tmp_path / "quick.yaml").write_text("learning: {steps: 20, batch_atoms: 13}\n")
    command = [sys.executable, "-m", "nnp_uq", "md", "start.xyz", "-o", "run", "--reference", "emt"]
    command += ["--steps", "150", "--temperature", "900", "--timestep", "4"]
    command += ["--threshold", "0.1", "--interval", "1"]
    command += ["--config", "quick.yaml"]
    store, kept = tmp_path / "run/labels.db", []
    for kill, labels in [(signal.SIGKILL, 5), (signal.SIGTERM, 13), (signal.SIGKILL, 15)]:
        process = subprocess.Popen(command, cwd=tmp_path)
        while not store.exists() or len(LabelStore(store)) < labels:
            assert process.poll() is None
            time.sleep(0.02)
        process.send_signal(kill)
        assert process.wait() == (130 if kill == signal.SIGTERM else -kill)
        kept = [fingerprint(frame.atoms) for frame in LabelStore(store).frames()]
    subprocess.run(command, cwd=tmp_path, check=True)
    stored = [fingerprint(frame.atoms) for frame in LabelStore(store).frames()]
    assert stored[: len(kept)] == kept and len(set(stored)) == len(stored)
    frames = ase.io.read(tmp_path / "run/trajectory.xyz", ":")
    assert [frame.info["step"] for frame in frames] == list(range(151))
    assert nnp_uq.inspect(tmp_path / "run/model.nnp")["replay_frames"] == len(stored)


@pytest.mark.parametrize("system", [cluster, skewed_cell, slab])
def test_a_frame_reads_back_as_if_ase_had_written_it(system):
    atoms, random = system(), np.random.default_rng(0)
    atoms.info = {"note": 'a "100%s" {x}\nsecond line', "step": 7, "energy": 1.0}
    atoms.arrays["site"] = np.array(["5%d"] * len(atoms))
    atoms.set_masses()
    atoms.set_constraint(FixAtoms([0]))
    template = FrameFormat(atoms)
    atoms.set_cell(1.01 * atoms.cell, scale_atoms=True)
    atoms.set_momenta(random.normal(size=(len(atoms), 3)))
    results = {"energy": np.float64(-1e-7 / 3), "forces": random.normal(size=(len(atoms), 3))}
    results |= {"stress": random.normal(size=6)} if atoms.pbc.any() else {}
    doubts = {"epistemic": random.random(len(atoms)), "aleatoric": np.full(len(atoms), np.inf)}
    record = SimpleNamespace(step=3, time_fs=1.5, source="nnp")
    text = template.text(atoms, results | doubts, record)
    atoms.info |= vars(record)
    atoms.arrays |= doubts
    ours, theirs = (
        ase.io.read(io.StringIO(each), format="extxyz")
        for each in (text, to_extxyz(atoms, results))
    )
    assert ours == theirs and ours.info == theirs.info
    np.testing.assert_equal(ours.arrays, theirs.arrays)
    np.testing.assert_equal(ours.calc.results, theirs.calc.results)
    assert repr(ours.constraints) == repr(theirs.constraints) != "[]"


def test_a_constraint_that_the_trajectory_cannot_hold_is_named(md, tmp_path, caplog):
    (atoms := cluster(spread=0.03)).set_constraint(FixBondLength(0, 1))
    atoms.write(tmp_path / "start.traj")
    md(structure=tmp_path / "start.traj", steps=5)
    last = ase.io.read(tmp_path / "run/trajectory.xyz")
    assert last.get_distance(0, 1) == pytest.approx(atoms.get_distance(0, 1), abs=1e-6)
    assert "FixBondLengths, which trajectory.xyz cannot hold" in caplog.text
