"""A crystal's studies and varied cells, on calculators whose answers are known."""

import numpy as np
import pytest
from ase import Atoms, units
from ase.build import bulk, fcc111, make_supercell
from ase.calculators.emt import EMT
from ase.calculators.lj import LennardJones
from ase.neighborlist import neighbor_list
from ase.optimize import FIRE
from ase.stress import voigt_6_to_full_3x3_stress
from hypothesis import given
from hypothesis import strategies as st

from nnp_uq.crystals.contacts import Contacts
from nnp_uq.crystals.phonons import born_charges, splitting
from nnp_uq.crystals.prototypes import prototype
from nnp_uq.crystals.search import Search, is_lost
from nnp_uq.crystals.survey import Survey, builders_of, findings_of, instabilities
from nnp_uq.crystals.symmetry import Crystal, strained
from nnp_uq.crystals.varied import KINDS, VariedCells
from nnp_uq.errors import InputError
from tests.inputs.rigid_ions import RigidIons

ROCK_SALT = bulk("NaCl", "rocksalt", a=5.6)
ORDERED = strained(prototype("L12", Atoms("CuAu", pbc=True)), -0.07)


def surveyed(atoms, calculator, *groups, size=27, kelvin=300):
    crystal = Crystal.of(atoms)
    crystal = crystal.moved_to(Search(calculator, {}).symmetric_minimum(crystal.primitive, True))
    studies = Survey(groups, crystal.supercell_matrix(size), kelvin).studies(crystal, None)
    search = Search(calculator, builders := builders_of(studies))
    results = {name: search.evaluated(search[name]) for name in builders}
    findings = findings_of(studies, results)
    values = {name: v.value for each in findings.values() for name, v in each.values.items()}
    return crystal, results, findings, values


def relaxed_energy(atoms, fmax=2e-3):
    atoms.calc = EMT()
    FIRE(atoms, logfile=None).run(fmax)
    return atoms.get_potential_energy()


@given(seed=st.integers(0, 1000))
def test_any_cell_of_a_crystal_gives_the_same_one(seed):
    random = np.random.default_rng(seed)
    atoms = make_supercell(
        ROCK_SALT, np.diag([2, 1, 1]) + np.tril(random.integers(0, 3, (3, 3)), -1)
    )
    atoms.rotate(seed, random.normal(size=3), rotate_cell=True)
    atoms.positions += random.normal(0, 3, 3) + random.normal(0, 5e-4, (len(atoms), 3))
    crystal = Crystal.of(atoms[random.permutation(len(atoms))])
    assert (len(crystal.primitive), crystal.symmetry.number, crystal.bonding) == (2, 225, "ionic")
    np.testing.assert_allclose(crystal.conventional.cell, 5.6 * np.eye(3), atol=1e-6)


def test_moments_and_isotopes_are_part_of_a_crystal():
    iron = bulk("Fe", cubic=True)
    iron.set_initial_magnetic_moments([2, -2])
    iron.set_masses([57, 57])
    primitive = Crystal.of(iron * 2).primitive
    assert sorted(primitive.get_initial_magnetic_moments()) == [-2, 2]
    assert set(primitive.get_masses()) == {57}
    with pytest.raises(InputError, match="periodic in all three"):
        Crystal.of(fcc111("Cu", (1, 1, 3), vacuum=5))


