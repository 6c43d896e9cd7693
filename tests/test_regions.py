import shutil

import ase.io
import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk, fcc111, molecule
from ase.calculators.emt import EMT
from ase.constraints import FixAtoms
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

import nnp_uq
from nnp_uq.active.regions.cutter import RegionSettings
from nnp_uq.active.regions.matter import Matter
from nnp_uq.active.regions.shaking import shaken
from nnp_uq.active.regions.trust import labelling_limit, uncertainty_of_box
from nnp_uq.calculators import AdaptiveCalculator
from nnp_uq.cli.options import configured
from nnp_uq.data.pairs import find_pairs
from nnp_uq.data.state import declared_state
from nnp_uq.data.store import LabelStore
from nnp_uq.errors import InputError, RegionFailed
from nnp_uq.model.file import load_model
from nnp_uq.training.scoring import name_of
from tests.runs import column
from tests.systems import Cheap


def cut(box, centre, most, **settings):
    cutter = RegionSettings.parse({"region_atoms": most, **settings}).cutter()
    cutter.samples(box)
    return next(cutter.around(box, iter([centre]), None))


def water(seed=0, side=3):
    box, turns = Atoms(cell=[3.3 * side] * 3, pbc=True), Rotation.random(side**3, rng=seed)
    for turn, site in zip(turns, np.ndindex(side, side, side), strict=True):
        box += Atoms("OH2", turn.apply(molecule("H2O").positions) + 3.3 * np.array(site))
    box.wrap()
    return box


def defective():
    box = bulk("Cu", a=3.59, cubic=True) * 4
    del box[100]
    return box


def assert_core_is_the_boxs(box, atoms, region):
    own = np.flatnonzero(region.core)
    assert own[0] == 0 and (atoms.numbers == box.numbers[region.box_atoms]).all()
    theirs = box.get_distances(region.box_atoms[0], region.box_atoms[own], mic=True)
    np.testing.assert_allclose(atoms.get_distances(0, own), theirs, atol=1e-9)


@given(seed=st.integers(0, 1000), most=st.integers(70, 130))
def test_a_turned_crystal_is_cut_without_a_seam(seed, most):
    box = bulk("Cu", a=3.59) * 9
    box.rotate(seed, (1, 2, 3), rotate_cell=True)
    box.rattle(0.03, seed=seed)
    atoms, region = cut(box, seed % len(box), most)
    assert most / 2 < len(atoms) <= most
    assert atoms.get_volume() / len(atoms) == pytest.approx(3.59**3 / 4, rel=0.02)
    assert np.abs(EMT().get_forces(atoms)).max() < 1.5
    assert_core_is_the_boxs(box, atoms, region)


def test_a_cell_keeps_a_vacuum_a_formula_and_fixed_atoms():
    slab = fcc111("Cu", (8, 8, 3), a=3.59, vacuum=10)
    slab.set_constraint(FixAtoms(mask=slab.get_tags() == 3))
    atoms, region = cut(slab, len(slab) - 1, 100)
    assert atoms.cell[2, 2] - np.ptp(atoms.positions[:, 2]) > 6
    assert set(slab.get_tags()[region.box_atoms[atoms.constraints[0].index]]) == {3}
    oxide = bulk("CeO2", "fluorite", a=5.41, cubic=True) * 4
    oxide.rattle(0.25, seed=0)
    counts = cut(oxide, 5, 100)[0].symbols.formula.count()
    assert counts["O"] == 2 * counts["Ce"] > 40


@given(seed=st.integers(0, 1000), kind=st.sampled_from(["auto", "cell"]))
def test_no_molecule_is_cut(seed, kind):
    box = water(seed, 4)
    atoms, region = cut(box, seed % len(box), 45, region_kind=kind)
    assert 24 <= len(atoms) <= 45 and atoms.pbc.all() == (kind == "cell")
    assert set(Matter(atoms).sizes) == {3}
    assert_core_is_the_boxs(box, atoms, region)


def test_a_cluster_has_the_charge_of_its_ions():
    box = water()
    del box[[1, 2, 40]]
    box.symbols[0] = "Na"
    charges = {"ion_charges": ["Na=1", "OH=-1"]}
    assert declared_state(cut(box, 0, 7, **charges)[0]).charge == 1
    assert declared_state(cut(box, 37, 7, **charges)[0]).charge == -1
    with pytest.raises(InputError, match="HO has an odd number of electrons"):
        cut(box, 0, 7, ion_charges={"Na": 1})
    with pytest.raises(InputError, match="add up to 2, and the box has 0"):
        cut(box, 0, 7, ion_charges={"Na": 1, "OH": 1})


