"""A quick suite of learning runs from nothing: their calls, and how often they miss the tolerance.

python -m benchmarks.learning [CASE-SEED...]   such as metal-0; by default all, with three seeds

It uses the public interface alone, so that it runs on any release.
"""

import sys
import tempfile
import time
from pathlib import Path

import ase.io
import numpy as np
from ase.build import add_adsorbate, bulk, fcc111, molecule
from ase.calculators.emt import EMT
from ase.constraints import FixAtoms
from tblite.ase import TBLite

import nnp_uq
from benchmarks import common

TOLERANCE = 0.25  # eV/Å
SEEDS = (0, 1, 2)
CHECKS = 5  # of a run, on average


def adsorbate():
    slab = fcc111("Cu", (2, 2, 3), a=3.59, vacuum=8.0)
    slab.set_constraint(FixAtoms(mask=slab.get_tags() > 2))
    add_adsorbate(slab, molecule("CO")[::-1], 1.8, "ontop")
    return slab


def copper_with_void():
    box = bulk("Cu", a=3.59, cubic=True) * 4
    return box[box.get_distances(0, range(len(box)), mic=True) > 2.6]


_XTB = {"reference": "xtb", "steps": 4000, "timestep": 0.5, "interval": 4}
_EMT = {"reference": "emt", "timestep": 4, "temperature": 300}
CASES = {
    "molecule": (lambda: molecule("CH3CH2OH"), _XTB | {"temperature": 500}),
    "ramp": (lambda: molecule("CH3CONH2"), _XTB | {"temperature": 300, "final_temperature": 900}),
    "metal": (
        lambda: bulk("Cu", a=3.59, cubic=True) * 2,
        _EMT | {"steps": 1500, "interval": 4, "final_temperature": 2200, "integrator": "npt"},
    ),
    "adsorbate": (
        adsorbate,
        _EMT | {"steps": 2500, "interval": 4, "timestep": 1, "temperature": 500},
    ),
    "regions": (
        copper_with_void,
        _EMT | {"steps": 500, "interval": 10, "final_temperature": 2000, "region_atoms": 60},
    ),
}


def measured(run):
    """Calls beside the checks; the share of the network's saved steps that miss the tolerance (of
    their atoms, with regions); the worst error; and the processor's seconds."""
    case, seed = run.split("-")
    build, settings = CASES[case]
    with tempfile.TemporaryDirectory() as folder:
        ase.io.write(start := Path(folder, "start.xyz"), build())
        settings = {"integrator": "langevin", "seed": int(seed), "backend": "native"} | settings
        settings["spot_checks"] = CHECKS / settings["steps"]
        began = time.process_time()
        summary = nnp_uq.run_md(Path(folder, "run"), structure=start, **settings)
        seconds = time.process_time() - began
        assert summary.status == "finished", summary.reason
        frames = ase.io.read(Path(folder, "run/trajectory.xyz"), ":")
    reference = TBLite(verbosity=0) if settings["reference"] == "xtb" else EMT()
    errors = []
    for frame in (each for each in frames if each.info["source"] == "nnp"):
        used, frame.calc = frame.get_forces(), reference
        errors.append(np.linalg.norm(used - frame.get_forces(), axis=1))
    judged = np.array(errors) if "region_atoms" in settings else np.max(errors, axis=1)
    calls = summary.reference_calls - summary.spot_checks
    return calls, float(np.mean(judged > TOLERANCE)), float(judged.max()), seconds


def described(calls, missed, worst, seconds):
    return [calls, f"{missed:.2%}", f"{worst:.2f}", round(seconds)]


def main(runs):
    rows = [[run, *described(*measured(run))] for run in runs]
    common.print_table(["run", "calls", "missed", "worst, eV/Å", "seconds"], rows)


if __name__ == "__main__":
    main(sys.argv[1:] or [f"{case}-{seed}" for case in CASES for seed in SEEDS])
