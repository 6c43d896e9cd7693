"""The examples for PLUMED, i-PI and OpenMM, on the real programs."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import ase.io
import numpy as np
import pytest
from ase import units
from ase.build import bulk

import nnp_uq
from nnp_uq.calculators import NNPCalculator
from tests import systems
from tests.external import lammps
from tests.manual import follow
from tests.runs import wait_until

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_the_manuals_page_runs():
    follow("docs/lammps.md")
    epistemic = np.loadtxt("melt.dump", skiprows=9)[:, -1]
    assert len(epistemic) == 256 and 0 < epistemic.min() <= epistemic.max() < 0.1
    assert nnp_uq.inspect("melt")["steps"] == 30


def test_the_tutorial_of_a_crystal_runs():
    follow("docs/tutorial-crystal.md")
    assert nnp_uq.inspect("copper")["properties"]["vacancy_Cu"]["value"] == pytest.approx(
        1.23, 0.01
    )
    assert len(np.loadtxt("melt.dump", skiprows=9)) == 256


def test_plumed_fills_the_well_in_lammps(model_file):
    shutil.copy(EXAMPLES / "lammps/plumed.dat", ".")
    nnp_uq.export(model_file, "potential.lmp", elements="Cu", allow_extrapolation=True)
    script = "variable steps index 600\n" + (EXAMPLES / "lammps/metadynamics.lmp").read_text()
    lammps.run(script)
    hills, (_, neighbours, bias) = np.loadtxt("HILLS"), np.loadtxt("COLVAR").T
    assert len(hills) == 12 and bias[0] == 0 and bias.max() > 0.02
    assert 3 < neighbours[0] < 6 and np.ptp(neighbours) > 0.1


def test_the_conductivity_is_the_heat_carried_over_the_gradient():
    atoms = [systems.labelled(rattled_copper(seed)) for seed in range(40)]
    ase.io.write("copper.xyz", atoms)
    nnp_uq.train("copper.xyz", "copper.nnp", steps=200)
    nnp_uq.export("copper.nnp", "potential.lmp", elements="Cu")
    sizes = {"width": 2, "length": 12, "layers": 12, "every": 20, "steps": 1500}
    script = "".join(f"variable {name} index {size}\n" for name, size in sizes.items())
    said = lammps.run(script + (EXAMPLES / "lammps/conductivity.lmp").read_text())
    _, _, totals, heats = np.loadtxt(said.rpartition("f_swap")[2].split("Loop")[0].splitlines()).T
    assert np.ptp(totals) < 0.02 * np.ptp(heats)
    temperatures = np.loadtxt("profile.txt", skiprows=4)[:, 3]
    assert temperatures[0] < temperatures[3] < temperatures[6] > temperatures[9] > temperatures[0]
    halves = (temperatures[1:6] + temperatures[:6:-1]) / 2
    gradient = np.polyfit(3.61e-10 * np.arange(5), halves, 1)[0]
    flux = np.ptp(heats) / units.J / (2 * (2 * 3.61e-10) ** 2 * 1500 * 5e-15)
    conductivity = float(said.partition("Conductivity:")[2].split()[0])
    assert conductivity == pytest.approx(flux / gradient, rel=2e-3)
    # Kinetic theory, C v l / 3, with a mean free path between an atom's spacing and the bar's half.
    per_length = 3 * units._k * 4 / 3.61e-10**3 * 3500 / 3
    assert 2.5e-10 < conductivity / per_length < 6 * 3.61e-10


def rattled_copper(seed):
    atoms = bulk("Cu", a=3.61, cubic=True) * (2, 1, 1)
    atoms.rattle(0.04 + 0.003 * seed, seed=seed)
    return atoms


def test_path_integrals_conserve_their_energy(model_file):
    ase.io.write("start.xyz", atoms := systems.cluster())
    address, text = f"nnp-uq-{os.getpid()}", (EXAMPLES / "path-integrals/input.xml").read_text()
    Path("input.xml").write_text(text.replace(">nnp-uq<", f">{address}<").replace(">2000<", ">60<"))
    server = subprocess.Popen([sys.executable, Path(sys.executable).with_name("i-pi"), "input.xml"])
    try:
        wait_until(Path(f"/tmp/ipi_{address}").exists, seconds=60)
        client = [sys.executable, EXAMPLES / "path-integrals/client.py", model_file, address]
        assert "largest uncertainty" in subprocess.check_output(client, text=True, timeout=200)
        server.wait(60)
    finally:
        server.terminate()
    _, conserved, potential, kinetic = np.loadtxt("beads.out").T
    assert potential[0] == pytest.approx(
        NNPCalculator(model_file).get_potential_energy(atoms), abs=1e-4
    )
    assert np.ptp(conserved) < 0.02 * np.ptp(potential)
    assert kinetic[-1] == pytest.approx(1.5 * len(atoms) * units.kB * 300, rel=0.3)


def test_openmm_conserves_the_models_energy(model_file):
    ase.io.write("start.xyz", atoms := systems.cluster())
    command = [sys.executable, EXAMPLES / "openmm_md.py", model_file, "start.xyz", "300"]
    _, potential, kinetic, worst = np.loadtxt(subprocess.check_output(command).splitlines()).T
    (calculator := NNPCalculator(model_file)).get_forces(atoms)
    assert potential[0] == pytest.approx(calculator.results["energy"], abs=1e-5)
    assert worst[0] == pytest.approx(calculator.results["epistemic"].max(), rel=1e-3)
    assert np.ptp(potential + kinetic) < 0.005 * np.ptp(potential)
