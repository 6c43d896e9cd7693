import ase.io
import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk, fcc111, molecule
from ase.calculators.emt import EMT
from ase.constraints import FixAtoms
from hypothesis import given
from hypothesis import strategies as st

import nnp_uq
from nnp_uq.active.regions.cutter import RegionSettings
from nnp_uq.active.regions.matter import Matter
from nnp_uq.active.regions.shaking import shaken
from nnp_uq.active.regions.trust import labelling_limit, uncertainty_of_box
from nnp_uq.data.pairs import find_pairs
from nnp_uq.data.state import declared_state
from nnp_uq.errors import InputError, RegionFailed
from tests.systems import peptide, water


def cut(box, centre, most, **settings):
    cutter = RegionSettings.parse({"region_atoms": most, **settings}).cutter()
    cutter.samples(box)
    return next(cutter.around(box, iter([centre]), None))


def assert_core_is_the_boxs(box, atoms, region):
    own = np.flatnonzero(region.core)
    assert own[0] == 0 and (atoms.numbers == box.numbers[region.box_atoms]).all()
    theirs = box.get_distances(region.box_atoms[0], region.box_atoms[own], mic=True)
    np.testing.assert_allclose(atoms.get_distances(0, own), theirs, atol=1e-9)


@given(seed=st.integers(0, 1000), most=st.integers(70, 130))
def test_a_turned_crystal_is_cut_without_a_seam(seed, most):
    box = bulk("Cu", a=3.59) * 9
    box.rotate(seed, (1, 2, 3), rotate_cell=True)
    box.rattle(0.03, seed=seed)
    atoms, region = cut(box, seed % len(box), most)
    assert most / 2 < len(atoms) <= most
    assert atoms.get_volume() / len(atoms) == pytest.approx(3.59**3 / 4, rel=0.02)
    assert np.abs(EMT().get_forces(atoms)).max() < 1.5
    assert_core_is_the_boxs(box, atoms, region)


def test_a_cell_keeps_a_vacuum_a_formula_and_fixed_atoms():
    slab = fcc111("Cu", (8, 8, 3), a=3.59, vacuum=10)
    slab.set_constraint(FixAtoms(mask=slab.get_tags() == 3))
    atoms, region = cut(slab, len(slab) - 1, 100)
    assert atoms.cell[2, 2] - np.ptp(atoms.positions[:, 2]) > 6
    assert set(slab.get_tags()[region.box_atoms[atoms.constraints[0].index]]) == {3}
    oxide = bulk("CeO2", "fluorite", a=5.41, cubic=True) * 4
    oxide.rattle(0.25, seed=0)
    counts = cut(oxide, 5, 100)[0].symbols.formula.count()
    assert counts["O"] == 2 * counts["Ce"] > 40


@given(seed=st.integers(0, 1000), kind=st.sampled_from(["auto", "cell"]))
def test_no_molecule_is_cut(seed, kind):
    box = water(seed, 4)
    atoms, region = cut(box, seed % len(box), 45, region_kind=kind)
    assert 24 <= len(atoms) <= 45 and atoms.pbc.all() == (kind == "cell")
    assert set(Matter(atoms).sizes) == {3}
    assert_core_is_the_boxs(box, atoms, region)


def test_a_cluster_has_the_charge_of_its_ions():
    box = water()
    del box[[1, 2, 40]]
    box.symbols[0] = "Na"
    charges = {"ion_charges": ["Na=1", "OH=-1"]}
    for centre in (0, 37, 60):
        atoms, region = cut(box, centre, 20, **charges)
        expected = int(0 in region.box_atoms) - int(37 in region.box_atoms)
        assert (declared_state(atoms).charge or 0) == expected
    assert declared_state(cut(box, 0, 20, **charges)[0]).charge == 1
    with pytest.raises(InputError, match="HO has an odd number of electrons"):
        cut(box, 0, 20, ion_charges={"Na": 1})
    with pytest.raises(InputError, match="add up to 2, and the box has 0"):
        cut(box, 0, 20, ion_charges={"Na": 1, "OH": 1})


