"""Structures and programs' outputs, in the forms in which users have them."""

import gzip
import sys

import ase.io
import dpdata
import numpy as np
import pytest
from ase import Atoms, units
from ase.build import bulk, molecule

from nnp_uq.data.pairs import check_computable, check_orbitals
from nnp_uq.data.source import ReadSettings
from nnp_uq.data.structures import read_structures, starting_point
from nnp_uq.errors import InputError
from tests.test_input_labels import INPUTS, assert_copper, copper, edited, read, saved


def structures(path, **settings):
    return read_structures(INPUTS / path, ReadSettings.parse(settings))


def symbols(path, **settings):
    return [" ".join(atoms.symbols) for atoms in structures(path, **settings)]


def written(path, text):
    path.write_text(text)
    return path


@pytest.mark.parametrize(
    ("keys", "state"),
    [
        ("total_charge=-2 total_spin=1", (-2, 0)),
        ("Total_Charge=-2.0 MULTIPLICITY=3", (-2, 2)),
        ("net-charge=-1.0000002 mult=2", (-1, 1)),
        ("charge=-2 total_charge=-2 uhf=2", (-2, 2)),
    ],
)
def test_charge_and_spin_under_their_usual_keys(tmp_path, keys, state):
    path = edited(tmp_path, "total_charge_dianion.xyz", "total_charge=-2 total_spin=1", keys)
    for each in (path, saved(tmp_path / "a.traj", ase.io.read(path))):
        info = starting_point(structures(each)[0]).info
        assert (info["charge"], info["spin"]) == state


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ("charge=1 total_charge=-2", "contradict"),
        ("charge=1 Charge=2", "contradict"),
        ("charge=0.5", "whole number"),
        ("total_spin=0", "is a multiplicity"),
    ],
)
def test_a_state_that_cannot_be(tmp_path, keys, cause):
    with pytest.raises(InputError, match=f"frame 0: .*{cause}"):
        structures(edited(tmp_path, "water.xyz", "3\n\n", f"3\n{keys}\n"))


def test_the_state_in_a_programs_input(tmp_path):
    gjf = written(tmp_path / "a.gjf", "#P PBEPBE/def2SVP\n\noxide\n\n-2 3\nO 0.0 0.0 0.0\n\n")
    coord = written(tmp_path / "coord", "$coord\n 0 0 0 o\n$eht charge=-2 unpaired=2\n$end\n")
    for path in (gjf, coord):
        assert structures(path)[0].info == {"charge": -2, "spin": 2}


def test_a_spin_that_is_a_multiplicity(tmp_path, caplog):
    path = edited(tmp_path, "water.xyz", "3\n\n", "3\ncharge=0 spin=1\n")
    assert structures(path, multiplicity_key="spin")[0].info["spin"] == 0 and not caplog.text
    structures(path)
    assert "--multiplicity-key spin" in caplog.text


def test_too_dense_or_too_large_for_a_reference():
    in_nm, slab = molecule("CH3CH2OH"), Atoms("H", cell=[0.4, 0.4, 9], pbc=[1, 1, 0])
    in_nm.positions /= 10
    (dense,), (wider,) = structures("dense.xyz"), structures("dense.xyz")
    wider.cell = [1.3] * 3
    for atoms in (dense, wider, in_nm, slab):
        with pytest.raises(InputError, match="too dense"):
            check_computable(atoms)
    with pytest.raises(InputError, match="too large"):
        check_computable(Atoms("H2", [[0, 0, 0], [0, 0, 1e12]]))
    with pytest.raises(InputError, match=r"too large.*memory"):
        check_orbitals(bulk("Si") * 40)
    collision = Atoms("O2", [[0, 0, 0], [0, 0, 0.4]])
    for atoms in (bulk("C", a=3.0), bulk("H", "sc", a=1.05), molecule("H2O"), collision):
        check_computable(atoms)
        check_orbitals(atoms)


def test_partial_occupancies(tmp_path, caplog):
    name = "half_occupied.cif"
    converted = saved(tmp_path / "a.xyz", ase.io.read(INPUTS / name))
    for path in (name, converted):
        with pytest.raises(InputError, match=r"elements share a site \(occupancy Cu 0.5, Au 0.5"):
            structures(path)
    with pytest.raises(InputError, match="partly occupied"):
        structures(edited(tmp_path, name, "Au Au1 0 0 0 0.5\n", ""))
    with pytest.raises(InputError, match="alternate locations"):
        structures(edited(tmp_path, "dummy_cell.pdb", "H1  HOH", "H1 AHOH", "H2  HOH", "H1 BHOH"))
    structures(edited(tmp_path, "dummy_cell.pdb", "0.300  1.00", "0.300  0.50"))
    assert "occupancies are under 1" in caplog.text


