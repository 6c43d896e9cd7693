"""Single labels by GPAW and Quantum ESPRESSO."""

import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pytest
from ase.build import bulk

from nnp_uq.errors import ReferenceFailed
from nnp_uq.reference.asking import ask
from tests.external.conftest import cheap
from tests.runs import wait_until
from tests.test_executors import is_gone

OUTPUTS = {"espresso": "espresso.pwo", "gpaw": "gpaw.txt"}


def silicon(shift=0.1):
    atoms = bulk("Si", a=5.5)
    atoms.positions[1] += shift * np.array([1.0, 0.4, -0.3])
    return atoms


@pytest.mark.parametrize("program", OUTPUTS)
def test_two_ranks_give_the_gradients_of_the_energy_that_one_gives(program):
    # Plane waves come and go as a cell is strained, so the stress needs a fair cutoff.
    finer = {
        "espresso": {"input_data": {"ecutwfc": 30, "ecutrho": 240}},
        "gpaw": {
            "xc": "PBE",
            "mode": {"name": "pw", "ecut": 400},
            "convergence": {"density": 1e-6},
        },
    }[program]
    atoms, serial = silicon(), cheap(program, mpi=False, **finer).build()
    frame = ask(cheap(program, **finer).build(), atoms).frame
    moved, strained = atoms.copy(), atoms.copy()
    moved.positions[1, 0] += 0.004
    strained.set_cell(atoms.cell * 1.004, scale_atoms=True)
    moved, strained = ask(serial, moved).frame, ask(serial, strained).frame
    force = (frame.forces + moved.forces)[1, 0] / 2
    assert abs(force) > 0.3
    assert (frame.energy - moved.energy) / 0.004 == pytest.approx(force, rel=0.02)
    stress = (frame.stress + strained.stress)[:3].mean() / 2
    swelling = strained.atoms.get_volume() - atoms.get_volume()
    assert (strained.energy - frame.energy) / swelling == pytest.approx(stress, rel=0.05)
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    ("program", "hasty", "output", "ranks"),
    [
        ("espresso", {"input_data": {"electron_maxstep": 2}}, "espresso.pwo", r"MPI processes: +2"),
        ("gpaw", {"maxiter": 2}, "gpaw.txt", r"cores: +2\nOpenMP: .*\nOMP_NUM_THREADS: 1\n"),
    ],
)
def test_an_unconverged_scf_gives_no_label_and_keeps_its_files(
    monkeypatch, program, hasty, output, ranks
):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    with pytest.raises(ReferenceFailed, match="kept in") as failure:
        ask(cheap(program, **hasty).build(), silicon())
    (folder,) = Path.cwd().iterdir()
    text = (folder / output).read_text()
    assert str(folder) in str(failure.value) and re.search(ranks, text)
    assert re.search("convergence NOT achieved|Did not converge", text)
    assert program == "gpaw" or re.search(r"Threads/MPI process: +1\n", text)


def test_pw_x_runs_once_for_a_label_with_stress():
    Path("counted").write_text(f'#!/bin/bash\necho >>"{Path.cwd()}/runs"\nexec pw.x "$@"\n')
    Path("counted").chmod(0o700)
    reference = cheap("espresso")
    reference.arguments["profile"]["command"] = "./counted"
    assert ask(reference.build(), silicon()).frame.stress is not None
    assert Path("runs").read_text() == "\n"


@pytest.mark.parametrize("program", OUTPUTS)
def test_the_ranks_die_with_the_command(program):
    Path("slow.yaml").write_text(cheap(program, kpts=[12, 12, 12]).to_yaml())
    (silicon() * 2).write("cell.xyz")
    arguments = ["label", "cell.xyz", "-o", "labels.db", "--reference", "slow.yaml"]
    command = subprocess.Popen([sys.executable, "-m", "nnp_uq", *arguments])
    wait_until(lambda: any(out.stat().st_size for out in Path().glob(f"*/{OUTPUTS[program]}")))
    family = psutil.Process(command.pid).children(recursive=True)
    assert len(family) >= 4  # the worker, mpirun and two ranks
    for process in family:
        if not process.children():  # A rank that is slow to notice, if it ever does.
            process.suspend()
    command.kill()
    command.wait()
    try:
        wait_until(lambda: all(is_gone(process.pid) for process in family), seconds=30)
    finally:
        for process in family:
            with suppress(psutil.NoSuchProcess):
                process.kill()