def test_what_cannot_be_cut_is_refused(tmp_path):
    with pytest.raises(RegionFailed, match=r"C60, of atom 0, has 60 atoms, and no covalent bond"):
        cut(molecule("C60"), 0, 30)
    with pytest.raises(InputError, match="covalent network"):
        cut(bulk("Si") * 4, 0, 30, region_kind="cluster")
    ase.io.write(tmp_path / "box.xyz", water(side=6))
    settings = {"structure": tmp_path / "box.xyz", "steps": 1, "temperature": 300, "timestep": 1}
    with pytest.raises(InputError, match="--region-atoms"):
        nnp_uq.run_md(tmp_path / "run", reference="pbe/def2-svp", **settings)
    assert not (tmp_path / "run").exists()


def test_a_box_is_trusted_with_a_few_strays_but_not_with_most_atoms_near_the_threshold():
    calm = np.full(1000, 0.01)
    assert uncertainty_of_box(np.r_[calm, 0.1, 0.1]) == 0.05
    assert (
        uncertainty_of_box(np.r_[calm, 0.1, 0.1, 0.1])
        == uncertainty_of_box(np.r_[calm[:9], 0.1])
        == 0.1
    )
    assert uncertainty_of_box(np.r_[calm[:9], 0.1], is_learned=np.arange(10) == 9) == 0.05
    assert uncertainty_of_box(5 * calm) == 0.1 and labelling_limit(5 * calm, 0.06) < 0.05


@given(seed=st.integers(0, 1000))
def test_a_shaken_region_keeps_its_molecules_its_distances_and_its_fixed_atoms(seed):
    liquid = shaken(cut(water(seed, 4), 0, 45, region_kind="cell")[0], [seed])
    assert set(Matter(liquid).sizes) == {3}
    crystal = bulk("Si", cubic=True) * 2
    crystal.set_constraint(FixAtoms([5]))
    moves = (melt := shaken(crystal, [seed])).positions - crystal.positions
    assert moves.std() > 0.08 and not moves[5].any()
    assert np.linalg.norm(find_pairs(melt, 3).vectors, axis=1).min() > 1.9


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("box")
    ase.io.write(folder / "box.xyz", defective())
    settings = {"structure": folder / "box.xyz", "reference": "emt", "region_atoms": 48}
    settings |= {"steps": 100, "temperature": 700, "timestep": 5, "integrator": "npt"}
    nnp_uq.run_md(folder / "run", learning={"steps": 60}, **settings)
    return folder / "run"


def test_a_box_learns_from_regions_alone(run):
    labels, summary = LabelStore(run / "labels.db").labels(), nnp_uq.inspect(run)
    assert max(len(label.frame) for label in labels) <= 48 and len(labels) < 60
    assert set(column(run, "source", str)) == {"nnp"}
    steps = {label.query.step for label in labels if label.query.purpose == "handoff"}
    assert steps and summary["handoffs"] <= len(steps)
    frames = ase.io.read(run / "trajectory.xyz", ":")
    errors = np.array([frame.get_forces() - EMT().get_forces(frame.copy()) for frame in frames])
    assert np.mean(np.linalg.norm(errors, axis=2) > 0.25) <= 0.001
    accuracy = summary["accuracy"]
    assert accuracy["per_atom"] and accuracy["checks"] == summary["calls"]["spot"] >= 10
    checks = [label.query for label in labels if label.query.purpose == "spot"]
    squares = [
        np.square(q.forecast.forces - EMT().get_forces(q.atoms))[q.region.core].mean()
        for q in checks
    ]
    own = np.average(squares, weights=[1 / query.chance for query in checks]) ** 0.5
    assert accuracy["force_rmse"] == pytest.approx(own, rel=1e-3)


def test_crowded_handoffs_bring_shaken_copies_which_teach_but_calibrate_nothing(run):
    labels, model = LabelStore(run / "labels.db").labels(), load_model(run / "model.nnp")
    copies = {name_of(each.frame) for each in labels if each.query.is_shaken}
    assert copies and copies <= set(map(name_of, model.replay))
    assert not copies & {trial.frame for trial in model.trials}


