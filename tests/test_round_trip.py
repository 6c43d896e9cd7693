"""Whatever is written reads back, and a spoilt file gives a result or a clear error."""

import io
from pathlib import Path

import ase.io
import numpy as np
import pytest
from ase import Atoms
from hypothesis import example, given, settings
from hypothesis import strategies as st

from nnp_uq.data.labels import read_frames, to_frame
from nnp_uq.data.source import ReadSettings
from nnp_uq.data.structures import read_structures
from nnp_uq.data.writing import to_extxyz
from nnp_uq.errors import InputError

SEEDED = settings(derandomize=True, deadline=None, database=None, max_examples=150)
SAMPLES = [path.read_text() for path in sorted((Path(__file__).parent / "inputs").glob("*.xyz"))]
AWKWARD = [*" \t\n\r\\\"'=[]{},:“”−\u2028\0T1é", "_JSON ", "1e5", "nan", "stress=", "Properties="]

texts = st.text() | st.lists(st.sampled_from(AWKWARD), max_size=6).map("".join)
numbers = st.integers(-(2**62), 2**62) | st.floats(allow_nan=False)
values = texts | numbers | st.booleans() | st.none() | st.dictionaries(texts, texts, max_size=2)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("round_trip") / "a.xyz"


def read_back(path, atoms):
    """Twice over, so that a frame which spills into the next one shows."""
    labels = {"energy": -1.5, "forces": np.full((2, 3), 0.25)}
    path.write_text(2 * to_extxyz(atoms, labels), encoding="utf-8")
    _, frame = read_frames([path])
    assert frame.atoms == atoms and frame.energy == -1.5 and (frame.forces == 0.25).all()
    return frame.atoms


def pair():
    return Atoms("HF", [[0, 0, 0], [0, 0, 1]], cell=[5, 6, 7], pbc=[True, False, True])


@SEEDED
@given(st.lists(values, max_size=3))
@example(["C:\\runs\\", "007", "two\nlines", "", "a="])
def test_any_value_reads_back_the_same(path, found):
    atoms = pair()
    atoms.info = {f"key{index}": value for index, value in enumerate(found)}
    assert read_back(path, atoms).info == atoms.info
    assert ase.io.read(io.StringIO(path.read_text("utf-8")), format="extxyz").info == atoms.info


@SEEDED
@given(texts, st.tuples(texts, texts))
@example("two\nlines", ("a b", ""))
@example("Lattice", ("", "\0"))
def test_any_key_or_column_leaves_the_frame_whole(path, name, words):
    atoms = pair()
    atoms.info = {name: "kept", "last": 1}
    atoms.arrays[f"my{name}"] = np.array(words, object)
    found = read_back(path, atoms)
    assert list(found.info.values()) == ["kept", 1] and len(found.arrays) == 3
    if name.isalnum() and name != "Lattice":
        assert name in found.info


def test_arrays_of_any_kind(path):
    atoms = pair()
    atoms.arrays |= {
        "count": np.array([1, 2], np.uint8),
        "tensor": np.arange(18.0).reshape(2, 3, 3),
    }
    atoms.info = {"matrix": np.eye(2), "names": ['a"b', "c\\"], "virial": np.arange(6.0)}
    found = read_back(path, atoms)
    assert found.arrays["count"].tolist() == [1, 2] and found.arrays["tensor"][1, 8] == 17
    assert found.info["names"] == atoms.info["names"] and found.info["virial"][1, 2] == 3
    assert (found.info["matrix"] == np.eye(2)).all()


@st.composite
def mutants(draw):
    text = draw(st.sampled_from(SAMPLES))
    pieces = st.sampled_from([*AWKWARD, "", "-", "0", "9" * 30, "1e300", "inf", "X", " charge="])
    for _ in range(draw(st.integers(1, 3))):
        start = draw(st.integers(0, len(text)))
        text = text[:start] + draw(pieces) + text[start + draw(st.integers(0, 12)) :]
    return text


@settings(SEEDED, max_examples=400)
@given(mutants())
@example(f"1\nProperties=species:S:1:pos:R:{10**30}\nH 0 0 0\n")
def test_a_mutated_file_gives_a_result_or_a_clear_error(path, text):
    path.write_text(text, encoding="utf-8")
    try:
        structures = read_structures(path)
        for atoms in structures:
            assert np.isfinite(atoms.positions).all() and atoms.numbers.all()
        frames = read_frames([path])
    except InputError as error:
        assert path.name in str(error)
        return
    assert all(np.isfinite(value).all() for f in frames for value in f.results().values())
    path.write_text("".join(map(to_extxyz, structures)), encoding="utf-8")
    again = [to_frame(atoms, ReadSettings(), "") for atoms in read_structures(path)]
    assert [f.energy for f in again if f.is_labelled] == [frame.energy for frame in frames]
