"""Thermochemistry against PySCF's, ASE's and closed forms, and the errors of frequencies."""

from types import SimpleNamespace

import ase.io
import numpy as np
import pytest
from ase import Atoms, units
from ase.build import add_adsorbate, bulk, fcc100, graphene, molecule
from ase.calculators.emt import EMT
from ase.calculators.lj import LennardJones
from ase.cluster import Icosahedron
from ase.constraints import FixAtoms
from ase.optimize import BFGS
from ase.thermochemistry import HarmonicThermo
from ase.vibrations import Vibrations
from hypothesis import given
from hypothesis import strategies as st
from pyscf import gto
from pyscf.hessian import thermo
from scipy.spatial.transform import Rotation

import nnp_uq
from nnp_uq.errors import InputError
from nnp_uq.reference.naming import Reference
from nnp_uq.workflows.tasks.rigid_body import is_isolated, symmetry_number, whole_molecule
from tests.systems import CountingEMT, cluster

KELVIN = 298.15
KT, KCAL = units.kB * KELVIN, units.kcal / units.mol
SYMMETRY_NUMBERS = {"H2O": 2, "NH3": 3, "CH4": 12, "C2H4": 4, "C6H6": 12, "C2H6": 6, "CH3OH": 1}
SYMMETRY_NUMBERS |= {"CO2": 2, "HCN": 1, "C2H2": 2, "C3H4_D2d": 4, "H2O2": 2, "C60": 60, "BF3": 6}


def xtb(name="xtb"):
    return Reference.named(name).build()


def relaxed(atoms, calculator):
    atoms = molecule(atoms) if isinstance(atoms, str) else atoms.copy()
    atoms.calc = calculator
    BFGS(atoms, logfile=None).run(1e-3)
    return atoms.copy()


@pytest.fixture
def run(tmp_path_factory):
    def run(atoms, reference=None, folder=None, **settings):
        settings = {"temperature": KELVIN, "learn": False, "workers": 1} | settings
        folder = folder or tmp_path_factory.mktemp("modes") / "run"
        return nnp_uq.vibrations(atoms, folder, reference=reference or xtb(), **settings)

    return run


def central_differences(atoms, calculator, folder, rigid=6):
    atoms.calc = calculator
    (plain := Vibrations(atoms, name=str(folder), delta=0.002)).run()
    return plain.get_frequencies().real[rigid:]


@pytest.mark.parametrize(
    "name, spin, soft, pascal",
    [("H2O", 0, 0, 101325), ("O2", 2, 0, 3e3), ("CH3OH", 0, 500, 101325), ("Li", 1, 0, 1e6)],
)
def test_a_gas_is_pyscfs_on_the_same_frequencies(run, name, spin, soft, pascal):
    atoms = molecule(name)
    found = run(atoms, spin=spin, soft_modes=soft, pressure=pascal / 1e9)
    geometry = list(zip(atoms.symbols, atoms.positions, strict=True))
    system = gto.M(atom=geometry, spin=spin, verbose=0)
    atomic = np.array(found.frequencies) * units.invcm / units.Hartree
    truth = thermo.thermo(
        SimpleNamespace(mol=system, e_tot=found.energy / units.Hartree),
        atomic * np.sqrt(units._amu / units._me),
        *(KELVIN, pascal, bool(soft), False, soft),
    )
    assert (found.phase, found.multiplicity) == ("gas", spin + 1)
    np.testing.assert_allclose(
        [found.enthalpy, KELVIN * found.entropy, found.gibbs_energy],
        np.array([truth["H_tot"][0], KELVIN * truth["S_tot"][0], truth["G_tot"][0]])
        * units.Hartree,
        atol=0.001 * KCAL,
        rtol=0,
    )


@given(name=st.sampled_from(sorted(SYMMETRY_NUMBERS)), seed=st.integers(0, 1000))
def test_the_symmetry_number_survives_noise_turning_order_and_a_cell(name, seed):
    atoms, random = molecule(name, cell=[16, 17, 18], pbc=True), np.random.default_rng(seed)
    atoms = atoms[random.permutation(len(atoms))]
    atoms.positions = Rotation.random(random_state=seed).apply(atoms.positions)
    atoms.positions += random.uniform(-0.015, 0.015, atoms.positions.shape)
    atoms.wrap()
    assert is_isolated(atoms)
    assert symmetry_number(whole_molecule(atoms)) == SYMMETRY_NUMBERS[name]


