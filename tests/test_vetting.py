from dataclasses import replace

import ase.io
import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk, molecule
from ase.calculators.emt import EMT
from hypothesis import given
from hypothesis import strategies as st

import nnp_uq
from nnp_uq.calculators import NNPCalculator
from nnp_uq.data.frames import Frame
from nnp_uq.data.store import LabelStore
from nnp_uq.errors import InputError, ReferenceFailed
from nnp_uq.model.file import load_model, save_model
from nnp_uq.reference.asking import ask
from nnp_uq.reference.sanity import Expectation, objection
from tests.runs import column, faulty
from tests.systems import FAULTS, FaultyEMT, cluster, crystal, labelled

FAMILIAR, STRANGE = cluster(5, 0.05), cluster(5, 0.3)
ABSURD = ["zeros", "zero forces", "zero energy", "large forces", "shifted energy"]


def standings(path):
    return [entry.standing for entry in LabelStore(path).entries()]


def energy_error(model, atoms=FAMILIAR):
    truth = labelled(atoms).get_potential_energy()
    return abs(NNPCalculator(model).get_potential_energy(atoms) - truth)


@pytest.mark.parametrize("fault", ABSURD)
def test_an_absurd_result_is_kept_asked_for_again_and_never_used(adaptive, fault):
    calculator = adaptive(reference=FaultyEMT(fault, [1]), threshold=0, learning={"steps": 5})
    truth = labelled(FAMILIAR)
    np.testing.assert_allclose(calculator.get_forces(FAMILIAR), truth.get_forces(), atol=1e-10)
    assert calculator.get_potential_energy(FAMILIAR) == pytest.approx(truth.get_potential_energy())
    assert standings(calculator.labels) == ["suspect", "good"]
    assert calculator.summary().calls == {"suspect": 1, "handoff": 1}
    assert load_model(calculator.output).replay[-1].energy == pytest.approx(
        calculator.results["energy"]
    )
    assert len(LabelStore(calculator.labels).frames()) == 1


def test_one_that_recurs_stops_the_run_which_goes_on_once_it_is_mended(md, tmp_path):
    settings = {"threshold": 0, "learn": False, "steps": 4}
    broken = faulty("large forces", range(3, 9), record=str(tmp_path / "calls"))
    with pytest.raises(
        ReferenceFailed, match=r"absurd result twice: atom \d+ has a force.*Rows 3 and 4"
    ):
        md(reference=broken, **settings)
    assert nnp_uq.inspect(tmp_path / "run")["withdrawn"].keys() == {"row 3", "row 4"}
    assert md(reference="emt", **settings).calls == {"handoff": 5, "suspect": 2}
    assert column(tmp_path / "run", "temperature").max() < 1000


@pytest.mark.parametrize("call", [1, 2])
@pytest.mark.parametrize("fault", ["zeros", "large forces", "shifted energy"])
def test_first_labels_are_vetted_without_a_model(tmp_path, fault, call):
    structures = [cluster(seed, 0.05) for seed in range(4)]
    ase.io.write(tmp_path / "in.xyz", structures)
    done = nnp_uq.label(tmp_path / "in.xyz", tmp_path / "out.xyz", FaultyEMT(fault, [call]))
    assert not done.failed and standings(done.store)[call - 1] == "suspect"
    for found in ase.io.read(tmp_path / "out.xyz", ":"):
        assert found.get_potential_energy() == pytest.approx(EMT().get_potential_energy(found))
    assert len(LabelStore(done.store).frames()) == 4


def test_a_real_surprise_is_learned(adaptive):
    crushed = FAMILIAR.copy()
    crushed.set_distance(1, 2, 1.0)
    calculator = adaptive(learning={"steps": 5})
    assert np.abs(calculator.get_forces(crushed)).max() > 100
    calculator.get_forces(Atoms(FAMILIAR.numbers, 3 * FAMILIAR.positions))  # torn apart
    assert standings(calculator.labels) == ["good", "good"]
    assert load_model(calculator.output).history.updates == 2


