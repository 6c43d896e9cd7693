"""Cells, units, masses and labels that files declare, and that ASE alone would drop."""

import gzip
import io
import re

import ase.io
import numpy as np
import pytest
from ase import Atoms, units
from ase.build import bulk, molecule

import nnp_uq
from nnp_uq.errors import InputError
from tests.test_input_formats import structures, written
from tests.test_input_labels import INPUTS, MODEL, edited, read, saved

PICOSECOND = 1000 * units.fs


def test_dynamics_of_fhi_aims_keep_the_cell_of_the_header(tmp_path):
    moving = "  Si\n  velocity   5.0 0.0 0.0\n"
    (frame,) = read(edited(tmp_path, "aims_md.out", "0  Si\n", f"0{moving}"))
    assert frame.atoms.pbc.all() and frame.atoms.get_volume() == pytest.approx(2 * 2.7**3)
    assert (frame.energy, frame.forces[0, 0]) == (-15800, 0.13)
    assert frame.atoms.get_velocities()[1, 0] * PICOSECOND == pytest.approx(5)


@pytest.mark.parametrize("name", ["a.con", "a.sys", "a.cube", "a.xsf", "a.gen"])
def test_a_crystal_stays_one(tmp_path, name):
    (atoms,) = structures(saved(tmp_path / name, bulk("Si", cubic=True)))
    assert atoms.pbc.all() and atoms.get_volume() == pytest.approx(5.43**3, rel=1e-4)


@pytest.mark.parametrize(
    ("text", "sides", "distance"),
    [
        ("$periodic 3\n$cell angs\n4 5 6 90 90 90\n$coord frac", [4, 5, 6], 3),
        ("$periodic 2\n$lattice\n8 0\n0 9\n$coord angs", [8 * units.Bohr, 9 * units.Bohr, 0], 0.5),
        ("$coord", [0, 0, 0], units.Bohr / 2),
    ],
)
def test_turbomole_s_cells_and_units(tmp_path, text, sides, distance):
    (atoms,) = structures(written(tmp_path / "coord", f"{text}\n0 0 0 h\n0 0 0.5 h\n$end\n"))
    assert atoms.cell.lengths() == pytest.approx(sides) and list(atoms.pbc) == [*map(bool, sides)]
    assert atoms.get_distance(0, 1) == pytest.approx(distance)


def test_a_restart_of_cp2k_says_what_is_periodic(tmp_path):
    cell = "&CELL\nA 9 0 0\nB 0 9 0\nC 0 0 9\nPERIODIC XY\n&END CELL\n"
    text = f"&SUBSYS\n{cell}&COORD\nH 0 0 0\n&END COORD\n&END SUBSYS\n"
    assert list(structures(written(tmp_path / "a.restart", text))[0].pbc) == [True, True, False]


def test_dl_poly_s_units_and_names(tmp_path):
    text = (INPUTS / "dl_poly_units.config").read_text().replace("Ar 2", "CL 2")
    title, keys, step = text.split("\n", 2)
    step = step.replace("Ar 1", "Ar 1 39.9 0 0").replace("CL 2", "CL 2 35.5 0 0")
    history = f"{title}\n{keys}\n" + 2 * f"timestep 1 2 2 1 0.001 0.001\n{step}"
    for name, content, count in (("CONFIG", text, 1), ("REVCON", text, 1), ("HISTORY", history, 2)):
        frames = read(written(tmp_path / name, content))
        assert [str(frame.atoms.symbols) for frame in frames] == ["ArCl"] * count
        assert frames[-1].forces[:, 0] == pytest.approx([-1, 1])
        assert frames[-1].atoms.get_velocities()[:, 0] * PICOSECOND == pytest.approx([5, -5])