def test_a_stretched_hydrogen_atom_stays_with_its_molecule():
    box = water()
    box.set_distance(0, 1, 1.25, fix=0, mic=True)
    atoms, region = cut(box, 0, 20)
    assert not atoms.pbc.any() and {1, 2} < set(region.box_atoms)


def test_what_cannot_be_cut_is_refused(tmp_path):
    with pytest.raises(RegionFailed, match=r"C60, of atom 0, needs 60 atoms, and it has no single"):
        cut(molecule("C60"), 0, 30)
    with pytest.raises(InputError, match="covalent network"):
        cut(bulk("Si") * 4, 0, 30, region_kind="cluster")
    ase.io.write(tmp_path / "box.xyz", water(side=6))
    settings = {"structure": tmp_path / "box.xyz", "steps": 1, "temperature": 300, "timestep": 1}
    with pytest.raises(InputError, match="--region-atoms"):
        nnp_uq.run_md(tmp_path / "run", reference="pbe/def2-svp", **settings)
    assert not (tmp_path / "run").exists()


def test_a_box_is_trusted_with_a_few_strays_but_not_with_most_atoms_near_the_threshold():
    calm = np.full(1000, 0.01)
    assert uncertainty_of_box(np.r_[calm, 0.1, 0.1]) == 0.05
    assert (
        uncertainty_of_box(np.r_[calm, 0.1, 0.1, 0.1])
        == uncertainty_of_box(np.r_[calm[:9], 0.1])
        == 0.1
    )
    assert uncertainty_of_box(np.r_[calm[:9], 0.1], is_learned=np.arange(10) == 9) == 0.05
    assert uncertainty_of_box(5 * calm) == 0.1 and labelling_limit(5 * calm, 0.06) < 0.05


@given(seed=st.integers(0, 1000))
def test_a_shaken_region_keeps_its_molecules_its_distances_and_its_fixed_atoms(seed):
    liquid = shaken(cut(water(seed, 4), 0, 45, region_kind="cell")[0], [seed])
    assert set(Matter(liquid).sizes) == {3}
    crystal = bulk("Si", cubic=True) * 2
    crystal.set_constraint(FixAtoms([5]))
    moves = (melt := shaken(crystal, [seed])).positions - crystal.positions
    assert moves.std() > 0.08 and not moves[5].any()
    assert np.linalg.norm(find_pairs(melt, 3).vectors, axis=1).min() > 1.9


def test_pairs_of_a_cut_glass_keep_their_distance():
    box = bulk("Cu", a=3.8, cubic=True) * 6
    box.positions += np.random.default_rng(0).uniform(-0.3, 0.3, box.positions.shape)
    box.set_cell(box.cell * (1.0, 1.07, 0.96), scale_atoms=True)
    closest = np.linalg.norm(find_pairs(box, 3).vectors, axis=1).min()
    for centre in range(3):
        assert (
            np.linalg.norm(find_pairs(cut(box, centre, 90)[0], 3).vectors, axis=1).min() >= closest
        )


@given(centre=st.integers(0, 152), most=st.integers(25, 80))
def test_a_peptide_is_cut_at_single_bonds_and_capped(centre, most):
    box = peptide(15)
    atoms, region = cut(box, centre, most)
    assert most / 3 < len(atoms) <= most and not any(declared_state(atoms))
    assert atoms.numbers.sum() % 2 == 0
    # Every atom has the bonds that it had, so no amide is torn and no cap bridges two atoms.
    is_cap = atoms.numbers != box.numbers[region.box_atoms]
    degrees = Matter(atoms).degrees
    assert is_cap.any() and set(degrees[is_cap]) == {1} and not region.core[is_cap].any()
    assert (degrees[~is_cap] == Matter(box).degrees[region.box_atoms[~is_cap]]).all()
    lengths = atoms.get_all_distances()[is_cap]
    assert np.sort(lengths)[:, 1].min() > 0.95 and np.sort(lengths)[:, 2].min() > 1.4
    theirs = box.get_distances(centre, region.box_atoms[~is_cap])
    np.testing.assert_allclose(atoms.get_distances(0, np.flatnonzero(~is_cap)), theirs, atol=1e-9)


