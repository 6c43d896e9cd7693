import ase.db
import ase.io
import numpy as np
import pytest
from ase.build import molecule
from ase.calculators.calculator import CalculationFailed
from ase.constraints import FixAtoms

import nnp_uq
from nnp_uq.active.update import Updater
from nnp_uq.calculators import AdaptiveCalculator, NNPCalculator, PySCFCalculator
from nnp_uq.data.store import LabelStore
from nnp_uq.errors import InputError, ReferenceFailed
from nnp_uq.model.file import load_model
from tests.systems import CountingEMT, cluster, labelled

FAMILIAR, STRANGE = cluster(5, 0.05), cluster(5, 0.3)


def force_error(model, atoms):
    return np.abs(NNPCalculator(model).get_forces(atoms) - labelled(atoms).get_forces()).max()


def test_a_familiar_structure_costs_no_reference_call(adaptive, model_file):
    calculator = adaptive()
    forces = calculator.get_forces(FAMILIAR)
    assert (calculator.results["source"], calculator.reference.calls) == ("nnp", 0)
    np.testing.assert_allclose(forces, NNPCalculator(model_file).get_forces(FAMILIAR), atol=1e-5)


def test_a_strange_one_is_handed_off_stored_and_learned(adaptive, emt_model_file, unseen_file):
    model_file = emt_model_file
    original, calculator, truth = model_file.read_bytes(), adaptive(learning={}), labelled(STRANGE)
    np.testing.assert_array_equal(calculator.get_forces(STRANGE), truth.get_forces())
    assert calculator.get_potential_energy(STRANGE) == truth.get_potential_energy()
    results = calculator.results
    assert results["energies"].sum() == pytest.approx(results["energy"])
    assert results["epistemic"].max() > 0.1 and calculator.reference.calls == 1
    (row,) = ase.db.connect(calculator.labels).select()
    np.testing.assert_array_equal(row.forces, truth.get_forces())

    assert model_file.read_bytes() == original
    assert force_error(calculator.output, STRANGE) < 0.3 * force_error(model_file, STRANGE)
    doubt = NNPCalculator(calculator.output).get_property("epistemic", STRANGE)
    assert doubt.max() < 0.5 * results["epistemic"].max()
    old, new = (nnp_uq.evaluate(m, unseen_file).summary() for m in (model_file, calculator.output))
    assert new["overall"]["force_rmse"] < 1.5 * old["overall"]["force_rmse"]


def test_switching_without_learning_reuses_labels_and_keeps_fixed_atoms_forces(adaptive):
    atoms = STRANGE.copy()
    atoms.set_constraint(FixAtoms([0]))
    first, second = adaptive(learn=False), adaptive(learn=False)
    np.testing.assert_array_equal(first.get_forces(atoms), second.get_forces(atoms))
    assert (first.reference.calls, second.reference.calls) == (1, 0)
    assert LabelStore(first.labels).frames()[0].forces[0].any()
    assert not first.output.exists()


def test_a_label_outlives_a_crash_in_training_and_is_learned_later(adaptive, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Updater, "update", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            adaptive().get_forces(STRANGE)
    for _ in range(2):
        again = adaptive(threshold=10.0)  # Any call is then a repeated one, not a new hand-off.
        again.get_forces(FAMILIAR)
        assert (again.reference.calls, load_model(again.output).history.updates) == (0, 1)


@pytest.mark.parametrize("failure", [None, CalculationFailed("no SCF")])
def test_a_failed_result_is_neither_used_nor_stored(adaptive, failure):
    calculator = adaptive(reference=CountingEMT(fail_from=1, failure=failure))
    with pytest.raises(ReferenceFailed):
        calculator.get_forces(STRANGE)
    assert not calculator.results and len(LabelStore(calculator.labels)) == 0


def test_an_uncalibrated_model_hands_off_whatever_the_threshold(adaptive, data_file, tmp_path):
    nnp_uq.train(data_file, tmp_path / "raw.nnp", steps=3, held_out=0)
    calculator = adaptive(tmp_path / "raw.nnp", threshold=1e9, learn=False)
    calculator.get_forces(FAMILIAR)
    assert calculator.results["source"] == "reference"


def test_a_coverage_beyond_the_calibration_is_named_and_changes_no_decision(adaptive, caplog):
    calculator = adaptive(coverage=0.99)
    calculator.get_forces(FAMILIAR)
    assert calculator.results["source"] == "nnp"
    assert np.isinf(calculator.results["force_error_bound"]).all()
    assert "a coverage of 0.99 takes 99 frames" in caplog.text


def test_a_stripped_model_learns_only_with_replay(adaptive, model_file, data_file, tmp_path):
    nnp_uq.strip(model_file, tmp_path / "bare.nnp")
    with pytest.raises(InputError, match="stripped"):
        adaptive(tmp_path / "bare.nnp")
    calculator = adaptive(tmp_path / "bare.nnp", replay=data_file)
    calculator.get_forces(STRANGE)
    updated = load_model(calculator.output)
    assert (len(updated.replay), len(updated.held_out)) == (109, 12)


def test_no_other_model_is_overwritten(adaptive, model_file, tmp_path):
    with pytest.raises(InputError, match="never overwritten"):
        adaptive(model_file, output=model_file)
    nnp_uq.strip(model_file, tmp_path / "labels.nnp")
    with pytest.raises(InputError, match="holds another model"):
        adaptive()


@pytest.mark.slow
def test_water_is_learned_from_nothing_against_real_pyscf(tmp_path):
    molecule("H2O").write(tmp_path / "water.xyz")
    level = {"xc": "pbe", "basis": "sto-3g", "grid_level": 1}
    reference = {"calculator": "nnp_uq.calculators.PySCFCalculator", "arguments": level}
    run = tmp_path / "run"
    settings = {"steps": 400, "temperature": 1500, "timestep": 0.5, "threshold": 0.02}
    summary = nnp_uq.run_md(
        run,
        structure=tmp_path / "water.xyz",
        reference=reference,
        interval=1,
        **settings,
    )
    assert summary.status == "finished" and 1 < summary.handoffs < 40
    assert len(LabelStore(run / "labels.db")) == summary.reference_calls
    frames, pyscf = ase.io.read(run / "trajectory.xyz", ":"), PySCFCalculator(**level)
    handed_off = [frame for frame in frames[1:] if frame.info["source"] == "reference"]
    trusted = [frame for frame in frames if frame.info["source"] == "nnp"]
    assert all(frame.arrays["epistemic"].max() > 0.02 for frame in handed_off)
    assert all(frame.arrays["epistemic"].max() <= 0.02 for frame in trusted)
    np.testing.assert_allclose(
        handed_off[-1].get_forces(), pyscf.get_forces(handed_off[-1]), atol=2e-3
    )
    for frame in trusted[::60]:
        np.testing.assert_allclose(frame.get_forces(), pyscf.get_forces(frame), atol=0.15)

    ion = AdaptiveCalculator(run / "model.nnp", PySCFCalculator(**level), labels=tmp_path / "l.db")
    water = molecule("H2O")
    ion.get_forces(water)
    water.info.update(charge=1, spin=1)
    np.testing.assert_allclose(ion.get_forces(water), pyscf.get_forces(water), atol=1e-3)
