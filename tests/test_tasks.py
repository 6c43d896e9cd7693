import ase.io
import numpy as np
import pytest
from ase import Atoms, units
from ase.build import bulk, molecule
from ase.calculators.calculator import Calculator
from ase.calculators.emt import EMT
from ase.constraints import FixBondLength
from ase.mep import NEB
from ase.optimize import BFGS
from ase.vibrations import Infrared, Vibrations
from hypothesis import given
from hypothesis import strategies as st
from scipy.integrate import quad

import nnp_uq
from nnp_uq.data.restraints import Coordinate, Restraint
from nnp_uq.data.store import LabelStore
from nnp_uq.errors import InputError
from nnp_uq.reference.naming import Reference
from nnp_uq.workflows.tasks.free_energy import Window, joined
from tests.runs import column, stored
from tests.systems import Cheap, CountingEMT, cluster, hop

QUICK = {"learning": {"steps": 2}, "workers": 1}
KT = units.kB * 300


def relaxed(atoms, calculator, fmax=1e-3):
    atoms = atoms.copy()
    atoms.calc = calculator
    BFGS(atoms, logfile=None).run(fmax)
    return atoms


@pytest.mark.parametrize("aid", ["none", "model", "teacher", "useless"])
def test_relax_ends_at_the_references_minimum_in_few_calls(tmp_path, emt_model_file, aid):
    aids = {"model": {"model": emt_model_file}, "teacher": {"teacher": Cheap()}}
    aids["useless"] = {"teacher": Cheap(factor=-1)}
    start, plain = cluster(5, 0.15), CountingEMT()
    found = nnp_uq.relax(start, tmp_path / "run", reference=EMT(), **aids.get(aid, {}), **QUICK)
    assert found.energy == pytest.approx(
        relaxed(start, plain, 0.02).get_potential_energy(), abs=2e-3
    )
    assert found.reference_calls < plain.calls * (0.4 if aid in ("model", "teacher") else 0.8)
    atoms = ase.io.read(tmp_path / "run/relaxed.xyz")
    largest = np.linalg.norm(EMT().get_forces(atoms.copy()), axis=1).max()
    assert largest == pytest.approx(found.max_force, abs=1e-6) and largest < 0.02
    assert nnp_uq.inspect(tmp_path / "run/model.nnp")["history"]["updates"]


def test_relax_takes_a_cell_a_constraint_and_a_resume(tmp_path, cli):
    crystal = bulk("Cu", a=3.8, cubic=True)
    crystal.rattle(0.05, seed=0)
    crystal.write(tmp_path / "cu.xyz")
    command = ["relax", "cu.xyz", "-o", "run", "--reference", "emt", "--cell", "--fmax", 0.002]
    assert "budget of 2" in cli(*command, "--max-calls", 2, status=3)
    assert "There is no result yet" in nnp_uq.view(tmp_path / "run").page
    first = stored(tmp_path / "run/labels.db")
    assert "Relaxed to" in cli("relax", "--config", "run/run.yaml", "-o", "run", "--max-calls", 50)
    assert stored(tmp_path / "run/labels.db")[:2] == first
    assert ase.io.read(tmp_path / "run/relaxed.xyz").get_volume() ** (1 / 3) == pytest.approx(
        3.59, abs=0.003
    )
    assert "Relaxed to" in nnp_uq.view(tmp_path / "run").page

    held = cluster(1, 0.1)
    held.set_constraint(FixBondLength(1, 2))
    found = nnp_uq.relax(held, tmp_path / "held", reference=EMT(), **QUICK)
    assert found.energy == pytest.approx(relaxed(held, EMT()).get_potential_energy(), abs=2e-3)


def test_neb_finds_the_references_barrier(tmp_path):
    found = nnp_uq.neb(*hop(), tmp_path / "run", reference=EMT(), images=4, **QUICK)
    start, end = (relaxed(each, EMT()) for each in hop())
    band = NEB(images := [start, start.copy(), end], climb=True, method="improvedtangent")
    band.interpolate()
    images[1].calc = EMT()
    BFGS(band, logfile=None).run(1e-3)
    barrier = images[1].get_potential_energy() - start.get_potential_energy()
    assert found.barrier == pytest.approx(barrier, abs=0.003) and found.reference_calls < 25
    path = ase.io.read(tmp_path / "run/path.xyz", ":")
    assert [each.info["source"] for each in path] == found.sources and found.sources.count(
        "nnp"
    ) == 3
    again = nnp_uq.neb(*hop(), tmp_path / "run", reference=EMT(), images=4, **QUICK)
    assert (again.reference_calls, again.barrier) == (found.reference_calls, found.barrier)
    assert "The barrier is" in nnp_uq.view(tmp_path / "run").page

    modes = nnp_uq.vibrations(
        tmp_path / "run/saddle.xyz", tmp_path / "modes", reference=EMT(), **QUICK
    )
    saddle = ase.io.read(tmp_path / "run/saddle.xyz")
    saddle.calc = EMT()
    (plain := Vibrations(saddle, name=str(tmp_path / "ase"), delta=0.003)).run()
    truth = plain.get_frequencies()
    assert modes.frequencies[0] < 0 < modes.frequencies[1]
    np.testing.assert_allclose(modes.frequencies, truth.real - truth.imag, atol=2)


