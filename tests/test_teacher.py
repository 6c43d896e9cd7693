import json
import shutil
import signal
import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import ase.io
import numpy as np
import pytest
from ase import Atoms
from ase.calculators.emt import EMT
from ase.calculators.fd import calculate_numerical_forces
from ase.calculators.singlepoint import SinglePointCalculator
from ase.units import kB

import nnp_uq
from nnp_uq.active import fine_tuning
from nnp_uq.active.fine_tuning import better_fine_tuned
from nnp_uq.active.settings import LearningSettings
from nnp_uq.calculators import AdaptiveCalculator, NNPCalculator
from nnp_uq.cli.options import configured
from nnp_uq.data.store import LabelStore
from nnp_uq.errors import InputError
from nnp_uq.model.file import load_model
from nnp_uq.workflows import train
from nnp_uq.workflows.rounds.bias import bias_of
from tests.runs import column, stored, wait_until
from tests.systems import Cheap, cluster, data_set, labelled

TEACHER = {"calculator": "tests.systems.Cheap", "level": "cheap"}
SETTINGS = {"reference": "emt", "temperature": 400, "timestep": 4}
SETTINGS["learning"] = {"steps": 60, "replay_frames": 80}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("taught")
    ase.io.write(folder / "start.xyz", cluster(spread=0.03))
    own = {"structure": folder / "start.xyz", "steps": 200, "interval": 1, "spot_checks": 0.02}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(fine_tuning, "_CONTESTS", ())  # so that it keeps its correction
        nnp_uq.run_md(folder / "run", teacher=TEACHER, **SETTINGS, **own)
    return folder / "run"


def test_a_taught_run_holds_the_references_tolerance_with_few_of_its_calls(run, cli):
    summary, frames = nnp_uq.inspect(run), ase.io.read(run / "trajectory.xyz", ":")
    assert summary["calls"]["explored"] == 9 and summary["calls"].get("handoff", 0) <= 3
    assert (
        summary["teacher_calls"]
        == len(stored(run / "labels-teacher.db"))
        > summary["reference_calls"]
    )
    truths = np.array([EMT().get_forces(frame.copy()) for frame in frames])
    errors = np.array([frame.get_forces() for frame in frames]) - truths
    assert np.linalg.norm(errors, axis=2).max() < 0.25
    # The teacher's forces are a tenth too large.
    assert abs((errors * truths).sum() / np.square(truths).sum()) < 0.02
    assert "teacher calls" in nnp_uq.view(run).page


def test_the_two_levels_are_never_mixed(run):
    model = load_model(run / "model.nnp")
    for frames, factor in [
        (LabelStore(run / "labels.db").frames() + model.replay, 1.0),
        (LabelStore(run / "labels-teacher.db").frames() + model.base.replay, 1.1),
    ]:
        for frame in frames:
            np.testing.assert_allclose(
                frame.forces, factor * EMT().get_forces(frame.atoms), atol=1e-5
            )


def test_the_model_is_one_file_whose_uncertainty_has_both_parts(run, tmp_path):
    nnp_uq.strip(run / "model.nnp", tmp_path / "alone.nnp")
    atoms, model = cluster(3, 0.1), load_model(tmp_path / "alone.nnp")
    assert not model.base.replay
    atoms.calc = exact = NNPCalculator(model, dtype="float64")
    np.testing.assert_allclose(
        atoms.get_forces(), calculate_numerical_forces(atoms, 1e-5), atol=1e-5
    )
    native = NNPCalculator(model, backend="native")
    np.testing.assert_allclose(native.get_forces(atoms), atoms.get_forces(), atol=1e-4)
    epistemic = exact.results["epistemic"]
    assert (epistemic > NNPCalculator(model.base).get_property("epistemic", atoms)).all()
    assert bias_of(model, atoms, epistemic)[0] < 1e-3


@pytest.mark.parametrize("teacher", [None, Cheap(reach=2.0)], ids=["none", "failing"])
def test_the_reference_settles_a_doubt_that_no_teacher_does(run, tmp_path, teacher, caplog):
    teacher = teacher and nnp_uq.calculators.name_level(teacher, "cheap")
    options = {"labels": tmp_path / "a.db", "learning": {"steps": 100}, "spot_checks": 0}
    calculator, strange = (
        AdaptiveCalculator(run / "model.nnp", EMT(), teacher=teacher, **options),
        cluster(5, 0.2),
    )
    np.testing.assert_array_equal(calculator.get_forces(strange), EMT().get_forces(strange))
    before, after = calculator.results["epistemic"].max(), NNPCalculator(calculator.output)
    assert after.get_property("epistemic", strange).max() < before / 3
    assert ("Where the teacher fails" in caplog.text) == (teacher is not None)


