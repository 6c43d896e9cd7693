import copy
from dataclasses import replace

import ase.io
import numpy as np
import pytest
from ase.constraints import FixAtoms

import nnp_uq
from nnp_uq.calculators import NNPCalculator
from nnp_uq.data.constraints import worst_error
from nnp_uq.data.store import LabelStore, fingerprint
from nnp_uq.dynamics.settings import DynamicsSettings
from nnp_uq.errors import InputError, ReferenceFailed
from nnp_uq.executors.executor import Executor
from nnp_uq.model.file import load_model
from nnp_uq.workflows.rounds.bias import bias_of
from nnp_uq.workflows.rounds.record import Record, Round
from nnp_uq.workflows.rounds.walker import Walker
from tests.runs import RELEASED, Witness, faulty, stored
from tests.systems import cluster, crystal


@pytest.fixture
def learn(emt_model_file, tmp_path, monkeypatch):
    """In this process, which spares each test the workers' imports."""
    monkeypatch.setattr("nnp_uq.executors.choice.Processes", lambda *_: Executor())
    monkeypatch.chdir(tmp_path)
    ase.io.write("start.xyz", cluster(spread=0.03))

    def run(**settings):
        defaults = {"structures": "start.xyz", "model": emt_model_file, "reference": "emt"}
        defaults |= {"steps": 60, "walkers": 2, "batch": 4, "rounds": 1, "temperatures": 600}
        return nnp_uq.learn("run", **defaults | {"learning": {"steps": 10}} | settings)

    return run


def walk(model_file, kelvin=300, steps=200, bias=False, limit=5.0, timestep=4, start=None):
    dynamics = DynamicsSettings(steps=steps, temperature=kelvin, timestep=timestep)
    walker = Walker(start or cluster(spread=0.03), dynamics, (0,), bias, limit)
    return walker.walk(load_model(model_file), "native", "cpu")


def doubts(model_file, frames):
    calculator = NNPCalculator(model_file, backend="native")
    return np.array([calculator.get_property("epistemic", atoms).max() for atoms in frames])


@pytest.mark.parametrize("name", ["counted", "spaced", "evidential", "ensemble"])
def test_the_bias_is_the_gradient_of_the_reported_uncertainty(name):
    model, atoms = load_model(RELEASED / f"v1/{name}.nnp"), ase.io.read(RELEASED / "v1/start.xyz")
    atoms.rattle(0.1)
    calculator, targets = NNPCalculator(model, dtype="float64"), np.linspace(0.1, 0.3, len(atoms))

    def reported(moves):
        moved = atoms.copy()
        moved.positions += moves
        return np.square(np.log(calculator.get_property("epistemic", moved) / targets)).sum() / 2

    precise = replace(model, members=[copy.deepcopy(member).double() for member in model.members])
    total, gradient = bias_of(precise, atoms, targets)
    assert total == pytest.approx(reported(0), rel=1e-4)
    step = 1e-5 * np.random.default_rng(0).normal(size=gradient.shape)
    slope = (reported(step) - reported(-step)) / 2
    assert slope == pytest.approx((gradient * step).sum(), rel=1e-3)


def test_a_biased_walker_meets_more_doubt_and_moves_no_fixed_atom(model_file):
    start = cluster(spread=0.03)
    start.set_constraint(FixAtoms([0]))
    plain, biased = (walk(model_file, bias=bias, start=start) for bias in (False, True))
    assert doubts(model_file, biased.frames).max() > 1.2 * doubts(model_file, plain.frames).max()
    assert all(np.array_equal(atoms.positions[0], start.positions[0]) for atoms in biased.frames)


def test_a_walker_stops_on_physical_ground(model_file):
    limit = 2 * doubts(model_file, walk(model_file).frames).max()
    hot = walk(model_file, kelvin=4000, limit=limit)
    assert "uncertainty" in hot.stop and hot.end is None and hot.steps < 200
    assert doubts(model_file, hot.frames).max() <= limit
    wild = walk(model_file, kelvin=4000, timestep=50, limit=1e9)
    assert wild.stop and min(np.sort(a.get_all_distances())[:, 1].min() for a in wild.frames) > 1.5


def test_labels_are_scored_before_they_are_learned(learn, emt_model_file, tmp_path):
    (first,) = learn().rounds
    labels, old = LabelStore(tmp_path / "run/labels.db").frames(), NNPCalculator(emt_model_file)
    misses = [old.get_forces(label.atoms) - label.forces for label in labels]
    assert first.labels == len(labels) == 4 and 0 <= first.coverage <= 1
    assert first.force_rmse == pytest.approx(np.sqrt(np.mean(np.square(misses))), rel=1e-3)
    worst = max(worst_error(miss, 0, np.ones(13, bool)) for miss in misses)
    assert first.worst_error == pytest.approx(worst, rel=1e-3)
    assert load_model(tmp_path / "run/model.nnp").history.last_label == fingerprint(
        labels[-1].atoms
    )