@pytest.mark.parametrize(
    ("atoms", "names"),
    [
        (bulk("Cu", "hcp", a=2.54), "c11 c12 c13 c33 c44"),
        (ORDERED, "c11 c12 c44"),
        (prototype("L10", Atoms("CuAu", pbc=True)), "c11 c12 c13 c33 c44 c66"),
    ],
)
def test_the_elastic_tensor_foretells_the_energy_of_any_strain(atoms, names):
    atoms = Contacts(ORDERED).touching(atoms.copy())
    crystal, _, findings, values = surveyed(atoms, EMT(), "lattice", "elasticity")
    assert [name for name in values if name[0] == "c" and name[1:].isdigit()] == names.split()
    tensor = np.array([*findings["elasticity"].curves["elastic_tensor"].values()])
    strain = np.random.default_rng(0).normal(0, 0.004, 6)
    full = voigt_6_to_full_3x3_stress(strain / [1, 1, 1, 2, 2, 2])
    low, middle, high = (
        relaxed_energy(strained(crystal.primitive, n * full), 1e-4) for n in (-1, 0, 1)
    )
    foretold = strain @ tensor @ strain * units.GPa * crystal.primitive.cell.volume
    assert foretold == pytest.approx(low + high - 2 * middle, rel=0.015)
    assert values["bulk_modulus"] == pytest.approx(
        1 / np.linalg.inv(tensor)[:3, :3].sum(), rel=0.01
    )


def test_copper_has_the_vacancy_barrier_and_surface_of_plain_relaxations():
    crystal, _, _, values = surveyed(bulk("Cu"), EMT(), "lattice", "defects", "surfaces")
    perfect, each = bulk("Cu", a=values["a"]) * 3, relaxed_energy(crystal.primitive.copy())
    vacancy = relaxed_energy(perfect[1:])
    assert values["vacancy_Cu"] == pytest.approx(vacancy - 26 * each, abs=1e-3)
    (halfway := perfect[1:]).positions[0] /= 2  # Symmetry holds it there.
    assert values["migration_Cu"] == pytest.approx(relaxed_energy(halfway) - vacancy, abs=3e-3)
    slab = fcc111("Cu", (1, 1, 9), a=values["a"], vacuum=8)
    tension = (relaxed_energy(slab) - 9 * each) / (2 * slab.cell.area(2)) * 16.0218
    assert values["surface_111"] == pytest.approx(tension, rel=2e-3)


def test_phonons_and_expansion_of_nearest_neighbour_bonds_have_their_closed_forms():
    sigma, depth, bond = 2.3, 0.4, 2.3 * 2 ** (1 / 6)
    calculator = LennardJones(sigma=sigma, epsilon=depth, rc=1.25 * bond)
    copper = bulk("Cu", a=bond * 2**0.5)
    *_, findings, values = surveyed(copper, calculator, "phonons", "thermal", size=32, kelvin=500)
    stiffness = 72 * depth / bond**2
    highest = np.sqrt(8 * stiffness / copper.get_masses()[0]) * units.s / (2e12 * np.pi)
    assert values["phonon_highest"] == pytest.approx(highest, rel=0.01)
    states = findings["phonons"].curves["density_of_states"]
    assert np.trapezoid(states["states"], states["frequency"]) == pytest.approx(3, rel=0.01)
    # Grüneisen's law, for the classical limit, which the crystal has nearly reached.
    expansion = 19 / 6 * 3 * units.kB / (3 * 8 * stiffness * bond**2 / 12)
    assert 1e-6 * values["thermal_expansion"] == pytest.approx(expansion, rel=0.2)
    assert values["heat_capacity"] == pytest.approx(3 * 8.314, rel=0.07)


def test_an_unstable_crystal_is_said_to_be_so():
    *_, findings, values = surveyed(bulk("Cu", "sc", a=2.4), EMT(), "elasticity", "phonons")
    assert len(instabilities(findings)) == 2 and values["phonon_lowest"] < 0 > values["c44"]
    assert Survey(("defects", "phases"), np.eye(3), 300).given(findings).groups == ["phases"]


class ChargedIons(RigidIons):
    implemented_properties = (*RigidIons.implemented_properties, "charges")

    def calculate(self, atoms, properties, *rest):
        if "charges" not in properties:
            super().calculate(atoms, properties, *rest)
        self.results["charges"] = np.where(atoms.numbers == 11, 1.0, -1.0)