def test_an_audit_sees_beyond_the_regions(run, tmp_path, cli):
    run = shutil.copytree(run, tmp_path / "run")
    assert "regions of 96 atoms, and cannot see" in cli(
        "audit", run, "--region-atoms", 96, "--checks", 2
    )
    assert 48 < len(LabelStore(run / "labels.db").labels()[-1].frame) <= 96
    verdict = nnp_uq.audit(run, region_atoms=0, checks=11)
    frames = ase.io.read(run / "trajectory.xyz", ":")
    errors = np.array([frame.get_forces() - EMT().get_forces(frame.copy()) for frame in frames])
    assert nnp_uq.inspect(run)["accuracy"]["force_rmse"] == pytest.approx(errors.std(), rel=0.02)
    assert (verdict.checks, verdict.result) == (11, "not established")


def test_the_report_shows_regions_in_their_box(run):
    page = nnp_uq.view(run).page
    assert (
        "Where the uncertainty arose" in page
        and "in the box of step" in page
        and "cannot see" in page
    )


@pytest.mark.slow
def test_an_uncertainty_that_stays_stops_the_run_which_then_resumes(run, tmp_path):
    run = shutil.copytree(run, tmp_path / "run")
    settings = {"steps": 102, "learning": {"steps": 1, "rate": 1e-6}}
    summary = nnp_uq.run_md(
        run,
        **configured(
            run / "run.yaml", settings | {"threshold": 1e-4, "max_calls": 400, "region_atoms": 20}
        ),
    )
    assert (
        summary.status == "stopped"
        and "labels do not lower the uncertainty of atoms" in summary.reason
    )
    larger = settings | {"threshold": 1.0, "region_atoms": 60}
    assert nnp_uq.run_md(run, **configured(run / "run.yaml", larger)).status == "finished"


def test_select_and_learn_take_regions(run, tmp_path):
    box = bulk("Cu", a=3.59, cubic=True) * 4 + Atoms("Cu", [(1.795, 0, 0)])
    ase.io.write(tmp_path / "pool.xyz", [defective(), box])
    files = run / "model.nnp", tmp_path / "pool.xyz", tmp_path / "chosen.xyz"
    assert nnp_uq.select(*files, count=1, region_atoms=60) == [1]
    chosen = ase.io.read(files[2])
    assert len(chosen) <= 60 and 256 in chosen.arrays["box_atom"][:7]
    settings = {"reference": "emt", "region_atoms": 40, "rounds": 1, "batch": 2, "steps": 5}
    settings |= {"walkers": 1, "workers": 1, "learning": {"steps": 20}}
    summary = nnp_uq.learn(tmp_path / "rounds", structures=run.parent / "box.xyz", **settings)
    labels = LabelStore(tmp_path / "rounds/labels.db").labels()
    assert summary.calls["selected"] == 2 and all(len(e.query.region.core) <= 40 for e in labels)
    assert "Round" in nnp_uq.view(tmp_path / "rounds").page


def test_a_script_takes_regions_with_a_teacher_and_fixed_atoms(tmp_path):
    box = defective()
    box.rattle(0.05, seed=0)
    box.set_constraint(FixAtoms(range(64)))
    options = {"teacher": Cheap(), "region_atoms": 40, "learning": {"steps": 60}}
    calculator = AdaptiveCalculator(None, EMT(), labels=tmp_path / "a.db", **options)
    errors = np.linalg.norm(calculator.get_forces(box) - EMT().get_forces(box), axis=1)
    assert errors[64:].max() < 0.25 and calculator.results["source"] == "nnp"
    assert 10 <= calculator.reference_calls < calculator.teacher_calls
    assert max(len(frame) for frame in LabelStore(tmp_path / "a-teacher.db").frames()) <= 40
    with pytest.raises(InputError, match="cannot confirm a whole box"):
        calculator.confirm(box)


def test_pairs_of_a_cut_glass_keep_their_distance():
    box = bulk("Cu", a=3.8, cubic=True) * 6
    box.positions += np.random.default_rng(0).uniform(-0.3, 0.3, box.positions.shape)
    box.set_cell(box.cell * (1.0, 1.07, 0.96), scale_atoms=True)
    closest = np.linalg.norm(find_pairs(box, 3).vectors, axis=1).min()
    for centre in range(3):
        assert (
            np.linalg.norm(find_pairs(cut(box, centre, 90)[0], 3).vectors, axis=1).min() >= closest
        )