def test_frequencies_and_intensities_are_those_of_central_differences(tmp_path):
    xtb = Reference.named("xtb").build()
    atoms = relaxed(molecule("H2CO"), xtb)
    found = nnp_uq.vibrations(atoms, tmp_path / "run", reference="xtb", **QUICK)
    (plain := Infrared(atoms, name=str(tmp_path / "ase"), delta=0.003)).run()
    np.testing.assert_allclose(found.frequencies, plain.get_frequencies().real[6:], atol=5)
    np.testing.assert_allclose(
        found.intensities, 42.255 * plain.intensities[6:], rtol=0.05, atol=0.5
    )
    assert found.zero_point_energy == pytest.approx(sum(found.frequencies) * units.invcm / 2)
    assert found.reference_calls == 12 and not found.warnings
    assert len(ase.io.read(tmp_path / "run/modes.xyz", ":")) == 6
    assert "km/mol" in nnp_uq.view(tmp_path / "run").page


def test_a_structure_that_is_not_stationary_gets_a_warning(tmp_path, emt_model_file):
    dimer = Atoms("CuAu", [(0, 0, 0), (0, 0, 2.6)])
    found = nnp_uq.vibrations(
        dimer, tmp_path / "run", reference=EMT(), model=emt_model_file, **QUICK
    )
    assert len(found.frequencies) == 1 and "not stationary" in found.warnings[0]


def test_bad_input_is_refused_before_any_call(tmp_path):
    (start, end), reference = hop(), CountingEMT()
    along = {"temperature": 300, "coordinate": "angle 0 1 2", "range": (60, 200)}
    for task, structures, settings, message in [
        (nnp_uq.neb, [start, end[::-1]], {}, "same atoms in the same order"),
        (nnp_uq.neb, [start, start], {}, "the same structure"),
        (nnp_uq.relax, [cluster()], {"cell": True}, "periodic in all three"),
        (nnp_uq.vibrations, [Atoms("Cu")], {}, "lone atom"),
        (nnp_uq.profile, [cluster()], along, "from 0 to 180"),
        (nnp_uq.profile, [cluster()], along | {"coordinate": "distance 0 13"}, "no atom 13"),
        (nnp_uq.profile, [cluster()], along | {"coordinate": "twist 0 1"}, "is no coordinate"),
    ]:
        with pytest.raises(InputError, match=message):
            task(*structures, tmp_path / "run", reference=reference, **settings)
    assert reference.calls == 0 and not (tmp_path / "run").exists()


@given(
    text=st.sampled_from(["distance 0 3", "difference 0 1 1 2", "angle 0 1 2", "dihedral 3 0 1 2"]),
    seed=st.integers(0, 1000),
)
def test_a_restraints_force_is_its_energys_slope(text, seed):
    atoms = Atoms(
        "H4", np.random.default_rng(seed).normal(0, 1, (4, 3)), cell=[9] * 3, pbc=seed % 2
    )
    restraint, forces = Restraint.parse(f"{text} at 1.5 stiffness 2", atoms), np.zeros((4, 3))
    truths = {
        "distance": atoms.get_distance(0, 3, mic=True),
        "difference": atoms.get_distance(0, 1, mic=True) - atoms.get_distance(1, 2, mic=True),
        "angle": atoms.get_angle(0, 1, 2, mic=True),
        "dihedral": atoms.get_dihedral(3, 0, 1, 2, mic=True),
    }
    coordinate = restraint.coordinate
    assert coordinate.gap(coordinate.of(atoms)[0], truths[coordinate.kind]) == pytest.approx(
        0, abs=1e-6
    )
    restraint.adjust_forces(atoms, forces)
    move, energies = np.random.default_rng(seed).normal(0, 1e-6, (4, 3)), []
    for side in (1, -2):
        atoms.positions += side * move
        energies.append(restraint.adjust_potential_energy(atoms))
    assert (energies[0] - energies[1]) / 2 == pytest.approx(
        -(forces * move).sum(), rel=1e-4, abs=1e-11
    )


