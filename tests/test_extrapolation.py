"""What a model does, and says, away from its training set."""

import logging
from dataclasses import replace

import ase.io
import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk, fcc111, molecule
from ase.calculators.emt import EMT
from ase.calculators.fd import calculate_numerical_forces, calculate_numerical_stress
from hypothesis import given
from hypothesis import strategies as st

import nnp_uq
from nnp_uq.backends.evaluator import Evaluator
from nnp_uq.calculators import NNPCalculator
from nnp_uq.data.frames import Frame
from nnp_uq.data.pairs import find_pairs
from nnp_uq.model.file import load_model
from nnp_uq.model.wall import Wall
from tests.runs import RELEASED
from tests.systems import cluster, crystal, labelled

BOX = bulk("Cu", a=3.59, cubic=True) * 2


def squeezed(atoms, distance):
    other = int(np.argsort(atoms.get_distances(0, range(len(atoms)), mic=True))[1])
    atoms.set_distance(0, other, distance, mic=True)
    return atoms


@pytest.fixture(scope="module")
def copper(tmp_path_factory):
    """It has seen a rattled crystal at one volume."""
    folder, frames = tmp_path_factory.mktemp("copper"), [BOX.copy() for _ in range(80)]
    for seed, frame in enumerate(frames):
        frame.rattle(0.06, seed=seed)
    ase.io.write(folder / "a.xyz", list(map(labelled, frames[20:])))
    nnp_uq.train(folder / "a.xyz", folder / "a.nnp", steps=400, batch_atoms=32)
    return NNPCalculator(folder / "a.nnp"), frames[:20]


def test_oxygens_repel_in_a_model_that_never_saw_two(tmp_path):
    ase.io.write(tmp_path / "water.xyz", water := molecule("H2O"))
    settings = {"steps": 0, "temperature": 300, "timestep": 0.5, "learning": {"steps": 60}}
    nnp_uq.run_md(tmp_path / "run", structure=tmp_path / "water.xyz", reference="xtb", **settings)
    calculator, energies = NNPCalculator(tmp_path / "run/model.nnp"), []
    water.positions -= water.positions[0]
    for distance in (8, *np.arange(2.0, 0.45, -0.1)):
        other = Atoms(water.numbers, water.positions[:, [1, 0, 2]] * -1 + (0, 0, distance))
        energies.append(calculator.get_potential_energy(water + other))
    assert (np.diff(energies[1:]) > 0).all()
    assert 1 / 2 < (energies[9] - energies[0]) / 17.7 < 2  # as xtb has at 1.2 Å, in eV


def test_the_wall_leaves_every_label_alone(model_file):
    model = load_model(model_file)
    for frame in (*model.replay, *model.held_out):
        assert model.wall.contacts(frame.pairs(5.0)) is None


@given(st.integers(1, 92), st.integers(1, 92), st.floats(0.6, 4.9))
def test_the_wall_rises_steadily_below_a_pairs_shortest_label(first, second, shortest):
    def pairs(distance):
        return find_pairs(Atoms([first, second], [(0, 0, 0), (0, 0, distance)]), 5.0)

    wall = Wall.of([Frame(Atoms([second, first], [(0, 0, 0), (0, 0, shortest)]))], 5.0)
    found = [wall.contacts(pairs(r)) for r in np.linspace(shortest, 0.2, 30)]
    energies = np.array([0.0 if each is None else each.energies.sum() for each in found])
    assert energies[0] == 0 and energies[-1] > 50
    assert (np.diff(energies[energies.nonzero()[0][0] - 1 :]) > 0).all()


