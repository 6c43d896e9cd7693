"""Learning charges: from forces, from dipoles and on the fly, and judged where no label was."""

from dataclasses import replace

import ase.io
import numpy as np
import pytest
from ase import Atoms, units
from ase.build import bulk, molecule
from ase.calculators.calculator import PropertyNotImplementedError
from ase.calculators.singlepoint import SinglePointCalculator
from tblite.ase import TBLite

import nnp_uq
from nnp_uq.backends.coulomb.evaluator import CoulombEvaluator
from nnp_uq.backends.coulomb.field import Field
from nnp_uq.calculators import AdaptiveCalculator, NNPCalculator
from nnp_uq.data.frames import Frame
from nnp_uq.data.labels import read_frames
from nnp_uq.data.source import ReadSettings
from nnp_uq.data.store import LabelStore
from nnp_uq.errors import InputError
from nnp_uq.model.file import load_model
from nnp_uq.model.fragments import Fragment, KnownFragments
from nnp_uq.training.charges.fitting import fitted_coulomb
from tests.inputs.rigid_ions import RigidIons
from tests.runs import RELEASED
from tests.systems import cluster, labelled, salt

QUICK = {"steps": 300, "batch_atoms": 24}


def water(seed, charge=0):
    atoms = molecule("H2O")
    atoms.rattle(0.05, seed=seed)
    atoms.euler_rotate(*np.random.default_rng(seed).uniform(0, 360, 3))
    atoms.info = {"charge": charge, "spin": abs(charge)}
    return atoms


def by_xtb(atoms):
    state = {"charge": atoms.info["charge"], "multiplicity": atoms.info["spin"] + 1}
    (reference := TBLite(verbosity=0, **state)).get_forces(atoms)
    results = {name: reference.results[name] for name in ("energy", "forces", "dipole", "charges")}
    atoms.calc = SinglePointCalculator(atoms, **results)
    return atoms


@pytest.fixture(scope="module")
def waters(tmp_path_factory):
    """Labels and a model of water and of its cation."""
    folder = tmp_path_factory.mktemp("waters")
    ase.io.write(folder / "both.xyz", [water(seed, seed % 2) for seed in range(120)])
    nnp_uq.label(folder / "both.xyz", folder / "both.db", "xtb", workers=1)
    nnp_uq.train(folder / "both.db", folder / "both.nnp", steps=600, batch_atoms=18)
    return folder / "both.nnp"


def polarised_rod(calculator):
    """The force on sodium as a long wave displaces it: nearly all of it is from far away."""
    rod = bulk("NaCl", "rocksalt", a=5.62, cubic=True) * (1, 1, 10)
    wave = np.cos(2 * np.pi * rod.get_scaled_positions()[:, 2]) * (rod.numbers == 11)
    rod.positions[:, 2] += 0.03 * wave
    return calculator.get_forces(rod)[:, 2] @ wave


def test_forces_alone_give_a_salts_charges_and_its_field_in_a_long_rod(salt_model_file):
    calculator = NNPCalculator(salt_model_file)
    assert polarised_rod(calculator) == pytest.approx(polarised_rod(RigidIons()), rel=0.06)
    charges = calculator.get_charges(atoms := salt(99))
    np.testing.assert_allclose(charges, np.where(atoms.numbers == 11, 1, -1), atol=0.02)
    with pytest.raises(PropertyNotImplementedError, match="dipole needs a molecule"):
        calculator.get_dipole_moment(atoms)


def test_a_model_without_the_term_misses_that_and_gains_it_by_training_on(salt_file, tmp_path):
    nnp_uq.train(salt_file, old := tmp_path / "old.nnp", long_range="off", **QUICK)
    nnp_uq.train(salt_file, new := tmp_path / "new.nnp", start_from=old, **QUICK)
    before, after = (polarised_rod(NNPCalculator(path)) for path in (old, new))
    truth = polarised_rod(RigidIons())
    assert abs(after / truth - 1) < 0.1 and abs(before / truth - 1) > 0.3


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["ensemble", "taught", "distilled"])
def test_every_kind_of_model_keeps_the_field(kind, salt_file, salt_model_file, tmp_path):
    path = tmp_path / "model.nnp"
    if kind == "distilled":
        nnp_uq.distil(salt_model_file, path, **QUICK)
    else:
        own = (
            {"teacher": salt_model_file} if kind == "taught" else {"estimator": kind, "members": 2}
        )
        nnp_uq.train(salt_file, path, **QUICK | own | {"steps": 100 if kind == "taught" else 300})
    assert polarised_rod(NNPCalculator(path)) == pytest.approx(polarised_rod(RigidIons()), rel=0.1)