def test_cif_symbols_in_capitals(tmp_path):
    sites = ("Cu Cu1 0 0 0 0.5", "NA NA1 0 0 0 1.0", "Au Au1 0 0 0 0.5", "CL CL1 .5 .5 .5 1")
    path = edited(tmp_path, "half_occupied.cif", *sites)
    assert structures(path)[0].get_chemical_formula() == "Cl4Na4"
    bare = ("_atom_site_type_symbol\n", "", "NA NA1", "NA1", "CL CL1", "CL1")
    with pytest.raises(InputError, match="'NA1' may be N or Na"):
        structures(path := edited(tmp_path, "half_occupied.cif", *sites, *bare))
    assert structures(path, types="NA=Na")[0].get_chemical_formula() == "Cl4Na4"


def test_numbered_types_must_be_named(tmp_path):
    rows = "2 4 4 4\n1 4.96 4 4\n1 3.76 4.93 4\n"
    box = "3 atoms\n2 atom types\n0 9 xlo xhi\n0 9 ylo yhi\n0 9 zlo zhi\n"
    body = "\nAtoms # atomic\n\n" + "".join(
        f"{i} {row}\n" for i, row in enumerate(rows.split("\n")[:3], 1)
    )
    paths = [
        INPUTS / "types_only.dump",
        written(tmp_path / "lammps.xyz", f"3\nAtoms. Timestep: 0\n{rows}"),
        written(tmp_path / "a.xyz", f"3\nProperties=species:S:1:pos:R:3\n{rows}"),
        written(tmp_path / "b.xyz", f"3\nProperties=type:I:1:pos:R:3\n{rows}"),
        written(tmp_path / "water.lmp", f"water\n\n{box}{body}"),
        written(tmp_path / "unit.data", f"water\n\n{box}\nMasses\n\n1 1.0\n2 1.0\n{body}"),
    ]
    for path in paths:
        with pytest.raises(InputError, match="--types H,O"):
            structures(path)
        with pytest.raises(InputError, match="names no type 2"):
            structures(path, types="H")
        assert symbols(path, types="H,O") == symbols(path, types=["H", "O"]) == ["O H H"]
    with pytest.raises(InputError, match="'Hx' is no element"):
        structures(paths[0], types="Hx,O")


def dump(tmp_path, columns, oxygen, hydrogen, head=""):
    rows = ("4.00 4.00 4.00\n", f"4.00 4.00 4.00 {oxygen}\n", "4.96 4.00 4.00", "4.96 4.0 4.00")
    rest = ("4.0 4.00\n", f"4.0 4.00 {hydrogen}\n", "4.93 4.00\n", f"4.93 4.00 {hydrogen}\n")
    top = ("x y z", f"x y z {columns}", "ITEM: TIMESTEP", f"{head}ITEM: TIMESTEP")
    return edited(tmp_path, "types_only.dump", *rows, *rest, *top)


def test_a_dumps_elements_masses_velocities_and_forces(tmp_path, caplog):
    assert symbols(dump(tmp_path, "element", "O", "H")) == ["O H H"]
    assert symbols(dump(tmp_path, "mass", 15.999, 1.008)) == ["O H H"]
    for path in (("element", "C", "C"), ("mass", 14.027, 1.008)):  # The default, and CH₂.
        with pytest.raises(InputError, match="--types"):
            structures(dump(tmp_path, *path))
    with pytest.raises(InputError, match="type 1 O, but it has the mass of H"):
        structures(dump(tmp_path, "mass", 15.999, 1.008), types="O,H")
    moving = ("mass vx vy vz fx fy fz", "15.999 2 0 0 10 0 0", "2.014 0 0 0 -5 0 0")
    for head, settings, force, speed in (
        ("", {}, 10, 2e-3),
        ("", {"energy_unit": "kcal/mol"}, 0.433641, 2),
        ("ITEM: UNITS\nreal\n", {}, 0.433641, 2),
    ):
        (frame,) = read(dump(tmp_path, *moving, head), types="H,O", **settings)
        assert frame.energy is None and frame.forces[0, 0] == pytest.approx(force, rel=1e-5)
        assert frame.atoms.get_velocities()[0, 0] * units.fs == pytest.approx(speed, rel=1e-5)
        assert frame.atoms.get_masses()[1] == pytest.approx(2.014)
    assert caplog.text.count("assuming metal") == 1
    with pytest.raises(InputError, match="its units are lj"):
        structures(dump(tmp_path, *moving, "ITEM: UNITS\nlj\n"), types="H,O")