def test_isotopes_and_distortions_lower_the_symmetry_number():
    (methane := molecule("CH4")).set_masses([None, 2.014, None, None, None])
    assert symmetry_number(methane) == 3
    (nitrogen := molecule("N2")).set_masses([14.003, 15.0])
    assert symmetry_number(nitrogen) == 1
    metal = Icosahedron("Cu", 2)
    assert symmetry_number(metal) == 60
    metal.positions[1] += 0.3 * (metal.positions[1] - metal.positions[0])
    assert symmetry_number(metal) == 5


def test_solids_and_sheets_are_not_isolated():
    ice = molecule("H2O", cell=[3.1] * 3, pbc=True)
    solids = bulk("Xe", "fcc", a=6.2), bulk("Cs"), graphene(vacuum=8), ice
    assert not any(map(is_isolated, solids))


def test_a_molecule_in_a_box_is_the_same_gas(run):
    free = relaxed(Atoms("Cu3", [(0, 0, 0), (2.2, 0, 0), (1.1, 1.9, 0)]), EMT())
    boxed = Atoms(free.numbers, free.positions - 1, cell=[12] * 3, pbc=True)
    boxed.wrap()
    one, other = run(free, EMT()), run(boxed, EMT())
    assert (other.phase, other.symmetry_number, len(other.frequencies)) == ("gas", 6, 3)
    assert other.gibbs_energy == pytest.approx(one.gibbs_energy, abs=2e-4)


def test_a_linear_molecule_that_is_left_bent_keeps_both_bends(run):
    (bent := (straight := relaxed("HCN", xtb())).copy()).positions[2, 0] += 0.03
    one, other = run(straight), run(bent)
    assert len(other.frequencies) == 4
    assert other.gibbs_energy == pytest.approx(one.gibbs_energy, abs=2e-3)


def test_an_unrelaxed_structures_error_holds_what_relaxing_gains(run):
    minimum = run(atoms := relaxed("N2", xtb()))
    atoms.set_distance(0, 1, atoms.get_distance(0, 1) + 0.02)
    found = run(atoms)
    assert found.gibbs_energy_error == pytest.approx(found.energy - minimum.energy, rel=0.15)


def test_an_adsorbate_and_its_slow_hop_have_only_vibrations(run):
    """The hop's imaginary frequency is under 50 cm⁻¹, and it is a saddle all the same."""
    for site, order in (("hollow", 0), ("bridge", 1)):
        slab = fcc100("Al", (2, 2, 2), vacuum=5.0)
        add_adsorbate(slab, "Au", 1.8, site)
        slab.set_constraint(FixAtoms(range(8)))
        found = run(relaxed(slab, EMT()), EMT(), soft_modes=0)
        assert (found.phase, found.saddle_order, found.pressure) == ("adsorbate", order, None)
        truth = HarmonicThermo(np.array(found.frequencies[order:]) * units.invcm, found.energy)
        assert found.gibbs_energy == pytest.approx(truth.get_helmholtz_energy(KELVIN, False))
    assert -50 < found.frequencies[0] < 0


def test_a_solid_is_harmonic_and_says_what_it_lacks(run):
    found = run(cell := bulk("Au", a=4.06, cubic=True), EMT(), pressure=2.0)
    quanta = np.array(found.frequencies) * units.invcm
    free = found.energy + KT * np.log(2 * np.sinh(quanta / (2 * KT))).sum()
    assert found.gibbs_energy == pytest.approx(free + 2 * units.GPa * cell.get_volume())
    assert "nnp-uq properties" in found.warnings[0] and "GPa, not 2" in found.warnings[1]


def test_a_flat_imaginary_mode_is_soft_unless_it_is_called_a_saddle(run, tmp_path):
    """Two argon atoms beyond their inflection, where the curvature is hardly negative."""
    pair, reference = Atoms("Ar2", [(0, 0, 0), (0, 0, 4.6)]), LennardJones(sigma=3.4, epsilon=0.01)
    soft = run(pair, reference, tmp_path)
    saddle = run(pair, reference, tmp_path, saddle=True)
    assert soft.frequencies[0] < 0 and "give --saddle" in soft.warnings[0]
    assert (soft.saddle_order, saddle.saddle_order) == (0, 1)
    assert soft.enthalpy - saddle.enthalpy == pytest.approx(KT, rel=0.01)
    pair.positions[1, 2] = 20  # No curvature at all.
    assert np.isfinite(run(pair, reference).gibbs_energy)


def test_a_saddle_of_second_order_gets_no_gibbs_energy(run):
    found = run(relaxed(Atoms("HOH", [(0, 0, -0.93), (0, 0, 0), (0, 0, 0.93)]), xtb()))
    assert (found.saddle_order, found.gibbs_energy) == (2, None)
    assert "neither a minimum nor a transition state" in found.warnings[0]


