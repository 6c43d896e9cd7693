import json
import shutil
from itertools import pairwise

import ase.io
import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk
from ase.calculators.emt import EMT
from ase.constraints import FixAtoms

import nnp_uq
from nnp_uq.active.checks import CheckPlan
from nnp_uq.active.policy import Policy
from nnp_uq.calculators import AdaptiveCalculator
from nnp_uq.cli.options import configured
from nnp_uq.data.records import Miss
from nnp_uq.data.store import LabelStore
from nnp_uq.errors import InputError, RegionFailed
from nnp_uq.model.file import load_model
from nnp_uq.training.scoring import name_of
from tests.runs import column
from tests.systems import Cheap


def defective():
    box = bulk("Cu", a=3.59, cubic=True) * 4
    del box[100]
    return box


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
    assert accuracy["force_rmse"] == pytest.approx(np.hypot(own, accuracy["cut_rmse"]), rel=1e-3)
    assert accuracy["force_rmse_interval"][0] < errors.std() < accuracy["force_rmse_interval"][1]


def test_the_cut_is_measured_by_the_errors_on_a_check_and_on_its_half(run):
    labels, gaps = LabelStore(run / "labels.db").labels(), []
    for half, check in pairwise(labels):
        if half.query.purpose == "half":
            assert len(half.frame) <= 24 and check.query.step == half.query.step
            errors = [
                e.query.forecast.forces - EMT().get_forces(e.query.atoms) for e in (half, check)
            ]
            cores = [e.query.region.box_atoms[e.query.region.core] for e in (half, check)]
            places = np.intersect1d(*cores, return_indices=True)[1:]
            small, large = (
                own[e.query.region.core][shared]
                for own, e, shared in zip(errors, (half, check), places, strict=True)
            )
            gaps.append(np.square(small - large).mean())
    assert 3 <= len(gaps) < nnp_uq.inspect(run)["calls"]["spot"]
    assert nnp_uq.inspect(run)["accuracy"]["cut_rmse"] == pytest.approx(np.mean(gaps) ** 0.5, 1e-3)


def test_regions_that_leave_out_more_than_the_tolerance_stop_the_run_early():
    policy = Policy(None, 0.25, CheckPlan(0.0))
    for cut in (0.03, 0.03, 0.03):
        policy.observe("spot", Miss(0.02, 0.05, cut=cut, region_atoms=50), None)
    policy.check_cut()
    unhurt = Policy(None, 0.25, CheckPlan(0.0))
    for _ in range(3):
        unhurt.observe("spot", Miss(0.02, 0.05), None)
    for each in (policy, unhurt):
        each.observe("handoff", Miss(0.1, 0.2), 200)
    assert policy.threshold == pytest.approx(unhurt.threshold * (1 - 0.3**2) ** 0.5)
    for cut in (0.2, 0.2, 0.2):
        policy.observe("spot", Miss(0.02, 0.05, cut=cut, region_atoms=60), None)
    with pytest.raises(RegionFailed, match=r"regions of 60 atoms .* about 200 meV/Å.* about 1250"):
        policy.check_cut()


def test_where_the_cut_cannot_be_measured_the_box_has_no_figure(run, tmp_path):
    run = shutil.copytree(run, tmp_path / "run")
    checkpoint = json.loads((run / "checkpoint.json").read_text())
    for check in checkpoint["tally"]["checks"]:
        del check["cut"]  # as in an earlier format
    (run / "checkpoint.json").write_text(json.dumps(checkpoint))
    summary = nnp_uq.inspect(run)
    assert summary["accuracy"] is None and summary["verdict"]["upper_bound"] == 1
    assert "what the regions leave out of the box has not been measured" in nnp_uq.view(run).page
    nnp_uq.audit(run, checks=3)
    assert nnp_uq.inspect(run)["accuracy"]["cut_rmse"] > 0


def test_crowded_handoffs_bring_shaken_copies_which_teach_but_calibrate_nothing(run):
    labels, model = LabelStore(run / "labels.db").labels(), load_model(run / "model.nnp")
    copies = {name_of(each.frame) for each in labels if each.query.is_shaken}
    assert copies and copies <= set(map(name_of, model.replay))
    assert not copies & {trial.frame for trial in model.trials}


def test_an_audit_sees_beyond_the_regions(run, tmp_path, cli):
    run = shutil.copytree(run, tmp_path / "run")
    assert "from 3 random checks" in cli("audit", run, "--region-atoms", 96, "--checks", 3)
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
        and "its regions leave out" in page
        and "is of the regions alone" in page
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
    for store, least, most in (("a.db", 20, 40), ("a-teacher.db", 40, 80)):
        labels = LabelStore(tmp_path / store).labels()
        assert least < max(len(each.frame) for each in labels) <= most
        assert sum(each.query.purpose == "explored" for each in labels) >= 9
    with pytest.raises(InputError, match="cannot confirm a whole box"):
        calculator.confirm(box)
