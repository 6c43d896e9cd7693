from dataclasses import replace

import ase.io
import numpy as np
import pytest
import torch
from ase import Atoms
from ase.stress import full_3x3_to_voigt_6_stress, voigt_6_to_full_3x3_stress
from scipy.spatial.transform import Rotation

import nnp_uq
from nnp_uq.calculators import AdaptiveCalculator, NNPCalculator
from nnp_uq.data.labels import read_frames
from nnp_uq.data.store import fingerprint
from nnp_uq.errors import InputError
from nnp_uq.model.architecture import Architecture
from nnp_uq.model.file import load_model
from nnp_uq.model.offsets import Offsets, composition
from nnp_uq.model.potential import Potential
from nnp_uq.training import descent
from nnp_uq.training.batches import collate, to_example
from nnp_uq.training.gradients import GradientSource
from nnp_uq.training.split import choose_replay, hold_out
from nnp_uq.training.step import Gradient
from tests.systems import TINY, cluster, crystal, data_set, labelled

CPU = torch.device("cpu")
QUICK = {"architecture": TINY, "batch_atoms": 16, "backend": "eager"}


def step_inputs(gradient, frames, dtype):
    batch = collate([to_example(frame, 5.0, Offsets()) for frame in frames], CPU, dtype)
    return gradient.inputs(*batch, torch.tensor([0.5, 0.2, 0.1], dtype=dtype))


def test_a_model_learns_and_knows_its_errors(model_file, unseen_file):
    comparison = nnp_uq.evaluate(model_file, unseen_file)
    scores = comparison.summary()["overall"]
    assert scores["force_rmse"] < 0.05 * np.sqrt(np.mean(comparison.forces[0] ** 2))
    assert scores["stress_rmse"] < 0.2 * np.nanstd(comparison.stresses[0])
    assert scores["energy_rmse"] < 0.01
    assert scores["spearman"] > 0.3
    assert scores["coverage"] > 0.85
    # Calibrated normal errors have a median length of 1.54 standard deviations.
    assert 0.5 < np.median(comparison.force_errors / comparison.epistemic) / 1.54 < 2


def test_uncertainty_rises_with_the_error_away_from_the_data(model_file, unseen_file, tmp_path):
    ase.io.write(tmp_path / "hot.xyz", data_set(30, first_seed=2000, spread=0.2))
    cold, hot = (
        nnp_uq.evaluate(model_file, path).summary() for path in (unseen_file, tmp_path / "hot.xyz")
    )
    assert hot["overall"]["epistemic_rms"] > 3 * cold["overall"]["epistemic_rms"]
    assert hot["force_rmse_after_dropping"]["0.5"] < 0.7 * hot["force_rmse_after_dropping"]["0"]


@pytest.mark.parametrize("estimator", ["counted", "evidential", "sngp"])
def test_the_loss_has_the_symmetries_of_the_energy(data_file, estimator):
    gradient = Gradient(Potential(Architecture(estimator=estimator), dtype=torch.float64))
    frame = read_frames([data_file])[1]
    turn, order = -Rotation.random(rng=0).as_matrix(), [2, 0, 3, 1]
    atoms = frame.atoms[order]
    atoms.positions, atoms.cell = atoms.positions @ turn.T + 1.0, atoms.cell.array @ turn.T
    stress = full_3x3_to_voigt_6_stress(turn @ voigt_6_to_full_3x3_stress(frame.stress) @ turn.T)
    moved = replace(frame, atoms=atoms, forces=frame.forces[order] @ turn.T, stress=stress)
    before, after = (gradient(step_inputs(gradient, [f], torch.float64)) for f in (frame, moved))
    torch.testing.assert_close(before, after, atol=1e-9, rtol=0)


@pytest.mark.parametrize("count", [1, 4])
@pytest.mark.slow
def test_the_compiled_step_is_autograds(data_file, count):
    gradient = Gradient(Potential(Architecture()))
    inputs = step_inputs(gradient, read_frames([data_file])[:count], torch.float32)
    compiled = GradientSource(Architecture(), "compiled", CPU).runner(gradient, inputs)
    torch.testing.assert_close(list(compiled), gradient(inputs), atol=1e-4, rtol=1e-3)


def test_a_missing_label_is_not_learned_as_zero(data_file):
    gradient = Gradient(Potential(Architecture(), dtype=torch.float64))
    frame = read_frames([data_file])[1]
    nothing = {"energy": None, "forces": None, "stress": None}

    def loss(*kept):
        partial = replace(frame, **{k: v for k, v in nothing.items() if k not in kept})
        return gradient(step_inputs(gradient, [partial], torch.float64))[0][0].item()

    assert loss() == 0
    assert sum(map(loss, nothing)) == pytest.approx(loss(*nothing))