def test_lammps_data(tmp_path):
    (atoms,) = structures("copper.data")
    assert str(atoms.symbols) == "Cu2" and atoms.get_volume() == pytest.approx(2.9**3)
    (tmp_path / "data.cu.gz").write_bytes(gzip.compress((INPUTS / "copper.data").read_bytes()))
    assert symbols(tmp_path / "data.cu.gz") == ["Cu Cu"]
    labelled = edited(tmp_path, "copper.data", "Masses", "Atom Type Labels", "63.546 # Cu", "Au")
    assert symbols(labelled) == ["Au Au"]
    moving = ("1.45 1.45 1.45\n", "1.45 1.45 1.45\n\nVelocities\n\n1 3 0 0\n2 0 0 0\n")
    for changes in (("Masses\n\n1 63.546 # Cu\n", ""), ()):
        (atoms,) = structures(edited(tmp_path, "copper.data", *moving, *changes), types="Cu")
        assert atoms.get_velocities()[0, 0] * units.fs == pytest.approx(3e-3, rel=1e-5)


def test_a_poscar_without_elements(tmp_path, caplog):
    body = "\n1\n4 0 0\n0 4 0\n0 0 4\n1 1\nDirect\n0 0 0\n.5 .5 .5\n"
    with pytest.raises(InputError, match="--types"):
        structures(written(tmp_path / "POSCAR", "salt" + body))
    assert symbols(written(tmp_path / "POSCAR", "Cl Cs" + body)) == ["Cl Cs"]
    assert "ClCs is a guess" in caplog.text
    assert symbols(tmp_path / "POSCAR", types="Cs,Cl") == ["Cs Cl"]


@pytest.mark.parametrize(
    ("residue", "name", "element"),
    [
        ("NA", "NA", "Na"),
        ("SOD", "SOD", "Na"),
        ("CA", "CA", "Ca"),
        ("ALA", "CA", "C"),
        ("SER", "HG", "H"),
        ("SOL", "HW1", "H"),
        ("LIG", "CL2", "Cl"),
        ("MOF", "ZN1", "Zn"),
        ("LIG", "C12", "C"),
        ("HEM", "NA", None),
        ("SOL", "MW", None),
    ],
)
def test_elements_from_atom_names(tmp_path, residue, name, element):
    gro = edited(tmp_path, "salt.gro", "NA      NA", f"{residue:5}{name:>5}")
    pdb = written(
        tmp_path / "a.pdb", f"ATOM      1 {name:4} {residue:3} A   1    " + "   0.000" * 3
    )
    for path in (gro, pdb):
        if element is None:
            with pytest.raises(InputError, match=f"'{name}'.*--types {name}="):
                structures(path)
            assert structures(path, types=f"{name}=N")[0].symbols[0] == "N"
        else:
            assert structures(path)[0].symbols[0] == element


def test_no_frame_is_dropped(tmp_path):
    assert symbols("two_molecules.sdf") == ["H F", "H Cl"]
    moving = (INPUTS / "salt.gro").read_text().replace("0.500\n", "0.500  0.1000  0.0000  0.0000\n")
    frames = structures(written(tmp_path / "a.gro", 3 * moving))
    assert [str(atoms.symbols) for atoms in frames] == ["NaCl"] * 3
    assert frames[2].get_velocities()[1, 0] * units.fs == pytest.approx(1e-3)
    cell, *rows, _ = (INPUTS / "dummy_cell.pdb").read_text().splitlines(keepends=True)
    text = cell.replace("1.000", "9.000") + 2 * f"MODEL\n{''.join(rows)}ENDMDL\n" + "END\n"
    frames = structures(written(tmp_path / "a.pdb", text))
    assert [atoms.get_volume() for atoms in frames] == pytest.approx([729, 729])
    qm9 = written(tmp_path / "a.xyz", 2 * (INPUTS / "qm9_style.xyz").read_text())
    assert symbols(qm9) == ["O H H"] * 2 and structures(qm9)[1].positions[0, 2] == 2.5e-6


