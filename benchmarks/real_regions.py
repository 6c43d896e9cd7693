"""Boxes on regions against real DFT, from nothing, with a teacher, and audited on larger regions.

python -m benchmarks.real_regions methanol | vacancy   they resume; the vacancy needs pw.x
"""

import sys
from pathlib import Path

import ase.io
import numpy as np
from ase.build import bulk, molecule

import nnp_uq
from benchmarks.models import CACHE
from benchmarks.regions import liquid

READY = Path(__file__).parents[1] / "calculators"


def methanol():
    box = liquid(["H2O"] * 216, 6)
    solute = molecule("CH3OH")
    solute.translate(box.cell.sum(0) / 2 - 1.552 - solute.get_center_of_mass())
    order = np.argsort(np.linalg.norm(box.positions[::3] - solute.get_center_of_mass(), axis=1))
    spare = [*order[:8], *np.random.default_rng(0).choice(order[30:], 8, replace=False)]
    del box[[3 * index + part for index in spare for part in range(3)]]
    box = solute + box
    box.cell, box.pbc = [3.104 * 6] * 3, True
    return melted(box)


def melted(box):
    """Molecules on a grid are no liquid. Only the structure is kept of this coarse run."""
    ase.io.write(start := CACHE / "methanol-grid.xyz", box)
    settings = {"reference": "gfn1", "region_atoms": 45, "tolerance": 1.0, "spot_checks": 0}
    settings |= {"steps": 800, "timestep": 0.5, "temperature": 300, "friction": 0.05}
    nnp_uq.run_md(folder := CACHE / "methanol-melted", structure=start, **settings)
    return ase.io.read(folder / "trajectory.xyz")


def vacancy():
    return (bulk("Si", a=5.47, cubic=True) * 4)[1:]


PYSCF = {"calculator": "nnp_uq.calculators.PySCFCalculator"}
# Without d functions, waters share their protons. Smearing spares each call a test of its spins.
PYSCF["arguments"] = {"xc": "pbe", "basis": "6-31g*", "grid_level": 1, "conv_tol": 1e-6}
PYSCF["arguments"] |= {"auxbasis": "weigend", "smearing": 0.05}
ESPRESSO = {"calculator": "ase.calculators.espresso.Espresso"}
ESPRESSO["arguments"] = {
    "profile": {"command": "pw.x", "pseudo_dir": "$CONDA_PREFIX/share/sssp/efficiency"},
    "pseudopotentials": {"Si": "Si.pbe-n-rrkjus_psl.1.0.0.UPF"},
    "kspacing": 0.07,
    "koffset": [1, 1, 1],
    "input_data": {"ecutwfc": 12, "ecutrho": 48, "conv_thr": 1e-6, "disk_io": "none"}
    | {"occupations": "smearing", "degauss": 0.02},
}
# Each box, its run, and the size of the audit's regions.
RUNS = {
    "methanol": (
        methanol,
        {"reference": PYSCF, "teacher": "xtb", "region_atoms": 48, "steps": 1000}
        | {"timestep": 0.5, "temperature": 300, "damping": 25, "tolerance": 0.75},
        66,
    ),
    "vacancy": (
        vacancy,
        {"reference": ESPRESSO, "teacher": READY / "sevennet.yaml", "region_atoms": 40}
        | {"steps": 1000, "timestep": 2, "temperature": 600, "tolerance": 0.5},
        60,
    ),
}
# Cells so small do not reach this tolerance. The run spends a budget on it, and is resumed.
FIRST = {"vacancy": {"tolerance": 0.25, "max_calls": 49}}
AUDITED = 3


def main(name):
    build, settings, larger = RUNS[name]
    if not (start := CACHE / f"real-{name}.xyz").exists():
        ase.io.write(start, build())
    folder = CACHE / f"real-{name}"
    if name in FIRST and not folder.exists():
        nnp_uq.run_md(folder, structure=start, **settings | FIRST[name])
    summary = nnp_uq.run_md(folder, structure=start, **settings)
    assert summary.status == "finished", summary.reason
    print(summary.calls, summary.teacher_calls, "of the teacher", summary.seconds)
    print(summary.accuracy, summary.accuracy.cut_rmse, flush=True)
    if not summary.audit_calls:
        nnp_uq.audit(folder, checks=AUDITED, region_atoms=larger)
    print(nnp_uq.inspect(folder)["accuracy"])


if __name__ == "__main__":
    for each in sys.argv[1:]:
        main(each)