@pytest.mark.parametrize("kept", ["energy", "forces"])
def test_training_on_one_kind_of_label(tmp_path, kept):
    frames = data_set(30)
    for frame in frames:
        frame.calc.results = {kept: frame.calc.results[kept]}
    ase.io.write(tmp_path / "a.xyz", frames)
    nnp_uq.train(tmp_path / "a.xyz", tmp_path / "a.nnp", steps=10, **QUICK)
    bound = NNPCalculator(tmp_path / "a.nnp").get_property("force_error_bound", cluster())
    assert np.isfinite(bound).all() == (kept == "forces")


def test_isolated_atoms_keep_their_energies_beside_large_offsets(tmp_path):
    lone = {"Cu": -44_000.123456, "Au": -3_600.654321}
    frames = data_set(12) + [labelled(Atoms(symbol)) for symbol in lone]
    for frame in frames:
        frame.calc.results["energy"] += sum(lone[symbol] for symbol in frame.symbols)
    ase.io.write(tmp_path / "a.xyz", frames)
    report = nnp_uq.train(tmp_path / "a.xyz", tmp_path / "a.nnp", steps=150, **QUICK)
    assert report.training.summary()["overall"]["energy_rmse"] < 0.1
    calculator = NNPCalculator(tmp_path / "a.nnp")
    for frame in frames[-2:]:
        assert calculator.get_potential_energy(frame) == pytest.approx(
            frame.get_potential_energy(), abs=1e-5
        )


def test_an_element_without_an_isolated_energy_takes_up_its_own_offset():
    ethanol = np.array([6, 6, 8, 1, 1, 1, 1, 1, 1])
    known = Offsets().with_isolated({1: -13.6, 6: -1025.3})
    fitted = known.corrected([composition(ethanol)], [-4210.0 - known.energies[ethanol].sum()])
    assert fitted.energies[ethanol].sum() == pytest.approx(-4210.0)
    assert np.abs(fitted.binding).max() < 1e-6


def test_a_composition_that_the_offsets_leave_open_gets_a_wide_error_bar(tmp_path):
    frames = [labelled(cluster(seed)) for seed in range(24)]
    for frame in frames:
        frame.calc.results["energy"] -= 1000.0 * (frame.numbers == 29).sum()
    ase.io.write(tmp_path / "a.xyz", frames)
    nnp_uq.train(tmp_path / "a.xyz", tmp_path / "a.nnp", steps=20, **QUICK)
    calculator, other = NNPCalculator(tmp_path / "a.nnp"), cluster()
    assert calculator.get_property("energy_uncertainty", other) < 5
    other.symbols[1] = "Au"
    error = calculator.get_potential_energy(other) - (labelled(other).get_potential_energy() - 7000)
    assert calculator.results["energy_uncertainty"] > abs(error) > 100


@pytest.mark.parametrize("estimator", ["counted", "evidential", "sngp", "ensemble"])
def test_every_estimator_serves_the_calculator_and_the_hand_off(data_file, tmp_path, estimator):
    path = tmp_path / "a.nnp"
    report = nnp_uq.train(data_file, path, steps=60, estimator=estimator, members=3, **QUICK)
    scores = report.held_out.summary()["overall"]
    assert scores["epistemic_rms"] == pytest.approx(scores["force_rmse"], rel=0.3)
    doubt = NNPCalculator(path).get_property("epistemic", cluster(7)).max()
    adaptive = AdaptiveCalculator(
        path,
        "emt",
        threshold=1.01 * doubt,
        labels=tmp_path / "l.db",
        learning={"steps": 3},
        backend="eager",
    )
    adaptive.get_forces(cluster(7))
    assert adaptive.results["source"] == "nnp"
    adaptive.threshold = 0.99 * doubt
    adaptive.get_forces(cluster(7))
    assert adaptive.results["source"] == "reference"
    assert load_model(adaptive.output).history.updates == 1


def test_an_ensemble_gives_its_members_mean_and_spread(data_file, tmp_path):
    nnp_uq.train(data_file, tmp_path / "a.nnp", steps=10, estimator="ensemble", members=3, **QUICK)
    model, atoms = load_model(tmp_path / "a.nnp"), cluster()
    forces = [NNPCalculator(replace(model, members=[m])).get_forces(atoms) for m in model.members]
    ensemble = NNPCalculator(model)
    np.testing.assert_allclose(ensemble.get_forces(atoms), np.mean(forces, 0), atol=1e-9)
    spread = np.sqrt(np.var(forces, 0, ddof=1).mean(1)) * model.calibration.scales[atoms.numbers]
    np.testing.assert_allclose(ensemble.results["epistemic"], spread, rtol=1e-4)


