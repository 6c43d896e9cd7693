import shutil

import ase.io
import numpy as np
import pytest
from ase.calculators.emt import EMT
from ase.calculators.lj import LennardJones
from ase.calculators.mixing import SumCalculator

import nnp_uq
from nnp_uq.calculators import AdaptiveCalculator, NNPCalculator, PySCFCalculator, name_level
from nnp_uq.data.store import LabelStore
from nnp_uq.errors import InputError
from nnp_uq.model.file import load_model
from tests.runs import RELEASED
from tests.systems import cluster, data_set, labelled
from tests.test_references import Spring, xtb

FAMILIAR, STRANGE = cluster(5, 0.05), cluster(5, 0.3)


def shift(atoms):
    return -900.0 * atoms.symbols.count("Cu") - 35.0 * atoms.symbols.count("Au")


class Shifted(EMT):
    def calculate(self, atoms, *rest):
        super().calculate(atoms, *rest)
        self.results["free_energy"] = self.results["energy"] = self.results["energy"] + shift(atoms)


def test_levels_of_theory_are_not_mixed(adaptive):
    adaptive(reference=EMT(), learn=False).get_forces(STRANGE)
    with pytest.raises(InputError, match="cannot be mixed"):
        adaptive(reference=EMT(asap_cutoff=True)).get_forces(FAMILIAR)


def test_a_reference_with_another_zero_of_energy_is_learned_all_the_same(
    adaptive, model_file, caplog
):
    calculator = adaptive(model_file, Shifted())
    calculator.get_forces(STRANGE)
    assert "Shifting the offsets of the model" in caplog.text
    expected = labelled(FAMILIAR).get_potential_energy() + shift(FAMILIAR)
    assert NNPCalculator(calculator.output).get_potential_energy(FAMILIAR) == pytest.approx(
        expected, abs=0.2
    )


def test_a_reference_with_other_forces_than_the_models_labels_is_refused(adaptive, model_file):
    calculator = adaptive(model_file, LennardJones(sigma=2.6, epsilon=3.0))
    with pytest.raises(InputError, match="from those of the model"):
        calculator.get_forces(STRANGE)
    assert len(LabelStore(calculator.labels)) > 0 and not calculator.output.exists()


def test_imported_labels_of_another_level_are_refused(adaptive, tmp_path):
    frames = data_set(6)
    for frame in frames:
        frame.calc.results["forces"] = 1.5 * frame.get_forces()
    ase.io.write(tmp_path / "other.xyz", frames)
    with pytest.raises(InputError, match="from those of other"):
        adaptive(reference=EMT(), replay=tmp_path / "other.xyz").get_forces(STRANGE)


def test_a_model_of_another_level_gives_its_weights_and_nothing_else(adaptive, emt_model_file):
    options = {"start_from": emt_model_file, "learning": {"steps": 10, "batch_atoms": 13}}
    calculator = adaptive(None, Shifted(), **options)
    calculator.get_forces(FAMILIAR)
    model, calculator = load_model(calculator.output), NNPCalculator(calculator.output)
    assert model.level == {"program": "shifted"} and not model.held_out
    assert all(frame.energy < -5000 for frame in model.replay)
    other = cluster(6, 0.05)
    truth = labelled(other)
    expected = truth.get_potential_energy() + shift(other)
    assert calculator.get_potential_energy(other) == pytest.approx(expected, abs=0.2)
    np.testing.assert_allclose(calculator.get_forces(other), truth.get_forces(), atol=0.15)


def test_labels_of_unreadable_settings_are_tested_before_they_are_reused(tmp_path):
    pool, store = tmp_path / "pool.xyz", tmp_path / "labels.db"
    ase.io.write(pool, [cluster(seed) for seed in range(3)])
    nnp_uq.label(pool, store, Spring(0.1))
    assert nnp_uq.label(pool, store, same := Spring(0.1)).reused == 3 and same.calls == 1
    with pytest.raises(InputError, match="cannot be mixed"):
        nnp_uq.label(pool, store, Spring(0.2))
    with pytest.raises(InputError, match="cannot be mixed"):
        AdaptiveCalculator(None, Spring(0.2), labels=store).get_forces(FAMILIAR)
    for frame in LabelStore(store).frames():
        np.testing.assert_allclose(frame.forces, -0.1 * frame.atoms.positions)


def test_levels_with_two_names_are_told_apart_without_a_call(tmp_path):
    FAMILIAR.write(pool := tmp_path / "pool.xyz")
    for name in ("soft", "hard"):
        nnp_uq.label(pool, tmp_path / f"{name}.db", name_level(Spring(0.1), name))
    with pytest.raises(InputError, match="named=soft"):
        nnp_uq.label(pool, tmp_path / "soft.db", other := name_level(Spring(0.1), "hard"))
    assert other.calls == 0
    with pytest.raises(InputError, match="cannot be mixed"):
        nnp_uq.train([tmp_path / "soft.db", tmp_path / "hard.db"], tmp_path / "m.nnp", steps=1)


def released_store(name, folder):
    """One water molecule, as format 1 labelled it."""
    store = shutil.copy(RELEASED / f"v1/stores/{name}.db", folder)
    return RELEASED / f"v1/stores/{name}.db", store


def test_a_wrappers_store_of_format_1_goes_on_with_that_wrapper_alone(tmp_path):
    water, store = released_store("sum", tmp_path)
    with pytest.raises(InputError, match="cannot be mixed"):
        nnp_uq.label(water, store, SumCalculator([xtb("GFN1-xTB")]))
    assert nnp_uq.label(water, store, SumCalculator([xtb()])).reused == 1


def test_a_store_of_format_1_is_refused_only_if_its_labels_are_wrong(tmp_path):
    water, store = released_store("mtzvp", tmp_path)
    assert nnp_uq.label(water, store, "pbe/def2-mtzvp").computed == 0
    water, store = released_store("ccecp", tmp_path)
    assert LabelStore(store).frames()[0].energy < -900
    with pytest.raises(InputError, match="core potentials were left out"):
        nnp_uq.label(water, store, "pbe/ccecp-cc-pvdz")
    nnp_uq.label(store, tmp_path / "new.db", PySCFCalculator(basis="ccecp-cc-pvdz"))
    assert LabelStore(tmp_path / "new.db").frames()[0].energy == pytest.approx(-468.82, abs=0.01)
    with pytest.raises(InputError, match="core potentials were left out"):
        nnp_uq.train([store, tmp_path / "new.db"], tmp_path / "m.nnp", steps=1)