def test_within_the_wall_forces_and_stress_are_gradients_and_are_uncertain(model_file):
    model, atoms = load_model(model_file), squeezed(crystal(), 1.7)
    bare = NNPCalculator(replace(model, wall=None), dtype="float64", backend="eager")
    atoms.calc = NNPCalculator(model, dtype="float64", backend="eager")
    forces, stress, epistemic = (
        atoms.get_forces(),
        atoms.get_stress(),
        atoms.calc.results["epistemic"],
    )
    pushes = np.linalg.norm(forces - bare.get_forces(atoms), axis=1)
    assert pushes.max() > 5 and (3**0.5 * epistemic >= pushes).all()
    np.testing.assert_allclose(calculate_numerical_forces(atoms, 1e-5, [0]), forces[:1], atol=1e-5)
    np.testing.assert_allclose(calculate_numerical_stress(atoms, 1e-6), stress, atol=1e-6)


def bars_off(calculator, frames):
    errors = [calculator.get_potential_energy(f) - EMT().get_potential_energy(f) for f in frames]
    return np.abs(errors) / [calculator.get_property("energy_uncertainty", f) for f in frames]


def test_an_energys_bar_holds_or_is_infinite(copper):
    calculator, familiar = copper
    off = bars_off(calculator, familiar)
    assert np.mean(off > 0) >= 0.9 and 0.2 < off.max() < 4
    (larger := familiar[0].copy()).set_cell(1.04 * BOX.cell, scale_atoms=True)
    others = [BOX[1:], (BOX * 2)[1:], larger, fcc111("Cu", (2, 2, 4), a=3.59, vacuum=6)]
    assert not bars_off(calculator, others).any()


def test_an_energys_bar_covers_the_misfit_on_the_models_own_labels(tmp_path):
    frames = [labelled(cluster(seed)) for seed in range(40)]
    frames[0].calc.results["energy"] += 1.0  # No force tells of it.
    ase.io.write(tmp_path / "a.xyz", frames)
    nnp_uq.train(tmp_path / "a.xyz", tmp_path / "a.nnp", steps=100, batch_atoms=24)
    calculator = NNPCalculator(tmp_path / "a.nnp")
    error = abs(calculator.get_potential_energy(frames[0]) - frames[0].calc.results["energy"])
    assert 0.5 < error < 3.01 * calculator.get_property("energy_uncertainty", frames[0]) < np.inf


def test_a_released_model_gets_its_bars_from_the_frames_that_it_carries():
    model = load_model(RELEASED / "v2/counted.nnp")
    frames = [frame.atoms for frame in model.held_out]
    whole, bare = NNPCalculator(model), NNPCalculator(model.stripped())
    assert np.isfinite([whole.get_property("energy_uncertainty", f) for f in frames]).mean() >= 0.9
    assert bare.get_property("energy_uncertainty", frames[0]) == np.inf


def test_a_calculator_warns_once_far_from_its_training_set(model_file, caplog):
    calculator = NNPCalculator(model_file)
    with caplog.at_level(logging.WARNING):
        calculator.get_forces(cluster())
        assert not caplog.records
        for distance in (1.5, 1.4):
            calculator.get_forces(squeezed(cluster(), distance))
    assert len(caplog.records) == 1 and "may be far off" in caplog.text


def test_a_model_alone_stops_where_it_knows_nothing_and_can_be_told_to_go_on(model_file, cli):
    def md(name, atoms, *flags, status=0):
        ase.io.write(model_file.with_name(f"{name}.xyz"), atoms)
        settings = "--steps", 20, "--temperature", 300, "--timestep", 0.05, "--model", model_file
        return cli(
            "md", model_file.with_name(f"{name}.xyz"), "-o", name, *settings, *flags, status=status
        )

    assert "No step was unfamiliar" in md("familiar", cluster(spread=0.03))
    said = md("strange", squeezed(cluster(), 1.9), status=3)
    assert "step 0: atom" in said and "--reference" in said and "--allow-extrapolation" in said
    assert "20 steps" in md("strange", squeezed(cluster(), 1.9), "--allow-extrapolation")


def test_an_energys_deviation_grows_between_root_n_and_n(model_file):
    evaluator = Evaluator(load_model(model_file))
    one, eight = (evaluator.predict(crystal() * repeat).energy_deviation for repeat in (1, 2))
    assert 8**0.5 <= eight / one < 8
