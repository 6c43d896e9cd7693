import gzip

import ase.io
import numpy as np
import pytest
from ase.constraints import FixAtoms
from ase.stress import voigt_6_to_full_3x3_stress
from hypothesis import given
from hypothesis import strategies as st

from nnp_uq.data.labels import read_frames
from nnp_uq.data.source import ReadSettings
from nnp_uq.data.structures import read_structures
from nnp_uq.errors import InputError
from nnp_uq.settings import read_yaml
from nnp_uq.training.settings import TrainSettings
from tests.systems import crystal, labelled

FRAMES = [labelled(crystal(seed)) for seed in range(3)]


@pytest.fixture(scope="module")
def text(tmp_path_factory):
    path = tmp_path_factory.mktemp("reading") / "clean.xyz"
    ase.io.write(path, FRAMES)
    return path.read_text()


def read(path, content=None, **keys):
    if content is not None:
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_frames([path], ReadSettings(**keys))


def assert_whole(frames):
    for frame, truth in zip(frames, FRAMES, strict=True):
        np.testing.assert_allclose(frame.atoms.positions, truth.positions, atol=1e-7)
        assert frame.energy == pytest.approx(truth.get_potential_energy())
        np.testing.assert_allclose(frame.forces, truth.get_forces(), atol=1e-7)
        np.testing.assert_allclose(frame.stress, truth.get_stress(), atol=1e-9)


@given(
    bom=st.sampled_from(["", "\ufeff"]),
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
    gap=st.sampled_from(["", "\n", " \n\n"]),
    end=st.sampled_from(["", "\n", "\n\n"]),
)
def test_how_a_file_was_saved_changes_nothing(text, tmp_path_factory, bom, newline, gap, end):
    saved = bom + (gap + text.replace("\n4\n", f"\n{gap}4\n").rstrip() + end).replace("\n", newline)
    assert_whole(read(tmp_path_factory.mktemp("saved") / "my data@300K.xyz", saved))


def test_compressed_files_trajectories_and_databases(text, tmp_path):
    assert_whole(read(tmp_path / "a.xyz.gz", gzip.compress(text.encode())))
    for name in ("a.traj", "a.db", "a.json"):
        ase.io.write(tmp_path / name, FRAMES)
        assert_whole(read(tmp_path / name))


def test_other_text_formats_take_a_byte_order_mark(tmp_path):
    for name in ("POSCAR", "a.cif"):
        ase.io.write(tmp_path / name, FRAMES[0])
        (tmp_path / name).write_bytes(b"\xef\xbb\xbf" + (tmp_path / name).read_bytes())
        assert read_structures(tmp_path / name)[0].get_volume() == pytest.approx(
            FRAMES[0].get_volume()
        )


def renamed(text, energy, forces, stress):
    return (
        text.replace("energy=", f"{energy}=")
        .replace(":forces:", f":{forces}:")
        .replace("stress=", f"{stress}=")
    )


@pytest.mark.parametrize(
    "names", [("REF_energy", "REF_forces", "REF_stress"), ("Energy", "force", "dft_stress")]
)
def test_usual_spellings(text, tmp_path, names):
    assert_whole(read(tmp_path / "a.xyz", renamed(text, *names)))


def test_other_spellings_are_listed_and_can_be_named(text, tmp_path):
    with pytest.raises(InputError, match=r"no labels found\. Keys present: E0, F0, S0"):
        read(tmp_path / "a.xyz", renamed(text, "E0", "F0", "S0"))
    assert_whole(read(tmp_path / "a.xyz", energy_key="E0", forces_key="F0", stress_key="S0"))
    with pytest.raises(InputError, match="no frame has 'F1'"):
        read(tmp_path / "a.xyz", energy_key="E0", forces_key="F1")


def test_virial_free_energy_and_fixed_atoms(tmp_path):
    frames = []
    for truth in FRAMES:
        atoms = truth.copy()
        atoms.info["virial"] = -voigt_6_to_full_3x3_stress(truth.get_stress()) * truth.get_volume()
        atoms.info.update(energy=99.0, free_energy=truth.get_potential_energy())
        atoms.arrays["forces"] = truth.get_forces()
        frames.append(atoms)
    ase.io.write(tmp_path / "a.xyz", frames)
    assert_whole(read(tmp_path / "a.xyz"))
    fixed = [labelled(frame) for frame in FRAMES]
    for frame in fixed:
        frame.set_constraint(FixAtoms([0]))
    ase.io.write(tmp_path / "fixed.traj", fixed)
    assert_whole(read(tmp_path / "fixed.traj"))


