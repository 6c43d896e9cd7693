"""Labels in other units, under other conventions, or that cannot be right."""

import json
import shutil
from pathlib import Path

import ase.db
import ase.io
import numpy as np
import pytest
from ase import Atoms, units
from ase.build import bulk, molecule
from ase.calculators.emt import EMT
from ase.calculators.singlepoint import SinglePointCalculator
from typer.testing import CliRunner

import nnp_uq
from nnp_uq.cli.app import application
from nnp_uq.data.labels import read_frames
from nnp_uq.data.source import ReadSettings
from nnp_uq.data.structures import read_structures
from nnp_uq.data.units import factor
from nnp_uq.errors import InputError
from nnp_uq.training import preparation
from nnp_uq.training.settings import TrainSettings
from nnp_uq.workflows.data_inspection import inspect_data

INPUTS = Path(__file__).parent / "inputs"
MODEL = Path(__file__).parent / "released/v1/counted.nnp"
KCAL = 0.0433641


def read(path, **settings):
    return read_frames([INPUTS / path], ReadSettings.parse(settings))


def edited(tmp_path, name, *changes):
    text = (INPUTS / name).read_text()
    for old, new in zip(changes[::2], changes[1::2], strict=True):
        assert old in text
        text = text.replace(old, new)
    (path := tmp_path / Path(name).name).write_text(text)
    return path


def copper(count=12, step=0.02, **scales):
    """Frames that follow each other closely, with EMT's labels times `scales`."""
    atoms, frames, random = bulk("Cu", a=3.5, cubic=True), [], np.random.default_rng(0)
    atoms.rattle(0.15, seed=1)
    for _ in range(count):
        atoms.positions += random.normal(0, step, (4, 3))
        atoms.calc = EMT()
        labels = {"energy": atoms.get_potential_energy(), "forces": atoms.get_forces()}
        labels["stress"] = atoms.get_stress()
        frames.append(frame := atoms.copy())
        scaled = {name: value * scales.get(name, 1) for name, value in labels.items()}
        frame.calc = SinglePointCalculator(frame, **scaled)
    return frames


def saved(path, frames):
    ase.io.write(path, frames)
    return path


def assert_copper(frames):
    for frame, truth in zip(frames, copper(), strict=True):
        np.testing.assert_allclose(frame.atoms.positions, truth.positions, atol=1e-6)
        np.testing.assert_allclose(frame.atoms.cell, truth.cell, atol=1e-6)
        assert frame.energy == pytest.approx(truth.get_potential_energy(), rel=1e-5)
        np.testing.assert_allclose(frame.forces, truth.get_forces(), atol=1e-4)
        np.testing.assert_allclose(frame.stress, truth.get_stress(), atol=1e-6)


@pytest.mark.parametrize(
    ("unit", "quantity", "value"),
    [
        ("Hartrees", "energy", 27.21139),
        ("a.u.", "forces", 51.42207),
        ("Ry/Bohr", "forces", 25.71103),
        ("kcal/(mol*Å)", "forces", KCAL),
        ("kcal/mol/Ang", "forces", KCAL),
        ("kJ/mol/nm", "forces", 0.001036427),
        ("-eV/angstrom", "forces", -1),
        ("eV/Å³", "stress", 1),
        ("eV/Angstroms**3", "stress", 1),
        ("GPa", "stress", 1 / 160.21766),
        ("kbar", "stress", -1 / 1602.1766),
        ("-kbar", "stress", 1 / 1602.1766),
    ],
)
def test_units_as_people_spell_them(unit, quantity, value):
    assert factor(unit, quantity) == pytest.approx(value, rel=1e-6)


