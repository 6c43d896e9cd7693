from dataclasses import replace

import numpy as np
import pytest
from ase.constraints import FixAtoms
from ase.optimize import BFGS

import nnp_uq
from nnp_uq.calculators import NNPCalculator
from nnp_uq.data.store import LabelStore
from nnp_uq.model.file import load_model
from nnp_uq.training.trainer import Trainer
from tests.runs import column
from tests.systems import cluster, labelled, slab

STRANGE = cluster(5, 0.3)


def test_an_update_that_harms_the_model_is_not_adopted(adaptive, emt_model_file):
    calculator = adaptive(learning={"steps": 5, "rate": 30.0})
    calculator.get_forces(STRANGE)
    model = load_model(calculator.output)
    assert model.history.rejected_updates == 1
    np.testing.assert_array_equal(model.replay[-1].atoms.positions, STRANGE.positions)
    before, after = (NNPCalculator(path) for path in (emt_model_file, calculator.output))
    np.testing.assert_array_equal(before.get_forces(STRANGE), after.get_forces(STRANGE))
    assert after.results["epistemic"].max() > 0.1
    # ν is capped for a model whose weights have been updated, and this one's have not.
    sure = replace(
        model, calibration=replace(model.calibration, scales=model.calibration.scales / 100)
    )
    assert NNPCalculator(sure).get_property("nu", cluster(5, 0.02)).min() > 2


def test_updates_stay_bounded_and_forget_little(adaptive, emt_model_file, unseen_file, monkeypatch):
    steps, step = [], Trainer.step
    monkeypatch.setattr(Trainer, "step", lambda *given: steps.append(1) or step(*given))
    learning = {"steps": 30, "replay_frames": 40, "batch_atoms": 24}
    calculator = adaptive(threshold=0, learning=learning)
    for seed in range(8):
        steps.clear()
        calculator.get_forces(cluster(seed, 0.2))
        assert len(load_model(calculator.output).replay) == 40 and 30 <= len(steps) <= 270
    old, new = (
        nnp_uq.evaluate(path, unseen_file).summary()["overall"]["force_rmse"]
        for path in (emt_model_file, calculator.output)
    )
    assert new < 1.5 * old


def test_an_unseen_element_is_handed_off_and_learned(adaptive):
    atoms = cluster(5, 0.05)
    atoms.symbols[[1, 2]] = "Ag"
    truth, calculator = labelled(atoms), adaptive(threshold=1e9, learning={})
    np.testing.assert_array_equal(calculator.get_forces(atoms), truth.get_forces())
    learned = NNPCalculator(calculator.output)
    np.testing.assert_allclose(learned.get_forces(atoms), truth.get_forces(), atol=0.1)
    assert learned.results["energy"] == pytest.approx(truth.get_potential_energy(), abs=0.1)
    atoms.rattle(0.05, seed=1)
    doubts = learned.get_property("epistemic", atoms)
    assert doubts[[1, 2]].min() > 3 * learned.get_property("epistemic", cluster(6, 0.05)).max()


def test_fixed_atoms_trigger_nothing(adaptive, emt_model_file):
    doubts = NNPCalculator(emt_model_file).get_property("epistemic", STRANGE)
    threshold, atoms = float(np.median(doubts)) * 1.001, STRANGE.copy()
    calculator = adaptive(threshold=threshold, learn=False)
    atoms.set_constraint(FixAtoms(mask=doubts > threshold))
    calculator.get_forces(atoms)
    assert calculator.reference_calls == 0
    calculator.get_forces(STRANGE)
    assert calculator.reference_calls == 1


def test_fixed_atoms_are_never_rattled(adaptive):
    atoms = slab()
    atoms.set_constraint(FixAtoms([0, 1]))
    calculator = adaptive(None, learning={"steps": 3, "batch_atoms": 4})
    calculator.get_forces(atoms)
    frames = LabelStore(calculator.labels).frames()
    moves = np.abs([frame.atoms.positions - atoms.positions for frame in frames]).max((0, 2))
    assert moves[:2].max() == 0 and moves[2:].min() > 0.05
    assert all(frame.forces[:2].all() for frame in frames)


def test_an_optimiser_finds_the_references_minimum(adaptive):
    atoms = cluster(5, 0.15)
    atoms.calc = adaptive(threshold=None, tolerance=0.1, learning={"steps": 40, "batch_atoms": 24})
    for _ in range(8):
        assert BFGS(atoms, logfile=None).run(fmax=0.02, steps=200)
        atoms.calc.confirm(atoms)
        if np.linalg.norm(atoms.get_forces(), axis=1).max() < 0.04:
            break
    assert np.linalg.norm(labelled(atoms).get_forces(), axis=1).max() < 0.04
    assert atoms.calc.results["source"] == "reference"


def test_the_logged_jumps_account_for_the_drift_in_nve(md, tmp_path):
    cluster(5, 0.2).write(tmp_path / "start.xyz")
    summary = md(reference="emt", threshold=0.1, integrator="nve", timestep=0.2, steps=8)
    assert column(tmp_path / "run", "source", str)[-1] == "nnp"
    total = column(tmp_path / "run", "total_energy")
    jumps = column(tmp_path / "run", "handoff_jump", lambda text: float(text or 0))
    assert summary.handoffs == np.count_nonzero(jumps) > 0 and abs(summary.energy_jumps) > 0.02
    assert total[-1] - (total[0] - jumps[0]) == pytest.approx(summary.energy_jumps, abs=2e-3)
