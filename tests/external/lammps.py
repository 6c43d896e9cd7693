"""Running LAMMPS on a structure, and reading what it says."""

import subprocess
from pathlib import Path

import ase.io
import numpy as np
from ase import units


def command(ranks):
    return f"mpirun --bind-to none -n {ranks} lmp"


def beginning(atoms, elements, before=""):
    """The cell must be lower triangular, as LAMMPS's is."""
    ase.io.write(
        "start.data", atoms, "lammps-data", specorder=elements, masses=True, velocities=True
    )
    boundary = " ".join("p" if each else "f" for each in atoms.pbc)
    return f"units metal\nboundary {boundary}\n{before}\nread_data start.data\n"


def run(script, ranks=1, fails=False):
    Path("in.lmp").write_text(script)
    done = subprocess.run(
        [*command(ranks).split(), "-in", "in.lmp"], capture_output=True, text=True, timeout=300
    )
    assert bool(done.returncode) == fails, done.stdout + done.stderr
    return done.stdout + done.stderr


# Writes each step's atoms and totals.
RECORDING = """
compute own all pe/atom
compute virial all pressure NULL virial
compute worst all reduce max f_epistemic
dump atoms all custom 1 atoms.dump id xu yu zu fx fy fz c_own f_epistemic proc
dump_modify atoms sort id format float %.12g
thermo_style custom step pe etotal c_worst c_virial[*]
thermo 1
fix totals all print 1 "$(step) $(pe) $(etotal) $(c_worst) $(lx) $(c_virial[1]) $(c_virial[2]) &
$(c_virial[3]) $(c_virial[6]) $(c_virial[5]) $(c_virial[4])" file totals.txt screen no
"""


def dumped(file="atoms.dump"):
    """Each step's columns, by name."""
    steps = {}
    for text in Path(file).read_text().split("ITEM: TIMESTEP\n")[1:]:
        table = np.loadtxt(text.partition("ITEM: ATOMS")[2].splitlines()[1:], ndmin=2)
        names = "positions", "forces", "energies", "epistemic", "rank"
        columns = np.split(table[:, 1:], [3, 6, 7, 8], axis=1)
        steps[int(text.split()[0])] = dict(zip(names, map(np.squeeze, columns), strict=True))
    return steps


def totals(file="totals.txt"):
    table = np.loadtxt(file, ndmin=2)
    named = dict(zip(("step", "energy", "total", "worst", "lx"), table.T, strict=False))
    return named | {"stress": -table[:, 5:] * units.bar}
