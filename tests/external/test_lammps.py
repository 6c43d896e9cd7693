"""An exported potential in real LAMMPS, held against the ASE calculator."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from ase import Atoms, units
from ase.build import bulk, fcc100

import nnp_uq
from nnp_uq.calculators import NNPCalculator
from nnp_uq.data.pairs import find_pairs
from nnp_uq.model.file import load_model
from tests import systems
from tests.external import lammps

RELEASED = Path(__file__).parents[1] / "released"
ELEMENTS = ["Au", "Cu"]
INCLUDE = "include potential.lmp\n"
SHARES = """
compute s all stress/atom NULL virial
compute p all stress/atom NULL pair
dump pair all custom 1 pair.dump c_p[1] c_p[2] c_p[3] c_p[6] c_p[5] c_p[4]
dump_modify pair sort id format float %.12g
dump shares all custom 1 shares.dump c_s[1] c_s[2] c_s[3] c_s[6] c_s[5] c_s[4]
dump_modify shares sort id format float %.12g
run 0
"""


def triclinic():
    atoms = bulk("Cu", a=3.75, cubic=True) * (3, 2, 2)
    atoms.set_cell(np.add(atoms.cell, [[0, 0, 0], [0.9, 0, 0], [-0.7, 0.5, 0]]), scale_atoms=True)
    return systems.alloy(atoms, 0, 0.08)


def slab():
    """In the lowest quarter of its box."""
    atoms = systems.alloy(fcc100("Cu", (3, 3, 3), a=3.75, vacuum=1.0), 1, 0.08)
    atoms.cell[2, 2] = 40
    return atoms


def assert_as_in_ase(model, atoms, ranks, before=""):
    nnp_uq.export(model, "potential.lmp", elements=ELEMENTS, allow_extrapolation=True)
    script = lammps.beginning(atoms, ELEMENTS, before) + INCLUDE + lammps.RECORDING + SHARES
    lammps.run(script, ranks)
    (calculator := NNPCalculator(model)).get_stresses(atoms)
    ours, theirs, totals = calculator.results, lammps.dumped()[0], lammps.totals()
    assert np.abs(ours["forces"]).max() > 0.1
    assert theirs["forces"] == pytest.approx(ours["forces"], abs=2e-5)
    assert theirs["energies"] == pytest.approx(ours["energies"], abs=1e-5)
    assert theirs["epistemic"] == pytest.approx(ours["epistemic"], rel=1e-3)
    assert totals["energy"] == pytest.approx([ours["energy"]], abs=1e-4, rel=1e-7)
    assert totals["worst"] == pytest.approx([ours["epistemic"].max()], rel=1e-3)
    assert totals["stress"][0] == pytest.approx(ours["stress"], abs=1e-6)
    for file in ("shares.dump", "pair.dump"):
        shares = np.loadtxt(file, skiprows=9) * units.bar / atoms.cell.volume
        assert shares == pytest.approx(ours["stresses"], abs=1e-7)
    return set(theirs["rank"])


@pytest.mark.parametrize("ranks", [1, 2, 4])
def test_a_triclinic_cell_is_as_in_ase(ranks):
    assert len(assert_as_in_ase(RELEASED / "v2/spaced.nnp", triclinic(), ranks)) == ranks


def test_atoms_within_the_wall_are_as_in_ase_across_the_box(model_file):
    atoms = triclinic()
    atoms.set_distance(0, len(atoms) - 1, 1.95, fix=0, mic=True)
    assert load_model(model_file).wall.contacts(find_pairs(atoms, 5.0)) is not None
    assert_as_in_ase(model_file, atoms, 2)


@pytest.mark.parametrize(
    ("ranks", "grid", "busy"), [(1, "1 1 1", 1), (2, "2 1 1", 2), (4, "1 2 2", 2)]
)
def test_a_slab_is_as_in_ase_though_ranks_have_no_atoms(model_file, ranks, grid, busy):
    assert len(assert_as_in_ase(model_file, slab(), ranks, f"processors {grid}")) == busy


@pytest.mark.parametrize("name", ["v2/taught.nnp", "v1/ensemble.nnp"])
def test_other_kinds_of_model_are_as_in_ase_with_a_ghost_cutoff_that_is_too_short(name):
    model = load_model(RELEASED / name)
    assert model.base or len(model.members) > 1
    assert_as_in_ase(RELEASED / name, triclinic(), 2, "comm_modify cutoff 1.0")


@pytest.mark.parametrize("ranks", [1, 2, 4])
def test_a_model_with_charges_is_as_in_ase(charged_model_file, ranks):
    assert len(assert_as_in_ase(charged_model_file, triclinic(), ranks)) == ranks


def test_a_slab_with_charges_and_an_ion_that_has_left_it_is_as_in_ase(charged_model_file):
    atoms = slab() + Atoms("Cu", [(1, 1, 13)])
    assert len(assert_as_in_ase(charged_model_file, atoms, 4, "processors 1 2 2")) == 2
    assert lammps.dumped()[0]["epistemic"][-1] > 0.1


def test_one_rank_takes_more_atoms_than_ml_iap_could_list():
    assert_as_in_ase(RELEASED / "v2/spaced.nnp", triclinic() * (8, 9, 9), 1)


@pytest.mark.parametrize("name", ["model_file", "charged_model_file"])
def test_energy_is_conserved_as_atoms_cross_ranks(name, request):
    atoms, model_file = triclinic(), request.getfixturevalue(name)
    nnp_uq.export(model_file, "potential.lmp", elements=ELEMENTS, allow_extrapolation=True)
    moving = (
        "velocity all create 400 1\nvelocity all set 20 9 0 sum yes\nfix move all nve\nrun 600\n"
    )
    lammps.run(lammps.beginning(atoms, ELEMENTS) + INCLUDE + lammps.RECORDING + moving, 2)
    steps, totals = lammps.dumped(), lammps.totals()
    assert np.ptp([step["rank"] for step in steps.values()], axis=0).all()
    assert np.ptp(totals["total"]) < 0.003 * np.ptp(totals["energy"])
    atoms.positions = steps[600]["positions"]
    (calculator := NNPCalculator(model_file)).get_forces(atoms)
    assert steps[600]["forces"] == pytest.approx(calculator.results["forces"], abs=2e-5)
    assert steps[600]["epistemic"] == pytest.approx(calculator.results["epistemic"], rel=1e-3)


@pytest.mark.parametrize(
    ("elements", "change", "message"),
    [
        ("Au Cu", ("units metal", "units real"), "needs `units metal`, not real"),
        ("Cu", ("", ""), "the box has 2 atom types, and --elements named 1"),
        ("Cu Au", ("", ""), "atom type 1 has the mass of Au"),
        ("Au Cu", ("read_data start.data", ""), "after read_data"),
    ],
)
def test_a_script_that_does_not_fit_is_refused(model_file, elements, change, message):
    nnp_uq.export(model_file, "potential.lmp", elements=elements)
    script = lammps.beginning(triclinic(), ELEMENTS).replace(*change) + INCLUDE + "run 0\n"
    assert message in lammps.run(script, 2, fails=True)


def test_a_lammps_without_a_package_says_which(model_file):
    potential = nnp_uq.export(model_file, "potential.lmp", elements=ELEMENTS)
    unbuilt = "    from nnp_uq.engines import pair\n    pair._COUPLING = 'unbuilt'\n    include("
    potential.write_text(potential.read_text().replace("    include(", unbuilt))
    said = lammps.run(lammps.beginning(triclinic(), ELEMENTS) + INCLUDE, fails=True)
    assert "ERROR: nnp-uq: this LAMMPS lacks the package ML-IAP" in said


def test_the_files_can_move_but_the_model_cannot_change(model_file):
    (folder := Path('$x \'é\' """ #&')).mkdir()
    nnp_uq.export(model_file, folder / "potential.lmp", elements=ELEMENTS, allow_extrapolation=True)
    shutil.copy(folder / "potential.lmp", ".")
    atoms = Atoms("AuCu", [(5, 5, 5), (5, 5, 7.5)], cell=[20, 20, 20])
    lammps.run(script := lammps.beginning(atoms, ELEMENTS) + INCLUDE + "run 0\n")
    (folder / "potential.lmp.nnp").rename("potential.lmp.nnp")
    lammps.run(script)
    shutil.copy(RELEASED / "v2/spaced.nnp", "potential.lmp.nnp")
    assert "put potential.lmp.nnp, as it was exported" in lammps.run(script, fails=True)