def test_md_takes_a_restraint(md, tmp_path):
    settings = {
        "integrator": "nve",
        "timestep": 1,
        "restraints": ["distance 0 1 at 3.2 stiffness 4"],
    }
    md(**settings)
    assert np.ptp(column(tmp_path / "run", "total_energy")) < 0.002
    assert (
        ase.io.read(tmp_path / "run/trajectory.xyz").get_distance(0, 1)
        > cluster(spread=0.03).get_distance(0, 1) + 0.1
    )
    assert md(**settings, steps=45).steps == 45
    with pytest.raises(InputError, match="is no restraint"):
        md("other", restraints=["distance 0 1 3.2"])


def gaussian_windows(centres, noise, slope=0.3, stiffness=5.0):
    """Of a free energy that rises in a line, by the model half as steeply as by the reference."""
    random, coordinate, windows = np.random.default_rng(0), Coordinate.parse("distance 0 1"), []
    for centre in centres:
        values = random.normal(centre - slope / 2 / stiffness, (KT / stiffness) ** 0.5, 4000)
        gaps = slope / 2 * values[:20] + random.normal(0, noise, 20)
        windows.append(Window(Restraint(coordinate, centre, stiffness), values, gaps))
    return joined(windows, 300)


def test_windows_are_joined_and_corrected_within_their_errors():
    found = gaussian_windows(np.linspace(2, 3, 8), 0.005)
    gaps = np.array(found["free_energy"]) - 0.3 * (np.array(found["coordinate"]) - 2)
    assert (np.abs(gaps) <= 3 * np.array(found["error"])).all() and 0.001 < max(
        found["error"]
    ) < 0.01
    assert found["uncorrected"][-1] == pytest.approx(0.15, abs=0.01) and not found["warnings"]
    assert "2 and 2.5 do not overlap" in gaussian_windows([2, 2.5, 2.6], 0.005)["warnings"][0]
    assert "too widely" in gaussian_windows([2, 2.1], 0.1)["warnings"][0]


class Spring(Calculator):
    implemented_properties = ("energy", "forces")

    @staticmethod
    def energy(length):
        return 1.0 + 0.8 * (length - 2.4) ** 2

    def calculate(self, atoms, *rest):
        super().calculate(atoms, *rest)
        bond = atoms.positions[1] - atoms.positions[0]
        pull = 1.6 * (1 - 2.4 / (length := np.linalg.norm(bond))) * bond
        self.results = {"energy": self.energy(length), "forces": np.array([pull, -pull])}


@pytest.mark.slow
def test_a_dimers_profile_is_its_energy_and_its_entropy(tmp_path):
    settings = {
        "coordinate": "distance 0 1",
        "range": (2.3, 2.8),
        "temperature": 300,
        "steps": 1500,
    }
    settings |= {
        "checks": 4,
        "tolerance": 0.1,
        "workers": 1,
        "learning": {"steps": 40, "batch_atoms": 8},
    }
    dimer = Atoms("Cu2", [(0, 0, 0), (0, 0, 2.4)])
    found = nnp_uq.profile(dimer, tmp_path / "run", reference=Spring(), **settings)

    def density(length):
        return length**2 * np.exp(-Spring.energy(length) / KT)

    truth = -KT * np.log(
        [quad(density, c - 0.025, c + 0.025, epsabs=0)[0] for c in found.coordinate]
    )
    gaps = found.free_energy - (truth - truth[np.argmin(found.free_energy)])
    assert found.barrier > 0.08 and (np.abs(gaps) <= 3 * np.array(found.error) + 0.002).all()
    table = np.loadtxt(tmp_path / "run/profile.csv", delimiter=",", skiprows=1)
    np.testing.assert_allclose(
        table.T, [found.coordinate, found.free_energy, found.error], atol=1e-5
    )
    calls = len(LabelStore(tmp_path / "run/labels.db"))
    again = nnp_uq.profile(dimer, tmp_path / "run", reference=Spring(), **settings)
    assert again.free_energy == pytest.approx(found.free_energy) and again.calls["window"] == 24
    assert again.reference_calls <= calls + 1  # An unknown calculator's level is tested.
    assert "Free energy" in nnp_uq.view(tmp_path / "run").page