def test_an_sdfs_charges_radicals_and_isotopes(tmp_path):
    more = "M  CHG  1   2   1\nM  RAD  1   2   2\nM  ISO  1   1   2\nM  END\n$$$$\nsecond"
    changes = ("M  END\n$$$$\nsecond", more, "Cl  0  0", "Cl  0  5")
    first, second = structures(edited(tmp_path, "two_molecules.sdf", *changes))
    assert first.info == {"charge": 1, "spin": 1} and first.get_masses()[0] == 2
    assert second.info == {"charge": -1}


@pytest.mark.parametrize("side", ["1.000", "0.000"])
def test_a_pdbs_dummy_cell_means_none(tmp_path, side):
    (atoms,) = structures(edited(tmp_path, "dummy_cell.pdb", "1.000 ", f"{side} "))
    assert not atoms.pbc.any() and not atoms.cell.any() and str(atoms.symbols) == "OH2"


def test_masses_and_velocities(tmp_path, caplog):
    for changes in ((), (":mass:", ":Masses:", ":vel:", ":velo:")):
        atoms = starting_point(structures(edited(tmp_path, "mass_and_vel.xyz", *changes))[0])
        assert atoms.get_masses().tolist() == [2.014, 2.014]
        assert atoms.get_velocities()[:, 2] * units.fs == pytest.approx([0.01, -0.01])
    (atoms,) = structures(edited(tmp_path, "mass_and_vel.xyz", "0.01", "10", "2.014", "208.7"))
    assert not {"masses", "momenta"} & atoms.arrays.keys() and caplog.text.count("not used") == 2


def outcar_steps():
    """The header, a converged step, an unconverged one and a machine-learned one."""
    text = (INPUTS / "vasp_ml/OUTCAR").read_text()
    start, learned = text.index("-" * 41 + " Iteration"), text.rindex("      direct lattice")
    good = text[start:learned]
    return (
        text[:start],
        good,
        good.replace("(   3)", "(  60)").replace("6.1", "7.7"),
        text[learned:],
    )


def test_vasps_unconverged_and_machine_learned_steps(tmp_path, caplog):
    with pytest.raises(InputError, match="no labels found: the SCF did not converge"):
        read("unconverged_vasp/OUTCAR")
    assert [frame.energy for frame in read("vasp_ml/OUTCAR")] == [-6.1]
    head, good, bad, learned = outcar_steps()
    text = head + learned + bad + learned + good + bad + good.replace("6.1", "6.3") + learned
    assert [frame.energy for frame in read(written(tmp_path / "run.out", text))] == [-6.1, -6.3]
    assert "no label in frame 0, 2" in caplog.text
    with pytest.raises(InputError, match="all its steps are machine-learned"):
        read(written(tmp_path / "OUTCAR", head + learned))


def test_an_outcar_that_ase_cannot_read(tmp_path, monkeypatch):
    head, good, bad, learned = outcar_steps()
    # A title in place of the second list of POTCARs, and the lines by which dpdata finds the cell.
    head = head.replace("POTCAR:   ", "TITEL  =", 1).replace(
        " POTCAR:    PAW_PBE Cu 22Jun2005\n", ""
    )
    steps = (bad + good + learned).replace("      direct", " VOLUME and BASIS\n\n\n\n      direct")
    path = written(tmp_path / "OUTCAR", head + steps)
    with pytest.raises(ase.io.ParseError):
        ase.io.read(path)
    (frame,) = read(path)
    assert (frame.energy, frame.forces[0, 0]) == pytest.approx((-6.1, 0.9))
    monkeypatch.setitem(sys.modules, "dpdata", None)
    with pytest.raises(InputError, match=r"pip install 'nnp-uq\[formats\]'"):
        read(path)