@pytest.mark.parametrize(
    ("teacher", "why"),
    [(Cheap(factor=-1), "miss the reference's by 200%"), (Cheap(reach=0), "out of reach")],
)
def test_a_useless_teacher_costs_no_reference_call(adaptive, tmp_path, caplog, teacher, why):
    calculator = adaptive(None, teacher=teacher, learning={"steps": 3}, threshold=1e9)
    calculator.get_forces(cluster(0, 0.03))
    assert "The teacher is no help" in caplog.text and why in caplog.text
    assert calculator.reference_calls == 12 and load_model(calculator.output).base is None


@pytest.mark.slow
def test_a_model_teaches_in_rounds(model_file, tmp_path):
    ase.io.write(tmp_path / "start.xyz", cluster(spread=0.03))
    settings = {"structures": tmp_path / "start.xyz", "reference": "emt", "teacher": model_file}
    settings |= {"rounds": 1, "batch": 2, "steps": 50, "workers": 1, "learning": {"steps": 30}}
    summary = nnp_uq.learn(tmp_path / "run", **settings)
    assert summary.reference_calls == 12 < summary.teacher_calls
    assert summary.rounds[-1].force_rmse < 0.15 and "base" in nnp_uq.inspect(
        tmp_path / "run/model.nnp"
    )


@pytest.mark.slow
def test_a_kill_loses_no_label_of_either_kind(run, tmp_path):
    run = shutil.copytree(run, tmp_path / "run")
    stores = run / "labels.db", run / "labels-teacher.db"
    first, flags = len(stored(stores[0])), ["--steps", "400", "--threshold", "0.01"]
    command = [
        sys.executable,
        "-m",
        "nnp_uq",
        "md",
        "--config",
        run / "run.yaml",
        "-o",
        run,
        *flags,
    ]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as job:
        wait_until(lambda: len(stored(stores[0])) > first + 1)
        job.send_signal(signal.SIGKILL)
    before, last = [stored(store) for store in stores], nnp_uq.inspect(run)["steps"]
    nnp_uq.run_md(run, **configured(run / "run.yaml", {"steps": last + 2}))
    for store, earlier in zip(stores, before, strict=True):
        now = stored(store)
        assert now[: len(earlier)] == earlier
        asked = [each.geometry for each in LabelStore(store).entries() if each.purpose != "check"]
        assert len(set(asked)) == len(asked)
    assert column(run, "step", int).tolist() == list(range(last + 3))


@pytest.mark.slow
def test_a_few_dear_labels_and_many_cheap_ones_make_a_model(unseen_file, tmp_path, cli):
    cheap = data_set(100)
    for frame in cheap:
        results = {name: 1.3 * value for name, value in frame.calc.results.items()}
        frame.calc = SinglePointCalculator(frame, **results)
    ase.io.write(tmp_path / "cheap.xyz", cheap)
    ase.io.write(tmp_path / "dear.xyz", data_set(10, 500))
    flags = ["-o", "taught.nnp", "--teacher", "cheap.xyz", "--steps", 500]
    cli("train", "dear.xyz", *flags)
    assert {path.suffix for path in tmp_path.iterdir()} == {".xyz", ".nnp"}
    nnp_uq.distil(tmp_path / "taught.nnp", tmp_path / "single.nnp", steps=500)
    taught, single = (
        nnp_uq.evaluate(tmp_path / name, unseen_file).summary()["overall"]
        for name in ("taught.nnp", "single.nnp")
    )
    assert taught["force_rmse"] < 0.06 and single["force_rmse"] < 0.08
    assert min(taught["coverage"], single["coverage"]) > 0.8
    assert load_model(tmp_path / "single.nnp").base is None
    with pytest.raises(InputError, match="not taught itself"):
        nnp_uq.train(tmp_path / "dear.xyz", tmp_path / "b.nnp", teacher=tmp_path / "taught.nnp")


@pytest.mark.slow
def test_a_method_explores_beyond_the_data_and_one_network_learns_both(tmp_path, cli, monkeypatch):
    monkeypatch.setattr(train, "_EXPLORED_ATOMS", 1200)
    (tmp_path / "cheap.yaml").write_text(json.dumps(TEACHER))
    for name, count, spread in (("cold", 120, 0.02), ("hot", 20, 0.12)):
        frames = [labelled(cluster(seed, spread)) for seed in range(count)]
        ase.io.write(tmp_path / f"{name}.xyz", frames)
    cli("train", "cold.xyz", "-o", "taught.nnp", "--teacher", "cheap.yaml", "--steps", 1500)
    cli("train", "cold.xyz", "-o", "plain.nnp", "--steps", 1500)
    taught, plain = (
        nnp_uq.evaluate(tmp_path / name, tmp_path / "hot.xyz").summary()["overall"]
        for name in ("taught.nnp", "plain.nnp")
    )
    assert taught["force_rmse"] < 0.7 * plain["force_rmse"] and taught["coverage"] > 0.8
    model = load_model(tmp_path / "taught.nnp")
    assert model.base is None and len(model.replay) + len(model.held_out) == 120


