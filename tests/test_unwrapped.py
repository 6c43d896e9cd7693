"""Atoms far outside their cell, which periodic PySCF got wrong in formats 1 and 2."""

import ase.db
import ase.io
import numpy as np
import pytest
from ase import Atoms

import nnp_uq
from nnp_uq.calculators import AdaptiveCalculator, PySCFCalculator
from nnp_uq.data.frames import Frame
from nnp_uq.data.records import Answer, Label, Query
from nnp_uq.data.state import State
from nnp_uq.data.store import LabelStore
from nnp_uq.errors import InputError
from nnp_uq.model.file import _taken_apart, load_model
from nnp_uq.reference.asking import ask
from nnp_uq.reference.levels import level_of

LEVEL = {"xc": "lda", "basis": "gth-szv", "ke_cutoff": 10}


def hydrogen(length, cells=0):
    return Atoms("H2", [(1, 1, 1), (1 + length + 4 * cells, 1, 1)], cell=[4, 4, 4], pbc=True)


@pytest.fixture(scope="module")
def truth():
    return ask(PySCFCalculator(**LEVEL), hydrogen(0.8)).frame


def test_an_atom_may_lie_in_any_cell(truth):
    far = ask(PySCFCalculator(**LEVEL), hydrogen(0.8, 5)).frame
    assert far.energy == pytest.approx(truth.energy, abs=1e-6)
    np.testing.assert_allclose(far.forces, truth.forces, atol=1e-5)
    np.testing.assert_allclose(far.stress, truth.stress, atol=1e-6)


def as_in_format_2(model):
    record, arrays = _taken_apart(model)
    return record | {"states": {name: each[0] for name, each in record["states"].items()}}, arrays


def test_old_labels_are_found_kept_out_of_use_and_mended(truth, tmp_path, monkeypatch, caplog):
    path, reference = tmp_path / "labels.db", PySCFCalculator(**LEVEL)
    model = path.with_suffix(".nnp")
    store = LabelStore.create(path, level_of(reference, truth.atoms))
    for atoms in (hydrogen(0.8), hydrogen(0.8, 5), hydrogen(0.8, -1), hydrogen(0.8, 1)):
        frame = Frame(atoms, truth.energy + (atoms.positions.max() > 8), truth.forces)
        store.add(Label(Query(atoms), Answer(frame, State(0, 0))))
    options = {"labels": path, "learning": {"steps": 2}, "backend": "eager"}
    with monkeypatch.context() as earlier:
        earlier.setattr("nnp_uq.model.file.FORMAT_VERSION", 2)
        earlier.setattr("nnp_uq.model.file._taken_apart", as_in_format_2)
        earlier.setattr("nnp_uq.data.unwrapped.is_exposed", lambda _: False)
        earlier.setattr("nnp_uq.active.loop.start_from_nothing", lambda *_: None)
        AdaptiveCalculator(None, reference, **options).get_forces(hydrogen(0.8))
    database = ase.db.connect(path)
    database.metadata = {"nnp_uq": database.metadata["nnp_uq"] | {"format_version": 2}}

    assert nnp_uq.inspect(path)["withdrawn"].keys() == {"row 2"}
    assert len(LabelStore(path).frames()) == 3 and "1 rows are out of use" in caplog.text
    assert "fault" in nnp_uq.inspect(model)["level_of_theory"] and "wrong labels" in caplog.text
    with pytest.raises(InputError, match=r"rests on wrong labels.*nnp-uq exclude"):
        AdaptiveCalculator(None, reference, **options).get_forces(hydrogen(0.9))

    assert nnp_uq.exclude(path, backend="eager").mended == model
    assert load_model(model).level == store.level and len(load_model(model).replay) == 3
    ase.io.write(tmp_path / "again.traj", ase.io.read(f"{path}@standing=excluded"))
    assert nnp_uq.label(tmp_path / "again.traj", path, reference).computed == 1
    assert LabelStore(path).withdrawn() == [2]
    assert LabelStore(path).frames()[-1].energy == pytest.approx(truth.energy, abs=1e-6)