def test_budgets_and_the_tolerance_end_a_campaign_and_can_change(learn):
    assert learn(rounds=9, max_calls=6).reference_calls == 6
    assert learn(rounds=9, max_calls=6).reason == "the budget of 6 reference calls is spent"
    loose = {"tolerance": 50, "max_uncertainty": 50, "batch": 10, "rounds": 9}
    loose["learning"] = {"steps": 2}
    met = learn(**loose)
    assert met.converged and len(met.rounds) == 4
    hotter = learn(**loose | {"rounds": 5, "temperatures": [600, 700]})
    assert not hotter.converged and hotter.rounds[-1].walkers == 4


@pytest.mark.parametrize(
    "flaw", [{"worst_error": 0.3}, {"stops": {"far": 1}}, {"failed": 1}, {"labels": 9}]
)
def test_the_tolerance_is_met_only_by_whole_and_clean_rounds(flaw):
    clean = Round(1, 10, 0, 10, 0.05, 0.2, 0.9, 4, 100, {}, {})
    assert Record([replace(clean, **flaw), clean, clean]).meets(0.25, {})
    assert not Record([clean, replace(clean, **flaw)]).meets(0.25, {})


def test_a_failed_label_is_recorded_and_the_round_goes_on(learn, tmp_path):
    broken = faulty("not finite", [3, 4], record=str(tmp_path / "calls"))
    (result,) = learn(reference=broken, workers=1).rounds
    failed = ase.io.read(tmp_path / "run/failed.xyz", ":")
    assert (result.labels, result.failed, len(failed)) == (2, 2, 2)
    assert "not finite" in failed[0].info["cause"] and len(stored(tmp_path / "run/labels.db")) == 2


def test_when_all_fail_it_stops_with_the_cause_and_resumes(learn, tmp_path):
    witness = Witness(tmp_path)
    (broken := witness.record.with_suffix(".broken")).touch()
    with pytest.raises(ReferenceFailed, match=r"all 4 labels of round 1 failed.*no licence"):
        learn(reference=witness.reference)
    assert nnp_uq.inspect(tmp_path / "run")["status"] == "failed"
    assert len(ase.io.read(tmp_path / "run/failed.xyz", ":")) == 4
    broken.unlink()
    assert learn(reference=witness.reference).rounds[0].labels == 4
    assert not (tmp_path / "run/failed.xyz").exists()


@pytest.mark.parametrize("stage", ["walking", "labelling", "training"])
def test_an_interrupted_round_goes_on(learn, tmp_path, stage):
    def interrupt(now):
        if now.stage == stage:
            raise KeyboardInterrupt

    witness = Witness(tmp_path)
    with pytest.raises(KeyboardInterrupt):
        learn(reference=witness.reference, progress=interrupt)
    assert [each.labels for each in learn(reference=witness.reference).rounds] == [4]
    assert witness.geometries() == stored(tmp_path / "run/labels.db")


def test_pressures_move_cells_and_new_elements_are_labelled_first(learn, tmp_path):
    silver = crystal(spread=0.02)
    silver.symbols[0] = "Ag"
    ase.io.write("start.xyz", [silver, cluster(spread=0.03)])
    summary = learn(pressures=[0, 5], walkers=1, max_uncertainty=50)
    assert [(each.number, each.walkers) for each in summary.rounds] == [(0, 0), (1, 3)]
    assert 47 in load_model(tmp_path / "run/model.nnp").elements
    ends = Record.read(tmp_path / "run/rounds.json").ends
    assert ends["0/600.0/5.0/0"].get_volume() < ends["0/600.0/0.0/0"].get_volume()


def test_another_run_or_bad_input_is_refused(learn, md, tmp_path):
    with pytest.raises(InputError, match="periodic"):
        learn(pressures=[1])
    assert not (tmp_path / "run").exists()
    learn(rounds=0)
    other = {"calculator": "ase.calculators.lj.LennardJones"}
    for change, message in (({"seed": 1}, "seed"), ({"reference": other}, "cannot be mixed")):
        with pytest.raises(InputError, match=message):
            learn(**change)
    with pytest.raises(InputError, match="a run of `learn`"):
        md()


def test_from_nothing_on_the_command_line(cli, tmp_path, model_file):
    ase.io.write(tmp_path / "start.xyz", cluster(spread=0.03))
    (tmp_path / "quick.yaml").write_text("learning: {steps: 20}\nsteps: 100\nbatch: 5\n")
    flags = ["--reference", "emt", "--config", "quick.yaml", "--workers", 2, "--rounds", 1]
    printed = cli("learn", "start.xyz", "-o", "run", *flags, "--temperature", 200, "--bias")
    assert "Round 0: 12 labels" in printed and "Round 1: 5 labels" in printed
    assert "not met" in printed and nnp_uq.inspect(tmp_path / "run/model.nnp")["calibrated"]
    assert "17 labels in" in cli("learn", "-o", "run", "--config", "run/run.yaml")