@pytest.mark.parametrize(
    "changes",
    [
        (),
        ("energy-unit", "Energy_Units", "force-unit", "forces_unit", "=hartree ", "=a.u. "),
        ("energy=", "REF_energy=", ":force:", ":REF_forces:", " stress=", " dft_stress="),
        ("energy-unit=hartree force-unit=hartree/bohr", 'units="Ha, Ha/Bohr"'),
    ],
)
def test_declared_units(tmp_path, changes):
    (frame,) = read(edited(tmp_path, "declared_units.xyz", *changes))
    assert frame.energy == pytest.approx(-31.565, abs=1e-3)
    assert frame.forces[0, 2] == pytest.approx(1.543, abs=1e-3)
    assert frame.stress[0] == pytest.approx(0.01248, abs=1e-5)
    assert frame.atoms.positions[1, 2] == 0.8


def test_a_declared_unit_whose_label_has_another_name(tmp_path, caplog):
    path = edited(tmp_path, "declared_units.xyz", "energy=", "E0=")
    assert read(path, energy_key="E0")[0].energy == pytest.approx(-31.565, abs=1e-3)
    assert not caplog.text
    read_structures(path)
    assert "no such label is found to convert" in caplog.text


def test_a_declaration_overrules_a_flag_and_must_be_understood(tmp_path, caplog):
    assert read("declared_units.xyz", energy_unit="Ry")[0].energy == pytest.approx(-31.565, 1e-4)
    assert "overrules --energy-unit" in caplog.text
    with pytest.raises(InputError, match="frame 0: 'erg' is no unit of energy"):
        read(edited(tmp_path, "declared_units.xyz", "=hartree ", "=erg "))
    with pytest.raises(InputError, match="per bohr or per Å: give --forces-unit"):
        read(edited(tmp_path, "declared_units.xyz", "force-unit=hartree/bohr", ""))
    with pytest.raises(InputError, match=r"'length_unit'.*no unit of length"):
        read("water.xyz", length_unit="eV")


@pytest.mark.parametrize("name", ["a.xyz", "a.traj", "a.db"])
def test_flags_give_the_units_of_any_file_that_does_not_fix_them(tmp_path, name):
    hartree, bohr = units.Hartree, units.Bohr
    frames = copper(energy=1 / hartree, forces=bohr / hartree, stress=bohr**3 / hartree)
    for frame in frames:
        results = frame.calc.results
        frame.set_cell(frame.cell / bohr, scale_atoms=True)
        frame.calc = SinglePointCalculator(frame, **results)
    assert_copper(read(saved(tmp_path / name, frames), energy_unit="hartree", length_unit="bohr"))


def test_flags_leave_a_programs_own_output_alone(caplog):
    assert read("vasp_ml/OUTCAR", energy_unit="Ry")[0].energy == -6.1
    assert "fixes its units" in caplog.text
    store = MODEL.with_name("run") / "labels.db"
    assert read(store, energy_unit="Ry")[0].energy == read(store)[0].energy


def test_units_in_a_databases_metadata_and_in_a_labels_name(tmp_path):
    database = ase.db.connect(tmp_path / "a.db")
    database.write(molecule("H2"), data={"energy": np.array([-100.0])})
    database.metadata = {"_distance_unit": "Ang", "_property_unit_dict": {"energy": "kcal/mol"}}
    assert read(tmp_path / "a.db")[0].energy == pytest.approx(-100 * KCAL, rel=1e-5)
    path = edited(tmp_path, "water.xyz", "3\n\n", "3\nenergy = -76.3 Hartree\n")
    assert read(path, energy_key="energy_hartree")[0].energy == pytest.approx(-2076.229)


def test_n2p2_says_what_it_assumed_and_takes_flags(caplog):
    assert read("n2p2_ev/input.data")[0].atoms.cell[0, 0] == pytest.approx(3.6 * units.Bohr)
    assert "assuming bohr and hartree" in caplog.text
    caplog.clear()
    (frame,) = read("n2p2_ev/input.data", length_unit="angstrom", energy_unit="eV")
    assert (frame.atoms.cell[0, 0], frame.energy, frame.forces[0, 0]) == (3.6, -14.8, -0.3)
    assert not caplog.text