def test_a_run_from_nothing_finds_the_charges_and_writes_them(tmp_path):
    ase.io.write(tmp_path / "start.xyz", salt(0, 0.02))
    reference = {"calculator": "tests.inputs.rigid_ions.RigidIons", "level": "rigid ions"}
    settings = {"steps": 5, "interval": 5, "temperature": 600, "learning": {"steps": 60}}
    nnp_uq.run_md(
        tmp_path / "run",
        structure=tmp_path / "start.xyz",
        reference=reference,
        timestep=4,
        **settings,
    )
    last = ase.io.read(tmp_path / "run/trajectory.xyz")
    np.testing.assert_allclose(np.abs(last.get_charges()), 1, atol=0.05)


def test_an_alloy_has_no_term_unless_asked_and_an_old_model_stays_as_it_is(model_file, md):
    assert load_model(model_file).coulomb is None
    assert load_model(RELEASED / "v2/spaced.nnp").long_range == "off"
    with pytest.raises(PropertyNotImplementedError, match="a model with charges"):
        NNPCalculator(model_file).get_charges(cluster())
    with pytest.raises(InputError, match="gains them only by learning"):
        md(long_range="on")


def test_a_run_cannot_drop_the_charges_that_a_network_relies_on(salt_model_file, md, tmp_path):
    ase.io.write(tmp_path / "start.xyz", salt(0))
    with pytest.raises(InputError, match="relies on"):
        md(model=salt_model_file, long_range="off")


@pytest.mark.parametrize("charge", [0, 1])
def test_one_model_has_a_molecule_and_its_cation(waters, charge):
    calculator = NNPCalculator(waters)
    for seed in range(500, 505):
        truth = by_xtb(water(seed, charge))
        truth.calc.results["dipole"] += charge * np.array([3, 0, 0])
        (atoms := truth.copy()).translate((3, 0, 0))
        assert calculator.get_potential_energy(atoms) == pytest.approx(
            truth.get_potential_energy(), abs=0.03
        )
        np.testing.assert_allclose(calculator.get_forces(atoms), truth.get_forces(), atol=0.15)
        dipole, bar = calculator.get_dipole_moment(atoms), calculator.results["dipole_uncertainty"]
        assert np.abs(dipole - truth.get_dipole_moment()).max() < min(0.04, 5 * bar)
        assert calculator.results["charges"].sum() == pytest.approx(charge)


def test_two_neutral_molecules_far_apart_add_up_and_pull_as_dipoles(waters):
    calculator, left, right = NNPCalculator(waters, dtype="float64"), water(500), water(502)
    energies = [calculator.get_potential_energy(each) for each in (left, right)]
    one, other = (by_xtb(each.copy()).get_dipole_moment() for each in (left, right))
    for distance in (20, 2000):
        right.positions += (distance, 0, 0) - right.positions.mean(0) + left.positions.mean(0)
        attraction = calculator.get_potential_energy(left + right) - sum(energies)
        expected = units.Hartree * units.Bohr * (one @ other - 3 * one[0] * other[0]) / distance**3
        assert attraction == pytest.approx(expected, rel=0.3, abs=1e-9)
        assert calculator.results["epistemic"].max() < 0.1


def test_fragments_whose_charges_no_label_has_shown_are_handed_off(waters, tmp_path):
    pair = water(500, 1) + water(502)
    pair.positions[3:, 0] += 12
    assert NNPCalculator(waters).get_property("epistemic", pair).min() > 0.3
    options = {"labels": tmp_path / "a.db", "learning": {"steps": 20}, "spot_checks": 0}
    calculator = AdaptiveCalculator(waters, "xtb", threshold=0.3, **options)
    for atoms, source in ((water(502, 1), "nnp"), (pair, "reference")):
        calculator.get_forces(atoms)
        assert calculator.results["source"] == source
    assert calculator.results["charges"].sum() == pytest.approx(1)


def test_one_store_has_both_states_of_one_geometry(tmp_path):
    ase.io.write(tmp_path / "two.xyz", structures := [water(0, 0), water(0, 1)])
    nnp_uq.label(tmp_path / "two.xyz", tmp_path / "two.db", "xtb", workers=1)
    for frame, atoms in zip(LabelStore(tmp_path / "two.db").frames(), structures, strict=True):
        assert frame.energy == pytest.approx(by_xtb(atoms).get_potential_energy(), abs=1e-4)
        np.testing.assert_allclose(frame.dipole, atoms.get_dipole_moment(), atol=1e-3)
        np.testing.assert_allclose(frame.charges, atoms.get_charges(), atol=1e-3)


