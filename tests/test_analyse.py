"""`analyse` on real runs: what it writes, what it refuses, and that its advice works."""

import csv
import json
import shlex

import ase.io
import numpy as np
import pytest
from ase import units
from ase.md.bussi import Bussi

import nnp_uq
from nnp_uq.errors import InputError
from nnp_uq.workflows.analysis.conditions import _of_lammps
from tests.runs import column
from tests.systems import crystal

ALONE = {"allow_extrapolation": True, "temperature": 500, "timestep": 10}


@pytest.fixture
def solid(md, tmp_path):
    (crystal(0, 0.03) * 2).write(tmp_path / "start.xyz")
    return lambda **settings: md(**ALONE | {"steps": 1500, "interval": 2} | settings)


def follow(cli, command, *more):
    program, *words = shlex.split(command)
    assert program == "nnp-uq"
    return cli(*words, *more)


def test_the_numbers_are_those_of_the_frames_and_reach_files_and_report(
    solid, cli, report_of, tmp_path
):
    solid(integrator="npt", pressure_damping=500)
    printed = cli("analyse", "run", "-o", "numbers", "--skip", 300)
    found = json.loads((tmp_path / "numbers/analysis.json").read_text())
    frames = ase.io.read(tmp_path / "run/trajectory.xyz", "150:")
    densities = [1.660539 * each.get_masses().sum() / each.get_volume() for each in frames]
    assert found["density"]["value"] == pytest.approx(np.mean(densities))
    enthalpy = column(tmp_path / "run", "total_energy")[300::2].mean() / len(frames[0])
    assert found["enthalpy"]["value"] == pytest.approx(enthalpy)
    assert found["density"]["model_error"] is None and "has not checked" in printed
    assert "diffusion" not in found and "not diffusive" in printed
    with (tmp_path / "numbers/vibrational_spectrum.csv").open() as file:
        table = np.array([[row["frequency"], row["total"]] for row in csv.DictReader(file)], float)
    assert np.trapezoid(table[:, 1], table[:, 0]) == pytest.approx(3, rel=0.1)
    assert (tmp_path / "numbers/radial_distribution.png").stat().st_size > 10_000
    assert "Radial distribution" in nnp_uq.report(tmp_path / "run", tmp_path / "a.html").read_text()

    (audit,) = (each["command"] for each in found["notes"] if " audit " in each["command"])
    follow(cli, audit.replace("REF", "emt"))
    checked = nnp_uq.analyse(tmp_path / "run", tmp_path / "numbers", skip=300)
    assert checked["density"]["model_error"] is None
    assert any("too widely to reweight" in each["text"] for each in checked["notes"])


def test_the_advised_commands_give_what_was_refused(solid, cli, tmp_path):
    solid(integrator="langevin", interval=20)
    refused = nnp_uq.analyse(tmp_path / "run", tmp_path / "numbers")["refused"]
    assert "friction" in refused["diffusion"]["why"] and "apart" in refused["spectra"]["why"]
    follow(cli, refused["spectra"]["command"])
    assert nnp_uq.analyse(tmp_path / "run-next", tmp_path / "numbers")["vibrational_bands"]
    assert "bussi" in refused["diffusion"]["command"] and "npt" in refused["enthalpy"]["command"]


def test_a_ramp_has_no_average_but_its_end_has(solid, cli, tmp_path):
    solid(steps=200, final_temperature=700)
    with pytest.raises(InputError, match="from step 200 on") as refusal:
        nnp_uq.analyse(tmp_path / "run", tmp_path / "numbers")
    follow(cli, "nnp-uq" + str(refusal.value).split(": nnp-uq")[1])
    assert nnp_uq.analyse(tmp_path / "run", tmp_path / "numbers")["first_step"] >= 200
    with pytest.raises(InputError, match="Skip 200 steps"):
        nnp_uq.analyse(tmp_path / "run", tmp_path / "numbers", skip=10)


def test_a_model_that_is_still_learning_has_no_average(md, tmp_path):
    md(
        reference="emt",
        steps=70,
        interval=1,
        temperature=900,
        threshold=0.04,
        learning={"steps": 2},
    )
    assert 30 < sum(column(tmp_path / "run", "source", str) == "reference") < 70
    with pytest.raises(InputError, match=r"still learning.*nnp-uq md .*--steps"):
        nnp_uq.analyse(tmp_path / "run", tmp_path / "numbers", skip=0)


def test_other_models_give_a_spectrum_its_error_and_are_kept(solid, tmp_path):
    solid(steps=1400, learning={"steps": 5})
    found = nnp_uq.analyse(tmp_path / "run", tmp_path / "numbers", models=2, skip=100)
    band = found["vibrational_bands"][0]["frequency"]
    assert band["model_error_from"] == "models" and 0 < band["model_error"] < band["value"]
    kept = {path: path.stat().st_mtime_ns for path in tmp_path.glob("numbers/models/*/*.nnp")}
    assert nnp_uq.analyse(tmp_path / "run", tmp_path / "numbers", models=2, skip=100) == found
    assert len(kept) == 2 and all(path.stat().st_mtime_ns == at for path, at in kept.items())


def test_a_script_is_asked_what_it_did(adaptive, tmp_path):
    atoms, random = crystal(0, 0.03) * 2, np.random.default_rng(0)
    atoms.set_momenta(random.normal(0, 2.5, (len(atoms), 3)))
    atoms.calc = adaptive(threshold=1e3, spot_checks=0)
    Bussi(atoms, 15 * units.fs, 500, 100 * units.fs, rng=random).run(990)
    places = tmp_path / "labels.db", tmp_path / "numbers"
    assert "--timestep" in nnp_uq.analyse(*places, skip=100)["refused"]["spectra"]["command"]
    with pytest.raises(InputError, match="integrator and temperature"):
        nnp_uq.analyse(*places, timestep=15)
    found = nnp_uq.analyse(*places, skip=100, timestep=15, integrator="bussi", temperature=500)
    assert 50 < found["vibrational_bands"][0]["frequency"]["value"] < 300


def test_other_files_are_left_alone(solid, tmp_path):
    solid(steps=1)
    (own := tmp_path / "radial_distribution.csv").write_text("mine")
    with pytest.raises(InputError, match="choose another folder"):
        nnp_uq.analyse(tmp_path / "run", tmp_path)
    assert own.read_text() == "mine"


@pytest.mark.parametrize(
    ("fixes", "expected"),
    [
        (["all nve"], (0, None, None, True)),
        (["all nvt temp 300 300 0.1"], (0, 300, None, True)),
        (["all npt temp 300 300 0.1 iso 1e4 1e4 1"], (0, 300, 1, True)),
        (["all nve", "all langevin 300 300 0.1 7"], (0.01, 300, None, True)),
        (["all nve", "all temp/berendsen 300 300 0.1"], (0, None, None, False)),
        (["upper nvt temp 300 300 0.1"], (0, 300, None, False)),
        (["all nvt temp 300 900 0.1"], None),
        (["all nve", "all langevin v_T 300 0.1 7"], None),
        (["all npt temp 300 300 0.1 z 0 1e4 1"], None),
        (["all nve", "all deform 1 x erate 0.1"], None),
    ],
)
def test_what_lammps_held_is_read_from_its_fixes(fixes, expected):
    held = _of_lammps(range(100), 2.0, [f"fix {n} {each}" for n, each in enumerate(fixes)])
    found = held.friction, held.kelvin, held.pressure, held.dynamics is not None
    assert (found if held.steps else None) == expected