def test_a_vasprun(tmp_path, caplog):
    def rows(name, *vectors):
        return f'<varray name="{name}">{"".join(f"<v>{v}</v>" for v in vectors)}</varray>'

    cell = f"<crystal>{rows('basis', '3 0 0', '0 3 0', '0 0 3')}</crystal>"
    geometry = cell + rows("positions", "0 0 0")

    def step(energy, cycles):
        values = "".join(f'<i name="{n}">{energy}</i>' for n in ("e_fr_energy", "e_0_energy"))
        return (
            f"<calculation>{cycles * f'<scstep><energy>{values}</energy></scstep>'}"
            f"<structure>{geometry}</structure>{rows('forces', '0 0 0')}"
            f"<energy>{values}</energy></calculation>"
        )

    text = (
        f"<modeling><kpoints>{rows('kpointlist', '0 0 0')}{rows('weights', '1')}</kpoints>"
        '<parameters><i type="int" name="NELM"> 5</i><i type="int" name="NELM"> 1</i></parameters>'
        '<atominfo><array name="atoms"><set><rc><c>Cu</c></rc></set></array></atominfo>'
        f'<structure name="initialpos">{geometry}</structure>'
        f"{step(-1, 4)}{step(-2, 5)}{step(-3, 0)}{step(-4, 2)}{step(-5, 2)[:-60]}"
    )
    assert [frame.energy for frame in read(written(tmp_path / "vasprun.xml", text))] == [-1, -4]
    assert "machine-learned" in caplog.text and "ends inside its last step" in caplog.text


def test_gaussians_orientations_states_and_failed_cycles(tmp_path, caplog):
    (frame,) = read("standard_orientation.log")
    assert frame.forces is None and frame.energy == pytest.approx(-100.412345678 * units.Hartree)
    assert "standard orientation" in caplog.text
    job = (INPUTS / "standard_orientation.log").read_text().replace("Standard", "Input")
    cation = job.replace("=  0 Multiplicity = 1", "=  1 Multiplicity = 2").replace("100.4", "99.8")
    failed = job.replace(" SCF Done", " >>>>>>>>>> Convergence criterion not met.\n SCF Done")
    neutral, charged = read(written(tmp_path / "a.log", job + failed + cation))
    assert neutral.forces[0, 0] == pytest.approx(2.5711, abs=1e-4)
    assert charged.atoms.info == {"charge": 1, "spin": 1} and "no label in frame 1" in caplog.text


def test_orcas_failed_cycles_and_state(tmp_path):
    def step(energy, remark=""):
        return (
            "Number of atoms   ...  2\nCARTESIAN COORDINATES (ANGSTROEM)\n---\n"
            "  O  0.0 0.0 0.0\n  H  0.0 0.0 1.0\n\n"
            " Total Charge   Charge  ....   -1\n Multiplicity   Mult  ....    1\n"
            f"FINAL SINGLE POINT ENERGY   {energy}{remark}\n"
        )

    failed = step(-75.1, " (Wavefunction not fully converged!)") + "ORCA GEOMETRY RELAXATION STEP\n"
    text = f"* O   R   C   A *\n{failed}{step(-75.7)}****ORCA TERMINATED NORMALLY****\n"
    (frame,) = read(written(tmp_path / "a.out", text))
    assert frame.energy == pytest.approx(-75.7 * units.Hartree)
    assert frame.atoms.info == {"charge": -1, "spin": 0}


def test_pw_x_cycles_that_stop_or_only_claim_to_converge(tmp_path, caplog):
    start = (
        "     Program PWSCF v.7.5\n     lattice parameter (alat)  =  6.0  a.u.\n"
        "     number of atoms/cell  =  1\n     number of atomic types  =  1\n"
        "     scf convergence threshold =  1.0E-08\n     celldm(1)=  6.0\n"
        "     crystal axes: (cart. coord. in units of alat)\n"
        "  a(1) = ( 1 0 0 )\n  a(2) = ( 0 1 0 )\n  a(3) = ( 0 0 1 )\n"
        "     site n.  atom  positions (alat units)\n  1  Al  tau(  1) = ( 0.0 0.0 0.0 )\n"
    )
    ended = "!    total energy  =  {} Ry\n     estimated scf accuracy  <  {} Ry\n"
    moved = "\n" * 5 + "ATOMIC_POSITIONS (angstrom)\nAl 0.1 0.0 0.0\n"
    stopped = "     End of self-consistent calculation\n\n     convergence NOT achieved\n"
    steps = [ended.format(-4.1, 0.01), ended.format(-4.2, "2.1E-09"), stopped]
    (frame,) = read(written(tmp_path / "a.pwo", start + moved.join(steps)))
    assert frame.energy == pytest.approx(-4.2 * units.Ry) and "no label in frame 0" in caplog.text
    with pytest.raises(InputError, match="its SCF did not converge"):
        read(written(tmp_path / "a.pwo", start + stopped))