def test_a_piece_of_a_zwitterion_has_the_charge_of_its_end():
    box = peptide(15, is_zwitterion=True)
    ends = [declared_state(cut(box, each, 40)[0]).charge for each in (0, 75, len(box) - 1)]
    assert ends == [1, None, -1]
    box = box[:-1] + peptide(15)[-2:]  # an acid, and so a cation
    with pytest.raises(InputError, match="odd number of electrons"):
        cut(box, 0, 40)
    box.info["charge"] = 1
    assert declared_state(cut(box, 0, 40, ion_charges={str(box.symbols): 1})[0]).charge == 1


def test_a_chain_that_crosses_its_cell_is_capped_as_if_it_were_whole():
    box = peptide(15)
    box.cell, box.pbc = [40, 40, 40], True
    box.positions -= box.positions[75]
    whole = cut(box, 75, 50)[0]
    # A helix has atoms at equal distances, whose order must not be left to rounding.
    for shift in (0, *np.random.default_rng(0).uniform(-9, 9, 8)):
        box.translate(shift)
        box.wrap()
        np.testing.assert_allclose(cut(box, 75, 50)[0].positions, whole.positions, atol=1e-9)


@pytest.mark.parametrize("kind", ["cluster", "cell"])
def test_a_metal_keeps_its_ligands_or_is_refused(kind):
    box, ligand = water(side=5), molecule("NH3")
    ligand.translate(-ligand.positions[0])
    metal = Atoms("Zn", [box.cell.sum(0) / 2])
    for direction in [(1, 1, 1), (1, -1, -1), (-1, 1, -1), (-1, -1, 1)]:
        (turned := ligand.copy()).rotate((0, 0, -1), direction)
        turned.translate(metal.positions[0] + 2.05 * np.array(direction) / 3**0.5)
        metal += turned
    gaps = ase.geometry.get_distances(box.positions, metal.positions, box.cell, True)[1].min(1)
    box = metal + box[np.repeat(gaps.reshape(-1, 3).min(1) > 1.9, 3)]
    box.cell, box.pbc, box.info["charge"] = [16.5] * 3, True, 2
    settings, met = {"ion_charges": {"Zn": 2}, "region_kind": kind}, 0
    for centre in range(0, len(box), 16):
        atoms, region = cut(box, centre, 60, **settings)
        own = np.sum(region.box_atoms < len(metal))
        assert own in (0, len(metal))
        assert declared_state(atoms).charge == (2 if own else None)
        met += bool(own)
    assert met > 1
    with pytest.raises(RegionFailed, match=r"complex .* a metal keeps its ligands"):
        cut(box, 0, 15, **settings)


@given(seed=st.integers(0, 1000))
def test_a_cell_makes_up_for_the_charge_of_a_defect(seed):
    box = bulk("MgO", "rocksalt", a=4.21, cubic=True) * 5
    box.rattle(0.05, seed=seed)
    box.symbols[[0, 500]] = ["Al", "Na"]
    del box[[250, 751]]
    for centre in (0, 249, 499, 749):
        atoms, region = cut(box, centre, 100)
        counts = atoms.symbols.formula.count()
        charges = {"Mg": 2, "O": -2, "Al": 3, "Na": 1}
        total = sum(charges[symbol] * count for symbol, count in counts.items())
        assert total == (declared_state(atoms).charge or 0)
        # No ion of the host makes up for one unit of charge.
        assert abs(total) == (counts.get("Al", 0) + counts.get("Na", 0)) % 2
        assert atoms.pbc.all() and len(atoms) > 50
        assert_core_is_the_boxs(box, atoms, region)