def test_two_labels_that_disagree_need_a_choice(text, tmp_path):
    with pytest.raises(InputError, match=r"frame 0: .*disagree: choose with --energy-key"):
        read(tmp_path / "a.xyz", text.replace(" energy=", " REF_energy=1.5 energy="))
    assert read(tmp_path / "a.xyz", energy_key="REF_energy")[0].energy == 1.5


def test_a_models_own_predictions_are_no_labels(text, tmp_path):
    with pytest.raises(InputError, match="a model's predictions"):
        read(tmp_path / "a.xyz", text.replace(" energy=", " source=nnp energy="))


@pytest.mark.parametrize("cut", [3, 30, 100, 200, 450])
def test_a_truncated_file_is_refused(text, tmp_path, cut):
    with pytest.raises(InputError, match=r"frame 2.*truncated"):
        read(tmp_path / "a.xyz", text[:-cut])


def test_a_value_that_is_not_finite_names_its_frame(tmp_path):
    frames = [labelled(frame) for frame in FRAMES]
    frames[1].calc.results["forces"][2, 0] = np.nan
    ase.io.write(tmp_path / "a.xyz", frames)
    with pytest.raises(InputError, match="frame 1: 'forces' is not finite"):
        read(tmp_path / "a.xyz")


def test_settings_files(tmp_path):
    path = tmp_path / "a.yaml"
    path.write_bytes("\ufeffrate: 1e-3\r\n".encode())
    assert TrainSettings.parse(read_yaml(path)).rate == 1e-3
    with pytest.raises(InputError, match=r"unknown setting 'minute' \(did you mean 'minutes'"):
        TrainSettings.parse({"minute": 1})
    path.write_text("seed: 1\nseed: 2\n")
    with pytest.raises(InputError, match=r'line 2: .* given twice: .*"seed"'):
        read_yaml(path)


HYDROXYL = "O 0.0 0.0 0.0\nH 0.0 0.0 -0.97\n"


def one_frame(tmp_path, comment="", rows=HYDROXYL):
    (tmp_path / "a.xyz").write_text(f"2\n{comment}\n{rows}", encoding="utf-8")
    return read_structures(tmp_path / "a.xyz")[0]


@pytest.mark.parametrize(
    "rows",
    ["8 0 0 0\n1 0 0 -0.97\n", " O1 0 0 0\n H12 0 0 −0.97\n", "o\t0 0 0\nh 0 0 -9.7D-01\n"],
)
def test_rows_as_other_programs_and_papers_have_them(tmp_path, rows):
    assert one_frame(tmp_path, rows=rows) == one_frame(tmp_path)


@pytest.mark.parametrize(
    "title", ["no charge, no spin or pbc", "low energy under stress", "T=300 with charge and pbc"]
)
def test_a_title_sets_nothing(tmp_path, title):
    atoms = one_frame(tmp_path, title)
    assert set(atoms.info) <= {"T"} and atoms.calc is None and not atoms.pbc.any()


def test_keys_in_any_case_and_energies_in_other_units(tmp_path):
    atoms = one_frame(tmp_path, 'lattice=“9 1 0 0 9 0 0 0 9” PBC="t t f" Charge=-1')
    assert atoms.cell[0].tolist() == [9, 1, 0] and atoms.pbc.tolist() == [True, True, False]
    assert atoms.info["charge"] == -1
    one_frame(tmp_path, "energy = -75.7 Hartree")
    with pytest.raises(InputError, match=r"no labels found.*energy_hartree"):
        read_frames([tmp_path / "a.xyz"])


@pytest.mark.parametrize(
    ("rows", "cause"),
    [("O 0 0 0\nD 0 0 1\n", "'D' is no element"), ("O 0 0 0\nH 0 0 0,97\n", "with a point")],
)
def test_a_row_that_cannot_be_read_names_its_cause(tmp_path, rows, cause):
    with pytest.raises(InputError, match=cause):
        one_frame(tmp_path, rows=rows)


def test_numbers_in_settings_mean_what_they_say(tmp_path):
    (tmp_path / "a.yaml").write_text("a: 24:00:00\nb: 1e-9\nc: 010\nd: 1_000\ne: -.5\nf: 6-31g\n")
    expected = ["24:00:00", 1e-9, 10, 1000, -0.5, "6-31g"]
    assert list(read_yaml(tmp_path / "a.yaml").values()) == expected
