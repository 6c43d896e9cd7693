import ase.io
import numpy as np
import pytest
from ase.calculators.emt import EMT
from ase.calculators.lj import LennardJones

from nnp_uq.calculators import NNPCalculator
from nnp_uq.data.store import LabelStore
from nnp_uq.errors import InputError
from nnp_uq.model.file import load_model
from tests.systems import cluster, data_set, labelled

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