def test_gpaws_label_is_its_free_energy(tmp_path):
    axes = "".join(f"  {i}. axis: yes {row}\n" for i, row in enumerate(("3 0 0", "0 3 0", "0 0 3")))
    text = (
        "  ___ ___ ___ _ _ _\nreference energy: -1\nPositions:\n  0 Al 0.0 0.0 0.0\n\n"
        f"Unit cell:\n  periodic x y z\n{axes}\nEnergy contributions relative to atoms:\n\n"
        "Free energy: -3.6\nExtrapolated: -3.5\n"
    )
    assert read(written(tmp_path / "gpaw.txt", text))[0].energy == pytest.approx(-3.6)


CP2K_START = """\
 DBCSR| CPU Multiplication driver   XSMM
 CP2K| version string:   CP2K version 7.1
 CELL| Vector a [angstrom]:   4.000   0.000   0.000
 CELL| Vector b [angstrom]:   0.000   4.000   0.000
 CELL| Vector c [angstrom]:   0.000   0.000   5.000
 DFT| Multiplicity   2
 DFT| Charge   1
  1. Atomic kind: H1   Number of atoms:   2
   Atom Kind Element   X   Y   Z
      1    1 H     1   0.0   0.0   0.0
      2    1 H     1   0.0   0.0   1.0

"""
CP2K_FORCES = """\
 ATOMIC FORCES in [a.u.]

 # Atom   Kind   Element   X   Y   Z
      1      1      H   0.0   0.0   0.01
      2      1      H   0.0   0.0  -0.01
 SUM OF ATOMIC FORCES   0.0   0.0   0.0
"""


def cp2k_step(energy, outcome="converged"):
    return f" *** SCF run {outcome} ***\n ENERGY| Total FORCE_EVAL ( QS ) energy [a.u.]: {energy}\n"


def assert_hydrogen_cation(frame, energy=-0.6, height=5):
    assert frame.energy == pytest.approx(energy * units.Hartree)
    assert frame.forces[0, 2] == pytest.approx(0.514221, rel=1e-5)
    assert frame.atoms.cell[2, 2] == pytest.approx(height) and str(frame.atoms.symbols) == "H2"
    assert (frame.atoms.info["charge"], frame.atoms.info["spin"]) == (1, 1)


def test_cp2ks_output(tmp_path):
    text = CP2K_START + " POISSON| Periodicity   XY\n" + cp2k_step(-0.6) + CP2K_FORCES
    stress = " STRESS TENSOR [GPa]\n\n  X Y Z\n X 1.602177 0 0\n Y 0 0 0\n Z 0 0 0\n\n"
    (frame,) = read(written(tmp_path / "a.out", text + stress))
    assert_hydrogen_cation(frame)
    assert frame.stress[0] == pytest.approx(-0.01)
    assert frame.atoms.pbc.tolist() == [True, True, False]
    with pytest.raises(InputError, match="SCF did not converge"):
        read(written(tmp_path / "a.out", text.replace("run converged", "run NOT converged")))


def test_a_cp2k_run(tmp_path):
    def frames(first, second):
        return "".join(
            f"2\n i = {i}, time = {i}.0, E = {energy}\nH 0 0 {first}\nH 0 0 {second}\n"
            for i, energy in enumerate((-0.6, -0.5, -0.61))
        )

    steps = cp2k_step(-0.6) + cp2k_step(-0.5, "NOT converged") + cp2k_step(-0.61)
    written(tmp_path / "a.log", CP2K_START + " MD| Ensemble type   NPT_I\n" + steps)
    written(tmp_path / "a-pos-1.xyz", frames(0, 1))
    with pytest.raises(InputError, match=r"no a-frc-1\.xyz"):
        read(tmp_path)
    written(tmp_path / "a-frc-1.xyz", frames(0.01, -0.01))
    with pytest.raises(InputError, match="no cell for step 0"):
        read(tmp_path)
    written(tmp_path / "a-1.cell", "".join(f"{i} 0 4 0 0 0 4 0 0 0 {5 + i} 80\n" for i in range(3)))
    first, last = read(tmp_path)
    assert_hydrogen_cation(first)
    assert_hydrogen_cation(last, -0.61, 7)
    written(tmp_path / "a-frc-1.xyz", frames(0.01, 0))
    assert read(tmp_path)[0].forces is None