def test_cross_validation_keeps_the_better_way_for_a_few_labels(model_file, tmp_path):
    ase.io.write(data := tmp_path / "few.xyz", data_set(10, 500))
    errors = {}
    for way in ("correction", "fine-tuning", "auto"):
        nnp_uq.train(
            data, path := tmp_path / f"{way}.nnp", teacher=model_file, teaching=way, steps=10
        )
        errors[way] = sum(trial.errors @ trial.errors for trial in load_model(path).trials)
        assert way == "auto" or (load_model(path).base is None) == (way == "fine-tuning")
    assert errors.pop("auto") == min(errors.values()) < max(errors.values())


def test_the_temperature_of_structures_is_that_of_their_ensemble():
    class Springs:
        def predict(self, atoms):
            return SimpleNamespace(forces=-3.0 * atoms.positions)

    random = np.random.default_rng(0)
    structures = [
        Atoms("H50", random.normal(0, (kB * 450 / 3.0) ** 0.5, (50, 3))) for _ in range(40)
    ]
    assert train.temperature_of(structures, Springs(), random) == pytest.approx(450, rel=0.05)


def test_an_unknown_teacher_is_refused_before_anything_is_written(data_file, tmp_path):
    with pytest.raises(InputError, match="unknown reference 'xbt'"):
        nnp_uq.train(data_file, tmp_path / "a.nnp", teacher="xbt")
    assert not list(tmp_path.iterdir())


def test_a_resume_with_another_teacher_is_refused_and_changes_nothing(run, tmp_path):
    copy = shutil.copytree(run, tmp_path / "run")
    settings = configured(
        copy / "run.yaml", {"teacher": {"calculator": "ase.calculators.lj.LennardJones"}}
    )
    with pytest.raises(InputError, match="earlier teacher"):
        nnp_uq.run_md(copy, **settings)
    assert (copy / "run.yaml").read_bytes() == (run / "run.yaml").read_bytes()


def test_excluding_a_teachers_label_mends_the_base_and_the_model(run, tmp_path):
    copy = shutil.copytree(run, tmp_path / "run")
    gone = load_model(copy / "model.nnp").base.replay[3].energy
    (row,) = [
        e.row for e in LabelStore(copy / "labels-teacher.db").labels() if e.frame.energy == gone
    ]
    assert nnp_uq.exclude(copy / "labels-teacher.db", row).mended == copy / "model.nnp"
    for base in (load_model(copy / "model-teacher.nnp"), load_model(copy / "model.nnp").base):
        assert gone not in [frame.energy for frame in base.replay]
    atoms = ase.io.read(copy / "trajectory.xyz").copy()
    errors = NNPCalculator(copy / "model.nnp").get_forces(atoms) - EMT().get_forces(atoms)
    assert np.abs(errors).max() < 0.1


def test_a_taught_networks_uncertainty_matches_its_error_from_the_first_labels_on(run):
    model, frames = load_model(run / "model.nnp"), ase.io.read(run / "trajectory.xyz", ":")
    errors = np.array([f.get_forces() - EMT().get_forces(f.copy()) for f in frames])
    epistemic = np.array([frame.arrays["epistemic"] for frame in frames])
    assert len(model.replay) < 20
    assert 0.5 < np.sqrt(np.mean(epistemic**2)) / errors.std() < 4


@pytest.mark.parametrize("factor", [0.01, 100])
def test_the_base_is_fine_tuned_only_if_that_has_missed_by_less(run, factor):
    model, labels = load_model(run / "model.nnp"), LabelStore(run / "labels.db").labels()
    trials = [each._replace(errors=factor * each.errors) for each in model.trials]
    settings, hardware = LearningSettings(steps=10), ("auto", "cpu")
    chosen = better_fine_tuned(replace(model, trials=trials), labels, settings, 0, hardware)
    assert (chosen is not None) == (factor > 1)


def test_a_run_goes_on_with_the_fine_tuned_base_and_resumes(run, tmp_path, monkeypatch, caplog):
    run = shutil.copytree(run, tmp_path / "run")
    monkeypatch.setattr(fine_tuning, "_CONTESTS", [len(load_model(run / "model.nnp").replay) + 1])
    monkeypatch.setattr(fine_tuning, "_CLEARLY", np.inf)
    first = nnp_uq.run_md(run, **configured(run / "run.yaml", {"steps": 260, "spot_checks": 0.1}))
    model = load_model(run / "model.nnp")
    assert model.base is None and model.history.is_fine_tuned
    second = nnp_uq.run_md(run, **configured(run / "run.yaml", {"steps": 300}))
    assert second.teacher_calls == first.teacher_calls and "no help" not in caplog.text
    assert (
        len(load_model(run / "model.nnp").replay) == second.reference_calls > first.reference_calls
    )
    for frame in ase.io.read(run / "trajectory.xyz", "201:"):
        assert np.linalg.norm(frame.get_forces() - EMT().get_forces(frame), axis=1).max() < 0.25
