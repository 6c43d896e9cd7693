"""Crystals of 64 atoms that melt at once, learned from nothing for 2,000 steps.

python -m benchmarks.melting [NAME-SEED...]   such as NaCl-1; silicon needs matscipy
"""

import sys
import tempfile
from pathlib import Path

import ase.io
import numpy as np
from ase.build import bulk

import nnp_uq
from benchmarks import common
from nnp_uq.reference.naming import Reference
from nnp_uq.uncertainty.tolerance import DEFAULT_TOLERANCE

CASES = {
    "copper": (bulk("Cu", a=3.75) * 4, "ase.calculators.emt.EMT", 2200, 4),
    "NaCl": (
        bulk("NaCl", "rocksalt", a=5.95, cubic=True) * 2,
        "tests.inputs.rigid_ions.RigidIons",
        2200,
        4,
    ),
    "silicon": (bulk("Si", cubic=True) * 2, "benchmarks.regions.stillinger_weber", 3500, 2),
}


def measured(run):
    name, seed = run.split("-")
    crystal, calculator, kelvin, timestep = CASES[name]
    reference = {"calculator": calculator, "level": name}
    settings = {"steps": 2000, "temperature": kelvin, "timestep": timestep, "interval": 10}
    with tempfile.TemporaryDirectory() as folder:
        ase.io.write(start := Path(folder, "start.xyz"), crystal)
        summary = nnp_uq.run_md(
            Path(folder, "run"), structure=start, reference=reference, seed=int(seed), **settings
        )
        assert summary.status == "finished", summary.reason
        frames = ase.io.read(Path(folder, "run/trajectory.xyz"), ":")
    truth = Reference.parse(reference).build()
    errors = [
        np.linalg.norm(frame.get_forces() - truth.get_forces(frame.copy()), axis=1).max()
        for frame in frames
        if frame.info["source"] == "nnp"
    ]
    moved = np.linalg.norm(frames[-1].positions - frames[0].positions, axis=1).mean()
    calls = summary.reference_calls - summary.spot_checks, summary.calls.get("ahead", 0)
    missed = np.mean(np.array(errors) > DEFAULT_TOLERANCE)
    return [run, *calls, f"{missed:.1%}", f"{max(errors):.2f}", f"{moved:.1f}"]


if __name__ == "__main__":
    headings = ["run", "calls", "of them ahead", "missed", "worst, eV/Å", "mean move, Å"]
    common.print_table(headings, map(measured, sys.argv[1:] or [f"{name}-1" for name in CASES]))
