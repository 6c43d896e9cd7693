"""Learning from scripts that real LAMMPS runs."""

import json
import subprocess
import sys
from pathlib import Path

import ase.io
import numpy as np
import pytest
from ase.build import bulk
from ase.calculators.emt import EMT

import nnp_uq
from nnp_uq.calculators import NNPCalculator
from nnp_uq.errors import InputError
from nnp_uq.runs.folder import RunFolder
from tests.browser import chromium, opened
from tests.external import lammps
from tests.external.test_lammps import ELEMENTS, INCLUDE, triclinic
from tests.inputs.rigid_ions import RigidIons
from tests.runs import stored, wait_until
from tests.systems import salt

QUICK = {"steps": 100}


def script(atoms, elements, rest):
    Path("in.lmp").write_text(lammps.beginning(atoms, elements) + INCLUDE + rest)
    return {"script": "in.lmp", "elements": elements, "reference": "emt"}


def test_lammps_takes_the_references_forces_and_pressure_at_a_hand_off():
    atoms = triclinic()
    moving = "velocity all create 600 1\ntimestep 0.004\nfix move all nve\nrun 60\n"
    settings = script(atoms, ELEMENTS, lammps.RECORDING + moving)
    summary = nnp_uq.run_lammps(
        "run", lmp=lammps.command(2), interval=1, learning=QUICK, **settings
    )
    assert (summary.status, summary.steps) == ("finished", 60) and summary.spot_checks
    frames, steps, totals = ase.io.read("run/trajectory.xyz", ":"), lammps.dumped(), lammps.totals()
    assert {frame.info["source"] for frame in frames} == {"nnp", "reference"}
    for step, frame in enumerate(frames):
        atoms.positions, atoms.calc = steps[step]["positions"], EMT()
        assert frame.positions == pytest.approx(atoms.positions, abs=1e-7)
        assert frame.info["time_fs"] == pytest.approx(4 * step)
        used = frame if frame.info["source"] == "nnp" else atoms
        assert steps[step]["forces"] == pytest.approx(used.get_forces(), abs=1e-5)
        assert totals["energy"][step] == pytest.approx(used.get_potential_energy(), abs=1e-5)
        assert totals["stress"][step] == pytest.approx(used.get_stress(), abs=1e-6)
        assert np.linalg.norm(frame.get_forces() - atoms.get_forces(), axis=1).max() < 0.5
    assert nnp_uq.audit("run", checks=3).checks >= 3 and nnp_uq.inspect("run")["accuracy"]
    assert "60 steps of LAMMPS" in nnp_uq.report("run", "run.html").read_text()
    assert nnp_uq.run_lammps("run", interval=1, learning=QUICK, **settings).steps == 60


def test_a_stopped_run_has_a_page_with_its_steps_and_its_structure():
    moving = "velocity all create 600 1\ntimestep 0.004\nfix move all nve\nrun 60\n"
    settings = script(triclinic(), ELEMENTS, moving) | {"threshold": 0, "learning": {"steps": 5}}
    summary = nnp_uq.run_lammps("run", max_calls=15, **settings)
    step = summary.reason.partition(":")[0]
    assert summary.status == "stopped" and step != "step 0"
    with chromium() as browser, opened(browser, nnp_uq.report("run", "a.html").resolve()) as report:
        assert report.text("h1").startswith(f"The run stopped at {step}: the budget of 15")
        assert report.text("#caption") == f"{step.capitalize()}, at which the run ended"
        assert report.command()[0] == "lammps" and "worst atom" in report.text("#timeline .legend")


def test_analyse_takes_the_scripts_last_steady_stretch():
    moving = """velocity all create 600 1
timestep 0.008
fix move all nvt temp 300 600 0.2
run 100
unfix move
fix move all npt temp 600 600 0.2 iso 0 0 1.0
run 1500
"""
    settings = script(bulk("Cu", a=3.63, cubic=True) * 2, ["Cu"], moving)
    nnp_uq.run_lammps("run", lmp=lammps.command(1), interval=2, learning=QUICK, **settings)
    found = nnp_uq.analyse("run", "numbers", skip=0)
    assert (found["first_step"], found["picoseconds"]) == (102, pytest.approx(12))
    assert found["coordination"]["Cu-Cu"]["value"] == pytest.approx(12, abs=0.1)
    assert 8.6 < found["density"]["value"] < 9 and found["enthalpy"]["error"] > 0
    assert 100 < found["vibrational_bands"][-1]["frequency"]["value"] < 270


def test_two_ranks_learn_a_salts_charges():
    atoms, moving = (
        salt(0, 0.03, (1, 1, 3)),
        "velocity all create 600 1\nfix move all nve\nrun 30\n",
    )
    settings = script(atoms, ["Na", "Cl"], lammps.RECORDING + moving)
    settings["reference"] = {"calculator": "tests.inputs.rigid_ions.RigidIons", "level": "ions"}
    summary = nnp_uq.run_lammps("run", lmp=lammps.command(2), learning=QUICK, **settings)
    atoms.positions = (last := lammps.dumped()[30])["positions"]
    assert summary.status == "finished"
    np.testing.assert_allclose(last["forces"], RigidIons().get_forces(atoms), atol=0.1)
    np.testing.assert_allclose(abs(NNPCalculator("run/model.nnp").get_charges(atoms)), 1, atol=0.05)