def test_the_given_files_in_undeclared_units():
    with pytest.raises(InputError, match=r"likely kcal/mol/angstrom.*--energy-unit kcal/mol"):
        read("kcal_per_mol.xyz")
    frame = read("kcal_per_mol.xyz", energy_unit="kcal/mol")[0]
    assert (frame.energy, frame.forces[0, 2]) == pytest.approx((-137.718, -3.5886), abs=1e-3)
    with pytest.raises(InputError, match=r"likely bar.*--stress-unit bar"):
        read("stress_in_bar.xyz")
    assert read("stress_in_bar.xyz", stress_unit="bar")[0].stress[0] == pytest.approx(-0.1, 1e-5)
    with pytest.raises(InputError, match="no matter has stress of 1000 eV/Å³"):
        read("stress_in_bar.xyz", stress_unit="GPa")


@pytest.mark.parametrize(
    ("scales", "settings", "message"),
    [
        ({"energy": 96.4853, "forces": 96.4853}, {"energy_unit": "kJ/mol"}, "likely kJ/mol"),
        ({"forces": 1000}, {"forces_unit": "meV/Å"}, "likely meV/angstrom"),
        ({"stress": 160.21766}, {"stress_unit": "GPa"}, "GPa"),
        ({"stress": -1602.1766}, {"stress_unit": "kbar"}, "kbar"),
        ({"forces": -1}, {"forces_unit": "-eV/Å"}, r"by -(1|0\.9).* times.*gradients"),
        ({"forces": 1 / 51.42207}, {"forces_unit": "hartree/bohr"}, r"by 5\d(\.\d)? times"),
    ],
)
def test_another_unit_or_sign_is_refused_until_it_is_given(tmp_path, scales, settings, message):
    path = saved(tmp_path / "a.xyz", copper(**scales))
    with pytest.raises(InputError, match=message):
        read(path)
    assert_copper(read(path, **{"stress_unit": "eV/Å3"} | settings))


def test_energies_with_all_electrons_betray_their_unit(tmp_path, caplog):
    read(edited(tmp_path, "water.xyz", "3\n\n", "3\nenergy=-2076.2\n"))
    assert "hartree" not in caplog.text
    read(edited(tmp_path, "water.xyz", "3\n\n", "3\nenergy=-76.3\n"))
    assert "--energy-unit hartree" in caplog.text
    with pytest.raises(InputError, match="--energy-unit kcal/mol"):
        read(edited(tmp_path, "water.xyz", "3\n\n", "3\nenergy=-47879\n"))


def test_great_forces_need_atoms_that_are_pressed_together(tmp_path):
    pressed = Atoms("Cu2", [[0, 0, 0], [0, 0, 1.2]], calculator=EMT())
    assert pressed.get_forces().max() > 50
    assert read(saved(tmp_path / "a.xyz", [pressed] * 3))[0].forces.max() > 50
    frames = copper()
    frames[7].calc.results["forces"][0, 0] = 1e4
    with pytest.raises(InputError, match=r"frame 7: no matter has forces of 1e\+04"):
        read(saved(tmp_path / "a.xyz", frames))


def test_a_stress_and_a_virial_must_agree(tmp_path):
    name = "stress_opposite_sign.xyz"
    with pytest.raises(InputError, match="stress and its virial disagree in sign"):
        read(name)
    assert read(name, virial_key="virial")[0].stress[0] == pytest.approx(-0.05)
    assert read(edited(tmp_path, name, "0.05", "-0.05"))[0].stress[0] == -0.05
    with pytest.raises(InputError, match="virial disagree:"):
        read(edited(tmp_path, name, "0.05", "-0.5", "stress", "REF_stress"))