def test_an_older_cp2k_run_with_its_forces_in_the_log(tmp_path):
    summary = (
        " ****\n INITIAL POTENTIAL ENERGY[hartree] = -0.6\n INITIAL CELL LNTHS[bohr] = 8 8 8\n"
        " INITIAL CELL ANGLS[deg] = 90 90 90\n ****\n"
    )
    written(tmp_path / "a.log", CP2K_START + cp2k_step(-0.6) + CP2K_FORCES + summary)
    written(tmp_path / "a-pos-1.xyz", "2\n i = 0, time = 0.0, E = -0.6\nH 0 0 0\nH 0 0 1\n")
    assert_hydrogen_cation(*read(tmp_path))


@pytest.mark.parametrize("form", ["npy", "raw", "hdf5", "npy/mixed"])
def test_deepmd(tmp_path, form):
    system = dpdata.LabeledSystem()
    for atoms in copper():
        system.append(dpdata.LabeledSystem(atoms, fmt="ase/structure"))
    path = tmp_path / ("data.hdf5" if form == "hdf5" else "data")
    dpdata.MultiSystems(system).to(f"deepmd/{form}", str(path))
    assert_copper(read(path))
    if form == "npy":
        next(path.rglob("type_map.raw")).unlink()
        with pytest.raises(InputError, match="--types"):
            read(path)
        assert_copper(read(path, types="Cu"))


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.cfg", (INPUTS / "mtp.cfg").read_text(), "is an MLIP"),
        ("a.mol2", "@<TRIPOS>MOLECULE\n", "MOL2.*obabel"),
        ("a.sdf", "a\n\n\n  0  0  0     0  0 999 V3000\nM  V30 BEGIN CTAB\n", "V3000.*obabel"),
        ("a.xyz", "1 argon\n 1 Ar 0.0 0.0 0.0 5\n", "Tinker"),
        ("a.xyz", "1\n# CELL(abcABC): 9 9 9 90 90 90 positions{atomic_unit}\nH 0 0 0\n", "i-PI"),
        ("a-frc-1.xyz", "1\n i = 0, E = -0.5\nH 0 0 0\n", "CP2K's forces"),
        ("a.json", '{"@module": "pymatgen.core"}', "another layout"),
        ("a.npz", "PK", "NumPy"),
        ("log.lammps", "LAMMPS (29 Aug 2024)\n", "LAMMPS log"),
        ("a.out", "some program\n", "no known format"),
        ("notes", "some words\n", "no known format"),
    ],
)
def test_a_sound_file_that_is_not_read_is_not_called_damaged(tmp_path, name, text, message):
    with pytest.raises(InputError, match=message) as caught:
        structures(written(tmp_path / name, text))
    assert "damaged" not in str(caught.value).replace(str(tmp_path), "")


@pytest.mark.parametrize("name", ["copper.data", "salt.gro", "types_only.dump"])
def test_a_file_that_is_cut_short_is_refused(tmp_path, name):
    lines = (INPUTS / name).read_text().splitlines(keepends=True)
    with pytest.raises(InputError, match="truncated"):
        structures(written(tmp_path / name, "".join(lines[:-1])), types="Cu,O")


def test_a_name_or_a_comment_does_not_change_the_format(tmp_path):
    text = (INPUTS / "water.xyz").read_text().replace("3\n\n", "3\nfrom GAMESS\n")
    for name in ("POSCAR.xyz", "from_OUTCAR.xyz", "mysql.XYZ"):
        assert symbols(written(tmp_path / name, text)) == ["O H H"]
    numbered = "1\nProperties=id:I:1:species:S:1:pos:R:3:type:I:1\n1 Pt 0.0 0.0 0.0 1\n"
    assert symbols(written(tmp_path / "a.xyz", numbered)) == ["Pt"]
    assert symbols(saved(tmp_path / "POSCAR.Pt", bulk("Pt"))) == ["Pt"]
    with pytest.raises(InputError, match="with pos:R:3"):
        structures(edited(tmp_path, "zero_weight.xyz", ":pos:", ":place:"))
    assert np.ptp(structures(edited(tmp_path, "zero_weight.xyz", ":pos:", ":coords:"))[0].positions)
