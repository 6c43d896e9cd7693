import ase.io
import numpy as np
import pytest
from ase.build import molecule

import nnp_uq
from nnp_uq.calculators import AdaptiveCalculator, NNPCalculator
from nnp_uq.data.state import State
from nnp_uq.data.store import LabelStore
from nnp_uq.errors import InputError
from nnp_uq.model.file import load_model
from nnp_uq.reference.asking import ask
from nnp_uq.reference.naming import Reference
from tests.runs import RELEASED

QUICK = {"learning": {"steps": 4}, "threshold": 0}


def declaring(atoms, **info):
    atoms = atoms.copy()
    atoms.info.update(info)
    return atoms


ACID = molecule("HCOOH")
ANION = declaring(ACID[[0, 1, 2, 4]], charge=-1)
CATION = declaring(ACID, charge=1, spin=1)


@pytest.fixture(scope="module")
def learned(tmp_path_factory, model_file):
    """A store and a model of formic acid and of formate."""
    calculator = AdaptiveCalculator(
        None, "xtb", labels=tmp_path_factory.mktemp("acid") / "a.db", **QUICK
    )
    for atoms in (ACID, ANION):
        calculator.get_forces(atoms)
    return calculator


def test_an_acid_and_its_anion_share_a_store_and_a_model(learned, tmp_path):
    assert load_model(learned.output).states == {"CH2O2": ((0, 0),), "CHO2": ((-1, 0),)}
    last = LabelStore(learned.labels).labels()[-1]
    truth = ask(Reference.named("xtb").with_state(-1, 0).build(), ACID[[0, 1, 2, 4]])
    assert last.frame.energy == pytest.approx(truth.frame.energy, abs=1e-4)
    assert last.answer.state == State(-1, 0) and last.frame.charges.sum() == pytest.approx(-1)
    np.testing.assert_allclose(last.frame.dipole, truth.frame.dipole, atol=1e-3)
    energy = NNPCalculator(learned.output).get_potential_energy(ANION)
    assert energy == pytest.approx(truth.frame.energy, abs=0.5)
    nnp_uq.train(learned.labels, tmp_path / "anew.nnp", steps=2)
    assert load_model(tmp_path / "anew.nnp").states == load_model(learned.output).states


@pytest.mark.parametrize(
    "info", [{"charge": 1, "spin": 1}, {"total_charge": 2}, {"spin": 2}, {"multiplicity": 3}]
)
def test_a_calculator_refuses_a_state_that_the_model_has_not_learned(learned, info):
    atoms = ACID.copy()
    atoms.calc = NNPCalculator(learned.output)
    atoms.get_forces()
    atoms.info.update(info)  # ASE's cache would not see this.
    with pytest.raises(InputError, match="cannot take"):
        atoms.get_forces()


def test_initial_charges_and_the_anions_radical_are_refused_too(learned):
    charged = ACID.copy()
    charged.set_initial_charges([1, 0, 0, 0, 0])
    for atoms in (charged, declaring(ANION, charge=0, spin=1)):
        with pytest.raises(InputError, match="cannot take"):
            NNPCalculator(learned.output).get_forces(atoms)


def test_every_command_refuses_it(learned, tmp_path):
    ion, model, out = tmp_path / "ion.xyz", learned.output, tmp_path / "out.xyz"
    frame = ask(Reference.named("xtb").build(), CATION).frame
    ase.io.write(ion, frame.to_atoms())
    dynamics = {"structure": ion, "model": model, "steps": 1, "temperature": 9, "timestep": 1}
    for command in (
        lambda: nnp_uq.predict(model, ion, out),
        lambda: nnp_uq.select(model, ion, out, count=1),
        lambda: nnp_uq.evaluate(model, ion),
        lambda: nnp_uq.report(model, tmp_path / "page.html", structures=ion),
        lambda: nnp_uq.run_md(tmp_path / "run", **dynamics),
    ):
        with pytest.raises(InputError, match="cannot take charge 1"):
            command()
    assert [path.name for path in tmp_path.iterdir()] == ["ion.xyz"]


def test_a_second_spin_of_one_composition_and_charge_is_never_learned(learned, tmp_path):
    triplet, model = tmp_path / "triplet.xyz", learned.output
    frame = ask(Reference.named("xtb").build(), declaring(ACID, spin=2)).frame
    ase.io.write(triplet, frame.to_atoms())
    dynamics = {"structure": triplet, "model": model, "steps": 1, "temperature": 9, "timestep": 1}
    rows = len(LabelStore(learned.labels))
    for command in (
        lambda: learned.get_forces(declaring(ACID, spin=2)),
        lambda: nnp_uq.run_md(tmp_path / "run", reference="xtb", **dynamics),
        lambda: nnp_uq.learn(tmp_path / "run", structures=triplet, model=model, reference="xtb"),
        lambda: nnp_uq.label(triplet, learned.labels, "xtb"),
        lambda: nnp_uq.train([learned.labels, triplet], tmp_path / "mixed.nnp", steps=1),
    ):
        with pytest.raises(InputError, match="two spins of one composition"):
            command()
    assert [path.name for path in tmp_path.iterdir()] == ["triplet.xyz"]
    assert len(LabelStore(learned.labels)) == rows


def test_a_released_model_is_taken_as_neutral():
    atoms, calculator = (
        ase.io.read(RELEASED / "v1/start.xyz"),
        NNPCalculator(RELEASED / "v1/counted.nnp"),
    )
    assert calculator.get_forces(declaring(atoms, charge=0)).any()
    with pytest.raises(InputError, match="cannot take charge 1"):
        calculator.get_forces(declaring(atoms, charge=1))