def test_one_structure_with_two_energies(tmp_path, caplog):
    paths = [saved(tmp_path / name, copper(2)) for name in ("a.xyz", "b.xyz")]
    read_frames(paths)
    assert not caplog.text
    read_frames([paths[0], saved(paths[1], copper(2, energy=2))])
    assert "a.xyz, frame 0 and" in caplog.text and "one level of theory" in caplog.text


def test_six_stresses_and_a_header_in_capitals(tmp_path):
    voigt = [0.011, 0.012, 0.013, 0.001, 0.002, 0.003]
    assert read("stress_six.xyz")[0].stress.tolist() == voigt
    (frame,) = read(edited(tmp_path, "stress_six.xyz", "stress=", 'how="stress=6" virial='))
    assert frame.stress == pytest.approx(-np.array(voigt) / 11.664)
    assert frame.atoms.info["how"] == "stress=6"
    (frame,) = read("upper_properties.xyz")
    assert (frame.energy, frame.forces[0, 0], frame.config_type) == (-7.5, 0.1, "bulk")
    assert frame.stress[0] == pytest.approx(-0.05) and frame.atoms.positions[1, 0] == 2


@pytest.mark.parametrize("key", ["config_forces_weight", "Force_Weight", "weight_forces"])
def test_a_weight_of_zero_means_no_label(tmp_path, key):
    (frame,) = read(edited(tmp_path, "zero_weight.xyz", "config_forces_weight", key))
    assert frame.forces is None and frame.energy == -29.1


def test_weights_of_other_labels_and_of_whole_frames(tmp_path, caplog):
    frames = copper(4)
    frames[0].info["config_energy_weight"] = 0
    frames[1].info["config_stress_weight"] = 0.0
    frames[2].info["config_weight"] = 0
    frames[3].info["weight"] = 5
    found = read(saved(tmp_path / "a.traj", frames))
    lacking = [(frame.energy is None, frame.stress is None) for frame in found]
    assert lacking == [(True, False), (False, True), (False, False)]
    assert "only 0 counts" in caplog.text


def prepared(path, **settings):
    return preparation.prepare([INPUTS / path], TrainSettings.parse(settings)).model


@pytest.mark.parametrize("key", ["charge", "total_charge"])
def test_a_lone_ion_sets_no_isolated_energy(tmp_path, key):
    isolated = prepared(edited(tmp_path, "lone_ion.xyz", "charge", key)).offsets.isolated
    assert np.isnan(isolated[17]) and isolated[1] == pytest.approx(-10.70721)


def test_lone_atoms_of_another_code(tmp_path):
    name = "foreign_lone_atoms.xyz"
    with pytest.raises(InputError, match=r"6198 eV per atom above.*another code"):
        prepared(name)
    with pytest.raises(InputError, match=r"61\.\d+ eV per atom below"):
        prepared(edited(tmp_path, name, "-12520.0", "-0.3"))
    assert prepared(edited(tmp_path, name, "-12520.0", "-120")).offsets.isolated[17] == -120
    assert np.isnan(prepared(name, offsets="fitted").offsets.isolated).all()


def test_two_spins_of_one_composition_are_not_trained_on(tmp_path):
    frames = copper(4)
    for frame, multiplicity in zip(frames, (1, 1, 3, 1), strict=True):
        frame.info["multiplicity"] = multiplicity
    path = saved(tmp_path / "a.xyz", frames)
    with pytest.raises(InputError, match="two spins of one composition"):
        nnp_uq.train(path, tmp_path / "a.nnp", steps=1, backend="eager")
    assert "two spins" in nnp_uq.inspect(path)["problems"][0]


def test_preparation_runs_where_it_is_told_to(tmp_path, monkeypatch):
    made, evaluator = [], preparation.Evaluator

    def watched(model, *hardware):
        made.append(hardware)
        return evaluator(model, *hardware)

    monkeypatch.setattr(preparation, "Evaluator", watched)
    prepared(saved(tmp_path / "a.xyz", copper(3)), start_from=MODEL, backend="eager", device="cpu")
    assert made == [("eager", "cpu")] * 2