def test_a_files_dipoles_and_charges_are_read_under_any_key_and_unit(tmp_path):
    frames, renamed = [by_xtb(water(seed)) for seed in range(3)], []
    for frame in frames:
        atoms = Atoms(frame.numbers, frame.positions)
        atoms.info = {
            "energy": frame.get_potential_energy(),
            "mu": frame.get_dipole_moment() / units.Debye,
        }
        atoms.arrays |= {"forces": frame.get_forces(), "q": frame.get_charges()}
        renamed.append(atoms)
    ase.io.write(tmp_path / "plain.xyz", frames)
    ase.io.write(tmp_path / "renamed.xyz", renamed)
    keys = {"dipole_key": "mu", "charges_key": "q"}
    for name, settings in (("plain", {}), ("renamed", keys | {"dipole_unit": "debye"})):
        found = read_frames([tmp_path / f"{name}.xyz"], ReadSettings.parse(settings))
        for own, frame in zip(found, frames, strict=True):
            np.testing.assert_allclose(own.dipole, frame.get_dipole_moment(), atol=1e-6)
            np.testing.assert_allclose(own.charges, frame.get_charges(), atol=1e-6)
    with pytest.raises(InputError, match="as if they were in debye"):
        read_frames([tmp_path / "renamed.xyz"], ReadSettings.parse(keys))


def test_charges_that_the_labels_cannot_fix_make_a_larger_cell_uncertain(tmp_path):
    """In two atoms' cell, every ion moves with all its images."""
    frames = [bulk("NaCl", "rocksalt", a=5.62) for _ in range(100)]
    for seed, frame in enumerate(frames):
        frame.rattle(0.05, seed=seed)
    ase.io.write(tmp_path / "small.xyz", [labelled(frame, RigidIons()) for frame in frames])
    nnp_uq.train(tmp_path / "small.xyz", tmp_path / "small.nnp", **QUICK)
    model = load_model(tmp_path / "small.nnp")
    rod = bulk("NaCl", "rocksalt", a=5.62, cubic=True) * (1, 1, 10)
    wave = np.cos(2 * np.pi * rod.get_scaled_positions()[:, 2]) * (rod.numbers == 11)
    rod.positions[:, 2] += 0.05 * wave
    errors = NNPCalculator(model).get_forces(rod) - RigidIons().get_forces(rod)
    stated, blind = (
        np.sqrt(3) * np.linalg.norm(NNPCalculator(each).get_property("epistemic", rod))
        for each in (model, replace(model, coulomb=None))
    )
    assert blind < np.linalg.norm(errors) < stated


def test_a_label_with_a_fragment_in_sight_does_not_vouch_for_it_out_of_sight():
    chloride = np.array([17])
    near, far = (Fragment(chloride, -1, -1.0, is_apart) for is_apart in (False, True))
    known = KnownFragments().including([near])
    assert known.error(near, 6) == 0 and known.error(far, 6) > 0.1
    assert known.including([far]).error(far, 6) == 0


def water_cluster(seed):
    random, cluster = np.random.default_rng(seed), Atoms()
    for site in np.ndindex(3, 3, 2):
        (one := molecule("H2O")).euler_rotate(*random.uniform(0, 360, 3))
        one.translate(3.4 * np.array(site) + random.normal(0, 0.1, 3))
        cluster += one
    return cluster


def test_a_clusters_forces_overrule_dipoles_of_other_charges_despite_a_collision():
    """GFN1 reports the dipoles of charges that are half as large again as those in its energy."""
    frames = []
    for seed in range(8):
        charges = np.where((atoms := water_cluster(seed)).numbers == 8, -0.7, 0.35)
        table = np.zeros((len(atoms), 13))
        Field().potentials(atoms.positions, charges, np.zeros((0, 3)), table)
        table[:2, 1] += (seed == 0) * np.array([60, -60])
        dipole = 1.5 * charges @ atoms.positions
        frames.append(Frame(atoms, 0.0, table[:, 1:4], dipole=dipole))
    term = fitted_coulomb(frames, 5.0)
    found = CoulombEvaluator(term).table(frames[-1].pairs(5.0), [atoms])[1]
    assert found[atoms.numbers == 8].mean() == pytest.approx(-0.7, abs=0.07)
