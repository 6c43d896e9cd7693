"""Cells whose labels would disagree, by their initial moments or their k-points."""

import shutil
from pathlib import Path

import ase.io
import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk, molecule

import nnp_uq
from nnp_uq.data.frames import Frame
from nnp_uq.data.peers import Peers
from nnp_uq.data.store import LabelStore
from nnp_uq.errors import InputError
from tests.systems import TINY

INPUTS = Path(__file__).parent / "inputs"
IRON, PW = "iron_three_states.xyz", "pw_stand_in.yaml"
SILICON = bulk("Si", cubic=True)
FIXED, XTB = {"program": "espresso", "kpts": [3, 3, 3]}, {"program": "tblite"}


@pytest.fixture
def iron(tmp_path, monkeypatch):
    """Parallel moments, opposed ones and none, each in a file too."""
    for name in (IRON, PW, "pw_stand_in.py"):
        shutil.copy(INPUTS / name, tmp_path)
    monkeypatch.chdir(tmp_path)
    for index, atoms in enumerate(states := ase.io.read(IRON, ":")):
        atoms.write(f"{index}.xyz")
    return states


def check(level, *structures):
    Peers(level).check([Frame(atoms) for atoms in structures], "it")


def strained(atoms, *stretch):
    atoms = atoms.copy()
    atoms.set_cell(atoms.cell * np.array(stretch), scale_atoms=True)
    return atoms


def boxed(atoms, *sides):
    return Atoms(atoms, cell=sides * (3 // len(sides)), pbc=True)


def test_magnetic_states_share_no_store_and_no_model(iron):
    with pytest.raises(InputError, match="magnetic states cannot be mixed"):
        nnp_uq.label(IRON, "all.db", PW)
    assert not Path("all.db").exists()
    for index in (0, 2):
        nnp_uq.label(f"{index}.xyz", f"{index}.db", PW)
    nnp_uq.train("0.db", "0.nnp", steps=1, held_out=0, backend="eager", architecture=TINY)
    run = {"model": "0.nnp", "reference": PW}
    for command in (
        lambda: nnp_uq.label("1.xyz", "0.db", PW),
        lambda: nnp_uq.label("0.xyz", "2.db", PW),
        lambda: nnp_uq.train(["0.db", "2.db"], "mixed.nnp", steps=1),
        lambda: nnp_uq.run_md("run", structure="2.xyz", steps=1, temperature=9, timestep=1, **run),
        lambda: nnp_uq.learn("run", structures="1.xyz", **run),
    ):
        with pytest.raises(InputError, match="magnetic states cannot be mixed"):
            command()
    assert len(LabelStore("0.db")) == len(LabelStore("2.db")) == 1


def test_an_element_is_magnetic_in_all_cells_or_in_none(iron):
    parallel, opposed, unpolarised = iron
    oxide = bulk("FeO", "rocksalt", 4.3)
    for other in (opposed * 2, (unpolarised * 2)[1:], oxide):
        with pytest.raises(InputError, match="magnetic states"):
            check(None, parallel, other)
    oxide *= (2, 1, 1)
    oxide.set_initial_magnetic_moments([4, 0, -4, 0])
    check(None, parallel, parallel * 2, oxide, *(boxed(molecule(n), 9) for n in ("O2", "O3")))
    check(None, boxed(Atoms("Cu", magmoms=[1]), 10), bulk("Cu"))
    check({"program": "emt"}, *iron)


@pytest.mark.parametrize(
    ("level", "cells"),
    [
        (FIXED, [bulk("Si"), SILICON]),
        (XTB, [SILICON, SILICON * (2, 1, 1)]),
        (XTB, [boxed(molecule("H2O"), 3.1), boxed(molecule("H2O"), 3.1) * 2]),
        ({"program": "sumcalculator", "parts": [XTB, {"program": "emt"}]}, [SILICON, SILICON * 2]),
        ({"program": "gpaw", "kpts": {"size": [2, 2, 2]}}, [SILICON, SILICON * 2]),
        ({"program": "cp2k", "inp": "SCHEME MONKHORST-PACK 2 2 2"}, [SILICON, SILICON * 2]),
    ],
)
def test_a_fixed_mesh_is_refused_for_cells_of_different_sizes(level, cells):
    with pytest.raises(InputError, match="different sizes"):
        check(level, *cells)


@pytest.mark.parametrize(
    ("level", "cells"),
    [
        (XTB, [SILICON, strained(SILICON, 1.5, 0.9, 0.9), strained(SILICON, 1.1)[1:]]),
        (XTB, [SILICON * 3, SILICON * 4]),
        (XTB, [boxed(molecule("H2O"), 6), boxed(molecule("H2O"), 7, 9, 6) * (1, 1, 2)]),
        (FIXED, [SILICON, SILICON * 2]),
        ({"program": "gpaw", "kpts": {"density": 4}}, [bulk("Si"), SILICON * 2]),
        ({"program": "vasp", "kspacing": 0.25}, [bulk("Si"), SILICON * 2]),
        ({"program": "emt"}, [bulk("Cu"), bulk("Cu") * 3]),
    ],
)
def test_strains_large_cells_and_a_spacing_pass(level, cells):
    check(level, *cells)
    with pytest.raises(InputError, match="different sizes"):
        check(XTB, *cells, Atoms(5 * list(cells[0].symbols), cell=[2, 2, 2], pbc=True))


def test_a_store_refuses_a_later_cell_of_another_size(iron):
    nnp_uq.label("0.xyz", "labels.db", PW)
    (iron[0] * 2).write("large.xyz")
    with pytest.raises(InputError, match=r"3×3×3 k-points.*labels.db has Fe2.*this has Fe16"):
        nnp_uq.label("large.xyz", "labels.db", PW)