@pytest.mark.parametrize("stop", [25, 45])
def test_an_interrupted_training_resumes_to_the_same_model(data_file, tmp_path, monkeypatch, stop):
    settings = {"steps": 30, "estimator": "ensemble", "members": 2, **QUICK}
    nnp_uq.train(data_file, tmp_path / "whole.nnp", **settings)

    def die(progress):
        if progress.step == stop:
            raise SystemExit

    monkeypatch.setattr(descent, "_CHECKPOINT_SECONDS", 0)
    with pytest.raises(SystemExit):
        nnp_uq.train(data_file, tmp_path / "a.nnp", progress=die, **settings)
    with pytest.raises(InputError, match="unfinished training with other data or settings"):
        nnp_uq.train(data_file, tmp_path / "a.nnp", seed=1, **settings)
    steps = []
    nnp_uq.train(data_file, tmp_path / "a.nnp", progress=lambda p: steps.append(p.step), **settings)
    assert steps == list(range(stop, 61))
    whole, resumed = (
        NNPCalculator(tmp_path / n).get_forces(cluster()) for n in ("whole.nnp", "a.nnp")
    )
    np.testing.assert_allclose(whole, resumed, atol=1e-5)
    assert not list(tmp_path.glob("*.checkpoint"))


def test_going_on_from_a_model_adds_an_element_and_keeps_the_rest(
    model_file, unseen_file, tmp_path
):
    frames = [crystal(seed) for seed in range(30)]
    for frame in frames:
        frame.symbols[1] = "Ag"
    ase.io.write(tmp_path / "silver.xyz", [labelled(frame) for frame in frames])
    path = tmp_path / "a.nnp"
    nnp_uq.train(tmp_path / "silver.xyz", path, steps=300, batch_atoms=24, start_from=model_file)
    assert load_model(path).elements == [29, 47, 79]

    def error(model, data):
        return nnp_uq.evaluate(model, data).summary()["overall"]["force_rmse"]

    assert error(path, unseen_file) < 1.5 * error(model_file, unseen_file)
    size = np.sqrt(np.mean([labelled(frame).get_forces() ** 2 for frame in frames]))
    assert error(path, tmp_path / "silver.xyz") < 0.2 * size
    with pytest.raises(InputError, match="keeps its architecture"):
        nnp_uq.train(unseen_file, tmp_path / "b.nnp", start_from=model_file, preset="accurate")


def test_a_model_of_another_level_lends_its_weights_only(model_file, tmp_path):
    frames = data_set(6, first_seed=500)
    for frame in frames:
        frame.calc.results["energy"] -= 50.0 * len(frame)
    ase.io.write(tmp_path / "a.xyz", frames)
    report = nnp_uq.train(tmp_path / "a.xyz", tmp_path / "a.nnp", steps=5, start_from=model_file)
    assert len(load_model(tmp_path / "a.nnp").replay) == 6
    assert report.training.summary()["overall"]["energy_rmse"] < 0.05


def test_recalibration_follows_the_users_frames(model_file, data_file, tmp_path):
    noisy = data_set(40, first_seed=3000)
    for seed, frame in enumerate(noisy):
        frame.calc.results["forces"] += np.random.default_rng(seed).normal(0, 0.3, (len(frame), 3))
    ase.io.write(tmp_path / "mine.xyz", noisy[:20])
    ase.io.write(tmp_path / "more.xyz", noisy[20:])
    nnp_uq.calibrate(model_file, tmp_path / "mine.xyz", tmp_path / "a.nnp")
    before, after = (
        nnp_uq.evaluate(model, tmp_path / "more.xyz").summary()["overall"]
        for model in (model_file, tmp_path / "a.nnp")
    )
    assert before["coverage"] < 0.5 and after["coverage"] > 0.85
    assert before["force_rmse"] == after["force_rmse"]
    with pytest.raises(InputError, match="was trained on some of these frames"):
        nnp_uq.calibrate(model_file, data_file, tmp_path / "b.nnp")


def test_no_held_out_frame_has_a_twin_in_training(data_file):
    training, held = hold_out(read_frames([data_file, data_file]), 0.1)
    assert len(held) == 12
    assert not {fingerprint(f.atoms) for f in held} & {fingerprint(f.atoms) for f in training}


def test_the_replay_set_is_bounded_and_keeps_the_unusual(data_file):
    frames = read_frames([data_file])
    doubts = [np.full(len(frame), 1000.0 if i == 50 else 1.0) for i, frame in enumerate(frames)]
    kept = choose_replay(frames, doubts, limit=10, atom_limit=10_000)
    assert len(kept) == 10 and frames[50] in kept