# Loops, a branch, a value taken on the way, and a strain that is defined before the runs it spans.
PULLING = """
velocity all create 300 1  # $no variable
timestep 0.002
fix heat all npt temp 300 300 0.1 iso 0 0 1
run 10
unfix heat
variable start equal $(lx)
fix heat all nvt temp 300 &
    400 0.1
fix pull all deform 1 x scale 1.01
variable pass loop 3
label again
    if "${pass} == 2" then "run 40" elif "${pass} == 3" "run 30" else "run 20"
    next pass
jump SELF again
print "$(lx/v_start)" file strain.txt
"""


def test_halts_and_a_kill_change_nothing_in_what_the_script_does(emt_model_file):
    settings = script(triclinic(), ELEMENTS, lammps.RECORDING + PULLING)
    nnp_uq.export(emt_model_file, "potential.lmp", elements=ELEMENTS, allow_extrapolation=True)
    lammps.run(Path("in.lmp").read_text())
    plain, strain = lammps.dumped(), float(Path("strain.txt").read_text())
    assert strain == pytest.approx(1.01**3)
    Path("strain.txt").unlink()

    settings |= {"model": str(emt_model_file), "threshold": 1e3, "restart_minutes": 0}
    Path("run.yaml").write_text(json.dumps(settings))
    command = [sys.executable, "-m", "nnp_uq", "lammps", "--config", "run.yaml", "-o", "run"]
    killed, folder = subprocess.Popen(command), RunFolder("run")
    wait_until(lambda: folder.read_tally().last_step > 40 or killed.poll() is not None)
    killed.kill()
    assert killed.wait() and not Path("strain.txt").exists()
    subprocess.run([*command, "--lmp", lammps.command(2)], check=True)

    before, after = lammps.dumped("atoms.part1.dump"), lammps.dumped()
    assert 30 < max(before) == min(after) < 100 and sorted(before | after) == sorted(plain)
    assert after[100]["positions"] == pytest.approx(plain[100]["positions"], abs=1e-3)
    assert float(Path("strain.txt").read_text()) == pytest.approx(strain)
    records = list(folder.records(folder.read_tally().last_step))
    assert [record.step for record in records] == list(range(len(records)))
    assert records[-1].time_fs == pytest.approx(200)


def test_a_box_learns_from_regions_and_keeps_its_labels_over_a_stop():
    atoms = bulk("Cu", a=3.59, cubic=True) * 4
    rest = "velocity all create 900 1\ntimestep 0.004\nfix move all nve\nrun 20\n"
    settings = script(atoms, ["Cu"], rest + lammps.RECORDING + "run 20\n")
    settings |= {"region_atoms": 60, "learning": QUICK, "restart_minutes": 0, "spot_checks": 0.25}
    stopped = nnp_uq.run_lammps("run", max_calls=1, **settings)
    assert stopped.status == "stopped" and (before := stored(Path("run/labels.db")))
    summary = nnp_uq.run_lammps("run", lmp=lammps.command(2), workers=2, **settings)
    assert summary.status == "finished" and summary.accuracy.per_atom
    assert stored(Path("run/labels.db"))[: len(before)] == before
    assert max(len(label.frame) for label in RunFolder("run").read_labels()) <= 60
    last = lammps.dumped()[40]
    atoms.positions = last["positions"]
    assert np.linalg.norm(last["forces"] - EMT().get_forces(atoms), axis=1).max() < 0.25


def test_a_taught_run_minimises_and_learns_an_element_that_arrives(model_file):
    atoms = bulk("Cu", a=3.7, cubic=True) * 2
    atoms.rattle(0.05, seed=0)
    rest = "minimize 0 0.5 5 10\nset atom 1 type 1\nfix move all nve\n" + lammps.RECORDING + "run 3"
    settings = script(atoms, ELEMENTS, rest) | {
        "teacher": str(model_file),
        "learning": {"steps": 40},
    }
    summary = nnp_uq.run_lammps("run", **settings)
    assert summary.status == "finished" and summary.teacher_calls
    first = min(steps := lammps.dumped())
    atoms.positions, atoms.symbols[0] = steps[first]["positions"], "Au"
    assert steps[first]["forces"] == pytest.approx(EMT().get_forces(atoms), abs=1e-5)


@pytest.mark.parametrize(
    ("line", "message"),
    [("pair_style lj/cut 3", "put `include potential.lmp` there"), ("fix a all nvx", "nvx")],
)
def test_a_scripts_error_is_passed_on(line, message):
    with pytest.raises(InputError, match=message):
        nnp_uq.run_lammps("run", **script(triclinic(), ELEMENTS, line))
