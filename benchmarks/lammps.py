"""The potential in LAMMPS, which must be on the PATH.

python -m benchmarks.lammps DATA NAME...   speed, million or strain. Run speed alone, on two cores.
"""

import re
import resource
import shutil
import sys
from pathlib import Path

import numpy as np
from ase import units
from ase.build import bulk
from ase.calculators.emt import EMT
from ase.md.velocitydistribution import thermalize_momenta
from ase.md.verlet import VelocityVerlet

import nnp_uq
from benchmarks import common
from benchmarks.models import CACHE
from benchmarks.regions import against_the_box
from nnp_uq.calculators import NNPCalculator
from nnp_uq.uncertainty.tolerance import DEFAULT_TOLERANCE

FOLDER, STEPS = CACHE / "lammps", 20
_SILICON = """
units metal
lattice diamond 5.43
region box block 0 {cells} 0 {cells} 0 {cells}
create_box 1 box
create_atoms 1 box
mass 1 28.085
include potential.lmp
velocity all create 1800 1
timestep 0.002
fix move all nve
run 1
run {steps}
"""


def silicon_model(data):
    if not (model := FOLDER / "silicon.nnp").exists():
        nnp_uq.train(data / "silicon/test.xyz", model, steps=300)
    # The model is a rough one. Its uncertainty is checked, as in any run, but stops nothing.
    nnp_uq.export(model, FOLDER / "potential.lmp", elements="Si", threshold=1e6, overwrite=True)
    return model


def in_lammps(ranks, cells, steps=STEPS):
    """Seconds a step, the mean rank's ghosts for each own atom, and the searches for neighbours."""
    said = common.run_lammps(_SILICON.format(cells=cells, steps=steps), FOLDER, ranks)
    names = "Loop time of", "Nlocal:", "Nghost:", "Neighbor list builds ="
    seconds, own, ghosts, builds = (float(re.findall(rf"{n} +(\S+)", said)[-1]) for n in names)
    return seconds / steps, ghosts / own, builds


def speed(data):
    atoms = bulk("Si", a=5.43, cubic=True) * 16
    atoms.calc = NNPCalculator(silicon_model(data), backend="native")
    thermalize_momenta(atoms, temperature_K=1800, rng=np.random.default_rng(0))
    (dynamics := VelocityVerlet(atoms, 2 * units.fs)).step()
    times = []
    for _ in range(3):
        positions, rest = [], []
        for _ in range(STEPS):  # The calculator's share alone, without ASE's integrator.
            dynamics.step()
            positions.append(atoms.get_positions())
        probe, calculator = atoms.copy(), NNPCalculator(FOLDER / "silicon.nnp", backend="native")
        calculator.get_forces(probe)
        for probe.positions in reversed(positions[:-1]):
            rest.append(common.seconds_per_call(lambda c=calculator, p=probe: c.get_forces(p), 1))
        times.append([np.mean(rest), in_lammps(1, 16)[0], in_lammps(2, 16)[0]])
    ase_, one, two = np.transpose(times)
    columns = 1e6 * ase_ / len(atoms), 1e6 * one / len(atoms), one / ase_, one / two
    headings = ["calculator, µs per atom", "one rank", "over the calculator", "two ranks' speed-up"]
    common.print_table(headings, [[f"{np.median(each):.2f}" for each in columns]])
    rows = []
    for cells in (16, 10, 5, 3):
        seconds, ghosts, _ = in_lammps(1, cells, STEPS * (16 // cells) ** 2)
        rows.append([8 * cells**3, f"{ghosts:.2f}", f"{1e6 * seconds / (8 * cells**3):.1f}"])
    common.print_table(["atoms of a rank", "ghosts for each", "µs per atom"], rows)


def million(data):
    silicon_model(data)
    seconds = in_lammps(1, 50, steps=2)[0]
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e9
    print(f"1,000,000 atoms: {seconds:.1f} s a step, and {peak:.1f} GB")


def strain(data):
    script = shutil.copy(Path(__file__).parents[1] / "examples/lammps/strain.lmp", FOLDER)
    settings = {"elements": "Cu", "reference": "emt", "region_atoms": 120, "interval": 200}
    lmp = "mpirun --bind-to none -n 2 lmp"
    summary = nnp_uq.run_lammps(run := FOLDER / "strain", script=script, lmp=lmp, **settings)
    print(summary.status, summary.calls, summary.seconds, summary.accuracy, sep="\n")
    curve = np.concatenate(
        [np.loadtxt(path, ndmin=2) for path in sorted(FOLDER.glob("strain*.txt"))]
    )
    top, end = curve[curve[:, 1].argmax()], curve[curve[:, 0].argmax()]
    print(f"Strain and GPa: {top} at most, {end} at the end")
    errors = against_the_box(run, EMT())
    missed = np.mean(np.linalg.norm(errors, axis=2) > DEFAULT_TOLERANCE)
    row = [len(errors), f"{missed:.3%}", f"{1000 * np.sqrt(np.mean(errors**2)):.1f}"]
    common.print_table(["frames", "atoms over the tolerance", "force RMSE, meV/Å"], [row])


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for name in sys.argv[2:]:
        {"speed": speed, "million": million, "strain": strain}[name](Path(sys.argv[1]))
