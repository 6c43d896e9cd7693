"""Dynamics from nothing against GPAW and Quantum ESPRESSO."""

import json
import subprocess
import sys
from pathlib import Path

import ase.io
import numpy as np
import pytest
from ase.build import bulk

from nnp_uq.data.store import LabelStore
from nnp_uq.reference.asking import ask
from tests.external.conftest import cheap
from tests.runs import stored, wait_until


def start_md(name, atoms, reference, **settings):
    atoms.write(f"{name}.xyz")
    settings |= {"reference": reference.model_dump(), "structure": f"{name}.xyz", "interval": 1}
    Path(f"{name}.yaml").write_text(json.dumps(settings | {"temperature": 300, "timestep": 2}))
    command = [sys.executable, "-m", "nnp_uq", "md", "--config", f"{name}.yaml", "-o", name]
    return subprocess.Popen(command)


@pytest.mark.parametrize(("program", "mpi"), [("espresso", True), ("gpaw", False)])
def test_eight_silicon_atoms_at_constant_pressure_survive_a_kill(program, mpi):
    atoms, reference = bulk("Si", cubic=True), cheap(program, mpi)
    atoms.rattle(0.02, seed=0)
    settings = {"steps": 6, "integrator": "npt", "pressure": 0, "learning": {"steps": 100}}
    store, killed = Path("run/labels.db"), start_md("run", atoms, reference, **settings)
    wait_until(lambda: len(stored(store)) >= 2 or killed.poll() is not None)
    assert killed.poll() is None
    killed.kill()
    killed.wait()
    before = stored(store)
    assert start_md("run", atoms, reference, **settings).wait() == 0

    after, labels = stored(store), LabelStore(store).labels()
    assert after[: len(before)] == before and len(set(after)) == len(after) > len(before)
    assert all(label.is_in_use and label.frame.stress is not None for label in labels)
    frames = ase.io.read("run/trajectory.xyz", ":")
    assert len(frames) == 7 and frames[-1].get_volume() != frames[0].get_volume()
    truth = ask(reference.build(), frames[-1].copy()).frame
    assert np.linalg.norm(frames[-1].get_forces() - truth.forces, axis=1).max() < 0.25
    np.testing.assert_allclose(frames[-1].get_stress(), truth.stress, atol=0.02)


def test_two_runs_side_by_side_get_their_own_labels():
    reference = cheap("espresso", mpi=False)
    cells = {name: bulk("Si", a=a) for name, a in (("narrow", 5.2), ("wide", 5.7))}
    settings = {"steps": 1, "threshold": 5, "learning": {"steps": 3}}
    runs = [start_md(name, atoms, reference, **settings) for name, atoms in cells.items()]
    assert [run.wait() for run in runs] == [0, 0]
    for name, atoms in cells.items():
        frames = LabelStore(f"{name}/labels.db").frames()
        assert frames[0].atoms.get_volume() == pytest.approx(atoms.get_volume())
        for frame in frames[:3]:
            alone = ask(reference.build(), frame.atoms).frame
            assert frame.energy == pytest.approx(alone.energy, abs=1e-4)
            np.testing.assert_allclose(frame.forces, alone.forces, atol=1e-3)