@given(st.integers(0, 1000), st.floats(0.01, 0.3), st.sampled_from([cluster, crystal]))
def test_no_true_result_is_suspect(seed, spread, make):
    known, new = (ask(EMT(), make(seed + offset, spread)).frame for offset in (0, 1))
    assert objection(new, Expectation.from_neighbour(known, 1, new)) is None


def test_forces_that_symmetry_cancels_are_not_suspect():
    for atoms in (bulk("Cu") * 2, bulk("Si", cubic=True), bulk("NaCl", "rocksalt", 5.6) * 2):
        assert objection(Frame(atoms, -3.0, np.zeros((len(atoms), 3)))) is None
    assert "exactly zero" in objection(Frame(molecule("H2O"), -3.0, np.zeros((3, 3))))


@pytest.mark.parametrize("fault", sorted(FAULTS.keys() - {*ABSURD, "wrong forces"}))
def test_a_reference_that_exits_or_gives_the_wrong_shape_has_failed(md, tmp_path, fault):
    with pytest.raises(ReferenceFailed, match=r"shape|not finite|SystemExit|process died"):
        md(reference=faulty(fault, [2]), threshold=0, learn=False)
    assert nnp_uq.inspect(tmp_path / "run")["status"] == "failed"
    assert standings(tmp_path / "run/labels.db") == ["good"]


def test_an_excluded_label_is_kept_and_the_model_mended(adaptive, cli, tmp_path):
    # Wrong, but not absurd: it gets in.
    calculator = adaptive(None, FaultyEMT("wrong forces", [5]), learning={"steps": 15})
    calculator.get_forces(FAMILIAR)
    wrong = LabelStore(calculator.labels).get(5).frame
    before = load_model(calculator.output)

    def misses():
        forces = NNPCalculator(calculator.output).get_forces(wrong.atoms)
        return np.abs(forces - labelled(wrong.atoms).get_forces()).mean()

    poisoned = misses()
    assert "is mended" in cli("exclude", "labels.db", 5)
    after = load_model(calculator.output)
    assert standings(calculator.labels)[3:6] == ["good", "excluded", "good"]
    assert (len(after.replay), len(after.trials)) == (
        len(before.replay) - 1,
        len(before.trials) - 1,
    )
    assert wrong.energy not in [frame.energy for frame in after.replay]
    assert misses() < 0.5 * poisoned and energy_error(calculator.output) < 0.1
    assert nnp_uq.inspect(calculator.labels)["frames"] == len(after.replay)

    assert nnp_uq.exclude(calculator.labels, 5, restore=True).withdrawn == []
    assert load_model(calculator.output).replay[-1].energy == wrong.energy
    with pytest.raises(InputError, match="no row 99"):
        nnp_uq.exclude(calculator.labels, [1, 99])
    assert set(standings(calculator.labels)) == {"good"}


def test_an_excluded_label_no_longer_calibrates_the_model_that_held_it_out(adaptive):
    calculator = adaptive(None, learning={"steps": 5})
    calculator.get_forces(FAMILIAR)
    model = load_model(calculator.output)
    held = replace(model, replay=model.replay[2:], held_out=model.replay[:2])
    save_model(held, calculator.output)
    nnp_uq.exclude(calculator.labels, [1])
    assert [f.energy for f in load_model(calculator.output).held_out] == [model.replay[1].energy]


def test_an_excluded_geometry_is_computed_anew(adaptive):
    first = adaptive(reference=FaultyEMT("wrong forces", [1]), learn=False)
    first.get_forces(STRANGE)
    nnp_uq.exclude(first.labels, [1])
    np.testing.assert_allclose(adaptive(learn=False).get_forces(STRANGE), EMT().get_forces(STRANGE))
    with pytest.raises(InputError, match="row 2 is in use"):
        nnp_uq.exclude(first.labels, [1], restore=True)