def test_a_solutes_standard_state_is_one_mole_in_a_litre(run, tmp_path):
    atoms = relaxed("H2O", reference := xtb("xtb/water"))
    solute, gas = (run(atoms, reference, tmp_path, phase=each) for each in (None, "gas"))
    assert solute.phase == "solute"
    assert solute.gibbs_energy - gas.gibbs_energy == pytest.approx(1.894 * KCAL, rel=1e-3)


def test_errors_hold_a_split_degenerate_level_and_a_free_rotor(run, tmp_path):
    for name in ("CH4", "CH3COOH"):
        (reference := xtb()).set(accuracy=0.01)
        found = run(atoms := relaxed(name, reference))
        misses = found.frequencies - central_differences(atoms, reference, tmp_path / name)
        ratios = np.abs(misses) / found.frequency_errors
        assert np.mean(ratios < 2) > 0.75 and ratios[0] < 2 and np.abs(misses).max() < 25
        assert np.linalg.norm(found.frequency_errors) < 4 * np.linalg.norm(misses)


@pytest.mark.parametrize("forces, energy", [(1e-3, 0), (0, 1e-4)])
def test_noise_shows_in_the_errors(run, tmp_path, forces, energy):
    class Noisy(EMT):
        def calculate(self, *arguments, **more):
            super().calculate(*arguments, **more)
            self.results["forces"] = random.normal(self.results["forces"], forces)
            self.results["free_energy"] += random.normal(0, energy)

    atoms, random = relaxed(cluster()[:7], EMT()), np.random.default_rng(0)
    clean, noisy = run(atoms, EMT()), [run(atoms, Noisy()) for _ in range(3)]  # A run errs as one.
    truth = central_differences(atoms, EMT(), tmp_path / "ase")
    errors = np.array([each.frequency_errors for each in noisy])
    assert np.mean(np.abs([each.frequencies - truth for each in noisy]) < 2 * errors) > 0.8
    assert errors.mean() > 2 * np.mean(clean.frequency_errors)


def test_a_temperature_on_a_finished_run_costs_no_call(run, tmp_path):
    atoms, reference = relaxed(cluster()[:4], EMT()), CountingEMT()
    first = run(atoms, reference, tmp_path, temperature=None, learn=True, learning={"steps": 2})
    assert first.gibbs_energy is None and (tmp_path / "model.nnp").exists()
    cold, warm = (run(atoms, reference, tmp_path, temperature=t) for t in (299.0, 301.0))
    assert reference.calls == warm.reference_calls == first.reference_calls
    assert warm.frequencies == first.frequencies
    slope = (warm.gibbs_energy - cold.gibbs_energy) / 2
    assert slope == pytest.approx(-warm.entropy, rel=0.05)  # A rotor's entropy has no enthalpy.


def test_the_terminal_and_the_modes_show_errors_and_intensities(cli, tmp_path):
    relaxed("NH3", xtb()).write(tmp_path / "a.xyz")
    flags = "--reference", "xtb", "--no-learn", "--workers", 1
    said = cli("vibrations", "a.xyz", "-o", "run", *flags, "--temperature", 298.15)
    assert "for an ideal gas at 1 atm" in said and "symmetry number is 3" in said
    found = nnp_uq.vibrations(tmp_path / "a.xyz", tmp_path / "run", reference="xtb", learn=False)
    modes = [frame.info for frame in ase.io.read(tmp_path / "run/modes.xyz", ":")]
    assert [mode["intensity"] for mode in modes] == found.intensities
    assert [mode["frequency_error"] for mode in modes] == found.frequency_errors
    assert f"{found.frequencies[0]:.0f} ± {np.ceil(found.frequency_errors[0]):.0f}" in said


def test_settings_that_do_not_fit_are_refused_before_any_call(run, tmp_path):
    (held := cluster()).set_constraint(FixAtoms([0]))
    reference = CountingEMT()
    for atoms, settings, message in [
        (cluster(), {"temperature": 0}, "greater than 0"),
        (cluster(), {"temperature": None, "pressure": 1e-4}, "pressure needs a temperature"),
        (cluster(), {"pressure": 0}, "pressure above 0"),
        (cluster(), {"phase": "liquid"}, "'gas', 'solute'"),
        (cluster(), {"phase": "solid"}, "periodic cell"),
        (held, {"phase": "gas"}, "free the fixed atoms"),
        (held, {"symmetry_number": 2}, "not this adsorbate"),
        (graphene(vacuum=8), {"pressure": 1}, "all three directions"),
    ]:
        with pytest.raises(InputError, match=message):
            run(atoms, reference, tmp_path / "run", **settings)
    assert reference.calls == 0 and not (tmp_path / "run").exists()