def test_a_salt_has_its_closed_form_splitting_and_no_polar_face():
    crystal, results, _, values = surveyed(ROCK_SALT, RigidIons(), "phonons", "surfaces", size=16)
    assert {name for name in values if "surface" in name} == {"surface_100", "surface_110"}
    born = born_charges(crystal.primitive, ChargedIons())
    np.testing.assert_allclose(np.abs(born), [np.eye(3)] * 2, atol=1e-9)
    shifted = crystal.primitive.copy()
    shifted.positions[0, 0] += 0.01
    stiffness = -RigidIons().get_forces(shifted)[0, 0] / 0.01
    field = 4 * np.pi * units.Hartree * units.Bohr / shifted.cell.volume
    low, high = np.sqrt(np.array([stiffness, stiffness + field]) * (1 / shifted.get_masses()).sum())
    gap = splitting(results, crystal.supercell_matrix(16), born)
    assert gap == pytest.approx((high - low) * units.s / (2e12 * np.pi), rel=0.01)


def test_an_alloy_mixes_against_its_pure_elements():
    crystal, _, _, values = surveyed(ORDERED, EMT(), "mixing", size=4)
    lowest = {
        symbol: min(
            EMT().get_potential_energy(strained(bulk(symbol), each))
            for each in np.linspace(-0.02, 0.02, 41)
        )
        for symbol in ("Cu", "Au")
    }
    gain = EMT().get_potential_energy(crystal.primitive) - 3 * lowest["Cu"] - lowest["Au"]
    assert values["mixing_energy"] == pytest.approx(gain / 4, abs=1e-3)  # hcp may be lower
    assert {"mixing_CuAu_L10", "mixing_Au3Cu_L12"} < values.keys()


@given(seed=st.integers(0, 1000), kind=st.sampled_from([*KINDS]))
def test_varied_cells_are_small_and_sound_and_a_salts_keep_its_formula(seed, kind):
    for atoms in (bulk("Si"), ORDERED, bulk("CaF2", "fluorite", a=5.46)):
        cell = VariedCells(Crystal.of(atoms), np.random.default_rng(seed)).draw(kind)
        assert len(cell) <= 12 and Contacts(atoms).closeness(cell) > 0.52
        assert 3 * np.sum(cell.numbers == 20) == len(cell) * (20 in atoms.numbers)


def test_a_salts_ions_are_pressed_as_near_as_they_come_in_its_melt():
    cells = VariedCells(Crystal.of(bulk("MgO", "rocksalt", a=4.21)), np.random.default_rng(0))
    drawn = [cells.draw("close") for _ in range(150)]
    nearest = min(neighbor_list("d", each[each.numbers == 12], 3).min(initial=3) for each in drawn)
    assert 1.55 < nearest < 1.8
    assert 1.1 < min(neighbor_list("d", each, 3).min(initial=3) for each in drawn) < 1.27


def test_an_alloys_varied_cells_span_its_compositions():
    cells = VariedCells(Crystal.of(ORDERED), np.random.default_rng(0))
    shares = [np.mean(cells.draw("dense").numbers == 79) for _ in range(40)]
    assert set(np.round(np.multiply(shares, 3))) == {0, 1, 2, 3}


def test_a_band_that_does_not_settle_is_finished_by_a_dimer(monkeypatch):
    box = bulk("Cu", a=3.59) * 3
    start, end = box[1:], box[1:]
    end.positions[0] = box.positions[0]
    search = Search(EMT(), {})
    ends = search.minimum(start), search.minimum(end)
    barrier = search.energy(search.saddle(*ends))
    monkeypatch.setattr(FIRE, "irun", lambda *arguments: ())
    top = search.saddle(*ends)
    assert not is_lost(top) and search.energy(top) == pytest.approx(barrier, abs=0.002)


def test_a_band_whose_top_is_one_of_its_ends_gives_no_saddle():
    search = Search(EMT(), {})
    vacancy = search.minimum((bulk("Cu", a=3.59, cubic=True) * 2)[1:])
    assert not is_lost(vacancy) and is_lost(search.saddle(vacancy, vacancy))