def test_a_cube_s_grid_is_no_cell_of_a_molecule(tmp_path):
    (atoms,) = structures("molecule.cube")
    assert not atoms.pbc.any() and atoms.get_distance(0, 1) == pytest.approx(1.4 * units.Bohr)
    ase.io.write(tmp_path / "a.cube", bulk("Si"), origin=[-1, -1, -1])
    with pytest.raises(InputError, match="may be either"):
        structures(tmp_path / "a.cube")


def test_a_stress_under_a_plural_name_is_a_label_and_outlives_a_prediction(tmp_path):
    nnp_uq.predict(MODEL, INPUTS / "stresses_key.xyz", tmp_path / "a.xyz", backend="eager")
    for path in ("stresses_key.xyz", tmp_path / "a.xyz"):
        assert read(path)[0].stress == pytest.approx([0.02] * 3 + [0] * 3)


def test_a_key_that_may_be_a_missing_label_is_named(tmp_path, caplog):
    assert read(edited(tmp_path, "stresses_key.xyz", "stresses", "pbe_virial"))[0].stress is None
    assert "have pbe_virial, which is not read" in caplog.text
    atoms = structures("stresses_key.xyz")[0]
    del atoms.info["stresses"]
    atoms.calc.results.update(stresses=np.ones((2, 6)), energies=np.ones(2))
    (frame,) = read(saved(tmp_path / "a.xyz", atoms))
    assert (frame.energy, frame.stress) == (-4, None) and "have stresses, which" in caplog.text


def test_pw_x_s_input_with_its_isotopes_and_moments(tmp_path):
    (atoms,) = structures("pw_input_named.in")
    assert atoms.get_volume() == pytest.approx(1000) and list(atoms.get_masses()) == [2.0141] * 2
    two = ["ntyp = 1", "ntyp = 2, starting_magnetization(1) = 1, starting_magnetization(2) = -1"]
    two += [
        "H 2.0141 H.upf",
        "Fe1 1.0 a.upf\nFe2 56.94 a.upf",
        "H 5 5 4",
        "Fe1 5 5 3",
        "H 5",
        "Fe2 5",
    ]
    (atoms,) = structures(edited(tmp_path, "pw_input_named.in", *two))
    assert list(atoms.get_initial_magnetic_moments()) == [1, -1]
    assert list(atoms.get_masses()) == [55.845, 56.94]


def test_a_numbered_vasprun_with_an_isotope(tmp_path):
    kinds = '<array name="atomtypes"><set><rc><c> 1</c><c>Cu</c><c> 64.93</c></rc></set></array>'
    assert read("vasprun.xml-001")[0].energy == -3.7
    (frame,) = read(edited(tmp_path, "vasprun.xml-001", "</atominfo>", f"{kinds}</atominfo>"))
    assert frame.atoms.get_masses() == [64.93]


@pytest.mark.parametrize("form", ["extxyz", "cif", "proteindatabank", "vasp", "aims", "traj", "db"])
def test_a_file_is_known_by_what_it_holds(tmp_path, form):
    ase.io.write(tmp_path / "a.db", bulk("NaCl", "rocksalt", a=5.6), format=form)
    (atoms,) = structures((tmp_path / "a.db").rename(tmp_path / "salt.old"))
    assert str(atoms.symbols) == "NaCl" and atoms.get_volume() == pytest.approx(43.9, abs=0.02)


@pytest.mark.parametrize("name", ["#salt.gro.1#", "salt.gro.bak", "salt.gro~", "salt.gro-002"])
def test_a_copy_is_known_by_its_earlier_suffix(tmp_path, name):
    copy = written(tmp_path / name, (INPUTS / "salt.gro").read_text())
    assert structures(copy) == structures("salt.gro")


def test_an_output_is_no_input_whatever_its_name(tmp_path):
    (frame,) = read(
        written(tmp_path / "POSCAR.log", (INPUTS / "orca4_energy_only.out").read_text())
    )
    assert frame.energy == pytest.approx(-1.17 * units.Hartree) and len(frame) == 2
    with pytest.raises(InputError, match="this ABINIT output file ends before its first energy"):
        structures("abinit_output.out")