@pytest.mark.parametrize(
    "changes",
    [
        (),
        ("energy=", "TotEnergy=", ":force:", ":Forces:", "virial=", "Virials="),
        ("energy=-10.8", "energy=5 free_energy=-10.8"),
        ("energy=-10.8", "energy=-10800 energy-unit=meV force-unit=eV/A", "0.4", "400"),
    ],
)
@pytest.mark.parametrize("command", ["predict", "select"])
def test_a_files_labels_survive_commands(tmp_path, command, changes):
    path, output = (
        edited(tmp_path, "force_and_virial.xyz", "Si", "Cu", *changes),
        tmp_path / "o.xyz",
    )
    extra = {"count": 1} if command == "select" else {}
    getattr(nnp_uq, command)(MODEL, path, output, backend="eager", **extra)
    (frame,) = read(output)
    assert (frame.energy, frame.forces[0, 0]) == pytest.approx((-10.8, 0.5))
    assert frame.stress[0] == pytest.approx(-0.4 / 39.366)
    if command == "predict":
        assert "REF_forces" in read_structures(output)[0].arrays


def test_inspect_shows_ranges_states_assumptions_and_odd_frames(tmp_path):
    frames = copper(20, step=0.005)
    for frame in frames[10:]:  # Another composition is no outlier.
        results = frame.calc.results
        frame.symbols[0], frame.info["total_charge"] = "Au", 1
        frame.calc = SinglePointCalculator(frame, **results | {"energy": results["energy"] - 40})
    frames[3].calc.results["energy"] += 4
    frames[15].calc.results["forces"][0] = 15, 0, 0
    frames[0].info["weight"] = 2
    facts = inspect_data(saved(tmp_path / "a.xyz", frames), ReadSettings())
    energies = [frame.calc.results["energy"] / 4 for frame in frames]
    assert facts["ranges"]["energy_per_atom"]["min"] == pytest.approx(min(energies))
    assert facts["ranges"]["largest_force"]["max"] == 15
    assert facts["states"] == {"no charge or spin": 10, "charge 1": 10}
    assert "weights" in facts["assumed"][0] and not facts["problems"]
    odd = sorted(text.split(", ")[1][:23] for text in facts["stand_out"])
    assert odd == ["frame 15: largest force", "frame 3: energy per ato"]
    assert "kcal/mol" in inspect_data(INPUTS / "kcal_per_mol.xyz", ReadSettings())["problems"][0]


def test_a_store_gives_the_labels_in_use_and_names_them_by_row(tmp_path):
    path = Path(shutil.copy(MODEL.with_name("run") / "labels.db", tmp_path))
    nnp_uq.exclude(path, [1, 3])
    assert [frame.origin.rpartition(" row ")[2] for frame in read(path)] == list("2456")
    nnp_uq.exclude(path, [2, 4, 5, 6])
    assert nnp_uq.inspect(path)["frames"] == 0
    with pytest.raises(InputError, match="no structure that can be used"):
        read(path)


def test_the_flags_reach_the_readers(tmp_path):
    def run(*words):
        result = CliRunner().invoke(application(()), [*map(str, words), "--backend", "eager"])
        assert result.exit_code == 0, result.exception

    scores = {}
    for unit, scale in (("eV", 1), ("meV", 1000)):
        path = saved(tmp_path / f"{unit}.xyz", copper(3, energy=scale, forces=scale, stress=scale))
        run("evaluate", MODEL, path, "--energy-unit", unit, "--json", path.with_suffix(".json"))
        scores[unit] = json.loads(path.with_suffix(".json").read_text())["overall"]["force_rmse"]
    assert scores["meV"] == pytest.approx(scores["eV"])
    run("predict", MODEL, INPUTS / "types_only.dump", "-o", tmp_path / "o.xyz", "--types", "Cu,Au")
    assert str(ase.io.read(tmp_path / "o.xyz").symbols) == "AuCu2"