def test_gaussian_s_variables_units_and_isotopes(tmp_path):
    assert structures("zmatrix.com")[0].get_distance(0, 1) == pytest.approx(0.92)
    changes = ("sto-3g", "sto-3g units=bohr", "H 1 bond", "X 1 1.0\nH 1 bond 2 right")
    (atoms,) = structures(edited(tmp_path, "zmatrix.com", *changes, "92\n", "92\n\nright 90.0\n"))
    assert str(atoms.symbols) == "FH" and atoms.get_distance(0, 1) == pytest.approx(
        0.92 * units.Bohr
    )
    water = molecule("H2O")
    water.set_masses([None, 2.014, None])
    ase.io.write(tmp_path / "a.com", water)
    assert structures(tmp_path / "a.com")[0].get_masses() == pytest.approx(water.get_masses())


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.nwi", "geometry units bohr\n  H 0 0 0\nend\n\n", "not in Å"),
        ("a.hsd", "Geometry = {\nTypesAndCoordinates = {\n1 0 0 0\n}}\n", "not in Å"),
        ("a.castep", " output  length unit      : a0\n", "other units"),
        ("a.r", '<fpmd:simulation xmlns:fpmd="qbox">\n', "atomic units"),
        ("a.pwi", "&system\nibrav = 2\n/\n", "ibrav.*not supported"),
        ("melt.in", "units metal\natom_style atomic\n", "no known format"),
    ],
)
def test_what_is_not_supported_is_named(tmp_path, name, text, cause):
    with pytest.raises(InputError, match=cause) as caught:
        structures(written(tmp_path / name, text))
    assert "damaged" not in str(caught.value)


def test_a_broken_archive_is_called_damaged(tmp_path):
    ase.io.write(text := io.StringIO(), Atoms("H99"), "extxyz")
    (tmp_path / "a.xyz.gz").write_bytes(gzip.compress(text.getvalue().encode())[:-20])
    with pytest.raises(InputError, match="truncated or damaged"):
        structures(tmp_path / "a.xyz.gz")


def test_an_outcar_s_isotopes(tmp_path):
    (usual,) = read("vasp_ml/OUTCAR")
    heavy = round(1.05 * usual.atoms.get_masses()[0], 2)
    start, line, rest = re.split(r"(.*ions per type.*\n)", (INPUTS / "vasp_ml/OUTCAR").read_text())
    text = f"{start}{line}  Mass of Ions in am\n   POMASS = {heavy:.2f}\n{rest}"
    assert set(read(written(tmp_path / "OUTCAR", text))[0].atoms.get_masses()) == {heavy}


def test_the_isotopes_of_pw_x_s_output(tmp_path):
    text = (
        "     Program PWSCF v.7.5\n     lattice parameter (alat)  =  6.0  a.u.\n"
        "     number of atoms/cell  =  2\n     number of atomic types  =  2\n     celldm(1)=  6.0\n"
        "     crystal axes: (cart. coord. in units of alat)\n"
        "  a(1) = ( 1 0 0 )\n  a(2) = ( 0 1 0 )\n  a(3) = ( 0 0 1 )\n\n"
        "     atomic species   valence    mass     pseudopotential\n"
        "     H1                1.00     1.00800     H ( 1.00)\n"
        "     H2                1.00     2.01410     H ( 1.00)\n\n"
        "     site n.     atom                  positions (alat units)\n"
        "         1           H2  tau(   1) = (   0.0   0.0   0.0  )\n"
        "         2           H1  tau(   2) = (   0.0   0.0   0.3  )\n\n"
        "!    total energy              =      -2.3 Ry\n"
    )
    (frame,) = read(written(tmp_path / "a.out", text))
    assert list(frame.atoms.get_masses()) == [2.0141, 1.008]
